"""Whether the Python state that a trace took for constant still holds."""

import functools
import keyword
from collections.abc import Callable, Sequence

from functrans._array.array import read
from functrans._core.lazy_imports import is_pending
from functrans._state.places import MISSING, Attribute, Code, Contents, Item, Stored, same
from functrans._state.reachable import Binding, Reachable


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _is_quick(binding: Binding) -> bool:
    place = binding.place
    is_empty = type(place) is Contents and type(place.owner) is dict and not binding.value
    return is_empty or type(place) in (Item, Attribute, Code)


def _quick_test(bindings: Sequence[Binding]) -> Callable[[], bool]:
    """Whether every name is bound as it was. Each call of ``jit`` asks, so it is one expression."""
    names: dict[str, Stored] = {}
    tests = []
    for n, (_, place, value, _) in enumerate(bindings):
        owner = place.owner.__dict__ if isinstance(place.owner, type) else place.owner
        names |= {f"place{n}": place, f"owner{n}": owner, f"key{n}": place.key, f"value{n}": value}
        is_entry = type(owner) is dict or isinstance(place.owner, type)
        if is_pending(value):  # a lazy import that failed, and would run again if read as a global
            names[f"value{n}"] = [value]
            tests.append(f"place{n}.get() is value{n}[0]")
        elif type(place) is Code:
            tests.append(f"(owner{n}.__code__ is value{n} or place{n}.get() is value{n})")
        elif type(place) is Contents:
            tests.append(f"not owner{n}")
        elif is_entry and value is MISSING:
            tests.append(f"key{n} not in owner{n}")
        elif is_entry:
            tests.append(f"owner{n}[key{n}] is value{n}")
        elif type(place) is Attribute and value is not MISSING and _is_name(place.key):
            tests.append(f"owner{n}.{place.key} is value{n}")
        else:
            tests.append(f"place{n}.get() is value{n}")
    return eval(f"lambda: {' and '.join(tests) or True}", names)  # type: ignore[no-any-return]


class Guards:
    """Arrays and containers are compared by content, and everything else by identity."""

    def __init__(self, reachable: Reachable) -> None:
        self._names = [x for x in reachable.bindings if _is_quick(x)]
        self._contents = [x for x in reachable.bindings if not _is_quick(x)]
        self._traced = [(array, read(array)) for array in reachable.traced]

    @functools.cached_property
    def _are_identical(self) -> Callable[[], bool]:
        return _quick_test(self._names)

    def hold(self) -> bool:
        try:
            are_identical = self._are_identical()
        except (AttributeError, KeyError, ValueError):  # a name has been deleted
            are_identical = False
        if not are_identical and not all(x.place.holds(x.value) for x in self._names):
            return False
        for array, value in self._traced:  # its value is immutable, and a write replaces it
            if not same(read(array), value):
                return False
        for _, place, value, _ in self._contents:  # noqa: SIM110  # a generator costs a microsecond
            if not place.holds(value):
                return False
        return True

    def broken(self) -> list[Binding]:
        return [x for x in (*self._names, *self._contents) if not x.place.holds(x.value)]
