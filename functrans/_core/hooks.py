"""Where the lower layers call the debug checks, without importing them.

Call sites read ``if hooks.watchers and (checker := hooks.checker.get())``, so that a process in
which nobody is debugging pays for one truth test.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from functrans._core.source import SourceLine
from functrans._core.spec import NDArray, Value


class Checker(Protocol):
    def dispatch(self, op: Any, level: Any, operands: Sequence[Value], params: Any) -> Value:
        """Run an op on a level, or on its kernel if that is None."""

    def keep(self, values: Sequence[Value]) -> None:
        """Hear that a rule will read these values later."""

    def reuse(self, op: Any, values: Sequence[Value]) -> None:
        """Hear that a rule is about to read values that it kept."""

    def verify(self, program: Any) -> None:
        """Check a program that was just traced or rewritten."""

    def compare(
        self, program: Any, arguments: Sequence[NDArray], outputs: Sequence[NDArray], backend: str
    ) -> None:
        """Check what a backend gave against the program, run on NumPy."""

    def compare_batch(
        self, name: str, results: Sequence[NDArray], loop: Callable[[], Sequence[NDArray]]
    ) -> None:
        """Check what a user's batch rule gave against a loop over the examples."""

    def rule(self, op: Any, line: Any, apply: Callable[[], Any], given: Any) -> Any:
        """Run a derivative rule for the op at a line, which reads the values ``given``."""

    def note_special_point(self, lines: Sequence[SourceLine], outcome: str) -> None:
        """Hear what became of a derivative that met ties at these lines."""

    def mirror(
        self, ours: Callable[..., Any], numpys: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """Run an Array operation, and NumPy's own beside it."""


class CheckerVariable:
    """The checker of this thread or task, or else that of the whole process."""

    def __init__(self) -> None:
        self.local: ContextVar[Checker | None] = ContextVar("functrans checker")
        self.process_wide: Checker | None = None

    def get(self) -> Checker | None:
        return self.local.get(self.process_wide)


checker = CheckerVariable()
watchers: list[Checker] = []  # every checker that is switched on, in any thread

# `batch_of_parts(op, size, batched, *operands, **params)` batches an op by way of its parts. The
# batching interpreter lies above the ops, and fills this in.
batch_of_parts: Callable[..., Value]
# `repeat(count, bound, step, constants, carry)` makes a loop. `_parts` fills it in.
repeat: Callable[..., Sequence[Value]]
# What `vmap` does when its examples diverge, inside `jit` and outside it. `_parts` fills these in.
staged_vmap: Callable[..., object]
compiled_vmap: Callable[..., object]
# `begin_watch(subject)` gives what watches a derivative for special points. `_parts` fills it in.
begin_watch: Callable[..., Any]
# Whether an op would take different paths for the examples, given its operands and their flags.
diverges: Callable[..., bool]
# Calls a user's function, routed. `_parts` fills it in.
call_routed: Callable[..., object]
