"""Whether the steps of a counted loop are independent, so that they may be taken in any order.

They are if the loop carries only arrays, and each step touches only a row of its own in each:

    for i in range(n):
        for j in range(n):
            force[i] += pull(x[i], x[j])    # `force` is touched only at i, along its first axis
        force[i - 1] *= 2                   # this line would make the steps depend on each other

One walk over the body follows each carry, and each integer that is the index plus a fixed amount.
It expects carries that are updated in place, and gives up at anything that it does not know.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops import windows
from functrans._ops.memory import add_at, put, take
from functrans._ops.pointwise import POINTWISE, UFUNC_OPS
from functrans._ops.shapes import copy
from functrans._regions.branches import cond
from functrans._regions.counted import INDEX, loop
from functrans._regions.loops import while_op

_WINDOWS = windows.read_window, windows.put_window, windows.add_window


class _Fixed(NamedTuple):
    """An integer that is the same in every step."""

    name: Hashable


class _Moving(NamedTuple):
    """The index or its negative, plus fixed terms. It may have been wrapped into a length."""

    sign: int
    terms: tuple[tuple[int, _Fixed], ...] = ()
    length: int | None = None


class _Carry(NamedTuple):
    number: int


_Fact = _Fixed | _Moving | _Carry | None


class _Dependent(Exception):
    """The steps cannot be shown to be independent."""


def _arithmetic(node: Node, facts: Sequence[_Fact]) -> _Fact:
    """What is known of the integer that a node makes."""
    if all(type(x) is _Fixed for x in facts) and (node.op in POINTWISE or node.op is copy):
        return _Fixed(node.results[0])
    moving = [x for x in facts if type(x) is _Moving]
    if len(moving) != 1 or (x := moving[0]).length is not None:
        return x if len(moving) == 1 and node.op is copy else None
    if node.op is copy or node.op is windows.position:
        return x._replace(length=node.params.get("length"))
    if len(fixed := [y for y in facts if type(y) is _Fixed]) != 1:
        return None
    negated = _Moving(-x.sign, tuple((-sign, term) for sign, term in x.terms))
    if node.op is UFUNC_OPS[np.multiply]:
        return {_Fixed(1): x, _Fixed(-1): negated}.get(fixed[0])
    if node.op is UFUNC_OPS[np.add]:
        return x._replace(terms=(*x.terms, (1, fixed[0])))
    if node.op is UFUNC_OPS[np.subtract]:
        start, sign = (x, -1) if facts[0] is x else (negated, 1)
        return start._replace(terms=(*start.terms, (sign, fixed[0])))
    return None


def _single_rows(node: Node, facts: Sequence[_Fact]) -> list[tuple[int, _Fact]]:
    """The axes along which a read or a write touches one position, and what is known of each."""
    shape = node.operands[0].shape
    if node.op in _WINDOWS:
        starts = facts[len(facts) - 2 * len(shape) :]
        return [(axis, starts[axis]) for axis, n in enumerate(node.params["sizes"]) if n == 1]
    if node.op not in (take, put, add_at):
        raise _Dependent
    key = (*node.params["key"], *[slice(None)] * len(shape))[: len(shape)]
    kept, picked = (
        [a for a, item in enumerate(key) if type(item) is slice],
        node.params.get("axes", ()),
    )
    pairs = zip((kept[a] for a in picked), facts[len(facts) - len(picked) :], strict=True)
    return [(a, fact) for a, fact in pairs if range(shape[a])[key[a]] == range(shape[a])]


class _Walk:
    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._rows: dict[_Carry, set[tuple[int, _Moving]]] = {}  # that every access so far is in

    def through(self, program: Program, given: Sequence[_Fact]) -> list[_Fact]:
        known = dict(zip(program.inputs, given, strict=True))

        def fact(x: Atom) -> _Fact:
            if type(x) is Var:
                return known.get(x)
            return _Fixed(int(np.asarray(x))) if _is_index(x) else None

        for node in program.nodes:
            facts = list(map(fact, node.operands))
            found = self._region(node, facts) if node.programs else self._plain(node, facts)
            known.update(zip(node.results, found, strict=False))
        return list(map(fact, program.outputs))

    def _plain(self, node: Node, facts: list[_Fact]) -> list[_Fact]:
        if node.op.has_effects or any(type(x) is _Carry for x in facts[1:]):
            raise _Dependent
        if not facts or type(carry := facts[0]) is not _Carry:
            is_index = len(node.results) == 1 and _is_index(node.results[0])
            return [_arithmetic(node, facts)] if is_index else []
        shape = node.operands[0].shape
        # A negative index counts from the end, so more steps than rows could meet in one.
        rows = {
            (axis, x._replace(length=None))
            for axis, x in _single_rows(node, facts)
            if type(x) is _Moving and x.length in (None, shape[axis]) and self._steps <= shape[axis]
        }
        self._rows[carry] = self._rows.get(carry, rows) & rows
        if not self._rows[carry]:
            raise _Dependent
        return [carry] if node.heirs else []

    def _region(self, node: Node, facts: list[_Fact]) -> list[_Fact]:
        """A carry may pass through it only in place. Its own carries are not otherwise followed."""
        if node.op not in (loop, while_op, cond):
            raise _Dependent
        first = len(facts) - (0 if node.op is cond else len(node.results))
        inner = [x if j < first or type(x) is _Carry else None for j, x in enumerate(facts)]
        inner[0] = None if node.op is loop else inner[0]
        heirs = {k: facts[j] for k, j in node.heirs.items() if type(facts[j]) is _Carry}
        if any(type(x) is _Carry and k not in heirs for k, x in enumerate(facts[first:])):
            raise _Dependent
        for name, held in node.programs.items():
            found = enumerate(self.through(held, inner))
            if name != "test" and {k: x for k, x in found if type(x) is _Carry} != heirs:
                raise _Dependent
        return [heirs.get(k) for k in range(len(node.results))]


def _is_index(x: Atom) -> bool:
    return not x.shape and x.dtype == INDEX.dtype


def has_independent_steps(node: Node) -> bool:
    if node.op is not loop or node.params["bound"] is None:
        return False
    body: Program = node.params["body"]
    carries = [_Carry(k) for k in range(len(node.results))]
    fixed = [
        _Fixed(x) if _is_index(x) else None
        for x in body.inputs[1 : len(body.inputs) - len(carries)]
    ]
    if not carries or len(body.donated) < len(carries):
        return False
    try:
        return _Walk(node.params["bound"]).through(body, [_Moving(1), *fixed, *carries]) == carries
    except _Dependent:
        return False
