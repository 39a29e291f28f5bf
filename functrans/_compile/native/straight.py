"""Straight-line code for small arrays, cut into blocks so that an unrolled loop compiles once.

Where to cut is decided by the operations nearby, and so falls at the same point of each repetition.
Blocks that differ only in addresses and constants then share a function, which keeps both LLVM's
time and the instruction cache's load independent of the number of repetitions.
"""

import bisect
import collections
import itertools
import random
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native.expressions import (
    CONSTANT,
    COPY,
    LOAD,
    Expr,
    constant,
    literal,
    may_be_literal,
    next_serial,
    reachable,
    scalar_array,
)
from functrans._compile.native.ir import Function
from functrans._compile.native.memory import ARENA, CONSTANTS, ConstantPool, Region, allocate
from functrans._compile.native.steps import Operation, Routine, Scalars, Small, Step
from functrans._compile.native.vectors import Lanes
from functrans._core.spec import NDArray

_SHORTEST, _LONGEST = 120, 480  # instructions in a block. LLVM's time on one is not linear.
_CONSTANT = -1


def _cut(run: list[Scalars], marks: dict[Operation, int]) -> Iterator[list[Scalars]]:
    """End each block where a hash of the last 16 operations is least."""
    hashes = list(
        itertools.accumulate(
            (marks[step.operation] for step in run), lambda h, mark: ((h << 2) + mark) % 2**32
        )
    )
    spent = list(itertools.accumulate((step.operation.cost for step in run), initial=0))
    start = 0
    while spent[-1] - spent[start] > _LONGEST:
        low, high = (bisect.bisect(spent, spent[start] + n) - 1 for n in (_SHORTEST, _LONGEST))
        stop = 1 + min(range(low, high + 1), key=hashes.__getitem__)
        yield run[start:stop]
        start = stop
    if start < len(run):
        yield run[start:]


class Block:
    """Steps that become one function. ``form`` is all of them but addresses and constants."""

    form: Hashable

    def __init__(self, steps: list[Scalars], number: int) -> None:
        self.steps, self._number = steps, number
        self.regions: list[Region] = []
        self.constants: list[Any] = []
        self.arrays = {ARENA: ARENA, CONSTANTS: CONSTANTS}  # each with a number within the block
        count = 0
        for _, operands, results in steps:
            for x in operands:
                if type(x) is Small and x.block != number and x.home is None:
                    x.home = allocate(x.shape, x.dtype)
            for x in results:
                if type(x) is Small:
                    x.block, x.number = number, count
                    count += 1

    def _pattern(self, region: Region) -> Hashable:
        return self.arrays.setdefault(region.buffer.array, len(self.arrays)), region.layout.strides

    def describe(self) -> None:
        """Find the form, once it is known which of the values later blocks need."""
        form: list[Any] = []
        regions, fetched, written = self.regions, dict[Small, int](), []
        for operation, operands, results in self.steps:
            form.append(operation)
            for x in operands:
                if type(x) is Region:
                    form.append(self._pattern(x))
                    regions.append(x)
                elif type(x) is not Small:
                    form.append(_CONSTANT)
                    self.constants.append(x)
                elif x.block == self._number:
                    form.append(x.number)
                else:
                    if x not in fetched:
                        fetched[x] = _CONSTANT - 1 - len(fetched)
                        regions.append(x.home)  # type: ignore[arg-type]
                    form.append(fetched[x])
            for x in results:
                place = x.home if isinstance(x, Small) else x
                form.append(place and self._pattern(place))
                if place:
                    regions.append(place)
                    written.append(place.buffer)
        self.form, self.written = tuple(form), written


