"""Traces one call for ``jit``: its array work, and all else that later calls must repeat.

A write to an object that outlives the call is undone, and kept as a change to make on every call,
whose new value is a hidden result. If the function also reads that place, as in ``self.t += dt``,
it is traced once more with the place *lifted*: its value is then a hidden argument. Effects such
as ``print`` wait, and are repeated with hidden results too.
"""

import contextlib
import os
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from functrans._array.array import Array, is_traced
from functrans._array.overlays import OVERLAYS, owner_of, with_stand_ins
from functrans._compile.aftermath import Aftermath, Change, subjects_of
from functrans._compile.signature import unpacked_in
from functrans._compile.trace_level import CannotCompile, TraceLevel
from functrans._core import pytree
from functrans._core.dispatch import Aliasing, Level
from functrans._ir.program import Program
from functrans._ops.pointwise import POINTWISE
from functrans._routing.router import call_now
from functrans._staging.lists import with_open_sizes
from functrans._staging.stager import Memo, Stager
from functrans._state.effects import Effect
from functrans._state.frugal import FrugalReachable
from functrans._state.guards import Guards
from functrans._state.journal import HEEDED, Record, assign, current_journal
from functrans._state.names import catches_warnings
from functrans._state.objects import may_hold_traced
from functrans._state.places import Contents, Data, Elements, Memory, Place, Stored, Stream, Tail
from functrans._transforms.boundary import Boundary
from functrans._transforms.capture import Captured, capture, is_input
from functrans._transforms.randomness import DrawWatch
from functrans._transforms.repeating import RepeatingJournal, as_seen_by
from functrans._transforms.settling import objects_among
from functrans._transforms.sized import Symbols

STATE = "<state>"  # the keyword of the hidden arguments
MAX_LIFTED = 1000  # leaves in one place


