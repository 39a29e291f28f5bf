"""What a traced call did apart from array work, in a form that each later call can repeat.

It is a copy of the objects involved, with a hole wherever they held a traced value or a part of
the arguments. A call fills the holes in a further copy, and then has the effects and changes.
"""

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.array import Array
from functrans._array.kinds import WEAK
from functrans._array.operands import ArrayLike
from functrans._array.overlays import overlaid, overlay_under, owner_of
from functrans._compile.trace_level import TraceLevel
from functrans._core import pytree
from functrans._core.dispatch import inside_transform
from functrans._core.sizes import Size, as_number
from functrans._state.journal import assign
from functrans._state.objects import DESCEND, Privacy, blank_like, may_hold_traced, substituted
from functrans._state.places import MISSING, Place, Stored, namespace_of
from functrans._transforms.boundary import Boundary
from functrans._transforms.devices import released
from functrans._transforms.instances import containers_in
from functrans._transforms.settling import objects_among


class Change(NamedTuple):
    place: Place[Stored]
    after: Stored


def subjects_of(arguments: Sequence[object]) -> list[object]:
    """The objects among some arguments. Those of a later call stand where these did."""
    found: list[object] = []
    for argument in arguments:
        leaves, structure = pytree.flatten(argument)
        found += [*containers_in(argument, structure), *objects_among(leaves)]
    return [*found, *(x for x in map(namespace_of, found) if x is not None)]


class _Hole:
    """Stands for one of a call's results, or else of its subjects."""

    def __init__(self, index: int, is_result: bool) -> None:
        self.index, self.is_result = index, is_result


class _Kept:
    """Stands for an object that is the same in every call."""

    def __init__(self, target: object) -> None:
        self.target = target


class _Copied(_Kept):
    """Stands for a new object whose insides we do not know, and which holds nothing traced."""


class _CannotCopy(Exception):
    pass


def _twin(x: object) -> object:
    if (twin := blank_like(x)) is None:
        raise _CannotCopy(type(x).__name__)
    return twin


class Aftermath:
    def __init__(
        self,
        results: list[object],
        changes: Sequence[Change],
        level: TraceLevel,
        boundary: Boundary,
        privacy: Privacy,
        is_old: Callable[[object], bool],
    ) -> None:
        self._privacy, self._is_old = privacy, is_old
        self._subjects = {id(x): n for n, x in enumerate(subjects_of(boundary.given))}
        self._subjects |= {id(x): self._subjects[id(y)] for x, y in boundary.stand_ins()}
        self._arrays: list[Array] = []
        self._stand_ins: dict[int, object] = {}  # where the objects themselves are to be filled
        self._owners: set[int] = set()
        self._result_ids = {id(x): n for n, x in enumerate(results)}
        self._results = results  # which keeps those ids valid
        self._places = [(type(x.place), x.place.key) for x in changes]
        self.needs_subjects, self._has_sizes = False, level.sizes is not None
        self._is_copy = level.reason is None
        parts = tuple(results), tuple((x.place.owner, x.after) for x in changes)
        if self._is_copy:
            self._effects = [x._replace(args=(), kwargs={}) for x in level.effects]
            given = tuple((tuple(x.args), tuple(x.kwargs.items())) for x in level.effects)
            try:
                self._parts = substituted((*parts, given), self._hollowed, _twin)
            except Exception as error:  # whatever the reason, the objects can serve this call
                level.let_go(f"it leaves behind an object that cannot be made again ({error})")
                self._is_copy = False
        if not self._is_copy:
            self._effects, self._parts, self._arrays = [], (*parts, ()), []
            substituted(self._parts, self._collected)
        self._are_numbers = [x._kind is WEAK for x in self._arrays]
        del self._privacy, self._is_old

    def take_arrays(self) -> list[Array]:
        """The hidden results."""
        arrays, self._arrays = self._arrays, []
        return arrays

    def _hole(self, array: Array) -> _Hole:
        self._arrays.append(array)
        return _Hole(len(self._arrays) - 1, is_result=True)

    def _standing_for(self, x: Any) -> object:
        """What stands for an object that is not to be descended into, or else MISSING."""
        if id(x) in self._subjects and type(x) is not tuple:
            self.needs_subjects = True
            return _Hole(self._subjects[id(x)], is_result=False)
        if type(x) is Size:
            return self._hole(as_number(x))
        if type(x) is Array:
            overlay = overlay_under(x)
            is_view = overlay is not None and self._is_old(overlay.owner)
            return _Kept(overlay.plain_view(x)) if overlay and is_view else self._hole(x)
        if self._is_old(x) or (type(x) is np.ndarray and self._is_old(owner_of(x))):
            return _Kept(x)
        return self._hole(traced) if type(traced := overlaid(x)) is Array else MISSING

    def _hollowed(self, x: Any) -> object:
        if (found := self._standing_for(x)) is not MISSING:
            return found
        if isinstance(x, tuple) or type(x) is types.MethodType:
            return DESCEND
        if not self._privacy.is_private(x) or (type(x) is types.FunctionType and not x.__closure__):
            if may_hold_traced([x]) and self._hides_traced(x):
                raise _CannotCopy(type(x).__name__)
            return _Kept(x)
        if isinstance(x, np.ndarray) and x.dtype != object:
            if id(owner := owner_of(x)) in self._owners:
                raise _CannotCopy("arrays that share memory")
            self._owners.add(id(owner))
            return _Copied(x)
        if blank_like(x) is not None or isinstance(x, ArrayLike):
            return DESCEND
        if type(x) is types.FunctionType or self._hides_traced(x):
            raise _CannotCopy(type(x).__name__)
        return _Copied(copy.deepcopy(x))

    def _hides_traced(self, x: object) -> bool:
        """Whether an object that cannot be descended into holds an array or a size of the trace."""
        return bool(Privacy([x], self._is_old).arrays()) or (
            self._has_sizes and may_hold_traced([x])
        )

    def _collected(self, x: object) -> object:
        if (found := self._standing_for(x)) is MISSING:
            return DESCEND
        self._stand_ins[id(x)] = found
        return x

    def finish(self, returned: Any, arguments: Sequence[object]) -> Any:
        """Repeat it, given what the trace's outcome rebuilt. It gives the function's result."""
        out, values = returned
        subjects = subjects_of(arguments) if self.needs_subjects else []

        def filled(x: Any) -> object:
            x = x if self._is_copy else self._stand_ins.get(id(x), x)
            if type(x) is not _Hole:
                return (
                    x.target
                    if type(x) is _Kept
                    else copy.deepcopy(x.target)
                    if type(x) is _Copied
                    else DESCEND
                )
            if not x.is_result:
                return subjects[x.index]
            value = values[x.index]
            if type(value) in (int, float, complex, bool):
                return value
            return (
                value.item()
                if self._are_numbers[x.index]
                else released(value)
                if not inside_transform()
                else value
            )

        results, changes, effects = substituted(
            self._parts, filled, _twin if self._is_copy else lambda x: x
        )
        for effect, (args, kwargs) in zip(self._effects, effects, strict=True):
            effect._replace(args=args, kwargs=dict(kwargs)).happen()
        for (kind, key), (owner, after) in zip(self._places, changes, strict=True):
            assign(kind(owner, key), after)
        if not results:
            return out
        return pytree.map_leaves(
            lambda x: results[self._result_ids[id(x)]] if id(x) in self._result_ids else x, out
        )
