"""``functionalize``: a function's writes to its arguments land at the end, or not at all."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.cell import Ownership
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import Level
from functrans._core.errors import SharedWriteError
from functrans._core.snapshot import same_bits
from functrans._core.spec import Value
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_value
from functrans._transforms.outcome import Outcome
from functrans._transforms.transformed import Transformed


def _refuse_stale_arguments(boundary: Boundary) -> None:
    """Refuse if the caller's array changed, by another name, after the function had read it."""
    for position, (cell, layout, _) in boundary.admitted.items():
        source = boundary.leaves[position]
        if type(source) is Array or cell.writes or cell.ownership is Ownership.BORROWED:
            continue
        if not same_bits(np.asarray(cell.read(layout)), np.asarray(entry_value(source))):
            raise SharedWriteError(
                f"{boundary.leaf_name(position)} was changed through a closure, global or "
                "attribute, which functionalize keeps apart from the argument.",
                "Use the argument alone, or pass a copy.",
            )


def _run_functionalize(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    write_back: bool,
) -> Any:
    boundary = Boundary("functionalize", args, kwargs, aliased=True)
    values: list[Value] = []
    with Level("functionalize") as level:
        boundary.admit_rest()
        outcome = Outcome(boundary, boundary.call(function, level), values, write_back)
    _refuse_stale_arguments(boundary)
    return outcome.finish(boundary.leaves, values, Exit(boundary.leaves))


def functionalize(
    f: Callable[Parameters, Result], *, write_back: bool = True
) -> Callable[Parameters, Result]:
    """A function whose writes to its arguments land once, when it has returned.

    With ``write_back=False`` they do not land at all, so the function is pure.
    """
    return Transformed(_run_functionalize, f, {"write_back": write_back})
