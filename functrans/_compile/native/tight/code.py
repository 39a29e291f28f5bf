"""The text of one nest: its scalars, its loops, its memory, and its ways out."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from functrans._array.layout import Layout, dense
from functrans._compile.native.expressions import (
    CONSTANT,
    INDEX,
    UNKNOWN,
    Expr,
    literal,
    number,
    reachable,
    register_type,
)
from functrans._compile.native.interrupts import FUEL, burn, leave_if_interrupted, when_out_of
from functrans._compile.native.ir import NAME, OPTIMISED, Function, Operand
from functrans._compile.native.memory import Buffer, Region, allocate
from functrans._compile.native.steps import ASK_NUMPY, Failure, Routine, Word, addresses
from functrans._core.spec import DType, Shape

SMALL = 16  # elements, up to which an array lies on the stack, and so perhaps in registers
_STRETCH = 2**16  # steps of an innermost loop between looks at the fuel

Index = tuple[Operand, ...]


class Place(NamedTuple):
    """Elements in memory. Two places can overlap only if they have the same ``base``."""

    base: str
    layout: Layout
    dtype: DType


def named(name: str, dtype: DType) -> Expr:
    return Expr(UNKNOWN, dtype, (), name)


def name_of(x: Expr) -> str:
    """Of a constant, or of what ``Code.evaluate`` gave."""
    return literal(x) if x.text is CONSTANT else str(x.payload)


def as_operand(x: Expr) -> Operand:
    return int(x.payload) if x.text is CONSTANT else name_of(x)


def as_expression(x: Operand) -> Expr:
    return number(x, INDEX) if isinstance(x, int) else named(x, INDEX)


class Code(Function):
    extra_parameters: tuple[str, ...] = ()

    def __init__(self, small: int) -> None:
        super().__init__()
        self.small = small  # elements, up to which an array is written out one by one
        self.failures: list[Failure] = []
        self.known: dict[object, Expr] = {}  # the elements worked out in this step of this loop
        self._below: dict[
            Operand, Operand
        ] = {}  # for each loop's index, the count that it is below
        self.helpers: dict[str, str] = {}  # the functions that it calls, by name
        self._loaded: dict[Region, Expr] = {}
        self.bases: dict[Buffer, str] = {}
        self._fuel, self._loops = self.variable("i64", FUEL), 0
        self._note = allocate((), INDEX)
        self.examples: list[tuple[str, Region]] = []  # the index of each open loop over a batch

    # Scalars

    def evaluate(self, root: Expr) -> Expr:
        return self.evaluate_all([root])[0] if root.operands else root

    def evaluate_all(self, roots: Sequence[Expr]) -> list[Expr]:
        names: dict[Expr, str] = {}
        for x in reachable(roots):
            operands = [names[y] for y in x.operands]
            names[x] = self(x.text.format(*operands)) if operands else name_of(x)
        return [named(names[x], x.dtype) if x.operands else x for x in roots]

    def moved_by(self, start: Operand, step: int, index: Operand) -> Operand:
        """``start + step * index``."""
        if isinstance(index, int) or not step:
            distance: Operand = step * index if isinstance(index, int) else 0
        else:
            distance = index if step == 1 else self.multiply(index, step)
        if isinstance(start, int) and isinstance(distance, int):
            return start + distance
        return start if distance == 0 else distance if start == 0 else self.add(start, distance)

    def is_within(self, index: Index, counts: Index, shape: Shape) -> Expr:
        inside = number(True, np.dtype(bool))
        for i, count, size in zip(index, counts, shape, strict=True):
            if count != size and self._below.get(i) != count:
                below = named(self.compare("slt", i, count), inside.dtype)
                inside = below if inside.text is CONSTANT else self.evaluate(inside & below)
        return inside

    # Memory

    def place_of(self, region: Region) -> Place:
        base = self.bases.setdefault(region.buffer, f"%buffer{len(self.bases)}")
        return Place(base, region.layout, region.dtype)

    def room(self, shape: Shape, dtype: DType) -> Place:
        if math.prod(shape) > SMALL:
            return self.place_of(allocate(shape, dtype))
        return Place(self.variable(f"[{math.prod(shape)} x {_item(dtype)}]"), dense(shape), dtype)

    def address(self, place: Place, index: Index) -> str:
        offset: Operand = place.layout.offset
        for i, stride in zip(index, place.layout.strides, strict=True):
            offset = self.moved_by(offset, stride, i)
        return self(f"getelementptr inbounds {_item(place.dtype)}, ptr {place.base}, i64 {offset}")

    def load(self, place: Place, index: Index = ()) -> Expr:
        value = self(f"load {_item(place.dtype)}, ptr {self.address(place, index)}, align 1")
        is_truth = place.dtype.kind == "b"
        return named(self(f"icmp ne i8 {value}, 0") if is_truth else value, place.dtype)

    def load_once(self, region: Region) -> Expr:
        """A number that never changes, read at the start so that no loop need read it again."""
        if region not in self._loaded:
            with self.at_start():
                self._loaded[region] = self.load(self.place_of(region))
        return self._loaded[region]

    def store(self, x: Expr, place: Place, index: Index = ()) -> None:
        value = name_of(self.evaluate(x))
        value = self(f"zext i1 {value} to i8") if place.dtype.kind == "b" else value
        self.do(f"store {_item(place.dtype)} {value}, ptr {self.address(place, index)}, align 1")

    # Loops

    @contextlib.contextmanager
    def _range(self, stop: Operand, start: Operand = 0) -> Iterator[str]:
        with self.when(self.compare("slt", start, stop)), self.count(stop, 1, start) as index:
            yield index

    def indices(self, shape: Shape, counts: Index | None = None) -> Iterator[Index]:
        """Each index of an array, as far as ``counts``. A real loop gives just one, its own."""
        outer, counts = self.known, shape if counts is None else counts
        if counts == shape and math.prod(shape) <= self.small:
            for index in itertools.product(*map(range, shape)):
                self.known = outer.copy()
                yield index
        else:
            stops = [n if c == n else self.least(c, n) for c, n in zip(counts, shape, strict=True)]
            self._loops += 1
            with contextlib.ExitStack() as loops:
                found: list[Operand] = []
                for axis, (stop, count) in enumerate(zip(stops, counts, strict=True)):
                    if axis == len(stops) - 1:
                        burn(self, self._fuel, self(f"call i64 @llvm.smax.i64(i64 {stop}, i64 1)"))
                    found.append(0 if stop == 1 else loops.enter_context(self._range(stop)))
                    self._below |= {} if stop == 1 else {found[-1]: count}
                self.known = outer.copy()
                yield tuple(found)
        self.known = outer

    @contextlib.contextmanager
    def steps(self, count: Operand, bound: int | None, cost: int) -> Iterator[str]:
        """A loop of the program's own. The steps of a stretch are free to be vectorised."""
        with contextlib.ExitStack() as stretches:
            start: Operand = 0
            stop = count
            if bound is None or bound > _STRETCH:
                stretches.enter_context(self.when(self.compare("sgt", count, 0)))
                start = stretches.enter_context(self.count(count, _STRETCH))
                stop = self.add(start, self.least(self.subtract(count, start), _STRETCH))
            with self._range(stop, start) as index:
                loops = self._loops
                yield index
                if self._loops > loops:
                    self.spend(0)
            self._loops += 1
            steps = self(f"call i64 @llvm.smax.i64(i64 {self.subtract(stop, start)}, i64 1)")
            self.spend(self.multiply(steps, cost))

    def spend(self, cost: Operand) -> None:
        self._loops += 1
        burn(self, self._fuel, cost)
        with when_out_of(self, self._fuel), self.refuelling():
            leave_if_interrupted(self, f"i32 {ASK_NUMPY}")

    def refuelling(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    # Ways out

    def require(
        self, holds: Expr, error: Callable[[int], Exception] | None, index: Operand = 0
    ) -> None:
        """Stop unless it holds. ``error`` gets the index. Without one, NumPy runs the program."""
        holds = self.evaluate(holds)
        if holds.is_number(True):
            return
        with self.when(self(f"xor i1 {name_of(holds)}, 1"), is_rare=True):
            status = str(ASK_NUMPY)
            if error is not None:
                self.store(as_expression(index), self.place_of(self._note))
                for example, note in self.examples:
                    self.store(as_expression(example), self.place_of(note))
                status = self(f"add i32 %first, {len(self.failures)}")
                self.failures.append(
                    Failure(error, self._note, [note for _, note in self.examples])
                )
            self.leave_unless("0", f"i32 {status}")

    # As a routine. Its buffers are the parameters of an inner function, where none can overlap.

    def words(self, first_status: int) -> list[Word]:
        return [*addresses(*(Region(x, dense(()), INDEX) for x in self.bases)), first_status]

    def call_from(self, outer: Function, bases: Sequence[str], *extra: str) -> str:
        first = outer(f"trunc i64 {outer.word(2 * len(bases))} to i32")
        given = ", ".join([*(f"ptr {base}" for base in bases), f"i32 {first}", *extra])
        return outer(f"call i32 {NAME}.nest({given}) noinline")

    def text_with(self, outer: Function, status: str) -> str:
        parameters = [*(f"ptr noalias {base}" for base in self.bases.values()), "i32 %first"]
        self.signature = (
            f"internal i32 {NAME}.nest({', '.join([*parameters, *self.extra_parameters])})"
        )
        parts = *self.helpers.values(), self.text(), outer.text(f"ret i32 {status}")
        return "\n".join([OPTIMISED, *parts])

    def routines(self, first_status: int, written: Sequence[Buffer]) -> list[Routine]:
        outer = Function()
        status = self.call_from(outer, [outer.pointer(2 * n) for n in range(len(self.bases))])
        return [
            Routine("loop nests", self.text_with(outer, status), self.words(first_status), written)
        ]


def _item(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else register_type(dtype)
