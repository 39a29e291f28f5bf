"""Watches one derivative, and has its result checked if it has met ties."""

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence

from functrans._compile.trace_level import TraceLevel
from functrans._core import hooks
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import active_levels
from functrans._core.errors import AskPython, Foreseen
from functrans._core.spec import Values, as_truth
from functrans._ops.control import check
from functrans._special.counting import Count
from functrans._special.neighbours import Question
from functrans._special.repeats import Rehearsed, Repeat, traced
from functrans._special.ties import (
    TESTS,
    both,
    either,
    is_infinite,
    is_nothing,
    is_special,
    may_be_true,
)
from functrans._special.verdict import answer
from functrans._staging.levels import open_bodies
from functrans._staging.stager import Stager, current_stager
from functrans._transforms.derivatives import DerivativeLevel, Slopes, Subject
from functrans._transforms.proxy import is_captured
from functrans._transforms.randomness import bookmark
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed

# What a trace does about its ties, by how often that has failed. After these it leaves them to an
# eager call.
_ASSUMES_NONE, _HOLDS_THE_ANSWER = range(2)
_FATES = (
    "checked on each call; none has been met",
    "one has been met, so each call that meets one tries its neighbours in compiled code",
    "one has been met, so each call that meets one runs eagerly, to try its neighbours",
)


class Watch(Count):
    """``stager`` is that of the ``jit`` which is tracing it, if any is."""

    def __init__(self, subject: Subject, stager: Stager | None) -> None:
        self._subject, self._stager = subject, stager
        self._site = stager and stager.site_of("derivative", subject.function)
        self._failures = stager.failures_at(self._site).count if stager else 0
        self._repeat: Repeat | None = None
        self._rewinds: dict[object, Callable[[], None]] = {}
        self.is_waived, subject.boundary.keeps_journal = False, True
        if self._failures == _HOLDS_THE_ANSWER:
            self._repeat = traced(subject, self._site)
        super().__init__(is_precise=stager is None or self._repeat is not None)

    def hear_draw(self, generator: object) -> None:
        if generator not in self._rewinds:
            self._rewinds[generator] = bookmark([generator])

    def settled(self, outputs: Values, slopes: Slopes) -> Values:
        """The slopes that the path gave, or the function's own where those differ."""
        is_tested = may_be_true(self.counts[TESTS]) and len(outputs) == 1 and not outputs[0].shape
        if self.is_waived or not (self.lines or self.may_overflow or is_tested):
            return slopes.values
        tally = self.tally
        is_doubted = is_special(tally, self.is_higher_order or slopes.is_second_order)
        has_overflowed = is_infinite(outputs) if self.may_overflow else as_truth(False)
        is_flat = both(tally.tests > 0, is_nothing(slopes.values)) if is_tested else as_truth(False)
        if not may_be_true(is_asked := either(is_doubted, has_overflowed, is_flat)):
            return slopes.values
        repeat = self._repeat
        if not is_captured():
            repeat = None
        elif self._stager is not None:
            fate = _FATES[min(self._failures, len(_FATES) - 1)]
            self._stager.note_watched(self._site, [x for x in self.lines if x], fate)
            if repeat is None or _is_debugging():
                is_first = self._failures == _ASSUMES_NONE and not _is_debugging()
                error = functools.partial(_foreseen, self._site) if is_first else AskPython
                check(~is_asked, error=error)
                return slopes.values
        point, doubts = self._subject.variables.values, (is_doubted, has_overflowed, is_flat)
        question = Question(point, outputs, slopes, *doubts, tally, [x for x in self.lines if x])
        return answer(question, repeat or Rehearsed(self._subject, outputs, self._rewinds))


def _is_debugging() -> bool:
    """Its report needs the answer, which compiled code does not give."""
    return bool(hooks.watchers and hooks.checker.get())


def _foreseen(site: Hashable) -> Foreseen:
    error = Foreseen("a derivative is taken at a special point.")
    error.site = site
    return error


def begin_watch(subject: Subject) -> Watch | None:
    """There is none in a graph, which holds one path."""
    if _follows_path(inspect.unwrap(subject.function, stop=_follows_path)):
        return None
    if not is_captured():
        return Watch(subject, None)
    if any(body.is_muted for body in open_bodies()):  # it is at another derivative's neighbour
        return None
    stager = current_stager()
    return Watch(subject, stager) if stager and isinstance(stager.level, TraceLevel) else None


def _follows_path(function: object) -> bool:
    return isinstance(function, Transformed) and function._run is _run_along_path


def _run_along_path(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    # What is outside a compiled function would not hear of its later calls.
    for level in itertools.takewhile(lambda x: type(x) is not TraceLevel, active_levels()):
        if isinstance(level, DerivativeLevel) and isinstance(level.watch, Watch):
            level.watch.is_waived = True
    return routed(function)(*args, **kwargs)


def along_path(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """``f``, whose derivative is that of the path that its code takes, even at a special point.

    A derivative of it, as in ``grad(along_path(f))``, never calls it at neighbouring points.
    """
    return Transformed(_run_along_path, f, {})
