"""Which variables of a function may yet be read, before and after each of its statements.

Only those need carrying. A temporary that every step assigns anew may change its type freely.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
NONE: Names = frozenset()

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These have used up a generator by the time that they return.
_CONSUMERS = frozenset(
    {"sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted"}
    | {"join", "fsum", "prod", "fromiter", "extend"}
)


def own_scope(node: ast.AST) -> Iterator[ast.AST]:
    """A node and its parts, without the insides of functions and classes."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def assigned_in(*nodes: ast.AST) -> set[str]:
    found, private = set[str](), set[ast.AST]()
    for node in (part for root in nodes for part in own_scope(root)):
        match node:
            case ast.comprehension(target=target):
                private.update(ast.walk(target))
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if node not in private:
                found.add(name)
            case ast.alias(name=name, asname=asname):
                found.add((asname or name).partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.add(node.name)
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                found.add(name)
    return found


def parameters_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    return {x.arg for x in ast.iter_child_nodes(function.args) if isinstance(x, ast.arg)}


def read_in(*nodes: ast.AST | None) -> Names:
    """The variables of this scope that some code reads, or that functions inside it do."""
    found, pending = set[str](), [node for node in nodes if node is not None]
    while pending:
        match node := pending.pop():
            case (
                ast.Name(id=name, ctx=ast.Load() | ast.Del())
                | ast.AugAssign(target=ast.Name(id=name))
            ):
                found.add(name)
                pending += [node.value] if isinstance(node, ast.AugAssign) else []
            case ast.Nonlocal(names=names):
                found.update(names)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                body = [node.body] if isinstance(node, ast.Lambda) else node.body
                shared = {
                    name
                    for x in body
                    for y in own_scope(x)
                    if isinstance(y, ast.Nonlocal)
                    for name in y.names
                }
                found |= read_in(*body) - (parameters_of(node) | assigned_in(*body)) | shared
                pending += [node.args, *getattr(node, "decorator_list", ())]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = assigned_in(*(x.target for x in node.generators))
                found |= read_in(*ast.iter_child_nodes(node)) - own
                pending.append(node.generators[0].iter)
            case _:
                pending += ast.iter_child_nodes(node)
    return frozenset(found)


def captured_in(function: ast.FunctionDef) -> Names:
    """The variables that other code may read at any time."""
    found, consumed = set[str](), set[ast.AST]()
    for node in (part for statement in function.body for part in own_scope(statement)):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _CONSUMERS:
                consumed.update(x for x in node.args if isinstance(x, ast.GeneratorExp))
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                found.update(names)
            case _ if (
                isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp))
                and node not in consumed
            ):
                found |= read_in(node)
    return frozenset(found)


class Exits(NamedTuple):
    """What is live where ``break``, ``continue``, and an exception or a ``return`` lead."""

    on_break: Names = NONE
    on_continue: Names = NONE
    on_error: Names = NONE


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.captured = captured_in(function)
        self.before: dict[ast.AST, Names] = {}
        self.after: dict[ast.AST, Names] = {}
        self.at_head: dict[ast.AST, Names] = {}  # of a loop, before each step
        self.exits: dict[ast.AST, Exits] = {}
        self.at_entry = self._block(function.body, self.captured, Exits(on_error=self.captured))

    def _block(self, statements: Sequence[ast.stmt], live: Names, exits: Exits) -> Names:
        for statement in reversed(statements):
            self.after[statement], self.exits[statement] = live | exits.on_error, exits
            self.before[statement] = live = self._statement(statement, live, exits) | exits.on_error
        return live

    def _statement(self, node: ast.stmt, live: Names, exits: Exits) -> Names:
        match node:
            case ast.If(test=test, body=body, orelse=orelse):
                return (
                    read_in(test)
                    | self._block(body, live, exits)
                    | self._block(orelse, live, exits)
                )
            case ast.For() | ast.While():
                return self._loop(node, live, exits)
            case ast.Break() | ast.Continue():
                return exits.on_break if isinstance(node, ast.Break) else exits.on_continue
            case ast.Return() | ast.Raise():
                return read_in(node)
            case ast.With(items=items, body=body):  # which may swallow an exception
                inside = self._block(body, live, exits._replace(on_error=exits.on_error | live))
                return read_in(*items) | inside - assigned_in(
                    *filter(None, (x.optional_vars for x in items))
                )
            case ast.Try() | ast.TryStar():
                return self._try(node, live, exits)
            case ast.Match(subject=subject, cases=cases):
                each = (
                    (read_in(x.pattern, x.guard) | self._block(x.body, live, exits)) for x in cases
                )
                return read_in(subject).union(live, *each)
        is_uncertain = getattr(node, "value", 0) is None or any(
            isinstance(x, ast.NamedExpr) for x in own_scope(node)
        )
        return read_in(node) | (live if is_uncertain else live - assigned_in(node))

    def _loop(self, node: ast.For | ast.While, live: Names, exits: Exits) -> Names:
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) is True
        head = self._block(node.orelse, live, exits)
        head = (NONE if is_endless else head) | read_in(
            node.target if isinstance(node, ast.For) else node.test
        )
        targets = assigned_in(node.target) if isinstance(node, ast.For) else set()
        for _ in range(2):  # the second pass only passes on to the statements what the first found
            head |= self._block(node.body, head, Exits(live, head, exits.on_error)) - targets
        self.at_head[node] = head | exits.on_error
        return head | read_in(getattr(node, "iter", None))

    def _try(self, node: ast.Try | ast.TryStar, live: Names, exits: Exits) -> Names:
        live = self._block(node.finalbody, live.union(*exits) if node.finalbody else live, exits)
        exits = exits._replace(on_error=exits.on_error | (live if node.finalbody else NONE))
        handled = (
            read_in(x.type) | self._block(x.body, live, exits) - {x.name} for x in node.handlers
        )
        in_body = exits._replace(on_error=exits.on_error.union(*handled))
        return self._block(node.body, self._block(node.orelse, live, exits), in_body)
