"""One trace of a body. All that it changes is noted and then taken back.

    body = Body(...)        # from here on, ops go to its level and writes to its journal
    ...                     # the user's code, in whatever frame
    body.close()            # `body.changes` says what it left in which slots

Whatever it does that no op can carry, such as opening a file, raises ``NotStaged`` before it
happens.
"""

import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NoReturn, cast

from functrans._array.kinds import ARRAY
from functrans._array.operands import plain
from functrans._array.overlays import OVERLAYS, Overlay
from functrans._core.errors import not_staged
from functrans._core.spec import NDArray
from functrans._staging.forms import Dissection, Form, Number
from functrans._staging.levels import BodyLevel
from functrans._staging.slots import CellSlot, PlaceSlot, Slot, Variables, is_simple
from functrans._staging.stager import Stager
from functrans._state.effects import Effect
from functrans._state.hidden import is_iterator
from functrans._state.journal import Journal, Record, overlay_for
from functrans._state.objects import Privacy, leads_to
from functrans._state.places import (
    GENERATORS,
    GLOBAL_GENERATOR,
    MISSING,
    Attribute,
    Contents,
    Item,
    Memory,
    Place,
    Position,
    Stored,
    Stream,
    Tail,
    same,
)


def _refuse(what: str) -> NoReturn:
    raise not_staged(f"it {what}")


class BodyJournal(Journal):
    """``roots`` lead to all that was there before the body began."""

    repeats = True

    def __init__(self, stager: Stager | None, roots: Sequence[object], is_muted: bool) -> None:
        super().__init__()
        self.stager = self._stager = stager
        self._roots, self._is_muted = roots, is_muted
        if self.parent is not None and (self.parent.stager is None) == (stager is None):
            self.callees = self.parent.callees if self.parent.is_watched else {}

    def hear_effect(self, effect: Effect) -> None:
        if not (self._is_muted or (self._stager and self._stager.log_effect(effect))):
            _refuse(f"calls {getattr(effect.function, '__name__', 'a function').strip('_')}")

    def hear_contact(self, what: str, is_output: bool) -> None:
        _refuse(what)

    def hear_loop(self, reason: str) -> None:
        _refuse("holds a vmap that loops over its examples")

    def hear_lasting_write(self, owner: object) -> None:
        _refuse(f"changes a {type(owner).__name__}")

    def hear_iteration(self, iterator: object) -> None:
        if is_iterator(iterator) and leads_to(self._roots, iterator):
            _refuse("advances an iterator")
        super().hear_iteration(iterator)

    def hear_opaque_call(self, function: object, receiver: object, args: Sequence[object]) -> None:
        module = str(getattr(type(receiver), "__module__", "")).partition(".")[0]
        if function is not None or module in ("threading", "concurrent", "multiprocessing"):
            _refuse(f"calls {getattr(function, '__name__', module)}, which is not routed")
        for x in (GLOBAL_GENERATOR, receiver, *args):
            self.hear_iteration(x)
            if issubclass(type(x), GENERATORS):
                self.note(Stream(x))
        super().hear_opaque_call(function, receiver, args)


