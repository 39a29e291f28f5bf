"""Weighted averages and correlations."""

import math
import warnings
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import as_array, require, value_of
from functrans._array.ufunc_methods import NO_VALUE
from functrans._ops.control import opaque
from functrans.numpy._composition import composed
from functrans.numpy._quantiles import aligned_weights


@composed(np.average)
def average(
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: Any = False,
    *,
    keepdims: Any = NO_VALUE,
) -> Any:
    array: Any = as_array(a)
    axis = tuple(axis) if isinstance(axis, list) else axis
    if weights is None:
        mean = np.mean(array, axis, keepdims=keepdims)
        total = mean.dtype.type(array.size / mean.size)
    else:
        weights = aligned_weights(weights, array, axis)
        dtype = np.result_type(array.dtype, weights.dtype)
        dtype = np.result_type(dtype, float) if array.dtype.kind in "biu" else dtype
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.sum(np.multiply(array, weights, dtype=dtype), axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(as_array(total), mean.shape)[()]) if returned else mean


def _variables(m: Any, y: Any, rowvar: Any, dtype: Any) -> Any:
    """A matrix with a row for each variable and a column for each observation."""
    given: list[Any] = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("m and y may have at most 2 dimensions")
    dtype = np.result_type(*(x.dtype for x in given), float) if dtype is None else dtype
    blocks = [np.atleast_2d(x).astype(dtype) for x in given]
    if not rowvar:
        # A single row of y is one variable, although a single row of m is one observation.
        keeps = [given[0].ndim == 1, len(blocks[-1]) == 1]
        blocks = [x if keep else x.T for x, keep in zip(blocks, keeps, strict=False)]
    return np.concatenate(blocks) if len(blocks[0]) else blocks[0]


def _observation_weights(weights: Any, name: str, count: int) -> Any:
    weights = as_array(weights).astype(float)
    if name == "fweights":
        require(weights == np.rint(weights), TypeError, "fweights must be integer")
    if weights.shape != (count,):
        raise RuntimeError(f"{name} must have one element for each of the {count} observations")
    require(~(weights < 0), ValueError, f"{name} cannot be negative")
    return weights


@composed(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is None:
        ddof = 0 if bias else 1
    elif ddof != int(ddof):
        raise ValueError("ddof must be integer")
    data = _variables(m, y, rowvar, dtype)
    if not len(data):
        return np.empty((0, 0))
    given = {
        name: _observation_weights(weights, name, data.shape[1])
        for name, weights in {"fweights": fweights, "aweights": aweights}.items()
        if weights is not None
    }
    weights: Any = math.prod(given.values()) if given else None
    centred = (data - average(data, 1, weights, keepdims=True)).astype(data.dtype)
    if given:
        lost = np.average(given["aweights"], weights=weights) if "aweights" in given else 1
        freedom, weighted = weights.sum() - ddof * lost, centred * weights
    else:
        freedom, weighted = data.shape[1] - int(ddof), centred
        if freedom <= 0:
            warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
    products = centred @ weighted.T.conj()
    products *= 1 / np.maximum(freedom, 0.0)
    return products.squeeze()


@composed(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = as_array(cov(x, y, rowvar, dtype=dtype))
    if not covariance.ndim:
        return covariance / covariance
    spreads = np.sqrt(np.diagonal(covariance).real)
    correlation = covariance / spreads[:, None] / spreads
    for part in (correlation.real, correlation.imag)[: 1 + (correlation.dtype.kind == "c")]:
        # Only rounding takes it past 1, so the correction must not flatten the derivatives.
        part -= Array(opaque(value_of(part - np.clip(part, -1, 1))))
    return correlation
