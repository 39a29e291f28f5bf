"""Functions that rearrange, join and split arrays. Each is a view exactly where NumPy's is."""

import itertools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array import views
from functrans._array.array import Array, layout_of, result, view
from functrans._array.layout import Layout, in_c_order, order_of_result
from functrans._array.operands import (
    NUMBERS,
    as_array,
    promotion_type,
    stand_in,
    supported,
    value_of,
)
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver
from functrans._core.spec import NDArray, Shape
from functrans._ops import shapes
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


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    array = as_any_array(a)
    return views.reshape(array, np.expand_dims(stand_in(array), axis).shape)


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a) if isinstance(a, np.generic) else as_any_array(a)
    shape = np.squeeze(stand_in(array), axis).shape
    return array if shape == array.shape else views.reshape(array, shape)


def _at_least(function: Any) -> Any:
    def widen(*arys: Any) -> Any:
        arrays = [as_any_array(x) for x in arys]
        shapes = [function(stand_in(x)).shape for x in arrays]
        out = [x if x.shape == s else x.reshape(s) for x, s in zip(arrays, shapes, strict=True)]
        return out[0] if len(out) == 1 else tuple(out)

    return widen


atleast_1d, atleast_2d, atleast_3d = (
    implements(function)(_at_least(function))
    for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d)
)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_any_array(x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))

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


def _with_axes(a: Any, ndim: int) -> Any:
    array = as_any_array(a)
    if array.ndim < ndim:
        raise ValueError(f"Input must be >= {ndim}-d.")
    return array


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return _with_axes(m, 1)[::-1]


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return _with_axes(m, 2)[:, ::-1]


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    array = as_any_array(m)
    np.rot90(stand_in(array), 0, axes)  # rejects bad axes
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
    length = np.diagonal(stand_in(array), offset, axis1, axis2).shape[-1]
    layout, axes = layout_of(array), (axis1 % array.ndim, axis2 % array.ndim)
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
    size = len(array) + abs(k)
    matrix = as_array(np.zeros((size, size), array.dtype))
    matrix[: size - k].reshape(-1)[(k if k >= 0 else -k * size) :: size + 1][: len(array)] = array
    return matrix


def _concatenated(*parts: NDArray, axis: int) -> NDArray:
    return np.concatenate(parts, axis)


def _stacked(*parts: NDArray, axis: int) -> NDArray:
    return np.stack(parts, axis)


def _join(
    op: Any, model: Any, items: Sequence[Any], axis: int, out: Any, dtype: Any, casting: Any
) -> Any:
    arrays = [as_array(x) for x in items]
    if dtype is not None and out is not None:
        raise TypeError("only one of `out` and `dtype` may be given")
    sources = {x.dtype for x in arrays}
    if dtype is None:
        dtype = np.result_type(*sources) if out is None else out.dtype
    for source in sources:
        if not np.can_cast(source, dtype, casting):
            raise TypeError(
                f"Cannot cast {source!r} to {dtype!r} according to the rule {casting!r}"
            )
    target = supported(dtype)
    value = op.apply([value_of(x, target) for x in arrays], {"axis": axis})
    if out is not None and out.shape != value.shape:
        raise ValueError("Output array is the wrong shape")
    order: Shape | None = None
    if any(x._layout is not None and not in_c_order(x._layout) for x in arrays):
        layouts = [layout_of(x) for x in arrays]
        spans = [x._replace(shape=tuple(n or 2 for n in x.shape)) for x in layouts]
        order = order_of_result(model, *dict.fromkeys(spans), axis=axis)
    return deliver(result(value, order), out)


def _listed(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("arrays to join must be passed as a sequence, such as a list or a tuple")
    if not (items := list(arrays)):
        raise ValueError("need at least one array to join")
    return items


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = _listed(arrays)
    if axis is None:  # only here can a Python number take part, and it is weak
        common = supported(np.result_type(*map(promotion_type, items)))
        items = [Array(value_of(x, common)) if x.__class__ in NUMBERS else x for x in items]
        items, axis = [views.flatten(as_array(x)) for x in items], 0
    items = [as_array(x) for x in items]
    if not items[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, items[0].ndim)
    if len({(x.ndim, x.shape[:axis] + x.shape[axis + 1 :]) for x in items}) > 1:
        raise ValueError(
            "all the input array dimensions except for the concatenation axis must match exactly, "
            f"but the shapes are {[x.shape for x in items]}"
        )
    return _join(shapes.concatenate, _concatenated, items, axis, out, dtype, casting)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = [as_array(x) for x in _listed(arrays)]
    if len({x.shape for x in items}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, items[0].ndim + 1)
    return _join(shapes.stack, _stacked, items, axis, out, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate([atleast_2d(x) for x in _listed(tup)], 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    items = [atleast_1d(x) for x in _listed(tup)]
    return concatenate(items, 0 if items[0].ndim == 1 else 1, dtype=dtype, casting=casting)


if hasattr(np, "row_stack"):

    @implements(np.row_stack)
    def row_stack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        warnings.warn("`row_stack` is deprecated: use `vstack`.", DeprecationWarning, stacklevel=2)
        return vstack(tup, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([atleast_3d(x) for x in _listed(tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([x if ndim_of(x) > 1 else atleast_2d(x).T for x in _listed(tup)], 1)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    array = as_any_array(ary)
    axis = normalize_axis_index(axis, array.ndim)
    if ndim_of(indices_or_sections):
        cuts = [0, *map(operator.index, indices_or_sections), array.shape[axis]]
    else:
        pieces = np.array_split(np.broadcast_to(0, array.shape[axis]), int(indices_or_sections))
        cuts = list(itertools.accumulate(map(len, pieces), initial=0))
    return [array[shapes.along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if not ndim_of(indices_or_sections) and as_any_array(ary).shape[axis] % int(
        indices_or_sections
    ):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(_with_axes(ary, 2), indices_or_sections, 0)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(_with_axes(ary, 1), indices_or_sections, 1 if ndim_of(ary) > 1 else 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(_with_axes(ary, 3), indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(_with_axes(x, 1), axis, 0))
