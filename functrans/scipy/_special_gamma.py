"""Derivatives of the logarithm of the gamma function, and differences of them that do not cancel.

``order`` counts derivatives of digamma. Large arguments use Stirling's series, and small ones
climb to it by ``digamma(x + 1) = digamma(x) + 1/x``.
"""

import math

import numpy as np
import scipy.special as sc

from functrans._core.spec import NDArray
from functrans.scipy._special_calculus import Orders, falling, patch

LARGE = 16  # from here on, the terms below give Stirling's series to double precision

# gammaln(x) exceeds (x - 1/2) log(x) - x + log(2 pi) / 2 by the sum of coefficient / x**power.
# The Bernoulli numbers are written out because SciPy's have only twelve digits.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798
STIRLING = [(2 * n + 1, b / ((2 * n + 1) * (2 * n + 2))) for n, b in enumerate(_BERNOULLI)]


def polygamma(x: NDArray, order: int) -> NDArray:
    def reflected(x: NDArray) -> NDArray:
        # SciPy's zeta would add up one term for each integer between x and zero. What the
        # reflection formula adds has period 1, so it can be read off between 0 and 1.
        mirrored = polygamma(1 - x, order) - polygamma(np.ceil(x) - x, order)
        found = (-1) ** order * mirrored + polygamma(x - np.floor(x), order)
        return np.where(x == np.floor(x), np.inf if order % 2 else np.nan, found)

    if not order:
        return np.asarray(sc.psi(x))
    found = (-1) ** (order + 1) * math.factorial(order) * sc.zeta(order + 1, abs(x))
    if (x > 0).all():
        return np.asarray(found)
    if not order % 2:
        found[(x == 0) & np.signbit(x)] = np.inf
    found[x == -np.inf] = np.nan
    return patch(found, (x < 0) & np.isfinite(x), reflected, x)


def _power_change(x: NDArray, step: NDArray, power: NDArray | int) -> NDArray:
    """``(x + step)**-power - x**-power``."""
    return np.asarray(np.expm1(-power * np.log1p(step / x)) / x / x ** (power - 1.0))


def _change_when_large(x: NDArray, step: NDArray, order: int) -> NDArray:
    found = falling(-1, order - 1) * _power_change(x, step, order) if order else np.log1p(step / x)
    terms = [(1, -0.5)] + [(power + 1, -power * factor) for power, factor in STIRLING]
    powers = np.array([power + order for power, _ in terms])
    factors = np.array([factor * falling(-power, order) for power, factor in terms])
    return np.asarray(found + _power_change(x[:, None], step[:, None], powers) @ factors)


def polygamma_change(x: NDArray, step: NDArray, order: int) -> NDArray:
    """``polygamma(x + step) - polygamma(x)``, which cancels if the step is small beside x."""

    def climbed(x: NDArray, step: NDArray) -> NDArray:
        rungs = _power_change(x[:, None] + np.arange(LARGE), step[:, None], order + 1)
        top = _change_when_large(x + LARGE, step, order)
        return np.asarray(top - falling(-1, order) * rungs.sum(1))

    def reflected(x: NDArray, step: NDArray) -> NDArray:
        mirrored = polygamma_change(1 - x, -step, order)
        mirrored -= polygamma_change(np.ceil(x) - x, -step, order)
        return np.asarray((-1) ** order * mirrored + polygamma_change(x - np.floor(x), step, order))

    found = polygamma(x + step, order) - polygamma(x, order)
    is_large = (x >= LARGE) & (x + step >= LARGE) & (step > -x / 2)
    patch(found, is_large, lambda x, step: _change_when_large(x, step, order), x, step)
    patch(found, ~is_large & (abs(step) < x / 8), climbed, x, step)
    from_pole = abs(x - np.rint(x))
    return patch(found, (x < 0) & (abs(step) < from_pole / 8), reflected, x, step)


def log_poch_derivative(orders: Orders, x: NDArray, y: NDArray) -> NDArray:
    """Of ``gammaln(x + y) - gammaln(x)``."""
    order = sum(orders) - 1
    return polygamma(x + y, order) if orders[1] else polygamma_change(x, y, order)


def stirling_error(x: NDArray, order: int = 0) -> NDArray:
    """A derivative of what Stirling's formula leaves out of ``gammaln(x)``, for a large x."""
    terms = (factor * falling(-n, order) * x ** -float(n + order) for n, factor in STIRLING)
    return np.asarray(sum(terms))


def log_peak(a: NDArray) -> NDArray:
    """The logarithm of ``a**a * exp(-a) / gamma(a)``, whose terms are far larger than it is."""
    direct = a * np.log(a) - a - sc.gammaln(a)
    return np.where(a < LARGE, direct, 0.5 * np.log(a / (2 * math.pi)) - stirling_error(a))


def log_less_psi(a: NDArray) -> NDArray:
    """``log(a) - digamma(a + 1)``."""
    return np.where(a < LARGE, np.log(a) - sc.psi(a + 1), -0.5 / a - stirling_error(a, 1))
