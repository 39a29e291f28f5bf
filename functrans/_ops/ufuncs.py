"""NumPy's pointwise ufuncs as ops, each with its partial derivatives."""

import math
import operator
from collections.abc import Callable
from typing import Unpack

import numpy as np

from functrans._core.dispatch import Declared, Op, Tensor
from functrans._core.spec import NDArray, Value, common_shape, is_inexact
from functrans._ops import slopes
from functrans._ops.conditions import (
    any_operand,
    one_dtype,
    real_operand,
)
from functrans._ops.pointwise import (
    NEGATED,
    SAME,
    conj,
    constant,
    convert,
    elementwise,
    equal,
    explicit,
    imag,
    is_complex,
    make_complex,
    pointwise,
    real,
    real_dtype,
    times,
    where,
)

LN2, LN10 = math.log(2), math.log(10)
_MANY = 16_384  # elements

_ufunc: np.ufunc

# Piecewise constant, or without a floating-point result.
for _ufunc, _symbol in (
    *((np.equal, "=="), (np.not_equal, "!="), (np.less, "<"), (np.less_equal, "<=")),
    *((np.greater, ">"), (np.greater_equal, ">="), (np.bitwise_and, "&"), (np.bitwise_or, "|")),
):
    pointwise(_ufunc, symbol=_symbol)
for _ufunc in (
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_xor, np.invert, np.bitwise_count),
    *(np.left_shift, np.right_shift, np.gcd, np.lcm),
    *(np.isfinite, np.spacing, np.floor, np.ceil),
):
    pointwise(_ufunc)
isnan = pointwise(np.isnan)
isinf = pointwise(np.isinf)
signbit = pointwise(np.signbit)
rint = pointwise(np.rint)
trunc = pointwise(np.trunc)
floor_divide = pointwise(np.floor_divide, symbol="//")
exponent = elementwise(
    "exponent", lambda x: np.frexp(x)[1], lambda dtype: np.dtype(np.intc), accepts=real_operand
)


def _subtract_kernel(x: NDArray, y: NDArray) -> NDArray:
    """NumPy is slow to broadcast over a short last axis, as in differences between points."""
    if type(x) is np.ndarray and x.shape != y.shape and x.ndim > 1 and x.size * y.size > _MANY:
        shape = common_shape(x.shape, y.shape)
        if y.shape and 1 < shape[-1] <= 4:
            out, (x, y) = np.empty(shape, x.dtype), np.broadcast_arrays(x, y)
            for column in range(shape[-1]):
                np.subtract(x[..., column], y[..., column], out=out[..., column])
            return out
    return x - y


# Arithmetic. On NumPy scalars an operator is ten times as fast as its ufunc.
add = pointwise(np.add, SAME, SAME, kernel=operator.add, symbol="+")
subtract = pointwise(np.subtract, SAME, NEGATED, kernel=_subtract_kernel, symbol="-")
multiply = pointwise(
    np.multiply, lambda y: y, lambda x: x, kernel=operator.mul, symbol="*", is_product=True
)
divide = pointwise(
    np.divide, lambda y: 1 / y, lambda out, y: -out / y, kernel=operator.truediv, symbol="/"
)
negative = pointwise(np.negative, NEGATED)
pointwise(np.positive, SAME)
pointwise(np.conjugate, explicit(lambda seed: conj(seed)))
pointwise(np.reciprocal, lambda out: -out * out)
square = pointwise(np.square, lambda x: 2 * x)
remainder = pointwise(np.remainder, SAME, lambda x, y: -floor_divide(x, y), symbol="%")
pointwise(np.fmod, SAME, lambda out, x, y: -rint((x - out) / y))
fraction = elementwise(
    "fraction", lambda x: np.modf(x)[0], lambda dtype: dtype, SAME, accepts=real_operand
)
nextafter = pointwise(np.nextafter, SAME, None)
pointwise(np.heaviside, None, lambda x: convert(equal(x, 0), x.dtype))
ldexp: Op = pointwise(np.ldexp, explicit(lambda seed, y: ldexp(seed, y)), None)


def _slope(
    name: str,
    kernel: Callable[..., Value],
    *partials: Callable[..., Value] | None,
    **fields: Unpack[Declared],
) -> Op:
    """Declare one of the kernels in ``slopes`` as an op."""
    return elementwise(name, kernel, lambda *dtypes: dtypes[0], *partials, **fields)


