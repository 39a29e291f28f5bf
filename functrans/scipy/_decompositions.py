"""``scipy.linalg``'s factorisations and spectra."""

import inspect
from typing import Any

import numpy as np
import scipy.linalg

from functrans._array.array import Array, result
from functrans._array.operands import as_array
from functrans._array.registry import refuse_keywords
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value
from functrans._ops import factorisations, matrices, spectra
from functrans._ops.linalg import adjoint
from functrans._ops.shapes import swap_last
from functrans.numpy._composition import composed
from functrans.numpy._decisions import unanimous
from functrans.numpy._decompositions import general_spectrum, hermitian_spectrum
from functrans.scipy._lapack import (
    BEFORE_1_18,
    at_least_matrix,
    operands,
    require_matrix,
    require_square,
)


@composed(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = require_square(at_least_matrix(*operands(a, check_finite=check_finite)))
    return np.linalg.cholesky(result(a), upper=not lower)


@composed(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    factor = cholesky(a, lower, overwrite_a, check_finite)
    if not BEFORE_1_18:
        return factor, np.full(factor.shape[:-2], lower)
    written = Array(matrices.up_to_diagonal(*factor.shape[-2:]))
    packed = np.where(written if lower else written.T, factor, as_array(a))
    return packed, np.full(factor.shape[:-2], lower) if factor.ndim > 2 else lower


def _lu(a: Any, check_finite: bool) -> tuple[Value, Value]:
    a = require_matrix(*operands(a, check_finite=check_finite))
    if a.shape[-1] != a.shape[-2]:
        raise UnsupportedError(
            "the LU factorisation of a traced matrix needs it to be square.", "Use qr instead."
        )
    packed, pivots = factorisations.lu.each(a)
    return packed, pivots


@composed(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return tuple(map(result, _lu(a, check_finite)))


@composed(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    packed, pivots = _lu(a, check_finite)
    low, up = map(result, factorisations.unpack_lu(packed))
    swaps = result(swap_last(factorisations.permutation(pivots, np.finfo(packed.dtype).dtype)))
    if permute_l:
        return swaps @ low, up
    return np.argmax(swaps, -1).astype(np.int32) if p_indices else swaps, low, up


@composed(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    refuse_keywords("scipy.linalg.qr", pivoting=pivoting, mode=mode == "raw")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("mode must be 'full', 'r', 'economic' or 'raw'")
    a = require_matrix(*operands(a, check_finite=check_finite))
    q, r = np.linalg.qr(result(a), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@composed(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    refuse_keywords("scipy.linalg.svd", lapack_driver=lapack_driver != "gesdd")
    a = require_matrix(*operands(a, check_finite=check_finite))
    if not compute_uv:
        return np.linalg.svdvals(result(a))
    return tuple(np.linalg.svd(result(a), full_matrices))


@composed(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


@composed(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    refuse_keywords(
        "scipy.linalg.eig", b=b is not None, left=left, homogeneous_eigvals=homogeneous_eigvals
    )
    a = require_square(*operands(a, check_finite=check_finite))
    values, vectors = map(result, general_spectrum(a))
    if not right:
        return values
    is_real = a.dtype.kind == "f" and unanimous(
        np.all(values.imag == 0),
        "whether the eigenvectors are real, and so their dtype,",
        "Pass a.astype(complex), or use eigh for a symmetric matrix.",
    )
    return values, vectors.real if is_real else vectors


_EIGVALS = inspect.signature(scipy.linalg.eigvals)  # SciPy 1.18 put overwrite_b in the middle


@composed(scipy.linalg.eigvals)
def eigvals(*args: Any, **kwargs: Any) -> Any:
    return _eigvals(**_EIGVALS.bind(*args, **kwargs).arguments)


def _eigvals(
    a: Any, b: Any = None, check_finite: bool = True, homogeneous_eigvals: bool = False, **_: bool
) -> Any:
    refuse_keywords(
        "scipy.linalg.eigvals", b=b is not None, homogeneous_eigvals=homogeneous_eigvals
    )
    return result(spectra.eig.each(require_square(*operands(a, check_finite=check_finite)))[0])


def _standard_form(a: Value, b: Value, lower: bool, kind: int) -> tuple[Value, Value]:
    """An ordinary eigenproblem with the eigenvalues of a generalised one, and b's lower factor."""
    if require_square(b).shape[-1] != a.shape[-1]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are incompatible")
    low = factorisations.cholesky(b if lower else adjoint(b))
    a = matrices.mirrored(a, lower)
    return factorisations.whiten(a, low) if kind == 1 else adjoint(low) @ a @ low, low


def _subset(indices: Any, n: int) -> tuple[int, int] | None:
    if indices is None:
        return None
    first, last = map(int, indices)
    if not 0 <= first <= last < n:
        raise ValueError(f"subset_by_index must be in order and within [0, {n - 1}]")
    return first, last


@composed(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    by_value = subset_by_value is not None
    refuse_keywords("scipy.linalg.eigh", subset_by_value=by_value and not eigvals_only)
    if by_value and subset_by_index is not None:
        raise ValueError("Either index or value subset can be requested.")
    drivers = ("evr", "ev", "evd", "evx") if b is None else ("gvd", "gv", "gvx")
    if driver not in (None, *drivers) or type not in (1, 2, 3):
        raise ValueError(f"driver must be one of {drivers}, and type one of 1, 2 and 3")
    a, *weights = operands(a, *([] if b is None else [b]), check_finite=check_finite)
    subset, lower = _subset(subset_by_index, require_square(a).shape[-1]), bool(lower)
    chosen = slice(subset[0], subset[1] + 1) if subset else slice(None)
    if weights:
        a, low = _standard_form(a, weights[0], lower, type)
    if eigvals_only:
        values = result(spectra.eigvalsh(a, lower=lower))[..., chosen]
        if by_value:
            return values[(values > subset_by_value[0]) & (values <= subset_by_value[1])]
        return values
    # A generalised driver reduces the problem as we have, and then calls its ordinary namesake.
    driver = (driver or ("gvx" if weights and subset else drivers[0])).replace("g", "e")
    values, vectors = hermitian_spectrum(a, lower, driver=driver, subset=subset)
    if weights and type == 3:
        vectors = low @ vectors
    elif weights:
        vectors = factorisations.solve_triangular(adjoint(low), vectors, lower=False)
    return result(values)[..., chosen], result(vectors)[..., chosen]


@composed(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        type=type,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
        subset_by_value=subset_by_value,
        driver=driver,
    )
