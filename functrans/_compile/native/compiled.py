"""A program as machine code: a table of routines, with NumPy's kernels in between where needed.

A call has no effect but its fresh outputs, so whenever the machine code meets something that is
NumPy's to judge, such as an index out of bounds, it can stop and let NumPy run the program.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from functrans._compile.native.driver import JUMP_UNLESS, LEAVE_FOR_KERNEL, driver
from functrans._compile.native.fusion import fuse
from functrans._compile.native.kernels import Kernel, kernel_of
from functrans._compile.native.liveness import buffer_uses, overwrite_dying_operands
from functrans._compile.native.loops import routines
from functrans._compile.native.lowering import Lowering, lower
from functrans._compile.native.machine import machine_code
from functrans._compile.native.memory import CACHE_LINE, Buffer, Region, plan_arena
from functrans._compile.native.steps import (
    ASK_NUMPY,
    FIRST_CHECK,
    Fallback,
    Jump,
    Label,
    Loop,
    Routine,
    Word,
    addresses,
)
from functrans._compile.native.straight import Schedule
from functrans._compile.native.threads import pool
from functrans._core.dispatch import Aliasing
from functrans._core.snapshot import address
from functrans._core.spec import NDArray, Value, describe
from functrans._graph.program import Program

Prepared = Routine | Fallback | Jump | Label

# Arrays become scalars up to the largest of these sizes that keeps within the budget. Beyond it,
# short loops win, because they share their code even where the program does not repeat itself.
_SMALL_SIZES = (32, 8, 1)
_SCALAR_BUDGET = 30_000  # distinct instructions; LLVM takes some tens of microseconds over each


def _lower(program: Program) -> tuple[Lowering, Schedule]:
    for size in _SMALL_SIZES:
        schedule = Schedule((lowering := lower(program, size)).values.steps)
        if schedule.instructions(distinct=True) <= _SCALAR_BUDGET:
            break
    return lowering, schedule


def _prepare(lowering: Lowering, schedule: Schedule) -> list[Prepared]:
    steps = schedule.with_routines(lowering.values.constants)
    fused = fuse([kernel_of(step) if type(step) is Loop else step for step in steps])
    overwrite_dying_operands(fused)
    return [x for step in fused for x in (routines(step) if isinstance(step, Kernel) else [step])]


def _routine(step: Routine | Fallback | Jump) -> Routine:
    if isinstance(step, Jump):
        return Routine("jumps", JUMP_UNLESS, [0, *addresses(step.unless)])
    return Routine("NumPy kernels", LEAVE_FOR_KERNEL, []) if isinstance(step, Fallback) else step


def _number(word: Word) -> int:
    if isinstance(word, Region):
        return word.byte_offset
    return word.array if isinstance(word, Buffer) else word


class NativeProgram:
    def __init__(self, program: Program) -> None:
        lowering, schedule = _lower(program)
        steps = _prepare(lowering, schedule)
        self._arena_size = plan_arena(buffer_uses(steps))
        self._arenas: list[NDArray] = []  # a call takes one for itself, so calls may overlap
        self._constants = lowering.values.constants.array()
        self._outputs = [(x.shape, x.dtype) for x in program.outputs]
        self._errors = [node.params["error"] for node in lowering.checks]
        self._driver = driver()
        is_shared = any(isinstance(step, Routine) and step.pieces > 1 for step in steps)
        self._pool = pool() if is_shared else None
        self._assemble(steps)
        self._report = [
            f"scalar instructions: {schedule.instructions(distinct=False)}, "
            f"from arrays of up to {lowering.values.small_size} elements",
            f"scalar instructions compiled: {schedule.instructions(distinct=True)}",
            f"constants: {self._constants.nbytes} bytes",
            *_report(steps, self._arena_size),
        ]

    def _assemble(self, steps: Sequence[Prepared]) -> None:
        """Lay out the table that the driver walks."""
        routines = [None if isinstance(step, Label) else _routine(step) for step in steps]
        self._code = machine_code(routine.text for routine in routines if routine)
        words: list[int] = []
        ends = []
        for routine in routines:
            if routine:
                entry = self._code[routine.text].address
                own = list(map(_number, routine.words))
                if routine.pieces > 1:
                    entry, own = pool().share.address, [entry, routine.pieces, *own]
                words += [entry, len(own), *own]
            ends.append(len(words))
        labels = {s.name: end for s, end in zip(steps, ends, strict=True) if isinstance(s, Label)}
        self._kernels: dict[int, Fallback] = {}  # by how many bytes of the table follow each
        for step, routine, end in zip(steps, routines, ends, strict=True):
            if isinstance(step, Jump) and routine:
                words[end - len(routine.words)] = labels[step.label] - end
            elif isinstance(step, Fallback):
                self._kernels[8 * (len(words) - end)] = step
        self._table = np.array(words, np.int64)
        self._start = address(self._table)
        self._end = self._start + self._table.nbytes

    def _new_arena(self) -> NDArray:
        memory = np.empty(self._arena_size + CACHE_LINE, np.uint8)
        return memory[-address(memory) % CACHE_LINE :]

    def run(self, arguments: Sequence[Value]) -> Sequence[Value] | None:
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = self._new_arena()
        if self._pool:
            self._pool.start()
        outputs = list(itertools.starmap(np.empty, self._outputs))
        arrays = (arena, self._constants, *map(np.ascontiguousarray, arguments), *outputs)
        try:
            start = self._start
            while stop := self._driver(start, self._end, arrays):
                remaining, status = divmod(stop, 2**32)
                if status >= FIRST_CHECK:
                    raise self._errors[status - FIRST_CHECK]()
                if status == ASK_NUMPY or not _run_kernel(self._kernels[remaining], arrays):
                    return None
                start = self._end - remaining
        finally:
            self._arenas.append(arena)
        return outputs

    def explain(self) -> list[str]:
        return self._report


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


def _report(steps: Sequence[Prepared], arena_size: int) -> Iterable[str]:
    routines = [step for step in steps if isinstance(step, Routine)]
    for kind in ("fused loops", "matrix products", "BLAS and LAPACK calls"):
        yield f"{kind}: {sum(routine.kind == kind for routine in routines)}"
    distinct = {routine.text for routine in routines if routine.kind != "scalar blocks"}
    yield f"distinct loop and product functions: {len(distinct)}"
    yield f"steps shared among threads: {sum(routine.pieces > 1 for routine in routines)}"
    yield f"scratch memory: {arena_size} bytes"
    left_to_numpy = collections.Counter(
        f"{step.node.op}({', '.join(map(describe, step.operands))})"
        + (f" at {step.node.line}" if step.node.line else "")
        for step in steps
        if isinstance(step, Fallback)
    )
    yield f"NumPy kernels: {left_to_numpy.total()}"
    yield from (f"  {count} x {place}" for place, count in left_to_numpy.items())
