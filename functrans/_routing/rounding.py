"""Where Python rounds less often than ``+`` and ``*`` would: ``sum``, ``sumprod`` and ``fma``.

Each keeps what its roundings lose, and adds that back at the end. The losses are computed from
values that have no derivative, so the derivative is that of the plain formula.
"""

import functools
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import TypeAlias, cast

import numpy as np

from functrans._array.array import Array, detached
from functrans._array.kinds import WEAK
from functrans._array.operands import require, value_of
from functrans._ops.pointwise import make_complex

Double: TypeAlias = np.float64  # or an Array that stands for one
Pair: TypeAlias = tuple[Double, Double]  # a rounded result, and what the rounding lost

# For each type of total that `sum` compensates, the types of term whose roundings it keeps.
_COMPENSATED: dict[type, tuple[type, ...]] = {}
if sys.version_info >= (3, 14):
    _COMPENSATED = {float: (float, int, bool), complex: (complex, float, np.float64, int, bool)}
elif sys.version_info >= (3, 12):
    _COMPENSATED = {float: (float,)}

_WHOLE = (int, bool)
_NUMBERS = (*_WHOLE, float, complex, np.float64)
_END = object()


def _double(x: object) -> Double:
    return cast(Double, x.astype(float)[()] if type(x) is Array else np.float64(cast(float, x)))


def _choose(condition: np.bool_, x: Double | float, y: Double | float) -> Double:
    return cast(Double, np.where(condition, x, y)[()])


def _two_sum(a: Double, b: Double) -> Pair:
    total = a + b
    return total, _choose(abs(a) >= abs(b), (a - total) + b, (b - total) + a)


def _halves(x: Double) -> Pair:
    """Two numbers of 26 bits that add up to ``x``, so that their products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _two_product(a: Double, b: Double) -> Pair:
    """Dekker's exact product, for factors whose size is near 1."""
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return product, a2 * b2 - (((product - a1 * b1) - a2 * b1) - a1 * b2)


class _Total:
    """Neumaier's running sum, as CPython keeps it."""

    def __init__(self, start: object) -> None:
        self._rounded, self._lost = _double(start), np.float64(0)

    def add(self, term: object, keeps_loss: bool = True) -> None:
        value = _double(term)
        with np.errstate(all="ignore"):
            if keeps_loss:
                self._lost += _two_sum(detached(self._rounded), detached(value))[1]
            self._rounded = self._rounded + value

    def value(self) -> float:
        # Minus zero is the one number whose addition changes nothing, not even a zero's sign.
        counts = np.isfinite(self._lost) & (self._lost != 0)
        with np.errstate(all="ignore"):
            return (self._rounded + _choose(counts, self._lost, -0.0)).item()


def _fits(x: object) -> bool:
    """Whether it is an integer that ``sum`` adds in C."""
    is_traced = type(x) is Array
    return isinstance(x, int) and x.__class__ in _WHOLE and (is_traced or -(2**63) <= x < 2**63)


def _add(total: object, term: object) -> object:
    return total if term is _END else operator.add(total, term)


def _sum_in_stages(terms: Iterator[object], total: object) -> object:
    """CPython adds integers, then floats, then complex numbers, and then anything.

    The first term that does not suit a stage is added with ``+``, and ends that stage for good.
    """
    if total.__class__ is int and _fits(total):
        while _fits(term := next(terms, _END)):
            total = _add(total, term)
        total = _add(total, term)
    if total.__class__ is float:
        real = _Total(total)
        while (term := next(terms, _END)).__class__ in (float, *_WHOLE):
            real.add(term, keeps_loss=term.__class__ in _COMPENSATED[float])
        total = _add(real.value(), term)
    if total.__class__ is complex and complex in _COMPENSATED:
        real, imaginary = _Total(total.real), _Total(total.imag)
        while (term := next(terms, _END)).__class__ in _COMPENSATED[complex]:
            real.add(cast(complex, term).real)
            if term.__class__ is complex:
                imaginary.add(term.imag)
        parts = value_of(real.value()), value_of(imaginary.value())
        total = _add(Array(make_complex(*parts), None, WEAK), term)
    return functools.reduce(operator.add, terms, total)


