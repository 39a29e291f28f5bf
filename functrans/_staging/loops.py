"""Python's ``for`` and ``while``.

The user's frame runs the body once for each item that this gives.

Some steps are real ones, as Python would take them. A loop that is short, or meets nothing traced,
has no others. Otherwise the body is traced on an unknown index, and one op does the steps that are
left. If that fails, a real step or two may settle the types. After that the loop is unrolled.
"""

import itertools
import sys
from collections.abc import Generator, Iterator

import numpy as np

from functrans._array.array import Array, cell_of, read
from functrans._array.boxes import Integer, as_value, at_least, plus
from functrans._array.kinds import WEAK
from functrans._array.overlays import overlaid, owner_of
from functrans._array.windows import speculate
from functrans._core.dispatch import Tensor, decide, open_body
from functrans._core.errors import not_staged
from functrans._core.spec import Value, Values, as_index
from functrans._ir.program import Program
from functrans._ops.pointwise import equal, where
from functrans._regions.branches import program_of
from functrans._regions.loops import bounded_by, while_op
from functrans._routing.hooks import iterable
from functrans._staging.bodies import Body
from functrans._staging.branches import Branch, traced_truth
from functrans._staging.levels import apply_op
from functrans._staging.sites import BREAKS, CONTINUES, GOES_ON, JUMP, RAN_OUT, RETURNS, Frame, Site
from functrans._staging.sources import Source, source_of
from functrans._staging.stager import REFUSED, Stager, current_stager, is_claimed
from functrans._staging.steps import Steps, bound_of

Jump = int | Array

_FEW_OPS = 500  # A loop that unrolls to no more is left to do so, and its steps get fused.
_FEW_STEPS = 3  # So is one with fewer steps left, whatever they cost.
_MANY_STEPS, _MANY_IN_A_BODY = 64, 9  # These need no real step to show that they are worth staging.
_LOOP_OPS = 200  # what a staged loop counts for
_COSTLY_OPS = 20_000


def _cleared(jump: Jump, *codes: int) -> Jump:
    if type(jump) is not Array:
        return GOES_ON if jump in codes else jump
    value = read(jump)
    for code in codes:
        value = where(equal(value, as_index(code)), as_index(GOES_ON), value)
    return Array(value, None, WEAK)


