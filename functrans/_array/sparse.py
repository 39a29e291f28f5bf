"""Products of a constant ``scipy.sparse`` matrix with an array, at O(stored entries)."""

import sys
from typing import Any

import numpy as np

from functrans._array.array import result
from functrans._array.operands import supported, value_of
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value
from functrans._ops.memory import add_at, take
from functrans._ops.shapes import reshape, transpose


def is_sparse(x: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # whoever has such a matrix has imported it
    return sparse is not None and bool(sparse.issparse(x))


def is_sparse_matrix(x: Any) -> bool:
    """Whether it is of the older kind, for which ``*`` is the matrix product."""
    return is_sparse(x) and isinstance(x, sys.modules["scipy.sparse"].spmatrix)


def _left_product(matrix: Any, dense: Value) -> Value:
    if matrix.ndim != 2 or dense.ndim not in (1, 2):
        raise UnsupportedError(
            f"a sparse product of shapes {matrix.shape} and {dense.shape} cannot be traced.",
            "Use a 2-d sparse matrix and a 1-d or 2-d array, and vmap for more.",
        )
    if matrix.shape[1] != dense.shape[0]:
        raise ValueError(f"matmul: dimension mismatch between {matrix.shape} and {dense.shape}")
    entries = matrix.tocoo()
    rows, columns = (value_of(index, np.dtype(np.intp)) for index in entries.coords)
    weights = reshape(value_of(entries.data, dense.dtype), (entries.nnz, 1)[: dense.ndim])
    terms = weights * take(dense, columns, key=(), axes=(0,))
    total = np.zeros((matrix.shape[0], *dense.shape[1:]), dense.dtype)
    return add_at(total, terms, rows, key=(), axes=(0,))


def sparse_product(a: Any, b: Any) -> Any:
    """``a @ b``, where one of them is sparse."""
    dtype = supported(np.result_type(a.dtype, b.dtype))
    if is_sparse(a):
        return result(_left_product(a, value_of(b, dtype)))
    flipped = tuple(reversed(range(a.ndim)))
    product = _left_product(b.T, transpose(value_of(a, dtype), flipped))
    return result(transpose(product, flipped), flipped)