def python_sum(terms: Iterable[object], start: object) -> object:
    """The built-in ``sum``, which takes a traced float for some other object and just adds it."""
    rest, numbers = iter(terms), list[object]()
    if _COMPENSATED and start.__class__ in _NUMBERS:
        # Only numbers are read ahead: an array must be added before the next can reuse its memory.
        for term in rest:
            numbers.append(term)
            if term.__class__ not in _NUMBERS:
                break
        if any(type(x) is Array and x.__class__ in _NUMBERS for x in (start, *numbers)):
            return _sum_in_stages(itertools.chain(numbers, rest), start)
    return sum(itertools.chain(numbers, rest), start)  # type: ignore[call-overload]


def _sum_of_float_products(pairs: list[tuple[object, object]]) -> float:
    """In three doubles of falling size, as CPython does."""
    plain = high = low = tiny = np.float64(0)
    with np.errstate(all="ignore"):
        for x, y in ((_double(a), _double(b)) for a, b in pairs):
            plain = plain + x * y
            (a, i), (b, j) = np.frexp(detached(x)), np.frexp(detached(y))
            product, rest = (np.ldexp(part, i + j) for part in _two_product(a, b))
            high, carry = _two_sum(high, product)
            low, first = _two_sum(low, rest)
            low, second = _two_sum(low, carry)
            tiny = tiny + first + second
        high, low = _two_sum(low, high)
        change = detached(plain) - plain  # zero, but with the derivative
        return _choose(np.isfinite(plain), (tiny + low + high) - change, plain).item()


def sum_of_products(p: Iterable[object], q: Iterable[object]) -> object:
    """``math.sumprod``. As in ``sum``, there is a stage for integers and then one for floats."""
    pairs = list(zip(p, q, strict=True))
    kinds = [{x.__class__ for x in pair} for pair in pairs] + [set()]  # the last ends either stage
    first = last = next(n for n, kind in enumerate(kinds) if kind != {int})
    while float in kinds[last] and kinds[last] <= {float, *_WHOLE}:
        last += 1
    terms = [
        *itertools.starmap(operator.mul, pairs[:first]),
        *([_sum_of_float_products(pairs[first:last])] if last > first else []),
        *itertools.starmap(operator.mul, pairs[last:]),
    ]
    return functools.reduce(operator.add, terms, 0)


def _rounded_to_odd(value: Double, lost: Double) -> Double:
    """Set the last bit of an inexact value, so that a later rounding cannot take it for a tie."""
    is_even = np.fmod(np.frexp(value)[0] * 2.0**53, 2) == 0
    return _choose(is_even & (lost != 0), np.nextafter(value, np.copysign(np.inf, lost)), value)


def _fused(x: Double, y: Double, z: Double) -> Double:
    """``x * y + z`` with one rounding, for finite numbers of which neither factor is zero."""
    # Scale the product to near 1. A `z` that is far smaller than that matters only by its sign.
    (a, i), (b, j), (c, k) = np.frexp(x), np.frexp(y), np.frexp(z)
    scale, (product, rest) = i + j, _two_product(a, b)
    high, low = _two_sum(np.ldexp(c, np.clip(k - scale, -200, 200)), product)
    total, lost = _two_sum(high, _rounded_to_odd(*_two_sum(low, rest)))
    out = np.ldexp(total, scale)
    # A subnormal result has been rounded again. If that was a tie, what was lost decides it.
    excess = total - np.ldexp(out, -scale)
    is_tie = (abs(excess) == np.ldexp(1.0, -1075 - scale)) & (excess * lost > 0)
    out = _choose(is_tie, out + np.copysign(2.0**-1074, excess), out)
    return _choose((z != 0) & (k - scale > 200), z, out)


def fused_multiply_add(*numbers: Double) -> float:
    """``math.fma``, with its errors."""
    (x, y, z), (a, b, c) = numbers, map(detached, numbers)
    with np.errstate(all="ignore"):
        has_finite_factors = np.isfinite(a) & np.isfinite(b)
        is_finite = has_finite_factors & np.isfinite(c)
        # Beside an infinite `z`, a product of finite factors must not overflow.
        special = _choose(has_finite_factors & ~is_finite, c, a * b + c)
        out = _choose(is_finite & (a != 0) & (b != 0), _fused(a, b, c), special)
        change = (a - x) * y + a * (b - y) + (c - z)  # zero, but with the derivative
        out = _choose(is_finite, out - change, out)
    was_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
    require(was_nan | ~np.isnan(out), ValueError, "invalid operation in fma")
    require(~is_finite | np.isfinite(out), OverflowError, "overflow in fma")
    return out.item()
