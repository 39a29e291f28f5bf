"""Calling a ufunc: NumPy picks the dtypes and the order of the result, and an op computes it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.array import (
    Array,
    read,
    result,
    untraced_write_error,
    writable_cell,
    write,
    write_where,
)
from functrans._array.foreign import Role, behaviour_would_be_lost, role_of
from functrans._array.kinds import PYTHON_TYPES, SCALAR, WEAK
from functrans._array.layout import in_c_order, like_ufunc, order_of_result
from functrans._array.operands import (
    NUMBERS,
    arrangement,
    arrays_in,
    cast,
    cast_weak,
    require_broadcastable,
    supported,
    value_of,
)
from functrans._array.registry import IMPLEMENTATIONS, refuse_keywords
from functrans._core import hooks
from functrans._core.dispatch import NO_PARAMS, Op, Tensor
from functrans._core.errors import UnsupportedError
from functrans._core.sizes import OPEN, as_number, for_any_size
from functrans._core.spec import (
    DType,
    NDArray,
    Shape,
    Shaped,
    Value,
    common_shape,
    is_inexact,
)
from functrans._ops import ufuncs as ops
from functrans._ops.pointwise import UFUNC_OPS, broadcast_shapes, convert, where

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_REAL_NUMBERS = (float, int)
_BARE = (Role.ORDINARY, Role.CONVERTIBLE)


def _frexp(x: Value) -> tuple[Value, Value]:
    exponent = ops.exponent(x)
    return ops.ldexp(x, -exponent), exponent


# What computes each ufunc, from operands that have the dtypes of its loop.
_COMPUTE: dict[np.ufunc, Callable[..., Any]] = {
    **UFUNC_OPS,
    np.divmod: lambda x, y: (ops.floor_divide(x, y), ops.remainder(x, y)),
    np.modf: lambda x: (ops.fraction(x), ops.trunc(x)),
    np.frexp: _frexp,
}


@functools.cache
def loop_dtypes(
    ufunc: np.ufunc, types: tuple[Any, ...], dtype: DType | None = None, casting: Any = "same_kind"
) -> tuple[DType, ...]:
    """The dtypes in which NumPy computes. A Python number is given by its type."""
    if not any(isinstance(given, np.dtype) for given in types):
        types = tuple(map(np.dtype, types))
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    found = ufunc.resolve_dtypes(types + (None,) * ufunc.nout, signature=signature, casting=casting)
    return tuple(map(supported, found[: ufunc.nin]))


def with_short_cut(op: Op, general: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An operator that goes straight to its op for real operands in C order, of one dtype."""

    def operate(x: Any, y: Any) -> Any:
        a = b = None
        if type(x) is Array and x._kind is not WEAK and (not x._layout or in_c_order(x._layout)):
            a = x._value if x._cell is None else read(x)
        if type(y) is Array and y._kind is not WEAK and (not y._layout or in_c_order(y._layout)):
            b = y._value if y._cell is None else read(y)
        if a is None and b is not None and type(x) in _REAL_NUMBERS and b.dtype.kind == "f":
            a = b.dtype.type(x)
        elif a is None or a.dtype.kind != "f":
            return general(x, y)
        elif type(y) in _REAL_NUMBERS:
            b = a.dtype.type(y)
        elif b is None or a.dtype is not b.dtype:
            return general(x, y)
        out = op.apply((a, b), NO_PARAMS)
        if out.shape:
            return Array(out)
        return Array(out, None, SCALAR) if isinstance(out, Tensor) else out[()]

    return operate


