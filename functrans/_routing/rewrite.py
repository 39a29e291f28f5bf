"""Rewrites a function's syntax so that what it does passes through the hooks, here called ``R``.

    y[i] = self.k * np.sin(x)

becomes

    R.set_item(R.operand(R.owner(self, "k").k) * R.operand(R.call(np.sin, x)()), y, i)

Most hooks only choose an object, and leave the operation to the user's own frame. So tracebacks,
warnings, debuggers and functions such as ``locals`` find what they expect. The hooks are a constant
of the new code, so no namespace gains a name.
"""

import ast
import copy
import itertools
from collections.abc import Callable, Collection
from typing import TypeVar, cast

from functrans._routing.formulas import ORDERINGS, Tests, hook, is_among
from functrans._routing.syntax import (
    is_imported,
    is_small_call,
    is_text,
    may_write,
    messages_of,
    own_nodes,
    pattern_of,
)

Node = TypeVar("Node", bound=ast.AST)

CELLS = "<cells>"  # the parameter by which our own lambdas are known
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
_LEFT_ALONE = ("annotation", "returns", "type_params", "pattern")  # text, or no expressions
# These may give an array that was there before, and so may have an overlay.
_MAY_BE_KEPT = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.NamedExpr, ast.IfExp)


def at(place: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, place)


def _ask(name: str, place: ast.AST, *arguments: ast.expr | str | int) -> ast.expr:
    given = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return at(place, ast.Call(hook(name), given, []))


def _pattern(target: ast.expr) -> ast.expr:
    return ast.Constant(pattern_of(target))  # type: ignore[arg-type]  # a tuple is allowed too


def _load(name: str, place: ast.AST) -> ast.expr:
    return at(place, ast.Name(name, ast.Load()))


def _is_preamble(node: ast.stmt) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Global | ast.Nonlocal)


