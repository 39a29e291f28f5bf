"""Makes one ``cond`` of two traced arms, whose results are all that either of them changed."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from functrans._array.array import Array, cell_of
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY
from functrans._core.errors import FuncTransError, deferral
from functrans._core.source import line_of
from functrans._core.spec import Value, Values, as_truth
from functrans._ir.program import Node, Var
from functrans._ops.control import check
from functrans._regions.branches import checkpoint, cond
from functrans._staging.aliases import make_doubles, may_be_one, with_doubles
from functrans._staging.bodies import Body
from functrans._staging.forms import Number, built, numbers_in, values_of
from functrans._staging.levels import Lifted, apply_op
from functrans._staging.slots import Slot
from functrans._state.places import ATOMS


class Arm(NamedTuple):
    body: Body  # which is closed
    results: Values = ()
    raises: bool = False  # so it leaves nothing that matters


def merge(holds: Value | None, arms: Sequence[Arm], lifted: Lifted, site: Hashable) -> Values:
    """The arms are for false and true, or else there is one, for a ``checkpoint``.

    It gives the results that the arms were handed with.
    """
    slots: dict[Hashable, Slot] = {
        key: x for arm in arms for key, (x, _) in arm.body.changes.items()
    }

    forms = [dict.fromkeys(slots) if arm.raises else arm.body.forms_left_in(slots) for arm in arms]
    patterns = {key: slot.join(forms[0][key], forms[-1][key]) for key, slot in slots.items()}
    programs, numbers = [], []
    for arm, own in zip(arms, forms, strict=True):
        with arm.body.level as level:
            numbers.append([x for key in slots for x in numbers_in(own[key], patterns[key])])
            level.inputs = [] if holds is None else [Var((), holds.dtype)]
            programs.append(level.finished([*arm.results, *values_of(numbers[-1])]))
    operands, programs = lifted.closing(programs, len(programs[0].inputs))
    if holds is None:
        results = apply_op(checkpoint, operands, {"body": programs[0]})
    else:
        results = apply_op(cond, [holds, *operands], {"branches": tuple(programs)})
    count = len(arms[0].results)
    supply, made = iter(results[count:]), list[Array]()
    # Before the writes, the first of which makes a plain array's cell seem new.
    sources = [
        [list(filter(arm.body.level.is_outer, with_doubles(x.cell))) for x in own]
        for arm, own in zip(arms, numbers, strict=True)
    ]
    for key, slot in slots.items():
        slot.put(built(patterns[key], supply, made))
    for own_numbers, outer in zip(numbers, sources, strict=True):
        _make_doubles(made, own_numbers, outer, site)
    return results[:count]


def _make_doubles(
    made: Sequence[Array], numbers: Sequence[Number], outer: Sequence[list[Cell]], site: Hashable
) -> None:
    """``outer`` has the arrays from before the branch that each number may be."""
    arrays = [
        (cell_of(x), y.cell, others)
        for x, y, others in zip(made, numbers, outer, strict=True)
        if y.cell and y.kind is ARRAY
    ]
    twins = [
        (a, [b])
        for (a, one, _), (b, other, _) in itertools.combinations(arrays, 2)
        if may_be_one(one, other)
    ]
    for cell, others in (*((cell, others) for cell, _, others in arrays), *twins):
        make_doubles(cell, others, site)


def end_in_error(body: Body, error: Exception, site: Hashable) -> Arm:
    """An arm that raised while it was traced raises when it is taken, and only then.

    If the error may be tracing's own, or holds traced values, Python gets to run that call.
    """
    body.abandon()
    make: Callable[[], Exception] = functools.partial(type(error), *error.args)
    is_meant = body.level.is_raising or site is None
    if isinstance(error, FuncTransError) or not is_meant or not _can_remake(make, error):
        make = deferral("a branch was taken that ends in an error", site)
    body.level.nodes.append(Node(check, (as_truth(False),), {"error": make}, (), line_of(error)))
    body.changes = {}
    return Arm(body, raises=True)


def _can_remake(make: Callable[[], Exception], error: Exception) -> bool:
    is_bare = (
        not vars(error) and error.__cause__ is None and ATOMS.issuperset(map(type, error.args))
    )
    try:
        return is_bare and make().args == error.args
    except TypeError:  # its class takes other arguments than it keeps
        return False
