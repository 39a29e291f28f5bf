"""Eigenvalues and singular values, with their vectors.

A vector whose value repeats has a NaN derivative. The values and other vectors never meet it.
A complex vector is free to turn in phase. The decompositions' rules do not turn it, and
``lock_phase`` then adds the turn that keeps LAPACK's convention, so callers must apply it.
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
    Shape,
    Spec,
    Value,
    Values,
    spec_of,
)
from functrans._ops.conditions import (
    is_matrix,
    is_square,
)
from functrans._ops.factorisations import pull_completed, push_completed
from functrans._ops.linalg import (
    adjoint,
    always,
    as_column,
    as_row,
    nan_where,
    per_matrix,
    reliable_inverse,
    sum_terms,
)
from functrans._ops.matrices import (
    column_sums,
    columns,
    diagonal,
    diagonal_matrix,
    epsilon,
    folded,
    mirrored,
    on_diagonal,
    rows,
    scale_columns,
    stacked_op,
)
from functrans._ops.pointwise import (
    conj,
    convert,
    equal,
    imag,
    is_complex,
    real_dtype,
    times,
    where,
)
from functrans._ops.reductions import all_true, any_true, largest
from functrans._ops.shapes import broadcast, swap_last
from functrans._ops.ufuncs import absolute

_ROUNDINGS = 16  # how many epsilons apart two computed values may be, and yet be one value


def _idle(used: Values, cotangents: Seeds, values_used: Value) -> Value:
    """Which columns of these matrices of vectors have no part in the function.

    A cotangent of zero does not show that. In ``V @ diag(log(w)) @ V.T`` at the identity it is
    zero only because ``log(w)`` is, and the derivative depends on how the vectors jump. So the
    column, or else its value, must also have gone unread.
    """
    silent: Value = np.array(True)
    unread = silent
    for mask, cotangent in zip(used, cotangents, strict=True):
        if cotangent is not None:
            silent = silent & all_true(equal(cotangent, 0), axes=(cotangent.ndim - 2,))
            unread = unread & ~(any_true(mask, axes=(mask.ndim - 2,)) if mask.ndim else mask)
    return silent & (unread | ~values_used)


def _with_values_read(vectors: Value, values: Value) -> Value:
    """For a rule of the values alone. Their own use is another op's, which ``_idle`` cannot see."""
    return vectors + as_row(convert(values - values, vectors.dtype))


def _over_gaps(change: Value, values: Value, idle: Value | None = None) -> Value:
    """Each entry over ``values[j] - values[i]``, with zero on the diagonal and NaN at a repeat.

    A gap that is only rounding spoils just the entries that are not zero, so that a function of
    the leading vectors has a derivative however many negligible values follow. A gap of exactly
    zero spoils its entry too, unless both of its vectors are ``idle``.
    """
    if not change.size:
        return change
    own = on_diagonal(values.shape[-1])
    gaps = as_row(values) - as_column(values)
    size = per_matrix(largest(absolute(values), axes=(values.ndim - 1,)))
    repeated = (absolute(gaps) <= _ROUNDINGS * epsilon(values) * size) & ~own
    trusted = times(change, nan_where(repeated, change.dtype))
    moot = own if idle is None else own | (as_row(idle) & as_column(idle) & repeated)
    return where(own, 0, trusted / convert(where(moot, 1, gaps), change.dtype))


def _values_spec(a: Value, **params: object) -> Spec:
    return Spec((*a.shape[:-2], min(a.shape[-2:])), real_dtype(a.dtype))


def _lost(pivots: Value) -> Value:
    """Where a pivot fixes no phase: it is too small, or this LAPACK did not make it real."""
    limit = math.sqrt(epsilon(pivots))
    return (absolute(pivots) < limit) | (absolute(imag(pivots)) > limit)


