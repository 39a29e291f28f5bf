"""SciPy's ufuncs as ops, each with its partial derivatives.

As for NumPy's, ``x`` and ``y`` name the first and second operands, whatever SciPy calls them.
"""

import math

import numpy as np
import scipy.special as sc

from functrans._core.dispatch import Op
from functrans._core.spec import NDArray, Value
from functrans._ops.pointwise import UFUNC_OPS, constant, convert, times, where
from functrans._ops.ufuncs import absolute, cos, exp, hypot, log, power, sign, sin, trunc
from functrans.scipy._special_rules import derivatives, only_real, special, split_at, unknown

log1p = UFUNC_OPS[np.log1p]

ERF_SLOPE = 2 / math.sqrt(math.pi)
ROOT_2, ROOT_2_PI = math.sqrt(2), math.sqrt(2 * math.pi)


# Error functions.
def _erfcx_derivative(x: NDArray, order: int) -> NDArray:
    """Derivatives obey ``f[n+1] = 2x f[n] + 2n f[n-1]``, which cancels for large x.

    There it is run downwards instead, as a continued fraction for the ratios ``f[n] / f[n-1]``.
    """
    value = sc.erfcx(x)
    previous, upwards = value, 2 * x * value - ERF_SLOPE
    for n in range(1, order):
        previous, upwards = upwards, 2 * x * upwards + 2 * n * previous
    is_far, found = x.real > 3, np.array(upwards)
    if is_far.any():
        twice, downwards, ratio = 2 * x[is_far], np.asarray(value)[is_far], 0.0
        for n in range(order + 40, 0, -1):
            ratio = 2 * n / (ratio - twice)
            if n <= order:
                downwards = downwards * ratio
        found[is_far] = downwards
    return found


def normal_density(x: Value) -> Value:
    return exp(-0.5 * x * x) / ROOT_2_PI


def _log_ndtr_slope(x: Value) -> Value:
    return split_at(
        0,
        x,
        lambda x: (2 / ROOT_2_PI) / erfcx(-x / ROOT_2),
        lambda x: normal_density(x) / ndtr(x),
    )


erfcx_derivative = derivatives("erfcx", _erfcx_derivative)
special(sc.erf, lambda x: ERF_SLOPE * exp(-x * x))
special(sc.erfc, lambda x: -ERF_SLOPE * exp(-x * x))
special(sc.erfi, lambda x: ERF_SLOPE * exp(x * x))
erfcx = special(sc.erfcx, lambda x: erfcx_derivative(x, order=1))
special(sc.wofz, lambda x: -1j * erfcx_derivative(-1j * x, order=1))
special(sc.erfinv, lambda out: exp(out * out) / ERF_SLOPE)
special(sc.erfcinv, lambda out: -exp(out * out) / ERF_SLOPE)
special(sc.dawsn, lambda out, x: 1 - 2 * x * out)
ndtr = special(sc.ndtr, normal_density)
special(sc.log_ndtr, _log_ndtr_slope)
special(sc.ndtri, lambda out: ROOT_2_PI * exp(0.5 * out * out))


# The gamma function and its relatives.
def _rgamma_slope(x: Value) -> Value:
    def reflected(x: Value) -> Value:  # finite at the poles of gamma, where the other is 0 * inf
        angle = math.pi * x
        return gamma(1 - x) * (cos(angle) - sin(angle) * psi(1 - x) / math.pi)

    return split_at(0.5, x, reflected, lambda x: -psi(x) * rgamma(x))


# `scipy.special.zeta` is a Python function that chooses between two private ufuncs.
hurwitz_zeta: Op = special(
    sc._ufuncs._zeta,
    unknown("zeta", "x"),
    lambda x, y: -only_real("zeta", x) * hurwitz_zeta(x + 1, y),
)
special(sc._ufuncs._riemann_zeta, unknown("zeta", "x"))
psi = special(sc.psi, lambda x: hurwitz_zeta(constant(2, x), only_real("digamma", x)))
gamma = special(sc.gamma, lambda out, x: out * psi(x))
rgamma = special(sc.rgamma, _rgamma_slope)
gammaln = special(sc.gammaln, lambda x: psi(x))
special(sc.loggamma, lambda x: psi(x))
special(sc.gammasgn)
betaln = special(sc.betaln, lambda x, y: psi(x) - psi(x + y), lambda x, y: psi(y) - psi(x + y))
special(
    sc.beta,
    lambda out, x, y: out * (psi(x) - psi(x + y)),
    lambda out, x, y: out * (psi(y) - psi(x + y)),
)
special(
    sc.binom,
    lambda out, x, y: out * (psi(x + 1) - psi(x - y + 1)),
    lambda out, x, y: out * (psi(x - y + 1) - psi(y + 1)),
)
special(sc.poch, lambda out, x, y: out * (psi(x + y) - psi(x)), lambda out, x, y: out * psi(x + y))

# Logistic functions and entropies. `times` keeps a term at zero where its weight is.
expit: Op = special(sc.expit, lambda out, x: out * expit(-x))
special(sc.logit, lambda x: 1 / (x * (1 - x)))
special(sc.log_expit, lambda x: expit(-x))
xlogy = special(sc.xlogy, lambda y: log(y), lambda x, y: times(x, 1 / y))
xlog1py = special(sc.xlog1py, lambda y: log1p(y), lambda x, y: times(x, 1 / (1 + y)))
special(sc.entr, lambda x: -1 - log(x))
special(sc.rel_entr, lambda x, y: 1 + log(x) - log(y), lambda x, y: -times(x, 1 / y))
special(sc.kl_div, lambda x, y: log(x) - log(y), lambda x, y: 1 - times(x, 1 / y))

