"""Items that a loop gathers, each a row of some arrays, and so something that it can carry."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from functrans._array.array import Array, cell_of, layout_of
from functrans._array.boxes import Integer, Span, as_value, plus
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY, WEAK
from functrans._array.layout import dense
from functrans._array.windows import integer_of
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
from functrans._state.places import ATOMS, Item, Stored

_FIRST_GUESS = 4096  # rows, if their number is not known
_MOST_BYTES_ON_A_GUESS = 2**23


class Outgrown(Foreseen):
    """Some rows need more room. ``site`` says whose they are."""


def _outgrown(owner: Hashable) -> Outgrown:
    error = Outgrown("a loop gathers more items than there is room for.", "", user_line())
    error.site = owner
    return error


class Plan(NamedTuple):
    pattern: Form
    room: int


def form_of_item(item: object) -> Form:
    return Dissection(lambda _: False).form_of(item)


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

    def append(self, form: Form, site: Hashable) -> None:
        count = as_value(self.count)
        check(count < as_index(self.plan.room), error=functools.partial(_outgrown, self._owner))
        numbers = list(numbers_in(form, self.plan.pattern))
        for column, value in zip(self.columns, values_of(numbers), strict=True):
            cell_of(column).scatter(put, layout_of(column), (0,), [count], value)
        for number in numbers:
            make_doubles(self.witness, with_doubles(number.cell) - {self.witness}, site)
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


def item_of(pattern: Form, values: Sequence[Value]) -> Stored:
    made: list[Array] = []
    item = built(pattern, iter(values), made)
    for array in made:
        if array._kind is ARRAY:
            array.setflags(write=False)
    return item


def item_at(items: Sequence[object], index: Integer) -> object:
    """An item of a list of numbers, or of tuples of them, by an index that may be traced."""
    if isinstance(index, int):
        return items[index]
    columns: list[Value] | None
    if len(set(map(type, items))) == 1 and type(items[0]) in ATOMS:
        pattern = without_constants(form_of_item(items[0]))
        columns = (
            [np.array(items)] if np.array(items).dtype == getattr(pattern, "dtype", 0) else None
        )
    else:
        pattern, columns = _columns(list(map(form_of_item, items)))
    if not columns:
        raise not_staged(
            "it goes over, or picks from, a list whose items are not numbers of one type"
        )
    return item_of(pattern, [take(x, index, key=(), axes=(0,)) for x in columns])


def _columns(forms: Sequence[Form]) -> tuple[Form, list[Value] | None]:
    try:
        patterns = list(map(without_constants, forms))
    except Mismatch:
        return None, None
    if not patterns or patterns.count(patterns[0]) < len(patterns):
        return None, None
    rows = [values_of(list(numbers_in(form, patterns[0]))) for form in forms]
    return patterns[0], [stack(*column, axis=0) for column in zip(*rows, strict=True)]
