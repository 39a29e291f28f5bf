"""One step of an ODE, by an explicit Runge-Kutta pair or by Radau IIA.

Only the step's result is differentiated. Its length, its error and Newton's iteration are
constants.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import DOP853, RK23, RK45

from functrans._array.array import detached
from functrans._core.spec import NDArray
from functrans._structure.implicit import Map, implicit, jacobian
from functrans._toolboxes.covering import Function, constant, looped, open_ended


class Problem(NamedTuple):
    rate: Function
    rtol: NDArray
    atol: NDArray

    def size(self, change: NDArray, y: NDArray, other: NDArray) -> float:
        """The root mean square of a change, in units of the tolerance at two states."""
        scale = self.atol + self.rtol * np.maximum(abs(detached(y)), abs(detached(other)))
        return np.sqrt(np.mean((abs(detached(change)) / scale) ** 2))


class Step(NamedTuple):
    y: NDArray
    rate: NDArray
    curve: NDArray  # the change at a fraction s of the step is the sum of curve[k] * s ** (k + 1)
    error: float  # it is acceptable below 1
    stiffness: float  # the length of the step, in units of the fastest time scale
    calls: int


def on_curve(y: NDArray, curve: NDArray, fraction: float) -> NDArray:
    change = curve[-1] * fraction
    for k in range(len(curve) - 2, -1, -1):
        change = (change + curve[k]) * fraction
    return y + change


class Pair(NamedTuple):
    """The stage that follows the first ``count`` is at the step's end. Any more serve the curve."""

    weights: NDArray  # of the earlier stages, in each
    times: NDArray
    count: int  # which hides a method that nothing calls
    errors: NDArray  # of the stages, in one or two estimates of the error
    curves: NDArray  # of the stages, in each coefficient of the curve
    order: int  # of the error


def _pair(method: type[RK45], extra_weights: NDArray, errors: NDArray, curves: NDArray) -> Pair:
    count, size = method.n_stages, method.n_stages + 1 + len(extra_weights)
    weights = np.zeros((size, size))
    weights[:count, : method.A.shape[1]], weights[count, :count] = method.A, method.B
    weights[count + 1 :] = extra_weights.reshape(-1, size)
    errors = np.pad(errors, [(0, 0), (0, size - errors.shape[1])])
    times = np.concatenate([method.C, [1], getattr(method, "C_EXTRA", [])])
    return Pair(weights, times, count, errors, curves, method.error_estimator_order)


