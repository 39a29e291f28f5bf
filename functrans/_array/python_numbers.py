"""Arithmetic on traced Python numbers, which raises or widens where Python's does."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array, detached, read
from functrans._array.boxes import limits
from functrans._array.kinds import SCALAR, WEAK
from functrans._array.operands import NUMBERS, require, value_of
from functrans._array.registry import implements
from functrans._array.ufuncs import COMPARISONS, apply
from functrans._array.windows import integer_of, speculate, varies
from functrans._core.dispatch import Tensor, decide
from functrans._core.errors import UnsupportedError
from functrans._core.source import user_line
from functrans._ops.control import check

_EXACT_POWERS_OF_TEN = 22
_OVERFLOWING = frozenset(
    {np.add, np.subtract, np.multiply, np.floor_divide, np.power, np.left_shift}
    | {np.negative, np.absolute}
)


def is_python_number(x: Any) -> bool:
    return x._kind is WEAK if type(x) is Array else type(x) in NUMBERS or type(x) is bool


def python_arithmetic(ufunc: np.ufunc, *numbers: Any) -> Any:
    """An operator on Python numbers, which raises or widens where NumPy would not."""
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        numbers = tuple(map(_bool_as_integer, numbers))
    types = [x.__class__ for x in numbers]
    if ufunc in COMPARISONS:
        return _python_comparison(ufunc, numbers, types)
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        require(np.not_equal(detached(numbers[1]), 0), ZeroDivisionError, "division by zero")
    if ufunc in (np.left_shift, np.right_shift) and float not in types and complex not in types:
        require(np.greater_equal(numbers[1], 0), ValueError, "negative shift count")
    if ufunc is np.power:
        if types == [int, int] and _gives_a_fraction(*numbers):
            return python_arithmetic(ufunc, numbers[0] * 1.0, numbers[1])
        if types == [int, int] and type(numbers[0]) is int and numbers[0] == -1:
            return 1 - 2 * (numbers[1] & 1)
        if types[1] is float and types[0] is not complex:
            base, power = map(detached, numbers)
            is_real = ~np.less(base, 0) | (np.trunc(power) == power)
            _within_limits(is_real, "a negative Python number was raised to a fractional power")
    out = apply(ufunc, *numbers)
    if out.dtype.kind == "i" and ufunc in _OVERFLOWING and not _is_known_to_fit(out):
        wide = [np.multiply(numbers[0], 1.0), *numbers[1:]]
        with np.errstate(over="ignore"):
            size = abs(np.ldexp(*wide) if ufunc is np.left_shift else ufunc(*wide))
        _within_limits(size < 2.0**63, "arithmetic on traced Python integers overflowed 64 bits")
    elif ufunc is np.power:
        fine = np.isfinite(out) | ~np.isfinite(numbers[0]) | ~np.isfinite(numbers[1])
        is_nonzero = np.not_equal(detached(numbers[0]), 0)
        require(fine | is_nonzero, ZeroDivisionError, "zero to a negative power")
        require(fine, OverflowError, "the result of ** is out of range")
    number = out.item()
    if hasattr(out, "_magnitude_of"):  # so that `abs(x) ** 2` is smooth at zero, as for arrays
        number._magnitude_of = out._magnitude_of
    return number


def _gives_a_fraction(base: object, power: int) -> bool:
    """In a staged loop, a power that is a float in any step is one in all."""
    if not varies(power):
        return power < 0
    low, high = limits(integer_of(power))
    if low < 0 and (high <= 0 or (type(base) is int and abs(base) == 1)):
        return True
    speculate(value_of(power >= 0), "the power of an integer is negative in only some steps")
    return False


def _is_known_to_fit(integer: Any) -> bool:
    return (
        type(integer) is Array and isinstance(x := read(integer), Tensor) and x.limits() is not None
    )


def _bool_as_integer(x: Any) -> Any:
    """Python adds bools as integers, where NumPy would take their or."""
    if type(x) is Array:
        return x.astype(int).item() if x.dtype.kind == "b" else x
    return int(x) if type(x) is bool else x


def _python_comparison(ufunc: np.ufunc, numbers: Sequence[Any], types: list[type]) -> Any:
    if complex in types and ufunc not in (np.equal, np.not_equal):
        raise TypeError("complex numbers cannot be ordered")
    if int in types and (float in types or complex in types):
        # Python compares exactly, where NumPy rounds the integer first.
        rounded = np.multiply(numbers[types.index(int)], 1.0)
        is_exact = (abs(rounded) < 2.0**53) | (rounded != detached(numbers[1 - types.index(int)]))
        _within_limits(
            is_exact, "a Python integer beyond 2**53 was compared with a float that close"
        )
    return apply(ufunc, *numbers).item()


def _within_limits(holds: Any, problem: str) -> None:
    fix = "Make the argument static, or convert it to the NumPy dtype that you want."
    check(
        value_of(holds), error=functools.partial(UnsupportedError, f"{problem}.", fix, user_line())
    )


@implements(round)
def _round(number: Array, ndigits: int | None = None) -> Any:
    if number._kind not in (SCALAR, WEAK):
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if ndigits is None:
        return int(np.rint(number) if number.dtype.kind == "f" else number)
    if number._kind is SCALAR:
        return np.round(number, ndigits)
    # Python rounds the exact decimal and NumPy a product, so they can differ at what looks a tie.
    if abs(ndigits) <= _EXACT_POWERS_OF_TEN:
        size = np.abs(np.multiply(number, 10.0**ndigits))
        is_clear = (abs(size % 1 - 0.5) > 1e-15 * size) & (np.abs(number) < 2.0**53)
        if varies(is_clear):
            speculate(read(is_clear), "it rounds a number that looks like a tie")
        if varies(is_clear) or is_clear:
            return np.round(number, ndigits).item()
    return round(decide(read(number), "round()").item(), ndigits)
