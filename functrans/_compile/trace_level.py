"""``jit``'s level of capture, which can *let go*.

Some things that a function does cannot be repeated from a trace, such as reading a file. The level
then works out the real values so far, and the rest of the call runs on those. Such a trace serves
that one call, and nothing has to be done twice.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from functrans._compile.executable import Executable, call
from functrans._core.dispatch import (
    Draw,
    Op,
    Params,
    active_levels,
    is_under_reverse_mode,
    open_body,
)
from functrans._core.errors import ValueDependenceError, not_staged
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import Results, Value
from functrans._ir.program import Node, Program
from functrans._ir.resizing import Resizing
from functrans._staging.stager import Stager
from functrans._state.effects import Effect
from functrans._state.journal import current_journal
from functrans._state.reachable import Reachable
from functrans._transforms.proxy import CaptureLevel, ProxyTensor
from functrans._transforms.repeating import as_seen_by


class Reason(NamedTuple):
    """Why a trace cannot serve later calls."""

    what: str
    line: SourceLine | None

    def __str__(self) -> str:
        return f"{self.what}\n  {self.line}" if self.line else self.what


class CannotCompile(ValueDependenceError):
    """A trace that may run nothing, as for ``explain``, has met a reason to let go."""


class TraceLevel(CaptureLevel):
    stager: Stager
    assumed_order = math.inf

    def __init__(self, max_nodes: int, reachable: Reachable, may_run: bool) -> None:
        super().__init__("jit", max_nodes, is_under_reverse_mode())
        self._reachable, self._may_run = reachable, may_run
        self._outer_journal = current_journal.get()
        self.effects: list[Effect] = []  # which wait for real values
        self.reason: Reason | None = None
        self.caught_error: Exception | None = None  # what says that a handler may have run
        self.has_acted = False  # whether it has done what a second run must not do again
        self.results: list[Value] = []  # once it has let go

    def refuse_if_caught(self, error: Exception, others: str) -> None:
        super().refuse_if_caught(error, others)
        self.caught_error = self.hidden_refusal

    def let_go(self, what: str, is_harmless: bool = False) -> None:
        """``is_harmless`` says that doing it twice would not matter."""
        if self.reason is None:
            self._stop_tracing(what)
        self.has_acted |= not is_harmless

    def _stop_tracing(self, what: str) -> None:
        if open_body.get() is not None:
            raise not_staged(what)
        reason = Reason(what, user_line())
        if not self._may_run:
            raise CannotCompile(str(reason))
        self.stager.finish()
        self.stager.level = None
        self.evaluate()
        if self.hidden_refusal is not None:
            raise self.hidden_refusal
        self.reason, self.repeats_draws, self.is_recording = reason, False, False
        self._bookmarks.clear()
        effects, self.effects = self.effects, []
        for effect in effects:
            self.hand_on(effect)

    def hand_on(self, effect: Effect) -> None:
        self.has_acted = True
        if self._outer_journal is None:
            effect.perform()
        else:
            self._outer_journal.hear_effect(as_seen_by(self, effect, self.outside))

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if self.reason is None:
            return super().process(op, operands, params)
        return op.apply(list(map(self.outside, operands)), params)

    def runnable(self, node: Node) -> Node:
        """A guard after a loop must not have to wait for Python to run that loop."""
        if not node.programs:
            return node
        inputs = list(dict.fromkeys(node.variables))
        program = Program(inputs, [node], list(node.results))
        executable = Executable(
            Resizing(self.sizes.present)(program) if self.sizes else program, "auto"
        )
        return Node(call, tuple(inputs), {"executable": executable}, node.results, node.line)

    def show(self, proxy: ProxyTensor) -> Value | None:
        if proxy.shape or proxy.dtype.kind not in "biu":
            self.let_go("it makes text, or a key, of a traced float or array", is_harmless=True)
        return super().show(proxy) if self.reason is None else self.outside(proxy)

    def orders_of_derivative(self) -> int:
        """None of its own, as it is traced again for a higher derivative than it has assumed."""
        outer = (level for level in active_levels() if level.number < self.number)
        self.assumed_order = sum(level.orders_of_derivative() for level in outer)
        return 0

    def takes_draws_of(self, generator: object) -> bool:
        return self._reachable.is_old(generator)

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        self.has_acted |= self.reason is not None
        return super().draw(sample, outer) if self.reason is None else outer(sample)

    def cannot_repeat_draw(self, what: str) -> None:
        self.let_go(f"{what} has to happen on every call")

    def program(self, outputs: Sequence[Value]) -> Program:
        if self.reason is None:
            return super().program(outputs)
        self.results = list(map(self.outside, outputs))
        return Program([], [], [])
