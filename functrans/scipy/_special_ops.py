"""SciPy's ufuncs as ops, each with its partial derivatives.

As for NumPy's, ``x`` and ``y`` name the first and second operands, whatever SciPy calls them.
"""

import functools
import math

import numpy as np
import scipy.special as sc

from functrans._core.dispatch import Op
from functrans._core.spec import NDArray, Value
from functrans._ops.conditions import (
    two_of_one_dtype,
)
from functrans._ops.pointwise import (
    UFUNC_OPS,
    convert,
    elementwise,
    equal,
    is_complex,
    real_dtype,
    where,
)
from functrans._ops.ufuncs import absolute, cos, exp, log, power, rint, sign, sin
from functrans.scipy import _special_kernels as kernels
from functrans.scipy._special_calculus import log_quotient
from functrans.scipy._special_gamma import log_poch_derivative, polygamma
from functrans.scipy._special_kernels import ERF_SLOPE, ROOT_2_PI
from functrans.scipy._special_rules import (
    derivatives,
    family,
    in_double,
    only_real,
    special,
    split_at,
    unknown,
)

log1p, isinf = UFUNC_OPS[np.log1p], UFUNC_OPS[np.isinf]


# Error functions.
def _gaussian(x: Value, rate: float) -> Value:
    """``exp(-rate * x**2)``, held constant where it is zero so that no slope is ``inf * 0``."""
    exponent = -rate * x * x
    return exp(exponent if is_complex(x) else where(exponent < -1e4, -1e4, exponent))


erfcx_derivative = derivatives("erfcx", kernels.erfcx_derivative)
dawsn_derivative = derivatives("dawsn", kernels.dawsn_derivative)
log_ndtr_derivative = derivatives("log_ndtr", kernels.log_ndtr_derivative)
erf = special(sc.erf, lambda x: ERF_SLOPE * _gaussian(x, 1))
special(sc.erfc, lambda x: -ERF_SLOPE * _gaussian(x, 1))
special(sc.erfi, lambda x: ERF_SLOPE * exp(x * x))
special(sc.erfcx, lambda x: erfcx_derivative(x, order=1))
special(sc.wofz, lambda x: -1j * erfcx_derivative(-1j * x, order=1))
special(sc.erfinv, lambda out: exp(out * out) / ERF_SLOPE)
special(sc.erfcinv, lambda out: -exp(out * out) / ERF_SLOPE)
special(sc.dawsn, lambda x: dawsn_derivative(x, order=1))
ndtr = special(sc.ndtr, lambda x: _gaussian(x, 0.5) / ROOT_2_PI)
special(sc.log_ndtr, lambda x: log_ndtr_derivative(x, order=1))
special(sc.ndtri, lambda out: ROOT_2_PI * exp(0.5 * out * out))


# The gamma function and its relatives.
def _rgamma_slope(x: Value) -> Value:
    def reflected(x: Value) -> Value:  # finite at the poles of gamma, where the other is 0 * inf
        # The whole part is taken off first, since pi * x would round the distance to a pole away.
        whole = rint(convert(x, real_dtype(x.dtype)))
        angle = math.pi * (x - convert(whole, x.dtype))
        parity = convert(1 - 2 * absolute(whole - 2 * rint(whole / 2)), x.dtype)
        return parity * gamma(1 - x) * (cos(angle) - sin(angle) * psi(1 - x) / math.pi)

    def direct(x: Value) -> Value:
        x = x if is_complex(x) else where(x > 200, 200, x)  # where it has underflowed
        return -psi(x) * rgamma(x)

    return split_at(0.5, x, reflected, direct)


def _psi_change(x: Value, step: Value) -> Value:
    """``psi(x + step) - psi(x)``."""
    return log_poch(x, step, orders=(1, 0))


def _beta_slope(out: Value, own: Value, other: Value) -> Value:
    return where(equal(out, 0) & (isinf(own) | isinf(other)), 0, -out * _psi_change(own, other))


def _poch_slope(out: Value, x: Value, y: Value) -> Value:
    # Near zero the value vanishes and psi has a pole. There poch(x, y) is x / (x + y) times
    # poch(x + 1, y), which has neither.
    is_small = absolute(x) < 0.5
    total = where(is_small, x + y, 1)
    change = _psi_change(where(is_small, x + 1, x), y)
    return where(is_small, poch(x + 1, y) * (y / total + x * change) / total, out * change)


