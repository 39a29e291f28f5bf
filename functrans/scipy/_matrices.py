"""``scipy.linalg``'s functions of matrices, and the special matrices that it builds."""

from typing import Any

import numpy as np
import scipy.linalg

from functrans._array.array import detached, result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import refuse_keywords
from functrans._core.spec import Value, common_shape
from functrans.numpy._composition import composed
from functrans.numpy._decisions import unanimous
from functrans.numpy._linalg import square
from functrans.scipy import _matrix_ops
from functrans.scipy._lapack import at_least_matrix, require_finite

_NOT_GIVEN: Any = (scipy.linalg.sqrtm.__defaults__ or (None,))[-1]  # SciPy's private marker


def _argument(a: Any) -> Value:
    dtype = np.promote_types(np.result_type(a.dtype, 1.0), np.float32)
    return square(a, dtype)


@composed(scipy.linalg.expm)
def expm(A: Any) -> Any:
    a = as_array(A)
    return result(_matrix_ops.expm(_argument(a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a)))


@composed(scipy.linalg.sqrtm)
def sqrtm(A: Any, disp: Any = _NOT_GIVEN, blocksize: Any = _NOT_GIVEN) -> Any:
    refuse_keywords("scipy.linalg.sqrtm", disp=disp is False, blocksize=blocksize is not _NOT_GIVEN)
    a = _argument(as_array(A))
    root = result(_matrix_ops.sqrtm(a))
    is_real = a.dtype.kind == "f" and unanimous(
        np.all(detached(root).imag == 0),
        "whether the square root is real, and so its dtype,",
        "Pass A.astype(complex).",
    )
    return root.real if is_real else root


@composed(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = as_array(a)
    if check_finite:
        require_finite(a)
    length = np.linalg.norm(a, ord, axis, keepdims)
    # Where SciPy calls BLAS or LAPACK itself, the result is a Python float.
    if not a.size or a.dtype.char not in "fdFD" or axis is not None or keepdims:
        return length
    by_blas = a.ndim == 1 and ord in (None, 2)
    by_lapack = ord in (1, np.inf) and a.flags.c_contiguous != a.flags.f_contiguous
    return length.item() if by_blas or by_lapack else length


@composed(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks = [result(at_least_matrix(value_of(x))) for x in arrs]
    stack = common_shape(*(x.shape[:-2] for x in blocks))
    height, width = (sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    whole = as_array(np.zeros((*stack, height, width), np.result_type(*(x.dtype for x in blocks))))
    top = left = 0
    for block in blocks:
        bottom, right = top + block.shape[-2], left + block.shape[-1]
        whole[..., top:bottom, left:right] = block
        top, left = bottom, right
    return whole


def _entries(x: Any) -> Any:
    x = as_array(x)
    return x if x.ndim else np.reshape(x, 1)


@composed(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    column = _entries(c)
    row = np.conj(column) if r is None else _entries(r)
    below = np.subtract.outer(np.arange(column.shape[-1]), np.arange(row.shape[-1]))
    return np.where(below >= 0, column[..., np.maximum(below, 0)], row[..., np.maximum(-below, 0)])


@composed(scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    column = _entries(c)
    positions = np.arange(column.shape[-1])
    return column[..., np.subtract.outer(positions, positions)]
