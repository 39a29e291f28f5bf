"""Runs a program with a tally of its ties, which its loops and branches carry along."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from functrans._core.spec import Value, Values, as_index, as_truth
from functrans._ir.passes import needed_for
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.control import check
from functrans._ops.norms import norm
from functrans._ops.pointwise import POINTWISE, convert, where
from functrans._ops.reductions import all_true, total
from functrans._ops.shapes import reshape_op
from functrans._ops.ufuncs import subtract
from functrans._ops.windows import read_window, within
from functrans._regions.flow_of_data import Positions, first_carry
from functrans._regions.loops import Walk, repeat_over, repeat_while, split
from functrans._special.threading import Threading, held, operands_of
from functrans._special.ties import (
    COMPARISONS,
    FAULTS,
    MAGNITUDES,
    NOTHING,
    SUSPECTS,
    TESTS,
    ZEROS,
    Met,
    can_tie,
    counted,
    plus,
    ties_of,
)

_SIZE = len(NOTHING)


@dataclass(frozen=True)
class Tallying(Threading):
    """At a neighbouring point, which the user did not ask for, nothing may raise or run for ever.

    So there a failed check is only counted. It stops every ``while``, as does the last of the tests
    that are allowed. That number goes along with the tally, as its last item.
    """

    is_precise: bool
    is_at_neighbour: bool = False

    def concerns(self, node: Node, varying: Positions) -> bool:
        if node.op is check:
            return self.is_at_neighbour
        return bool(varying) and node.op in SUSPECTS and can_tie(node, varying)

    def enters(self, node: Node, varying: Positions) -> bool:
        return self.is_at_neighbour or super().enters(node, varying)

    def visit(
        self,
        program: Program,
        node: Node,
        varying: Positions,
        values: dict[Var, Value],
        state: Values,
    ) -> Values:
        operands, tally = operands_of(node, values), list(state)
        if node.op is check:
            holds = all_true(operands[0], axes=tuple(range(operands[0].ndim)))
            tally[FAULTS] = plus(tally[FAULTS], convert(~holds, np.dtype(np.intp)))
            return tally
        flags = [j in varying for j in range(len(operands))]
        counts = [values[x] if type(x) is Var else x for x in _counts(program, node)]
        met = Met(operands, flags, node.params, _terms(program, node, values), counts)
        kind, count = ties_of(node.op, met, self.is_precise)
        tally[kind] = plus(tally[kind], counted(count))
        tally[TESTS] = plus(tally[TESTS], as_index(node.op in COMPARISONS))
        node.run(values)
        return tally

    def tested(self, test: Program, varying: Positions, fixed: Values, carried: Values) -> Values:
        holds, *rest = super().tested(test, varying, fixed, carried)
        if self.is_at_neighbour:
            *tally, most_tests = rest[-_SIZE - 1 :]
            holds = holds & (tally[FAULTS] < 1) & (tally[TESTS] < most_tests)
        return [holds, *rest]

    def repeat_while(
        self, node: Node, varying: Positions, constants: Values, carry: Values, state: Values
    ) -> Values:
        """A residual that has shrunk to zero, and so ends the loop, hides nothing."""
        test, body = node.params["test"], node.params["body"]
        is_tested_late = not _has_magnitudes(test.nodes)
        if is_tested_late and not _has_magnitudes(_leading_to_test(test, body)):
            return super().repeat_while(node, varying, constants, carry, state)
        tested, place = functools.partial(self.tested, test, varying), len(carry) + ZEROS

        def step(fixed: Values, carried: Values) -> Values:
            is_first_test, _, *before = carried
            holds, *after = tested(fixed, self.run(body, varying, *fixed, *before))
            after[place] = where(holds | is_first_test, after[place], before[place])
            return [as_truth(False), holds, *after]

        start = [as_truth(is_tested_late), *tested(constants, [*carry, *state])]
        bound = node.params.get("bound")
        return repeat_while(lambda _, carried: carried[1], step, constants, start, bound)[2:]

    def scan(
        self, body: Program, walk: Walk, varying: Positions, operands: Values, state: Values
    ) -> Values:
        """Examples that carry nothing can stay on their threads, each with a tally of its own."""
        if walk.carried or self.is_at_neighbour:
            return super().scan(body, walk, varying, operands, state)
        constants, _, sequences = walk.split(operands)

        def example(fixed: Values, _: Values, items: Values) -> Values:
            return self.run(body, varying, *fixed, *items, *NOTHING)

        stacks, counts = split(
            repeat_over(example, constants, [], sequences, walk)[1], len(body.outputs)
        )
        return [*stacks, *map(plus, state, (total(each, axes=(0,)) for each in counts))]


def _terms(program: Program, node: Node, values: dict[Var, Value]) -> Values:
    """The ``a`` and ``b`` of ``abs(a - b)``."""
    if node.op in MAGNITUDES and (place := program.definitions.get(cast(Var, node.operands[0]))):
        maker = program.nodes[place[0]]
        if maker.op is subtract:
            return [values[x] if type(x) is Var else x for x in maker.operands]
    return ()


def _counts(program: Program, node: Node, depth: int = 4) -> Sequence[Atom]:
    """How many elements along each axis of a result are not a window's padding, if any are."""
    shape = node.results[0].shape
    if node.op in (within, read_window):
        return node.operands[-len(shape) :]
    for x in node.variables if depth and (node.op in POINTWISE or node.op is reshape_op) else ():
        is_alike = [n for n in x.shape if n != 1] == [n for n in shape if n != 1]
        if shape and is_alike and x in program.definitions:
            counts = _counts(program, program.nodes[program.definitions[x][0]], depth - 1)
            if counts:
                longer = (count for count, n in zip(counts, x.shape, strict=True) if n != 1)
                return [next(longer) if n != 1 else as_index(1) for n in shape]
    return ()


def _has_magnitudes(nodes: Sequence[Node]) -> bool:
    return any(
        x.op in MAGNITUDES or x.op is norm or any(_has_magnitudes(p.nodes) for p in held(x))
        for x in nodes
    )


def _leading_to_test(test: Program, body: Program) -> list[Node]:
    read = needed_for(test.nodes, [x for x in test.outputs if type(x) is Var])
    pairs = zip(test.inputs[first_carry(body) :], body.outputs, strict=True)
    needed = needed_for(body.nodes, [new for old, new in pairs if old in read and type(new) is Var])
    return [node for node in body.nodes if not needed.isdisjoint(node.results)]
