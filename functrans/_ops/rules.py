"""The op that gives some values a derivative other than that of the code that computed them.

That code runs on operands stripped of their derivatives, as ordinary ops under every other
transform. ``ruled(*outputs, *operands, rule=...)`` is then the identity on its outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from functrans._core.dispatch import Level, Op, Params, Tensor, active_levels
from functrans._core.errors import UnsupportedError
from functrans._core.spec import (
    Flags,
    Seeds,
    Value,
    Values,
    filled,
    is_inexact,
    spec_of,
)
from functrans._ops.pointwise import select
from functrans._ops.shapes import with_batch

Pullback: TypeAlias = Callable[[Values], Seeds]


class Rule(Protocol):
    """The seeds that it is given are never None. Those that it returns may be."""

    name: str
    count: int  # of outputs
    bends: bool  # whether its pullback may be other than linear, as one that clips is

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Seeds: ...

    def linearize(self, outputs: Values, operands: Values) -> Pullback: ...

    def batched(self, size: int, flags: Flags) -> "Rule": ...


def _or_zeros(seeds: Seeds, likes: Values) -> list[Value]:
    pairs = zip(seeds, likes, strict=True)
    return [filled(x.shape, x.dtype) if seed is None else seed for seed, x in pairs]


def _refuse_other_dependence(rule: Rule, depends: Sequence[bool]) -> None:
    if any(depends[: rule.count]):
        raise UnsupportedError(
            f"{rule.name} closes over a value that is being differentiated, "
            "or got one by keyword, and its derivative rule does not cover that.",
            "Pass that value as an argument, by position.",
        )


def _jvp(tangents: Seeds, out: Values, *values: Value, rule: Rule) -> Seeds:
    _refuse_other_dependence(rule, [tangent is not None for tangent in tangents])
    operands = values[rule.count :]
    return rule.push(out, operands, _or_zeros(tangents[rule.count :], operands))


def _prepare(wanted: Flags, out: Values, *values: Value, rule: Rule) -> dict[str, Any]:
    _refuse_other_dependence(rule, wanted)
    return {"pullback": rule.linearize(out, values[rule.count :])}


def _vjp(
    cotangents: Seeds, wanted: Flags, out: Values, *values: Value, pullback: Pullback
) -> Seeds:
    return [*[None] * len(out), *pullback(_or_zeros(cotangents, out))]


def _batch(size: int, batched: Flags, *values: Value, rule: Rule) -> Values:
    count = rule.count
    outputs = [with_batch(x, flag, size) for x, flag in zip(values[:count], batched, strict=False)]
    return ruled.each(*outputs, *values[count:], rule=rule.batched(size, batched[count:]))


ruled: Op = Op(
    "custom_derivative",
    lambda *values, rule: tuple(map(np.array, values[: rule.count])),
    lambda *values, rule: tuple(map(spec_of, values[: rule.count])),
    batch=_batch,
    jvp=_jvp,
    vjp=_vjp,
    prepare=_prepare,
    multiple=True,
    bends=lambda rule: rule.bends,
)


def _wrappers(value: Value) -> Iterator[Level]:
    while isinstance(value, Tensor):
        yield value.level
        value = value.value


def as_in_a_loop(op: Op, operands: Values, params: Params) -> Values:
    """Apply an op that may hold a user's pullback. Any such op has ``multiple`` results.

    Under ``vmap``, an op on shared operands runs once, and reverse mode gives it the sum of the
    examples' cotangents. A pullback that clips must get each example's instead, as in a loop. So
    one operand is made a batch, if a derivative outside that ``vmap`` may come to ask.
    """
    if op.bends is None or not op.bends(**params) or not any(map(is_inexact, operands)):
        return op.each(*operands, **params)
    operands, levels = list(operands), {level for x in operands for level in _wrappers(x)}
    first = list(map(is_inexact, operands)).index(True)
    for level in active_levels():
        if level in levels or (each := level.truth_per_example()) is None:
            continue
        if any(outer.number < level.number and outer.expects_reverse_mode() for outer in levels):
            operands[first] = select(each, operands[first], operands[first])
    return op.each(*operands, **params)
