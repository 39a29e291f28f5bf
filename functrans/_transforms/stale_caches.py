"""Refuses a derivative that a cache would lose.

    if not np.array_equal(x, self.x):
        self.x, self.energy = x.copy(), expensive(x)
    return self.energy

After a plain call at ``x``, the gradient at ``x`` would find the stored energy, which is a
constant, and so be 0. The sign is that a differentiated value equals, to the bit, something that
the function itself stores for later calls.
"""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, is_differentiated
from functrans._array.operands import as_array, value_of
from functrans._core.errors import CapturedStateError
from functrans._core.source import as_written, user_line
from functrans._ops.control import check
from functrans._state.journal import Journal, current_journal
from functrans._state.names import names_in
from functrans._state.reachable import Reachable

COMPARISONS = (operator.eq, operator.ne, np.equal, np.not_equal)
COMPARISONS += (np.array_equal, np.array_equiv, np.allclose, np.isclose)  # type: ignore[assignment]


def _stored_by(journal: Journal) -> dict[int, str]:
    """The old objects that lie under a name to which the code that has run assigns."""
    assigned: set[str] = set()
    roots: list[object] = []
    enclosing: Journal | None = journal
    while enclosing is not None:
        for function in enclosing.callees:
            assigned |= names_in(as_written(function.__code__)).assigned  # type: ignore[attr-defined]
        roots += [enclosing.function, *enclosing.arguments]
        enclosing = enclosing.parent
    if journal.stored is None or journal.stored[0] != assigned:
        found = Reachable(None, roots if assigned else ())
        labels = found.labels | {id(x.value): x.name for x in found.bindings}
        stored = {
            key: x for key, x in labels.items() if assigned.intersection(re.findall(r"\w+", x))
        }
        journal.stored = assigned, stored, found  # which keeps those ids valid
    return journal.stored[1]


def _refuse_if_stale(fresh: Array, kept: Any) -> None:
    journal = current_journal.get()
    is_literal = type(kept) in (int, bool) or (type(kept) is float and not kept)
    if journal is None or is_literal or np.shape(kept) != fresh.shape or not fresh.size:
        return
    if (label := _stored_by(journal).get(id(kept))) is not None:
        error = functools.partial(
            CapturedStateError,
            f"a differentiated value equals {label}, which an earlier call stored. What the "
            "function has kept for that value is a constant, and would give no derivative.",
            "Clear that cache before the call, or compare functrans.stop_gradient(x).",
            user_line(),
        )
        check(value_of(np.any(np.subtract(fresh, as_array(kept)))), error=error)


def checking(compare: Callable[..., Any]) -> Callable[..., Any]:
    """A comparison that makes sure of this first."""

    @functools.wraps(compare, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        if len(args) >= 2 and all(isinstance(x, np.ndarray | float) for x in args[:2]):
            flags = [type(x) is Array and is_differentiated(x) for x in args[:2]]
            if flags[0] != flags[1]:
                _refuse_if_stale(args[flags[1]], args[flags[0]])
        return compare(*args, **kwargs)

    return checked
