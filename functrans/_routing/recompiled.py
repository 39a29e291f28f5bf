"""Makes the routed form of a function's code, from its source.

Only the statement that defines it is compiled, inside any classes around it. So closures, name
mangling, file names and line numbers come out as they were, and a large module costs little.
"""

import __future__

import ast
import collections
import contextlib
import copy
import functools
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from functrans._core.host import process_lock
from functrans._core.quiet import quietly
from functrans._core.source import as_written, note_rewritten
from functrans._routing.formulas import HOOKS
from functrans._routing.provenance import is_compiled_from, nested_code
from functrans._routing.rewrite import CELLS, Rewriter

_FRAMES = 30_000  # enough to rewrite the longest chain of terms or `elif`s that Python compiles
_rewriting = process_lock()
# By identity, because code from different files can compare equal.
_forms: dict[tuple[int, object], tuple[weakref.ref[CodeType], CodeType | None]] = {}

Pairs = dict[tuple[str, int], list[tuple[CodeType, CodeType]]]


class Dialect(NamedTuple):
    """A way to rewrite code, and the modules of hooks that it needs, by their placeholders."""

    rewriter: Callable[..., Rewriter]
    hooks: Mapping[str, ModuleType]


_ROUTED = Dialect(Rewriter, {})


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    with _rewriting:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> tuple[ast.Module, frozenset[str]]:
    """A file's tree, and the names that it imports. A notebook imports NumPy in another cell."""
    tree, imported = ast.parse(source), {"np"}
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.update((x.asname or x.name).partition(".")[0] for x in node.names)
        for field in ("body", "orelse", "handlers"):
            pending += getattr(node, field, ())
    return tree, frozenset(imported)


def _first_line(statement: ast.stmt) -> int:
    return min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))


def _around(line: int, body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that a line lies in, with the other members of any class left out."""
    found = [x for x in body if _first_line(x) <= line <= (x.end_lineno or x.lineno)]
    for position, statement in enumerate(found):
        if isinstance(statement, ast.ClassDef) and (members := _around(line, statement.body)):
            found[position] = copy.copy(statement)
            vars(found[position])["body"] = members
    return found


def _by_place(module: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found = collections.defaultdict(list)
    for code in nested_code(module):
        if CELLS not in code.co_varnames:
            found[code.co_name, code.co_firstlineno].append(code)
    return found


def _paired(plain: CodeType, routed: CodeType) -> Pairs:
    """For each name and first line, the functions there as written and as rewritten."""
    rewritten = _by_place(routed)
    return {
        place: list(zip(codes, rewritten[place], strict=True))
        for place, codes in _by_place(plain).items()
        if len(codes) == len(rewritten[place])
    }


@functools.lru_cache(maxsize=1024)
def _compiled(
    source: str, filename: str, line: int, flags: int, rewriter: Callable[..., Rewriter]
) -> Pairs:
    tree, imported = _parsed(source)
    plain = ast.Module(_around(line, tree.body), [])
    routed = ast.fix_missing_locations(rewriter(imported, filename).visit(plain))
    return _paired(
        *(compile(x, filename, "exec", flags, dont_inherit=True) for x in (plain, routed))
    )


def _with_hooks(code: CodeType, dialect: Dialect) -> CodeType:
    from functrans._routing import hooks  # which call on this module in turn

    def replaced(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _with_hooks(constant, dialect)
        return (
            {HOOKS: hooks, **dialect.hooks}.get(constant, constant)
            if type(constant) is str
            else constant
        )

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


def _rewrite(code: CodeType, namespace: dict[str, object], dialect: Dialect) -> CodeType | None:
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    linecache.checkcache(code.co_filename)
    try:
        source = "".join(linecache.getlines(code.co_filename, namespace))
        with _room_to_recurse(), quietly():  # the user has seen any warnings on import
            pairs = _compiled(
                source, code.co_filename, code.co_firstlineno, flags, dialect.rewriter
            )
    except (SyntaxError, ValueError, RecursionError):  # it is not the source that Python compiled
        return None
    for plain, routed in pairs.get((code.co_name, code.co_firstlineno), ()):
        if routed.co_freevars == code.co_freevars and is_compiled_from(code, plain, source):
            routed = _with_hooks(routed, dialect)
            for alike in _paired(plain, routed).values():
                for original, rewritten in alike:
                    note_rewritten(rewritten, original)
            return routed
    return None


def _remember(code: CodeType, dialect: Dialect, form: CodeType | None) -> None:
    key = id(code), dialect.rewriter
    _forms[key] = weakref.ref(code, functools.partial(_forms.pop, key)), form


def routed_code(function: FunctionType, dialect: Dialect = _ROUTED) -> CodeType | None:
    """None if its source is missing, or has been edited since it was loaded."""
    code = as_written(function.__code__)
    if code is not function.__code__ and (dialect is _ROUTED or _is_in(function.__code__, dialect)):
        return function.__code__  # routed code defined it
    if (id(code), dialect.rewriter) not in _forms:
        _remember(code, dialect, _rewrite(code, function.__globals__, dialect))
    return _forms[id(code), dialect.rewriter][1]


def _is_in(code: CodeType, dialect: Dialect) -> bool:
    return any(x is hooks for x in code.co_consts for hooks in dialect.hooks.values())


def twin(function: FunctionType, code: CodeType, namespace: dict[str, object]) -> FunctionType:
    """A function with other code or globals, which shares its closure cells."""
    made = FunctionType(code, namespace, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def unrouted(function: object) -> object:
    """A function that routed code defined, as it was written. Anything else stays as it is."""
    if type(function) is not FunctionType or as_written(function.__code__) is function.__code__:
        return function
    original = twin(function, as_written(function.__code__), function.__globals__)
    functools.update_wrapper(original, function)
    del original.__wrapped__  # type: ignore[attr-defined]
    return original
