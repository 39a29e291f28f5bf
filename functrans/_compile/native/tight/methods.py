"""A method is an algorithm for one matrix or one row, which ``stacks`` repeats over a stack."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from functrans._compile.native.ir import Operand
from functrans._compile.native.tight.code import Code, Place
from functrans._core.spec import Shape


class Method(NamedTuple):
    """``write(code, *operands, *results)`` gets the places of one item.

    It leaves the operands alone, and these may have any strides. A result's matrix is dense, with
    its rows adjacent.
    """

    write: Callable[..., None]
    stack: Shape  # the first axes of each result, to which those of each operand broadcast
    work: int  # for one item, in additions
    axis: int | None = None  # along which the rows lie, for a method that takes rows
    has_threads: bool = False  # of BLAS's own, which ours would only hinder


@contextlib.contextmanager
def span(code: Code, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[str]:
    """A loop that may be empty. It burns no fuel, since a method's work is charged at once."""
    with code.when(code.compare("slt", start, stop)), code.count(stop, step, start) as index:
        yield index


def transposed(matrix: Place) -> Place:
    return matrix._replace(layout=matrix.layout.reversed())
