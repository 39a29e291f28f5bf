"""Puts values in the place of symbolic sizes, in a program or in any other plain record."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

from functrans._core import polynomials
from functrans._core.sizes import Size, Values
from functrans._core.spec import Spec
from functrans._ir.program import Node, Program, Var
from functrans._ops.shapes import copy
from functrans._ops.sizes import OF_SIZES

Item = TypeVar("Item")
Change = Callable[[Any], Any]


class Resizing:
    """Called with a record, it gives that with these sizes. What holds none is not copied."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._done: dict[int, tuple[object, object]] = {}  # by id, so the original is kept too

    def __call__(self, x: Item) -> Item:
        size: object = x
        if type(size) is Size:
            return cast(Item, polynomials.value_at(size.terms, self._values))
        if type(x) is int:
            return x
        if id(x) not in self._done:
            self._done[id(x)] = x, rebuilt.dispatch(type(x))(x, self)
        return cast(Item, self._done[id(x)][1])


@functools.singledispatch
def rebuilt(x: object, change: Change) -> object:
    """A record with each of its parts changed. A class that can hold sizes registers here."""
    return x


@rebuilt.register(tuple)
@rebuilt.register(list)
def _sequence(x: tuple[object, ...] | list[object], change: Change) -> object:
    if all(map(operator.is_, items := list(map(change, x)), x)):
        return x
    return tuple.__new__(type(x), items) if isinstance(x, tuple) else items


@rebuilt.register(dict)
def _dict(x: dict[object, object], change: Change) -> object:
    items = list(map(change, x.values()))
    return x if all(map(operator.is_, items, x.values())) else dict(zip(x, items, strict=True))


@rebuilt.register
def _slice(x: slice, change: Change) -> slice:
    ends = x.start, x.stop, x.step
    return x if (new := change(ends)) is ends else slice(*new)


@rebuilt.register(functools.partial)
def _partial(x: functools.partial[object], change: Change) -> object:
    parts = x.args, x.keywords
    return x if (new := change(parts)) is parts else type(x)(x.func, *new[0], **new[1])


@rebuilt.register(Var)
@rebuilt.register(Spec)
def _shaped(x: Var | Spec, change: Change) -> object:
    return x if (shape := change(x.shape)) is x.shape else type(x)(shape, x.dtype)


@rebuilt.register
def _node(x: Node, change: Change) -> Node:
    node = Node(x.op, change(x.operands), change(x.params), change(x.results), x.line)
    if node.op in OF_SIZES and type(node.params["length"]) is int:  # so no backend needs a rule
        return Node(copy, (node.op.kernel(**node.params),), {}, node.results, node.line)
    return node


@rebuilt.register
def _program(x: Program, change: Change) -> Program:
    parts = x.inputs, x.nodes, x.outputs, x.donated, x.extends
    return Program(*map(change, parts))