class _Writer:
    """Its words are the offsets of its regions and of the constants that vary, and its arrays."""

    def __init__(self, block: Block, varying: dict[int, Region]) -> None:
        self._words, self._effects = itertools.count(), list[tuple[int, Expr, Any]]()
        self._constants = (
            self._read(varying[n], len(block.regions) + list(varying).index(n))
            if n in varying
            else scalar_array([constant(item) for item in np.asarray(x).flat], x.shape)
            for n, x in enumerate(block.constants)
        )
        first = len(block.regions) + len(varying)
        self._array_words = {array: first + n for array, n in block.arrays.items()}
        self._known: dict[Small, NDArray] = {}
        for operation, operands, results in block.steps:
            made = operation.expand(self._require, *map(self._operand, operands))
            for result, scalars in zip(results, made, strict=True):
                if isinstance(result, Small):
                    self._known[result] = scalars
                if place := result.home if isinstance(result, Small) else result:
                    items = np.broadcast_to(scalars, place.shape).flat
                    pairs = zip(items, _addresses(place, next(self._words)), strict=True)
                    self._effects += [(next_serial(), *pair) for pair in pairs]

    def _require(self, condition: Expr, status: Expr) -> None:
        self._effects.append((next_serial(), condition, status))

    @staticmethod
    def _read(region: Region, word: int) -> NDArray:
        loads = [Expr(LOAD, region.dtype, (), address) for address in _addresses(region, word)]
        return scalar_array(loads, region.shape)

    def _operand(self, x: object) -> NDArray:
        if type(x) is Region:
            return self._read(x, next(self._words))
        if type(x) is not Small:
            return next(self._constants)
        if x not in self._known:
            self._known[x] = self._read(x.home, next(self._words))  # type: ignore[arg-type]
        return self._known[x]

    def text(self) -> str:
        f = Function()
        scalar, names, starts = Lanes(f, 1), dict[Expr, str](), dict[Any, str]()

        def pointer(array: int, word: int, distance: int) -> str:
            if array not in starts:
                starts[array] = f.data(f.word(self._array_words[array]))
            if (array, word) not in starts:
                starts[array, word] = f.moved(starts[array], f.word(word))
            return f.moved(starts[array, word], distance) if distance else starts[array, word]

        roots = (x for effect in self._effects for x in effect if isinstance(x, Expr))
        values = [(x.serial, x, None) for x in reachable(roots)]
        for _, x, destination in sorted([*values, *self._effects], key=lambda item: item[0]):
            if isinstance(destination, Expr):
                f.leave_unless(names[x], f"i32 {names[destination]}")
            elif destination:
                scalar.store(names[x], pointer(*destination), x.dtype)
            elif x.text is LOAD:
                names[x] = scalar.load(pointer(*x.payload), x.dtype)
            elif x.text is CONSTANT or x.text is COPY:
                names[x] = literal(x) if x.text is CONSTANT else names[x.operands[0]]
            else:
                names[x] = f(x.text.format(*map(names.get, x.operands)))
        return f.text()


def _addresses(region: Region, word: int) -> list[tuple[int, int, int]]:
    """For each element: its array, the word with the region's offset, and how far on it lies."""
    distances = Layout(0, region.shape, region.layout.strides).addresses() * region.dtype.itemsize
    return [(region.buffer.array, word, int(distance)) for distance in distances.flat]


class Schedule:
    """The steps in order, with each run of scalar work gathered into blocks."""

    def __init__(self, steps: Sequence[Step]) -> None:
        generator = random.Random(0)
        marks = collections.defaultdict[Operation, int](lambda: generator.getrandbits(32))
        self._steps: list[Any] = []
        for kind, run in itertools.groupby(steps, type):
            if kind is not Scalars:
                self._steps += run
                continue
            for part in _cut(list(run), marks):  # type: ignore[arg-type]
                self._steps.append(Block(part, len(self._steps)))
        self._alike = collections.defaultdict[Hashable, list[Block]](list)
        for block in self._steps:
            if type(block) is Block:
                block.describe()
                self._alike[block.form].append(block)

    def instructions(self, distinct: bool) -> int:
        """How many scalar instructions are compiled, or else how many run."""
        return sum(
            sum(step.operation.cost for step in blocks[0].steps) * (1 if distinct else len(blocks))
            for blocks in self._alike.values()
        )

    def with_routines(self, pool: ConstantPool) -> list[Any]:
        routines: dict[int, Routine] = {}
        for blocks in self._alike.values():
            columns = enumerate(zip(*(block.constants for block in blocks), strict=True))
            varying = [
                n
                for n, column in columns
                if len({x.tobytes() for x in column}) > 1 or not may_be_literal(column[0])
            ]
            first = blocks[0].constants
            text = _Writer(blocks[0], {n: pool.dense_region(first[n]) for n in varying}).text()
            for block in blocks:
                words = [*block.regions, *(pool.dense_region(block.constants[n]) for n in varying)]
                routines[id(block)] = Routine(
                    "scalar blocks", text, [*words, *block.arrays], block.written
                )
        return [routines.get(id(step), step) for step in self._steps]
