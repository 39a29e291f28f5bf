"""Abstract values: all that an op's shape rule may know about an operand."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union, cast

import numpy as np
from numpy.typing import DTypeLike

from functrans._core.sizes import OPEN, is_one, sizes_of, whole

if TYPE_CHECKING:
    from functrans._core.dispatch import Tensor

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]


class Shaped(Protocol):
    """Whatever has a shape and a dtype: a value, a ``Spec``, or a variable that stands for one."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


# An operand or a result of an op. A NumPy scalar passes for an ndarray that has no axes.
Value: TypeAlias = Union[NDArray, "Tensor"]
Values: TypeAlias = Sequence[Value]
Seeds: TypeAlias = Sequence[Value | None]  # tangents or cotangents. None means zero.
Results: TypeAlias = Value | tuple[Value, ...]  # the second is for an op with several
Flags: TypeAlias = Sequence[bool]  # a flag for each of some values

SUPPORTED_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")


class Spec:
    """The shape and dtype of an array, which can stand in for it in ``make_fx``.

    A name in place of a length, as in ``Spec(("batch", 3), float)``, makes that size symbolic.
    """

    __slots__ = ("dtype", "shape")
    __module__ = "functrans"

    def __init__(self, shape: int | str | Iterable[int | str], dtype: DTypeLike) -> None:
        is_one = type(shape) is str or not hasattr(shape, "__iter__")
        self.shape: Shape = (shape,) if is_one else tuple(shape)  # type: ignore[arg-type, assignment]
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


def spec_of(value: Shaped) -> Spec:
    return Spec(value.shape, value.dtype)


def describe(value: Shaped) -> str:
    """A short form such as ``float64[2,3]``."""
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def as_index(number: int) -> "Value":
    return cast("Value", np.intp(number))


def as_truth(flag: bool) -> "Value":
    return cast("Value", np.bool_(flag))


def is_inexact(value: Shaped) -> bool:
    """Whether the value's dtype can carry a derivative."""
    return value.dtype.kind in "fc"


def filled(shape: Shape, dtype: DType, number: complex | NDArray = 0) -> NDArray:
    """A constant that takes the memory of one element, whatever its shape."""
    element = dtype.type(number)
    if OPEN and (sizes := sizes_of(shape)) and sizes.record:  # no ndarray has such a shape
        return cast(NDArray, sizes.record("broadcast_to", [element], {"shape": tuple(shape)}))
    return np.ndarray(shape, dtype, element.tobytes(), 0, (0,) * len(shape)) if shape else element


def as_shape(shape: Any) -> Shape:
    """A length or a sequence of them, as NumPy's constructors read it."""
    if OPEN and sizes_of(lengths := shape if isinstance(shape, tuple | list) else [shape]):
        if any(whole(n) < 0 for n in lengths):
            raise ValueError("negative dimensions are not allowed")
        return tuple(map(whole, lengths))
    return np.broadcast_to(0, shape).shape


def common_shape(*shapes: Any) -> Shape:
    """``np.broadcast_shapes``, which also takes symbolic sizes."""
    if OPEN and shapes:
        columns = itertools.zip_longest(*(as_shape(x)[::-1] for x in shapes), fillvalue=1)
        return tuple(_common_length(lengths, shapes) for lengths in columns)[::-1]
    return np.broadcast_shapes(*shapes)


def _common_length(lengths: Shape, shapes: object) -> int:
    first, *rest = [n for n in lengths if not is_one(n)] or [1]
    if any(n != first for n in rest):
        raise ValueError(f"shape mismatch: shapes {shapes} cannot be broadcast together")
    return first