# `scipy.special.zeta` is a Python function that chooses between two private ufuncs.
hurwitz_zeta: Op = special(
    sc._ufuncs._zeta,
    unknown("zeta", "x"),
    lambda x, y: -only_real("zeta", x) * hurwitz_zeta(x + 1, y),
)
special(sc._ufuncs._riemann_zeta, unknown("zeta", "x"))
psi_derivative = derivatives("psi", polygamma)
log_poch = family("log_poch_derivative", log_poch_derivative, counts=(2, 2), least=1)
psi = special(sc.psi, lambda x: psi_derivative(only_real("digamma", x), order=1))
gamma = special(sc.gamma, lambda out, x: out * psi(x))
rgamma = special(sc.rgamma, _rgamma_slope)
special(sc.gammaln, lambda x: psi(x))
special(sc.loggamma, lambda x: psi(x))
special(sc.gammasgn)
special(sc.betaln, lambda x, y: -_psi_change(x, y), lambda x, y: -_psi_change(y, x))
special(sc.beta, lambda out, x, y: _beta_slope(out, x, y), lambda out, x, y: _beta_slope(out, y, x))
special(
    sc.binom,
    lambda out, x, y: -out * _psi_change(x + 1, -y),
    lambda out, x, y: out * _psi_change(y + 1, x - 2 * y),
)
poch: Op = special(sc.poch, _poch_slope, lambda out, x, y: out * psi(x + y))


# Logistic functions and entropies.
def _weighted_quotient(x: NDArray, y: NDArray) -> NDArray:
    with np.errstate(invalid="ignore"):
        return np.where(x == 0, x, x / y)[()]


log_ratio = elementwise(
    "log_ratio",
    functools.partial(in_double, log_quotient),
    lambda *dtypes: dtypes[0],
    lambda x: 1 / x,
    lambda y: -1 / y,
    accepts=two_of_one_dtype,
)
# `x / y`, but zero wherever the weight x is. A product with `1 / y` would overflow at a tiny y.
quotient: Op = elementwise(
    "weighted_quotient",
    _weighted_quotient,
    lambda *dtypes: dtypes[0],
    lambda y: 1 / y,
    lambda out, y: -quotient(out, y),
    accepts=two_of_one_dtype,
)
expit: Op = special(sc.expit, lambda out, x: out * expit(-x))
special(sc.logit, lambda x: 1 / (x + 0) + 1 / (1 - x))  # adding 0 turns -0.0 into 0.0
special(sc.log_expit, lambda x: expit(-x))
special(sc.xlogy, lambda y: log(y), lambda x, y: quotient(x, y))
xlog1py = special(sc.xlog1py, lambda y: log1p(y), lambda x, y: quotient(x, 1 + y))
special(sc.entr, lambda x: -1 - log(x))
special(sc.rel_entr, lambda x, y: 1 + log_ratio(x, y), lambda x, y: -quotient(x, y))
special(sc.kl_div, lambda x, y: log_ratio(x, y), lambda x, y: 1 - quotient(x, y))


# Exponentials and powers.
def _boxcox1p_slope(x: Value, y: Value) -> Value:
    # 1 + x rounds a small x away, and a logarithm loses the slopes at -1.
    is_small = absolute(x) < 0.5
    return where(is_small, exp(xlog1py(y - 1, where(is_small, x, 0))), power(1 + x, y - 1))


def _expi_slope(x: Value) -> Value:
    half = exp(x / 2)  # exp(x) overflows before the quotient does
    return half / x * half if is_complex(x) else half / where(x > 2000, 2000, x) * half


exprel_derivative = derivatives("exprel", kernels.exprel_derivative)
boxcox_derivative = family("boxcox_derivative", kernels.boxcox_derivative, counts=(2, 2), least=1)
_boxcox_by_power = functools.partial(boxcox_derivative, orders=(0, 1))
special(sc.exprel, lambda x: exprel_derivative(x, order=1))
special(sc.expm1, lambda x: exp(x))
special(sc.log1p, lambda x: 1 / (1 + x))
special(sc.cbrt, lambda out: 1 / (3 * out * out))
special(sc.exp1, lambda x: _expi_slope(-x))
special(sc.expi, _expi_slope)
special(sc.boxcox, lambda x, y: power(x, y - 1), lambda x, y: _boxcox_by_power(log(x), y))
special(sc.boxcox1p, _boxcox1p_slope, lambda x, y: _boxcox_by_power(log1p(x), y))


# Robust losses of a residual `y`, with a threshold `x`.
pseudo_huber_derivative = family(
    "pseudo_huber_derivative", kernels.pseudo_huber_derivative, counts=(2, 2), least=1
)
special(
    sc.huber,
    lambda x, y: where(absolute(y) <= x, 0, absolute(y) - x),
    lambda x, y: where(absolute(y) <= x, y, x * sign(y)),
)
special(
    sc.pseudo_huber,
    lambda x, y: pseudo_huber_derivative(x, y, orders=(1, 0)),
    lambda x, y: pseudo_huber_derivative(x, y, orders=(0, 1)),
)

# Complete elliptic integrals.
ellipk_derivative = derivatives("ellipk", functools.partial(kernels.elliptic_derivative, 0.5))
ellipe_derivative = derivatives("ellipe", functools.partial(kernels.elliptic_derivative, -0.5))
special(sc.ellipk, lambda x: ellipk_derivative(x, order=1))
special(sc.ellipe, lambda x: ellipe_derivative(x, order=1))
