"""Formulas for the univariate distributions, in standard form and inside their supports.

Each takes a point and then the shape parameters. ``_univariate`` supplies ``loc`` and ``scale``,
the values outside the support, and NaN for invalid parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special as sc
from scipy import stats

from functrans._core.spec import NDArray
from functrans.scipy._distribution_ops import skewnorm_cdf, skewnorm_ppf, vonmises_cdf, vonmises_ppf

StandardForm = Callable[..., Any]

LOG_2, LOG_PI = math.log(2), math.log(math.pi)
LOG_ROOT_2_PI, ROOT_2 = (LOG_2 + LOG_PI) / 2, math.sqrt(2)


@dataclass(frozen=True)
class Formulas:
    """A formula that is left out is derived from the others, except for ``ppf``."""

    log_density: StandardForm
    cdf: StandardForm
    sf: StandardForm
    ppf: StandardForm | None = None
    density: StandardForm | None = None
    logcdf: StandardForm | None = None
    logsf: StandardForm | None = None
    is_valid: StandardForm | None = None  # by default, every shape parameter must be positive
    upper: StandardForm | None = None  # the end of the support, where it depends on the parameters
    lower: StandardForm | None = None
    is_open: bool = False  # whether the density is zero at the very ends of the support


def _by_log_sf(
    log_density: StandardForm, logsf: StandardForm, ppf: StandardForm, **rest: Any
) -> Formulas:
    return Formulas(
        log_density,
        cdf=lambda *point: -np.expm1(logsf(*point)),
        sf=lambda *point: np.exp(logsf(*point)),
        ppf=ppf,
        logsf=logsf,
        **rest,
    )


def _symmetric(
    log_density: StandardForm,
    cdf: StandardForm,
    ppf: StandardForm,
    logcdf: StandardForm | None = None,
) -> Formulas:
    logsf = (lambda z, *shapes: logcdf(-z, *shapes)) if logcdf else None
    return Formulas(
        log_density, cdf, lambda z, *shapes: cdf(-z, *shapes), ppf, logcdf=logcdf, logsf=logsf
    )


def _normal(z: Any) -> Any:
    return -0.5 * z * z - LOG_ROOT_2_PI


def _gamma(z: Any, a: Any) -> Any:
    return sc.xlogy(a - 1, z) - z - sc.gammaln(a)


def _student(z: Any, df: Any) -> Any:
    is_normal = np.isinf(df)
    df = np.where(is_normal, 1, df)
    # `poch` keeps the digits that a difference of two `gammaln` loses for a large df.
    height = np.log(sc.poch(df / 2, 0.5)) - (np.log(df) + LOG_PI) / 2
    return np.where(is_normal, _normal(z), height - (df + 1) / 2 * np.log1p(z * z / df))


def _minus_magnitude(z: Any) -> Any:
    """``-abs(z)`` with a slope at zero, which a smooth function that is built on it needs."""
    return np.where(z > 0, -z, z)


def _laplace_cdf(z: Any) -> Any:
    tail = np.exp(_minus_magnitude(z)) / 2
    return np.where(z > 0, 1 - tail, tail)


def _laplace_logcdf(z: Any) -> Any:
    return np.where(z > 0, np.log1p(-np.exp(_minus_magnitude(z)) / 2), z - LOG_2)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _log_ways(chosen: Any, rest: Any) -> Any:
    """The logarithm of the binomial coefficient of ``chosen + rest`` and ``chosen``."""
    return sc.gammaln(chosen + rest + 1) - (sc.gammaln(chosen + 1) + sc.gammaln(rest + 1))


def _binomial(k: Any, n: Any, p: Any) -> Any:
    failures = np.floor(n) - k
    return _log_ways(k, failures) + sc.xlogy(k, p) + sc.xlog1py(failures, -p)


def _vanishing(base: Any, power: Any) -> tuple[Any, Any]:
    """Where the base is zero, and ``base**power`` there or else 1. A logarithm loses its slopes."""
    is_zero = base == 0
    return is_zero, np.where(is_zero, base, 1) ** power


def _poisson_mass(k: Any, mu: Any) -> Any:
    is_zero, factor = _vanishing(mu, k)
    return factor * np.exp(sc.xlogy(k, np.where(is_zero, 1, mu)) - mu - sc.gammaln(k + 1))


def _trials_mass(log_ways: Any, successes: Any, failures: Any, p: Any) -> Any:
    (never, first), (always, second) = _vanishing(p, successes), _vanishing(1 - p, failures)
    logarithm = sc.xlogy(successes, np.where(never, 1, p))
    logarithm = logarithm + sc.xlog1py(failures, -np.where(always, 0, p))
    # The cap is reached only beside a high power of zero, and keeps that from meeting infinity.
    return first * second * np.exp(np.minimum(log_ways + logarithm, 500))


def _binomial_mass(k: Any, n: Any, p: Any) -> Any:
    failures = np.floor(n) - k
    return _trials_mass(_log_ways(k, failures), k, failures, p)


def _log_normal_mass(a: NDArray, b: NDArray) -> NDArray:
    """Between two points. It is taken in the lower tail, where the digits are."""
    is_upper = a > -b
    low, high = (sc.log_ndtr(np.where(is_upper, -x, y)) for x, y in ((b, a), (a, b)))
    return high + np.log(-np.expm1(low - high))


def _truncated_ppf(q: NDArray, a: NDArray, b: NDArray) -> NDArray:
    sign = np.where(a > -b, -1, 1)
    return sign * sc.ndtri((1 - q) * sc.ndtr(sign * a) + q * sc.ndtr(sign * b))


FORMULAS: dict[Any, Formulas] = {
    stats.truncnorm: Formulas(
        lambda z, a, b: _normal(z) - _log_normal_mass(a, b),
        cdf=lambda z, a, b: np.exp(_log_normal_mass(a, z) - _log_normal_mass(a, b)),
        sf=lambda z, a, b: np.exp(_log_normal_mass(z, b) - _log_normal_mass(a, b)),
        ppf=_truncated_ppf,
        is_valid=lambda a, b: a < b,
        lower=lambda a, b: a,
        upper=lambda a, b: b,
    ),
    stats.skewnorm: Formulas(
        lambda z, a: LOG_2 + _normal(z) + sc.log_ndtr(a * z),
        cdf=skewnorm_cdf,
        sf=lambda z, a: skewnorm_cdf(-z, -a),
        ppf=skewnorm_ppf,
        is_valid=np.isfinite,
    ),
    stats.vonmises: Formulas(
        lambda z, kappa: -2 * kappa * np.sin(z / 2) ** 2 - np.log(2 * math.pi * sc.i0e(kappa)),
        cdf=vonmises_cdf,
        sf=lambda z, kappa: 1 - vonmises_cdf(z, kappa),
        ppf=vonmises_ppf,
        is_valid=lambda kappa: kappa >= 0,
    ),
    stats.halfcauchy: Formulas(
        lambda z: LOG_2 - LOG_PI - np.log1p(z * z),
        cdf=lambda z: 2 / math.pi * np.arctan(z),
        sf=lambda z: 2 / math.pi * np.arctan2(1, z),
        ppf=lambda q: np.tan(math.pi / 2 * q),
    ),
    stats.norm: _symmetric(_normal, sc.ndtr, sc.ndtri, sc.log_ndtr),
    stats.t: _symmetric(_student, lambda z, df: sc.stdtr(df, z), lambda q, df: sc.stdtrit(df, q)),
    stats.cauchy: _symmetric(
        lambda z: -LOG_PI - 2 * np.log(np.hypot(1, z)),
        lambda z: np.arctan2(1, -z) / math.pi,
        lambda q: np.sin(math.pi * (q - 0.5)) / np.sin(math.pi * np.where(q < 0.5, q, 1 - q)),
    ),
    stats.laplace: _symmetric(
        lambda z: -abs(z) - LOG_2,
        _laplace_cdf,
        lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
        _laplace_logcdf,
    ),
    stats.logistic: _symmetric(
        lambda z: sc.log_expit(z) + sc.log_expit(-z), sc.expit, sc.logit, sc.log_expit
    ),
    stats.uniform: Formulas(lambda z: 0 * z, lambda z: z, lambda z: 1 - z, lambda q: q),
    stats.halfnorm: Formulas(
        lambda z: _normal(z) + LOG_2,
        cdf=lambda z: sc.erf(z / ROOT_2),
        sf=lambda z: sc.erfc(z / ROOT_2),
        ppf=lambda q: ROOT_2 * sc.erfinv(q),
    ),
    stats.lognorm: Formulas(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        cdf=lambda z, s: sc.ndtr(np.log(z) / s),
        sf=lambda z, s: sc.ndtr(-np.log(z) / s),
        ppf=lambda q, s: np.exp(s * sc.ndtri(q)),
        logcdf=lambda z, s: sc.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: sc.log_ndtr(-np.log(z) / s),
        is_open=True,
    ),
    stats.gamma: Formulas(
        _gamma,
        cdf=lambda z, a: sc.gammainc(a, z),
        sf=lambda z, a: sc.gammaincc(a, z),
        ppf=lambda q, a: sc.gammaincinv(a, q),
    ),
    stats.chi2: Formulas(
        lambda z, df: _gamma(z / 2, df / 2) - LOG_2,
        cdf=lambda z, df: sc.gammainc(df / 2, z / 2),
        sf=lambda z, df: sc.gammaincc(df / 2, z / 2),
        ppf=lambda q, df: 2 * sc.gammaincinv(df / 2, q),
    ),
    stats.invgamma: Formulas(
        lambda z, a: -(a + 1) * np.log(z) - 1 / z - sc.gammaln(a),
        cdf=lambda z, a: sc.gammaincc(a, 1 / z),
        sf=lambda z, a: sc.gammainc(a, 1 / z),
        ppf=lambda q, a: 1 / sc.gammainccinv(a, q),
        is_open=True,
    ),
    stats.beta: Formulas(
        lambda z, a, b: sc.xlogy(a - 1, z) + sc.xlog1py(b - 1, -z) - sc.betaln(a, b),
        cdf=lambda z, a, b: sc.betainc(a, b, z),
        sf=lambda z, a, b: sc.betaincc(a, b, z),
        ppf=lambda q, a, b: sc.betaincinv(a, b, q),
    ),
    stats.gumbel_r: Formulas(
        lambda z: -z - np.exp(-z),
        cdf=lambda z: np.exp(-np.exp(-z)),
        sf=lambda z: -np.expm1(-np.exp(-z)),
        ppf=lambda q: -np.log(-np.log(q)),
        logcdf=lambda z: -np.exp(-z),
    ),
    stats.expon: _by_log_sf(lambda z: -z, lambda z: -z, lambda q: -np.log1p(-q)),
    stats.weibull_min: _by_log_sf(
        lambda z, c: np.log(c) + sc.xlogy(c - 1, z) - z**c,
        logsf=lambda z, c: -(z**c),
        ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
    ),
    stats.pareto: _by_log_sf(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        logsf=lambda z, b: -b * np.log(z),
        ppf=lambda q, b: (1 - q) ** (-1 / b),
    ),
    stats.rayleigh: _by_log_sf(
        lambda z: np.log(z) - z * z / 2,
        logsf=lambda z: -z * z / 2,
        ppf=lambda q: np.sqrt(-2 * np.log1p(-q)),
        is_open=True,
    ),
    stats.poisson: Formulas(
        lambda k, mu: _gamma(mu, k + 1),
        cdf=lambda k, mu: sc.gammaincc(k + 1, mu),
        sf=lambda k, mu: sc.gammainc(k + 1, mu),
        density=_poisson_mass,
        is_valid=lambda mu: mu >= 0,
    ),
    stats.binom: Formulas(
        _binomial,
        cdf=lambda k, n, p: sc.betaincc(k + 1, np.floor(n) - k, p),
        sf=lambda k, n, p: sc.betainc(k + 1, np.floor(n) - k, p),
        density=_binomial_mass,
        is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_probability(p),
        upper=lambda n, p: n,
    ),
    stats.bernoulli: Formulas(
        lambda k, p: sc.xlogy(k, p) + sc.xlog1py(1 - k, -p),
        cdf=lambda k, p: 1 - p + k,  # k is 0 or NaN
        sf=lambda k, p: p - k,
        density=lambda k, p: k * p + (1 - k) * (1 - p),
        is_valid=_is_probability,
    ),
    stats.geom: Formulas(
        lambda k, p: sc.xlog1py(k - 1, -p) + np.log(p),
        cdf=lambda k, p: -np.expm1(sc.xlog1py(k, -p)),
        sf=lambda k, p: np.exp(sc.xlog1py(k, -p)),
        density=lambda k, p: (1 - p) ** (k - 1) * p,
        logsf=lambda k, p: sc.xlog1py(k, -p),
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
    stats.nbinom: Formulas(
        lambda k, n, p: _log_ways(k, n - 1) + n * np.log(p) + sc.xlog1py(k, -p),
        cdf=lambda k, n, p: sc.betainc(n, k + 1, p),
        sf=lambda k, n, p: sc.betaincc(n, k + 1, p),
        density=lambda k, n, p: _trials_mass(_log_ways(k, n - 1), n, k, p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}
