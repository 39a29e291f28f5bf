"""The ops that hold programs and run one of them once: ``cond`` and ``checkpoint``."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np

from functrans._core.dispatch import Op, Tensor, decide
from functrans._core.spec import (
    Flags,
    Shaped,
    Spec,
    Value,
    Values,
    filled,
    spec_of,
)
from functrans._ir.passes import without_dead_code
from functrans._ir.program import Node, Program
from functrans._ops.memory import take
from functrans._ops.pointwise import where
from functrans._ops.reductions import any_true, argmax
from functrans._ops.shapes import reshape
from functrans._regions.derived import as_batches, rules_of_call, run_batched
from functrans._regions.divergence import can_run_both
from functrans._transforms.proxy import trace_program

TRUTH = Spec((), bool)


def program_of(function: Callable[..., Values], *likes: object) -> Program:
    return without_dead_code(trace_program(function, *likes))


def parts_of(node: Node) -> Program:
    """What a node does, in simpler ops."""
    parts = node.op.parts
    assert parts is not None

    def run(*operands: Value) -> Values:
        found = parts(*operands, **node.params)
        return cast(Values, found if node.op.multiple else [found])

    return program_of(run, *node.operands)


def copies_of(values: Values) -> tuple[Value, ...]:
    """A program's outputs as a kernel's results, which may not be its operands."""
    return tuple(map(np.array, values))


def output_specs(program: Program) -> tuple[Spec, ...]:
    return tuple(map(spec_of, program.outputs))


def alike(these: Sequence[Shaped], those: Sequence[Shaped]) -> bool:
    return list(map(spec_of, these)) == list(map(spec_of, those))


def may_raise(*programs: Program) -> bool:
    return any(node.raises for program in programs for node in program.nodes)


def _checkpoint_again(key: Hashable, function: Any, operands: Values, body: Program) -> Values:
    return checkpoint.each(*operands, body=program_of(functools.partial(function, body), *operands))


# No pass looks inside it, so none can merge the recomputation with the forward pass.
checkpoint: Op = Op(
    "checkpoint",
    lambda *operands, body: copies_of(body.run(*operands)),
    lambda *operands, body: output_specs(body),
    raises=lambda *operands, body: may_raise(body),
    inline=lambda *operands, body: body.run(*operands),
    bends=lambda body: body.bends,
    accepts=lambda *operands, body: alike(operands, body.inputs),
    **rules_of_call(_checkpoint_again),
)


def choose(holds: Value, if_true: Any, if_false: Any, operands: Values) -> Values:
    """``cond`` of two functions of values, each of which also gets the predicate first."""
    branches = tuple(program_of(function, holds, *operands) for function in (if_false, if_true))
    return cond.each(holds, *operands, branches=branches)


def _cond_again(
    key: Hashable, function: Callable[..., object], operands: Values, branches: tuple[Program, ...]
) -> Values:
    if_false, if_true = (functools.partial(function, branch) for branch in branches)
    return choose(operands[0], if_true, if_false, operands[1:])


def run_where(program: Program, active: Value, flags: Flags, values: Values) -> list[Value]:
    """Run a batch in which some example is active. The others repeat that one's work.

    So the program meets no value that it would not have met in a loop, and can neither raise on
    one nor poison a derivative.
    """
    size = active.shape[0]
    rows = where(active, np.arange(size), argmax(active, axis=0))
    pairs = zip(values, flags, strict=True)
    safe = [take(x, rows, key=(), axes=(0,)) if flag else x for x, flag in pairs]
    return as_batches(*run_batched(program, size, flags, safe), size)


def per_example(holds: Value, if_true: Values, if_false: Values) -> list[Value]:
    return [
        where(reshape(holds, holds.shape + (1,) * (a.ndim - 1)), a, b)
        for a, b in zip(if_true, if_false, strict=True)
    ]


def _cond_batch(
    size: int, batched: Flags, *operands: Value, branches: tuple[Program, ...]
) -> Values:
    if not batched[0]:
        return _COND_RULES["batch"](size, batched, *operands, branches=branches)  # type: ignore[no-any-return]

    def taken(branch: Program, active: Value) -> Values:
        if can_run_both(branches) and isinstance(active, Tensor):  # which gives no warnings
            return as_batches(*run_batched(branch, size, batched, operands), size)
        return choose(
            any_true(active, axes=(0,)),
            lambda _, active, *values: run_where(branch, active, batched, values),
            lambda *values: [filled((size, *x.shape), x.dtype) for x in branch.outputs],
            (active, *operands),
        )

    holds = operands[0]
    return per_example(holds, taken(branches[1], holds), taken(branches[0], ~holds))


def _cond_accepts(*operands: Value, branches: Sequence[Program]) -> bool:
    if_false, if_true = branches
    return (
        alike(operands[:1], [TRUTH])
        and all(alike(operands, branch.inputs) for branch in branches)
        and alike(if_false.outputs, if_true.outputs)
    )


def _cond_inline(*operands: Value, branches: tuple[Program, ...]) -> Values:
    holds = decide(operands[0], "which branch of cond an interpreter is shown")
    return branches[bool(holds)].run(*operands)


_COND_RULES: dict[str, Any] = rules_of_call(_cond_again)
_PER_EXAMPLE: dict[str, Any] = {"batch": _cond_batch}

# Both branches take every operand, the predicate included.
cond: Op = Op(
    "cond",
    lambda *operands, branches: copies_of(branches[bool(operands[0])].run(*operands)),
    lambda *operands, branches: output_specs(branches[0]),
    raises=lambda *operands, branches: may_raise(*branches),
    inline=_cond_inline,
    bends=lambda branches: any(branch.bends for branch in branches),
    accepts=_cond_accepts,
    **_COND_RULES | _PER_EXAMPLE,
)
