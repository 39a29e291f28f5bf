"""A straight-line program of ops. Running it dispatches each op, so it can be transformed again.

A program never consumes an input or a constant, and uses nothing after consuming it.
"""

import collections
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, cast, final

from functrans._core.dispatch import Aliasing, Level, Op, Params, Tensor, active_levels
from functrans._core.errors import FuncTransError
from functrans._core.source import TRACKING, SourceLine, attributed_to
from functrans._core.spec import DType, Results, Shape, Value, Values
from functrans._ops.rules import as_in_a_loop

_TRACED_AT = "The operation was traced at"
_VIEWS = Aliasing.VIEW, Aliasing.VIEW_OR_COPY


@final
class Var:
    """A value that is known only when the program runs."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


Atom: TypeAlias = Var | Value  # an operand or an output. A value is a constant.


def traced_at(line: SourceLine | None, error: Exception) -> Exception:
    """The error, with a note of the innermost line that it is known to come from."""
    is_noted = any(note.startswith(_TRACED_AT) for note in getattr(error, "__notes__", ()))
    if line and not is_noted and not isinstance(error, FuncTransError):
        error.add_note(f"{_TRACED_AT} {line}")
    return error


class Node(NamedTuple):
    op: Op
    operands: tuple[Atom, ...]
    params: Params
    results: tuple[Var, ...]
    line: SourceLine | None

    @property
    def variables(self) -> list[Var]:
        return [x for x in self.operands if type(x) is Var]

    @property
    def consumed(self) -> Var:
        """What an op that consumes its operand overwrites. That is never a constant."""
        assert type(self.operands[0]) is Var
        return self.operands[0]

    @property
    def programs(self) -> dict[str, "Program"]:
        """Those that its op holds, by name."""
        held = {name: x for name, x in self.params.items() if isinstance(x, Program)}
        return held | dict(
            zip(("if_false", "if_true"), self.params.get("branches", ()), strict=False)
        )

    def with_programs(self, change: Callable[["Program"], "Program"]) -> "Node":
        if self.op.inline is None:
            return self
        params = {
            name: change(x) if isinstance(x, Program) else x for name, x in self.params.items()
        }
        if "branches" in params:
            params["branches"] = tuple(map(change, self.params["branches"]))
        return self._replace(params=params)

    @property
    def heirs(self) -> Mapping[int, int]:
        """For each result that takes over the memory of an operand, that operand's position."""
        if self.op.inline is None:
            return (
                {0: 0} if self.op.aliasing is Aliasing.CONSUME or "in_place" in self.params else {}
            )
        return {k: j for x in self.programs.values() for k, j in x.donated.items()}

    @property
    def overwritten(self) -> Collection[int]:
        return self.heirs.values()

    @property
    def raises(self) -> bool:
        return self.op.raises is not None and self.op.raises(*self.operands, **self.params)

    @property
    def is_view(self) -> bool:
        return self.op.aliasing in _VIEWS

    def _deferring_level(self, operands: Values) -> Level | None:
        """The trace of a branch or a body, in which an op on constants must wait to raise."""
        if not self.raises or any(isinstance(x, Tensor) for x in operands):
            return None
        return next((level for level in active_levels() if level.defers_errors), None)

    def run(self, values: dict[Var, Value]) -> None:
        """Compute the results from the operands in ``values``, and add them to it."""
        operands = [values[x] if type(x) is Var else x for x in self.operands]
        out: Value | Values
        try:
            if self.op.raises is None and self.op.bends is None and not TRACKING:
                out = self.op.apply(operands, self.params)
            else:
                with attributed_to(self.line):  # should it be traced again, or checked
                    out = (
                        self.op.apply(operands, self.params)
                        if self.op.bends is None
                        else as_in_a_loop(self.op, operands, self.params)
                    )
        except Exception as error:
            if (level := self._deferring_level(operands)) is None:
                traced_at(self.line, error)
                raise
            with attributed_to(self.line):
                out = level.process(self.op, operands, self.params)
        if self.op.multiple:
            values.update(zip(self.results, cast(Values, out), strict=True))
        else:
            values[self.results[0]] = out  # type: ignore[assignment]  # a cast would cost a call


@dataclass(eq=False)
class Program:
    inputs: list[Var]
    nodes: list[Node]
    outputs: list[Atom]
    # Once it is compiled, a body may consume some inputs. These are their positions, each by that
    # of the output that takes its place.
    donated: Mapping[int, int] = field(default_factory=dict)
    # The body of another loop, if this one does the same steps, and only has more carries at its
    # end.
    extends: "Program | None" = None

    def with_nodes(self, nodes: list[Node], outputs: Sequence[Atom] | None = None) -> "Program":
        kept = self.outputs if outputs is None else list(outputs)
        return Program(self.inputs, nodes, kept, self.donated)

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

    def count_uses(self) -> collections.Counter[Var]:
        """How often each variable is an operand or an output."""
        operands = (*(node.operands for node in self.nodes), self.outputs)
        return collections.Counter([x for each in operands for x in each if type(x) is Var])

    @functools.cached_property
    def definitions(self) -> dict[Var, tuple[int, int]]:
        """For each result, the position of its node, and its own among that node's results."""
        results = (
            (p, k, x) for p, node in enumerate(self.nodes) for k, x in enumerate(node.results)
        )
        return {x: (p, k) for p, k, x in results}

    @functools.cached_property
    def bends(self) -> bool:
        """Whether its pullback may be other than linear."""
        return any(node.op.bends and node.op.bends(**node.params) for node in self.nodes)

    def run(
        self, *arguments: Value, instead: Mapping[Op, Callable[..., Results | Values]] | None = None
    ) -> list[Value]:
        """``instead`` has a function to call in place of some ops."""
        values = dict(zip(self.inputs, arguments, strict=True))
        for node, dying in zip(self.nodes, self.last_uses, strict=True):
            if instead and node.op in instead:
                operands = (values[x] if type(x) is Var else x for x in node.operands)
                out = instead[node.op](*operands, **node.params)
                values.update(
                    zip(node.results, cast(Values, out if node.op.multiple else [out]), strict=True)
                )
            else:
                node.run(values)
            for variable in dying:
                del values[variable]
        return [values[x] if type(x) is Var else x for x in self.outputs]


def memory_owners(nodes: Sequence[Node]) -> dict[Var, Atom]:
    """For each view, the variable or constant whose memory it shows."""
    owners: dict[Var, Atom] = {}
    for node in nodes:
        if node.is_view:
            source = node.operands[0]
            owners[node.results[0]] = owners.get(source, source) if type(source) is Var else source
    return owners
