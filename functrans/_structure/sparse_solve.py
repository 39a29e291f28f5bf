"""Solving a real system in a traced sparse matrix, by SuperLU, differentiable at any order."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from functrans._custom.custom_op import custom_op
from functrans._structure.matrices import Pattern, TracedSparse


def solve_sparse(matrix: TracedSparse, side: Any) -> Any:
    return _solve(matrix.data, side, matrix.pattern)


def _by_superlu(data: Any, side: Any, pattern: Pattern) -> Any:
    try:
        return splu(pattern.holding(data).tocsc()).solve(side)
    except RuntimeError as error:
        raise np.linalg.LinAlgError("Singular matrix") from error


def _jvp(out: Any, primals: Any, tangents: Any) -> Any:
    data, _, pattern = primals
    return _solve(data, tangents[1] - TracedSparse(pattern, tangents[0]) @ out, pattern)


def _vjp(out: Any, primals: Any, cotangent: Any) -> Any:
    data, _, pattern = primals
    by_side = solve_sparse(TracedSparse(pattern, data).T, cotangent)
    return -by_side[pattern.rows] * out[pattern.indices], by_side, None


_solve = custom_op(_by_superlu, shape=lambda data, side, pattern: side, jvp=_jvp, vjp=_vjp)
