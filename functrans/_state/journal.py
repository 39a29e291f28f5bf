"""The journal of one call: the value that each place had before routed code first wrote to it.

    def step(dt):
        clock.t += dt          # the journal keeps Item(vars(clock), "t"), and 0.0
        history.append(dt)     # and Tail(history, 3)

That is enough to undo the call, and to find what it left behind. Only this thread's writes are
heard of, so no other's are undone. A write to an object that the call itself made is of no
interest, but cannot be told from the rest when it happens. So a record is dropped as soon as
nothing else refers to its object.

What becomes of writes and effects depends on what the call stands for. This class lets them stand,
as a derivative does. ``vmap``, ``jit`` and ``make_fx`` each have a subclass.
"""

import collections
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import is_constant, plain
from functrans._array.overlays import OVERLAYS, Overlay, can_overlay, owner_of
from functrans._core.errors import SharedWriteError, UntracedWriteError
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import NDArray, Value
from functrans._state.places import (
    MISSING,
    Attribute,
    Container,
    Contents,
    Data,
    Elements,
    Item,
    Memory,
    Place,
    Stored,
    Tail,
    attribute_place,
)

if TYPE_CHECKING:
    from functrans._state.effects import Effect

_LARGE_BYTES = 1 << 16  # too much to keep for long, if its array is gone

# How many traces want to hear of reads from a large container, by its id.
HEEDED: collections.Counter[int] = collections.Counter()

current_journal: ContextVar["Journal | None"] = ContextVar("functrans journal", default=None)


class Record:
    """The earlier values of one object's places, by their keys."""

    __slots__ = ("before", "kind", "line", "owner")

    def __init__(self, kind: type[Place[Stored]], owner: object) -> None:
        self.kind, self.owner = kind, owner
        self.before: dict[Hashable, Stored] = {}
        self.line: SourceLine | None = None  # of the first write, where that may need telling

    def places(self) -> Iterator[tuple[Place[Stored], Stored]]:
        return ((self.kind(self.owner, key), value) for key, value in self.before.items())

    def is_changed(self) -> bool:
        overlay = OVERLAYS.get(id(self.owner))
        is_overlaid = overlay is not None and overlay.is_written
        return is_overlaid or not all(place.holds(value) for place, value in self.places())


def _references(record: Record) -> int:
    return sys.getrefcount(record.owner)


_UNSHARED = _references(Record(Item, {}))  # what that count comes to varies with the interpreter


