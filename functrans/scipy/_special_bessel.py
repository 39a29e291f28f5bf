"""The Bessel functions as ops. Each kind has a second op for its derivatives by the argument.

A derivative is a sum over the neighbouring orders, so as not to divide by x. For the scaled
functions that sum cancels as x grows, and Debye's expansion takes over.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special as sc
from numpy.polynomial import Polynomial

from functrans._core.spec import NDArray, Value
from functrans._ops.pointwise import constant, convert
from functrans._ops.ufuncs import trunc
from functrans.scipy._special_calculus import Orders, patch, relative_derivative, vanishing
from functrans.scipy._special_rules import family, only_real, refuse, special, unknown

_FAR, _TERMS = 25, 20  # from this argument on, so many of Debye's terms reach double precision


@dataclass(frozen=True)
class _Kind:
    """A function ``B`` with ``2 B'(v) = below * B(v - 1) + above * B(v + 1)``."""

    function: np.ufunc
    below: int
    above: int
    is_regular: bool  # whether it is like x**v near zero, rather than like x**-abs(v)


_OF_FIXED_ORDER = {sc.ive: (sc.i0e, sc.i1e), sc.kve: (sc.k0e, sc.k1e)}


def _evaluate(function: np.ufunc, v: NDArray, x: NDArray) -> NDArray:
    """Use SciPy's much faster functions of the orders 0 and 1 where they apply."""
    if function not in _OF_FIXED_ORDER or x.dtype.kind == "c":
        return np.asarray(function(v, x))
    found, is_zero, is_one = np.empty_like(x), v == 0, abs(v) == 1
    patch(found, is_zero, _OF_FIXED_ORDER[function][0], x)
    patch(found, is_one, _OF_FIXED_ORDER[function][1], x)
    return patch(found, ~(is_zero | is_one), function, v, x)


def _by_neighbours(kind: _Kind, v: NDArray, x: NDArray, order: int) -> NDArray:
    terms = [
        (math.comb(order, k) * kind.below ** (order - k) * kind.above**k / 2**order)
        * _evaluate(kind.function, v + (2 * k - order), x)
        for k in range(order + 1)
    ]
    found = np.asarray(sum(terms))
    if x.dtype.kind != "c":  # of two infinities near zero, that of the larger order wins
        largest = np.where((v < 0) | kind.is_regular, terms[0], terms[-1])
        found = np.where(np.isnan(found) & np.isinf(largest) & (abs(x) < 1), largest, found)
    if kind.is_regular:
        is_tiny = (abs(v) < 0.25) & (v != 0) & (x != 0)
        patch(found, is_tiny, lambda v, x: _by_higher_orders(kind, v, x, order), v, x)
    return found


def _by_higher_orders(kind: _Kind, v: NDArray, x: NDArray, order: int) -> NDArray:
    """Repeat ``B'(v) = v/x B(v) + above * B(v + 1)``, since ``v - 1`` rounds a tiny v away."""
    weights = [np.ones_like(v)]  # of x**(k - n) * B(v + k) in the n-th derivative
    for n in range(order):
        kept = [(v + (2 * k - n)) * weight for k, weight in enumerate(weights)]
        raised = [kind.above * weight for weight in weights]
        weights = [kept[0], *map(np.add, kept[1:], raised[:-1]), raised[-1]]
    found = np.zeros_like(x)
    for k, weight in enumerate(weights):
        found = found / x + weight * kind.function(v + k, x)
    return found


# With h = hypot(v, x), Debye's expansion is a sum of terms P(q) / h**power, where q = (v/h)**2.
_Q = Polynomial([0, 1])


def _differentiated(term: Polynomial, power: float, order: int) -> Polynomial:
    """The polynomial that takes the place of P in ``x**order`` times a derivative of a term."""
    for n in range(order):
        term = (_Q - 1) * (power * term + 2 * _Q * term.deriv()) - n * term
    return term


@functools.cache
def _debye_table(order: int) -> NDArray:
    """The coefficients of ``q**column / h**(row + 1/2)``, from the recurrence DLMF 10.41.9."""
    table, p, term = np.zeros((_TERMS, _TERMS + order)), Polynomial([0, 1]), Polynomial([1])
    for k in range(_TERMS):
        row = _differentiated(Polynomial(term.coef[k::2]), k + 0.5, order).coef
        table[k, : len(row)] = row
        term = p**2 * (1 - p**2) * term.deriv() / 2 + ((1 - 5 * p**2) * term).integ() / 8
    return table


