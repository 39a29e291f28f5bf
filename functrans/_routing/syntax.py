"""What the rewriter needs to know of a piece of syntax."""

import ast
from collections.abc import Collection, Iterator
from types import EllipsisType
from typing import TypeAlias

Pattern: TypeAlias = "tuple[Pattern, ...] | EllipsisType | None"

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[ast.AST]:
    """A function's statements and their direct parts, without those of the scopes in it."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*_SCOPES, ast.expr)):
            pending += ast.iter_child_nodes(node)


def pattern_of(target: ast.expr) -> Pattern:
    """How a target takes a value apart. ``a, (b, *c)`` gives ``(None, (None, ...))``."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(pattern_of, target.elts))
    return ... if isinstance(target, ast.Starred) else None


def may_write(node: ast.expr, imported: Collection[str]) -> bool:
    """Whether an expression is a call that is not plainly of another module's function."""
    return isinstance(node, ast.Call) and not is_imported(node.func, imported)


def is_small_call(node: ast.expr) -> bool:
    """Whether it can be written out twice: it holds no other call, and no scope."""
    inner = (x for part in ast.iter_child_nodes(node) for x in ast.walk(part))
    return not any(isinstance(x, ast.Call | ast.Lambda | ast.comprehension) for x in inner)


def is_imported(node: ast.expr, imported: Collection[str]) -> bool:
    """Whether it is one of these names, or an attribute of one."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id in imported


def is_text(node: ast.expr) -> bool:
    """Whether an expression makes a string out of values."""
    match node:
        case ast.JoinedStr() | ast.BinOp(left=ast.Constant(value=str()), op=ast.Mod()):
            return True
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str()), attr="format")):
            return True
        case ast.Call(func=ast.Name(id="str" | "repr"), args=[value], keywords=[]):
            return not isinstance(value, ast.Starred)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return is_text(right) or is_text(left)
    return False


def messages_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """The variables that hold text which is only ever raised, or passed to a call like ``print``.

    Such a message is often made in advance, and seldom needed.
    """
    assigned, allowed = set[str](), set[ast.AST]()
    for node in own_nodes(function):
        match node:
            case ast.Assign(targets=[ast.Name(id=name) as target], value=value) if is_text(value):
                assigned.add(name)
                allowed.add(target)
            case ast.Assert(msg=ast.expr() as use) | ast.Raise(exc=ast.expr() as use):
                allowed.update(x for x in ast.walk(use) if not _has_scope(use))
            case ast.Expr(value=ast.Call(args=args)):
                allowed.update(args)
    for node in ast.walk(function) if assigned else ():
        if isinstance(node, ast.Name) and node not in allowed:
            assigned -= assigned if node.id in ("locals", "vars", "eval") else {node.id}
        elif isinstance(node, ast.Global | ast.Nonlocal):
            assigned -= set(node.names)
    return assigned


def _has_scope(expression: ast.expr) -> bool:
    return any(isinstance(node, ast.Lambda) for node in ast.walk(expression))
