"""A walk that counts on routed code to tell it of reads, so that guards stay few.

Comparing a data set on every call would cost as much as using it. So a large array that only the
user's own names lead to is not copied: it is listed in ``data``, for ``jit`` to pass as a hidden
argument. A large container that is only ever subscripted has guards on just the items that were
read. And ``getattr`` reads only the attributes that it is given, not all that it could be.

Each of these is given up as soon as some code may read without telling.
"""

import collections
import functools
import types
from collections.abc import Collection, Iterable

import numpy as np

from functrans._array.overlays import overlaid
from functrans._core.spec import SUPPORTED_DTYPES, NDArray
from functrans._state.names import Names
from functrans._state.places import MISSING, Place, Reading, Stored
from functrans._state.reachable import REFLECTION, Reachable

_LARGE_BYTES = 1 << 18
_LARGE_LENGTH = 256
_FEW_ITEMS = 64  # that are worth a guard each
_TELLING = frozenset({"getattr", "vars"})
# Python itself calls these, unrouted. `__len__` is left out, since it reads no element.
_IMPLICIT = frozenset(
    f"__{name}__"
    for name in ["bool", "contains", "hash", "eq", "lt", "gt", "index", "repr", "str", "format"]
)


def _item(key: Stored, container: Stored) -> Stored:
    try:
        return container[key]
    except (LookupError, TypeError):
        return MISSING


def _is_data(x: Stored) -> bool:
    is_large = type(x) in (np.ndarray, np.memmap) and x.nbytes > _LARGE_BYTES
    return is_large and x.dtype in SUPPORTED_DTYPES and overlaid(x) is x


class FrugalReachable(Reachable):
    def __init__(
        self,
        function: object,
        roots: Iterable[object],
        skipped: Collection[Place[Stored]],
        is_told: bool,
    ) -> None:
        self.data: dict[int, tuple[str, NDArray]] = {}  # by id, with a label
        self.tables: dict[int, tuple[str, Stored]] = {}
        self._is_told, self._may_reflect = is_told, False
        self._assigned: set[str] = set()  # attributes, which need no guard if they are never read
        self._used_whole: set[str] = set()
        self._read_implicitly: set[str] = set()
        self._items_read: collections.Counter[int] = collections.Counter()
        super().__init__(function, roots, True, skipped)

    def add_item(self, container: Stored, key: Stored) -> None:
        """Hear that one of the ``tables`` is being subscripted."""
        label = self.tables[id(container)][0]
        self._items_read[id(container)] += 1
        if self._items_read[id(container)] > _FEW_ITEMS or type(key) is slice:
            self.add(*self.tables.pop(id(container)))
        else:
            self._follow(f"{label}[{key!r}]", Reading(container, functools.partial(_item, key)))
            self._finish(names_are_new=False)

    def add_attribute(self, name: str) -> None:
        if name not in self._asked_for:
            self._asked_for.add(name)
            self._attributes.add(name)
            self._used_whole.add(name)
            self._finish()

    def expect_no_telling(self) -> None:
        if self._is_told:
            self._is_told = False
            self._attributes |= self._assigned
            self._reflects |= self._may_reflect
            self._finish()

    def _note_names(self, code: types.CodeType, names: Names) -> None:
        if code.co_name in _IMPLICIT or not self._is_told:
            self._read_implicitly |= names.attributes | names.variables
            super()._note_names(code, names)
        reflection = REFLECTION & (names.variables | names.attributes)
        self._attributes |= names.attributes
        self._assigned |= names.assigned
        self._used_whole |= names.used_whole
        self._may_reflect |= bool(reflection)
        self._reflects |= bool(reflection - _TELLING)

    def _reach(self, name: str, found: Stored, by_name: bool) -> None:
        is_table = type(found) in (list, dict, tuple) and len(found) > _LARGE_LENGTH
        # A table must be reached by just one name, whose uses the bytecode shows.
        is_table = is_table and "[" not in name.rpartition(".")[2] and id(found) not in self.tables
        if self._is_told and by_name and (is_table or _is_data(found)):
            (self.tables if is_table else self.data)[id(found)] = name, found
            self.seen[id(found)] = found
        else:
            super()._reach(name, found, by_name)

    def _finish(self, names_are_new: bool = True) -> None:
        super()._finish(names_are_new)
        for held in (self.tables, self.data):
            for key, (label, _) in list(held.items()):
                name = label.rpartition(".")[2]
                is_whole = held is self.tables and (name in self._used_whole or self._reflects)
                is_untold = name in self._read_implicitly or not self._is_told
                if is_whole or is_untold or key in self._visited:
                    self._pending.append(held.pop(key))
        if self._pending:
            self._finish(names_are_new=False)