def apply(ufunc: np.ufunc, *operands: Any, **loop: Any) -> Any:
    """A ufunc's result, for operands alone."""
    values, types, c_order = [], [], True
    if OPEN:
        operands = tuple(map(as_number, operands))
    for x in operands:
        if type(x) is Array:
            value = x._value if x._cell is None else read(x)
            is_weak = x._kind is WEAK and value.dtype.kind != "b"
            types.append(PYTHON_TYPES[value.dtype.kind] if is_weak else value.dtype)
            c_order = c_order and (x._layout is None or in_c_order(x._layout))
        elif type(x) in NUMBERS:
            value = x
            types.append(type(x))
        else:
            if type(x) is not np.ndarray and role_of(type(x)) not in _BARE:
                return _wrapped_by(x, ufunc, operands, loop)
            value = value_of(x)
            types.append(value.dtype)
            c_order = c_order and len(value.shape) < 2
        values.append(value)
    dtypes = loop_dtypes(ufunc, tuple(types), **loop)
    for position, dtype in enumerate(dtypes):
        if (given := types[position]) is dtype:
            continue
        compares_integers = given is int and dtype.kind in "iu" and ufunc in COMPARISONS
        if compares_integers and (exact := _compare_beyond_range(operands, position, dtype)):
            return apply(ufunc, *exact)
        if given is values[position].__class__:
            values[position] = dtype.type(values[position])
        elif isinstance(given, type):
            values[position] = cast_weak(operands[position], dtype)
        else:
            values[position] = convert(values[position], dtype)
    order = None if c_order else ufunc_order(operands, values)
    if ufunc is np.absolute or ufunc is np.square:
        return _magnitude_or_square(ufunc, operands[0], values[0], order)
    if ufunc is np.power and _squares_a_magnitude(operands[0], operands[1], values[0]):
        return _magnitude_or_square(np.square, operands[0], values[0], order)
    out = _COMPUTE[ufunc](*values)
    return tuple(result(x, order) for x in out) if type(out) is tuple else result(out, order)


def _wrapped_by(
    owner: NDArray, ufunc: np.ufunc, operands: Sequence[object], loop: Mapping[str, object]
) -> object:
    """As NumPy does, compute on the bare numbers, and let a subclass finish the result."""
    classes = {cls for cls in map(type, operands) if issubclass(cls, np.ndarray)} - {np.ndarray}
    has_say = getattr(owner, "__array_priority__", 0) >= 0 and len(classes) == ufunc.nout == 1
    if role_of(type(owner)) is not Role.WRAPPING or not has_say:
        raise behaviour_would_be_lost(owner)
    bare = [np.asarray(x) if type(x) is type(owner) else x for x in operands]
    if not (out := apply(ufunc, *bare, **loop)).ndim:
        raise behaviour_would_be_lost(owner)
    try:
        return hooks.call_routed(owner.__array_wrap__, out, (ufunc, tuple(operands), 0), False)
    except (TypeError, AttributeError, UnsupportedError):  # it wants the result to be of its class
        raise behaviour_would_be_lost(owner) from None


def _squares_a_magnitude(base: object, exponent: object, value: Value) -> bool:
    magnitude, _ = getattr(base, "_magnitude_of", (None, None))
    return value is magnitude and type(exponent) in _REAL_NUMBERS and exponent == 2


def _magnitude_or_square(ufunc: np.ufunc, operand: Any, value: Value, order: Shape | None) -> Any:
    """``abs(x)`` remembers x, because ``abs(x) ** 2`` is smooth at zero although abs is not."""
    if ufunc is np.absolute:
        out = result(magnitude := ops.absolute(value), order)
        if type(out) is Array and is_inexact(value):
            out._magnitude_of = magnitude, value
        return out
    origin: tuple[Value, Value] | None = getattr(operand, "_magnitude_of", None)
    if origin and origin[0] is value:
        return result(ops.squared_magnitude(origin[1]), order)
    return result(ops.square(value), order)


def ufunc_order(operands: Sequence[Any], values: Sequence[Value]) -> Shape:
    """The axis order that NumPy gives a pointwise function of these operands."""
    broadcast_shapes(values)
    return order_of_result(like_ufunc, *map(arrangement, operands, values))


def _compare_beyond_range(operands: Sequence[Any], position: int, dtype: DType) -> list[Any] | None:
    """Operands that compare alike, for a Python integer that may not fit the other's dtype."""
    number, exact = operands[position], list(operands)
    if type(number) is Array:
        exact[position] = Array(read(number), None, SCALAR)
    elif not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        exact[position] = math.inf if number > 0 else -math.inf
    else:
        return None
    return exact


def mask_value(mask: Any) -> Value:
    """The value of ``where=``. NumPy converts a list or a number to bool, but not an array."""
    if isinstance(mask, np.ndarray) and mask.dtype.kind != "b":
        raise TypeError(f"Cannot cast `where` from {mask.dtype!r} to dtype('bool')")
    return value_of(mask, np.dtype(bool))


@for_any_size
def _have_one_shape(a: Shaped, b: Shaped) -> bool:
    return a.shape == b.shape


