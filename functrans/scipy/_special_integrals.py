"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

Each is the integral of a density, which is therefore its slope. A derivative by the shape
parameters has no closed form: it is the integral of that derivative of the density, by quadrature.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special as sc

from functrans._core.dispatch import RESULT
from functrans._core.spec import NDArray, Value
from functrans._ops.pointwise import UFUNC_OPS, constant, elementwise, times, where
from functrans._ops.ufuncs import exp, log
from functrans.scipy._special_ops import (
    betaln,
    gammaln,
    hurwitz_zeta,
    log1p,
    normal_density,
    psi,
    xlog1py,
    xlogy,
)
from functrans.scipy._special_rules import reading, special

expm1 = UFUNC_OPS[np.expm1]

Orders = tuple[int, ...]  # how many times each shape parameter is differentiated by

# A double-exponential rule for the half line, for integrands that fall at least exponentially.
_STEP = 0.1
_GRID = np.arange(-3.75, 20, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_CHUNK = 1024  # points at a time, since each is expanded to all of the nodes


def _gammaln_derivative(order: int, x: Value) -> Value:
    if order == 1:
        return psi(x)
    return (-1) ** order * math.factorial(order - 1) * hurwitz_zeta(constant(order, x), x)


def _one_more(orders: Orders, position: int, change: int = 1) -> Orders:
    return tuple(n + change * (i == position) for i, n in enumerate(orders))


def _relative_derivative(orders: Orders, score: Callable[[Orders], Value]) -> Value:
    """A derivative of a density over the density, from the derivatives of its logarithm."""
    position = next(i for i, n in enumerate(orders) if n)
    fewer, total = _one_more(orders, position, -1), score(orders)
    for taken in itertools.product(*(range(n + 1) for n in fewer)):
        if any(left := tuple(n - k for n, k in zip(fewer, taken, strict=True))):
            ways = math.prod(map(math.comb, fewer, taken))
            term = score(_one_more(taken, position)) * _relative_derivative(left, score)
            total = total + ways * term
    return total


class _Integral:
    """A distribution function of some shape parameters and then a point."""

    def __init__(self, name: str, shape_count: int) -> None:
        self._shape_count = shape_count
        op = elementwise(f"{name}_derivative", self._kernel, lambda *dtypes, orders: dtypes[0])
        op.jvp, op.vjp, op.saves = self._jvp, self._vjp, lambda wanted: range(shape_count + 1)
        self._derivative = op

    def density(self, *operands: Value) -> Value:
        raise NotImplementedError

    def statistics(self, *operands: Value) -> Sequence[Value]:
        """What ``score`` reads of a point. Near an end these keep digits that the point loses."""
        raise NotImplementedError

    def score(self, orders: Orders, *shapes_and_statistics: Value) -> Value:
        """A derivative of the log density by the shape parameters."""
        raise NotImplementedError

    def tail(self, *columns: NDArray) -> tuple[NDArray, Sequence[NDArray]]:
        """The integrand and the statistics at the nodes, from each point away from the bulk.

        A derivative of the whole integral is zero, so the upper tail counts, negated, as well as
        the lower. The smaller of the two does not cancel.
        """
        raise NotImplementedError

    def _kernel(self, *operands: Value, orders: Orders) -> Value:
        spread = np.broadcast_arrays(*operands)
        columns = np.reshape(spread, (len(spread), -1, 1)).astype(float)
        found = np.empty(spread[0].shape, operands[0].dtype)
        for start in range(0, found.size, _CHUNK):
            with np.errstate(all="ignore"):
                chunk = self._quadrature(orders, *columns[:, start : start + _CHUNK])
                found.flat[start : start + _CHUNK] = chunk
        return found[()]

    def _quadrature(self, orders: Orders, *columns: NDArray) -> Any:
        mass, statistics = self.tail(*columns)
        factor = _relative_derivative(orders, lambda n: self.score(n, *columns[:-1], *statistics))
        return np.where(mass == 0, 0, mass * factor) @ _WEIGHTS

    def _slope(self, position: int, operands: Sequence[Value], orders: Orders) -> Value:
        if position < self._shape_count:
            return self._derivative(*operands, orders=_one_more(orders, position))
        if not any(orders):
            return self.density(*operands)
        at = (*operands[:-1], *self.statistics(*operands))
        factor = _relative_derivative(orders, lambda n: self.score(n, *at))
        return times(self.density(*operands), factor)

    def _jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, orders: Orders) -> Any:
        first, *rest = (
            times(tangent, self._slope(position, operands, orders))
            for position, tangent in enumerate(tangents)
            if tangent is not None
        )
        return sum(rest, first)

    def _vjp(self, seed: Value, wanted: Any, out: Value, *operands: Value, orders: Orders) -> Any:
        return [
            times(seed, self._slope(position, operands, orders)) if want else None
            for position, want in enumerate(wanted)
        ]

    def declare(self, ufunc: np.ufunc, *, complement: bool = False, inverse: bool = False) -> None:
        """Declare the ufunc for this function or for one minus it, or for the inverse of either."""
        last, sign = self._shape_count, -1 if complement else 1

        def partial(position: int) -> Callable[..., Value]:
            def formula(*at: Value) -> Value:
                slope = self._slope(position, at, (0,) * last)
                if not inverse:
                    return sign * slope
                return sign / slope if position == last else -slope / self.density(*at)

            return formula

        reads = (*range(last), RESULT if inverse else last)
        special(ufunc, *(reading(*reads, partial=partial(i)) for i in range(last + 1)))


