"""``Array``, the traced array that a transformed function sees: a region of a cell.

An array gets a cell only at its first view or write. Until then it is just a value and a layout.
"""

from __future__ import annotations

import math
import operator
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn, TypeVar, cast, final

import numpy as np

from functrans._array.callers import (
    is_foreign_operator,
    is_formatting,
    is_pandas,
    pandas_priority,
    refuse_storing,
    ufunc_protocol,
)
from functrans._array.cell import Cell, note_layout_mattered
from functrans._array.kinds import (
    ARRAY,
    IMAG,
    PYTHON_TYPES,
    REAL,
    SCALAR,
    WEAK,
    Kind,
    part_of,
    with_part,
)
from functrans._array.layout import Layout, dense
from functrans._array.registry import IMPLEMENTATIONS, NAMESPACE, call, call_directly, call_operator
from functrans._core.dispatch import NO_DATA, Level, Tensor, current_level, decide, ensure_alive
from functrans._core.errors import UnsupportedError, UntracedWriteError
from functrans._core.host import process_lock
from functrans._core.sizes import OPEN, doubt
from functrans._core.source import package_of
from functrans._core.spec import DType, NDArray, Shape, Value
from functrans._ops.control import opaque
from functrans._ops.pointwise import real_dtype, where

Number = TypeVar("Number")

# `repr` shows the wrappers, for a debugger. Text that the function itself makes must not.
wants_plain_text = ContextVar("functrans text", default=False)
DIGITS = re.compile(r"\d[\d.]*(?:[eE][-+]?\d+)?")

_KEY = "a dict key, a set or a cache"
_PYTHON_DTYPES = frozenset(map(np.dtype, PYTHON_TYPES.values()))
_C_ORDER = tuple(range(64))
_NO_KEYWORDS: dict[str, Any] = {}
_BASIC_KEYS = frozenset({int, slice, type(None), type(...)})
_making_cell = process_lock()
_several_cells = process_lock()  # only its holder may lock a second cell, so none can deadlock


class _NoLength(TypeError, AttributeError):
    """What ``len`` raises for a scalar, and what ``hasattr`` takes for a no."""


def _method(function: Any, call: Callable[..., Any] = call_directly) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    method.__name__ = function.__name__  # by which the router finds where it takes `out`
    method.__doc__ = f"As ``numpy.ndarray.{function.__name__.strip('_')}``."
    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    """The plain, reflected and augmented forms of a binary operator."""
    plain, augmented = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    return (
        lambda self, other: call_operator(plain, self, other),
        lambda self, other: call_operator(plain, other, self),
        lambda self, other: call_directly(augmented, (self, other), _NO_KEYWORDS),
    )


