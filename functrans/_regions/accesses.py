"""Drops the reads and writes that do nothing.

One with indices is kept even if nothing uses it, since an index may be out of bounds. So this works
out how far the integers in an array can range, where a few kinds of op suffice for that.
"""

import math
import operator

import numpy as np

from functrans._array.indexing import sliced
from functrans._array.layout import dense
from functrans._core.dispatch import Tensor
from functrans._core.sizes import sizes_of
from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.memory import put, slice_op, take
from functrans._ops.pointwise import UFUNC_OPS, astype, select
from functrans._ops.reductions import cumsum
from functrans._ops.shapes import copy, reshape_op
from functrans._ops.windows import within

_Range = tuple[float, float]
_ANY = -math.inf, math.inf


def _hull(*ranges: _Range) -> _Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


class _Ranges:
    def __init__(self, program: Program) -> None:
        self._makers = {x: node for node in program.nodes for x in node.results}

    def of(self, x: Atom, depth: int = 8) -> _Range:
        if x.dtype.kind == "b":
            return 0, 1
        if x.dtype != np.intp or isinstance(x, Tensor):
            return _ANY
        if type(x) is not Var:
            return int(np.min(x, initial=0)), int(np.max(x, initial=0))
        if (node := self._makers.get(x)) is None or not depth:
            return _ANY

        def operand(position: int) -> _Range:
            return self.of(node.operands[position], depth - 1)

        if node.op in (copy, slice_op, reshape_op, astype):
            return operand(0)
        if node.op is within:
            return _hull(operand(0), (node.params["fill"],) * 2)
        if node.op is put:
            return _hull(operand(0), operand(1))
        if node.op is select:
            return _hull(operand(1), operand(2))
        if node.op is UFUNC_OPS[np.subtract]:
            return operand(0)[0] - operand(1)[1], operand(0)[1] - operand(1)[0]
        return (0, math.prod(x.shape)) if node.op is cumsum and operand(0) == (0, 1) else _ANY

    def is_in_bounds(self, node: Node) -> bool:
        if node.op not in (take, put) or sizes_of(shape := node.operands[0].shape):
            return False
        lengths, axes = sliced(dense(shape), node.params["key"]).shape, node.params["axes"]
        ranges = map(self.of, node.operands[-len(axes) :])
        return all(
            -lengths[a] <= low and high < lengths[a]
            for a, (low, high) in zip(axes, ranges, strict=True)
        )


def without_dead_accesses(program: Program) -> Program:
    needed, ranges = {x for x in program.outputs if type(x) is Var}, _Ranges(program)
    kept = []
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.results) or (node.raises and not ranges.is_in_bounds(node)):
            needed.update(node.variables)
            kept.append(node.with_programs(without_dead_accesses))
    return program.with_nodes(kept[::-1])


def is_same_place(a: Node, b: Node) -> bool:
    """Of two reads or writes, whichever arrays they are in."""
    indices = (x.operands[x.op.first_index :] for x in (a, b))
    return a.params == b.params and all(map(operator.is_, *indices))


def without_writes_back(program: Program) -> Program:
    """Python ends ``a[i] += x`` by writing ``a[i]`` to where it already is."""
    makers: dict[Var, Node] = {}
    names: dict[Var, Atom] = {}
    idle: set[Var] = set()  # the results of reads that cannot fail
    nodes = []
    for node in program.nodes:
        node = node._replace(operands=renamed(node.operands, names)) if names else node
        if node.op is put and type(new := node.operands[1]) is Var and (read := makers.get(new)):
            written = makers.get(node.consumed)  # which has checked the indices
            is_idle = (
                read.op is take and read.operands[0] is node.consumed and is_same_place(read, node)
            )
            if is_idle and written and written.op is put and is_same_place(written, node):
                names[node.results[0]] = node.consumed
                idle.add(read.results[0])
                continue
        nodes.append(node.with_programs(without_writes_back))
        makers.update(dict.fromkeys(node.results, nodes[-1]))
    outputs = renamed(program.outputs, names)
    idle -= {x for node in nodes for x in node.variables}.union(
        x for x in outputs if type(x) is Var
    )
    return program.with_nodes([x for x in nodes if idle.isdisjoint(x.results)], outputs)
