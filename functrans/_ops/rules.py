"""The op that gives some values a derivative other than that of the code that computed them.

That code runs on operands stripped of their derivatives, as ordinary ops under every other
transform. ``ruled(*outputs, *operands, rule=...)`` is then the identity on its outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value, filled, spec_of
from functrans._ops.shapes import with_batch

Values: TypeAlias = Sequence[Value]
Pullback: TypeAlias = Callable[[Values], Values]


class Rule(Protocol):
    """The seeds that it is given are never None. Those that it returns may be."""

    name: str
    count: int  # of outputs

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Values: ...

    def linearize(self, outputs: Values, operands: Values) -> Pullback: ...

    def batched(self, size: int, flags: Sequence[bool]) -> "Rule": ...


def _or_zeros(seeds: Values, likes: Values) -> list[Value]:
    pairs = zip(seeds, likes, strict=True)
    return [filled(x.shape, x.dtype) if seed is None else seed for seed, x in pairs]


def _refuse_other_dependence(rule: Rule, depends: Sequence[bool]) -> None:
    if any(depends[: rule.count]):
        raise UnsupportedError(
            f"{rule.name} closes over a value that is being differentiated, "
            "or got one by keyword, and its derivative rule does not cover that.",
            "Pass that value as an argument, by position.",
        )


def _jvp(tangents: Values, out: Values, *values: Value, rule: Rule) -> Values:
    _refuse_other_dependence(rule, [tangent is not None for tangent in tangents])
    operands = values[rule.count :]
    return rule.push(out, operands, _or_zeros(tangents[rule.count :], operands))


def _prepare(wanted: Sequence[bool], out: Values, *values: Value, rule: Rule) -> dict[str, Any]:
    _refuse_other_dependence(rule, wanted)
    return {"pullback": rule.linearize(out, values[rule.count :])}


def _vjp(
    cotangents: Values, wanted: Any, out: Values, *values: Value, pullback: Pullback
) -> Values:
    return [*[None] * len(out), *pullback(_or_zeros(cotangents, out))]


def _batch(size: int, batched: Sequence[bool], *values: Value, rule: Rule) -> Values:
    count = rule.count
    outputs = [with_batch(x, flag, size) for x, flag in zip(values[:count], batched, strict=False)]
    return ruled(*outputs, *values[count:], rule=rule.batched(size, batched[count:]))  # type: ignore[no-any-return]


ruled: Op = Op(
    "custom_derivative",
    lambda *values, rule: tuple(map(np.array, values[: rule.count])),
    lambda *values, rule: tuple(map(spec_of, values[: rule.count])),
    batch=_batch,
    jvp=_jvp,
    vjp=_vjp,
    prepare=_prepare,
    multiple=True,
)
