"""Makes sparse matrices with traced entries."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType, NDArray
from functrans._routing.table import ADOPTED
from functrans._state.journal import current_journal
from functrans._state.reachable import Reachable
from functrans._structure.matrices import (
    Operand,
    TracedSparse,
    TracedSparseArray,
    as_traced,
    assembled,
    dense,
    plain_indices,
)
from functrans._structure.patterns import SciPys, class_of
from functrans._toolboxes.covering import covers

Shape2 = tuple[int, int]
_WRITERS = ("__setitem__", "setdiag", "__imul__", "__itruediv__")


def _adopt(matrix: SciPys, method: str) -> TracedSparse:
    """One that is about to get traced entries turns into one of ours, under every name it has."""
    ours = as_traced(matrix)
    if method not in _WRITERS:
        return ours
    if matrix.format == "dok":  # which is a dict, and so cannot change its class
        raise UnsupportedError("a DOK matrix cannot be given traced entries.", "Use lil_array.")
    journal = current_journal.get()
    while journal is not None:
        if Reachable(journal.function, journal.arguments).is_old(matrix):
            raise UnsupportedError(
                "a traced value was written to a sparse matrix made outside the transform.",
                "Write to a copy of it, made inside the function.",
            )
        journal = journal.parent
    matrix.__class__ = TracedSparse if ours.pattern.is_matrix else TracedSparseArray
    vars(matrix).clear()
    vars(matrix).update(vars(ours))
    return matrix


ADOPTED[sp.sparray] = ADOPTED[sp.spmatrix] = _adopt


def _finished(
    shape: Shape2,
    parts: Sequence[Sequence[NDArray]],
    format: str,
    is_matrix: bool,
    dtype: DType | None = None,
) -> TracedSparse:
    """From groups of rows, columns and entries."""
    rows, columns, data = map(np.concatenate, zip(*parts, strict=True))
    return assembled(
        shape, rows, columns, dense(data).astype(dtype or data.dtype), format, is_matrix
    )


def _construct(
    format: str,
    is_matrix: bool,
    arg1: object,
    shape: Shape2 | None = None,
    dtype: DType | None = None,
    copy: bool = False,
) -> TracedSparse | SciPys:
    if type(arg1) is not tuple:
        source = as_traced(arg1)
        return _finished(source.shape, [(*source.coords, source.entries)], format, is_matrix, dtype)
    data, *places = arg1
    shape, places = plain_indices((shape, places))  # type: ignore[misc]
    if len(arg1) == 2 and not dense(data).ndim:  # it is a shape
        return class_of(format, is_matrix)(plain_indices(arg1), dtype=dtype)
    # SciPy checks the indices and finds the shape, with the number of each entry in its place.
    data = dense(data)
    numbers = np.arange(1, data.size + 1).reshape(data.shape)
    is_coordinates = format != "dia" and len(places) == 1
    found = class_of("coo" if is_coordinates else format, is_matrix)(
        (numbers, *places), shape
    ).tocoo()
    return _finished(
        found.shape, [(*found.coords, data.ravel()[found.data - 1])], format, is_matrix, dtype
    )


for _format, _is_matrix in itertools.product(
    ("coo", "csr", "csc", "lil", "dok", "dia"), (False, True)
):
    covers(class_of(_format, _is_matrix))(functools.partial(_construct, _format, _is_matrix))


def _diagonals(
    is_matrix: bool,
    diagonals: Sequence[NDArray],
    offsets: Sequence[int] | int = 0,
    shape: Shape2 | None = None,
    format: str | None = None,
    dtype: DType | None = None,
) -> TracedSparse:
    offsets, shape = plain_indices((offsets, shape))  # type: ignore[misc]
    if not np.ndim(offsets):
        diagonals, offsets = [diagonals], [offsets]  # type: ignore[list-item]
    lines = [np.atleast_1d(dense(x)) for x in diagonals]
    if len(lines) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    height, width = shape or (len(lines[0]) + abs(offsets[0]),) * 2  # type: ignore[index]
    parts = []
    for line, offset in zip(lines, offsets, strict=True):
        places = np.arange(length := min(height + offset, width - offset, height, width))
        if length < 0 or 1 != len(line) < length:
            raise ValueError(f"Diagonal length does not agree with array size ({height}, {width}).")
        parts.append(
            (
                places - min(offset, 0),
                places + max(offset, 0),
                np.broadcast_to(line[:length], length),
            )
        )
    return _finished((height, width), parts, format or "dia", is_matrix, dtype)


covers(sp.diags)(functools.partial(_diagonals, True))
covers(sp.diags_array)(functools.partial(_diagonals, False))


@covers(sp.spdiags)
def spdiags(
    data: NDArray,
    diags: NDArray,
    m: int | Shape2 | None = None,
    n: int | None = None,
    format: str | None = None,
) -> TracedSparse:
    data = np.atleast_2d(dense(data))
    shape = (data.shape[1],) * 2 if m is None else m if n is None else (m, n)
    return _construct("dia", True, (data, diags), shape).asformat(format)


def _are_matrices(*operands: object) -> bool:
    return not any(isinstance(x, sp.sparray) for x in operands)


@covers(sp.kron)
def kron(A: Operand, B: Operand, format: str | None = None) -> TracedSparse:
    a, b = as_traced(A), as_traced(B)
    rows, columns = (
        np.add.outer(x.astype(np.intp) * n, y).ravel()
        for x, y, n in zip(a.coords, b.coords, b.shape, strict=True)
    )
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return _finished(
        shape,
        [(rows, columns, np.outer(a.entries, b.entries).ravel())],
        format or "coo",
        _are_matrices(A, B),
    )


@covers(sp.kronsum)
def kronsum(A: Operand, B: Operand, format: str | None = None) -> TracedSparse:
    eye = sp.eye if _are_matrices(A, B) else sp.eye_array
    a, b = as_traced(A), as_traced(B)
    return (
        kron(eye(b.shape[0], dtype=a.dtype), A) + kron(B, eye(a.shape[0], dtype=a.dtype))
    ).asformat(format)  # type: ignore[union-attr]


def from_blocks(
    is_matrix: bool | None,
    blocks: Sequence[Sequence[Operand | None]],
    format: str | None = None,
    dtype: DType | None = None,
) -> TracedSparse:
    given = {(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row) if x is not None}
    found = {place: as_traced(x) for place, x in given.items()}
    sizes = np.zeros(len(blocks), int), np.zeros(len(blocks[0]), int)
    for place, block in found.items():
        for known, position, size in zip(sizes, place, block.shape, strict=True):
            if known[position] not in (0, size):
                raise ValueError(f"the block at {place} has incompatible dimensions {block.shape}")
            known[position] = size
    tops, lefts = (np.cumsum(x) - x for x in sizes)
    parts = [(x.row + tops[i], x.col + lefts[j], x.entries) for (i, j), x in found.items()]
    formats = {x.format for x in found.values()}
    format = format or (
        formats.pop()
        if formats in ({"csr"}, {"csc"}) and len(found) == len(sizes[0]) * len(sizes[1])
        else "coo"
    )
    is_matrix = _are_matrices(*given.values()) if is_matrix is None else is_matrix
    return _finished((sizes[0].sum(), sizes[1].sum()), parts, format, is_matrix, dtype)


covers(sp.bmat)(functools.partial(from_blocks, None))
covers(sp.block_array)(functools.partial(from_blocks, False))
covers(sp.hstack)(
    lambda blocks, format=None, dtype=None: from_blocks(None, [blocks], format, dtype)
)
covers(sp.vstack)(
    lambda blocks, format=None, dtype=None: from_blocks(None, [[x] for x in blocks], format, dtype)
)


@covers(sp.block_diag)
def block_diag(
    mats: Sequence[Operand], format: str | None = None, dtype: DType | None = None
) -> TracedSparse:
    blocks = list(map(as_traced, mats))
    corners = np.cumsum([(0, 0), *(x.shape for x in blocks)], 0)
    parts = [
        (x.row + top, x.col + left, x.entries)
        for x, (top, left) in zip(blocks, corners, strict=False)
    ]
    return _finished(tuple(corners[-1]), parts, format or "coo", _are_matrices(*mats), dtype)


def _triangle(side: int, A: Operand, k: int = 0, format: str | None = None) -> TracedSparse:
    whole = as_traced(A)
    is_kept = side * (whole.col - whole.row - k) >= 0
    return _finished(
        whole.shape,
        [[x[is_kept] for x in (*whole.coords, whole.entries)]],
        format or "coo",
        _are_matrices(A),
    )


covers(sp.triu)(functools.partial(_triangle, 1))
covers(sp.tril)(functools.partial(_triangle, -1))
