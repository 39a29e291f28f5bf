"""SciPy's special functions of real float64 arrays in JAX, with the ops that are their slopes.

They agree with SciPy to about twelve digits, which is enough for an export but not for the backend.
Where JAX's own function of a name has fewer, such as ``betaln`` with six, it is built from others.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import jax.scipy.special as js
import numpy as np
from jax import Array

from functrans._compile.xla import formulas

Formula = Callable[..., Array]

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360
_LARGE = 16  # from here on, those terms give the logarithm of the gamma function in full
_FAR = 7  # from here on, the asymptotic series of the error functions does
_ROOT_PI = math.sqrt(math.pi)


def _partial(function: Formula, position: int, *point: Array) -> Array:
    def along(x: Array) -> Array:
        return function(*point[:position], x, *point[position + 1 :])

    slope: Array = jax.jvp(along, (point[position],), (jnp.ones_like(point[position]),))[1]
    return slope


def _derivative(function: Formula, *point: Array, orders: Sequence[int]) -> Array:
    """Of a pointwise function, so many times by each argument."""
    for position, order in enumerate(orders):
        for _ in range(order):
            function = functools.partial(_partial, function, position)
    return function(*jnp.broadcast_arrays(*point))


def _of_any_order(function: Formula) -> Formula:
    return lambda x, order: _derivative(function, x, orders=[order])


def _series(x: Array, coefficients: Sequence[float]) -> Array:
    return jnp.polyval(jnp.asarray(coefficients[::-1]), x)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == jnp.floor(x))


def _gamma_sign(x: Array) -> Array:
    return jnp.where(_is_pole(x), 1, js.gammasgn(x))


def _gammaln(x: Array) -> Array:
    """JAX's is not zero at 2. The densities take its slope, which must stay as it is."""
    found = js.gammaln(x)
    return found - jax.lax.stop_gradient(jnp.where(x == 2, found, 0))


def _polygamma(x: Array, order: int) -> Array:
    if not order:
        return jnp.where(x == 0, -1 / x, js.digamma(x))
    found = jax.lax.polygamma(float(order), jnp.where(x > 0, x, 1 - x))
    wave = _derivative(lambda x: math.pi / jnp.tan(math.pi * x), x - jnp.rint(x), orders=[order])
    return jnp.where(x > 0, found, (-1) ** order * found - wave)


def _log_poch(x: Array, step: Array) -> Array:
    """``gammaln(x + step) - gammaln(x)``, whose terms cancel when x is large."""
    end = x + step
    rest = _series(end**-2, _STIRLING) / end - _series(x**-2, _STIRLING) / x
    stirling = (x - 0.5) * formulas.log1p(step / x) + step * (jnp.log(end) - 1) + rest
    is_large = (jnp.minimum(x, end) >= _LARGE) & jnp.isfinite(end)
    return jnp.where(is_large, stirling, _gammaln(end) - _gammaln(x))


def _log_poch_derivative(x: Array, step: Array, orders: Sequence[int]) -> Array:
    order = sum(orders) - 1
    if orders[1]:
        return _polygamma(x + step, order)
    # Over a short step the difference cancels, so integrate its slope instead.
    nodes, weights = np.polynomial.legendre.leggauss(6)
    slopes = _polygamma(x[..., None] + step[..., None] * ((nodes + 1) / 2), order + 1)
    difference = _polygamma(x + step, order) - _polygamma(x, order)
    return jnp.where(abs(step) < x / 8, step * (slopes @ (weights / 2)), difference)


def _whole_if(x: Array, y: Array, found: Array) -> Array:
    """What counts something must not come out just under an integer."""
    return jnp.where((x == jnp.floor(x)) & (y == jnp.floor(y)) & (y >= 0), jnp.rint(found), found)


def _poch(x: Array, y: Array) -> Array:
    is_reflected = _is_pole(x) & _is_pole(x + y)
    start = jnp.where(is_reflected, 1 - x - y, x)
    sign = jnp.where(is_reflected, 1 - 2 * (y % 2), _gamma_sign(x) * _gamma_sign(x + y))
    return jnp.where(y == 0, 1, _whole_if(x, y, sign * jnp.exp(_log_poch(start, y))))


def _gamma(x: Array) -> Array:
    factorials = jnp.asarray([float(math.factorial(n)) for n in range(171)])
    is_listed = (x == jnp.floor(x)) & (x >= 1) & (x <= len(factorials))
    return jnp.where(is_listed, factorials[jnp.where(is_listed, x - 1, 0).astype(int)], js.gamma(x))


def _betaln(a: Array, b: Array) -> Array:
    small, large = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return _gammaln(small) - _log_poch(large, small)


