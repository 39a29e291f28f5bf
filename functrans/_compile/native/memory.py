"""Memory as the compiler sees it: buffers, regions of them, and their places at run time."""

import bisect
import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout, dense
from functrans._core.sizes import computed, for_any_size, is_symbolic, typical
from functrans._core.snapshot import without_repeats
from functrans._core.spec import DType, NDArray, Shape
from functrans._ir.resizing import Change, rebuilt

# A call passes one tuple of arrays: these four, then its inputs, then its outputs. The third has
# the values of symbolic sizes, and the fourth the numbers from 0 up to the largest of those.
ARENA, CONSTANTS, SIZES, COUNTING, FIRST_INPUT = range(5)
_INTP = np.dtype(np.intp)
CACHE_LINE = 64
_SMALL_ROOM = 256
MOST_LARGE_OPERANDS = 3  # that a sum may keep alive while it waits for further terms


class Buffer:
    """Bytes at an offset within one of the call's arrays. In the arena, it is placed last."""

    __slots__ = ("array", "nbytes", "offset", "readers", "takes_over")

    def __init__(self, nbytes: int, array: int = ARENA, offset: int = 0) -> None:
        self.nbytes, self.array, self.offset = nbytes, array, offset
        self.readers: list[Any] = []  # variables whose fused expressions have yet to read it
        self.takes_over: Buffer | None = None  # one that its first step overwrites as it reads it


def is_large_scratch(buffer: Buffer) -> bool:
    return buffer.array == ARENA and typical(buffer.nbytes) >= 2**19


class Region(NamedTuple):
    buffer: Buffer
    layout: Layout
    dtype: DType

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def byte_offset(self) -> int:
        return self.buffer.offset + self.layout.offset * self.dtype.itemsize

    def at(self, layout: Layout) -> "Region":
        return Region(self.buffer, layout, self.dtype)

    @for_any_size
    def is_whole_in_c_order(self) -> bool:
        size = self.layout.size * self.dtype.itemsize
        return size == self.buffer.nbytes > 0 and self.layout.is_contiguous()

    def may_overlap(self, other: "Region") -> bool:
        (low, high), (other_low, other_high) = self.layout.bounds, other.layout.bounds
        return self.buffer is other.buffer and low < other_high and other_low < high

    def ndarray(self, arrays: Sequence[NDArray]) -> NDArray:
        if not self.layout.size:
            return np.empty(self.shape, self.dtype)
        strides = [stride * self.dtype.itemsize for stride in self.layout.strides]
        return np.ndarray(
            self.shape, self.dtype, arrays[self.buffer.array], self.byte_offset, strides
        )


def allocate(shape: Shape, dtype: DType, order: Shape | None = None, array: int = ARENA) -> Region:
    layout = dense(shape, order)
    return Region(Buffer(layout.size * dtype.itemsize, array), layout, dtype)


class ConstantPool:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._nbytes = 0
        self._regions: dict[Any, tuple[NDArray, Region]] = {}
        self.sizes: dict[int, Region] = {}
        self.counts: list[int] = []  # how far each use of `counting` goes

    def size(self, n: int) -> Region:
        """Where a length can be read, whether or not it is symbolic."""
        if not is_symbolic(n):
            return self.region(np.asarray(n, _INTP))
        buffer = Buffer(_INTP.itemsize, SIZES, len(self.sizes) * _INTP.itemsize)
        return self.sizes.setdefault(n, Region(buffer, dense(()), _INTP))

    def counting(self, n: int) -> Region:
        self.counts.append(n)
        return allocate((n,), _INTP, array=COUNTING)

    def region(self, constant: NDArray) -> Region:
        if not constant.shape:
            return self.dense_region(constant)
        return self._add(id(constant), constant, without_repeats(constant))

    def dense_region(self, constant: NDArray) -> Region:
        return self._add((constant.dtype, constant.shape, constant.tobytes()), constant, constant)

    def _add(self, key: object, constant: NDArray, distinct: NDArray) -> Region:
        if key not in self._regions:
            buffer = Buffer(distinct.nbytes, CONSTANTS, self._nbytes)
            self._pieces += [distinct.tobytes(), bytes(-distinct.nbytes % 16)]
            self._nbytes += distinct.nbytes + len(self._pieces[-1])
            layout = dense(distinct.shape).broadcast(constant.shape)
            self._regions[key] = constant, Region(buffer, layout, constant.dtype)
        return self._regions[key][1]

    def array(self) -> NDArray:
        return np.frombuffer(b"".join(self._pieces), np.uint8)


