"""Triangular systems, and the factorisations that produce them: Cholesky, LU and QR.

Each is differentiated as LAPACK computes it, and where it has no derivative the rules give NaN.
"""

import math
from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import (
    DType,
    Flags,
    NDArray,
    Seeds,
    Spec,
    Value,
    Values,
    common_shape,
    filled,
    spec_of,
)
from functrans._ops.conditions import (
    is_matrix,
    is_square,
    is_system,
)
from functrans._ops.linalg import adjoint, always, as_column, nan_where, per_matrix, sum_terms
from functrans._ops.matrices import (
    above,
    beside,
    column_sums,
    columns,
    diagonal,
    epsilon,
    folded,
    for_each_matrix,
    half,
    mirrored,
    rows,
    scale_columns,
    stacked_op,
    triangle,
    unit_diagonal,
)
from functrans._ops.pointwise import constant, convert, equal, is_complex, times
from functrans._ops.reductions import total
from functrans._ops.shapes import align_examples, swap_last, zeros_like
from functrans._ops.ufuncs import absolute


def _substitute(a: NDArray, b: NDArray, lower: bool) -> NDArray:
    """Solve a row at a time, but for the whole stack at once."""
    x, n = np.array(b, order="C"), a.shape[-1]
    with np.errstate(all="ignore"):
        for i in range(n) if lower else reversed(range(n)):
            known = slice(i) if lower else slice(i + 1, n)
            x[..., i, :] -= (a[..., i, None, known] @ x[..., known, :])[..., 0, :]
            x[..., i, :] /= a[..., i, i, None]
    return x


def _triangular_spec(a: Value, b: Value, lower: bool) -> Spec:
    return Spec(common_shape(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], a.dtype)


def _triangular_kernel(a: NDArray, b: NDArray, lower: bool) -> NDArray:
    from scipy.linalg import get_blas_funcs

    shape = _triangular_spec(a, b, lower).shape
    b = np.broadcast_to(b, shape)
    if a.ndim == 2 and b.ndim > 2:  # one system with many right-hand sides
        sides = np.moveaxis(b, -2, 0)
        flat = sides.reshape(len(a), math.prod(sides.shape[1:]))
        return np.moveaxis(_triangular_kernel(a, flat, lower).reshape(sides.shape), 0, -2).copy()
    if math.prod(shape[:-2]) > 4 * shape[-2]:
        return _substitute(a, b, lower)
    trsm = get_blas_funcs("trsm", dtype=a.dtype)
    a = np.broadcast_to(a, shape[:-2] + a.shape[-2:])
    return for_each_matrix(lambda a, b: trsm(1, a, b, lower=lower), shape, a, b)


def _triangular_jvp(
    tangents: Sequence[Value], out: Value, a: Value, b: Value, lower: bool
) -> Value:
    by_a = None if tangents[0] is None else -(triangle(tangents[0], lower) @ out)
    return solve_triangular(a, sum_terms(by_a, tangents[1]), lower=lower)


def _triangular_vjp(
    cotangent: Value, wanted: Flags, out: Value, a: Value, b: Value, lower: bool
) -> Seeds:
    by_b = solve_triangular(adjoint(a), cotangent, lower=not lower)
    return [-triangle(by_b @ adjoint(out), lower) if wanted[0] else None, by_b]


# It reads one triangle, and a zero on the diagonal gives inf or NaN rather than an error.
solve_triangular: Op = Op(
    "solve_triangular",
    _triangular_kernel,
    _triangular_spec,
    batch=lambda size, batched, a, b, lower: solve_triangular(
        *align_examples(batched, [a, b]), lower=lower
    ),
    jvp=_triangular_jvp,
    vjp=_triangular_vjp,
    saves=lambda wanted: (0, RESULT),
    accepts=lambda a, b, *, lower: is_system(a, b),
)


def right_divide(b: Value, a: Value, lower: bool) -> Value:
    """``b`` times the inverse of a triangle of ``a``."""
    return swap_last(solve_triangular(swap_last(a), swap_last(b), lower=not lower))


def whiten(a: Value, factor: Value) -> Value:
    """``inv(L) @ a @ inv(L).H``, for a lower triangular L."""
    return right_divide(solve_triangular(factor, a, lower=True), adjoint(factor), lower=False)


def _cholesky_jvp(tangents: Sequence[Value], out: Value, a: Value) -> Value:
    return out @ half(whiten(mirrored(tangents[0], lower=True), out), lower=True)


def _cholesky_vjp(cotangent: Value, wanted: Flags, out: Value, a: Value) -> Seeds:
    middle = half(adjoint(out) @ triangle(cotangent, lower=True), lower=True)
    left = solve_triangular(adjoint(out), middle, lower=False)
    return [folded(right_divide(left, out, lower=True), lower=True)]


# The lower factor, from the lower triangle.
cholesky = stacked_op(
    "cholesky",
    np.linalg.cholesky,
    spec_of,
    jvp=_cholesky_jvp,
    vjp=_cholesky_vjp,
    saves=lambda wanted: (RESULT,),
    raises=always,
    accepts=is_square,
)


def _row_order_kernel(pivots: NDArray) -> NDArray:
    n = pivots.shape[-1]
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), n)
    order, each = np.tile(np.arange(n), (len(swaps), 1)), np.arange(len(swaps))
    for i, other in enumerate(swaps.T):
        order[each, i], order[each, other] = order[each, other], order[each, i]
    return order.reshape(pivots.shape)


# LAPACK's pivots are swaps, to be made in turn. This is the order that they leave the rows in.
row_order = stacked_op(
    "row_order",
    _row_order_kernel,
    lambda pivots: Spec(pivots.shape, np.intp),
    accepts=lambda pivots: pivots.ndim > 0 and pivots.dtype.kind in "iu",
)


