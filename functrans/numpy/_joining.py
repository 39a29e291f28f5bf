"""Joining arrays into a new one, and splitting one into views."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array import views
from functrans._array.array import Array, layout_of, result
from functrans._array.layout import in_c_order, order_of_result
from functrans._array.operands import NUMBERS, as_array, promotion_type, supported, value_of
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver
from functrans._core.sizes import whole
from functrans._core.spec import NDArray, Shape
from functrans._ops import shapes
from functrans.numpy._casting import require_castable
from functrans.numpy._metadata import ndim_of
from functrans.numpy._shapes import (
    as_any_array,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    moveaxis,
    with_axes,
)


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
        require_castable(source, dtype, casting)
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


def _is_many_rows(arrays: Any) -> bool:
    """Whether it is one array, which had better not be taken apart to be joined again."""
    return (
        type(arrays) is Array
        and arrays.size > 0
        and arrays.flags.c_contiguous
        and arrays.shape[:1] > (8,)
    )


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
    if _is_many_rows(arrays) and arrays.ndim > 1 and out is dtype is None and axis is not None:
        axis = normalize_axis_index(axis, arrays.ndim - 1)
        lengths = [n * len(arrays) if a == axis else n for a, n in enumerate(arrays.shape[1:])]
        return stack(arrays, axis).reshape(lengths).copy()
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
    if _is_many_rows(arrays) and out is dtype is None:
        return np.moveaxis(arrays, 0, axis).copy()
    items = [as_array(x) for x in _listed(arrays)]
    if len({x.shape for x in items}) > 1:
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, items[0].ndim + 1)
    return _join(shapes.stack, _stacked, items, axis, out, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    if _is_many_rows(tup) and dtype is None:
        return concatenate(tup if tup.ndim > 2 else tup.reshape(len(tup), 1, -1))
    return concatenate([atleast_2d(x) for x in _listed(tup)], 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    if _is_many_rows(tup) and dtype is None:
        return concatenate(tup, 1) if tup.ndim > 2 else tup.flatten()
    items = [atleast_1d(x) for x in _listed(tup)]
    return concatenate(items, 0 if items[0].ndim == 1 else 1, dtype=dtype, casting=casting)


if hasattr(np, "row_stack"):  # deprecated, so a later NumPy may lack it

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
        cuts = [0, *map(whole, indices_or_sections), array.shape[axis]]
    else:
        pieces = np.array_split(np.broadcast_to(0, array.shape[axis]), int(indices_or_sections))
        cuts = list(itertools.accumulate(map(len, pieces), initial=0))
    return [array[shapes.along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    is_count = not ndim_of(indices_or_sections)
    if is_count and as_any_array(ary).shape[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(with_axes(ary, 2), indices_or_sections, 0)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(with_axes(ary, 1), indices_or_sections, 1 if ndim_of(ary) > 1 else 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(with_axes(ary, 3), indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(with_axes(x, 1), axis, 0))
