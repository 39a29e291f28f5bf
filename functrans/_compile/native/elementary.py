"""Transcendental functions as plain arithmetic, so that loops can run them on whole vectors.

Each reduces its argument to a short interval, and sums a Taylor series or a fitted polynomial
there. It gives the value, and any condition under which the C library must be asked instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction

import numpy as np

from functrans._compile.native.coefficients import ERF_EXPONENT, ERFC_FACTOR
from functrans._compile.native.expressions import (
    Expr,
    binary,
    compare,
    constant,
    conversion,
    number,
    select,
)
from functrans._compile.native.pointwise import convert, erfc, intrinsic, magnitude
from functrans._core.spec import DType

Approximation = tuple[Expr, Expr | None]

_LN2 = Fraction(Context(prec=60).ln(2))
_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
_ROOT_OF_A_HALF = Fraction(Context(prec=60).sqrt(2)) / 2
_DOUBLE = np.dtype(np.float64)
_LARGEST_ANGLE = 2.0**20  # its count of quarter turns times a 32-bit part is exact


def _parts(value: Fraction, bits: int, count: int) -> list[float]:
    """A constant as a sum. All terms but the last are so short that their multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value %= unit
    return [*parts, float(value)]


def _fused(x: Expr, y: Expr | float, z: Expr | float) -> Expr:
    """``x * y + z``, with one rounding where the processor can."""
    others = (a if isinstance(a, Expr) else number(a, x.dtype) for a in (y, z))
    return intrinsic("fmuladd", x, *others)


