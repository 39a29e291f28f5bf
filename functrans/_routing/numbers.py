"""``math``, ``cmath`` and the built-in functions of numbers, for traced scalars.

Each returns a traced Python number, and raises where Python would.
"""

import builtins
import cmath
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from functrans._array.array import Array, detached
from functrans._array.kinds import WEAK
from functrans._array.operands import has_array, is_constant, require, value_of
from functrans._array.registry import call
from functrans._core.sizes import OPEN, as_number, sizes_of
from functrans._ops.pointwise import make_complex
from functrans._routing import rounding

NUMBER_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_KEEP_INTEGERS = (int, round, math.trunc, math.floor, math.ceil)


def _for_traced(*functions: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register what a function does with traced arguments. Any others it handles itself."""

    def register(traced: Callable[..., Any]) -> Callable[..., Any]:
        def either(function: Any, *args: Any, **kwargs: Any) -> Any:
            if OPEN and sizes_of(args):
                if function in _KEEP_INTEGERS and len(args) == 1:
                    return args[0]
                args = tuple(map(as_number, args))
            return (function if is_constant(args) else traced)(*args, **kwargs)

        NUMBER_FUNCTIONS.update({f: functools.partial(either, f) for f in functions})
        return traced

    return register


def _scalar(x: object, python_type: type) -> Any:
    """A NumPy scalar with the precision of a Python type."""
    if type(x) is not Array:
        return np.dtype(python_type).type(python_type(x))
    if x.shape:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if x._kind is WEAK and x.dtype.kind == "c" and python_type is not complex:
        raise TypeError(f"{python_type.__name__}() argument must be a real number, not 'complex'")
    return x.astype(python_type)[()]


@_for_traced(float)
def _float(x: object) -> Any:
    return _scalar(x, float).item()


@_for_traced(complex)
def _complex(real: Any, imag: Any = 0.0) -> Any:
    if np.iscomplexobj(real) or np.iscomplexobj(imag):
        return (_scalar(real, complex) + 1j * _scalar(imag, complex)).item()
    return Array(make_complex(value_of(_float(real)), value_of(_float(imag))), None, WEAK)


def _whole(to_whole: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def to_integer(x: Any) -> Any:
        if x.dtype.kind == "f":
            x = to_whole(x)
            require(x == x, ValueError, "cannot convert float NaN to integer")
            require(abs(_scalar(x, float)) < 2.0**63, OverflowError, "a traced integer has 64 bits")
        return _scalar(x, int).item()

    return to_integer


_for_traced(int, math.trunc)(_whole(np.trunc))
_for_traced(math.floor)(_whole(np.floor))
_for_traced(math.ceil)(_whole(np.ceil))


@_for_traced(round)
def _round(number: Any, ndigits: int | None = None) -> Any:
    return _whole(np.rint)(number) if ndigits is None else round(number, ndigits)


def _checked(
    ufunc: Callable[..., Any],
    overflows: bool,
    python_type: type = float,
    is_pole: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """``math`` raises where NumPy makes NaN of a number, or inf of a finite one.

    An inf is a domain error, unless the function ``overflows`` and is not at a pole.
    """

    def function(*numbers: Any) -> Any:
        operands = [_scalar(x, python_type) for x in numbers]
        with np.errstate(all="ignore"):
            out = ufunc(*operands)
        was_nan = functools.reduce(operator.or_, map(np.isnan, operands))
        was_finite = functools.reduce(operator.and_, map(np.isfinite, operands))
        is_defined = was_nan | ~np.isnan(out)
        if is_pole is not None:
            is_defined = is_defined & ~(was_finite & is_pole(*operands))
        require(is_defined, ValueError, "math domain error")
        error = (
            (OverflowError, "math range error") if overflows else (ValueError, "math domain error")
        )
        require(~was_finite | np.isfinite(out), *error)
        return out.item()

    return function


def _total(ufunc: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is defined everywhere, so that it needs no check."""
    return lambda *numbers: ufunc(*(_scalar(x, float) for x in numbers)).item()


def _predicate(ufunc: Callable[..., Any]) -> Callable[..., Any]:
    """A test that gives a Python bool, which unlike NumPy's adds as an integer."""
    return lambda x: ufunc(x).item()


def _special(name: str) -> Callable[..., Any]:
    def function(x: object) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return function


def _is_gamma_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


_CIRCULAR_AND_HYPERBOLIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = [f"a{name}" for name in _CIRCULAR_AND_HYPERBOLIC]
for _name in ("tanh", "atan", "asinh", "fabs", "cbrt", "degrees", "radians", "copysign", "atan2"):
    _for_traced(getattr(math, _name))(_total(getattr(np, _name)))
for _name in (
    "sqrt",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "acosh",
    "atanh",
    "log2",
    "log10",
    "log1p",
    "fmod",
):
    _for_traced(getattr(math, _name))(_checked(getattr(np, _name), overflows=False))
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    _for_traced(getattr(math, _name))(_checked(getattr(np, _name), overflows=True))
for _name in ("sqrt", "exp", "log10", *_CIRCULAR_AND_HYPERBOLIC, *_INVERSES):
    _overflows = _name not in ("log10", "atan", "atanh")  # which are infinite only at poles
    _for_traced(getattr(cmath, _name))(_checked(getattr(np, _name), _overflows, complex))
for _name in ("isnan", "isinf", "isfinite"):
    _for_traced(getattr(math, _name), getattr(cmath, _name))(_predicate(getattr(np, _name)))
_for_traced(math.pow)(_checked(np.power, overflows=True, is_pole=lambda x, y: (x == 0) & (y < 0)))
_for_traced(math.erf)(_total(_special("erf")))
_for_traced(math.erfc)(_total(_special("erfc")))
_for_traced(math.gamma)(_checked(_special("gamma"), overflows=True, is_pole=_is_gamma_pole))
_for_traced(math.lgamma)(_checked(_special("gammaln"), overflows=True, is_pole=_is_gamma_pole))
_for_traced(math.modf)(lambda x: tuple(part.item() for part in np.modf(_scalar(x, float))))
_for_traced(math.frexp)(lambda x: tuple(part.item() for part in np.frexp(_scalar(x, float))))
_for_traced(cmath.phase)(lambda z: _total(np.arctan2)(z.imag, z.real))
_for_traced(cmath.polar)(lambda z: (_float(abs(z)), _total(np.arctan2)(z.imag, z.real)))
_for_traced(cmath.rect)(lambda r, phi: _complex(r * np.cos(phi), r * np.sin(phi)))


@_for_traced(math.ldexp)
def _ldexp(x: Any, i: Any) -> Any:
    x = _scalar(x, float)
    with np.errstate(all="ignore"):
        out = np.ldexp(x, i)
    require(~np.isfinite(x) | np.isfinite(out), OverflowError, "math range error")
    return out.item()


def _remainder(x: Any, y: Any) -> Any:
    """The distance from the nearest multiple of ``y``, or in a tie from the even one."""
    rest, size = np.fmod(x, y), abs(y)
    behind, ahead = abs(rest), size - abs(rest)
    is_odd = abs(np.fmod(x, 2 * y)) >= size
    rounds_away = (behind > ahead) | ((behind == ahead) & is_odd)
    return np.where(rounds_away, rest - np.copysign(size, rest), rest)[()]


_for_traced(math.remainder)(_checked(_remainder, overflows=False))


def _logarithm(python_type: type) -> Callable[..., Any]:
    natural = _checked(np.log, False, python_type)
    return lambda x, base=None: natural(x) if base is None else natural(x) / natural(base)


_for_traced(math.log)(_logarithm(float))
_for_traced(cmath.log)(_logarithm(complex))


@_for_traced(math.hypot)
def _hypot(*coordinates: object) -> Any:
    first, *rest = (_scalar(x, float) for x in coordinates)
    return functools.reduce(np.hypot, rest, first if rest else abs(first)).item()


@_for_traced(math.dist)
def _dist(p: Any, q: Any) -> Any:
    return _hypot(*(a - b for a, b in zip(p, q, strict=True)))


@_for_traced(math.isclose)
def _isclose(a: object, b: object, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    if is_constant((rel_tol, abs_tol)):
        math.isclose(0, 0, rel_tol=rel_tol, abs_tol=abs_tol)  # which refuses negative tolerances
    a, b = _scalar(a, float), _scalar(b, float)
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return ((a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= allowed))).item()


def _fsum(terms: Any) -> Any:
    """Compensated summation, whose correction is no part of the derivative."""
    terms = list(terms)
    if is_constant(terms):
        return math.fsum(terms)
    total, lost = np.float64(0), np.float64(0)
    for term in (_scalar(x, float) for x in terms):
        previous, total = total, total + term
        kept = total - previous
        lost = lost + ((previous - (total - kept)) + (term - kept))
    return (total + np.where(np.isfinite(lost), detached(lost), 0.0)).item()


def _sumprod(p: Iterable[object], q: Iterable[object], /) -> object:
    p, q = list(p), list(q)
    original = getattr(math, "sumprod")  # noqa: B009  # which Python 3.11 lacks
    return rounding.sum_of_products(p, q) if has_array([p, q]) else original(p, q)


def _fma(x: float, y: float, z: float, /) -> float:
    return rounding.fused_multiply_add(*(_scalar(number, float) for number in (x, y, z)))


def _is_normal(x: np.float64) -> np.bool_:
    return (abs(x) >= sys.float_info.min) & (abs(x) <= sys.float_info.max)


def _is_subnormal(x: np.float64) -> np.bool_:
    return (abs(x) > 0) & (abs(x) < sys.float_info.min)


@_for_traced(math.ulp)
def _ulp(x: float, /) -> float:
    size = abs(detached(_scalar(x, float)))
    gap = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 53, -1074))
    gap = np.where(np.isfinite(size), np.where(size == 0, math.ulp(0), gap), size)
    return cast(float, gap.item())


