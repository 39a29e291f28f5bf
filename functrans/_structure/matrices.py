"""A sparse matrix whose entries are traced. It becomes one of SciPy's outside all transforms.

Its pattern is always known, so all work on indices is done once, while tracing. An entry that comes
to be zero stays stored.
"""

import abc
import functools
import math
import operator
from collections.abc import Sequence
from typing import Self, TypeAlias, Union, cast

import numpy as np
import scipy.sparse

from functrans._array.array import Array
from functrans._array.constants import map_nested
from functrans._array.operands import as_array, is_device_array, value_of
from functrans._array.overlays import overlaid_within
from functrans._core import pytree
from functrans._core.dispatch import decide, inside_transform, open_body
from functrans._core.errors import UnsupportedError, not_staged
from functrans._core.spec import DType, NDArray
from functrans._routing.toolboxes import StandIn
from functrans._structure.dense_matrix import DenseMatrix
from functrans._structure.patterns import Pattern, SciPys, class_of

Operand: TypeAlias = Union["TracedSparse", SciPys, NDArray, complex]


def dense(x: object) -> NDArray:
    return cast(NDArray, as_array(overlaid_within(x)))


def plain_indices(key: object) -> object:
    purpose = "where a sparse matrix has its entries"
    return map_nested(
        lambda x: np.asarray(decide(value_of(x), purpose))[()] if type(x) is Array else x, key
    )


def _scattered(terms: NDArray, shape: tuple[int, ...], *at: NDArray) -> NDArray:
    made = np.zeros_like(terms, shape=shape + terms.shape[1:], order="C")
    np.add.at(made, at, terms)
    return made


def assembled(
    shape: tuple[int, int],
    rows: NDArray,
    columns: NDArray,
    data: NDArray,
    format: str,
    is_matrix: bool,
) -> "TracedSparse":
    """From entries in any order. Those in one place are added up, except in COO."""
    if format != "coo":
        rows, columns = rows.astype(np.intp), columns.astype(np.intp)
        keys = columns * shape[0] + rows if format == "csc" else rows * shape[1] + columns
        places, firsts, slots = np.unique(keys, return_index=True, return_inverse=True)
        data = data[firsts] if len(places) == len(keys) else _scattered(data, places.shape, slots)
        rows, columns = rows[firsts], columns[firsts]
    return TracedSparse(Pattern(shape, rows, columns, format, is_matrix), data)


def as_traced(x: object, is_matrix: bool = False) -> "TracedSparse":
    """Any matrix. A dense one that is traced has an entry in every place."""
    if isinstance(x, TracedSparse):
        return x
    if not scipy.sparse.issparse(x) and type(overlaid_within(x)) is np.ndarray:
        x = class_of("csr", is_matrix)(np.atleast_2d(np.asarray(x)))
    if not scipy.sparse.issparse(x):
        full = np.atleast_2d(dense(x))
        rows, columns = np.indices(full.shape).reshape(2, -1)
        return assembled(full.shape, rows, columns, full.ravel(), "csr", is_matrix)
    matrix = cast(SciPys, x)
    if matrix.ndim != 2:
        raise UnsupportedError("only 2-d sparse arrays can be traced.", "Reshape it.")
    format, is_matrix = matrix.format, isinstance(matrix, scipy.sparse.spmatrix)
    if format in ("csr", "csc"):  # whose `data` may be what is traced
        major = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
        rows, columns = (major, matrix.indices) if format == "csr" else (matrix.indices, major)
    else:
        rows, columns = (matrix := matrix.tocoo(copy=False)).coords
    return assembled(matrix.shape, rows, columns, dense(matrix.data).copy(), format, is_matrix)


def _is_sparse(x: object) -> bool:
    return isinstance(x, TracedSparse) or bool(scipy.sparse.issparse(x))


