"""What a trace assumed of its values, such as which way an ``if`` went.

Compiled JAX code cannot raise, and the other branch is not in the graph. So NumPy tests the guards
before JAX runs anything, and a call in which JAX hides the values that they need is refused.
"""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from functrans._core.errors import GraphMismatchError, UnsupportedError
from functrans._ir.passes import needed_for
from functrans._ir.program import Node, Program
from functrans._ops.control import check


def _is_guard(node: Node) -> bool:
    return node.op is check and isinstance(node.params["error"](), GraphMismatchError)


def _inner_nodes(node: Node) -> Iterator[Node]:
    for program in node.programs.values():
        for inner in program.nodes:
            yield inner
            yield from _inner_nodes(inner)


def _refusal(guard: Node) -> UnsupportedError:
    return UnsupportedError(
        "this graph holds only the path that Python took here when it was traced, "
        "and compiled or batched JAX code cannot refuse the values that take another.",
        "Trace with make_fx(f, keep_loops=True), which keeps both branches, or use np.where or "
        "functrans.cond. Or keep the arguments that decide it out of JAX's transform.",
        guard.line,
    )


def _known_value(x: jax.Array | np.ndarray) -> np.ndarray | None:
    """A plain ``jax.grad`` has the values of its arguments, and ``jax.jit`` does not."""
    value = x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x  # type: ignore[no-untyped-call]
    return None if value is None else np.asarray(value)


class Guards:
    def __init__(self, program: Program) -> None:
        for node in program.nodes:
            for guard in filter(_is_guard, _inner_nodes(node)):
                raise _refusal(guard)
        self._guards = list(filter(_is_guard, program.nodes))
        self._inputs, self._nodes = program.inputs, program.nodes
        needed = needed_for(program.nodes, [x for node in self._guards for x in node.variables])
        self._positions = [n for n, x in enumerate(program.inputs) if x in needed]
        self._tests = Program(
            [program.inputs[n] for n in self._positions],
            [x for x in program.nodes if _is_guard(x) or not needed.isdisjoint(x.results)],
            [],
        )
        self.rest = program.with_nodes([x for x in program.nodes if not _is_guard(x)])

    def test(self, inputs: Sequence[jax.Array | np.ndarray]) -> None:
        known = []
        for position in self._positions:
            if (value := _known_value(inputs[position])) is None:
                raise _refusal(next(x for x in self._guards if self._reads(x, position)))
            known.append(value)
        with np.errstate(all="ignore"):
            self._tests.run(*known)

    def _reads(self, guard: Node, position: int) -> bool:
        return self._inputs[position] in needed_for(self._nodes, guard.variables)
