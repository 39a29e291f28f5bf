"""Notices that a compiled function keeps being traced again, and works out why."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._core import pytree

MAX_RETRACES = 8  # before a warning

_SHAPES = "Pad the arrays to a few fixed sizes, or leave this function uncompiled."
_TYPES = "Convert the arguments to one type before the call."
_STATIC = "Pass what varies as a number or an array that is not static, and reuse other objects."
_CAPTURED = "Pass it as an argument instead."


class Setbacks:
    """Traces in a row that served one call each. Ever more calls then run eagerly between tries.

    The first few are forgiven, since a first call often fills a cache or loads a file.
    """

    _count = _calls_to_skip = 0

    def note(self, patience: int) -> bool:
        """Hear of one more. Says whether calls are now to be skipped."""
        self._count += 1
        self._calls_to_skip = 4 ** min(self._count - patience, 5) if self._count > patience else 0
        return self._calls_to_skip > 0

    def skips_a_call(self) -> bool:
        skips = self._calls_to_skip > 0
        self._calls_to_skip -= skips
        return skips


class Retracing:
    """Keys are as ``Compiled`` makes them: the structure, the static arguments, each leaf."""

    def __init__(self) -> None:
        self._causes: collections.Counter[tuple[str, str]] = collections.Counter()
        self._last_key: Any = None
        self._warned = False

    def note(self, key: object, changed_captures: Sequence[str]) -> str | None:
        """Hear of a trace. This gives the reason for a warning once, when one is due."""
        last, self._last_key = self._last_key, key
        if self._warned or last is None:
            return None
        if changed_captures:
            self._causes[f"the captured value {changed_captures[0]}", _CAPTURED] += 1
        elif key != last:
            self._causes[_difference(last, key)] += 1
        causes = self._causes.copy()  # other threads may be counting
        if causes.total() < MAX_RETRACES:
            return None
        self._warned = True
        (what, fix), _ = causes.most_common(1)[0]
        return f"has been traced again {MAX_RETRACES} times, because {what} keeps changing. {fix}"


def _difference(before: Any, now: Any) -> tuple[str, str]:
    structure, fixed, *leaves = now
    if fixed != before[1]:
        place, _ = next(iter({*fixed} - {*before[1]} or {*before[1]} or {*fixed}))
        return f"the static argument {place!r}", _STATIC
    if structure != before[0]:
        return "the pytree structure of the arguments", "Keep the same containers and keys."
    position = next(p for p, leaf in enumerate(leaves) if leaf != before[2 + p])
    name, old, new = (
        pytree.argument_name(structure, position),
        before[2 + position],
        leaves[position],
    )
    if _is_array_key(old) and _is_array_key(new):
        if old[1] != new[1]:
            return f"the shape of {name}", _SHAPES
    elif not isinstance(new, type) and not _is_array_key(new):
        return f"the static value {name}", _STATIC
    return f"the type of {name}", _TYPES


def _is_array_key(key: object) -> bool:
    return type(key) is tuple and issubclass(key[0], np.ndarray)
