"""What is known of a trace's integers without their values: their limits, and their differences.

A loop's index lies in its range, so ``i + 1`` needs no check for overflow, ``a[:i]`` has a greatest
length, and ``range(i, n)`` a greatest number of steps.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence

from functrans._core.dispatch import Op, Tensor
from functrans._core.spec import Value
from functrans._ir.program import Atom, Node, Var
from functrans._ops.pointwise import astype, select
from functrans._ops.reductions import argmax, argmin
from functrans._ops.shapes import copy
from functrans._ops.ufuncs import (
    absolute,
    add,
    floor_divide,
    maximum,
    minimum,
    multiply,
    negative,
    remainder,
    subtract,
)

Limits = tuple[int, int]
Terms = Mapping[object, int]
_MOST_TERMS = 8
_LARGEST = 2**62


def _corners(function: Callable[[int, int], int]) -> Callable[[Limits, Limits], Limits]:
    def rule(a: Limits, b: Limits) -> Limits:
        values = list(itertools.starmap(function, itertools.product(a, b)))
        return min(values), max(values)

    return rule


_RULES: dict[Op, Callable[..., Limits | None]] = {
    add: _corners(int.__add__),
    subtract: _corners(int.__sub__),
    multiply: _corners(int.__mul__),
    minimum: _corners(min),
    maximum: _corners(max),
    negative: lambda a: (-a[1], -a[0]),
    absolute: lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    floor_divide: lambda a, b: _corners(int.__floordiv__)(a, b) if b[0] > 0 else None,
    remainder: lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
    select: lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    **dict.fromkeys((copy, astype), lambda a: a),
}
_ANYTHING = (-(2**64), 2**64)


def limits_of(value: Value) -> Limits | None:
    if isinstance(value, Tensor):
        return value.limits()
    return (int(value), int(value)) if not value.shape and value.dtype.kind in "biu" else None


def terms_of(value: Value | int) -> Terms:
    return value.terms() if isinstance(value, Tensor) else {None: int(value)}


def _sum(a: Terms, b: Terms, factor: int) -> Terms:
    """``a + factor * b``."""
    found = {key: a.get(key, 0) + factor * b.get(key, 0) for key in (*a, *b)}
    return {key: multiple for key, multiple in found.items() if multiple}


def _constant(terms: Terms) -> int | None:
    return terms.get(None, 0) if terms.keys() <= {None} else None


def difference(a: Terms, b: Terms) -> int | None:
    """``a - b``, if that is always the same."""
    return _constant(_sum(a, b, -1))


class Integers:
    """It reads a list of nodes as that grows."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._read = nodes, 0
        self.limits: dict[Var, Limits] = {}
        self.terms: dict[Var, Terms] = {}

    def limits_of(self, x: Var) -> Limits | None:
        self._catch_up()
        return self.limits.get(x)

    def terms_of(self, x: Atom) -> Terms:
        self._catch_up()
        return self._terms_of(x)

    def _terms_of(self, x: Atom) -> Terms:
        return self.terms.get(x, {x: 1}) if type(x) is Var else terms_of(x)

    def _of_atom(self, x: Atom) -> Limits:
        return (self.limits.get(x) if type(x) is Var else limits_of(x)) or _ANYTHING

    def _catch_up(self) -> None:
        for node in self._nodes[self._read :]:
            self._read += 1
            if (
                len(node.results) == 1
                and (out := node.results[0]).dtype.char in "lq"
                and not out.shape
            ):
                self._note(node, out)

    def _note(self, node: Node, out: Var) -> None:
        found = None
        if node.op in _RULES:
            found = _RULES[node.op](*map(self._of_atom, node.operands))
        elif node.op in (argmax, argmin):
            found = 0, max(node.operands[0].shape)
        if found is not None and max(map(abs, found)) < _LARGEST:
            self.limits[out] = found
        if (terms := self._linear(node)) is not None and len(terms) <= _MOST_TERMS:
            self.terms[out] = terms

    def _linear(self, node: Node) -> Terms | None:
        if node.op not in (add, subtract, multiply):
            return None
        a, b = map(self._terms_of, node.operands)
        if node.op is not multiply:
            return _sum(a, b, 1 if node.op is add else -1)
        a, b = (a, b) if _constant(a) is None else (b, a)
        return None if (factor := _constant(b)) is None else _sum({}, a, factor)
