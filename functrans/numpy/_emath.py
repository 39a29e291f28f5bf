"""``numpy.emath``, whose results turn complex if any input lies outside the real domain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.operands import as_array
from functrans._array.registry import IMPLEMENTATIONS, implements


def _is_negative(x: Any) -> Any:
    return x < 0


def _exceeds_one(x: Any) -> Any:
    return abs(x) > 1


def _in_domain(x: Any, is_outside: Callable[[Any], Any]) -> Any:
    array = as_array(x)[...]
    if array.dtype.kind == "c" or not np.any(is_outside(array)):
        return array
    return array.astype(np.complex64 if array.dtype.char in "fbBhH" else np.complex128)


def _extended(ufunc: np.ufunc, is_outside: Callable[[Any], Any]) -> Any:
    return lambda x: ufunc(_in_domain(x, is_outside))


for _names, _is_outside in (
    (("sqrt", "log", "log2", "log10"), _is_negative),
    (("arccos", "arcsin", "arctanh"), _exceeds_one),
):
    for _name in _names:
        IMPLEMENTATIONS[getattr(np.emath, _name)] = _extended(getattr(np, _name), _is_outside)


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    return np.log(_in_domain(x, _is_negative)) / np.log(_in_domain(n, _is_negative))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    exponent = as_array(p)[...]
    if exponent.dtype.kind == "i" and np.any(exponent < 0):
        exponent = exponent * 1.0
    return np.power(_in_domain(x, _is_negative), exponent)