# Exponentials and powers.
exprel_derivative = derivatives("exprel", lambda x, n: sc.hyp1f1(n + 1, n + 2, x) / (n + 1))


def _boxcox_by_power(logarithm: Value, exponent: Value) -> Value:
    return logarithm * logarithm * exprel_derivative(exponent * logarithm, order=1)


special(sc.exprel, lambda x: exprel_derivative(x, order=1))
special(sc.expm1, lambda x: exp(x))
special(sc.log1p, lambda x: 1 / (1 + x))
special(sc.cbrt, lambda out: 1 / (3 * out * out))
special(sc.exp1, lambda x: -exp(-x) / x)
special(sc.expi, lambda x: exp(x) / x)
special(sc.boxcox, lambda x, y: power(x, y - 1), lambda x, y: _boxcox_by_power(log(x), y))
special(sc.boxcox1p, lambda x, y: power(1 + x, y - 1), lambda x, y: _boxcox_by_power(log1p(x), y))

# Robust losses of a residual `y`, with a threshold `x`.
special(
    sc.huber,
    lambda x, y: where(absolute(y) <= x, 0, absolute(y) - x),
    lambda x, y: where(absolute(y) <= x, y, x * sign(y)),
)
special(
    sc.pseudo_huber,
    lambda out, x, y: (out / x) * (out / x) / hypot(x, y),
    lambda x, y: x * y / hypot(x, y),
)


# Bessel functions. Their slopes come from the neighbouring orders, so as not to divide by x.
def _half_sum(bessel: Op, order: Value, x: Value) -> Value:
    return 0.5 * (bessel(order - 1, x) + bessel(order + 1, x))


def _half_difference(bessel: Op, order: Value, x: Value) -> Value:
    return 0.5 * (bessel(order - 1, x) - bessel(order + 1, x))


def _whole(order: Value, x: Value) -> Value:
    return trunc(convert(order, x.dtype))


jv: Op = special(sc.jv, unknown("jv", "its order"), lambda x, y: _half_difference(jv, x, y))
yv: Op = special(sc.yv, unknown("yv", "its order"), lambda x, y: _half_difference(yv, x, y))
iv: Op = special(sc.iv, unknown("iv", "its order"), lambda x, y: _half_sum(iv, x, y))
kv: Op = special(sc.kv, unknown("kv", "its order"), lambda x, y: -_half_sum(kv, x, y))
ive: Op = special(
    sc.ive,
    unknown("ive", "its order"),
    lambda out, x, y: _half_sum(ive, x, y) - sign(only_real("ive", y)) * out,
)
kve: Op = special(sc.kve, unknown("kve", "its order"), lambda out, x, y: out - _half_sum(kve, x, y))
special(sc.yn, None, lambda x, y: _half_difference(yv, _whole(x, y), y))
special(sc.kn, None, lambda x, y: -_half_sum(kv, _whole(x, y), y))

j1 = special(sc.j1, lambda x: _half_difference(jv, constant(1, x), x))
y1 = special(sc.y1, lambda x: _half_difference(yv, constant(1, x), x))
i1 = special(sc.i1, lambda x: _half_sum(iv, constant(1, x), x))
k1 = special(sc.k1, lambda x: -_half_sum(kv, constant(1, x), x))
i1e = special(sc.i1e, lambda out, x: _half_sum(ive, constant(1, x), x) - sign(x) * out)
k1e = special(sc.k1e, lambda out, x: out - _half_sum(kve, constant(1, x), x))
special(sc.j0, lambda x: -j1(x))
special(sc.y0, lambda x: -y1(x))
special(sc.i0, lambda x: i1(x))
special(sc.k0, lambda x: -k1(x))
special(sc.i0e, lambda out, x: i1e(x) - sign(x) * out)
special(sc.k0e, lambda out, x: out - k1e(x))


# Complete elliptic integrals, which are pi/2 times 2F1(a, 1/2; 1; m).
def _elliptic_derivative(a: float, m: NDArray, order: int) -> NDArray:
    factor = math.pi / 2 * sc.poch(a, order) * sc.poch(0.5, order) / math.factorial(order)
    a, b, c = a + order, 0.5 + order, 1 + order
    # SciPy's 2F1 loses digits far below zero, so Pfaff's transformation brings m into [0, 1).
    transformed = (1 - m) ** -a * sc.hyp2f1(a, c - b, c, m / (m - 1))
    series = np.where(m < 0, transformed, sc.hyp2f1(a, b, c, np.where(m > 1, np.nan, m)))
    return np.asarray(factor * series)


ellipk_derivative = derivatives("ellipk", lambda m, order: _elliptic_derivative(0.5, m, order))
ellipe_derivative = derivatives("ellipe", lambda m, order: _elliptic_derivative(-0.5, m, order))
special(sc.ellipk, lambda x: ellipk_derivative(x, order=1))
special(sc.ellipe, lambda x: ellipe_derivative(x, order=1))
