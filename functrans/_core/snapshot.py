"""Frozen copies of plain ndarrays, which their owner may overwrite at any time."""

import functools
import weakref
from typing import Any

import numpy as np

from functrans._core.spec import NDArray

SMALL_BYTES = 2048  # up to here, a copy is cheaper than looking for an earlier one

# Not a WeakValueDictionary, whose callback is Python code and so can swallow an interrupt.
_snapshots: dict[Any, weakref.ref[NDArray]] = {}


def address(array: NDArray) -> int:
    return int(array.__array_interface__["data"][0])


def is_frozen(array: NDArray) -> bool:
    """Whether the array is read-only, and so is everything that it views."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return False
        owner = owner.base
    if owner is None:
        return True
    try:
        return memoryview(owner).readonly
    except TypeError:
        return False


def same_bits(a: NDArray, b: NDArray) -> bool:
    """Equality under which NaN equals itself, and 0.0 differs from -0.0."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes > 16 * SMALL_BYTES and a.dtype.kind == "c":
        return same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    if a.nbytes > 16 * SMALL_BYTES and a.dtype.kind in "biuf" and a.itemsize <= 8:
        return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())
    return a.tobytes() == b.tobytes()


def without_repeats(array: NDArray) -> NDArray:
    """The array with each broadcast axis cut to length one."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]


def snapshot(array: NDArray) -> NDArray:
    """The array's present values. A large array that has not changed is copied only once."""
    if array.nbytes <= SMALL_BYTES:
        return array.copy()
    if is_frozen(array):
        return array
    if 0 in array.strides:
        distinct = without_repeats(array)
        if distinct.size < array.size:
            return np.broadcast_to(_frozen_copy(distinct), array.shape)
    place = address(array), array.shape, array.strides
    earlier = entry() if (entry := _snapshots.get(place)) else None
    if earlier is None or not same_bits(earlier, array):
        earlier = _frozen_copy(array)
        _snapshots[place] = weakref.ref(earlier, functools.partial(_snapshots.pop, place))
    return earlier


def _frozen_copy(array: NDArray) -> NDArray:
    copy = array.copy(order="K")
    copy.flags.writeable = False
    return copy
