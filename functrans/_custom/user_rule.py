"""Runs a user's derivative rule, written on pytrees of arrays, as a rule on flat values.

Either mode follows from the other, because each is linear in its seeds and can be transposed.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from functrans._array.array import ARRAY, WEAK, Array, Kind, layout_of, read
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.captures import Captures
from functrans._core.dispatch import Level, Tensor, ensure_alive
from functrans._core.errors import (
    CapturedStateError,
    OutputError,
    RandomnessError,
    SharedWriteError,
)
from functrans._core.snapshot import same_bits, snapshot
from functrans._core.spec import Spec, Value, describe, filled, is_inexact, spec_of
from functrans._ops.pointwise import convert
from functrans._ops.reductions import unbroadcast
from functrans._ops.rules import Pullback, Rule, Values, ruled
from functrans._transforms.batching import BatchedTensor, BatchLevel
from functrans._transforms.boundary import Exit, is_numeric, kind_of
from functrans._transforms.tape import GradLevel, GradTensor


class Sealed(Level):
    """Surrounds code that may run any number of times, and so must have no effects."""

    repeats_draws = True

    def captured_write(self, cell: Any) -> NoReturn:
        raise SharedWriteError(
            f"{self.name} or its derivative rule wrote to an array that was made outside it.",
            "Return the new value instead.",
        )

    def draw(self, sample: Any, outer: Any) -> NoReturn:
        raise RandomnessError(
            f"{self.name} made a random draw, which its derivative rule would not see.",
            "Draw outside, and pass the numbers in as an argument.",
        )


class Template:
    """A pytree with its numbers taken out, into which other values can be put."""

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = pytree.flatten(tree)
        self._positions = [p for p, leaf in enumerate(leaves) if is_numeric(leaf)]
        self._kinds = [kind_of(leaves[position]) for position in self._positions]
        self._others = [None if is_numeric(leaf) else leaf for leaf in leaves]
        self.specs: list[Spec] = [spec_of(value) for value in values_in(tree)]

    def fill(self, values: Values) -> Any:
        leaves = list(self._others)
        for position, kind, value in zip(self._positions, self._kinds, values, strict=True):
            leaves[position] = _leaf(value, kind)
        return self.structure.unflatten(leaves)

    def seeds(self, tree: Any, what: str) -> list[Value | None]:
        """The tangents or cotangents that a rule returned. None stands for a subtree of zeros."""
        given = pytree.spread(tree, self.structure, what)
        found = []
        for position, spec in zip(self._positions, self.specs, strict=True):
            seed = given[position]
            value = None if seed is None or not is_inexact(spec) else ensure_alive(value_of(seed))
            if value is not None and value.shape != spec.shape:
                raise OutputError(
                    f"{what} include a {describe(value)} that belongs to a {describe(spec)}.",
                    "Give each the shape of its value, summing over any axes that were broadcast.",
                )
            found.append(None if value is None else convert(value, spec.dtype))
        return found


def values_in(tree: Any) -> list[Value]:
    return [ensure_alive(value_of(leaf)) for leaf in pytree.leaves(tree) if is_numeric(leaf)]


def _leaf(value: Value, kind: Kind) -> Any:
    if isinstance(value, Tensor) or kind is ARRAY:
        return Array(value, None, kind)
    return value.item() if kind is WEAK else value[()]


class Closure:
    """The arrays that rules close over. A rule may run later, but sees them as they are now."""

    def __init__(self, name: str, rules: Sequence[Any]) -> None:
        found = Captures(next(filter(None, rules)), rules)
        self._name = name
        self._traced = [x for x in found.traced if not _has_escaped(read(x))]
        self._plain = [(label, x, snapshot(np.asarray(x))) for label, x in found.arrays]

    def values(self) -> list[Value]:
        return [read(array) for array in self._traced]

    @contextlib.contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        """Have the traced arrays hold these values, which have lost the inner levels' wrappers."""
        for label, array, content in self._plain:
            if not same_bits(np.asarray(array), content):
                raise CapturedStateError(
                    f"{label} changed between the call of {self._name} and its derivative rule.",
                    "Pass the array as an argument, or keep it among the residuals.",
                )
        before = [(x._value, x._cell, x._layout, x._kind) for x in self._traced]
        try:
            for array, value in zip(self._traced, values, strict=True):
                layout = layout_of(array).addressable() if kind_of(array) is ARRAY else None
                array._kind = kind_of(array)
                array._value, array._cell, array._layout = value, None, layout
            with Sealed(self._name):
                yield
        finally:
            for array, state in zip(self._traced, before, strict=True):
                array._value, array._cell, array._layout, array._kind = state
                array._version = -1


