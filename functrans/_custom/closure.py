"""Rules and kernels may run long after their call, and must not see what has changed since."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from functrans._array.array import layout_of, read
from functrans._array.kinds import ARRAY
from functrans._core.captures import MISSING, Captures
from functrans._core.dispatch import Level, Tensor
from functrans._core.errors import CapturedStateError, RandomnessError, SharedWriteError
from functrans._core.snapshot import same_bits, snapshot
from functrans._core.spec import Value
from functrans._graph.frozen_state import FrozenState
from functrans._ops.rules import Values
from functrans._transforms.leaves import kind_of


class Sealed(Level):
    """Surrounds code that may run any number of times, and so must have no effects."""

    repeats_draws = True

    def captured_write(self, cell: Any) -> NoReturn:
        raise SharedWriteError(
            f"code given to {self.name} wrote to an array that was made outside it.",
            "Return the new value instead.",
        )

    def draw(self, sample: Any, outer: Any) -> NoReturn:
        raise RandomnessError(
            f"{self.name} made a random draw, which its derivative rule would not see.",
            "Draw outside, and pass the numbers in as an argument.",
        )


class _Moment:
    """Everything that some code can reach, as it is now."""

    def __init__(self, code: Sequence[Any]) -> None:
        found = Captures(code[0], code)
        self.traced = [(x, read(x)) for x in found.traced if not _has_escaped(read(x))]
        # A label depends on the route taken, so each is paired with what any route would give.
        self.identities: list[tuple[str, object]] = [
            *((slot.name, slot.name.rpartition(".")[2]) for slot in found.slots),
            *((label, id(x)) for label, x in (*found.containers, *found.arrays)),
        ]
        # Snapshots, unlike FrozenState's copies, are shared by all the calls in a loop.
        self._arrays = [(label, x, snapshot(np.asarray(x))) for label, x in found.arrays]
        found.arrays, found.traced = [], []
        # A variable that is first bound after the call had no earlier value to be mistaken for.
        found.slots = [x for x in found.slots if x.value is not MISSING or "." in x.name]
        self._rest = FrozenState(found)

    def changed(self) -> set[str]:
        return {
            *self._rest.changed(),
            *(label for label, x, then in self._arrays if not same_bits(np.asarray(x), then)),
        }


def _has_escaped(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.level.alive


class Closure:
    """What some functions, and the objects that they will be given, could reach at a call."""

    def __init__(self, name: str, functions: Sequence[Any], objects: Sequence[Any] = ()) -> None:
        self._name, self._objects = name, objects
        self._code = [*filter(None, functions), *objects]
        self._call = _Moment(self._code)
        self._own: set[str] = set()  # what the code itself changes: a counter, a log, a workspace

    def values(self) -> list[Value]:
        return [value for _, value in self._call.traced]

    def claim_changes(self) -> None:
        """Put what has changed so far down to the code itself."""
        self._own |= self._call.changed()

    def refuse_later_writes(self) -> None:
        """For a kernel, which reads the arrays themselves and not what ``holding`` puts there."""
        for array, then in self._call.traced:
            now = read(array)
            is_plain = not isinstance(now, Tensor) and not isinstance(then, Tensor)
            if not (same_bits(now, then) if is_plain else now is then):
                raise self._refusal("a captured array")

    @contextlib.contextmanager
    def watching(self, function: Callable[..., Any], follower: Any = None) -> Iterator[None]:
        """Refuse the outcome of a run of ``function`` that may have read something newer.

        What its ``follower`` reaches is judged when that runs, since it may be the follower's own.
        """
        changed = self._call.changed() - self._own
        stale = self._reachable(changed, function)
        if follower:
            stale -= self._reachable(stale, follower)
        before = _Moment(self._code) if stale else None
        yield
        if before and (foreign := stale - before.changed()):
            raise self._refusal(min(foreign))
        self._own |= self._call.changed() - (changed - stale)

    def _reachable(self, labels: set[str], function: Callable[..., Any]) -> set[str]:
        if not labels:
            return set()
        reached = {identity for _, identity in _Moment([function, *self._objects]).identities}
        return labels & {label for label, identity in self._call.identities if identity in reached}

    def _refusal(self, label: str) -> CapturedStateError:
        return CapturedStateError(
            f"{label} changed between the call of {self._name} and a later run of its rule "
            "or kernel.",
            "Pass it as an argument, or bind its value now, as in lambda x, k=k: ...",
        )

    @contextlib.contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        """Have the traced arrays hold these values, which have lost the inner levels' wrappers."""
        arrays = [array for array, _ in self._call.traced]
        before = [(x._value, x._cell, x._layout, x._kind) for x in arrays]
        try:
            for array, value in zip(arrays, values, strict=True):
                layout = layout_of(array).addressable() if kind_of(array) is ARRAY else None
                array._kind = kind_of(array)
                array._value, array._cell, array._layout = value, None, layout
            with Sealed(self._name):
                yield
        finally:
            for array, state in zip(arrays, before, strict=True):
                array._value, array._cell, array._layout, array._kind = state
                array._version = -1