class TracedSparse(StandIn):
    """It passes for SciPy's matrix or array of its format."""

    __array_ufunc__ = None  # makes `array @ matrix` defer to us
    __hash__ = None  # type: ignore[assignment]
    ndim = 2

    def __init__(self, pattern: Pattern, data: NDArray, marker: NDArray | None = None) -> None:
        self._pattern, self._data, self._home = pattern, data, open_body.get()
        self._written: dict[tuple[int, int], NDArray] = {}  # single entries, not yet merged in
        self._slots: dict[tuple[int, int], int] | None = None
        # Transforms add axes to it as to the data, so its empty one shows where the entries lie.
        self._marker = np.zeros(0) if marker is None else marker

    @property
    def _stands_for(self) -> type:  # type: ignore[override]
        return class_of(self.format, self._pattern.is_matrix)

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray:
        raise UnsupportedError(
            "a sparse matrix with traced entries was given to code that needs plain ones.",
            "Use its toarray(), its data or the @ operator there.",
        )

    def __repr__(self) -> str:
        return f"TracedSparse({self.pattern!r}, {self.entries!r})"

    # What it holds

    def _merge_writes(self) -> None:
        if written := self._written:
            self._require_home()
            self._written = {}
            rows, columns = np.array(list(written)).T
            self._put(rows, columns, dense(list(written.values())))

    @property
    def pattern(self) -> Pattern:
        self._merge_writes()
        return self._pattern

    @property
    def entries(self) -> NDArray:
        self._merge_writes()
        return self._data

    @property
    def data(self) -> NDArray:
        if self.format not in ("csr", "csc", "coo"):
            raise UnsupportedError(f"a traced {self.format} matrix has no `data`.", "Call tocsr().")
        return self.entries

    @data.setter
    def data(self, new: NDArray) -> None:
        self._become(TracedSparse(self.pattern, dense(new)))

    shape = property(lambda self: self._pattern.shape)
    format = property(lambda self: self._pattern.format)
    dtype = property(lambda self: self._data.dtype)
    nnz = size = property(lambda self: len(self.pattern.rows))
    indices = property(lambda self: self.pattern.indices)
    indptr = property(lambda self: self.pattern.indptr)
    row = property(lambda self: self.pattern.rows)
    col = property(lambda self: self.pattern.columns)
    coords = property(lambda self: (self.row, self.col))
    real = property(lambda self: self._holding(self.entries.real))
    imag = property(lambda self: self._holding(self.entries.imag))

    def _holding(self, data: NDArray) -> "TracedSparse":
        return TracedSparse(self.pattern, data)

    def _like(
        self, shape: tuple[int, int], rows: NDArray, columns: NDArray, data: NDArray
    ) -> "TracedSparse":
        """The result of arithmetic."""
        format = "csc" if self.format == "csc" else "csr"
        return assembled(shape, rows, columns, data, format, self._pattern.is_matrix)

    def _as_result(self, x: NDArray) -> NDArray | DenseMatrix:
        return DenseMatrix(np.atleast_2d(x)) if self._pattern.is_matrix else x

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> "TracedSparse":
        if format in (None, self.format):
            return self.copy() if copy else self
        return assembled(
            self.shape,
            self.row,
            self.col,
            self.entries.copy(),
            str(format),
            self._pattern.is_matrix,
        )

    tocsr = functools.partialmethod(asformat, "csr")
    tocsc = functools.partialmethod(asformat, "csc")
    tocoo = functools.partialmethod(asformat, "coo")
    tolil = functools.partialmethod(asformat, "lil")
    todok = functools.partialmethod(asformat, "dok")
    todia = functools.partialmethod(asformat, "dia")

    def copy(self) -> "TracedSparse":
        return self._holding(self.entries.copy())

    def astype(self, dtype: DType, casting: str = "unsafe", copy: bool = True) -> "TracedSparse":
        return self._holding(self.entries.astype(dtype))

    def transpose(self, axes: None = None, copy: bool = False) -> "TracedSparse":
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        flipped = self.shape[::-1], self.col, self.row
        if format in ("csr", "csc", "coo") and not copy:  # which shares its entries
            return TracedSparse(Pattern(*flipped, format, self._pattern.is_matrix), self.entries)
        return assembled(*flipped, self.entries.copy(), format, self._pattern.is_matrix)

    T = property(transpose)

    def conj(self, copy: bool = True) -> "TracedSparse":
        return self._holding(np.conj(self.entries))

    conjugate = conj

    def toarray(self, order: None = None, out: None = None) -> NDArray:
        return _scattered(self.entries, self.shape, *self.coords)

    def todense(self) -> NDArray | DenseMatrix:
        return self._as_result(self.toarray())

    def sum_duplicates(self) -> None:
        self._become(self.tocsr().asformat(self.format))

    def sort_indices(self) -> None:
        """They always are sorted."""

    def eliminate_zeros(self) -> None:
        """An entry that is zero may still have a derivative, so it stays."""

    # Reductions

    def diagonal(self, k: int = 0) -> NDArray:
        (chosen,) = np.nonzero(self.col - self.row == k)
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        return _scattered(self.entries[chosen], (length,), np.minimum(*self.coords)[chosen])

    def trace(self, offset: int = 0) -> NDArray:
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None) -> NDArray | DenseMatrix:
        return self._total(self.entries, axis)

    def mean(self, axis: int | None = None) -> NDArray | DenseMatrix:
        return self._total(
            self.entries / (math.prod(self.shape) if axis is None else self.shape[axis]), axis
        )

    def _total(self, terms: NDArray, axis: int | None) -> NDArray | DenseMatrix:
        if axis is None:
            return terms.sum()
        sums = _scattered(terms, (self.shape[::-1][axis],), self.coords[::-1][axis])
        return DenseMatrix(np.expand_dims(sums, axis)) if self._pattern.is_matrix else sums

    # Arithmetic

    def __add__(self, other: Operand) -> "TracedSparse | NDArray | DenseMatrix":
        if not _is_sparse(other):
            if dense(other).ndim:
                return self._as_result(self.toarray() + other)
            if type(other) is Array or other != 0:
                raise NotImplementedError(
                    "adding a nonzero scalar to a sparse array is not supported"
                )
            return self.copy()
        if (other := as_traced(other)).shape != self.shape:
            raise ValueError("inconsistent shapes")
        parts = zip((*self.coords, self.entries), (*other.coords, other.entries), strict=True)
        return self._like(self.shape, *map(np.concatenate, parts))

    __radd__ = __add__

    def __neg__(self) -> "TracedSparse":
        return self._holding(-self.entries)

    def __abs__(self) -> "TracedSparse":
        return (whole := self.tocsr())._holding(abs(whole.entries))

    def __sub__(self, other: Operand) -> "TracedSparse | NDArray | DenseMatrix":
        return self + -(as_traced(other) if _is_sparse(other) else other)

    def __rsub__(self, other: Operand) -> "TracedSparse | NDArray | DenseMatrix":
        return -self + other

    def multiply(self, other: Operand) -> "TracedSparse":
        if not _is_sparse(other):
            if not dense(other).ndim:
                return self._holding(self.entries * other)
            return self._holding(
                self.entries * np.broadcast_to(dense(other), self.shape)[self.coords]
            )
        a, b = self.tocsr(), as_traced(other).tocsr()
        if a.shape != b.shape:
            raise UnsupportedError("traced sparse matrices do not broadcast.", "Make one dense.")
        keys = (x.row.astype(np.intp) * a.shape[1] + x.col for x in (a, b))
        _, own, others = np.intersect1d(*keys, return_indices=True)
        return self._like(a.shape, a.row[own], a.col[own], a.entries[own] * b.entries[others])

    def power(self, n: float) -> "TracedSparse":
        return (whole := self.tocsr())._holding(whole.entries**n)

    def __pow__(self, n: int) -> "TracedSparse":
        if not self._pattern.is_matrix:
            return self.power(n)
        identity = as_traced(scipy.sparse.identity(self.shape[0], self.dtype, "csr"))
        return functools.reduce(operator.matmul, [self] * n, identity)

    def __mul__(self, other: Operand) -> "TracedSparse | NDArray":
        is_product = self._pattern.is_matrix and (_is_sparse(other) or dense(other).ndim)
        return self @ other if is_product else self.multiply(other)

    def __rmul__(self, other: Operand) -> "TracedSparse | NDArray":
        is_product = self._pattern.is_matrix and (_is_sparse(other) or dense(other).ndim)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: NDArray | complex) -> "TracedSparse":
        return (
            self.multiply(1 / dense(other))
            if dense(other).ndim
            else self._holding(self.entries / other)
        )

    def __matmul__(self, other: Operand) -> "TracedSparse | NDArray":
        other = as_traced(other).tocsr() if _is_sparse(other) else dense(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {other.shape}")
        if not isinstance(other, TracedSparse):
            terms = (self.entries if other.ndim == 1 else self.entries[:, None]) * other[self.col]
            return _scattered(terms, self.shape[:1], self.row)
        counts = np.diff(other.indptr)[self.col]  # of the entries that each of ours meets
        own = np.repeat(np.arange(self.nnz), counts)
        others = np.arange(len(own)) + np.repeat(
            other.indptr[self.col] - np.cumsum(counts) + counts, counts
        )
        shape = self.shape[0], other.shape[1]
        return self._like(
            shape, self.row[own], other.col[others], self.entries[own] * other.entries[others]
        )

    def __rmatmul__(self, other: Operand) -> "TracedSparse | NDArray":
        return as_traced(other) @ self if _is_sparse(other) else (self.T @ dense(other).T).T

    def dot(self, other: Operand) -> "TracedSparse | NDArray":
        return self @ other if _is_sparse(other) or dense(other).ndim else self.multiply(other)

    # Items

    def _slot_of(self, key: object) -> tuple[int, int] | None:
        """The place that a key names, if it is a single one."""
        if (
            type(key) is not tuple
            or len(key) != 2
            or not all(isinstance(x, int | np.integer) for x in key)
        ):
            return None
        return range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]

    def __getitem__(self, key: object) -> "TracedSparse | NDArray | DenseMatrix":
        if self.format == "coo":
            return self.tocsr()[key]
        if (place := self._slot_of(key := plain_indices(key))) is not None:
            if place in self._written:
                return self._written[place]
            if self._slots is None:
                places = zip(
                    self._pattern.rows.tolist(), self._pattern.columns.tolist(), strict=True
                )
                self._slots = {place: slot for slot, place in enumerate(places)}
            return self._data[self._slots[place]] if place in self._slots else self.dtype.type(0)
        picked = self.pattern.holding(np.arange(1, self.nnz + 1))[key]
        if not scipy.sparse.issparse(picked):
            return self._as_result(
                np.concatenate([np.zeros(1, self.dtype), self.entries])[np.asarray(picked)]
            )
        found = as_traced(picked)
        return found._holding(self.entries[np.asarray(found.entries) - 1])

    def __setitem__(self, key: object, value: Operand) -> None:
        self._require_home()
        if (place := self._slot_of(key := plain_indices(key))) is not None:
            self._written[place] = dense(value).astype(self.dtype).reshape(())[()]
            return
        rows, columns = (
            np.broadcast_to(x, self.shape)[cast(slice, key)]
            for x in np.indices(self.shape, sparse=True)
        )
        if _is_sparse(value):
            block = as_traced(value).tocsr()
            rows, columns = rows.reshape(block.shape), columns.reshape(block.shape)
            is_kept = ~(np.isin(self.row, rows[:, 0]) & np.isin(self.col, columns[0]))
            self._put(rows[block.coords], columns[block.coords], block.entries, is_kept)
        else:
            values = dense(value)
            values = (
                values.reshape(rows.shape)
                if values.size == rows.size
                else np.broadcast_to(values, rows.shape)
            )
            self._put(rows.ravel(), columns.ravel(), values.ravel())

    def setdiag(self, values: NDArray | complex, k: int = 0) -> None:
        length = min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        values = (
            dense(values)[:length] if dense(values).ndim else np.broadcast_to(dense(values), length)
        )
        places = np.arange(len(values))
        self._put(places - min(k, 0), places + max(k, 0), values)

    def __imul__(self, other: Operand) -> "TracedSparse | NDArray":
        return (
            self * other
            if _is_sparse(other) or dense(other).ndim
            else self._become(self.multiply(other))
        )

    def __itruediv__(self, other: NDArray | complex) -> "TracedSparse":
        return self._become(self / other)

    def _put(
        self,
        rows: NDArray,
        columns: NDArray,
        values: NDArray,
        is_kept: NDArray | slice = slice(None),
    ) -> None:
        """Of several entries in one place, the last stands."""
        old = self.tocsr() if self.format == "coo" else self
        rows, columns = (
            np.concatenate([x[is_kept], y]).astype(np.intp)
            for x, y in zip(old.coords, (rows, columns), strict=True)
        )
        data = np.concatenate([old.entries[is_kept], values.astype(self.dtype)])
        last = (
            len(rows) - 1 - np.unique((rows * self.shape[1] + columns)[::-1], return_index=True)[1]
        )
        self._become(
            assembled(
                self.shape,
                rows[last],
                columns[last],
                data[last],
                self.format,
                self._pattern.is_matrix,
            )
        )

    def _require_home(self) -> None:
        if open_body.get() is not self._home:
            raise not_staged("it changes a sparse matrix")

    def _become(self, other: "TracedSparse") -> Self:
        self._require_home()
        self._pattern, self._data, self._slots = other.pattern, other.entries, None
        return self


def _unflatten(pattern: Pattern, children: Sequence[NDArray]) -> "TracedSparse | SciPys":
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
    grid[axis : axis + 1] = pattern.rows[grid[axis]], pattern.columns[grid[axis]]
    shape = data.shape[:axis] + pattern.shape + data.shape[axis + 1 :]
    return scipy.sparse.coo_array((data.ravel(), tuple(grid)), shape)


class _LaidOutAsArrays(abc.ABC):  # noqa: B024
    """Python changes an object's class only to one with the same root, which for those
    is an ABC.
    """


class TracedSparseArray(_LaidOutAsArrays, TracedSparse):
    """What one of SciPy's sparse arrays turns into."""


for _class in (TracedSparse, TracedSparseArray):
    pytree.register(_class, lambda x: ((x.entries, x._marker), x.pattern), _unflatten)
