"""Where NumPy would keep an array's elements. No memory stands behind a layout.

Questions whose answers are NumPy's to give are put to NumPy, about shadow or miniature arrays.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from functrans._core.sizes import for_any_size, is_one, is_stretched, sizes_of, typical
from functrans._core.spec import NDArray, Shape


class Layout(NamedTuple):
    """A region of a storage. The offset and strides count elements."""

    offset: int
    shape: Shape
    strides: Shape
    writeable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    @for_any_size
    def order(self) -> Shape:
        """The axes from outermost to innermost in memory."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    @property
    @for_any_size
    def bounds(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        low = high = self.offset
        for n, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (n - 1) * stride
            else:
                high += (n - 1) * stride
        return low, low if 0 in self.shape else high + 1

    @property
    def span(self) -> range:
        return range(*self.bounds)

    @property
    def reach(self) -> int:
        """The length of its span."""
        low, high = self.bounds
        return high - low

    @for_any_size
    def is_contiguous(self, order: str = "C") -> bool:
        layout = self if order == "C" else self.reversed()
        triples = zip(layout.shape, layout.strides, dense(layout.shape).strides, strict=True)
        return all(n == 1 or ours == packed for n, ours, packed in triples) or not self.size

    @for_any_size
    def is_nested(self) -> bool:
        """Whether each axis steps over all the axes inside it, so that no address occurs twice."""
        reach = 0
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and abs(self.strides[axis]) <= reach:
                return not self.size
            reach += (self.shape[axis] - 1) * abs(self.strides[axis])
        return True

    def repeats_addresses(self) -> bool:
        return not self.is_nested() and len(np.unique(self.addresses())) < self.size

    def addresses(self) -> NDArray:
        grids = np.indices(tuple(map(int, self.shape)), sparse=True)
        return np.asarray(sum(map(np.multiply, grids, map(int, self.strides)), int(self.offset)))

    def distance_to(self, indices: Sequence[Any]) -> int:
        """How far an element lies from the first. Its indices wrap around."""
        triples = zip(indices, self.shape, self.strides, strict=True)
        return sum(int(index) % n * stride for index, n, stride in triples)

    def select(self, axes: Sequence[int]) -> "Layout":
        """The layout with only these axes, in this order."""
        shape, strides = self.shape, self.strides
        return self._replace(
            shape=tuple([shape[a] for a in axes]), strides=tuple([strides[a] for a in axes])
        )

    def at_present(self) -> "Layout":
        """With plain numbers for any symbolic sizes, to ask NumPy for an order of axes."""
        shape, strides = (tuple(map(typical, x)) for x in (self.shape, self.strides))
        return Layout(typical(self.offset), shape, strides, self.writeable)

    def reversed(self) -> "Layout":
        return Layout(self.offset, self.shape[::-1], self.strides[::-1], self.writeable)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The view with another shape, or None where NumPy would have to copy."""
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else Layout(self.offset, shape, strides, self.writeable)

    def coincidences(self) -> Iterator[int]:
        """Numbers that must stay clear of zero, if no more axes are to merge at other sizes."""
        axes = moving_axes(self.shape, self.strides, with_repeats=True)
        for n, stride in axes:
            yield from (n - 1, stride - 1)
        for (n, outer), (m, inner) in itertools.pairwise(axes):
            yield from (outer - m * inner, inner - n * outer)

    def broadcast(self, shape: Shape) -> "Layout":
        extra = len(shape) - len(self.shape)
        triples = zip(self.shape, self.strides, shape[extra:], strict=True)
        strides = (0,) * extra + tuple(0 if is_stretched(n, m) else s for n, s, m in triples)
        return Layout(self.offset, shape, strides, self.writeable)

    def addressable(self) -> "Layout":
        """A layout under which each element has an address of its own, as a cell's must."""
        return self if self.is_nested() else dense(self.shape, self.order)._replace(writeable=False)


@functools.lru_cache(maxsize=4096)
def dense(shape: Shape, order: Shape | None = None) -> Layout:
    """The layout of a new array whose axes lie in ``order``, or else in C order."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return Layout(0, shape, tuple(strides))


def in_c_order(layout: Layout) -> bool:
    """Whether NumPy would lay out a result of this operand in C order, as its strides fall."""
    return len(layout.strides) < 2 or _are_falling(layout.strides)


@functools.lru_cache(maxsize=4096)
@for_any_size
def _are_falling(strides: Shape) -> bool:
    return all(abs(a) >= abs(b) for a, b in itertools.pairwise(strides))


def layout_of_ndarray(array: NDArray, offset: int = 0) -> Layout:
    size, writeable = array.itemsize, bool(array.flags.num & WRITEABLE)
    if any(stride % size for stride in array.strides):  # a field of a packed record
        order = Layout(0, array.shape, array.strides).order
        return dense(array.shape, order)._replace(writeable=writeable)
    return Layout(offset, array.shape, tuple([s // size for s in array.strides]), writeable)


# Reading `flags.writeable` warns on the results of `broadcast_arrays`. The flag's bit does not.
WRITEABLE = 0x0400


def shadow(anchor: NDArray, offset: int, shape: Shape, strides: Shape) -> NDArray:
    """An array that starts ``offset`` bytes from ``anchor``, with strides in bytes."""
    return as_strided(anchor, (2, *shape), (offset, *strides))[1, ...]


@functools.lru_cache(maxsize=4096)
def _reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    if sizes_of((*shape, *strides, *target)):
        return _regrouped(merge_adjacent(moving_axes(shape, strides, with_repeats=True)), target)
    try:
        return as_strided(np.empty(1, "u1"), shape, strides).reshape(target, copy=False).strides
    except ValueError:
        return None


@for_any_size
def moving_axes(shape: Shape, strides: Shape, with_repeats: bool = False) -> list[tuple[int, int]]:
    """The length and the stride of each axis along which there is more than one element."""
    return [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1 and (s or with_repeats)]


@for_any_size
def merge_adjacent(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for n, stride in axes:
        outer = merged.pop()[0] if merged and merged[-1][1] == n * stride else 1
        merged.append((outer * n, stride))
    return merged


def _regrouped(runs: list[tuple[int, int]], target: Shape) -> Shape | None:
    """NumPy's rule, for sizes that it cannot be asked about: each new axis lies within one run."""
    strides, left, stride = [], 1, 1
    for n in reversed(target):
        if runs and is_one(left) and not is_one(n):
            left, stride = runs.pop()
        if left % n:
            return None
        strides.append(stride)
        left, stride = left // n, stride * n
    return tuple(reversed(strides))


def order_of_result(function: Callable[..., Any], *operands: Layout, **options: Any) -> Shape:
    """The axis order of ``function``'s result, for operands that are laid out like these."""
    sketches = tuple(_sketch(layout.shape, layout.strides) for layout in operands)
    return _order_from_miniatures(function, sketches, tuple(options.items()))


@functools.lru_cache(maxsize=4096)
@for_any_size
def _sketch(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """A layout at most two long on each axis, whose strides compare as the given ones do."""
    ranks = sorted({abs(s) for n, s in zip(shape, strides, strict=True) if s and n > 1})
    small = [2 ** ranks.index(abs(s)) if abs(s) in ranks else 0 for s in strides]
    return tuple(min(n, 2) for n in shape), tuple(small)


@functools.lru_cache(maxsize=4096)
def _order_from_miniatures(
    function: Callable[..., Any],
    sketches: tuple[tuple[Shape, Shape], ...],
    options: tuple[tuple[str, Any], ...],
) -> Shape:
    miniatures = [
        as_strided(np.zeros(sum(strides) + 1, np.intp), shape, [8 * s for s in strides])
        for shape, strides in sketches
    ]
    return layout_of_ndarray(np.asarray(function(*miniatures, **dict(options)))).order


def like_ufunc(*operands: NDArray) -> NDArray:
    """A new array in the order that any ufunc would give its result."""
    return np.nditer([*operands, None], ["zerosize_ok"]).operands[-1]
