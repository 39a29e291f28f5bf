"""Complex exponentials, logarithms and powers in real terms.

Each is accurate relative to the magnitude of its result, overflows only if that does, and has the
special values of the C standard, as NumPy's has.
"""

import math

import numpy as np

from functrans._compile.native.complexes.arithmetic import (
    Formula,
    divide,
    is_infinite,
    is_zero,
    multiply,
    scaled,
    squared_magnitude,
)
from functrans._compile.native.complexes.reals import Complex, Real, choose, where

_PRODUCTS_BELOW = 100  # NumPy multiplies out a whole exponent that is smaller than this


def _largest_exponent(x: Real) -> int:
    return int(math.log(np.finfo(x.dtype).max)) - 1


def _within_range(x: Real) -> tuple[Real, Real]:
    """Whether ``exp(x)`` may overflow, and ``x``, or in that case a quarter of it.

    A tiny sine can bring the product back into range, so the other three quarters come after it.
    """
    limit = _largest_exponent(x)
    is_large = x > limit
    return is_large, where(is_large, (x * 0.25).apply("minimum", limit), x)


def _grown(z: Complex, is_large: Real, quarter: Real) -> Complex:
    rest = where(is_large, quarter, 1)
    return Complex(z.re * rest * rest * rest, z.im * rest * rest * rest)


def _turn(angle: Real) -> Complex:
    return Complex(angle.apply("cos"), angle.apply("sin"))


def _is_lost(z: Complex) -> Real:
    """Whether an exponential is zero or infinite, in no known direction."""
    return z.re.apply("isinf") & ~z.im.apply("isfinite")


def _exp(z: Complex) -> Complex:
    (is_large, x), (cos, sin) = _within_range(z.re), _turn(z.im)
    size = x.apply("exp")
    re, im = _grown(Complex(size * cos, size * sin), is_large, size)
    vanished = Complex(x.like(0), x.like(0).apply("copysign", z.im))
    limit = choose(is_large, Complex(z.re, x.like(math.nan)), vanished)
    return choose(_is_lost(z), limit, Complex(re, where(z.im.equals(0), z.im, im)))


def _hyperbolas(size: Real) -> tuple[Real, Real, Real]:
    """``cosh``, ``sinh`` and ``exp`` of what is not negative, by a function with vector code."""
    excess = size.apply("expm1")
    grown = excess + 1
    return (grown + 1 / grown) * 0.5, (excess + excess / grown) * 0.5, grown


def _hyperbolic(z: Complex, is_odd: bool) -> Complex:
    """``sinh`` or ``cosh``, but for the special values."""
    (is_large, size), (cos, sin) = _within_range(abs(z.re)), _turn(z.im)
    even, odd, grown = _hyperbolas(size)
    odd = odd.apply("copysign", z.re)
    across, up = (odd, even) if is_odd else (even, odd)
    return _grown(Complex(across * cos, up * sin), is_large, grown)


def _sinh(z: Complex) -> Complex:
    re, im = _hyperbolic(z, is_odd=True)
    re = where(z.re.equals(0) & ~z.im.apply("isfinite"), z.re, re)
    return Complex(where(_is_lost(z), math.inf, re), where(z.im.equals(0), z.im, im))


def _cosh(z: Complex) -> Complex:
    re, im = _hyperbolic(z, is_odd=False)
    im = where(im.apply("isnan"), where(z.im.equals(0), z.im, where(z.re.equals(0), 0, im)), im)
    return Complex(where(_is_lost(z), math.inf, re), im)