def _items_of(record: Record) -> Iterator[tuple[Place[Stored], Stored]]:
    """Its places and their earlier values. A container that kept its keys counts item by item."""
    for place, before in record.places():
        owner = place.owner
        if type(place) is Contents and isinstance(owner, list) and len(before) == len(owner):
            yield from ((Position(owner, n), item) for n, item in enumerate(before))
        elif (
            type(place) is Contents
            and isinstance(owner, dict)
            and same(before[: len(before) // 2], tuple(owner))
        ):
            yield from zip((Item(owner, key) for key in owner), before[len(owner) :], strict=True)
        else:
            yield place, before


def _overlay_of(place: Place[Stored]) -> Overlay | None:
    overlay = OVERLAYS.get(id(place.owner)) if type(place) is Memory else None
    return overlay if overlay is not None and overlay.in_force else None


class Body:
    def __init__(
        self,
        level: BodyLevel,
        stager: Stager | None,
        roots: Sequence[object],
        variables: Variables = types.MappingProxyType({}),
    ) -> None:
        self.level, self._variables, self._stager = level, variables, stager
        self.journal = BodyJournal(stager, roots, level.is_muted)
        self.changes: dict[Hashable, tuple[Slot, Form]] = {}
        level.__enter__()
        self.journal.__enter__()
        for slot in variables.values():
            self.journal.note(slot.place)
            if not slot.is_read_unchanged:  # so that to give it the same value again shows
                slot.place.set(MISSING)

    def abandon(self) -> None:
        if self.level.alive:
            self._take_back(self.journal.records())

    def close(self) -> None:
        try:
            if self.level.hidden_refusal is not None:
                raise self.level.hidden_refusal
            self._log_appends()
            outer = self._note_changes()
        except BaseException:
            self.abandon()
            raise
        self._take_back(outer)

    def forms_left_in(self, slots: Mapping[Hashable, Slot]) -> dict[Hashable, Form]:
        """Once it is closed. A slot that it left alone may hold an array that it wrote to."""
        forms = {key: form for key, (_, form) in self.changes.items()}
        writes = [(x, form) for x, form in self.changes.values() if type(x) is CellSlot]
        others = {key: x for key, x in slots.items() if key not in forms}
        if not writes or all(type(x) is CellSlot for x in others.values()):
            return forms | {key: x.form() for key, x in others.items()}
        again = Body(self.level, self._stager, ())
        try:
            for slot, form in writes:
                slot.put_back(cast(Number, form))
            return forms | {key: x.form() for key, x in others.items()}
        finally:
            again.abandon()

    def _log_appends(self) -> None:
        """What is appended to a list that outlives the call is put off, as an effect is."""
        for record in self.journal.records():
            owner = cast(list[Stored], record.owner)
            if record.kind is Tail and self._stager and self._stager.may_log_to(owner):
                for place, _ in record.places():
                    items = place.get()
                    place.set(())
                    if not self.level.is_muted:
                        self._stager.log_appends(owner, items)

    def _is_written(self, place: Place[Stored], before: Stored) -> bool:
        slot = self._variables.get(place.identity)
        is_blanked = slot is not None and not slot.is_read_unchanged
        return place.get() is not MISSING if is_blanked else not place.holds(before)

    def _note_changes(self) -> list[Record]:
        """It gives the records of objects that were there before."""
        self.journal.prune()
        records = self.journal.records()
        changed = [
            (place, before, place.get())
            for record in records
            for place, before in _items_of(record)
            if not _overlay_of(place) and self._is_written(place, before)
        ]
        is_private = self._privacy(records, changed)
        dissection, grown = Dissection(is_private), []
        for place, _, after in changed:
            slot = self._variables.get(place.identity) or PlaceSlot(place)
            if is_private(place.owner) or not slot.is_read_later:
                continue
            if type(place) in (Item, Attribute, Position):
                is_blank = after is MISSING and slot.is_bound_if_read
                self.changes[slot.key] = slot, None if is_blank else dissection.form_of(after)
            elif type(place) is Memory:
                self._note_constants(place.owner, after)
            elif type(place) is Tail and self._stager is not None and not self.level.is_certain:
                grown.append((place.owner, after))
            elif not (type(place) is Stream and self.level.is_certain):
                _refuse(f"changes a {type(place.owner).__name__}")
        if grown and self._stager is not None:
            self._stager.hear_appends(grown)
        for cell, _, layout, writes in list(self.level.touched.values()):
            overlay = OVERLAYS.get(cell.storage)
            is_plain = (
                overlay is not None and overlay.cell is cell and not is_private(overlay.owner)
            )
            if (
                cell.writes != writes
                and not cell.outdated
                and (is_plain or self.level.is_outer(cell))
            ):
                self.changes[id(vars(cell))] = (whole := CellSlot(cell, layout)), whole.form()
        is_kept = self.level.is_certain
        return [x for x in records if not (is_private(x.owner) or (is_kept and x.kind is Stream))]

    def _privacy(
        self, records: list[Record], changed: list[tuple[Place[Stored], Stored, Stored]]
    ) -> Callable[[object], bool]:
        """Which objects the body made: those to which nothing would lead, had it never run."""
        others = [
            x for x in records if (id(x.owner), Attribute, "cell_contents") not in self._variables
        ]
        if not others and all(is_simple(after) for _, _, after in changed):
            return lambda _: False
        for position in range(len(changed)):
            changed[position][0].set(changed[position][1])
        try:
            return Privacy([*others, changed], _is_beyond_doubt).is_private
        finally:
            for position in range(len(changed)):
                changed[position][0].set(changed[position][2])

    def _note_constants(self, array: NDArray, after: NDArray) -> None:
        if (overlay := overlay_for(array)) is None or after.shape != array.shape:
            _refuse("writes to memory that cannot hold traced values")
        slot = CellSlot(overlay.cell, overlay.whole._layout or overlay.cell.layout)
        self.changes[slot.key] = slot, Number(array.shape, slot.cell.dtype, ARRAY, (), plain(after))

    def _take_back(self, records: Iterable[Record]) -> None:
        journal, undone = self.journal, []
        for cell, value, layout, writes in self.level.touched.values():
            cell.replace(value)
            cell.layout, cell.writes = layout, writes + bool(cell.outdated)
            cell.share()
        for record in records:
            overlay = OVERLAYS.get(id(record.owner)) if record.kind is Memory else None
            if overlay is None or not overlay.cell.outdated:  # which it must go on saying
                undone.append(record)
                if overlay is not None:
                    overlay.stand_down()
                    overlay.reload(plain(record.before[None]))
        journal.undo(undone)
        journal.forget([x for x in journal.records() if x.kind is not Memory])
        journal.__exit__()
        journal.hand_over()
        journal.forget(journal.records())
        self.level.__exit__()


def _is_beyond_doubt(x: object) -> bool:
    return isinstance(x, types.ModuleType | type)
