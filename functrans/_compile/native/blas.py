"""Calls of the BLAS and LAPACK that SciPy ships, through its Cython pointers."""

import functools
import re
from typing import NamedTuple

from functrans._array.layout import Layout
from functrans._compile.native.ir import Function
from functrans._compile.native.memory import Region
from functrans._compile.native.steps import Routine, Word, addresses
from functrans._compile.native.symbols import cython_functions, named_function

LARGEST_EXTENT = 2**31 - 1  # these entry points take 32-bit integers

# Each parameter points to a letter, a C int, or a float of Cython's type `s` or `d`.
_SIGNATURE = re.compile(r"void \(((char|int|float|double|\w+_[sd]) \*(, )?)+\)")


class Pointer(NamedTuple):
    name: str


@functools.cache
def _entry_point(library: str, name: str) -> int:
    """A function's address, or zero unless its signature is one that ``fortran_call`` writes."""
    found = cython_functions(f"linalg.cython_{library}", name)
    return next((x.address for x in found if _SIGNATURE.fullmatch(x.signature)), 0)


def can_call(library: str, *names: str) -> bool:
    """False in an ILP64 build of SciPy, which would read 64 bits of each integer that we pass."""
    return all(_entry_point(library, name) for name in names)


@functools.cache
def _text(kinds: tuple[str, ...]) -> str:
    """Fortran takes every argument by reference. The first word is the function's address."""
    f, position, pointers = Function(), 1, []
    for kind in kinds:
        if kind == "ptr":
            pointers.append(f.pointer(position))
        else:
            pointers.append(f.variable(kind, f(f"trunc i64 {f.word(position)} to {kind}")))
        position += 2 if kind == "ptr" else 1
    f.do(f"call void {f('load ptr, ptr %words')}({', '.join(f'ptr {x}' for x in pointers)})")
    return f.text()


def fortran_call(
    library: str, name: str, *arguments: Region | int | str, written: list[Region]
) -> Routine:
    words: list[Word] = [_entry_point(library, name)]
    for x in arguments:
        words += addresses(x) if isinstance(x, Region) else [ord(x) if isinstance(x, str) else x]
    kinds = tuple({Region: "ptr", str: "i8"}.get(type(x), "i32") for x in arguments)
    return Routine("BLAS and LAPACK calls", _text(kinds), words, [x.buffer for x in written])


def call_in_line(f: Function, library: str, name: str, *arguments: Pointer | int | str) -> None:
    """As ``fortran_call``, but within a function. An argument that is a ``str`` is a letter."""
    pointers = [
        x.name
        if isinstance(x, Pointer)
        else f.variable("i8", ord(x))
        if isinstance(x, str)
        else f.variable("i32", x)
        for x in arguments
    ]
    kinds = ["ptr"] * len(pointers)
    function = named_function(f"{library}.{name}", _entry_point(library, name), "void", kinds)
    f.do(f"call void {function}({', '.join(f'ptr {x}' for x in pointers)})")


def matrix_form(layout: Layout) -> tuple[str, int] | None:
    """If BLAS can read a matrix: whether it is transposed, and its leading dimension."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if across == 1 and columns <= down <= LARGEST_EXTENT:
        return "N", down
    if down == 1 and rows <= across <= LARGEST_EXTENT:
        return "T", across
    return None
