"""The lowering table of pointwise ops. Each entry gives NumPy's special values.

An op or a dtype that has no entry here runs its NumPy kernel instead.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from functrans._compile.native.expressions import (
    BOOL,
    CONSTANT,
    Expr,
    binary,
    call,
    compare,
    conversion,
    is_native,
    number,
    register_type,
    select,
)
from functrans._core.spec import DType

ElementRule = Callable[..., Expr]

_LIBRARY_CALL = 40  # what a call of the C library costs, in additions
_C_NAMES = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "nextafter")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"scipy_{name}": name for name in ("expm1", "log1p", "cbrt")},
    **{name: name for name in ("erf", "erfc")},
    "power": "pow",
    "float_power": "pow",
}
# The ops that large kernels approximate in vector code, where a nest would call C for each element.
VECTORISED = frozenset(
    {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "expit", "logistic", "tanh_slope"}
    | {"erf", "erfc", "ndtr", "log_expit", "xlogy", "xlog1py", "entr", "scipy_expm1", "scipy_log1p"}
    | {"sinc", "log_ratio"}
)
COMBINERS = {
    "sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "logical_or",
    "all": "logical_and",
}  # fmt: skip
_RELATIONS = {
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge",
}  # fmt: skip


def _c_function(name: str, *operands: Expr) -> Expr:
    suffix = "f" if operands[0].dtype.itemsize == 4 else ""
    return call(name + suffix, *operands, cost=_LIBRARY_CALL)


def intrinsic(name: str, *operands: Expr) -> Expr:
    bits = 8 * operands[0].dtype.itemsize
    return call(f"llvm.{name}.f{bits}", *operands, cost=4 if name == "sqrt" else 1)


def _like(value: float, x: Expr) -> Expr:
    return number(value, x.dtype)


def _same(x: Expr) -> Expr:
    return x


def _truth(x: Expr) -> Expr:
    return x if x.dtype.kind == "b" else compare("ne", x, 0)


def is_nan(x: Expr) -> Expr:
    return compare("ne", x, x)


def magnitude(x: Expr) -> Expr:
    return intrinsic("fabs", x)


def log(x: Expr) -> Expr:
    return _c_function("log", x)


def sin(x: Expr) -> Expr:
    return _c_function("sin", x)


def erfc(x: Expr) -> Expr:
    return _c_function("erfc", x)


def sign(x: Expr) -> Expr:
    otherwise = select(is_nan(x), x, _like(0, x)) if x.dtype.kind == "f" else x
    if x.dtype.kind != "u":
        otherwise = select(compare("lt", x, 0), _like(-1, x), otherwise)
    return select(compare("gt", x, 0), _like(1, x), otherwise)


def _extreme(relation: str, nan_wins: bool = True) -> ElementRule:
    def choose(x: Expr, y: Expr) -> Expr:
        first = compare(relation, x, y)
        if x.dtype.kind == "f":
            first |= is_nan(x if nan_wins else y)
        return select(first, x, y)

    return choose


def _scale(seed: Expr, factor: Expr) -> Expr:
    if seed.text is CONSTANT:
        return seed if seed.payload == 0 else seed * factor
    if factor.text is CONSTANT and np.isfinite(factor.payload):
        return seed * factor
    return select(compare("eq", seed, 0), seed, seed * factor)


def _scale_either(x: Expr, y: Expr) -> Expr:
    return y if y.is_number(0) else select(compare("eq", y, 0), y, _scale(x, y))


def _fmod(x: Expr, y: Expr) -> Expr:
    """By a power of two, as in ``x % 1``, each step of the plain formula is exact."""
    if any(y.is_number(2.0**n) for n in range(11)):
        return intrinsic("copysign", x - intrinsic("trunc", x / y) * y, x)
    return binary("frem", x, y, cost=_LIBRARY_CALL)


def _float_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """As Python and NumPy define it: the remainder takes the sign of the divisor."""
    rest = _fmod(x, y)
    wraps = _truth(rest) & (compare("lt", y, 0) ^ compare("lt", rest, 0))
    quotient = (x - rest) / y - select(wraps, _like(1, x), _like(0, x))
    whole = intrinsic("floor", quotient)
    whole = select(compare("gt", quotient - whole, 0.5), whole + _like(1, x), whole)
    whole = select(_truth(quotient), whole, intrinsic("copysign", _like(0, x), x / y))
    rest = select(_truth(rest), select(wraps, rest + y, rest), intrinsic("copysign", rest, y))
    return select(_truth(y), whole, x / y), rest


def _integer_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The processor traps on x // 0 and on the least integer // -1, so it is never asked."""
    zero, one, signed = _like(0, x), _like(1, x), x.dtype.kind == "i"
    by_zero = compare("eq", y, 0)
    by_minus_one = compare("eq", y, -1) if signed else number(False, BOOL)
    divisor = select(by_zero | by_minus_one, one, y)
    quotient = binary("sdiv" if signed else "udiv", x, divisor, cost=8)
    rest = x - quotient * divisor
    if signed:
        wraps = _truth(rest) & compare("lt", rest ^ y, 0)
        quotient = select(by_minus_one, -x, select(wraps, quotient - one, quotient))
        rest = select(wraps, rest + y, rest)
    return select(by_zero, zero, quotient), rest


