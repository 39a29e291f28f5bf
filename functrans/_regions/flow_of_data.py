"""Follows values through a program and the programs that it holds."""

from collections.abc import Collection

from functrans._core.dispatch import Aliasing
from functrans._core.spec import is_inexact
from functrans._ir.program import Node, Program, Var
from functrans._ops.draws import draw
from functrans._ops.shapes import copy, reshape_op
from functrans._regions.branches import cond
from functrans._regions.counted import loop
from functrans._regions.loops import while_op

Positions = frozenset[int]


def first_carry(body: Program) -> int:
    return len(body.inputs) - len(body.outputs)


def _positions(atoms: Collection[object], among: Collection[Var]) -> Positions:
    return frozenset(n for n, x in enumerate(atoms) if type(x) is Var and x in among)


def varying_in_loop(body: Program, varying: Positions) -> Positions:
    """A body's inputs that have a derivative at some step, given those that have at the first."""
    while True:
        more = {first_carry(body) + k for k in _positions(body.outputs, varied(body, varying))}
        if more <= varying:
            return varying
        varying |= more


def varied(program: Program, varying: Positions) -> set[Var]:
    """The variables that have a derivative, if these inputs have."""
    found = {program.inputs[j] for j in varying}
    for node in program.nodes:
        if node.op.vjp is None or not (given := _positions(node.operands, found)):
            continue
        if node.op in (loop, while_op):
            body, first = node.params["body"], first_carry(node.params["body"])
            found.update(
                node.results[j - first] for j in varying_in_loop(body, given) if j >= first
            )
        elif node.op is cond:
            for branch in node.params["branches"]:
                found.update(
                    node.results[k] for k in _positions(branch.outputs, varied(branch, given))
                )
        else:
            found.update(filter(is_inexact, node.results))
    return found


def seeded_in_loop(
    body: Program, varying: Positions, seeded: Positions
) -> tuple[Positions, Positions]:
    """The outputs that have a cotangent at some step, and the inputs that get one."""
    first = first_carry(body)
    seeded = frozenset(k for k in seeded if first + k in varying)
    while True:
        inputs = _positions(body.inputs, reached(body, varying, seeded))
        if (more := {j - first for j in inputs if j >= first}) <= seeded:
            return seeded, inputs | {first + k for k in seeded}
        seeded |= more


def reached(program: Program, varying: Positions, seeded: Positions) -> set[Var]:
    """The variables that get a cotangent, if these outputs have one."""
    active = varied(program, varying)
    found = {x for k in seeded if type(x := program.outputs[k]) is Var and x in active}
    for node in reversed(program.nodes):
        if not (given := _positions(node.results, found)):
            continue
        wanted = _positions(node.operands, active)
        if node.op in (loop, while_op):
            body = node.params["body"]
            wanted &= seeded_in_loop(body, varying_in_loop(body, wanted), given)[1]
        found.update(x for j in wanted if type(x := node.operands[j]) is Var)
    return found


def updates_of(node: Node) -> dict[int, int]:
    """For each result that is an operand with some of its elements changed, that operand."""
    if node.op in (copy, reshape_op, draw) or node.op.aliasing is Aliasing.CONSUME:
        return {0: 0}
    if node.op in (loop, while_op):
        first = first_carry(body := node.params["body"])
        return {k: j for k, j in updates(body).items() if j == first + k}
    if node.op is cond:
        if_false, if_true = map(updates, node.params["branches"])
        return dict(if_false.items() & if_true.items())
    return {}


def chain_to(program: Program, output: int) -> list[tuple[int, int]] | None:
    """The updates that make an output of an input, each as a node's position and its result's."""
    definitions = program.definitions
    chain, x = [], program.outputs[output]
    while type(x) is Var and x in definitions:
        position, result = definitions[x]
        if (operand := updates_of(program.nodes[position]).get(result)) is None:
            return None
        chain.append((position, result))
        x = program.nodes[position].operands[operand]
    return chain[::-1] if type(x) is Var and x.shape == program.outputs[output].shape else None


def updates(program: Program) -> dict[int, int]:
    """For each array among the outputs that is an input with some elements changed, that input."""
    found: dict[int, int] = {}
    for k, x in enumerate(program.outputs):
        if x.shape and (chain := chain_to(program, k)) is not None:
            if chain:
                node = program.nodes[chain[0][0]]
                x = node.operands[updates_of(node)[chain[0][1]]]
            j = next(j for j, given in enumerate(program.inputs) if given is x)
            found |= {} if j in found.values() else {k: j}
    return found
