"""Pointwise functions that are not ufuncs."""

import math
import sys
from typing import Any

import numpy as np

from functrans._array import views
from functrans._array.array import Array, result
from functrans._array.operands import NUMBERS, as_array, value_of
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver
from functrans._ops import entire
from functrans.numpy._composition import composed
from functrans.numpy._decisions import holds


def _strong(x: Any) -> Any:
    """As ``np.asarray`` would have it: a Python number no longer adapts to what it meets."""
    return x if type(x) is Array and not views.is_scalar(x) else as_array(x)[...]


def _weak_if_number(x: Any) -> Any:
    return x if type(x) in NUMBERS else as_array(x)


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    array = as_array(a)
    if array.dtype.kind == "c":
        rounded = np.array(array, like=array)
        rounded.real, rounded.imag = round(array.real, decimals), round(array.imag, decimals)
        return deliver(rounded[()], out)
    if array.dtype.kind in "iu" and decimals >= 0:
        return deliver(views.copy(array, "K")[()], out)
    if decimals == 0:
        return np.rint(array, out=out)
    if array.dtype.kind == "b":
        raise TypeError("an array of bools cannot be rounded to decimals")
    scale = 10.0 ** abs(decimals) if abs(decimals) <= sys.float_info.max_10_exp else math.inf
    rounded = np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale
    if array.ndim:
        rounded = rounded.astype(array.dtype, "F" if views.order_for(array, "A") else "C")
    return deliver(rounded.astype(array.dtype, copy=False), out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(as_array(x), out=out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(_weak_if_number, (a, b, rtol, atol))
    if np.result_type(b).kind not in "fc":  # the difference of integers could overflow
        b = b * 1.0
    with np.errstate(invalid="ignore"):
        close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    if equal_nan:
        close |= np.isnan(a) & np.isnan(b)
    return close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan)).item()


def _are_numeric(*operands: Any) -> bool:
    return not any(x is None or isinstance(x, str) for x in operands)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if not _are_numeric(a1, a2) or (a := _strong(a1)).shape != (b := _strong(a2)).shape:
        return False
    return np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).item()


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    if not _are_numeric(a1, a2):
        return False
    a, b = _strong(a1), _strong(a2)
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        return False
    return np.all(a == b).item()


def _is_infinity(x: Any, infinity: float, out: Any) -> Any:
    if (array := as_array(x)).dtype.kind == "c":
        raise TypeError(f"a {array.dtype} infinity has no sign")
    return np.equal(array, infinity, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, math.inf, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinity(x, -math.inf, out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if copy is False and not isinstance(x, np.ndarray):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    array = x if isinstance(x, np.ndarray) and not copy else _strong(x).copy("K")
    if array.dtype.kind in "fc":
        largest = np.finfo(array.dtype).max
        replacements = (
            nan,
            largest if posinf is None else posinf,
            -largest if neginf is None else neginf,
        )
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            masks = np.isnan(part), isposinf(part), isneginf(part)
            for replacement, mask in zip(replacements, masks, strict=True):
                deliver(replacement, part, mask=mask)
    return array if array.ndim else array[()]


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return views.imag(x) == 0


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    if (array := _strong(x)).dtype.kind == "c":
        return array.imag != 0
    return result(np.zeros(array.shape, bool))


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    if (array := _strong(a)).dtype.kind != "c":
        return array
    limit = np.finfo(array.dtype).eps * tol if tol > 1 else tol
    is_close = np.all(abs(array.imag) < limit)
    is_real = holds(is_close, usually=True, deciding="the dtype that real_if_close returns")
    return array.real if is_real else array


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    array = _strong(z)
    radians = np.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / math.pi) if deg else radians


def _inexact_value(x: Any) -> Any:
    value = value_of(x)
    return value if value.dtype.kind in "fc" else value_of(x, np.dtype(float))


@composed(np.sinc)
def sinc(x: Any) -> Any:
    return result(entire.sinc(_inexact_value(x), order=0))


@composed(np.i0)
def i0(x: Any) -> Any:
    if (value := _inexact_value(x)).dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return Array(entire.i0(value, order=0))


@composed(np.kaiser)
def kaiser(M: Any, beta: Any) -> Any:
    length = int(M) if type(M) is Array and M.dtype.kind in "iu" else float(M)
    if length == 1:
        return np.ones(1)
    middle, beta = (length - 1) / 2, _strong(beta).astype(float)
    return i0(beta * np.sqrt(1 - ((np.arange(length) - middle) / middle) ** 2)) / i0(beta)