def _shift(x: Expr, y: Expr, left: bool) -> Expr:
    bits, signed = 8 * x.dtype.itemsize, x.dtype.kind == "i"
    in_range = binary("icmp ult", y, _like(bits, y), BOOL)
    if signed and not left:
        return binary("ashr", x, select(in_range, y, _like(bits - 1, y)))
    return select(in_range, binary("shl" if left else "lshr", x, y), _like(0, x))


def _logaddexp(x: Expr, y: Expr) -> Expr:
    tail = _c_function("log1p", _c_function("exp", -magnitude(x - y)))
    return select(compare("eq", x, y), x + _like(math.log(2), x), _extreme("gt")(x, y) + tail)


def _logistic(x: Expr) -> Expr:
    return _like(1, x) / (_like(1, x) + _c_function("exp", -x))


def _log_expit(x: Expr) -> Expr:
    tail = _c_function("log1p", _c_function("exp", -magnitude(x)))
    return select(compare("lt", x, 0), x, _like(-0.0, x)) - tail


def _weighted(logarithm: str) -> ElementRule:
    def weigh(x: Expr, y: Expr) -> Expr:
        vanishes = compare("eq", x, 0) & ~is_nan(y)
        return select(vanishes, _like(0, x), x * _c_function(logarithm, y))

    return weigh


def _entropy(x: Expr) -> Expr:
    return select(compare("lt", x, 0), _like(-math.inf, x), _weighted("log")(-x, x))


def _log_ratio(x: Expr, y: Expr) -> Expr:
    """The quotient could overflow, and a difference of logarithms could cancel."""
    gap, least = x - y, _extreme("lt")(x, y)
    near = _c_function("log1p", magnitude(gap) / least)
    is_ordinary = compare("lt", near, math.inf) & compare("gt", least, 0)
    return select(is_ordinary, intrinsic("copysign", near, gap), log(x) - log(y))


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    step = select(compare("lt", x, 0), _like(0, x), sign(x))
    return select(compare("eq", x, 0), at_zero, step)


def _tanh_slope(x: Expr, tanh: Expr) -> Expr:
    """In terms of ``exp``, which unlike ``cosh`` has vector code."""
    decay = _c_function("exp", _like(-2, x) * magnitude(x))
    total = _like(1, x) + decay
    return _like(4, x) * decay / (total * total)


def _arcsin_slope(x: Expr) -> Expr:
    one = _like(1, x)
    return one / intrinsic("sqrt", (one - x) * (one + x))


def _hypot_slope(x: Expr, y: Expr) -> Expr:
    is_longer = compare("gt", magnitude(x), magnitude(y))
    ratio = select(is_longer, y, x) / magnitude(select(is_longer, x, y))
    return select(is_longer, sign(x), ratio) / intrinsic("sqrt", _like(1, x) + ratio * ratio)


def _sign_bit(x: Expr) -> Expr:
    return compare("lt", conversion("bitcast", x, np.dtype(f"i{x.dtype.itemsize}")), 0)


def convert(x: Expr, dtype: DType) -> Expr:
    """A cast. From floating point to integers, the value must be known to fit."""
    source = x.dtype
    if dtype.kind == "b":
        return _truth(x)
    if register_type(source) == register_type(dtype):
        return x if source == dtype else conversion("bitcast", x, dtype)
    widens = dtype.itemsize > source.itemsize or source.kind == "b"
    if dtype.kind == "f":
        integer = "sitofp" if source.kind == "i" else "uitofp"
        instruction = integer if source.kind != "f" else "fpext" if widens else "fptrunc"
    elif source.kind == "f":
        instruction = "fptosi" if dtype.kind == "i" else "fptoui"
    else:
        instruction = "trunc" if not widens else "sext" if source.kind == "i" else "zext"
    return conversion(instruction, x, dtype)


def fits_integer(x: Expr, dtype: DType) -> Expr:
    limits = np.iinfo(dtype)
    return compare("gt", x, float(limits.min - 1)) & compare("lt", x, float(limits.max + 1))