def _by_debye(growth: int, v: NDArray, x: NDArray, order: int) -> NDArray:
    """A derivative of ive if ``growth`` is 1, or of kve if it is -1."""
    stretch = np.sqrt(1 + (v / x) ** 2)
    h, q = x * stretch, (v / x / stretch) ** 2
    excess = v * (v / x) / (1 + stretch)  # h - x

    def score(orders: Orders) -> NDArray:  # a derivative of the exponent, times a power of x
        if orders == (1,):
            return np.asarray(growth * excess)
        term = -_Q
        for n in range(2, orders[0]):
            term = _differentiated(term, -1, 1) - n * term
        return np.asarray(growth * h * term(q))

    rows, columns = np.vander(growth / h, _TERMS, True), np.vander(q, _TERMS + order, True)
    found = sum(
        math.comb(order, n)
        * relative_derivative((order - n,), score)
        * np.sum(rows @ _debye_table(n) * columns[:, : _TERMS + n], 1)
        for n in range(order + 1)
    )
    height = math.sqrt(math.pi**-growth / 2) / np.sqrt(x) / np.sqrt(stretch)
    found = found * height
    for _ in range(order):
        found = found / x
    return np.where(np.isinf(x), 0, found * np.exp(growth * (excess - v * np.arcsinh(v / x))))


def _scaled_derivative(kind: _Kind, v: NDArray, x: NDArray, order: int) -> NDArray:
    def near(v: NDArray, x: NDArray) -> NDArray:
        rate = -np.sign(x) if kind.is_regular else 1.0  # of the exponential that scales it
        terms = [
            vanishing(math.comb(order, n) * rate ** (order - n), _by_neighbours(kind, v, x, n))
            for n in range(order + 1)
        ]
        return np.where(np.isinf(terms[-1]), terms[-1], sum(terms))

    def far(v: NDArray, x: NDArray) -> NDArray:
        if not kind.is_regular:
            return _by_debye(-1, v, x + 0, order)  # SciPy puts -0j above the cut, with +0j
        parity = np.where(x < 0, (-1.0) ** (v + order), 1)  # NaN unless the order is whole
        return np.asarray(parity * _by_debye(1, v, abs(x), order))

    is_far = abs(x) > np.maximum(_FAR, 2 * abs(v))
    return patch(patch(np.empty_like(x), ~is_far, near, v, x), is_far, far, v, x)


def _plain_derivative(kind: _Kind, v: NDArray, x: NDArray, order: int) -> NDArray:
    found = _by_neighbours(kind, v, x, order)
    if kind.function is sc.kv:  # which underflows early, and is NaN for a huge argument
        is_far = x.real > np.maximum(600, abs(v))
        scaled = _Kind(sc.kve, kind.below, kind.above, kind.is_regular)

        def far(v: NDArray, x: NDArray) -> NDArray:
            half = np.exp(-x / 2)
            return vanishing(half, _by_neighbours(scaled, v, x, order) * half)

        patch(found, is_far, far, v, x)
    return found


def _declare(kind: _Kind, kernel: Callable[..., NDArray]) -> Callable[[Value | int, Value], Value]:
    """Declare the function of any order, and return its slope for those of a fixed order."""
    name = kind.function.__name__

    def partial(position: int, operands: Sequence[Value], orders: Orders) -> Value:
        return op(*operands, orders=(orders[0] + 1,)) if position else refuse(name, "its order")

    def slope(x: Value | int, y: Value) -> Value:
        y = only_real(name, y) if kind.function is sc.ive else y
        return op(constant(x, y) if isinstance(x, int) else convert(x, y.dtype), y, orders=(1,))

    op = family(
        f"{name}_derivative", lambda n, v, x: kernel(kind, v.real, x, n[0]), (2, 1), partial
    )
    special(kind.function, unknown(name, "its order"), slope)
    return slope


_jv_slope = _declare(_Kind(sc.jv, 1, -1, is_regular=True), _plain_derivative)
_yv_slope = _declare(_Kind(sc.yv, 1, -1, is_regular=False), _plain_derivative)
_iv_slope = _declare(_Kind(sc.iv, 1, 1, is_regular=True), _plain_derivative)
_kv_slope = _declare(_Kind(sc.kv, -1, -1, is_regular=False), _plain_derivative)
_ive_slope = _declare(_Kind(sc.ive, 1, 1, is_regular=True), _scaled_derivative)
_kve_slope = _declare(_Kind(sc.kve, -1, -1, is_regular=False), _scaled_derivative)

special(sc.yn, None, lambda x, y: _yv_slope(trunc(convert(x, y.dtype)), y))
special(sc.kn, None, lambda x, y: _kv_slope(trunc(convert(x, y.dtype)), y))
j1 = special(sc.j1, lambda x: _jv_slope(1, x))
y1 = special(sc.y1, lambda x: _yv_slope(1, x))
i1 = special(sc.i1, lambda x: _iv_slope(1, x))
k1 = special(sc.k1, lambda x: _kv_slope(1, x))
special(sc.j0, lambda x: -j1(x))
special(sc.y0, lambda x: -y1(x))
special(sc.i0, lambda x: i1(x))
special(sc.k0, lambda x: -k1(x))
special(sc.i0e, lambda x: _ive_slope(0, x))
special(sc.i1e, lambda x: _ive_slope(1, x))
special(sc.k0e, lambda x: _kve_slope(0, x))
special(sc.k1e, lambda x: _kve_slope(1, x))
