"""Tells the journal what a library's function is about to write to."""

import bisect
import collections
import contextvars
import functools
import gc
import heapq
import inspect
import operator
import random
import types
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.constants import IN_PLACE
from functrans._array.overlays import overlaid
from functrans._routing.table import Callee
from functrans._state.hidden import hidden_state_of
from functrans._state.journal import as_target, current_journal
from functrans._state.places import (
    ATOMS,
    CONTAINERS,
    GENERATORS,
    Attribute,
    Contents,
    Item,
    Stream,
    Variable,
)
from functrans._state.reachable import Reachable

_AUGMENTED = {f"__{function.__name__}__" for function in IN_PLACE}
_CONTAINER_METHODS = _AUGMENTED | {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "add"),
    *("setdefault", "popitem", "discard", "appendleft", "extendleft", "popleft", "rotate"),
    *("move_to_end", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__setitem__", "__delitem__", "__init__"),
}
_ARRAY_METHODS = _AUGMENTED | {"fill", "put", "sort", "partition", "setfield", "__setitem__"}
# These write to their first argument, which has this name.
WRITERS: dict[object, str] = {
    np.copyto: "dst", np.put: "a", np.place: "arr", np.putmask: "a", np.fill_diagonal: "a",
    np.put_along_axis: "arr", np.nan_to_num: "x", random.shuffle: "x", np.random.shuffle: "x",
    **dict.fromkeys((heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace), ""),
    **dict.fromkeys((heapq.heappushpop, bisect.insort_left, bisect.insort_right), ""),
    **dict.fromkeys((operator.setitem, operator.delitem, *IN_PLACE), ""),
}  # fmt: skip
WRITING_NAMES = frozenset(
    {*_CONTAINER_METHODS, *_ARRAY_METHODS, "at", "setattr", *(f.__name__ for f in WRITERS)}  # type: ignore[attr-defined]
)
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_READING_METHODS = frozenset({"get", "items", "keys", "values", "copy"})
_COPIED_BYTES = 1 << 20  # a larger array is not recorded on the mere chance of a write


def quick_method(method: Callee, receiver: Any) -> Callee | None:
    """What to call for the commonest methods of lists, dicts and arrays, whatever the arguments."""
    name = method.__name__
    if name == "append":
        if (journal := current_journal.get()) is not None:
            journal.note_append(receiver)
        return method
    return method if name in _READING_METHODS and type(receiver) is dict else None


def target(x: Any, *sources: object) -> Any:
    """What a function is to write to in place of ``x``."""
    if isinstance(x, CONTAINERS):
        if (journal := current_journal.get()) is not None:
            journal.note_contents(x)
        return x
    x = overlaid(x)
    return as_target(x, *sources) if issubclass(type(x), np.ndarray) else x


def _note_lasting_write(receiver: object) -> None:
    """Of a table or a buffer, which the receiver may only point to, as ``frame.loc`` does."""
    journal = current_journal.get()
    if journal is not None and journal.is_watched and type(receiver) is not Array:
        for owner in (receiver, *gc.get_referents(receiver)):
            if not isinstance(owner, np.ndarray | Array) and hidden_state_of(owner) is not None:
                journal.hear_lasting_write(owner)


def _note_method(receiver: Any, name: str, args: tuple[Any, ...]) -> None:
    if (journal := current_journal.get()) is None:
        return
    if name in ("__setattr__", "__delattr__") and args and type(args[0]) is str:
        journal.note_attribute(receiver, args[0])
    elif type(receiver) is contextvars.ContextVar and name in ("set", "reset"):
        journal.note(Variable(receiver))
    elif isinstance(receiver, GENERATORS):
        if id(receiver) not in journal.covered:
            journal.note(Stream(receiver))
    elif name not in _CONTAINER_METHODS:
        return
    elif not isinstance(receiver, CONTAINERS):
        _note_lasting_write(receiver)
    elif isinstance(receiver, list) and name in ("append", "extend", "__iadd__"):
        journal.note_append(receiver)
    elif (
        type(receiver) in (dict, collections.defaultdict)
        and name in ("setdefault", "__setitem__")
        and args
    ):
        journal.note(Item(cast(dict[object, object], receiver), args[0]))
    else:
        journal.note_contents(receiver)


