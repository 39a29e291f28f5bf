"""NumPy's pointwise ufuncs as ops, each with its partial derivatives."""

import math
import operator

import numpy as np

from functrans._core.dispatch import Op, Tensor
from functrans._core.spec import Value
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
for _ufunc in (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.bitwise_count),
    *(np.left_shift, np.right_shift, np.gcd, np.lcm),
    *(np.isinf, np.isfinite, np.signbit, np.spacing, np.floor, np.ceil),
):
    pointwise(_ufunc)
isnan = pointwise(np.isnan)
rint = pointwise(np.rint)
trunc = pointwise(np.trunc)
floor_divide = pointwise(np.floor_divide)
exponent = elementwise("exponent", lambda x: np.frexp(x)[1], lambda dtype: np.dtype(np.intc))


def _subtract_kernel(x: Value, y: Value) -> Value:
    """NumPy is slow to broadcast over a short last axis, as in differences between points."""
    if type(x) is np.ndarray and x.shape != y.shape and x.ndim > 1 and x.size * y.size > _MANY:
        shape = np.broadcast_shapes(x.shape, y.shape)
        if y.shape and 1 < shape[-1] <= 4:
            out, (x, y) = np.empty(shape, x.dtype), np.broadcast_arrays(x, y)
            for column in range(shape[-1]):
                np.subtract(x[..., column], y[..., column], out=out[..., column])
            return out
    return x - y


# Arithmetic. On NumPy scalars an operator is ten times as fast as its ufunc.
add = pointwise(np.add, SAME, SAME, kernel=operator.add)
subtract = pointwise(np.subtract, SAME, NEGATED, kernel=_subtract_kernel)
multiply = pointwise(np.multiply, lambda y: y, lambda x: x, kernel=operator.mul)
divide = pointwise(np.divide, lambda y: 1 / y, lambda out, y: -out / y, kernel=operator.truediv)
pointwise(np.negative, NEGATED)
pointwise(np.positive, SAME)
pointwise(np.conjugate, explicit(lambda seed: conj(seed)))
pointwise(np.reciprocal, lambda out: -out * out)
square = pointwise(np.square, lambda x: 2 * x)
remainder = pointwise(np.remainder, SAME, lambda x, y: -floor_divide(x, y))
pointwise(np.fmod, SAME, lambda out, x, y: -rint((x - out) / y))
fraction = elementwise("fraction", lambda x: np.modf(x)[0], lambda dtype: dtype, SAME)
nextafter = pointwise(np.nextafter, SAME, None)
pointwise(np.heaviside, None, lambda x: convert(equal(x, 0), x.dtype))
ldexp: Op = pointwise(np.ldexp, explicit(lambda seed, y: ldexp(seed, y)), None)


# Powers, exponentials and logarithms.
def _power_by_base(x: Value, y: Value) -> Value:
    # The zero rule keeps x**0 constant at x = 0, where x**-1 is infinite.
    return times(y, power(x, y - 1))


def _power_by_exponent(out: Value, x: Value, y: Value) -> Value:
    partial = times(out, log(x))
    if is_complex(x) or (not isinstance(x, Tensor) and x.all()):
        return partial
    # At x = 0, log(x) acts like minus the least negative power of x: every derivative has the
    # same limit. Written as one power, none of them multiplies zero by infinity.
    return where(equal(x, 0), -power(x, nextafter(y, constant(-math.inf, y))), partial)


power: Op = pointwise(np.power, _power_by_base, _power_by_exponent)
power.raises = lambda x, y: y.dtype.kind == "i"  # a negative power of an integer
pointwise(np.float_power, _power_by_base, _power_by_exponent)
sqrt = pointwise(np.sqrt, lambda out: 0.5 / out)
pointwise(np.cbrt, lambda out: 1 / (3 * out * out))
exp: Op = pointwise(np.exp, lambda out: out)
exp2: Op = pointwise(np.exp2, lambda out: LN2 * out)
pointwise(np.expm1, lambda x: exp(x))
log = pointwise(np.log, lambda x: 1 / x)
pointwise(np.log2, lambda x: 1 / (LN2 * x))
pointwise(np.log10, lambda x: 1 / (LN10 * x))
pointwise(np.log1p, lambda x: 1 / (1 + x))


def _log_share(x: Value, out: Value) -> Value:
    """``x - out``, which is zero where both are the same infinity."""
    return where(equal(x, out) & (absolute(x) > np.finfo(x.dtype).max), 0, x - out)


pointwise(
    np.logaddexp, lambda out, x: exp(_log_share(x, out)), lambda out, y: exp(_log_share(y, out))
)
pointwise(
    np.logaddexp2, lambda out, x: exp2(_log_share(x, out)), lambda out, y: exp2(_log_share(y, out))
)

# Trigonometry. The inverses are written so as to keep NumPy's side of each branch cut.
sin: Op = pointwise(np.sin, lambda x: cos(x))
cos: Op = pointwise(np.cos, lambda x: -sin(x))
pointwise(np.tan, lambda out: 1 + out * out)
sinh: Op = pointwise(np.sinh, lambda x: cosh(x))
cosh: Op = pointwise(np.cosh, lambda x: sinh(x))
pointwise(np.tanh, lambda out: 1 - out * out)
pointwise(np.arcsin, lambda x: 1 / sqrt((1 - x) * (1 + x)))
pointwise(np.arccos, lambda x: -1 / sqrt((1 - x) * (1 + x)))
pointwise(np.arctan, lambda x: 1 / (1 + x * x))
pointwise(np.arcsinh, lambda out: 1 / cosh(out))
pointwise(np.arccosh, lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
pointwise(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)))
hypot: Op = pointwise(np.hypot, lambda out, x: x / out, lambda out, y: y / out)
pointwise(
    np.arctan2,
    lambda x, y: _over_square(y, hypot(x, y)),
    lambda x, y: _over_square(-x, hypot(x, y)),
)
for _ufunc in (np.deg2rad, np.radians):
    pointwise(_ufunc, explicit(lambda seed: seed * (math.pi / 180)))
for _ufunc in (np.rad2deg, np.degrees):
    pointwise(_ufunc, explicit(lambda seed: seed * (180 / math.pi)))


def _over_square(x: Value, length: Value) -> Value:
    return x / length / length  # length**2 could overflow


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
