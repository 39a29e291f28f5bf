"""Cubic curves through samples. They differ only in the slope that they give each sample."""

from collections.abc import Sequence

import numpy as np
from scipy import interpolate

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._toolboxes.covering import beside, covers, doubles
from functrans._toolboxes.interpolate.pieces import Extrapolate, Piecewise, samples, solved

End = str | tuple[int, NDArray | float]
_NAMED_ENDS: dict[str, tuple[int, float]] = {"clamped": (1, 0.0), "natural": (2, 0.0)}


def _chords(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """The gaps, and the slopes across them."""
    require(np.isfinite(y), ValueError, "`y` must contain only finite values.")
    gaps = beside(np.diff(x), y)
    return gaps, np.diff(y, axis=0) / gaps


def _hermite(
    cls: type, x: NDArray, y: NDArray, slopes: NDArray, axis: int, extrapolate: Extrapolate
) -> Piecewise:
    gaps, chords = _chords(x, y)
    excess = (slopes[:-1] + slopes[1:] - 2 * chords) / gaps
    c = np.stack([excess / gaps, (chords - slopes[:-1]) / gaps - excess, slopes[:-1], y[:-1]])
    return Piecewise(c, x, extrapolate, axis % y.ndim, cls)


@covers(interpolate.CubicHermiteSpline)
def hermite_spline(
    x: NDArray, y: NDArray, dydx: NDArray, axis: int = 0, extrapolate: Extrapolate = None
) -> Piecewise:
    slopes = np.moveaxis(doubles(dydx), axis, 0)
    return _hermite(interpolate.CubicHermiteSpline, *samples(x, y, axis), slopes, axis, extrapolate)


def _end_equation(
    end: End, h: NDArray, chords: NDArray, sign: int
) -> tuple[Sequence[float], NDArray]:
    """The weights of the slopes at an end and beside it, and their sum.

    The gaps count from there.
    """
    if end == "not-a-knot" and len(h) == 1:
        end = 1, chords[0]
    if end == "not-a-knot":
        both = h[0] + h[1]
        return (h[1], both), ((h[0] + 2 * both) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / both
    if end == "parabola":
        return (1.0, 1.0), 2 * chords[0]
    if isinstance(end, str) and end not in _NAMED_ENDS:
        raise ValueError(f"bc_type={end} is not allowed.")
    order, value = _NAMED_ENDS[end] if isinstance(end, str) else end
    if order not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    if order == 1:
        return (1.0, 0.0), doubles(value) + 0 * chords[0]
    return (2.0, 1.0), 3 * chords[0] - sign * doubles(value) * h[0] / 2


def _continuity(h: NDArray, chords: NDArray) -> tuple[NDArray, NDArray]:
    """For each sample between two gaps, the weights of three slopes and their sum."""
    weights = np.stack([h[1:], 2 * (h[:-1] + h[1:]), h[:-1]], 1)
    return weights.ravel(), 3 * (
        beside(h[1:], chords) * chords[:-1] + beside(h[:-1], chords) * chords[1:]
    )


@covers(interpolate.CubicSpline)
def cubic_spline(
    x: NDArray,
    y: NDArray,
    axis: int = 0,
    bc_type: str | tuple[End, End] = "not-a-knot",
    extrapolate: Extrapolate = None,
) -> Piecewise:
    x, y = samples(x, y, axis)
    h, chords, last = np.diff(x), _chords(x, y)[1], len(x) - 1
    ends: Sequence[End] = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if bc_type == "periodic":
        is_periodic = np.isclose(detached(y[0]), detached(y[-1]), rtol=1e-15, atol=1e-15)
        require(
            is_periodic,
            ValueError,
            "The first and last `y` point must be identical when bc_type='periodic'.",
        )
        weights, sums = _continuity(
            np.concatenate([h[-1:], h]), np.concatenate([chords[-1:], chords])
        )
        rows = np.repeat(np.arange(last), 3)
        slopes = solved(rows, (rows + np.tile([-1, 0, 1], last)) % last, weights, sums)
        slopes, extrapolate = (
            np.concatenate([slopes, slopes[:1]]),
            "periodic" if extrapolate is None else extrapolate,
        )
    else:
        if last == 2 and all(
            end == "not-a-knot" for end in ends
        ):  # which would be one equation twice
            ends = "parabola", "parabola"
        first, final = (
            _end_equation(ends[0], h, chords, 1),
            _end_equation(ends[1], h[::-1], chords[::-1], -1),
        )
        (weights, sums), inner = _continuity(h, chords), np.repeat(np.arange(1, last), 3)
        slopes = solved(
            np.concatenate([inner, [0, 0, last, last]]),
            np.concatenate([inner + np.tile([-1, 0, 1], last - 1), [0, 1, last, last - 1]]),
            np.concatenate([weights, doubles([*first[0], *final[0]])]),
            np.concatenate([doubles(first[1])[None], sums, doubles(final[1])[None]]),
        )
    return _hermite(interpolate.CubicSpline, x, y, slopes, axis, extrapolate)


def _monotone_end(h: NDArray, chords: NDArray) -> NDArray:
    slope = ((2 * h[0] + h[1]) * chords[0] - h[0] * chords[1]) / (h[0] + h[1])
    signs = np.sign(detached(np.stack([slope, chords[0], chords[1]])))
    overshoots = (signs[1] != signs[2]) & (abs(detached(slope)) > 3 * abs(detached(chords[0])))
    return np.where(signs[0] != signs[1], 0, np.where(overshoots, 3 * chords[0], slope))[None]


@covers(interpolate.PchipInterpolator)
def pchip(x: NDArray, y: NDArray, axis: int = 0, extrapolate: Extrapolate = None) -> Piecewise:
    x, y = samples(x, y, axis)
    h, chords = _chords(x, y)
    slopes = np.concatenate([chords, chords])
    if len(x) > 2:
        before, after, weights = chords[:-1], chords[1:], (2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1])
        is_monotone = np.sign(detached(before)) * np.sign(detached(after)) > 0
        divisor = np.where(is_monotone, weights[0] * after + weights[1] * before, 1)
        means = np.where(is_monotone, (weights[0] + weights[1]) * before * after / divisor, 0)
        slopes = np.concatenate(
            [_monotone_end(h, chords), means, _monotone_end(h[::-1], chords[::-1])]
        )
    return _hermite(interpolate.PchipInterpolator, x, y, slopes, axis, extrapolate)


@covers(interpolate.pchip_interpolate)
def pchip_interpolate(
    xi: NDArray, yi: NDArray, x: NDArray, der: int | Sequence[int] = 0, axis: int = 0
) -> NDArray | list[NDArray]:
    curve = pchip(xi, yi, axis)
    return [curve(x, nu) for nu in der] if isinstance(der, Sequence) else curve(x, der)


@covers(interpolate.Akima1DInterpolator)
def akima(
    x: NDArray, y: NDArray, axis: int = 0, *, method: str = "akima", extrapolate: Extrapolate = None
) -> Piecewise:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    x, y = samples(x, y, axis)
    m = _chords(x, y)[1]
    slopes = np.concatenate([m, m])
    if len(x) > 2:
        for _ in range(2):  # two more chords at each end continue the trend
            m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
        changes = abs(np.diff(m, axis=0)) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
        total = changes[2:] + changes[:-2]
        is_bent = detached(total) > 1e-9 * np.max(detached(total))
        mean = (changes[2:] * m[1:-2] + changes[:-2] * m[2:-1]) / np.where(is_bent, total, 1)
        slopes = np.where(is_bent, mean, (m[3:] + m[:-3]) / 2)
    return _hermite(interpolate.Akima1DInterpolator, x, y, slopes, axis, extrapolate or False)