class Loop:
    """``items`` is None for a ``while``.

    Once it has ended, ``ran_out`` says whether ``else`` runs.
    """

    def __init__(self, frame: Frame, site: Site, items: object = None) -> None:
        self._frame, self._site, self._stager = frame, site, current_stager()
        self._is_while = site.kind == "while"
        self._items, self._source = (
            items,
            source_of(items) if self._stager or type(items) is Source else None,
        )
        self._jump = frame.place_of(JUMP) if site.jumps else None
        self._body: Body | None = None
        self._error: Exception | None = None
        self._done = 0
        self._is_test_traced = self._is_test_pending = self._is_plain = False
        self.ran_out: object = True

    def _ops(self) -> int:
        assert self._stager is not None
        level = self._stager.capturing_level()
        return (len(level.nodes) if level else 0) + self._stager.extra_ops

    def _real_items(self) -> Iterator[object]:
        source = self._source
        if self._is_while or source is None:
            return itertools.repeat(None) if self._is_while else iter(iterable(self._items))
        if isinstance(source.count, int):
            return iter(source.plain())
        return map(source.item, itertools.takewhile(self._is_below_count, itertools.count()))

    def _is_below_count(self, k: int) -> bool:
        assert self._source is not None
        count = as_value(self._source.count)
        if not self._may_stage():
            return bool(k < decide(count, "the number of a loop's steps"))
        if isinstance(has_step := count > as_index(k), Tensor) and not has_step.can_be_decided():
            speculate(has_step, "a loop whose first steps differ from the rest may have too few")
            return True
        return bool(decide(has_step, "whether a loop has a step"))

    def __iter__(self) -> Iterator[object]:
        jump, items = self._jump, self._real_items()
        if jump is None and (self._stager is None or self._source is None):
            return items if self._stager is None else self._watched(items)
        return self._steps(items)

    def _watched(self, items: Iterator[object]) -> Iterator[object]:
        start = self._ops()
        yield from items
        self._note_unrolled(self._ops() - start)

    def _steps(self, items: Iterator[object]) -> Iterator[object]:
        jump, stager, site = self._jump, self._stager, self._site
        pending = jump.get() if jump else GOES_ON  # as in a `finally` clause
        start, look_at, is_staged = self._ops() if stager else 0, 0, False
        if jump:
            jump.set(GOES_ON)
        while True:
            state = jump.get() if jump else GOES_ON
            if type(state) is int and state:
                break
            is_open = type(state) is not int or self._is_test_traced
            if stager and (is_open or self._done >= look_at):
                look_at = self._done + 1 + self._done // 8  # plain steps must stay cheap
                if self._is_due(self._ops() - start, is_open) and (
                    is_staged := (yield from self._rest(stager))
                ):
                    break
            if jump and type(state) is not int:
                jump.set(state := int(state))
                if state:
                    break
            if (item := next(items, self)) is self:
                break
            yield item
            self._done += 1
            if jump:
                self._end_step()
        if stager and not is_staged:
            self._note_unrolled(self._ops() - start)
        if jump:
            state = _cleared(jump.get(), *[RAN_OUT] * self._is_while)
            self.ran_out = state == GOES_ON
            jump.set(_cleared(state, BREAKS) if RETURNS in site.jumps else pending)

    def _end_step(self) -> None:
        assert self._jump is not None
        if self._is_test_pending or self._site.jumps == (CONTINUES,):
            self._done -= self._is_test_pending
            self._is_test_pending = False
            self._jump.set(GOES_ON)
        elif CONTINUES in self._site.jumps:
            self._jump.set(_cleared(self._jump.get(), CONTINUES))

    def _may_stage(self) -> bool:
        stager, is_counted = self._stager, self._source is not None
        return bool(
            stager
            and (is_counted or self._is_while)
            and stager.failures_at(self._site).count < REFUSED
        )

    def _left(self) -> Integer | None:
        source = self._source
        return None if source is None else at_least(plus(source.count, -self._done), 0)

    def _is_due(self, ops: int, is_open: bool) -> bool:
        """``is_open`` says that only the values know whether there is another step."""
        stager, left = self._stager, self._left()
        if (
            not (stager and self._may_stage())
            or self._done < stager.failures_at(self._site).count
            or left == 0
        ):
            return False
        if is_open or isinstance(left, Tensor):
            return True
        is_in_body = open_body.get() is not None
        if stager.level is None or (left is not None and left < _FEW_STEPS):
            return False
        if (
            left is not None
            and not self._is_plain
            and left >= (_MANY_IN_A_BODY if is_in_body else _MANY_STEPS)
        ):
            return True
        steps = self._done + (_FEW_STEPS if left is None else left)
        return ops * steps > min(_FEW_OPS, stager.level.max_nodes // 4) * self._done > 0

    def _rest(self, stager: Stager) -> Generator[object, None, bool]:
        """Says whether the steps that are left have become an op."""
        known, stager.has_staged = stager.memo.failures.copy(), True
        site, frame = self._site, self._frame
        if self._jump and type(self._jump.get()) is not int:
            # A real step may have left the loop already, and then all must stay as it is.
            site = site._replace(read_unchanged=site.read_later)
        steps = Steps(
            "a loop", self._site, stager, frame.roots(), frame.variables(site), self._left()
        )
        try:
            program = None
            while program is None:
                self._body, [index] = steps.open()
                yield self._source and self._source.item(plus(index, self._done))  # type: ignore[arg-type]
                if self._error is not None:
                    raise self._error
                if self._jump:
                    self._end_step()
                self._refuse_changes_to_source(self._body)
                program = steps.close(self._body)
            if not self._is_plain and self._meets_nothing_traced(steps, program):
                self._is_plain = True
                return False
            self._emit(steps, program)
        except Exception as error:
            if is_claimed(error) and getattr(error, "site", None) != self._site:
                raise
            stager.memo.failures = known  # what failed inside may have done so for the same reason
            stager.memo.note_failure(self._site, error)
            return False
        finally:
            if self._body is not None:
                self._body.abandon()
            self._body = self._error = None
            stager.flush()
        stager.note_staged(self._site, _LOOP_OPS + len(program.nodes))
        return True

    def _refuse_changes_to_source(self, body: Body) -> None:
        kept = list(map(overlaid, self._source.lists if self._source else ()))
        owners = {
            id(x)
            for items in kept
            for x in (
                owner_of(items) if type(items) is np.ndarray else items,
                getattr(items, "__dict__", items),
            )
        }
        cells = {cell_of(x).root for x in kept if type(x) is Array}
        if any(id(x.owner) in owners and x.is_changed() for x in body.journal.records()) or any(
            x.cell in cells and x.cell.writes != x.writes for x in body.level.touched.values()
        ):
            raise not_staged("it changes what it goes over")

    def _meets_nothing_traced(self, steps: Steps, program: Program) -> bool:
        """Python had better run it, so that its results stay fit for any use."""
        operands = [*steps.lifted.closing([program])[0], *steps.carry.start()]
        is_constant = isinstance(steps.count, int) and not any(
            isinstance(x, Tensor) for x in operands
        )
        return is_constant and open_body.get() is None and not self._done

    def _emit(self, steps: Steps, program: Program) -> None:
        position = steps.carry.position_of(self._jump.identity) if self._jump else None
        if position is None and steps.count is not None:
            if self._jump and self._jump.identity in steps.carry.constants:
                raise not_staged("it never takes a second step")
            steps.counted(program)
            return
        if position is None:
            raise not_staged("nothing ends it")
        constants, [step] = steps.lifted.closing([program], leading=1)
        limit = as_value(np.iinfo(np.intp).max if steps.count is None else steps.count)
        first, start = len(constants) + 1, [as_index(0), *steps.carry.start()]

        def holds(*values: Value) -> Values:
            return [
                equal(values[first + 1 + position], as_index(GOES_ON)) & (values[first] < values[0])
            ]

        def counted_step(*values: Value) -> Values:
            return [
                values[first] + as_index(1),
                *step.run(values[first], *values[1:first], *values[first + 1 :]),
            ]

        operands = [limit, *constants, *start]
        programs = {
            "test": program_of(holds, *operands),
            "body": program_of(counted_step, *operands),
        }
        steps.carry.finish(
            apply_op(while_op, operands, {**programs, **bounded_by(bound_of(steps.count))})[1:],
            None,
        )

    def _note_unrolled(self, ops: int) -> None:
        stager = self._stager
        assert stager is not None
        reason = stager.failures_at(self._site).reason
        if not (self._source or self._is_while):
            reason = f"it goes over a {type(self._items).__name__}"
        fate = "plain" if not ops else f"unrolled, because {reason or 'it is short'}"
        if stager.fates.get(self._site, "plain") == "plain" or (ops and reason):
            stager.fates[self._site] = fate
        if ops > _COSTLY_OPS and reason and stager.level is not None:
            stager.warning = f"unrolls the {self._site} to {ops:,} ops, because {reason}."

    def caught(self) -> bool:
        """Hear of the exception that is being handled. Says whether to go on."""
        error = sys.exception()
        if self._body is None:
            return False
        self._body.abandon()
        self._error = error if isinstance(error, Exception) else None
        return self._error is not None

    def test(self, frame: Frame, site: Site, test: object) -> Branch | bool:
        """The condition of a ``while``, whose false arm ends the loop."""
        stager = self._stager
        if stager is None or (holds := traced_truth(test)) is None:
            return bool(test)
        if self._body is None:
            is_peeling = self._done < stager.failures_at(self._site).count or not self._may_stage()
            was_traced, self._is_test_traced = self._is_test_traced, True
            if is_peeling or was_traced:
                return bool(test)
            if self._site.has_pure_test:  # so it can be asked again, inside the op
                self._is_test_pending = True
                return False
        return Branch(stager, frame, site, holds, owner=self._site)
