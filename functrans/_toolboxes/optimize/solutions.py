"""Gives the answers of SciPy's optimisers their derivatives."""

import math

import numpy as np
from scipy import optimize

from functrans._array.array import detached
from functrans._core.dispatch import derivative_order
from functrans._core.spec import NDArray
from functrans._ops.unknown import Refusal
from functrans._structure.implicit import Map, gradient, implicit, jacobian, unless
from functrans._toolboxes.covering import array, muted

Limits = tuple[NDArray, NDArray]
UNBOUNDED = -math.inf, math.inf


def slack_of(x: NDArray) -> NDArray:
    """How far from a solution an answer may lie. It admits SciPy's default tolerances."""
    return 1e-2 * np.max(abs(detached(x)), initial=0) + 1e-3


def limits_of(bounds: object, x: NDArray, are_pairs: bool = False) -> Limits:
    """From a ``Bounds``, or a lower and an upper bound, or a pair for each variable."""
    if isinstance(bounds, optimize.Bounds):
        sides = bounds.lb, bounds.ub
    elif are_pairs:
        columns = zip(zip(*bounds, strict=True), UNBOUNDED, strict=True)  # type: ignore[misc]
        sides = tuple([lack if end is None else end for end in side] for side, lack in columns)
    else:
        sides = bounds
    low, high = (np.broadcast_to(array(side, float), x.shape) for side in sides)
    return low, high


def minimum(
    name: str, objective: Map, x: NDArray, limits: Limits | None, is_solved: bool
) -> NDArray:
    """A variable stays on a bound if Newton's step along its own axis would take it beyond."""
    x = array(x, float)
    if not derivative_order():
        return x

    def slopes(x: NDArray) -> NDArray:
        return gradient(objective, x)

    if limits is None:
        return implicit(name, slopes, x, slack=slack_of(x), is_solved=is_solved)
    push, stiffness = detached(slopes(x)), np.maximum(detached(np.diagonal(jacobian(slopes, x))), 0)
    nearest = np.where(detached(x - limits[0] <= limits[1] - x), *limits)
    gap = np.where(np.isfinite(nearest), detached(x - nearest), np.inf)
    is_outward = np.where(detached(nearest == limits[0]), push > 0, push < 0) | detached(
        limits[0] == limits[1]
    )
    is_near = abs(gap) <= slack_of(x)
    is_held = is_outward & is_near & (np.where(is_near, abs(gap), 0) * stiffness <= abs(push))
    anchor = np.where(is_held, nearest, 0)
    return implicit(
        name,
        lambda x: np.where(is_held, x - anchor, slopes(x)),
        x,
        slack=slack_of(x),
        is_solved=is_solved,
    )


def constrained_minimum(
    name: str, objective: Map, margins: Map, is_equality: NDArray, x: NDArray, is_solved: bool
) -> NDArray:
    """By the conditions of Karush, Kuhn and Tucker. A margin is 0 or more where it is met."""
    x, count = array(x, float), np.size(x)
    if not derivative_order():
        return x
    normals = detached(jacobian(margins, x))
    reach = abs(normals) @ (1e-5 * (1 + abs(x)))
    is_active = is_equality | (detached(muted(margins)(x)) <= reach)
    normals = np.where(is_active[:, None], normals, 0)
    gram = normals @ normals.T + np.diag(~is_active)
    multipliers = np.linalg.solve(gram, normals @ detached(gradient(objective, x)))

    def residual(both: NDArray) -> NDArray:
        point, weights = both[:count], both[count:]
        slopes = gradient(
            lambda x: objective(x) - weights @ np.where(is_active, margins(x), 0), point
        )
        return np.concatenate([slopes, np.where(is_active, margins(point), weights)])

    slack = np.concatenate([np.full(count, 1.0) * slack_of(x), np.full(len(is_active), np.inf)])
    return implicit(
        name, residual, np.concatenate([x, multipliers]), slack=slack, is_solved=is_solved
    )[:count]


def completed(
    name: str, found: optimize.OptimizeResult, **fields: object
) -> optimize.OptimizeResult:
    """The result with these fields. Any other floats tell of the search, and have no derivative."""
    for key, value in found.items() if derivative_order() else ():
        if (
            key not in fields
            and isinstance(value, float | np.ndarray)
            and np.result_type(value).kind == "f"
        ):
            refusal = Refusal(f"the `{key}` of {name} has no derivative.", "Work it out from `x`.")
            found[key] = value + unless(False, np.sum(array(fields["x"])).real, refusal, lazy=True)
    found.update(fields)
    return found