def _tanh(z: Complex) -> Complex:
    size, (cos, sin) = abs(z.re), _turn(z.im)
    even, odd, _ = _hyperbolas(size)
    divisor = odd * odd + cos * cos
    near = Complex(odd * even / divisor, sin * cos / divisor)
    far = Complex(size.like(1), sin * cos * 4 * (size * -2).apply("exp"))
    is_far = (size > _largest_exponent(size) // 2) & z.im.apply("isfinite")
    limit = Complex(size.like(1), size.like(0).apply("copysign", z.im))
    re, im = choose(_is_lost(z), limit, choose(is_far, far, near))
    re = where(size.equals(0), size, re).apply("copysign", z.re)
    return Complex(re, where(z.im.equals(0), z.im, im))


def _tanh_slope(z: Complex, tanh: Complex) -> Complex:
    limit = math.log(np.finfo(z.re.dtype).max) - 1  # as in the op's kernel
    x = z.re.apply("minimum", limit).apply("maximum", -limit)
    inverse = divide(z.like(1), _cosh(Complex(x, z.im)))
    return multiply(inverse, inverse)


def _log(z: Complex) -> Complex:
    near = scaled(z)
    square, shift = squared_magnitude(near.z), math.log(near.factor)
    x, y = abs(z.re), abs(z.im)
    larger, smaller = choose(x > y, Complex(x, y), Complex(y, x))
    # Close to the unit circle, the rounding of the square would be all that is left of it.
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    far = square.apply("log") * 0.5 + near.by_size(shift, -shift, 0)
    re = where(abs(excess) < 0.5, excess.apply("log1p") * 0.5, far)
    return Complex(re, z.im.apply("arctan2", z.re))


def _log_in_base(base: float) -> Formula:
    return lambda z: Complex(*(part * (1 / math.log(base)) for part in _log(z)))


def _product_keeping_infinity(z: Complex, w: Complex) -> Complex:
    """C's product, in which an infinite term gives an infinity where NumPy's has only NaN."""

    def direction(factor: Complex) -> Complex:
        units = (where(x.apply("isinf"), x.apply("sign"), 0) for x in factor)
        numbers = (where(x.apply("isnan"), 0, x) for x in factor)
        return choose(is_infinite(factor), Complex(*units), Complex(*numbers))

    plain, (re, im) = multiply(z, w), multiply(direction(z), direction(w))
    overflows = is_infinite(Complex(z.re * w.re, z.re * w.im))
    overflows |= is_infinite(Complex(z.im * w.re, z.im * w.im))
    is_lost = plain.re.apply("isnan") & plain.im.apply("isnan") & overflows
    return choose(is_lost, Complex(re * math.inf, im * math.inf), plain)


def _whole_power(z: Complex, exponent: Real) -> Complex:
    """By repeated squaring. Like NumPy, it starts from one for all but the first three powers."""
    square = multiply(z, z)
    product, factor, rest = z.like(1), z, abs(exponent)
    for _ in range(_PRODUCTS_BELOW.bit_length()):
        half = (rest * 0.5).apply("floor")
        product = choose(rest > half + half, multiply(product, factor), product)
        if half.equals(0).is_always(True):
            break
        factor, rest = multiply(factor, factor), half
    if not (exponent < 0).is_always(False):
        product = choose(exponent < 0, divide(z.like(1), product), product)
    for n, power in enumerate((z, square, multiply(z, square)), 1):
        product = choose(exponent.equals(n), power, product)
    return product


def _power(z: Complex, w: Complex) -> Complex:
    is_whole = w.im.equals(0) & w.re.apply("floor").equals(w.re) & (abs(w.re) < _PRODUCTS_BELOW)
    power = _whole_power(z, w.re)
    if not is_whole.is_always(True):
        power = choose(is_whole, power, _exp(_product_keeping_infinity(w, _log(z))))
    of_zero = choose(w.re > 0, z.like(0), z.like(complex(math.nan, math.nan)))
    return choose(is_zero(w), z.like(1), choose(is_zero(z), of_zero, power))


FORMULAS: dict[str, Formula] = {
    "exp": _exp,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "tanh_slope": _tanh_slope,
    "sin": lambda z: _sinh(z.swapped()).swapped(),
    "cos": lambda z: _cosh(Complex(-z.im, z.re)),
    "tan": lambda z: _tanh(z.swapped()).swapped(),
    "log": _log,
    "log2": _log_in_base(2),
    "log10": _log_in_base(10),
    "power": _power,
}
