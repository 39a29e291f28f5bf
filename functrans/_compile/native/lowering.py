"""Walks a program, and turns each op into scalars, into loops, or into a call of NumPy.

A rule returns the result's form, or None to leave the op to the next way down: from scalars to
loops, and from loops to the op's NumPy kernel.
"""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

from functrans._compile.native import array_rules, scalar_rules
from functrans._compile.native.expressions import is_native, load
from functrans._compile.native.memory import ARENA, FIRST_INPUT, Region, allocate
from functrans._compile.native.steps import FIRST_CHECK, Fallback
from functrans._compile.native.values import Fused, Values, stored
from functrans._core.dispatch import Aliasing
from functrans._graph.program import Node, Program, Var
from functrans._ops.control import check
from functrans._ops.shapes import copy

# Arrays become scalars up to the largest of these sizes that keeps within the budget. Beyond it,
# short loops win: they share their code, whereas long straight-line code overflows the caches.
_SMALL_SIZES = (32, 16, 8, 4)
_SCALAR_BUDGET = 30_000  # instructions; LLVM takes some tens of microseconds over each


def _choose_small_size(program: Program) -> int:
    work: collections.Counter[int] = collections.Counter()
    for node in program.nodes:
        if node.results and not node.is_view:
            work[scalar_rules.extent(node)] += scalar_rules.instructions(node)
    del work[1]  # scalars in any case
    fitting = (
        size
        for size in _SMALL_SIZES
        if sum(count for extent, count in work.items() if extent <= size) <= _SCALAR_BUDGET
    )
    return next(fitting, 1)


class Lowering:
    def __init__(self, program: Program) -> None:
        self.values = Values()
        self.checks: list[Node] = []
        self.small_size = _choose_small_size(program)
        uses = collections.Counter(x for node in program.nodes for x in node.variables)
        uses.update(x for x in program.outputs if type(x) is Var)
        for array, x in enumerate(program.inputs, FIRST_INPUT):
            self.values.define(x, stored(allocate(x.shape, x.dtype, array=array)))
        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            for variable, form in zip(node.results, self._lower(node, dying), strict=True):
                self.values.define(variable, form, uses[variable])
            for variable in dying:
                self.values.forget(variable)
        arrays = itertools.count(FIRST_INPUT + len(program.inputs))
        self.outputs = [self._output(x, next(arrays)) for x in program.outputs]

    def _lower(self, node: Node, dying: Sequence[Var]) -> Sequence[Any]:
        values = self.values
        if node.op is check:
            (holds,) = node.operands
            small = math.prod(holds.shape) <= self.small_size
            values.require(
                values.scalars(holds) if small else values.fused(holds),
                FIRST_CHECK + len(self.checks),
            )
            self.checks.append(node)
            return ()
        form = None
        if all(is_native(x.dtype) for x in (*node.operands, *node.results)):
            form = scalar_rules.lower(values, node, self.small_size)
            if form is None:
                form = array_rules.lower(values, node, dying, self.small_size)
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

    def _output(self, x: Any, array: int) -> Region:
        """Put a value in an array of its own, by moving its buffer there if that is all of it."""
        values, target = self.values, allocate(x.shape, x.dtype, array=array)
        if type(x) is Var and values.is_scalars(x):
            values.store(values.scalars(x), target)
            return target
        form = values.fused(x)
        region = form.region
        if region and region.buffer.array == ARENA and region.is_whole_in_c_order():
            region.buffer.array = array
            return region
        if is_native(x.dtype):
            values.loop(form.value, load(target))
        else:
            values.steps.append(
                Fallback(Node(copy, (x,), {}, (), None), [values.region(x)], [target])
            )
        return target