# Powers, exponentials and logarithms.
def _from_above(x: Value) -> Value:
    """Turn -0 into +0, for a real function whose domain ends there with a slope of +inf."""
    return x if is_complex(x) else x + 0.0


def _power_by_base(x: Value, y: Value) -> Value:
    # The zero rule keeps x**0 constant at x = 0, where x**-1 is infinite.
    lower = power(x, y - 1)
    if isinstance(y, Tensor) or np.isinf(y).any():
        y = where(isinf(y) & equal(lower, 0), 0, y)  # a power falls faster than its exponent grows
    return times(y, lower)


def _power_by_exponent(out: Value, x: Value, y: Value) -> Value:
    partial = times(out, log(x))
    if is_complex(x) or (not isinstance(x, Tensor) and x.all() and not np.isinf(x).any()):
        return partial
    # At x = 0, log(x) acts like minus the least negative power of x: every derivative has the
    # same limit. Written as one power, none of them multiplies zero by infinity.
    # At infinity, it acts like the least positive power.
    is_zero = equal(x, 0)
    below, above = (nextafter(y, constant(end, y)) for end in (-math.inf, math.inf))
    limit = power(x, where(is_zero, below, above))
    return where(is_zero, -limit, where(equal(x, math.inf), limit, partial))


power: Op = pointwise(
    np.power,
    _power_by_base,
    _power_by_exponent,
    symbol="**",
    raises=lambda x, y: y.dtype.kind == "i",  # a negative power of an integer
)
pointwise(np.float_power, _power_by_base, _power_by_exponent)
sqrt = pointwise(np.sqrt, lambda out: 0.5 / _from_above(out))
pointwise(np.cbrt, lambda out: square(1 / out) / 3)  # so its own slope at 0 is not inf * 0
exp: Op = pointwise(np.exp, lambda out: out)
exp2: Op = pointwise(np.exp2, lambda out: LN2 * out)
pointwise(np.expm1, lambda x: exp(x))
log = pointwise(np.log, lambda x: 1 / _from_above(x))
pointwise(np.log2, lambda x: (1 / LN2) / _from_above(x))
pointwise(np.log10, lambda x: (1 / LN10) / _from_above(x))
pointwise(np.log1p, lambda x: 1 / (1 + x))


def _lead(x: Value, y: Value) -> Value:
    """``x - y``, which is zero where both are the same infinity."""
    return where(equal(x, y) & isinf(x), 0, x - y)


# `exp(x - out)` would inherit the rounding of `out`, which swamps the difference of large operands.
logistic: Op = _slope(
    "logistic", slopes.of_logaddexp, lambda out, x: out * logistic(-x), accepts=real_operand
)
pointwise(np.logaddexp, lambda x, y: logistic(_lead(x, y)), lambda x, y: logistic(_lead(y, x)))
pointwise(
    np.logaddexp2,
    lambda x, y: logistic(LN2 * _lead(x, y)),
    lambda x, y: logistic(LN2 * _lead(y, x)),
)


# Trigonometry. A complex function takes its slope from its twin, as in tan(z) = tanh(iz) / i.
def _times_i(z: Value) -> Value:
    """Unlike a product with ``1j``, this keeps the signs of zeros, and so the side of a cut."""
    return make_complex(-imag(z), real(z))


def _arccosh_slope(x: Value) -> Value:
    if not is_complex(x):
        return 1 / sqrt(x - 1) / sqrt(x + 1)
    # arccosh is i arccos above the real axis, and -i arccos below it.
    turned = _times_i(arcsin_slope(x))
    return where(signbit(imag(x)), turned, -turned)


# Each product starts with x times the slope, which stays in range when a power of either does not.
# Its second operand is tanh(x), which only saves work, so the whole derivative falls to the first.
tanh_slope = _slope(
    "tanh_slope",
    slopes.of_tanh,
    lambda out, y: -2 * y * out,
    None,
    accepts=lambda x, tanh: one_dtype(x, tanh) and is_inexact(x),
)
arcsin_slope = _slope(
    "arcsin_slope",
    slopes.of_arcsin,
    lambda out, x: x * out * out * out,
    accepts=lambda x: is_inexact(x),
)
arctan_slope = _slope(
    "arctan_slope", slopes.of_arctan, lambda out, x: -2 * times(out, x) * out, accepts=real_operand
)
arctanh_slope = _slope(
    "arctanh_slope",
    slopes.of_arctanh,
    lambda out, x: 2 * (x * out) * out,
    accepts=lambda x: is_inexact(x),
)
hypot_slope: Op = _slope(
    "hypot_slope",
    slopes.of_hypot,
    lambda x, y: (other := hypot_slope(y, x)) / hypot(x, y) * other,
    lambda out, x, y: -hypot_slope(y, x) / hypot(x, y) * out,
    accepts=lambda x, y: one_dtype(x, y) and real_operand(x),
)

