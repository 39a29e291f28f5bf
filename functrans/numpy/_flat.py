"""``ndarray.flat``: an array's elements in C order, read and written where they lie."""

import math
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from functrans._array.aliases import storage_of
from functrans._array.array import Array, is_contiguous, layout_of, view
from functrans._array.constants import map_nested
from functrans._array.operands import ArrayLike, as_array, is_constant, value_of
from functrans._array.registry import implements
from functrans._core.errors import SharedWriteError
from functrans._core.spec import NDArray, Shape
from functrans.numpy._decisions import decided


def _coordinates(position: Any, shape: Shape) -> tuple[Any, ...]:
    """The first is not reduced, so that it is negative or out of bounds if the position is."""
    inner = (position // math.prod(shape[a + 1 :]) % shape[a] for a in range(1, len(shape)))
    return position // math.prod(shape[1:]), *inner


def _elements(x: Any) -> Any:
    return x.copy() if type(x) is FlatIterator else x


def _reads_its_own_writes(target: Array, key: Any, source: Any) -> bool:
    """NumPy copies one element at a time, so it may read an element that it has overwritten."""
    if type(source) is FlatIterator and is_contiguous(source.base, "C"):
        source = source.base
    if type(source) is not Array or source.size < 2 or storage_of(source) != storage_of(target):
        return False
    if source._cell is not target._cell or not is_constant(key):
        return True  # traced indices decide
    written = np.ravel(layout_of(target).addresses().flat[decided(key, "an index")])
    read = np.resize(layout_of(source).addresses(), written.shape)
    changed_at = {written[step]: step for step in np.flatnonzero(written != read)[::-1]}
    return any(changed_at.get(address, step) < step for step, address in enumerate(read))


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: compare(self.copy(), _elements(other))


class FlatIterator(ArrayLike):
    """Stands for a ``numpy.flatiter`` over an Array."""

    def __init__(self, base: Array) -> None:
        self.base = base
        self.index = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.flatiter

    @property
    def coords(self) -> Shape:
        return _coordinates(self.index, self.base.shape) if self.base.ndim else ()

    def _as_operand(self) -> Array:
        return as_array(self.copy())

    def copy(self) -> Any:
        return self.base.flatten()

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _locate(self, key: Any) -> tuple[Array, Any]:
        """An alias of the array, and the subscript of it that selects what ``key`` does."""
        if isinstance(key, tuple):
            if len(key) > 1:
                raise IndexError("too many indices for flat iterator: it is 1-dimensional")
            key = key[0] if key else ...
        key = slice(None) if key is ... else key
        if (line := layout_of(self.base).reshaped((len(self),))) is not None:
            return view(self.base, line), key
        if isinstance(key, slice):
            key = np.arange(*key.indices(len(self)))
        elif type(key) is not int:
            key = as_array(key)
            if key.dtype.kind == "b" and key.shape == (len(self),):
                return self.base, key.reshape(self.base.shape)
            if key.dtype.kind not in "iu" and key.size:
                raise IndexError("a flat index must be integers, or a mask of the array's size")
            key = key.astype(np.intp)
        return self.base, _coordinates(key, self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        array, subscript = self._locate(key)
        return array[subscript].copy()

    def __setitem__(self, key: Any, new: Any) -> None:
        array, subscript = self._locate(key)
        if _reads_its_own_writes(self.base, key, new):
            raise SharedWriteError(
                "the values assigned through .flat overlap their target, so NumPy would "
                "overwrite some of them before it read them.",
                "Assign a copy of them instead.",
            )
        values = Array(value_of(_elements(new), array.dtype))
        if not values.ndim:
            array[subscript] = values
        elif not (shape := array[subscript].shape):
            raise ValueError(f"a single item of .flat cannot be set to shape {values.shape}")
        elif values.size:  # they are repeated or cut short to fit, and never broadcast
            array[subscript] = np.resize(values, shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.copy(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map_nested(_elements, args), **map_nested(_elements, kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at" or any(type(x) is FlatIterator for x in kwargs.get("out", ())):
            return NotImplemented
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = None  # type: ignore[assignment]


implements(vars(np.ndarray)["flat"].__get__)(FlatIterator)
