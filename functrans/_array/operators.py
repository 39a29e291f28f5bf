"""Python's operators. They are ufuncs, except that Python numbers stay Python numbers."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, layout_of, read, result, writable_cell
from functrans._array.cell import Cell
from functrans._array.foreign import Role, behaviour_would_be_lost, is_container, role_of
from functrans._array.kinds import ARRAY, SCALAR, WEAK
from functrans._array.operands import NUMBERS, SEQUENCES, ArrayLike, is_device_array
from functrans._array.python_numbers import is_python_number, python_arithmetic
from functrans._array.registry import IMPLEMENTATIONS, find, implements
from functrans._array.sparse import is_sparse, is_sparse_matrix, sparse_product
from functrans._array.ufuncs import COMPARISONS, apply, deliver, deliver_exactly, with_short_cut
from functrans._core.dispatch import NO_PARAMS
from functrans._core.sizes import Size, as_number
from functrans._ops.linalg import matmul, matmul_shape
from functrans._ops.pointwise import UFUNC_OPS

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


def _declines(x: Any) -> bool:
    """Whether an operand is no array, or wants to handle the operator itself."""
    if type(x) in _FAMILIAR:
        return False
    if getattr(type(x), "__array_ufunc__", True) is None:
        return True
    if is_container(x) or (hasattr(x, "__pandas_priority__") and role_of(type(x)) is Role.OPAQUE):
        raise behaviour_would_be_lost(x)  # pandas has left it to us, or would leave it to us again
    if role_of(type(x)) is Role.CONVERTIBLE and not isinstance(x, np.ndarray):
        return bool(getattr(x, "__array_priority__", 0) > 0)
    arrays = (np.ndarray, np.generic, range, ArrayLike, *SEQUENCES, *NUMBERS)
    return not isinstance(x, arrays) and not is_device_array(x)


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


def _is_complex_with_double(left: Any, right: Any = None) -> bool:
    is_complex = left._kind is WEAK if type(left) is Array else type(left) is complex
    return is_complex and left.__class__ is complex and right.__class__ is np.float64


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        for x in operands:
            if type(x) in _FAMILIAR:
                continue
            if type(x) is Size:
                return operate(*map(as_number, operands))
            other = operands[x is operands[0]]
            if ufunc is np.multiply and is_sparse_matrix(x) and other.ndim:
                return sparse_product(*operands)
            if _declines(x):
                return _compare_with_other_type(ufunc, other, x)
            if isinstance(x, list | tuple) and _is_left_to_python(ufunc, other):
                return NotImplemented
        if _is_complex_with_double(*operands):
            operands = operands[0], operands[-1].item()  # to `complex`, it is just a float
        if is_python_number(operands[0]) and is_python_number(operands[-1]):
            return python_arithmetic(ufunc, *operands)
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
    if type(a) is Array and type(b) is Array:
        x, y = read(a), read(b)
        if x.dtype is y.dtype and len(matmul_shape(x.shape, y.shape)) <= 2:  # so it is in C order
            return result(matmul.apply((x, y), NO_PARAMS))
    if type(a) is not type(b) and (is_sparse(a) or is_sparse(b)):
        return sparse_product(a, b)
    return NotImplemented if _declines(a) or _declines(b) else find(np.matmul)(a, b)  # type: ignore[misc]


for _name, _ufunc in (_ARITHMETIC | _OTHERS).items():
    _operate = _operator(_ufunc)
    if _name in ("add", "sub", "mul", "truediv"):
        _operate = with_short_cut(UFUNC_OPS[_ufunc], _operate)
    IMPLEMENTATIONS[getattr(operator, f"__{_name}__")] = _operate
IMPLEMENTATIONS[operator.matmul] = _matmul
for _name in (*_ARITHMETIC, "matmul"):
    _plain = IMPLEMENTATIONS[getattr(operator, f"__{_name}__")]
    _store = deliver_exactly if _name == "matmul" else deliver
    IMPLEMENTATIONS[getattr(operator, f"__i{_name}__")] = _augmented(_plain, _store)

_add_by_writing = IMPLEMENTATIONS[operator.iadd]


@implements(operator.iadd)
def _add_in_place(target: Array, other: Any) -> Any:
    """Accumulating into a slice is one op, whose derivative leaves the cotangent as it is."""
    cell = target._cell
    if type(cell) is Cell and target._kind is ARRAY and type(other) is Array:
        change, layout = read(other), layout_of(target)
        fits = change.dtype is cell.dtype and change.shape in ((), layout.shape)
        if fits and layout.writeable and cell.add(layout, change):
            return target
    return _add_by_writing(target, other)


@implements(divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b
