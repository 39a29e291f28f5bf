"""``reduce``, ``accumulate``, ``reduceat``, ``outer`` and ``at``, for every pointwise ufunc.

The usual ones are single ops. Any other is a loop of calls to its ufunc, as it is in NumPy.
"""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array.array import Array, cell_of, layout_of, result, untraced_write_error
from functrans._array.indexing import Picking, picking, select, spread_over
from functrans._array.kinds import ARRAY
from functrans._array.layout import order_of_result
from functrans._array.operands import (
    arrays_in,
    as_array,
    cast,
    is_constant,
    stand_in,
    supported,
    value_of,
)
from functrans._array.registry import IMPLEMENTATIONS, refuse_keywords
from functrans._array.ufuncs import (
    POINTWISE_UFUNCS,
    apply,
    deliver_exactly,
    loop_dtypes,
    mask_value,
    ufunc_order,
)
from functrans._core.dispatch import Tensor
from functrans._core.spec import DType, NDArray, Shape, Value, filled
from functrans._ops import reductions, shapes
from functrans._ops.memory import add_at, part, put, take
from functrans._ops.pointwise import UFUNC_OPS, convert
from functrans._ops.pointwise import where as choose

NO_VALUE: Any = np._NoValue
_RUNNING = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}


@functools.cache
def _accumulator(ufunc: np.ufunc, source: DType, asked: DType | None) -> DType:
    return supported(ufunc.reduce(np.ones(2, source).real.astype(asked or source), 0, asked).dtype)


def _operand(ufunc: np.ufunc, array: Array, dtype: Any, out: Any) -> Value:
    """The array's value in the dtype in which NumPy accumulates it."""
    target = out[0] if type(out) is tuple else out
    if dtype is None and target is not None:
        dtype = loop_dtypes(ufunc, (target.dtype, array.dtype))[0]
    asked = None if dtype is None else np.dtype(dtype)
    if asked is None and array.dtype.kind == "c":
        asked = np.dtype(bool) if ufunc.__name__.startswith("logical") else array.dtype
    return cast(value_of(array), _accumulator(ufunc, array.dtype, asked))


def _sum_keeping_axes(x: NDArray, axes: Shape) -> Any:
    return np.add.reduce(x, axes, keepdims=True)


def _sum_two_runs(x: NDArray, axis: int) -> Any:
    return np.add.reduceat(x, [0, 0], axis)


