"""Items that a loop gathers, each a row of some arrays, and so something that it can carry."""

import functools
import math
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._array.array import Array, cell_of, layout_of, read
from functrans._array.boxes import Integer, Span, as_value, plus
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY, WEAK
from functrans._array.layout import dense
from functrans._array.windows import Window, integer_of
from functrans._core import pytree
from functrans._core.dispatch import Tensor
from functrans._core.errors import Foreseen, not_staged
from functrans._core.source import user_line
from functrans._core.spec import Value, as_index, filled
from functrans._ops.control import check
from functrans._ops.memory import put, take
from functrans._ops.shapes import stack
from functrans._staging.aliases import make_doubles, with_doubles
from functrans._staging.forms import (
    Compound,
    Dissection,
    Form,
    Mismatch,
    Number,
    built,
    join,
    numbers_in,
    values_of,
)
from functrans._staging.levels import open_bodies
from functrans._state.journal import assign
from functrans._state.places import Item, Stored

_FIRST_GUESS = 4096  # rows, if their number is not known
_MOST_BYTES_ON_A_GUESS = 2**23
_NUMBERS = frozenset({float, bool, complex, np.float64, int})

# The lists and dicts that were written out in a call of `append`, so that only its list has them.
Fresh: TypeAlias = dict[int, object]


class Outgrown(Foreseen):
    """Some rows need more room. ``site`` says whose they are."""


def _outgrown(owner: Hashable) -> Outgrown:
    error = Outgrown("a loop gathers more items than there is room for.", "", user_line())
    error.site = owner
    return error


class Plan(NamedTuple):
    pattern: Form
    room: int


class _ReadOnly:
    """A list or a dict that is read from rows is a copy, so a write to it would be lost."""

    def _refuse(self, *args: object, **kwargs: object) -> None:
        raise not_staged("it changes an item of a list that a loop has gathered")

    __setitem__ = __delitem__ = __iadd__ = __imul__ = __ior__ = _refuse
    append = extend = insert = remove = reverse = sort = _refuse
    clear = pop = popitem = setdefault = update = _refuse


class _ListRow(_ReadOnly, list[object]):  # type: ignore[misc]
    _imitated = list


class _DictRow(_ReadOnly, dict[object, object]):  # type: ignore[misc]
    _imitated = dict


pytree.register(_ListRow, lambda x: (list(x), None), lambda _, items: list(items))
pytree.register(
    _DictRow,
    lambda x: (list(x.values()), tuple(x)),
    lambda keys, items: dict(zip(keys, items, strict=True)),
)


def form_of_item(item: object, fresh: Container[int] = ()) -> Form:
    return Dissection(lambda x: id(x) in fresh or _is_frozen(x)).form_of(item)


def _is_frozen(x: object) -> bool:
    return bool(getattr(getattr(type(x), "__dataclass_params__", None), "frozen", False))


def pattern_of(items: Sequence[object], fresh: Container[int] = ()) -> Form:
    """What all of some items fit. None if nothing does."""
    examples = {_likeness(x): x for x in items}.values()
    try:
        return functools.reduce(join, (without_constants(form_of_item(x, fresh)) for x in examples))
    except Mismatch:
        return None


def _likeness(x: object) -> object:
    """Equal for items that surely have one form, so that a long list is quick to look over."""
    if isinstance(x, tuple) and _NUMBERS.issuperset(types := tuple(map(type, x))):
        return type(x), types
    return (type(x),) if type(x) in _NUMBERS else id(x)


def columns_of(items: Sequence[object], pattern: Form, fresh: Container[int] = ()) -> list[Value]:
    if any(type(x) is int and abs(x) >= 2**63 for x in items):
        raise not_staged("a list holds an integer beyond 64 bits")
    if isinstance(pattern, Number) and _NUMBERS.issuperset(map(type, items)):
        with np.errstate(all="ignore"):
            column = np.array(items, pattern.dtype)
        if column.tolist() == list(items):  # or some would lose digits, or are NaN
            return [column]
    if isinstance(pattern, Compound) and issubclass(pattern.cls, tuple):
        parts = zip(zip(*items, strict=True), pattern.parts, strict=True)
        return [column for each, part in parts for column in columns_of(each, part, fresh)]
    rows = [values_of(list(numbers_in(form_of_item(x, fresh), pattern))) for x in items]
    return [stack(*column, axis=0) for column in zip(*rows, strict=True)]


