"""Finds what a loop carries, by tracing its body until that changes nothing new.

    total = 0
    for i in range(n):
        total += a[i]
        b[i] = total

The first trace finds that ``total`` and the elements of ``b`` change, and that ``total`` becomes a
float. The second begins with an input in each, and finds nothing more.
"""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from functrans._array.array import Array, cell_of
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY
from functrans._core.errors import not_staged
from functrans._core.spec import Value, Values
from functrans._ir.limits import difference, terms_of
from functrans._staging.aliases import make_doubles, may_be_one, with_doubles
from functrans._staging.bodies import Body
from functrans._staging.forms import (
    Fixed,
    Form,
    Maybe,
    Number,
    Optional,
    built,
    numbers_in,
    values_of,
)
from functrans._staging.slots import CellSlot, Slot
from functrans._state.places import MISSING

_MOST_TRACES = 8


class Carry:
    """Its numbers go by position, in the order of the slots."""

    def __init__(self, site: Hashable) -> None:
        self._site, self._traces = site, 0
        self._slots: dict[Hashable, Slot] = {}
        self._patterns: dict[Hashable, Form] = {}
        self._starts: dict[Hashable, Form] = {}
        self._ends: dict[Hashable, Form] = {}
        self._entered: list[Array] = []
        self._outer_doubles: dict[int, set[Cell]] = {}
        self._last_doubles: dict[int, set[Cell]] = {}  # those that remain after a step
        self._pairs: set[tuple[int, int]] = set()  # of numbers that may be one array
        self._outdated = 0
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []

    def _numbers(self, forms: dict[Hashable, Form]) -> list[Number]:
        return [
            x for key, pattern in self._patterns.items() for x in numbers_in(forms[key], pattern)
        ]

    def start(self) -> list[Value]:
        return values_of(self._numbers(self._starts))

    @property
    def constants(self) -> set[Hashable]:
        """The slots that every step leaves one constant in, other than they began with."""
        return {
            key
            for key, form in self._ends.items()
            if isinstance(form, Number) and type(form.source) is int and form.source
        }

    def position_of(self, key: Hashable) -> int | None:
        """Of the first number of a slot, if it has any."""
        counts = {k: len(list(numbers_in(None, pattern))) for k, pattern in self._patterns.items()}
        before = itertools.takewhile(lambda item: item[0] != key, counts.items())
        return sum(count for _, count in before) if counts.get(key) else None

    def enter(self, body: Body) -> None:
        likes = self._numbers(dict.fromkeys(self._patterns))
        self.inputs = list(map(body.level.input, likes))
        self._entered = self._fill(self.inputs)

    def _fill(self, values: Values, has_run: bool = False) -> list[Array]:
        supply, made = iter(values), list[Array]()
        for key, pattern in self._patterns.items():
            item, end = built(pattern, supply, made), self._ends.get(key)
            is_absent = isinstance(end, Fixed) and (end.item is None or end.item is MISSING)
            if (
                has_run
                and type(item) is Maybe
                and not (is_absent or isinstance(end, Optional | None))
            ):
                item = item.item
            self._slots[key].put(item)
        for position, cells in (self._last_doubles if has_run else self._outer_doubles).items():
            make_doubles(cell_of(made[position]), cells, self._site)
        for a, b in self._pairs:
            make_doubles(cell_of(made[a]), [cell_of(made[b])], self._site)
        return made

    def leave(self, body: Body) -> bool:
        """Whether the trace that this body holds, now closed, serves every step."""
        self._traces += 1
        before = self._patterns.copy()
        if self._widen(body) != before:
            self._outer_doubles, self._pairs, self._entered = {}, set(), []
        with body.level:
            ends = self._numbers(self._ends)
        self.outputs = values_of(ends)
        if not self._note_doubles(body, ends) and self._patterns == before:
            self._entered = []
            return True
        if self._traces == _MOST_TRACES:
            raise not_staged("what it carries from step to step does not settle")
        return False

    def _widen(self, body: Body) -> dict[Hashable, Form]:
        changes, body.changes = body.changes, {}
        moved = set[Cell | None]()  # arrays that a variable held on the way in, and holds no longer
        for key, (slot, form) in sorted(changes.items(), key=lambda x: type(x[1][0]) is CellSlot):
            if key not in self._slots and not (type(slot) is CellSlot and slot.cell in moved):
                self._slots[key], self._starts[key] = slot, slot.form()
                self._patterns[key] = slot.join(self._starts[key], form)
                moved |= {x.cell for x in numbers_in(self._starts[key], self._patterns[key])}
            elif key in self._slots:
                self._patterns[key] = slot.join(self._patterns[key], form)
        self._ends = {
            key: changes[key][1] if key in changes else self._starts[key] for key in self._slots
        }
        return self._patterns

    def _note_doubles(self, body: Body, ends: Sequence[Number]) -> bool:
        """Whether there are more than the last trace knew of."""
        known = (
            {k: v.copy() for k, v in self._outer_doubles.items()},
            self._pairs.copy(),
            self._outdated,
        )
        entered = {cell_of(x): n for n, x in enumerate(self._entered) if x._kind is ARRAY}
        for numbers in (self._numbers(self._starts), ends):
            arrays = [(n, x.cell) for n, x in enumerate(numbers) if x.cell and x.kind is ARRAY]
            self._last_doubles = {position: set() for position, _ in arrays}
            for position, cell in arrays:
                doubles = self._last_doubles[position]
                for other in with_doubles(cell):
                    doubles |= self._outer_doubles.get(entered.get(other, -1), set())
                    doubles |= {other} if body.level.is_outer(other) else set()
                self._outer_doubles.setdefault(position, set()).update(doubles)
            pairs = itertools.combinations(arrays, 2)
            self._pairs |= {(a, b) for (a, one), (b, other) in pairs if may_be_one(one, other)}
        for cell, position in entered.items():
            if cell.outdated:  # a double was written to, so it may have been too
                for other in self._outer_doubles.get(position, ()):
                    if id(vars(other)) not in self._slots and other.outdated is None:
                        other.outdate_as_if_written(cell.outdated)
        self._outdated = sum(bool(x.outdated) for x in set().union(*self._outer_doubles.values()))
        return known != (self._outer_doubles, self._pairs, self._outdated)

    def finish(self, values: Values, steps: int | None) -> None:
        """``steps`` is how many there are, if that is known.

        A mere counter then stays a constant.
        """
        values = list(values)
        for n, (start, entry, end) in enumerate(
            zip(self.start(), self.inputs, self.outputs, strict=True)
        ):
            if (
                steps
                and isinstance(start, np.signedinteger)
                and start.itemsize == 8
                and abs(int(start)) < 2**32 > steps
            ):
                stride = difference(terms_of(end), terms_of(entry))
                values[n] = (
                    values[n] if stride is None or abs(stride) > 2**30 else start + steps * stride
                )
        self._fill(values, has_run=bool(steps))
