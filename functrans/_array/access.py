"""How to reach a region of a cell's value: by a slice, transpose and reshape where possible.

Planning costs O(axes). Only a region that is no box under any reshape, such as a sliding window,
is reached through index arrays.
"""

import functools
import itertools
from typing import NamedTuple, TypeVar

import numpy as np

from functrans._array.layout import Layout, dense, merge_adjacent, moving_axes
from functrans._core.sizes import (
    OPEN,
    common_factor,
    for_any_size,
    is_symbolic,
    sizes_of,
    split_address,
    typical,
)
from functrans._core.spec import NDArray, Shape, Value
from functrans._ops.memory import Key, sliced_shape
from functrans._ops.shapes import broadcast, inverse_permutation, reshape, transpose

Addresses = TypeVar("Addresses", int, NDArray)


class Access(NamedTuple):
    """The region is ``value[key].transpose(axes).reshape(distinct)``, broadcast to ``shape``."""

    base: Layout  # the layout that the cell's value must be in
    key: Key
    axes: Shape
    box: Shape  # the shape after the transpose
    distinct: Shape
    shape: Shape

    @for_any_size
    def arrange(self, sliced: Value) -> Value:
        moved = transpose(sliced, self.axes)
        if moved.shape == self.shape == self.distinct:
            return moved
        return broadcast(reshape(moved, self.distinct), self.shape)

    @for_any_size
    def disarrange(self, new: Value) -> Value:
        """A value for the region, as a value for ``value[key]``."""
        if not new.shape or (self.box == self.shape and self.axes == tuple(sorted(self.axes))):
            return new
        boxed = reshape(broadcast(new, self.shape), self.box)
        return transpose(boxed, inverse_permutation(self.axes))


@functools.lru_cache(maxsize=8192)
def plan(base: Layout, region: Layout) -> Access | None:
    """The way to a non-empty region, or None if it takes index arrays."""
    merged = merge_adjacent(moving := moving_axes(region.shape, region.strides))
    attempts = itertools.chain(
        ((base, axes) for axes in (moving, merged)),
        ((_refactor(base, axes), axes) for axes in (moving, merged)),
    )
    for candidate, axes in attempts:
        if candidate is not None and (access := _as_box(candidate, region, axes)):
            return access
    return None


@for_any_size
def position(base: Layout, address: Addresses) -> list[Addresses]:
    """The index, on each axis of a nested layout, of an address or an array of them."""
    rest, index = address - base.bounds[0], [0 * address] * len(base.shape)
    for axis in base.order:
        n, stride = base.shape[axis], base.strides[axis]
        if n > 1:
            steps, rest = split_address(rest, abs(stride))
            index[axis] = steps if stride > 0 else n - 1 - steps
    return index


def index_arrays(base: Layout, region: Layout) -> list[NDArray]:
    if OPEN and sizes_of(base.shape):  # these are constants, and so fix its sizes
        base = Layout(int(base.offset), tuple(map(int, base.shape)), tuple(map(int, base.strides)))
    if len(base.shape) == 1 and region.size > base.size:  # as sliding windows are, so no table
        (first,), unit = position(base, int(region.offset)), base.strides[0] or 1
        counting, shape = np.arange(base.size), tuple(map(int, region.shape))
        counting.flags.writeable, size = False, counting.itemsize
        strides = [int(x) // unit * size for x in region.strides]
        return [np.ndarray(shape, counting.dtype, counting, first * size, strides)]
    return [np.asarray(index) for index in position(base, region.addresses())]


def rebase(value: Value, base: Layout, target: Layout) -> Value:
    """A cell's value under another factoring of the same addresses."""
    return reshape(transpose(value, base.order), target.shape)


@for_any_size
def _refactor(base: Layout, axes: list[tuple[int, int]]) -> Layout | None:
    """An evenly spaced base, reshaped to have one axis for each of the region's."""
    flat = base.select(base.order).reshaped((base.size,))
    if flat is None or (unit := flat.strides[0]) <= 0:
        return None
    steps = sorted((abs(stride) // unit for _, stride in axes), reverse=True)
    pitches = [*itertools.accumulate(steps[:-1], common_factor, initial=base.size), 1]
    shape = tuple(outer // inner for outer, inner in itertools.pairwise(pitches))
    return Layout(base.offset, shape, tuple(unit * s for s in dense(shape).strides))


@for_any_size
def _as_box(base: Layout, region: Layout, axes: list[tuple[int, int]]) -> Access | None:
    start = position(base, region.offset)
    key: list[int | slice] = list(start)
    sources: list[int] = []
    for n, stride in axes:
        for axis in base.order:
            if axis in sources or base.shape[axis] == 1 or stride % base.strides[axis]:
                continue
            step = stride // base.strides[axis]
            # A box that does not fit now is only passed over, which needs no guard.
            last, length = start[axis] + (n - 1) * step, base.shape[axis]
            if _is_within(typical(last), typical(length)) and _is_within(last, length):
                key[axis] = tidy_slice(start[axis], n, step, base.shape[axis])
                sources.append(axis)
                break
        else:
            return None
    distinct = tuple(n if s else 1 for n, s in zip(region.shape, region.strides, strict=True))
    ranks = tuple(map(sorted(sources).index, sources))
    box = tuple(n for n, _ in axes)
    # `x[:1]` should read as a slice, not as an element and a reshape.
    unsqueezed = [
        tidy_slice(index, 1, 1, n) if isinstance(index, int) else index
        for index, n in zip(key, base.shape, strict=True)
    ]
    if sources == sorted(sources) and sliced_shape(base.shape, tuple(unsqueezed)) == distinct:
        key, ranks, box = list(unsqueezed), tuple(range(len(distinct))), distinct
    while key and key[-1] == slice(None):
        key.pop()
    return Access(base, tuple(key), ranks, box, distinct, region.shape)


def _is_within(index: int, length: int) -> bool:
    return 0 <= index < length


@for_any_size
def tidy_slice(start: int, count: int, step: int, length: int) -> slice:
    """The slice as a person would write it."""
    stop = start + (count - 1) * step + (1 if step > 0 else -1)
    first, following = 0 if step > 0 else length - 1, start + count * step
    # An end that only some sizes reach is written out, which is right for all of them.
    is_open = step > 0 and is_symbolic(length - following)
    return slice(
        None if start == first else start,
        stop if is_open or _is_within(following, length) else None,
        None if step == 1 else step,
    )
