"""Python's operators. They are ufuncs, except that Python numbers stay Python numbers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.array import SCALAR, WEAK, Array, read, writable_cell
from functrans._array.operands import NUMBERS, value_of
from functrans._array.registry import IMPLEMENTATIONS, implements
from functrans._array.ufuncs import COMPARISONS, apply, deliver, deliver_exactly
from functrans._core.dispatch import decide
from functrans._core.errors import UnsupportedError
from functrans._core.source import user_line
from functrans._ops.control import check

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_OTHERS = {
    **dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), COMPARISONS, strict=True)),
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
# ndarray's `**` takes these short cuts, which differ from `power` at special values.
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
_FAMILIAR = frozenset({Array, np.ndarray, bool, *NUMBERS, np.float64})
_EXACT_POWERS_OF_TEN = 22
_OVERFLOWING = frozenset(
    {np.add, np.subtract, np.multiply, np.floor_divide, np.power, np.left_shift}
    | {np.negative, np.absolute}
)


def _is_python_number(x: Any) -> bool:
    return x._kind is WEAK if type(x) is Array else type(x) in NUMBERS or type(x) is bool


def _declines(x: Any) -> bool:
    """Whether an operand is no array, or wants to handle the operator itself."""
    if getattr(x, "__array_ufunc__", True) is None:
        return True
    return not isinstance(x, np.ndarray | np.generic | list | tuple | range | int | float | complex)


def _python_arithmetic(ufunc: np.ufunc, *numbers: Any) -> Any:
    """An operator on Python numbers, which raises or widens where NumPy would not."""
    types = [x.__class__ for x in numbers]
    if ufunc in COMPARISONS:
        return _python_comparison(ufunc, numbers, types)
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        _as_python(np.not_equal(numbers[1], 0), ZeroDivisionError, "division by zero")
    if ufunc in (np.left_shift, np.right_shift) and float not in types and complex not in types:
        _as_python(np.greater_equal(numbers[1], 0), ValueError, "negative shift count")
    if ufunc is np.power:
        if types == [int, int] and numbers[1] < 0:
            return _python_arithmetic(ufunc, numbers[0] * 1.0, numbers[1])
        if types[1] is float and types[0] is not complex:
            is_real = ~np.less(numbers[0], 0) | (np.trunc(numbers[1]) == numbers[1])
            _require(is_real, "a negative Python number was raised to a fractional power")
    out = apply(ufunc, *numbers)
    if out.dtype.kind == "i" and ufunc in _OVERFLOWING:
        wide = [np.multiply(numbers[0], 1.0), *numbers[1:]]
        with np.errstate(over="ignore"):
            size = abs(np.ldexp(*wide) if ufunc is np.left_shift else ufunc(*wide))
        _require(size < 2.0**63, "arithmetic on traced Python integers overflowed 64 bits")
    elif ufunc is np.power:
        fine = np.isfinite(out) | ~np.isfinite(numbers[0]) | ~np.isfinite(numbers[1])
        is_nonzero = np.not_equal(numbers[0], 0)
        _as_python(fine | is_nonzero, ZeroDivisionError, "zero to a negative power")
        _as_python(fine, OverflowError, "the result of ** is out of range")
    return Array(read(out), None, WEAK) if type(out) is Array else out.item()


def _python_comparison(ufunc: np.ufunc, numbers: Sequence[Any], types: list[type]) -> bool:
    """A real bool, on which a capture guards: NumPy's would make ``(x > 0) + (y > 0)`` an or."""
    if complex in types and ufunc not in (np.equal, np.not_equal):
        raise TypeError("complex numbers cannot be ordered")
    if int in types and (float in types or complex in types):
        # Python compares exactly, where NumPy rounds the integer first.
        rounded = np.multiply(numbers[types.index(int)], 1.0)
        is_exact = (abs(rounded) < 2.0**53) | (rounded != numbers[1 - types.index(int)])
        _require(is_exact, "a Python integer beyond 2**53 was compared with a float that close")
    return bool(apply(ufunc, *numbers))


def _as_python(holds: Any, error: type[Exception], message: str) -> None:
    """Raise what Python would, unless a condition holds."""
    check(value_of(holds), error=functools.partial(error, message))


def _require(holds: Any, problem: str) -> None:
    fix = "Make the argument static, or convert it to the NumPy dtype that you want."
    check(
        value_of(holds), error=functools.partial(UnsupportedError, f"{problem}.", fix, user_line())
    )


def _is_left_to_python(ufunc: np.ufunc, operand: Any) -> bool:
    """Whether, beside a list or a tuple, this operand means what it does in ``[0] * n``."""
    kind = operand._kind if type(operand) is Array else None
    return kind is WEAK or (kind is SCALAR and ufunc is np.multiply)


def _compare_with_other_type(ufunc: np.ufunc, array: Any, other: Any) -> Any:
    """NumPy finds that each element differs from None and from a string."""
    comparable = ufunc in (np.equal, np.not_equal) and (other is None or type(other) is str)
    if not comparable or not isinstance(array, np.ndarray):
        return NotImplemented
    return np.full_like(array, ufunc is np.not_equal, bool)[()]


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        for x in operands:
            if type(x) in _FAMILIAR:
                continue
            other = operands[x is operands[0]]
            if _declines(x):
                return _compare_with_other_type(ufunc, other, x)
            if isinstance(x, list | tuple) and _is_left_to_python(ufunc, other):
                return NotImplemented
        if _is_python_number(operands[0]) and _is_python_number(operands[-1]):
            return _python_arithmetic(ufunc, *operands)
        if ufunc is np.power and type(operands[1]) in (int, float):
            base, exponent = operands
            if base.dtype.kind in "fc" and exponent in _POWERS:
                if base._kind is not SCALAR or exponent == 2:
                    return apply(_POWERS[exponent], base)
            elif base.dtype.kind == "b" and base._kind is not SCALAR and repr(exponent) == "2":
                return apply(np.square, base)
        return apply(ufunc, *operands)

    return operate


def _augmented(
    operate: Callable[[Any, Any], Any], store: Callable[..., Any]
) -> Callable[[Any, Any], Any]:
    def update(target: Array, other: Any) -> Any:
        if target._kind in (SCALAR, WEAK):
            return operate(target, other)  # a scalar is immutable, so its name is rebound
        writable_cell(target)
        outcome = operate(target, other)
        return outcome if outcome is NotImplemented else store(outcome, target, "same_kind")

    return update


def _matmul(a: Any, b: Any) -> Any:
    return NotImplemented if _declines(a) or _declines(b) else IMPLEMENTATIONS[np.matmul](a, b)


for _name, _ufunc in (_ARITHMETIC | _OTHERS).items():
    IMPLEMENTATIONS[getattr(operator, f"__{_name}__")] = _operator(_ufunc)
IMPLEMENTATIONS[operator.matmul] = _matmul
for _name in (*_ARITHMETIC, "matmul"):
    _plain = IMPLEMENTATIONS[getattr(operator, f"__{_name}__")]
    _store = deliver_exactly if _name == "matmul" else deliver
    IMPLEMENTATIONS[getattr(operator, f"__i{_name}__")] = _augmented(_plain, _store)


@implements(divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b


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
        if (abs(size % 1 - 0.5) > 1e-15 * size) & (np.abs(number) < 2.0**53):
            return np.round(number, ndigits).item()
    return round(decide(read(number), "round()").item(), ndigits)
