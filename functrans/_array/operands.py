"""Turns whatever NumPy accepts as an array into a value, and values into the dtypes asked for."""

import collections
import functools
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from functrans._array.array import Array, layout_of, read
from functrans._array.foreign import CONVERTIBLE, behaviour_would_be_lost, role_of
from functrans._array.kinds import PYTHON_TYPES, WEAK
from functrans._array.layout import Layout, dense, layout_of_ndarray
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._array.registry import IMPLEMENTATIONS, ROUTED
from functrans._core.dispatch import Tensor
from functrans._core.errors import UnsupportedError
from functrans._core.sizes import Size, are_equal, as_number, for_any_size, is_one
from functrans._core.snapshot import snapshot
from functrans._core.spec import (
    SUPPORTED_DTYPES,
    DType,
    NDArray,
    Shape,
    Value,
    common_shape,
    filled,
)
from functrans._ops.control import check
from functrans._ops.pointwise import convert
from functrans._ops.shapes import reshape, stack

NUMBERS = (int, float, complex)
SEQUENCES = (list, tuple, collections.deque)


class ArrayLike:
    """Something made from an Array that NumPy would take as an array, such as ``x.flat``."""

    base: Array

    def _as_operand(self) -> Array:
        """What ``np.asarray`` would make of it."""
        raise NotImplementedError


def converted(x: Any) -> Any:
    """The array that a convertible object stands for. Its ``__array__`` may give a traced one."""
    return (
        x.view(np.ndarray)
        if isinstance(x, np.ndarray)
        else overlaid(IMPLEMENTATIONS[ROUTED](x.__array__))
    )


def is_device_array(x: Any) -> bool:
    cls = type(x)
    return str(cls.__module__).startswith("jax") and isinstance(x, sys.modules["jax"].Array)


def supported(dtype: Any) -> DType:
    """The dtype in native byte order, or a refusal if it cannot be traced."""
    native: DType = np.dtype(dtype)
    if (
        native not in SUPPORTED_DTYPES
        and (native := native.newbyteorder("=")) not in SUPPORTED_DTYPES
    ):
        raise UnsupportedError(
            f"dtype {dtype} cannot be traced.",
            "Convert to bool, an integer, float16 to float64, complex64 or complex128.",
        )
    return native


def plain(array: NDArray) -> NDArray:
    """The ndarray as the base class and in native byte order, without copying if it is already."""
    if type(array) is not np.ndarray:
        if type(array) is not np.memmap:
            raise behaviour_would_be_lost(array)
        array = array.view(np.ndarray)
    return array if array.dtype in SUPPORTED_DTYPES else array.astype(supported(array.dtype))


def arrays_in(tree: Any) -> Iterator[Array]:
    """The Arrays in nested lists, tuples, dicts and slices."""
    if type(tree) is Array:
        yield tree
    elif isinstance(tree, SEQUENCES):
        for item in tree:
            if type(item) is Array:
                yield item
            elif type(item) not in NUMBERS:
                yield from arrays_in(item)
    elif type(tree) is Size:
        yield from arrays_in([as_number(tree)])
    elif isinstance(tree, ArrayLike):
        yield tree.base
    elif type(tree) is dict:
        yield from arrays_in(list(tree.values()))
    elif type(tree) is slice:
        yield from arrays_in((tree.start, tree.stop, tree.step))
    elif type(tree) is not np.ndarray and role_of(type(tree)) is CONVERTIBLE:
        yield from arrays_in([converted(tree)])


def has_array(tree: Any) -> bool:
    if type(tree) not in (tuple, list):
        return next(arrays_in(tree), None) is not None
    for item in tree:  # every call of a NumPy function comes here, and generators are slow
        if type(item) is Array or (type(item) not in NUMBERS and has_array(item)):
            return True
    return False


