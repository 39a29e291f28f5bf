"""Real values with Python's operators, each use of which adds a node to a program.

An op on constant scalars is worked out at once, so a formula costs less when an operand is known.
"""

from typing import NamedTuple

import numpy as np

from functrans._core.dispatch import OPS, Op
from functrans._core.source import SourceLine
from functrans._core.spec import DType
from functrans._ir.program import Atom, Node, Var


class Writer:
    """The nodes of a new program, and the user's line that the next ones stand for."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.line: SourceLine | None = None

    def add(self, op: Op, *operands: Atom, **params: object) -> Var:
        spec = op.infer(*operands, **params)
        result = Var(spec.shape, spec.dtype)
        self.nodes.append(Node(op, operands, params, (result,), self.line))
        return result


class Real:
    """An array of floats, or of the truths that comparing them gives."""

    def __init__(self, writer: Writer, atom: Atom) -> None:
        self.writer, self.atom = writer, atom

    @property
    def dtype(self) -> DType:
        return self.atom.dtype

    @property
    def is_known(self) -> bool:
        return type(self.atom) is not Var and not self.atom.shape

    def is_always(self, truth: bool) -> bool:
        return self.is_known and bool(self.atom) is truth

    def like(self, x: "Real | float") -> "Real":
        return x if isinstance(x, Real) else Real(self.writer, self.dtype.type(x))

    def apply(self, name: str, *others: "Real | float", **params: object) -> "Real":
        """The pointwise op of this name, with this value as its first operand."""
        op, operands = OPS[name], [self, *map(self.like, others)]
        atoms = [x.atom for x in operands]
        if not all(x.is_known for x in operands):
            return Real(self.writer, self.writer.add(op, *atoms, **params))
        with np.errstate(all="ignore"):
            return Real(self.writer, op.kernel(*atoms, **params)[()])

    def __add__(self, other: "Real | float") -> "Real":
        return self.apply("add", other)

    def __sub__(self, other: "Real | float") -> "Real":
        return self.apply("subtract", other)

    def __mul__(self, other: "Real | float") -> "Real":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Real | float") -> "Real":
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> "Real":
        return self.like(other) / self

    def __neg__(self) -> "Real":
        return self.apply("negative")

    def __abs__(self) -> "Real":
        return self.apply("absolute")

    def __lt__(self, other: "Real | float") -> "Real":
        return self.apply("less", other)

    def __gt__(self, other: "Real | float") -> "Real":
        return self.apply("greater", other)

    def __ge__(self, other: "Real | float") -> "Real":
        return self.apply("greater_equal", other)

    def equals(self, other: "Real | float") -> "Real":
        return self.apply("equal", other)

    def __and__(self, other: "Real") -> "Real":
        if self.is_always(False) or other.is_always(True):
            return self
        return other if self.is_known or other.is_known else self.apply("logical_and", other)

    def __or__(self, other: "Real") -> "Real":
        if self.is_always(True) or other.is_always(False):
            return self
        return other if self.is_known or other.is_known else self.apply("logical_or", other)

    def __invert__(self) -> "Real":
        return self.apply("logical_not")


def where(condition: Real, x: Real | float, y: Real | float) -> Real:
    """At least one of the branches must be a ``Real``, which gives the dtype."""
    model = x if isinstance(x, Real) else y
    assert isinstance(model, Real)
    x, y = model.like(x), model.like(y)
    if condition.is_known:
        return x if condition.is_always(True) else y
    return condition.apply("where", x, y)


class Complex(NamedTuple):
    re: Real
    im: Real

    def like(self, number: complex) -> "Complex":
        return Complex(self.re.like(number.real), self.re.like(number.imag))

    def swapped(self) -> "Complex":
        return Complex(self.im, self.re)


def choose(condition: Real, z: Complex, w: Complex) -> Complex:
    return Complex(where(condition, z.re, w.re), where(condition, z.im, w.im))
