"""Matrix and tensor products."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array import views
from functrans._array.array import Array, layout_of, result
from functrans._array.layout import like_ufunc, order_of_result
from functrans._array.operands import as_array, promote, supported, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._array.ufuncs import deliver_exactly
from functrans._core.spec import DType, Shape
from functrans._ops import linalg, shapes
from functrans.numpy._composition import composed


def order_of_stack(ndim: int, core: int, *operands: tuple[Any, int]) -> Shape | None:
    """The axis order of a generalised ufunc's result, from each operand and its core's rank."""
    if ndim - core < 2:
        return None
    stacks = [layout_of(x).select(range(x.ndim - rank)) for x, rank in operands]
    return (*order_of_result(like_ufunc, *stacks), *range(ndim - core, ndim))


def _multiply_stacks(a: Any, b: Any, dtype: Any, casting: Any) -> Any:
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
    return result(product, order)


def _core_last(x: Any, axes: Any, rank: int) -> Any:
    if x.ndim < rank:
        raise ValueError(f"an operand has {x.ndim} dimensions, where the product needs {rank}")
    return x if axes is None else np.moveaxis(x, axes, range(-rank, 0))


def _core_to(x: Any, axes: Any, rank: int) -> Any:
    return x if axes is None or not rank else np.moveaxis(x, range(-rank, 0), axes)


def _register_product(
    ufunc: np.ufunc, cores: Shape | None, multiply: Callable[..., Any]
) -> Callable[..., Any]:
    """Give the keywords of a generalised ufunc to a product whose core axes come last."""

    @implements(ufunc)
    def product(
        x1: Any,
        x2: Any,
        /,
        out: Any = None,
        *,
        axes: Any = (None, None, None),
        dtype: Any = None,
        casting: Any = "same_kind",
        **others: Any,
    ) -> Any:
        if others:
            refuse_keywords(ufunc.__name__, **dict.fromkeys(others, True))
        a, b = as_array(x1), as_array(x2)
        left, right = cores or (min(a.ndim, 2), min(b.ndim, 2))
        axes_a, axes_b, axes_out = axes
        made = multiply(_core_last(a, axes_a, left), _core_last(b, axes_b, right), dtype, casting)
        return deliver_exactly(_core_to(made, axes_out, left + right - 2), out, casting)

    return product


matmul = _register_product(np.matmul, None, _multiply_stacks)
_register_product(
    np.matvec, (2, 1), lambda a, b, *loop: _multiply_stacks(a, b[..., None], *loop)[..., 0]
)
_register_product(
    np.vecmat,
    (1, 2),
    lambda a, b, *loop: _multiply_stacks(a.conj()[..., None, :], b, *loop)[..., 0, :],
)


@implements(np.vecdot)
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = None,
    axes: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    casting: Any = "same_kind",
    **others: Any,
) -> Any:
    refuse_keywords("vecdot", **dict.fromkeys(others, True))
    if axis is not None and axes is not None:
        raise TypeError("cannot specify both 'axis' and 'axes'")
    axes_a, axes_b, axes_out = (axis,) * 3 if axes is None else (*axes, None)[:3]
    a, b = _core_last(as_array(x1), axes_a, 1), _core_last(as_array(x2), axes_b, 1)
    kept = _multiply_stacks(a.conj()[..., None, :], b[..., None], dtype, casting)[..., 0]
    made = _core_to(kept, axes_out, 1) if keepdims else kept[..., 0][()]
    return deliver_exactly(made.copy("K"), out, casting)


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


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    return result(_contract(a, b, (a.ndim - 1,), (b.ndim - 1,))) if a.ndim and b.ndim else dot(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return dot(views.flatten(as_array(a)).conj(), views.flatten(as_array(b)))


@composed(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = promote(Array(value_of(a)), Array(value_of(b)))  # a Python number is not weak
    ndim = max(left.ndim, right.ndim)
    blocks, block = ((1,) * (ndim - x.ndim) + x.shape for x in (left, right))
    left = shapes.reshape(left, tuple(length for n in blocks for length in (n, 1)))
    right = shapes.reshape(right, tuple(length for n in block for length in (1, n)))
    return result(shapes.reshape(left * right, tuple(map(operator.mul, blocks, block))))


def _components(x: Any, axis: int, dtype: DType) -> list[Any]:
    if not x.ndim:
        raise ValueError("At least one array has zero dimension")
    if x.shape[axis := normalize_axis_index(axis, x.ndim)] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    vectors = Array(value_of(x, dtype))
    return [vectors[shapes.along(axis, i)] for i in range(x.shape[axis])]


@composed(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_array(a), as_array(b)
    dtype = np.promote_types(a.dtype, b.dtype)
    u, v = _components(a, axisa, dtype), _components(b, axisb, dtype)
    if len(u) == 2 or len(v) == 2:
        np.cross(np.zeros(len(u)), np.zeros(len(v)))  # which warns, or from NumPy 2.5 refuses

    def minor(i: int, j: int) -> Any:
        """A missing third component is left out, since as a zero it could meet an infinity."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]

    if len(u) == len(v) == 2:
        return Array(value_of(minor(0, 1)))
    return np.stack([as_array(minor(*pair)) for pair in ((1, 2), (2, 0), (0, 1))], axisc)


# numpy.linalg has the same products with the array API's narrower signatures.
@implements(np.linalg.matmul)
def _linalg_matmul(x1: Any, x2: Any, /) -> Any:
    return matmul(x1, x2)


@implements(np.linalg.vecdot)
def _linalg_vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return vecdot(x1, x2, axis=axis)


@implements(np.linalg.tensordot)
def _linalg_tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return tensordot(x1, x2, axes)


@implements(np.linalg.outer)
def _linalg_outer(x1: Any, x2: Any, /) -> Any:
    a, b = as_array(x1), as_array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, not {a.shape} and {b.shape}")
    return outer(a, b)


@composed(np.linalg.cross)
def _linalg_cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = as_array(x1), as_array(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"Both inputs must hold 3-dimensional vectors: {a.shape} and {b.shape}")
    return cross(a, b, axis=axis)
