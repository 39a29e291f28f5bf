"""Memory as the compiler sees it: buffers, regions of them, and their places at run time."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout, dense
from functrans._core.snapshot import without_repeats
from functrans._core.spec import DType, NDArray, Shape, Value

# A call passes one tuple of arrays: these two, then its inputs, then its outputs.
ARENA, CONSTANTS, FIRST_INPUT = range(3)
CACHE_LINE = 64


class Buffer:
    """Bytes at an offset within one of the call's arrays. In the arena, it is placed last."""

    __slots__ = ("array", "nbytes", "offset", "readers")

    def __init__(self, nbytes: int, array: int = ARENA, offset: int = 0) -> None:
        self.nbytes, self.array, self.offset = nbytes, array, offset
        self.readers: list[Any] = []  # variables whose fused expressions have yet to read it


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

    def elements(self) -> list["Region"]:
        """A region for each element, in C order."""
        if not self.layout.shape:
            return [self]
        offsets = [self.layout.offset]
        for n, stride in zip(self.layout.shape, self.layout.strides, strict=True):
            offsets = [offset + step * stride for offset in offsets for step in range(n)]
        return [Region(self.buffer, Layout(offset, (), ()), self.dtype) for offset in offsets]

    def is_whole_in_c_order(self) -> bool:
        size = self.layout.size * self.dtype.itemsize
        return size == self.buffer.nbytes > 0 and self.layout.is_contiguous()

    def may_overlap(self, other: "Region") -> bool:
        a, b = self.layout.span, other.layout.span
        return self.buffer is other.buffer and a.start < b.stop and b.start < a.stop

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
        self._regions: dict[Any, tuple[Value, Region]] = {}

    def region(self, constant: Value) -> Region:
        key = id(constant) if constant.shape else (constant.dtype, constant.tobytes())
        if key not in self._regions:
            distinct = without_repeats(np.asarray(constant))
            buffer = Buffer(distinct.nbytes, CONSTANTS, self._nbytes)
            self._pieces += [distinct.tobytes(), bytes(-distinct.nbytes % 16)]
            self._nbytes += distinct.nbytes + len(self._pieces[-1])
            layout = dense(distinct.shape).broadcast(constant.shape)
            self._regions[key] = constant, Region(buffer, layout, constant.dtype)
        return self._regions[key][1]

    def array(self) -> NDArray:
        return np.frombuffer(b"".join(self._pieces), np.uint8)


def plan_arena(uses: Sequence[Sequence[Buffer]]) -> int:
    """Place the arena's buffers, given those that each step touches, and return its size."""
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    vacant: dict[int, list[int]] = collections.defaultdict(list)
    placed: set[Buffer] = set()
    top = 0
    for time, buffers in enumerate(uses):
        ours = [buffer for buffer in dict.fromkeys(buffers) if buffer.array == ARENA]
        for buffer in ours:
            if buffer not in placed:
                placed.add(buffer)
                room = _room(buffer.nbytes)
                if not vacant[room]:
                    alignment = min(room, CACHE_LINE)
                    top += -top % alignment
                    vacant[room].append(top)
                    top += room
                buffer.offset = vacant[room].pop()
        for buffer in ours:
            if last_use[buffer] == time:
                vacant[_room(buffer.nbytes)].append(buffer.offset)
    return top


def _room(nbytes: int) -> int:
    """A size class, so that nearly equal buffers can take each other's place."""
    step = 1 << max(nbytes.bit_length() - 3, 3)
    room = -(-max(nbytes, 1) // step) * step
    if room <= CACHE_LINE:
        return 1 << (room - 1).bit_length()
    return room + (5 * CACHE_LINE if room >= 4096 else 0)  # staggered, to spread over cache sets
