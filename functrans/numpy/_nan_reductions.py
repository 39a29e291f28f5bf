"""Reductions that ignore NaN. An ignored element gets a zero derivative, and poisons no other."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import as_array, require
from functrans._array.registry import IMPLEMENTATIONS
from functrans._array.ufunc_methods import NO_VALUE
from functrans._array.ufuncs import deliver_exactly, mask_value
from functrans.numpy import _reductions
from functrans.numpy._composition import composed


def _filled(a: Any, fill: float) -> Any:
    array: Any = as_array(a)
    if array.dtype.kind not in "fc":
        return array
    # Complex numbers are ordered by both parts, so an extreme one is infinite in both.
    is_extreme = array.dtype.kind == "c" and np.isinf(fill)
    return np.where(np.isnan(array), complex(fill, fill) if is_extreme else fill, array)


def _with_identity(function: Any, identity: int) -> Any:
    plain = IMPLEMENTATIONS[function]

    @functools.wraps(plain, assigned=())
    def ignoring_nan(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return plain(_filled(a, identity), axis, dtype, out, *args, **kwargs)

    return ignoring_nan


def _extreme(function: Callable[..., Any], worst: float) -> Any:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = NO_VALUE,
        initial: Any = NO_VALUE,
        where: Any = NO_VALUE,
    ) -> Any:
        array: Any = as_array(a)
        if array.dtype.kind not in "fc":
            return function(array, axis, out, keepdims, initial, where)
        is_undefined = np.all(np.isnan(array), axis, keepdims=keepdims, where=where)
        if initial is not NO_VALUE and initial is not None:
            is_undefined, initial = is_undefined & np.isnan(initial), _filled(initial, worst)
        found = function(_filled(array, worst), axis, None, keepdims, initial, where)
        return deliver_exactly(np.where(is_undefined, np.nan, found)[()], out)

    return extreme


def _position(function: Callable[..., Any], worst: float) -> Any:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = NO_VALUE) -> Any:
        array: Any = as_array(a)
        require(np.any(~np.isnan(array), axis), ValueError, "All-NaN slice encountered")
        return function(_filled(array, worst), axis, out, keepdims=keepdims)

    return position


def _numbers(a: Any, dtype: Any, out: Any, where: Any) -> tuple[Any, Any]:
    """The array without its NaN, and the ``where`` that leaves those places out too."""
    array: Any = as_array(a)
    if array.dtype.kind not in "fc":
        return array, where
    for name, given in ("dtype", dtype), ("out", getattr(out, "dtype", None)):
        if given is not None and np.dtype(given).kind not in "fc":
            raise TypeError(f"If a is inexact, then {name} must be inexact")
    counted = ~np.isnan(array)
    if where is not NO_VALUE:
        counted = counted & Array(mask_value(where))
    return _filled(array, 0), counted


@composed(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = NO_VALUE,
    *,
    where: Any = NO_VALUE,
) -> Any:
    array, counted = _numbers(a, dtype, out, where)
    with np.errstate(invalid="ignore", divide="ignore"):
        return _reductions.mean(array, axis, dtype, out, keepdims, where=counted)


def _dispersion(function: Callable[..., Any]) -> Any:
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
        array, counted = _numbers(a, dtype, out, where)
        options = {"where": counted, "mean": mean, "correction": correction}
        with np.errstate(invalid="ignore", divide="ignore"):
            found = function(array, axis, dtype, None, ddof, keepdims, **options)
        if array.dtype.kind in "fc":
            count = np.sum(counted, axis, keepdims=keepdims)
            is_defined = count > (ddof if correction is NO_VALUE else correction)
            found = np.where(is_defined, found, np.nan)[()]
        return deliver_exactly(found, out)

    return dispersion


composed(np.nanvar)(_dispersion(_reductions.var))
composed(np.nanstd)(_dispersion(_reductions.std))
composed(np.nansum)(_with_identity(np.sum, 0))
composed(np.nanprod)(_with_identity(np.prod, 1))
composed(np.nancumsum)(_with_identity(np.cumsum, 0))
composed(np.nancumprod)(_with_identity(np.cumprod, 1))
composed(np.nanmax)(_extreme(np.max, -np.inf))
composed(np.nanmin)(_extreme(np.min, np.inf))
composed(np.nanargmax)(_position(np.argmax, -np.inf))
composed(np.nanargmin)(_position(np.argmin, np.inf))
