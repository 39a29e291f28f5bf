"""Runs a program with some more values threaded through it, and through its loops and branches.

A subclass says which ops concern it, and what each does to those values.
"""

import functools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import cast

from functrans._compile.executable import call
from functrans._core.source import SourceLine
from functrans._core.spec import Value, Values
from functrans._ir.program import Node, Program, Var
from functrans._regions.branches import checkpoint, choose, cond, program_of
from functrans._regions.counted import loop, repeat
from functrans._regions.flow_of_data import Positions, first_carry, varied, varying_in_loop
from functrans._regions.loops import Walk, repeat_over, repeat_while, scan, split, while_op

HOLDERS = frozenset({call, checkpoint, cond, loop, scan, while_op})
Lines = dict[SourceLine | None, None]
_concerns = weakref.WeakKeyDictionary[Program, dict[Hashable, Lines]]()


def held(node: Node) -> list[Program]:
    return [node.params["executable"].program] if node.op is call else [*node.programs.values()]


def _varying_inside(node: Node, varying: Positions) -> Positions:
    if node.op in (loop, while_op):
        return varying_in_loop(node.params["body"], varying)
    if node.op is scan:  # any carry may come to vary
        walk = node.params["walk"]
        carried = range(walk.constants, walk.constants + walk.carried)
        return varying | {j for j in carried if node.operands[j].dtype.kind in "fc"}
    return varying


def _varying(node: Node, active: set[Var]) -> Positions:
    return frozenset(j for j, x in enumerate(node.operands) if type(x) is Var and x in active)


def operands_of(node: Node, values: dict[Var, Value]) -> list[Value]:
    return [values[x] if type(x) is Var else x for x in node.operands]


@dataclass(frozen=True)
class Threading:
    def concerns(self, node: Node, varying: Positions) -> bool:
        """Whether an op that holds no programs does, given which of its operands vary."""
        raise NotImplementedError

    def visit(
        self,
        program: Program,
        node: Node,
        varying: Positions,
        values: dict[Var, Value],
        state: Values,
    ) -> Values:
        """Run such an op, and give the new state."""
        raise NotImplementedError

    def enters(self, node: Node, varying: Positions) -> bool:
        return bool(self.lines_in(node, varying))

    def lines_in(self, node: Node, varying: Positions) -> Lines:
        """Those of the ops that concern it, in the programs that a node holds."""
        inside = _varying_inside(node, varying)
        return {line: None for x in held(node) for line in self._lines_of(x, inside)}

    def _lines_of(self, program: Program, varying: Positions) -> Lines:
        known, key = _concerns.setdefault(program, {}), (self, varying)
        if key not in known:
            active, lines = varied(program, varying), Lines()
            for node in program.nodes:
                if node.op in HOLDERS:
                    lines |= self.lines_in(node, _varying(node, active))
                elif self.concerns(node, _varying(node, active)):
                    lines[node.line] = None
            known[key] = lines
        return known[key]

    def run(self, program: Program, varying: Positions, *given: Value) -> list[Value]:
        """It takes the inputs and then the state, and gives the outputs and then the new state."""
        inputs, state = split(given, len(program.inputs))
        values, active = dict(zip(program.inputs, inputs, strict=True)), varied(program, varying)
        for node in program.nodes:
            flags = _varying(node, active)
            if node.op in HOLDERS and self.enters(node, flags):
                found = self.apply(node, flags, operands_of(node, values), state)
                results, state = split(found, len(node.results))
                values.update(zip(node.results, results, strict=True))
            elif node.op not in HOLDERS and self.concerns(node, flags):
                state = list(self.visit(program, node, flags, values, state))
            else:
                node.run(values)
        return [*(values[x] if type(x) is Var else x for x in program.outputs), *state]

    def apply(self, node: Node, varying: Positions, operands: Values, state: Values) -> Values:
        """The results of an op that holds programs, and then the state."""
        inside = _varying_inside(node, varying)
        runs = [functools.partial(self.run, x, inside) for x in held(node)]
        if node.op is cond:
            return choose(operands[0], runs[1], runs[0], [*operands[1:], *state])
        if node.op is call:
            executable = node.params["executable"]
            return cast(Values, executable.derive((self, varying), runs[0], *operands, *state))
        if node.op is checkpoint:
            return checkpoint.each(*operands, *state, body=program_of(runs[0], *operands, *state))
        if node.op is scan:
            return self.scan(node.params["body"], node.params["walk"], inside, operands, state)
        constants, carry = split(operands, first_carry(body := node.params["body"]))
        if node.op is while_op:
            return self.repeat_while(node, inside, constants, carry, state)
        return repeat(
            constants[0],
            node.params["bound"],
            lambda index, fixed, carried: self.run(body, inside, index, *fixed, *carried),
            constants[1:],
            [*carry, *state],
        )

    def tested(self, test: Program, varying: Positions, fixed: Values, carried: Values) -> Values:
        """Whether a ``while`` goes on, and then its carry and the state that its test leaves."""
        holds, *state = self.run(test, varying, *fixed, *carried)
        return [holds, *carried[: len(carried) - len(state)], *state]

    def repeat_while(
        self, node: Node, varying: Positions, constants: Values, carry: Values, state: Values
    ) -> Values:
        tested = functools.partial(self.tested, node.params["test"], varying)
        step = functools.partial(self.run, node.params["body"], varying)
        return repeat_while(
            lambda _, carried: carried[0],
            lambda fixed, carried: tested(fixed, step(*fixed, *carried[1:])),
            constants,
            tested(constants, [*carry, *state]),
            node.params.get("bound"),
        )[1:]

    def scan(
        self, body: Program, walk: Walk, varying: Positions, operands: Values, state: Values
    ) -> Values:
        constants, carry, sequences = walk.split(operands)

        def step(fixed: Values, carried: Values, items: Values) -> Values:
            own, so_far = split(carried, len(carry))
            found = self.run(body, varying, *fixed, *own, *items, *so_far)
            new, rows, after = split(found, len(carry), len(body.outputs) - len(carry))
            return [*new, *after, *rows]

        carried, stacks = repeat_over(step, constants, [*carry, *state], sequences, walk)
        return [*carried[: len(carry)], *stacks, *carried[len(carry) :]]
