"""Functions of other libraries, which generated code calls by a name of our own.

An address differs from one process to the next, so the text of a routine must never hold one.
"""

import ctypes
import importlib
import re
from collections.abc import Sequence
from typing import NamedTuple

_USE = re.compile(r"@(foreign\.[\w.]+)")
_VERSION = re.compile(r"^__pyx_fuse_[\d_]+")
_addresses: dict[str, int] = {}
_declarations: dict[str, str] = {}


def named_function(
    name: str, address: int, result: str, parameters: Sequence[str], is_pure: bool = False
) -> str:
    """A function as an operand of ``call``. One name must always stand for the same function."""
    symbol, traits = f"foreign.{name}", "nounwind willreturn memory(none)" * is_pure
    _addresses[symbol] = address
    _declarations[symbol] = f"declare {result} @{symbol}({', '.join(parameters)}) {traits}"
    return f"@{symbol}"


def declarations(text: str) -> dict[str, str]:
    """One for each named function that some code calls."""
    return {symbol: _declarations[symbol] for symbol in _USE.findall(text)}


def address_of(symbol: str) -> int | None:
    return _addresses.get(symbol)


class Exported(NamedTuple):
    signature: str  # as C would write it
    address: int


def cython_functions(module: str, name: str) -> list[Exported]:
    """The versions of a function in one of SciPy's Cython modules, one for each set of types."""
    api, text, obj = ctypes.pythonapi, ctypes.c_char_p, ctypes.py_object
    signature_of = ctypes.PYFUNCTYPE(text, obj)(("PyCapsule_GetName", api))
    address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, obj, text)(("PyCapsule_GetPointer", api))
    return [
        Exported(signature.decode(), address_in(capsule, signature))
        for key, capsule in getattr(
            importlib.import_module(f"scipy.{module}"), "__pyx_capi__", {}
        ).items()
        if _VERSION.sub("", key) == name and (signature := signature_of(capsule))
    ]