def without_constants(form: Form) -> Form:
    """Every number gets a column, even one that is a constant in this trace."""
    if isinstance(form, Compound):
        return Compound(form.cls, form.keys, tuple(map(without_constants, form.parts)))
    return (
        Number(form.shape, form.dtype, form.kind, form.order)
        if isinstance(form, Number)
        else join(None, form)
    )


def room_for(pattern: Form, per_run: int) -> int:
    """For so many items from each run of the open body."""
    runs = [body.most_runs for body in open_bodies()]
    if None not in runs:
        return per_run * math.prod(filter(None, runs))
    size = sum(math.prod(x.shape) * x.dtype.itemsize for x in numbers_in(None, pattern))
    most = math.prod(body.most_runs or _FIRST_GUESS for body in open_bodies() if body.is_loop)
    return per_run * min(most, max(_MOST_BYTES_ON_A_GUESS // max(size, 1), 16))


class Rows:
    """An array that was appended may be written to later, which a list would show. So it is made
    a double of the ``witness``, which is outdated if that happens.
    """

    def __init__(self, plan: Plan, owner: Hashable, birth: int) -> None:
        self.plan, self._owner = plan, owner
        self.length: int | Array = 0
        self.columns = [Array(filled((plan.room, *x.shape), x.dtype)) for x in self._likes()]
        self.witness = Cell(np.zeros(()), dense(()), birth)
        for column in self.columns:
            cell_of(column).birth = birth

    def _likes(self) -> list[Number]:
        return list(numbers_in(None, self.plan.pattern))

    @property
    def count(self) -> Integer:
        return integer_of(self.length)

    @property
    def span(self) -> Span:
        size = self.count if isinstance(self.count, int) else self.plan.room
        return Span(0, self.count, 1, size, is_likely_full=False)

    def begin_with(self, columns: Sequence[Value]) -> None:
        self.length = int(columns[0].shape[0])
        for column, values in zip(self.columns, columns, strict=True):
            column[: self.length] = Array(values)

    def store(self, index: Integer, form: Form, site: Hashable) -> None:
        numbers = list(numbers_in(form, self.plan.pattern))
        for column, value in zip(self.columns, values_of(numbers), strict=True):
            cell_of(column).scatter(put, layout_of(column), (0,), [as_value(index)], value)
        for number in numbers:
            make_doubles(self.witness, with_doubles(number.cell) - {self.witness}, site)

    def append(self, form: Form, site: Hashable) -> None:
        count = as_value(self.count)
        check(count < as_index(self.plan.room), error=functools.partial(_outgrown, self._owner))
        self.store(self.count, form, site)
        after = plus(self.count, 1)
        assign(
            Item(vars(self), "length"),
            Array(after, None, WEAK) if isinstance(after, Tensor) else after,
        )

    def item(self, index: Integer) -> Stored:
        """A copy, read-only because a write would not reach the array that was appended."""
        picks = [as_value(index)]
        return item_of(
            self.plan.pattern, [cell_of(x).gather(layout_of(x), (0,), picks) for x in self.columns]
        )


class Excerpt(Rows):
    """A copy of some rows. A constant's are read from that, so that the copy is seldom needed."""

    def __init__(self, pattern: Form, whole: Sequence[Array], span: Span, witness: Cell) -> None:
        self.plan, self.witness = Plan(pattern, span.size), witness
        self.length = span.count if isinstance(span.count, int) else Array(span.count, None, WEAK)
        self.columns = [Window(x, [span, *map(Span.whole, x.shape[1:])]).padded() for x in whole]
        self._whole, self._span = list(map(read, whole)), span

    def item(self, index: Integer) -> Stored:
        if any(isinstance(x, Tensor) for x in self._whole):
            return super().item(index)
        at = as_value(plus(self._span.start, index, self._span.step))
        return item_of(self.plan.pattern, [take(x, at, key=(), axes=(0,)) for x in self._whole])


def item_of(pattern: Form, values: Sequence[Value]) -> Stored:
    made: list[Array] = []
    item = built(pattern, iter(values), made)
    for array in made:
        if array._kind is ARRAY:
            array.setflags(write=False)
    return _ListRow(item) if type(item) is list else _DictRow(item) if type(item) is dict else item


def item_at(items: Sequence[object], index: Integer) -> object:
    """An item of a list of numbers, or of tuples of them, by an index that may be traced."""
    if isinstance(index, int):
        return items[index]
    if (pattern := pattern_of(items)) is None or not (columns := columns_of(items, pattern)):
        raise not_staged(
            "it goes over, or picks from, a list whose items are not numbers of one type"
        )
    return item_of(pattern, [take(x, index, key=(), axes=(0,)) for x in columns])
