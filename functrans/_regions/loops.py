"""The ops that run a program repeatedly: ``while`` and ``scan``.

Their operands are constants, then the carry, and for ``scan`` then the sequences. A body takes the
same, with one item of each sequence, and gives the next carry and then the items to stack.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._core.dispatch import Op, decide
from functrans._core.errors import in_example
from functrans._core.spec import (
    Flags,
    Seeds,
    Spec,
    Value,
    Values,
    is_inexact,
    spec_of,
)
from functrans._ir.program import Program
from functrans._ops import shapes
from functrans._ops.memory import part
from functrans._ops.reductions import any_true
from functrans._ops.shapes import move_axis, zeros_like
from functrans._regions.branches import (
    TRUTH,
    alike,
    copies_of,
    may_raise,
    per_example,
    program_of,
    run_where,
)
from functrans._regions.derived import (
    as_batches,
    present,
    run_batched,
    run_dual,
    saves_operands,
    with_gaps,
)
from functrans._regions.divergence import diverges


def split(values: Sequence[object], *counts: int) -> list[list[Any]]:
    """Runs of these lengths, and then the rest."""
    parts, rest = [], list(values)
    for count in counts:
        parts.append(rest[:count])
        rest = rest[count:]
    return [*parts, rest]


def carry_tangents(tangents: Seeds, carry: Values) -> list[Value]:
    """One for each inexact value, since any may come to depend on the others."""
    pairs = zip(tangents, carry, strict=True)
    return [zeros_like(x) if t is None else t for t, x in pairs if is_inexact(x)]


def _batched_outputs(program: Program, size: int, flags: Flags) -> list[bool]:
    """Which outputs are batches, if the flagged inputs are. It traces, and computes nothing."""
    found: list[bool] = []

    def run(*values: Value) -> Values:
        found.extend(run_batched(program, size, flags, values)[1])
        return []

    pairs = zip(program.inputs, flags, strict=True)
    program_of(run, *(Spec((size,) * flag + x.shape, x.dtype) for x, flag in pairs))
    return found


def batched_carry(body: Program, size: int, flags: Flags, carry: range) -> list[bool]:
    """The flags of a body's inputs, once the batch has spread through the carry."""
    flags, before = list(flags), None
    while flags != before:
        before = list(flags)
        for position, is_batch in zip(carry, _batched_outputs(body, size, before), strict=False):
            flags[position] |= is_batch
    return flags


def bounded_by(bound: int | None) -> dict[str, int]:
    """The parameter of a ``while`` that takes at most so many steps, as a ``for`` that breaks."""
    return {} if bound is None else {"bound": bound}


def repeat_while(
    holds: Callable[..., Value],
    step: Callable[..., Values],
    constants: Values,
    carry: Values,
    bound: int | None = None,
    extends: Program | None = None,
) -> Values:
    """``while`` of two functions of ``(constants, carry)``."""
    count, operands = len(constants), (*constants, *carry)
    test = program_of(lambda *values: [holds(*split(values, count))], *operands)
    body = program_of(lambda *values: step(*split(values, count)), *operands)
    body.extends = extends
    return while_op.each(*operands, test=test, body=body, **bounded_by(bound))


def _while_inline(
    *operands: Value, test: Program, body: Program, bound: int | None = None
) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    while decide(test.run(*constants, *carry)[0], "how many steps an interpreter is shown"):
        carry = body.run(*constants, *carry)
    return carry


def _while_batch(
    size: int,
    batched: Flags,
    *operands: Value,
    test: Program,
    body: Program,
    bound: int | None = None,
) -> Values:
    count = len(operands) - len(body.outputs)
    flags = batched_carry(body, size, batched, range(count, len(operands)))
    [diverges] = _batched_outputs(test, size, flags)  # whether examples stop at different steps
    if diverges:
        flags[count:] = [True] * len(body.outputs)

    def active(constants: Values, carry: Values) -> Value:
        return run_batched(test, size, flags, [*constants, *carry])[0][0]

    def step(constants: Values, carry: Values) -> Values:
        values = [*constants, *carry]
        if not diverges:
            return as_batches(*run_batched(body, size, flags, values), size, flags[count:])
        running = active(constants, carry)
        return per_example(running, run_where(body, running, flags, values), carry)

    def holds(constants: Values, carry: Values) -> Value:
        running = active(constants, carry)
        return any_true(running, axes=(0,)) if diverges else running

    start = split(as_batches(operands, batched, size, flags), count)
    return as_batches(repeat_while(holds, step, start[0], start[1], bound), flags[count:], size)


