"""Subscripts. Basic indices make a region; advanced ones then pick along some of its axes."""

import operator
from typing import Any, NamedTuple

import numpy as np

from functrans._array.array import (
    Array,
    cell_of,
    layout_of,
    read,
    region_of,
    result,
    view,
    writable_cell,
    write,
)
from functrans._array.boxes import Span
from functrans._array.cell import Cell, PickedCell
from functrans._array.constants import run_on_foreign
from functrans._array.kinds import ARRAY, SCALAR, WEAK, part_of, with_part
from functrans._array.layout import Layout, dense, order_of_result
from functrans._array.operands import arrangement, fit, value_of
from functrans._array.overlap import refuse_unguarded_copy, refuse_unguarded_fill
from functrans._array.registry import implements
from functrans._array.windows import Window, assign_masked, is_moving_mask, masked, moves, narrowed
from functrans._core.dispatch import BODIES, Tensor, decide
from functrans._core.sizes import Size, for_any_size, picked
from functrans._core.spec import NDArray, Shape, Value
from functrans._ops import reductions, shapes
from functrans._ops.memory import part, put, take
from functrans._ops.pointwise import broadcast_shapes, convert, where

_INTP = np.dtype(np.intp)
_INTEGERS_AND_SLICES = frozenset({int, Size, slice})


class Pick(NamedTuple):
    """An advanced index: integers for one axis, or a mask for as many axes as it has."""

    value: Value
    layout: Layout
    is_scalar: bool = False  # a traced integer, which NumPy would treat as a basic index
    axis: int = 0  # the first axis of the region that it applies to

    @property
    def is_mask(self) -> bool:
        return bool(self.value.dtype.kind == "b")


class Selection(NamedTuple):
    region: Layout
    picks: list[Pick]
    position: int  # where the picked shape goes among the axes that remain
    has_ellipsis: bool


def _classify(item: Any) -> Any:
    """An item of a key as None, Ellipsis, a slice, an int or a Pick."""
    if item is None or item is ... or type(item) in _INTEGERS_AND_SLICES:
        return item
    if not isinstance(item, Array | Window | np.ndarray | list | tuple | range | bool | np.bool_):
        try:
            return operator.index(item)
        except TypeError:
            if not hasattr(item, "__array__") or isinstance(item, np.generic):
                raise _bad_index() from None
    value = value_of(item)
    if value.dtype.kind not in "biu" and (value.size or not isinstance(item, list | tuple)):
        raise _bad_index()
    if value.dtype.kind == "b":
        return Pick(value, dense(value.shape))
    is_scalar = type(item) is Array and item._kind in (SCALAR, WEAK)
    return Pick(convert(value, _INTP), arrangement(item, value), is_scalar)


def _bad_index() -> IndexError:
    return IndexError(
        "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
        "and integer or boolean arrays are valid indices"
    )


def _axes_used(item: Any) -> int:
    if type(item) is Pick:
        return item.value.ndim if item.is_mask else 1
    return item is not None and item is not ...


def _in_bounds(index: int, length: int, axis: int) -> int:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index + length if index < 0 else index


def sliced(layout: Layout, items: tuple[int | slice, ...]) -> Layout:
    offset, lengths, steps, writeable = layout
    shape, strides = [], []
    for axis, item in enumerate(items):
        if isinstance(item, slice):
            start, count, step = picked(item, lengths[axis])
            offset += start * steps[axis] if count else 0
            shape.append(count)
            strides.append(step * steps[axis])
        else:
            offset += _in_bounds(item, lengths[axis], axis) * steps[axis]
    used = len(items)
    return Layout(offset, (*shape, *lengths[used:]), (*strides, *steps[used:]), writeable)


def select(layout: Layout, key: Any) -> Selection:
    given = key if isinstance(key, tuple) else (key,)
    if len(given) <= len(layout.shape) and _INTEGERS_AND_SLICES.issuperset(map(type, given)):
        return Selection(sliced(layout, given), [], 0, False)
    items = list(map(_classify, given))
    ndim, used = len(layout.shape), sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    offset, axis = layout.offset, 0
    kept: list[tuple[int, int]] = []
    picks: list[Pick] = []
    advanced: list[tuple[int, int]] = []  # of each integer and Pick: its place in key and region
    for place, item in enumerate(items if ellipses else [*items, ...]):
        count = ndim - used if item is ... else _axes_used(item)
        if type(item) in (int, Size, Pick):
            advanced.append((place, len(kept)))
        if isinstance(item, int):
            offset += _in_bounds(item, layout.shape[axis], axis) * layout.strides[axis]
        elif type(item) is slice:
            start, length, step = picked(item, layout.shape[axis])
            offset += start * layout.strides[axis] if length else 0
            kept.append((length, step * layout.strides[axis]))
        else:
            lengths = layout.shape[axis : axis + count]
            if type(item) is Pick:
                picks.append(item._replace(axis=len(kept)))
                if item.is_mask and item.value.shape != lengths:
                    raise IndexError(
                        f"boolean index of shape {item.value.shape} did not match "
                        f"indexed array along axes of shape {lengths}"
                    )
            kept += zip(lengths, layout.strides[axis : axis + count], strict=True)
            if not count and item is not ...:  # None, True and False each add an axis
                kept.append((1, 0))
        axis += count
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    adjacent = bool(picks) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    region = Layout(offset, shape, strides, layout.writeable)
    return Selection(region, picks, advanced[0][1] if adjacent else 0, bool(ellipses))


