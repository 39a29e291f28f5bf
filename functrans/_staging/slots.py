"""The things that a body can change and an op can carry: variables, items, and arrays' elements."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from functrans._array.array import Array, read
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY
from functrans._array.layout import Layout
from functrans._core.errors import not_staged
from functrans._staging import forms
from functrans._staging.forms import Dissection, Form, Mismatch, Number
from functrans._state.journal import assign, current_journal
from functrans._state.objects import Privacy
from functrans._state.places import ATOMS, MISSING, Place, Position, Stored


class Slot(Protocol):
    @property
    def key(self) -> Hashable: ...

    def form(self) -> Form:
        """What it holds now."""

    def put(self, item: Stored) -> None: ...

    def join(self, a: Form, b: Form) -> Form: ...


class CellSlot(NamedTuple):
    cell: Cell
    layout: Layout

    @property
    def key(self) -> Hashable:
        return id(vars(self.cell))

    def form(self) -> Number:
        return Number(self.layout.shape, self.cell.dtype, ARRAY, (), self.cell.read(self.layout))

    def put(self, item: Stored) -> None:
        self.cell.write(self.layout, read(item))

    def put_back(self, form: Number) -> None:
        assert form.value is not None
        self.cell.write(self.layout, form.value)

    def join(self, a: Form, b: Form) -> Form:
        return Number(self.layout.shape, self.cell.dtype, ARRAY)


class PlaceSlot(NamedTuple):
    """Beyond its place, this is what is known of a variable from the syntax around it."""

    place: Place[Stored]
    name: str = ""
    is_read_later: bool = True
    is_read_unchanged: bool = True  # whether what it holds on the way in may yet be read
    may_lack: bool = False  # whether each read of it checks for a `Maybe`
    is_bound_if_read: bool = False

    @property
    def key(self) -> Hashable:
        return self.place.identity

    def form(self) -> Form:
        held = [self.place.get()]
        if not self.is_read_unchanged or (held[0] is MISSING and self.is_bound_if_read):
            return None
        if is_simple(held[0]):
            return Dissection(lambda _: False).form_of(held[0])
        self.place.set(None)  # so that it does not count among the references
        try:
            privacy = Privacy([held], lambda _: False)
        finally:
            self.place.set(held[0])
        return Dissection(privacy.is_private).form_of(held[0])

    def put(self, item: Stored) -> None:
        if type(self.place) is Position and (journal := current_journal.get()):
            journal.note_contents(self.place.owner)
        if self.name or type(self.place) is Position:
            self.place.set(item)
        else:
            assign(self.place, item)

    def join(self, a: Form, b: Form) -> Form:
        try:
            return forms.join(a, b, self.may_lack)
        except Mismatch as mismatch:
            one, other = map(forms.text_of, mismatch.args)
            name = self.name.strip("<>") or f"the item or attribute {self.place.key!r}"
            raise not_staged(f"{name} may hold {one} or {other}") from None


def is_simple(x: object) -> bool:
    """Whether it makes no difference who else refers to it."""
    if type(x) is tuple:
        return all(map(is_simple, x))
    return type(x) in ATOMS or type(x) is Array or x is MISSING


Variables = Mapping[Hashable, PlaceSlot]
