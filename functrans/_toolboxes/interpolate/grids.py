"""Interpolation on rectangular grids, as products of splines along each axis."""

from collections.abc import Sequence

import numpy as np
from scipy import interpolate

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._toolboxes.covering import (
    along,
    array,
    beside,
    covers,
    doubles,
    inexact,
    unsupported,
)
from functrans._toolboxes.interpolate.splines import basis, make_interp_spline
from functrans._toolboxes.stencils import tensor_product

_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}


def _fitted(
    axes: Sequence[NDArray], values: NDArray, degrees: Sequence[int]
) -> tuple[list[NDArray], NDArray]:
    """The knots along each axis, and the coefficients."""
    knots = []
    for axis, (x, degree) in enumerate(zip(axes, degrees, strict=True)):
        spline = make_interp_spline(x, values, degree, axis=axis, check_finite=False)
        values = np.moveaxis(spline.c, 0, axis)
        knots.append(spline.t)
    return knots, values


@covers(interpolate.RegularGridInterpolator)
class Grid(StandIn):
    _stands_for = interpolate.RegularGridInterpolator

    def __init__(
        self,
        points: Sequence[NDArray],
        values: NDArray,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: float | None = np.nan,
        *,
        solver: object = None,
        solver_args: object = None,
    ) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        grid, values = [array(x, float) for x in points], inexact(values)
        if [x.shape for x in grid] != [(n,) for n in values.shape[: len(grid)]]:
            raise ValueError("The points do not match the dimensions of the values.")
        for axis, x in enumerate(grid):
            order = np.where(detached(x[0] > x[-1]), np.arange(len(x))[::-1], np.arange(len(x)))
            grid[axis], values = x[order], values[along(axis, values.ndim, order)]
        self.grid, self.values = tuple(grid), values

    def __call__(
        self,
        xi: NDArray | tuple[NDArray, ...],
        method: str | None = None,
        *,
        nu: Sequence[int] | None = None,
    ) -> NDArray:
        method, count = method or self.method, len(self.grid)
        unsupported(
            "interpolate.RegularGridInterpolator", method=method not in (*_DEGREES, "nearest")
        )
        if type(xi) is tuple:
            xi = (
                np.stack(np.broadcast_arrays(*map(array, xi)), -1)
                if len(xi) > 1 or not np.ndim(xi[0])
                else xi[0]
            )
            xi = (
                array(xi, float)
                if np.ndim(xi) != 1 or np.size(xi) == count > 1
                else array(xi, float).reshape(-1, count)
            )
        elif (xi := array(xi, float)).ndim == 1:
            xi = xi.reshape(-1, count)
        if xi.shape[-1] != count:
            raise ValueError(
                f"The points xi have dimension {xi.shape[-1]}, and the grid has dimension {count}."
            )
        ends = (detached(array([x[end] for x in self.grid])) for end in (0, -1))
        is_outside = np.any((detached(xi) < next(ends)) | (detached(xi) > next(ends)), -1)
        if self.bounds_error:
            require(
                ~is_outside & ~np.any(np.isnan(xi), -1),
                ValueError,
                "One of the requested xi is out of bounds",
            )
        points = list(np.moveaxis(xi, -1, 0))
        if method == "nearest":
            found = self.values[
                tuple(
                    np.searchsorted((x[1:] + x[:-1]) / 2, at)
                    for x, at in zip(self.grid, points, strict=True)
                )
            ]
        else:
            knots, c = _fitted(self.grid, self.values, [degree := _DEGREES[method]] * count)
            found = tensor_product(
                c,
                [
                    basis(t, degree, at, order)
                    for t, at, order in zip(knots, points, nu or [0] * count, strict=True)
                ],
            )
        if self.bounds_error or self.fill_value is None:
            return array(found)
        return np.where(beside(is_outside, array(found)), self.fill_value, found)


@covers(interpolate.interpn)
def interpn(
    points: Sequence[NDArray],
    values: NDArray,
    xi: NDArray,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: float | None = np.nan,
) -> NDArray:
    found = Grid(
        points, values, "cubic" if method == "splinef2d" else method, bounds_error, fill_value
    )(xi)
    return found if found.ndim >= array(values).ndim - len(points) + 1 else found[None]


class Bivariate(StandIn):
    _stands_for = interpolate.RectBivariateSpline

    def __init__(self, knots: Sequence[NDArray], c: NDArray, degrees: Sequence[int]) -> None:
        self._knots, self._c, self.degrees = knots, c, tuple(degrees)
        self.tck = (*knots, c.ravel())

    def __call__(
        self, x: NDArray, y: NDArray, dx: int = 0, dy: int = 0, grid: bool = True
    ) -> NDArray:
        points = array(x, float), array(y, float)
        if grid:
            for name, at in zip("xy", map(np.ravel, points), strict=True):
                require(
                    np.diff(detached(at)) >= 0,
                    ValueError,
                    f"{name} must be strictly increasing when `grid` is True",
                )
            points = points[0].reshape(-1, 1), points[1].reshape(1, -1)
        bases = []
        for t, k, at, nu in zip(
            self._knots,
            self.degrees,
            points if grid else np.broadcast_arrays(*points),
            (dx, dy),
            strict=True,
        ):
            inside = np.where(detached(at < t[0]), t[0], np.where(detached(at > t[-1]), t[-1], at))
            bases.append(basis(t, k, inside, nu))
        return array(tensor_product(self._c, bases))

    def ev(self, xi: NDArray, yi: NDArray, dx: int = 0, dy: int = 0) -> NDArray:
        return self(xi, yi, dx, dy, grid=False)


@covers(interpolate.RectBivariateSpline)
def rect_bivariate_spline(
    x: NDArray,
    y: NDArray,
    z: NDArray,
    bbox: Sequence[None] = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: float = 0,
    maxit: int = 20,
) -> Bivariate:
    unsupported(
        "interpolate.RectBivariateSpline", s=s != 0, bbox=any(end is not None for end in bbox)
    )
    return Bivariate(
        *_fitted([np.ravel(array(x)), np.ravel(array(y))], doubles(z), (kx, ky)), (kx, ky)
    )


def _adopt_bivariate(spline: interpolate.BivariateSpline, method: str) -> Bivariate:
    *knots, c = map(array, spline.tck)
    return Bivariate(knots, c.reshape(len(knots[0]) - spline.degrees[0] - 1, -1), spline.degrees)


ADOPTED[interpolate.BivariateSpline] = _adopt_bivariate
ADOPTED[interpolate.RegularGridInterpolator] = lambda x, _: Grid(
    x.grid, x.values, x.method, x.bounds_error, x.fill_value
)