def _walk(is_upper: NDArray, slope: NDArray, curvature: NDArray) -> NDArray:
    """A step into the tail, over which an integrand with this logarithm changes moderately."""
    return np.asarray(np.where(is_upper, 1, -1) / (abs(slope) + np.sqrt(curvature)))


class _Gamma(_Integral):
    def density(self, *operands: Value) -> Value:
        a, x = operands
        return exp(xlogy(a - 1, x) - x - gammaln(a))

    def statistics(self, *operands: Value) -> Sequence[Value]:
        return [log(operands[-1])]

    def score(self, orders: Orders, *shapes_and_statistics: Value) -> Value:
        (order,), (a, log_x) = orders, shapes_and_statistics
        return (log_x if order == 1 else 0) - _gammaln_derivative(order, a)

    def tail(self, *columns: NDArray) -> tuple[NDArray, Sequence[NDArray]]:
        a, x = columns[0], np.minimum(columns[1], 1e300)
        step = _walk(x > a + 1, a - x, x)
        log_x = np.log(x) + step * _NODES
        return -step * np.exp(a * log_x - np.exp(log_x) - sc.gammaln(a)), [log_x]


class _Beta(_Integral):
    def density(self, *operands: Value) -> Value:
        a, b, x = operands
        return exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))

    def statistics(self, *operands: Value) -> Sequence[Value]:
        return log(operands[-1]), log1p(-operands[-1])

    def score(self, orders: Orders, *shapes_and_statistics: Value) -> Value:
        a, b, *logarithms = shapes_and_statistics
        order = sum(orders)
        score = _gammaln_derivative(order, a + b)
        for own, shape, logarithm in zip(orders, (a, b), logarithms, strict=True):
            if own == order:
                score = score - _gammaln_derivative(order, shape) + (logarithm if own == 1 else 0)
        return score

    def tail(self, *columns: NDArray) -> tuple[NDArray, Sequence[NDArray]]:
        a, b, x = columns
        step = _walk(x > (a + 1) / (a + b + 2), a - (a + b) * x, (a + b) * x * (1 - x))
        logit = sc.logit(x) + step * _NODES
        log_x, log_rest = sc.log_expit(logit), sc.log_expit(-logit)
        return -step * np.exp(a * log_x + b * log_rest - sc.betaln(a, b)), (log_x, log_rest)


class _Student(_Integral):
    def density(self, *operands: Value) -> Value:
        df, t = operands
        is_normal = df > np.finfo(df.dtype).max
        df = where(is_normal, 1, df)
        falloff = xlog1py(0.5 * (df + 1), t * t / df)
        density = exp(-falloff - 0.5 * log(df) - betaln(0.5 * df, constant(0.5, df)))
        return where(is_normal, normal_density(t), density)

    def statistics(self, *operands: Value) -> Sequence[Value]:
        df, t = operands
        return [log1p(t * t / df)]

    def score(self, orders: Orders, *shapes_and_statistics: Value) -> Value:
        (order,), (df, falloff) = orders, shapes_and_statistics

        def of_log(n: int) -> Value:
            return (-1) ** (n - 1) * math.factorial(n - 1) * math.prod([1 / df] * n)

        def of_falloff(n: int) -> Value:
            return of_log(n) * expm1(-n * falloff) if n else falloff

        height = _gammaln_derivative(order, 0.5 * (df + 1)) - _gammaln_derivative(order, 0.5 * df)
        of_power = (df + 1) * of_falloff(order) + order * of_falloff(order - 1)
        return 0.5**order * height - 0.5 * (of_log(order) + of_power)

    def tail(self, *columns: NDArray) -> tuple[NDArray, Sequence[NDArray]]:
        df, t = columns
        start = np.arcsinh(t / np.sqrt(df))  # in this angle, the density is a power of cosh
        step = _walk(t > 0, df * np.tanh(start), df / np.cosh(start) ** 2)
        angle = abs(start + step * _NODES)
        falloff = np.where(angle < 20, np.log1p(np.sinh(angle) ** 2), 2 * angle - math.log(4))
        return -step * np.exp(-df / 2 * falloff - sc.betaln(df / 2, 0.5)), [falloff]


_gamma, _beta, _student = _Gamma("gammainc", 1), _Beta("betainc", 2), _Student("stdtr", 1)
_gamma.declare(sc.gammainc)
_gamma.declare(sc.gammaincc, complement=True)
_gamma.declare(sc.gammaincinv, inverse=True)
_gamma.declare(sc.gammainccinv, complement=True, inverse=True)
_beta.declare(sc.betainc)
_beta.declare(sc.betaincc, complement=True)
_beta.declare(sc.betaincinv, inverse=True)
_student.declare(sc.stdtr)
_student.declare(sc.stdtrit, inverse=True)
