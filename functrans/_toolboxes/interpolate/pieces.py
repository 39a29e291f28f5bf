"""Piecewise polynomials, and what all curves share. Inside, the axis of the samples comes first."""

import math
from collections.abc import Callable

import numpy as np
from scipy import interpolate

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._structure.matrices import assembled
from functrans._structure.sparse_solve import solve_sparse
from functrans._toolboxes.covering import array, beside, covers, doubles

Extrapolate = bool | str | None
_DENSE_UP_TO = 32  # unknowns, which native code solves for by itself


def samples(x: NDArray, y: NDArray, axis: int, least: int = 2) -> tuple[NDArray, NDArray]:
    x, y = array(x, float), np.moveaxis(doubles(y), axis, 0)
    if x.ndim != 1 or len(x) != len(y) or len(x) < least:
        raise ValueError(
            f"`x` must be a vector of at least {least} elements, as long as `y` along `axis`."
        )
    require(np.isfinite(x), ValueError, "`x` must contain only finite values.")
    require(np.diff(detached(x)) > 0, ValueError, "`x` must be strictly increasing sequence.")
    return x, y


def at_axis(values: NDArray, count: int, axis: int) -> NDArray:
    """Move so many leading axes, those of the queries, to where the samples' axis was."""
    return array(np.moveaxis(values, range(count), range(axis, axis + count)))


def solved(rows: NDArray, columns: NDArray, entries: NDArray, sides: NDArray) -> NDArray:
    matrix = assembled((len(sides),) * 2, rows, columns, array(entries), "csc", False)
    flat = sides.reshape(len(sides), -1)
    found = (
        np.linalg.solve(matrix.toarray(), flat)
        if len(sides) <= _DENSE_UP_TO
        else solve_sparse(matrix, flat)
    )
    return found.reshape(sides.shape)


def in_domain(
    x: NDArray,
    ends: tuple[float, float],
    extrapolate: Extrapolate,
    evaluate: Callable[[NDArray], NDArray],
) -> NDArray:
    x, (low, high) = array(x, float), ends
    if extrapolate == "periodic":
        return evaluate(x - np.floor(detached((x - low) / (high - low))) * (high - low))
    values = evaluate(x)
    if extrapolate:
        return values
    is_inside = (detached(x) >= detached(low)) & (detached(x) <= detached(high))
    return np.where(beside(is_inside, values), values, np.nan)


class Curve(StandIn):
    """A subclass has ``extrapolate``, the ``ends`` of its domain, and an ``antiderivative``."""

    extrapolate: Extrapolate
    ends: tuple[float, float]
    axis: int

    def values(self, x: NDArray, nu: int) -> NDArray:
        raise NotImplementedError

    def antiderivative(self, nu: int = 1) -> "Curve":
        raise NotImplementedError

    def __call__(self, x: NDArray, nu: int = 0, extrapolate: Extrapolate = None) -> NDArray:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x = array(x, float)
        return at_axis(
            in_domain(x, self.ends, extrapolate, lambda x: self.values(x, int(nu))),
            np.ndim(x),
            self.axis,
        )

    def integrate(self, a: float, b: float, extrapolate: Extrapolate = None) -> NDArray:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive, limits, (low, high) = self.antiderivative(), array([a, b], float), self.ends
        values = in_domain(limits, self.ends, extrapolate, lambda x: primitive.values(x, 0))
        if extrapolate == "periodic":
            whole = np.diff(primitive.values(array([low, high]), 0), axis=0)
            values = (
                values + beside(np.floor(detached((limits - low) / (high - low))), values) * whole
            )
        return array(values[1] - values[0])


class Piecewise(Curve):
    """``c`` has an axis for the powers, highest first, and then one for the pieces."""

    def __init__(
        self,
        c: NDArray,
        x: NDArray,
        extrapolate: Extrapolate,
        axis: int,
        stands_for: type = interpolate.PPoly,
    ) -> None:
        self.c, self.x, self.axis, self._stands_for = c, x, axis, stands_for
        self.extrapolate, self.ends = True if extrapolate is None else extrapolate, (x[0], x[-1])

    def _with(self, c: NDArray, extrapolate: Extrapolate) -> "Piecewise":
        return Piecewise(c, self.x, extrapolate, self.axis, self._stands_for)

    def values(self, x: NDArray, nu: int) -> NDArray:
        piece = np.clip(
            np.searchsorted(detached(self.x), detached(x), "right") - 1, 0, len(self.x) - 2
        )
        return _horner((self.derivative(nu) if nu else self).c[:, piece], x - self.x[piece])

    def derivative(self, nu: int = 1) -> "Piecewise":
        if nu < 0:
            return self.antiderivative(-nu)
        factors = np.array([math.perm(power, nu) for power in range(len(self.c) - 1, nu - 1, -1)])
        c = self.c[: len(factors)] * beside(factors, self.c) if len(factors) else 0 * self.c[:1]
        return self._with(c, self.extrapolate)

    def antiderivative(self, nu: int = 1) -> "Piecewise":
        if nu <= 0:
            return self.derivative(-nu)
        c = self.c
        for _ in range(nu):
            c = c / beside(np.arange(len(c), 0, -1), c)
            gains = _horner(c, np.diff(self.x)) * beside(np.diff(self.x), c[0])
            c = np.concatenate([c, np.concatenate([0 * gains[:1], np.cumsum(gains[:-1], 0)])[None]])
        return self._with(c, self.extrapolate != "periodic" and self.extrapolate)


def _horner(c: NDArray, x: NDArray) -> NDArray:
    total = c[0]
    for coefficient in c[1:]:
        total = total * beside(x, total) + coefficient
    return np.where(beside(np.isnan(x), total), np.nan, total) if len(c) == 1 else total


@covers(interpolate.PPoly)
def ppoly(c: NDArray, x: NDArray, extrapolate: Extrapolate = None, axis: int = 0) -> Piecewise:
    c = np.moveaxis(doubles(c), (axis, axis + 1), (0, 1))
    x, _ = samples(x, np.zeros(c.shape[1] + 1), 0)
    return Piecewise(c, x, extrapolate, axis)


def _adopt(curve: interpolate.PPoly, method: str) -> Piecewise:
    x, _ = samples(curve.x, curve.x, 0)
    return Piecewise(array(curve.c), x, curve.extrapolate, curve.axis, type(curve))


ADOPTED[interpolate.PPoly] = _adopt