def true_positions(mask: Value) -> list[Value]:
    """``np.nonzero`` of a mask with at least one axis. A capture guards on the count."""
    if not isinstance(mask, Tensor):
        return list(np.nonzero(mask))
    flat = shapes.flatten(mask)
    count = decide(reductions.total(convert(flat, _INTP), axes=(0,)), "the size of a selection")
    chosen = part(reductions.argsort(~flat, axis=0), 0, slice(int(count)))
    if mask.ndim == 1:
        return [chosen]
    grids = np.indices(mask.shape).reshape(mask.ndim, -1)
    return [take(grid, chosen, key=(), axes=(0,)) for grid in grids]


class Picking(NamedTuple):
    """A selection whose masks have become integers."""

    region: Layout
    axes: Shape
    indices: list[Value]
    shape: Shape  # what `Cell.gather` gives
    placed: Shape  # the transpose from that to NumPy's order of axes


def picking(selection: Selection) -> Picking:
    axes: list[int] = []
    indices: list[Value] = []
    for pick in selection.picks:
        found = [pick.value]
        if pick.is_mask:
            found = true_positions(shapes.reshape(pick.value, pick.value.shape or (1,)))
        axes += range(pick.axis, pick.axis + len(found))
        indices += found
    try:
        lead = broadcast_shapes(indices)
    except ValueError:
        given = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {given}"
        ) from None
    rest = tuple(n for axis, n in enumerate(selection.region.shape) if axis not in axes)
    placed = list(range(len(lead), len(lead) + len(rest)))
    placed[selection.position : selection.position] = range(len(lead))
    return Picking(selection.region, tuple(axes), indices, lead + rest, tuple(placed))


def _pick_leading(source: NDArray, *indices: NDArray) -> NDArray:
    return source[indices]


@for_any_size
def _order_of_pick(selection: Selection, found: Picking) -> Shape | None:
    if len(found.shape) < 2:
        return None
    layouts = [pick.layout for pick in selection.picks if not pick.is_mask]
    counts = [i for i in found.indices if all(i is not pick.value for pick in selection.picks)]
    layouts += [dense(index.shape) for index in counts]
    rest = [axis for axis in range(len(found.region.shape)) if axis not in found.axes]
    source = found.region.select([*found.axes, *rest])
    source = source._replace(shape=tuple(n or 1 for n in source.shape))
    return tuple(map(found.placed.index, order_of_result(_pick_leading, source, *layouts)))


def _picked_view(array: Array, selection: Selection) -> Array:
    """The view that traced integers select."""
    found = picking(selection)
    cell = PickedCell(cell_of(array), found.region, found.axes, found.indices)
    if not cell.choices.size:
        raise IndexError("an index is out of bounds for an axis with size 0")
    return region_of(cell, cell.layout, array._kind)


def _element(array: Array, cell: Cell, key: Any) -> Shape | None:
    """The index in the cell, if a key picks one element of a whole array, as scalar code does.

    It holds for as long as the cell is locked.
    """
    layout = cell.layout
    if array._layout is not layout or array._kind is not ARRAY or type(cell) is not Cell:
        return None
    if type(key) is int:
        return (_in_bounds(key, layout.shape[0], 0),) if len(layout.shape) == 1 else None
    if type(key) is tuple and len(key) == len(layout.shape) and {*map(type, key)} == {int}:
        return tuple(map(_in_bounds, key, layout.shape, range(len(key))))
    return None


