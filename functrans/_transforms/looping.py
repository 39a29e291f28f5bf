"""``vmap``'s last resort, which is always right: a Python loop over the examples."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from functrans._array.array import Array, read
from functrans._array.kinds import WEAK, Kind
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import Draw, Level, ensure_alive
from functrans._core.errors import (
    CapturedStateError,
    FuncTransError,
    RandomnessError,
    ValueDependenceError,
    in_example,
)
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import Value, describe
from functrans._routing import writes
from functrans._state.effects import Effect
from functrans._state.guards import Guards
from functrans._state.places import Stream
from functrans._state.reachable import Reachable
from functrans._transforms.batching import BatchLevel
from functrans._transforms.instances import stackable
from functrans._transforms.leaves import is_numeric, kind_of
from functrans._transforms.repeating import RepeatingJournal, as_seen_by

if TYPE_CHECKING:
    from functrans._transforms.boundary import Boundary

_registry: dict[object, object] = {}  # of the warnings that have been shown


class BatchJournal(RepeatingJournal):
    """For a call on a whole batch. It stops before anything that a loop could not do afresh."""

    def __init__(self, reachable: Reachable, level: BatchLevel) -> None:
        super().__init__(reachable)
        self._level = level
        self.effects: list[Effect] = []  # which wait until the call is known to have worked
        self.stopped: ValueDependenceError | None = None  # as unrouted code may catch it
        self._starts_threads = False

    def _stop(self, problem: str, line: SourceLine | None = None) -> NoReturn:
        self.stopped = ValueDependenceError(problem, "", line)
        raise self.stopped

    def _stop_at_change(self, name: str, line: SourceLine | None = None) -> NoReturn:
        self._stop(f"the function changes {name}, which the next example must see.", line)

    def hear_effect(self, effect: Effect) -> None:
        if not self.can_wait(effect):
            self._stop(
                "the function has an effect, which must happen for each example.", effect.line
            )
        self.effects.append(as_seen_by(self._level, effect))

    def effect_of_all_examples(self) -> Effect:
        """One effect, so that an enclosing trace does not grow with the batch."""
        level = self._level
        leaves, structure = pytree.flatten([(x.args, x.kwargs) for x in self.effects])
        kinds = [kind_of(x) if type(x) is Array and level.owns(read(x)) else None for x in leaves]
        batches = [
            x if kind is None else Array(level.unwrap(read(x)))
            for x, kind in zip(leaves, kinds, strict=True)
        ]
        bare = [x._replace(args=(), kwargs={}) for x in self.effects]
        perform = functools.partial(_perform_for_each, level.size, bare, structure, kinds)
        return bare[0]._replace(function=perform, args=batches)

    def hear_contact(self, what: str, is_output: bool) -> None:
        if is_output:
            self._stop(f"the function {what}, which must happen for each example.")
        super().hear_contact(what, is_output)

    def hear_lasting_write(self, owner: object) -> None:
        if self.reachable.is_old(owner):
            name = self.reachable.labels.get(id(owner), f"a {type(owner).__name__}")
            self._stop_at_change(name)

    def _refuse_changes_by_threads(self) -> None:
        """They are not ours to undo, so it is too late for a loop."""
        heard = {id(record.owner) for record in self.records()}
        for name, place, _, is_cache in Guards(self.reachable).broken():
            if id(place.owner) not in heard and not is_cache:
                raise CapturedStateError(
                    f"a thread changed {name}, once for the whole of vmap's batch.",
                    "Have the thread return the value, and store it in the function itself.",
                )

    def hear_opaque_call(self, function: object, receiver: object, args: Sequence[object]) -> None:
        is_old = self.reachable.is_old
        self._starts_threads |= isinstance(receiver, threading.Thread | Executor)
        if callable(function):
            writes.note_all_reachable(function, filter(is_old, args), numbers_only=False)
        elif is_old(receiver):
            writes.note_all_reachable(is_old, [receiver], numbers_only=True)
        super().hear_opaque_call(function, receiver, args)

    def close(self, box: list[object], boundary: "Boundary | None", level: Level | None) -> Any:
        if self.stopped is not None:
            raise self.stopped
        leaves, structure = self.take_result(box)
        if self._starts_threads:
            self._refuse_changes_by_threads()
        changes = self.lasting_changes([leaves, *(boundary.copies if boundary else ())])
        for record in changes:
            if record.kind is not Stream or not self.reachable.is_old(record.owner):
                self._stop_at_change(self.name_of(record), record.line)
        self.remove_overlays()
        leaves = [x if self.reachable.is_old(x) else stackable(x) for x in leaves]
        return structure.unflatten(leaves)


def _perform_for_each(
    size: int,
    effects: Sequence[Effect],
    structure: pytree.TreeDef,
    kinds: Sequence[Kind | None],
    *batches: Any,
) -> None:
    def row(example: int, batch: Any, kind: Kind | None) -> object:
        if kind is None or not isinstance(batch, np.ndarray):  # a graph's trace has only its repr
            return batch
        return batch[example].item() if kind is WEAK else batch[example]

    for example in range(size):
        given = pytree.unflatten(structure, map(functools.partial(row, example), batches, kinds))
        for effect, (args, kwargs) in zip(effects, given, strict=True):
            effect._replace(args=args, kwargs=kwargs).perform()


class LoopLevel(Level):
    """It wraps nothing. It only gives ``randomness`` its meaning."""

    def __init__(
        self, randomness: str, draws: list[Value], is_old: Callable[[object], bool]
    ) -> None:
        super().__init__("vmap")
        self._randomness, self._draws, self._is_old = randomness, draws, is_old
        self.repeats_draws = randomness != "different"
        self.shares_draws = randomness == "same"
        self.drawn = 0  # by the present example

    def takes_draws_of(self, generator: object) -> bool:
        return self._is_old(generator)

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        if self._randomness == "error":
            raise RandomnessError(
                "the function made a random draw under vmap.",
                'Say whether examples share it, with randomness="same" or "different".',
            )
        if self._randomness == "different":
            return outer(sample)
        if self.drawn == len(self._draws):
            self._draws.append(outer(sample))
        self.drawn += 1
        return self._draws[self.drawn - 1]


def each_result(
    function: Callable[..., object],
    boundary: "Boundary",
    axes: Mapping[int, int],
    examples: Iterable[int],
    level: LoopLevel,
    is_old: Callable[[object], bool],
) -> tuple[list[Any], pytree.TreeDef, list[list[Value | None]]]:
    """The leaves and the structure of the first result, and the values of every one."""
    batches = {p: np.moveaxis(boundary.leaves[p], axis, 0) for p, axis in axes.items()}
    given = boundary.given
    rows: list[list[Value | None]] = []
    for example in examples:
        level.drawn = 0
        leaves = [batches[p][example] if p in axes else x for p, x in enumerate(boundary.leaves)]
        passed = [
            x if axes.keys().isdisjoint(span) else tree.unflatten(leaves[span.start : span.stop])
            for x, tree, span in zip(given, boundary.trees, boundary.spans, strict=True)
        ]
        try:
            out = boundary.run(function, passed)
        except Exception as error:
            in_example(error, example)
            raise
        found, structure = pytree.flatten(
            pytree.map_leaves(lambda x: x if is_old(x) else stackable(x), out)
        )
        boundary.refuse_lost_changes(passed, leaves)
        rows.append([ensure_alive(value_of(x)) if is_numeric(x) else None for x in found])
        if len(rows) == 1:
            first = found, structure
        shapes = [[x if x is None else x.shape for x in row] for row in (rows[0], rows[-1])]
        if structure != first[1] or shapes[0] != shapes[1]:
            shown = [
                pytree.brief(tree.unflatten([x if x is None else describe(x) for x in row]))
                for tree, row in ((first[1], rows[0]), (structure, rows[-1]))
            ]
            raise ValueDependenceError(
                f"vmap cannot stack the results of its examples: the first gives {shown[0]}, "
                f"and example {example} gives {shown[1]}.",
                "Return the same shapes for every example, with np.where or padding.",
            )
    return *first, rows


class Once:
    _has_been_asked = False

    def is_first(self) -> bool:
        is_first, self._has_been_asked = not self._has_been_asked, True
        return is_first


def warn_of_loop(reason: FuncTransError) -> None:
    problem, _, line = reason.args
    filename, number, _ = line or user_line() or SourceLine(__file__, 0, "")
    message = f"vmap loops over its examples, which is slow, because {problem}\n  {line}"
    warnings.warn_explicit(message, RuntimeWarning, filename, number or 0, registry=_registry)  # type: ignore[arg-type]
