"""Turns a sweep along the last axis inside out, so that it works on what lies together in memory.

    for k in range(1, levels):                  for i in range(n):
        u[:, :, k] += r * u[:, :, k - 1]            for k in range(1, levels):
                                                        u[i, :, k] += r[i] * u[i, :, k - 1]

On the left each step fetches every line of the cache, for one number in each. On the right ``u[i]``
stays in the cache for the whole sweep, and threads can share the outer loop.
"""

import math

from functrans._core.spec import as_index
from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.memory import add_at, put, take
from functrans._ops.pointwise import POINTWISE
from functrans._ops.shapes import copy
from functrans._regions.counted import INDEX, loop

_ACCESSES = take, put, add_at
_LEAST_SIZE = 2**17  # elements, below which an array stays in the cache anyway


def _is_columnwise(node: Node, shape: tuple[int, ...]) -> bool:
    """Whether it treats each position along the first of these axes apart from the others."""
    arrays = [x for x in (*node.operands, *node.results) if x.shape]
    if not arrays:
        return not node.programs and not node.op.has_effects
    if any(type(x) is not Var or x.shape[: len(shape)] != shape for x in arrays):
        return False
    if node.op in _ACCESSES:
        are_scalars = not any(x.shape for x in node.operands[node.op.first_index :])
        return are_scalars and not node.params["key"] and node.params.get("axes") == (len(shape),)
    is_pointwise = node.op is copy or (node.op in POINTWISE and not node.raises)
    return is_pointwise and all(x.shape == node.results[0].shape for x in arrays)


def _suits(node: Node) -> bool:
    if node.op is not loop or "examples" in node.params or not node.results:
        return False
    *shape, _ = whole = max((x.shape for x in node.operands), key=math.prod) or (1,)
    arrays = [x for x in node.operands if x.shape]
    return (
        len(shape) > 1
        and math.prod(whole) >= _LEAST_SIZE
        and all(x.shape for x in node.results)
        and all(x.shape[: len(shape)] == tuple(shape) for x in arrays)
        and any(
            x.op in _ACCESSES and x.operands[0].shape == whole for x in node.params["body"].nodes
        )
        and all(_is_columnwise(x, tuple(shape)) for x in node.params["body"].nodes)
    )


def _row_like(x: Atom) -> Var:
    return Var(x.shape[1:], x.dtype)


def _for_one_row(body: Program) -> Program:
    variables = (*body.inputs, *(x for node in body.nodes for x in node.results))
    rows = {x: _row_like(x) for x in variables}

    def lowered(node: Node) -> Node:
        is_access = node.op in _ACCESSES and bool(node.operands[0].shape)
        params = (
            {**node.params, "axes": (node.params["axes"][0] - 1,)} if is_access else node.params
        )
        results = tuple(rows[x] for x in node.results)
        return Node(node.op, renamed(node.operands, rows), params, results, node.line)

    outputs = list(renamed(body.outputs, rows))
    return Program(
        [rows[x] for x in body.inputs], list(map(lowered, body.nodes)), outputs, body.donated
    )


def _inside_out(node: Node) -> Node:
    inputs, index = [Var(x.shape, x.dtype) for x in node.operands], Var((), INDEX.dtype)
    place, nodes, rows = {"key": (), "axes": (0,)}, [], []
    for x in inputs:
        rows.append(_row_like(x) if x.shape else x)
        nodes += [Node(take, (x, index), place, (rows[-1],), node.line)] if x.shape else []
    swept = tuple(map(_row_like, node.results))
    params = {**node.params, "body": _for_one_row(node.params["body"])}
    nodes.append(Node(loop, tuple(rows), params, swept, node.line))
    first, outputs = len(inputs) - len(swept), [Var(x.shape, x.dtype) for x in node.results]
    for whole, row, out in zip(inputs[first:], swept, outputs, strict=True):
        nodes.append(Node(put, (whole, row, index), place, (out,), node.line))
    body = Program(
        [index, *inputs], nodes, [*outputs], {k: first + k + 1 for k in range(len(swept))}
    )
    count = node.results[0].shape[0]
    return node._replace(
        operands=(as_index(count), *node.operands), params={"body": body, "bound": count}
    )


def with_columns_outermost(program: Program) -> Program:
    return program.with_nodes(
        [
            _inside_out(x) if _suits(x) else x.with_programs(with_columns_outermost)
            for x in program.nodes
        ]
    )
