"""Pointwise functions that are not ufuncs."""

import math
import sys
from typing import Any

import numpy as np

from functrans._array import views
from functrans._array.operands import as_array
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver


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