def _lock_jvp(tangents: Sequence[Value], out: Value, vectors: Value, pivots: Value) -> Value:
    carried = None if tangents[0] is None else lock_phase(tangents[0], pivots)
    if tangents[1] is None:
        return carried
    angles = imag(tangents[1] / pivots) * nan_where(_lost(pivots), real_dtype(out.dtype))
    return sum_terms(carried, scale_columns(out, angles) * -1j)


def _lock_vjp(cotangent: Value, wanted: Flags, out: Value, vectors: Value, pivots: Value) -> Seeds:
    torque = imag(column_sums(conj(cotangent) * out))
    rounding = 4 * _ROUNDINGS * epsilon(out) * column_sums(absolute(cotangent))
    # Most functions of the vectors do not depend on their phases, and so need no pivot.
    lost = _lost(pivots)
    needless = lost & (absolute(torque) <= rounding)
    torque = where(needless, 0, torque) * nan_where(lost & ~needless, torque.dtype)
    by_pivots = convert(torque, out.dtype) * 1j / conj(where(lost, 1, pivots))
    return [conj(lock_phase(conj(cotangent), pivots)), by_pivots]


# Each column, turned so that its pivot stays real. The pivots are real, so only derivatives change.
lock_phase: Op = stacked_op(
    "lock_phase",
    lambda vectors, pivots: vectors.copy(),
    lambda vectors, pivots: spec_of(vectors),
    jvp=_lock_jvp,
    vjp=_lock_vjp,
    saves=lambda wanted: (1, RESULT),
    accepts=lambda vectors, pivots: is_matrix(vectors),
)


def _eigh_kernel(
    a: NDArray, lower: bool, driver: str | None = None, subset: tuple[int, int] | None = None
) -> tuple[NDArray, NDArray]:
    if driver is None or not a.size:
        values, vectors = np.linalg.eigh(a, "L" if lower else "U")
        return values, vectors
    import scipy.linalg

    # Each of SciPy's drivers chooses its own signs, and other ones again for a subset.
    options = {"lower": lower, "driver": driver, "check_finite": False}
    values, vectors = scipy.linalg.eigh(a, **options)
    if subset:
        chosen = scipy.linalg.eigh(a, subset_by_index=subset, **options)[1]
        vectors[..., subset[0] : subset[1] + 1] = chosen
    return values, vectors


def _eigh_jvp(
    tangents: Sequence[Value], out: Values, a: Value, lower: bool, **options: object
) -> Seeds:
    values, vectors = out
    change = adjoint(vectors) @ mirrored(tangents[0], lower) @ vectors
    by_vectors = vectors @ _over_gaps(change, values)
    return convert(diagonal(change), values.dtype), by_vectors


def _eigh_vjp(
    cotangents: Seeds,
    wanted: Flags,
    out: Values,
    a: Value,
    lower: bool,
    used: Sequence[Value] = (),
    **options: object,
) -> Seeds:
    (by_values, by_vectors), (values, vectors) = cotangents, out
    left = None if by_values is None else scale_columns(vectors, by_values)
    if by_vectors is not None:
        mixing = _over_gaps(
            adjoint(vectors) @ by_vectors, values, _idle(used[1:], [by_vectors], used[0])
        )
        left = sum_terms(left, vectors @ mixing)
    return [folded(sum_terms(left) @ adjoint(vectors), lower)]


def _eigh_accepts(
    a: Value, *, lower: bool, driver: str | None = None, subset: Shape | None = None
) -> bool:
    in_range = subset is None or (len(subset) == 2 and 0 <= subset[0] <= subset[1] < a.shape[-1])
    return is_square(a) and in_range and driver in (None, "ev", "evd", "evr", "evx")


eigh = stacked_op(
    "eigh",
    _eigh_kernel,
    lambda a, **options: (_values_spec(a), spec_of(a)),
    jvp=_eigh_jvp,
    vjp=_eigh_vjp,
    asks_usage=True,
    saves=lambda wanted: (RESULT,),
    multiple=True,
    raises=always,
    accepts=_eigh_accepts,
)


