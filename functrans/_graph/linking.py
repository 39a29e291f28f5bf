"""Gives Python expressions for values and kernels, and gathers the definitions that they need.

A kernel of ours is copied from its own source, so generated code cannot drift from what a graph
computes. The user's code is never copied, and the user's data appears only as literals.
"""

import ast
import base64
import builtins
import collections
import copy
import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from functrans._core.dispatch import Op, Tensor
from functrans._core.errors import UnsupportedError
from functrans._core.sizes import Size
from functrans._core.snapshot import without_repeats
from functrans._core.source import SourceLine
from functrans._core.spec import SUPPORTED_DTYPES, NDArray, Spec
from functrans._graph import runtime

_LIBRARIES = (
    "numpy",
    "numpy.linalg",
    "numpy.polynomial",
    "scipy.special",
    "operator",
    "functools",
    "collections",
)
_LISTED = 32  # the most elements of a constant that are written as numbers
_SCOPES = (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)


def cannot_render(
    what: str, fix: str = "Call the graph itself.", line: SourceLine | None = None
) -> Exception:
    return UnsupportedError(f"{what} cannot be written as standalone code.", fix, line)


def tuple_of(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


@functools.cache
def _functions_in(module: ModuleType) -> list[Any]:
    tree = ast.parse(inspect.getsource(module))
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


@functools.cache
def _syntax(module: ModuleType, code: CodeType) -> ast.FunctionDef:
    """The definition of a function or a lambda, without decorators or annotations."""
    last = max((line or 0, column or 0) for line, _, column, _ in code.co_positions())
    found = [
        node
        for node in _functions_in(module)
        if getattr(node, "name", "<lambda>") == code.co_name
        and node.lineno <= last[0]
        and (node.lineno, node.col_offset) <= last <= (node.end_lineno, node.end_col_offset)
    ]
    if len(found) != 1:
        raise cannot_render(f"{code.co_qualname}, whose source is not at hand,")
    node = copy.deepcopy(found[0])
    body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    definition: Any = ast.parse("def _(): pass").body[0]
    definition.args, definition.body = node.args, body
    for part in ast.walk(definition):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
    return definition  # type: ignore[no-any-return]


def _bound_names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.alias):
            names.add((getattr(node, "asname", None) or node.name).partition(".")[0])
    return names


class _Resolver(ast.NodeTransformer):
    """Replaces all that a function takes from its module, its closure or its ``self``."""

    def __init__(self, function: Any, local: set[str], expression: Callable[[Any], str]) -> None:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        closure = dict(zip(function.__code__.co_freevars, cells, strict=True))
        self._scope = function.__globals__ | closure
        self._function, self._local, self._expression = function, local, expression

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._local or (node.id not in self._scope and hasattr(builtins, node.id)):
            return node
        return ast.Name(self._expression(self._scope[node.id]))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if getattr(node.value, "id", None) == "self":
            return ast.Name(self._expression(getattr(self._function.__self__, node.attr)))
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | None:
        """What is there for symbolic sizes is left out, since a kernel meets none."""
        first = node.test.values[0] if isinstance(node.test, ast.BoolOp) else None
        return None if getattr(first, "id", None) == "OPEN" else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.Pass()
        return self.generic_visit(ast.Assign([node.target], node.value, lineno=node.lineno))