class _Heap:
    """Hands out offsets. Small rooms are reused by size, and large gaps are merged."""

    def __init__(self) -> None:
        self.size = 0
        self._small: dict[int, list[int]] = collections.defaultdict(list)
        self._gaps: list[tuple[int, int]] = []  # each from a start to a stop, in order

    def take(self, room: int) -> int:
        if room <= _SMALL_ROOM:
            if not self._small[room]:
                start = self.take(2 * _SMALL_ROOM)
                self._small[room] += reversed(range(start, start + 2 * _SMALL_ROOM, room))
            return self._small[room].pop()
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= room]
        at_the_end = [gap for gap in self._gaps[-1:] if gap[1] == self.size]
        if not (fitting or at_the_end):
            self.size += room
            return self.size - room
        start, stop = min(fitting or at_the_end, key=lambda gap: gap[1] - gap[0])
        position = bisect.bisect_left(self._gaps, (start, stop))
        self._gaps[position : position + 1] = [(start + room, stop)] * (start + room < stop)
        self.size = max(self.size, start + room)
        return start

    def give_back(self, start: int, room: int) -> None:
        if room <= _SMALL_ROOM:
            self._small[room].append(start)
            return
        stop, gaps = start + room, self._gaps
        position = bisect.bisect_left(gaps, (start, stop))
        if position < len(gaps) and gaps[position][0] == stop:
            stop = gaps.pop(position)[1]
        if position and gaps[position - 1][1] == start:
            start = gaps.pop(position := position - 1)[0]
        gaps.insert(position, (start, stop))


def plan_arena(uses: Sequence[Sequence[Buffer]]) -> int:
    """Place the arena's buffers, given those that each step touches, and return its size."""
    ours = [[x for x in dict.fromkeys(buffers) if x.array == ARENA] for buffers in uses]
    large = [typical(x.nbytes) for buffers in ours for x in buffers if is_large_scratch(x)]
    # Lesser buffers can split the gaps that the largest leave, so try keeping those apart too.
    limits = [math.inf, max(large) / 4] if large else [math.inf]
    size, offsets = min((_plan(ours, limit) for limit in limits), key=lambda plan: plan[0])
    # The plan is for the present sizes. For larger ones, every place and gap grows alike.
    needs = [-(-x.nbytes // _room(typical(x.nbytes))) for x in offsets if is_symbolic(x.nbytes)]
    stretch = computed(max, 1, 1, *dict.fromkeys(needs))
    for buffer, offset in offsets.items():
        buffer.offset = offset * stretch
    return size * stretch


def _plan(uses: list[list[Buffer]], apart_from: float) -> tuple[int, dict[Buffer, int]]:
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    heaps, offsets = (_Heap(), _Heap()), dict[Buffer, int]()
    nbytes = {x: typical(x.nbytes) for x in last_use}
    for time, buffers in enumerate(uses):
        for x in itertools.filterfalse(offsets.__contains__, buffers):
            if x.takes_over:
                offsets[x], last_use[x.takes_over] = offsets[x.takes_over], -1
            else:
                offsets[x] = heaps[nbytes[x] >= apart_from].take(_room(nbytes[x]))
        for x in buffers:
            if last_use[x] == time:
                heaps[nbytes[x] >= apart_from].give_back(offsets[x], _room(nbytes[x]))
    lesser = heaps[0].size
    return lesser + heaps[1].size, {
        x: at + lesser * (nbytes[x] >= apart_from) for x, at in offsets.items()
    }


def _room(nbytes: int) -> int:
    if nbytes <= _SMALL_ROOM:
        return 1 << (max(nbytes, 8) - 1).bit_length()
    # An odd number of lines, so that arrays of one size are spread over the sets of the cache.
    return (-(-nbytes // CACHE_LINE) + 4 * (nbytes >= 4096) | 1) * CACHE_LINE


@rebuilt.register
def _buffer(x: Buffer, change: Change) -> Buffer:
    return Buffer(change(x.nbytes), x.array, change(x.offset))
