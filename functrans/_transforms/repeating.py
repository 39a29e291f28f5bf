"""Journals of calls that stand for many, so that no write or effect may happen just once."""

import gc
import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from functrans._array.array import Array, read, shown
from functrans._array.overlays import overlaid
from functrans._core import pytree
from functrans._core.dispatch import Level, Tensor
from functrans._core.errors import CapturedStateError
from functrans._core.spec import Value
from functrans._state.effects import Effect
from functrans._state.guards import Guards
from functrans._state.journal import Record
from functrans._state.objects import Privacy
from functrans._state.places import Place, Stored, Stream, Tail
from functrans._state.reachable import Reachable
from functrans._transforms.leaves import kind_of
from functrans._transforms.proxy import ProxyTensor
from functrans._transforms.settling import CallJournal

if TYPE_CHECKING:
    from functrans._transforms.boundary import Boundary


def _outputs() -> tuple[object, ...]:
    return sys.stdout, sys.stderr, warnings.filters


def as_seen_by(
    level: Level, effect: Effect, then: Callable[[Value], Value] = lambda x: x
) -> Effect:
    """An effect whose arrays are copies, without the wrappers of the transforms inside a level."""

    def own(x: object) -> object:
        if type(x := overlaid(x)) is not Array:
            return x.copy() if type(x) is np.ndarray else x
        value: Value | None = read(x)
        while isinstance(value, Tensor) and value.level.number > level.number:
            value = value.shown()
        return repr(x) if value is None else Array(then(value), None, kind_of(x))

    args, kwargs = pytree.map_leaves(own, (effect.args, effect.kwargs))
    return effect._replace(args=args, kwargs=kwargs)


class RepeatingJournal(CallJournal):
    """It must tell the objects that were there before the call from those that the call made."""

    repeats = True

    def __init__(self, reachable: Reachable) -> None:
        super().__init__()
        self.reachable = reachable
        self._outputs, self._print_options = _outputs(), np.get_printoptions()

    def can_wait(self, effect: Effect) -> bool:
        """Not if the function has redirected or restyled output, which it may undo by its end."""
        is_same = all(map(operator.is_, self._outputs, _outputs()))
        return effect.can_wait and is_same and np.get_printoptions() == self._print_options

    def forget_new_objects(self, roots: Sequence[object]) -> Privacy:
        """Keep only the records of objects that something other than these roots leads to."""
        is_old = self.reachable.is_old
        for _ in range(2):
            doubtful = [record for record in self.records() if not is_old(record.owner)]
            privacy = Privacy([*doubtful, *roots], is_old)
            self.forget([record for record in doubtful if privacy.is_private(record.owner)])
            if all(is_old(record.owner) for record in self.records()):
                break
            del privacy, doubtful
            gc.collect()  # it may be only garbage that holds them
        else:
            privacy = Privacy(roots, is_old)
        return privacy

    def lasting_changes(self, roots: Sequence[object]) -> list[Record]:
        self.prune()
        if self.records():
            self.forget_new_objects(roots)
        return [record for record in self.records() if record.is_changed()]

    def name_of(self, record: Record) -> str:
        places: list[Place[Stored]] = [x for x, before in record.places() if not x.holds(before)]
        return self.reachable.name_of(places[0] if places else next(record.places())[0])

    def remove_overlays(self) -> None:
        for overlay in self.live_overlays():
            overlay.remove()
        self.overlays = []


def _shown_unless_captured(array: Array) -> Any:
    value = read(array)
    while isinstance(value, Tensor) and type(value) is not ProxyTensor:
        value = value.value
    return None if isinstance(value, Tensor) else shown(array)


class GraphJournal(RepeatingJournal):
    """For a graph, which holds array work alone. Effects happen once, and state must not change."""

    def hear_effect(self, effect: Effect) -> None:
        effect.perform(_shown_unless_captured)

    def hear_loop(self, reason: str) -> None:
        pass  # it is unrolled

    def close(self, box: list[object], boundary: "Boundary | None", level: Level | None) -> Any:
        leaves, structure = self.take_result(box)
        # What it appends to a log is off the log meanwhile, so as to be known for new.
        logs = [x for x in self.records() if x.kind is Tail and self.reachable.is_old(x.owner)]
        tails = [(place, place.get()) for log in logs for place, _ in log.places()]
        for place in [place for place, _ in tails]:
            place.set(())
        changes = self.lasting_changes([leaves, tails, *(boundary.copies if boundary else ())])
        for place, items in tails:
            place.set(items)
        allowed = Stream, Tail  # a DrawWatch judges the first
        names = [self.name_of(x) for x in changes if x.kind not in allowed]
        self.reachable.accept_filled_caches()
        heard = {id(x.owner) for x in (*changes, *logs)}
        names += [x.name for x in Guards(self.reachable).broken() if id(x.place.owner) not in heard]
        if names:
            raise CapturedStateError(
                f"tracing changed {names[0]}, which make_fx could not repeat on later calls.",
                "Pass that state as an argument, and update it in place or return the new value.",
                next((x.line for x in changes if x.kind not in allowed), None),
            )
        self.remove_overlays()
        self.hand_over()
        return structure.unflatten(leaves)
