"""Sorting and searching.

Every sort is stable, which is a valid answer for any ``kind``. It is differentiated as the
permutation that it applies, so a function that ignores the order is right at ties, at any order.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array.array import Array, result
from functrans._array.operands import as_array, require, value_of
from functrans._array.ufunc_methods import NO_VALUE
from functrans._core.dispatch import Op
from functrans._core.spec import Value
from functrans._ops import ordering, reductions, shapes
from functrans.numpy._composition import composed
from functrans.numpy._taking import take_along_axis


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    array = np.ravel(as_array(a)) if axis is None else as_array(a)
    return array, normalize_axis_index(0 if axis is None else axis, array.ndim)


def _stable_order(array: Any, axis: int, descending: Any = False) -> Any:
    if descending is not NO_VALUE and descending:  # NaNs stay last, and ties keep their order
        array = -array if array.dtype.kind in "fc" else ~array
    return Array(reductions.argsort(value_of(array), axis=axis))


def _validate(function: Callable[..., Any], *args: Any, **options: Any) -> None:
    """Let NumPy object to options that, when valid, choose only among algorithms."""
    function(np.zeros(1), *args, **{k: x for k, x in options.items() if x is not NO_VALUE})


@composed(np.argsort)
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = NO_VALUE,
) -> Any:
    _validate(np.argsort, kind=kind, order=order, stable=stable, descending=descending)
    return _stable_order(*_with_axis(np.atleast_1d(as_array(a)), axis), descending)


@composed(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = NO_VALUE,
) -> Any:
    _validate(np.sort, kind=kind, order=order, stable=stable, descending=descending)
    array, axis = _with_axis(a, axis)
    array = Array(value_of(array))  # so that a view is read once
    return take_along_axis(array, _stable_order(array, axis, descending), axis)


@composed(np.sort_complex)
def sort_complex(a: Any) -> Any:
    ordered = sort(a)
    return ordered.astype(np.sort_complex(np.zeros(1, ordered.dtype)).dtype)


@composed(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    columns = [as_array(key) for key in keys]
    if not columns:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    if len({column.shape for column in columns}) > 1:
        raise ValueError("all keys need to be the same shape")
    if not columns[0].ndim:
        return np.lexsort(np.zeros(1), axis)
    axis = normalize_axis_index(axis, columns[0].ndim)
    order = _stable_order(columns[0], axis)
    for column in columns[1:]:
        refinement = _stable_order(take_along_axis(column, order, axis), axis)
        order = take_along_axis(order, refinement, axis)
    return order


def _partitioning(op: Op, array: Any, kth: Any, axis: int) -> Any:
    if np.ndim(kth) > 1:
        raise ValueError("kth array must have dimension <= 1")
    ranks = tuple(map(operator.index, kth if np.ndim(kth) else [kth]))
    length, last = array.shape[axis], array.ndim - 1
    if array.size and (outside := [k for k in ranks if not -length <= k < length]):
        raise ValueError(f"kth(={outside[0]}) out of bounds ({length})")
    order: Value = op(shapes.move_axis(value_of(array), axis, last), kth=ranks)
    return Array(shapes.move_axis(order, last, axis))


@composed(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    _validate(np.argpartition, 0, kind=kind, order=order)
    array, axis = _with_axis(np.atleast_1d(as_array(a)), axis)
    return _partitioning(ordering.argpartition, array, kth, axis)


@composed(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    _validate(np.partition, 0, kind=kind, order=order)
    array, axis = _with_axis(a, axis)
    return take_along_axis(array, _partitioning(ordering.partition_order, array, kth, axis), axis)


@composed(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    _validate(np.searchsorted, 0, side)
    ordered, needles = as_array(a), as_array(v)
    if ordered.ndim != 1:
        raise ValueError(f"the array to search must have one dimension, not {ordered.ndim}")
    if sorter is not None:
        sorter = as_array(sorter)
        if sorter.dtype.kind not in "iu":
            raise TypeError("sorter must only contain integers")
        if sorter.shape != ordered.shape:
            raise ValueError("sorter.size must equal a.size")
        require((sorter >= 0) & (sorter < ordered.size), ValueError, "Sorter index out of range.")
        ordered = ordered[sorter]
    dtype = np.result_type(ordered.dtype, needles.dtype)
    return result(ordering.search(value_of(ordered, dtype), value_of(needles, dtype), side=side))


@composed(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, edges, side = as_array(x), as_array(bins), "left" if right else "right"
    if "c" in (x.dtype.kind, edges.dtype.kind):
        raise TypeError("x and bins may not be complex")
    if edges.ndim != 1:
        raise ValueError(f"bins must have one dimension, not {edges.ndim}")
    earlier, later = edges[:-1], edges[1:]
    changes = later != earlier
    # The first change sets the direction, which for NumPy is downwards if it involves a NaN.
    falls = np.any(changes & (np.cumsum(changes) == 1) & ~(later > earlier))
    turns = np.any(np.where(falls, later > earlier, later < earlier))
    require(~turns, ValueError, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(falls, edges[::-1], edges), x, side)
    return np.where(falls, edges.size - found, found)[()]