def _has_window(key: object) -> bool:
    return type(key) is Window or (type(key) is tuple and Window in map(type, key))


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Any:
    if array._kind in (SCALAR, WEAK):
        array = Array(array._value)
    cell = array._cell or cell_of(array)
    with cell.lock:
        if index := _element(array, cell, key):
            return result(cell.read_element(index))
    if _has_window(key):
        return run_on_foreign(operator.getitem, (array, key), {})
    if (
        moves(key)
        and (found := narrowed(array, list(map(Span.whole, array.shape)), key)) is not None
    ):
        return found
    if BODIES and is_moving_mask(key, array):
        return masked(array, key)
    selection = select(layout_of(array), key)
    if not selection.picks:
        selected = view(array, selection.region)
    elif all(pick.is_scalar for pick in selection.picks):
        selected = _picked_view(array, selection)
        corner = layout_of(selected)._replace(shape=tuple(min(n, 1) for n in selected.shape))
        read(view(selected, corner) if selected.shape else selected)  # raises if out of bounds
    else:
        found = picking(selection)
        value = part_of(cell.gather(found.region, found.axes, found.indices), array._kind)
        if not value.shape and selection.has_ellipsis:
            return Array(value)
        return result(shapes.transpose(value, found.placed), _order_of_pick(selection, found))
    return selected if selected.shape or selection.has_ellipsis else result(read(selected))


@implements(operator.setitem)
def setitem(array: Array, key: Any, new: Any) -> None:
    cell = writable_cell(array)
    if type(new) is Array and new._kind is SCALAR and new._value.dtype is cell.dtype:
        with cell.lock:
            # A first write may merge the cell with others, and so move its elements.
            if (index := _element(array, cell, key)) and cell.before_first_write is None:
                cell.write_element(index, new._value)
                return
    if type(new) is Window and is_moving_mask(key, array):
        assign_masked(array, key, new)
        return
    if BODIES and _has_window(key):
        run_on_foreign(operator.setitem, (array, key, new), {})
        return
    if moves(key):
        if type(new) is Window and new.key is key and _is_same_view(new.array, array):
            return  # how `a[i:] += b` ends
        target = narrowed(array, list(map(Span.whole, array.shape)), key, as_target=True)
        if target is not None:
            target[...] = new
            return
    selection = select(layout_of(array), key)
    if not selection.picks:
        if not selection.region.shape and not selection.has_ellipsis and np.ndim(new):
            raise ValueError("setting an array element with a sequence.")
        assign(view(array, selection.region), new)
        return
    value = value_of(new, array.dtype)
    if selection.picks[0].is_mask and (type(key) is not tuple or len(key) == 1):
        refuse_unguarded_fill(array, selection.picks[0].value, new)
    elif value.shape and all(pick.is_scalar for pick in selection.picks):
        refuse_unguarded_copy(_picked_view(array, selection), new)
    if _fill_under_mask(array, selection, value):
        return
    found = picking(selection)
    place = found.region, found.axes, found.indices
    value = with_part(lambda: cell.gather(*place), spread_over(found, value), array._kind)
    cell.scatter(put, *place, value)


def spread_over(found: Picking, value: Value) -> Value:
    """A value that is assigned to a pick, as ``Cell.scatter`` takes it."""
    shape = tuple(found.shape[axis] for axis in found.placed)
    if not (value := fit(value, shape)).shape:
        return value
    return shapes.transpose(
        shapes.broadcast(value, shape), shapes.inverse_permutation(found.placed)
    )


def _fill_under_mask(array: Array, selection: Selection, value: Value) -> bool:
    """Do ``a[mask] = value`` without counting a traced mask, if no shape depends on the count."""
    (mask, *_), *others = selection.picks
    if others or mask.dtype.kind != "b" or not isinstance(mask, Tensor):
        return False
    start, shape = selection.picks[0].axis, selection.region.shape
    count, position = max(mask.ndim, 1), selection.position
    rest = shape[:start] + shape[start + count :]
    padded = (1,) * (len(rest) + 1 - value.ndim) + value.shape
    if len(padded) > len(rest) + 1 or padded[position] != 1:
        return False
    if value.shape:
        others_shape = padded[:position] + padded[position + 1 :]
        value = shapes.reshape(value, others_shape[:start] + (1,) * count + others_shape[start:])
    target = view(array, selection.region)
    mask = shapes.reshape(mask, mask.shape + (1,) * (len(shape) - start - mask.ndim))
    write(target, where(mask, fit(value, shape), read(target)))
    return True


@for_any_size
def _is_same_view(a: Array, b: Array) -> bool:
    return (a._cell, a._layout, a._kind) == (b._cell, b._layout, b._kind)


def assign(target: Array, new: Any) -> None:
    """``target[...] = new``."""
    if type(new) is Array and new._cell is not None:
        if _is_same_view(new, target):
            return  # how `a[i:j] += b` ends
        refuse_unguarded_copy(target, new)
    write(target, fit(value_of(new, target.dtype), target.shape))
