"""Forward mode: each op's JVP runs beside it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import Op, Tensor
from functrans._core.errors import ArgumentError
from functrans._core.spec import Value, filled, is_inexact
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import (
    DerivativeLevel,
    Evaluation,
    Variables,
    evaluate,
    seed_values,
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


class DualLevel(DerivativeLevel):
    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        values = [self.unwrap(x) for x in operands]
        out = op.apply(values, params)
        if op.jvp is None or not (op.multiple or is_inexact(out)):
            return out
        tangents = [x.tangent if self.owns(x) else None for x in operands]
        with np.errstate(all="ignore"):  # a discarded branch may have infinite partials
            if hooks.watchers and (checker := hooks.checker.get()):
                apply = functools.partial(op.jvp, tangents, out, *values, **params)
                tangent = checker.rule(op, None, apply, [*operands, out])
            else:
                tangent = op.jvp(tangents, out, *values, **params)
        return tuple(map(self.wrap, out, tangent)) if op.multiple else self.wrap(out, tangent)

    def wrap(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else DualTensor(self, value, tangent)

    def tangent_of(self, value: Value) -> Value:
        return value.tangent if self.owns(value) else filled(value.shape, value.dtype)


def push_forward(
    function: Callable[..., Any],
    boundary: Boundary,
    variables: Variables,
    tangents: Sequence[Value | None],
    has_aux: bool,
) -> tuple[Evaluation, list[Value]]:
    """Call a function, and find its outputs' tangents."""
    with DualLevel(boundary.name) as level:
        for position, *pair in zip(variables.positions, variables.values, tangents, strict=True):
            boundary.admit(position, level.wrap(*pair))
        call = evaluate(function, boundary, level, has_aux)
    return call, [level.tangent_of(value) for value in call.values]


@entry_point
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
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
    seeds = seed_values(tuple(tangents), boundary.structure.child(0), variables.values, "tangent")
    call, pushed = push_forward(f, boundary, variables, seeds, has_aux)
    leave = Exit(boundary.leaves)
    out = call.outputs(leave)
    tangent = call.structure.unflatten(map(leave.like, call.leaves, pushed))
    aux = call.finish(leave)
    return (out, tangent, aux) if has_aux else (out, tangent)
