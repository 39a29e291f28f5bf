"""The way into a transform.

Each array argument gets a cell of its own, so the function never writes to the caller's memory.
Its writes are copied out once it has returned, and so not at all if it raises. The function is
routed, and a journal hears of what else it writes.
"""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.aliases import Overlaps, locate, storage_of
from functrans._array.array import Array, cell_of, layout_of, region_of
from functrans._array.cell import Cell, Ownership, PickedCell
from functrans._array.kinds import ARRAY, SCALAR, Kind
from functrans._array.layout import Layout
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._core import pytree
from functrans._core.dispatch import (
    Level,
    Tensor,
    current_level,
    open_body,
)
from functrans._core.errors import (
    CapturedStateError,
    FuncTransError,
    SharedWriteError,
    UntracedWriteError,
    not_staged,
)
from functrans._core.snapshot import is_frozen
from functrans._core.source import line_of
from functrans._core.spec import Spec, Value
from functrans._routing.hooks import call
from functrans._state.reachable import Reachable
from functrans._transforms.instances import built, containers_in, pass_on_changes
from functrans._transforms.leaves import (
    entry_layout,
    entry_value,
    is_array,
    is_numeric,
    is_subclass_array,
    kind_of,
    overlapping_any,
)
from functrans._transforms.settling import CallJournal


class Admitted(NamedTuple):
    """An array argument, as the function sees it."""

    cell: Cell
    layout: Layout
    source_version: int


def _version(source: object) -> int:
    return source._cell.writes if type(source) is Array and source._cell is not None else 0


