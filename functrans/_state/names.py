"""The names by which a piece of code reaches Python state, read from its bytecode."""

import dis
import functools
import types
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ATTRIBUTE_LOADS = ("LOAD_METHOD", "LOAD_ATTR")
_GLOBAL_ACCESSES = frozenset(
    {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
)
MATCHES_CLASS = "__match_args__"  # stands for a class pattern, which reads attributes unrouted
_APPENDERS = ("append", "extend")
_FLOATING_POINT_WARNINGS = frozenset({"RuntimeWarning", "Warning"})

_OPERATORS = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
_PROTOCOLS = (
    *(side + name for name in _OPERATORS for side in ("", "r", "i")),
    *("lt", "le", "eq", "ne", "gt", "ge", "hash", "bool", "neg", "pos", "abs", "invert"),
    *("int", "float", "complex", "index", "round", "trunc", "floor", "ceil", "call"),
    *("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem", "missing"),
    *("repr", "str", "format", "array", "array_ufunc", "array_function", "array_wrap"),
)
_ATTRIBUTE_HOOKS = ("getattr", "getattribute", "setattr", "delattr", "get", "set", "delete")
_LIFE_CYCLE = ("new", "init", "post_init", "copy", "deepcopy", "enter", "exit")
# Code runs these without naming them.
SPECIAL_METHODS = frozenset(f"__{x}__" for x in (*_PROTOCOLS, *_ATTRIBUTE_HOOKS, *_LIFE_CYCLE))
# Compiled code computes with these. On an array of objects, a ufunc calls the method of its name.
IMPLICIT_METHODS = frozenset(f"__{x}__" for x in _PROTOCOLS) | {
    name for name, x in vars(np).items() if type(x) is np.ufunc and x.nin == 1
}


class Names(NamedTuple):
    variables: frozenset[str]
    globals: frozenset[str]  # one name can be a cell in one place and a global in another
    attributes: frozenset[str]  # `log.append` stands for a `log` that is only appended to
    imports: frozenset[str]
    used_whole: frozenset[str]  # the variables and attributes that are not just subscripted
    assigned: frozenset[str]  # attributes, outer variables and keys
    has_handlers: bool  # whether it has a `try` or a `with`


@functools.lru_cache(maxsize=4096)
def catches_warnings(code: types.CodeType) -> bool:
    """Whether an ``except`` clause names a class of NumPy's floating-point warnings."""
    if _FLOATING_POINT_WARNINGS.isdisjoint(code.co_names):
        return False
    steps = (x for x in dis.get_instructions(code) if x.opname != "BUILD_TUPLE")
    is_named = False
    for step in steps:
        if is_named and step.opname == "CHECK_EXC_MATCH":
            return True
        is_load = step.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
        is_named = is_load and (is_named or step.argval in _FLOATING_POINT_WARNINGS)
    return False


def _is_subscripted(steps: Sequence[dis.Instruction], position: int) -> bool:
    """Whether a loaded value is the ``a`` of ``a[...]``: the smallest expression that it starts."""
    span = steps[position].positions
    if span is None or span.col_offset is None:
        return False
    for step in steps[position + 1 : position + 64]:
        other = step.positions
        if (
            other
            and (other.lineno, other.col_offset) == (span.lineno, span.col_offset)
            and other != span
        ):
            is_read = step.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or step.argrepr == "[]"
            return is_read
    return False


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    variables, global_names, attributes, imports, used_whole, assigned = (
        set[str]() for _ in range(6)
    )
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, (step, following) in enumerate(zip(steps, [*steps[1:], None], strict=True)):
        name, kind = step.argval, step.opname
        if kind == "STORE_SUBSCR" and type(steps[position - 1].argval) is str:
            assigned.add(steps[position - 1].argval)
        if kind == "MATCH_CLASS":
            attributes.add(MATCHES_CLASS)
        if not isinstance(name, str):
            continue
        if kind in _GLOBAL_ACCESSES:
            global_names.add(name)
        if kind.startswith(("LOAD", "IMPORT")) and not kind.startswith(
            ("LOAD_FAST", "LOAD_CLOSURE")
        ):
            used_whole.update(
                () if name in used_whole or _is_subscripted(steps, position) else [name]
            )
        if kind in ("STORE_GLOBAL", "STORE_DEREF") and (
            kind[-1] == "L" or name in code.co_freevars
        ):
            assigned.add(name)
        # A log that is only ever appended to cannot influence a result.
        method = following and following.opname in _ATTRIBUTE_LOADS and following.argval
        if method in _APPENDERS and kind in ("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"):
            attributes.update((f"{name}.{method}", str(method)))
        elif kind == "STORE_ATTR":
            assigned.update([name] * (code.co_name != "__init__"))  # which fills a new object
        elif kind in _GLOBAL_ACCESSES or (kind.endswith(("DEREF", "_NAME"))):
            (imports if kind == "IMPORT_NAME" else variables).add(name)
        elif kind.endswith(("_ATTR", "_METHOD")) or kind in ("LOAD_CONST", "IMPORT_FROM"):
            attributes.add(name)  # a string may be meant for getattr
    found = variables, global_names, attributes, imports, used_whole, assigned
    has_handlers = any(step.opname == "PUSH_EXC_INFO" for step in steps)
    for inner in (names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)):
        for ours, theirs in zip(found, inner[:-1], strict=True):
            ours.update(theirs)
        has_handlers |= inner.has_handlers
    if "globals" in variables:
        variables |= attributes
        global_names |= attributes
    return Names(*map(frozenset, found), has_handlers)  # type: ignore[call-arg, arg-type]


@functools.lru_cache(maxsize=4096)
def appends_to(name: str) -> list[str]:
    return [f"{name}.{appender}" for appender in _APPENDERS]
