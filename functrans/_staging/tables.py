"""Lists, sets, dicts and pandas objects, looked up by a key that varies from step to step.

    if day in HOLIDAYS:
        level += doses.get(day, 0.0)

Their keys and items become constant arrays, and each lookup a search in those.
"""

import sys
from collections.abc import Collection, Sequence
from typing import NoReturn, cast

import numpy as np

from functrans._array.array import Array, cell_of, read
from functrans._array.boxes import Integer, Span, as_integer, as_value
from functrans._array.foreign import Role, role_of
from functrans._array.kinds import WEAK
from functrans._array.operands import as_array, is_constant, require
from functrans._array.overlays import overlaid_within
from functrans._array.windows import Window, integer_of, speculate, varies
from functrans._core.dispatch import Tensor
from functrans._core.errors import not_staged
from functrans._core.spec import NDArray
from functrans._ops.memory import take
from functrans._routing.hooks import call, get_item, owner
from functrans._staging import rows
from functrans._staging.forms import Number
from functrans._staging.lists import Growing
from functrans._state.journal import current_journal
from functrans._state.places import Stored

_TABLES = frozenset({set, frozenset, dict, list, tuple, range, type({}.keys())})
_FEW_KEYS = 16  # up to here, to compare with each is quicker than to search


class _VaryingName:
    """The name of a row whose label varies. pandas needs a plain one, so any use is refused."""

    def _refuse(self, *others: object) -> NoReturn:
        raise not_staged("it uses the name of a row that it took by an index that varies")

    __eq__ = __ne__ = __bool__ = __repr__ = _refuse
    __hash__ = object.__hash__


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
    if keys.dtype.kind == key.dtype.kind == "i" and (np.diff(keys) == 1).all():
        place = np.clip(key - keys[0], 0, len(keys) - 1)
        return place + keys[0] == key, place
    if len(keys) <= _FEW_KEYS:
        matches = keys == key
        return matches.any(), matches.argmax()
    order = np.argsort(keys)
    place = np.minimum(np.searchsorted(keys[order], key), len(keys) - 1)
    return cast(Array, call(np.take, keys[order], place)() == key), call(np.take, order, place)()


def item_at(items: Sequence[object], index: Integer) -> object:
    """``rows.item_at``, or else one of some lists or vectors whose lengths may differ."""
    kinds = set(map(type, items))
    if isinstance(index, int) or kinds not in ({list}, {np.ndarray}):
        return rows.item_at(items, index)
    parts = cast(Sequence[NDArray], items)
    if kinds == {np.ndarray} and (
        len({x.shape for x in parts}) == 1
        or len({(x.ndim, x.dtype) for x in parts}) > 1
        or parts[0].ndim != 1
        or overlaid_within(items) is not items
    ):
        return rows.item_at(items, index)
    lengths = np.array(list(map(len, parts)))
    start, count = (
        as_integer(take(x, index, key=(), axes=(0,))) for x in (lengths.cumsum() - lengths, lengths)
    )
    cast(Tensor, count).assume_limits(0, longest := int(lengths.max()))
    span = Span(start, count, 1, longest, is_likely_full=False)
    if kinds == {np.ndarray}:
        (whole := as_array(np.concatenate(parts))).setflags(write=False)
        return Window(whole, [span])
    flat = [x for part in parts for x in part]
    if (
        not flat
        or not is_constant(flat)
        or not isinstance(pattern := rows.pattern_of(flat), Number)
    ):
        return rows.item_at(items, index)
    [column] = map(Array, rows.columns_of(flat, pattern))
    return Growing.of(rows.Excerpt(pattern, [column], span, cell_of(column)), is_own=False)


def _position_in(table: Collection[object], key: Array) -> Integer:
    is_there, position = _search(table, key)
    speculate(read(is_there), "a key is missing")
    return integer_of(position)


def _of_pandas(target: Stored, key: Stored) -> object:
    """One number of a Series or a DataFrame, directly or by way of ``loc`` and its kin."""
    is_indexer = role_of(type(target)) is not Role.LABELLED
    table, way = (target.obj, target.name) if is_indexer else (target, "loc")
    is_by_position = way.startswith("i")
    if is_indexer and table.ndim == 2 and type(key) is tuple and len(key) == 2:
        key, column = key
        table = table.iloc[:, column] if is_by_position else table.loc[:, column]
    is_row = is_indexer and table.ndim == 2 and way.endswith("loc")
    dtypes = table.dtypes if table.ndim == 2 else [table.dtype]
    are_numbers = all(isinstance(x, np.dtype) and x.kind in "iuf" for x in dtypes)
    if not (_is_lookup((), key) and (table.ndim == 1 or is_row) and are_numbers):
        raise not_staged("it takes more than numbers from pandas, by an index that varies")
    if not is_by_position and not table.index.is_unique:
        raise not_staged("it looks up a label that varies among some that repeat")
    position = (
        key
        if is_by_position
        else Array(as_value(_position_in(table.index.tolist(), key)), None, WEAK)
    )
    found = get_item(table.to_numpy(copy=True), position)
    if not is_row:
        return found
    return call(sys.modules["pandas"].Series, found, index=table.columns, name=_VaryingName())()


def item_of(table: Stored, key: Stored) -> object:
    if isinstance(table, dict):
        return item_at(list(table.values()), _position_in(table, key))
    if not isinstance(table, list | tuple):
        return _of_pandas(table, key)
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
