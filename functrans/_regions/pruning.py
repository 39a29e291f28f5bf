"""Drops the carries and results that nothing needs, through any depth of loops and branches.

A gradient runs parts of a loop several times, and each run is for the sake of only some values.
What could raise stays, but of a read or a write that is no more than the check of its indices.
"""

from collections.abc import Collection, Sequence

import numpy as np

from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.shapes import copy
from functrans._ops.windows import blank, position
from functrans._regions.branches import cond
from functrans._regions.counted import loop
from functrans._regions.flow_of_data import first_carry
from functrans._regions.loops import while_op


def _checks_of_indices(node: Node) -> list[Node]:
    """What raises just as a node does."""
    indices = node.operands[node.op.first_index or len(node.operands) :]
    if not indices or any(x.dtype != np.intp or 0 in x.shape for x in indices):
        return [node]
    shape, key = node.operands[0].shape, node.params["key"]
    chosen = [
        range(n)[key[axis] if axis < len(key) else slice(None)] for axis, n in enumerate(shape)
    ]
    kept = [{"axis": a, "length": len(x)} for a, x in enumerate(chosen) if isinstance(x, range)]
    return [
        Node(position, (x,), kept[axis], (Var(x.shape, x.dtype),), node.line)
        for axis, x in zip(node.params["axes"], indices, strict=True)
    ]


def _pruned(program: Program, outputs: Collection[int]) -> tuple[Program, set[int]]:
    """The program of some outputs, and the inputs that it uses."""
    kept: list[Atom] = [x for k, x in enumerate(program.outputs) if k in outputs]
    needed, nodes = {x for x in kept if type(x) is Var}, list[Node]()
    for node in reversed(program.nodes):
        results = {k for k, x in enumerate(node.results) if x in needed}
        if not (results or node.raises):
            continue
        if node.op in (cond, loop, while_op):
            parts = [_with_results(node, results)]
        else:
            parts = [node] if results else _checks_of_indices(node)
        needed.update(x for part in parts for x in part.variables)
        nodes += reversed(parts)
    used = {j for j, x in enumerate(program.inputs) if x in needed}
    return Program(program.inputs, nodes[::-1], kept), used


def _with_results(node: Node, results: set[int]) -> Node:
    used = set() if node.op is while_op else {0}
    if node.op is cond:
        each = [_pruned(x, results) for x in node.params["branches"]]
    else:
        first = first_carry(node.params["body"])
        tests = [_pruned(node.params["test"], [0])] if node.op is while_op else []
        while True:
            each = [*tests, _pruned(node.params["body"], results)]
            carried = {j - first for _, inputs in each for j in inputs if j >= first}
            if carried <= results:
                break
            results = results | carried
        used |= {first + k for k in results}
    operands = sorted(used.union(*(inputs for _, inputs in each)))
    programs = [Program(_some(x.inputs, operands), x.nodes, x.outputs) for x, _ in each]
    held = (
        {"branches": tuple(programs)}
        if node.op is cond
        else dict(zip(("body", "test"), reversed(programs), strict=False))
    )
    return node._replace(
        operands=tuple(node.operands[j] for j in operands),
        params={**node.params, **held},
        results=tuple(_some(node.results, sorted(results))),
    )


def _some(variables: Sequence[Var], positions: Sequence[int]) -> list[Var]:
    return [variables[j] for j in positions]


def without_dead_carries(program: Program) -> Program:
    if not any(node.op.inline for node in program.nodes):
        return program
    return _pruned(program, range(len(program.outputs)))[0]


def _is_same(a: Atom, b: Atom) -> bool:
    are_scalars = type(a) is not Var and type(b) is not Var and not a.shape and not b.shape
    return a is b or (are_scalars and np.asarray(a).tobytes() == np.asarray(b).tobytes())


def without_repeated_loops(program: Program) -> Program:
    """A gradient runs a loop again, to log it or to count its steps. That run can be the first."""
    if not any(node.op.inline for node in program.nodes):
        return program
    places: dict[Program | None, int] = {}
    nodes: list[list[Node]] = []
    blanks = {x.results[0]: x for x in program.nodes if x.op is blank}
    for node in program.nodes:
        body = node.params["body"] if node.op in (loop, while_op) else None
        place = places.pop(body.extends, None) if body and body.extends else None
        first = node if place is None else nodes[place][-1]
        extra = [x for x in node.operands[len(first.operands) :] if type(x) is Var]
        node = node.with_programs(without_repeated_loops)
        if (
            place is not None
            and all(map(_is_same, first.operands, node.operands))
            and all(x in blanks for x in extra)
        ):
            fresh = {x: Var(x.shape, x.dtype) for x in extra}
            own = tuple(Var(x.shape, x.dtype) for x in first.results)
            earlier = [
                blanks[x]._replace(operands=first.operands[:1], results=(y,))
                for x, y in fresh.items()
            ]
            moved = node._replace(
                operands=renamed(node.operands, fresh), results=(*own, *node.results[len(own) :])
            )
            copies = [
                Node(copy, (x,), {}, (y,), node.line)
                for named in (node, first)
                for x, y in zip(own, named.results, strict=False)
            ]
            nodes[place] = [*earlier, moved, *copies]
        else:
            places[body] = len(nodes)
            nodes.append([node])
    return program.with_nodes([node for group in nodes for node in group])
