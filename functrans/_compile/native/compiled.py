"""A program as machine code: a table of routines, with NumPy's kernels in between where needed.

A call has no effect but its fresh outputs, so whenever the machine code meets something that is
NumPy's to judge, such as an index out of bounds, it can stop and let NumPy run the program.
"""

import collections
from collections.abc import Sequence

import numpy as np

from functrans._compile.native.blas import product_routine
from functrans._compile.native.loops import loop_routine
from functrans._compile.native.lowering import lower
from functrans._compile.native.machine import JUMP_UNLESS, LEAVE_FOR_KERNEL, driver, machine_code
from functrans._compile.native.memory import CACHE_LINE, Buffer, Region, plan_arena
from functrans._compile.native.steps import (
    ASK_NUMPY,
    FIRST_CHECK,
    Fallback,
    Jump,
    Label,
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

Prepared = Routine | Block | Fallback | Jump | Label


def _prepare(step: Step | Block) -> Prepared:
    if isinstance(step, Loop):
        return loop_routine(step)
    if isinstance(step, Product):
        return product_routine(step)
    assert isinstance(step, Block | Fallback | Jump | Label)
    return step


def _buffer_uses(steps: Sequence[Prepared]) -> list[list[Buffer]]:
    """What each step needs. A jump back needs all that its loop reads from before the loop."""
    uses: list[list[Buffer]] = []
    labels, first_use = dict[object, int](), dict[Buffer, int]()
    for time, step in enumerate(steps):
        if isinstance(step, Label):
            labels[step.name], buffers = time, []
        elif isinstance(step, Jump):
            top = labels.get(step.label, time)
            buffers = [
                step.unless.buffer,
                *{b for used in uses[top:] for b in used if first_use[b] < top},
            ]
        elif isinstance(step, Fallback):
            buffers = [region.buffer for region in (*step.operands, *step.results)]
        else:
            buffers = step.buffers
        for buffer in buffers:
            first_use.setdefault(buffer, time)
        uses.append(buffers)
    return uses


def _routine(step: Routine | Block | Fallback | Jump) -> Routine:
    if isinstance(step, Block):
        return Routine(step.text(), [])
    if isinstance(step, Jump):
        return Routine(JUMP_UNLESS, [0, step.unless])
    return Routine(LEAVE_FOR_KERNEL, []) if isinstance(step, Fallback) else step


class NativeProgram:
    def __init__(self, program: Program) -> None:
        lowering = lower(program)
        scheduled = schedule(lowering.values.steps)
        steps = [_prepare(step) for step in scheduled]
        self._arena_size = plan_arena(_buffer_uses(steps))
        self._arenas: list[NDArray] = []  # a call takes one for itself, so calls may overlap
        self._constants = lowering.values.constants.array()
        self._outputs = [(x.shape, x.dtype) for x in program.outputs]
        self._errors = [node.params["error"] for node in lowering.checks]
        self._driver = driver()
        self._code = machine_code((s.text for s in steps if isinstance(s, Routine)), optimise=True)
        self._report = _report(scheduled, len(self._code), lowering.small_size, self._arena_size)
        self._assemble(steps)

    def _assemble(self, steps: Sequence[Prepared]) -> None:
        """Lay out the table that the driver walks: each routine's address, length and words."""
        routines = [None if isinstance(step, Label) else _routine(step) for step in steps]
        others = (x.text for x in routines if x and x.text not in self._code)
        self._code |= machine_code(others, optimise=False)
        words: list[int] = []
        places = []
        for routine in routines:
            places.append(len(words))
            if routine:
                own = [n for word in routine.words for n in _numbers(word)]
                words += [self._code[routine.text].address, len(own), *own]
        labels = {s.name: at for s, at in zip(steps, places, strict=True) if isinstance(s, Label)}
        self._kernels: dict[int, Fallback] = {}  # by how many bytes of the table follow each
        for step, at in zip(steps, places, strict=True):
            if isinstance(step, Jump):
                words[at + 2] = labels[step.label] - at
            elif isinstance(step, Fallback):
                self._kernels[8 * (len(words) - at - 2)] = step
        self._table = np.array(words, np.int64)
        self._end = address(self._table) + self._table.nbytes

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
            remaining = self._table.nbytes
            while stop := self._driver(self._end - remaining, self._end, arrays):
                remaining, status = divmod(stop, 2**32)
                if status >= FIRST_CHECK:
                    raise self._errors[status - FIRST_CHECK]()
                if status == ASK_NUMPY or not _run_kernel(self._kernels[remaining], arrays):
                    return None
        finally:
            self._arenas.append(arena)
        return outputs

    def explain(self) -> list[str]:
        return self._report


def _numbers(word: int | Region) -> tuple[int, ...]:
    return (word.buffer.array, word.byte_offset) if isinstance(word, Region) else (word,)


def _run_kernel(step: Fallback, arrays: Sequence[NDArray]) -> bool:
    """Whether it succeeded."""
    op, operands = step.node.op, [region.ndarray(arrays) for region in step.operands]
    try:
        with np.errstate(all="ignore"):
            out = op.kernel(*operands, **step.node.params)
    except (ValueError, IndexError):  # raised again there, with the line that it was traced at
        return False
    if op.aliasing is not Aliasing.CONSUME:
        for region, value in zip(step.results, out if op.multiple else [out], strict=True):
            region.ndarray(arrays)[...] = value
    return True


def _report(
    steps: Sequence[Step | Block], routines: int, small_size: int, arena_size: int
) -> list[str]:
    blocks = [step for step in steps if isinstance(step, Block)]
    kinds = collections.Counter(map(type, steps))
    left_to_numpy = collections.Counter(
        f"{step.node.op}({', '.join(map(describe, step.operands))})"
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
