"""``debug_mode``, and the checker that it installs behind the hooks."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from functrans._core import hooks
from functrans._core.dispatch import Level, Op, ensure_alive
from functrans._core.spec import Value
from functrans._debug import levels, memory, twins, verifier
from functrans._graph.program import Program

_mirroring: ContextVar[bool] = ContextVar("functrans mirroring", default=False)


class Report:
    """What ``debug_mode`` has done so far. ``checks`` counts the checks that have passed."""

    def __init__(self) -> None:
        self.checks = 0

    def __repr__(self) -> str:
        return f"<debug_mode: {self.checks} checks passed>"


class Checker:
    def __init__(self, report: Report, outer: "Checker | None") -> None:
        self._reports: list[Report] = [report, *(outer._reports if outer else ())]
        self._kept: memory.KeptBuffers = outer._kept if outer else memory.KeptBuffers()

    def _passed(self, count: int = 1) -> None:
        for report in self._reports:
            report.checks += count

    def dispatch(
        self, op: Op, level: Level | None, operands: Sequence[Value], params: Any
    ) -> Value:
        if level is None:
            out = memory.run_kernel(op, operands, params, self._kept)
        else:
            # An operand that escaped is the user's mistake. Only a dead level inside one is ours.
            levels.check_nests(op, list(map(ensure_alive, operands)), level.number)
            out = level.process(op, operands, params)
        levels.check_nests(op, out if op.multiple else [out], level.number if level else 0)
        levels.check_types(op, operands, params, out)
        self._passed(2)
        return out

    def keep(self, values: Sequence[Value]) -> None:
        self._kept.keep(values)

    def reuse(self, values: Sequence[Value]) -> None:
        self._kept.check_unchanged(values)
        self._passed()

    def verify(self, program: Program) -> None:
        verifier.verify(program)
        self._passed(len(program.nodes) + 1)

    def compare(self, program: Program, arguments: Any, outputs: Any) -> None:
        pass

    def rule(self, op: Op, line: Any, apply: Callable[[], Any], seeds: Any) -> Any:
        return apply()

    def mirror(
        self, ours: Callable[..., Any], numpys: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        if _mirroring.get():  # a step of a composed function, which is compared as a whole
            return ours(*args, **kwargs)
        token = _mirroring.set(True)
        try:
            out = ours(*args, **kwargs)
            if out is not NotImplemented:
                twins.compare_with_numpy(numpys, args, kwargs, out)
                self._passed()
        finally:
            _mirroring.reset(token)
        return out


@contextlib.contextmanager
def debug_mode(enabled: bool = True) -> Iterator[Report]:
    """Check functrans's own invariants on every op in this thread, and count the checks.

    A failed check raises ``InvariantError``. ``FUNCTRANS_DEBUG=1`` turns them on for a process,
    and ``debug_mode(False)`` turns them off for a block.
    """
    report, outer = Report(), hooks.checker.get()
    checker = Checker(report, outer if isinstance(outer, Checker) else None)
    token = hooks.checker.local.set(checker if enabled else None)
    hooks.watchers.append(checker)
    try:
        yield report
    finally:
        hooks.watchers.remove(checker)
        hooks.checker.local.reset(token)


if os.environ.get("FUNCTRANS_DEBUG", "0") not in ("", "0"):
    hooks.checker.process_wide = Checker(Report(), None)
    hooks.watchers.append(hooks.checker.process_wide)
