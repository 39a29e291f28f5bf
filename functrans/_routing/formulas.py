"""The quick way for arithmetic that meets nothing traced, which is most of some programs.

    total += a[i] * self.dt

A hook for each of those steps would cost ten times the work. So the statement runs as it was
written if a few tests pass: that ``a`` is a list, that ``i`` and ``a[i]`` are plain numbers, and so
on. The tests read what the formula reads, which is harmless for the classes that they let through.
"""

import ast
import math

import numpy as np

ORDERINGS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
HOOKS = "<functrans hooks>"  # a placeholder among the constants

_FUNCTIONS: list[tuple[str, object]] = [
    *((x.__name__, x) for x in (abs, min, max, float, int, round)),
    *((name, x) for name, x in vars(math).items() if callable(x) and name[0] != "_"),
    *((name, x) for name, x in vars(np).items() if type(x) is np.ufunc and x.nin == x.nout == 1),
]
# By id, since whatever else a name may stand for need not be hashable.
PURE = frozenset(id(x) for _, x in _FUNCTIONS)
_NAMES_OF_PURE = frozenset(name for name, _ in _FUNCTIONS)
_LONGEST = 64  # tests


def hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(HOOKS), name, ast.Load())


def is_among(classes: str, node: ast.expr, key: str = "type") -> ast.expr:
    test = ast.Compare(ast.Call(hook(key), [node], []), [ast.In()], [hook(classes)])
    return ast.copy_location(test, node)


class _NoFormula(Exception):
    pass


class Tests:
    """What must hold for some expressions to need no hook."""

    def __init__(self, excluded: frozenset[str]) -> None:
        self._excluded = excluded
        self._tests: dict[str, tuple[str, ast.expr]] = {}  # in the order in which they are safe
        self._reads_items = self._has_variables_only = False

    def of(self, *formulas: ast.expr, updated: ast.expr | None = None) -> ast.expr | None:
        """One expression that makes the tests, or None if these are no formulas.

        What is ``updated`` must be a scalar, since an array would be written to in place.
        """
        self._has_variables_only = True
        try:
            for formula in formulas:
                self._add(formula)
        except _NoFormula:
            return None
        # Traced scalars and arrays have operators of their own, but must not be read twice.
        numbers = "NUMBERS" if self._has_variables_only else "PLAIN_OPERANDS"
        if updated is not None and not self._has_variables_only:
            self._tests[ast.dump(updated)] = "PLAIN_SCALARS", updated
        tests = [
            is_among(classes or numbers, node, "id" if classes == "PURE" else "type")
            for classes, node in self._tests.values()
        ]
        if not self._has_variables_only:
            tables = ["OVERLAYS", "HEEDED"] if self._reads_items else ["OVERLAYS"]
            tests = [*(ast.UnaryOp(ast.Not(), hook(name)) for name in tables), *tests]
        if len(tests) < 2:
            return tests[0] if tests else ast.Constant(True)
        return ast.BoolOp(ast.And(), tests)

    def _require(self, node: ast.expr, classes: str = "") -> None:
        self._tests.setdefault(classes + ast.dump(node), (classes, node))
        self._has_variables_only &= not classes
        if len(self._tests) > _LONGEST and not self._has_variables_only:
            raise _NoFormula

    def _add_source(self, node: ast.expr) -> None:
        """A variable, an attribute or an item, whatever its own class."""
        match node:
            case ast.Name(id=name) if name not in self._excluded:
                pass
            case ast.Attribute(value=owner):
                self._add_source(owner)
                self._require(owner, "HOLDERS")
            case ast.Subscript(value=container, slice=key):
                self._add_source(container)
                self._require(container, "SEQUENCES")
                self._reads_items = True
                for part in key.elts if isinstance(key, ast.Tuple) else [key]:
                    bounds = (
                        (part.lower, part.upper, part.step)
                        if isinstance(part, ast.Slice)
                        else [part]
                    )
                    for bound in filter(None, bounds):
                        self._add(bound)
            case _:
                raise _NoFormula

    def _add(self, formula: ast.expr) -> None:
        pending = [formula]
        while pending:  # a generated sum may be thousands of terms deep
            match node := pending.pop():
                case ast.BinOp(left=left, right=right):
                    pending += [right, left]
                case ast.UnaryOp(operand=operand):
                    pending.append(operand)
                case ast.Compare(left=left, ops=[op], comparators=[right]) if isinstance(
                    op, ORDERINGS
                ):
                    pending += [right, left]
                case ast.Constant(value=int() | float() | complex()):
                    pass
                case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as function) if (
                    name in _NAMES_OF_PURE
                    and not node.keywords
                    and (len(node.args) == 1 or name in ("min", "max"))
                ):
                    self._add_source(function)
                    self._require(function, "PURE")
                    pending += reversed(node.args)
                case _:
                    self._add_source(node)
                    if not isinstance(getattr(node, "ctx", None), ast.Store):
                        self._require(node)
