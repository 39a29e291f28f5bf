"""Abstract values: all that an op's shape rule may know about an operand."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
# An operand of an op: an ndarray, a NumPy scalar or a Tensor. Each has a shape and a dtype.
Value: TypeAlias = Any

SUPPORTED_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")


class Spec:
    """The shape and dtype of an array, which can stand in for it in ``make_fx``."""

    __slots__ = ("dtype", "shape")
    __module__ = "functrans"

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        self.shape: Shape = tuple(shape) if hasattr(shape, "__iter__") else (shape,)
        self.dtype: DType = np.dtype(dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def spec_of(value: Value) -> Spec:
    return Spec(value.shape, value.dtype)


def describe(value: Value) -> str:
    """A short form such as ``float64[2,3]``."""
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def is_inexact(value: Value) -> bool:
    """Whether the value's dtype can carry a derivative."""
    return value.dtype.kind in "fc"


def filled(shape: Shape, dtype: DType, number: complex = 0) -> Value:
    """A constant that takes the memory of one element, whatever its shape."""
    element = dtype.type(number)
    return np.ndarray(shape, dtype, element.tobytes(), 0, (0,) * len(shape)) if shape else element
