"""Traces the functions that are given to ``cond``, ``checkpoint`` and the loops.

What they close over is read when the control op is called, and what they change of that is carried
along with their own results. One that does what no op can is run by Python instead.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import cast

from functrans._array.boxes import Integer
from functrans._core.callables import Result
from functrans._core.errors import FuncTransError, RandomnessError, ValueDependenceError, not_staged
from functrans._core.source import user_line
from functrans._core.spec import Shaped, Value, Values
from functrans._ir.program import Program
from functrans._regions.loops import Walk, scan, split
from functrans._staging.bodies import Body
from functrans._staging.levels import BodyLevel, Lifted, apply_op
from functrans._staging.merges import Arm, end_in_error
from functrans._staging.stager import Memo, Stager, current_stager, is_claimed, until_settled
from functrans._staging.steps import Steps
from functrans._state.hidden import is_iterator


class Bodies:
    """The functions of one control op.

    Only under ``jit`` does anything else see to its ``site``.
    """

    def __init__(self, name: str, *functions: object) -> None:
        self.name, self._outer = name, current_stager()
        self.stager = self._outer or Stager(Memo())
        self.site: Hashable = (name, user_line()) if self._outer and self._outer.level else None
        namespaces = (getattr(x, "__globals__", {}) for x in functions)
        self._roots = [
            *functions,
            *(x for namespace in namespaces for x in namespace.values() if is_iterator(x)),
        ]

    def staged_or(self, stage: Callable[[], Result], run: Callable[[], Result]) -> Result:
        if self.site is not None and self.stager.failures_at(self.site).count:
            return run()
        try:
            return stage() if self._outer else until_settled(self.stager.memo, stage)
        except ValueDependenceError as error:
            if self._outer and is_claimed(error):
                raise
        finally:
            self.stager.flush()
        return run()

    def steps(self, count: Integer | None) -> Steps:
        return Steps(self.name, self.site, self.stager, self._roots, {}, count)

    def closed(
        self, function: Callable[..., Values], likes: Sequence[Shaped]
    ) -> tuple[Values, Program]:
        """A function that changes nothing, as a program of its inputs and then some
        outer values.
        """
        level = BodyLevel(self.name, self.site, lifted := Lifted())
        level.most_runs = None
        body = Body(level, self.stager, self._roots)
        try:
            outputs = function(*map(level.input, likes))
            body.close()
        finally:
            body.abandon()
        if body.changes:
            raise not_staged("its callback changes what it closes over", self.site)
        constants, [program] = lifted.closing([level.finished(outputs)], len(likes))
        return constants, program

    def arm(self, function: Callable[[], Values], lifted: Lifted, is_certain: bool = False) -> Arm:
        level = BodyLevel(self.name, self.site, lifted, is_certain)
        level.most_runs = 1 if is_certain else None
        body = Body(level, self._outer if is_certain else self.stager, self._roots)
        try:
            results = function()
            body.close()
        except Exception as error:
            if not (
                is_certain
                or (isinstance(error, FuncTransError) and not level.is_raising)
                or is_claimed(error)
            ):
                return end_in_error(body, error, self.site if level.is_raising else None)
            if level.has_drawn and isinstance(error, ValueDependenceError):  # it cannot run again
                raise RandomnessError(*error.args) from None
            raise
        finally:
            body.abandon()
        return Arm(body, results)


def trace_step(steps: Steps, function: Callable[..., Values], likes: Sequence[Shaped]) -> Program:
    """The program of a function of the index and some values, and of all else that it changes."""
    program = None
    while program is None:
        body, inputs = steps.open(likes)
        try:
            program = steps.close(body, function(*inputs))
        finally:
            body.abandon()
    return program


def as_scan(
    steps: Steps, program: Program, own: Values, sequences: Values, reverse: bool
) -> tuple[Values, Values]:
    """Run a traced step along some sequences. It gives the caller's own carry, and the stacks."""
    count, more = cast(int, steps.count), steps.carry.start()
    carry, items, further = split(program.inputs[1:], len(own), len(sequences))
    new, ys, newer = split(program.outputs, len(own), len(program.outputs) - len(own) - len(more))
    step = Program([*carry, *further, *items], program.nodes, [*new, *newer, *ys])
    constants, [body] = steps.lifted.closing([step])
    params = {"body": body, "walk": Walk(len(constants), len(own) + len(more), count, reverse)}
    own, more, ys = split(
        apply_op(scan, [*constants, *own, *more, *sequences], params), len(own), len(more)
    )
    steps.carry.finish(more, count)
    return own, ys


def trace_test(steps: Steps, function: Callable[..., Value], likes: Sequence[Shaped]) -> Program:
    """The program of a ``while_loop``'s condition, which takes what its body does."""
    body, inputs = steps.open(likes, is_again=True)
    try:
        holds = function(*inputs)
        program = steps.close(body, [holds])
    finally:
        body.abandon()
    if program is None or any(map(operator.is_not, steps.carry.outputs, steps.carry.inputs)):
        raise not_staged("the condition of while_loop changes what it closes over")
    return program.with_nodes(program.nodes, program.outputs[:1])