def _has_escaped(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.level.alive


class UserRule:
    """Operands are the arguments' numbers, then the fixed arguments', then the closure's.

    ``jvp(out, fixed, primals, tangents)`` gives the output's tangent. ``forward(out, fixed,
    primals)`` gives residuals, and ``backward(fixed, residuals, cotangent)`` the cotangents.
    """

    def __init__(
        self,
        name: str,
        closure: Closure,
        templates: tuple[Template, Template, Template],
        jvp: Callable[..., Any] | None,
        reverse: tuple[Callable[..., Any], Callable[..., Any]] | None,
    ) -> None:
        self.name, self._closure, self._jvp, self._reverse = name, closure, jvp, reverse
        self._out, self._fixed, self._primals = templates
        self.count = len(self._out.specs)

    def __repr__(self) -> str:
        return self.name

    def _split(self, operands: Values) -> tuple[Values, Values, Values]:
        first = len(self._primals.specs)
        second = first + len(self._fixed.specs)
        return operands[:first], operands[first:second], operands[second:]

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Values:
        if self._jvp is None:
            pulled = transposed(self.linearize(outputs, operands), outputs)(tangents)
            return [
                x if is_inexact(like) else None for x, like in zip(pulled, outputs, strict=True)
            ]
        primals, fixed, captured = self._split(operands)
        with self._closure.holding(captured):
            trees = self._out.fill(outputs), self._fixed.fill(fixed), self._primals.fill(primals)
            found = self._jvp(*trees, self._primals.fill(tangents[: len(primals)]))
            return self._out.seeds(found, f"the tangents from the rule of {self.name}")

    def linearize(self, outputs: Values, operands: Values) -> Pullback:
        if self._reverse is None:
            return transposed(lambda tangents: self.push(outputs, operands, tangents), operands)
        (forward, backward), (primals, fixed, captured) = self._reverse, self._split(operands)
        with self._closure.holding(captured):
            found = forward(
                self._out.fill(outputs), self._fixed.fill(fixed), self._primals.fill(primals)
            )
            residuals, kept = Template(found), values_in(found)

        def pullback(cotangents: Values) -> Values:
            with self._closure.holding(captured):
                found = backward(
                    self._fixed.fill(fixed), residuals.fill(kept), self._out.fill(cotangents)
                )
                if not isinstance(found, tuple | list):
                    raise OutputError(
                        f"the backward rule of {self.name} returned no tuple.",
                        "Return one cotangent for each differentiable argument, as in (g,).",
                    )
                seeds = self._primals.seeds(
                    tuple(found), f"the cotangents from the rule of {self.name}"
                )
            return [*seeds, *[None] * (len(operands) - len(seeds))]

        return pullback

    def batched(self, size: int, flags: Sequence[bool]) -> Rule:
        return _BatchedRule(self, size, flags)


def transposed(linear: Pullback, likes: Values) -> Pullback:
    """The conjugate transpose of a linear map from values like these."""
    zeros = [filled(x.shape, x.dtype) for x in likes]
    with GradLevel("a derivative rule") as level:
        inputs = [GradTensor(level, zero) if is_inexact(zero) else zero for zero in zeros]
        outputs = linear(inputs)

    def apply(seeds: Values) -> Values:
        variables = [x for x in inputs if level.owns(x)]
        found = iter(level.backward(zip(outputs, seeds, strict=True), variables))
        return [next(found) if level.owns(x) else None for x in inputs]

    return apply


class _BatchedRule:
    """A rule for a batch. Every output has the batch as its first axis, as do flagged operands."""

    def __init__(self, rule: Rule, size: int, flags: Sequence[bool]) -> None:
        self.name, self.count = rule.name, rule.count
        self._rule, self._size, self._flags = rule, size, flags

    def __repr__(self) -> str:
        return f"vmap({self._rule!r})"

    def _mapped(self, apply: Callable[..., Values], *groups: tuple[Values, bool]) -> Values:
        """Apply a function to lists of values, each of which is like outputs or like operands."""
        with BatchLevel("vmap", self._size) as level:
            examples = [
                [
                    BatchedTensor(level, x) if is_output or self._flags[n] else x
                    for n, x in enumerate(values)
                ]
                for values, is_output in groups
            ]
            return [None if x is None else level.batch_of(x) for x in apply(*examples)]

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Values:
        return self._mapped(self._rule.push, (outputs, True), (operands, False), (tangents, False))

    def linearize(self, outputs: Values, operands: Values) -> Pullback:
        # Residuals could not outlive their batch level, so they are computed when they are needed.
        def pull(outputs: Values, operands: Values, cotangents: Values) -> Values:
            return self._rule.linearize(outputs, operands)(cotangents)

        def pullback(cotangents: Values) -> Values:
            found = self._mapped(pull, (outputs, True), (operands, False), (cotangents, True))
            pairs = zip(found, operands, strict=True)
            return [None if x is None else unbroadcast(x, like.shape) for x, like in pairs]

        return pullback

    def batched(self, size: int, flags: Sequence[bool]) -> Rule:
        return _BatchedRule(self, size, flags)


def with_rule(
    name: str,
    out: Any,
    fixed: Any,
    primals: Any,
    closure: Closure,
    jvp: Callable[..., Any] | None = None,
    reverse: tuple[Callable[..., Any], Callable[..., Any]] | None = None,
) -> Any:
    """``out``, which was computed from ``stop_gradient`` of the arguments, given a derivative."""
    templates = Template(out), Template(fixed), Template(primals)
    operands = [*values_in(primals), *values_in(fixed), *closure.values()]
    results = iter(
        ruled(*values_in(out), *operands, rule=UserRule(name, closure, templates, jvp, reverse))
    )
    leave = Exit(())
    return pytree.map_leaves(lambda x: leave.like(x, next(results)) if is_numeric(x) else x, out)
