"""``reduce``, ``accumulate``, ``reduceat``, ``outer`` and ``at``, for every pointwise ufunc.

The usual ones are single ops. Any other is one loop of calls to its ufunc, as it is in NumPy.
"""

import functools
import math
import operator
from collections.abc import Callable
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
    require_broadcastable,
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
from functrans._core import hooks
from functrans._core.dispatch import Tensor, decide
from functrans._core.spec import (
    DType,
    NDArray,
    Shape,
    Value,
    Values,
    as_index,
    filled,
)
from functrans._ops import reductions, shapes
from functrans._ops.memory import add_at, part, put, take
from functrans._ops.pointwise import UFUNC_OPS, convert
from functrans._ops.pointwise import where as choose

NO_VALUE: Any = np._NoValue
_FEW_STEPS = 8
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


def over_rows(
    step: Callable[..., Value], start: Value, *sequences: Value, constants: Values = ()
) -> Value:
    """``start = step(start, index, *rows, *constants)``, along the first axes."""

    def with_rows(index: Value, held: Values, carry: Values) -> Values:
        rows = (take(x, index, key=(), axes=(0,)) for x in held[: len(sequences)])
        return [step(carry[0], index, *rows, *held[len(sequences) :])]

    if (count := sequences[0].shape[0]) > _FEW_STEPS:
        return hooks.repeat(as_index(count), count, with_rows, [*sequences, *constants], [start])[0]
    for index in range(count):
        start = step(start, as_index(index), *(part(x, 0, index) for x in sequences), *constants)
    return start


def _updated(ufunc: np.ufunc, whole: Value, axes: Shape, picks: Values, others: Values) -> Value:
    """``whole``, with the ufunc applied to the elements that some indices pick."""
    old = take(whole, *picks, key=(), axes=axes)
    new = value_of(apply(ufunc, *map(Array, [old, *others])), whole.dtype)
    return put(shapes.copy(whole), new, *picks, key=(), axes=axes)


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
        if start is None and ufunc.identity is not None:
            start = ufunc.reduce(np.empty(0, value.dtype), dtype=value.dtype)
        if start is None:
            start, rows = part(rows, 0, 0), part(rows, 0, slice(1, None))
        return over_rows(
            lambda so_far, _, row: UFUNC_OPS[ufunc](so_far, row),
            shapes.broadcast(start, shape),
            rows,
        )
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
        assert neutral is not None
        mask = mask_value(where)
        require_broadcastable(mask.shape, value.shape)  # a mask must not enlarge the array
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
        rows = shapes.move_axis(value, axis, 0)

        def step(so_far: Value, index: Value, row: Value) -> Value:
            new = UFUNC_OPS[ufunc](take(so_far, index, key=(), axes=(0,)), row)
            return put(shapes.copy(so_far), new, index + as_index(1), key=(), axes=(0,))

        value = shapes.move_axis(over_rows(step, rows, part(rows, 0, slice(1, None))), 0, axis)
    return deliver_exactly(result(value, ufunc_order([source], [value])), out)


def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    axis = normalize_axis_index(axis, source.ndim)
    value, length = _operand(ufunc, source, dtype, out), source.shape[axis]
    indices = (
        decide(value_of(indices), "the runs of reduceat") if type(indices) is Array else indices
    )
    starts = np.fromiter(map(operator.index, indices), np.intp)
    if np.any((starts < 0) | (starts >= length)):
        raise IndexError(f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {length})")
    # Each run begins as its first row, and then takes in the others.
    more = np.maximum(np.diff(starts, append=length) - 1, 0)
    runs = np.repeat(np.arange(len(starts)), more)
    sources = np.arange(len(runs)) + (starts + 1 + more - np.cumsum(more))[runs]
    rows = shapes.move_axis(value, axis, 0)
    value, rest = (take(rows, x, key=(), axes=(0,)) for x in (starts, sources))
    if ufunc is np.add:
        wide = np.result_type(rows.dtype, float) if rows.dtype.kind in "fc" else rows.dtype
        value = add_at(
            shapes.copy(convert(value, wide)), convert(rest, wide), runs, key=(), axes=(0,)
        )
    else:
        value = over_rows(
            lambda so_far, _, run, row: _updated(ufunc, so_far, (0,), [run], [row]),
            value,
            runs,
            rest,
        )
    value = shapes.move_axis(convert(value, rows.dtype), 0, axis)
    order = order_of_result(_sum_two_runs, layout_of(source), axis=axis) if len(starts) else None
    return deliver_exactly(result(value, order), out)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    a, b = (Array(value_of(x)) if not np.ndim(x) else as_array(x) for x in (a, b))
    return IMPLEMENTATIONS[ufunc](a[(..., *[None] * b.ndim)], b, **keywords)


def _rounds(found: Picking, indices: list[Value], count: int) -> list[NDArray] | None:
    """The updates in a few groups, in order, with no element updated twice in one group."""
    if any(isinstance(index, Tensor) for index in indices):
        return None
    lengths = [found.region.shape[axis] for axis in found.axes]
    targets = (
        np.ravel_multi_index(tuple(map(np.asarray, indices)), lengths, mode="wrap")
        if count
        else np.empty(0)
    )
    order = np.argsort(targets, kind="stable")
    earlier = np.arange(count) - np.searchsorted(targets[order], targets[order])
    turns = earlier.max(initial=-1) + 1
    return [order[earlier == turn] for turn in range(turns)] if turns <= _FEW_STEPS else None


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    """Like ``a[indices] = ufunc(a[indices], b)``, but a repeated index counts each time."""
    operands = [] if b is None else [b]
    if len(operands) != ufunc.nin - 1:
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operand(s) after the indices")
    if type(a) is not Array:
        for array in arrays_in((indices, b)):
            if isinstance(value := value_of(array), Tensor):
                raise untraced_write_error(value, "a plain NumPy array")
        key = indices if type(indices) is tuple else (indices,)
        key = tuple(np.array(item) if type(item) is Array else item for item in key)
        return ufunc.at(a, key, *(np.asarray(value_of(x)) for x in operands))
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

    def step(whole: Value, _: object, *chosen: Value) -> Value:
        return _updated(ufunc, whole, found.axes, chosen[: len(flat)], chosen[len(flat) :])

    whole = cell.read(found.region)
    if (groups := _rounds(found, flat, count)) is None:
        whole = over_rows(step, whole, *flat, *rows)
    for group in groups or ():
        whole = step(whole, None, *(take(x, group, key=(), axes=(0,)) for x in (*flat, *rows)))
    return cell.write(found.region, whole)


for _ufunc in POINTWISE_UFUNCS:
    for _method in (reduce, accumulate, reduceat, outer, at):
        if _ufunc.nout == 1 and (_ufunc.nin == 2 or _method is at):
            IMPLEMENTATIONS[getattr(_ufunc, _method.__name__)] = functools.partial(_method, _ufunc)
