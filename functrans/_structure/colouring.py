"""Plans how a few Jacobian products can give every entry of a sparse matrix.

Columns that share no row take one colour, and one JVP along their sum gives them all. Rows do the
same through VJPs. A few long rows, which would need a colour for each entry, go the second way.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from functrans._core.spec import NDArray


class Compression(NamedTuple):
    """The colours are -1 for columns and rows that need none."""

    columns: NDArray
    rows: NDArray
    places: NDArray  # of each entry, among the JVPs' elements and then the VJPs'


def _greedy(lines: Any) -> NDArray:
    """The least colour for each line of a compressed matrix that no line it meets has."""
    taken = [0] * max(lines.shape)  # for each crossing line, a bit for each colour in it
    colours, indices = [], lines.indices.tolist()
    for start, stop in itertools.pairwise(lines.indptr.tolist()):
        crossings, used = indices[start:stop], 0
        for crossing in crossings:
            used |= taken[crossing]
        free = ~used & (used + 1) if crossings else 0
        for crossing in crossings:
            taken[crossing] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.int64)


def _rows_to_pull(pattern: Any) -> NDArray:
    """Which rows reverse mode should give, going by the least number of colours that could do."""
    lengths = np.diff(pattern.indptr)
    falling = np.append(np.sort(lengths)[::-1], 0)
    # A second pass has a cost of its own, so it must save more than a colour or two.
    costs = falling + np.arange(len(falling)) + 2 * (np.arange(len(falling)) > 0)
    tallest = np.bincount(pattern.indices, minlength=1).max()
    return np.asarray(lengths > (0 if 1.5 * tallest < costs.min() else falling[costs.argmin()]))


def compression_of(pattern: Any, may_pull: bool) -> Compression:
    """``pattern`` is a boolean CSR matrix with sorted indices."""
    (height, width), (rows, columns) = pattern.shape, pattern.tocoo().coords
    is_pulled = _rows_to_pull(pattern) if may_pull else np.zeros(height, bool)
    pushed, pulled = (pattern.multiply(mask[:, None]).tocsr() for mask in (~is_pulled, is_pulled))
    for part in pushed, pulled:
        part.eliminate_zeros()
    by_column, by_row = _greedy(pushed.tocsc()), _greedy(pulled)
    first_pulled = (by_column.max(initial=-1) + 1) * height
    places = np.where(
        is_pulled[rows],
        first_pulled + by_row[rows] * width + columns,
        by_column[columns] * height + rows,
    )
    return Compression(by_column, by_row, places)
