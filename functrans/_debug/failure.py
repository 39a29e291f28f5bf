"""How a failed check is reported: the invariant, the op, the nest of wrappers and the line."""

from collections.abc import Iterable
from typing import Any

from functrans._array.array import Array
from functrans._core.dispatch import Tensor
from functrans._core.errors import InvariantError
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import describe

CHECKS = ("aliasing", "frozen", "consumption", "layout", "levels", "types", "compiled", "batching")
_NEST = "\n  on "


class NanError(InvariantError, FloatingPointError):
    """An op made a NaN under ``debug_mode(nans=True)``."""


def broken(invariant: str, detail: str, line: SourceLine | None = None) -> InvariantError:
    line = line or user_line()
    kind = NanError if invariant == "nans" else InvariantError
    return kind(f"the {invariant} check failed: {detail}" + (f"\n  {line}" if line else ""))


def nest(x: Any) -> str:
    """Such as ``GradTensor(BatchedTensor(float64[4,3]))``."""
    if type(x) is Array:
        x = x._value if x._cell is None else x._cell.root.value
    if not isinstance(x, Tensor):
        return describe(x)
    return f"{type(x).__name__}({describe(x) if x.value is None else nest(x.value)})"


def add_nests(error: InvariantError, operands: Iterable[Any]) -> None:
    """Name the operands. Each enclosing op does so in turn, so the fullest nests remain."""
    nests = [nest(x) for x in operands if hasattr(x, "dtype") and hasattr(x, "shape")]
    if nests and len(error.args) == 1:
        error.args = (error.args[0].partition(_NEST)[0] + _NEST + ", ".join(nests),)
