"""Walks a program, and turns each op into scalars, into loops, or into a call of NumPy.

A rule returns the result's form, or None to leave the op to the next way down: from scalars to
loops, and from loops to the op's NumPy kernel. An op that holds programs has them lowered in line,
between jumps, unless it can be one tight nest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._compile.native import array_rules
from functrans._compile.native.complexes import interleaved
from functrans._compile.native.expressions import BOOL, INDEX, compare, is_native, load, number
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.interrupts import FUEL
from functrans._compile.native.memory import ARENA, FIRST_INPUT, Region, allocate
from functrans._compile.native.scalar_rules import Operations
from functrans._compile.native.steps import (
    FIRST_CHECK,
    Failure,
    Fallback,
    Jump,
    Label,
    Scalars,
    Small,
    error_at,
)
from functrans._compile.native.tight.control import Nest, goes_by_columns, suits_a_nest, work_of
from functrans._compile.native.tight.rules import rule_for
from functrans._compile.native.tight.sharing import SharedCode
from functrans._core.dispatch import Aliasing
from functrans._core.sizes import for_any_size
from functrans._ir.program import Node, Program, Var
from functrans._ops.control import check
from functrans._ops.draws import draw
from functrans._ops.shapes import copy
from functrans._ops.windows import PADDED, blank, position
from functrans._regions import branches, loops
from functrans._regions.counted import loop

_CALL = 32  # what a step costs to start, in additions


class Lowering:
    """One program, whose inputs lie in these regions. An inner one adds to the outer's steps."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Region],
        small_size: int,
        outer: "Lowering | None" = None,
    ) -> None:
        self.forms: Forms = Forms(small_size, outer.forms if outer else None)
        self.failures: list[Failure] = outer.failures if outer else []
        self._is_inner = outer is not None
        self._operations: Operations = outer._operations if outer else Operations(small_size)
        self._outputs, forms = program.outputs, self.forms
        uses = program.count_uses()
        for x, region in zip(program.inputs, inputs, strict=True):
            forms.define(x, stored(region))
        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            made = self._as_scalars(node) or self._lower(node, dying)
            for variable, form in zip(node.results, made, strict=True):
                forms.define(variable, form, uses[variable])
            for variable in dying:
                forms.forget(variable)

    def _as_scalars(self, node: Node) -> list[Small] | None:
        forms = self.forms
        if node.is_view and not forms.is_scalars(node.operands[0]):
            return None  # a view of memory costs nothing, and loads only what is used
        if (operation := self._operations.of(node)) is None:
            return None
        results = [Small(x.shape, x.dtype) for x in node.results]
        forms.steps.append(Scalars(operation, list(map(forms.scalars, node.operands)), results))
        return results

    @for_any_size
    def _lower(self, node: Node, dying: Sequence[Var]) -> Sequence[Small | Fused]:
        forms = self.forms
        if node.op is check:
            (holds,) = node.operands
            small = 0 < math.prod(holds.shape) <= forms.small_size
            forms.require(
                forms.scalars(holds) if small else forms.fused(holds),
                FIRST_CHECK + len(self.failures),
            )
            self.failures.append(Failure(error_at(node.line, lambda _: node.params["error"]())))
            return ()
        if node.op is blank:
            return [stored(allocate(x.shape, x.dtype)) for x in node.results]
        if node.programs or self._needs_a_nest(node):
            is_tight = not node.programs or (
                node.op is not branches.checkpoint and suits_a_nest(node)
            )
            for x in node.variables if is_tight and node.programs else ():
                if goes_by_columns(node, x.shape) and not forms.is_scalars(x):
                    forms.of[x] = stored(forms.materialise(forms.fused(x), order=(1, 0)))
            results = self._places_of_results(node)
            (Lowering._nest if is_tight else _CONTROL[node.op])(self, node, results)
            return list(map(stored, results))
        form = None
        if all(is_native(x.dtype) for x in (*node.operands, *node.results)):
            form = array_rules.lower(forms, node, dying)
        elif node.is_view:
            form = array_rules.view_in_memory(forms, node)
        else:
            form = interleaved.lower(forms, node)
        if form is None:
            return self._fall_back(node)
        return form if isinstance(form, list) else [form]

    def _fall_back(self, node: Node) -> list[Fused]:
        operands = [self.forms.region(x) for x in node.operands]
        if node.op.aliasing is Aliasing.CONSUME:
            self.forms.before_write(operands[0].buffer)
            results = operands[:1]
        else:
            results = [allocate(x.shape, x.dtype) for x in node.results]
        self.forms.steps.append(Fallback(node, operands, results))
        return [stored(region) for region in results]

    def _copy(self, source: Any, target: Region) -> None:
        """Copy a variable, a constant or a region, which must not overlap the target."""
        forms = self.forms
        if not is_native(target.dtype):
            region = source if isinstance(source, Region) else forms.region(source)
            forms.steps.append(Fallback(Node(copy, (source,), {}, (), None), [region], [target]))
        elif isinstance(source, Region):
            forms.loop(load(source), load(target))
        elif type(source) is Var and forms.is_scalars(source):
            forms.store(forms.scalars(source), target)
        else:
            forms.loop(forms.fused(source).value, load(target))

    @for_any_size
    def store_outputs(self, targets: Sequence[Region]) -> None:
        """Put the outputs in regions that they may still be reading, as a loop's carry is."""
        buffers, sources = {target.buffer for target in targets}, []
        for x, target in zip(self._outputs, targets, strict=True):
            source = x if self.forms.is_scalars(x) else self.forms.region(x)
            if isinstance(source, Region) and source.buffer in buffers and source != target:
                self._copy(source, source := allocate(x.shape, x.dtype))
            sources.append(source)
        for source, target in zip(sources, targets, strict=True):
            if not isinstance(source, Region) or source != target:
                self._copy(source, target)

    def export_outputs(self, first_array: int) -> None:
        """Put each output in an array of its own, by moving its buffer there if it can."""
        for array, x in enumerate(self._outputs, first_array):
            region = None if self.forms.is_scalars(x) else self.forms.fused(x).region
            if region and region.buffer.array == ARENA and region.is_whole_in_c_order():
                region.buffer.array = array
            else:
                self._copy(x, allocate(x.shape, x.dtype, array=array))

    def _needs_a_nest(self, node: Node) -> bool:
        """Only a nest has windows and draws, and names a bad index without running NumPy."""
        indices = node.operands[node.op.first_index or len(node.operands) :]
        is_picked = self._is_inner and any(type(x) is Var and not x.shape for x in indices)
        return (is_picked or node.op in PADDED or node.op in (position, draw)) and bool(
            rule_for(node)
        )

    def _places_of_results(self, node: Node) -> list[Region]:
        results = [allocate(x.shape, x.dtype) for x in node.results]
        for k, j in node.heirs.items():
            results[k] = self.forms.region(node.operands[j])
            self.forms.before_write(results[k].buffer)
        return results

    def _nest(self, node: Node, results: list[Region]) -> None:
        forms, nest = self.forms, Nest(self.forms.constants, node)
        nest.write(
            node,
            [forms.region(x) if type(x) is Var else np.asarray(x) for x in node.operands],
            results,
        )
        first = FIRST_CHECK + len(self.failures)
        if isinstance(nest.code, SharedCode):
            forms.loop(number(0, INDEX), load(nest.code.board))
        forms.steps += nest.code.routines(first, [region.buffer for region in results])
        self.failures += nest.code.failures

    def _inline(
        self, program: Program, inputs: Sequence[Region], results: Sequence[Region]
    ) -> None:
        Lowering(program, inputs, self.forms.small_size, self).store_outputs(results)

    def _checkpoint(self, node: Node, results: list[Region]) -> None:
        self._inline(node.params["body"], list(map(self.forms.region, node.operands)), results)

    def _cond(self, node: Node, results: list[Region]) -> None:
        steps, inputs = self.forms.steps, list(map(self.forms.region, node.operands))
        (if_false, if_true), otherwise, end = node.params["branches"], object(), object()
        steps.append(Jump(otherwise, unless=inputs[0]))
        self._inline(if_true, inputs, results)
        steps += [Jump(end, unless=self.forms.region(np.False_)), Label(otherwise)]
        self._inline(if_false, inputs, results)
        steps.append(Label(end))

    def _repeat(self, node: Node, carry: list[Region]) -> None:
        forms, first = self.forms, len(node.operands) - len(carry)
        inputs, body = [*map(forms.region, node.operands[:first]), *carry], node.params["body"]
        for k, region in enumerate(carry):
            if k not in body.donated:
                self._copy(node.operands[first + k], region)
        holds, top, end = allocate((), BOOL), object(), object()
        if node.op is loop:
            count, inputs[0] = inputs[0], allocate((), INDEX)
            forms.loop(number(0, INDEX), index := load(inputs[0]))
        forms.steps.append(Label(top, [region.buffer for region in carry]))
        if node.op is loop:
            forms.loop(compare("lt", index, load(count)), load(holds))
        else:
            self._inline(node.params["test"], inputs, [holds])
        forms.steps.append(Jump(end, unless=holds))
        known = len(self.failures)
        self._inline(body, inputs, carry)
        if "examples" in node.params:
            self.failures[known:] = [
                x._replace(examples=[inputs[0], *x.examples]) for x in self.failures[known:]
            ]
        if node.op is loop:
            forms.loop(index + number(1, INDEX), index)
        cost = sum(FUEL // 64 if x.programs else _CALL + work_of(x) for x in body.nodes) + _CALL
        forms.steps += [Jump(top, forms.region(np.False_), cost), Label(end)]


_CONTROL = {
    branches.checkpoint: Lowering._checkpoint,
    branches.cond: Lowering._cond,
    loop: Lowering._repeat,
    loops.while_op: Lowering._repeat,
}


def lowered(program: Program, small_size: int) -> Lowering:
    inputs = [
        allocate(x.shape, x.dtype, array=array)
        for array, x in enumerate(program.inputs, FIRST_INPUT)
    ]
    lowering = Lowering(program, inputs, small_size)
    lowering.export_outputs(FIRST_INPUT + len(inputs))
    return lowering
