"""The vocabulary of the factorisations' rules: triangles, diagonals and blocks of stacks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._core.dispatch import OPS, Op
from functrans._core.sizes import OPEN, for_any_size, picked, sizes_of
from functrans._core.spec import Flags, NDArray, Shape, Value
from functrans._ops.linalg import adjoint, as_column, as_row
from functrans._ops.memory import take
from functrans._ops.pointwise import constant, convert, equal, where
from functrans._ops.reductions import total
from functrans._ops.shapes import along, concatenate, with_batch
from functrans._ops.sizes import counting


def stacked_op(name: str, kernel: Callable[..., Any], infer: Any, **rules: Any) -> Op:
    """An op on stacks that all have one shape, to which a batch is just one more axis."""

    def batch(size: int, batched: Flags, *operands: Value, **params: object) -> Value:
        pairs = zip(operands, batched, strict=True)
        return OPS[name](*(with_batch(x, has_batch, size) for x, has_batch in pairs), **params)

    return Op(name, kernel, infer, batch, **rules)


def for_each_matrix(function: Callable[..., Any], shape: Shape, *stacks: NDArray) -> NDArray:
    """Fill a new stack, for the routines that take one matrix at a time."""
    out = np.empty(shape, stacks[0].dtype)
    for index in np.ndindex(shape[:-2]) if out.size else ():
        out[index] = function(*(stack[index] for stack in stacks))
    return out


def epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _diagonal_numbers(rows: int, columns: int) -> Value:
    return counting(columns) - as_column(counting(rows))


def on_diagonal(n: int) -> Value:
    if OPEN and sizes_of([n]):
        return equal(_diagonal_numbers(n, n), 0)
    return np.eye(n, dtype=bool)


def up_to_diagonal(rows: int, columns: int, k: int = 0) -> Value:
    if OPEN and sizes_of([rows, columns]):
        return _diagonal_numbers(rows, columns) <= k
    return np.tri(rows, columns, k, bool)


def diagonal(a: Value) -> Value:
    return total(where(on_diagonal(a.shape[-1]), a, 0), axes=(a.ndim - 1,))


def column_sums(a: Value) -> Value:
    return total(a, axes=(a.ndim - 2,))


def scale_columns(a: Value, factors: Value) -> Value:
    return a * as_row(convert(factors, a.dtype))


def diagonal_matrix(entries: Value, like: Value) -> Value:
    return where(on_diagonal(entries.shape[-1]), as_row(convert(entries, like.dtype)), 0)


def triangle(a: Value, lower: bool, strict: bool = False) -> Value:
    if lower:
        return where(up_to_diagonal(a.shape[-2], a.shape[-1], -strict), a, 0)
    return where(up_to_diagonal(a.shape[-2], a.shape[-1], strict - 1), 0, a)


def half(a: Value, lower: bool) -> Value:
    """A triangle with its diagonal halved, so that a Hermitian matrix is it plus its adjoint."""
    return triangle(a, lower) * where(on_diagonal(a.shape[-1]), constant(0.5, a), 1)


def mirrored(a: Value, lower: bool) -> Value:
    """The Hermitian matrix that LAPACK sees when it reads one triangle."""
    part = half(a, lower)
    return part + adjoint(part)


def folded(cotangent: Value, lower: bool) -> Value:
    """The transpose of ``mirrored``."""
    return half(cotangent + adjoint(cotangent), lower)


def unit_diagonal(a: Value) -> Value:
    return where(on_diagonal(a.shape[-1]), 1, a)


def columns(a: Value, start: int | None, stop: int | None) -> Value:
    return _block(a, a.ndim - 1, slice(start, stop))


def rows(a: Value, start: int | None, stop: int | None) -> Value:
    return _block(a, a.ndim - 2, slice(start, stop))


@for_any_size
def _block(a: Value, axis: int, part: slice) -> Value:
    start, count, _ = picked(part, a.shape[axis])
    return a if count == a.shape[axis] else take(a, key=along(axis, slice(start, start + count, 1)))


def beside(left: Value, right: Value) -> Value:
    return concatenate(left, right, axis=left.ndim - 1) if right.shape[-1] else left


def above(top: Value, bottom: Value) -> Value:
    return concatenate(top, bottom, axis=top.ndim - 2) if bottom.shape[-2] else top
