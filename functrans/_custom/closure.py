"""Rules and kernels may run long after their call, and must not see what has changed since."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from functrans._array.array import layout_of, read
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY
from functrans._core.dispatch import Draw, Level, Tensor
from functrans._core.errors import CapturedStateError, RandomnessError, SharedWriteError
from functrans._core.snapshot import same_bits, snapshot
from functrans._core.spec import NDArray, Value, Values
from functrans._state.journal import current_journal
from functrans._state.places import MISSING, Attribute, Contents, Item, same
from functrans._state.reachable import Binding, Reachable
from functrans._transforms.leaves import kind_of
from functrans._transforms.settling import CallJournal


class Sealed(Level):
    """Surrounds code that may run any number of times, and so must have no effects."""

    repeats_draws = True

    def captured_write(self, cell: Cell) -> NoReturn:
        raise SharedWriteError(
            f"code given to {self.name} wrote to an array that was made outside it.",
            "Return the new value instead.",
        )

    def draw(self, sample: Draw, outer: object) -> NoReturn:
        raise RandomnessError(
            f"{self.name} made a random draw, which its derivative rule would not see.",
            "Draw outside, and pass the numbers in as an argument.",
        )


class _Change(NamedTuple):
    label: str
    identity: object  # a label depends on the route taken, and this is the same by any route
    is_count: bool = False  # an integer went up by one


def _change(label: str, identity: object, then: object, now: object) -> _Change:
    return _Change(label, identity, type(then) is int and type(now) is int and now == then + 1)


class _Moment:
    """Everything that some code can reach, as it is now."""

    def __init__(self, code: Sequence[Any]) -> None:
        found = Reachable(code[0], code)
        self.traced = [(x, read(x)) for x in found.traced if not _has_escaped(read(x))]
        bindings = [x for x in found.bindings if type(x.place) in (Item, Attribute)]
        self._containers = [x for x in found.bindings if type(x.place) is Contents]
        self.identities = {
            *(_last_name(binding) for binding in bindings),
            *(id(x.place.owner) for x in self._containers),
            *(id(x) for _, x in found.arrays),
        }
        # A variable that is first bound after the call had no earlier value to be mistaken for.
        self._bindings = [x for x in bindings if x.value is not MISSING or "." in x.name]
        self.arrays = [(label, x, snapshot(np.asarray(x))) for label, x in found.arrays]

    def changes(self) -> Iterator[_Change]:
        for binding in self._bindings:
            if not same(now := binding.place.get(), binding.value):
                yield _change(binding.name, _last_name(binding), binding.value, now)
        for label, place, items, _ in self._containers:
            if place.holds(items):
                continue
            yield _Change(label, id(place.owner))
            # Each entry counts by itself too, since a rule may write one and read another.
            keys = items[: len(items) // 2] if isinstance(place.owner, dict) else ()
            for key, then in zip(keys, items[len(keys) :], strict=False):
                if not same(now := Item(place.owner, key).get(), then):
                    yield _change(f"{label}[{key!r}]", id(place.owner), then, now)
        for label, array, content in self.arrays:
            if not same_bits(np.asarray(array), content):
                yield _Change(label, id(array))


def _last_name(binding: Binding) -> str:
    return binding.name.rpartition(".")[2]


def _has_escaped(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.level.alive


class Closure:
    """What some functions, and the objects that they will be given, could reach at a call.

    The code may change that state itself. What anything else changes, another call of the same
    function included, is foreign: a later run that can reach it may read the wrong value.
    """

    def __init__(
        self,
        name: str,
        functions: Sequence[object],
        objects: Sequence[object] = (),
        runs_later: bool = True,
    ) -> None:
        self._name, self._objects = name, objects
        if runs_later and (journal := current_journal.get()) is not None:
            journal.hear_of_unrouted_code()
        self._code = [*filter(None, functions), *objects]
        self._call = self._latest = _Moment(self._code)  # the latest is after the code last ran
        self._foreign: set[_Change] = set()
        self._counters: set[str] = set()  # every call raises them, so none is a call's own
        self._left_in_arrays: set[str] = set()  # what a forward pass may hand to its backward one

    def values(self) -> list[Value]:
        return [value for _, value in self._call.traced]

    def arrays(self) -> list[NDArray]:
        return [array for _, array, _ in self._call.arrays]

    def claim_changes(self) -> None:
        """Put what has changed so far down to the code itself."""
        self._claim(set(self._latest.changes()))

    def _claim(self, own: set[_Change], is_forward: bool = True) -> None:
        if not own:
            return
        self._counters |= {change.label for change in own if change.is_count}
        if is_forward:
            arrays = {id(array) for _, array, _ in self._latest.arrays}
            self._left_in_arrays |= {change.label for change in own if change.identity in arrays}
        self._latest = _Moment(self._code)

    def refuse_later_writes(self) -> None:
        """For a kernel, which reads the arrays themselves and not what ``holding`` puts there."""
        for array, then in self._call.traced:
            now = read(array)
            if now is not then and (
                isinstance(now, Tensor) or isinstance(then, Tensor) or not same_bits(now, then)
            ):
                raise self._refusal("a captured array")

    @contextlib.contextmanager
    def watching(
        self,
        function: Callable[..., object],
        follower: Callable[..., Any] | None = None,
        resumes: bool = False,
    ) -> Iterator[None]:
        """Refuse the outcome of a run of ``function`` that may have read something newer.

        What its ``follower`` reaches is judged when that runs, since it may be the follower's own.
        What the run itself changes is taken for a log or scratch space, unless the run ``resumes``
        the work of a forward pass, and so may read an array before it overwrites it.
        """
        if since := set(self._latest.changes()):
            self._latest = _Moment(self._code)
            self._foreign |= {change for change in since if change.label not in self._counters}
        stale = self._reachable(self._foreign, function)
        if follower:
            stale -= self._reachable(stale, follower)
        with CallJournal() as journal:
            try:
                yield
                written = {id(record.owner) for record in journal.records() if record.kind is Item}
                journal.close([None], None, None)
            except BaseException:
                journal.abandon()
                raise
        own = set(self._latest.changes())
        # A log counts as written to even if it held that value already.
        logs = {x.label for x in stale if x.identity in written and not x.label.endswith("]")}
        rewritten = {x.label for x in own} - (self._left_in_arrays if resumes else set()) | logs
        if misread := {change.label for change in stale} - rewritten:
            raise self._refusal(min(misread))
        self._foreign = {change for change in self._foreign if change.label not in rewritten}
        self._claim(own, is_forward=not resumes)

    def _reachable(self, changes: set[_Change], function: Callable[..., object]) -> set[_Change]:
        if not changes:
            return set()
        reached = _Moment([function, *self._objects]).identities
        return {change for change in changes if change.identity in reached}

    def _refusal(self, label: str) -> CapturedStateError:
        return CapturedStateError(
            f"{label} changed between the call of {self._name} and a later run of its rule "
            "or kernel.",
            "Pass it as an argument or a residual, or bind its value now, as in lambda x, k=k: ...",
        )

    @contextlib.contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        """Have the traced arrays hold these values, which have lost the inner levels' wrappers."""
        arrays = [array for array, _ in self._call.traced]
        before = [(x._value, x._cell, x._layout, x._kind) for x in arrays]
        try:
            for array, value in zip(arrays, values, strict=True):
                layout = layout_of(array).addressable() if kind_of(array) is ARRAY else None
                array._kind = kind_of(array)
                array._value, array._cell, array._layout = value, None, layout
            with Sealed(self._name):
                yield
        finally:
            for array, state in zip(arrays, before, strict=True):
                array._value, array._cell, array._layout, array._kind = state
                array._version = -1