def _eigenvectors(a: Value, lower: bool) -> Value:
    values, vectors = eigh.each(a, lower=lower)
    return _with_values_read(vectors, values)


def _eigvalsh_jvp(tangents: Sequence[Value], out: Value, a: Value, lower: bool) -> Value:
    vectors = _eigenvectors(a, lower)
    return convert(column_sums(conj(vectors) * (mirrored(tangents[0], lower) @ vectors)), out.dtype)


eigvalsh = stacked_op(
    "eigvalsh",
    lambda a, lower: np.linalg.eigvalsh(a, "L" if lower else "U"),
    _values_spec,
    jvp=_eigvalsh_jvp,
    vjp=lambda cotangent, wanted, out, a, lower: _eigh_vjp(
        (cotangent, None), wanted, (out, _eigenvectors(a, lower)), a, lower
    ),
    saves=lambda wanted: (0,),
    raises=always,
    accepts=lambda a, *, lower: is_square(a),
)


def complex_dtype(a: Value) -> DType:
    return np.result_type(a.dtype, np.complex64)


def _left_vectors(vectors: Value) -> Value:
    """NaN for a defective matrix, whose computed eigenvectors only rounding tells apart."""
    return reliable_inverse(vectors, epsilon(vectors) ** -0.75)


def _eig_jvp(tangents: Sequence[Value], out: Values, a: Value) -> Seeds:
    values, vectors = out
    change = _left_vectors(vectors) @ convert(tangents[0], vectors.dtype) @ vectors
    moved = vectors @ _over_gaps(change, values)
    return diagonal(change), _across(moved, vectors)


def _across(change: Value, vectors: Value) -> Value:
    """Each column without its part along the unit vector that it belongs to."""
    return change - scale_columns(vectors, column_sums(conj(vectors) * change))


def _eig_vjp(
    cotangents: Seeds, wanted: Flags, out: Values, a: Value, used: Sequence[Value]
) -> Seeds:
    (by_values, by_vectors), (values, vectors) = cotangents, out
    middle = None if by_values is None else diagonal_matrix(by_values, vectors)
    if by_vectors is not None:
        mixing = adjoint(vectors) @ _across(by_vectors, vectors)
        idle = _idle(used[1:], [by_vectors], used[0])
        middle = sum_terms(middle, _over_gaps(mixing, conj(values), idle))
    return [
        convert(adjoint(_left_vectors(vectors)) @ sum_terms(middle) @ adjoint(vectors), a.dtype)
    ]


# The results are complex whatever the values, so that their dtype is known in advance.
eig = stacked_op(
    "complex_eig",
    lambda a: tuple(x.astype(complex_dtype(a), copy=False) for x in np.linalg.eig(a)),
    lambda a: (Spec(a.shape[:-1], complex_dtype(a)), Spec(a.shape, complex_dtype(a))),
    jvp=_eig_jvp,
    vjp=_eig_vjp,
    asks_usage=True,
    saves=lambda wanted: (RESULT,),
    multiple=True,
    raises=always,
    accepts=is_square,
)


def _svd_infer(a: Value, full_matrices: bool) -> tuple[Spec, Spec, Spec]:
    *stack, m, n = a.shape
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    return Spec((*stack, m, left), a.dtype), _values_spec(a), Spec((*stack, right, n), a.dtype)


def _inverse_sums(values: Value, a: Value, idle: Value | None = None) -> Value:
    """``1 / (values[i] + values[j])``. The diagonal turns phases, which real vectors lack."""
    sums = convert(as_row(values) + as_column(values), a.dtype)
    if idle is not None:
        sums = where(as_row(idle) & as_column(idle) & equal(sums, 0), 1, sums)
    own = on_diagonal(values.shape[-1])
    return 1 / sums if is_complex(a) else where(own, 0, 1 / where(own, 1, sums))


