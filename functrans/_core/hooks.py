"""Where the lower layers call the debug checks, without importing them.

Call sites read ``if hooks.watchers and (checker := hooks.checker.get())``, so that a process in
which nobody is debugging pays for one truth test.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from functrans._core.spec import Value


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
        self, program: Any, arguments: Sequence[Value], outputs: Sequence[Value], backend: str
    ) -> None:
        """Check what a backend gave against the program, run on NumPy."""

    def rule(self, op: Any, line: Any, apply: Callable[[], Any], given: Any) -> Any:
        """Run a derivative rule for the op at a line, which reads the values ``given``."""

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
