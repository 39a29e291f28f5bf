"""Questions about shapes, dtypes and layouts, and the functions that turn arrays into text."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import Array, note_text, shown
from functrans._array.kinds import WEAK
from functrans._array.operands import as_array, has_array, promotion_type, sketch
from functrans._array.registry import IMPLEMENTATIONS, implements
from functrans._core.spec import Shape, common_shape
from functrans.numpy._decisions import decided


def _model(x: Any) -> Any:
    """Something plain of which NumPy would say the same as of ``x``, values aside."""
    if type(x) is Array and x._kind is WEAK:
        return promotion_type(x)
    return sketch(as_array(x)) if has_array(x) else x


def ndim_of(x: Any) -> int:
    """``np.ndim``, which on its own does not see traced values inside lists."""
    return x.ndim if type(x) is Array else np.ndim(_model(x))


def _from_metadata(function: Any) -> Any:
    @functools.wraps(function)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_model, args), **{name: _model(x) for name, x in kwargs.items()})

    return ask


for _function in (np.ndim, np.iscomplexobj, np.isrealobj, np.can_cast, np.common_type):
    IMPLEMENTATIONS[_function] = _from_metadata(_function)


@implements(np.shape)
def shape(a: Any) -> Shape:
    return as_array(a).shape if has_array(a) else np.shape(a)


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    lengths, axis = shape(a), decided(axis, "an axis")
    axes = range(len(lengths)) if axis is None else normalize_axis_tuple(axis, len(lengths))
    return math.prod(lengths[axis] for axis in axes)


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return bool(np.isscalar(element))


@implements(np.iterable)
def iterable(y: Any) -> bool:
    return bool(np.iterable(y))


@implements(np.isfortran)
def isfortran(a: Any) -> bool:
    return bool(a.flags.f_contiguous and not a.flags.c_contiguous)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(
        *(promotion_type(x) if type(x) is Array else x for x in arrays_and_dtypes)
    )


@implements(np.min_scalar_type)
def min_scalar_type(a: Any, /) -> Any:
    return np.min_scalar_type(_model(a) if ndim_of(a) else decided(a, "min_scalar_type"))


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[int, ...]:
    return common_shape(*decided(args, "a shape"))


def _as_text(function: Any, parameter: str) -> Any:
    """As with ``format``, an array whose values are not known is described instead."""

    @functools.wraps(function)
    def show(*args: Any, **kwargs: Any) -> Any:
        array = args[0] if args else kwargs.pop(parameter)
        value = shown(as_array(array))
        if value is None:
            return repr(array)
        text = function(np.asarray(value) if parameter != "x" else value, *args[1:], **kwargs)
        return note_text(as_array(array), text)

    return show


for _printer, _parameter in (np.array2string, "a"), (np.array_str, "a"), (np.array_repr, "arr"):
    IMPLEMENTATIONS[_printer] = _as_text(_printer, _parameter)
for _number_printer in np.format_float_positional, np.format_float_scientific:
    IMPLEMENTATIONS[_number_printer] = _as_text(_number_printer, "x")


@implements(np.binary_repr)
def binary_repr(num: Any, width: Any = None) -> str:
    return np.binary_repr(*decided((num, width), "a string of digits"))


@implements(np.base_repr)
def base_repr(number: Any, base: Any = 2, padding: Any = 0) -> str:
    return np.base_repr(*decided((number, base, padding), "a string of digits"))


@implements(np.mintypecode)
def mintypecode(typechars: Any, typeset: Any = "GDFgdf", default: Any = "d") -> str:
    return np.mintypecode([_model(x) for x in typechars], typeset, default)
