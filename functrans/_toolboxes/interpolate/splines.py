"""B-splines of one variable, with FITPACK's interfaces to them."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy import interpolate

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._toolboxes.covering import (
    array,
    beside,
    covers,
    doubles,
    known,
    unsupported,
)
from functrans._toolboxes.interpolate.pieces import Curve, Extrapolate, samples, solved

Conditions = Sequence[tuple[int, NDArray | float]]  # orders of derivative, and their values
_NAMED_ENDS: dict[str | None, Conditions] = {
    "natural": [(2, 0.0)],
    "clamped": [(1, 0.0)],
    "not-a-knot": [],
    None: [],
}
_OUTSIDE = ("extrapolate", "zeros", "raise", "const")


def _span_of(t: NDArray, k: int, x: NDArray) -> NDArray:
    return np.clip(np.searchsorted(detached(t), detached(x), "right") - 1, k, len(t) - k - 2)


def basis(
    t: NDArray, k: int, x: NDArray, nu: int = 0, span: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """The B-splines that are not zero at some points, along a last axis: their numbers
    and values.
    """
    span, x = (_span_of(t, k, x) if span is None else span)[..., None], array(x, float)[..., None]
    values = np.where(np.isnan(x), np.nan, float(nu <= k))
    for degree in range(1, k + 1):
        left, right = (t[span + np.arange(first, first + degree)] for first in (1 - degree, 1))
        shares = values / np.where(detached(right - left) == 0, np.inf, right - left)
        falling, rising = (-degree, degree) if degree > k - nu else (right - x, x - left)
        edge = np.zeros((*shares.shape[:-1], 1))
        values = np.concatenate([falling * shares, edge], -1) + np.concatenate(
            [edge, rising * shares], -1
        )
    return span + np.arange(-k, 1), values


class Spline(Curve):
    _stands_for = interpolate.BSpline

    def __init__(
        self, t: NDArray, c: NDArray, k: int, extrapolate: Extrapolate = True, axis: int = 0
    ) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis
        self.tck, self.ends = (t, c, k), (t[k], t[-k - 1])

    def values(self, x: NDArray, nu: int) -> NDArray:
        numbers, weights = basis(self.t, self.k, x, nu)
        terms = self.c[numbers]
        return np.sum(beside(weights, terms) * terms, np.ndim(x))

    def derivative(self, nu: int = 1) -> "Spline":
        if nu < 0:
            return self.antiderivative(-nu)
        if nu > self.k:
            raise ValueError(
                f"Order of derivative (n = {nu}) must be <= order of spline (k = {self.k})"
            )
        t, c, k = self.tck
        for _ in range(nu):
            c = k * np.diff(c[: len(t) - k - 1], axis=0) / beside(t[k + 1 : -1] - t[1 : -k - 1], c)
            t, k = t[1:-1], k - 1
        return Spline(t, _padded(c, len(t)), k, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> "Spline":
        if nu < 0:
            return self.derivative(-nu)
        t, c, k = self.tck
        for _ in range(nu):
            areas = c[: len(t) - k - 1] * beside(t[k + 1 :] - t[: -k - 1], c) / (k + 1)
            c = np.concatenate([0 * areas[:1], np.cumsum(areas, 0)])
            t, k = np.concatenate([t[:1], t, t[-1:]]), k + 1
        return Spline(t, c, k, self.extrapolate != "periodic" and self.extrapolate, self.axis)

    def integrate(self, a: float, b: float, extrapolate: Extrapolate = None) -> NDArray:
        if self.extrapolate if extrapolate is None else extrapolate:
            return super().integrate(a, b, extrapolate)
        return super().integrate(np.clip(a, *self.ends), np.clip(b, *self.ends), True)


def _padded(c: NDArray, length: int) -> NDArray:
    """FITPACK has as many coefficients as knots."""
    return np.concatenate([c, np.zeros((length - len(c), *c.shape[1:]))])


@covers(interpolate.BSpline)
def bspline(
    t: NDArray, c: NDArray, k: int, extrapolate: Extrapolate = True, axis: int = 0
) -> Spline:
    t, c, k = array(t, float), np.moveaxis(doubles(c), axis, 0), int(k)
    if t.ndim != 1 or len(t) < 2 * k + 2 or len(c) < len(t) - k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    require(np.diff(detached(t)) >= 0, ValueError, "Knots must be in a non-decreasing order.")
    return Spline(t, c, k, extrapolate, axis % c.ndim)


def _knots(x: NDArray, k: int, has_conditions: bool) -> NDArray:
    if k == 0:
        return np.concatenate([x, x[-1:]])
    if has_conditions or k == 1:
        inner = x[1:-1]
    else:  # some points near each end are not knots
        inner = (
            x[(k + 1) // 2 : -(k + 1) // 2] if k % 2 else ((x[1:] + x[:-1]) / 2)[k // 2 : -k // 2]
        )
    return np.concatenate([x[:1]] * (k + 1) + [inner] + [x[-1:]] * (k + 1))


@covers(interpolate.make_interp_spline)
def make_interp_spline(
    x: NDArray,
    y: NDArray,
    k: int = 3,
    t: NDArray | None = None,
    bc_type: str | tuple[str | Conditions | None, ...] | None = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    unsupported("interpolate.make_interp_spline", bc_type=bc_type == "periodic")
    given, k = x, int(k)
    x, y = samples(x, y, axis, 1)
    if check_finite:
        require(np.isfinite(y), ValueError, "Array must not contain infs or nans.")
    sides = bc_type if isinstance(bc_type, tuple | list) else (bc_type, bc_type)
    first, last = (
        side if isinstance(side, list | tuple) else _NAMED_ENDS[cast(str, side)] for side in sides
    )
    knots = _knots(x, k, bool(first or last)) if t is None else array(t, float)
    if k <= 1 and t is None:
        return Spline(knots, y, k, True, axis % y.ndim)
    if len(knots) - k - 1 != len(x) + len(first) + len(last) or len(knots) < 2 * k + 2:
        raise ValueError("The number of derivatives at boundaries does not match the knots.")
    # Which knots lie around a point depends only on their order, so evenly spaced ones can tell.
    places = (
        np.arange(len(x), dtype=float) if t is None else known(given, "`x`, if knots are given,")
    )
    spans = _span_of(
        _knots(places, k, bool(first or last)) if t is None else known(t, "`t`"), k, places
    )
    groups = [(slice(None), 0, y)]
    for end, conditions in ((slice(1), first), (slice(-1, None), last)):
        groups += [(end, order, doubles(value) + 0 * y[:1]) for order, value in conditions]
    columns, weights = zip(
        *(basis(knots, k, x[at], nu, spans[at]) for at, nu, _ in groups), strict=True
    )
    values = np.concatenate([group[2] for group in groups])
    c = solved(
        np.repeat(np.arange(len(values)), k + 1),
        np.concatenate(columns).ravel(),
        np.concatenate(weights).ravel(),
        values,
    )
    return Spline(knots, c, k, True, axis % y.ndim)


@covers(interpolate.splrep)
def splrep(
    x: NDArray,
    y: NDArray,
    w: NDArray | None = None,
    xb: None = None,
    xe: None = None,
    k: int = 3,
    task: int = 0,
    s: float | None = None,
    t: None = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> tuple[NDArray, NDArray, int]:
    smooths = w is not None if s is None else s != 0
    unsupported(
        "interpolate.splrep",
        s=smooths,
        xb=xb is not None,
        xe=xe is not None,
        task=task,
        t=t is not None,
        full_output=full_output,
        per=per,
    )
    knots, c, k = make_interp_spline(x, y, k, check_finite=False).tck
    return knots, _padded(c, len(knots)), k


def _spline_of(tck: Sequence[NDArray] | Spline) -> Spline:
    return bspline(*tck.tck) if isinstance(tck, interpolate.BSpline) else bspline(*tck)


@covers(interpolate.splev)
def splev(
    x: NDArray, tck: Sequence[NDArray] | Spline, der: int = 0, ext: int | str = 0
) -> NDArray | list[NDArray]:
    if not isinstance(tck, interpolate.BSpline) and np.ndim(tck[1][0]):  # type: ignore[index]
        return [splev(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]  # type: ignore[index, misc]
    spline, x = _spline_of(tck), array(x, float)
    if not 0 <= der <= spline.k:
        raise ValueError(f"0<=der={der}<=k={spline.k} must hold")
    outside, (low, high) = ext if isinstance(ext, str) else _OUTSIDE[ext], spline.ends
    is_below, is_above = detached(x) < detached(low), detached(x) > detached(high)
    if outside == "raise":
        require(~(is_below | is_above), ValueError, "Found x value not in the domain")
    if outside == "const" and not der:
        x = np.where(is_below, low, np.where(is_above, high, x))
    values = spline(x, der)
    return np.where(is_below | is_above, 0, values) if outside == "zeros" else values


@covers(interpolate.splint)
def splint(a: float, b: float, tck: Sequence[NDArray] | Spline, full_output: int = 0) -> float:
    unsupported("interpolate.splint", full_output=full_output)
    return _spline_of(tck).integrate(a, b, False).item()


class Univariate(StandIn):
    def __init__(self, spline: Spline, ext: int | str, stands_for: type) -> None:
        self._spline, self.ext, self._stands_for = spline, ext, stands_for

    def __call__(self, x: NDArray, nu: int = 0, ext: int | str | None = None) -> NDArray:
        return splev(x, self._spline, nu, self.ext if ext is None else ext)

    def integral(self, a: float, b: float) -> float:
        return splint(a, b, self._spline)

    def derivative(self, n: int = 1) -> "Univariate":
        ext = 1 if self.ext in (3, "const") else self.ext
        return Univariate(self._spline.derivative(n), ext, interpolate.UnivariateSpline)

    def antiderivative(self, n: int = 1) -> "Univariate":
        return Univariate(self._spline.antiderivative(n), self.ext, interpolate.UnivariateSpline)


@covers(interpolate.InterpolatedUnivariateSpline)
def interpolated(
    x: NDArray,
    y: NDArray,
    w: None = None,
    bbox: Sequence[None] = (None, None),
    k: int = 3,
    ext: int | str = 0,
    check_finite: bool = False,
) -> Univariate:
    unsupported(
        "interpolate.InterpolatedUnivariateSpline", bbox=any(end is not None for end in bbox)
    )
    return Univariate(
        make_interp_spline(x, y, k, check_finite=check_finite),
        ext,
        interpolate.InterpolatedUnivariateSpline,
    )


@covers(interpolate.UnivariateSpline)
def univariate(
    x: NDArray,
    y: NDArray,
    w: None = None,
    bbox: Sequence[None] = (None, None),
    k: int = 3,
    s: float | None = None,
    ext: int | str = 0,
    check_finite: bool = False,
) -> Univariate:
    unsupported("interpolate.UnivariateSpline", s=s != 0)
    return interpolated(x, y, w, bbox, k, ext, check_finite)


def _adopt_univariate(spline: interpolate.UnivariateSpline, method: str) -> Univariate:
    knots, c = spline.get_knots(), spline.get_coeffs()
    k = len(c) - len(knots) + 1
    return Univariate(bspline(np.pad(knots, k, "edge"), c, k), spline.ext, type(spline))


ADOPTED[interpolate.UnivariateSpline] = _adopt_univariate
ADOPTED[interpolate.BSpline] = lambda x, _: Spline(
    array(x.t), array(x.c), x.k, x.extrapolate, x.axis
)