@final
class Array:
    """A traced array. It behaves as the ndarray or scalar that it stands for, or raises."""

    __slots__ = (
        "__weakref__",
        "_birth",
        "_cell",
        "_kind",
        "_layout",
        "_magnitude_of",
        "_nest",
        "_value",
        "_version",
    )
    __module__ = "functrans"
    __array_priority__ = 100.0
    __pandas_priority__ = pandas_priority(lambda self: is_traced(self))

    _magnitude_of: tuple[Value, Value]  # set only on a result of abs: its value and its operand

    def __init__(self, value: Value, layout: Layout | None = None, kind: Kind = ARRAY) -> None:
        self._value = value  # with a cell, the last value read from it
        self._layout = layout  # None means a whole array in C order
        self._kind = kind
        self._cell: Cell | None = None
        self._version = -1
        self._birth = Level.newest
        self._nest = level.nest if (level := current_level.get()) else 0

    @property
    def shape(self) -> Shape:
        shape: Shape = (self._layout or self._value).shape
        return shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = np.reshape(self, shape, copy=False)
        self._layout, self._version = reshaped._layout, -1  # type: ignore[attr-defined]

    @property
    def dtype(self) -> DType:
        if self._cell is None:
            dtype: DType = self._value.dtype
            return dtype
        return self._cell.dtype if self._kind is ARRAY else real_dtype(self._cell.dtype)

    @property
    def ndim(self) -> int:
        return len((self._layout or self._value).shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        note_layout_mattered()
        return byte_strides(self)

    @property
    def flags(self) -> ArrayFlags:
        note_layout_mattered()
        return ArrayFlags(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Code that asks isinstance or np.isscalar must take the branch that it takes untraced.
        caller = sys._getframe().f_back
        if is_foreign_operator(caller) or (is_pandas(caller) and is_traced(self)):
            refuse_storing(caller)
            return Array
        if self._kind is WEAK:
            return PYTHON_TYPES[self.dtype.kind]
        return self.dtype.type if self._kind is SCALAR else np.ndarray

    @property
    def __len__(self) -> Callable[[], int]:
        # A property, because `hasattr(x, "__len__")` is a common test for a scalar.
        if self._kind in (SCALAR, WEAK):
            raise _NoLength(f"object of type '{self.__class__.__name__}' has no len()")
        return self._length

    def _length(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __repr__(self) -> str:
        value = shown(self) if wants_plain_text.get() else None
        return f"Array({read(self)!r})" if value is None else note_text(self, repr(value))

    def __str__(self) -> str:
        return format(self)

    def __format__(self, specification: str) -> str:
        value = shown(self)
        return repr(self) if value is None else note_text(self, format(value, specification))

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.broadcast_to(False, self.shape))  # raises NumPy's own error
        truth: Array | NDArray = self if self.dtype.kind == "b" else self != 0
        return bool(decide(read(truth) if type(truth) is Array else truth, "a branch"))

    def __int__(self) -> int:
        whole: Array | NDArray = np.trunc(self) if self.dtype.kind == "f" else self
        return int(decide(read(whole) if type(whole) is Array else whole, "int()"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in ("biu" if self._kind is WEAK else "iu"):
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(decide(read(self), "a Python index or size"))

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    __trunc__ = __int__

    def __hash__(self) -> int:
        if self._kind not in (SCALAR, WEAK):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if self.dtype.kind in "fc":  # a cache would return one value's derivative for another's
            is_fixed = not is_differentiated(self)
            return hash(
                shown(self) if is_fixed and shown(self) is not None else _untraced(self, _KEY)
            )
        return hash(decide(read(self), "a dict key or a set member"))

    def __float__(self) -> float:
        if is_formatting(sys._getframe().f_back) and (value := shown(self)) is not None:
            return float(value)
        return float(_untraced(self, "float(), math or a plain NumPy array"))

    def __complex__(self) -> complex:
        return complex(_untraced(self, "complex(), cmath or a plain NumPy array"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if is_foreign_operator(sys._getframe().f_back):
            return np.array(None)
        plain = np.empty(self.shape, self.dtype) if self.ndim < 2 else allocate(self)
        plain[...] = _untraced(self, "a plain NumPy array")
        if copy or self._kind in (SCALAR, WEAK) or (dtype is not None and dtype != self.dtype):
            return plain if dtype is None else plain.astype(dtype)
        # NumPy would share memory here. This copy passes for a view while neither one changes.
        plain.flags.writeable = False
        cell = cell_of(self).root
        with cell.lock:
            cell.exports = [*(x for x in cell.exports if x() is not None), weakref.ref(plain)]
        return plain

    def item(self, *index: Any) -> Any:
        """As ``numpy.ndarray.item``. A traced element stays traced, as a Python number."""
        if self._kind is WEAK or (self._kind is SCALAR and self.dtype in _PYTHON_DTYPES):
            return Array(self._value, None, WEAK)
        if len(index) == 1 and isinstance(index[0], tuple):
            index = index[0]
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        element = self[index] if len(index) > 1 else np.ravel(self)[index[0] if index else 0]
        if type(element) is not Array:
            return element.item()
        python_type = PYTHON_TYPES.get(self.dtype.kind, int)
        return Array(read(element.astype(python_type)), None, WEAK)

    def tolist(self) -> Any:
        """As ``numpy.ndarray.tolist``."""
        return [row.tolist() for row in self] if self.shape else self.item()

    def __copy__(self) -> Any:
        return self if self._kind in (SCALAR, WEAK) else self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array, (np.array(self),)

    @ufunc_protocol
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not ufunc.signature:
            return call_directly(ufunc, args, kwargs)
        return call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return cast(ModuleType, IMPLEMENTATIONS[NAMESPACE](api_version))

    def __getitem__(self, key: Any) -> Any:
        return call_operator(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_basic = type(key) in _BASIC_KEYS or (
            type(key) is tuple and _BASIC_KEYS.issuperset(map(type, key))
        )
        if is_basic or self._kind in (SCALAR, WEAK):
            call_directly(operator.setitem, (self, key, value), _NO_KEYWORDS)
            return
        with _several_cells, cell_of(self).lock:  # a mask reads the rest, and writes it back
            call_directly(operator.setitem, (self, key, value), _NO_KEYWORDS)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if callable(attribute := getattr(np.ndarray, name)):
            return _method(attribute, call).__get__(self)
        return call(attribute.__get__, (self,), _NO_KEYWORDS)

    def __rdivmod__(self, other: Any) -> Any:
        return call(divmod, (other, self), _NO_KEYWORDS)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __neg__, __pos__ = _method(operator.neg), _method(operator.pos)
    __abs__, __invert__ = _method(operator.abs), _method(operator.invert)
    __divmod__, __round__ = _method(divmod), _method(round)

    # Every other ndarray method is found by __getattr__. These are the hot or the typed ones.
    astype, copy = _method(np.ndarray.astype), _method(np.ndarray.copy)
    reshape, transpose = _method(np.ndarray.reshape), _method(np.ndarray.transpose)
    T = property(_method(np.transpose))
    flat = property(
        _method(vars(np.ndarray)["flat"].__get__), lambda self, new: self.flat.__setitem__(..., new)
    )
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real), lambda self, new: self.real.__setitem__(..., new))
    imag = property(_method(np.imag), lambda self, new: self.imag.__setitem__(..., new))


class ArrayFlags(SimpleNamespace):
    """The part of ``ndarray.flags`` that follows from an array's layout."""

    def __init__(self, array: Array) -> None:
        c, f = is_contiguous(array, "C"), is_contiguous(array, "F")
        writeable = array._kind not in (SCALAR, WEAK) and layout_of(array).writeable
        vars(self).update(c_contiguous=c, f_contiguous=f, contiguous=c, writeable=writeable)

    def __getitem__(self, name: str) -> Any:
        aliases = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        return vars(self)[aliases.get(name, name.lower())]

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise UnsupportedError(
            "the flags of a traced array cannot be assigned.", "Use x.setflags(write=...)."
        )


def length_of(x: Any, /) -> int:
    """``len``, but for its demand that the result be a fixed number."""
    return x.shape[0] if type(x) is Array and x.shape else len(x)


def layout_of(array: Array) -> Layout:
    return array._layout or dense(array._value.shape)


def byte_strides(array: Array) -> Shape:
    itemsize = (array._cell or array._value).dtype.itemsize
    return tuple(stride * itemsize for stride in layout_of(array).strides)


def is_contiguous(array: Array, order: str) -> bool:
    if array._kind in (REAL, IMAG):
        return array.size <= 1
    if not (answer := layout_of(array).is_contiguous(order)) and OPEN:
        doubt(layout_of(array).coincidences())
    return answer


def allocate(array: Array) -> NDArray:
    """An empty ndarray with the array's shape, dtype and axis order."""
    strides = dense(array.shape, layout_of(array).order).strides
    return np.ndarray(array.shape, array.dtype, strides=[s * array.itemsize for s in strides])


def cell_of(array: Array) -> Cell:
    if array._cell is None:
        layout = layout_of(array)
        cell = Cell(array._value, layout, array._birth)
        cell.nest = array._nest
        with _making_cell:
            if array._cell is None:
                array._layout, array._version, array._cell = layout, 0, cell
    return array._cell


def birth_of(array: Array) -> float:
    """``Level.newest`` when its memory was made."""
    return array._birth if array._cell is None else array._cell.birth


def region_of(cell: Cell, layout: Layout, kind: Kind = ARRAY) -> Array:
    array = Array(NO_DATA, layout, kind)  # until it is first read
    array._cell = cell
    return array


def view(array: Array, layout: Layout) -> Array:
    if array._kind in (SCALAR, WEAK):  # NumPy makes a new 0-d array of a scalar first
        array = Array(array._value)
    return region_of(cell_of(array), layout, array._kind)


def read(array: Array) -> Value:
    """The array's present value, which no later write will change."""
    cell = array._cell
    if cell is not None and array._version != cell.version:
        with cell.lock:
            array._value = part_of(cell.read(layout_of(array)), array._kind)
            array._version = cell.version
    return array._value


def writable_cell(array: Array) -> Cell:
    if array._kind in (SCALAR, WEAK):
        raise TypeError(f"'{array.__class__.__name__}' object does not support item assignment")
    if not layout_of(array).writeable:
        raise ValueError("assignment destination is read-only")
    return cell_of(array)


def write(array: Array, new: Value) -> None:
    """Overwrite the array with a value of its dtype that broadcasts to its shape."""
    cell, layout = writable_cell(array), layout_of(array)
    with cell.lock:
        cell.write(layout, with_part(lambda: cell.read(layout), new, array._kind))


def write_where(array: Array, mask: Value, new: Value) -> None:
    """Overwrite some elements, without undoing another thread's writes to the rest."""
    with writable_cell(array).lock:
        write(array, where(mask, new, read(array)))


def new_array(value: Value, order: Shape | None = None) -> Array:
    """A new array whose axes lie in ``order``, even if it has none."""
    return Array(
        value, dense(value.shape, order) if order and order != _C_ORDER[: len(order)] else None
    )


def result(value: Value, order: Shape | None = None) -> Any:
    """A computed value as NumPy returns one: a new array, or a scalar if it has no axes."""
    if value.shape:
        return new_array(value, order) if order else Array(value)
    return Array(value, None, SCALAR) if isinstance(value, Tensor) else value[()]


def detached(number: Number) -> Number:
    """A number or an array, as a constant to every derivative."""
    traced: object = number
    if type(traced) is not Array:
        return number
    return cast(Number, Array(opaque(read(traced)), None, traced._kind))


def is_traced(array: Array) -> bool:
    return isinstance(array._value if array._cell is None else read(array), Tensor)


def shown(array: Array) -> Any:
    """The ndarray or number to print for an array, or None if it stands for no one value."""
    value: Value | None = read(array)
    while isinstance(value, Tensor):
        value = value.shown()
    if value is None or array._kind not in (SCALAR, WEAK):
        return value if value is None else np.asarray(value)
    return value.item() if array._kind is WEAK else value[()]


def _levels_of(array: Array) -> Iterator[Level]:
    value = read(array)
    while isinstance(value, Tensor):
        yield value.level
        value = value.value


def is_differentiated(array: Array) -> bool:
    return any(level.differentiates for level in _levels_of(array))


def note_text(array: Array, text: str) -> str:
    """Have an array's derivatives remember its digits, which must not become a number again."""
    for level in _levels_of(array):
        if level.differentiates:
            level.digits_shown = level.digits_shown or set()
            level.digits_shown.update(DIGITS.findall(text))
    return text


def _untraced(array: Array, destination: str) -> NDArray:
    value = ensure_alive(read(array))
    if not isinstance(value, Tensor):
        return value
    if not value.level.number:  # a constant that lies on a device
        return decide(value, destination)
    refusal = untraced_write_error(value, destination)
    if package_of(sys._getframe(2)) in ("numpy", "scipy"):  # they catch errors and carry on
        value.level.hidden_refusal = refusal
    raise refusal


def untraced_write_error(value: Tensor, destination: str) -> UntracedWriteError:
    return UntracedWriteError(
        f"a value traced by {value.level.name} was put into {destination}, which cannot hold it.",
        "The code that did so is compiled, or runs as it is. Wrap compiled code in "
        "functrans.custom_op, and a callback that it calls in functrans.plain_numpy. "
        "If no derivative is wanted, pass it functrans.stop_gradient(x).",
    )