def value_of(x: Any, dtype: DType | None = None) -> Value:
    """The value that an array-like has now, cast as an assignment would if ``dtype`` is given."""
    if type(x) is Array:
        if dtype is None:
            return read(x)
        return cast_weak(x, dtype) if x._kind is WEAK else cast(read(x), dtype)
    if type(x) is not np.ndarray:
        if type(x) is Size:
            return value_of(as_number(x), dtype)
        if isinstance(x, SEQUENCES) and has_array(x):
            return _assemble(x, dtype)
        if role_of(type(x)) is CONVERTIBLE:
            return value_of(converted(x), dtype)
    if isinstance(x, np.ndarray):
        if OVERLAYS and type(traced := overlaid(x)) is Array:
            return value_of(traced, dtype)
        value = snapshot(plain(x))
        return value if dtype is None else cast(value, dtype)
    if isinstance(x, ArrayLike):
        return value_of(x._as_operand(), dtype)
    made = plain(np.array(x, dtype))
    return made if made.shape else made[()]


def _assemble(items: Any, dtype: DType | None) -> Value:
    values = [value_of(item, dtype) for item in items]
    if len({value.shape for value in values}) > 1:
        raise ValueError("setting an array element with a sequence: the shape is inhomogeneous")
    if len(dtypes := {value.dtype for value in values}) > 1:
        values = [convert(value, np.result_type(*dtypes)) for value in values]
    return stack.apply(values, {"axis": 0})


def as_array(x: Any) -> Array:
    """An operand as an Array. A plain ndarray becomes a copy with the same axis order."""
    if type(x) is Array:
        return x
    value = value_of(x)
    return Array(value, dense(value.shape, arrangement(x, value).order) if value.ndim > 1 else None)


def arrangement(x: Any, value: Value) -> Layout:
    """The layout of an array-like whose value is ``value``."""
    if type(x) is Array:
        return layout_of(x)
    return layout_of_ndarray(x) if isinstance(x, np.ndarray) else dense(value.shape)


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
    return convert(value, dtype)


def require(condition: Any, error: type[Exception], message: str) -> None:
    """Raise unless a condition holds everywhere: in every example, and every call of a graph."""
    check(value_of(condition), error=functools.partial(error, message))


def cast_weak(number: Array, dtype: DType) -> Value:
    """A traced Python number in a dtype. As in NumPy, an integer must fit."""
    value = read(number)
    if value.dtype.kind == "i" and dtype.kind in "iu" and dtype != value.dtype:
        limits = np.iinfo(dtype)
        fits = (value >= limits.min) & (value <= min(limits.max, np.iinfo(value.dtype).max))
        require(Array(fits), OverflowError, f"Python integer out of bounds for {dtype}")
    return cast(value, dtype)


def promotion_type(x: Any) -> Any:
    """What stands for an operand in ``np.result_type``: a dtype, or a number if it is weak."""
    if type(x) is Array:
        return PYTHON_TYPES[x.dtype.kind](0) if x._kind is WEAK else x.dtype
    if type(x) in NUMBERS:
        return x
    if type(x) is Size:
        return 0
    return x.dtype if isinstance(x, np.ndarray | np.generic) else value_of(x).dtype


def promote(*operands: Any) -> list[Value]:
    """The operands' values in their common dtype."""
    dtype = supported(np.result_type(*map(promotion_type, operands)))
    return [value_of(x, dtype) for x in operands]


@for_any_size
def fit(value: Value, shape: Shape) -> Value:
    """A value that is being assigned to ``shape``, without any extra leading axes."""
    if value.shape == shape or not value.shape:
        return value
    extra = max(value.ndim - len(shape), 0)
    pairs = zip(value.shape[::-1], (shape[::-1] + (1,) * extra), strict=False)
    if not all(is_one(n) or are_equal(n, target) for n, target in pairs):
        raise ValueError(
            f"could not broadcast input array from shape {value.shape} into shape {shape}"
        )
    return reshape(value, value.shape[extra:])


def stand_in(x: Any) -> NDArray:
    """A plain array of the same shape and dtype, on which NumPy can raise its own errors."""
    return np.asarray(filled(tuple(map(int, x.shape)), x.dtype))


def sketch(x: Any) -> NDArray:
    """A stand-in for questions that no length bears on. It has 2 for each symbolic size."""
    return np.asarray(filled(tuple(2 if type(n) is Size else n for n in x.shape), x.dtype))


def require_broadcastable(shape: Shape, target: Shape) -> None:
    if len(target) < len(shape) or common_shape(shape, target) != target:
        raise ValueError(f"an array of shape {shape} cannot be broadcast to {target}")


def is_constant(x: Any) -> bool:
    return not any(isinstance(read(array), Tensor) for array in arrays_in(x))
