"""The ways to declare a special function as an op, beyond those that NumPy's ufuncs need."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from functrans._array.ufuncs import register_ufunc
from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType, Flags, NDArray, Seeds, Value
from functrans._ops.conditions import (
    has_derivative,
    left_to_ufunc,
    one_dtype,
)
from functrans._ops.pointwise import Derivative, conj, elementwise, is_complex, real, times, where
from functrans.scipy._special_calculus import Orders, one_more

Formula = Callable[..., Value]


def special(ufunc: np.ufunc, *partials: Formula | Derivative | None) -> Op:
    """Declare one of SciPy's ufuncs as an op, and route calls of it on Arrays there."""

    @functools.cache
    def dtype(*dtypes: DType) -> DType:
        return ufunc.resolve_dtypes((*dtypes, None))[-1]

    name = ufunc.__name__.lstrip("_")
    op = elementwise(
        f"scipy_{name}" if hasattr(np, name) else name,
        ufunc,
        dtype,
        *partials,
        accepts=left_to_ufunc,
    )
    register_ufunc(ufunc, op)
    return op


def reading(*positions: int, partial: Formula) -> Derivative:
    """A real partial derivative that takes the values at these positions, whatever their names."""

    def apply(seed: Value, *values: Value) -> Value:
        return times(seed, partial(*values))

    return Derivative(apply, apply, positions)


def refuse(function: str, argument: str) -> NoReturn:
    raise UnsupportedError(
        f"the derivative of scipy.special.{function} by {argument} is not implemented.",
        "Hold that argument constant, or pass it through functrans.stop_gradient.",
    )


def unknown(function: str, argument: str) -> Derivative:
    """A derivative that exists but that we cannot compute. It raises only if it is needed."""
    return reading(partial=lambda: refuse(function, argument))


def only_real(function: str, x: Value) -> Value:
    return refuse(function, "a complex argument") if is_complex(x) else x


def in_double(kernel: Callable[..., NDArray], *operands: NDArray) -> NDArray:
    """Run a kernel on flat arrays of one length and in double precision, without warnings."""
    dtype, broadcast = operands[-1].dtype, operands
    if any(x.shape != operands[0].shape for x in operands):
        broadcast = np.broadcast_arrays(*operands)
    columns = [np.asarray(x, np.promote_types(x.dtype, np.float64)).ravel() for x in broadcast]
    with np.errstate(all="ignore"):
        return np.asarray(kernel(*columns), dtype).reshape(broadcast[0].shape)[()]


def derivatives(name: str, kernel: Callable[[NDArray, int], NDArray]) -> Op:
    """An op that gives a function's derivative of any ``order``, by a kernel for all of them.

    It serves where the formula for a derivative cancels, or is 0/0 at an ordinary point.
    The kernel gets a flat array in double precision.
    """

    def evaluate(x: NDArray, order: int) -> NDArray:
        return in_double(lambda x: kernel(x, order), x)

    op = elementwise(
        f"{name}_derivative", evaluate, lambda dtype, order: dtype, accepts=has_derivative
    )
    op.jvp = lambda tangents, out, x, order: times(tangents[0], op(x, order=order + 1))
    op.vjp = lambda seed, wanted, out, x, order: [times(seed, conj(op(x, order=order + 1)))]
    op.saves = lambda wanted: (0,)
    return op


def family(
    name: str,
    kernel: Callable[..., NDArray],
    counts: tuple[int, int],
    slope: Formula | None = None,
    least: int = 0,
) -> Op:
    """As ``derivatives``, for several operands: ``orders`` has a count for each of them.

    ``counts`` says how many operands and orders there are. The orders add up to ``least`` or more.
    The op's derivative by an operand is the op with one more order, unless ``slope`` gives it
    from that operand's position, the operands and the orders.
    """

    def evaluate(*operands: NDArray, orders: Orders) -> NDArray:
        return in_double(lambda *columns: kernel(orders, *columns), *operands)

    def partial(position: int, operands: Sequence[Value], orders: Orders) -> Value:
        if slope:
            return slope(position, operands, orders)
        return op(*operands, orders=one_more(orders, position))

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, orders: Orders) -> Value:
        first, *rest = (
            times(tangent, partial(position, operands, orders))
            for position, tangent in enumerate(tangents)
            if tangent is not None
        )
        return sum(rest, first)

    def vjp(seed: Value, wanted: Flags, out: Value, *operands: Value, orders: Orders) -> Seeds:
        return [
            times(seed, conj(partial(position, operands, orders))) if want else None
            for position, want in enumerate(wanted)
        ]

    def accepts(*operands: Value, orders: Orders) -> bool:
        fit = (len(operands), len(orders)) == counts and one_dtype(*operands)
        return fit and min(orders) >= 0 and sum(orders) >= least

    op = elementwise(name, evaluate, lambda *dtypes, orders: dtypes[-1], accepts=accepts)
    op.jvp, op.vjp, op.saves = jvp, vjp, lambda wanted: range(len(wanted))
    return op


def split_at(point: float, x: Value, below: Formula, above: Formula) -> Value:
    """One function by two formulas, each of which sees only the side where it is accurate."""
    is_below = (real(x) if is_complex(x) else x) < point
    return where(is_below, below(where(is_below, x, point)), above(where(is_below, point, x)))