def _while_jvp(
    tangents: Values,
    out: Values,
    *operands: Value,
    test: Program,
    body: Program,
    bound: int | None = None,
) -> Seeds:
    count, inexact = len(operands) - len(out), list(map(is_inexact, out))
    (constants, carry), (flags, given) = split(operands, count), present(tangents[:count])

    def step(constants: Values, carry: Values) -> Values:
        seeds = [*with_gaps(flags, constants[count:]), *with_gaps(inexact, carry[len(out) :])]
        values, pushed = run_dual(body, [*constants[:count], *carry[: len(out)]], seeds)
        return [*values, *pushed]

    found = repeat_while(
        lambda constants, carry: test.run(*constants[:count], *carry[: len(out)])[0],
        step,
        [*constants, *given],
        [*carry, *carry_tangents(tangents[count:], carry)],
        bound,
    )
    return with_gaps(inexact, found[len(out) :])


def _while_accepts(
    *operands: Value, test: Program, body: Program, bound: int | None = None
) -> bool:
    return (
        all(alike(operands, program.inputs) for program in (test, body))
        and alike(test.outputs, [TRUTH])
        and (bound is None or bound >= 0)
        and alike(body.outputs, operands[len(operands) - len(body.outputs) :])
    )


while_op: Op = Op(
    "while",
    lambda *operands, **params: copies_of(_while_inline(*operands, **params)),
    lambda *operands, body, **_: tuple(map(spec_of, body.outputs)),
    batch=_while_batch,
    jvp=_while_jvp,
    saves=saves_operands,
    multiple=True,
    raises=lambda *operands, test, body, **_: may_raise(test, body),
    inline=_while_inline,
    bends=lambda body, **_: body.bends,
    accepts=_while_accepts,
)


class Walk(NamedTuple):
    """How a scan's operands divide, and which way it goes."""

    constants: int
    carried: int
    length: int
    reverse: bool

    def split(self, values: Sequence[object]) -> list[list[Any]]:
        return split(values, self.constants, self.carried)


def repeat_over(
    step: Callable[..., Values], constants: Values, carry: Values, sequences: Values, like: Walk
) -> list[list[Value]]:
    """``scan`` of a function of ``(constants, carry, items)``: the last carry, and the stacks."""
    walk = like._replace(constants=len(constants), carried=len(carry))
    items = [Spec(x.shape[1:], x.dtype) for x in sequences]
    body = program_of(lambda *values: step(*walk.split(values)), *constants, *carry, *items)
    return split(scan.each(*constants, *carry, *sequences, body=body, walk=walk), len(carry))


def _scan_infer(*operands: Value, body: Program, walk: Walk) -> tuple[Spec, ...]:
    carry, items = split(body.outputs, walk.carried)
    return (*map(spec_of, carry), *(Spec((walk.length, *y.shape), y.dtype) for y in items))


def _scan_kernel(*operands: Value, body: Program, walk: Walk) -> Values:
    constants, carry, sequences = walk.split(operands)
    stacks = [np.empty((walk.length, *y.shape), y.dtype) for y in body.outputs[walk.carried :]]
    for index in range(walk.length)[:: -1 if walk.reverse else 1]:
        try:
            outputs = body.run(*constants, *carry, *(x[index] for x in sequences))
        except Exception as error:
            if not walk.carried:
                in_example(error, index)
            raise
        carry, items = split(outputs, walk.carried)
        for stack, item in zip(stacks, items, strict=True):
            stack[index] = item
    return (*copies_of(carry), *stacks)


