"""Calls of the BLAS and LAPACK that SciPy ships, through its Cython pointers."""

import ctypes
import functools
import importlib

from functrans._array.layout import Layout
from functrans._compile.native.ir import Function
from functrans._compile.native.memory import Region
from functrans._compile.native.steps import Routine, Word, addresses

LARGEST_EXTENT = 2**31 - 1  # these entry points take 32-bit integers


@functools.cache
def _entry_point(library: str, name: str) -> int:
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    api, pointer, obj = ctypes.pythonapi, ctypes.c_void_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(pointer, obj)(("PyCapsule_GetName", api))(capsule)
    return int(
        ctypes.PYFUNCTYPE(pointer, obj, pointer)(("PyCapsule_GetPointer", api))(capsule, signature)
    )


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


def matrix_form(layout: Layout) -> tuple[str, int] | None:
    """If BLAS can read a matrix: whether it is transposed, and its leading dimension."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if across == 1 and columns <= down <= LARGEST_EXTENT:
        return "N", down
    if down == 1 and rows <= across <= LARGEST_EXTENT:
        return "T", across
    return None