def _curves_of_order_seven() -> NDArray:
    """Hairer's form nests factors of s and of 1 - s by turns. This multiplies them out."""
    first, last, change = np.eye(16)[0], np.eye(16)[12], np.pad(DOP853.B, (0, 4))
    terms = [change, first - change, 2 * change - first - last, *DOP853.D]
    s = np.polynomial.Polynomial([0, 1])
    factors = [(s ** (k // 2 + 1) * (1 - s) ** ((k + 1) // 2)).coef[1:] for k in range(7)]
    return np.array([np.pad(x, (0, 7 - len(x))) for x in factors]).T @ terms


PAIRS = {
    "RK23": _pair(RK23, np.zeros(0), RK23.E[None], RK23.P.T),
    "RK45": _pair(RK45, np.zeros(0), RK45.E[None], RK45.P.T),
    "DOP853": _pair(
        DOP853, DOP853.A_EXTRA, np.stack([DOP853.E5, DOP853.E3]), _curves_of_order_seven()
    ),
}


def explicit(
    problem: Problem, pair: Pair, has_curve: bool, t: float, y: NDArray, rate: NDArray, h: float
) -> Step:
    stages, end = np.zeros_like(y, shape=(len(pair.times), y.size)), pair.count
    stages[0] = rate
    count = len(stages) if has_curve else end + 1
    for n in range(1, looped(count)):
        stages[n] = problem.rate(t + pair.times[n] * h, y + h * (pair.weights[n] @ stages))
    new, fixed = y + h * (pair.weights[end] @ stages), detached(stages)
    error = problem.size(h * (pair.errors[0] @ fixed), y, new)
    if len(pair.errors) > 1:  # a rougher estimate tempers the first
        both = np.hypot(error, 0.1 * problem.size(h * (pair.errors[1] @ fixed), y, new))
        error = error * error / np.where(both > 0, both, 1)
    # The last two stages are at one time, so they differ by the Jacobian times their distance.
    distance = np.sum(abs((pair.weights[end] - pair.weights[end - 1]) @ fixed))
    stiffness = np.sum(abs(fixed[end] - fixed[end - 1])) / np.where(distance > 0, distance, 1)
    return Step(new, stages[end].copy(), h * (pair.curves @ stages), error, stiffness, count - 1)


RADAU_ORDER = 3  # of its error
_ROOT_6 = 6**0.5
_NODES = np.array([(4 - _ROOT_6) / 10, (4 + _ROOT_6) / 10, 1])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_WEIGHTS = _POWERS / np.arange(1, 4) @ np.linalg.inv(_POWERS / _NODES[:, None])
_ERRORS = np.array([-13 - 7 * _ROOT_6, -13 + 7 * _ROOT_6, -1]) / 3
_EIGENVALUE = 3 + 3 ** (2 / 3) - 3 ** (1 / 3)  # the real one of the inverse of the weights
_MOST_ITERATIONS = 8


def _newtons_matrix(h: float, jacobians: NDArray) -> NDArray:
    """Of the three stages' equations, given the Jacobian of the rate at each."""
    size = 3 * jacobians.shape[-1]
    blocks = _WEIGHTS[:, None, :, None] * np.transpose(jacobians, (1, 0, 2))
    return np.eye(size) - detached(h) * blocks.reshape(size, size)


def _finite_jacobian(rate: Function, t: float, y: NDArray) -> NDArray:
    found = detached(jacobian(lambda y: rate(t, y), y))
    return np.where(np.isfinite(found), found, 0)


def radau(
    problem: Problem, t: float, y: NDArray, rate: NDArray, h: float, last: NDArray, stretch: float
) -> Step:
    """``last`` is the curve of the last step, and ``stretch`` this one's length over that one's."""

    def residual(changes: NDArray) -> NDArray:
        rates = np.stack([problem.rate(t + _NODES[n] * h, y + changes[n]) for n in range(3)])
        return changes - h * (_WEIGHTS @ rates)

    def exact_inverse(_: Map, changes: NDArray) -> Map:
        each = [_finite_jacobian(problem.rate, t + _NODES[n] * h, y + changes[n]) for n in range(3)]
        matrix = _newtons_matrix(h, np.stack(each))
        return lambda r: np.linalg.solve(matrix, r.reshape(-1)).reshape(r.shape)

    slopes = _finite_jacobian(problem.rate, t, y)
    inverse = np.linalg.inv(_newtons_matrix(h, np.stack([slopes] * 3)))
    changes = on_curve(-np.sum(last, 0), last, 1 + stretch * _NODES[:, None])
    enough = np.maximum(2e-15 / np.min(problem.rtol), np.minimum(0.03, np.min(problem.rtol) ** 0.5))
    count, size, is_shrinking = 0, open_ended(np.float64(np.inf)), np.True_
    while size > enough and is_shrinking and count < _MOST_ITERATIONS:
        step = (inverse @ constant(residual)(changes).reshape(-1)).reshape(changes.shape)
        count, changes, before, size = count + 1, changes - step, size, problem.size(step, y, y)
        is_shrinking = size < before
    damping = _EIGENVALUE / detached(h) * np.eye(y.size) - slopes
    error = np.linalg.solve(damping, detached(rate + _ERRORS @ changes / h))
    error = np.where(size <= enough, problem.size(error, y, y + changes[2]), np.inf)[()]
    if error < 1:
        changes = implicit("Radau's method", residual, changes, exact_inverse)
        rate = problem.rate(t + h, y + changes[2])
    curve = np.zeros_like(last)
    curve[:3] = np.linalg.inv(_POWERS) @ changes
    return Step(y + changes[2], rate, curve, error, np.float64(np.inf), 3 * count + 1)
