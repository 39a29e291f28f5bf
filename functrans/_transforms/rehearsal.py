"""Runs the user's code for our own information, and takes back what it did."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator

from functrans._core.callables import Result
from functrans._core.dispatch import Level
from functrans._core.quiet import quietly
from functrans._state.effects import Effect
from functrans._state.reachable import Reachable
from functrans._transforms.randomness import DrawWatch
from functrans._transforms.settling import CallJournal


class _MutedJournal(CallJournal):
    def hear_effect(self, effect: Effect) -> None:
        pass


@contextlib.contextmanager
def without_trace() -> Iterator[None]:
    """For a run that only repeats another: its effects do not happen, and its writes are undone."""
    with _MutedJournal() as journal:
        try:
            yield
        finally:
            journal.undo()


class Rehearsal(Level):
    """Seeds are ignored inside it, so that whatever is drawn shows itself by differing."""

    ignores_seeds = True


def rehearse(
    run: Callable[[], Result], method: Callable[..., object], owner: type, held: Iterable[object]
) -> Result:
    """Call ``run``, which calls a method of ``owner`` on instances that hold ``held``."""

    def apart() -> Result:
        draws = DrawWatch(Reachable(method, [owner, *held]), lambda _: None)
        with quietly(), Rehearsal("rehearsal"), without_trace():
            try:
                return run()
            finally:
                draws.rewind()

    return contextvars.Context().run(apart)  # or the enclosing levels would record its draws
