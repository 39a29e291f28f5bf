"""Derivatives of any order of the error functions, the elliptic integrals and a few others.

The plain formula for each cancels in some region, where another form takes over.
"""

import math

import numpy as np
import scipy.special as sc

from functrans._core.spec import NDArray
from functrans.scipy._special_calculus import (
    Orders,
    derivative_of_log,
    falling,
    one_more,
    patch,
    vanishing,
)

ERF_SLOPE = 2 / math.sqrt(math.pi)
ROOT_2, ROOT_2_PI = math.sqrt(2), math.sqrt(2 * math.pi)

_FAR = 6.5  # beyond this, exp(-x**2) is below the rounding error of a power of x


def _upwards(x: NDArray, value: NDArray, slope: NDArray, order: int, sign: int = 1) -> NDArray:
    """Run ``f[n+1] = sign * (2x f[n] + 2n f[n-1])``, as Gaussians and their integrals obey."""
    for n in range(1, order + 1):
        value, slope = slope, sign * 2 * (x * slope + n * value)
    return value


def _growth(x: NDArray, order: int) -> NDArray:
    """A derivative of ``exp(x**2)``."""
    return vanishing(np.exp(x * x), _upwards(x, np.ones_like(x), 2 * x, order))


def _tail_ratios(x: NDArray, order: int) -> list[NDArray]:
    """``f[n] / f[0]`` up to this order, where ``f`` is the part of erfcx that falls as ``1/x``.

    The recurrence cancels for large x. Run downwards, it is a continued fraction that does not.
    """
    ratios = [np.zeros_like(x)]
    for n in range(order + 40, 0, -1):
        ratios.append(n / (ratios[-1] / 2 - x))
    return list(np.cumprod(ratios[: -order - 1 : -1], axis=0))


def _tail(x: NDArray, order: int) -> NDArray:
    ratios = _tail_ratios(x, max(order, 1))
    value = ERF_SLOPE / 2 / (x - ratios[0] / 2)
    return value * ratios[-1] if order else value


def _is_tail(x: NDArray) -> NDArray:
    return np.asarray((x.real > 3) | ((abs(x) > _FAR) & (x.real >= 0)))


def erfcx_derivative(x: NDArray, order: int) -> NDArray:
    value = sc.erfcx(x)
    found = _upwards(x, value, 2 * x * value - ERF_SLOPE, order)
    patch(found, _is_tail(x), lambda x: _tail(x, order), x)
    # On the left, erfcx(x) = 2 exp(x**2) - erfcx(-x), and the tail is an odd function.
    return patch(found, _is_tail(-x), lambda x: 2 * _growth(x, order) + _tail(x, order), x)


def dawsn_derivative(x: NDArray, order: int) -> NDArray:
    def far(x: NDArray) -> NDArray:
        turned = np.zeros(x.shape, complex)  # -1j * x, which would make NaN of an infinity
        turned.real, turned.imag = x.imag, -x.real
        side = np.sign(x.imag)
        bracket = vanishing(side, _growth(turned, order)) - _tail(turned, order)
        found = (1j * (-1j) ** order / ERF_SLOPE) * bracket
        return found if x.dtype.kind == "c" else np.where(np.isinf(x), 0, found.real)

    value = sc.dawsn(x)
    return patch(_upwards(x, value, 1 - 2 * x * value, order, -1), abs(x) > _FAR, far, x)


def log_ndtr_derivative(x: NDArray, order: int) -> NDArray:
    def far(x: NDArray) -> NDArray:  # log_ndtr(x) = -x**2 / 2 + log(erfcx(-x / sqrt(2)) / 2)
        rest = derivative_of_log(_tail_ratios(-x / ROOT_2, order)) / (-ROOT_2) ** order
        return rest - (x if order == 1 else order == 2)

    if not order:
        return np.asarray(sc.log_ndtr(x))
    scaled = sc.erfcx(-x / ROOT_2)
    # The slope obeys r' = -r (x + r). It is zero where erfcx overflows.
    slopes = [np.where(np.isinf(scaled), 0, (2 / ROOT_2_PI) / scaled)]
    for n in range(order - 1):
        square = sum(math.comb(n, k) * slopes[k] * slopes[n - k] for k in range(n + 1))
        slopes.append(-vanishing(slopes[n], x) - n * slopes[n - 1] - square)
    if order == 1 and x.dtype.kind != "c":
        return patch(slopes[0], x < -1e8, np.negative, x)
    # Just right of the imaginary axis, the tail still outweighs the 1 that ndtr tends to.
    is_steep = (x * x).real < -100
    return patch(slopes[-1], _is_tail(-x / ROOT_2) | is_steep, far, x)


