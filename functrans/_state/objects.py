"""Walks over any Python objects, to find traced values in them and to replace those."""

import collections
import copy
import functools
import gc
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from functrans._array.array import Array, is_traced
from functrans._array.operands import ArrayLike
from functrans._array.overlays import overlaid
from functrans._core import pytree
from functrans._core.dispatch import Level, Tensor
from functrans._core.sizes import Size
from functrans._core.source import is_library_file
from functrans._state.places import ATOMS, CONTAINERS, Stored, places_in

DESCEND: Stored = object()

_ENDS = (type, types.ModuleType, types.FrameType, np.dtype)  # they lead on to the whole program
_HEAP_TYPE = 1 << 9
_SEARCHED = 5000  # objects


def _parts(x: Stored) -> list[object]:
    """Each reference that an object holds, but for those to a function's globals."""
    cls = type(x)
    if cls is types.FunctionType:
        return [x.__closure__, x.__defaults__, x.__kwdefaults__]
    if cls in (Array, Size) or issubclass(cls, Tensor | Level):  # these lead on to the whole trace
        return []
    found = gc.get_referents(x)
    if issubclass(cls, np.ndarray):
        found += [x.base, *(x.flat if x.dtype == object and x.base is None else ())]
    return found


def may_hold_traced(roots: Iterable[object], or_user_code: bool = False) -> bool:
    """Whether these lead to a traced value, or too far to tell."""
    pending, seen = list(roots), set[int]()
    while pending:
        x = pending.pop()
        if type(x) in ATOMS or id(x) in seen or issubclass(type(x), _ENDS):
            continue
        seen.add(id(x))
        if type(x) is Size or (type(traced := overlaid(x)) is Array and is_traced(traced)):
            return True
        is_users = type(x) is types.FunctionType and not is_library_file(x.__code__.co_filename)
        if (is_users and or_user_code) or len(seen) > _SEARCHED:
            return True
        parts = _parts(x)
        if not ATOMS.issuperset(map(type, parts)):
            pending += parts
    return False


def leads_to(roots: Iterable[object], target: object) -> bool:
    pending, seen = list(roots), set[int]()
    while pending:
        if (x := pending.pop()) is target:
            return True
        if type(x) not in ATOMS and id(x) not in seen and not issubclass(type(x), _ENDS):
            seen.add(id(x))
            pending += _parts(x)
    return False


class Privacy:
    """Which objects can be reached only through some roots, and so were made by a call.

    It works as the garbage collector does: an object with more references than the walk has met is
    held from outside, and so is all that it holds. The caller must hold none but the roots.
    """

    def __init__(self, roots: Sequence[object], is_old: Callable[[object], bool]) -> None:
        self.found: dict[int, object] = {id(root): root for root in roots}
        edges = self._walk(is_old)
        met = collections.Counter(key for parts in edges.values() for key in parts)
        self.found[0] = object()  # a control, since the count varies with the interpreter
        counts = {key: sys.getrefcount(self.found[key]) for key in self.found}
        exempt = {0, *map(id, roots)}
        pending = [
            key for key in counts if counts[key] - met[key] > counts[0] and key not in exempt
        ]
        self._shared = set(pending)
        while pending:
            fresh = set(edges.get(pending.pop(), ())) - self._shared - exempt
            self._shared |= fresh
            pending += fresh

    def _walk(self, is_old: Callable[[object], bool]) -> dict[int, list[int]]:
        edges: dict[int, list[int]] = {}
        pending, roots = list(self.found), set(self.found)
        while pending:
            holder = self.found[key := pending.pop()]
            edges[key] = []
            for part in _parts(holder):
                if type(part) in ATOMS or is_old(part):
                    continue
                edges[key].append(id(part))
                is_end = issubclass(type(part), _ENDS) and not (
                    key in roots and isinstance(part, type)
                )
                if id(part) not in self.found and not is_end:
                    self.found[id(part)] = part
                    pending.append(id(part))
        return edges

    def is_private(self, x: object) -> bool:
        return id(x) in self.found and id(x) not in self._shared

    def arrays(self) -> list[Array]:
        return [x for x in self.found.values() if type(x) is Array]