sin: Op = pointwise(np.sin, lambda x: cos(x))
cos: Op = pointwise(np.cos, lambda x: -sin(x))
pointwise(
    np.tan,
    lambda out, x: tanh_slope(_times_i(x), _times_i(out)) if is_complex(x) else 1 + out * out,
)
sinh: Op = pointwise(np.sinh, lambda x: cosh(x))
cosh: Op = pointwise(np.cosh, lambda x: sinh(x))
pointwise(np.tanh, lambda out, x: tanh_slope(x, out))
pointwise(np.arcsin, lambda x: arcsin_slope(x))
pointwise(np.arccos, lambda x: -arcsin_slope(x))
pointwise(np.arctan, lambda x: arctanh_slope(_times_i(x)) if is_complex(x) else arctan_slope(x))
pointwise(
    np.arcsinh,
    lambda x: arcsin_slope(_times_i(x)) if is_complex(x) else hypot_slope(constant(1, x), x),
)
pointwise(np.arccosh, _arccosh_slope)
pointwise(np.arctanh, lambda x: arctanh_slope(x))
hypot: Op = pointwise(np.hypot, lambda x, y: hypot_slope(x, y), lambda x, y: hypot_slope(y, x))
pointwise(
    np.arctan2,
    lambda x, y: hypot_slope(y, x) / hypot(x, y),
    lambda x, y: -hypot_slope(x, y) / hypot(x, y),
)
for _ufunc in (np.deg2rad, np.radians):
    pointwise(_ufunc, explicit(lambda seed: seed * (math.pi / 180)))
for _ufunc in (np.rad2deg, np.degrees):
    pointwise(_ufunc, explicit(lambda seed: seed * (180 / math.pi)))


# Magnitude and direction, which are not holomorphic.
def _absolute_push(seed: Value, x: Value) -> Value:
    change = times(seed, conj(sign(x)))
    return real(change) if is_complex(x) else change


def _turn(seed: Value, out: Value, x: Value) -> Value:
    """The derivative of a complex sign, which only turns. It is its own adjoint."""
    angle = times(imag(seed * conj(out)), 1 / absolute(x))
    return make_complex(constant(0, angle), angle) * out


_MAGNITUDE = explicit(_absolute_push, lambda seed, x: times(convert(seed, x.dtype), sign(x)))
absolute = pointwise(np.absolute, _MAGNITUDE)
pointwise(np.fabs, _MAGNITUDE)
squared_magnitude = elementwise(
    "squared_magnitude",
    lambda x: np.square(np.absolute(x)),
    real_dtype,
    explicit(
        lambda seed, x: convert(times(seed, conj(2 * x)), real_dtype(x.dtype)),
        lambda seed, x: times(convert(seed, x.dtype), 2 * x),
    ),
    accepts=any_operand,
)
_TURN = explicit(lambda seed, out, x: _turn(seed, out, x) if is_complex(x) else None)
sign: Op = pointwise(np.sign, _TURN)
copysign: Op = pointwise(np.copysign, lambda x, y: sign(x) * copysign(constant(1, y), y), None)


# Extremes.
def _share(mine: Value, other: Value, out: Value) -> Value:
    """1 for the operand that was chosen, a half each in a tie, and NaN for a NaN result."""
    chosen = convert(equal(mine, out), out.dtype)
    return where(isnan(out), constant(math.nan, out), where(equal(mine, other), 0.5, chosen))


def _chosen(seed: Value, share: Value) -> Value:
    """Like ``where``, an extreme discards the other operand, whatever its tangent holds."""
    return where(equal(share, 0), 0, times(seed, share))


_EXTREME = (
    explicit(lambda seed, out, x, y: _chosen(seed, _share(x, y, out))),
    explicit(lambda seed, out, x, y: _chosen(seed, _share(y, x, out))),
)
maximum = pointwise(np.maximum, *_EXTREME)
minimum = pointwise(np.minimum, *_EXTREME)
pointwise(np.fmax, *_EXTREME)
pointwise(np.fmin, *_EXTREME)