def _fold(ufunc: np.ufunc, value: Value, axes: Shape, start: Value | None) -> Value:
    rest = [axis for axis in range(value.ndim) if axis not in axes]
    count = math.prod(value.shape[axis] for axis in axes)
    shape = tuple(value.shape[axis] for axis in rest)
    if not count:
        if start is None and ufunc.identity is None:
            raise ValueError(
                f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
            )
        empty = (
            ufunc.reduce(np.empty(0, value.dtype), dtype=value.dtype) if start is None else start
        )
        return shapes.broadcast(empty, shape)
    if ufunc in reductions.REDUCTIONS:
        terms = [reductions.REDUCTIONS[ufunc](value, axes=axes) if axes else value]
    else:
        ufunc.reduce(np.ones((1,) * value.ndim, value.dtype), axes)  # several axes must commute
        rows = shapes.reshape(shapes.transpose(value, (*axes, *rest)), (count, *shape))
        terms = [part(rows, 0, row) for row in range(count)]
        if start is None and ufunc.identity is not None:
            start = ufunc.reduce(np.empty(0, value.dtype), dtype=value.dtype)
    return functools.reduce(UFUNC_OPS[ufunc], terms if start is None else [start, *terms])


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    source = as_array(array)
    if axis is None or (not source.ndim and axis in (0, -1)):
        axis = range(source.ndim)
    axes = tuple(sorted(normalize_axis_tuple(axis, source.ndim)))
    value = _operand(ufunc, source, dtype, out)
    start = None if initial is NO_VALUE or initial is None else value_of(initial, value.dtype)
    if initial is None and not math.prod(value.shape[axis] for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} with no initial")
    if start is not None and start.shape:
        raise ValueError("`initial` must be a scalar")
    if where is not True and where is not NO_VALUE:
        refuse_keywords(f"{ufunc.__name__}.reduce", where=ufunc not in reductions.REDUCTIONS)
        if ufunc.identity is None and start is None:
            raise ValueError(
                f"reduction operation '{ufunc.__name__}' does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        neutral = start if ufunc.identity is None else filled((), value.dtype, ufunc.identity)
        mask = mask_value(where)
        np.broadcast_to(stand_in(mask), value.shape)  # a mask must not enlarge the array
        value = choose(mask, value, neutral)
    folded = _fold(ufunc, value, axes, start)
    order = None
    if source._layout is not None and folded.ndim > 1:
        order = order_of_result(_sum_keeping_axes, layout_of(source), axes=axes)
    if keepdims and keepdims is not NO_VALUE:
        folded = shapes.reshape(folded, reductions.kept_shape(value.shape, axes))
    elif order:
        kept = [axis for axis in range(value.ndim) if axis not in axes]
        order = tuple(kept.index(axis) for axis in order if axis in kept)
    return deliver_exactly(result(folded, order), out)


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    if not source.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis, *more = normalize_axis_tuple(range(source.ndim) if axis is None else axis, source.ndim)
    if more:
        raise ValueError("accumulate does not allow multiple axes")
    value = _operand(ufunc, source, dtype, out)
    if ufunc in _RUNNING:
        value = _RUNNING[ufunc](value, axis=axis)
    elif value.size:
        rows = (part(value, axis, row) for row in range(value.shape[axis]))
        value = shapes.stack(*itertools.accumulate(rows, UFUNC_OPS[ufunc]), axis=axis)
    return deliver_exactly(result(value, ufunc_order([source], [value])), out)


def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    axis = normalize_axis_index(axis, source.ndim)
    value, length = _operand(ufunc, source, dtype, out), source.shape[axis]
    starts = [operator.index(start) for start in indices]
    if any(not 0 <= start < length for start in starts):
        raise IndexError(f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {length})")
    runs = [
        _fold(ufunc, part(value, axis, slice(start, max(stop, start + 1))), (axis,), None)
        for start, stop in itertools.pairwise([*starts, length])
    ]
    value = shapes.stack(*runs, axis=axis) if runs else part(value, axis, slice(0))
    order = order_of_result(_sum_two_runs, layout_of(source), axis=axis) if runs else None
    return deliver_exactly(result(value, order), out)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    a, b = (Array(value_of(x)) if not np.ndim(x) else as_array(x) for x in (a, b))
    return IMPLEMENTATIONS[ufunc](a[(..., *[None] * b.ndim)], b, **keywords)


def _rounds(found: Picking, indices: list[Value], count: int) -> list[NDArray]:
    """The updates in groups, in order, with no element updated twice in one group."""
    if any(isinstance(index, Tensor) for index in indices):
        return list(np.arange(count)[:, None])
    lengths = [found.region.shape[axis] for axis in found.axes]
    targets = np.ravel_multi_index(tuple(indices), lengths, mode="wrap") if count else np.empty(0)
    order = np.argsort(targets, kind="stable")
    earlier = np.arange(count) - np.searchsorted(targets[order], targets[order])
    return [order[earlier == turn] for turn in range(earlier.max(initial=-1) + 1)]


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    """Like ``a[indices] = ufunc(a[indices], b)``, but a repeated index counts each time."""
    operands = [] if b is None else [b]
    if len(operands) != ufunc.nin - 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operand(s) after the indices")
    if type(a) is not Array:
        for array in arrays_in((indices, b)):
            if not is_constant(array):
                raise untraced_write_error(value_of(array), "a plain NumPy array")
        key = indices if type(indices) is tuple else (indices,)
        key = tuple(np.array(item) if type(item) is Array else item for item in key)
        return ufunc.at(a, key, *map(value_of, operands))
    if not isinstance(a, np.ndarray):
        raise TypeError("first operand must be array")
    if not layout_of(a).writeable:
        raise ValueError("assignment destination is read-only")
    selection = select(layout_of(a), indices)
    others = [Array(value_of(x)) for x in operands]  # unlike elsewhere, a number is not weak here
    if not selection.picks:
        a[indices] = apply(ufunc, a[indices], *others)
        return None
    refuse_keywords(f"{ufunc.__name__}.at on .real or .imag", a=a._kind is not ARRAY)
    found, cell = picking(selection), cell_of(a)
    values = [spread_over(found, value_of(x)) for x in others]
    if (
        ufunc in (np.add, np.subtract)
        and loop_dtypes(ufunc, (a.dtype, values[0].dtype))[0] == a.dtype
    ):
        change = convert(values[0], a.dtype)
        change = change if ufunc is np.add else UFUNC_OPS[np.negative](change)
        return cell.scatter(add_at, found.region, found.axes, found.indices, change)
    lead = found.shape[: len(found.shape) - len(found.region.shape) + len(found.axes)]
    count, rest = math.prod(lead), found.shape[len(lead) :]
    flat = [shapes.flatten(shapes.broadcast(index, lead)) for index in found.indices]
    rows = [shapes.reshape(shapes.broadcast(x, found.shape), (count, *rest)) for x in values]
    for group in _rounds(found, flat, count):
        chosen = [take(x, group, key=(), axes=(0,)) for x in (*flat, *rows)]
        place = found.region, found.axes, chosen[: len(flat)]
        updated = apply(ufunc, *map(Array, [cell.gather(*place), *chosen[len(flat) :]]))
        cell.scatter(put, *place, value_of(updated, a.dtype))
    return None


for _ufunc in POINTWISE_UFUNCS:
    for _method in (reduce, accumulate, reduceat, outer, at):
        if _ufunc.nout == 1 and (_ufunc.nin == 2 or _method is at):
            IMPLEMENTATIONS[getattr(_ufunc, _method.__name__)] = functools.partial(_method, _ufunc)
