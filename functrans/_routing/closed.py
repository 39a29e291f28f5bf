"""Finds the functions that need no routing when they are given only numbers and strings.

Such a function is *closed*: its globals and cells hold nothing but constants, pure libraries, and
other closed functions and classes. So it can meet no traced value, and can change only what it made
itself. Code that builds a mesh or a table is often like that, and then runs at its plain speed.
"""

import builtins
import dis
import functools
import inspect
import types
from collections.abc import Callable

import numpy as np

from functrans._core.source import as_written, is_library_file, module_of
from functrans._routing.provenance import nested_code
from functrans._state.journal import current_journal
from functrans._state.names import names_in
from functrans._state.places import ATOMS, MISSING, Attribute, Item, Place, Stored

_PURE_MODULES = frozenset(
    {
        "math",
        "cmath",
        "numpy",
        "itertools",
        "operator",
        "_operator",
        "collections",
        "heapq",
        "bisect",
    }
    | {"_heapq", "_bisect", "dataclasses", "typing", "fractions"}
)
# These reach the world outside, or state by a way that no name shows.
_IMPURE_NAMES = frozenset(
    {
        *(
            "print",
            "open",
            "input",
            "exec",
            "eval",
            "globals",
            "vars",
            "setattr",
            "delattr",
            "type",
        ),
        *("getattr", "__import__", "__class__", "__dict__", "breakpoint", "random", "default_rng"),
        *(
            "load",
            "loadtxt",
            "genfromtxt",
            "fromfile",
            "memmap",
            "tofile",
            "save",
            "savetxt",
            "savez",
        ),
        *("savez_compressed", "seterr", "set_printoptions", "empty", "empty_like", "ndarray"),
    }
)
_OUTER_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@functools.lru_cache(maxsize=4096)
def _keeps_to_itself(code: types.CodeType) -> bool:
    names = names_in(code)
    if not _IMPURE_NAMES.isdisjoint(names.globals | names.attributes):
        return False
    for part in nested_code(code):
        steps = list(dis.get_instructions(part))
        outer = {
            x.positions[::2]
            for x in steps
            if x.positions
            and x.argval in (*names.globals, *code.co_freevars)
            and x.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        }
        for step in steps:
            is_on_outer = step.positions is None or step.positions[::2] in outer
            if step.opname in _OUTER_WRITES or (
                step.opname in ("STORE_ATTR", "DELETE_ATTR") and is_on_outer
            ):
                return False
            if step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars:
                return False
    return True


@functools.lru_cache(maxsize=4096)
def _may_take_long(code: types.CodeType) -> bool:
    """Whether it loops or recurses, which makes the question worth asking."""
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    loops = any("JUMP_BACKWARD" in step.opname for step in steps)
    return not code.co_flags & _SUSPENDS and (loops or code.co_name in names_in(code).variables)


def _is_constant(x: object) -> bool:
    return type(x) in ATOMS or (type(x) in (tuple, frozenset) and all(map(_is_constant, x)))  # type: ignore[call-overload]


def _places_of(found: Stored) -> list[Place[Stored]] | None:
    """What else a function or a class leads to. None if it, or any other object, is not closed."""
    if _is_constant(found) or found is MISSING or type(found) is types.MemberDescriptorType:
        return []
    if type(found) is types.FunctionType and not is_library_file(found.__code__.co_filename):
        code = as_written(found.__code__)
        if code.co_qualname.startswith("__create_fn__"):  # as `dataclass` writes
            return [Attribute(found, "__defaults__")]
        if not _keeps_to_itself(code):
            return None
        places: list[Place[Stored]] = [
            Item(found.__globals__, name) for name in names_in(code).globals
        ]
        places += [Attribute(cell, "cell_contents") for cell in found.__closure__ or ()]
        keywords = found.__kwdefaults__ or {}
        return [
            *places,
            Attribute(found, "__defaults__"),
            *(Item(keywords, key) for key in keywords),
        ]
    if type(found) is property:
        return [Attribute(found, "fget"), Attribute(found, "fset")]
    is_module = isinstance(found, types.ModuleType)
    module = found.__name__ if is_module else getattr(found, "__module__", None)
    if (
        type(found) is type
        and module_of(found) not in _PURE_MODULES
        and found is not getattr(builtins, found.__name__, None)
    ):
        members = [
            name
            for name, x in vars(found).items()
            if not name.startswith("__") or inspect.isfunction(x)
        ]
        generated = ("__repr__", "__replace__")
        return (
            [*(Attribute(found, name) for name in members if name not in generated)]
            if found.__bases__ == (object,)
            else None
        )
    is_function = isinstance(found, types.BuiltinFunctionType | np.ufunc | type | type(np.sum))
    is_pure = module in _PURE_MODULES and (
        is_module or (is_function and found.__name__ not in _IMPURE_NAMES)
    )
    return [] if is_pure else None


def _bindings_if_closed(function: types.FunctionType) -> list[tuple[Place[Stored], Stored]] | None:
    bindings, pending, seen = [], [function], {id(function)}
    while pending:
        if (places := _places_of(pending.pop())) is None:
            return None
        for place in places:
            bindings.append((place, value := place.get()))
            if id(value) not in seen:
                seen.add(id(value))
                pending.append(value)
    return bindings


def or_as_written(
    function: types.FunctionType, routed: Callable[..., object]
) -> Callable[..., object]:
    """``routed``, or for a closed function one that calls the original whenever that will do."""
    code = function.__code__
    if not (_may_take_long(code) and _keeps_to_itself(code)) or not (
        bindings := _bindings_if_closed(function)
    ):
        return routed

    def either(*args: object, **kwargs: object) -> object:
        is_plain = all(map(_is_constant, (*args, *kwargs.values())))
        is_closed = is_plain and all(place.get() is value for place, value in bindings)
        if not is_closed and (journal := current_journal.get()) is not None:
            journal.callees[function] = routed  # asking again would only add to the cost
        return (function if is_closed else routed)(*args, **kwargs)

    return either