def small_power(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else _like(1, x)
    half = small_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


_EVERY_KIND: dict[str, ElementRule] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "square": lambda x: x * x,
    "sign": sign,
    "maximum": _extreme("gt"),
    "minimum": _extreme("lt"),
    "fmax": _extreme("gt", nan_wins=False),
    "fmin": _extreme("lt", nan_wins=False),
    "where": select,
    "isnan": is_nan,
    "logical_and": lambda x, y: _truth(x) & _truth(y),
    "logical_or": lambda x, y: _truth(x) | _truth(y),
    "logical_xor": lambda x, y: _truth(x) ^ _truth(y),
    "logical_not": lambda x: ~_truth(x),
    **{name: functools.partial(compare, relation) for name, relation in _RELATIONS.items()},
}
_FLOATS: dict[str, ElementRule] = {
    **_EVERY_KIND,
    **{name: functools.partial(_c_function, c_name) for name, c_name in _C_NAMES.items()},
    **{
        name: functools.partial(intrinsic, name)
        for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign")
    },
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (_like(math.pi, x) / _like(180, x))),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (_like(180, x) / _like(math.pi, x))),
    "divide": operator.truediv,
    "divide_or_zero": lambda x, y: x / select(compare("eq", y, 0), _like(math.inf, y), y),
    "reciprocal": lambda x: _like(1, x) / x,
    "absolute": magnitude,
    "squared_magnitude": lambda x: x * x,
    "fmod": _fmod,
    "floor_divide": lambda x, y: _float_divmod(x, y)[0],
    "remainder": lambda x, y: _float_divmod(x, y)[1],
    "logaddexp": _logaddexp,
    **dict.fromkeys(("expit", "logistic"), _logistic),
    "log_expit": _log_expit,
    "xlogy": _weighted("log"),
    "xlog1py": _weighted("log1p"),
    "entr": _entropy,
    "log_ratio": _log_ratio,
    "heaviside": _heaviside,
    "tanh_slope": _tanh_slope,
    "arcsin_slope": _arcsin_slope,
    "arctan_slope": lambda x: _like(1, x) / (_like(1, x) + x * x),
    "arctanh_slope": lambda x: _like(1, x) / (_like(1, x) - x) / (_like(1, x) + x),
    "hypot_slope": _hypot_slope,
    "weighted_quotient": lambda x, y: select(compare("eq", x, 0), x, x / y),
    "isinf": lambda x: compare("eq", magnitude(x), math.inf),
    "isfinite": lambda x: compare("lt", magnitude(x), math.inf),
    "signbit": _sign_bit,
    "scale": _scale,
    "scale_either": _scale_either,
}
_INTEGERS: dict[str, ElementRule] = {
    **_EVERY_KIND,
    **dict.fromkeys(("floor", "ceil", "trunc"), _same),
    "isfinite": lambda x: number(True, BOOL),
    "isinf": lambda x: number(False, BOOL),
    "absolute": lambda x: select(compare("lt", x, 0), -x, x),
    "floor_divide": lambda x, y: _integer_divmod(x, y)[0],
    "remainder": lambda x, y: _integer_divmod(x, y)[1],
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": functools.partial(_shift, left=True),
    "right_shift": functools.partial(_shift, left=False),
}


def rule_for(name: str, operands: Sequence[DType], result: DType) -> ElementRule | None:
    if not all(map(is_native, (*operands, result))):
        return None
    if name == "astype":
        return functools.partial(convert, dtype=result)
    if name != "where" and len(set(operands)) > 1:
        return None
    return (_FLOATS if operands[-1].kind == "f" else _INTEGERS).get(name)


def _half_integer_power(x: Expr, exponent: float) -> Expr:
    """Unlike a square root, ``pow`` takes minus zero and minus infinity as positive."""
    base = select(compare("eq", x, -math.inf), -x, x + _like(0, x))
    root, one = intrinsic("sqrt", base), _like(1, x)
    if exponent < 0:
        base, root = one / base, one / root
    return small_power(base, int(abs(exponent))) * root


def power_rule(exponent: np.generic) -> ElementRule | None:
    """A short cut for a constant exponent. NumPy takes the same ones at a half and at minus one."""
    value = exponent.item()
    if value in range(7):
        return lambda x, y: small_power(x, int(value))
    if exponent.dtype.kind != "f":
        return None
    if value == 0.5:
        return lambda x, y: intrinsic("sqrt", x)
    if value in range(-4, 0):
        return lambda x, y: small_power(_like(1, x) / x, -int(value))
    return (lambda x, y: _half_integer_power(x, value)) if 2 * value in range(-7, 8) else None


def combiner(reduction: str, dtype: DType) -> ElementRule:
    return (_FLOATS if dtype.kind == "f" else _INTEGERS)[COMBINERS[reduction]]


def identity(reduction: str, dtype: DType) -> np.generic:
    if reduction in ("max", "min") and dtype.kind != "b":
        low, high = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return dtype.type(low if reduction == "max" else high)  # type: ignore[no-any-return]
    return dtype.type(reduction in ("prod", "all", "min"))  # type: ignore[no-any-return]
