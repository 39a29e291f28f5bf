"""Writes the steps of a lowered program as text, for whoever works on the compiler."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from functrans._compile.native.expressions import CONSTANT, LOAD
from functrans._compile.native.kernels import Kernel, kernel_of
from functrans._compile.native.memory import ARENA, CONSTANTS, Region
from functrans._compile.native.steps import Fallback, Jump, Label, Loop, Scalars, Small, Step
from functrans._core.spec import describe


def text_of_steps(steps: Sequence[Step | Kernel]) -> str:
    """A region is written as its buffer, its type, and its offset and strides in elements."""
    listing = _Listing()
    lines = [line for step in steps for line in listing.lines(step)]
    return "\n".join([*lines, *(f"\nroutine{n}:\n{text}" for text, n in listing.routines.items())])


class _Listing:
    def __init__(self) -> None:
        self._numbers = collections.defaultdict[object, int](itertools.count().__next__)
        self.routines = collections.defaultdict[str, int](itertools.count().__next__)

    def lines(self, step: Step | Kernel) -> Iterator[str]:
        match step:
            case Loop():
                yield from self._loop(kernel_of(step))
            case Kernel():
                yield from self._loop(step)
            case Scalars(operation, operands, results):
                yield f"{self._all(results)} = {operation.name}({self._all(operands)})"
            case Fallback(node, operands, results):
                yield f"{self._all(results)} = numpy {node.op}({self._all(operands)})"
            case Label(name):
                yield f"label{self._numbers[name]}:"
            case Jump(label, unless, _):
                yield f"unless {self._name(unless)}, go to label{self._numbers[label]}"
            case _:
                regions = self._all([word for word in step.words if isinstance(word, Region)])
                call = f"routine{self.routines[step.text]}({regions})"
                yield f"{call}  # {step.kind}, pieces: {step.pieces}"

    def _loop(self, kernel: Kernel) -> Iterator[str]:
        yield f"for each index of {kernel.shape}:"
        for number, instruction in enumerate(kernel.code):
            operands = [f"%{n}" for n in instruction.operands]
            if instruction.text is LOAD:
                text = " + ".join([self._name(kernel.regions[instruction.payload]), *operands])
            elif instruction.text is CONSTANT:
                text = str(instruction.payload)
            else:
                text = instruction.text.format(*operands)
            yield f"    %{number} = {text}"
        for value, place, offsets, reduction in kernel.effects:
            if place is None:
                yield f"    require %{value}"
            else:
                target = " + ".join(
                    [self._name(kernel.regions[place]), *map("%{}".format, offsets)]
                )
                yield f"    {target} {reduction}= %{value}"

    def _all(self, operands: Sequence[object]) -> str:
        return ", ".join(map(self._name, operands))

    def _name(self, x: object) -> str:
        if isinstance(x, Small):
            return f"s{self._numbers[x]}"
        if not isinstance(x, Region):
            return " ".join(str(x).split())
        home = {ARENA: "scratch", CONSTANTS: "constant"}.get(x.buffer.array, "array")
        return f"{home}{self._numbers[x.buffer]}:{describe(x)}@{x.layout.offset}{x.layout.strides}"