def deliver(outcome: Any, out: Any, casting: Any = "same_kind", mask: Any = True) -> Any:
    """Honour ``out=``: store the outcome there and return that array, or return the outcome."""
    if type(out) is tuple:
        (out,) = out
    if out is None:
        return outcome
    if not isinstance(out, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    value = value_of(outcome)
    if not np.can_cast(value.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast output from {value.dtype!r} to {out.dtype!r} under the rule {casting!r}"
        )
    if not _have_one_shape(value, out) and common_shape(value.shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} "
            f"doesn't match the broadcast shape {value.shape}"
        )
    value = cast(value, supported(out.dtype))
    if mask is not True:
        condition = mask_value(mask)
        require_broadcastable(condition.shape, out.shape)
        if type(out) is Array:  # type: ignore[comparison-overlap]
            write_where(out, condition, value)
            return out
        value = where(condition, value, value_of(out))
    if type(out) is Array:  # type: ignore[comparison-overlap]
        write(out, value)
    elif isinstance(value, Tensor):
        raise untraced_write_error(value, "a plain NumPy array")
    else:
        out[...] = value
    return out


def deliver_exactly(outcome: Any, out: Any, casting: Any = "unsafe") -> Any:
    """Honour the ``out=`` of a reduction or a product, which unlike a ufunc's cannot broadcast."""
    target = out[0] if type(out) is tuple else out
    if isinstance(target, np.ndarray) and target.shape != outcome.shape:
        raise ValueError(f"output has shape {target.shape}, where {outcome.shape} was expected")
    return deliver(outcome, target, casting)


# Points at which a ufunc and its slope are finite, for those where 1 is not such a point.
_REGULAR_POINTS: dict[np.ufunc, int] = {np.arcsin: 0, np.arccos: 0, np.arctanh: 0, np.arccosh: 2}


def _harmless_outside(mask: Value, ufunc: np.ufunc, operand: Any) -> Any:
    """NumPy never computes what ``where=`` leaves out, so that must not warn or raise here."""
    is_strong = operand._kind is not WEAK if type(operand) is Array else type(operand) is np.ndarray
    if not is_strong:
        return operand
    value = value_of(operand)
    return Array(where(mask, value, value.dtype.type(_REGULAR_POINTS.get(ufunc, 1))))


def _caller(ufunc: np.ufunc) -> Callable[..., Any]:
    def with_keywords(
        *operands: Any,
        out: Any = None,
        where: Any = True,
        casting: Any = "same_kind",
        order: str = "K",
        dtype: Any = None,
        subok: bool = True,
        signature: Any = None,
    ) -> Any:
        operands, positional = operands[: ufunc.nin], operands[ufunc.nin :]
        targets = out if type(out) is tuple else (out,) * ufunc.nout
        if positional:
            targets = positional + (None,) * (ufunc.nout - len(positional))
        refuse_keywords(
            ufunc.__name__,
            signature=signature is not None,
            out=out is ...,
            order=order not in ("K", "C", "F"),
            where=where is not True and any(target is None for target in targets),
        )
        for target in arrays_in(targets):
            writable_cell(target)
        if where is not True:
            operands = tuple(_harmless_outside(mask_value(where), ufunc, x) for x in operands)
        outcome = apply(
            ufunc, *operands, dtype=None if dtype is None else np.dtype(dtype), casting=casting
        )
        outcomes = outcome if ufunc.nout > 1 else (outcome,)
        if order != "K":
            outcomes = tuple(x.copy(order) for x in outcomes)
        delivered = tuple(
            deliver(x, target, casting, where) for x, target in zip(outcomes, targets, strict=True)
        )
        return delivered if ufunc.nout > 1 else delivered[0]

    def call(*operands: Any, **keywords: Any) -> Any:
        if keywords or len(operands) != ufunc.nin:
            return with_keywords(*operands, **keywords)
        return apply(ufunc, *operands)

    return call


def register_ufunc(ufunc: np.ufunc, compute: Callable[..., Any]) -> None:
    """Make another library's pointwise ufunc callable on Arrays, with all of its keywords."""
    _COMPUTE[ufunc] = compute
    IMPLEMENTATIONS[ufunc] = _caller(ufunc)


POINTWISE_UFUNCS = tuple(_COMPUTE)  # NumPy's own
IMPLEMENTATIONS.update({ufunc: _caller(ufunc) for ufunc in POINTWISE_UFUNCS})
