"""The operations whose result is a view or a copy according to NumPy's own rules."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import (
    Array,
    cell_of,
    is_contiguous,
    layout_of,
    read,
    region_of,
    result,
    view,
)
from functrans._array.cell import note_layout_mattered
from functrans._array.kinds import ARRAY, IMAG, REAL, SCALAR, WEAK, part_of
from functrans._array.layout import Layout, dense
from functrans._array.operands import as_array, cast, require_broadcastable, stand_in, supported
from functrans._array.registry import implements, refuse_keywords
from functrans._core.sizes import OPEN, doubt, for_any_size, sizes_of, whole
from functrans._core.spec import Shape, Value, as_shape, filled
from functrans._ops import shapes


def is_scalar(array: Array) -> bool:
    return array._kind in (SCALAR, WEAK)


def restride(array: Array, layout: Layout) -> Any:
    """A view, or a scalar again where the methods of a NumPy scalar would give one."""
    if is_scalar(array) and not layout.shape:
        return result(read(array))
    return view(array, layout)


def order_for(array: Array, order: str | None) -> Shape | None:
    """The axis order that an ``order=`` keyword asks for, given the array to take after."""
    letter = (order or "K").upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if letter == "C" or array.ndim < 2 or (letter != "F" and is_contiguous(array, "C")):
        return None
    if letter == "F" or is_contiguous(array, "F"):
        return tuple(reversed(range(array.ndim)))
    return layout_of(array).order if letter == "K" else None


def fresh_like(array: Array, value: Value, order: str | None) -> Any:
    axes = order_for(array, order)
    return result(value, axes) if value.shape or is_scalar(array) else Array(value)


@for_any_size
def _record_choice(source: Array, outcome: Array) -> Array:
    """Remember that strides decided whether these two alias, in case either is written to."""
    if not is_scalar(source) and sum(n > 1 for n in source.shape) + len(source.shape) > 1:
        before, after = cell_of(source).root, cell_of(outcome).root
        before.layout_chose_aliasing = after.layout_chose_aliasing = True
        if after is not before:
            after.might_view = before.might_view or before.storage
    return outcome


@implements(np.ndarray.copy)
def copy(array: Array, order: str | None = "C") -> Any:
    return fresh_like(array, read(array), order or "C")


@implements(np.ndarray.astype)
def astype(
    array: Array,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    target = supported(dtype)
    refuse_keywords("astype", dtype=not np.dtype(dtype).isnative, casting=casting == "same_value")
    if not np.can_cast(array.dtype, target, casting):
        raise TypeError(
            f"Cannot cast array data from {array.dtype!r} to {target!r} "
            f"according to the rule {casting!r}"
        )
    if copy or target != array.dtype or is_scalar(array):
        return fresh_like(array, cast(read(array), target), order)
    if order.upper() == "K":
        return array
    fits = any(is_contiguous(array, letter) for letter in {"A": "CF"}.get(order, order.upper()))
    return _record_choice(array, array if fits else fresh_like(array, read(array), order))


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    array = as_array(a)
    if axes is None:
        return restride(array, layout_of(array).reversed())
    axes = normalize_axis_tuple(axes, array.ndim)
    if len(axes) != array.ndim:
        raise ValueError("axes don't match array")
    return restride(array, layout_of(array).select(axes))


@implements(np.ndarray.transpose)
def _transpose_method(array: Array, *axes: Any) -> Any:
    return transpose(array, axes[0] if len(axes) == 1 else axes or None)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    array = as_array(x)
    if (ndim := array.ndim) < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {ndim}")
    return transpose(array, (*range(ndim - 2), ndim - 1, ndim - 2))


def _is_fortran(array: Array, order: str | None) -> bool:
    if order in ("A", "a"):
        note_layout_mattered()
        return is_contiguous(array, "F") and not is_contiguous(array, "C")
    return order in ("F", "f")


def _resolved(array: Array, shape: Any, order: Any) -> Shape:
    """The shape that ``reshape`` is asked for, with any -1 worked out."""
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not OPEN or sizes_of((*array.shape, *lengths)) is None:
        return tuple(stand_in(array).reshape(shape, order=order).shape)
    np.empty(0).reshape(0, order=order)  # rejects a bad order
    given = [n for n in map(whole, lengths) if n >= 0]
    known = math.prod(given)
    rest = array.size // known if len(given) + 1 == len(lengths) and known else 1
    if len(given) + 1 < len(lengths) or known * rest != array.size:
        raise ValueError(f"cannot reshape array of size {array.size} into shape {lengths}")
    return tuple(n if n >= 0 else rest for n in map(whole, lengths))


@implements(np.reshape)
@for_any_size
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    array = as_array(a)
    shape = _resolved(array, shape, order)
    if _is_fortran(array, order):
        return transpose(reshape(transpose(array), shape[::-1], copy=copy))
    layout = None if copy else layout_of(array).reshaped(shape)
    if layout is None and copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    if layout is not None and [n for n in shape if n != 1] == [n for n in array.shape if n != 1]:
        return restride(array, layout)  # a view under any strides
    if layout is None:
        if OPEN and not copy:
            doubt(layout_of(array).coincidences())
        return _record_choice(array, Array(shapes.reshape(read(array), shape)))
    return view(array, layout) if array.ndim < 2 else _record_choice(array, view(array, layout))


@implements(np.ndarray.reshape)
def _reshape_method(array: Array, *shape: Any, **options: Any) -> Any:
    return reshape(array, shape[0] if len(shape) == 1 else shape, **options)


def _in_reading_order(array: Array, order: str | None) -> Array:
    if order in ("K", "k"):
        note_layout_mattered()
        layout = layout_of(array)
        if any(n > 1 and not s for n, s in zip(layout.shape, layout.strides, strict=True)):
            refuse_keywords("ravel of a broadcast array", order=True)
        return view(array, layout.select(layout.order))
    np.empty(0).ravel(order)  # type: ignore[arg-type]  # rejects a bad order
    return view(array, layout_of(array).reversed()) if _is_fortran(array, order) else array


@implements(np.ndarray.flatten)
def flatten(array: Array, order: str | None = "C") -> Array:
    return Array(shapes.flatten(read(_in_reading_order(array, order))))


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: str | None = "C") -> Array:
    """Unlike ``reshape(-1)``, it is a view only of a contiguous array."""
    array = _in_reading_order(as_array(a), order)
    if not is_contiguous(array, "C"):
        return _record_choice(array, flatten(array))
    flat = layout_of(array)._replace(shape=(array.size,), strides=(1,))
    return _record_choice(array, view(array, flat))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    source = as_array(array)
    require_broadcastable(source.shape, shape := as_shape(shape))
    return view(source, layout_of(source).broadcast(shape)._replace(writeable=False))


def _component(array: Array, kind: Any) -> Any:
    if is_scalar(array):
        return Array(part_of(read(array), kind), None, array._kind)
    return region_of(cell_of(array), layout_of(array), kind)


@implements(np.real)
def real(val: Any) -> Any:
    array = as_array(val)
    return _component(array, REAL) if array.dtype.kind == "c" else array


@implements(np.imag)
def imag(val: Any) -> Any:
    array = as_array(val)
    if array.dtype.kind == "c":
        return _component(array, IMAG)
    if is_scalar(array):
        return array.dtype.type(0) if array._kind is SCALAR else array.__class__(0)
    layout = dense(array.shape, order_for(array, "A"))._replace(writeable=False)
    return Array(filled(array.shape, array.dtype), layout, ARRAY)


@implements(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate_method(array: Array) -> Any:
    return np.conjugate(array) if array.dtype.kind == "c" else array


@implements(np.ndarray.view)
def _view_method(array: Array, dtype: Any = None, type: Any = None) -> Any:
    retyped = dtype is not None and dtype is not np.ndarray and dtype != array.dtype
    refuse_keywords("view", dtype=retyped, type=type not in (None, np.ndarray))
    return restride(array, layout_of(array))


@implements(np.ndarray.setflags)
def _setflags(array: Array, write: Any = None, align: Any = None, uic: Any = None) -> None:
    unlocks = bool(write) and not layout_of(array).writeable
    refuse_keywords("setflags", write=unlocks, align=align is not None, uic=uic is not None)
    if write is not None and not write and not is_scalar(array):
        cell_of(array)
        array._layout = layout_of(array)._replace(writeable=False)
