"""What a compiled program does, in order."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from functrans._compile.native.expressions import Expr
from functrans._compile.native.memory import Buffer, Region
from functrans._core.source import SourceLine
from functrans._core.spec import DType, NDArray, Shape
from functrans._ir.program import Node, traced_at

# A step returns a status. Each above these stands for a `Failure`.
SUCCESS, JUMP, RUN_KERNEL, ASK_NUMPY, FIRST_CHECK = range(5)


class Failure(NamedTuple):
    """What a status of ``FIRST_CHECK`` or above means."""

    error: Callable[[int], Exception]
    note: Region | None = None  # where the step leaves the number that the error is about
    examples: Sequence[Region] = ()  # and which example it had come to, in each batch that it is in


def error_at(
    line: SourceLine | None, make: Callable[[int], Exception]
) -> Callable[[int], Exception]:
    return lambda number: traced_at(line, make(number))


class Small:
    """A small array whose elements stay in registers for as long as its block lasts."""

    __slots__ = ("block", "dtype", "home", "number", "shape")

    block: int
    number: int  # among the values of its block

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self.home: Region | None = None  # where later blocks find it


class Operation:
    """What one op does to small arrays of given shapes.

    ``expand(require, *operands)`` maps arrays of expressions to a list of them. It may call
    ``require(condition, status)`` to have the program stop unless the condition holds.
    """

    __slots__ = ("cost", "expand", "name")

    def __init__(self, name: str, expand: Callable[..., Sequence[NDArray]], cost: int) -> None:
        self.name, self.expand, self.cost = name, expand, cost  # the cost is in instructions


class Scalars(NamedTuple):
    """An operation on small arrays. Each is a ``Small``, a ``Region`` or a constant."""

    operation: Operation
    operands: Sequence[Any]
    results: Sequence[Small | Region]


class Loop(NamedTuple):
    """Store an expression at every index of a shape, or without a target, require it there."""

    shape: Shape
    value: Expr
    target: Expr | None  # a load, which names the place
    reduction: str = ""  # the op that combines the values for a place, if the target repeats any
    status: int = SUCCESS


class Fallback(NamedTuple):
    """A node that runs its NumPy kernel, between two stretches of machine code."""

    node: Node
    operands: list[Region]
    results: list[Region]

    @property
    def buffers(self) -> list[Buffer]:
        return [region.buffer for region in (*self.operands, *self.results)]

    @property
    def written(self) -> list[Buffer]:
        return [region.buffer for region in self.results]


class Label(NamedTuple):
    name: object
    carried: Sequence[Buffer] = ()  # by the loop that it begins, though nothing has filled them yet


class Jump(NamedTuple):
    label: object
    unless: Region  # one bool
    cost: int = 0  # of the loop that it ends, in fuel


class Routine(NamedTuple):
    """A step as the driver sees it: an LLVM function, and the words that it is called with.

    Once memory is planned, a buffer among the words becomes its array, and a region its offset.
    """

    kind: str  # as `explain` counts it
    text: str
    words: Sequence["Word"]
    written: Collection[Buffer] = ()
    pieces: int = 1  # it is called once for each, by any threads in any order

    @property
    def buffers(self) -> list[Buffer]:
        return [word.buffer for word in self.words if isinstance(word, Region)]


Word = int | Buffer | Region
Step = Scalars | Loop | Fallback | Label | Jump | Routine


def addresses(*regions: Region) -> list[Word]:
    """The words that ``Function.pointer`` reads."""
    return [word for region in regions for word in (region.buffer, region)]
