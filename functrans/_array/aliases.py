"""Answers questions about aliasing from metadata, whether or not there is any storage."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from functrans._array.array import Array, byte_strides, cell_of, layout_of
from functrans._array.cell import PickedCell, note_layout_mattered
from functrans._array.kinds import IMAG, SCALAR, WEAK
from functrans._array.layout import dense, layout_of_ndarray, shadow
from functrans._array.operands import is_device_array
from functrans._array.overlays import owner_of
from functrans._array.registry import implements
from functrans._core.dispatch import Tensor, decide
from functrans._core.errors import ArgumentError
from functrans._core.snapshot import address
from functrans._core.spec import NDArray, Shape

_ANCHOR = np.zeros(16, np.uint8)  # where shadows start from; none is ever read


@dataclass(frozen=True)
class AliasInfo:
    """Where an array lies. Arrays can overlap only if their ``storage_id`` is the same.

    ``offset`` and ``strides`` are in bytes. ``has_storage`` is False for an array that has no
    data, as under ``make_fx`` and ``jit``, and for one that lies on a JAX device.
    """

    storage_id: int
    offset: int
    shape: Shape
    strides: Shape
    writeable: bool
    has_storage: bool


def locate(array: NDArray) -> tuple[int, int]:
    """The identity of an ndarray's storage, and the array's offset in it, in bytes."""
    owner = owner_of(array)
    return id(owner), 0 if owner is array else address(array) - address(owner)


def placement(x: Array | NDArray) -> AliasInfo:
    """``alias_info`` for our own use, which makes no capture depend on the answer."""
    if type(x) is not Array:
        writeable = layout_of_ndarray(x).writeable
        return AliasInfo(*locate(x), x.shape, x.strides, writeable, True)
    mutable = x._kind not in (SCALAR, WEAK)
    cell, layout = cell_of(x if mutable else Array(x._value)), layout_of(x)
    offset = layout.offset
    while isinstance(cell, PickedCell):
        offset += cell.choices.distance_to([decide(i, "where a view lies") for i in cell.indices])
        cell = cell.parent
    value = cell.value
    while isinstance(value, Tensor):
        value = value.value
    offset = offset * cell.dtype.itemsize + (x.itemsize if x._kind is IMAG else 0)
    writeable = mutable and layout.writeable
    return AliasInfo(cell.storage, offset, x.shape, byte_strides(x), writeable, value is not None)


def alias_info(x: Array | NDArray) -> AliasInfo:
    """Which storage an ndarray or a traced array lies in, and where."""
    if is_device_array(x):
        strides = tuple(step * x.itemsize for step in dense(x.shape).strides)
        return AliasInfo(id(x), 0, x.shape, strides, writeable=False, has_storage=False)
    if not isinstance(x, Array | np.ndarray):
        raise ArgumentError(
            f"alias_info was given a {type(x).__name__}, which has no place in memory to describe.",
            "Pass an ndarray or a traced array.",
        )
    note_layout_mattered()
    return placement(x)


def storage_of(x: Array | NDArray) -> int:
    if type(x) is not Array:
        return locate(x)[0]
    return id(x) if x._kind in (SCALAR, WEAK) else cell_of(x).storage


def _compare(question: Any, a: Any, b: Any, **options: Any) -> bool:
    if not all(isinstance(x, np.ndarray) for x in (a, b)):  # which a traced scalar is not
        return False
    if Array not in (type(a), type(b)):
        return bool(question(a, b, **options))
    if storage_of(a) != storage_of(b):
        return False
    places = [(placement(x), _ANCHOR.view(x.dtype)) for x in (a, b)]
    shadows = [shadow(anchor, at.offset, at.shape, at.strides) for at, anchor in places]
    return bool(question(*shadows, **options))


def shares_memory(a: Any, b: Any) -> bool:
    return _compare(np.shares_memory, a, b)


class Overlaps:
    """Which of many leaves share memory. Only those whose address ranges meet are compared."""

    FEW = 8  # up to here, comparing every pair is cheaper than sorting

    def __init__(self, leaves: Sequence[Any]) -> None:
        self._leaves = leaves
        self._runs = _touching_runs(leaves) if len(leaves) > self.FEW else None

    def of(self, position: int) -> list[int]:
        """The positions of the other leaves that share memory with one, in order."""
        leaves = self._leaves
        near = range(len(leaves)) if self._runs is None else sorted(self._runs.get(position, ()))
        return [p for p in near if p != position and shares_memory(leaves[position], leaves[p])]


def _touching_runs(leaves: Sequence[Any]) -> dict[int, list[int]]:
    """For each array, the positions in the unbroken stretch of addresses that it lies in."""
    storages = {p: storage_of(x) for p, x in enumerate(leaves) if isinstance(x, np.ndarray)}
    sharers = collections.Counter(storages.values())
    plain = {storage: leaves[p] for p, storage in storages.items() if type(leaves[p]) is not Array}
    # Two plain storages can be one buffer, so they are compared by their true addresses.
    origins = {storage: address(x) - locate(x)[1] for storage, x in plain.items()}
    ranges = []
    for position, storage in storages.items():
        if storage in origins or sharers[storage] > 1:
            at = placement(leaves[position])
            reaches = [(n - 1) * stride for n, stride in zip(at.shape, at.strides, strict=True)]
            start = origins.get(storage, 0) + at.offset
            low = start + sum(reach for reach in reaches if reach < 0)
            high = start + sum(reach for reach in reaches if reach > 0) + leaves[position].itemsize
            ranges.append((0 if storage in origins else storage, low, high, position))
    runs: dict[int, list[int]] = {}
    run: list[int] = []
    end = None
    for space, low, high, position in sorted(ranges):
        if end is None or (space, low) >= end:
            run, end = [], (space, high)
        end = max(end, (space, high))
        run.append(position)
        runs[position] = run
    return runs


@implements(np.shares_memory)
def _shares_memory(a: Any, b: Any, /, max_work: int = -1) -> bool:
    note_layout_mattered()
    return _compare(np.shares_memory, a, b, max_work=max_work)


@implements(np.may_share_memory)
def _may_share_memory(a: Any, b: Any, /, max_work: int = 0) -> bool:
    note_layout_mattered()
    return _compare(np.may_share_memory, a, b, max_work=max_work)