class Rewriter:
    """It builds new nodes, so that a file's tree can serve for each of its functions."""

    def __init__(self, imported: Collection[str], filename: str) -> None:
        self._imported, self._filename = imported, filename
        self._class = ""
        self._in_formula = False
        self._messages: frozenset[str] = frozenset()

    def visit(self, node: Node) -> Node:
        return cast(Node, getattr(self, f"_visit_{type(node).__name__}", self._children)(node))

    def _children(self, node: Node) -> Node:
        node = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if field in _LEFT_ALONE:
                continue
            if isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
            elif isinstance(value, list):
                setattr(
                    node, field, [self.visit(x) if isinstance(x, ast.AST) else x for x in value]
                )
        return node

    def _mangled(self, name: str) -> str:
        is_private = self._class and name.startswith("__") and not name.endswith("__")
        return f"_{self._class}{name}" if is_private else name

    # Operators

    def _operand(self, node: ast.expr, name: str = "operand") -> ast.expr:
        if isinstance(node, ast.Constant):
            return node
        routed = _ask(name, node, self.visit(node))
        if isinstance(node, ast.Name) and not self._in_formula:
            return at(node, ast.IfExp(is_among("NUMBERS", node), node, routed))
        return routed

    def _hooked_names(self) -> frozenset[str]:
        """The variables that must not be read as they are."""
        return self._messages

    def _either(
        self,
        node: Node,
        quick: Node,
        routed: Callable[[], Node],
        *formulas: ast.expr,
        updated: ast.expr | None = None,
    ) -> Node:
        """``quick`` wherever the formulas need no hook, and otherwise the routed form."""
        test = (
            None if self._in_formula else Tests(self._hooked_names()).of(*formulas, updated=updated)
        )
        if test is None:
            return routed()
        self._in_formula = True
        slow = routed()
        self._in_formula = False
        if isinstance(quick, ast.expr) and isinstance(slow, ast.expr):
            return cast(Node, at(node, ast.IfExp(test, quick, slow)))
        return cast(Node, at(node, ast.If(test, [cast(ast.stmt, quick)], [cast(ast.stmt, slow)])))

    def _formula(self, node: ast.BinOp | ast.UnaryOp | ast.Compare) -> ast.expr:
        as_written: ast.expr = node
        return self._either(as_written, node, lambda: self._operation(node), node)

    _visit_BinOp = _formula

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self._formula(node)

    def _visit_Compare(self, node: ast.Compare) -> ast.expr:
        return self._formula(node)

    def _operation(self, node: ast.BinOp | ast.UnaryOp | ast.Compare) -> ast.expr:
        match node:
            case ast.BinOp(op=ast.Mod()):
                return _ask("modulo", node, self.visit(node.left), self.visit(node.right))
            case ast.BinOp():
                return self._binary(node)
            case ast.UnaryOp(op=ast.Not()):
                return at(node, ast.UnaryOp(node.op, self._test(node.operand)))
            case ast.UnaryOp():
                return at(node, ast.UnaryOp(node.op, self._operand(node.operand)))
        return self._comparison(node)

    def _binary(self, node: ast.BinOp) -> ast.expr:
        left, right = node.left, node.right
        if not (isinstance(left, _MAY_BE_KEPT) and may_write(right, self._imported)):
            return at(node, ast.BinOp(self._operand(left), node.op, self._operand(right)))
        # The call may give the left side an overlay, so that is looked at afterwards.
        sides = self.visit(left), self.visit(right)
        late = at(node, ast.Call(_ask("operation", node, OPERATORS[type(node.op)], *sides), [], []))
        if not (isinstance(sides[0], ast.Name) and is_small_call(right)):
            return late
        quick = at(node, ast.BinOp(left, node.op, self._operand(right)))
        return at(node, ast.IfExp(is_among("NUMBERS", left), quick, late))

    def _comparison(self, node: ast.Compare) -> ast.expr:
        sides = [node.left, *node.comparators]
        if all(isinstance(op, ORDERINGS) for op in node.ops):
            left, *others = map(self._operand, sides[:-1])
            others.append(self._operand(sides[-1], "right_operand"))
            return at(node, ast.Compare(left, node.ops, others))
        if len(sides) == 2 and isinstance(node.ops[0], ast.In | ast.NotIn):
            left, right = map(self._operand, sides, ("tested", "searched"))
            return at(node, ast.Compare(left, node.ops, [right]))
        if len(sides) == 2 and not any(getattr(side, "value", 0) is None for side in sides):
            negated = isinstance(node.ops[0], ast.IsNot)
            return _ask("identical", node, *map(self.visit, sides), negated)
        return self._children(node)

    def _test(self, node: ast.expr, name: str = "truth") -> ast.expr:
        """An expression whose truth is about to be asked."""
        if isinstance(node, _MAY_BE_KEPT):
            return self._operand(node, name)
        if isinstance(node, ast.BoolOp):
            return at(node, ast.BoolOp(node.op, [self._test(x, name) for x in node.values]))
        return self.visit(node)

    def _visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        values = [*(self._test(x, "tested") for x in node.values[:-1]), self.visit(node.values[-1])]
        return at(node, ast.BoolOp(node.op, values))

    def _visit_If(self, node: ast.If | ast.While | ast.IfExp | ast.Assert) -> ast.AST:
        rest = copy.copy(node)
        rest.test = ast.Constant(None)
        rest = self._children(rest)
        rest.test = self._test(node.test)
        return rest

    _visit_While = _visit_Assert = _visit_If

    def _visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._visit_If(node)

    # Calls and text

    def _visit_Call(self, node: ast.Call) -> ast.expr:
        as_written: ast.expr = node
        return self._either(as_written, node, lambda: self._call(node), node)

    def _call(self, node: ast.Call) -> ast.expr:
        routed = self._children(node)
        if is_imported(node.func, self._imported):
            # A library's function may look at its caller, to warn or to log. This form is slower,
            # but puts no frame of ours in between.
            prepared = ast.Call(hook("call"), [routed.func, *routed.args], routed.keywords)
            return at(node, ast.Call(at(node, prepared), [], []))
        routed.func = _ask("callee", node.func, routed.func)
        return routed

    def _visit_Expr(self, node: ast.Expr) -> ast.stmt:
        call = node.value
        if not isinstance(call, ast.Call) or not any(map(self._is_text, call.args)):
            return self._children(node)
        # If it prints or logs, a trace need not know the values in the text.
        args = [self._text(x) for x in call.args]
        keywords = list(map(self.visit, call.keywords))
        prepared = ast.Call(hook("call_with_text"), [self.visit(call.func), *args], keywords)
        return at(node, ast.Expr(at(call, ast.Call(at(call, prepared), [], []))))

    def _is_text(self, node: ast.expr) -> bool:
        return node.id in self._messages if isinstance(node, ast.Name) else is_text(node)

    def _visit_Name(self, node: ast.Name) -> ast.expr:
        is_message = node.id in self._messages and isinstance(node.ctx, ast.Load)
        return _ask("finished", node, node) if is_message else node

    def _text(self, node: ast.expr) -> ast.expr:
        """An expression that may give ``Text`` in place of a string."""
        if not (self._is_text(node) or isinstance(node, ast.FormattedValue)):
            return self.visit(node)
        match node:
            case ast.Call(func=ast.Name() as function, args=[value]):
                return _ask("call_later", node, function, self.visit(value))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return _ask("added_later", node, self._text(left), self._text(right))
            case ast.JoinedStr(values=values):
                return _ask("joined_later", node, *map(self._text, values))
            case ast.FormattedValue():
                return _ask("field_later", node, *self._field(node))
            case ast.BinOp(left=left, right=right):
                return _ask("modulo_later", node, left, self.visit(right))
            case ast.Call(func=ast.Attribute(value=template)):
                call = self._children(node)
                return at(
                    node, ast.Call(hook("format_later"), [template, *call.args], call.keywords)
                )
        return node

    def _field(self, node: ast.FormattedValue) -> list[ast.expr]:
        specification = self.visit(node.format_spec) if node.format_spec else ast.Constant("")
        return [self.visit(node.value), ast.Constant(node.conversion), specification]

    def _visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        text = _ask("field", node, *self._field(node))
        if isinstance(node.value, ast.Name) and not node.format_spec:
            text = at(node, ast.IfExp(is_among("ATOMS", node.value), ast.JoinedStr([node]), text))
        return at(node, ast.FormattedValue(text, -1, None))

    # Attributes and items

    def _visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        value, name = self.visit(node.value), self._mangled(node.attr)
        if not isinstance(node.ctx, ast.Load):
            value = _ask("assigned", node.value, value, name)
        elif isinstance(value, ast.Name):
            is_plain = is_among("PLAIN_OWNERS", value)
            value = at(value, ast.IfExp(is_plain, value, _ask("owner", value, value, name)))
        elif not isinstance(value, ast.Constant):
            value = _ask("owner", node.value, value, name)
        return at(node, ast.Attribute(value, node.attr, node.ctx))

    def _visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        value, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return _ask("get_item", node, value, key)
        return at(node, ast.Subscript(_ask("Items", node.value, value), key, node.ctx))

    def _visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target = node.targets[0]
        if len(node.targets) == 1 and isinstance(target, ast.Subscript):
            return self._set_item(node, target)
        if isinstance(target, ast.Name) and target.id in self._messages:
            return at(node, ast.Assign(node.targets, self._text(node.value)))
        routed = self._children(node)
        if not any(map(pattern_of, node.targets)):
            return routed
        if len(node.targets) > 1:  # `a = b, c = x` means `a, (b, c) = x, x`
            routed.value = _ask("repeated", node.value, routed.value, len(node.targets))
            routed.targets = [at(node, ast.Tuple(routed.targets, ast.Store()))]
        target = routed.targets[0]
        if any(isinstance(x, ast.Tuple | ast.List) for x in getattr(target, "elts", ())):
            routed.value = _ask("unpacked", node.value, routed.value, _pattern(target))
        elif not isinstance(node.value, ast.Tuple):
            routed.value = _ask("iterable", node.value, routed.value)
        return routed

    def _set_item(self, node: ast.Assign, target: ast.Subscript) -> ast.stmt:
        def routed() -> ast.stmt:
            parts = map(self.visit, (node.value, target.value, target.slice))  # in Python's order
            return at(node, ast.Expr(_ask("set_item", target, *parts)))

        quick: ast.stmt = at(node, ast.Assign([self._noted(target)], node.value))
        return self._either(quick, quick, routed, node.value, target)

    def _noted(
        self, target: ast.Attribute | ast.Subscript | ast.Name
    ) -> ast.Attribute | ast.Subscript | ast.Name:
        """A target in a formula, whose place the journal is told of."""
        if isinstance(target, ast.Name):
            return target
        noted = copy.copy(target)
        if isinstance(target, ast.Attribute):
            noted.value = _ask("assigned", target, target.value, self._mangled(target.attr))
        else:
            noted.value = _ask("stored", target, target.value)
        return noted

    def _visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        old = copy.copy(node.target)
        old.ctx = ast.Load()
        quick: ast.stmt = at(node, ast.AugAssign(self._noted(node.target), node.op, node.value))
        return self._either(quick, quick, lambda: self._update(node), old, node.value, updated=old)

    def _update(self, node: ast.AugAssign) -> ast.stmt:
        target, operator, value = node.target, OPERATORS[type(node.op)], self.visit(node.value)
        if isinstance(target, ast.Attribute):
            read = _ask(
                "read_attribute", target, self.visit(target.value), self._mangled(target.attr)
            )
            return at(node, ast.Expr(_ask("update_attribute", node, read, operator, value)))
        if isinstance(target, ast.Subscript):
            read = _ask("read_item", target, self.visit(target.value), self.visit(target.slice))
            return at(node, ast.Expr(_ask("update_item", node, read, operator, value)))
        updated = _ask("augmented", node, operator, self.visit(_load(target.id, target)), value)
        return at(node, ast.Assign([target], updated))

    # Statements

    def _visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        routed = self._children(node)
        routed.iter = _ask("iterable", node.iter, routed.iter)
        if pattern_of(node.target) and not getattr(node, "is_async", False):
            routed.iter = _ask("each_unpacked", node.iter, routed.iter, _pattern(node.target))
        return routed

    def _visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        rest = copy.copy(node)
        rest.ifs = []
        routed = cast(ast.comprehension, self._visit_For(rest))
        routed.ifs = list(map(self._test, node.ifs))
        return routed

    def _visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.expr:
        routed = self._children(node)
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            routed.value = _ask("iterable", node.value, routed.value)
        return routed

    _visit_YieldFrom = _visit_Starred

    def _visit_withitem(self, node: ast.withitem) -> ast.withitem:
        routed = self._children(node)
        routed.context_expr = _ask("manager", node.context_expr, routed.context_expr)
        return routed

    def _visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        routed = self._children(node)
        routed.type = _ask("catching", node.type or node, *filter(None, [routed.type]))
        return routed

    def _visit_Match(self, node: ast.Match) -> ast.stmt:
        routed = self._children(node)
        routed.subject = _ask("subject", node.subject, routed.subject)
        return routed

    def _visit_match_case(self, node: ast.match_case) -> ast.AST:
        guard = node.guard and self._test(node.guard)
        return ast.match_case(node.pattern, guard, list(map(self.visit, node.body)))

    def _visit_TypeAlias(self, node: ast.stmt) -> ast.stmt:
        return node

    def _visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        outer, self._class = self._class, node.name.lstrip("_")
        routed = self._children(node)
        self._class = outer
        return routed

    def _visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.stmt:
        outer, self._messages = self._messages, frozenset(messages_of(node))
        head = copy.copy(node)
        head.body = []
        routed = self._children(head)
        routed.body = self._body_of(node)
        self._messages = outer
        routed.decorator_list = [_ask("callee", x, x) for x in routed.decorator_list]
        for declaration in own_nodes(node):
            if isinstance(declaration, ast.Global | ast.Nonlocal):
                start = sum(1 for _ in itertools.takewhile(_is_preamble, routed.body))
                routed.body.insert(start, at(declaration, ast.Expr(self._rebinding(declaration))))
        return routed

    _visit_AsyncFunctionDef = _visit_FunctionDef

    def _body_of(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
        return list(map(self.visit, node.body))

    def _rebinding(self, declaration: ast.Global | ast.Nonlocal) -> ast.expr:
        """Tell the journal of outer variables that a function may assign, through a closure."""
        is_global = isinstance(declaration, ast.Global)
        cells = [] if is_global else [_load(name, declaration) for name in declaration.names]
        parameters = ast.arguments([], [ast.arg(CELLS)], None, [], [], None, [])
        closure = ast.Lambda(parameters, ast.Tuple(cells, ast.Load()))
        names = map(self._mangled, declaration.names) if is_global else ()
        return _ask("rebinding", declaration, closure, *names)
