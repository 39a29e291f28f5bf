"""Grids of coordinates and of indices, and conversions between flat and per-axis indices."""

import functools
import math
from typing import Any

import numpy as np

from functrans._array.array import layout_of, new_array
from functrans._array.constants import adopt
from functrans._array.operands import as_array, require, stand_in, value_of
from functrans._array.registry import IMPLEMENTATIONS, implements
from functrans._core.spec import Shape
from functrans.numpy._composition import composed
from functrans.numpy._decisions import decided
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
            message = f"invalid entry in coordinates: out of bounds for shape {shape}"
            require((index >= 0) & (index < length), ValueError, message)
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
