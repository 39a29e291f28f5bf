"""Matrix and tensor products."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array import views
from functrans._array.array import Array, layout_of, result
from functrans._array.layout import like_ufunc, order_of_result
from functrans._array.operands import as_array, supported, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._array.ufuncs import deliver_exactly
from functrans._core.spec import Shape
from functrans._ops import linalg, shapes


def order_of_stack(ndim: int, core: int, *operands: tuple[Any, int]) -> Shape | None:
    """The axis order of a generalised ufunc's result, from each operand and its core's rank."""
    if ndim - core < 2:
        return None
    stacks = [layout_of(x).select(range(x.ndim - rank)) for x, rank in operands]
    return (*order_of_result(like_ufunc, *stacks), *range(ndim - core, ndim))


@implements(np.matmul, np.linalg.matmul)
def matmul(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    **others: Any,
) -> Any:
    refuse_keywords("matmul", **dict.fromkeys(others, True))
    a, b = as_array(x1), as_array(x2)
    shape = linalg.matmul_shape(a.shape, b.shape)
    if dtype is not None or casting != "same_kind":
        dtype = np.matmul.resolve_dtypes(
            (a.dtype, b.dtype, None),
            signature=(None, None, dtype and np.dtype(dtype)),
            casting=casting,
        )[0]
    else:
        dtype = np.promote_types(a.dtype, b.dtype)
    product = linalg.matmul(value_of(a, dtype), value_of(b, dtype))
    ranks = min(a.ndim, 2), min(b.ndim, 2)
    order = order_of_stack(len(shape), sum(ranks) - 2, (a, ranks[0]), (b, ranks[1]))
    return deliver_exactly(result(product, order), out, casting)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, **others: Any) -> Any:
    refuse_keywords("vecdot", **dict.fromkeys(others, True))
    a, b = (np.moveaxis(x, axis, -1) for x in (x1, x2))
    return deliver_exactly(
        matmul(a.conj()[..., None, :], b[..., None])[..., 0, 0][()].copy("K"), out, "same_kind"
    )


@implements(np.matvec)
def matvec(x1: Any, x2: Any, /, out: Any = None, **others: Any) -> Any:
    refuse_keywords("matvec", **dict.fromkeys(others, True))
    matrix = np.matrix_transpose(as_array(x1)).mT
    return deliver_exactly(matmul(matrix, as_array(x2)[..., :, None])[..., 0], out, "same_kind")


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, /, out: Any = None, **others: Any) -> Any:
    refuse_keywords("vecmat", **dict.fromkeys(others, True))
    matrix = np.matrix_transpose(as_array(x2)).mT
    return deliver_exactly(
        matmul(as_array(x1).conj()[..., None, :], matrix)[..., 0, :], out, "same_kind"
    )


def _contract(a: Any, b: Any, axes_a: Shape, axes_b: Shape) -> Any:
    """The sum of products over pairs of axes, as a value."""
    dtype = supported(np.promote_types(a.dtype, b.dtype))
    if [a.shape[axis] for axis in axes_a] != [b.shape[axis] for axis in axes_b]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned on axes {axes_a} and {axes_b}"
        )
    free_a = [axis for axis in range(a.ndim) if axis not in axes_a]
    free_b = [axis for axis in range(b.ndim) if axis not in axes_b]
    rows, columns = [a.shape[axis] for axis in free_a], [b.shape[axis] for axis in free_b]
    depth = math.prod(a.shape[axis] for axis in axes_a)
    left = shapes.transpose(value_of(a, dtype), (*free_a, *axes_a))
    right = shapes.transpose(value_of(b, dtype), (*axes_b, *free_b))
    left = shapes.reshape(left, (math.prod(rows), depth) if rows else (depth,))
    right = shapes.reshape(right, (depth, math.prod(columns)) if columns else (depth,))
    return shapes.reshape(linalg.matmul(left, right), (*rows, *columns))


def _dot_to(product: Any, out: Any) -> Any:
    if isinstance(out, np.ndarray) and (out.dtype != product.dtype or not out.flags.c_contiguous):
        raise ValueError("output array is not acceptable (must have the right dtype, in C order)")
    return deliver_exactly(product, out)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim and b.ndim:
        return _dot_to(result(_contract(a, b, (a.ndim - 1,), (max(b.ndim - 2, 0),))), out)
    product = (
        result(value_of(a)) * result(value_of(b))
        if not a.ndim + b.ndim
        else np.multiply(np.asarray(a, like=a), np.asarray(b, like=b))
    )
    uses_blas = product.ndim == 2 and product.dtype.char in "fdFD"
    return _dot_to(product.copy("C") if uses_blas else product, out)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    axes_a, axes_b = (
        normalize_axis_tuple(side, x.ndim) for side, x in zip(pair, (a, b), strict=True)
    )
    return Array(_contract(a, b, axes_a, axes_b))


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(views.flatten(as_array(a))[:, None], views.flatten(as_array(b)), out=out)