class Boundary:
    """One call of a transformed function.

    With ``aliased`` set, arguments that overlap see each other's writes, as in NumPy. Without it
    each is a variable of its own, and a write to one that overlaps another is refused.
    """

    keeps_journal = False  # for whoever may have to begin the call again from the same state
    journal: CallJournal | None = None

    def __init__(
        self, name: str, args: Sequence[object], kwargs: Mapping[str, object], aliased: bool = False
    ) -> None:
        self.name, self.aliased = name, aliased
        self.given = [*args, *kwargs.values()]
        self._keywords = list(kwargs)
        self.leaves, self.structure = pytree.flatten((tuple(args), dict(kwargs)))
        if OVERLAYS:
            self.leaves = list(map(overlaid, self.leaves))
        self.trees = [tree for group in self.structure.children() for tree in group.children()]
        ends = itertools.accumulate((tree.num_leaves for tree in self.trees), initial=0)
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))
        self.admitted: dict[int, Admitted] = {}
        self._inner = list(self.leaves)
        self._shared: list[int] = list(range(len(self.leaves))) if aliased else []
        self._copies: dict[int, list[object]] = {}  # the nodes of each argument that was rebuilt
        self.mapped: set[int] = set()  # the positions at which the function sees one example
        self._overlaps: Overlaps | None = None
        self._lock = threading.RLock()  # one for all of its cells, because they may merge

    def again(self) -> "Boundary":
        """For another call with the same arguments."""
        count = len(self.given) - len(self._keywords)
        keywords = dict(zip(self._keywords, self.given[count:], strict=True))
        return Boundary(self.name, self.given[:count], keywords, self.aliased)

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
            if self._inner[position] is leaf and is_array(leaf) and not is_subclass_array(leaf):
                self.admit(position, entry_value(leaf), refusal=refusal)
                self._shared.append(position)

    def call(
        self,
        function: Callable[..., Any],
        level: Level | None = None,
        journal: CallJournal | None = None,
    ) -> Any:
        """Call the function, routed. If that raises, whatever it wrote is undone."""
        passed = [self._argument(index) for index in range(len(self.given))]
        with journal or CallJournal() as journal:
            journal.arguments, journal.passed, journal.shared = (
                self.leaves,
                self._inner,
                self._shared,
            )
            journal.function, self.journal = function, journal if self.keeps_journal else None
            for node in self.copies if self._copies else ():
                journal.note_new(node)
            try:
                box = [self.run(function, passed)]
                if level is not None and level.hidden_refusal is not None:
                    raise level.hidden_refusal
                for index in self._copies:
                    self._pass_on_changes(index, function)
                self._refuse_second_routes(function)
                return journal.close(box, self, level)
            except BaseException:
                journal.undo()
                raise

    def _argument(self, index: int) -> object:
        tree, span = self.trees[index], self.spans[index]
        if tree.is_leaf():
            return self._inner[span.start]
        if not self.aliased and all(self._inner[i] is self.leaves[i] for i in span):
            return self.given[index]
        return built(tree, self._inner[span.start : span.stop], self._copies.setdefault(index, []))

    def run(self, function: Callable[..., Any], passed: list[object]) -> object:
        count = len(passed) - len(self._keywords)
        keywords = dict(zip(self._keywords, passed[count:], strict=True))
        try:
            return call(function, *passed[:count], **keywords)()
        except (ValueError, TypeError, IndexError) as error:
            if isinstance(error.__cause__, FuncTransError):  # NumPy wrapped our refusal
                raise error.__cause__ from None
            if str(error).endswith("(type Array)"):  # as in "__index__ returned non-int"
                raise UntracedWriteError(
                    f"a special method gave Python a traced value: {error}.",
                    "Convert the object first, with float(x) or int(x).",
                    line_of(error),
                ) from None
            raise
        finally:
            for admitted in self.admitted.values():
                admitted.cell.before_first_write = None  # which breaks a reference cycle

    def refuse_lost_changes(self, passed: Sequence[object], leaves: Sequence[object]) -> None:
        """For containers that hold one example's rows, which no change could be passed on from."""
        for copy, given, tree, span in zip(passed, self.given, self.trees, self.spans, strict=True):
            if copy is not given and not tree.is_leaf():
                now, structure = pytree.flatten(copy)
                if structure != tree or not all(
                    map(operator.is_, now, leaves[span.start : span.stop])
                ):
                    raise self._lost_change(copy)

    def _lost_change(self, container: object) -> CapturedStateError:
        return CapturedStateError(
            f"the function changed an item or attribute of a {type(container).__name__} "
            f"argument, of which {self.name} had to pass it a copy.",
            "Update arrays in place (x[...] = new), or build and return a new container.",
        )

    @property
    def copies(self) -> list[object]:
        return [node for nodes in self._copies.values() for node in nodes]

    def containers(self, index: int) -> list[object]:
        return list(containers_in(self.given[index], self.trees[index]))

    def stand_ins(self) -> list[tuple[object, object]]:
        """Each container that the function got a copy of: that copy, and the container."""
        groups = (zip(nodes, self.containers(n), strict=True) for n, nodes in self._copies.items())
        return [pair for group in groups for pair in group]

    def roots(self) -> list[object]:
        """What the function can reach by way of its arguments, apart from their numbers."""
        opaque = [
            x for x in self.leaves if is_subclass_array(x) or not (is_numeric(x) or type(x) is Spec)
        ]
        return [*opaque, *pytree.classes_and_statics(self.structure)]

    def reachable(self, function: Callable[..., object], with_contents: bool = False) -> Reachable:
        return Reachable(function, self.roots(), with_contents)

    def writes(self) -> dict[int, Value]:
        """The final value of each argument that was written to."""
        return {
            position: cell.read(layout)
            for position, (cell, layout, _) in self.admitted.items()
            if cell.writes and layout.writeable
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
        if open_body.get() is not None:
            raise not_staged("it is the first to write to arguments that overlap")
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
            return (
                b._kind is ARRAY
                and not isinstance(b._cell, PickedCell)
                and layout_of(b).is_nested()
            )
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
            if cell.copies is not None:
                cell.copies.outdate_all_but(cell)
            merged.write(layout, cell.read(layout))
            merged.layout_chose_aliasing |= cell.layout_chose_aliasing
        for member in group:
            member.cell.__dict__ = merged.__dict__  # views made so far hold on to the old cells

    def _pass_on_changes(self, index: int, function: Callable[..., object]) -> None:
        """Do to an argument's containers what the function did to its copies of them."""
        tree, span, copies = self.trees[index], self.spans[index], self._copies[index]
        before = self._inner[span.start : span.stop]
        now, structure = pytree.flatten(copies[-1])
        if structure == tree and all(map(operator.is_, now, before)):
            return
        pristine: list[object] = []
        built(tree, before, pristine)
        twins = dict(zip(map(id, pristine), copies, strict=True))
        changed = [
            original
            for copy, twin, original in zip(copies, pristine, self.containers(index), strict=True)
            if pass_on_changes(
                copy, twin, original, lambda new, old: new is twins.get(id(old), old)
            )
        ]
        is_mapped = not self.mapped.isdisjoint(span)
        is_opaque = any(map(pytree.is_registered, pytree.classes_and_statics(tree)))
        if changed and (
            is_mapped or is_opaque or any(map(self.reachable(function).is_old, changed))
        ):
            raise self._lost_change(changed[0])

    def _refuse_second_routes(self, function: Callable[..., object]) -> None:
        """Refuse an argument that was written through one name and is reachable by another."""
        written = [position for position, entry in self.admitted.items() if entry.cell.writes]
        shared = [
            p for p, a in self.admitted.items() if _version(self.leaves[p]) != a.source_version
        ]
        if written and not shared:
            found = self.reachable(function)
            own = {id(entry.cell) for entry in self.admitted.values()}
            reachable: list[object] = [x for x in found.traced if id(cell_of(x).root) not in own]
            reachable += [array for _, array in found.arrays]
            targets = [self.leaves[p] for p in written]
            shared = [written[n] for n in overlapping_any(targets, reachable)]
        if shared:
            raise SharedWriteError(
                f"{self.leaf_name(shared[0])} was written to, and the function also reaches its "
                f"memory through a closure, global or attribute, which {self.name} keeps apart.",
                "Use the argument alone, or pass a copy.",
            )
