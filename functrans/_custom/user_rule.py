"""Runs a user's derivative rule, written on pytrees of arrays, as a rule on flat values.

Either mode follows from the other, because each is linear in its seeds and can be transposed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from functrans._array.array import Array
from functrans._array.kinds import ARRAY, WEAK, Kind
from functrans._array.operands import value_of
from functrans._compile.executable import call
from functrans._core import pytree
from functrans._core.dispatch import RESULT, Op, Params, Tensor, ensure_alive, example
from functrans._core.errors import OutputError, UnsupportedError
from functrans._core.spec import (
    Flags,
    Results,
    Seeds,
    Spec,
    Value,
    Values,
    describe,
    filled,
    is_inexact,
    spec_of,
)
from functrans._custom.closure import Closure
from functrans._custom.names import NamedCall
from functrans._ops.pointwise import POINTWISE, convert
from functrans._ops.reductions import unbroadcast
from functrans._ops.rules import Pullback, Rule, as_in_a_loop, ruled
from functrans._transforms.batching import BatchedTensor, BatchLevel
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import is_numeric, kind_of
from functrans._transforms.tape import GradLevel, GradTensor


class Template:
    """A pytree with its numbers taken out, into which other values can be put."""

    def __init__(self, tree: object) -> None:
        leaves, self.structure = pytree.flatten(tree)
        self._positions = [p for p, leaf in enumerate(leaves) if is_numeric(leaf)]
        self._kinds = [kind_of(leaves[position]) for position in self._positions]
        self._others = [None if is_numeric(x) and type(x) is not bool else x for x in leaves]
        self.specs: list[Spec] = [spec_of(value) for value in values_in(tree)]

    def fill(self, values: Values) -> Any:
        leaves = list(self._others)
        for position, kind, value in zip(self._positions, self._kinds, values, strict=True):
            leaf = _leaf(value, kind)  # a Python bool stays one, for `flag is True`
            is_flag = leaves[position] is not None and not isinstance(value, Tensor)
            leaves[position] = bool(leaf) if is_flag else leaf
        return self.structure.unflatten(leaves)

    def seeds(self, tree: object, what: str) -> list[Value | None]:
        """The tangents or cotangents that a rule returned. None stands for a subtree of zeros."""
        given = pytree.per_leaf(tree, self.structure, what)
        if sum(given[p] is not None for p in self._positions) > len(pytree.leaves(tree)):
            raise OutputError(
                f"{what} have one array where there are several values.",
                "Give them the structure of those values, with None for zeros.",
            )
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


def values_in(tree: object) -> list[Value]:
    return [ensure_alive(value_of(leaf)) for leaf in pytree.leaves(tree) if is_numeric(leaf)]


def _leaf(value: Value, kind: Kind) -> Any:
    if isinstance(value, Tensor) or kind is ARRAY:
        return Array(value, None, kind)
    return value.item() if kind is WEAK else value[()]


class UserRule:
    """Operands are the arguments' numbers, then the fixed arguments', then the closure's.

    ``jvp(out, fixed, primals, tangents)`` gives the output's tangent. ``forward(out, fixed,
    primals)`` gives residuals, and ``backward(fixed, residuals, cotangent)`` the cotangents.
    Each closes over no other user's function than the one that it runs.
    """

    named_call: NamedCall | None = None

    def __init__(
        self,
        name: str,
        closure: Closure,
        templates: tuple[Template, Template, Template],
        jvp: Callable[..., Any] | None,
        reverse: tuple[Callable[..., Any], Callable[..., Any]] | None,
    ) -> None:
        self.bends = reverse is not None  # a backward rule need not be linear: it may clip
        self.name, self._closure, self._jvp, self._reverse = name, closure, jvp, reverse
        self._out, self._fixed, self._primals = templates
        self.count = len(self._out.specs)

    def __repr__(self) -> str:
        return self.name

    def _split(self, operands: Values) -> tuple[Values, Values, Values]:
        first = len(self._primals.specs)
        second = first + len(self._fixed.specs)
        return operands[:first], operands[first:second], operands[second:]

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Seeds:
        if self._jvp is None:
            pulled = transposed(self.name, self.linearize(outputs, operands), outputs)(tangents)
            return [
                x if is_inexact(like) else None for x, like in zip(pulled, outputs, strict=True)
            ]
        primals, fixed, captured = self._split(operands)
        with self._closure.watching(self._jvp), self._closure.holding(captured):
            trees = self._out.fill(outputs), self._fixed.fill(fixed), self._primals.fill(primals)
            found = self._jvp(*trees, self._primals.fill(tangents[: len(primals)]))
            return self._out.seeds(found, f"the tangents from the rule of {self.name}")

    def linearize(self, outputs: Values, operands: Values) -> Pullback:
        if self._reverse is None:
            return transposed(self.name, functools.partial(self.push, outputs, operands), operands)
        (forward, backward), (primals, fixed, captured) = self._reverse, self._split(operands)
        with self._closure.watching(forward, backward), self._closure.holding(captured):
            found = forward(
                self._out.fill(outputs), self._fixed.fill(fixed), self._primals.fill(primals)
            )
            residuals, kept = Template(found), values_in(found)

        def pullback(cotangents: Values) -> Seeds:
            with self._closure.watching(backward, resumes=True), self._closure.holding(captured):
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

    def batched(self, size: int, flags: Flags) -> Rule:
        return BatchedRule(self, size, flags)


class _Transposing(GradLevel):
    """Tapes a rule at zero seeds, which shows all of it only if it is linear in them."""

    def __init__(self, owner: str) -> None:
        super().__init__(f"the derivative rule of {owner}")
        self.owner = owner

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        # A compiled function's ops must be linear too. One with a rule may lead back to this rule.
        if op is call and all(node.op is not ruled for node in params["executable"].program.nodes):
            return tuple(params["executable"].program.run(*operands))
        out = super().process(op, operands, params)
        if op in POINTWISE and is_inexact(cast(Value, out)):
            wanted = tuple(map(self.owns, operands))
            if op.vjp is None or any(p == RESULT or wanted[p] for p in op.saves(wanted)):
                raise self.refusal(f"applies {op} to a tangent or cotangent")
        return out

    def refusal(self, deed: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.name} {deed}. It is not linear, so it cannot serve the other mode.",
            "Make it linear, or differentiate only in the mode that the rule is for.",
        )


def rules_being_transposed(tree: object) -> set[str]:
    """The names of the functions whose rules' seeds these values depend on."""
    found, pending = set(), values_in(tree)
    while pending:
        if isinstance(value := pending.pop(), Tensor):
            pending += value.parts()
            if type(value.level) is _Transposing:
                found.add(value.level.owner)
    return found


