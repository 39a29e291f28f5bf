"""What the text of a method shows about the attributes that it sets, for when it cannot be run."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection

_FLOWS = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.Expr, ast.For, ast.With


def _symbols(node: ast.AST, this: str) -> set[str]:
    """The variables that are named, where an attribute of the instance is ``.name``."""
    match node:
        case ast.Attribute(ast.Name(owner), name) if owner == this:
            return {f".{name}"}
        case ast.Call(
            ast.Attribute(attr="__setattr__"), [ast.Name(owner), ast.Constant(str(name)), value]
        ) if owner == this:
            return {f".{name}", *_symbols(value, this)}
        case ast.Name(name):
            return {name}
    return {x for child in ast.iter_child_nodes(node) for x in _symbols(child, this)}


def unaffected(
    method: Callable[..., object], attributes: Collection[str], sources: Collection[str]
) -> set[str]:
    """Those of an instance's attributes that the method surely sets without using the sources."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    except (OSError, TypeError, SyntaxError):
        return set()
    if not isinstance(definition, ast.FunctionDef) or not definition.args.args:
        return set()
    this, nodes = definition.args.args[0].arg, list(ast.walk(definition))
    named, known = _symbols(definition, this), {f".{name}" for name in attributes}
    if named & {this, "super"} or any(x[0] == "." and x not in known for x in named):
        return set()  # other code gets the instance
    stores = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    flows = [_symbols(x, this) for x in nodes if isinstance(x, _FLOWS)]
    variables = known | stores | {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
    flows += [{x.name, *_symbols(x, this)} for x in nodes[1:] if isinstance(x, ast.FunctionDef)]
    affected = {f".{name}" for name in sources}
    # A statement may pass a value between any two of its variables, as by a write in place.
    while more := {x for flow in flows if flow & affected for x in flow & variables} - affected:
        affected |= more
    return {x[1:] for x in known - affected}
