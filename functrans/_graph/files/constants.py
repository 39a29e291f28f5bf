"""Arrays as raw little-endian data. Each keeps its axis order, and stores a repeated axis once."""

import math
from typing import Any

import numpy as np

from functrans._array.layout import Layout
from functrans._core.dispatch import Tensor
from functrans._core.snapshot import without_repeats
from functrans._core.spec import NDArray, Value
from functrans._graph.files.container import ALIGNMENT
from functrans._graph.files.fields import (
    Json,
    exactly,
    expect,
    integers,
    read_shape,
    read_spec,
    record,
    unsavable,
    write_spec,
)
from functrans._ops.conditions import is_permutation
from functrans._ops.shapes import inverse_permutation


class ConstantWriter:
    def __init__(self) -> None:
        self.table: list[Json] = []
        self._pieces: list[bytes] = []
        self._indices: dict[Any, int] = {}  # the program keeps alive those that are known by id

    def add(self, value: Value) -> int:
        if isinstance(value, Tensor):
            raise unsavable(
                f"it holds a value that is traced by {value.level.name}",
                "Pass that value to the traced function as an argument.",
            )
        identity = id(value) if value.shape else (value.dtype, value.tobytes())
        if identity not in self._indices:
            self._indices[identity] = len(self.table)
            stored = without_repeats(np.asarray(value))
            order = Layout(0, stored.shape, stored.strides).order
            self.table.append(
                {"type": write_spec(value), "stored": list(stored.shape), "order": list(order)}
            )
            if stored.dtype.kind == "b":  # a view of bytes can hold any of them
                stored = np.asarray(stored.view(np.uint8) != 0)
            raw = stored.transpose(order).astype(value.dtype.newbyteorder("<"), copy=False)
            self._pieces += [raw.tobytes(), bytes(-raw.nbytes % ALIGNMENT)]
        return self._indices[identity]

    def data(self) -> bytes:
        return b"".join(self._pieces)


def read_constants(table: Json, data: bytes) -> list[NDArray]:
    """Read-only views of the data, in which the constants follow one another."""
    constants, offset = [], 0
    for entry in exactly(list, table):
        spec, stored, order = record(entry, "type", "stored", "order")
        spec, stored, order = read_spec(spec), read_shape(stored), integers(order)
        expect(len(stored) == spec.ndim, "a constant is stored with other axes than it has")
        expect(is_permutation(order, spec.ndim), "a constant has no valid axis order")
        flat = np.frombuffer(data, spec.dtype.newbyteorder("<"), math.prod(stored), offset)
        offset += flat.nbytes + -flat.nbytes % ALIGNMENT
        if spec.dtype.kind == "b":
            expect(flat.view(np.uint8).max(initial=0) <= 1, "a boolean is neither 0 nor 1")
        packed = flat.astype(spec.dtype, copy=False).reshape([stored[axis] for axis in order])
        array = np.broadcast_to(packed.transpose(inverse_permutation(order)), spec.shape)
        constants.append(array if spec.shape else array[()])
    expect(offset == len(data), "the constants do not fill the data")
    return constants