def _thin(out: Values) -> tuple[Value, Value, Value]:
    """U, the singular values and V, with one column for each value."""
    k = out[1].shape[-1]
    return columns(out[0], 0, k), out[1], adjoint(rows(out[2], 0, k))


def _beyond(change: Value, basis: Value, values: Value) -> Value | None:
    """The part of each column that lies outside the span of a tall basis, over its value."""
    if basis.shape[-2] == basis.shape[-1]:
        return None
    return scale_columns(change - basis @ (adjoint(basis) @ change), 1 / values)


def _svd_jvp(tangents: Sequence[Value], out: Values, a: Value, full_matrices: bool) -> Seeds:
    u, values, v = _thin(out)
    moved = tangents[0] @ v
    change = adjoint(u) @ moved
    together = _over_gaps(change + adjoint(change), values) * 0.5
    apart = (change - adjoint(change)) * _inverse_sums(values, a) * 0.5
    by_u = sum_terms(u @ (together + apart), _beyond(moved, u, values))
    by_v = sum_terms(v @ (together - apart), _beyond(adjoint(tangents[0]) @ u, v, values))
    by_vh = adjoint(push_completed(by_v, adjoint(out[2])))
    return push_completed(by_u, out[0]), convert(diagonal(change), values.dtype), by_vh


def _svd_vjp(
    cotangents: Seeds,
    wanted: Flags,
    out: Values,
    a: Value,
    full_matrices: bool,
    used: Sequence[Value] = (),
) -> Seeds:
    (u, values, v), (by_u, by_values, by_vh) = _thin(out), cotangents
    count = values.shape[-1]
    by_u = None if by_u is None else pull_completed(by_u, out[0], count)
    by_v = None if by_vh is None else pull_completed(adjoint(by_vh), adjoint(out[2]), count)
    if by_u is not None or by_v is not None:
        masks = broadcast(used[0], out[0].shape), swap_last(broadcast(used[2], out[2].shape))
        idle = _idle([columns(mask, 0, count) for mask in masks], [by_u, by_v], used[1])
        divisors = where(idle & equal(values, 0), 1, values)  # so that 0 / 0 is not met

    def through(cotangent: Value, basis: Value) -> Value:
        """What one side's vectors contribute, before the product with the other side's."""
        turn = adjoint(basis) @ cotangent
        turn = (turn - adjoint(turn)) * 0.5
        within = _over_gaps(turn, values, idle) + turn * _inverse_sums(values, a, idle)
        return sum_terms(basis @ within, _beyond(cotangent, basis, divisors))

    terms = (
        None if by_values is None else scale_columns(u, by_values) @ adjoint(v),
        None if by_u is None else through(by_u, u) @ adjoint(v),
        None if by_v is None else u @ adjoint(through(by_v, v)),
    )
    return [sum_terms(*terms)]


svd = stacked_op(
    "svd",
    lambda a, full_matrices: tuple(np.linalg.svd(a, full_matrices)),
    _svd_infer,
    jvp=_svd_jvp,
    vjp=_svd_vjp,
    asks_usage=True,
    saves=lambda wanted: (RESULT,),
    multiple=True,
    raises=always,
    accepts=lambda a, *, full_matrices: is_matrix(a),
)


def _thin_svd(a: Value) -> tuple[Value, Value, Value]:
    u, values, vh = svd.each(a, full_matrices=False)
    return _with_values_read(u, values), values, vh


def _svdvals_jvp(tangents: Sequence[Value], out: Value, a: Value) -> Value:
    u, _, vh = _thin_svd(a)
    return convert(column_sums(conj(u) * (tangents[0] @ adjoint(vh))), out.dtype)


svdvals = stacked_op(
    "svdvals",
    np.linalg.svdvals,
    _values_spec,
    jvp=_svdvals_jvp,
    vjp=lambda cotangent, wanted, out, a: _svd_vjp(
        (None, cotangent, None), wanted, _thin_svd(a), a, False
    ),
    saves=lambda wanted: (0,),
    raises=always,
    accepts=is_matrix,
)
