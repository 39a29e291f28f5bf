"""A branch or a loop in the source, and the variables of the frame that is running it."""

import os
import types
from collections.abc import Sequence
from typing import NamedTuple

from functrans._staging.slots import PlaceSlot, Variables
from functrans._state.places import Attribute, Item, Place, Stored

JUMP, RESULT = "<jump>", "<result>"  # variables that stand for `break`, `continue` and `return`
GOES_ON, CONTINUES, BREAKS, RETURNS, RAN_OUT = range(5)  # what the first of them can hold


class Site(NamedTuple):
    """Rewritten code holds this as a plain tuple.

    Its names are those that the statement assigns.
    """

    kind: str
    filename: str
    line: int
    column: int
    assigned: tuple[str, ...] = ()
    read_unchanged: tuple[str, ...] = ()
    read_later: tuple[str, ...] = ()
    may_be_unbound: tuple[str, ...] = ()
    may_lack: tuple[str, ...] = ()
    jumps: tuple[int, ...] = ()
    has_pure_test: bool = False

    def __str__(self) -> str:
        return f"{self.kind} at {os.path.basename(self.filename)}:{self.line}"


class Frame:
    """A running function's variables, by way of a closure over all of them."""

    def __init__(self, *closures: types.FunctionType) -> None:
        self._closures = closures
        self._own: dict[str, PlaceSlot] = {}

    def add(self, name: str, value: object, is_read_unchanged: bool = True) -> Place[Stored]:
        """A variable for what an expression gives."""
        place = Attribute(types.CellType(value), "cell_contents")
        self._own[name] = PlaceSlot(place, name, is_read_unchanged=is_read_unchanged)
        return place

    def place_of(self, name: str) -> Place[Stored]:
        closure = self._closures[0]
        if name in self._own:
            return self._own[name].place
        if name not in closure.__code__.co_freevars:
            return Item(closure.__globals__, name)
        cells = closure.__closure__ or ()
        return Attribute(cells[closure.__code__.co_freevars.index(name)], "cell_contents")

    def variables(self, site: Site) -> Variables:
        slots = list(self._own.values())
        slots += [
            PlaceSlot(
                self.place_of(name),
                name,
                name in site.read_later,
                name in site.read_unchanged,
                name in site.may_lack,
                name not in site.may_be_unbound,
            )
            for name in site.assigned
        ]
        return {slot.key: slot for slot in slots}

    def roots(self) -> Sequence[object]:
        closure = self._closures[0]
        named = (closure.__globals__.get(name) for name in closure.__code__.co_names)
        return [*self._closures, *named]
