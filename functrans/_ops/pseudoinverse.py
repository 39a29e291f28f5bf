"""The pseudoinverse, differentiated at constant rank.

Its rules use projectors rather than singular vectors, so repeated singular values are no obstacle.
They take matrices that are at least as tall as wide, and form nothing larger than those.
"""

from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import RESULT
from functrans._core.spec import (
    Flags,
    NDArray,
    Seeds,
    Spec,
    Value,
    Values,
)
from functrans._ops.conditions import (
    broadcasts,
    is_matrix,
    is_square,
)
from functrans._ops.linalg import adjoint, always, as_column, as_row, per_matrix
from functrans._ops.matrices import stacked_op
from functrans._ops.pointwise import convert, equal, where
from functrans._ops.shapes import swap_last
from functrans._ops.spectra import svd


def _kernel(
    a: NDArray, relative: NDArray, absolute: NDArray, hermitian: bool, truncates: bool
) -> tuple[NDArray, NDArray]:
    u, values, vh = np.linalg.svd(a, full_matrices=False, hermitian=hermitian)
    kept = values > (absolute + relative * values.max(-1, initial=0))[..., None]
    inverses = 1 / np.where(kept, values, np.inf)
    return vh.conj().mT @ (inverses[..., None] * u.conj().mT), kept.sum(-1)


def _unless_full(rank: Value, size: int, term: Value) -> Value:
    """A term that vanishes at full rank, where computing it would only amplify rounding."""
    return where(per_matrix(equal(rank, size)), 0, term)


def _truncation_term(seed: Value, a: Value, rank: Value, transposed: bool) -> Value:
    """What the projector formula misses when the discarded singular values are not zero."""
    u, values, vh = svd.each(a, full_matrices=False)
    kept = as_column(rank) > np.arange(values.shape[-1])
    across = as_column(kept) & ~as_row(kept)
    large, small = where(across, as_column(values), 1), where(across, as_row(values), 0)
    by_gap, by_sum = (small / large / large / (large + sign * small) for sign in (-1, 1))
    by_gap, by_sum = (convert(x + swap_last(x), a.dtype) for x in (by_gap, by_sum))
    left, right = (vh, u) if transposed else (adjoint(u), adjoint(vh))
    change = left @ seed @ right
    middle = ((change + adjoint(change)) * by_gap + (change - adjoint(change)) * by_sum) * 0.5
    return right @ middle @ left


def _jvp(
    tangents: Sequence[Value], out: Values, a: Value, *cutoffs: Value, **params: bool
) -> Seeds:
    (x, rank), change = out, tangents[0]
    if change is None:
        return None, None
    within = x @ change
    left = (x @ adjoint(x)) @ adjoint(change)
    right = adjoint(within) @ x
    tangent = _unless_full(rank, a.shape[-2], left - (left @ a) @ x) - within @ x
    tangent = tangent + _unless_full(rank, a.shape[-1], right - (x @ a) @ right)
    if params["truncates"]:
        tangent = tangent + _truncation_term(change, a, rank, transposed=False)
    return tangent, None


def _vjp(
    cotangents: Values, wanted: Flags, out: Values, a: Value, *cutoffs: Value, **params: bool
) -> Seeds:
    (x, rank), seed = out, cotangents[0]
    within = seed @ adjoint(x)
    left = adjoint(seed) @ (x @ adjoint(x))
    right = adjoint(x) @ adjoint(within)
    by_a = _unless_full(rank, a.shape[-2], left - a @ (x @ left)) - adjoint(x) @ within
    by_a = by_a + _unless_full(rank, a.shape[-1], right - right @ (x @ a))
    if params["truncates"]:
        by_a = by_a + _truncation_term(seed, a, rank, transposed=True)
    return [by_a, None, None]


def _accepts(
    a: Value, relative: Value, absolute: Value, *, hermitian: bool, truncates: bool
) -> bool:
    fit = all(broadcasts(cutoff.shape, a.shape[:-2]) for cutoff in (relative, absolute))
    return fit and (is_square(a) if hermitian else is_matrix(a))


# The pseudoinverse and the rank, given a relative and an absolute cutoff for each matrix.
# `truncates` says that these may discard more than rounding errors.
pinv = stacked_op(
    "pseudoinverse",
    _kernel,
    lambda a, *cutoffs, **params: (
        Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
        Spec(a.shape[:-2], np.intp),
    ),
    jvp=_jvp,
    vjp=_vjp,
    saves=lambda wanted: (0, RESULT),
    multiple=True,
    raises=always,
    accepts=_accepts,
)