def scan_inline(*operands: Value, body: Program, walk: Walk) -> Values:
    constants, carry, sequences = walk.split(operands)
    if not walk.length:
        empty = _scan_infer(body=body, walk=walk)[walk.carried :]
        return [*carry, *map(zeros_like, empty)]
    rows: list[Values] = [()] * walk.length
    for index in range(walk.length)[:: -1 if walk.reverse else 1]:
        items = [part(x, 0, index) for x in sequences]
        carry, rows[index] = split(body.run(*constants, *carry, *items), walk.carried)
    return [*carry, *(shapes.stack(*column, axis=0) for column in zip(*rows, strict=True))]


def for_each_example(
    function: Callable[..., Values], size: int, flags: Flags, values: Values
) -> Values:
    """The stacked results of a function, on each row of the flagged values and on all
    the others.
    """

    def step(shared: Values, _: Values, rows: Values) -> Values:
        supplies = iter(shared), iter(rows)
        return function(*(next(supplies[flag]) for flag in flags))

    shared, batches = (
        [x for x, f in zip(values, flags, strict=True) if f == is_batch]
        for is_batch in (False, True)
    )
    return repeat_over(step, shared, [], batches, Walk(0, 0, size, False))[1]


def _scan_batch(size: int, batched: Flags, *operands: Value, body: Program, walk: Walk) -> Values:
    if not walk.carried and diverges(
        body, [*batched[: walk.constants], *[True] * (len(batched) - walk.constants)]
    ):
        return for_each_example(
            functools.partial(scan.each, body=body, walk=walk), size, batched, operands
        )
    carried = range(walk.constants, walk.constants + walk.carried)
    flags = batched_carry(body, size, batched, carried)
    constants, carry, sequences = walk.split(as_batches(operands, batched, size, flags))
    _, carry_flags, sequence_flags = walk.split(flags)
    sequences = [
        move_axis(x, 0, 1) if f else x for x, f in zip(sequences, sequence_flags, strict=True)
    ]
    wanted = carry_flags + [True] * (len(body.outputs) - walk.carried)

    def step(constants: Values, carry: Values, items: Values) -> Values:
        return as_batches(
            *run_batched(body, size, flags, [*constants, *carry, *items]), size, wanted
        )

    carry, stacks = repeat_over(step, constants, carry, sequences, walk)
    return [*as_batches(carry, carry_flags, size), *(move_axis(y, 1, 0) for y in stacks)]


def _scan_jvp(tangents: Values, out: Values, *operands: Value, body: Program, walk: Walk) -> Seeds:
    groups, seeds = walk.split(operands), walk.split(tangents)
    seeds[1] = with_gaps(list(map(is_inexact, groups[1])), carry_tangents(seeds[1], groups[1]))
    flags, given = zip(*map(present, seeds), strict=True)

    def step(*extended: Values) -> Values:
        halves = [split(values, len(group)) for values, group in zip(extended, groups, strict=True)]
        values = [x for primals, _ in halves for x in primals]
        seeds = [t for (_, rest), f in zip(halves, flags, strict=True) for t in with_gaps(f, rest)]
        found, pushed = run_dual(body, values, seeds)
        return [*found[: walk.carried], *pushed]

    constants, carry, sequences = ([*a, *b] for a, b in zip(groups, given, strict=True))
    carry, stacks = repeat_over(step, constants, carry, sequences, walk)
    return with_gaps(list(map(is_inexact, out)), [*carry[walk.carried :], *stacks])


def _scan_accepts(*operands: Value, body: Program, walk: Walk) -> bool:
    constants, carry, sequences = walk.split(operands)
    items = [Spec(x.shape[1:], x.dtype) for x in sequences]
    return (
        (len(constants), len(carry)) == (walk.constants, walk.carried)
        and walk.length >= 0
        and all(x.shape[:1] == (walk.length,) for x in sequences)
        and alike(body.inputs, [*constants, *carry, *items])
        and alike(body.outputs[: walk.carried], carry)
    )


scan: Op = Op(
    "scan",
    _scan_kernel,
    _scan_infer,
    batch=_scan_batch,
    jvp=_scan_jvp,
    saves=saves_operands,
    multiple=True,
    raises=lambda *operands, body, walk: may_raise(body),
    inline=scan_inline,
    bends=lambda body, walk: body.bends,
    accepts=_scan_accepts,
)
