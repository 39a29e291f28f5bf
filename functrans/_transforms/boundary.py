"""The way into a transform.

Each array argument gets a cell of its own, so the function never writes to the caller's memory.
Its writes are copied out once it has returned, and so not at all if it raises.
"""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.aliases import Overlaps, locate, storage_of
from functrans._array.array import Array, layout_of, region_of
from functrans._array.cell import Cell, Ownership, PickedCell
from functrans._array.kinds import ARRAY, SCALAR, Kind
from functrans._array.layout import Layout
from functrans._core import pytree
from functrans._core.captures import Captures
from functrans._core.dispatch import (
    Level,
    Tensor,
    current_level,
)
from functrans._core.errors import (
    CapturedStateError,
    FuncTransError,
    SharedWriteError,
)
from functrans._core.snapshot import is_frozen
from functrans._core.spec import Spec, Value
from functrans._transforms.leaves import (
    entry_layout,
    entry_value,
    is_array,
    is_numeric,
    kind_of,
    overlapping_any,
)


class Admitted(NamedTuple):
    """An array argument, as the function sees it."""

    cell: Cell
    layout: Layout
    source_version: int


def _version(source: Any) -> int:
    return source._cell.version if type(source) is Array and source._cell is not None else 0


class Boundary:
    """One call of a transformed function.

    With ``aliased`` set, arguments that overlap see each other's writes, as in NumPy. Without it
    each is a variable of its own, and a write to one that overlaps another is refused.
    """

    def __init__(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], aliased: bool = False
    ) -> None:
        self.name, self.aliased = name, aliased
        self._given = [*args, *kwargs.values()]
        self._keywords = list(kwargs)
        self.leaves, self.structure = pytree.flatten((tuple(args), dict(kwargs)))
        self.trees = [tree for group in self.structure.children() for tree in group.children()]
        ends = itertools.accumulate((tree.num_leaves for tree in self.trees), initial=0)
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))
        self.admitted: dict[int, Admitted] = {}
        self._inner = list(self.leaves)
        self._overlaps: Overlaps | None = None
        self._lock = threading.RLock()  # one for all of its cells, because they may merge

    def leaf_name(self, position: int) -> str:
        return pytree.argument_name(self.structure, position)

    def admit(
        self, position: int, value: Value, layout: Layout | None = None, refusal: str = ""
    ) -> None:
        """Have the function see ``value`` for a leaf. ``refusal`` says why not to write to it."""
        source = self.leaves[position]
        if layout is None and (kind := kind_of(source)) is not ARRAY:
            self._inner[position] = (
                Array(value, None, kind) if isinstance(value, Tensor) else source
            )
            return
        layout = (layout or entry_layout(source)).addressable()
        cell = Cell(value, layout, Level.newest, storage_of(source) if is_array(source) else 0)
        cell.lock, cell.nest = self._lock, level.nest if (level := current_level.get()) else 0
        if type(value) is np.ndarray and type(source) is not Array and not is_frozen(value):
            cell.ownership = Ownership.BORROWED
        cell.before_first_write = functools.partial(self._first_write, position, refusal)
        self.admitted[position] = Admitted(cell, layout, _version(source))
        self._inner[position] = region_of(cell, layout)

    def admit_scalar(self, position: int, value: Value, kind: Kind = SCALAR) -> None:
        self._inner[position] = Array(value, None, kind)

    def admit_rest(self, refusal: str = "") -> None:
        """Pass the remaining arrays in as they are, but behind cells."""
        for position, leaf in enumerate(self.leaves):
            if self._inner[position] is leaf and is_array(leaf):
                self.admit(position, entry_value(leaf), refusal=refusal)

    def call(self, function: Callable[..., Any], level: Level | None = None) -> Any:
        rebuilt = {
            index: tree.unflatten(self._inner[span.start : span.stop])
            for index, (tree, span) in enumerate(zip(self.trees, self.spans, strict=True))
            if self.aliased or any(self._inner[i] is not self.leaves[i] for i in span)
        }
        passed = [rebuilt.get(index, given) for index, given in enumerate(self._given)]
        count = len(passed) - len(self._keywords)
        try:
            out = function(
                *passed[:count], **dict(zip(self._keywords, passed[count:], strict=True))
            )
        except (ValueError, TypeError, IndexError) as error:
            if isinstance(error.__cause__, FuncTransError):  # NumPy wrapped our refusal
                raise error.__cause__ from None
            raise
        finally:
            for admitted in self.admitted.values():
                admitted.cell.before_first_write = None  # which breaks a reference cycle
        if level is not None and level.hidden_refusal is not None:
            raise level.hidden_refusal
        self._refuse_lost_rebinding(rebuilt)
        self._refuse_second_routes(function)
        return out

    def captures(self, function: Callable[..., Any]) -> Captures:
        """What the function can reach, through its arguments' methods and attributes too."""
        opaque = [leaf for leaf in self.leaves if not is_numeric(leaf) and type(leaf) is not Spec]
        return Captures(function, [*opaque, *pytree.classes_and_statics(self.structure)])

    def writes(self) -> dict[int, Value]:
        """The final value of each argument that was written to."""
        return {
            position: cell.read(layout)
            for position, (cell, layout, _) in self.admitted.items()
            if cell.version and layout.writeable
        }

    def overlapping(self, position: int) -> list[int]:
        self._overlaps = self._overlaps or Overlaps(self.leaves)
        return self._overlaps.of(position)

    def _first_write(self, position: int, refusal: str) -> None:
        if refusal:
            raise SharedWriteError(
                f"the function wrote to {self.leaf_name(position)}, {refusal}.",
                "Write to a copy made inside the function, and return that.",
            )
        if not (others := self.overlapping(position)):
            return
        group = [position, *others]
        for member in group:  # it grows as we go
            group += [other for other in self.overlapping(member) if other not in group]
        if not self.aliased or not all(self._can_merge(position, other) for other in group):
            raise SharedWriteError(
                f"the function wrote to {self.leaf_name(position)}, which overlaps "
                f"{self.leaf_name(others[0])}, but {self.name} keeps the two apart.",
                "Pass a copy of one of them.",
            )
        self._merge([self.admitted[member] for member in group])

    def _can_merge(self, position: int, other: int) -> bool:
        a, b = self.leaves[position], self.leaves[other]
        if other not in self.admitted or a.dtype != b.dtype or storage_of(a) != storage_of(b):
            return False
        if type(b) is Array:
            return b._kind is ARRAY and type(b._cell) is not PickedCell and layout_of(b).is_nested()
        aligned = not any(n % b.itemsize for n in (locate(b)[1], *b.strides))
        return aligned and entry_layout(b).is_nested()

    @staticmethod
    def _merge(group: list[Admitted]) -> None:
        """Turn the cells of overlapping arguments into one, which spans them all."""
        spans = [member.layout.span for member in group]
        low, high = min(span.start for span in spans), max(span.stop for span in spans)
        first = group[0].cell
        whole = Layout(low, (high - low,), (1,))
        merged = Cell(np.zeros(high - low, first.dtype), whole, first.birth, first.storage)
        merged.lock, merged.nest = first.lock, first.nest
        for cell, layout, _ in group:
            merged.write(layout, cell.read(layout))
            merged.layout_chose_aliasing |= cell.layout_chose_aliasing
        for member in group:
            member.cell.__dict__ = merged.__dict__  # views made so far hold on to the old cells

    def _refuse_lost_rebinding(self, rebuilt: dict[int, Any]) -> None:
        for index, passed in rebuilt.items():
            if self.trees[index].is_leaf():
                continue
            now, span = pytree.flatten(passed), self.spans[index]
            before = self._inner[span.start : span.stop]
            if now[1] != self.trees[index] or not all(map(operator.is_, now[0], before)):
                raise CapturedStateError(
                    f"the function changed an item or attribute of a {type(passed).__name__} "
                    f"argument, but {self.name} passed it a copy, so the caller would not see it.",
                    "Update arrays in place (x[...] = new), or build and return a new container.",
                )

    def _refuse_second_routes(self, function: Callable[..., Any]) -> None:
        """Refuse an argument that was written through one name and is reachable by another."""
        written = [position for position, entry in self.admitted.items() if entry.cell.version]
        shared = [
            p for p, a in self.admitted.items() if _version(self.leaves[p]) != a.source_version
        ]
        if written and not shared:
            found = self.captures(function)
            reachable = [*found.traced, *(array for _, array in found.arrays)]
            targets = [self.leaves[p] for p in written]
            shared = [written[n] for n in overlapping_any(targets, reachable)]
        if shared:
            raise SharedWriteError(
                f"{self.leaf_name(shared[0])} was written to, and the function also reaches its "
                f"memory through a closure, global or attribute, which {self.name} keeps apart.",
                "Use the argument alone, or pass a copy.",
            )
