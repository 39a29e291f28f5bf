"""Norms of vectors and matrices, and condition numbers."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import result
from functrans._array.operands import as_array, value_of
from functrans._core.spec import Shape
from functrans._ops import linalg, norms
from functrans._ops.reductions import kept_shape
from functrans.numpy._composition import composed
from functrans.numpy._linalg import square


def _inexact(x: Any) -> Any:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _euclidean(x: Any, axes: Shape) -> Any:
    return result(norms.norm(value_of(x), axes=tuple(sorted(axes))))


def _of_vectors(x: Any, order: Any, axes: Shape) -> Any:
    if order is None or order == 2:
        return _euclidean(x, axes)
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    sizes = abs(x)
    if order == math.inf:
        return np.max(sizes, axes, initial=0)
    if order == -math.inf:
        return np.min(sizes, axes)
    if order == 0:
        return np.sum(x != 0, axes, sizes.dtype)
    if order == 1:
        return np.sum(sizes, axes)
    power = as_array(order).astype(sizes.dtype)
    return np.sum(sizes**power, axes) ** (1 / power)


def _of_matrices(x: Any, order: Any, axes: Shape) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return np.sum(np.linalg.svdvals(x), -1)
    if order in (2, -2):
        sizes = np.linalg.svdvals(x)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(abs(x), -2 if order in (1, -1) else -1)
    else:
        raise ValueError(
            f"Invalid norm order {order!r} for matrices: "
            "use 'fro', 'nuc', 1, -1, 2, -2, inf or -inf"
        )
    return np.max(sizes, -1, initial=0) if order > 0 else np.min(sizes, -1)


@composed(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    if axis is None:
        axes = tuple(range(x.ndim))
    else:
        axes = normalize_axis_tuple(axis if isinstance(axis, tuple) else int(axis), x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        length = _of_vectors(x, ord, axes)
    elif len(axes) == 2:
        length = _of_matrices(x, ord, axes)
    else:
        raise ValueError(
            f"Improper number of dimensions to norm: `axis` must name one or two, not {len(axes)}"
        )
    return length.reshape(kept_shape(x.shape, axes)) if keepdims else length


@composed(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _inexact(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    length = _of_vectors(x, ord, axes)
    return length.reshape(kept_shape(x.shape, axes)) if keepdims else length


@composed(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@composed(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = as_array(x)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = np.linalg.svdvals(x)
            largest, smallest = values[..., 0], values[..., -1]
            ratio = smallest / largest if p == -2 else largest / smallest
        else:
            matrix = square(x)
            inverse = linalg.inverse_or_nan(matrix)
            ratio = matrix_norm(x, ord=p) * matrix_norm(result(inverse), ord=p)
    is_singular = np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1))
    return np.where(is_singular, np.inf, ratio)[()]
