"""The end of a call that stands for just one, as a derivative's does: its writes stay.

They may have left traced values in objects that outlive the transform. Each is replaced by what it
holds, so that those objects end up as a plain call would have left them.
"""

import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from functrans._array.array import Array, birth_of, read
from functrans._array.overlays import OVERLAYS, overlaid, overlay_under, refuse_poison
from functrans._core import pytree
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import Level, Tensor
from functrans._core.errors import SharedWriteError, UntracedWriteError
from functrans._core.sizes import Size
from functrans._core.spec import Value
from functrans._routing import implicit
from functrans._routing.hooks import call
from functrans._state.journal import Journal, current_journal, new_overlay
from functrans._state.objects import DESCEND, substituted
from functrans._state.places import ATOMS, Memory, Stream
from functrans._transforms.devices import fetched, released
from functrans._transforms.exit import Exit
from functrans._transforms.outcome import Outcome

if TYPE_CHECKING:
    from functrans._transforms.boundary import Boundary

_HOLD_NOTHING = ATOMS | {Array, Size, np.ndarray}


def objects_among(leaves: Collection[object]) -> list[object]:
    """The leaves that may hold traced values, out of sight of a pytree."""
    return [
        x
        for x in leaves
        if type(x) not in _HOLD_NOTHING or (type(x) is np.ndarray and x.dtype.hasobject)
    ]


class CallJournal(Journal):
    """The journal of a transform's call.

    The result comes to ``close`` in a list, which that empties, so that the caller's frame does
    not count among the things that refer to it.
    """

    shared: Collection[int] = ()  # the positions of the arguments that are passed on as they are
    _has_claim = False

    def hear_overlay(self) -> None:
        if self.parent is not None:
            self.parent.hear_overlay()
        elif not self._has_claim:
            self._has_claim = True
            implicit.claim(self)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._has_claim:
            implicit.release(self)

    def source_of(self, x: object) -> object:
        return next((self.arguments[p] for p in self.shared if self.passed[p] is x), x)

    def take_result(self, box: list[object]) -> tuple[list[Any], pytree.TreeDef]:
        leaves, structure = pytree.flatten(box.pop())
        for overlay in self.live_overlays():
            if overlay.is_written and overlay.was_bypassed():
                raise SharedWriteError(
                    "compiled code wrote to an array that held traced values, unaware of them.",
                    "Give that code an array of its own, or wrap it in functrans.custom_op.",
                )
        leaves[:] = map(overlaid, leaves)
        for leaf in leaves if OVERLAYS or self.overlays else ():
            refuse_poison(read(leaf) if type(leaf) is Array and _is_usable(leaf) else leaf)
        return leaves, structure

    def close(self, box: list[object], boundary: "Boundary | None", level: Level | None) -> Any:
        if type(box[0]) is Array and not (OVERLAYS or self.overlays or self.records()):
            return box.pop()
        leaves, structure = self.take_result(box)
        self.prune()
        if boundary is not None and level is not None:
            self._settle_objects(objects_among(leaves), boundary, level)
        if level is not None or self.parent is None:
            self._settle_overlays(level)
        self.hand_over()
        return structure.unflatten(leaves)

    def abandon(self) -> None:
        """End a call that has raised, and is no transform: what it wrote stays, as in Python."""
        if self.parent is not None:
            self.hand_over()
        else:
            self.undo([record for record in self.records() if id(record.owner) in OVERLAYS])
            for overlay in self.live_overlays():
                overlay.remove()

    def _settle_objects(self, results: list[object], boundary: "Boundary", level: Level) -> None:
        changed = [
            place
            for record in self.records()
            if record.kind is not Memory and record.kind is not Stream
            for place, before in record.places()
            if not place.holds(before)
        ]
        if not changed and not results:
            return
        held = (*(place.get() for place in changed), results)
        new = {id(copy): original for copy, original in boundary.stand_ins()}
        arrays: list[Array] = []
        born_here = self.live_overlays()

        def find(x: object) -> object:
            if type(x) is not Array:
                return x if id(x) in new else DESCEND
            if (overlay := overlay_under(x)) is not None and overlay in born_here:
                new[id(x)] = overlay.plain_view(x)
            elif birth_of(x) >= level.number and _is_usable(x):
                arrays.append(x)
            return x

        substituted(held, find)
        values: list[Value] = []
        outcome = Outcome(boundary, arrays, values)
        outcome.writes = {}  # the transform itself sees to those
        leave = Exit((), copy_all=True, is_state=True)
        settled = outcome.finish(boundary.leaves, list(map(level.outside, values)), leave)
        new.update(
            zip(map(id, arrays), settled if self.parent else map(released, settled), strict=True)
        )
        for place, before, after in zip(
            changed, held, substituted(held, lambda x: new.get(id(x), DESCEND)), strict=False
        ):
            if after is not before:
                place.set(after)

    def _settle_overlays(self, level: Level | None) -> None:
        overlays, self.overlays = self.live_overlays(), []
        for overlay in overlays:
            overlay.remove()
            if not overlay.is_written or (owner := overlay.owner) is None:
                continue
            value = fetched(
                read(overlay.whole) if level is None else level.outside(read(overlay.whole))
            )
            if not isinstance(value, Tensor):
                Memory(owner).set(np.asarray(value))
            elif self.parent is not None:
                new_overlay(owner, value).take_over()
            else:
                raise UntracedWriteError(
                    f"a value traced by {value.level.name} was left in a plain array.",
                    "Make or copy that array inside the function that writes to it.",
                )


def _is_usable(array: Array) -> bool:
    """One that a graph's trace left behind stands for no value."""
    value = read(array)
    while isinstance(value, Tensor) and value.level.alive:
        if value.value is None:
            return bool(value.parts() == ())
        value = value.value
    return not isinstance(value, Tensor)


def routed(
    function: Callable[Parameters, Result], packages: Collection[str] = ()
) -> Callable[Parameters, Result]:
    """A function of the user's, for us to call where no ``Boundary`` does."""

    @functools.wraps(function, updated=())
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        outer = current_journal.get()
        with CallJournal() as journal:
            journal.callees = outer.callees if outer else journal.callees
            journal.packages.update(packages)
            try:
                return journal.close([call(function, *args, **kwargs)()], None, None)
            except BaseException:
                journal.abandon()
                raise

    return run