def is_plain_instance(x: object) -> bool:
    """Whether its attributes are all that there is to it."""
    cls = type(x)
    is_python = all(base.__flags__ & _HEAP_TYPE for base in cls.__mro__[:-1])
    return is_python and cls is not object and cls.__new__ is object.__new__


def blank_like(x: Stored) -> object | None:
    """A new object of the same kind, for ``substituted`` to fill, if there is a way to make one."""
    cls: type[object] = type(x)
    if is_plain_instance(x):
        return object.__new__(cls)
    if cls in (collections.defaultdict, collections.deque, types.SimpleNamespace, np.ndarray):
        return cast(object, copy.copy(x))
    base: Stored = next(
        (base for base in (collections.OrderedDict, *CONTAINERS) if base in cls.__mro__), None
    )
    return (
        cast(object, base.__new__(cls))
        if base in (collections.OrderedDict, list, dict, set)
        else None
    )


def with_overlays_applied(root: object, show: Callable[[Array], object] = lambda x: x) -> object:
    """For code that only reads, and is not routed: a copy whose arrays show their true values."""

    def swap(x: object) -> object:
        if type(traced := overlaid(x)) is Array:
            return show(traced)
        can_copy = isinstance(x, tuple) or (
            not isinstance(x, np.ndarray) and blank_like(x) is not None
        )
        return DESCEND if can_copy and may_hold_traced([x]) else x

    return substituted(root, swap, blank_like)


def substituted(
    root: Stored,
    swap: Callable[[Stored], Stored],
    twin_of: Callable[[Stored], Stored] = lambda x: x,
) -> Stored:
    """``root``, with ``swap(x)`` for each object in it, unless that is ``DESCEND``.

    The objects that it descends into are changed in place, or else their twins are filled. Shared
    objects stay shared, and cycles are no trouble.
    """
    done: dict[
        int, tuple[Stored, Stored]
    ] = {}  # the original is kept, so that its id stays its own
    pending: list[tuple[Stored, Stored]] = []

    def visit(x: Stored) -> Stored:
        if type(x) in ATOMS:
            return x
        if id(x) not in done:
            new = swap(x)
            done[id(x)] = x, (descend(x) if new is DESCEND else new)
        return done[id(x)][1]

    def descend(x: Stored) -> Stored:
        cls = type(x)
        if issubclass(cls, _ENDS) or cls in (Array, Size):
            return x
        if issubclass(cls, ArrayLike) or hasattr(cls, "_imitated"):  # it rebuilds as a real one
            leaves, structure = pytree.flatten(x)
            return x if structure.is_leaf() else structure.unflatten(map(visit, leaves))
        if cls is types.MethodType:
            return types.MethodType(x.__func__, visit(x.__self__))
        if cls is functools.partial:  # whose parts cannot be set
            parts = x.func, x.args, tuple(x.keywords.items())
            function, args, keywords = new = descend(parts)
            return x if new is parts else cls(function, *args, **dict(keywords))
        if issubclass(cls, tuple | frozenset):
            items = [visit(item) for item in x]
            base: Stored = tuple if isinstance(x, tuple) else frozenset
            is_same = all(a is b for a, b in zip(items, x, strict=True))
            return x if is_same else base.__new__(cls, items)
        pending.append((x, twin := twin_of(x)))
        return twin

    result = visit(root)
    while pending:
        original, twin = pending.pop()
        if type(original) is types.FunctionType:
            visit(original.__closure__)
        for source, target in zip(places_in(original), places_in(twin), strict=True):
            old = source.get()
            new = descend(old) if type(old) is tuple and source.key is None else visit(old)
            if new is not old or twin is not original:
                target.set(new)
    visit = descend = None  # type: ignore[assignment]  # they refer to each other, and so to `done`
    return result
