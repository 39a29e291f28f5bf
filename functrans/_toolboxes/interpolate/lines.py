"""``interp1d``."""

from typing import cast

import numpy as np
from scipy import interpolate

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._toolboxes.covering import array, beside, covers, inexact
from functrans._toolboxes.interpolate.pieces import at_axis
from functrans._toolboxes.interpolate.splines import make_interp_spline

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_STEPWISE = ("nearest", "nearest-up", "previous", "next")


@covers(interpolate.interp1d)
class Line(StandIn):
    _stands_for = interpolate.interp1d

    def __init__(
        self,
        x: NDArray,
        y: NDArray,
        kind: str | int = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: object = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = array(x, float), np.moveaxis(inexact(y), axis, 0)
        if x.ndim != 1 or len(x) != len(y):
            raise ValueError("x and y arrays must be equal in length along interpolation axis.")
        if isinstance(kind, str) and kind not in ("linear", *_DEGREES, *_STEPWISE):
            raise NotImplementedError(
                f"{kind} is unsupported: Use fitpack routines for other types."
            )
        order = slice(None) if assume_sorted else np.argsort(detached(x), kind="stable")
        self.x, self._y, self.axis, self._kind = x[order], y[order], axis % y.ndim, kind
        self.y, self.fill_value = np.moveaxis(self._y, 0, axis), fill_value
        self._extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if self._extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        if kind not in ("linear", *_STEPWISE):
            degree = _DEGREES[kind] if isinstance(kind, str) else kind
            self._spline = make_interp_spline(self.x, self._y, degree, check_finite=False)

    def _values(self, at: NDArray) -> NDArray:
        x, y, kind, place = detached(self.x), self._y, self._kind, detached(at)
        if kind == "linear":
            high = np.clip(np.searchsorted(x, place), 1, len(x) - 1)
            share = (at - self.x[high - 1]) / (self.x[high] - self.x[high - 1])
            return y[high - 1] + beside(share, y[high]) * (y[high] - y[high - 1])
        # These jump, so their searches are left in sight for an integral of them to find.
        if kind in ("nearest", "nearest-up"):
            return y[
                np.searchsorted(
                    self.x[1:] / 2 + self.x[:-1] / 2, at, "left" if kind == "nearest" else "right"
                )
            ]
        if kind not in _STEPWISE:
            return self._spline(at)
        found = (
            np.searchsorted(self.x, at, "right") - 1
            if kind == "previous"
            else np.searchsorted(self.x, at)
        )
        values = y[np.clip(found, 0, len(x) - 1)]
        return np.where(beside((found < 0) | (found >= len(x)), values), np.nan, values)

    def __call__(self, x: NDArray) -> NDArray:
        values = self._values(at := array(x, float))
        is_below, is_above = detached(at) < detached(self.x[0]), detached(at) > detached(self.x[-1])
        if self.bounds_error:
            require(
                ~is_below,
                ValueError,
                "A value in x_new is below the interpolation range's minimum value.",
            )
            require(
                ~is_above,
                ValueError,
                "A value in x_new is above the interpolation range's maximum value.",
            )
        elif not self._extrapolates:
            is_pair = type(self.fill_value) is tuple and len(self.fill_value) == 2
            fills = cast(
                tuple[object, object], self.fill_value if is_pair else [self.fill_value] * 2
            )
            below, above = map(array, fills)
            values = np.where(
                beside(at < self.x[0], values),
                below,
                np.where(beside(at > self.x[-1], values), above, values),
            )
        return at_axis(values, at.ndim, self.axis)


def _adopt(line: interpolate.interp1d, method: str) -> Line:
    kind = line._spline.k if line._kind == "spline" else line._kind  # which nothing public tells
    fill = "extrapolate" if line._extrapolate else line.fill_value
    return Line(line.x, line.y, kind, line.axis, False, line.bounds_error, fill, True)


ADOPTED[interpolate.interp1d] = _adopt
