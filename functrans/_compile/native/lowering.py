"""Walks a program, and turns each op into scalars, into loops, or into a call of NumPy.

A rule returns the result's form, or None to leave the op to the next way down: from scalars to
loops, and from loops to the op's NumPy kernel. An op that holds programs has them lowered in line,
between jumps.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._compile.native import array_rules
from functrans._compile.native.expressions import is_native, load
from functrans._compile.native.memory import ARENA, FIRST_INPUT, Region, allocate
from functrans._compile.native.scalar_rules import Operations
from functrans._compile.native.steps import FIRST_CHECK, Fallback, Jump, Label, Scalars, Small
from functrans._compile.native.values import Fused, Values, stored
from functrans._core.dispatch import Aliasing
from functrans._graph import branches, loops
from functrans._graph.passes import optimise
from functrans._graph.program import Node, Program, Var
from functrans._ops.control import check
from functrans._ops.norms import norm
from functrans._ops.reductions import total
from functrans._ops.shapes import copy
from functrans._ops.ufuncs import sqrt, square


def _with_norms_spelled_out(program: Program) -> Program:
    """A norm is an op of its own only for the sake of its derivatives."""
    if all(node.op is not norm for node in program.nodes):
        return program
    nodes = []
    for node in program.nodes:
        if node.op is not norm or node.operands[0].dtype.kind != "f":
            nodes.append(node)
            continue
        squares, summed = (Var(x.shape, x.dtype) for x in (*node.operands, *node.results))
        nodes += [
            Node(square, node.operands, {}, (squares,), node.line),
            Node(total, (squares,), node.params, (summed,), node.line),
            Node(sqrt, (summed,), {}, node.results, node.line),
        ]
    return Program(program.inputs, nodes, program.outputs)


class Lowering:
    """One program, whose inputs lie in these regions. An inner one adds to the outer's steps."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Region],
        small_size: int,
        outer: "Lowering | None" = None,
    ) -> None:
        self.values: Values = Values(small_size, outer.values if outer else None)
        self.checks: list[Node] = outer.checks if outer else []
        self._operations: Operations = outer._operations if outer else Operations(small_size)
        program, values = _with_norms_spelled_out(program), self.values
        self._outputs = program.outputs
        operands = (*(node.operands for node in program.nodes), program.outputs)
        uses = collections.Counter([x for each in operands for x in each if type(x) is Var])
        for x, region in zip(program.inputs, inputs, strict=True):
            values.define(x, stored(region))
        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            forms = self._as_scalars(node) or self._lower(node, dying)
            for variable, form in zip(node.results, forms, strict=True):
                values.define(variable, form, uses[variable])
            for variable in dying:
                values.forget(variable)

    def _as_scalars(self, node: Node) -> list[Small] | None:
        values = self.values
        if node.is_view and not values.is_scalars(node.operands[0]):
            return None  # a view of memory costs nothing, and loads only what is used
        if (operation := self._operations.of(node)) is None:
            return None
        results = [Small(x.shape, x.dtype) for x in node.results]
        values.steps.append(Scalars(operation, list(map(values.scalars, node.operands)), results))
        return results

    def _lower(self, node: Node, dying: Sequence[Var]) -> Sequence[Any]:
        values = self.values
        if node.op is check:
            (holds,) = node.operands
            small = 0 < math.prod(holds.shape) <= values.small_size
            values.require(
                values.scalars(holds) if small else values.fused(holds),
                FIRST_CHECK + len(self.checks),
            )
            self.checks.append(node)
            return ()
        if node.op in _CONTROL:
            results = [allocate(x.shape, x.dtype) for x in node.results]
            _CONTROL[node.op](self, node, results)
            return list(map(stored, results))
        form = None
        if all(is_native(x.dtype) for x in (*node.operands, *node.results)):
            form = array_rules.lower(values, node, dying)
        elif node.is_view:
            form = array_rules.view_in_memory(values, node)
        if form is None:
            return self._fall_back(node)
        return form if node.op.multiple else [form]

    def _fall_back(self, node: Node) -> list[Fused]:
        operands = [self.values.region(x) for x in node.operands]
        if node.op.aliasing is Aliasing.CONSUME:
            self.values.before_write(operands[0].buffer)
            results = operands[:1]
        else:
            results = [allocate(x.shape, x.dtype) for x in node.results]
        self.values.steps.append(Fallback(node, operands, results))
        return [stored(region) for region in results]

    def _copy(self, source: Any, target: Region) -> None:
        """Copy a variable, a constant or a region, which must not overlap the target."""
        values = self.values
        if not is_native(target.dtype):
            region = source if isinstance(source, Region) else values.region(source)
            values.steps.append(Fallback(Node(copy, (source,), {}, (), None), [region], [target]))
        elif isinstance(source, Region):
            values.loop(load(source), load(target))
        elif type(source) is Var and values.is_scalars(source):
            values.store(values.scalars(source), target)
        else:
            values.loop(values.fused(source).value, load(target))

    def store_outputs(self, targets: Sequence[Region]) -> None:
        """Put the outputs in regions that they may still be reading, as a loop's carry is."""
        buffers, sources = {target.buffer for target in targets}, []
        for x, target in zip(self._outputs, targets, strict=True):
            source = x if self.values.is_scalars(x) else self.values.region(x)
            if isinstance(source, Region) and source.buffer in buffers and source != target:
                self._copy(source, source := allocate(x.shape, x.dtype))
            sources.append(source)
        for source, target in zip(sources, targets, strict=True):
            if not isinstance(source, Region) or source != target:
                self._copy(source, target)

    def export_outputs(self, first_array: int) -> None:
        """Put each output in an array of its own, by moving its buffer there if it can."""
        for array, x in enumerate(self._outputs, first_array):
            region = None if self.values.is_scalars(x) else self.values.fused(x).region
            if region and region.buffer.array == ARENA and region.is_whole_in_c_order():
                region.buffer.array = array
            else:
                self._copy(x, allocate(x.shape, x.dtype, array=array))

    def _inline(
        self, program: Program, inputs: Sequence[Region], results: Sequence[Region], owned: int = 0
    ) -> None:
        """Lower a program that may overwrite the last ``owned`` of its inputs."""
        donated = program.inputs[len(inputs) - owned :]
        Lowering(optimise(program, donated), inputs, self.values.small_size, self).store_outputs(
            results
        )

    def _checkpoint(self, node: Node, results: list[Region]) -> None:
        self._inline(node.params["body"], list(map(self.values.region, node.operands)), results)

    def _scan(self, node: Node, results: list[Region]) -> None:
        if not node.params["walk"].length:  # the body would index empty arrays
            self.values.steps.append(
                Fallback(node, list(map(self.values.region, node.operands)), results)
            )
            return
        program = branches.program_of(
            functools.partial(loops.scan_as_while, **node.params), *node.operands
        )
        self._inline(program, list(map(self.values.region, node.operands)), results)

    def _cond(self, node: Node, results: list[Region]) -> None:
        steps, inputs = self.values.steps, list(map(self.values.region, node.operands))
        (if_false, if_true), otherwise, end = node.params["branches"], object(), object()
        steps.append(Jump(otherwise, unless=inputs[0]))
        self._inline(if_true, inputs, results)
        steps += [Jump(end, unless=self.values.region(np.False_)), Label(otherwise)]
        self._inline(if_false, inputs, results)
        steps.append(Label(end))

    def _while(self, node: Node, carry: list[Region]) -> None:
        steps, count = self.values.steps, len(node.operands) - len(carry)
        inputs = [*map(self.values.region, node.operands[:count]), *carry]
        for x, region in zip(node.operands[count:], carry, strict=True):
            self._copy(x, region)
        holds, top, end = allocate((), np.False_.dtype), object(), object()
        steps.append(Label(top))
        self._inline(node.params["test"], inputs, [holds])
        steps.append(Jump(end, unless=holds))
        self._inline(node.params["body"], inputs, carry, owned=len(carry))
        steps += [Jump(top, unless=self.values.region(np.False_)), Label(end)]


_CONTROL = {
    branches.checkpoint: Lowering._checkpoint,
    branches.cond: Lowering._cond,
    loops.scan: Lowering._scan,
    loops.while_op: Lowering._while,
}


def lower(program: Program, small_size: int) -> Lowering:
    inputs = [
        allocate(x.shape, x.dtype, array=array)
        for array, x in enumerate(program.inputs, FIRST_INPUT)
    ]
    lowering = Lowering(program, inputs, small_size)
    lowering.export_outputs(FIRST_INPUT + len(inputs))
    return lowering
