"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

Each is the integral of a density. Two ops give all of its derivatives: one by the shape
parameters alone, and one for the density, which is the slope by the point.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.special as sc

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import NDArray, Value
from functrans._ops.pointwise import times, where
from functrans.scipy import _special_densities as kernels
from functrans.scipy._special_calculus import Orders, one_more
from functrans.scipy._special_rules import Formula, family, reading, special

OnColumns = Callable[..., NDArray]

_CHUNK = 1024  # points at a time, since a quadrature expands each to all of its nodes


class _Integral:
    """A distribution function of some shape parameters and then a point."""

    def __init__(
        self, name: str, shape_count: int, integral: OnColumns, density: OnColumns
    ) -> None:
        def in_chunks(orders: Orders, *columns: NDArray) -> NDArray:
            found = np.empty_like(columns[0])
            for start in range(0, found.size, _CHUNK):
                chunk = slice(start, start + _CHUNK)
                found[chunk] = integral(orders, *(column[chunk] for column in columns))
            return found

        self._last, self._zeros = shape_count, (0,) * shape_count
        self._derivative = family(
            f"{name}_derivative", in_chunks, (shape_count + 1, shape_count), self._slope
        )
        self._density = family(f"{name}_density", density, (shape_count + 1, shape_count + 1))

    def _slope(self, position: int, operands: Sequence[Value], orders: Orders) -> Value:
        if position < self._last:
            return self._derivative(*operands, orders=one_more(orders, position))
        return self._density(*operands, orders=(*orders, 0))

    def slope(self, position: int, *at: Value) -> Value:
        return self._slope(position, at, self._zeros)

    def inverse_slope(self, position: int, *at: Value) -> Value:
        """How the point moves with a shape parameter, or with the probability if that is last."""
        run = 1 / self.slope(self._last, *at)
        if position == self._last:
            return run
        # At an end of the support the point stays put, whatever the density is.
        return times(-self.slope(position, *at), run)

    def declare(self, ufunc: np.ufunc, *, complement: bool = False, inverse: bool = False) -> Op:
        """Declare the ufunc for this function or for one minus it, or for the inverse of either."""

        def partial(position: int) -> Formula:
            def formula(*at: Value) -> Value:
                if not inverse:
                    slope = self.slope(position, *at)
                    return -slope if complement else slope
                slope = self.inverse_slope(position, *at)
                return -slope if complement and position == self._last else slope

            return formula

        reads = (*range(self._last), RESULT if inverse else self._last)
        return special(ufunc, *(reading(*reads, partial=partial(i)) for i in range(len(reads))))


def _betaincinv_slope(position: int) -> Formula:
    def formula(a: Value, b: Value, p: Value, x: Value) -> Value:
        # Near 1 the point has lost the digits of 1 - x, which the mirrored distribution keeps.
        is_mirrored = (x > 0.99) & (1 - x < p)
        shapes = where(is_mirrored, b, a), where(is_mirrored, a, b)
        point = betaincinv(*shapes, where(is_mirrored, 1 - p, p))
        run = _beta.inverse_slope(2, *shapes, point)
        if position == 2:
            return run
        # Each quadrature skips the points that are set to zero.
        own = _beta.slope(position, a, b, where(is_mirrored, 0, point))
        other = _beta.slope(1 - position, b, a, where(is_mirrored, point, 0))
        return times(where(is_mirrored, other, -own), run)

    return formula


_gamma = _Integral("gammainc", 1, kernels.gamma_integral, kernels.gamma_density)
_beta = _Integral("betainc", 2, kernels.beta_integral, kernels.beta_density)
_student = _Integral("stdtr", 1, kernels.student_integral, kernels.student_density)
_gamma.declare(sc.gammainc)
_gamma.declare(sc.gammaincc, complement=True)
_gamma.declare(sc.gammaincinv, inverse=True)
_gamma.declare(sc.gammainccinv, complement=True, inverse=True)
_beta.declare(sc.betainc)
_beta.declare(sc.betaincc, complement=True)
betaincinv: Op = special(
    sc.betaincinv, *(reading(0, 1, 2, RESULT, partial=_betaincinv_slope(i)) for i in range(3))
)
_student.declare(sc.stdtr)
_student.declare(sc.stdtrit, inverse=True)
