"""Factorisations, spectra and least squares."""

from typing import Any

import numpy as np

from functrans._array.array import Array, detached, result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._array.ufunc_methods import NO_VALUE
from functrans._core.spec import Value, common_shape
from functrans._ops import factorisations, matrices, pseudoinverse, spectra
from functrans._ops.control import opaque
from functrans._ops.linalg import adjoint, as_column, as_row
from functrans._ops.pointwise import equal, is_complex, real, where
from functrans._ops.reductions import argmax
from functrans._ops.shapes import broadcast
from functrans._ops.ufuncs import absolute
from functrans.numpy._composition import composed
from functrans.numpy._decisions import unanimous
from functrans.numpy._linalg import lapack_dtype, per_matrix_result, rectangular, square

# NumPy exports no names for the types of these results.
_EMPTY = np.empty((0, 0))
EigResult, EighResult = type(np.linalg.eig(_EMPTY)), type(np.linalg.eigh(_EMPTY))
QRResult, SVDResult = type(np.linalg.qr(_EMPTY)), type(np.linalg.svd(_EMPTY))
_ALWAYS_COMPLEX = np.linalg.eigvals(_EMPTY).dtype.kind == "c"  # from NumPy 2.5


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = as_array(a)
    matrix = square(a)
    factor = factorisations.cholesky(adjoint(matrix) if upper else matrix)
    return per_matrix_result(adjoint(factor) if upper else factor, a)


