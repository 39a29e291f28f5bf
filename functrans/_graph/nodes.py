"""A program as users read it: nodes that name one another, and through which nothing can change."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from functrans._core.source import SourceLine, is_backward
from functrans._core.spec import Spec, Value, describe
from functrans._ir.program import Atom, Node, Program, Var


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class GraphNode:
    """One op of a graph. With several results or none, ``shape`` and ``dtype`` are tuples of them.

    Each of ``args`` is an earlier node or a constant. Two kinds of node occur only there: an
    ``"input"``, and a ``"result"`` of a node that has several. ``params["index"]`` says which.
    """

    op: str
    args: tuple[Any, ...]
    params: Mapping[str, Any]
    shape: Any
    dtype: Any
    aliasing: str = "fresh"
    source: SourceLine | None = None
    _results: tuple[Atom, ...] = ()
    _users: list["GraphNode"] = field(default_factory=list)

    @property
    def users(self) -> tuple["GraphNode", ...]:
        """The nodes that have it among their ``args``."""
        return tuple(self._users)

    @property
    def stack(self) -> tuple[SourceLine, ...]:
        """The user's calls that led to it, from the traced function's own line to ``source``."""
        return (*getattr(self.source, "callers", ()), self.source) if self.source else ()

    @property
    def is_backward(self) -> bool:
        """Whether reverse mode made it, as the derivative of the work at ``source``."""
        return is_backward(self.source)

    def __repr__(self) -> str:
        several = type(self.dtype) is tuple
        specs = map(Spec, self.shape, self.dtype) if several else [Spec(self.shape, self.dtype)]
        return f"<{self.op} -> {', '.join(map(describe, specs)) or '()'}>"


class Reading(NamedTuple):
    nodes: tuple[GraphNode, ...]
    makers: Mapping[Var, GraphNode]

    def of(self, x: Atom) -> GraphNode | Value:
        return self.makers[x] if type(x) is Var else _constant(x)


# Kept so that a node is the same object each time that it is asked for.
_made: weakref.WeakKeyDictionary[Program, Reading] = weakref.WeakKeyDictionary()


def _linked(node: GraphNode) -> GraphNode:
    for source in dict.fromkeys(x for x in node.args if type(x) is GraphNode):
        source._users.append(node)
    return node


def _numbered(op: str, index: int, x: Var, *args: GraphNode) -> GraphNode:
    params = MappingProxyType({"index": index})
    return _linked(GraphNode(op, args, params, x.shape, x.dtype, _results=(x,)))


def _constant(x: Atom) -> Any:
    return np.broadcast_to(x, x.shape) if type(x) is np.ndarray else x  # a read-only view


def _params(node: Node) -> Mapping[str, Any]:
    held = {name: nodes_of(program) for name, program in node.programs.items()}
    return MappingProxyType({k: x for k, x in node.params.items() if k != "branches"} | held)


def nodes_of(program: Program) -> tuple[GraphNode, ...]:
    return reading(program).nodes


def reading(program: Program) -> Reading:
    if program in _made:
        return _made[program]
    makers = {x: _numbered("input", index, x) for index, x in enumerate(program.inputs)}
    nodes = []
    for node in program.nodes:
        op, results = node.op, node.results
        args = tuple(makers[x] if type(x) is Var else _constant(x) for x in node.operands)
        shapes, dtypes = tuple(x.shape for x in results), tuple(x.dtype for x in results)
        shape, dtype = (shapes, dtypes) if op.multiple else (shapes[0], dtypes[0])
        facts = op.aliasing.value, node.line, results
        made = _linked(GraphNode(op.name, args, _params(node), shape, dtype, *facts))
        for index, x in enumerate(results):
            makers[x] = _numbered("result", index, x, made) if op.multiple else made
        nodes.append(made)
    return _made.setdefault(program, Reading(tuple(nodes), makers))
