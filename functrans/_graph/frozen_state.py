"""The captured Python state that a graph has frozen, and whether it still holds."""

import keyword
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.array import read
from functrans._array.operands import NUMBERS
from functrans._core.captures import MISSING, Captures, Slot
from functrans._core.errors import CapturedStateError
from functrans._core.snapshot import is_frozen, same_bits


def _same(a: Any, b: Any) -> bool:
    """Identity, or equality that no program could tell from it."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) in (*NUMBERS, str, bytes) or isinstance(a, np.generic):
        return repr(a) == repr(b)
    return type(a) is tuple and len(a) == len(b) and all(map(_same, a, b))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _all_same(now: list[Any], before: list[Any]) -> bool:
    if len(now) != len(before):
        return False
    return all(map(operator.is_, now, before)) or all(map(_same, now, before))


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _identity_test(slots: Sequence[Slot]) -> Callable[[], bool]:
    """Whether every name is bound as it was. Each call of ``jit`` asks, so it is one expression."""
    names: dict[str, Any] = {}
    tests = []
    for n, (_, get, _, value) in enumerate(slots):
        owner, key = (*get.args, "cell_contents")[:2]
        names |= {f"get{n}": get, f"owner{n}": owner, f"key{n}": key, f"value{n}": value}
        if type(owner) in (dict, types.MappingProxyType) and get.func is not getattr:
            is_missing = value is MISSING
            tests.append(
                f"key{n} not in owner{n}" if is_missing else f"owner{n}[key{n}] is value{n}"
            )
        elif value is not MISSING and not isinstance(owner, dict) and _is_name(key):
            tests.append(f"owner{n}.{key} is value{n}")
        else:
            tests.append(f"get{n}() is value{n}")
    return eval(f"lambda: {' and '.join(tests) or True}", names)  # type: ignore[no-any-return]


class FrozenState:
    """Writable arrays are compared by content, and everything else by identity."""

    def __init__(self, captures: Captures) -> None:
        self._slots = captures.slots
        self._containers = [(name, c, _items(c)) for name, c in captures.containers]
        self._arrays = [(name, a, np.array(a)) for name, a in captures.arrays if not is_frozen(a)]
        self._traced = [(array, read(array)) for array in captures.traced]
        self._are_identical = _identity_test(captures.slots)

    def holds(self) -> bool:
        try:
            are_identical = self._are_identical()
        except (AttributeError, KeyError, ValueError):  # a name has been deleted
            are_identical = False
        if not are_identical and not all(_same(slot.get(), slot.value) for slot in self._slots):
            return False
        for array, value in self._traced:  # its value is immutable, and a write replaces it
            if not _same(read(array), value):
                return False
        for _, container, items in self._containers:
            if not _all_same(_items(container), items):
                return False
        for _, array, content in self._arrays:  # noqa: SIM110  # a generator costs a microsecond
            if not same_bits(np.asarray(array), content):
                return False
        return True

    def changed(self) -> list[str]:
        """The names of what no longer holds."""
        return [
            *(slot.name for slot in self._slots if not _same(slot.get(), slot.value)),
            *(name for name, c, items in self._containers if not _all_same(_items(c), items)),
            *(name for name, a, content in self._arrays if not same_bits(np.asarray(a), content)),
        ]

    def restore(self) -> None:
        for slot in self._slots:
            if not _same(slot.get(), slot.value):
                slot.set(slot.value)
        for _, container, before in self._containers:
            if not _all_same(_items(container), before):
                _refill(container, before)
        for _, array, content in self._arrays:
            is_restorable = array.shape == content.shape and array.flags.writeable
            if is_restorable and not same_bits(np.asarray(array), content):
                array[...] = content

    def unchanged(self, transform: str) -> "_Unchanged":
        """Refuse, and undo, any change that a block makes."""
        return _Unchanged(self, transform)


class _Unchanged:
    # Not a generator: one that an interrupt abandoned would undo later changes when collected.

    def __init__(self, state: FrozenState, transform: str) -> None:
        self._state, self._transform = state, transform

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if changed := self._state.changed():
            self._state.restore()
        if changed and error is None:
            raise CapturedStateError(
                f"tracing changed {changed[0]}, which {self._transform} could not repeat on later "
                "calls. The change has been undone.",
                "Pass that state as an argument, and update it in place or return the new value.",
            )


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
