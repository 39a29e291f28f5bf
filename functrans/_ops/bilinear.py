"""The zero rule for sums of products, such as ``matmul`` and ``convolve``.

A derivative multiplies a seed by a saved operand. Where ``where`` has discarded a result, the seed
is zero, but the operand may hold the very NaN that was being discarded. So these ops take the
parameter ``absorbing``: the positions of the operands whose zeros make a term zero, whatever the
other factor is. It does for each term what ``scale`` does for each element.
"""

import cmath
from collections.abc import Callable

import numpy as np

from functrans._core.spec import NDArray, Value, is_inexact


def including(absorbing: tuple[int, ...], position: int) -> tuple[int, ...]:
    """The positions, and that of an operand which a rule is replacing with a seed."""
    return (0, 1) if 1 - position in absorbing else (position,)


def may_absorb(a: Value, b: Value, absorbing: tuple[int, ...]) -> bool:
    """The condition on these operands and this parameter in a saved graph."""
    is_valid = is_inexact(a) and absorbing in ((0,), (1,), (0, 1))
    return a.dtype == b.dtype and (is_valid or not absorbing)


def _is_finite(x: NDArray) -> bool:
    """It takes one pass and no temporary. An overflow only sends the caller the careful way."""
    flat = x.ravel("K")
    return cmath.isfinite(np.vdot(flat, flat))


def absorbed(
    product: Callable[[NDArray, NDArray], NDArray],
    a: NDArray,
    b: NDArray,
    absorbing: tuple[int, ...],
) -> NDArray:
    """``product(a, b)``, without the terms that have a zero from an absorbing operand."""
    out = product(a, b)
    if _is_finite(out) if out.size <= a.size + b.size else _is_finite(a) and _is_finite(b):
        return out
    counts_a = (a != 0) | (0 not in absorbing)
    counts_b = (b != 0) | (1 not in absorbing)
    spoiled = product(1.0 * ~np.isfinite(a), 1.0 * counts_b)
    spoiled += product(1.0 * counts_a, 1.0 * ~np.isfinite(b))
    clean = product(np.where(np.isfinite(a), a, 0), np.where(np.isfinite(b), b, 0))
    return np.where(spoiled > 0, out, clean)[()]
