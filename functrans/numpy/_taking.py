"""Reading and writing elements by their indices, or under a mask."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array.array import Array
from functrans._array.operands import as_array, promote, require
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver_exactly
from functrans._ops.shapes import reshape
from functrans._ops.sizes import counting
from functrans.numpy._casting import converted
from functrans.numpy._composition import composed

# NumPy also accepts the number that each mode has in C.
_MODES = {"clip": "clip", "wrap": "wrap", "raise": "raise", 0: "clip", 1: "wrap", 2: "raise"}


def _mode(mode: Any) -> str:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return _MODES.get(mode, "raise")


def _confined(indices: Any, length: int, mode: Any) -> Any:
    """Indices brought into range, unless the mode is to raise for those that are not."""
    if (mode := _mode(mode)) == "raise" or not length:
        return indices
    return as_array(indices % length if mode == "wrap" else np.clip(indices, 0, length - 1))


def _cycled(values: Any, count: int) -> Any:
    flat = values.ravel()
    return flat if flat.size == count else flat[np.arange(count) % flat.size]


def _require_array(x: Any, function: str) -> None:
    if not isinstance(x, np.ndarray):
        raise TypeError(f"{function}: argument 1 must be numpy.ndarray, not {x.__class__.__name__}")


@composed(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    array: Any = as_array(a)
    if axis is None or not array.ndim:
        array, axis = array.ravel(), axis or 0
    axis = normalize_axis_index(axis, array.ndim)
    indices = _confined(converted(indices, np.intp, "same_kind"), array.shape[axis], mode)
    return deliver_exactly(array[(slice(None),) * axis + (indices,)], out)


def _key_along(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    ndim = len(shape)
    key = [Array(reshape(counting(n), (n, *[1] * (ndim - 1 - a)))) for a, n in enumerate(shape)]
    key[normalize_axis_index(axis, len(shape))] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array: Any = as_array(arr)
    if axis is None:
        array, axis = array.ravel(), 0
    return array[_key_along(array.shape, as_array(indices), axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    indices = as_array(indices)
    if axis is None:
        (positions,) = _key_along((arr.size,), indices, 0)
        put(arr, positions, np.broadcast_to(as_array(values), positions.shape))
    else:
        arr[_key_along(arr.shape, indices, axis)] = values


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    _require_array(a, "put")
    positions = _confined(converted(ind, np.intp).ravel(), a.size, mode)
    values = converted(v, a.dtype, "unsafe")
    if positions.size and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    if not positions.size or not values.size:
        return
    target, key = a if a.ndim else a[None], []
    for length in target.shape[:0:-1]:
        key.append(positions % length)
        positions = positions // length
    target[(positions, *key[::-1])] = _cycled(values, positions.size)


def _mask_for(array: Any, mask: Any, function: str) -> Any:
    _require_array(array, function)
    mask = converted(mask, bool, "unsafe")
    if mask.size != array.size:
        raise ValueError(f"{function}: mask and data must be the same size")
    return mask.reshape(array.shape)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = _mask_for(a, mask, "putmask"), converted(values, a.dtype)
    if values.size:
        np.copyto(a, _cycled(values, a.size).reshape(a.shape), where=mask)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, values = _mask_for(arr, mask, "place"), converted(vals, arr.dtype).ravel()
    if not values.size:
        require(~mask, ValueError, "Cannot insert from an empty array!")
        return
    turns = (np.cumsum(mask) - 1) % values.size
    np.copyto(arr, values[turns].reshape(arr.shape), where=mask)


@composed(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    if not (count := len(choices)):
        raise ValueError("choose needs at least one array in `choices`")
    indices = _confined(converted(a, np.intp), count, mode)
    if _mode(mode) == "raise":
        message = f"invalid entry in choice array: each must lie in [0, {count})"
        require((indices >= 0) & (indices < count), ValueError, message)
    indices, *options = np.broadcast_arrays(indices, *map(Array, promote(*choices)))
    return deliver_exactly(take_along_axis(np.stack(options), indices[None], 0)[0], out)


@composed(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    mask = as_array(condition)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.nonzero(mask)[0], axis, out)


@composed(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(as_array(condition)), arr)