def _beta(a: Array, b: Array) -> Array:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * jnp.exp(_betaln(a, b))


def _binom(n: Array, k: Array) -> Array:
    return _whole_if(n, k, 1 / (n + 1) / _beta(1 + n - k, 1 + k))


def _gamma_density(a: Array, x: Array) -> Array:
    return jnp.exp(js.xlogy(a - 1, x) - x - _gammaln(a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return jnp.exp(js.xlogy(a - 1, x) + js.xlog1py(b - 1, -x) - _betaln(a, b))


def _tail(x: Array, sign: int) -> Array:
    """The asymptotic series of ``2 * dawsn(x)``, or with a sign of -1 ``sqrt(pi) * erfcx(x)``."""
    return (
        _series(sign / (2 * x * x), [float(math.prod(range(1, 2 * n, 2))) for n in range(30)]) / x
    )


def _upwards(x: Array, value: Array, slope: Array, order: int, sign: int) -> Array:
    for n in range(1, order + 1):
        value, slope = slope, sign * 2 * (x * slope + n * value)
    return value


def _erfcx_derivative(x: Array, order: int) -> Array:
    near = _upwards(x, js.erfcx(x), 2 * x * js.erfcx(x) - 2 / _ROOT_PI, order, 1)
    return jnp.where(
        x > _FAR, _derivative(lambda x: _tail(x, -1) / _ROOT_PI, x, orders=[order]), near
    )


def _dawsn_derivative(x: Array, order: int) -> Array:
    near = _upwards(x, js.dawsn(x), 1 - 2 * x * js.dawsn(x), order, -1)
    return jnp.where(abs(x) > _FAR, _derivative(lambda x: _tail(x, 1) / 2, x, orders=[order]), near)


def _log_ndtr_derivative(x: Array, order: int) -> Array:
    def near(x: Array) -> Array:
        return jnp.where(x > 0, jnp.log1p(-js.ndtr(-x)), jnp.log(js.ndtr(x)))

    def far(x: Array) -> Array:
        return jnp.log(_tail(-x / math.sqrt(2), -1) / (2 * _ROOT_PI)) - x * x / 2

    left, right = (_derivative(form, x, orders=[order]) for form in (far, near))
    return jnp.where(x < -_FAR * math.sqrt(2), left, right)


def _log_ratio(x: Array, y: Array) -> Array:
    found = jnp.copysign(formulas.log1p(abs(x - y) / jnp.minimum(x, y)), x - y)
    return jnp.where(jnp.isfinite(found) & (x > 0) & (y > 0), found, jnp.log(x) - jnp.log(y))


def _rel_entr(x: Array, y: Array) -> Array:
    outside = jnp.where(jnp.isnan(x) | jnp.isnan(y), jnp.nan, jnp.inf)
    return jnp.select([(x > 0) & (y > 0), (x == 0) & (y >= 0)], [x * _log_ratio(x, y), 0], outside)


def _exprel(x: Array) -> Array:
    near = _series(x, [1 / math.factorial(n + 1) for n in range(24)])
    return jnp.where(abs(x) < 1, near, jnp.where(x < 0, jnp.exp(x) - 1, jnp.expm1(x)) / x)


def _expi(x: Array) -> Array:
    """With a fixed number of terms. JAX's own can loop without end."""
    terms = [1 / (n * math.factorial(n)) for n in range(1, 130)]
    near = np.euler_gamma + jnp.log(abs(x)) + x * _series(x, terms)
    half = jnp.exp(x / 2)
    right = half / x * _series(1 / x, [float(math.factorial(n)) for n in range(40)]) * half

    def deeper(step: Array, rest: Array) -> Array:  # the continued fraction, from its far end
        n = 100 - step
        return n * n / (2 * n + 1 - x - rest)

    left = -jnp.exp(x) / (1 - x - jax.lax.fori_loop(0, 100, deeper, jnp.zeros_like(x)))
    return jnp.select([x < -1, x < 45, x == jnp.inf], [left, near, x], right)


def _boxcox(logarithm: Array, power: Array) -> Array:
    product = logarithm * power
    found = jnp.where(
        abs(product) < 1, logarithm * _exprel(product), (jnp.exp(product) - 1) / power
    )
    return jnp.where(jnp.isinf(logarithm) & (power == 0), logarithm, found)


def _sinc(x: Array) -> Array:
    angle = math.pi * x
    near = _series(-angle * angle, [1 / math.factorial(2 * n + 1) for n in range(14)])
    return jnp.where(abs(angle) < 1, near, jnp.sin(angle) / angle)


def _i0(x: Array, order: int) -> Array:
    """It is the mean of ``cosh(x cos(t))``, whose derivatives do not cancel near zero."""
    if order < 2:
        return js.i1(x) if order else js.i0(x)
    cosines = np.cos((np.arange(64 + order) + 0.5) * (math.pi / 2 / (64 + order)))
    hyperbolic = jnp.sinh if order % 2 else jnp.cosh
    return jnp.mean(cosines**order * hyperbolic(cosines * x[..., None]), -1)


def _iv_derivative(v: Array, x: Array, orders: Sequence[int]) -> Array:
    """Only for a ``v`` of 0 or 1, as is the next."""
    return jnp.where(v == 0, _i0(x, orders[0]), _i0(x, orders[0] + 1))


def _ive_derivative(v: Array, x: Array, orders: Sequence[int]) -> Array:
    zeroth, first = (_derivative(f, x, orders=orders) for f in (js.i0e, js.i1e))
    return jnp.where(v == 0, zeroth, first)


def _huber(limit: Array, x: Array) -> Array:
    found = jnp.where(abs(x) <= limit, x * x / 2, limit * (abs(x) - limit / 2))
    return jnp.where(limit < 0, jnp.inf, found)


def _pseudo_huber(limit: Array, x: Array) -> Array:
    found = limit * x * (x / (jnp.sqrt(limit * limit + x * x) + limit))
    return jnp.select([limit < 0, limit == 0], [jnp.inf, 0], found)


_AS_IN_JAX = "erfc erfinv ndtr ndtri gammasgn logit entr xlogy xlog1py i1 i0e i1e"
_NEW_IN_JAX = "erfcx", "dawsn", "owens_t"

FUNCTIONS: dict[str, Formula] = {
    **{name: getattr(js, name) for name in _AS_IN_JAX.split()},
    **{name: getattr(js, name) for name in _NEW_IN_JAX if hasattr(js, name)},
    "erfcinv": lambda x: -js.ndtri(x / 2) / math.sqrt(2),
    "erfcx_derivative": _erfcx_derivative,
    "dawsn_derivative": _dawsn_derivative,
    "log_ndtr": functools.partial(_log_ndtr_derivative, order=0),
    "log_ndtr_derivative": _log_ndtr_derivative,
    "gamma": _gamma,
    "rgamma": lambda x: jnp.where(_is_pole(x), 0, 1 / _gamma(x)),
    "gammaln": _gammaln,
    "loggamma": lambda x: jnp.where(x < 0, jnp.nan, _gammaln(x)),
    "psi": functools.partial(_polygamma, order=0),
    "psi_derivative": _polygamma,
    "zeta": lambda x, q: jnp.where(q > 0, js.zeta(x, q), jnp.nan),  # JAX's is wrong for q < -10
    "betaln": _betaln,
    "beta": _beta,
    "binom": _binom,
    "poch": _poch,
    "log_poch_derivative": _log_poch_derivative,
    "gammainc": js.gammainc,
    "gammaincc": js.gammaincc,
    "gammainc_derivative": lambda a, x, orders: jax.lax.igamma_grad_a(*jnp.broadcast_arrays(a, x)),
    "gammainc_density": functools.partial(_derivative, _gamma_density),
    "betainc": js.betainc,
    "betaincc": lambda a, b, x: js.betainc(b, a, 1 - x),
    "betainc_density": functools.partial(_derivative, _beta_density),
    "log_expit": lambda x: -jnp.logaddexp(0, -x),
    "log_ratio": _log_ratio,
    "weighted_quotient": lambda x, y: jnp.where(x == 0, x, x / y),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "exp1": lambda x: jnp.where(x < 0, jnp.nan, -_expi(-x)),
    "expi": _expi,
    "exprel": _exprel,
    "exprel_derivative": _of_any_order(_exprel),
    "boxcox": lambda x, power: _boxcox(jnp.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(formulas.log1p(x), power),
    "boxcox_derivative": functools.partial(_derivative, _boxcox),
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "pseudo_huber_derivative": functools.partial(_derivative, _pseudo_huber),
    "scipy_expm1": jnp.expm1,
    "scipy_log1p": formulas.log1p,
    "scipy_cbrt": jnp.cbrt,
    "sinc": _of_any_order(_sinc),
    "i0": _i0,
    "scipy_i0": js.i0,
    "iv_derivative": _iv_derivative,
    "ive_derivative": _ive_derivative,
}
OF_COMPLEX: dict[str, Formula] = {
    name: getattr(js, name) for name in ("wofz", "gamma", "loggamma") if hasattr(js, name)
}
