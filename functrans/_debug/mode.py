"""``debug_mode``, and the checker that it installs behind the hooks."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from functrans._core import hooks
from functrans._core.dispatch import Aliasing, Level, Op, Params, Tensor, ensure_alive
from functrans._core.errors import ArgumentError, InvariantError
from functrans._core.sizes import peeking
from functrans._core.source import TRACKING, SourceLine, attributed_to, tracking_lines
from functrans._core.spec import NDArray, Value, Values
from functrans._debug import batching, compiled, levels, memory, twins
from functrans._debug.failure import CHECKS, add_nests, broken
from functrans._debug.nans import has_nan
from functrans._ir import verifier
from functrans._ir.program import Program
from functrans._ops.shapes import copy
from functrans._transforms.devices import on_host

# Set during an Array operation or a derivative rule, whose steps are judged only as a whole.
_within: contextvars.ContextVar[bool] = contextvars.ContextVar("functrans step", default=False)


class Report:
    """What ``debug_mode`` has done so far. ``checks`` counts the checks that have passed.

    ``special_points`` has a sentence for each one that a derivative met: its lines, and its fate.
    """

    def __init__(self) -> None:
        self.checks = 0
        self.special_points: list[str] = []

    def __repr__(self) -> str:
        return f"<debug_mode: {self.checks} checks passed>"


class DebugChecker:
    def __init__(self, report: Report, outer: "DebugChecker | None", names: frozenset[str]) -> None:
        self._names = names
        self._reports: list[Report] = [report, *(outer._reports if outer else ())]
        self._kept: memory.KeptBuffers = outer._kept if outer else memory.KeptBuffers()
        self._writable = memory.WritableBuffers()

    def _passed(self, count: int = 1) -> None:
        for report in self._reports:
            report.checks += count

    def dispatch(
        self, op: Op, level: Level | None, operands: Sequence[Value], params: Params
    ) -> Value:
        names = self._names
        try:
            if level is None:
                out = self._kernel(op, operands, params)
            else:
                if "levels" in names:
                    # An operand that escaped is the user's mistake. A dead level within is ours.
                    levels.check_nests(op, list(map(ensure_alive, operands)), level.number)
                out = cast(Value, level.process(op, operands, params))
                if "aliasing" in names and (op is copy or op.aliasing is Aliasing.CONSUME):
                    memory.check_parts_apart(op, out)
                    self._writable.check_new(op, level, operands[0], out)
                    if op is copy:
                        memory.check_copied(operands[0], out)
            if level is None and isinstance(out, Tensor):  # a constant was given a symbolic shape
                level = out.level
            if "levels" in names:
                levels.check_nests(
                    op, cast(Values, out) if op.multiple else [out], level.number if level else 0
                )
            if "types" in names:
                levels.check_types(op, operands, params, out)
        except InvariantError as error:
            add_nests(error, operands)
            raise
        self._passed(("levels" in names) + ("types" in names))
        return out

    def _kernel(self, op: Op, operands: Sequence[Value], params: Params) -> Value:
        names = self._names
        is_clean = "nans" in names and not _within.get() and not has_nan(operands)
        if "frozen" in names:
            self._kept.check_consumable(op, operands)
        if "aliasing" in names:
            out = memory.run_kernel(op, operands, params)
            self._passed()
        else:
            out = op.kernel(*operands, **params)
        if is_clean:
            self._refuse_nan(out, str(op))
        return out

    def _refuse_nan(self, results: object, maker: str) -> None:
        if has_nan(results):
            raise broken("nans", f"{maker} made a NaN")
        self._passed()

    def keep(self, values: Sequence[Value]) -> None:
        if "frozen" in self._names:
            self._kept.keep(values)

    def reuse(self, op: Op, values: Sequence[Value]) -> None:
        if "frozen" in self._names:
            self._kept.check_unchanged(op, values)
            self._passed()

    def verify(self, program: Program) -> None:
        if "consumption" in self._names:
            verifier.verify(program)
            self._passed(len(program.nodes) + 1)

    def compare(
        self,
        program: Program,
        arguments: Sequence[NDArray],
        outputs: Sequence[NDArray],
        backend: str,
    ) -> None:
        if "compiled" in self._names:
            compiled.compare(program, arguments, outputs, backend, _unchecked)
            self._passed()
        elif "nans" in self._names:
            compiled.run_exactly(program, arguments)

    def compare_batch(
        self, name: str, results: Sequence[NDArray], loop: Callable[[], Sequence[NDArray]]
    ) -> None:
        if "batching" in self._names:
            batching.compare(name, results, loop)
            self._passed()

    def note_special_point(self, lines: Sequence[SourceLine], outcome: str) -> None:
        places = ", ".join(f"{os.path.basename(x.filename)}:{x.line}" for x in lines)
        for report in self._reports:
            if (
                text := f"{places or 'an overflow or a flat path'}: {outcome}"
            ) not in report.special_points:
                report.special_points.append(text)

    def rule(self, op: Op, line: SourceLine | None, apply: Callable[[], Any], given: Any) -> Any:
        is_clean = "nans" in self._names and not has_nan(given)
        token = _within.set(True)
        try:
            with attributed_to(line):
                out = apply()
                if is_clean:
                    self._refuse_nan(out, f"the derivative of {op}")
        except InvariantError as error:
            add_nests(error, given)
            raise
        finally:
            _within.reset(token)
        return out

    def mirror(
        self,
        ours: Callable[..., object],
        numpys: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> Any:
        if _within.get():
            return ours(*args, **kwargs)
        token = _within.set(True)
        try:
            is_clean = "nans" in self._names and not has_nan((args, kwargs))
            out = ours(*args, **kwargs)
            if is_clean:
                self._refuse_nan((out, args, kwargs), twins.name_of(numpys))
            draws = getattr(numpys, "__name__", "") == "rvs"  # so a twin would move the generator
            is_due = "layout" in self._names and out is not NotImplemented and not draws
            with peeking():
                if is_due and twins.compare_with_numpy(numpys, on_host(args), on_host(kwargs), out):
                    self._passed()
        except InvariantError as error:
            add_nests(error, args)
            raise
        finally:
            _within.reset(token)
        return out


def _unchecked(function: Callable[..., object], *args: object) -> Any:
    with debug_mode(False):
        return function(*args)


@contextlib.contextmanager
def debug_mode(
    enabled: bool = True, *, nans: bool = False, skip: str | Iterable[str] = ()
) -> Iterator[Report]:
    """Check functrans's own invariants on every op in this thread, and count the checks.

    A failed check raises ``InvariantError``. With ``nans``, so does the first op that makes a NaN.
    ``skip`` switches checks off by name: aliasing, frozen, consumption, layout, levels, types,
    compiled and batching. ``FUNCTRANS_DEBUG=1`` turns them on for a process, and
    ``debug_mode(False)`` turns them off for a block. In ``with debug_mode() as report``,
    ``report.checks`` is the count.
    """
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skipped - {*CHECKS}:
        raise ArgumentError(
            f"there is no debug check named {unknown.pop()!r}.", f"Choose from {CHECKS}."
        )
    names = frozenset({*CHECKS, *["nans"] * bool(nans)} - skipped)
    report, outer = Report(), hooks.checker.get()
    checker = DebugChecker(report, outer if isinstance(outer, DebugChecker) else None, names)
    token = hooks.checker.local.set(checker if enabled else None)
    hooks.watchers.append(checker)
    try:
        with tracking_lines():
            yield report
    finally:
        hooks.watchers.remove(checker)
        hooks.checker.local.reset(token)


if os.environ.get("FUNCTRANS_DEBUG", "0") not in ("", "0"):
    hooks.checker.process_wide = DebugChecker(Report(), None, frozenset(CHECKS))
    hooks.watchers.append(hooks.checker.process_wide)
    TRACKING.append(hooks.checker.process_wide)
