"""Inverses, determinants, powers and chained products."""

import functools
import math
import operator
from typing import Any

import numpy as np

from functrans._array.array import Array, result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import implements
from functrans._core.sizes import typical
from functrans._core.spec import DType, Value, common_shape
from functrans._ops import determinants, linalg, shapes
from functrans.numpy._products import dot, order_of_stack

SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))


def lapack_dtype(*arrays: Array) -> DType:
    return _common_lapack_dtype(*[x.dtype for x in arrays])


@functools.cache
def _common_lapack_dtype(*dtypes: DType) -> DType:
    if np.dtype(np.float16) in dtypes:
        raise TypeError("array type float16 is unsupported in linalg")
    return np.result_type(*(dtype if dtype.kind in "fc" else np.float64 for dtype in dtypes))


def _require_stack(a: Array) -> None:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )


def require_square(a: Array) -> None:
    _require_stack(a)
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")


def rectangular(a: Array) -> Value:
    """A stack of matrices in a dtype that LAPACK takes."""
    _require_stack(a)
    return value_of(a, lapack_dtype(a))


def square(a: Array, dtype: DType | None = None) -> Value:
    require_square(a)
    return value_of(a, lapack_dtype(a) if dtype is None else dtype)


def per_matrix_result(value: Value, a: Array) -> Any:
    """The result for each matrix of a stack, laid out as NumPy's would be."""
    return result(value, order_of_stack(value.ndim, value.ndim - a.ndim + 2, (a, 2)))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = as_array(a)
    return per_matrix_result(linalg.inv(square(a)), a)


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = as_array(a)
    return per_matrix_result(determinants.det(square(a)), a)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = as_array(a)
    return SlogdetResult(*(per_matrix_result(x, a) for x in determinants.slogdet.each(square(a))))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    dtype, rank = lapack_dtype(a, b), min(b.ndim, 2)
    matrix, columns = square(a, dtype), value_of(b, dtype)
    if not rank or b.shape[-rank] != a.shape[-1]:
        raise ValueError(
            f"solve: shapes {a.shape} and {b.shape} have a mismatch in their core dimension"
        )
    common_shape(a.shape[:-2], b.shape[:-2])
    solution = linalg.solve(matrix, linalg.as_column(columns) if rank == 1 else columns)
    solution = shapes.reshape(solution, solution.shape[:-1]) if rank == 1 else solution
    return result(solution, order_of_stack(solution.ndim, rank, (a, 2), (b, rank)))


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = as_array(a)
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive `ind`, not {ind}")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise np.linalg.LinAlgError(
            f"tensorsolve: shapes {a.shape} and {b.shape} do not make a square system"
        )
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = as_array(a)
    require_square(a)
    n = operator.index(n)
    if n == 0:
        identity = np.empty_like(a)
        identity[...] = np.eye(a.shape[-1], dtype=a.dtype)
        return identity
    power = base = a if n > 0 else inv(a)
    for digit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if digit == "1" else power @ power
    return power


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(as_array(x), offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(as_array(x), offset, -2, -1, dtype)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [as_array(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    for x in (*factors[1:-1], *(end for end in (factors[0], factors[-1]) if end.ndim != 1)):
        if x.ndim != 2:
            raise np.linalg.LinAlgError(
                f"{x.ndim}-dimensional array given. Array must be two-dimensional"
            )
    first, last = factors[0], factors[-1]
    sizes = [first.shape[0] if first.ndim == 2 else 1, *(x.shape[0] for x in factors[1:])]
    sizes = [typical(n) for n in (*sizes, last.shape[1] if last.ndim == 2 else 1)]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of a run of factors, and where best to split it."""
        costs = (
            (
                cheapest(start, cut)[0]
                + cheapest(cut, stop)[0]
                + sizes[start] * sizes[cut] * sizes[stop],
                cut,
            )
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int, out: Any = None) -> Any:
        cut = cheapest(start, stop)[1]
        return factors[start] if cut == start else dot(product(start, cut), product(cut, stop), out)

    return product(0, len(factors), out)
