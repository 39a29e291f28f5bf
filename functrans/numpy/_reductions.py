"""Sums, extremes and moments."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array import views
from functrans._array.array import result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import implements
from functrans._array.ufunc_methods import NO_VALUE, accumulate, reduce
from functrans._array.ufuncs import deliver_exactly
from functrans._core.dispatch import Op
from functrans._ops import reductions, shapes
from functrans._ops.pointwise import convert, select
from functrans.numpy._composition import composed
from functrans.numpy._shapes import diagonal


def _total(ufunc: np.ufunc) -> Any:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = NO_VALUE,
        initial: Any = NO_VALUE,
        where: Any = NO_VALUE,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return total


def _extreme(ufunc: np.ufunc) -> Any:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = NO_VALUE,
        initial: Any = NO_VALUE,
        where: Any = NO_VALUE,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _quantifier(ufunc: np.ufunc) -> Any:
    def holds(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = NO_VALUE,
        *,
        where: Any = NO_VALUE,
    ) -> Any:
        return reduce(ufunc, a, axis, bool, out, keepdims, NO_VALUE, where)

    return holds


def _running(ufunc: np.ufunc) -> Any:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if axis is None or not np.ndim(a):
            a, axis = views.flatten(as_array(a)), axis or 0
        return accumulate(ufunc, a, axis, dtype, out)

    return running


def _cumulative(ufunc: np.ufunc) -> Any:
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Any:
        array = np.atleast_1d(as_array(x))
        if axis is None and array.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        axis = normalize_axis_index(axis or 0, array.ndim)
        if include_initial:
            start = np.full(
                reductions.kept_shape(array.shape, (axis,)), ufunc.identity, array.dtype
            )
            array = np.concatenate([start, array], axis)
        return accumulate(ufunc, array, axis, dtype, out)

    return cumulative


def _position(op: Op) -> Any:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = NO_VALUE) -> Any:
        value = value_of(a)
        axes = range(value.ndim)
        if axis is None or not value.shape:
            found, axis = shapes.flatten(value), normalize_axis_index(axis or 0, 1)
        else:
            found, axis = value, normalize_axis_index(axis, value.ndim)
            axes = range(axis, axis + 1)
        if not found.shape[axis]:
            raise ValueError(f"attempt to get {op.name} of an empty sequence")
        found = op(found, axis=axis)
        if keepdims and keepdims is not NO_VALUE:
            found = shapes.reshape(found, reductions.kept_shape(value.shape, tuple(axes)))
        return deliver_exactly(result(found), out, "same_kind")

    return position


sum = implements(np.sum)(_total(np.add))
implements(np.prod)(_total(np.multiply))
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.any)(_quantifier(np.logical_or))
implements(np.all)(_quantifier(np.logical_and))
implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
composed(np.cumulative_sum)(_cumulative(np.add))
composed(np.cumulative_prod)(_cumulative(np.multiply))
implements(np.argmax)(_position(reductions.argmax))
implements(np.argmin)(_position(reductions.argmin))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = NO_VALUE) -> Any:
    highest, lowest = (reduce(f, a, axis, None, None, keepdims) for f in (np.maximum, np.minimum))
    return deliver_exactly(np.subtract(highest, lowest), out, "same_kind")


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many elements go into each result."""
    if where is not NO_VALUE and where is not True:
        return sum(views.broadcast_to(where, a.shape), axis, np.intp, keepdims=keepdims)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return math.prod(a.shape[axis] for axis in axes)


def _divided(total: Any, count: Any) -> Any:
    return np.divide(total, count).astype(total.dtype, copy=False)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = NO_VALUE,
    *,
    where: Any = NO_VALUE,
) -> Any:
    array = as_array(a)
    widened = dtype is None and array.dtype == np.float16
    if dtype is None and (widened or array.dtype.kind in "biu"):
        dtype = np.float32 if widened else np.float64
    total = sum(array, axis, dtype, None, keepdims, NO_VALUE, where)
    average = _divided(total, _count(array, axis, keepdims, where))
    return deliver_exactly(average.astype(np.float16) if widened else average, out)


def _root(variance: Any, deviation: Any, axis: Any, where: Any) -> Any:
    """The standard deviation, which has no derivative where there is no spread."""
    if variance.dtype.kind not in "fc":
        return np.sqrt(variance).astype(variance.dtype)
    if where is not NO_VALUE and where is not True:
        deviation = np.where(where, deviation, 0)
    axes = normalize_axis_tuple(range(deviation.ndim) if axis is None else axis, deviation.ndim)
    zero = reductions.apex(value_of(deviation), axes=tuple(sorted(axes)))
    is_flat = variance == 0
    root = np.sqrt(variance + is_flat)  # never of zero, whose slope is infinite
    zero = convert(shapes.reshape(zero, variance.shape), variance.dtype)
    value = select(value_of(is_flat), zero, value_of(root))
    return views.fresh_like(variance, value, "K") if variance.ndim else result(value)


def _dispersion(*, is_root: bool) -> Any:
    def dispersion(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = NO_VALUE,
        *,
        where: Any = NO_VALUE,
        mean: Any = NO_VALUE,
        correction: Any = NO_VALUE,
    ) -> Any:
        if correction is not NO_VALUE:
            if ddof != 0:
                raise ValueError("ddof and correction can't be provided simultaneously.")
            ddof = correction
        array = as_array(a)
        if dtype is None and array.dtype.kind in "biu":
            dtype = np.float64
        if mean is NO_VALUE or mean is None:
            total = sum(array, axis, dtype, None, True, NO_VALUE, where)
            mean = _divided(total, _count(array, axis, True, where))
        deviation = array - mean
        is_complex = deviation.dtype.kind == "c"
        squares = deviation.real**2 + deviation.imag**2 if is_complex else deviation**2
        freedom = np.maximum(_count(array, axis, keepdims, where) - ddof, 0)
        variance = _divided(sum(squares, axis, dtype, None, keepdims, NO_VALUE, where), freedom)
        return deliver_exactly(
            _root(variance, deviation, axis, where) if is_root else variance, out
        )

    return dispersion


var = implements(np.var)(_dispersion(is_root=False))
std = implements(np.std)(_dispersion(is_root=True))


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)
