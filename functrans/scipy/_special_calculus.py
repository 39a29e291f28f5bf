"""Identities between derivatives, for the kernels that give a derivative of any order."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from functrans._core.spec import NDArray

Orders = tuple[int, ...]  # how many times each argument is differentiated by
Derivatives = Callable[[Orders], NDArray | float]


def one_more(orders: Orders, position: int, change: int = 1) -> Orders:
    return tuple(n + change * (i == position) for i, n in enumerate(orders))


def product_rule(orders: Orders, first: Derivatives, second: Derivatives) -> NDArray:
    """A derivative of a product, from those of its factors."""
    total = np.zeros(())
    for taken in itertools.product(*(range(n + 1) for n in orders)):
        left = tuple(n - k for n, k in zip(orders, taken, strict=True))
        total = total + math.prod(map(math.comb, orders, taken)) * first(taken) * second(left)
    return total


def relative_derivative(orders: Orders, score: Derivatives) -> NDArray | float:
    """A derivative of a function over the function, from the derivatives of its logarithm."""
    if not any(orders):
        return 1.0
    position = next(i for i, n in enumerate(orders) if n)
    return product_rule(  # of f' = log(f)' * f
        one_more(orders, position, -1),
        lambda n: score(one_more(n, position)),
        lambda n: relative_derivative(n, score),
    )


def derivative_of_log(relative: Sequence[NDArray]) -> NDArray:
    """The reverse: the n-th derivative of ``log(f)``, from ``f'/f`` and so on up to order n."""
    scores: list[NDArray] = []
    for n, ratio in enumerate(relative):
        known = sum(math.comb(n, k) * scores[k] * relative[n - 1 - k] for k in range(n))
        scores.append(ratio - known)
    return scores[-1]


def falling(x: NDArray | float, count: int) -> NDArray | float:
    """The factor that ``count`` derivatives bring down from a power ``x``."""
    return math.prod((x - k for k in range(count)), start=1.0)


def vanishing(weight: NDArray | float, factor: NDArray | float) -> NDArray:
    """A product that is zero wherever the weight is, even against an infinite factor."""
    return np.where(weight == 0, 0, weight * factor)


def log_quotient(x: NDArray, y: NDArray) -> NDArray:
    """``log(x / y)``. The quotient may overflow, and a difference of logarithms may cancel."""
    gap, least = x - y, np.minimum(x, y)
    found = np.copysign(np.log1p(abs(gap) / least), gap)
    is_ordinary = np.isfinite(found) & (least > 0)
    return patch(found, ~is_ordinary, lambda x, y: np.log(x) - np.log(y), x, y)


def of_shapes(kernel: Callable[..., NDArray], *shapes: NDArray) -> NDArray:
    """A function of the shape parameters, evaluated once if all points share them."""
    if shapes[0].size > 1 and all((shape == shape.flat[0]).all() for shape in shapes):
        return kernel(*(shape[:1] for shape in shapes))
    return kernel(*shapes)


def patch(
    found: NDArray, mask: NDArray, kernel: Callable[..., NDArray], *columns: NDArray
) -> NDArray:
    """Overwrite ``found`` under the mask, by a kernel that sees only those points."""
    if mask.any():
        found[mask] = kernel(*(column[mask] for column in columns))
    return found