def transposed(owner: str, linear: Pullback, likes: Values) -> Pullback:
    """The conjugate transpose of a linear map from values like these."""
    zeros = [filled(x.shape, x.dtype) for x in likes]
    with _Transposing(owner) as level:
        inputs = [GradTensor(level, zero) if is_inexact(zero) else zero for zero in zeros]
        outputs = linear(inputs)
    if any(known is not None and (abs(known) > 0).any() for known in map(example, outputs)):
        raise level.refusal("has a term without a tangent or cotangent in it")

    def apply(seeds: Values) -> Seeds:
        variables = [x for x in inputs if level.owns(x)]
        found = iter(level.backward(zip(outputs, seeds, strict=True), variables))
        return [next(found) if level.owns(x) else None for x in inputs]

    return apply


class BatchedRule:
    """A rule for a batch. Every output has the batch as its first axis, as do flagged operands."""

    def __init__(self, rule: Rule, size: int, flags: Flags) -> None:
        self.name, self.count, self.bends = rule.name, rule.count, rule.bends
        self.inner, self.size, self.flags = rule, size, flags

    def __repr__(self) -> str:
        return f"vmap({self.inner!r})"

    def _mapped(self, apply: Callable[..., Seeds], *groups: tuple[Values, bool]) -> Seeds:
        """Apply a function to lists of values, each of which is like outputs or like operands."""
        with BatchLevel("vmap", self.size) as level:
            examples = [
                [
                    BatchedTensor(level, x) if is_output or self.flags[n] else x
                    for n, x in enumerate(values)
                ]
                for values, is_output in groups
            ]
            return [None if x is None else level.batch_of(x) for x in apply(*examples)]

    def push(self, outputs: Values, operands: Values, tangents: Values) -> Seeds:
        return self._mapped(self.inner.push, (outputs, True), (operands, False), (tangents, False))

    def linearize(self, outputs: Values, operands: Values) -> Pullback:
        # Residuals could not outlive their batch level, so they are computed when they are needed.
        def pull(outputs: Values, operands: Values, cotangents: Values) -> Seeds:
            return self.inner.linearize(outputs, operands)(cotangents)

        def pullback(cotangents: Values) -> Seeds:
            found = self._mapped(pull, (outputs, True), (operands, False), (cotangents, True))
            pairs = zip(found, operands, strict=True)
            return [None if x is None else unbroadcast(x, like.shape) for x, like in pairs]

        return pullback

    def batched(self, size: int, flags: Flags) -> Rule:
        return BatchedRule(self, size, flags)


def with_rule(
    name: str,
    out: object,
    fixed: object,
    primals: object,
    closure: Closure,
    jvp: Callable[..., Any] | None = None,
    reverse: tuple[Callable[..., Any], Callable[..., Any]] | None = None,
    named_call: NamedCall | None = None,
) -> Any:
    """``out``, which was computed from ``stop_gradient`` of the arguments, given a derivative."""
    templates = Template(out), Template(fixed), Template(primals)
    operands = [*values_in(primals), *values_in(fixed), *closure.values()]
    rule = UserRule(name, closure, templates, jvp, reverse)
    rule.named_call = named_call
    results = iter(as_in_a_loop(ruled, [*values_in(out), *operands], {"rule": rule}))
    leave = Exit(())

    def replaced(leaf: object) -> Any:
        if not is_numeric(leaf):
            return leaf
        value = next(results)
        if type(leaf) in (int, bool):
            return leaf  # it is known and has no derivative, so it can go on being a size
        return leave(value, WEAK) if kind_of(leaf) is WEAK else leave.like(leaf, value)

    return pytree.map_leaves(replaced, out)


def objects_in(tree: object) -> list[Any]:
    """The leaves other than numbers, through which a rule may reach more state."""
    return [leaf for leaf in pytree.leaves(tree) if not is_numeric(leaf)]