class TraceJournal(RepeatingJournal):
    reachable: FrugalReachable

    def __init__(
        self, reachable: FrugalReachable, level: TraceLevel, lifted: Sequence[Place[Stored]]
    ) -> None:
        super().__init__(reachable)
        self._level, self._lifted = level, {place.identity for place in lifted}
        self.draws = DrawWatch(
            reachable, lambda name: level.let_go(f"it draws from {name}, unseen")
        )
        self.identities: list[tuple[object, object, bool]] = []  # an int is an argument's position
        self._error_settings = np.geterr()
        self._data = {id(place.owner) for place in lifted if type(place) is Data}
        self._heeded: set[int] = set()
        reachable.earlier = self.earlier
        self.changes: list[Change] = []
        self.aftermath: Aftermath | None = None

    def hear_effect(self, effect: Effect) -> None:
        level = self._level
        if not self.can_wait(effect):
            level.let_go("it writes to a file, or puts out an object")
        if level.reason is None:
            level.effects.append(as_seen_by(level, effect))
        else:
            level.hand_on(effect)

    def hear_contact(self, what: str, is_output: bool) -> None:
        super().hear_contact(what, is_output)
        self._level.let_go(f"it {what}", is_harmless=not is_output)

    def hear_loop(self, reason: str) -> None:
        self._level.let_go(f"vmap has to loop over its examples: {reason}", is_harmless=True)

    def hear_code(self, code: types.CodeType, namespace: dict[str, Stored], routed: bool) -> None:
        self.reachable.add_code(code, namespace)
        if catches_warnings(code):
            self._level.let_go("it catches warnings, and compiled code gives none", True)
        if not routed and namespace is not vars(os):
            self.hear_of_unrouted_code()
        self.refuse_unguardable()

    def hear_read(self, name: str, root: object) -> None:
        self.reachable.add(name, root)

    def hear_attribute(self, name: str) -> None:
        self.reachable.add_attribute(name)
        self.refuse_unguardable()

    def hear_item(self, container: object, key: object) -> None:
        if id(container) in self.reachable.tables:
            self.reachable.add_item(container, key)
            self.refuse_unguardable()

    def hear_of_unrouted_code(self) -> None:
        self.reachable.expect_no_telling()
        self.refuse_unguardable()

    def hear_opaque_call(self, function: object, receiver: object, args: Sequence[object]) -> None:
        for given in (receiver, *args):
            self.reachable.add_whole(given)
            if (
                self._data
                and type(given) is not Array
                and self.reachable.is_old(given)
                and may_hold_traced([given])
            ):
                self.hear_of_unrouted_code()
        super().hear_opaque_call(function, receiver, args)

    def refuse_unguardable(self) -> None:
        if not self._data <= self.reachable.data.keys():
            raise CannotCompile("code that is not routed may read a hidden argument")
        if self.reachable.data.keys() - self._data:  # it was found too late to be one
            self.hear_of_unrouted_code()
        self.heed(self.reachable.tables.keys())
        self.draws.watch(self.reachable.generators)
        if self.reachable.iterators:
            self._level.let_go(f"it can advance {self.reachable.iterators[0]}")
        if self.reachable.is_too_large:
            self._level.let_go("it reaches more of a library's objects than can be guarded")

    def heed(self, tables: Collection[int]) -> None:
        """Hear of reads from these containers, and no others."""
        HEEDED.update(set(tables) - self._heeded)
        HEEDED.subtract(self._heeded - set(tables))
        for key in self._heeded - set(tables):
            if HEEDED[key] <= 0:
                del HEEDED[key]
        self._heeded = set(tables)

    def are_identical(self, a: object, b: object) -> bool:
        answer = super().are_identical(a, b)
        a, b = (next((p for p, y in enumerate(self.passed) if y is x), x) for x in (a, b))
        if int in (type(a), type(b)) and Array not in (type(a), type(b)):
            self.identities.append((a, b, answer))
        return answer

    def close(self, box: list[object], boundary: Boundary | None, level: Level | None) -> Any:
        assert boundary is not None
        self._level.stager.finish()
        box[0] = with_open_sizes(box[0])
        self.draws.check()
        if np.geterr() != self._error_settings:
            self._level.let_go("it changes how NumPy treats floating-point errors")
        self.refuse_unguardable()
        leaves, structure = self.take_result(box)
        self.prune()
        reachable, subjects = self.reachable, subjects_of(boundary.given)
        reachable.seen.update((id(x), x) for x in subjects)
        self._take([x for x in self.records() if reachable.is_old(x.owner)], set(map(id, subjects)))
        privacy = self.forget_new_objects(
            [leaves, self.changes, self._level.effects, *boundary.copies]
        )
        if doubtful := [x for x in self.records() if x.is_changed()]:
            self._level.let_go(f"it changes {self.name_of(doubtful[0])}, which no name leads to")
            reachable.seen.update((id(x.owner), x.owner) for x in doubtful)
            self._take(doubtful, ())
        self.forget(self.records())
        self._take_unseen_changes()
        objects = objects_among(leaves)
        if (
            self.changes
            or self._level.effects
            or any(map(privacy.is_private, objects))
            or may_hold_traced(objects)
        ):
            self.aftermath = Aftermath(
                objects, self.changes, self._level, boundary, privacy, reachable.is_old
            )
        self.remove_overlays()
        out = structure.unflatten(leaves)
        return out if self.aftermath is None else (out, self.aftermath.take_arrays())

    def _take(self, records: list[Record], subjects: Sequence[int] | set[int]) -> None:
        """Undo some writes, and keep them as changes for each call to make."""
        for record in records:
            overlay = OVERLAYS.get(id(record.owner))
            is_overlaid = overlay is not None and overlay.is_written
            for place, before in record.places():
                is_lifted = place.identity in self._lifted
                is_known = is_lifted or self.reachable.guards(place) or id(place.owner) in subjects
                if record.kind is Stream or (
                    not is_lifted and not is_overlaid and is_known and place.holds(before)
                ):
                    continue
                if record.kind in (Contents, Elements, Memory) and not is_known:
                    self._level.let_go(f"it changes {self.name_of(record)} in place")
                after = overlay.whole.copy() if overlay and is_overlaid else place.get()
                self.changes.append(Change(place, after))
        self.undo([record for record in records if record.kind is not Stream])
        self.forget(records)

    def _take_unseen_changes(self) -> None:
        """These are another thread's, or a library's, and are not ours to undo."""
        self.reachable.accept_filled_caches()
        broken = Guards(self.reachable).broken()
        if changed := [binding.name for binding in broken] + self.reachable.grown_logs():
            self._level.let_go(f"{changed[0]} changes while it runs, in code that is not routed")
        for binding in broken:
            if type(binding.place) is not Memory and may_hold_traced(
                [value := binding.place.get()]
            ):
                self.changes.append(Change(binding.place, value))


class _Entry:
    """The function, with its hidden arguments put in their places first."""

    def __init__(self, function: Callable[..., object], lifted: Sequence[Place[Stored]]) -> None:
        self.__wrapped__, self._lifted = function, lifted

    def __call__(self, /, *args: object, **kwargs: Any) -> object:
        for place, value in zip(self._lifted, kwargs.pop(STATE, ()), strict=True):
            assign(place, value)
        journal = current_journal.get()
        assert type(journal) is TraceJournal
        journal.refuse_unguardable()
        return call_now(self.__wrapped__, *args, **kwargs)


