"""The solve of a banded system. Its derivatives are more such solves."""

from collections.abc import Sequence
from typing import Any

from functrans._core.dispatch import RESULT
from functrans._core.spec import Flags, NDArray, Seeds, Value, filled, spec_of
from functrans._ops.conditions import (
    is_matrix,
    one_dtype,
)
from functrans._ops.linalg import sum_terms
from functrans._ops.matrices import above, for_each_matrix, rows, stacked_op
from functrans._ops.pointwise import conj
from functrans._ops.reductions import total
from functrans._ops.shapes import stack, swap_last


def _shift_down(x: Value, steps: int) -> Value:
    steps = max(-x.shape[-2], min(steps, x.shape[-2]))
    zeros = filled((*x.shape[:-2], abs(steps), x.shape[-1]), x.dtype)
    if steps > 0:
        return above(zeros, rows(x, 0, -steps))
    return above(rows(x, -steps, None), zeros)


def _each_band(bands: Value, upper: int) -> list[tuple[int, Value]]:
    """How far each band lies below the diagonal, and its entries as a column."""
    count = bands.shape[-2]
    return [(row - upper, swap_last(rows(bands, row, row + 1))) for row in range(count)]


def adjoint_bands(bands: Value, upper: int) -> Value:
    """The banded storage of the adjoint."""
    moved = [_shift_down(band, offset) for offset, band in reversed(_each_band(bands, upper))]
    return conj(total(stack(*moved, axis=bands.ndim - 2), axes=(bands.ndim,)))


def _banded_kernel(bands: NDArray, b: NDArray, upper: int, definite: bool = False) -> NDArray:
    import scipy.linalg

    def solve(bands: NDArray, b: NDArray) -> Any:
        if definite:
            return scipy.linalg.solveh_banded(bands[: upper + 1], b, check_finite=False)
        widths = len(bands) - 1 - upper, upper
        return scipy.linalg.solve_banded(widths, bands, b, check_finite=False)

    return for_each_matrix(solve, b.shape, bands, b)


def _banded_jvp(
    tangents: Sequence[Value], out: Value, bands: Value, b: Value, upper: int, **params: bool
) -> Value:
    changes = [] if tangents[0] is None else _each_band(tangents[0], upper)
    terms = (-_shift_down(band * out, offset) for offset, band in changes)
    return solve_banded(bands, sum_terms(tangents[1], *terms), upper=upper)


def _banded_vjp(
    cotangent: Value, wanted: Flags, out: Value, bands: Value, b: Value, upper: int, **params: bool
) -> Seeds:
    lower = bands.shape[-2] - 1 - upper
    by_b = solve_banded(adjoint_bands(bands, upper), cotangent, upper=lower)
    if not wanted[0]:
        return [None, by_b]
    products = (_shift_down(by_b, -offset) * conj(out) for offset in range(-upper, lower + 1))
    return [-stack(*(total(x, axes=(b.ndim - 1,)) for x in products), axis=b.ndim - 2), by_b]


def _banded_accepts(bands: Value, b: Value, *, upper: int, definite: bool = False) -> bool:
    fit = is_matrix(bands) and is_matrix(b) and b.shape[:-1] == (*bands.shape[:-2], bands.shape[-1])
    return fit and one_dtype(bands, b) and 0 <= upper < bands.shape[-2]


# With `definite`, the bands are those of a Hermitian matrix, which must be positive definite.
solve_banded = stacked_op(
    "solve_banded",
    _banded_kernel,
    lambda bands, b, **params: spec_of(b),
    jvp=_banded_jvp,
    vjp=_banded_vjp,
    saves=lambda wanted: (0, RESULT),
    raises=lambda *operands, **params: True,
    accepts=_banded_accepts,
)