@composed(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    refuse_keywords("linalg.qr", mode=mode in ("raw", "economic", "e", "full", "f"))
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode {mode!r}: use 'reduced', 'complete' or 'r'")
    q, r = factorisations.qr.each(rectangular(as_array(a)), mode="reduced" if mode == "r" else mode)
    return result(r) if mode == "r" else QRResult(result(q), result(r))


def _is_lower(uplo: str) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return uplo.upper() == "L"


def _row(vectors: Value, index: int) -> Value:
    return matrices.column_sums(matrices.rows(vectors, index, index + 1 or None))


def hermitian_spectrum(matrix: Value, lower: bool, **options: Any) -> tuple[Value, Value]:
    values, vectors = spectra.eigh.each(matrix, lower=lower, **options)
    if is_complex(vectors):  # the reduction to a real tridiagonal matrix leaves one row alone
        vectors = spectra.lock_phase(vectors, _row(vectors, 0 if lower else -1))
    return values, vectors


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    a, lower = as_array(a), _is_lower(UPLO)
    return EighResult(*(per_matrix_result(x, a) for x in hermitian_spectrum(square(a), lower)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a, lower = as_array(a), _is_lower(UPLO)
    return per_matrix_result(spectra.eigvalsh(square(a), lower=lower), a)


def real_if_possible(a: Array, arrays: list[Any]) -> list[Any]:
    """The eigenvalues of ``a`` and anything that follows them, made real if they are."""
    if a.dtype.kind == "c" or not unanimous(
        np.all(detached(arrays[0]).imag == 0),
        "whether the eigenvalues are real, and so their dtype,",
        "Pass a.astype(complex), or use eigh for a symmetric matrix.",
    ):
        return arrays
    # NumPy works in double precision, so only then is the real part left as a view.
    return [x.real.copy("K") if a.dtype == np.float32 else x.real for x in arrays]


def _in_numpys_dtype(a: Array, *parts: Value) -> list[Any]:
    arrays = [per_matrix_result(x, a) for x in parts]
    return arrays if _ALWAYS_COMPLEX else real_if_possible(a, arrays)


def general_spectrum(matrix: Value) -> tuple[Value, Value]:
    values, vectors = spectra.eig.each(matrix)
    if matrix.size:  # LAPACK makes each vector's largest component real
        largest = argmax(absolute(real(opaque(vectors))), axis=matrix.ndim - 2)
        chosen = equal(as_row(largest), as_column(np.arange(matrix.shape[-1])))
        vectors = spectra.lock_phase(vectors, matrices.column_sums(where(chosen, vectors, 0)))
    return values, vectors


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    a = as_array(a)
    return EigResult(*_in_numpys_dtype(a, *general_spectrum(square(a))))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    a = as_array(a)
    return _in_numpys_dtype(a, spectra.eig.each(square(a))[0])[0]


def _lock_singular_vectors(u: Value, v: Value) -> tuple[Value, Value]:
    """LAPACK makes the first row of the shorter vectors real, and each pair turns together."""
    m, n = u.shape[-2], v.shape[-2]
    k = min(m, n)
    pairs = matrices.above(matrices.columns(u, 0, k), matrices.columns(v, 0, k))
    pairs = spectra.lock_phase(pairs, _row(pairs, m if m >= n else 0))
    return (
        matrices.beside(matrices.rows(pairs, 0, m), matrices.columns(u, k, None)),
        matrices.beside(matrices.rows(pairs, m, None), matrices.columns(v, k, None)),
    )


def _hermitian_svd(a: Array, compute_uv: bool) -> Any:
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    values, vectors = eigh(a)
    descending = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, descending, -1)
    u = np.take_along_axis(vectors, descending[..., None, :], -1)
    signs = np.copysign(1.0, values)
    return SVDResult(u, values * signs, np.conjugate((u * signs[..., None, :]).mT))


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = as_array(a)
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    u, values, vh = spectra.svd.each(rectangular(a), full_matrices=bool(full_matrices))
    if is_complex(a) and a.size:
        u, v = _lock_singular_vectors(u, adjoint(vh))
        vh = adjoint(v)
    return SVDResult(*(per_matrix_result(x, a) for x in (u, values, vh)))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    x = as_array(x)
    return per_matrix_result(spectra.svdvals(rectangular(x)), x)


@composed(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = as_array(A)
    if a.ndim < 2:
        return int(np.any(a != 0))
    values = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(a.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = np.max(values, axis=-1, initial=0) * as_array(rtol)
    return np.sum(values > as_array(tol)[..., None], axis=-1)


def invert_above_cutoff(
    matrix: Value, relative: Any, absolute: Any = 0.0, *, truncates: bool, hermitian: bool = False
) -> tuple[Any, Any]:
    """The pseudoinverse and the rank. A cutoff that the user chose ``truncates``."""
    cutoffs = [opaque(value_of(x, np.dtype(float))) for x in (relative, absolute)]
    stack = common_shape(matrix.shape[:-2], *(x.shape for x in cutoffs))
    wide = matrix.shape[-2] < matrix.shape[-1]
    matrix = broadcast(matrix, stack + matrix.shape[-2:])
    inverse, rank = pseudoinverse.pinv.each(
        adjoint(matrix) if wide else matrix,
        *(broadcast(x, stack) for x in cutoffs),
        hermitian=hermitian,
        truncates=truncates,
    )
    return result(adjoint(inverse) if wide else inverse), result(rank)


@composed(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Any:
    a = as_array(a)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if a.ndim >= 2 and 0 in a.shape[-2:]:
        return a.mT
    cutoff = rcond if rtol is NO_VALUE else rtol
    truncates = cutoff is not None
    if cutoff is None:
        cutoff = 1e-15 if rtol is NO_VALUE else max(a.shape[-2:]) * np.finfo(a.dtype).eps
    matrix = matrices.mirrored(square(a), lower=True) if hermitian else rectangular(a)
    return invert_above_cutoff(matrix, cutoff, truncates=truncates, hermitian=bool(hermitian))[0]


def least_squares(a: Any, b: Any, cutoff: Any, truncates: bool) -> tuple[Any, Any]:
    """The solution and the rank."""
    if truncates:  # LAPACK takes a cutoff outside (0, 1) to mean its own rounding unit
        cutoff = np.where((cutoff <= 0) | (cutoff >= 1), np.finfo(a.dtype).eps / 2, cutoff)
    inverse, rank = invert_above_cutoff(value_of(a), cutoff, truncates=truncates)
    solution = inverse @ b
    return solution + inverse @ (b - a @ solution), rank  # an explicit inverse loses digits


def has_residuals(a: Any, rank: Any) -> bool:
    """Whether LAPACK would report the residuals of a least-squares problem."""
    return bool(a.shape[0] > a.shape[1]) and unanimous(
        rank == a.shape[1],
        "whether lstsq's matrix has full rank, and so the shape of its residuals,",
        "Use pinv(a) @ b.",
    )


def squared_residuals(a: Any, b: Any, solution: Any) -> Any:
    misses = b - a @ solution
    return np.sum(np.real(np.conj(misses) * misses), axis=0)


@composed(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        ndim = a.ndim if a.ndim != 2 else b.ndim
        raise np.linalg.LinAlgError(
            f"{ndim}-dimensional array given. Array must be two-dimensional"
        )
    if a.shape[0] != b.shape[0]:
        raise np.linalg.LinAlgError(
            f"Incompatible dimensions: a has {len(a)} rows, and b has {len(b)}"
        )
    dtype = lapack_dtype(a, b)
    wide, narrow = np.result_type(dtype, float), np.finfo(dtype).dtype
    a, b = a.astype(wide), b.astype(wide)  # NumPy judges the rank in double precision
    cutoff = np.finfo(wide).eps * max(a.shape) if rcond is None else rcond
    solution, rank = least_squares(a, b, cutoff, rcond is not None)
    residuals = np.ravel(squared_residuals(a, b, solution) if has_residuals(a, rank) else [])
    return (
        solution.astype(dtype),
        residuals.astype(narrow),
        rank.astype(np.int32),
        svdvals(a).astype(narrow),
    )