def hidden_arguments(lifted: Sequence[Place[Stored]]) -> dict[str, list[Stored]]:
    return {STATE: [x.owner if type(x) is Memory else x.get() for x in lifted]} if lifted else {}


def _copies_of(lifted: Sequence[Place[Stored]]) -> dict[str, list[Stored]]:
    """The hidden arguments for a trace, which is about to put an overlay on any such memory."""
    return {STATE: [place.get() for place in lifted]} if lifted else {}


class Trace:
    """One trace. If ``run`` raises, the rest says what had happened by then."""

    captured: Captured

    def __init__(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        lifted: Sequence[Place[Stored]],
        max_nodes: int,
        may_run: bool,
        is_frugal: bool,
        memo: Memo,
        symbols: Symbols | None = None,
    ) -> None:
        """If it ``is_frugal``, large captured arrays are lifted as well."""
        self._function, self._symbols = function, symbols
        self.boundary = Boundary("jit", args, {**kwargs, **_copies_of(lifted)}, aliased=True)
        self.reachable = FrugalReachable(function, self.boundary.roots(), lifted, is_frugal)
        self.data = [Data(array) for _, array in self.reachable.data.values()]
        self.lifted = lifted = [*lifted, *self.data]
        if self.data:
            self.boundary = Boundary("jit", args, {**kwargs, **_copies_of(lifted)}, aliased=True)
        may_run = may_run and not self.data  # so that it can still be traced in the ordinary way
        # If the function reaches an unpacked instance by another way too, no copy will do for it.
        self.reached_otherwise = dict(self.reachable.seen) if unpacked_in(args) else {}
        self.reachable.seen.update((id(x.owner), x.owner) for x in lifted)
        self.level = TraceLevel(max_nodes, self.reachable, may_run)
        self.journal = TraceJournal(self.reachable, self.level, lifted)
        self.stager = self.journal.stager = self.level.stager = Stager(
            memo, self.level, self.reachable
        )

    def run(self) -> Self:
        with (
            self.journal.draws.watching(),
            with_stand_ins() if self.data else contextlib.nullcontext(),
        ):
            entry = _Entry(self._function, self.lifted)
            try:
                self.captured = capture(
                    entry, self.boundary, self.level, self.journal, symbols=self._symbols
                )
            finally:
                self.journal.heed(())
                self.reachable.earlier = lambda place: place.get()
        if self.data and _has_costly_constants(
            self.captured.program, len(self.data), len(self.captured.draws)
        ):
            raise CannotCompile("comparing the data costs less than redoing the work on it")
        return self

    @property
    def has_outer_values(self) -> bool:
        return self.level.holds_outer_values or any(map(is_traced, self.reachable.traced))

    @property
    def error_may_matter(self) -> bool:
        """Whether an error from a compiled program could mean something other than in Python."""
        names_no_example = self.stager.has_batches and not self.stager.has_staged
        return self.reachable.has_handlers or bool(self.level.effects) or names_no_example

    def places_to_lift(self) -> list[Place[Stored]]:
        """The places that it changes, and whose values it took for constant."""
        changed = [x.place for x in self.journal.changes if type(x.place) is not Tail]
        places = [x for x in changed if self.reachable.guards(x) and _holds_inputs(x)]
        # An array that is passed by way of its place needs no lifting of its own.
        passed = pytree.leaves([x.get() for x in places if type(x) is not Memory])
        owners = {id(owner_of(x)) for x in passed if type(x) is np.ndarray}
        return [x for x in places if id(x.owner) not in owners]


def _has_costly_constants(program: Program, data_count: int, draw_count: int) -> bool:
    """Whether work on captured data alone, such as a factorisation, is more than a pass over it."""
    end = len(program.inputs) - draw_count
    fixed = set(program.inputs[end - data_count : end])
    for node in program.nodes:
        if fixed.issuperset(node.variables):
            op = node.op
            only_moves = op.aliasing is not Aliasing.FRESH or op.moves_elements or op.first_index
            if not (op in POINTWISE or only_moves or op.combines):
                return True
            fixed.update(node.results)
    return False


def _holds_inputs(place: Place[Stored]) -> bool:
    leaves = [place.owner] if type(place) is Memory else pytree.leaves(place.get())
    return len(leaves) <= MAX_LIFTED and any(map(is_input, leaves))
