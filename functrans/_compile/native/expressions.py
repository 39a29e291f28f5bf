"""Scalar expressions, each node of which is one LLVM instruction.

The same expressions serve straight-line code, where a load reads one element, and loops, where it
reads a whole region. Their serial numbers keep loads in program order with stores.
"""

import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._compile.native.memory import Region
from functrans._core.snapshot import without_repeats
from functrans._core.spec import DType, NDArray, Shape

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
next_serial = itertools.count().__next__

# What else an expression can be, in place of an instruction's text.
CONSTANT, LOAD, COPY, UNKNOWN = "constant", "load", "copy", "unknown"


def is_native(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


@functools.cache
def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


class Expr:
    """``text`` has ``{0}``, ``{1}``... for the operands. A load's operand is an offset."""

    __slots__ = ("cost", "dtype", "operands", "payload", "serial", "text")

    def __init__(
        self,
        text: str,
        dtype: DType,
        operands: tuple["Expr", ...] = (),
        payload: Any = None,
        cost: int = 1,
    ) -> None:
        self.text, self.dtype, self.operands = text, dtype, operands
        self.payload = payload  # a constant's number, or a load's region
        self.cost = cost  # of this instruction alone, in additions
        self.serial = next_serial()

    def is_number(self, number: float) -> bool:
        return self.text is CONSTANT and self.payload == number

    # NumPy's kernels call these two on arrays of expressions, and so unroll sums and products.
    def __add__(self, other: "Expr") -> "Expr":
        return binary({"f": "fadd", "b": "or"}.get(self.dtype.kind, "add"), self, other)

    def __mul__(self, other: "Expr") -> "Expr":
        if self.is_number(1) or other.is_number(1):
            return other if self.is_number(1) else self
        return binary({"f": "fmul", "b": "and"}.get(self.dtype.kind, "mul"), self, other)

    def __sub__(self, other: "Expr") -> "Expr":
        return binary("fsub" if self.dtype.kind == "f" else "sub", self, other)

    def __truediv__(self, other: "Expr") -> "Expr":
        return binary("fdiv", self, other, cost=4)

    def __neg__(self) -> "Expr":
        if self.dtype.kind != "f":
            return number(0, self.dtype) - self
        return Expr(f"fneg {register_type(self.dtype)} {{0}}", self.dtype, (self,))

    def __and__(self, other: "Expr") -> "Expr":
        return binary("and", self, other)

    def __or__(self, other: "Expr") -> "Expr":
        return binary("or", self, other)

    def __xor__(self, other: "Expr") -> "Expr":
        return binary("xor", self, other)

    def __invert__(self) -> "Expr":
        return self ^ constant(~self.dtype.type(0))


def constant(value: np.generic) -> Expr:
    return Expr(CONSTANT, value.dtype, (), value, 0)


def may_be_literal(x: NDArray) -> bool:
    """Whether a constant may be written into code, which goes to disk, rather than read by it.

    It is so for the round numbers with which LLVM can do something, and which tell nothing.
    """
    x = without_repeats(np.asarray(x))
    if x.size != 1:
        return x.dtype.kind == "f" and bool(np.isin(x, (0, 1)).all())  # as an identity is
    number = x.item()
    if x.dtype.kind == "f":
        return not math.isfinite(number) or (math.frexp(number)[0] * 2**10).is_integer()
    return abs(number) < 2**20 or 1 in (abs(number).bit_count(), (number + 1).bit_count())


def number(value: float, dtype: DType) -> Expr:
    return constant(dtype.type(value))


def unknown(dtype: DType) -> Expr:
    """Stands for a value whose name is supplied when the code is written."""
    return Expr(UNKNOWN, dtype)


def load(region: Region, *offset: Expr) -> Expr:
    return Expr(LOAD, region.dtype, offset, region)


def copied(x: Expr) -> Expr:
    """The same value, but no longer a view of memory that a later write could change."""
    return Expr(COPY, x.dtype, (x,), cost=0)


def binary(instruction: str, x: Expr, y: Expr, dtype: DType | None = None, cost: int = 1) -> Expr:
    text = f"{instruction} {register_type(x.dtype)} {{0}}, {{1}}"
    return Expr(text, x.dtype if dtype is None else dtype, (x, y), cost=cost)


def compare(relation: str, x: Expr, y: Expr | float) -> Expr:
    """``relation`` is eq, ne, lt, le, gt or ge. Only ne holds of NaN."""
    if x.dtype.kind == "f":
        instruction = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
    else:
        sign = "" if relation in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u"
        instruction = f"icmp {sign}{relation}"
    return binary(instruction, x, y if isinstance(y, Expr) else number(y, x.dtype), BOOL)


def select(condition: Expr, x: Expr, y: Expr) -> Expr:
    if condition.text is CONSTANT:
        return x if condition.payload else y
    kind = register_type(x.dtype)
    return Expr(f"select i1 {{0}}, {kind} {{1}}, {kind} {{2}}", x.dtype, (condition, x, y))


def call(function: str, *operands: Expr, cost: int = 1) -> Expr:
    kind = register_type(operands[0].dtype)
    arguments = ", ".join(f"{kind} {{{position}}}" for position in range(len(operands)))
    return Expr(f"call {kind} @{function}({arguments})", operands[0].dtype, operands, cost=cost)


def conversion(instruction: str, x: Expr, dtype: DType) -> Expr:
    text = f"{instruction} {register_type(x.dtype)} {{0}} to {register_type(dtype)}"
    return Expr(text, dtype, (x,))


def literal(x: Expr) -> str:
    if x.dtype.kind == "f":
        return "0x" + struct.pack(">d", x.payload).hex()
    return str(int(x.payload))


def reachable(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression that the roots need, operands first."""
    found = set(roots)
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda x: x.serial)


def regions_read(x: Expr) -> Iterator[Region]:
    return (node.payload for node in reachable([x]) if node.text is LOAD)


def with_regions(x: Expr, change: Callable[[Region], Region]) -> Expr:
    """The expression with each region that it reads replaced."""
    made: dict[Expr, Expr] = {}
    for node in reachable([x]):
        payload = change(node.payload) if node.text is LOAD else node.payload
        operands = tuple([made[operand] for operand in node.operands])
        made[node] = Expr(node.text, node.dtype, operands, payload, node.cost)
    return made[x]


def scalar_array(items: Sequence[Expr], shape: Shape) -> NDArray:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)
