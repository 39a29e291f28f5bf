"""Runs a function once and keeps its ops, so that how to differentiate it can be chosen later."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._core.dispatch import Draw
from functrans._core.spec import Value, Values
from functrans._ir.passes import without_dead_code
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Evaluation, Subject, Variables, evaluate
from functrans._transforms.proxy import CaptureLevel, ProxyTensor


class SingleCapture(CaptureLevel):
    """A capture of one call, not of every later one, so a random draw is just a constant."""

    repeats_draws = False
    differentiates = True

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        return outer(sample)

    def show(self, proxy: ProxyTensor) -> Value:
        return self.outside(proxy)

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
        self.watch = Subject(function, boundary, variables, has_aux).watch()
        with SingleCapture(name) as level:
            variables.admit(boundary, [level.input(value, value) for value in variables.values])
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
