"""Derivatives of the gamma, beta and Student densities, and of their integrals by the shapes.

A derivative of a density is the density times a polynomial in the scores, which are the
derivatives of its logarithm. A derivative of its integral by the shape parameters has no closed
form, and is found by quadrature. Operands are the shape parameters and then a point.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.special as sc
from numpy.polynomial import Polynomial

from functrans._core.spec import NDArray
from functrans.scipy._special_calculus import (
    Derivatives,
    Orders,
    falling,
    log_quotient,
    of_shapes,
    patch,
    product_rule,
    relative_derivative,
    vanishing,
)
from functrans.scipy._special_gamma import (
    LARGE,
    STIRLING,
    log_less_psi,
    log_peak,
    polygamma,
    polygamma_change,
)

# A double-exponential rule for the half line, for integrands that fall at least exponentially.
_STEP = 0.08
_GRID = np.arange(-3.75, 60, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_REACH = 200  # how far the logarithm of an integrand must be able to fall within the nodes


def _offsets(step: NDArray, decay: NDArray) -> NDArray:
    """A row of nodes for each point, for an integrand that ends up falling at this rate."""
    needed = _REACH / np.minimum(abs(step) * decay, 1)
    is_reached = needed < _NODES[-1]
    count = np.searchsorted(_NODES, needed.max(where=is_reached, initial=_REACH)) + 1
    return np.asarray(np.where(is_reached, step, np.nan)[:, None] * _NODES[:count])


def _integrate(step: NDArray, log_mass: NDArray, factor: NDArray) -> NDArray:
    """The integral from each point away from the bulk.

    A derivative of the whole integral is zero, so the upper tail counts, negated, as well as the
    lower. The smaller of the two does not cancel.
    """
    terms = vanishing(np.exp(log_mass), factor)
    return np.asarray(-step * (terms @ _WEIGHTS[: terms.shape[1]]))


def _factor(orders: Orders, weight: Callable[..., NDArray | float], score: Derivatives) -> NDArray:
    """A derivative of a density over the density, which is a weight times the rest.

    A density vanishes with its shape parameters, so its scores have poles there, which would
    cancel in a second derivative. The weight takes that part, and ``score`` is of the rest.
    ``weight`` gives its relative derivatives from the orders of the shape parameters.
    """
    score = functools.cache(score)
    return product_rule(orders, lambda n: weight(*n), lambda n: relative_derivative(n, score))


def _proportional(shape: NDArray, order: int, by_point: int = 0) -> NDArray | float:
    """The weight that is the shape parameter itself."""
    return 0.0 if by_point or order > 1 else 1 / shape if order else 1.0


def _walk(is_upper: NDArray, slope: NDArray, curvature: NDArray) -> NDArray:
    """A step into the tail, over which an integrand with this logarithm changes moderately."""
    return np.asarray(np.where(is_upper, 1, -1) / (abs(slope) + np.sqrt(curvature)))


def _times_exp(logarithm: NDArray, factor: NDArray | float) -> NDArray:
    half = np.exp(logarithm / 2)  # the whole may overflow or underflow where the product does not
    return vanishing(half, vanishing(factor, half))


def _deviance(a: NDArray, r: NDArray) -> NDArray:
    """``a * (exp(r) - 1 - r)``: how far ``a log(x) - x`` is below its peak, at ``x = a exp(r)``."""
    series = r * r * np.polyval([1 / math.factorial(n) for n in range(11, 1, -1)], r)
    return np.asarray(a * np.where(abs(r) < 0.1, series, np.expm1(r) - r))


def _at_zero(a: NDArray, order: int, rest: Callable[[int], NDArray | float]) -> NDArray:
    """The limit at zero of a derivative of ``x**(a - 1) * rest(x)``, given those of the rest."""
    found = np.zeros_like(a)
    for n in range(order + 1):  # each power outweighs those before it
        term = vanishing(falling(a - 1, n), 0.0 ** (a - 1 - n)) * math.comb(order, n)
        term = vanishing(term, rest(order - n))
        found = np.where(np.isinf(term), term, found + term)
    return found


def _at_end(orders: Orders, a: NDArray, rest: Callable[[int], NDArray | float]) -> NDArray:
    """As ``_at_zero``. By a shape parameter, a density that does not vanish has no derivative."""
    if any(orders[:-1]):
        return np.where(a > orders[-1] + 1, 0, np.nan)
    return _at_zero(a, orders[-1], rest)


# The gamma distribution. A point is given by r = log(x / a), which keeps its digits at a large a.
def _gamma_log_mass(a: NDArray, r: NDArray, x: NDArray) -> NDArray:
    """The logarithm of x times the density."""
    deviance = np.where(r > 1, x - a * (1 + r), _deviance(a, r))
    return np.where(np.isinf(x), -np.inf, of_shapes(log_peak, a) - deviance)


def _gamma_score(a: NDArray, r: NDArray, order: int) -> NDArray:
    return r + log_less_psi(a) if order == 1 else -polygamma(a + 1, order - 1)


def gamma_density(orders: Orders, a: NDArray, x: NDArray) -> NDArray:
    if any(orders):
        return _gamma_density(orders, a, x)
    # The plain formula is much faster, and has little to cancel at a small shape.
    found = np.exp((a - 1) * np.log(x) - x - of_shapes(sc.gammaln, a))
    is_plain = (a > 0) & (a < LARGE) & (x > 0) & (x < np.inf)
    return patch(found, ~is_plain, partial(_gamma_density, orders), a, x)


def _gamma_density(orders: Orders, a: NDArray, x: NDArray) -> NDArray:
    r, unit = log_quotient(x, a), np.minimum(x, 1)

    def score(orders: Orders) -> NDArray:  # by x in units that keep a tiny x from overflowing
        by_shape, by_point = orders
        if not by_point:
            return _gamma_score(a, r, by_shape)
        weight = (a - 1 - (by_point == 1) * x) if not by_shape else float(by_shape == 1)
        return np.asarray(weight * falling(-1, by_point - 1) * (unit / x) ** by_point)

    def beside_zero(a: NDArray, x: NDArray) -> NDArray:
        # The scores cancel here if a is whole. The density is x**(a - 1) times exp(-x).
        order, powers = orders[1], range(orders[1] + 1)
        weights = [math.comb(order, n) * (-1) ** (order - n) * falling(a - 1, n) for n in powers]
        terms = (
            _times_exp((a - 1 - n) * np.log(x) - x - sc.gammaln(a), weight)
            for n, weight in zip(powers, weights, strict=True)
        )
        return functools.reduce(lambda low, high: np.where(np.isinf(high), high, low + high), terms)

    logarithm = _gamma_log_mass(a, r, x) - np.log(x) - orders[1] * np.log(unit)
    found = _times_exp(logarithm, _factor(orders, partial(_proportional, a), score))
    if not orders[0]:
        patch(found, (x < 1) & (a < LARGE), beside_zero, a, x)
    patch(found, x == 0, lambda a: _at_end(orders, a, lambda n: (-1) ** n * sc.rgamma(a)), a)
    is_flat = (np.isinf(a) & (a > x) & (x >= 0)) | ((a == 0) & (x > 0) & (orders[0] == 0))
    return np.where(is_flat, 0, np.where(a > 0, found, np.nan))


def gamma_integral(orders: Orders, a: NDArray, x: NDArray) -> NDArray:
    a = np.where((a == 0) & (x > 0), 1e-30, a)  # which gives the derivative from above
    # Below a small a the lower tail is long, and cancels. So use gammainc(a + 1, x), which is
    # less than gammainc(a, x) by the density at a + 1.
    is_upper = x > a + 1
    is_raised = (a < 1) & ~is_upper
    is_end, is_valid = (x == 0) | (np.isinf(x) != np.isinf(a)), (a > 0) & (x >= 0)
    a = a + is_raised
    step = _walk(is_upper, a - x, x)
    offsets = _offsets(step, np.where(is_upper, np.inf, a))
    shape, r = a[:, None], log_quotient(x, a)[:, None] + offsets
    log_mass = _gamma_log_mass(shape, r, x[:, None] * np.exp(offsets))
    factor = _factor(orders, partial(_proportional, shape), lambda n: _gamma_score(shape, r, n[0]))
    found = _integrate(step, log_mass, factor)
    found += patch(np.zeros_like(x), is_raised, partial(gamma_density, (*orders, 0)), a, x)
    return np.where(is_valid, np.where(is_end, 0, found), np.nan)


# The beta distribution. A point is given by the logarithms of x and 1 - x.
def _beta_log_mass(a: NDArray, b: NDArray, log_x: NDArray, log_rest: NDArray) -> NDArray:
    """The logarithm of x (1 - x) times the density."""
    height = of_shapes(lambda a, b: log_peak(a) + log_peak(b) - log_peak(a + b), a, b)
    first, second = log_x + np.log1p(b / a), log_rest + np.log1p(a / b)
    # The two forms are equal. The second cancels at a large shape, where the first does not.
    found = height - _deviance(a, first) - _deviance(b, second)
    found = np.where(np.minimum(a, b) < LARGE, height + a * first + b * second, found)
    # The rounding of a point's logarithm is a visible share of so narrow a peak.
    return np.where((np.minimum(a, b) > 1e13) & (found > -1e4), np.nan, found)


def _beta_weight(
    a: NDArray, b: NDArray, by_a: int, by_b: int, by_point: int = 0
) -> NDArray | float:
    """The weight ``a b / (a + b)``, which is also ``a - a**2 / (a + b)``."""
    if by_point or not by_a + by_b:
        return float(not by_point)
    total, order = a + b, by_a + by_b
    if not (by_a and by_b):
        ratio = b / a if by_a else a / b
        return np.asarray(-falling(-1, order) * ratio / total**order)
    ways = by_a * (by_a - 1) * b / a - 2 * by_a * by_b + by_b * (by_b - 1) * a / b
    return np.asarray(-falling(-1, order - 2) * ways / total**order)


def _beta_score(a: NDArray, b: NDArray, logs: tuple[NDArray, NDArray], orders: Orders) -> NDArray:
    order = sum(orders) - 1
    if all(orders):
        return polygamma(a + b + 1, order)
    own, other, logarithm = (a, b, logs[0]) if orders[0] else (b, a, logs[1])
    return polygamma_change(own + 1, other, order) + (0 if order else logarithm)


def _outside(orders: Orders, a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    """A derivative where a shape is not positive. While just one is zero, betainc is constant."""
    is_flat = ((a == 0) & (b > 0) & (orders[0] == 0)) | ((b == 0) & (a > 0) & (orders[1] == 0))
    return np.where(is_flat & (x >= 0) & (x <= 1), 0.0, np.nan)


def beta_density(orders: Orders, a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    if any(orders):
        return _beta_density(orders, a, b, x)
    # As for the gamma density, the plain formula serves at small shapes.
    found = np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - of_shapes(sc.betaln, a, b))
    is_plain = (a > 0) & (b > 0) & (a + b < LARGE) & (x > 0) & (x < 1)
    return patch(found, ~is_plain, partial(_beta_density, orders), a, b, x)


def _beta_density(orders: Orders, a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    logs, order = (np.log(x), np.log1p(-x)), orders[2]

    def score(orders: Orders) -> NDArray:  # by x in units of x (1 - x), which cannot overflow
        *shapes, n = orders
        if not n:
            return _beta_score(a, b, logs, orders[:2])
        low, high = {(0, 0): (a - 1, b - 1), (1, 0): (1, 0), (0, 1): (0, 1)}.get(
            (shapes[0], shapes[1]), (0, 0)
        )
        return np.asarray(falling(-1, n - 1) * (low * (1 - x) ** n + high * (-x) ** n))

    def at_end(a: NDArray, b: NDArray) -> NDArray:
        return _at_end(orders, a, lambda n: (-1) ** n * falling(b - 1, n) / sc.beta(a, b))

    if any(orders[:2]) or order < 2:
        factor = _factor(orders, partial(_beta_weight, a, b), score)
    else:  # the scores cancel if a shape is whole, and the product rule does not
        terms = (
            (math.comb(order, n) * falling(a - 1, n) * falling(b - 1, order - n))
            * ((1 - x) ** n * (-x) ** (order - n))
            for n in range(order + 1)
        )
        factor = np.asarray(sum(terms))
    found = _times_exp(_beta_log_mass(a, b, *logs) - (order + 1) * (logs[0] + logs[1]), factor)
    patch(found, x == 0, at_end, a, b)
    patch(found, x == 1, lambda a, b: (-1) ** order * at_end(b, a), a, b)
    return np.where((a > 0) & (b > 0), found, _outside(orders, a, b, x))


def _beta_lower_tail(orders: Orders, a: NDArray, b: NDArray, logit: NDArray) -> NDArray:
    def raised_away(a: NDArray, b: NDArray, logit: NDArray) -> NDArray:
        """Of ``betainc(a, b, x) - betainc(a + 1, b, x) = x**a (1 - x)**b / (a beta(a, b))``."""
        logs = sc.log_expit(logit), sc.log_expit(-logit)

        def weight(by_a: int, by_b: int) -> NDArray:  # here it is b / (a + b)
            order = by_a + by_b
            ways = -falling(-1, order - 1) * (by_a - by_b * a / b) if order else 1
            return np.asarray(ways / (a + b) ** order)

        factor = _factor(orders, weight, partial(_beta_score, a, b, logs))
        return _times_exp(_beta_log_mass(a, b, *logs) - np.log(a), factor)

    # As for the gamma function, a derivative by a small a cancels in the long tail.
    is_raised = (a < 1) & (orders[0] > 0)
    found = patch(np.zeros_like(a), is_raised, raised_away, a, b, logit)
    a, x, rest = a + is_raised, sc.expit(logit), sc.expit(-logit)
    step = _walk(np.zeros_like(is_raised), a * rest - b * x, (a + b) * x * rest)
    step = np.maximum(step, -np.maximum(1, -logit))  # the scores change on this scale too
    logits = logit[:, None] + _offsets(step, a)
    logs, a, b = (sc.log_expit(logits), sc.log_expit(-logits)), a[:, None], b[:, None]
    factor = _factor(orders, partial(_beta_weight, a, b), partial(_beta_score, a, b, logs))
    return found + _integrate(step, _beta_log_mass(a, b, *logs), factor)


def beta_integral(orders: Orders, a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    is_valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    is_inside, is_upper = is_valid & (x > 0) & (x < 1), x > (a + 1) / (a + b + 2)
    found, logit = np.where(is_valid, 0.0, _outside(orders, a, b, x)), sc.logit(x)
    patch(found, is_inside & ~is_upper, partial(_beta_lower_tail, orders), a, b, logit)
    mirrored = partial(_beta_lower_tail, orders[::-1])
    return patch(found, is_inside & is_upper, lambda *at: -mirrored(*at), b, a, -logit)


# Student's distribution. A point is given by its falloff, log(1 + t**2 / df).
def _student_height(df: NDArray, order: int) -> NDArray:
    """A derivative of the log density at zero, which tends to a constant as df grows."""
    half = np.minimum(df / 2, LARGE)
    if order:
        change = polygamma_change(half, np.full_like(half, 0.5), order - 1)
        direct = change / 2**order - falling(-1, order - 1) / 2 / df**order
    else:
        direct = np.log(sc.poch(half, 0.5)) - np.log(math.pi * df) / 2
    series = sum(
        (1 - 2 ** (n + 1)) * factor * falling(-n, order) * df ** -float(n + order)
        for n, factor in STIRLING
    )
    return np.where(df < 2 * LARGE, direct, series - (not order) * math.log(2 * math.pi) / 2)


def _student_score(df: NDArray, falloff: NDArray, order: int) -> NDArray:
    """Derivatives of the falloff by df are polynomials in ``share = t**2 / (df + t**2)``."""
    share, w = -np.expm1(-falloff), Polynomial([0, 1])
    of_falloff, of_product = -w, -(w**2)  # the second of df * falloff is the first that is one
    for n in range(1, order):
        of_falloff = -n * of_falloff - w * (1 - w) * of_falloff.deriv()
    for n in range(1, order - 1):
        of_product = -n * of_product - w * (1 - w) * of_product.deriv()
    product = _deviance(np.ones(1), -falloff) if order == 1 else of_product(share)
    return np.asarray(
        _student_height(df, order) - (product + of_falloff(share) / df) / df ** (order - 1) / 2
    )


def student_density(orders: Orders, df: NDArray, t: NDArray) -> NDArray:
    df = np.where(df > 0, np.minimum(df, 1e100), np.nan)  # there the density is normal already
    length = np.hypot(np.sqrt(df), t)
    falloff = np.where(abs(t) < 1e100, np.log1p(t * t / df), 2 * np.log(length) - np.log(df))

    def score(orders: Orders) -> NDArray:
        by_shape, by_point = orders
        if not by_point:
            return _student_score(df, falloff, by_shape)
        # Terms weight * t**power / length**depth, starting from the first derivative by t.
        ways = falling(-1, by_shape)
        terms = {(1, 2 * by_shape + 2): -ways, (3, 2 * by_shape + 2): ways}
        terms = terms if by_shape else {(1, 2): -(df + 1)}
        for _ in range(by_point - 1):
            earlier, terms = terms, defaultdict(float)
            for (power, depth), weight in earlier.items():
                terms[power + 1, depth + 2] -= depth * weight
                if power:
                    terms[power - 1, depth] += power * weight
        parts = (c * length ** float(n - k) * (t / length) ** n for (n, k), c in terms.items())
        return np.asarray(sum(parts))

    logarithm = of_shapes(partial(_student_height, order=0), df) - (df + 1) / 2 * falloff
    return _times_exp(logarithm, relative_derivative(orders, score))


def student_integral(orders: Orders, df: NDArray, t: NDArray) -> NDArray:
    is_end, is_valid = np.isinf(t) | np.isinf(df) | (t == 0), (df > 0) & ~np.isnan(t)
    root = np.sqrt(df)
    # In this angle, the density is a power of cosh.
    start = np.where(abs(t) < 1e100, np.arcsinh(abs(t) / root), np.log(abs(t)) - np.log(root / 2))

    def integral(df: NDArray, angle: NDArray) -> tuple[NDArray, NDArray]:
        df = df[:, None]
        falloff = np.where(angle < 20, np.log1p(np.sinh(angle) ** 2), 2 * angle - math.log(4))
        log_mass = _student_height(df, 0) + np.log(df) / 2 - df / 2 * falloff
        return log_mass, np.asarray(
            relative_derivative(orders, lambda n: _student_score(df, falloff, n[0]))
        )

    def tail(df: NDArray, start: NDArray) -> NDArray:
        step = _walk(df > 0, df * np.tanh(start), df / np.cosh(start) ** 2)
        step = np.minimum(step, np.maximum(1, start))  # the scores change on this scale too
        return _integrate(step, *integral(df, start[:, None] + _offsets(step, df)))

    def centre(df: NDArray, start: NDArray) -> NDArray:
        nodes, weights = _legendre_rule()
        log_mass, factor = integral(df, start[:, None] * nodes)
        return np.asarray(start * (np.exp(log_mass) * factor @ weights))

    # Half of the mass lies above zero, so the tail cancels if it is nearly all of that half.
    is_central = start * np.minimum(df, root) < 0.5
    found = patch(np.empty_like(t), is_central, centre, df, start)
    patch(found, ~is_central, tail, df, start)
    return np.where(is_valid, np.where(is_end, 0, np.sign(t) * found), np.nan)


@functools.cache
def _legendre_rule() -> tuple[NDArray, NDArray]:
    """A rule for [0, 1] whose nodes crowd towards zero, where a long integrand bends."""
    nodes, weights = sc.roots_sh_legendre(64)
    return nodes**3, 3 * nodes**2 * weights
