"""How a failed check is reported."""

from functrans._core.errors import InvariantError
from functrans._core.source import SourceLine, user_line


def broken(invariant: str, detail: str, line: SourceLine | None = None) -> InvariantError:
    line = line or user_line()
    return InvariantError(
        f"the {invariant} check failed: {detail}" + (f"\n  {line}" if line else "")
    )
