"""One trace of a function, compiled, with the assumptions under which it serves a call."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import overlaid
from functrans._compile.aftermath import subjects_of
from functrans._compile.executable import Executable, call
from functrans._compile.signature import leaf_key, unpacked_in
from functrans._compile.tracing import Trace, hidden_arguments
from functrans._core import hooks, pytree
from functrans._core.dispatch import Draw, current_level, derivative_order, is_under_reverse_mode
from functrans._core.errors import (
    AskPython,
    FuncTransError,
    NotStaged,
    UnsupportedError,
    ValueDependenceError,
)
from functrans._core.spec import SUPPORTED_DTYPES, NDArray
from functrans._ops.rules import as_in_a_loop
from functrans._state.guards import Guards
from functrans._state.places import Memory
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import operand_value, overlapping_any
from functrans._transforms.randomness import bookmark, draw

SCALARS: dict[type, Callable[..., Any]] = {float: np.float64, int: np.int64} | {
    x.type: x.type for x in SUPPORTED_DTYPES
}


class Call(NamedTuple):
    """A call of a compiled function, with its static arguments bound."""

    function: Callable[..., object]
    args: Sequence[object]
    kwargs: Mapping[str, object]
    leaves: list[Any]
    key: tuple[Hashable, ...]


def _is_debugging() -> bool:
    return bool(hooks.watchers and hooks.checker.get())


def _key_of(hidden: object) -> tuple[Hashable, list[Any]]:
    leaves, structure = pytree.flatten(hidden)
    return (structure, *map(leaf_key, leaves)), list(map(overlaid, leaves))


class Variant:
    outline: Hashable = None  # of the calls that it serves, if it has symbolic sizes

    def __init__(self, trace: Trace, backend: str) -> None:
        self.captured = captured = trace.captured
        self.executable = Executable(captured.program, backend)
        self.guards = Guards(trace.reachable)
        self._error_may_matter, self._has_staged = trace.error_may_matter, trace.stager.has_staged
        self.aftermath, self.is_new = trace.journal.aftermath, True
        self._lifted, self._identities = trace.lifted, trace.journal.identities
        self._hidden_key = _key_of(hidden_arguments(self._lifted))[0]
        self._written = [x.place.owner for x in trace.journal.changes if type(x.place) is Memory]
        self._reached = trace.reached_otherwise
        self._assumes_no_reverse_mode = trace.level.assumed_no_reverse_mode
        self._assumed_order = trace.level.assumed_order
        self._was_checked = _is_debugging()
        subjects = subjects_of(trace.boundary.given) if captured.draws else []
        places = {id(x): n for n, x in enumerate(subjects)}
        self._generators = [places.get(id(x.generator)) for x in captured.draws]
        extras = self.aftermath, self._lifted, self._identities, self._reached, captured.draws
        self._is_plain = not any(extras)
        self._fits_any = captured.arrangement.strides is None and not captured.arrangement.watched
        takes_all = len(captured.positions) == captured.structure.num_leaves
        self.is_direct = takes_all and captured.outcome.is_plain and self._is_plain

    def suits_the_setting(self) -> bool:
        """Whether it may serve a call under the transforms and the checks that are active."""
        if self._assumes_no_reverse_mode and is_under_reverse_mode():
            return False
        if self._assumed_order < math.inf and derivative_order() > self._assumed_order:
            return False
        return self._was_checked or not _is_debugging()

    def may_differ_in_python(self, error: Exception) -> bool:
        """Whether a plain call might not end in this error, or would have effects before it."""
        if type(error) is AskPython:
            return True
        if self.outline and isinstance(error, UnsupportedError | OverflowError):
            return True  # Python's arithmetic on a size, such as `2**n`, may pass 64 bits
        if isinstance(error, FuncTransError):  # as when an integer of its state passes 64 bits
            return self.blames_staging(error) or (
                isinstance(error, UnsupportedError) and bool(self._lifted)
            )
        return self._error_may_matter

    def blames_staging(self, error: Exception) -> bool:
        is_assumed = isinstance(error, UnsupportedError | ValueDependenceError)
        return isinstance(error, NotStaged) or (is_assumed and self._has_staged)

    def completed(self, given: Call) -> Call | None:
        """The call with its hidden arguments, or None if this variant does not fit it."""
        if not self._is_plain:
            hidden, leaves = hidden_arguments(self._lifted), given.leaves
            if self._written and overlapping_any(leaves, self._written):
                return None
            if hidden:
                key, more = _key_of(hidden)
                if key != self._hidden_key:
                    return None
                given = given._replace(kwargs={**given.kwargs, **hidden}, leaves=leaves + more)
            for *sides, answer in self._identities:
                a, b = (given.leaves[x] if type(x) is int else x for x in sides)
                if (a is b) != answer:
                    return None
            if self._reached and not self._reached.keys().isdisjoint(
                map(id, unpacked_in(given.args))
            ):
                return None
        return given if self._fits_any or self.captured.arrangement.fits(given.leaves) else None

    def run(self, given: Call, replay: bool = False) -> Any:
        """Its array work, which may raise. With ``replay``, ops are dispatched one by one."""
        captured, leaves = self.captured, given.leaves
        if self.is_direct and not (replay or current_level.get() or hooks.watchers):
            # No transform or check has to hear of the call, so it need not be dispatched.
            values = _plain_values(leaves)
            if values is not None:
                return captured.outcome.adopt(self.executable.run(*values))
        if not captured.draws:
            return self._run(leaves, (), replay)
        subjects = subjects_of([*given.args, *given.kwargs.values()])
        draws = [
            x if place is None else x._replace(generator=subjects[place])
            for x, place in zip(captured.draws, self._generators, strict=True)
        ]
        take_back_draws = bookmark(x.generator for x in draws)
        try:
            return self._run(leaves, draws, replay)
        except Exception:
            take_back_draws()  # or each retry would favour the numbers that suit its own path
            raise

    def _run(self, leaves: Sequence[object], draws: Sequence[Draw], replay: bool) -> Any:
        captured, executable = self.captured, self.executable
        values = [operand_value(leaves[position]) for position in captured.positions]
        values += map(draw, draws)
        if replay:
            return captured.outcome.finish(leaves, executable.program.run(*values), Exit(leaves))
        results = as_in_a_loop(call, values, {"executable": executable})
        if (
            captured.outcome.is_plain
            and current_level.get() is None
            and Array not in map(type, leaves)
        ):
            return captured.outcome.adopt(cast(Sequence[NDArray], results))
        return captured.outcome.finish(leaves, results, Exit(()))


def _plain_values(leaves: Sequence[object]) -> list[NDArray] | None:
    """The leaves as a kernel takes them, unless any needs more than a trivial conversion."""
    values: list[NDArray] = []
    for leaf in leaves:
        if type(leaf) is np.ndarray and leaf.dtype.isnative:
            values.append(leaf)
        elif type(leaf) in SCALARS:
            values.append(SCALARS[type(leaf)](leaf))
        else:
            return None
    return values
