"""Functions that choose, find, bound and overwrite elements."""

from typing import Any

import numpy as np

from functrans._array import views
from functrans._array.array import Array, new_array, result
from functrans._array.indexing import assign, true_positions
from functrans._array.operands import as_array, fit, promote, promotion_type, value_of
from functrans._array.registry import implements
from functrans._array.ufunc_methods import NO_VALUE
from functrans._array.ufuncs import deliver, ufunc_order
from functrans._ops import pointwise, shapes
from functrans.numpy._casting import require_castable
from functrans.numpy._composition import composed

_BOOL = np.dtype(bool)


@implements(np.where)
def where(condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE and y is NO_VALUE:
        return nonzero(condition)
    if x is NO_VALUE or y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    values = [value_of(condition, _BOOL), *promote(x, y)]
    order = ufunc_order([condition, x, y], values)
    return new_array(pointwise.select(*values), order)


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = value_of(a, _BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    # NumPy's results are the columns of one array.
    return tuple(Array(shapes.stack(*true_positions(mask), axis=1)).T)


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    array = as_array(a)
    found = Array(shapes.stack(*true_positions(value_of(np.atleast_1d(array), _BOOL)), axis=0))
    return found.T[:, : array.ndim]


@composed(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return nonzero(np.ravel(as_array(a)))[0]


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(as_array(a).astype(bool), axis, np.intp, keepdims=keepdims)


@composed(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if not len(condlist):
        raise ValueError("select with an empty condition list is not possible")
    *choices, chosen = promote(*choicelist, default)
    for position in reversed(range(len(choices))):
        condition = value_of(condlist[position])
        if condition.dtype != _BOOL:
            raise TypeError(f"invalid entry {position} in condlist: should be boolean ndarray")
        chosen = pointwise.select(condition, choices[position], chosen)
    return Array(chosen)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: Any = None,
    *,
    min: Any = NO_VALUE,
    max: Any = NO_VALUE,
    **kwargs: Any,
) -> Any:
    if (a_min is NO_VALUE) != (a_max is NO_VALUE):
        raise TypeError("clip() needs both `a_min` and `a_max`, or neither")
    if a_min is not NO_VALUE and (min is not NO_VALUE or max is not NO_VALUE):
        raise ValueError("`min` and `max` cannot be passed together with `a_min` and `a_max`")
    return _clip_method(a, *((min, max) if a_min is NO_VALUE else (a_min, a_max)), out, **kwargs)


@implements(np.ndarray.clip, np._core.umath.clip)  # type: ignore[attr-defined]
def _clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
    array = as_array(a)
    array = result(value_of(array)) if views.is_scalar(array) else array
    if array.dtype.kind in "iu":  # a Python integer beyond the dtype's range is no bound
        limits = np.iinfo(array.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    steps = [
        (f, x)
        for f, x in ((np.maximum, min), (np.minimum, max))
        if x is not None and x is not NO_VALUE
    ]
    if not steps:
        return np.positive(array, out=out, **kwargs)
    if len(steps) == 2:
        # All three promote together, which is not the same as two at a time.
        common = np.result_type(*map(promotion_type, (array, min, max)))
        array = np.maximum(array, min, dtype=kwargs.get("dtype") or common)
    ufunc, bound = steps[-1]
    return ufunc(array, bound, out=out, **kwargs)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    is_weak = src.__class__ in (int, float, complex)
    source = np.result_type(dst, src) if is_weak else as_array(src).dtype
    require_castable(source, dst.dtype, casting)
    if type(dst) is Array and where is True:
        assign(dst, src)
    else:
        deliver(Array(fit(value_of(src, dst.dtype), dst.shape)), dst, "unsafe", where)


@implements(np.ndarray.fill)
def fill(array: Array, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    array[...] = value
