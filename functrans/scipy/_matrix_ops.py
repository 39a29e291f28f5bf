"""The primitives that only ``scipy.linalg`` needs: matrix functions and structured systems.

The derivative of each is the op itself or another of these, so they work at every order.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from functrans._core.dispatch import RESULT
from functrans._core.spec import Flags, NDArray, Seeds, Spec, Value, spec_of
from functrans._ops.conditions import (
    is_square,
    is_system,
)
from functrans._ops.control import opaque
from functrans._ops.determinants import slogdet
from functrans._ops.linalg import adjoint, nan_where, per_matrix, sum_terms
from functrans._ops.matrices import above, beside, columns, for_each_matrix, rows, stacked_op
from functrans._ops.pointwise import convert, equal, where
from functrans._ops.reductions import total
from functrans._ops.shapes import zeros_like
from functrans._ops.spectra import complex_dtype
from functrans._ops.ufuncs import absolute


def _expm_change(a: Value, direction: Value) -> Value:
    """The corner of the exponential of ``[[a, direction], [0, a]]``."""
    n = a.shape[-1]
    # A long direction would force needless squarings, and each of those costs digits.
    size = total(absolute(opaque(direction)), axes=(a.ndim - 2, a.ndim - 1))
    size = per_matrix(convert(where(size > np.finfo(a.dtype).tiny, size, 1), a.dtype))
    whole = expm(above(beside(a, direction / size), beside(zeros_like(a), a)))
    return columns(rows(whole, 0, n), n, None) * size


expm = stacked_op(
    "expm",
    lambda a: np.ascontiguousarray(scipy.linalg.expm(a)),
    spec_of,
    jvp=lambda tangents, out, a: _expm_change(a, tangents[0]),
    vjp=lambda cotangent, wanted, out, a: [_expm_change(adjoint(a), cotangent)],
    saves=lambda wanted: (0,),
    accepts=is_square,
)


def _solve_one_sylvester(a: NDArray, b: NDArray, q: NDArray) -> Any:
    is_finite = all(np.isfinite(x).all() for x in (a, b, q))
    return scipy.linalg.solve_sylvester(a, b, q) if is_finite else math.nan


def _sylvester_jvp(tangents: Sequence[Value], out: Value, a: Value, b: Value, q: Value) -> Value:
    by_a = None if tangents[0] is None else -(tangents[0] @ out)
    by_b = None if tangents[1] is None else -(out @ tangents[1])
    return sylvester(a, b, sum_terms(by_a, by_b, tangents[2]))


def _sylvester_vjp(
    cotangent: Value, wanted: Flags, out: Value, a: Value, b: Value, q: Value
) -> Seeds:
    by_q = sylvester(adjoint(a), adjoint(b), cotangent)
    by_a = -(by_q @ adjoint(out)) if wanted[0] else None
    return [by_a, -(adjoint(out) @ by_q) if wanted[1] else None, by_q]


def _sylvester_accepts(a: Value, b: Value, q: Value) -> bool:
    one_stack = a.shape[:-2] == b.shape[:-2] == q.shape[:-2]
    return one_stack and is_system(a, q) and is_square(b) and q.shape[-1] == b.shape[-1]


# The X for which `a @ X + X @ b == q`.
sylvester = stacked_op(
    "solve_sylvester",
    lambda a, b, q: for_each_matrix(_solve_one_sylvester, q.shape, a, b, q),
    lambda a, b, q: spec_of(q),
    jvp=_sylvester_jvp,
    vjp=_sylvester_vjp,
    saves=lambda wanted: (0, 1, RESULT),
    accepts=_sylvester_accepts,
)


def _stein_jvp(tangents: Seeds, out: Value, a: Value, q: Value) -> Value:
    change = tangents[0]
    by_a = None if change is None else change @ out @ adjoint(a) + a @ out @ adjoint(change)
    return stein(a, sum_terms(by_a, tangents[1]))


def _stein_vjp(cotangent: Value, wanted: Flags, out: Value, a: Value, q: Value) -> Seeds:
    by_q = stein(adjoint(a), cotangent)
    return [by_q @ a @ adjoint(out) + adjoint(by_q) @ a @ out if wanted[0] else None, by_q]


# The X for which `X - a @ X @ adjoint(a) == q`.
stein = stacked_op(
    "solve_discrete_lyapunov",
    lambda a, q: for_each_matrix(scipy.linalg.solve_discrete_lyapunov, q.shape, a, q),
    lambda a, q: spec_of(q),
    jvp=_stein_jvp,
    vjp=_stein_vjp,
    saves=lambda wanted: (0, RESULT),
    accepts=lambda a, q: is_system(a, q) and a.shape == q.shape,
    raises=lambda a, q: True,
)


def _solve_riccati(*stacks: NDArray, is_discrete: bool) -> NDArray:
    solve = scipy.linalg.solve_discrete_are if is_discrete else scipy.linalg.solve_continuous_are
    return for_each_matrix(lambda a, b, q, r, s: solve(a, b, q, r, s=s), stacks[0].shape, *stacks)


def _riccati_accepts(
    a: Value, b: Value, q: Value, r: Value, s: Value, *, is_discrete: bool
) -> bool:
    fits = a.shape == q.shape and b.shape == s.shape and r.shape[:-1] == b.shape[:-2] + b.shape[-1:]
    return fits and is_system(a, b) and is_square(r) and a.shape[:-2] == b.shape[:-2]


# It has no rules, since its derivative comes from its equation: see ``_equations``.
riccati = stacked_op(
    "solve_riccati",
    _solve_riccati,
    lambda a, *others, is_discrete: spec_of(a),
    accepts=_riccati_accepts,
    raises=lambda *operands, is_discrete: True,
)


def _sqrtm_change(root: Value, direction: Value) -> Value:
    singular = equal(
        slogdet.each(opaque(root))[0], 0
    )  # where LAPACK would divide by epsilon instead
    change = sylvester(root, root, convert(direction, root.dtype))
    return change * per_matrix(nan_where(singular, root.dtype))


# The result is complex whatever the values, so that its dtype is known in advance.
sqrtm = stacked_op(
    "complex_sqrtm",
    lambda a: scipy.linalg.sqrtm(a).astype(complex_dtype(a), order="C"),
    lambda a: Spec(a.shape, complex_dtype(a)),
    jvp=lambda tangents, out, a: _sqrtm_change(out, tangents[0]),
    vjp=lambda cotangent, wanted, out, a: [
        convert(_sqrtm_change(adjoint(out), cotangent), a.dtype)
    ],
    saves=lambda wanted: (RESULT,),
    accepts=is_square,
)
