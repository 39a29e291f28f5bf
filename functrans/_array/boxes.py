"""Slices whose bounds are traced, as in ``a[i, j:j + 2]``: a box with a span along each axis.

A box of a known shape is an ordinary view. One whose shape varies is a ``Window``.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from functrans._array.cell import Cell, PickedCell
from functrans._array.layout import Layout
from functrans._core.dispatch import Op, Tensor
from functrans._core.spec import Shape, Value, as_index, filled
from functrans._ir.limits import difference, limits_of, terms_of
from functrans._ops.pointwise import where
from functrans._ops.shapes import copy, inverse_permutation, reshape, transpose
from functrans._ops.sizes import size_value
from functrans._ops.ufuncs import floor_divide, maximum, minimum
from functrans._ops.windows import position, put_window, read_window

Integer = int | Tensor
_UNKNOWN = (-(2**63), 2**63)


def as_value(x: Integer) -> Value:
    return size_value(x) if isinstance(x, int) else x


def as_integer(x: Value) -> Integer:
    return x if isinstance(x, Tensor) else int(x)


def limits(x: Integer) -> tuple[int, int]:
    return limits_of(as_value(x)) or _UNKNOWN


def plus(a: Integer, b: Integer, factor: int = 1) -> Integer:
    """``a + factor * b``."""
    if isinstance(a, int) and isinstance(b, int):
        return a + factor * b
    if factor == -1 and (fixed := difference(terms_of(a), terms_of(b))) is not None:
        return fixed
    term = b if factor == 1 else as_integer(as_value(b) * as_index(factor))
    return a if term == 0 else term if a == 0 else as_integer(as_value(a) + as_value(term))


def at_least(x: Integer, low: Integer) -> Integer:
    return x if limits(x)[0] >= limits(low)[1] else as_integer(maximum(as_value(x), as_value(low)))


def at_most(x: Integer, high: Integer) -> Integer:
    return (
        x if limits(x)[1] <= limits(high)[0] else as_integer(minimum(as_value(x), as_value(high)))
    )


def steps_between(start: Integer, stop: Integer, step: int) -> Integer:
    """``len(range(start, stop, step))``."""
    distance = at_least(plus(stop, start, -1) if step > 0 else plus(start, stop, -1), 0)
    if abs(step) == 1:
        return distance
    return as_integer(floor_divide(as_value(plus(distance, abs(step) - 1)), as_index(abs(step))))


class Span(NamedTuple):
    start: Integer
    count: Integer  # type: ignore[assignment]  # which hides a method that nothing calls
    step: int
    size: int  # the most that the count can be
    is_kept: bool = True  # an integer index keeps no axis
    is_likely_full: bool = True  # only the end of the array can make the count less

    @classmethod
    def whole(cls, length: int) -> "Span":
        return cls(0, length, 1, length)

    def picked(self, index: Integer, axis: int, require: Callable[[Value], None]) -> "Span":
        if isinstance(self.count, int):
            low, high = limits(index)
            if not 0 <= low <= high < self.count:
                index = as_integer(position(as_value(index), axis=axis, length=self.count))
        else:
            index = self.wrapped(index)
            require(self.holds(index))
        return Span(plus(self.start, index, self.step), 1, 1, 1, is_kept=False)

    def holds(self, index: Integer) -> Value:
        return (as_value(index) >= as_index(0)) & (as_value(index) < as_value(self.count))

    def wrapped(self, index: Integer) -> Integer:
        low, high = limits(index)
        if low >= 0 or high < 0:
            return index if low >= 0 else plus(index, self.count)
        given = as_value(index)
        return as_integer(where(given < as_index(0), as_value(plus(index, self.count)), given))

    def sliced(self, start: Integer | None, stop: Integer | None, step: int) -> "Span":
        low, high = (0, self.count) if step > 0 else (-1, plus(self.count, -1))
        defaults = (low, high) if step > 0 else (high, low)
        first, end = (
            default if x is None else at_most(at_least(self.wrapped(x), low), high)
            for x, default in zip((start, stop), defaults, strict=True)
        )
        count = steps_between(first, end, step)
        size = min(-(-self.size // abs(step)), limits(count)[1])
        width = (
            None if start is None or stop is None else difference(terms_of(stop), terms_of(start))
        )
        if width is not None and width * step >= 0:
            size = min(size, len(range(0, width, step)))
        is_likely_full = width is not None or (self.is_likely_full and isinstance(count, int))
        start = plus(self.start, first, self.step)
        return Span(start, count if size else 0, self.step * step, size, True, is_likely_full)


def _window(spans: Sequence[Span]) -> tuple[list[Value], dict[str, Shape]]:
    bounds = [*(x.start for x in spans), *(x.count for x in spans)]
    params = {"steps": tuple(x.step for x in spans), "sizes": tuple(x.size for x in spans)}
    return list(map(as_value, bounds)), params


class Box(NamedTuple):
    """A part of a region of a cell, with a span for each of the region's axes."""

    cell: Cell
    region: Layout
    spans: Sequence[Span]

    @property
    def sizes(self) -> Shape:
        return tuple(span.size for span in self.spans if span.is_kept)

    def _in_root(self) -> "Box":
        """The same box in a cell that holds a value, if its cell only picks from such a one."""
        cell, region, spans = self
        if type(cell) is not PickedCell:
            return self
        pairs = zip(cell.indices, cell.choices.shape, strict=True)
        picks = [Span.whole(n).picked(as_integer(i), 0, bool) for i, n in pairs]  # type: ignore[arg-type]
        return Box(cell.parent, cell.swept(region), [*picks, *spans])._in_root()

    def _in_value(self) -> tuple[list[Span], Shape] | None:
        """Its spans along the axes of the cell's own value, and which each of its axes is."""
        cell, region, spans = self
        long = [
            a for a, n in enumerate(region.shape) if n != 1 or not isinstance(spans[a].count, int)
        ]
        if type(cell) is not Cell or (access := cell.axis_for_axis(region.select(long))) is None:
            return None
        whole = [Span.whole(n) for n in cell.layout.shape]
        for axis, item in enumerate(access.key):
            steps = range(cell.layout.shape[axis])[item]
            whole[axis] = (
                Span(steps.start, 1, steps.step, 1)
                if isinstance(steps, range)
                else Span(steps, 1, 1, 1, False)
            )
        kept = [axis for axis, span in enumerate(whole) if span.is_kept]
        axes = tuple(kept[axis] for axis in access.axes)
        for axis, span in zip(axes, map(spans.__getitem__, long), strict=True):
            start = plus(whole[axis].start, span.start, whole[axis].step)
            whole[axis] = span._replace(start=start, step=whole[axis].step * span.step)
        return whole, (*axes, *(axis for axis in range(len(whole)) if axis not in kept))

    def read(self) -> Value:
        """Its elements, padded with zeros."""
        if 0 in self.sizes:
            return filled(self.sizes, self.cell.dtype)
        box = self._in_root()
        with box.cell.lock:
            box.cell.root.prepare_for_use()
            spans, axes = box._in_value() or (list(box.spans), None)
            bounds, params = _window(spans)
            whole = box.cell.read(box.region) if axes is None else box.cell.value
            found = read_window(whole, *bounds, **params)
        return reshape(found if axes is None else transpose(found, axes), self.sizes)

    def write(self, new: Value, op: Op = put_window) -> None:
        if 0 in self.sizes:
            return
        box = self._in_root()
        with box.cell.lock:
            box.cell.root.announce_write()
            spans, axes = box._in_value() or (list(box.spans), None)
            bounds, params = _window(spans)
            if axes is None:
                whole = copy(box.cell.read(box.region))
                box.cell.write(
                    box.region, op(whole, reshape(new, params["sizes"]), *bounds, **params)
                )
            else:
                new = reshape(new, tuple(spans[axis].size for axis in axes))
                box.cell.update(op, transpose(new, inverse_permutation(axes)), *bounds, **params)

    def as_view(self) -> tuple[Cell, Layout]:
        """Its cell and its region, if every count is known."""
        cell, (offset, lengths, strides, writeable), spans = self
        choices, indices, axes = [], [], []
        for span, length, stride in zip(spans, lengths, strides, strict=True):
            reach = (span.size - 1) * abs(span.step)
            first = span.start if isinstance(span.start, int) else reach * (span.step < 0)
            offset += first * stride * (0 not in self.sizes)
            if not isinstance(span.start, int) and 0 not in self.sizes:
                choices.append((length - reach, stride))
                indices.append(as_value(plus(span.start, -first)))
            axes += [(span.size, span.step * stride)] * span.is_kept
        every = [*choices, *axes]
        swept = Layout(offset, tuple(n for n, _ in every), tuple(s for _, s in every), writeable)
        if not choices:
            return cell, swept
        kind = (
            SlidingCell if swept.select(range(len(choices), len(every))).is_nested() else PickedCell
        )
        moving = kind(cell, swept, tuple(range(len(choices))), indices)
        cast(SlidingCell, moving).box = self
        return moving, moving.layout


class SlidingCell(PickedCell):
    """The view ``a[i:i + 2]``.

    Its positions overlap, so it goes to its parent by way of its box.
    """

    box: Box

    def _held(self) -> Cell:
        return Cell(self.box.read(), self.layout, math.inf)

    def read(self, region: Layout) -> Value:
        return self._held().read(region)

    def gather(self, region: Layout, axes: Shape, indices: Sequence[Value]) -> Value:
        return self._held().gather(region, axes, indices)

    def write(self, region: Layout, new: Value) -> None:
        (held := self._held()).write(region, new)
        self.box.write(held.read(self.layout))

    def scatter(
        self, op: Op, region: Layout, axes: Shape, indices: Sequence[Value], new: Value
    ) -> None:
        (held := self._held()).scatter(op, region, axes, indices, new)
        self.box.write(held.read(self.layout))
