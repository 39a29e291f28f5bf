"""A straight-line program of ops. Running it dispatches each op, so it can be transformed again.

A program never consumes an input or a constant, and uses nothing after consuming it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from functrans._core.dispatch import Aliasing, Op
from functrans._core.errors import FuncTransError
from functrans._core.source import SourceLine
from functrans._core.spec import DType, Shape, Value

_VIEWS = Aliasing.VIEW, Aliasing.VIEW_OR_COPY


class Var:
    """A value that is known only when the program runs."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Node(NamedTuple):
    op: Op
    operands: tuple[Any, ...]  # each a Var or a constant value
    params: dict[str, Any]
    results: tuple[Var, ...]
    line: SourceLine | None

    @property
    def variables(self) -> list[Var]:
        return [x for x in self.operands if type(x) is Var]

    @property
    def programs(self) -> dict[str, "Program"]:
        """Those that its op holds, by name."""
        held = {name: x for name, x in self.params.items() if isinstance(x, Program)}
        return held | dict(
            zip(("if_false", "if_true"), self.params.get("branches", ()), strict=False)
        )

    @property
    def raises(self) -> bool:
        return self.op.raises is not None and self.op.raises(*self.operands, **self.params)

    @property
    def is_view(self) -> bool:
        return self.op.aliasing in _VIEWS

    def run(self, values: dict[Var, Value]) -> None:
        """Compute the results from the operands in ``values``, and add them to it."""
        try:
            out = self.op(
                *[values[x] if type(x) is Var else x for x in self.operands], **self.params
            )
        except Exception as error:
            if self.line and not isinstance(error, FuncTransError):
                error.add_note(f"The operation was traced at {self.line}")
            raise
        if self.op.multiple:
            values.update(zip(self.results, out, strict=True))
        else:
            values[self.results[0]] = out


@dataclass(eq=False)
class Program:
    inputs: list[Var]
    nodes: list[Node]
    outputs: list[Any]

    @functools.cached_property
    def last_uses(self) -> list[list[Var]]:
        """For each node, the variables that nothing needs after it."""
        seen = {x for x in self.outputs if type(x) is Var}
        dying: list[list[Var]] = []
        for node in reversed(self.nodes):
            dying.append(last := [])
            for x in (*node.operands, *node.results):
                if type(x) is Var and x not in seen:
                    seen.add(x)
                    last.append(x)
        return dying[::-1]

    def run(self, *arguments: Value) -> list[Value]:
        values = dict(zip(self.inputs, arguments, strict=True))
        for node, dying in zip(self.nodes, self.last_uses, strict=True):
            node.run(values)
            for variable in dying:
                del values[variable]
        return [values[x] if type(x) is Var else x for x in self.outputs]


def memory_owners(nodes: Sequence[Node]) -> dict[Var, Any]:
    """For each view, the variable or constant whose memory it shows."""
    owners: dict[Var, Any] = {}
    for node in nodes:
        if node.is_view:
            source = node.operands[0]
            owners[node.results[0]] = owners.get(source, source) if type(source) is Var else source
    return owners
