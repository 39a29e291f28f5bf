"""Rewrites the expressions that branch or loop. What may not be evaluated goes in a lambda.

a if x > 0 else b    becomes    S.either(site, x > 0, lambda: a, lambda: b)
"""

import ast
import contextlib
import copy
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import cast

from functrans._routing.rewrite import CELLS, Rewriter, at
from functrans._staging.liveness import NONE, Names

HOOKS = "<functrans staging>"  # a placeholder among the constants
_EMIT, _ITEM, _LEFT, _MIDDLE = "<emit>", "<item>", "<left>", "<middle>"
_GATHERERS = frozenset({"sum", "min", "max", "any", "all", "list"})
_SOURCES = (
    *("range", "ndindex", "enumerate", "zip", "reversed", "tqdm", "itertuples", "iterrows"),
    *("product", "count", "pairwise", "permutations", "combinations", "_with_replacement"),
)
_NEED_THEIR_FRAME = frozenset({"super", "locals", "vars", "eval", "exec", "dir"})


def ask(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    hook = ast.Attribute(ast.Constant(HOOKS), name, ast.Load())
    return at(place, ast.Call(hook, list(arguments), []))


def load(name: str, place: ast.AST) -> ast.expr:
    return at(place, ast.Name(name, ast.Load()))


def _function(body: ast.expr, *parameters: str) -> ast.expr:
    arguments = ast.arguments([], list(map(ast.arg, parameters)), ast.arg(CELLS), [], [], None, [])
    return at(body, ast.Lambda(arguments, body))


class ExpressionRewriter(Rewriter):
    def __init__(self, imported: Collection[str], filename: str) -> None:
        super().__init__(imported, filename)
        self._is_in_function = False
        self._lacking: Names = NONE  # the variables that may hold a `Maybe`

    @contextlib.contextmanager
    def _in_scope(self, is_function: bool, lacking: Names = NONE) -> Iterator[None]:
        outer = self._is_in_function, self._lacking
        self._is_in_function, self._lacking = is_function, lacking
        yield
        self._is_in_function, self._lacking = outer

    def _visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        with self._in_scope(True, self._lacking):
            return self._children(node)

    def _site(self, kind: str, node: ast.AST, *facts: object) -> ast.expr:
        place = getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        return ast.Constant((kind, self._filename, *place, *facts))  # type: ignore[arg-type]  # a tuple is allowed

    def _can_defer(self, *nodes: ast.AST) -> bool:
        parts = (part for node in nodes for part in ast.walk(node))
        return self._is_in_function and not any(
            isinstance(x, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)
            or getattr(x, "id", None) in _NEED_THEIR_FRAME
            or getattr(x, "is_async", False)
            for x in parts
        )

    # Variables that may be None or unbound

    def _hooked_names(self) -> frozenset[str]:
        return super()._hooked_names() | self._lacking

    def _visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._lacking and isinstance(node.ctx, ast.Load):
            return ask("definite", node, node, ast.Constant(node.id))
        return super()._visit_Name(node)

    def _or_none(self, node: ast.expr) -> ast.expr:
        """An expression whose value may stay a ``Maybe``, since its target may hold one."""
        if isinstance(node, ast.Name) and node.id in self._lacking:
            return ask("bound", node, node, ast.Constant(node.id))
        if isinstance(node, ast.Call) and sum(isinstance(x, ast.Call) for x in ast.walk(node)) == 1:
            return at(node, ast.BoolOp(ast.Or(), [ask("accepting", node), self.visit(node)]))
        return self.visit(node)

    def _visit_Assign(self, node: ast.Assign) -> ast.stmt:
        if all(isinstance(x, ast.Name) and x.id in self._lacking for x in node.targets):
            return at(node, ast.Assign(node.targets, self._or_none(node.value)))
        return super()._visit_Assign(node)

    # Branches

    def _visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_defer(node.body, node.orelse):
            return super()._visit_If(node)
        arms = (_function(self.visit(arm)) for arm in (node.body, node.orelse))
        return ask("either", node, self._site("if", node), self._test(node.test), *arms)

    def _visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not self._can_defer(*node.values[1:]):
            return super()._visit_BoolOp(node)
        return self._chained(
            node,
            [self._test(x, "tested") for x in node.values[:-1]] + [self.visit(node.values[-1])],
            False,
        )

    def _chained(self, node: ast.BoolOp, values: Sequence[ast.expr], is_test: bool) -> ast.expr:
        kind = "and" if isinstance(node.op, ast.And) else "or"
        first, *others = values
        return ask(
            "chained",
            node,
            self._site(kind, node),
            ast.Constant(is_test),
            first,
            *map(_function, others),
        )

    def _test(self, node: ast.expr, name: str = "truth") -> ast.expr:
        if isinstance(node, ast.BoolOp) and name == "truth" and self._can_defer(*node.values[1:]):
            return self._chained(node, list(map(self._test, node.values)), True)
        return (
            self.visit(node)
            if isinstance(node, ast.BoolOp) and self._can_defer(node)
            else super()._test(node, name)
        )

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return ask("negated", node, self._test(node.operand))
        return self._formula(node)

    def _visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [node.left, *node.comparators]
        match node:
            case ast.Compare(
                ast.Name(id=name), [ast.Is() | ast.IsNot() as op], [ast.Constant(value=None)]
            ) if name in self._lacking:
                test = ask("is_none", node, node.left, ast.Constant(name))
                return test if isinstance(op, ast.Is) else ask("negated", node, test)
            case ast.Compare(key, [ast.In() | ast.NotIn() as op], [table]) if self._is_in_function:
                is_negated = ast.Constant(isinstance(op, ast.NotIn))
                return ask("is_in", node, self.visit(key), self.visit(table), is_negated)
        if len(sides) == 2 or not self._can_defer(node):
            return self._formula(node)
        if any(isinstance(x, ast.Call) for side in sides[1:-1] for x in ast.walk(side)):
            # A middle term must be evaluated only once, so it becomes an argument.
            left, middle = load(_LEFT, node), load(_MIDDLE, node)
            first = at(node, ast.Compare(left, node.ops[:1], [middle]))
            rest = at(node, ast.Compare(middle, node.ops[1:], sides[2:]))
            both = self.visit(at(node, ast.BoolOp(ast.And(), [first, rest])))
            given = list(map(self.visit, sides[:2]))
            return at(node, ast.Call(_function(both, _LEFT, _MIDDLE), given, []))
        pairs = zip(node.ops, itertools.pairwise(sides), strict=True)
        links: list[ast.expr] = [at(a, ast.Compare(a, [op], [b])) for op, (a, b) in pairs]
        return self.visit(at(node, ast.BoolOp(ast.And(), links)))

    # Loops and lists

    def _source(self, node: ast.expr) -> ast.expr:
        """The head of a loop."""
        if not isinstance(node, ast.Call) or any(isinstance(x, ast.Starred) for x in node.args[1:]):
            return self.visit(node)
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if not name.endswith(_SOURCES):
            return self.visit(node)
        call = ask("called", node, self.visit(node.func), *map(self._source, node.args))
        vars(call)["keywords"] = list(map(self.visit, node.keywords))
        return call

    def _visit_List(self, node: ast.List) -> ast.expr:
        routed = self._children(node)
        return self._new_list(routed, node) if isinstance(node.ctx, ast.Load) else routed

    def _new_list(self, routed: ast.expr, place: ast.AST) -> ast.expr:
        """What may give a list that nothing else refers to."""
        site = self._site("list", place, getattr(place, "end_col_offset", 0))
        return ask("list_made", place, routed, site) if self._is_in_function else routed

    def _visit_BinOp(self, node: ast.BinOp | ast.UnaryOp | ast.Compare) -> ast.expr:
        is_list = any(isinstance(x, ast.List) for x in ast.iter_child_nodes(node))
        return self._new_list(self._formula(node), node) if is_list else self._formula(node)

    def _visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        if not self._can_defer(node):
            return self._children(node)
        return self._gathered(ast.Constant(None), node)

    def _visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name(id=name), [ast.GeneratorExp() as terms], []) if (
                name in _GATHERERS and self._can_defer(node)
            ):
                return self._gathered(self.visit(node.func), terms)
            case ast.Call(ast.Name(id="len" | "bool" | "any" | "all"), [value], []) if (
                not isinstance(value, ast.Starred)
            ):
                return ask("measured", node, node.func, self.visit(value))
            case ast.Call(ast.Name(id="sum" | "min" | "max"), [value], []) if not isinstance(
                value, ast.Starred
            ):
                given = map(self.visit, (node.func, value))
                return ask("folded", node, self._site("for", node), *given)
            case ast.Call(ast.Name(id="list"), [_], []) | ast.Call(
                ast.Attribute(attr="tolist"), [], []
            ):
                given = map(self.visit, (node.func, *node.args))
                return ask("listed", node, self._site("listed", node), *given)
            case ast.Call(ast.Attribute(table, "get"), [key, default], []) if not any(
                isinstance(x, ast.Starred) for x in node.args
            ):
                return ask("get", node, *map(self.visit, (table, key, default)))
            case ast.Call(ast.Attribute(attr="append"), [ast.List() | ast.Dict() as row], []):
                routed = cast(ast.Call, super()._visit_Call(node))
                routed.args = [ask("fresh", row, self._children(row))]
                return routed
        return super()._visit_Call(node)

    def _gathered(self, function: ast.expr, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """Its clauses, from the inside out, as calls that end in handing one term to ``<emit>``."""
        emit = load(_EMIT, node)
        inner: ast.expr = at(node.elt, ast.Call(emit, [self.visit(node.elt)], []))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                inner = ask(
                    "when", test, emit, self._site("if", test), self._test(test), _function(inner)
                )
            if isinstance(clause.target, ast.Name):
                step = _function(inner, clause.target.id)
            else:
                once = copy.copy(clause)
                once.iter, once.ifs = ast.Tuple([load(_ITEM, node)], ast.Load()), []
                step = _function(at(node, ast.ListComp(inner, [self.visit(once)])), _ITEM)
            inner = ask(
                "each",
                clause.iter,
                emit,
                self._site("for", clause.iter),
                self._source(clause.iter),
                step,
            )
        return ask("gathered", node, function, self._site("list", node), _function(inner, _EMIT))
