"""Has loops and branches overwrite their carries, so that a step costs only what it changes.

    u = loop(n, u)            becomes            u = loop(n, copy(u))

with a body that owns its carry. The copy then goes wherever it is the last use of ``u``, as do
those with which the body began its writes. Only a compiler or a kernel may run such a program.
"""

import dataclasses
import weakref
from collections.abc import Callable, Mapping

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.errors import in_example
from functrans._core.spec import Value, Values, as_index
from functrans._ir import passes
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.draws import draw
from functrans._ops.shapes import copy
from functrans._regions.branches import checkpoint, cond
from functrans._regions.counted import loop, with_loops_for_scans
from functrans._regions.flow_of_data import first_carry, updates
from functrans._regions.loops import split, while_op


def _copied(x: Atom, nodes: list[Node]) -> Var:
    nodes.append(Node(copy, (x,), {}, (own := Var(x.shape, x.dtype),), None))
    return own


def _owning(body: Program, donated: Mapping[int, int]) -> Program:
    """The body, optimised, with outputs that share no memory with anything else."""
    body = passes.without_rules(dataclasses.replace(body, donated=donated))
    body = passes.without_dead_code(passes.without_common_subexpressions(body))
    nodes = body.nodes.copy()
    return with_carries_in_place(body.with_nodes(nodes, [_copied(x, nodes) for x in body.outputs]))


def _carried(body: Program) -> dict[int, int]:
    return {k: first_carry(body) + k for k, x in enumerate(body.outputs) if x.shape}


def _with_owning_programs(node: Node) -> Node:
    if node.op is draw:
        return node._replace(params={**node.params, "in_place": True})
    donated: dict[int, int] = {}
    if node.op is cond:  # a branch that replaces an array can put the new one where the old was
        for k, j in (
            pair for branch in node.params["branches"] for pair in updates(branch).items()
        ):
            donated |= {} if k in donated or j in donated.values() else {k: j}
    elif node.op is loop or node.op is while_op:
        donated = _carried(node.params["body"])
    test = node.params.get("test")
    return node.with_programs(lambda held: _owning(held, {} if held is test else donated))


def with_carries_in_place(program: Program) -> Program:
    nodes: list[Node] = []
    for node in program.nodes:
        if node.programs or node.op is draw:
            node = _with_owning_programs(node)
            owned = set(node.overwritten)
            operands = [_copied(x, nodes) if j in owned else x for j, x in enumerate(node.operands)]
            node = node._replace(operands=tuple(operands))
        nodes.append(node)
    return passes.verified(passes.without_needless_copies(program.with_nodes(nodes)))


def _run_loop(
    count: Value, *operands: Value, body: Program, bound: int | None, examples: bool = False
) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    for index in range(int(np.asarray(count))):
        try:
            carry = body.run(as_index(index), *constants, *carry, instead=_IN_PLACE)
        except Exception as error:
            if examples:
                in_example(error, index)
            raise
    return carry


def _run_while(*operands: Value, test: Program, body: Program, bound: int | None = None) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    while test.run(*constants, *carry, instead=_IN_PLACE)[0]:
        carry = body.run(*constants, *carry, instead=_IN_PLACE)
    return carry


def _run_cond(*operands: Value, branches: tuple[Program, Program]) -> Values:
    return branches[bool(operands[0])].run(*operands, instead=_IN_PLACE)


def _run_checkpoint(*operands: Value, body: Program) -> Values:
    return body.run(*operands, instead=_IN_PLACE)


_IN_PLACE: dict[Op, Callable[..., Values]] = {
    loop: _run_loop,
    while_op: _run_while,
    cond: _run_cond,
    checkpoint: _run_checkpoint,
}
_prepared: weakref.WeakKeyDictionary[Program, Program] = weakref.WeakKeyDictionary()


def kernel_of(op: Op) -> Callable[..., Values]:
    def kernel(*operands: Value, body: Program, **params: Program | int | None) -> Values:
        if body not in _prepared:
            _prepared[body] = _owning(with_loops_for_scans(body), _carried(body))
        owned = set(_carried(body).values())
        given = [np.array(x) if j in owned else x for j, x in enumerate(operands)]
        found = _IN_PLACE[op](*given, body=_prepared[body], **params)
        return tuple(x if x.shape else np.array(x) for x in found)

    return kernel


loop.kernel, while_op.kernel = kernel_of(loop), kernel_of(while_op)
