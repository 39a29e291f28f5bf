"""Kernels for the slopes of some ufuncs, which ``ufuncs`` declares as ops of their own.

A slope needs to be an op where its formula is accurate but the chain rule on that formula is not.
For example, ``(1 - x) * (1 + x)`` keeps its digits near 1, but the product rule turns it into
``(1 - x) - (1 + x)``, which has none left near 0. An op states the next derivative outright.
"""

import math

import numpy as np

from functrans._core.spec import NDArray, Value


@np.errstate(over="ignore", under="ignore")
def _inverse_cosh_squared(x: NDArray) -> NDArray:
    if x.dtype.kind == "c":
        # One over a complex infinity is NaN, so stop short of that. The slope is zero by then.
        x, limit = np.array(x), math.log(np.finfo(x.dtype).max) - 1
        x.real = np.clip(x.real, -limit, limit)
    return np.square(1 / np.cosh(x))


def of_tanh(x: NDArray, tanh: NDArray) -> NDArray:
    """``1 - tanh ** 2`` is quick, but in the tails it loses its digits, and ends as zero."""
    if x.shape != tanh.shape:
        x, tanh = np.broadcast_arrays(x, tanh)
    if x.dtype.kind == "c" or not x.shape:
        return _inverse_cosh_squared(x)
    slope = np.square(tanh, order="C")
    np.subtract(1, slope, out=slope)
    if (tails := np.flatnonzero(slope < 1 / 16)).size:
        slope.ravel()[tails] = _inverse_cosh_squared(x.ravel()[tails])
    return slope


def of_arcsin(x: NDArray) -> NDArray:
    """``1 / sqrt(1 - x**2)``, on the side of each branch cut that NumPy's arcsin takes."""
    if x.dtype.kind != "c":
        return 1 / np.sqrt((1 - x) * (1 + x))
    # The sign of a zero imaginary part picks the side. Subtracting a real number keeps that sign,
    # whereas `1 - x` and `1 + x` would both give +0.
    return 1 / np.sqrt(-(x - 1)) / np.sqrt(x - -1)


def of_arctan(x: NDArray) -> NDArray:
    with np.errstate(over="ignore", under="ignore"):
        return 1 / (1 + x * x)


def of_arctanh(x: NDArray) -> NDArray:
    return 1 / (1 - x) / (1 + x)  # the product of two huge complex numbers would be NaN


def of_logaddexp(lead: NDArray) -> NDArray:
    """The logistic function: the slope by an operand that exceeds the other by ``lead``."""
    with np.errstate(over="ignore", under="ignore"):
        return 1 / (1 + np.exp(-lead))


def of_hypot(x: NDArray, y: NDArray) -> NDArray:
    """``x / hypot(x, y)``, even where the hypotenuse overflows or x is infinite."""
    is_longer = abs(x) > abs(y)
    shorter: Value = np.where(is_longer, y, x)
    with np.errstate(under="ignore"):
        ratio = shorter / np.maximum(abs(x), abs(y))
        return np.where(is_longer, np.sign(x), ratio) / np.sqrt(1 + ratio * ratio)
