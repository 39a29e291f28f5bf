"""``sinc`` and ``i0``, which are smooth everywhere although their usual formulas break at zero.

Each op takes the order of a derivative as its parameter. The derivatives come from differentiating
an integral representation, in which nothing cancels near zero.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.spec import Flags, NDArray, Seeds, Spec, Value
from functrans._ops.conditions import (
    has_derivative,
)
from functrans._ops.pointwise import conj, times


def _entire(function: Callable[..., Any], derivative: Callable[[NDArray, int], NDArray]) -> Op:
    def kernel(x: NDArray, order: int) -> NDArray:
        if not order:
            return function(x)[()]
        wide = np.array(x, np.promote_types(x.dtype, np.float64), ndmin=1)
        return derivative(wide, order).astype(x.dtype).reshape(x.shape)[()]

    def vjp(cotangent: Value, wanted: Flags, out: Value, x: Value, order: int) -> Seeds:
        return [times(cotangent, conj(op(x, order=order + 1)))]

    op: Op = Op(
        function.__name__,
        kernel,
        lambda x, order: Spec(x.shape, x.dtype),
        batch=lambda size, batched, x, order: op(x, order=order),
        jvp=lambda tangents, out, x, order: times(tangents[0], op(x, order=order + 1)),
        vjp=vjp,
        saves=lambda wanted: (0,),
        accepts=has_derivative,
    )
    return op


def _sine_derivative(y: NDArray, order: int) -> NDArray:
    wave: NDArray = np.cos(y) if order % 2 else np.sin(y)
    return -wave if order % 4 > 1 else wave


@functools.cache
def _gauss_rule(count: int) -> list[tuple[float, float]]:
    """Nodes and weights for an integral from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip((nodes + 1) / 2, weights / 2, strict=True))


def _sinc_derivative(x: NDArray, order: int) -> NDArray:
    y = math.pi * x
    is_near = abs(y) < order
    near, far = y[is_near], y[~is_near]
    # sin(y) / y is the integral of cos(t y) for t from 0 to 1.
    y[is_near] = sum(
        weight * t**order * _sine_derivative(t * near, order + 1)
        for t, weight in _gauss_rule(order + 8)
    )
    # Leibniz's rule for y f(y) = sin(y) gives a recurrence, which is stable only out here.
    # Whole turns come off x exactly, before the product with pi can round the phase away.
    phase = math.pi * (x - 2 * np.rint(x.real / 2))[~is_near]
    value = np.sin(phase) / far
    for k in range(1, order + 1):
        value = (_sine_derivative(phase, k) - k * value) / far
    y[~is_near] = value
    return y * math.pi**order


def _i0_derivative(x: NDArray, order: int) -> NDArray:
    # i0(x) is the mean of cosh(x cos(t)) over a quarter turn. That is periodic in t, so this many
    # midpoints reach full precision for every x at which the result is finite.
    count = 64 + order
    hyperbolic = np.sinh if order % 2 else np.cosh
    cosines = np.cos((np.arange(count) + 0.5) * (math.pi / 2 / count))
    return np.asarray(sum(c**order / count * hyperbolic(c * x) for c in cosines))


sinc = _entire(np.sinc, _sinc_derivative)
i0 = _entire(np.i0, _i0_derivative)
