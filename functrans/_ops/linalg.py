"""Products, inverses and determinants of stacks of matrices. Their rules multiply plainly."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import NDArray, Shape, Spec, Value, filled, spec_of
from functrans._ops.memory import take
from functrans._ops.pointwise import (
    conj,
    constant,
    convert,
    imag,
    is_complex,
    make_complex,
    real_dtype,
)
from functrans._ops.reductions import total
from functrans._ops.shapes import (
    align_examples,
    insert_axis,
    move_axis,
    reshape,
    swap_last,
    transpose,
)

_MINORS_UP_TO = 4  # the size up to which cofactors are written as determinants of minors


def adjoint(a: Value) -> Value:
    return swap_last(conj(a))


def as_column(x: Value) -> Value:
    return insert_axis(x, x.ndim)


def as_row(x: Value) -> Value:
    return insert_axis(x, x.ndim - 1)


def per_matrix(x: Value) -> Value:
    """One number for each matrix of a stack, in a shape that broadcasts against the stack."""
    return reshape(x, (*x.shape, 1, 1)) if x.shape else x


def inner(a: Value, b: Value) -> Value:
    """The sum of the products of corresponding entries, for each matrix of a stack."""
    entries = a * b
    return total(entries, axes=(entries.ndim - 2, entries.ndim - 1))


def sum_terms(*terms: Value | None) -> Value | None:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _always(*operands: Value, **params: Any) -> bool:
    return True


def matmul_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError("matmul: an operand does not have enough dimensions; use * for scalars")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"matmul: shapes {a} and {b} have a mismatch in their core dimension")
    stack = a[:-2] if a[:-2] == b[:-2] else np.broadcast_shapes(a[:-2], b[:-2])
    return stack + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _matmul_batch(size: int, batched: Sequence[bool], a: Value, b: Value) -> Value:
    shape = (size, *matmul_shape(a.shape[batched[0] :], b.shape[batched[1] :]))
    if not batched[1] and b.ndim <= 2:  # one large product rather than many small ones
        return reshape(reshape(a, (math.prod(a.shape[:-1]), a.shape[-1])) @ b, shape)
    if not batched[0] and a.ndim <= 2 and b.ndim == 2:
        return b @ (swap_last(a) if a.ndim == 2 else a)
    a = as_row(a) if a.ndim - batched[0] == 1 else a
    b = as_column(b) if b.ndim - batched[1] == 1 else b
    return reshape(matmul(*align_examples(batched, [a, b])), shape)


def _matmul_vjp(
    cotangent: Value, wanted: Sequence[bool], out: Value, a: Value, b: Value
) -> list[Value]:
    def by_first() -> Value:
        if b.ndim == 1:
            return (as_column(cotangent) if cotangent.ndim else cotangent) * conj(b)
        if a.ndim == 1 and b.ndim > 2:
            return as_row(cotangent) @ adjoint(b)
        return cotangent @ adjoint(b)

    def by_second() -> Value:
        if a.ndim == 1:
            return conj(a) * cotangent if b.ndim == 1 else as_column(conj(a)) * as_row(cotangent)
        if b.ndim > 2:
            return adjoint(a) @ cotangent
        rows = math.prod(a.shape[:-1])  # folding the stack into the rows sums over it
        folded = reshape(cotangent, (rows, *b.shape[1:]))
        return adjoint(reshape(a, (rows, a.shape[-1]))) @ folded

    return [by_first() if wanted[0] else None, by_second() if wanted[1] else None]


matmul: Op = Op(
    "matmul",
    np.matmul,
    lambda a, b: Spec(matmul_shape(a.shape, b.shape), a.dtype),
    batch=_matmul_batch,
    jvp=lambda tangents, out, a, b: sum_terms(
        None if tangents[0] is None else tangents[0] @ b,
        None if tangents[1] is None else a @ tangents[1],
    ),
    vjp=_matmul_vjp,
    saves=lambda wanted: [1 - position for position in (0, 1) if wanted[position]],
)

inv: Op = Op(
    "inv",
    np.linalg.inv,
    spec_of,
    batch=lambda size, batched, a: inv(a),
    jvp=lambda tangents, out, a: -(out @ tangents[0] @ out),
    vjp=lambda cotangent, wanted, out, a: [-(adjoint(out) @ cotangent @ adjoint(out))],
    saves=lambda wanted: (RESULT,),
    raises=_always,
)


def _solve_batch(size: int, batched: Sequence[bool], a: Value, b: Value) -> Value:
    if not batched[0] and a.ndim == 2 and b.ndim == 3:  # factorise once for all examples
        columns = reshape(move_axis(b, 0, 1), (b.shape[1], size * b.shape[2]))
        return move_axis(reshape(solve(a, columns), (b.shape[1], size, b.shape[2])), 1, 0)
    return solve(*align_examples(batched, [a, b]))


def _solve_jvp(tangents: Sequence[Value], out: Value, a: Value, b: Value) -> Value:
    return solve(a, sum_terms(tangents[1], None if tangents[0] is None else -(tangents[0] @ out)))


def _solve_vjp(
    cotangent: Value, wanted: Sequence[bool], out: Value, a: Value, b: Value
) -> list[Value]:
    by_b = solve(adjoint(a), cotangent)
    return [-(by_b @ adjoint(out)) if wanted[0] else None, by_b]


# The right-hand side is always a stack of matrices, never a vector.
solve: Op = Op(
    "solve",
    np.linalg.solve,
    lambda a, b: Spec(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], a.dtype),
    batch=_solve_batch,
    jvp=_solve_jvp,
    vjp=_solve_vjp,
    saves=lambda wanted: (0, RESULT),
    raises=_always,
)


def cofactors(a: Value) -> Value:
    """The derivative of the determinant, at any rank."""
    n, stack = a.shape[-1], a.ndim - 2
    if n <= 1:
        return filled(a.shape, a.dtype, 1)
    if n > _MINORS_UP_TO:
        return large_cofactors(a)
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    rows, columns = others[:, None, :, None], others[None, :, None, :]
    minors = take(a, rows, columns, key=(), axes=(stack, stack + 1))
    minors = transpose(minors, (*range(4, 4 + stack), 0, 1, 2, 3))
    signs = ((-1) ** np.add.outer(np.arange(n), np.arange(n))).astype(a.dtype)
    return (det(minors) if n > 2 else reshape(minors, a.shape)) * signs


def _large_cofactors_kernel(a: NDArray) -> NDArray:
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.linalg.det(u) * np.linalg.det(vh)
    result = phase[..., None, None] * ((u * others[..., None, :]) @ vh).conj()
    return np.where(finite, result, np.nan)


def _cofactors_change(direction: Value, out: Value, a: Value) -> Value:
    """The Hessian of the determinant times a direction. It needs an invertible matrix."""
    inverse = swap_last(inv(a))
    return per_matrix(inner(out, direction)) * inverse - out @ swap_last(direction) @ inverse


large_cofactors: Op = Op(
    "cofactors",
    _large_cofactors_kernel,
    spec_of,
    batch=lambda size, batched, a: large_cofactors(a),
    jvp=lambda tangents, out, a: _cofactors_change(tangents[0], out, a),
    vjp=lambda cotangent, wanted, out, a: [conj(_cofactors_change(conj(cotangent), out, a))],
    saves=lambda wanted: (0, RESULT),
)

det: Op = Op(
    "det",
    np.linalg.det,
    lambda a: Spec(a.shape[:-2], a.dtype),
    batch=lambda size, batched, a: det(a),
    jvp=lambda tangents, out, a: inner(cofactors(a), tangents[0]),
    vjp=lambda cotangent, wanted, out, a: [per_matrix(cotangent) * conj(cofactors(a))],
    saves=lambda wanted: (0,),
)


def _slogdet_jvp(tangents: Sequence[Value], out: Value, a: Value) -> tuple[Value, Value]:
    change = inner(swap_last(inv(a)), tangents[0])
    if not is_complex(a):
        return None, change
    turn = make_complex(constant(0, out[1]), imag(change))
    return turn * out[0], convert(change, out[1].dtype)


def _slogdet_vjp(cotangents: Sequence[Value], wanted: Any, out: Value, a: Value) -> list[Value]:
    by_sign, by_log = cotangents
    weight = filled(out[1].shape, out[1].dtype) if by_log is None else by_log
    if is_complex(a) and by_sign is not None:
        weight = make_complex(weight, imag(by_sign * conj(out[0])))
    return [per_matrix(convert(weight, a.dtype)) * adjoint(inv(a))]


slogdet: Op = Op(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    lambda a: (Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))),
    batch=lambda size, batched, a: slogdet(a),
    jvp=_slogdet_jvp,
    vjp=_slogdet_vjp,
    saves=lambda wanted: (0, RESULT),
    multiple=True,
)
