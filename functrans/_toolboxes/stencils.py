"""Weighted sums of neighbours, which filters and interpolation are both made of."""

from collections.abc import Sequence

import numpy as np

from functrans._array.operands import is_constant
from functrans._core.spec import NDArray
from functrans._toolboxes.covering import along, beside

_FEW_WEIGHTS = 32  # up to which each is a term of one fused sum
FILLED = ("constant", "grid-constant")


def folded(index: NDArray, length: int, mode: str) -> NDArray:
    """The element that stands at an index beyond the ends. Where one is filled in, the nearest."""
    if mode in ("wrap", "grid-wrap"):
        return index % length
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(index % (2 * length), (-1 - index) % (2 * length))
    if mode == "mirror":
        period = max(2 * length - 2, 1)
        return np.minimum(index % period, -index % period)
    if mode not in ("nearest", *FILLED):
        raise RuntimeError("boundary mode not supported")
    return np.clip(index, 0, length - 1)


def extended(
    x: NDArray, widths: Sequence[tuple[int, int]], mode: str, fill: float = 0.0
) -> NDArray:
    """With so many more elements before and after each axis, by one of ``ndimage``'s modes."""
    if mode in FILLED:
        return np.pad(x, widths, constant_values=fill)
    for axis, (before, after) in enumerate(widths):
        length = x.shape[axis]
        edges = [
            x[along(axis, x.ndim, folded(np.arange(*ends), length, mode))]
            for ends in ((-before, 0), (length, length + after))
        ]
        x = np.concatenate([edges[0], x, edges[1]], axis) if before or after else x
    return x


def sliding_sum(x: NDArray, weights: NDArray) -> NDArray:
    """The sum of ``x[i + k] * weights[k]``, at each ``i`` where the weights lie wholly inside."""
    shape = tuple(n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True))

    def window(corner: Sequence[int]) -> tuple[slice, ...]:
        return tuple(slice(start, start + n) for start, n in zip(corner, shape, strict=False))

    if weights.size <= _FEW_WEIGHTS:
        is_known = is_constant(weights) and np.any(weights)
        terms = [
            x[window(k)] * weights[k]
            for k in np.ndindex(weights.shape)
            if not is_known or weights[k]
        ]
        return sum(terms[1:], terms[0])
    if (longest := int(np.argmax(weights.shape))) != x.ndim - 1 and weights.shape[-1] == 1:
        return np.swapaxes(
            sliding_sum(np.swapaxes(x, longest, -1), np.swapaxes(weights, longest, -1)), longest, -1
        )
    terms = [_along_rows(x[window(k)], weights[k]) for k in np.ndindex(weights.shape[:-1])]
    return sum(terms[1:], terms[0])


def _along_rows(x: NDArray, weights: NDArray) -> NDArray:
    """The rows are laid end to end for one convolution, and the sums that span two are dropped."""
    line = np.concatenate([x.ravel(), np.zeros(len(weights) - 1, x.dtype)])
    return np.convolve(line, weights[::-1], "valid").reshape(x.shape)[
        ..., : x.shape[-1] - len(weights) + 1
    ]


def tensor_product(c: NDArray, bases: Sequence[tuple[NDArray, NDArray]]) -> NDArray:
    """Each basis has, for the same points, some indices along one axis of ``c`` and
    their weights.
    """
    count = len(bases)

    def spread(x: NDArray, axis: int) -> NDArray:
        return x.reshape(
            x.shape[:-1] + tuple(x.shape[-1] if n == axis else 1 for n in range(count))
        )

    terms = c[tuple(spread(numbers, axis) for axis, (numbers, _) in enumerate(bases))]
    for axis, (_, weights) in enumerate(bases):
        terms = terms * beside(spread(weights, axis), terms)
    first = bases[0][0].ndim - 1
    return np.sum(terms, tuple(range(first, first + count)))
