"""Forward mode: each op's JVP runs beside it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from functrans._core import hooks
from functrans._core.dispatch import Op, Params, Tensor
from functrans._core.errors import ArgumentError
from functrans._core.spec import (
    Results,
    Seeds,
    Value,
    Values,
    as_truth,
    filled,
    is_inexact,
)
from functrans._ops.pointwise import equal
from functrans._ops.reductions import any_true
from functrans._ops.shapes import flatten
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import (
    DerivativeLevel,
    Evaluation,
    Rules,
    Run,
    Slopes,
    Subject,
    Variables,
    Watch,
    evaluate,
)
from functrans._transforms.devices import entry_point
from functrans._transforms.exit import Exit
from functrans._transforms.transformed import require_function


class DualTensor(Tensor):
    """A value with its tangent, which has the same shape and dtype."""

    __slots__ = ("tangent",)

    def __init__(self, level: "DualLevel", value: Value, tangent: Value) -> None:
        self.level, self.value, self.tangent = level, value, tangent
        self.shape, self.dtype = value.shape, value.dtype

    def parts(self) -> tuple[Value, ...]:
        return self.value, self.tangent

    def __repr__(self) -> str:
        return f"DualTensor(level={self.level.number}, {self.value!r}, tangent={self.tangent!r})"


class DualLevel(DerivativeLevel[DualTensor]):
    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if (
            op in self.watched
            and (heard := self.watch.hear(self, op, operands, params)) is not None
        ):
            return tuple(heard)
        values = [self.unwrap(x) for x in operands]
        out = op.apply(values, params)
        if op.jvp is None or not (op.multiple or is_inexact(out)):
            return out
        tangents = [x.tangent if self.owns(x) else None for x in operands]
        with Rules():
            if hooks.watchers and (checker := hooks.checker.get()):
                apply = functools.partial(op.jvp, tangents, out, *values, **params)
                tangent = checker.rule(op, None, apply, [*operands, out])
            else:
                tangent = op.jvp(tangents, out, *values, **params)
        return (
            tuple(map(self.wrap, cast(Values, out), tangent))
            if op.multiple
            else self.wrap(out, tangent)
        )

    def wrap(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else DualTensor(self, value, tangent)

    def tangent_of(self, value: Value) -> Value:
        return value.tangent if self.owns(value) else filled(value.shape, value.dtype)


def tangents_of(run: Run, values: Values, tangents: Seeds) -> list[Value]:
    with DualLevel("jvp") as level:
        return list(map(level.tangent_of, run(*map(level.wrap, values, tangents))))


class Pushed(NamedTuple):
    """A call, and the tangents of its outputs along the path that it took."""

    call: Evaluation
    along_path: Values
    watch: Watch

    def settled(self, tangents: Seeds, along_path: Values | None = None) -> Values:
        def variables_of(masks: Values) -> Values:
            is_any = functools.reduce(
                operator.or_, (any_true(flatten(x), axes=(0,)) for x in masks)
            )
            return [
                ~equal(x, x.dtype.type(0)) & is_any if x is not None else as_truth(False)
                for x in tangents
            ]

        derivative = functools.partial(tangents_of, tangents=tangents)
        slopes = Slopes(along_path or self.along_path, derivative, variables_of)
        return self.watch.settled(list(map(self.call.level.unwrap, self.call.values)), slopes)


def push_forward(subject: Subject, tangents: Seeds, watch: Watch | None = None) -> Pushed:
    function, boundary, variables, has_aux = subject
    with DualLevel(boundary.name) as level:
        (watch := watch or subject.watch()).attach(level)
        refusals = variables.admit(boundary, map(level.wrap, variables.values, tangents))
        call = evaluate(function, boundary, level, has_aux)
    pushed = [level.tangent_of(value) for value in call.values]
    for tangent in pushed if refusals else ():
        refusals[0].unless(equal(tangent, tangent))  # only now is it known what was used
    return Pushed(call, pushed, watch)


@entry_point
def jvp(
    f: Callable[..., object],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """Call ``f(*primals)`` and give ``(out, tangent)``, or ``(out, tangent, aux)``."""
    require_function(f)
    if type(primals) not in (tuple, list) or type(tangents) not in (tuple, list):
        raise ArgumentError(
            "jvp takes its primals and tangents as tuples, with one item per argument.",
            "Write jvp(f, (x,), (t,)).",
        )
    boundary = Boundary("jvp", primals, {})
    variables = Variables(boundary, range(len(primals)), len(primals))
    seeds = variables.tangents(boundary, tangents)
    found = push_forward(Subject(f, boundary, variables, has_aux), seeds)
    call, pushed = found.call, found.settled(seeds)
    leave = Exit(boundary.leaves)
    out = call.outputs(leave)
    tangent = call.structure.unflatten(map(leave.like, call.leaves, pushed))
    aux = call.finish(leave)
    return (out, tangent, aux) if has_aux else (out, tangent)
