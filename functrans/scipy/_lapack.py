"""How ``scipy.linalg`` takes its operands: their dtypes, shapes and finiteness."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from functrans._array.array import result
from functrans._array.operands import as_array, require, value_of
from functrans._core.spec import Value, common_shape
from functrans._ops.linalg import as_column
from functrans._ops.shapes import broadcast, reshape

# SciPy 1.18 rewrote its linear algebra, and with it some types and unspecified values.
BEFORE_1_18 = np.lib.NumpyVersion(scipy.__version__) < "1.18.0rc1"


def require_finite(x: Any) -> None:
    require(np.isfinite(x), ValueError, "array must not contain infs or NaNs")


def operands(*arrays: Any, check_finite: bool) -> list[Value]:
    """The values, in the narrowest of LAPACK's dtypes that holds each of them."""
    arrays = tuple(map(as_array, arrays))
    for x in arrays if check_finite else ():
        require_finite(x)
    dtype = np.result_type(*(np.promote_types(x.dtype, np.float32) for x in arrays))
    return [value_of(x, dtype) for x in arrays]


def require_matrix(a: Value) -> Value:
    if a.ndim < 2:
        raise ValueError(f"expected a matrix, but the shape is {a.shape}")
    return a


def require_square(a: Value) -> Value:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, but the shape is {a.shape}")
    return a


def at_least_matrix(a: Value) -> Value:
    return reshape(a, (1,) * (2 - a.ndim) + a.shape)


def common_stack(*stacks: Value) -> list[Value]:
    shape = common_shape(*(x.shape[:-2] for x in stacks))
    return [broadcast(x, shape + x.shape[-2:]) for x in stacks]


def solved(solver: Callable[[Value], Value], a: Value, b: Value) -> Any:
    """Apply a solver that takes columns to a right-hand side that may be a vector."""
    sides = as_column(b) if b.ndim == 1 else b
    if not b.ndim or sides.shape[-2] != a.shape[-1]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are incompatible")
    solution = solver(sides)
    return result(reshape(solution, solution.shape[:-1]) if b.ndim == 1 else solution)
