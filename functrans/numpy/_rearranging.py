"""Functions that copy elements to new places: adding, removing, repeating and masking them."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array.array import Array
from functrans._array.operands import as_array, is_constant, require
from functrans._array.registry import implements
from functrans._core.sizes import is_symbolic, whole
from functrans._ops.shapes import along
from functrans._ops.sizes import counting
from functrans.numpy._composition import composed
from functrans.numpy._decisions import decided
from functrans.numpy._flat import FlatIterator
from functrans.numpy._metadata import ndim_of
from functrans.numpy._shapes import atleast_1d


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and an axis of it, where None stands for the only axis of its flattening."""
    array = as_array(a)
    if axis is None:
        return array.flatten(), 0
    return array, normalize_axis_index(axis, array.ndim)


def _pick(array: Any, axis: int, indices: Any) -> Any:
    return array[along(axis, indices)]


def _resized(array: Any, axis: int, *lengths: int) -> tuple[int, ...]:
    return (*array.shape[:axis], *lengths, *array.shape[axis + 1 :])


def _position(index: Any, length: int, last: int) -> Any:
    """A possibly traced index, counted from the front, where it may be at most ``last``."""
    index = np.reshape(index, ())
    if index.dtype.kind not in "iu":
        raise IndexError("indices must be of integer or boolean type")
    index = index.astype(np.intp)
    message = f"an index is out of bounds for an axis with size {length}"
    require((index >= -length) & (index <= last), IndexError, message)
    return index + length * (index < 0)


