"""Runs a function once and keeps its ops, so that how to differentiate it can be chosen later."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._core.dispatch import Draw
from functrans._core.spec import Value
from functrans._graph.derived import Values
from functrans._graph.loops import while_op
from functrans._graph.passes import without_dead_code
from functrans._graph.program import Program
from functrans._graph.proxy import CaptureLevel
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Evaluation, Variables, evaluate


class SingleCapture(CaptureLevel):
    """A capture of one call, not of every later one, so a random draw is just a constant."""

    repeats_draws = False

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        return outer(sample)

    def unwrap(self, value: Value) -> Value:
        return value


class Staged:
    """``program`` maps the variables to the outputs, and then to the aux and the writes."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        self.boundary = boundary = Boundary(name, args, kwargs)
        self.variables = variables = Variables(boundary, argnums, len(args))
        with SingleCapture(name) as level:
            for position, value in zip(variables.positions, variables.values, strict=True):
                boundary.admit(position, level.input(value, value))
            self._call = call = evaluate(function, boundary, level, has_aux)
            results = [*call.values, *call.aux_values.values(), *call.writes.values()]
            self.program = without_dead_code(level.program(results))
        self.outputs = self.program.outputs[: len(call.values)]

    def completed(self, results: Values) -> Evaluation:
        """The call, given what a run of the program returned."""
        call, supply = self._call, iter(results)
        return call._replace(
            values=[next(supply) for _ in call.values],
            aux_values={key: next(supply) for key in call.aux_values},
            writes={position: next(supply) for position in call.writes},
        )


def is_reversible(program: Program) -> bool:
    """Whether reverse mode can go through it."""
    return all(
        node.op is not while_op and all(map(is_reversible, node.programs.values()))
        for node in program.nodes
    )