def permutation(pivots: Value, dtype: DType) -> Value:
    """The matrix P for which ``P @ A == L @ U``."""
    return convert(equal(as_column(row_order(pivots)), np.arange(pivots.shape[-1])), dtype)


def _lu_kernel(a: NDArray) -> tuple[NDArray, NDArray]:
    from scipy.linalg import get_lapack_funcs

    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    packed, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], np.int32)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[index], pivots[index], _ = getrf(a[index])
    return packed, pivots


def unpack_lu(packed: Value) -> tuple[Value, Value]:
    return unit_diagonal(triangle(packed, lower=True)), triangle(packed, lower=False)


def _lu_jvp(tangents: Sequence[Value], out: Values, a: Value) -> Seeds:
    low, up = unpack_lu(out[0])
    permuted = permutation(out[1], a.dtype) @ tangents[0]
    both = right_divide(solve_triangular(low, permuted, lower=True), up, lower=False)
    return low @ triangle(both, lower=True, strict=True) + triangle(both, lower=False) @ up, None


def _lu_vjp(cotangents: Values, wanted: Flags, out: Values, a: Value) -> Seeds:
    low, up = map(adjoint, unpack_lu(out[0]))
    both = triangle(low @ cotangents[0], lower=True, strict=True)
    both = both + triangle(cotangents[0] @ up, lower=False)
    permuted = right_divide(solve_triangular(low, both, lower=False), up, lower=True)
    return [swap_last(permutation(out[1], a.dtype)) @ permuted]


# Of square matrices: both factors packed into one matrix, and the pivots.
lu = stacked_op(
    "lu_factor",
    _lu_kernel,
    lambda a: (spec_of(a), Spec(a.shape[:-1], np.int32)),
    jvp=_lu_jvp,
    vjp=_lu_vjp,
    saves=lambda wanted: (RESULT,),
    multiple=True,
    accepts=is_square,
)


# A "complete" or "full" basis has columns beyond those that the matrix determines. One real
# column is still fixed by the others. Any more are LAPACK's choice, and their derivative is NaN.
def _is_determined(extra: Value) -> bool:
    return extra.shape[-1] == 1 and not is_complex(extra)


def push_completed(change: Value, basis: Value) -> Value:
    """The tangent of a whole basis, given that of its leading columns."""
    count = change.shape[-1]
    if count == basis.shape[-1]:
        return change
    extra = columns(basis, count, None)
    turn = -(columns(basis, 0, count) @ (adjoint(change) @ extra))
    return beside(change, turn if _is_determined(extra) else turn * constant(math.nan, turn))


def pull_completed(cotangent: Value, basis: Value, count: int) -> Value:
    """The transpose of ``push_completed``. Extra columns that nothing used do no harm."""
    if count == basis.shape[-1]:
        return cotangent
    leading, by_extra = columns(cotangent, 0, count), columns(cotangent, count, None)
    if _is_determined(by_extra):
        return leading - columns(basis, count, None) @ (
            adjoint(by_extra) @ columns(basis, 0, count)
        )
    unknown = times(by_extra, filled(by_extra.shape, by_extra.dtype, math.nan))
    return leading + per_matrix(total(unknown, axes=(basis.ndim - 2, basis.ndim - 1)))


def _qr_infer(a: Value, mode: str) -> tuple[Spec, Spec]:
    *stack, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    return Spec((*stack, m, k), a.dtype), Spec((*stack, k, n), a.dtype)


def _leading_triangle(r: Value, k: int) -> Value:
    """The square part of R, with NaN for a column that only rounding makes independent."""
    square = columns(rows(r, 0, k), 0, k)
    lost = absolute(diagonal(square)) <= k * epsilon(r) * column_sums(absolute(square))
    return scale_columns(square, nan_where(lost, r.dtype))


def _qr_jvp(tangents: Sequence[Value], out: Values, a: Value, mode: str) -> Seeds:
    k = min(a.shape[-2:])
    q = columns(out[0], 0, k)
    moved = right_divide(columns(tangents[0], 0, k), _leading_triangle(out[1], k), lower=False)
    within = adjoint(q) @ moved
    by_q = moved - q @ half(within + adjoint(within), lower=False)
    by_r = triangle(adjoint(q) @ tangents[0] + adjoint(by_q) @ a, lower=False)
    below = filled((*a.shape[:-2], out[1].shape[-2] - k, a.shape[-1]), a.dtype)
    return push_completed(by_q, out[0]), above(by_r, below)


def _qr_vjp(cotangents: Seeds, wanted: Flags, out: Values, a: Value, mode: str) -> Seeds:
    k = min(a.shape[-2:])
    q = columns(out[0], 0, k)
    by_q = zeros_like(q) if cotangents[0] is None else pull_completed(cotangents[0], out[0], k)
    direct = None
    if cotangents[1] is not None:  # through R = Q.H @ A
        by_r = triangle(rows(cotangents[1], 0, k), lower=False)
        by_q, direct = by_q + a @ adjoint(by_r), q @ by_r
    moved = by_q - q @ mirrored(adjoint(q) @ by_q, lower=False)
    leading = right_divide(moved, adjoint(_leading_triangle(out[1], k)), lower=True)
    rest = filled((*a.shape[:-1], a.shape[-1] - k), a.dtype)
    return [sum_terms(beside(leading, rest), direct)]


qr = stacked_op(
    "qr",
    lambda a, mode: tuple(np.linalg.qr(a, mode)),
    _qr_infer,
    jvp=_qr_jvp,
    vjp=_qr_vjp,
    saves=lambda wanted: (0, RESULT),
    multiple=True,
    accepts=lambda a, *, mode: is_matrix(a) and mode in ("reduced", "complete"),
)
