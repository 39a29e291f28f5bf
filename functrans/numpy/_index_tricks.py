"""Grids, conversions between flat and per-axis indices, and the objects that take subscripts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import layout_of, new_array
from functrans._array.constants import adopt
from functrans._array.operands import (
    as_array,
    has_array,
    promotion_type,
    require,
    stand_in,
    value_of,
)
from functrans._array.registry import IMPLEMENTATIONS, implements
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Shape
from functrans.numpy._composition import composed
from functrans.numpy._creation import array
from functrans.numpy._decisions import decided
from functrans.numpy._metadata import ndim_of
from functrans.numpy._ranges import arange, count_steps, linspace
from functrans.numpy._shapes import as_any_array


def _laid_along(line: Any, axis: int, ndim: int) -> Any:
    return line.reshape([line.size if other == axis else 1 for other in range(ndim)])


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids: Any = [_laid_along(as_any_array(x), a, len(xi)) for x, a in zip(xi, axes, strict=True)]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(as_array(grid).copy() if copy else grid for grid in grids)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    def indices(item: Any) -> Any:
        line = as_any_array(item)
        if line.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if not line.size and line is not item:
            return line.astype(np.intp)
        return np.nonzero(line)[0] if line.dtype.kind == "b" else line

    return tuple(_laid_along(indices(item), axis, len(args)) for axis, item in enumerate(args))


def _from_shape(function: Any) -> Any:
    @functools.wraps(function)
    def indices(arr: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = decided((args, kwargs), "the size of a triangle")
        return adopt(function(stand_in(arr), *args, **kwargs), ())

    return indices


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    IMPLEMENTATIONS[_function] = _from_shape(_function)


def _integers(x: Any) -> Any:
    indices = as_array(x)
    if indices.dtype.kind not in "biu":
        raise TypeError("only int indices permitted")
    return indices.astype(np.intp)


def _shape_and_strides(dims: Any, order: str) -> tuple[Shape, list[int]]:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    shape = np.broadcast_to(0, decided(dims, "a shape")).shape
    inner = (shape[axis + 1 :] if order == "C" else shape[:axis] for axis in range(len(shape)))
    return shape, list(map(math.prod, inner))


@composed(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape, strides = _shape_and_strides(dims, order)
    if len(multi_index) != len(shape):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(shape)}")
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    flat: Any = np.intp(0)
    for item, length, stride, rule in zip(multi_index, shape, strides, modes, strict=True):
        index = _integers(item)
        if rule == "raise" or not length:
            require((index >= 0) & (index < length), ValueError, "invalid entry in coordinates")
        elif rule in ("wrap", "clip"):
            index = index % length if rule == "wrap" else np.clip(index, 0, length - 1)
        else:
            raise ValueError(f"mode must be one of 'clip', 'raise', or 'wrap' (got {rule!r})")
        flat = flat + index * stride
    return flat


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    flat, (lengths, strides) = _integers(indices), _shape_and_strides(shape, order)
    size = math.prod(lengths)
    require((flat >= 0) & (flat < size), ValueError, f"an index is out of bounds for size {size}")
    # NumPy's results are the columns of one array.
    table = flat[..., None] // np.array(strides, np.intp) % np.array(lengths, np.intp)
    columns: Any = new_array(value_of(table), (*layout_of(as_array(flat)).order, flat.ndim))
    return tuple(np.moveaxis(columns, -1, 0))


def _ends(item: slice) -> tuple[Any, Any, Any]:
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _range_of(item: slice) -> Any:
    """The numbers that a slice stands for. An imaginary step is a count, and includes the stop."""
    start, stop, step = _ends(item)
    if np.iscomplexobj(step):
        return linspace(start, stop, int(abs(step)))
    return as_array(arange(start, stop, step))


def _widened(item: Any, ndmin: int, position: int) -> Any:
    """The item with at least ``ndmin`` axes, of which its own start at ``position``."""
    if isinstance(item, slice):
        line = array(_range_of(item), ndmin=ndmin)
        return line.swapaxes(-1, position) if ndmin > 1 else line
    widened, added = array(as_array(item), copy=None, ndmin=ndmin), ndmin - ndim_of(item)
    if added <= 0:
        return widened
    first = position + added + 1 if position < 0 else position
    return widened.transpose(
        [*range(min(first, added)), *range(added, ndmin), *range(first, added)]
    )


def _concatenated(key: Any, axis: int, ndmin: int, position: int) -> Any:
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        if (directive := items.pop(0)) in ("r", "c"):
            raise UnsupportedError(
                f"the directive {directive!r} makes an np.matrix, which cannot be traced.",
                "Leave it out, and reshape the result to a row or a column.",
            )
        numbers = [int(number) for number in directive.split(",")]
        axis, ndmin, position = (*numbers, *(axis, ndmin, position)[len(numbers) :])
    if any(isinstance(item, str) for item in items):
        raise ValueError("special directives must be the first entry.")
    parts = [_widened(item, ndmin, position) for item in items]
    types = (x if np.isscalar(x) else part for x, part in zip(items, parts, strict=True))
    dtype = np.result_type(*map(promotion_type, types))
    return np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


def _grid_line(item: slice, dtype: Any) -> Any:
    start, stop, step = _ends(item)
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = (stop - start) / (count - 1) if count != 1 else 1
    else:
        count = count_steps(start, stop, step)
    return as_array(np.arange(count, dtype=dtype) * step + start)


def _grid(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice):
        return _range_of(key)
    numbers = (abs(x) if np.iscomplexobj(x) else x for item in key for x in _ends(item))
    dtype = np.result_type(*map(promotion_type, numbers))
    grids = ix_(*(_grid_line(item, dtype) for item in key))
    return grids if sparse else np.stack(np.broadcast_arrays(*grids), dtype=dtype)


class Subscriptable:
    """Stands for one of NumPy's objects that make an array from a subscript."""

    def __init__(self, numpys: Any, from_traced: Callable[[Any], Any]) -> None:
        self._numpys, self._from_traced = numpys, from_traced
        self.__doc__ = numpys.__doc__

    def __getitem__(self, key: Any) -> Any:
        return self._from_traced(key) if has_array(key) else adopt(self._numpys[key], [key])


r_ = Subscriptable(np.r_, functools.partial(_concatenated, axis=0, ndmin=1, position=-1))
c_ = Subscriptable(np.c_, functools.partial(_concatenated, axis=-1, ndmin=2, position=0))
mgrid = Subscriptable(np.mgrid, functools.partial(_grid, sparse=False))
ogrid = Subscriptable(np.ogrid, functools.partial(_grid, sparse=True))
