"""A sparse matrix whose entries are traced. It becomes a SciPy array outside all transforms."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from functrans._array.operands import is_device_array
from functrans._core import pytree
from functrans._core.dispatch import inside_transform
from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType, NDArray


class Pattern:
    """Where a matrix has entries, in CSR order. It never changes, and is known by its identity."""

    def __init__(self, matrix: Any) -> None:
        self.shape: tuple[int, int] = matrix.shape
        kind = scipy.sparse.get_index_dtype(maxval=max(*self.shape, matrix.nnz))
        self.indices, self.indptr = (np.array(x, kind) for x in (matrix.indices, matrix.indptr))
        self.indices.flags.writeable = self.indptr.flags.writeable = False

    @property
    def rows(self) -> NDArray:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def holding(self, data: NDArray) -> Any:
        """A CSR array, with indices of its own, as SciPy changes those in place."""
        return scipy.sparse.csr_array((data, self.indices.copy(), self.indptr.copy()), self.shape)

    def __repr__(self) -> str:
        return f"Pattern({self.shape}, {len(self.indices)} entries)"


class TracedSparse:
    """The part of ``scipy.sparse.csr_array`` that works inside a transform."""

    __array_ufunc__ = None  # makes `array @ matrix` defer to us
    ndim = 2

    def __init__(self, pattern: Pattern, data: Any, marker: Any = None) -> None:
        self.pattern, self.data = pattern, data
        self.shape, self.indices, self.indptr = pattern.shape, pattern.indices, pattern.indptr
        self.nnz = len(pattern.indices)
        # Transforms add axes to it as to the data, so its empty one shows where the entries lie.
        self._marker = np.zeros(0) if marker is None else marker

    @property
    def dtype(self) -> DType:
        return self.data.dtype  # type: ignore[no-any-return]

    @property
    def T(self) -> "TracedSparse":
        order = self.pattern.holding(np.arange(self.nnz)).T.tocsr()
        return TracedSparse(Pattern(order), self.data[order.data])

    def _spread(self, terms: Any, shape: tuple[int, ...], *at: NDArray) -> Any:
        made = np.zeros_like(terms, shape=shape + terms.shape[1:], order="C")
        np.add.at(made, at, terms)
        return made

    def toarray(self) -> Any:
        return self._spread(self.data, self.shape, self.pattern.rows, self.indices)

    todense = toarray

    def diagonal(self) -> Any:
        (chosen,) = np.nonzero(self.pattern.rows == self.indices)
        return self._spread(self.data[chosen], (min(self.shape),), self.indices[chosen])

    def sum(self, axis: int | None = None) -> Any:
        if axis is None:
            return self.data.sum()
        return self._spread(
            self.data, (self.shape[::-1][axis],), (self.indices, self.pattern.rows)[axis]
        )

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, np.ndarray) or other.ndim not in (1, 2):
            return NotImplemented
        if len(other) != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {other.shape}")
        terms = (self.data if other.ndim == 1 else self.data[:, None]) * other[self.indices]
        return self._spread(terms, self.shape[:1], self.pattern.rows)

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ other.T).T if isinstance(other, np.ndarray) else NotImplemented

    def __mul__(self, factor: Any) -> Any:
        return NotImplemented if np.ndim(factor) else TracedSparse(self.pattern, self.data * factor)

    __rmul__ = __mul__

    def __neg__(self) -> "TracedSparse":
        return TracedSparse(self.pattern, -self.data)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        raise UnsupportedError(
            "a sparse Jacobian was given to NumPy or SciPy inside a transform.",
            "Use its toarray(), its data or the @ operator there.",
        )

    def __repr__(self) -> str:
        return f"TracedSparse({self.pattern!r}, {self.data!r})"


def _unflatten(pattern: Pattern, children: Any) -> Any:
    data, marker = (np.array(x) if is_device_array(x) else x for x in children)
    if type(data) is not np.ndarray or type(marker) is not np.ndarray or inside_transform():
        return TracedSparse(pattern, data, marker)
    if data.ndim == 1:
        return pattern.holding(data)
    axis = max(
        n
        for n, pair in enumerate(zip(marker.shape, data.shape, strict=True))
        if pair == (0, len(pattern.indices))
    )
    grid = list(np.indices(data.shape).reshape(data.ndim, math.prod(data.shape)))
    grid[axis : axis + 1] = pattern.rows[grid[axis]], pattern.indices[grid[axis]]
    shape = data.shape[:axis] + pattern.shape + data.shape[axis + 1 :]
    return scipy.sparse.coo_array((data.ravel(), tuple(grid)), shape)


pytree.register(TracedSparse, lambda x: ((x.data, x._marker), x.pattern), _unflatten)
