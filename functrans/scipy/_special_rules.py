"""The ways to declare a special function as an op, beyond those that NumPy's ufuncs need."""

import functools
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from functrans._array.ufuncs import register_ufunc
from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType, NDArray, Value
from functrans._ops.pointwise import Derivative, conj, elementwise, is_complex, real, times, where

Formula = Callable[..., Value]


def special(ufunc: np.ufunc, *partials: Formula | Derivative | None) -> Op:
    """Declare one of SciPy's ufuncs as an op, and route calls of it on Arrays there."""

    @functools.cache
    def dtype(*dtypes: DType) -> DType:
        return ufunc.resolve_dtypes((*dtypes, None))[-1]

    name = ufunc.__name__.lstrip("_")
    op = elementwise(f"scipy_{name}" if hasattr(np, name) else name, ufunc, dtype, *partials)
    register_ufunc(ufunc, op)
    return op


def reading(*positions: int, partial: Formula) -> Derivative:
    """A real partial derivative that takes the values at these positions, whatever their names."""

    def apply(seed: Value, *values: Value) -> Value:
        return times(seed, partial(*values))

    return Derivative(apply, apply, positions)


def _refuse(function: str, argument: str) -> NoReturn:
    raise UnsupportedError(
        f"the derivative of scipy.special.{function} by {argument} is not implemented.",
        "Hold that argument constant, or pass it through functrans.stop_gradient.",
    )


def unknown(function: str, argument: str) -> Derivative:
    """A derivative that exists but that we cannot compute. It raises only if it is needed."""
    return reading(partial=lambda: _refuse(function, argument))


def only_real(function: str, x: Value) -> Value:
    return _refuse(function, "a complex argument") if is_complex(x) else x


def derivatives(name: str, kernel: Callable[[NDArray, int], NDArray]) -> Op:
    """An op that gives a function's derivative of any ``order``, by a kernel for all of them.

    It serves where the formula for a derivative cancels, or is 0/0 at an ordinary point.
    """

    def in_double(x: Value, order: int) -> Value:
        wide = np.asarray(x, np.promote_types(x.dtype, np.float64))
        with np.errstate(all="ignore"):
            return np.asarray(kernel(wide, order), x.dtype)[()]

    op = elementwise(f"{name}_derivative", in_double, lambda dtype, order: dtype)
    op.jvp = lambda tangents, out, x, order: times(tangents[0], op(x, order=order + 1))
    op.vjp = lambda seed, wanted, out, x, order: [times(seed, conj(op(x, order=order + 1)))]
    op.saves = lambda wanted: (0,)
    return op


def split_at(point: float, x: Value, below: Formula, above: Formula) -> Value:
    """One function by two formulas, each of which sees only the side where it is accurate."""
    is_below = (real(x) if is_complex(x) else x) < point
    return where(is_below, below(where(is_below, x, point)), above(where(is_below, point, x)))
