"""Traces nodes into JAX, with one status that records the first thing to go wrong."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from functrans._compile.xla.export_rules import Function, export_rule_for
from functrans._compile.xla.rules import rule_for
from functrans._core.snapshot import without_repeats
from functrans._ir.passes import without_rules
from functrans._ir.program import Node, Program, Var
from functrans._ops import windows
from functrans._ops.control import check
from functrans._ops.rules import ruled
from functrans._ops.unknown import unknown_slope
from functrans._regions import branches, loops
from functrans._regions.counted import loop

SUCCESS, ASK_NUMPY, FIRST_CHECK = range(3)
_BY_PARTS = (loop, *windows.PADDED, windows.position, windows.blank)  # so a window is padded


def _rule(node: Node, exact: bool) -> Function | None:
    return rule_for(node) if exact else export_rule_for(node)


def unlowered(node: Node, exact: bool = True) -> Node | None:
    """The node, or one inside it, that XLA cannot run."""
    if node.programs or node.op in _BY_PARTS:
        programs = node.programs.values() or [branches.parts_of(node)]
        inner = (unlowered(x, exact) for program in programs for x in program.nodes)
        return next(filter(None, inner), None)
    return None if node.op in (check, ruled, unknown_slope) or _rule(node, exact) else node


class Tracing:
    """With ``exact`` unset, it traces for ``to_jax``, which has rules of its own.

    Special values are then XLA's own, and only real errors set the status.
    """

    def __init__(self, checks: list[Node], exact: bool, status: object = SUCCESS) -> None:
        self.checks, self._exact = checks, exact
        self.status = jnp.asarray(status, np.int32)

    def require(self, holds: Any, code: int = ASK_NUMPY) -> None:
        self.status = jnp.where(
            (self.status == SUCCESS) & ~jnp.all(holds), np.int32(code), self.status
        )

    def prefer(self, holds: object) -> None:
        if self._exact:
            self.require(holds)

    def run(self, nodes: Sequence[Node], values: dict[Any, Any]) -> None:
        """Add the nodes' results to ``values``, where a large constant may stand under its id."""
        for node in nodes:
            found = self._apply(node, [lookup(values, x) for x in node.operands])
            for variable, x in zip(
                node.results, found if node.op.multiple else [found], strict=True
            ):
                values[variable] = x.astype(variable.dtype)

    def _apply(self, node: Node, operands: list[object]) -> Any:
        if node.op is check:
            self.checks.append(node)
            self.require(operands[0], FIRST_CHECK + len(self.checks) - 1)
            return ()
        if node.op is loop and type(count := node.operands[0]) is not Var:
            self.status, out = self._counted(
                int(np.asarray(count)), operands[1:], node.params["body"]
            )
            return out
        if node.op in _BY_PARTS:
            self.status, out = self.inner(branches.parts_of(node), self.status, operands)
            return out if node.op.multiple else out[0]
        if node.op in _CONTROL:
            self.status, out = _CONTROL[node.op](self, *operands, **node.params)
            return out
        rule = _rule(node, self._exact)
        assert rule is not None
        return rule(self, *operands, **node.params)

    def inner(
        self, program: Program, status: object, inputs: Sequence[object]
    ) -> tuple[Any, list[Any]]:
        tracing = Tracing(self.checks, self._exact, status)
        values = dict(zip(program.inputs, inputs, strict=True))
        tracing.run(without_rules(program).nodes, values)
        return tracing.status, [lookup(values, x) for x in program.outputs]

    def _checkpoint(self, *operands: object, body: Program) -> Any:
        return jax.checkpoint(lambda status, inputs: self.inner(body, status, inputs))(
            self.status, operands
        )

    def _cond(self, *operands: object, branches: tuple[Program, Program]) -> Any:
        if_false, if_true = (
            lambda p=program: self.inner(p, self.status, operands) for program in branches
        )
        return jax.lax.cond(operands[0], if_true, if_false)

    def _while(self, *operands: Any, test: Program, body: Program, bound: int | None = None) -> Any:
        count = len(operands) - len(body.outputs)

        def tested(status: object, carry: Sequence[object]) -> Any:
            status, [holds] = self.inner(test, status, [*operands[:count], *carry])
            return holds & (status == SUCCESS), status, list(carry)

        def step(state: Any) -> Any:
            return tested(*self.inner(body, state[1], [*operands[:count], *state[2]]))

        return jax.lax.while_loop(
            lambda state: state[0], step, tested(self.status, operands[count:])
        )[1:]

    def _counted(self, count: int, operands: Sequence[object], body: Program) -> Any:
        constants, carry = loops.split(operands, len(operands) - len(body.outputs))

        def step(state: Any, _: None) -> Any:
            index, status, carry = state
            return (index + 1, *self.inner(body, status, [index, *constants, *carry])), None

        start = jnp.zeros((), body.inputs[0].dtype), self.status, carry
        return jax.lax.scan(step, start, None, max(count, 0))[0][1:]

    def _scan(self, *operands: object, body: Program, walk: loops.Walk) -> Any:
        constants, carry, sequences = walk.split(operands)
        if sequences and walk.length and not (carry or walk.reverse):  # the examples of a batch
            statuses, stacks = jax.vmap(lambda *x: self.inner(body, self.status, [*constants, *x]))(
                *sequences
            )
            return statuses[jnp.argmax(statuses != SUCCESS)], stacks

        def step(state: Any, items: Any) -> Any:
            status, outputs = self.inner(body, state[0], [*constants, *state[1], *items])
            return (status, outputs[: walk.carried]), outputs[walk.carried :]

        (status, carry), stacks = jax.lax.scan(
            step, (self.status, carry), sequences, walk.length, walk.reverse
        )
        return status, [*carry, *stacks]


_CONTROL: dict[Any, Any] = {
    branches.checkpoint: Tracing._checkpoint,
    branches.cond: Tracing._cond,
    loops.scan: Tracing._scan,
    loops.while_op: Tracing._while,
}


def lookup(values: dict[Any, Any], x: Any) -> Any:
    if type(x) is Var:
        return values[x]
    if id(x) in values:
        return values[id(x)]
    return jnp.broadcast_to(jnp.asarray(without_repeats(np.asarray(x))), x.shape)