class Stages(Protocol):
    """What the router needs of whoever makes ops of Python's own branches and loops."""

    def code_for(self, function: types.FunctionType) -> types.CodeType | None:
        """The staged form of its code, which may be that code itself."""

    def list_made(self, items: list[Stored], origin: Hashable) -> object:
        """What to use for a new list, which a loop may go on to fill."""

    def note_made(self, generator: object) -> None:
        """Hear of a new generator."""

    def site_of_vmap(self, function: object) -> tuple[Hashable, int]:
        """What names a call of ``vmap`` in every trace, if that is staged, and its failures."""

    def carries(self, generator: object) -> bool:
        """Whether the state of a generator has become a traced array."""

    def draw(
        self, generator: Any, name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Value | None:
        """A draw that is an op. None, if it is to be made in the ordinary way."""

    def item_at(self, items: object, index: object) -> object:
        """An item of a list, a dict or a pandas object, by an index that a body cannot decide."""

    def hear_store(self, target: list[Stored], item: object) -> None:
        """A list is about to get an item at such an index. This raises, to begin again."""


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


class Journal:
    """Used as a context manager, it hears of this thread's writes."""

    repeats = False  # whether the call stands for many: one for each example, or every later one

    def __init__(self) -> None:
        self.parent = parent = current_journal.get()
        self.packages: set[str] = parent.packages if parent else set()  # those being followed
        self.is_watched: bool = self.repeats or (parent is not None and parent.is_watched)
        self.stager: Stages | None = parent.stager if parent else None
        self.callees: dict[object, Callable[..., object]] = {}  # the router's cache
        self.searches: dict[str, int] = {}  # the router's, for traced values in a package's calls
        self.walked: dict[int, object] = {}  # all that these can reach is recorded
        self.function: object = None
        self.stored: tuple[set[str], dict[int, str], object] | None = None  # see `stale_caches`
        self.arguments: Sequence[object] = ()  # the leaves that the transform was given
        self.passed: Sequence[object] = ()  # and what the function got for each
        self.overlays: list[weakref.ref[Overlay]] = []
        # By an object's id. Any later object with the same id is new, so these need no upkeep.
        self.covered: set[int] = set()  # it is new, or all of its contents are recorded
        self.names: dict[int, set[str] | _Everything] = {}  # its attributes that are recorded
        self._wholes: dict[int, Record] = {}
        self._parts: dict[int, Record] = {}
        self._attributes: dict[int, Record] = {}
        self._room = 16  # for records, before the next pruning

    def __enter__(self) -> Self:
        current_journal.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current_journal.set(self.parent)

    # What routed code tells it, just before each write.

    def note_new(self, made: object) -> None:
        self.covered.add(id(made))
        self.names[id(made)] = _Everything()

    def note_attribute(self, owner: object, name: str) -> None:
        names = self.names.setdefault(id(owner), set())
        if isinstance(names, set) and name not in names:
            names.add(name)
            self.note(attribute_place(owner, name))

    def note_item(self, owner: dict[Stored, Stored], key: Hashable) -> None:
        if (record := self._parts.get(id(owner))) is None:
            if id(owner) in self.covered:
                return
            record = self._record(self._parts, Item, owner)
        if key not in record.before:
            record.before[key] = dict.get(owner, key, MISSING)

    def note_append(self, owner: list[Stored]) -> None:
        if id(owner) not in self._parts and id(owner) not in self.covered:
            self._record(self._parts, Tail, owner).before[len(owner)] = ()

    def note_contents(self, owner: Container) -> None:
        if id(owner) not in self.covered:
            self.note(Contents(owner))

    def note_memory(self, array: NDArray) -> None:
        owner = array if array.base is None else owner_of(array)
        if id(owner) not in self.covered:
            if owner.nbytes > _LARGE_BYTES:
                self.prune()
            self.note(Elements(owner) if owner.dtype == object else Memory(owner))

    def note(self, place: Place[Stored], before: Callable[[], Stored] | None = None) -> None:
        kind, owner = type(place), place.owner
        is_part = kind in (Item, Tail)
        table = self._attributes if kind is Attribute else self._parts if is_part else self._wholes
        if is_part and id(owner) in self._wholes:
            return
        record = table.get(id(owner)) or self._record(table, kind, owner)
        if place.key not in record.before and not (kind is Tail and record.before):
            record.before[place.key] = (before or place.get)()
        if table is self._wholes:
            self.covered.add(id(owner))

    def _record(self, table: dict[int, Record], kind: type[Place[Stored]], owner: object) -> Record:
        self._room -= 1
        if self._room < 0:
            self.prune()
        record = table[id(owner)] = Record(kind, owner)
        record.line = user_line() if self.is_watched else None
        return record

    # What else it hears of. A call that stands for just one passes these on.

    def hear_effect(self, effect: "Effect") -> None:
        if self.parent is None:
            effect.perform()
        else:
            self.parent.hear_effect(effect)

    def hear_contact(self, what: str, is_output: bool) -> None:
        """The function is about to do something that no trace can repeat, such as open a file."""
        if self.parent is not None:
            self.parent.hear_contact(what, is_output)

    def hear_loop(self, reason: str) -> None:
        """A ``vmap`` is about to loop over its examples."""
        if self.parent is not None:
            self.parent.hear_loop(reason)

    def hear_code(self, code: types.CodeType, namespace: dict[str, Stored], routed: bool) -> None:
        """This code is about to run, with these globals."""
        if self.parent is not None:
            self.parent.hear_code(code, namespace, routed)

    def hear_read(self, name: str, root: object) -> None:
        """What the function does hangs on this object, which no name may lead to."""
        if self.parent is not None:
            self.parent.hear_read(name, root)

    def hear_attribute(self, name: str) -> None:
        """An attribute is being read by a name that was computed."""
        if self.parent is not None:
            self.parent.hear_attribute(name)

    def hear_item(self, container: object, key: object) -> None:
        """One of the ``HEEDED`` containers is being subscripted."""
        if self.parent is not None:
            self.parent.hear_item(container, key)

    def hear_iteration(self, iterator: object) -> None:
        """Inside a body, this is about to be iterated over."""
        if self.parent is not None:
            self.parent.hear_iteration(iterator)

    def hear_overlay(self) -> None:
        """A plain array is about to get an overlay."""
        if self.parent is not None:
            self.parent.hear_overlay()

    def hear_of_unrouted_code(self) -> None:
        """Code of the user's may run unheard: as it is, in another thread, or after the call."""
        if self.parent is not None:
            self.parent.hear_of_unrouted_code()

    def hear_opaque_call(self, function: object, receiver: object, args: Sequence[object]) -> None:
        """Code that is not routed is about to get these objects. A known library's is None."""
        if self.parent is not None:
            self.parent.hear_opaque_call(function, receiver, args)

    def hear_lasting_write(self, owner: object) -> None:
        """A library's object is about to be changed, in a way that cannot be undone."""
        if self.parent is not None:
            self.parent.hear_lasting_write(owner)

    def are_identical(self, a: object, b: object) -> bool:
        """Whether two arrays would be one, had the function been called plainly."""
        a, b = self.source_of(a), self.source_of(b)
        return a is b or (self.parent is not None and self.parent.are_identical(a, b))

    def source_of(self, x: object) -> object:
        """The argument for which an Array stands, if a copy of it would mean something else."""
        return x

    # What becomes of the records.

    def earlier(self, place: Place[Stored]) -> Stored:
        """What a place held when this call began. Calls inside it may be under way."""
        value, journal = place.get(), current_journal.get()
        while journal is not None and journal is not self.parent:
            for table in (journal._wholes, journal._parts, journal._attributes):
                record = table.get(id(place.owner))
                if record is not None and record.kind is type(place):
                    value = record.before.get(place.key, value)
                elif record is not None and (record.kind, type(place)) == (Tail, Contents):
                    value = value[: next(iter(record.before))]
            journal = journal.parent
        return value

    def records(self) -> list[Record]:
        """In the order in which to undo them: a whole was recorded after any of its parts."""
        return [*self._wholes.values(), *self._parts.values(), *self._attributes.values()]

    def prune(self) -> None:
        """Forget the objects that nothing else refers to."""
        for key in self._wholes.keys() & self._parts.keys():
            self._fold(self._wholes[key], self._parts.pop(key))
        while gone := [x for x in self.records() if _references(x) <= _UNSHARED]:
            self.covered.update(id(record.owner) for record in gone)
            self.forget(gone)
            del gone  # which may free what other records are of
        self._room = 16 + len(self._wholes) + len(self._parts) + len(self._attributes)

    @staticmethod
    def _fold(whole: Record, part: Record) -> None:
        """Make a container's record tell of the time before its parts were written."""
        draft: Container = {} if part.kind is Item else []
        Contents(draft).set(whole.before[None])
        for key, value in part.before.items():
            part.kind(draft, key).set(value)
        whole.before[None] = Contents(draft).get()

    def forget(self, records: Sequence[Record]) -> None:
        for record in records:
            for table in (self._wholes, self._parts, self._attributes):
                if table.get(id(record.owner)) is record:
                    del table[id(record.owner)]

    def live_overlays(self) -> list[Overlay]:
        found = {id(x): x for link in self.overlays if (x := link()) and x.owner is not None}
        return list(found.values())

    def undo(self, records: Sequence[Record] | None = None) -> None:
        """Put back what these records are of, or else everything."""
        if records is None:
            records = self.records()
            for overlay in self.live_overlays():
                overlay.remove()
        for record in records:
            for place, before in record.places():
                if not place.holds(before):
                    place.set(before)
        self.forget(records)

    def hand_over(self) -> None:
        """Make its writes those of the enclosing call."""
        if (parent := self.parent) is None:
            return
        parent.overlays += self.overlays
        for record in reversed(self.records()):
            if (
                record.kind is Item
                or record.kind is Attribute
                or id(record.owner) not in parent.covered
            ):
                for place, before in record.places():
                    parent.note(place, lambda before=before: before)  # type: ignore[misc]


def _note_overlay(overlay: Overlay) -> None:
    journal = current_journal.get()
    if journal is not None and len(journal.overlays) % 1024 == 1023:
        journal.overlays = [link for link in journal.overlays if link()]
    if journal is not None:
        if not journal.overlays:
            journal.hear_overlay()
        journal.overlays.append(weakref.ref(overlay))


def _before_overlay_is_written(overlay: Overlay) -> None:
    journal, owner = current_journal.get(), overlay.owner
    if journal is None or owner is None:
        return
    if not Memory(owner).holds(cast(NDArray, overlay.cell.value)):  # compiled code wrote to it
        overlay.reload(_values_of(owner))
    journal.note_memory(owner)
    _note_overlay(overlay)
    while journal is not None:
        given = zip(journal.arguments, journal.passed, strict=False)
        if any(type(x) is np.ndarray and x is not y and owner_of(x) is owner for x, y in given):
            raise SharedWriteError(
                "an argument's memory was written to through a closure, global or attribute, "
                "which the transform keeps apart from the argument.",
                "Use the argument alone, or pass a copy.",
            )
        journal = journal.parent


def overlay_for(array: NDArray) -> Overlay | None:
    """The overlay of an array's memory, which is made if need be. None if it can have none."""
    owner = owner_of(array)
    if (overlay := OVERLAYS.get(id(owner))) is None and can_overlay(owner):
        overlay = new_overlay(owner, _values_of(owner))
    return overlay


def new_overlay(owner: NDArray, value: Value) -> Overlay:
    _note_overlay(overlay := Overlay(owner, value, _before_overlay_is_written))
    return overlay


def _values_of(owner: NDArray) -> NDArray:
    return plain(owner.view(np.ndarray)).copy(order="K")


def as_target(array: NDArray, *sources: object) -> NDArray | Array:
    """What to write to in place of a plain array, given all that decides what is written."""
    is_traced = array.dtype.kind != "O" and not is_constant(sources)
    if array.flags.writeable and (is_traced or (OVERLAYS and id(owner_of(array)) in OVERLAYS)):
        if (overlay := overlay_for(array)) is None:
            raise UntracedWriteError(
                f"a traced value was written to an array of {array.dtype} whose memory is no "
                "ordinary array of numbers, such as a file's or a record's.",
                "Write to a copy of it, made with np.array(x, float).",
            )
        return overlay.view(array)
    if (journal := current_journal.get()) is not None:
        journal.note_memory(array)
    return array


def assign(place: Place[Stored], value: Stored) -> None:
    """Write to a place as routed code would."""
    if type(place) is Memory:
        as_target(place.owner, value)[...] = value
        return
    if type(place) is Data:
        place.set(value)
        return
    if type(place) is Tail:
        place = Tail(place.owner, len(place.owner))
    if (journal := current_journal.get()) is not None:
        journal.note(place)
    place.set(value)
