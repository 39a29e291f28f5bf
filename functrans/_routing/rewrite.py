"""Recompiles a function's source so that what it does passes through a router.

A whole file is compiled at once, so that closures, name mangling, file names and line numbers come
out as they were. The router is a constant of the new code, so no namespace gains a name.
"""

import __future__

import ast
import dis
import functools
import linecache
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_ROUTER = "<functrans router>"  # a placeholder among the constants
_ROUTED, _NO_SOURCE = "routed already", "without source"
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg",
    ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_COMPARISONS = {ast.Eq: "eq", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
# These differ with how much of a file was compiled together, which is less in a notebook.
_INCIDENTAL = frozenset({"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "SWAP"})


def _ask(method: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Constant(_ROUTER), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), place)


def _fresh(node: ast.expr) -> ast.expr:
    return _ask("fresh", node, node, ast.List([], ast.Load()))


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _ask("callee", node.func, node.func)  # the call stays in the user's frame
        return _fresh(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return _ask("binary", node, ast.Constant(OPERATORS[type(node.op)]), node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return node
        return _ask("unary", node, ast.Constant(OPERATORS[type(node.op)]), node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1 and (name := _COMPARISONS.get(type(node.ops[0]))):
            return _ask("binary", node, ast.Constant(name), node.left, *node.comparators)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            negated = ast.Constant(isinstance(node.ops[0], ast.IsNot))
            return _ask("identical", node, node.left, *node.comparators, negated)
        return _fresh(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = _ask("container", node.value, node.value)
        return _fresh(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        node.value = _ask("owner", node.value, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            node.target.value = _ask("updated", node.target, node.target.value)
            return node
        name = ast.Constant(OPERATORS[type(node.op)])
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        new = _ask("augmented", node, name, old, node.value)
        return ast.copy_location(ast.Assign([node.target], new), node)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _ask("iterable", node.iter, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _ask("iterable", node.value, node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = _ask("iterable", node.value, node.value)
        return node

    def visit_With(self, node: ast.With) -> ast.stmt:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _ask("manager", item.context_expr, item.context_expr)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.type = _ask("catching", node.type or node, *filter(None, [node.type]))
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        self.generic_visit(node)
        node.subject = _ask("subject", node.subject, node.subject)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.guard = node.guard and self.visit(node.guard)  # a pattern is no expression
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Annotations may be kept as text, so they are left as they are."""
        kept = {
            name: getattr(node, name) for name in ("annotation", "returns") if hasattr(node, name)
        }
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return node


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _behaviour(code: CodeType) -> list[Any]:
    """What code does, apart from details that vary between compilations of one source."""
    steps: list[Any] = [code.co_varnames, code.co_freevars]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps.append(_behaviour(step.argval))
        elif step.opname not in _INCIDENTAL:
            argument = None if step.opcode in dis.hasjrel else step.argval
            shown = argument if isinstance(argument, frozenset) else repr(argument)
            steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), shown))
    return steps


@functools.lru_cache(maxsize=256)
def _compiled(source: str, filename: str, flags: int) -> dict[Any, list[tuple[CodeType, CodeType]]]:
    """For each name and first line in a source, its functions as written and as rewritten."""
    with warnings.catch_warnings(action="ignore"):  # the user has seen them on import
        trees = ast.parse(source), ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))
        modules = [compile(tree, filename, "exec", flags, dont_inherit=True) for tree in trees]
    found: list[dict[Any, list[CodeType]]] = [{}, {}]
    for functions, module in zip(found, modules, strict=True):
        for code in _nested_code(module):
            functions.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    plain, routed = found
    return {
        place: list(zip(codes, routed[place], strict=True))
        for place, codes in plain.items()
        if len(codes) == len(routed.get(place, ()))
    }


def _with_router(code: CodeType, router: object) -> CodeType:
    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _with_router(constant, router)
        return router if type(constant) is str and constant == _ROUTER else constant

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


def _has_pytest_asserts(code: CodeType) -> bool:
    return any("@pytest_ar" in inner.co_names for inner in _nested_code(code))


def _rewrite(code: CodeType, module_globals: dict[str, Any], router: object) -> CodeType | None:
    """The routed form of some code, or None if its source is missing or has since been edited."""
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, module_globals))
    try:
        candidates = _compiled(source, code.co_filename, flags).get(
            (code.co_name, code.co_firstlineno), []
        )
    except SyntaxError:
        return None
    wanted = _behaviour(code)
    for plain, routed in candidates:
        matches = _behaviour(plain) == wanted or _has_pytest_asserts(code)
        if matches and routed.co_freevars == code.co_freevars:
            return _with_router(routed, router)
    return None


class RoutedCode:
    """The routed form of each piece of code that one router has met."""

    def __init__(self, router: object) -> None:
        self._router = router
        # By identity, because code from different files can compare equal.
        self._forms: dict[int, tuple[weakref.ref[CodeType], CodeType | str]] = {}

    def function(self, function: FunctionType) -> FunctionType:
        """The function with routed code, sharing its globals and closure cells."""
        code = function.__code__
        if id(code) not in self._forms:
            routed = _rewrite(code, function.__globals__, self._router)
            for inner in _nested_code(routed or code):  # the functions that it defines
                self._remember(inner, _ROUTED if routed else _NO_SOURCE)
            self._remember(code, routed or _NO_SOURCE)
        form = self._forms[id(code)][1]
        if isinstance(form, str):
            return function
        twin = FunctionType(
            form, function.__globals__, None, function.__defaults__, function.__closure__
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def is_routed(self, code: CodeType) -> bool:
        return _ROUTED in self._forms.get(id(code), ())

    def lacks_source(self, code: CodeType) -> bool:
        return _NO_SOURCE in self._forms.get(id(code), ())

    def _remember(self, code: CodeType, form: CodeType | str) -> None:
        key, forms = id(code), self._forms
        forms[key] = weakref.ref(code, lambda _: forms.pop(key, None)), form
