"""What a compiled program does, in order. Each step has a serial number, as expressions do."""

from dataclasses import dataclass, field
from typing import NamedTuple

from functrans._compile.native.expressions import Expr, next_serial
from functrans._compile.native.memory import Buffer, Region
from functrans._core.spec import Shape
from functrans._graph.program import Node

# A step returns a status. Each above these stands for a `check` op of the program.
SUCCESS, JUMP, RUN_KERNEL, ASK_NUMPY, FIRST_CHECK = range(5)


@dataclass(eq=False, slots=True)
class Step:
    serial: int = field(default_factory=next_serial, kw_only=True)


@dataclass(eq=False, slots=True)
class Store(Step):
    value: Expr
    target: Region  # one element


@dataclass(eq=False, slots=True)
class Require(Step):
    """Stop with a status unless a scalar is true."""

    value: Expr
    status: int


@dataclass(eq=False, slots=True)
class Loop(Step):
    """Store an expression at every index of a shape, or without a target, require it there."""

    shape: Shape
    value: Expr
    target: Expr | None  # a load, which names the place
    status: int = SUCCESS
    in_order: bool = False  # whether indices repeat, so that the last write must win


@dataclass(eq=False, slots=True)
class Product(Step):
    """BLAS products of a stack of matrices. Each region has three axes."""

    left: Region
    right: Region
    target: Region


@dataclass(eq=False, slots=True)
class Fallback(Step):
    """A node that runs its NumPy kernel, between two stretches of machine code."""

    node: Node
    operands: list[Region]
    results: list[Region]


@dataclass(eq=False, slots=True)
class Label(Step):
    name: object


@dataclass(eq=False, slots=True)
class Jump(Step):
    label: object
    unless: Region  # one bool


class Routine(NamedTuple):
    """A step as the driver sees it: an LLVM function, and the words that it is called with.

    A region among the words becomes two, its array and its offset, once the arena is planned.
    """

    text: str
    words: list[int | Region]

    @property
    def buffers(self) -> list[Buffer]:
        return [word.buffer for word in self.words if isinstance(word, Region)]
