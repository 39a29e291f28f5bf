"""Effects inside a loop, such as a ``print`` of its progress.

Each adds a row to a log, with its values and its turn. Once the program has run they all happen,
in order, as every effect under ``jit`` does.
"""

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np

from functrans._array.array import Array
from functrans._core import pytree
from functrans._core.spec import NDArray
from functrans._staging.forms import Form
from functrans._staging.lists import plainly
from functrans._staging.rows import Plan, Rows, form_of_item, room_for, without_constants
from functrans._state.effects import Effect
from functrans._state.journal import assign
from functrans._state.places import Item, Stored, Tail


class Targets:
    """The lists that are appended to. Unlike a list of them, it is not copied on the way."""

    def __init__(self) -> None:
        self.lists: list[list[Stored]] = []


def append_to(targets: Targets, position: int, items: Sequence[object]) -> None:
    target = targets.lists[position]
    assign(Tail(target, len(target)), tuple(items))


class Log:
    """The effects of one loop that lies in no other. ``rooms`` lasts from trace to trace."""

    def __init__(self, rooms: dict[Hashable, Plan], birth: int) -> None:
        self._rooms, self._birth = rooms, birth
        self._kinds: list[tuple[Effect, pytree.TreeDef, Rows]] = []
        self.turn: int | Array = 0
        self.targets = Targets()

    def add(self, effect: Effect, site: Hashable, is_copy: bool) -> Rows:
        """``is_copy`` says that it gets its arrays as they are now, whatever is written later."""
        leaves, structure = pytree.flatten((effect.args, effect.kwargs))
        leaves = [x.copy() if is_copy and isinstance(x, np.ndarray) else x for x in leaves]
        form = form_of_item((self.turn, *leaves))
        pattern, bare = without_constants(form), effect._replace(args=(), kwargs={})
        alike = (
            x
            for e, s, x in self._kinds
            if (e[0], e.line, s, x.plan.pattern) == (bare[0], bare.line, structure, pattern)
        )
        if (rows := next(alike, None)) is None:
            plan = self._rooms.setdefault(effect.line, Plan(None, room_for(pattern, 1)))
            self._kinds.append(
                (
                    bare,
                    structure,
                    rows := Rows(plan._replace(pattern=pattern), effect.line, self._birth),
                )
            )
        rows.append(form, site)
        assign(Item(vars(self), "turn"), self.turn + 1)
        return rows

    def as_effect(self) -> Effect | None:
        kinds = [kind for kind in self._kinds if type(kind[2].length) is Array or kind[2].length]
        if not kinds:
            return None
        replay = functools.partial(
            _replay, [(effect, s, rows.plan.pattern) for effect, s, rows in kinds]
        )
        logs = [(rows.length, rows.columns) for _, _, rows in kinds]
        return kinds[0][0]._replace(function=replay, args=(self.targets, logs))


def _replay(
    kinds: Sequence[tuple[Effect, pytree.TreeDef, Form]],
    targets: Targets,
    logs: Sequence[tuple[int, Sequence[NDArray]]],
) -> None:
    happenings = []
    for (effect, structure, pattern), (length, columns) in zip(kinds, logs, strict=True):
        for row in zip(*(x[:length].copy() for x in columns), strict=True):
            turn, *leaves = cast(tuple[Stored, ...], plainly(pattern, iter(row)))
            args, kwargs = cast(
                tuple[tuple[object, ...], dict[str, object]], structure.unflatten(leaves)
            )
            args = (targets, *args) if effect.function is append_to else args
            happenings.append((turn, effect._replace(args=args, kwargs=kwargs)))
    for _, effect in sorted(happenings, key=operator.itemgetter(0)):
        effect.perform()
