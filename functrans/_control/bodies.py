"""Traces the user's branches and loop bodies into programs over one list of operands.

A traced array that a body closes over becomes an operand, read when the control op is called. So
work on it stays inside the branch, and recomputing the body never sees a later write.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from functrans._core.captures import Captures
from functrans._core.dispatch import Tensor, ensure_alive
from functrans._core.errors import ValueDependenceError
from functrans._core.spec import Value
from functrans._custom.closure import Closure
from functrans._graph.frozen_state import FrozenState
from functrans._graph.passes import without_dead_code
from functrans._graph.program import Program, Var
from functrans._graph.proxy import CaptureLevel, ProxyTensor
from functrans._ops.shapes import copy
from functrans._transforms.randomness import no_plain_draws


class _BodyLevel(CaptureLevel):
    """It lifts any outer value that reaches it by a route that no name shows."""

    def __init__(self, name: str, lifted: dict[int, tuple[Value, Value, Var]]) -> None:
        super().__init__(name)
        self._lifted = lifted

    def atom(self, value: Value) -> Any:
        if not isinstance(value, Tensor) or self.owns(value):
            return super().atom(value)
        if id(value) not in self._lifted:  # copied, since its cell may go on to overwrite it
            self._lifted[id(value)] = (
                value,
                copy(ensure_alive(value)),
                Var(value.shape, value.dtype),
            )
        _, operand, variable = self._lifted[id(value)]
        if _may_be_a_size(operand):
            self.known[variable] = operand
        return variable

    def assume(self, proxy: ProxyTensor, purpose: str) -> Value:
        self.evaluate()
        if proxy.variable not in self.known:
            raise ValueDependenceError(
                f"{purpose} depends on a value inside {self.name}, whose body is traced once.",
                "Use functrans.cond or np.where there.",
            )
        return super().assume(proxy, purpose)


@contextlib.contextmanager
def without_effects(name: str, functions: Sequence[Any]) -> Iterator[None]:
    """Refuse what would happen once while tracing, rather than whenever a body runs."""
    captures = Captures(functions[0], functions)
    consequence = f"{name} would not draw again when its body runs"
    with FrozenState(captures).unchanged(name), no_plain_draws(captures, consequence):
        yield


def _may_be_a_size(x: Value) -> bool:
    """A body knows the outer value of such an operand, so a capture outside can guard on it."""
    return not x.shape and x.dtype.kind in "iu"


class Bodies:
    """The functions of one control op. Every program takes ``closed()``, then its own inputs."""

    def __init__(self, name: str, *functions: Any) -> None:
        self._name, self._functions = name, functions
        self._closure = Closure(name, functions)
        self._captured = self._closure.values()
        self._lifted: dict[int, tuple[Value, Value, Var]] = {}

    def trace(
        self, function: Callable[..., Any], likes: Sequence[Any], real: bool = False
    ) -> Program:
        """The program of a function from a list of values to one. ``real`` allows it guards."""
        with (
            without_effects(self._name, self._functions),
            _BodyLevel(self._name, self._lifted) as level,
        ):

            def admit(x: Any, is_known: bool) -> Value:
                return level.input(x, x if is_known else None)

            captured = [
                admit(x, real or _may_be_a_size(x)) if isinstance(x, Tensor) else x
                for x in self._captured
            ]
            inputs = [admit(x, real) for x in likes]
            with self._closure.holding(captured):
                outputs = [level.atom(x) for x in function(inputs)]
        return without_dead_code(Program(level.inputs, level.nodes, outputs))

    def closed(self) -> list[Value]:
        """The operands that the programs close over, once all of them have been traced."""
        lifted = [operand for _, operand, _ in self._lifted.values()]
        return [*lifted, *(x for x in self._captured if isinstance(x, Tensor))]

    def finish(self, program: Program, *leading: Any) -> Program:
        """The program, taking values like ``leading``, then ``closed()``, then its own inputs."""
        unused = [Var(x.shape, x.dtype) for x in leading]
        lifted = [variable for _, _, variable in self._lifted.values()]
        return Program([*unused, *lifted, *program.inputs], program.nodes, program.outputs)
