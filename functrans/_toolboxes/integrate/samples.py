"""Integrals of samples."""

import numpy as np
from scipy import integrate

from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._toolboxes.covering import array, covers, inexact


def _along_last(
    y: NDArray, x: NDArray | None, dx: NDArray | float, axis: int
) -> tuple[NDArray, NDArray]:
    """The samples and the gaps between them, along a last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    if x is None:
        gap = np.moveaxis(array(dx), axis, -1) if np.ndim(dx) > 1 else dx
        return y, gap * np.ones(max(y.shape[-1] - 1, 0), y.real.dtype)
    if (x := array(x)).ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    x = np.moveaxis(x, axis if x.ndim > 1 else 0, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


def _trapezia(y: NDArray, gaps: NDArray) -> NDArray:
    return gaps * (y[..., 1:] + y[..., :-1]) / 2


def _running(parts: NDArray, initial: NDArray | float | None, axis: int) -> NDArray:
    sums = np.cumsum(parts, -1)
    if initial is not None:
        start = np.moveaxis(array(initial), axis, -1) if np.ndim(initial) else initial
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], -1) + start
    return np.moveaxis(sums, -1, axis)


@covers(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: NDArray,
    x: NDArray | None = None,
    dx: float = 1.0,
    axis: int = -1,
    initial: float | None = None,
) -> NDArray:
    if initial is not None and (np.ndim(initial) or initial != 0):
        raise ValueError("`initial` must be `None` or `0`.")
    y, gaps = _along_last(y, x, dx, axis)
    if not y.shape[-1]:
        raise ValueError("At least one point is required along `axis`.")
    return _running(_trapezia(y, gaps), initial, axis)


def _under_parabolas(y: NDArray, gaps: NDArray) -> NDArray:
    """For each three points, the integral of their parabola over the first of their two gaps."""
    first, second = gaps[..., :-1], gaps[..., 1:]
    chords = np.diff(y) / np.where(gaps == 0, 1, gaps)
    bend = np.diff(chords) / np.where(first + second == 0, 1, first + second)
    return _trapezia(y[..., :-1], first) - bend * first**3 / 6


def _by_simpson(y: NDArray, gaps: NDArray) -> NDArray:
    """The integral over each gap. They pair off, and an odd one out joins the one before it."""
    if y.shape[-1] < 3:
        return _trapezia(y, gaps)
    early = _under_parabolas(y, gaps)
    late = _under_parabolas(y[..., ::-1], gaps[..., ::-1])[..., ::-1]
    count = y.shape[-1] - 1
    is_late = (np.arange(count) % 2 == 1) | (np.arange(count) == count - 1)
    return np.where(
        is_late,
        np.concatenate([late[..., :1], late], -1),
        np.concatenate([early, early[..., :1]], -1),
    )


@covers(integrate.simpson)
def simpson(y: NDArray, x: NDArray | None = None, *, dx: float = 1.0, axis: int = -1) -> NDArray:
    return np.sum(_by_simpson(*_along_last(y, x, dx, axis)), -1)


@covers(integrate.cumulative_simpson)
def cumulative_simpson(
    y: NDArray,
    *,
    x: NDArray | None = None,
    dx: float = 1.0,
    axis: int = -1,
    initial: float | None = None,
) -> NDArray:
    y, gaps = _along_last(y, x, dx, axis)
    if x is not None and y.shape[-1] > 2:
        require(gaps > 0, ValueError, "Input x must be strictly increasing.")
    return _running(_by_simpson(y, gaps), initial, axis)
