"""``scipy.linalg``'s linear systems. ``overwrite_*`` only permits a write, so none is made."""

from typing import Any

import numpy as np
import scipy.linalg

from functrans._array.array import result
from functrans._array.operands import as_array, require, value_of
from functrans._array.registry import refuse_keywords
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value
from functrans._ops import bands as banded
from functrans._ops import factorisations, linalg, matrices
from functrans._ops.linalg import adjoint
from functrans._ops.pointwise import where
from functrans._ops.shapes import reshape, swap_last
from functrans.numpy._composition import composed
from functrans.numpy._decompositions import (
    has_residuals,
    invert_above_cutoff,
    least_squares,
    squared_residuals,
)
from functrans.scipy import _matrix_ops
from functrans.scipy._lapack import (
    BEFORE_1_18,
    at_least_matrix,
    common_stack,
    operands,
    require_finite,
    require_matrix,
    require_square,
    solved,
)

_DEFINITE = ("pos", "positive definite")


def _as_assumed(a: Value, structure: str | None, lower: bool) -> Value:
    """The matrix that SciPy sees when it reads only what a structure leaves open."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("diagonal", "tridiagonal"):
        distances = abs(np.subtract.outer(*[np.arange(a.shape[-1])] * 2))
        return where(distances <= (structure == "tridiagonal"), a, 0)
    if structure in ("lower triangular", "upper triangular"):
        return matrices.triangle(a, structure == "lower triangular")
    if structure in ("sym", "symmetric"):
        part = matrices.half(a, lower)
        return part + swap_last(part)
    if structure in ("her", "hermitian", *_DEFINITE):
        return matrices.mirrored(a, lower)
    raise ValueError(f"{structure} is not a recognized matrix structure")


def _solve_factored(low: Value, b: Value) -> Value:
    halfway = factorisations.solve_triangular(low, b, lower=True)
    return factorisations.solve_triangular(adjoint(low), halfway, lower=False)


@composed(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = as_array(a), as_array(b)
    dtype = np.result_type(a.dtype, b.dtype, 1.0)
    a, b = operands(a.astype(dtype), b.astype(dtype), check_finite=check_finite)
    if transposed and dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot transpose a complex matrix")
    a = _as_assumed(require_square(at_least_matrix(a)), assume_a, bool(lower))
    a, b = swap_last(a) if transposed else a, reshape(b, b.shape or (1,))
    if a.size == 1:  # SciPy divides, whatever the shape of b
        require(result(a) != 0, np.linalg.LinAlgError, "Singular matrix")
        return result(b / reshape(a, a.shape[:-1] if b.ndim == 1 else a.shape))
    if assume_a in _DEFINITE:
        return solved(lambda b: _solve_factored(factorisations.cholesky(a), b), a, b)
    return solved(lambda b: linalg.solve(a, b), a, b)


@composed(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    a = require_square(*operands(a, check_finite=check_finite))
    a = _as_assumed(a, assume_a, bool(lower))
    if assume_a in _DEFINITE:
        identity = np.eye(a.shape[-1], dtype=a.dtype)
        return result(_solve_factored(factorisations.cholesky(a), identity))
    return result(linalg.inv(a))


@composed(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = result(require_square(*operands(a, check_finite=check_finite)))
    return np.linalg.det(a.astype(np.promote_types(a.dtype, float)))


@composed(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    if np.ndim(lower):  # `cho_factor` repeats it for a stack, and SciPy reads only the first
        lower = np.ravel(lower)[0]
    factor, b = operands(factor, b, check_finite=check_finite)
    require_square(factor)
    return solved(lambda b: _solve_factored(factor if lower else adjoint(factor), b), factor, b)


def _transposed(a: Value, trans: Any) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return a if trans in (0, "N") else swap_last(a) if trans in (1, "T") else adjoint(a)


@composed(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = operands(a, b, check_finite=check_finite)
    a = _transposed(require_square(a), trans)
    lower = bool(lower) == (trans in (0, "N"))
    if unit_diagonal:
        a = matrices.unit_diagonal(a)
    elif b.size:
        require(np.linalg.diagonal(result(a)) != 0, np.linalg.LinAlgError, "singular matrix")
    return solved(lambda b: factorisations.solve_triangular(a, b, lower=lower), a, b)


@composed(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed, pivots = lu_and_piv
    if check_finite:  # SciPy trusts the factors
        require_finite(as_array(b))
    packed, b = operands(packed, b, check_finite=False)
    factors = _transposed(require_square(packed), trans)
    units = matrices.unit_diagonal(factors)
    swaps = factorisations.permutation(value_of(pivots), packed.dtype)

    def substitute(b: Value) -> Value:
        if trans in (0, "N"):
            halfway = factorisations.solve_triangular(units, swaps @ b, lower=True)
            return factorisations.solve_triangular(factors, halfway, lower=False)
        halfway = factorisations.solve_triangular(factors, b, lower=True)
        return swap_last(swaps) @ factorisations.solve_triangular(units, halfway, lower=False)

    return solved(substitute, packed, b)


@composed(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    lower, upper = map(int, l_and_u)
    ab, b = operands(ab, b, check_finite=check_finite)
    if require_matrix(ab).shape[-2] != lower + upper + 1:
        raise ValueError(f"ab must have l + u + 1 = {lower + upper + 1} rows, not {ab.shape[-2]}")
    return solved(lambda b: banded.solve_banded(*common_stack(ab, b), upper=upper), ab, b)


@composed(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = operands(ab, b, check_finite=check_finite)
    width = require_matrix(ab).shape[-2] - 1
    mirror = banded.adjoint_bands(ab, 0 if lower else width)
    top, bottom = (mirror, ab) if lower else (ab, mirror)
    middle = (matrices.rows(top, width, None) + matrices.rows(bottom, 0, 1)) * 0.5
    bands = matrices.above(matrices.rows(top, 0, width), middle)
    bands = matrices.above(bands, matrices.rows(bottom, 1, None))
    return solved(
        lambda b: banded.solve_banded(*common_stack(bands, b), upper=width, definite=True),
        ab,
        b,
    )


@composed(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = operands(a, b, q, check_finite=True)
    if q.shape[-2:] != (require_square(a).shape[-1], require_square(b).shape[-1]):
        raise ValueError(f"shapes {a.shape}, {b.shape} and {q.shape} are incompatible")
    return result(_matrix_ops.sylvester(*common_stack(a, b, q)))


@composed(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, np.conj(as_array(a)).mT, q)


@composed(scipy.linalg.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = require_matrix(*operands(a, check_finite=check_finite))
    truncates = atol is not None or rtol is not None
    atol = 0.0 if atol is None else atol
    rtol = max(a.shape[-2:]) * matrices.epsilon(a) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError("atol and rtol values must be positive.")
    inverse, rank = invert_above_cutoff(a, rtol, atol, truncates=truncates)
    return (inverse, rank) if return_rank else inverse


@composed(scipy.linalg.pinvh)
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = matrices.mirrored(require_square(*operands(a, check_finite=check_finite)), bool(lower))
    inverse, rank = pinv(result(a), atol=atol, rtol=rtol, return_rank=True, check_finite=False)
    return (inverse, rank if rank.ndim else rank.item()) if return_rank else inverse


@composed(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    refuse_keywords("scipy.linalg.lstsq", lapack_driver=lapack_driver not in (None, "gelsd"))
    a, b = map(result, operands(a, b, check_finite=check_finite))
    if a.ndim > 2 or b.ndim > 2 or not a.size:
        raise UnsupportedError(
            "scipy.linalg.lstsq takes only a single, non-empty traced matrix.",
            "Use vmap for a stack, or numpy.linalg.lstsq for an empty matrix.",
        )
    if require_matrix(a).shape[0] != len(b):
        raise ValueError(f"shapes {a.shape} and {b.shape} are incompatible")
    cutoff = matrices.epsilon(a) if cond is None else cond
    solution, rank = least_squares(a, b, cutoff, cond is not None)
    residuals = np.empty(0, a.dtype)
    if BEFORE_1_18:
        if has_residuals(a, rank):
            residuals = squared_residuals(a, b, solution)
        return solution, residuals, rank.item(), np.linalg.svdvals(a)
    if len(a) > len(solution):
        squares = squared_residuals(a, b, solution).astype(a.dtype)
        residuals = np.where(rank < len(solution), np.nan, squares)
    return solution, residuals, rank.astype(np.int64), np.linalg.svdvals(a)
