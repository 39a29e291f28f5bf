"""Functions that add, move, flip and trim axes. Each is a view exactly where NumPy's is."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array import views
from functrans._array.array import Array, layout_of, view
from functrans._array.layout import Layout
from functrans._array.operands import as_array, sketch, value_of
from functrans._array.registry import implements
from functrans._core.sizes import for_any_size, is_one
from functrans._core.spec import Shape, common_shape
from functrans._ops.sizes import own_zeros
from functrans.numpy._metadata import ndim_of


def as_any_array(x: Any) -> Any:
    """Like ``np.asanyarray``: a plain ndarray stays itself, so that views of it are real."""
    if type(x) is Array:
        return Array(value_of(x)) if views.is_scalar(x) else x
    return x if isinstance(x, np.ndarray) else as_array(x)


@implements(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(ndim_of(a)))
    first, second = (normalize_axis_index(axis, len(axes)) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return views.transpose(a, axes)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # Giving each axis its own number as its length makes NumPy spell out the permutation.
    numbered = np.broadcast_to(0, range(ndim_of(a)))
    return views.transpose(a, np.moveaxis(numbered, source, destination).shape)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    numbered = np.broadcast_to(0, range(ndim_of(a)))
    return views.transpose(as_any_array(a), np.rollaxis(numbered, axis, start).shape)


def _with_unit_axes(function: Any, array: Any, *args: Any) -> Shape:
    """The shape that a function gives, which only adds or drops axes of length 1."""
    others = (n for n in array.shape if not is_one(n))
    return tuple(1 if n == 1 else next(others) for n in function(sketch(array), *args).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    array = as_any_array(a)
    return views.reshape(array, _with_unit_axes(np.expand_dims, array, axis))


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a) if isinstance(a, np.generic) else as_any_array(a)
    if axis is None:  # which leaves a guard that no symbolic size is 1
        axis = tuple(a for a, n in enumerate(array.shape) if n == 1)
    shape = _with_unit_axes(np.squeeze, array, axis)
    return array if len(shape) == array.ndim else views.reshape(array, shape)


def _at_least(function: Any) -> Any:
    def widen(*arys: Any) -> Any:
        arrays = [as_any_array(x) for x in arys]
        shapes = [_with_unit_axes(function, x) for x in arrays]
        out = [x if x.ndim == len(s) else x.reshape(s) for x, s in zip(arrays, shapes, strict=True)]
        return out[0] if len(out) == 1 else tuple(out)

    return widen


atleast_1d, atleast_2d, atleast_3d = (
    implements(function)(_at_least(function))
    for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d)
)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_any_array(x) for x in args]
    shape = common_shape(*(x.shape for x in arrays))

    @for_any_size
    def stretch(x: Any) -> Any:
        if type(x) is not Array:
            return np.broadcast_arrays(x, np.broadcast_to(0, shape))[0]
        return x if x.shape == shape else view(x, layout_of(x).broadcast(shape))

    return tuple(map(stretch, arrays))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if a in axes else 1) for a in range(array.ndim))]


def with_axes(a: Any, ndim: int) -> Any:
    """The array, which must have at least so many axes."""
    array = as_any_array(a)
    if array.ndim < ndim:
        raise ValueError(f"Input must be >= {ndim}-d.")
    return array


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return with_axes(m, 1)[::-1]


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return with_axes(m, 2)[:, ::-1]


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    array = as_any_array(m)
    np.rot90(sketch(array), 0, axes)  # rejects bad axes
    first, second = axes
    for _ in range(int(k) % 4):
        array = np.swapaxes(np.flip(array, second), first, second)
    return array[...]


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    array, ends = as_array(filt), trim.lower()
    if ends not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    key = [slice(None)] * array.ndim
    for trimmed in axes:
        used = np.any(array != 0, tuple(a for a in range(array.ndim) if a != trimmed))
        if np.any(used):
            start = int(np.argmax(used)) if "f" in ends else 0
            stop = len(used) - int(np.argmax(used[::-1])) if "b" in ends else None
            key[trimmed] = slice(start, stop)
        else:
            key[trimmed] = slice(0)
    if not axes:
        return filt
    return filt[key[0]] if array.ndim == 1 else filt[tuple(key)]


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    array = as_array(a)
    np.diagonal(sketch(array), offset := operator.index(offset), axis1, axis2)  # rejects bad axes
    layout, axes = layout_of(array), (axis1 % array.ndim, axis2 % array.ndim)
    rows, columns = layout.select(axes).shape
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    rest = layout.select([axis for axis in range(array.ndim) if axis not in axes])
    down, across = (layout.strides[axis] for axis in axes)
    start = layout.offset + (offset * across if offset > 0 else -offset * down) * (length > 0)
    return view(array, Layout(start, (*rest.shape, length), (*rest.strides, down + across), False))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    array = as_array(v)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = array.size + abs(k)
    matrix = Array(own_zeros((size, size), array.dtype))
    matrix[: size - k].reshape(-1)[(k if k >= 0 else -k * size) :: size + 1][: array.size] = array
    return matrix