def _series(x: Expr, coefficient: Callable[[int], float], reach: float) -> Expr:
    """The power series, with as many terms as matter while ``abs(x)`` is at most ``reach``."""
    negligible = float(np.finfo(x.dtype).eps) / 2
    count = next(n for n in range(99) if abs(coefficient(n)) * reach ** (n + 1) < negligible / 8)
    return _polynomial(x, [coefficient(n) for n in range(count)])


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Odd and even terms are summed apart, which halves the chain of dependent instructions."""
    square = x * x
    even, odd = (
        functools.reduce(lambda so_far, c: _fused(so_far, square, c), rest, number(last, x.dtype))
        for last, *rest in (coefficients[::2][::-1], coefficients[1::2][::-1])
    )
    return _fused(odd, x, even)


def _bits(x: Expr) -> Expr:
    return conversion("bitcast", x, np.dtype(f"u{x.dtype.itemsize}"))


def _pattern(value: float, dtype: DType) -> Expr:
    return constant(dtype.type(value).view(f"u{dtype.itemsize}"))


def _shifted(instruction: str, bits: Expr, places: int) -> Expr:
    return binary(instruction, bits, number(places, bits.dtype))


def _rounder(dtype: DType) -> float:
    """Adding this rounds a number to an integer, which then lies in the lowest bits."""
    return 1.5 * 2.0 ** np.finfo(dtype).nmant


def _nearest_multiple(x: Expr, unit: float) -> Expr:
    return _fused(x, 1 / unit, _rounder(x.dtype)) - number(_rounder(x.dtype), x.dtype)


def _power_of_two(whole: Expr) -> Expr:
    facts = np.finfo(whole.dtype)
    biased = whole + number(_rounder(whole.dtype) + facts.maxexp - 1, whole.dtype)
    return conversion("bitcast", _shifted("shl", _bits(biased), facts.nmant), whole.dtype)


def _clipped(x: Expr, low: float, high: float) -> Expr:
    x = select(compare("lt", x, low), number(low, x.dtype), x)
    return select(compare("gt", x, high), number(high, x.dtype), x)


def _ln2_parts(dtype: DType) -> list[float]:
    return _parts(_LN2, np.finfo(dtype).nmant - 11, 2)


def _exponential(x: Expr, correction: Expr | None = None) -> tuple[Expr, Expr]:
    """``k`` and ``p`` such that ``exp(x + correction)`` is ``2**k * (1 + p)``."""
    doublings, rest = _nearest_multiple(x + correction if correction else x, math.log(2)), x
    for part in _ln2_parts(x.dtype):
        rest = _fused(doublings, -part, rest)
    rest = rest + correction if correction else rest
    curve = _series(rest, lambda n: 1 / math.factorial(n + 2), math.log(2) / 2)
    return doublings, _fused(rest * rest, curve, rest)


def _doubled(x: Expr, doublings: Expr) -> Expr:
    half = _nearest_multiple(doublings, 2)  # two factors, as one could be out of range
    return x * _power_of_two(half) * _power_of_two(doublings - half)


def _exp(x: Expr) -> Approximation:
    limit = 1.5 * math.log(np.finfo(x.dtype).max)  # far past both overflow and underflow
    doublings, excess = _exponential(_clipped(x, -limit, limit))
    return _doubled(excess + number(1, x.dtype), doublings), None


def _moderate_expm1(x: Expr) -> Expr:
    doublings, excess = _exponential(x)
    scale = _power_of_two(doublings)
    return _fused(excess, scale, scale - number(1, x.dtype))


def _with_signed_zero(x: Expr, value: Expr) -> Expr:
    return select(compare("eq", x, 0), x, value)


def _expm1(x: Expr) -> Approximation:
    limit = math.log(np.finfo(x.dtype).max) - 1
    return _with_signed_zero(x, _moderate_expm1(_clipped(x, -50, limit))), compare("gt", x, limit)


def _size_up_to(x: Expr, limit: float) -> Expr:
    size = magnitude(x)
    return select(compare("gt", size, limit), number(limit, x.dtype), size)


def _tanh(x: Expr) -> Approximation:
    size = _size_up_to(x, 20)  # it rounds to 1 from here
    grown = _moderate_expm1(size + size)
    return intrinsic("copysign", grown / (grown + number(2, x.dtype)), x), None


def _log(x: Expr, correction: Expr | None = None) -> Approximation:
    dtype, facts = x.dtype, np.finfo(x.dtype)
    lowest, unit = _pattern(math.sqrt(0.5), dtype), 2.0**facts.nmant
    # With this added, the exponent steps up at the square root of two, rather than at two.
    bits = _bits(x) + (_pattern(1, dtype) - lowest)
    biased = conversion(
        "bitcast", _shifted("lshr", bits, facts.nmant) | _pattern(unit, dtype), dtype
    )
    doublings = biased - number(unit + facts.maxexp - 1, dtype)
    mantissa = conversion("bitcast", (bits & number(int(unit) - 1, bits.dtype)) + lowest, dtype)
    excess = mantissa - number(1, dtype)
    ratio = excess / (excess + number(2, dtype))  # the logarithm is twice its arctanh
    square = ratio * ratio
    tail = square * _series(square, lambda n: 2 / (2 * n + 3), (3 - 2 * math.sqrt(2)) ** 2)
    high, low = _ln2_parts(dtype)
    small = _fused(ratio, tail - excess, _fused(doublings, low, correction or 0))
    is_normal = compare("ge", x, facts.tiny) & compare("lt", x, math.inf)
    return _fused(doublings, high, excess + small), ~is_normal


def _log1p(x: Expr) -> Approximation:
    one = number(1, x.dtype)
    rounded = x + one
    value, is_unusual = _log(rounded, (x - (rounded - one)) / rounded)
    return _with_signed_zero(x, value), is_unusual


def _sine(x: Expr, quarter_turns: int) -> Approximation:
    rest = convert(x, _DOUBLE)
    turns = _nearest_multiple(rest, math.pi / 2)
    for part in _parts(_HALF_PI, 32, 4):
        rest = _fused(turns, -part, rest)
    square, reach = rest * rest, (math.pi / 4) ** 2
    odd, even = (
        _series(square, lambda n, k=k: (-1) ** (n + 1) / math.factorial(2 * n + k), reach)  # type: ignore[misc]
        for k in (3, 2)
    )
    quadrant = _bits(turns + number(_rounder(_DOUBLE) + quarter_turns, _DOUBLE))
    is_odd = compare("ne", quadrant & number(1, quadrant.dtype), 0)
    value = select(is_odd, _fused(square, even, 1), _fused(square * rest, odd, rest))
    sign = _shifted("shl", quadrant, 62) & _pattern(-0.0, _DOUBLE)
    value = convert(conversion("bitcast", _bits(value) ^ sign, _DOUBLE), x.dtype)
    is_moderate = compare("lt", magnitude(x), _LARGEST_ANGLE)
    return value if quarter_turns else _with_signed_zero(x, value), ~is_moderate


def _erf(x: Expr) -> Approximation:
    size = _size_up_to(x, 6 if x.dtype == _DOUBLE else 4)  # it rounds to 1 from here
    exponent = _fused(size, _polynomial(size, ERF_EXPONENT[x.dtype.itemsize]), size)
    return intrinsic("copysign", _moderate_expm1(-exponent), x), None


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """Two terms, of which the first has so few bits that a product of two such is exact."""
    bits = _bits(x)
    dropped = number(2 ** (np.finfo(x.dtype).nmant // 2 + 1) - 1, bits.dtype)
    high = conversion("bitcast", bits & ~dropped, x.dtype)
    return high, x - high


def _erfc(x: Expr) -> Approximation:
    size = _size_up_to(x, 28 if x.dtype == _DOUBLE else 11)  # it rounds to 0 from here
    high, low = _halves(size)  # `exp` would magnify the rounding of a square a thousand times
    doublings, excess = _exponential(-high * high, -low * (size + high))
    mapped = size / (size + number(4, x.dtype)) - number(0.5, x.dtype)
    factor = _polynomial(mapped, ERFC_FACTOR[x.dtype.itemsize])
    product = _fused(factor, excess, factor + excess) + number(1, x.dtype)
    tail = _doubled(product / _fused(size, 2, 1), doublings)
    return select(compare("lt", x, 0), number(2, x.dtype) - tail, tail), None


def normal_cdf(x: Expr) -> Expr:
    """``erfc(z) / 2`` at ``z = -x / sqrt(2)``, corrected for what the rounding of z does to it."""
    x = _clipped(x, -40, 40)
    root_high, root_low = _parts(_ROOT_OF_A_HALF, np.finfo(x.dtype).nmant // 2, 2)
    z, (high, low) = x * number(-math.sqrt(0.5), x.dtype), _halves(x)
    surplus = _fused(x, root_low, _fused(low, root_high, _fused(high, root_high, z)))
    # Where it matters, `erfc` falls at a relative rate of little more than 2 z.
    half_rate = select(compare("gt", z, 0), z, number(0, x.dtype))
    return erfc(z) * _fused(surplus, half_rate, 0.5)


# By the name that the C library gives each in double precision.
APPROXIMATIONS: dict[str, Callable[[Expr], Approximation]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "erfc": _erfc,
    "log": _log,
    "log1p": _log1p,
    "sin": functools.partial(_sine, quarter_turns=0),
    "cos": functools.partial(_sine, quarter_turns=1),
}
