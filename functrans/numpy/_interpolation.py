"""Piecewise linear interpolation. At a knot the slope is the next piece's, if there is one."""

from typing import Any

import numpy as np

from functrans._array.array import detached
from functrans._array.operands import as_array, require
from functrans.numpy._casting import converted
from functrans.numpy._composition import composed


def _one_period(knots: Any, heights: Any, period: Any) -> tuple[Any, Any]:
    """The knots within [0, period), in order, with one more beyond each end."""
    knots = knots % period
    order = np.argsort(knots)
    knots, heights = knots[order], heights[order]
    return (
        np.concatenate([knots[-1:] - period, knots, knots[:1] + period]),
        np.concatenate([heights[-1:], heights, heights[:1]]),
    )


def _between_knots(x: Any, knots: Any, heights: Any) -> Any:
    # Measuring from the knot at or before x makes the result exact at every knot.
    anchor = np.maximum(np.searchsorted(knots, x, "right") - 1, 0)
    piece = np.minimum(anchor, knots.size - 2)
    start, end, width = heights[anchor], heights[piece + 1], np.diff(knots)[piece]
    offset = np.where((x < knots[0]) | (x > knots[-1]), 0, x - knots[anchor])
    with np.errstate(invalid="ignore"):
        slope = np.diff(heights)[piece] / np.where(detached(width) == 0, 1, width)
        line = start + slope * offset
    stays_infinite = (
        np.isinf(start) & (np.isfinite(end) | (detached(start) == detached(end))) & ~np.isnan(x)
    )
    return np.where(stays_infinite | ((detached(offset) == 0) & ~np.isfinite(slope)), start, line)


@composed(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    dtype = complex if as_array(fp).dtype.kind == "c" else float
    x, knots, heights = converted(x, float), converted(xp, float), converted(fp, dtype)
    if knots.ndim != 1 or heights.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    if knots.size != heights.size:
        raise ValueError("fp and xp are not of the same length.")
    if not knots.size:
        if x.size:
            raise ValueError("array of sample points is empty")
        return x.astype(dtype)
    if period is not None:
        require(period != 0, ValueError, "period must be a non-zero value")
        x, left, right = x % abs(period), None, None
        knots, heights = _one_period(knots, heights, abs(period))
    inside = _between_knots(x, knots, heights) if knots.size > 1 else heights[0]
    left = heights[0] if left is None else converted(left, dtype).reshape(())
    right = heights[-1] if right is None else converted(right, dtype).reshape(())
    return np.where(x > knots[-1], right, np.where(x < knots[0], left, inside))[()]
