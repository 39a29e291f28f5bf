"""Lists, sets and dicts of numbers, looked up by a key that varies from step to step.

    if day in HOLIDAYS:
        level += doses.get(day, 0.0)

Their keys and items become constant arrays, and each lookup a search in those.
"""

from collections.abc import Collection, Sequence
from typing import cast

import numpy as np

from functrans._array.array import Array, read
from functrans._array.operands import require
from functrans._array.windows import integer_of, speculate, varies
from functrans._core.errors import not_staged
from functrans._routing.hooks import call, owner
from functrans._staging.rows import item_at
from functrans._state.journal import current_journal

_TABLES = frozenset({set, frozenset, dict, list, tuple, range, type({}.keys())})
_FEW_KEYS = 16  # up to here, to compare with each is quicker than to search


def _is_lookup(table: object, key: object) -> bool:
    return type(table) in _TABLES and varies(key) and not cast(Array, key).shape


def _search(table: Collection[object], key: Array) -> tuple[Array, Array]:
    """Whether a key is there, and if so its position."""
    if (journal := current_journal.get()) is not None:
        journal.hear_opaque_call(None, None, [table])  # all of it is read
    are_exact = all(isinstance(x, int | float | np.integer) and -(2**53) < x < 2**53 for x in table)
    if not table or not are_exact or key.dtype not in (np.dtype(int), np.dtype(float)):
        raise not_staged("it looks for a value that varies among others than plain numbers")
    keys = np.array(list(table))
    if len(keys) <= _FEW_KEYS:
        matches = keys == key
        return matches.any(), matches.argmax()
    order = np.argsort(keys)
    place = np.minimum(np.searchsorted(keys[order], key), len(keys) - 1)
    return cast(Array, call(np.take, keys[order], place)() == key), call(np.take, order, place)()


def item_of(table: Sequence[object] | dict[int, object], key: Array) -> object:
    if isinstance(table, dict):
        is_there, position = _search(table, key)
        speculate(read(is_there), "a dict has no such key")
        return item_at(list(table.values()), integer_of(position))
    is_there = (key >= -len(table)) & (key < len(table))
    require(is_there, IndexError, f"{type(table).__name__} index out of range")
    return item_at(table, integer_of(key))


def contains(key: object, table: Collection[object]) -> object:
    """``key in table``, or None if Python can say."""
    return _search(table, cast(Array, key))[0].item() if _is_lookup(table, key) else None


def get(table: object, key: object, default: object) -> object:
    if type(table) is not dict or not _is_lookup(table, key):
        return call(owner(table, "get").get, key, default)()
    is_there, position = _search(table, cast(Array, key))
    return item_at([*table.values(), default], integer_of(np.where(is_there, position, len(table))))
