"""A program as machine code: tables of routines, with NumPy's kernels in between where needed.

A call has no effect but its fresh outputs, so whenever the machine code meets something that is
NumPy's to judge, such as an index out of bounds, it can stop and let NumPy run the program.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans._compile.native.blas import product_routine
from functrans._compile.native.loops import loop_routine
from functrans._compile.native.lowering import Lowering
from functrans._compile.native.machine import driver, machine_code
from functrans._compile.native.memory import CACHE_LINE, Buffer, Region, plan_arena
from functrans._compile.native.steps import (
    ASK_NUMPY,
    FIRST_CHECK,
    SUCCESS,
    Fallback,
    Loop,
    Product,
    Routine,
    Step,
)
from functrans._compile.native.straight import Block, schedule
from functrans._core.dispatch import Aliasing
from functrans._core.snapshot import address
from functrans._core.spec import NDArray, Value, describe
from functrans._graph.program import Program


class _Segment(NamedTuple):
    """Routines that run in one crossing from Python."""

    first: int
    end: int
    table: NDArray


def _prepare(step: Step | Block) -> Routine | Block | Fallback:
    if isinstance(step, Loop):
        return loop_routine(step)
    if isinstance(step, Product):
        return product_routine(step)
    assert isinstance(step, Block | Fallback)
    return step


def _buffers(step: Routine | Block | Fallback) -> list[Buffer]:
    if isinstance(step, Fallback):
        return [region.buffer for region in (*step.operands, *step.results)]
    return step.buffers


class NativeProgram:
    def __init__(self, program: Program) -> None:
        lowering = Lowering(program)
        scheduled = schedule(lowering.values.steps)
        steps = [_prepare(step) for step in scheduled]
        self._arena_size = plan_arena([_buffers(step) for step in steps])
        self._arenas: list[NDArray] = []  # a call takes one for itself, so calls may overlap
        self._constants = lowering.values.constants.array()
        self._outputs = [(x.shape, x.dtype) for x in program.outputs]
        self._errors = [node.params["error"] for node in lowering.checks]
        self._driver = driver()
        self._code = machine_code((s.text for s in steps if isinstance(s, Routine)), optimise=True)
        self._report = _report(scheduled, len(self._code), lowering.small_size, self._arena_size)
        routines = [Routine(step.text(), []) if isinstance(step, Block) else step for step in steps]
        self._code |= machine_code(
            (s.text for s in routines if isinstance(s, Routine) and not s.words), optimise=False
        )
        self._parts: list[_Segment | Fallback] = []
        for kind, run in itertools.groupby(routines, type):
            group = list(run)
            self._parts += group if kind is Fallback else [self._segment(group)]  # type: ignore[arg-type]

    def _segment(self, routines: Sequence[Routine]) -> _Segment:
        words: list[int] = []
        for routine in routines:
            own: list[int] = []
            for word in routine.words:
                own += (
                    (word.buffer.array, word.byte_offset) if isinstance(word, Region) else (word,)
                )
            words += [self._code[routine.text].address, len(own), *own]
        table = np.array(words, np.int64)
        return _Segment(address(table), address(table) + table.nbytes, table)

    def _new_arena(self) -> NDArray:
        memory = np.empty(self._arena_size + CACHE_LINE, np.uint8)
        return memory[-address(memory) % CACHE_LINE :]

    def run(self, arguments: Sequence[Value]) -> Sequence[Value] | None:
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = self._new_arena()
        outputs = [np.empty(*spec) for spec in self._outputs]
        arrays = (arena, self._constants, *map(np.ascontiguousarray, arguments), *outputs)
        try:
            for part in self._parts:
                if type(part) is _Segment:
                    status = self._driver(part.first, part.end, arrays)
                else:
                    status = _run_kernel(part, arrays)  # type: ignore[arg-type]
                if status == ASK_NUMPY:
                    return None
                if status:
                    raise self._errors[status - FIRST_CHECK]()
        finally:
            self._arenas.append(arena)
        return outputs

    def explain(self) -> list[str]:
        return self._report


def _run_kernel(step: Fallback, arrays: Sequence[NDArray]) -> int:
    op, operands = step.node.op, [region.ndarray(arrays) for region in step.operands]
    try:
        with np.errstate(all="ignore"):
            out = op.kernel(*operands, **step.node.params)
    except (ValueError, IndexError):  # raised again there, with the line that it was traced at
        return ASK_NUMPY
    if op.aliasing is not Aliasing.CONSUME:
        for region, value in zip(step.results, out if op.multiple else [out], strict=True):
            region.ndarray(arrays)[...] = value
    return SUCCESS


def _report(
    steps: Sequence[Step | Block], routines: int, small_size: int, arena_size: int
) -> list[str]:
    blocks = [step for step in steps if isinstance(step, Block)]
    kinds = collections.Counter(map(type, steps))
    left_to_numpy = collections.Counter(
        f"{step.node.op}({', '.join(map(describe, step.node.operands))})"
        + (f" at {step.node.line}" if step.node.line else "")
        for step in steps
        if isinstance(step, Fallback)
    )
    return [
        f"scalar instructions: {sum(len(block.items) for block in blocks)}, "
        f"from arrays of up to {small_size} elements",
        f"fused loops: {kinds[Loop]}",
        f"BLAS products: {kinds[Product]}",
        f"distinct loop and product functions: {routines}",
        f"scratch memory: {arena_size} bytes",
        f"NumPy kernels: {kinds[Fallback]}",
        *(f"  {count} x {place}" for place, count in left_to_numpy.items()),
    ]
