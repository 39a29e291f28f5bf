"""Where a sparse matrix has its entries."""

import functools
from typing import TypeAlias

import numpy as np
import scipy.sparse

from functrans._core.spec import NDArray

SciPys: TypeAlias = scipy.sparse.sparray | scipy.sparse.spmatrix


def class_of(format: str, is_matrix: bool) -> type[SciPys]:
    return getattr(scipy.sparse, f"{format}_{'matrix' if is_matrix else 'array'}")  # type: ignore[no-any-return]


class Pattern:
    """It never changes. Entries lie in the order of its format, and only COO has any twice.

    The formats other than COO and CSC have the order of CSR. ``is_matrix`` says that it is of
    SciPy's older kind, for which ``*`` is the matrix product.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        rows: NDArray,
        columns: NDArray,
        format: str = "csr",
        is_matrix: bool = False,
    ) -> None:
        self.shape, self.format, self.is_matrix = (int(shape[0]), int(shape[1])), format, is_matrix
        kind = scipy.sparse.get_index_dtype(maxval=max(*self.shape, len(rows)))
        self.rows, self.columns = np.array(rows, kind), np.array(columns, kind)
        self.rows.flags.writeable = self.columns.flags.writeable = False

    @staticmethod
    def of(matrix: SciPys) -> "Pattern":
        """Of a CSR array."""
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return Pattern(matrix.shape, rows, matrix.indices)

    @property
    def indices(self) -> NDArray:
        return self.rows if self.format == "csc" else self.columns

    @functools.cached_property
    def indptr(self) -> NDArray:
        major, count = (
            (self.columns, self.shape[1]) if self.format == "csc" else (self.rows, self.shape[0])
        )
        return np.searchsorted(major, np.arange(count + 1)).astype(major.dtype)

    def holding(self, data: NDArray) -> SciPys:
        """SciPy's matrix, with indices of its own, as SciPy changes those in place."""
        if self.format == "coo":
            return class_of("coo", self.is_matrix)(
                (data, (self.rows.copy(), self.columns.copy())), self.shape
            )
        compressed = class_of("csc" if self.format == "csc" else "csr", self.is_matrix)
        return compressed((data, self.indices.copy(), self.indptr.copy()), self.shape).asformat(
            self.format
        )

    @functools.cached_property
    def _key(self) -> tuple[object, ...]:
        return self.shape, self.format, self.is_matrix, self.rows.tobytes(), self.columns.tobytes()

    def __eq__(self, other: object) -> bool:
        return type(other) is Pattern and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Pattern({self.shape}, {len(self.rows)} entries)"
