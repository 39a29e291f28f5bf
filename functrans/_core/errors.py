"""One error class per kind of mistake. Each message gives the problem, the line and the fix."""

import functools
import struct
from collections.abc import Callable, Hashable

from functrans._core.source import SourceLine, line_of, user_line


class FuncTransError(Exception):
    """The base of every error that the user can mend."""

    __module__ = "functrans"

    def __init__(self, problem: str, fix: str = "", line: SourceLine | None = None) -> None:
        super().__init__(problem, fix, line or user_line())

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            cls.__module__ = "functrans"

    def __str__(self) -> str:
        problem, fix, line = self.args
        return "\n".join(part for part in (problem, line and f"  {line}", fix) if part)


class ArgumentError(FuncTransError):
    """A transform was given arguments or options that do not fit together."""


class OutputError(FuncTransError):
    """A function returned something that its transform cannot use, such as a non-scalar loss."""


class UnsupportedError(FuncTransError):
    """A function, keyword, dtype or array type has no traced counterpart."""


class UntracedWriteError(FuncTransError):
    """A traced value was pushed into a plain ndarray, ``float()`` or compiled code."""


class EscapedValueError(FuncTransError):
    """A traced value was used after its transform had returned."""


class ValueDependenceError(FuncTransError):
    """A branch or a shape depends on a value that is batched or not known."""


class NotStaged(ValueDependenceError):
    """A branch or a loop cannot be one op of a graph, and must be left to Python.

    ``site`` says which, once that is known. Whoever began the trace then begins it again.
    """

    site: Hashable = None


class Foreseen(NotStaged):
    """What a trace assumed has failed, and it is certain that another trace can do without."""


class AskPython(FuncTransError):
    """Compiled code has met what only an eager call can answer. ``jit`` makes that call."""

    def __init__(self, problem: str = "a derivative is taken at a special point.") -> None:
        super().__init__(problem)


def not_staged(problem: str, site: Hashable = None, line: SourceLine | None = None) -> NotStaged:
    error = NotStaged(f"{problem}.", "Move that out of the branch or the loop.", line)
    error.site = site
    return error


def as_refusal(error: Exception) -> Exception:
    """Compiled code raises these for a traced number, as for any wrong type. Plain values tell."""
    if type(error) not in (TypeError, AttributeError, struct.error):
        return error
    return UntracedWriteError(f"a traced value led to {error!r}.", "", line_of(error))


def in_example(error: Exception, example: int) -> Exception:
    error.add_note(f"It arose in example {example} of the batch.")
    return error


def deferral(problem: str, site: Hashable) -> Callable[[], Exception]:
    """For a ``check`` of what staging assumed. Without a site, it is one that a graph can save."""
    if site is None:
        return functools.partial(ValueDependenceError, f"{problem}.", "", user_line())
    return functools.partial(not_staged, problem, site, user_line())


class SpecialPointError(FuncTransError):
    """The code takes a special path at this point, and the function's own slope cannot be had."""


class SharedWriteError(FuncTransError):
    """A write went to memory that is shared in a way that the transform cannot honour."""


class CapturedStateError(FuncTransError):
    """A function changed Python state that a transform would freeze or lose."""


class RandomnessError(FuncTransError):
    """A random draw would be repeated across a batch or frozen into a graph."""


class GraphMismatchError(FuncTransError):
    """A graph was called with input that breaks what it assumed while tracing."""


class GraphFileError(FuncTransError):
    """A file does not hold a graph that this process can open."""


class LimitError(FuncTransError):
    """A pytree, a graph or a Jacobian is larger than a stated limit."""


class GradcheckError(FuncTransError):
    """A derivative disagrees with finite differences, or with itself."""


class InvariantError(AssertionError):
    """A debug check failed: the fault lies in functrans or in an op's declaration."""

    __module__ = "functrans"
