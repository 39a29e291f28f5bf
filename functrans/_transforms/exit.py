"""The way out of a transform: new arrays for its results, and its writes to the arguments."""

import collections
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.aliases import locate
from functrans._array.array import Array, new_array, write
from functrans._array.kinds import ARRAY, SCALAR, WEAK, Kind
from functrans._array.layout import dense
from functrans._core.dispatch import Tensor, ensure_alive, inside_transform
from functrans._core.errors import UntracedWriteError
from functrans._core.spec import NDArray, Shape, Value
from functrans._state.journal import as_target, current_journal
from functrans._transforms.devices import fetched
from functrans._transforms.leaves import entry_layout, is_array, kind_of


class Exit:
    """Hands values to the caller. No two that it returns share memory, nor any with an argument."""

    def __init__(
        self, arguments: Iterable[Any], copy_all: bool = False, is_state: bool = False
    ) -> None:
        """With ``is_state``, what is not traced comes out just as Python would have made it."""
        self._taken = {locate(x)[0] for x in arguments if type(x) is not Array and is_array(x)}
        self._copy_all = copy_all
        self._nested = inside_transform() and not is_state
        self._keeps_numbers = self._nested or is_state

    def __call__(self, value: Value, kind: Kind = ARRAY, order: Shape | None = None) -> Any:
        if isinstance(value, Tensor):
            layout = dense(value.shape, order) if order and kind is ARRAY else None
            return Array(ensure_alive(value), layout, kind)
        if kind is not ARRAY:
            return value.item() if kind is WEAK and self._keeps_numbers else value[()]
        array = self.own(value, order)
        return new_array(array, order) if self._nested else array

    def like(self, leaf: object, value: Value) -> Any:
        """A value, as the same kind of thing as ``leaf`` and in its axis order."""
        if kind_of(leaf) is not ARRAY:
            return self(value, SCALAR)
        return self(value, ARRAY, entry_layout(leaf).order if value.ndim > 1 else None)

    def write_back(self, leaves: Sequence[Any], writes: Mapping[int, Value]) -> None:
        for position, value in writes.items():  # an enclosing call may have to undo this
            if type(leaves[position]) is not Array and current_journal.get() is not None:
                leaves = list(leaves)
                leaves[position] = as_target(leaves[position], Array(value))
        writes = {p: x if type(leaves[p]) is Array else fetched(x) for p, x in writes.items()}
        # One argument's new value may be a view of another's old one, so detach them all first.
        values = [
            value if isinstance(value, Tensor) or not value.shape else self._detach(value)
            for value in writes.values()
        ]
        for position, value in zip(writes, values, strict=True):
            if type(leaves[position]) is not Array and isinstance(value, Tensor):
                raise UntracedWriteError(
                    f"a value traced by {value.level.name} was written to an argument "
                    "that is a plain NumPy array, which cannot hold it.",
                    "Pass that array to the outer transform too.",
                )
        assignments = []
        for position, value in zip(writes, values, strict=True):
            if type(leaves[position]) is Array:
                write(leaves[position], value)
            else:
                assignments.append((leaves[position], ..., value))
        # Python handles no signal inside a loop that runs in C, so all of these land or none.
        collections.deque(itertools.starmap(operator.setitem, assignments), maxlen=0)

    def _detach(self, value: NDArray) -> NDArray:
        return value.copy() if locate(value)[0] in self._taken else value

    def own(self, value: Value, order: Shape | None = None) -> NDArray:
        """A plain value as an ndarray that nothing else can reach, copied only if need be."""
        if type(value) is not np.ndarray:
            return np.array(value)
        packed = value.transpose(order) if order else value
        owner = value if value.base is None else value.base
        if (
            self._copy_all
            or not (packed.flags.c_contiguous and packed.flags.writeable)
            or type(owner) is not np.ndarray
            or owner.base is not None
            or owner.nbytes != value.nbytes
            or id(owner) in self._taken
        ):
            packed = packed.copy()
            return packed.transpose(np.argsort(order)) if order else packed
        self._taken.add(id(owner))
        return value