@functools.lru_cache(maxsize=1024)
def _position_in_numpys(name: str) -> int | None:
    if name == "dot":  # which has no signature in some releases
        return 2
    try:
        parameters = inspect.signature(getattr(np, name)).parameters
    except (AttributeError, TypeError, ValueError):
        return None
    out = parameters.get("out")
    return list(parameters).index("out") if out and out.kind is not out.KEYWORD_ONLY else None


def _position_of_out(function: object, name: str, receiver: object) -> int | None:
    """Where one of NumPy's functions, or an array's method of that name, takes ``out``."""
    is_method = isinstance(receiver, np.ndarray | Array)
    if not (is_method or vars(np).get(name) is function):
        return None
    position = _position_in_numpys(name)
    return None if position is None else position - is_method


def prepared(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callee, tuple[Any, ...]]:
    """The function and the arguments to use, once its targets are noted. It updates ``kwargs``."""
    name, receiver = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    sources: tuple[object, ...] = args, list(kwargs.values())
    if type(function) in _DESCRIPTORS and args:  # as in `dict.__setitem__(self, key, value)`
        if not issubclass(type(args[0]), np.ndarray) or name not in _ARRAY_METHODS:
            _note_method(args[0], name, args[1:])
            return function, args
        return prepared(getattr(args[0], name), args[1:], kwargs)
    if issubclass(type(receiver), np.ndarray):
        sources = (*sources, overlaid(receiver))
        stand_in = target(receiver, *sources) if name in _ARRAY_METHODS else overlaid(receiver)
        function = function if stand_in is receiver else getattr(stand_in, name)
    elif type(receiver) is Array:
        sources = (*sources, receiver)
    elif receiver is not None:
        _note_method(receiver, name, args)
        if kwargs.get("inplace") is True:
            _note_lasting_write(receiver)
    if (out := kwargs.get("out")) is not None:
        is_many = type(out) is tuple
        kwargs["out"] = (
            tuple(target(x, *sources) for x in out) if is_many else target(out, *sources)
        )
    original = (
        getattr(function, "__wrapped__", function)
        if type(function) is types.FunctionType
        else function
    )
    keyword = WRITERS.get(original) if type(original).__hash__ is not None else None
    if original is np.nan_to_num and kwargs.get("copy", args[1] if len(args) > 1 else True):
        keyword = None
    written = range(0)
    if isinstance(original, np.ufunc):
        written = range(original.nin, len(args))
    elif original is np.nditer and "write" in str((args[2:3], kwargs.get("op_flags"))):
        operands = args[0] if args else kwargs.get("op")
        for operand in operands if isinstance(operands, list | tuple) else [operands]:
            target(operand)
    elif len(args) > 1 and (position := _position_of_out(original, name, receiver)) is not None:
        written = range(position, position + 1)
    elif keyword in kwargs:
        kwargs[keyword] = target(kwargs[keyword], *sources)
    elif (
        keyword is not None
        or name == "shuffle"
        or (name == "at" and hasattr(getattr(original, "__self__", None), "nin"))
    ):
        written = range(1)
    if written:
        args = tuple(target(x, *sources) if n in written else x for n, x in enumerate(args))
    return function, args


def _may_change(x: object) -> bool:
    return type(x) not in ATOMS and type(x) is not Array


def note_all_reachable(
    function: Callee, roots: Iterable[object], numbers_only: bool = False
) -> None:
    """Record all that code which passes through no hook could write to.

    ``numbers_only`` leaves out what a library is likely to fill as a cache.
    """
    if (journal := current_journal.get()) is None:
        return
    unheard = [x for x in (function, *roots) if id(x) not in journal.walked and _may_change(x)]
    if not unheard:
        return
    journal.walked.update((id(x), x) for x in unheard)
    found = Reachable(function, unheard)
    for _, place, value, _ in found.bindings:
        if type(place) is Contents and isinstance(place.owner, dict) and numbers_only:
            for key, item in place.owner.items():
                if (
                    isinstance(item, int | float | np.number | np.ndarray)
                    and type(item) is not bool
                ):
                    journal.note(Item(place.owner, key))
        elif type(place) in (Item, Attribute, Contents) and not (numbers_only and value is None):
            journal.note(place)
    for x in () if numbers_only else found.seen.values():
        if type(x) is list:  # one that is only appended to has no binding
            journal.note_append(x)
    for _, array in found.arrays:
        if array.nbytes <= _COPIED_BYTES and array.flags.writeable:
            journal.note_memory(array)
