"""Sorts many short rows at once, by exchanges between whole columns.

A sort is traced as ``argsort`` and ``take``, which a derivative needs. Where nothing else reads the
order, a fixed sequence of exchanges gives the values without it, as pointwise work that fuses.
"""

import functools
import math
from collections.abc import Hashable

import numpy as np

from functrans._core.sizes import sizes_of
from functrans._core.spec import Value, Values
from functrans._ir.passes import hashable_params, renamed, without_dead_code
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.memory import slice_op, take
from functrans._ops.pointwise import UFUNC_OPS, equal, where
from functrans._ops.reductions import argsort
from functrans._ops.shapes import along, copy, stack
from functrans._regions.branches import program_of

_LONGEST = 12  # the exchanges grow with the square of a row's length
_LEAST_ROWS = 256

_less_equal, _both, _not = (UFUNC_OPS[x] for x in (np.less_equal, np.logical_and, np.logical_not))


def _sorted_columns(x: Value, axis: int) -> Values:
    """Only neighbours change places, so the sort is stable. NaNs go last."""
    columns = [slice_op(x, key=along(axis, n)) for n in range(x.shape[axis])]
    for sweep in range(len(columns)):
        for n in range(sweep % 2, len(columns) - 1, 2):
            a, b = columns[n : n + 2]
            swaps = _both(_not(_less_equal(a, b)), equal(b, b))
            columns[n : n + 2] = where(swaps, b, a), where(swaps, a, b)
    return columns


def _counts_along(index: Atom, axis: int, x: Atom) -> bool:
    shape = (x.shape[axis], *[1] * (len(x.shape) - 1 - axis))
    return isinstance(index, np.ndarray) and np.array_equal(
        index, np.arange(shape[0]).reshape(shape)
    )


def _is_short_sort(node: Node, ranking: Node) -> bool:
    """Whether a node puts the operand of an ``argsort`` in the order that it found."""
    (x,), axis = ranking.operands, ranking.params["axis"]
    if node.op is not take or node.operands[0] is not x or sizes_of(x.shape):
        return False
    indices, axes = node.operands[1:], tuple(range(len(x.shape)))
    return (
        x.dtype.kind in "fiu"
        and 1 < x.shape[axis] <= _LONGEST
        and math.prod(x.shape) >= _LEAST_ROWS * x.shape[axis]
        and node.params == {"key": (), "axes": axes}
        and indices[axis] is ranking.results[0]
        and all(_counts_along(indices[n], n, x) for n in axes if n != axis)
    )


def _short_sorts(program: Program) -> dict[Var, int]:
    """The result of each, with its axis."""
    if not (rankings := {x.results[0]: x for x in program.nodes if x.op is argsort}):
        return {}
    uses = program.count_uses()
    return {
        node.results[0]: rankings[x].params["axis"]
        for node in program.nodes
        for x in node.variables
        if x in rankings and uses[x] == 1 and _is_short_sort(node, rankings[x])
    }


def with_short_sorts_as_exchanges(program: Program) -> Program:
    program = program.with_nodes(
        [node.with_programs(with_short_sorts_as_exchanges) for node in program.nodes]
    )
    if not (sorts := _short_sorts(program)):
        return program
    nodes: list[Node] = []
    columns: dict[Hashable, Atom] = {}  # so that a median need not store the other ranks
    for node in program.nodes:
        if node.op is take and (axis := sorts.get(node.results[0])) is not None:
            parts = program_of(functools.partial(_sorted_columns, axis=axis), node.operands[0])
            names = {parts.inputs[0]: node.operands[0]}
            nodes += [
                x._replace(operands=renamed(x.operands, names), line=node.line) for x in parts.nodes
            ]
            for n, column in enumerate(parts.outputs):
                columns[node.results[0], hashable_params({"key": along(axis, n)})] = column
            node = Node(stack, tuple(parts.outputs), {"axis": axis}, node.results, node.line)
        elif node.op is slice_op and type(whole := node.operands[0]) is Var:
            found = columns.get((whole, hashable_params(node.params)))
            node = node if found is None else Node(copy, (found,), {}, node.results, node.line)
        nodes.append(node)
    return without_dead_code(program.with_nodes(nodes))