@_for_traced(math.nextafter)
def _nextafter(x: float, y: float, /, **options: int | None) -> float:
    math.nextafter(0, 0, **options)  # which refuses steps that are negative, or before Python 3.12
    steps, x, y = options.get("steps"), _scalar(x, float), _scalar(y, float)
    with np.errstate(all="ignore"):
        for _ in range(1 if steps is None else steps):
            x = np.nextafter(x, y)
    return cast(float, _scalar(x, float).item())


# What later versions of Python added to `math`.
_ADDITIONS: dict[str, Callable[..., object]] = {
    "fma": _fma,
    "fmax": _total(np.fmax),
    "fmin": _total(np.fmin),
    "isnormal": _total(_is_normal),
    "issubnormal": _total(_is_subnormal),
    "signbit": _total(np.signbit),
}
for _name in _ADDITIONS.keys() & dir(math):
    _for_traced(getattr(math, _name))(_ADDITIONS[_name])
if hasattr(math, "sumprod"):
    NUMBER_FUNCTIONS[math.sumprod] = _sumprod


def _is_exact_as_float(whole: Any) -> bool:
    return bool(np.abs(np.multiply(whole, 1.0)) < 2.0**53)


def _extreme(
    builtin: Callable[..., object], beats: Callable[[Any, Any], Any]
) -> Callable[..., Any]:
    """``max`` or ``min``, which select among traced scalars instead of branching."""

    def choose(best: Any, other: Any) -> Any:
        wins = beats(other, best)
        if type(wins) is not Array or wins.shape:
            return other if wins else best
        if sizes_of((best, other)) and Array not in (type(best), type(other)):  # types must stay
            return other if wins else best
        whole = [x for x in (best, other) if issubclass(x.__class__, int | np.integer)]
        if len(whole) == 1 and not _is_exact_as_float(whole[0]):
            return other if wins else best
        chosen = np.where(wins, other, best)[()]
        are_python = all(x.__class__ in (int, float) for x in (best, other))
        return chosen.item() if are_python else chosen

    def extreme(*args: Any, **options: object) -> Any:
        if options or not args:
            return builtin(*args, **options)
        items = list(args if len(args) > 1 else args[0])
        return functools.reduce(choose, items) if has_array(items) else builtin(items)

    return extreme


NUMBER_FUNCTIONS[math.fsum] = _fsum
NUMBER_FUNCTIONS[builtins.max] = _extreme(max, operator.gt)
NUMBER_FUNCTIONS[builtins.min] = _extreme(min, operator.lt)


def _as_numpy_scalar(scalar_type: object, x: object) -> Any:
    return call(np.array, (x, scalar_type), {})[()]


for _type in {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}:
    _for_traced(_type)(functools.partial(_as_numpy_scalar, _type))
