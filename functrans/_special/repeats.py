"""The call that is being differentiated, as a pure function of its variables.

Eagerly that is the user's function again, from the state that it began in, with its effects muted
and its writes undone. Under ``jit`` it is a program, traced just before the call itself.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NoReturn, cast

from functrans._core.dispatch import active_levels, current_level
from functrans._core.errors import FuncTransError, not_staged
from functrans._core.source import module_of
from functrans._core.spec import NDArray, Value, Values, as_index, filled
from functrans._ops.pointwise import convert
from functrans._special.counting import Count, Endless
from functrans._special.programs import Tallying
from functrans._special.ties import NOTHING, Tally
from functrans._staging.bodies import Body
from functrans._staging.levels import BodyLevel, Lifted
from functrans._staging.stager import current_stager, is_claimed
from functrans._state.effects import Effect
from functrans._state.reachable import Reachable
from functrans._transforms.batching import Divergence
from functrans._transforms.derivatives import DerivativeLevel, Subject
from functrans._transforms.randomness import DrawWatch, bookmark
from functrans._transforms.rehearsal import without_trace
from functrans._transforms.settling import CallJournal

# From the variables and the most comparisons that it may make, to the outputs and a tally.
Repeat = Callable[[Values, Value], tuple[Values, Tally]]


class CannotRepeat(BaseException):
    """Its argument is the reason. It must pass any ``except Exception`` of the user's."""


def traced(subject: Subject, site: Hashable) -> Repeat:
    level = BodyLevel("a derivative", site, lifted := Lifted())
    level.is_muted = level.differentiates = True
    body = Body(level, current_stager(), [subject.function, *subject.boundary.given])
    try:
        with without_trace():
            outputs = subject.run(*map(level.input, subject.variables.values))
        constants, [program] = lifted.closing([level.finished(outputs)], len(level.inputs))
    except FuncTransError as error:
        raise error if is_claimed(error) else not_staged(error.args[0].rstrip("."), site) from None
    finally:
        body.abandon()
    varying = frozenset(range(len(subject.variables.values)))

    def repeat(values: Values, most_tests: Value) -> tuple[Values, Tally]:
        found = Tallying(True, True).run(
            program, varying, *values, *constants, *NOTHING, most_tests
        )
        tally = Tally(*found[len(outputs) : -1])
        is_cut_short = convert(tally.tests >= most_tests, tally.faults.dtype)
        return found[: len(outputs)], tally._replace(faults=tally.faults + is_cut_short)

    return repeat


class _Rehearsal(CallJournal):
    repeats = True

    def __init__(self, reachable: Reachable) -> None:
        super().__init__()
        self._reachable = reachable

    def hear_effect(self, effect: Effect) -> None:
        pass

    def hear_contact(self, what: str, is_output: bool) -> None:
        if is_output:
            raise CannotRepeat(f"it {what}")

    def hear_lasting_write(self, owner: object) -> None:
        if self._reachable.is_old(owner):
            raise CannotRepeat(f"it changes a {type(owner).__name__}")

    def hear_opaque_call(self, function: object, receiver: object, args: Sequence[object]) -> None:
        if module_of(type(receiver)).startswith(("threading", "concurrent", "multiprocessing")):
            raise CannotRepeat("it starts a thread or a process, whose effects cannot be muted")

    def hear_loop(self, reason: str) -> None:
        pass


def _refuse_write(_: object) -> NoReturn:
    raise CannotRepeat("it writes to an array of an enclosing transform")


@dataclasses.dataclass
class Rehearsed:
    """``rewinds`` takes back the draws that the call itself made, from each generator."""

    subject: Subject
    outputs: Values  # of the call itself
    rewinds: Mapping[object, Callable[[], None]]

    @contextlib.contextmanager
    def _as_before(self) -> Iterator[None]:
        boundary = self.subject.boundary
        reachable = Reachable(self.subject.function, boundary.given)
        if reachable.iterators:
            raise CannotRepeat(f"it can advance {reachable.iterators[0]}")
        if self.rewinds and any(x.shares_draws and x.name == "vmap" for x in active_levels()):
            raise CannotRepeat("its examples share their draws")
        draws, restore = DrawWatch(reachable, lambda _: None), bookmark(self.rewinds)
        with _Rehearsal(reachable) as journal:
            try:
                for rewind in self.rewinds.values():
                    rewind()
                for record in boundary.journal.records() if boundary.journal else ():
                    for place, before in record.places():
                        journal.note(place)
                        place.set(before)
                yield
            finally:
                journal.undo()
                restore(may_be_undone=True)
                draws.rewind()

    def __call__(self, values: Values, most_tests: Value) -> tuple[Values, Tally]:
        level = cast(DerivativeLevel, current_level.get())
        (count := Count(True, int(cast(NDArray, most_tests)))).attach(level)
        level.before_outer_write = _refuse_write
        try:
            with self._as_before():
                outputs = self.subject.run(*values)
            if [x.shape for x in outputs] == [x.shape for x in self.outputs]:
                return outputs, count.tally
        except Divergence:
            raise  # for vmap, which will take one example at a time
        except (Exception, Endless):  # the function has no value here
            pass
        nothing = [filled(x.shape, x.dtype) for x in self.outputs]
        return nothing, NOTHING._replace(faults=as_index(1))
