"""Finds loops over rows that are really one product of matrices, and makes them that.

    for i in range(n):
        for j in range(m):
            c[i, j] = np.dot(a[i], b[:, j])

The steps are independent, so each loop is its own body under ``vmap``, followed by one write. That
is kept only if it gives a large product, and no array much larger than those that the loop had.
"""

import math

import numpy as np

from functrans._core.spec import Value, Values
from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.linalg import matmul
from functrans._ops.memory import put, take
from functrans._ops.shapes import broadcast_op, copy, reshape_op
from functrans._ops.windows import PADDED, position
from functrans._regions.accesses import is_same_place
from functrans._regions.branches import program_of
from functrans._regions.counted import loop
from functrans._regions.derived import as_batches, run_batched
from functrans._regions.independence import has_independent_steps

_LEAST_SIDE = 16  # of a product that gains from blocking
_MOST_GROWTH = 2


def _largest(atoms: list[Atom]) -> int:
    return max(math.prod(x.shape) for x in atoms)


def _is_large_product(node: Node) -> bool:
    return node.op is matmul and all(
        x.ndim > 1 and min(x.shape[-2:]) >= _LEAST_SIDE for x in node.operands
    )


def _holds_a_product(program: Program) -> bool:
    return any(
        x.op is matmul or any(map(_holds_a_product, x.programs.values())) for x in program.nodes
    )


def _straightened(body: Program) -> list[Node] | None:
    """Its nodes, with each loop as a batch. None, if they could not all be batched for nothing."""
    nodes = []
    for node in body.nodes:
        may_fail = node.raises and node.op not in (take, put, position)
        found = (
            _as_batch(node) if node.programs else None if may_fail or node.op in PADDED else [node]
        )
        if found is None:
            return None
        nodes += found
    return nodes


def _row_of(node: Node) -> Value:
    """The spec of what a write fills."""
    return take.infer(node.operands[0], *node.operands[2:], **node.params)  # type: ignore[no-any-return]


def _with_writes_last(
    nodes: list[Node], carry: list[Var]
) -> tuple[list[Node], dict[Var, Node]] | None:
    """The work, and the one write to each carry, by its result."""
    work: list[Node] = []
    writes: dict[Var, Node] = {}
    for node in nodes:
        if (last := writes.get(x) if type(x := node.operands[0]) is Var else None) is not None:
            is_whole = last.operands[1].shape == _row_of(last).shape
            if node.op is not take or not is_whole or not is_same_place(node, last):
                return None
            work.append(Node(copy, last.operands[1:2], {}, node.results, node.line))
        elif node.heirs and node.consumed in carry:
            if node.op is not put:
                return None
            writes[node.results[0]] = node
        else:
            work.append(node)
    return work, writes


def _as_batch(node: Node) -> list[Node] | None:
    if not has_independent_steps(node) or type(node.operands[0]) is Var:
        return None
    body, count = node.params["body"], int(np.asarray(node.operands[0]))
    carry, nodes = body.inputs[-len(node.results) :], _straightened(body)
    parts = _with_writes_last(nodes, carry) if nodes and count else None
    if parts is None or parts[1].keys() != set(body.outputs):
        return None
    work, writes = parts[0], [parts[1][x] for x in body.outputs]
    step = Program(body.inputs, work, [x for write in writes for x in write.operands[1:]])

    def all_steps(*operands: Value) -> Values:
        """For each write, its values and its indices, with the steps along a new first axis."""
        given, flags = [np.arange(count), *operands], [True, *[False] * len(operands)]
        found = iter(as_batches(*run_batched(step, count, flags, given), count))
        outputs = []
        for write in writes:
            lead = max(x.ndim for x in write.operands[2:])
            outputs.append(
                broadcast_op(
                    _with_rank(next(found), _row_of(write).ndim),
                    shape=(count, *_row_of(write).shape),
                )
            )
            outputs += [_with_rank(next(found), lead) for _ in write.operands[2:]]
        return outputs

    whole = program_of(all_steps, *node.operands[1:])
    names = dict(zip(whole.inputs, node.operands[1:], strict=True))
    nodes = [
        x._replace(operands=renamed(x.operands, names), line=x.line or node.line)
        for x in whole.nodes
    ]
    found = iter(renamed(whole.outputs, names))
    for write, start, result in zip(
        writes, node.operands[-len(writes) :], node.results, strict=True
    ):
        operands = start, *(next(found) for _ in write.operands[1:])
        nodes.append(write._replace(operands=operands, results=(result,)))
    return nodes


def _with_rank(batch: Value, rank: int) -> Value:
    """With enough axes of length one after the first, for each example to have that rank."""
    return reshape_op(
        batch, shape=(batch.shape[0], *[1] * (rank + 1 - batch.ndim), *batch.shape[1:])
    )


def with_row_loops_as_products(program: Program) -> Program:
    nodes = []
    for node in program.nodes:
        is_candidate = node.op is loop and _holds_a_product(node.params["body"])
        found = _as_batch(node) if is_candidate else None
        if (
            found
            and any(map(_is_large_product, found))
            and _largest([x for part in found for x in part.results])
            <= _MOST_GROWTH * _largest(list(node.operands))
        ):
            nodes += found
        else:
            nodes.append(node.with_programs(with_row_loops_as_products))
    return program.with_nodes(nodes)
