"""Gives a solver's answer its derivatives, from the equation that it solves.

    x = root                                # a constant, however it was found
    x = x - inverse(r(x) - constant(r(x)))  # the same value, with the first derivative of the root

Here ``inverse`` solves in the Jacobian of ``r`` at the root. Each repetition makes one more order
exact, so there are as many as there are derivatives around the call. No iteration of the solver's
is differentiated, and ``r`` may get its parameters in any way.
"""

import functools
from collections.abc import Callable

import numpy as np

from functrans._array.array import Array, detached, result
from functrans._array.operands import is_constant, value_of
from functrans._core.dispatch import active_levels, derivative_order
from functrans._core.spec import NDArray, Value, Values, filled
from functrans._ops.control import opaque
from functrans._ops.pointwise import times
from functrans._ops.shapes import broadcast
from functrans._ops.unknown import Refusal
from functrans._transforms.batching import BatchedTensor, BatchLevel
from functrans._transforms.forward import tangents_of
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.rehearsal import without_trace
from functrans._transforms.tape import pull_back

Map = Callable[[NDArray], NDArray]


def _on_values(function: Map) -> Callable[[Value], Values]:
    return lambda x: [value_of(function(result(x)))]


def slope(function: Map, x: NDArray, tangent: NDArray | float = 1.0) -> NDArray:
    """The derivative along a tangent, by default one of ones."""
    point = value_of(x)
    seed = broadcast(value_of(tangent, point.dtype), point.shape)
    with without_trace():
        return result(tangents_of(_on_values(function), [point], [seed])[0])


def jacobian(function: Map, x: NDArray) -> NDArray:
    """Of a function from vectors to vectors."""
    point = value_of(x)
    with without_trace(), BatchLevel("jacfwd", x.size, False, "same") as level:
        seeds = BatchedTensor(level, np.eye(x.size, dtype=point.dtype))
        [columns] = tangents_of(_on_values(function), [point], [seeds])
        return result(level.batch_of(columns)).T


def gradient(function: Map, x: NDArray) -> NDArray:
    point = value_of(x)
    with without_trace():
        return result(
            pull_back(_on_values(function), [point], [True], [filled((), point.dtype, 1)])[0]
        )


def dense_inverse(residual: Map, root: NDArray) -> Map:
    return functools.partial(np.linalg.solve, detached(jacobian(residual, root)))


def diagonal_inverse(residual: Map, root: NDArray) -> Map:
    """For scalars, or equations that share no unknowns. A slope of 0 spoils no value."""
    with np.errstate(divide="ignore"):
        inverse = value_of(np.divide(1.0, detached(slope(residual, root))))
    return lambda r: result(times(value_of(r, inverse.dtype), inverse))


def unless(
    holds: NDArray | np.bool_ | bool, source: NDArray, refusal: Refusal, lazy: bool = False
) -> NDArray:
    """Zeros like ``source``. Where the condition fails, a derivative through them is refused."""
    zeros = refusal.zeros(value_of(np.where(holds, 0, source)), lazy)
    return np.where(holds, 0, Array(zeros))[()]


def exact_only_to(order: int, x: NDArray, what: str) -> NDArray:
    """Zeros like ``x``, which refuse any higher derivative."""
    refusal = Refusal(
        f"{what} can be differentiated only to order {order}.",
        "Take the higher derivative by differences, or of the function rather than its graph.",
    )
    change = x - detached(x)
    power = functools.reduce(np.multiply, [change] * order)
    return power * result(refusal.zeros(value_of(power * change), lazy=True))


def implicit(
    name: str,
    residual: Map,
    root: NDArray,
    inverse_at: Callable[[Map, NDArray], Map] = dense_inverse,
    slack: NDArray | float | None = None,
    is_solved: bool | np.bool_ = True,
) -> NDArray:
    """The root, with its derivatives.

    Those are refused if it is not solved, or if a step of Newton's would move it by over ``slack``.
    """
    root = result(opaque(value_of(root)))
    if not (order := derivative_order()):
        return root
    refusal = Refusal(
        f"{name} has not converged to a smooth solution, so its answer has no derivative to give.",
        "Tighten its tolerances or let it run longer, and check that a solution exists.",
    )
    with without_trace():
        first = residual(root.copy())
        if is_constant(is_solved) and not is_solved:
            return root + np.sum(unless(False, first, refusal)).real
        # Where it may have failed, the Jacobian may be singular.
        safe = residual if is_constant(is_solved) else lambda x: np.where(is_solved, residual(x), x)
        inverse = inverse_at(safe, root)
        x = root - inverse(first - detached(first))
        for _ in range(order - 1):
            later = residual(x.copy())
            x = x - inverse(later - detached(later))
    if slack is not None:
        is_solved = is_solved & np.all(abs(detached(inverse(detached(first)))) <= slack)
    if is_solved is not True:
        x = x + np.sum(unless(is_solved, first, refusal)).real
    if any(type(level) is CaptureLevel for level in active_levels()):  # which may be taken further
        x = x + exact_only_to(order, x, f"{name} in a graph")
    return x