def exprel_derivative(x: NDArray, order: int) -> NDArray:
    """The integral of ``t**order * exp(x t)`` from 0 to 1."""

    def by_parts(x: NDArray) -> NDArray:
        half = np.exp(np.maximum(x, 0) / 2)  # exp(x) overflows before the result does
        end, found = np.exp(np.minimum(x, 0)), -np.expm1(-abs(x)) / abs(x)
        for n in range(1, order + 1):
            found = (end - n * found) / x
        return np.where(np.isinf(half), np.inf, found * half * half)

    is_far = ~(abs(x) <= order + 1)
    near = sc.hyp1f1(order + 1, order + 2, np.where(is_far, 0, x)) / (order + 1)
    return patch(near, is_far, by_parts, x)


def elliptic_derivative(a: float, m: NDArray, order: int) -> NDArray:
    """Of ``pi/2 * 2F1(a, 1/2; 1; m)``, which is ellipk for a = 1/2 and ellipe for a = -1/2."""

    def by_recurrence(m: NDArray) -> NDArray:
        # Carlson's integral gives the slope without a subtraction, and the hypergeometric
        # equation gives the rest. SciPy's 2F1 loses digits near 1 and far below zero.
        rest, root = 1 - m, np.sqrt(1 - m)
        if a > 0:
            value, slope = sc.ellipk(m), sc.elliprd(0, 1 / root, root) / root**1.5 / 6
        else:
            value, slope = sc.ellipe(m), -sc.elliprd(0, root, 1 / root) / root**1.5 / 6
        for n in range(order):
            drag = (1 + n) / m - (a + 1.5 + 2 * n)
            value, slope = slope, ((a + n) * (0.5 + n) * value / m - drag * slope) / rest
        return np.asarray(value)

    factor = math.pi / 2 * sc.poch(a, order) * sc.poch(0.5, order) / math.factorial(order)
    is_far = abs(m) > 0.5
    found = factor * sc.hyp2f1(a + order, 0.5 + order, 1 + order, np.where(is_far, 0, m))
    patch(found, is_far, by_recurrence, m)
    if order:
        found[m == 1], found[m == -np.inf] = math.copysign(math.inf, a), 0
    return np.asarray(found)


def boxcox_derivative(orders: Orders, logarithm: NDArray, exponent: NDArray) -> NDArray:
    """Of ``expm1(exponent * logarithm) / exponent``, whose slope by the logarithm is a power."""
    by_log, by_exponent = orders
    product = vanishing(exponent, logarithm)
    if by_log:
        factor = sum(
            (math.comb(by_exponent, n) * falling(by_log - 1, n))
            * (exponent ** (by_log - 1 - n) * logarithm ** (by_exponent - n))
            for n in range(min(by_log - 1, by_exponent) + 1)
        )
        return vanishing(np.exp(product), factor)
    found = logarithm ** (by_exponent + 1) * exprel_derivative(product, by_exponent)
    floor = -falling(-1, by_exponent) / exponent ** (by_exponent + 1)  # where the power vanishes
    return np.asarray(np.where(product < -800, floor, found))


def pseudo_huber_derivative(orders: Orders, x: NDArray, y: NDArray) -> NDArray:
    """Of ``x * (hypot(x, y) - x)``, in the cosine and sine of the point's angle."""
    length = np.hypot(x, y)
    cosine, sine = x / length, y / length
    if np.isinf(length).any():
        cosine = np.where(np.isinf(x) & np.isfinite(y), 1, cosine)
        sine = np.where(np.isinf(y) & np.isfinite(x), np.sign(y), sine)
    if orders == (0, 1):
        return np.where(abs(y) > x, x * sine, vanishing(y, cosine))
    versine = sine * sine / (1 + cosine)  # 1 - cosine
    if orders == (1, 0):
        return vanishing(y, sine / (1 + cosine) * versine)
    if orders == (2, 0):
        return np.asarray(-versine * versine * (2 + cosine))
    # Each of the orders (0, 2), (1, 1) and (3, 0) is one term of the form
    # weight * cosine**m * sine**n / length**depth, and a derivative of such a term is two more.
    terms: dict[Orders, float]
    terms = {(3, 0): 1.0} if orders[1] > 1 else {(0, 3): 1.0} if orders[1] else {(0, 4): 3.0}
    done = (0, 2) if orders[1] > 1 else (1, 1) if orders[1] else (3, 0)
    depth = sum(done) - 2
    for position in (0, 1):
        for _ in range(orders[position] - done[position]):
            earlier, terms = terms, {}
            for powers, weight in earlier.items():
                for change, factor in (-1, powers[position]), (1, -sum(powers) - depth):
                    if factor:
                        key = one_more(powers, position, change)
                        terms[key] = terms.get(key, 0) + factor * weight
            depth += 1
    return np.asarray(sum(c * cosine**m * sine**n for (m, n), c in terms.items()) / length**depth)
