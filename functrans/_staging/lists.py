"""A list that a staged loop fills. It is rows of arrays from its birth, and passes for a list.

A real list cannot be swapped for one, since anything may refer to it. So a trace that finds an
append, or a write at an index that varies, begins again. It then knows that the list made at that
place in the source is to be a ``Growing``.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.boxes import Integer, Span, as_value, plus
from functrans._array.kinds import ARRAY, WEAK
from functrans._array.operands import as_array
from functrans._array.windows import OpenSized, Window, integer_of
from functrans._core import pytree
from functrans._core.dispatch import Level, decide, open_body
from functrans._core.errors import NotStaged, not_staged
from functrans._core.spec import NDArray
from functrans._ops.control import check
from functrans._staging.forms import Compound, Form, Mismatch, Number, assembled, built, join
from functrans._staging.rows import Excerpt, Fresh, Plan, Rows, columns_of, form_of_item, pattern_of
from functrans._state.journal import assign, current_journal
from functrans._state.places import Item, Stored

_FEW_ITEMS = 16  # a slice of up to so many is a real list


class Replanned(NotStaged):
    """The plan of some list has changed, so the trace must begin again."""


def _checked(rows: Rows, key: object, use: str) -> Integer:
    index = rows.span.wrapped(integer_of(key))
    check(rows.span.holds(index), error=functools.partial(IndexError, f"{use} index out of range"))
    return index


def _as_one(rows: Rows) -> Array | None:
    """The columns side by side, if each item is a number, an array, or a sequence of scalars."""
    match rows.plan.pattern:
        case Number():
            return rows.columns[0]
        case Compound(cls, _, parts) if cls is not dict and parts:
            if all(isinstance(x, Number) and not x.shape for x in parts):
                return cast(Array, np.stack(rows.columns, axis=1))
    return None


class Growing(OpenSized):
    _imitated: ClassVar[type] = list
    _is_own = True

    def __init__(
        self, items: list[Stored], plans: dict[Hashable, Plan], origin: Hashable, fresh: Fresh
    ) -> None:
        self._plans, self._origin, self._fresh = plans, origin, fresh
        self._rows = Rows(plan := plans[origin], origin, Level.newest)
        self._real: list[Stored] | None = None  # what it is, once it has been changed otherwise
        self._home = open_body.get()
        pattern = pattern_of(items) if 2 < len(items) <= plan.room else None
        if isinstance(pattern, Number) and not pattern.shape and self._fits(pattern):
            self._rows.begin_with(columns_of(items, plan.pattern))
        else:
            self.extend(items)

    @staticmethod
    def of(excerpt: Excerpt, is_own: bool) -> "Growing":
        """Unless it ``is_own``, it stands for a real list, which a change would not reach."""
        made = object.__new__(Growing)
        vars(made).update(_rows=excerpt, _real=None, _fresh={}, _is_own=is_own)
        return made

    @property
    def rows(self) -> Rows | None:
        self._rows.witness.prepare_for_use()
        return self._rows if self._real is None else None

    def _fits(self, form: Form) -> bool:
        """If it does not, a body has the trace begin again with wider rows."""
        if type(self._rows) is Excerpt:
            return False
        plan = self._rows.plan
        try:
            pattern: Form = join(plan.pattern, form)
        except Mismatch:
            pattern = None
        if pattern != plan.pattern and open_body.get() is not self._home:
            if pattern is None:
                raise not_staged("it puts items of different types in one list")
            self._plans[self._origin] = plan._replace(pattern=pattern)
            raise Replanned("")
        return pattern == plan.pattern

    def _site(self) -> Hashable:
        return getattr(open_body.get(), "site", None) or self._origin

    def append(self, item: object) -> None:
        if (rows := self.rows) is not None and self._fits(form := form_of_item(item, self._fresh)):
            rows.append(form, self._site())
        else:
            self._changed().append(item)

    def __setitem__(self, key: Any, item: object) -> None:
        rows = None if type(key) is slice else self.rows
        if rows is not None and self._fits(form := form_of_item(item)):
            rows.store(_checked(rows, key, "list assignment"), form, self._site())
        else:
            self._changed()[key] = item

    def extend(self, items: Iterable[object]) -> None:
        for item in list(items):
            self.append(item)

    def _listed(self) -> list[Stored]:
        if (rows := self.rows) is None:
            return self._real or []
        return list(map(rows.item, range(len(self))))

    def _changed(self) -> list[Stored]:
        if not self._is_own:
            raise not_staged("it changes a list that it took from another, by an index that varies")
        if self._real is None:
            assign(Item(vars(self), "_real"), self._listed())
        assert self._real is not None
        if (journal := current_journal.get()) is not None:
            journal.note_contents(self._real)
        return self._real

    def stacked(self) -> Window | Array | None:
        """What ``np.array`` makes of it, if its length can be left open."""
        if (rows := self.rows) is None or (column := _as_one(rows)) is None:
            return None
        if isinstance(rows.count, int):
            return column[: rows.count].copy() if rows.count else None
        return Window.of(column.copy(), [rows.span, *map(Span.whole, column.shape[1:])])

    def _as_operand(self) -> Array:
        found = self.stacked()
        return (
            found._as_operand()
            if isinstance(found, Window)
            else as_array(self._listed() if found is None else found)
        )

    @property
    def base(self) -> Array:  # type: ignore[override]
        return (
            self._as_operand()
            if self.rows is None or not self._rows.columns
            else self._rows.columns[0]
        )

    @property
    def length(self) -> int | Array:
        return len(self._listed()) if (rows := self.rows) is None else rows.length

    def __len__(self) -> int:
        if (rows := self.rows) is None:
            return len(self._listed())
        return int(decide(as_value(rows.count), "the length of a list"))

    def __iter__(self) -> Iterator[Stored]:
        position = 0
        while position < len(self):  # which may change, as for a list
            yield self[position]
            position += 1

    def __getitem__(self, key: Any) -> Stored:
        if (rows := self.rows) is None:
            return self._listed()[key]
        if type(key) is slice:
            start, stop = (None if x is None else integer_of(x) for x in (key.start, key.stop))
            span = rows.span.sliced(start, stop, slice(None, None, key.step).indices(0)[2])
            if isinstance(span.count, int) and span.count <= _FEW_ITEMS:
                return [rows.item(plus(span.start, n, span.step)) for n in range(span.count)]
            return Growing.of(Excerpt(rows.plan.pattern, rows.columns, span, rows.witness), True)
        return rows.item(_checked(rows, key, "list"))

    def __iadd__(self, items: Iterable[object]) -> "Growing":
        self.extend(items)
        return self

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self._as_operand(), dtype)  # type: ignore[call-overload, no-any-return]


def _as_a_list(name: str, changes: bool) -> Callable[..., object]:
    def method(self: Growing, *args: object, **kwargs: object) -> object:
        given = (x._listed() if type(x) is Growing else x for x in args)
        return getattr(self._changed() if changes else self._listed(), name)(*given, **kwargs)

    return method


for _name in ("insert", "pop", "remove", "clear", "sort", "reverse", "__delitem__"):
    setattr(Growing, _name, _as_a_list(_name, changes=True))
for _name in ("index", "count", "copy"):
    setattr(Growing, _name, _as_a_list(_name, changes=False))
for _name in ("add", "mul", "rmul", "contains", "eq", "ne", "lt", "le", "gt", "ge", "repr"):
    setattr(Growing, f"__{_name}__", _as_a_list(f"__{_name}__", changes=False))
Growing.__radd__ = lambda self, other: operator.add(other, self._listed())  # type: ignore[attr-defined]
pytree.register(Growing, lambda x: (x._listed(), None), lambda _, items: list(items))


class Trimmed:
    """A result of ``jit`` that is cut to size once the program has run, so that no size is decided.

    With a ``pattern`` it is a list of such items, and otherwise an array.
    """

    def __init__(
        self, padded: Sequence[object], counts: Sequence[object], pattern: Form = None
    ) -> None:
        self.padded, self.counts, self.pattern = padded, counts, pattern

    def refilled(self, parts: Sequence[Any]) -> object:
        padded, counts = parts
        if not all(isinstance(x, np.ndarray | np.integer | int) for x in (*padded, *counts)):
            return Trimmed(padded, counts, self.pattern)
        cut = [x[tuple(slice(int(count)) for count in counts)].copy() for x in padded]
        if self.pattern is None:
            return cut[0]
        rows = zip(*cut, strict=True) if cut else [()] * int(counts[0])
        return [plainly(self.pattern, iter(row)) for row in rows]


def with_open_sizes(result: Stored) -> object:
    """A function's result, with ``Trimmed`` for what lies in it or in its tuples and dicts."""
    if type(result) is Window:
        return Trimmed([result.padded()], result.shape)
    if type(result) is Growing and (rows := result.rows) is not None:
        return Trimmed([x.copy() for x in rows.columns], [rows.length], rows.plan.pattern)
    if type(result) in (tuple, dict):
        items = list(result.values() if type(result) is dict else result)
        if any(map(operator.is_not, found := list(map(with_open_sizes, items)), items)):
            return tuple(found) if type(result) is tuple else dict(zip(result, found, strict=True))
    return result


def plainly(pattern: Form, row: Iterator[Any]) -> object:
    """``built``, from the items of arrays."""
    if isinstance(pattern, Number):
        item = next(row)
        return (
            item.item()
            if pattern.kind is WEAK
            else np.asarray(item)
            if pattern.kind is ARRAY and type(item) is not Array
            else item
        )
    if isinstance(pattern, Compound):
        return assembled(pattern.cls, pattern.keys, [plainly(part, row) for part in pattern.parts])
    return built(pattern, row, [])


pytree.register(
    Trimmed, lambda x: ((x.padded, x.counts), Trimmed((), (), x.pattern)), Trimmed.refilled
)
