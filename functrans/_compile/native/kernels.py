"""Loops in a normal form, in which they can be compared, unrolled and joined.

At each index a kernel computes all of its values from memory as it was, and then has its effects.
What it writes overlaps nothing that it reads at another index, so the indices can go in any order.
The exception is a scatter, which keeps its order and is never joined to anything.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from functrans._array.layout import Layout
from functrans._compile.native.expressions import (
    CONSTANT,
    COPY,
    LOAD,
    Expr,
    literal,
    reachable,
    unknown,
)
from functrans._compile.native.memory import Buffer, Region
from functrans._compile.native.pointwise import combiner
from functrans._compile.native.steps import Loop
from functrans._core.sizes import for_any_size, typical
from functrans._core.spec import DType, Shape

LONGEST = 256  # instructions in one kernel


class Instruction(NamedTuple):
    text: str
    dtype: DType
    operands: tuple[int, ...]  # earlier instructions. A load's operand is an offset.
    payload: Any  # a constant's literal, or the number of a load's region
    cost: int


class Effect(NamedTuple):
    value: int
    place: int | None  # the number of a region, or None to require the value instead
    offsets: tuple[int, ...]  # a scatter has one
    reduction: str


class Kernel(NamedTuple):
    shape: Shape  # from the outermost loop to the innermost
    regions: Sequence[Region]
    code: tuple[Instruction, ...]
    effects: tuple[Effect, ...]
    status: int

    @property
    def scatters(self) -> bool:
        return bool(self.effects[0].offsets)

    @property
    def buffers(self) -> list[Buffer]:
        return [region.buffer for region in self.regions]

    @property
    def written(self) -> list[Buffer]:
        return [self.regions[x.place].buffer for x in self.effects if x.place is not None]

    @property
    def gathered(self) -> set[Buffer]:
        """The buffers that it reads at computed places."""
        return {self.regions[x.payload].buffer for x in self.code if x.text is LOAD and x.operands}

    def over(self, shape: Shape, strides: Iterable[Shape]) -> "Kernel":
        """The kernel with other axes, and these strides for each region."""
        regions = [
            Region(buffer, Layout(layout.offset, shape, steps), dtype)
            for (buffer, layout, dtype), steps in zip(self.regions, strides, strict=True)
        ]
        return self._replace(shape=shape, regions=regions)


class Builder:
    """Gathers instructions and effects. Each distinct value is computed once."""

    def __init__(self) -> None:
        self._regions: dict[Region, int] = {}
        self._code: dict[Instruction, int] = {}
        self._effects: dict[int | None, Effect] = {}

    def place(self, region: Region) -> int:
        return self._regions.setdefault(region, len(self._regions))

    def _add(self, instruction: Instruction) -> int:
        return self._code.setdefault(instruction, len(self._code))

    def evaluate(self, root: Expr, known: dict[Expr, int]) -> int:
        for x in reachable([root]):
            if x.text is COPY:
                known[x] = known[x.operands[0]]
            elif x not in known:
                payload: Any = self.place(x.payload) if x.text is LOAD else None
                payload = literal(x) if x.text is CONSTANT else payload
                operands = tuple([known[y] for y in x.operands])
                known[x] = self._add(Instruction(x.text, x.dtype, operands, payload, x.cost))
        return known[root]

    def affect(self, effect: Effect, dtype: DType) -> None:
        if effect.reduction and (earlier := self._effects.get(effect.place)):
            known = {unknown(dtype): earlier.value, unknown(dtype): effect.value}
            both = self.evaluate(combiner(effect.reduction, dtype)(*known), known)
            effect = effect._replace(value=both)
        self._effects[effect.place] = effect

    def include(self, kernel: Kernel) -> None:
        """Run a kernel after what is here. What it reads of that need not go through memory."""
        values: list[int] = []
        needed = needed_for(kernel, [effect.value for effect in kernel.effects])
        for number, (text, dtype, operands, payload, cost) in enumerate(kernel.code):
            if number not in needed:
                values.append(-1)
            elif text is LOAD and (payload := self.place(kernel.regions[payload])) in self._effects:
                values.append(self._effects[payload].value)
            else:
                operands = tuple([values[x] for x in operands])
                values.append(self._add(Instruction(text, dtype, operands, payload, cost)))
        for value, place, _, reduction in kernel.effects:
            place = place if place is None else self.place(kernel.regions[place])
            self.affect(Effect(values[value], place, (), reduction), kernel.code[value].dtype)

    def kernel(self, shape: Shape, status: int) -> Kernel:
        regions = list(self._regions)
        effects = tuple(
            x._replace(reduction="")
            if x.place is not None and 0 not in regions[x.place].layout.strides
            else x
            for x in self._effects.values()
        )
        return Kernel(shape, regions, tuple(self._code), effects, status)


def needed_for(kernel: Kernel, results: Iterable[int]) -> set[int]:
    """Some instructions, and all those that they depend on."""
    needed = set(results)
    for number in reversed(range(len(kernel.code))):
        if number in needed:
            needed.update(kernel.code[number].operands)
    return needed


def joined(*kernels: Kernel) -> Kernel:
    """Kernels of one shape as one, which does them in turn at each index."""
    builder = Builder()
    for kernel in kernels:
        builder.include(kernel)
    return builder.kernel(kernels[0].shape, kernels[0].status)


@functools.lru_cache(maxsize=4096)
@for_any_size
def _arranged(shape: Shape, strides: tuple[Shape, ...], in_order: bool) -> tuple[Shape, Any]:
    """The axes from outermost to innermost, with neighbours merged where memory allows."""
    axes = [(n, steps) for n, steps in zip(shape, zip(*strides, strict=True), strict=True) if n > 1]
    if not in_order:
        # Step least through memory innermost. A large region counts for more than a small one.
        weights = [typical(Layout(0, shape, steps).reach) for steps in strides]
        axes.sort(
            key=lambda x: -sum(w * abs(typical(s)) for w, s in zip(weights, x[1], strict=True))
        )
    merged: list[tuple[int, Shape]] = []
    for extent, steps in axes:
        joins = merged and merged[-1][1] == tuple([extent * step for step in steps])
        merged.append((extent * (merged.pop()[0] if joins else 1), steps))
    columns = [tuple([steps[n] for _, steps in merged]) for n in range(len(strides))]
    return tuple([extent for extent, _ in merged]), columns


def arranged(kernel: Kernel, in_order: bool) -> Kernel:
    strides = tuple([region.layout.strides for region in kernel.regions])
    return kernel.over(*_arranged(kernel.shape, strides, in_order)) if strides else kernel


@for_any_size
def _short_axis(kernel: Kernel) -> int | None:
    """An axis that is too short for a vector, or for a reduction to pay for its accumulator."""
    effect = kernel.effects[0]
    if kernel.scatters or effect.place is None:
        return None
    for axis, extent in reversed(list(enumerate(kernel.shape))):
        is_reduced = not kernel.regions[effect.place].layout.strides[axis]
        longest = 4 if is_reduced else 3 if axis == len(kernel.shape) - 1 else 0
        if extent <= longest and extent * len(kernel.code) <= LONGEST:
            return axis
    return None


def unrolled(kernel: Kernel, axis: int) -> Kernel:
    """The kernel without one axis, and with its code written out for each index on that."""

    def without_axis(items: Shape) -> Shape:
        return items[:axis] + items[axis + 1 :]

    def at(index: int, region: Region) -> Region:
        offset, shape, strides, _ = region.layout
        offset += index * strides[axis]
        return region.at(Layout(offset, without_axis(shape), without_axis(strides)))

    shape = without_axis(kernel.shape)
    copies = (
        kernel._replace(shape=shape, regions=[at(index, region) for region in kernel.regions])
        for index in range(kernel.shape[axis])
    )
    return joined(*copies)


def kernel_of(loop: Loop) -> Kernel:
    builder, known, target = Builder(), dict[Expr, int](), loop.target
    value = builder.evaluate(loop.value, known)
    if target is None:
        effect = Effect(value, None, (), "all")
    else:
        offsets = tuple([builder.evaluate(x, known) for x in target.operands])
        effect = Effect(value, builder.place(target.payload), offsets, loop.reduction)
    builder.affect(effect, loop.value.dtype)
    kernel = arranged(builder.kernel(loop.shape, loop.status), bool(effect.offsets))
    while (axis := _short_axis(kernel)) is not None:
        kernel = arranged(unrolled(kernel, axis), in_order=False)
    return kernel if kernel.scatters else joined(kernel)


@for_any_size
def common_shape(a: Shape, b: Shape) -> Shape | None:
    """A shape of which each of two is a merging of neighbours."""
    if a == b or math.prod(a) != math.prod(b):
        return a if a == b else None
    cuts = sorted(
        {1, *itertools.accumulate(a, operator.mul), *itertools.accumulate(b, operator.mul)},
        key=typical,
    )
    steps = [divmod(inner, outer) for outer, inner in itertools.pairwise(cuts)]
    return None if any(rest for _, rest in steps) else tuple(extent for extent, _ in steps)


@for_any_size
def split(kernel: Kernel, shape: Shape) -> Kernel:
    """The kernel over a finer shape."""
    if shape == kernel.shape:
        return kernel
    return kernel.over(shape, (x.layout.reshaped(shape).strides for x in kernel.regions))  # type: ignore[union-attr]