class Linker:
    """The part of a generated module that comes before ``forward``."""

    def __init__(self) -> None:
        self._imports = {"import numpy as np"}
        self._functions: dict[Any, str] = {}
        self._templates: dict[Any, str | None] = {}
        self._arrays: dict[int, tuple[NDArray, str]] = {}  # each kept, so that its id stays its own
        self._constants: list[str] = []
        self._definitions: list[str] = []

    def preamble(self) -> list[str]:
        """The blocks of text that all the expressions so far rely on."""
        blocks = ["\n".join(sorted(self._imports)), "\n".join(self._constants), *self._definitions]
        return list(filter(None, blocks))

    def literal(self, x: object) -> str:
        """An expression for plain data. Types are matched exactly: a subclass can fake a repr."""
        if x is None or x is ... or type(x) in (bool, int, str, bytes):
            return repr(x)
        if type(x) is Size:  # whose symbols have been given names of ours
            return f"({x})"
        if type(x) is float:
            return repr(x) if math.isfinite(x) else f"float({self.literal(np.float64(x))})"
        if type(x) is complex:
            return f"complex({self.literal(x.real)}, {self.literal(x.imag)})"
        if type(x) is tuple:
            return tuple_of(list(map(self.literal, x)))
        if type(x) is list:
            return f"[{', '.join(map(self.literal, x))}]"
        if type(x) is slice:
            return f"slice{self.literal((x.start, x.stop, x.step))}"
        if isinstance(x, np.dtype) and x in SUPPORTED_DTYPES:
            return f"np.dtype(np.{x.name})"
        if isinstance(x, Tensor):
            raise cannot_render("a value traced by an enclosing transform", "Make it an argument.")
        if isinstance(x, np.generic) and x.dtype in SUPPORTED_DTYPES and type(x) is x.dtype.type:
            if np.isfinite(x):
                return f"np.{x.dtype.name}({self.literal(x.item())})"
            if x.dtype.kind == "f" and np.isinf(x):
                return f"np.{x.dtype.name}({'-' * bool(np.signbit(x))}np.inf)"
            return f"{self._array(np.asarray(x))}[()]"
        if type(x) is np.ndarray and x.dtype in SUPPORTED_DTYPES:
            return self._array(x)
        raise cannot_render(
            f"an object of type {type(x).__name__}",
            "Use numbers and strings as keys and static leaves, and close over anything else.",
        )

    def _array(self, array: NDArray) -> str:
        if id(array) not in self._arrays:
            distinct = without_repeats(array) if array.ndim else array
            if 0 < distinct.size <= _LISTED and np.isfinite(distinct).all():
                text = f"np.array({self.literal(distinct.tolist())}, np.{array.dtype.name})"
            else:  # bytes keep the sign and the payload of a NaN too
                data = base64.b64encode(distinct.tobytes()).decode()
                text = f"np.frombuffer({self._module(base64)}.b64decode({data!r}), "
                text += f"{array.dtype.str!r}).reshape({distinct.shape}).astype(np.{array.dtype})"
            if distinct.shape != array.shape:
                text = f"np.broadcast_to({text}, {array.shape})"
            self._arrays[id(array)] = array, f"c{len(self._arrays)}"
            self._constants.append(f"{self._arrays[id(array)][1]} = {text}")
        return self._arrays[id(array)][1]

    def call(self, function: Any, *arguments: str, **params: str) -> str:
        """An expression for a call. A simple lambda is written out in place."""
        if function not in self._templates:
            self._templates[function] = self._template(function)
        if (template := self._templates[function]) is None:
            keywords = [f"{name}={text}" for name, text in params.items()]
            return f"{self.expression(function)}({', '.join([*arguments, *keywords])})"
        return template.format_map(inspect.signature(function).bind(*arguments, **params).arguments)

    def _template(self, function: object) -> str | None:
        if type(function) is not FunctionType or function.__name__ != "<lambda>":
            return None
        definition = self._resolved(function)
        value: Any = definition.body[0].value  # type: ignore[attr-defined]
        parameters = {argument.arg for argument in definition.args.args}
        if definition.args.vararg or function.__defaults__ or "{" in ast.unparse(value):
            return None
        if any(isinstance(node, _SCOPES) for node in ast.walk(value)):
            return None
        for node in ast.walk(value):
            if isinstance(node, ast.Name) and node.id in parameters:
                node.id = f"{{{node.id}}}"
        return ast.unparse(value)

    def expression(self, x: Any) -> str:
        """An expression for a kernel, or for anything that a kernel names."""
        if isinstance(x, ModuleType):
            return self._module(x)
        if isinstance(x, Op):
            return self.expression(x.kernel)
        if type(x) is dict:
            entries = (f"{self.expression(key)}: {self.expression(x[key])}" for key in x)
            return f"{{{', '.join(entries)}}}"
        if type(x) is tuple:
            return tuple_of(list(map(self.expression, x)))
        if type(x) is np.polynomial.Polynomial:
            return f"{self.expression(type(x))}({self.literal(x.coef)})"
        if dataclasses.is_dataclass(x):
            return self._record(x)
        if type(x) is functools.partial and not x.keywords:
            return f"{self.expression(functools.partial)}{self.expression((x.func, *x.args))}"
        if not callable(x):
            return self.literal(x)
        if x is Spec:
            return self.expression(runtime.spec)
        if hasattr(x, "cache_clear"):
            return self.expression(x.__wrapped__)
        name = getattr(x, "__name__", "")
        if name in ("_zeta", "_riemann_zeta"):  # the public function chooses between these
            return f"{self._module(sys.modules['scipy.special'])}.zeta"
        for library in filter(None, map(sys.modules.get, _LIBRARIES)):
            if getattr(library, name, None) is x:
                return f"{self._module(library)}.{name}"
        return self._function(x if isinstance(x, MethodType) else inspect.unwrap(x))

    def _record(self, x: object) -> str:
        """A dataclass that holds only data, or an instance of one, as a named tuple."""
        if not isinstance(x, type):
            return f"{self._record(type(x))}(**{self.expression(vars(x))})"
        names = tuple(field.name for field in dataclasses.fields(x))
        return f"{self.expression(collections.namedtuple)}('Record', {names})"

    def _module(self, module: ModuleType) -> str:
        package = module.__name__.partition(".")[0]
        if package == "numpy":
            return module.__name__.replace("numpy", "np", 1)
        if package != "scipy" and package not in sys.stdlib_module_names:
            raise cannot_render(f"a kernel that needs {package}")
        self._imports.add(f"import {module.__name__}")
        return module.__name__

    def _function(self, function: Callable[..., object]) -> str:
        if function not in self._functions:
            name = stem = "_" + getattr(function, "__name__", "").strip("_<>")
            while name in self._functions.values():
                name = f"{stem}{len(self._functions)}" if name == stem else f"{name}_"
            self._functions[function] = name  # before its body, which may call it
            definition = self._resolved(function)
            definition.name = name
            self._definitions.append(ast.unparse(definition))
        return self._functions[function]

    def _resolved(self, function: Callable[..., object]) -> ast.FunctionDef:
        scope: Mapping[str, Any] = getattr(function, "__globals__", {})
        if not scope.get("__name__", "").startswith("functrans."):
            raise cannot_render(f"the kernel {function!r}")
        definition = copy.deepcopy(_syntax(sys.modules[scope["__name__"]], function.__code__))
        if isinstance(function, MethodType):
            del definition.args.args[0]
        _Resolver(function, _bound_names(definition), self.expression).visit(definition)
        return definition
