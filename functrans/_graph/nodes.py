"""A program as users read it: nodes that name one another, and through which nothing can change."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from functrans._core.source import SourceLine
from functrans._core.spec import Spec, describe
from functrans._graph.program import Node, Program, Var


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

    def __repr__(self) -> str:
        several = type(self.dtype) is tuple
        specs = map(Spec, self.shape, self.dtype) if several else [Spec(self.shape, self.dtype)]
        return f"<{self.op} -> {', '.join(map(describe, specs)) or '()'}>"


# Kept so that a node is the same object each time that it is asked for.
_made: weakref.WeakKeyDictionary[Program, tuple[GraphNode, ...]] = weakref.WeakKeyDictionary()


def _numbered(op: str, index: int, x: Var, *args: GraphNode) -> GraphNode:
    return GraphNode(op, args, MappingProxyType({"index": index}), x.shape, x.dtype)


def _constant(x: Any) -> Any:
    return np.broadcast_to(x, x.shape) if type(x) is np.ndarray else x  # a read-only view


def _params(node: Node) -> Mapping[str, Any]:
    held = {name: nodes_of(program) for name, program in node.programs.items()}
    return MappingProxyType({k: x for k, x in node.params.items() if k != "branches"} | held)


def nodes_of(program: Program) -> tuple[GraphNode, ...]:
    if program in _made:
        return _made[program]
    makers = {x: _numbered("input", index, x) for index, x in enumerate(program.inputs)}
    nodes = []
    for node in program.nodes:
        op, results = node.op, node.results
        args = tuple(makers[x] if type(x) is Var else _constant(x) for x in node.operands)
        shapes, dtypes = tuple(x.shape for x in results), tuple(x.dtype for x in results)
        shape, dtype = (shapes, dtypes) if op.multiple else (shapes[0], dtypes[0])
        made = GraphNode(op.name, args, _params(node), shape, dtype, op.aliasing.value, node.line)
        for index, x in enumerate(results):
            makers[x] = _numbered("result", index, x, made) if op.multiple else made
        nodes.append(made)
    return _made.setdefault(program, tuple(nodes))
