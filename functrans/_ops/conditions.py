"""The vocabulary of ``Op.accepts``: what ops commonly ask of their operands and parameters."""

from collections.abc import Sequence

from functrans._core.sizes import is_one
from functrans._core.spec import Shape, Value, is_inexact


def are_axes(axes: Sequence[int], ndim: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < ndim for axis in axes)


def is_permutation(axes: Sequence[int], ndim: int) -> bool:
    return len(axes) == ndim and are_axes(axes, ndim)


def broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(is_one(n) or n == m for n, m in pairs)


def one_dtype(*values: Value) -> bool:
    return len({x.dtype for x in values}) == 1


def left_to_ufunc(*operands: Value) -> bool:
    return True  # since inference asks the ufunc for a loop of exactly these dtypes


def any_operand(x: Value) -> bool:
    return True


def real_operand(x: Value) -> bool:
    return bool(x.dtype.kind == "f")


def two_of_one_dtype(x: Value, y: Value) -> bool:
    return one_dtype(x, y)


def has_axis(x: Value, *, axis: int) -> bool:
    return 0 <= axis < x.ndim


def has_axes(x: Value, *, axes: Shape) -> bool:
    return are_axes(axes, x.ndim)


def has_derivative(x: Value, *, order: int) -> bool:
    return is_inexact(x) and order >= 0


def is_matrix(a: Value) -> bool:
    return a.ndim >= 2 and is_inexact(a)


def is_square(a: Value) -> bool:
    return is_matrix(a) and a.shape[-1] == a.shape[-2]


def is_system(a: Value, b: Value) -> bool:
    return is_square(a) and is_matrix(b) and a.dtype == b.dtype and b.shape[-2] == a.shape[-1]
