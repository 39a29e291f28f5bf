"""The hooks of ``for``, ``with``, ``except``, ``match``, ``global`` and ``nonlocal``."""

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._core.dispatch import BODIES
from functrans._core.errors import FuncTransError, InvariantError
from functrans._routing.following import python_method
from functrans._routing.router import call_now
from functrans._routing.syntax import Pattern
from functrans._state.journal import current_journal
from functrans._state.places import Attribute, Item

_OURS = (FuncTransError, InvariantError)
_ITERATED_AS_THEY_ARE = frozenset({range, list, tuple, dict, Array, zip, enumerate})
_GIVE_TUPLES = frozenset({zip, enumerate, type({}.items()), itertools.product, np.ndindex})


def _is_refusal(error: BaseException | None) -> bool:
    """Whether an error is ours, perhaps inside the one that NumPy makes of it."""
    return error is not None and (isinstance(error, _OURS) or isinstance(error.__cause__, _OURS))


def _rows(array: Any) -> Any:
    """The loop's body may give the array an overlay, so each row is looked up when it is due."""
    return (overlaid(array)[index] for index in range(len(array)))


def _by_position(get: types.FunctionType, sequence: object) -> Iterator[object]:
    """As Python iterates over an object that has only ``__getitem__``."""
    with contextlib.suppress(IndexError, StopIteration):
        for position in itertools.count():
            yield call_now(get, sequence, position)


def iterable(target: Any) -> Any:
    """What to iterate over in place of an object."""
    cls = type(target)
    if BODIES and (journal := current_journal.get()) is not None:
        journal.hear_iteration(target)
    if cls in _ITERATED_AS_THEY_ARE:
        return target
    if cls is np.ndarray:
        return _rows(target) if target.ndim else target
    if cls is np.flatiter:
        return (overlaid(target.base).flat[target.index - 1] if OVERLAYS else x for x in target)
    if (method := python_method(cls, "__iter__")) is None:
        get = None if hasattr(cls, "__iter__") else python_method(cls, "__getitem__")
        return overlaid(target) if get is None else _by_position(get, target)
    iterator = call_now(method, target)
    if (step := python_method(type(iterator), "__next__")) is None:
        return iterator
    return map(functools.partial(call_now, step), itertools.repeat(iterator))


def unpacked(value: Any, pattern: tuple[Pattern, ...]) -> Any:
    """What to assign to a tuple of targets: ``iterable``, at each depth that is taken apart."""
    items = iterable(value)
    if tuple not in map(type, pattern):
        return items
    try:
        rest = iter(items)
    except TypeError:
        return items  # for Python's own error, as is the wrong number of items
    if ... in pattern:
        found, star = list(rest), pattern.index(...)
        starred = (None,) * (len(found) - len(pattern) + 1)
        pattern = (*pattern[:star], *starred, *pattern[star + 1 :])
    else:
        found = list(itertools.islice(rest, len(pattern) + 1))
    for position, part in enumerate(pattern[: len(found)]):
        if type(part) is tuple:
            found[position] = unpacked(found[position], part)
    return found


def each_unpacked(items: Any, pattern: tuple[Pattern, ...]) -> Any:
    """What a loop whose target is a tuple iterates over."""
    if tuple in map(type, pattern):
        return map(unpacked, items, itertools.repeat(pattern))
    if type(items) in _GIVE_TUPLES:
        return items
    return (x if type(x) is tuple else iterable(x) for x in items)


def repeated(value: object, count: int) -> tuple[object, ...]:
    return (value,) * count


def subject(x: object) -> object:
    """What to ``match`` in place of an object, since ``case True`` tests identity."""
    return bool(x) if type(x) is Array and x.__class__ is bool else x


class _Manager:
    """A context manager whose methods get routed, and which cannot swallow a refusal."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def __enter__(self) -> Any:
        return call_now(self._instance.__enter__)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        return call_now(self._instance.__exit__, kind, error, traceback) and not _is_refusal(error)


def manager(target: Any) -> Any:
    """What a ``with`` statement enters in place of an object."""
    cls = type(target)
    is_ours_or_numpys = cls.__module__.startswith(("functrans", "numpy"))
    is_python = python_method(cls, "__exit__") is not None and hasattr(cls, "__enter__")
    return _Manager(target) if is_python and not is_ours_or_numpys else target


def catching(kinds: Any = BaseException) -> Any:
    """What an ``except`` clause catches: none of our refusals, unless it names them.

    NumPy would not have raised, so the fallback would silently be another program's answer.
    """
    if not _is_refusal(sys.exception()):
        return kinds
    named = kinds if isinstance(kinds, tuple) else (kinds,)
    return tuple(kind for kind in named if issubclass(kind, _OURS))


def rebinding(closure: types.FunctionType, *names: str) -> None:
    """Hear that a function may assign to the cells of this closure, and to these globals."""
    if (journal := current_journal.get()) is not None:
        for cell in closure.__closure__ or ():
            journal.note(Attribute(cell, "cell_contents"))
        for name in names:
            journal.note(Item(closure.__globals__, name))