@composed(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([as_array(arr), as_array(values)], axis)


@composed(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(arr, axis)
    length = array.shape[axis]
    places: Any = np.arange(*obj.indices(length)) if isinstance(obj, slice) else as_array(obj)
    if places.ndim > 1 or (places.dtype.kind == "b" and not places.ndim):
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if places.dtype.kind == "b":
        (places,) = np.nonzero(places)
    if places.size and places.dtype.kind not in "iu":
        raise TypeError("the places to insert at must be integers or a mask")
    new = np.array(values, array.dtype, ndmin=array.ndim, like=array)
    if not places.ndim:
        new = np.moveaxis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    new = np.full(_resized(array, axis, count), new, like=array)
    if places.size != 1:
        places = decided(places, "where to insert") if count else []
        sources = np.insert(np.arange(length), places, np.arange(length, length + count))
    elif is_constant(start := _position(places, length, length)):
        before, after = np.split(array, [int(start)], axis)
        return np.concatenate([before, new, after], axis)
    else:
        slots = np.arange(length + count)
        later = np.where(slots < start + count, length + slots - start, slots - count)
        sources = np.where(slots < start, slots, later)
    return _pick(np.concatenate([array, new], axis), axis, sources)


@composed(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(arr, axis)
    length = array.shape[axis]
    if isinstance(obj, slice) or is_constant(obj):
        return _pick(array, axis, np.delete(np.arange(length), decided(obj, "what to delete")))
    places = as_array(obj)
    if places.dtype.kind == "b":
        if places.shape != (length,):
            raise ValueError(f"a boolean `obj` must be one dimensional and of length {length}")
        return _pick(array, axis, ~places)
    if places.size == 1:
        slots = np.arange(length - 1)
        return _pick(array, axis, slots + (slots >= _position(places, length, length - 1)))
    kept = as_array(np.ones(length, bool))
    kept[places] = False
    return _pick(array, axis, kept)


def _wrapped(index: int, length: int) -> int:
    """``index % length``, in a form that keeps a symbolic length simple."""
    return (
        index
        if 0 <= index <= length
        else index + length
        if -length <= index < 0
        else index % length
    )


@composed(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array: Any = as_array(a)
    if axis is None:
        return roll(array.flatten(), shift, 0).reshape(array.shape)
    if ndim_of(shift) > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    axes = normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    shifts = list(shift) if ndim_of(shift) else [shift]
    for which, turned in np.broadcast(np.arange(len(shifts)), axes):
        steps, length = shifts[which], array.shape[turned]
        if not length:
            continue
        if is_constant(steps):
            head, tail = np.split(array, [_wrapped(-int(steps), length)], turned)
            array = np.concatenate([tail, head], turned)
        else:
            sources = Array(counting(length)) - as_array(steps).astype(np.intp)
            array = _pick(array, turned, sources % length)
    return array[...]


@composed(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(atleast_1d(a), axis)
    length = array.shape[axis]
    counts = decided(repeats, "the size of a repetition")
    if np.size(counts) != 1:
        return _pick(array, axis, np.repeat(np.arange(length), counts))
    count = counts if is_symbolic(counts) else len(np.repeat(False, counts))  # NumPy validates it
    spread = np.broadcast_to(np.expand_dims(array, axis + 1), _resized(array, axis, length, count))
    return spread.reshape(_resized(array, axis, length * count))


@composed(np.tile)
def tile(A: Any, reps: Any) -> Any:
    array = as_array(A)
    counts = [whole(n) for n in (reps if np.iterable(reps) else [reps])]
    ndim = max(array.ndim, len(counts))
    shape = (1,) * (ndim - array.ndim) + array.shape
    pairs = list(zip([1] * (ndim - len(counts)) + counts, shape, strict=True))
    single = array[...].reshape([n for length in shape for n in (1, length)])
    spread = np.broadcast_to(single, [n for pair in pairs for n in pair])
    return spread.reshape([count * length for count, length in pairs])


@composed(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    elements = as_array(a).flatten()
    shape = np.broadcast_to(0, decided(new_shape, "a shape")).shape
    if not elements.size:
        return np.zeros(shape, elements.dtype)
    size = math.prod(shape)
    return tile(elements, -(-size // elements.size))[:size].reshape(shape)


def _nesting(arrays: Any) -> tuple[int, int]:
    """How deep the lists go, and the most axes that any block in them has."""
    if isinstance(arrays, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if not isinstance(arrays, list):
        return 0, ndim_of(arrays)
    if not arrays:
        raise ValueError("a list of blocks cannot be empty")
    depths, ndims = zip(*map(_nesting, arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched.")
    return depths[0] + 1, max(ndims)


@composed(np.block)
def block(arrays: Any) -> Any:
    depth, ndim = _nesting(arrays)

    def join(part: Any, levels: int) -> Any:
        if not levels:
            array = as_array(part)
            return array[(None,) * (max(depth, ndim) - array.ndim) + (...,)]
        return np.concatenate([join(item, levels - 1) for item in part], -levels)

    return join(arrays, depth)


def _diagonal_numbers(array: Array) -> Any:
    """Which diagonal each element of a matrix lies on. A vector stands for every row of one."""
    if not array.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    return Array(counting(array.shape[-1])) - Array(counting(array.shape[-2:][0]))[:, None]


@composed(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    array = as_array(m)
    return np.where(_diagonal_numbers(array) <= k, array, array.dtype.type(0))


@composed(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    array = as_array(m)
    return np.where(_diagonal_numbers(array) >= k, array, array.dtype.type(0))


@composed(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(as_array(v).flatten(), operator.index(k))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if type(a) is not Array:
        np.fill_diagonal(a, np.array(val), wrap)  # the conversion refuses a traced value
        return
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    width = a.shape[-1]
    step = sum(width**power for power in range(a.ndim))
    FlatIterator(a)[: None if wrap else width**a.ndim : step] = val


@composed(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    array, axis = _with_axis(atleast_1d(a), axis)
    if array.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = np.moveaxis(array != 0, axis, -1)
    lead, count = bits.shape[:-1], -(-bits.shape[-1] // 8)
    filler = np.zeros((*lead, 8 * count - bits.shape[-1]), bool)
    octets = np.concatenate([bits, filler], -1).reshape(*lead, count, 8)
    return np.moveaxis((octets * _place_values(bitorder)).sum(-1, np.uint8), -1, axis)


@composed(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    array, axis = _with_axis(atleast_1d(a), axis)
    if array.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    packed = np.moveaxis(array, axis, -1)
    lead, length = packed.shape[:-1], 8 * packed.shape[-1]
    count = length if count is None else operator.index(count)
    if count < -length:
        raise ValueError("-count larger than number of elements")
    bits = (packed[..., None] & _place_values(bitorder) != 0).reshape(*lead, length)
    filler = np.zeros((*lead, max(count - length, 0)), np.uint8)
    return np.moveaxis(np.concatenate([bits[..., :count], filler], -1), -1, axis)


def _place_values(bitorder: Any) -> Any:
    return np.packbits(np.eye(8, dtype=bool), bitorder=bitorder)
