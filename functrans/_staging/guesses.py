"""Guesses from syntax which variables may come to hold more than a number can stand for.

Each read of such a variable goes through a hook, so it may hold a ``Maybe`` or a ``OneOf``. If one
is missed, the branch or the loop that sets it is left to Python.
"""

import ast
import copy
from typing import TypeVar, cast

from functrans._routing.rewrite import at
from functrans._staging.liveness import NONE, assigned_in, own_scope, read_in

Function = TypeVar("Function", bound=ast.stmt)


def may_be_none(function: ast.FunctionDef) -> set[str]:
    found = set()
    for node in (part for statement in function.body for part in own_scope(statement)):
        match node:
            case ast.Assign(targets=targets, value=value):
                values = value.elts if isinstance(value, ast.Tuple) else [value]
                if any(isinstance(x, ast.Constant) and x.value is None for x in values):
                    found |= assigned_in(*targets)
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Is() | ast.IsNot()]):
                found.add(name)
    return found


def may_be_labels(function: ast.FunctionDef) -> set[str]:
    """The variables that look like the state of a machine. A wrong guess only costs a hook."""
    given, asked = set[str](), set[str]()
    for node in (part for statement in function.body for part in own_scope(statement)):
        match node:
            case ast.Assign(targets=targets, value=value):
                values = value.elts if isinstance(value, ast.Tuple) else [value]
                given |= assigned_in(*targets) if any(map(_is_label, values)) else NONE
            case ast.Compare(left=ast.Name(id=name), comparators=[other]):
                asked.add(name)
                given |= {name} if any(map(_is_label, ast.walk(other))) else NONE
            case ast.Subscript(slice=part) | ast.Match(subject=part) | ast.Attribute(value=part):
                asked |= read_in(part)
            case ast.Call(args=args):
                asked |= {x.id for x in args if isinstance(x, ast.Name)}
    return given & asked


def _is_label(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=str()):
            return True
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return owner[0].isupper() or name.isupper()
    return isinstance(node, ast.Name) and node.id.isupper() and len(node.id) > 1


class _ChoicesAsStatements(ast.NodeTransformer):
    """``x = a if c else None`` becomes an ``if``, since only a variable can be None or not.

    The same goes for labels.
    """

    def visit_Assign(self, node: ast.Assign | ast.Return) -> ast.stmt:
        if not isinstance(choice := node.value, ast.IfExp) or not _needs_variable(choice):
            return node
        arms = [copy.copy(node), copy.deepcopy(node)]
        arms[0].value, arms[1].value = choice.body, choice.orelse
        return at(node, ast.If(choice.test, *([self.visit(arm)] for arm in arms)))

    visit_Return = visit_Assign


def _needs_variable(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _needs_variable(node.body) or _needs_variable(node.orelse)
    return _is_label(node) or (isinstance(node, ast.Constant) and node.value is None)


def with_choices_as_statements(function: Function) -> Function:
    if not any(isinstance(x, ast.IfExp) and _needs_variable(x) for x in ast.walk(function)):
        return function
    return cast(Function, _ChoicesAsStatements().visit(copy.deepcopy(function)))
