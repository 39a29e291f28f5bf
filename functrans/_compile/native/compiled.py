"""A program as machine code: a table of routines, with NumPy's kernels in between where needed.

A call has no effect but its fresh outputs, so whenever the machine code meets something that is
NumPy's to judge, such as an index out of bounds, it can stop and let NumPy run the program.
"""

import collections
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from functrans._compile.native.driver import JUMP_UNLESS, LEAVE_FOR_KERNEL, driver
from functrans._compile.native.machine import machine_code
from functrans._compile.native.memory import Buffer, Region
from functrans._compile.native.pipeline import plan_of
from functrans._compile.native.scratch import scratch_for
from functrans._compile.native.steps import (
    ASK_NUMPY,
    FIRST_CHECK,
    Fallback,
    Jump,
    Label,
    Routine,
    Word,
    addresses,
)
from functrans._compile.native.threads import pool
from functrans._core.dispatch import Aliasing
from functrans._core.errors import in_example
from functrans._core.sizes import computed, for_any_size, is_symbolic, peeking, typical
from functrans._core.snapshot import address
from functrans._core.spec import (
    NDArray,
    describe,
)
from functrans._ir.program import Program
from functrans._ir.resizing import Resizing

_NONE = np.empty(0, np.intp)
Prepared = Routine | Fallback | Jump | Label


def _routine(step: Routine | Fallback | Jump) -> Routine:
    if isinstance(step, Jump):
        return Routine("jumps", JUMP_UNLESS, [0, step.cost, *addresses(step.unless)])
    return Routine("NumPy kernels", LEAVE_FOR_KERNEL, []) if isinstance(step, Fallback) else step


def _number(word: Word) -> int:
    if isinstance(word, Region):
        return word.byte_offset
    return word.array if isinstance(word, Buffer) else word


def _next(items: Iterator[int], count: int) -> list[int]:
    return list(itertools.islice(items, count))


def _counting_to(count: int) -> NDArray:
    """At least that many of the numbers from 0. Sizes of one magnitude share them."""
    return _counting(count.bit_length())


@functools.lru_cache(maxsize=16)
def _counting(bits: int) -> NDArray:
    return np.arange(2**bits)


class NativeProgram:
    """One with symbolic sizes cannot run. ``at`` gives those that can."""

    @for_any_size
    def __init__(self, program: Program) -> None:
        plan = plan_of(program)
        steps, schedule = cast(list[Prepared], plan.steps), plan.schedule
        self._arena_size, self._scratch = plan.arena_size, scratch_for(typical(plan.arena_size))
        self._fixed = plan.constants.array(), _NONE, _NONE
        self._sizes, self._counts = list(plan.constants.sizes), plan.constants.counts
        self._outputs = [(x.shape, x.dtype) for x in program.outputs]
        self._failures = plan.failures
        self._driver = driver()
        is_shared = any(isinstance(step, Routine) and step.pieces > 1 for step in steps)
        self._pool = pool() if is_shared else None
        self._assemble(steps)
        self._report = [
            f"scalar instructions: {schedule.instructions(distinct=False)}, "
            f"from arrays of up to {plan.small_size} elements",
            f"scalar instructions compiled: {schedule.instructions(distinct=True)}",
            f"constants: {self._fixed[0].nbytes} bytes",
        ]
        with peeking():
            self._report += _report(steps, self._arena_size)

    @for_any_size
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
        self._varying = {n: word for n, word in enumerate(words) if is_symbolic(word)}
        self._hold(np.array(list(map(typical, words)), np.int64))

    def _hold(self, table: NDArray) -> None:
        self._table, self._start = table, address(table)
        self._end = self._start + table.nbytes

    @property
    def numbers(self) -> list[int]:
        """All in it that may follow from symbolic sizes, apart from what is seldom needed."""
        lengths = (n for shape, _ in self._outputs for n in shape)
        count = computed(max, 1, 1, *self._counts)
        return [*self._varying.values(), *self._sizes, self._arena_size, count, *lengths]

    def at(self, numbers: Sequence[int], resizing: Callable[[], Resizing]) -> "NativeProgram":
        """The same code, given the values that its ``numbers`` have for some sizes."""
        other, given = copy.copy(self), iter(numbers)
        (table := self._table.copy())[list(self._varying)] = _next(given, len(self._varying))
        other._hold(table)
        sizes, (other._arena_size, count) = _next(given, len(self._sizes)), _next(given, 2)
        other._fixed = self._fixed[0], np.array(sizes, np.intp), _counting_to(count)
        other._outputs = [(tuple(_next(given, len(x))), dtype) for x, dtype in self._outputs]
        if self._kernels or any(x.note or x.examples for x in self._failures):
            other._kernels, other._failures = resizing()((self._kernels, self._failures))
        return other

    def run(self, arguments: Sequence[NDArray]) -> Sequence[NDArray] | None:
        arena = self._scratch.take(self._arena_size)
        if self._pool:
            self._pool.start()
        outputs = list(itertools.starmap(np.empty, self._outputs))
        arrays = (arena, *self._fixed, *map(np.ascontiguousarray, arguments), *outputs)
        try:
            start = self._start
            while stop := self._driver(start, self._end, arrays):
                remaining, status = divmod(stop, 2**32)
                if status >= FIRST_CHECK:
                    make, note, examples = self._failures[status - FIRST_CHECK]
                    error = make(int(note.ndarray(arrays)) if note else 0)
                    for example in reversed(examples):
                        in_example(error, int(example.ndarray(arrays)))
                    raise error
                if status == ASK_NUMPY or not _run_kernel(self._kernels[remaining], arrays):
                    return None
                start = self._end - remaining
        finally:
            self._scratch.spares.append(arena)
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


@for_any_size
def _report(steps: Sequence[Prepared], arena_size: int) -> Iterable[str]:
    routines = [step for step in steps if isinstance(step, Routine)]
    for kind in (
        "loops over examples",
        "independent loops",
        "loop nests",
        "fused loops",
        "matrix products",
        "BLAS and LAPACK calls",
        "factorisations and sorts",
    ):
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
