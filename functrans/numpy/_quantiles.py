"""Medians and quantiles, with or without NaN. Tied elements share the derivative equally.

Each slice becomes a sorted row, in which NaN comes last. So to ignore NaN is only to count fewer
elements in a row, and no shape depends on a value.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import Array
from functrans._array.operands import as_array, require, value_of
from functrans._array.ufunc_methods import NO_VALUE
from functrans._array.ufuncs import deliver_exactly
from functrans._core.sizes import as_number
from functrans._ops import ordering
from functrans._ops.reductions import kept_shape
from functrans.numpy._composition import composed


def _plotting_position(alpha: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - alpha)) - 1


def _halfway_at_jumps(position: Any) -> Any:
    return np.where(position == np.floor(position), position + 0.5, np.ceil(position))


# Where the quantile q lies among n sorted elements, counting from zero (Hyndman and Fan, 1996).
_DISCRETE: dict[str, Callable[[Any, Any], Any]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATED: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: _halfway_at_jumps(n * q - 1),
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": _plotting_position(1 / 2),
    "weibull": _plotting_position(0),
    "median_unbiased": _plotting_position(1 / 3),
    "normal_unbiased": _plotting_position(3 / 8),
}


def aligned_weights(weights: Any, array: Any, axis: Any) -> Any:
    """Weights for every element, or for those along ``axis``, made to broadcast to the array."""
    weights = as_array(weights)
    if weights.shape == array.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, array.ndim)
    if weights.shape != tuple(array.shape[axis] for axis in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    padded = weights.reshape(weights.shape + (1,) * (array.ndim - len(axes)))
    return np.moveaxis(padded, range(len(axes)), axes)


class _Slices:
    """The slices of an array along some axes, as the rows of a matrix."""

    def __init__(self, array: Array, axis: Any, keepdims: Any, *, skips_nan: bool) -> None:
        every = tuple(range(array.ndim))
        self._axes = every if axis is None else normalize_axis_tuple(axis, array.ndim)
        self._kept = tuple(axis for axis in every if axis not in self._axes)
        self._source_shape, self._skips_nan = array.shape, skips_nan
        self._shape = tuple(array.shape[axis] for axis in self._kept)
        if keepdims and keepdims is not NO_VALUE:
            self._shape = kept_shape(array.shape, self._axes)
        self.rows = self.as_rows(array)
        self.ordered: Any = Array(ordering.share_ties(value_of(np.sort(self.rows))))
        self.count = self.rows.shape[1]
        if skips_nan:
            self.count = np.sum(~np.isnan(self.rows), axis=1, keepdims=True)

    def as_rows(self, x: Any) -> Any:
        length = math.prod(self._source_shape[axis] for axis in self._axes)
        moved = np.transpose(np.broadcast_to(x, self._source_shape), self._kept + self._axes)
        return moved.reshape(math.prod(self._shape), length)

    def at(self, ranks: Any) -> Any:
        """For each row, its elements of these ranks, or the nearest that there are."""
        ranks = np.maximum(
            np.minimum(np.atleast_2d(as_number(ranks)).astype(np.intp), self.count - 1), 0
        )
        return np.take_along_axis(self.ordered, ranks, 1)

    def shaped(self, found: Any, leading: tuple[int, ...] = ()) -> Any:
        """The result, from a row of statistics for each slice."""
        if not self._skips_nan and self.rows.dtype.kind in "fc" and self.count:
            last = self.ordered[:, -1:]
            found = np.where(np.isnan(last), last, found)
        return found.T.reshape(leading + self._shape)[()]


def _median(a: Any, axis: Any, keepdims: Any, *, skips_nan: bool) -> Any:
    array = as_array(a)
    slices = _Slices(array, axis, keepdims, skips_nan=skips_nan and array.size > 0)
    lower, upper = (slices.count - 1) // 2, slices.count // 2
    if type(lower) is int:
        return slices.shaped(np.mean(slices.ordered[:, lower : upper + 1], 1, keepdims=True))
    return slices.shaped(np.mean(np.stack([slices.at(lower), slices.at(upper)]), 0))


def _interpolated(slices: _Slices, position: Any, last: Any, is_weak: bool) -> Any:
    # The last element ends the last piece, so that the slope in q is right at q = 1.
    rank = np.floor(position) - (position == last)
    below, above, fraction = slices.at(rank), slices.at(rank + 1), position - rank
    below = np.where((position == last) & np.isinf(below), above, below)
    dtype = np.result_type(below.dtype, 0.0 if is_weak else fraction.dtype)
    # Measuring from the nearer end keeps the result monotonic in q, and exact at both ends.
    is_near_above = fraction >= 0.5
    offset = np.where(is_near_above, fraction - 1, fraction).astype(dtype)
    return np.where(is_near_above, above, below) + (above - below) * offset


def _unweighted(slices: _Slices, q: Any, method: str, is_weak: bool) -> Any:
    count = slices.count
    if type(count) is Array and q.dtype.kind == "f":
        count = count.astype(q.dtype)
    if method in _DISCRETE:
        return slices.at(_DISCRETE[method](count, q))
    if method not in _INTERPOLATED:
        raise ValueError(f"{method!r} is not a valid method: {[*_INTERPOLATED, *_DISCRETE]}")
    position = _INTERPOLATED[method](count, q)
    if method == "linear" and position.dtype.kind in "iu":
        return slices.at(position)
    return _interpolated(slices, position, count - 1, is_weak)


def _weighted(slices: _Slices, q: Any, weights: Any) -> Any:
    require(~(weights < 0), ValueError, "Weights must be non-negative.")
    weights = np.take_along_axis(slices.as_rows(weights), np.argsort(slices.rows), 1)
    counted = np.arange(weights.shape[1]) < slices.count
    mass = np.cumsum(np.where(counted, weights, 0), 1, float)
    total = np.where(slices.count == 0, 1, mass[:, -1:])
    require((total > 0) & (total < np.inf), ValueError, "Weights included NaN, inf or were all 0.")
    dtype = q.dtype if q.dtype.kind == "f" else np.dtype(float)
    share = np.where(mass == 0, -1, mass / total)  # so that q = 0 skips weightless elements
    needles = np.broadcast_to(q, (len(share), q.size))
    ranks = ordering.search(value_of(share, dtype), value_of(needles, dtype), side="left")
    return slices.at(Array(ranks))


def _quantile_function(*, skips_nan: bool, is_percent: bool) -> Any:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = NO_VALUE if skips_nan else False,
        *,
        weights: Any = None,
    ) -> Any:
        array, is_weak = as_array(a), q.__class__ in (int, float)
        if array.dtype.kind == "c":
            raise TypeError("a must be an array of real numbers")
        q = Array(value_of(q))
        levels = np.ravel(q) / 100 if is_percent else np.ravel(q)
        bounds = "[0, 100]" if is_percent else "[0, 1]"
        require((levels >= 0) & (levels <= 1), ValueError, f"q must be in the range {bounds}")
        if skips_nan and not array.size:
            return np.nanmean(array, axis, out=out, keepdims=keepdims)
        slices = _Slices(array, axis, keepdims, skips_nan=skips_nan)
        if weights is None:
            found = _unweighted(slices, levels, method, is_weak)
        elif method == "inverted_cdf":
            found = _weighted(slices, levels, aligned_weights(weights, array, axis))
        else:
            raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        return deliver_exactly(slices.shaped(found, q.shape), out)

    return quantile


def _median_function(*, skips_nan: bool) -> Any:
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        keepdims: Any = NO_VALUE if skips_nan else False,
    ) -> Any:
        return deliver_exactly(_median(a, axis, keepdims, skips_nan=skips_nan), out)

    return median


# `overwrite_input` is a permission, which none of these needs.
composed(np.median)(_median_function(skips_nan=False))
composed(np.nanmedian)(_median_function(skips_nan=True))
composed(np.quantile)(_quantile_function(skips_nan=False, is_percent=False))
composed(np.percentile)(_quantile_function(skips_nan=False, is_percent=True))
composed(np.nanquantile)(_quantile_function(skips_nan=True, is_percent=False))
composed(np.nanpercentile)(_quantile_function(skips_nan=True, is_percent=True))
