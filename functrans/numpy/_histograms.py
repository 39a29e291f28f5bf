"""Counting in bins. Weights and edges carry derivatives, and the choice of a bin does not."""

import functools
import math
import operator
from typing import Any

import numpy as np

from functrans._array.array import detached, result
from functrans._array.operands import as_array, is_constant, require, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._core.errors import UnsupportedError, ValueDependenceError
from functrans._ops import ordering
from functrans._ops.control import check
from functrans.numpy._casting import converted
from functrans.numpy._composition import composed


def _tally(bins: Any, weights: Any, length: int) -> Any:
    totals: Any = as_array(np.zeros(length, np.intp if weights is None else weights.dtype))
    np.add.at(totals, bins, 1 if weights is None else weights)
    return totals


def _length_for(bins: Any, minlength: int) -> int:
    needed = np.max(bins, initial=minlength - 1) + 1
    try:
        return int(needed)
    except ValueDependenceError:
        if not minlength:
            raise
    # No one value is at hand, as under vmap. Then `minlength` is the length, if it suffices.
    refusal = functools.partial(
        ValueDependenceError,
        f"the length of bincount's result depends on values that exceed minlength={minlength}.",
        "Pass a minlength that is greater than every element.",
    )
    check(value_of(needed == minlength), error=refusal)
    return minlength


@composed(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = converted(x, np.intp, "same_kind")
    if bins.ndim != 1:
        raise ValueError(f"x must have one dimension, not {bins.ndim}")
    if (minlength := operator.index(minlength)) < 0:
        raise ValueError("'minlength' must not be negative")
    if weights is not None and (weights := converted(weights, float)).shape != bins.shape:
        raise ValueError(f"`weights` has shape {weights.shape}, but `x` has shape {bins.shape}")
    require(bins >= 0, ValueError, "bincount's `x` must have no negative elements")
    return _tally(bins, weights if bins.size else None, _length_for(bins, minlength))


def _limits(data: Any, given: Any) -> tuple[Any, Any]:
    if given is not None:
        low, high = given
    else:
        low, high = (data.min(), data.max()) if data.size else (0, 1)
    message = "the range is not finite: pass a finite `range`, or drop the NaN and infinite data"
    require(np.isfinite(low) & np.isfinite(high), ValueError, message)
    require(low <= high, ValueError, "max must be larger than min in range parameter.")
    margin = 0.5 * (low == high)
    if margin.__class__ is not float:  # Python numbers stay weak, and others keep their precision
        margin = margin.astype(np.result_type(low, high, 0.5))
    return low - margin, high + margin


def _even_edges(low: Any, high: Any, count: Any, dtype: Any = None) -> Any:
    if (count := operator.index(count)) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    return as_array(np.linspace(low, high, count + 1, dtype=dtype))


def _given_edges(bins: Any) -> Any:
    edges = as_array(bins)
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    require(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically")
    return bins if isinstance(bins, np.ndarray) else edges  # NumPy hands back the caller's array


def _estimated_count(data: Any, estimator: str, limits: Any) -> Any:
    refuse_keywords("histogram with a named estimator", range=not is_constant(limits))
    limits = (
        None if limits is None else tuple(np.asarray(value_of(limit)).item() for limit in limits)
    )
    return result(ordering.bin_count(value_of(data), estimator=estimator, limits=limits))


def _samples(a: Any, weights: Any) -> tuple[Any, Any]:
    data = as_array(a)
    if data.dtype.kind == "c":
        raise UnsupportedError(
            "a histogram of complex numbers cannot be traced.",
            "Pass x.real or abs(x), or both parts to histogram2d.",
        )
    if weights is not None and (weights := as_array(weights)).shape != data.shape:
        raise ValueError("weights should have the same shape as a.")
    data = data.astype(np.uint8) if data.dtype.kind == "b" else data
    return np.ravel(data), None if weights is None else np.ravel(weights)


def _bin_of(data: Any, edges: Any) -> Any:
    """Each sample's bin, where the first and the last are for those outside the edges."""
    return np.searchsorted(edges, data, "right") - (detached(data) == detached(edges[-1]))


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    data, weights = _samples(a, weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("The number of bins cannot be estimated for weighted data")
        bins = _estimated_count(data, bins, range)
    elif as_array(bins).ndim:
        return _given_edges(bins)
    dtype = np.result_type(data, *(() if range is None else range), 0.5)
    edges = _even_edges(*_limits(data, range), bins, dtype)
    require(edges[:-1] < edges[1:], ValueError, "Too many bins for data range: use fewer.")
    return edges


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    data, weights = _samples(a, weights)
    edges = histogram_bin_edges(data, bins, range, weights)
    counts = _tally(_bin_of(data, edges), weights, edges.size + 1)[1:-1]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _columns(sample: Any) -> list[Any]:
    """A matrix has a row for each point, but a sequence has an item for each coordinate."""
    is_matrix = isinstance(sample, np.ndarray) and sample.ndim == 2
    columns = as_array(sample).T if is_matrix else np.atleast_2d(as_array(sample))
    if columns.ndim != 2:
        raise ValueError("the sample must have at most two dimensions")
    return list(columns)


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = _columns(sample)
    bins = list(bins) if np.iterable(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    if not len(bins) == len(limits) == len(columns):
        raise ValueError("`bins` and `range` must have one entry for each dimension of the sample")
    edges = [
        _given_edges(choice) if as_array(choice).ndim else _even_edges(*_limits(x, given), choice)
        for x, choice, given in zip(columns, bins, limits, strict=True)
    ]
    shape, cells = [side.size + 1 for side in edges], 0
    for x, side in zip(columns, edges, strict=True):
        cells = cells * (side.size + 1) + _bin_of(x, side)
    weights = None if weights is None else converted(weights, float)
    counts = _tally(cells, weights, math.prod(shape)).reshape(shape).astype(float)
    counts = counts[(slice(1, -1),) * len(shape)]
    if density:
        volumes = functools.reduce(np.multiply.outer, [np.diff(x).astype(float) for x in edges])
        counts = counts / volumes / counts.sum()
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    if np.iterable(bins) and len(list(bins)) > 2:
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
