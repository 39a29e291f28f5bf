"""The ops that run a program repeatedly: ``while`` and ``scan``.

Their operands are constants, then the carry, and for ``scan`` then the sequences. A body takes the
same, with one item of each sequence, and gives the next carry and then the items to stack.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Spec, Value, filled, is_inexact, spec_of
from functrans._graph.branches import fresh, may_raise, per_example, program_of, run_where
from functrans._graph.derived import (
    Flags,
    Values,
    as_batches,
    present,
    run_backward,
    run_batched,
    run_dual,
    saves_operands,
    spread,
)
from functrans._graph.program import Program
from functrans._ops.memory import put, take
from functrans._ops.reductions import any_true
from functrans._ops.shapes import copy, move_axis, zeros_like


def _split(values: Values, *counts: int) -> list[list[Any]]:
    """Runs of these lengths, and then the rest."""
    parts, rest = [], list(values)
    for count in counts:
        parts.append(rest[:count])
        rest = rest[count:]
    return [*parts, rest]


def _carry_tangents(tangents: Values, carry: Values) -> list[Value]:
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


def _batched_carry(body: Program, size: int, flags: Flags, carry: range) -> list[bool]:
    """The flags of a body's inputs, once the batch has spread through the carry."""
    flags, before = list(flags), None
    while flags != before:
        before = list(flags)
        for position, is_batch in zip(carry, _batched_outputs(body, size, before), strict=False):
            flags[position] |= is_batch
    return flags


def repeat_while(
    holds: Callable[..., Value], step: Callable[..., Values], constants: Values, carry: Values
) -> Values:
    """``while`` of two functions of ``(constants, carry)``."""
    count, operands = len(constants), (*constants, *carry)
    test = program_of(lambda *values: [holds(*_split(values, count))], *operands)
    body = program_of(lambda *values: step(*_split(values, count)), *operands)
    return while_op(*operands, test=test, body=body)  # type: ignore[no-any-return]


def _while_kernel(*operands: Value, test: Program, body: Program) -> Values:
    constants, carry = _split(operands, len(operands) - len(body.outputs))
    while test.run(*constants, *carry)[0]:
        carry = body.run(*constants, *carry)
    return fresh(carry)


def _while_batch(
    size: int, batched: Flags, *operands: Value, test: Program, body: Program
) -> Values:
    count = len(operands) - len(body.outputs)
    flags = _batched_carry(body, size, batched, range(count, len(operands)))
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

    start = _split(as_batches(operands, batched, size, flags), count)
    return as_batches(repeat_while(holds, step, *start), flags[count:], size)


def _while_jvp(
    tangents: Values, out: Values, *operands: Value, test: Program, body: Program
) -> Values:
    count, inexact = len(operands) - len(out), list(map(is_inexact, out))
    (constants, carry), (flags, given) = _split(operands, count), present(tangents[:count])

    def step(constants: Values, carry: Values) -> Values:
        seeds = [*spread(flags, constants[count:]), *spread(inexact, carry[len(out) :])]
        values, pushed = run_dual(body, [*constants[:count], *carry[: len(out)]], seeds)
        return [*values, *pushed]

    found = repeat_while(
        lambda constants, carry: test.run(*constants[:count], *carry[: len(out)])[0],
        step,
        [*constants, *given],
        [*carry, *_carry_tangents(tangents[count:], carry)],
    )
    return spread(inexact, found[len(out) :])


def _while_vjp(*args: Any, **params: Any) -> NoReturn:
    raise UnsupportedError(
        "a while_loop in a graph cannot be differentiated in reverse mode, "
        "because the number of steps to keep is not known.",
        "Use forward mode, a scan or fori_loop of fixed length, or leave out jit and make_fx.",
    )


while_op: Op = Op(
    "while",
    _while_kernel,
    lambda *operands, test, body: tuple(map(spec_of, body.outputs)),
    batch=_while_batch,
    jvp=_while_jvp,
    vjp=_while_vjp,
    multiple=True,
    raises=lambda *operands, test, body: may_raise(test, body),
)


class Walk(NamedTuple):
    """How a scan's operands divide, and which way it goes."""

    constants: int
    carried: int
    length: int
    reverse: bool

    def split(self, values: Values) -> list[list[Any]]:
        return _split(values, self.constants, self.carried)


def repeat_over(
    step: Callable[..., Values], constants: Values, carry: Values, sequences: Values, like: Walk
) -> list[list[Value]]:
    """``scan`` of a function of ``(constants, carry, items)``: the last carry, and the stacks."""
    walk = like._replace(constants=len(constants), carried=len(carry))
    items = [Spec(x.shape[1:], x.dtype) for x in sequences]
    body = program_of(lambda *values: step(*walk.split(values)), *constants, *carry, *items)
    return _split(scan(*constants, *carry, *sequences, body=body, walk=walk), len(carry))


def _scan_infer(*operands: Value, body: Program, walk: Walk) -> tuple[Spec, ...]:
    carry, items = _split(body.outputs, walk.carried)
    return (*map(spec_of, carry), *(Spec((walk.length, *y.shape), y.dtype) for y in items))


def _scan_kernel(*operands: Value, body: Program, walk: Walk) -> Values:
    constants, carry, sequences = walk.split(operands)
    stacks = [np.empty((walk.length, *y.shape), y.dtype) for y in body.outputs[walk.carried :]]
    for index in range(walk.length)[:: -1 if walk.reverse else 1]:
        carry, items = _split(
            body.run(*constants, *carry, *(x[index] for x in sequences)), walk.carried
        )
        for stack, item in zip(stacks, items, strict=True):
            stack[index] = item
    return (*fresh(carry), *stacks)


def scan_as_while(*operands: Value, body: Program, walk: Walk) -> Values:
    """The same as ``scan``, for a backend that has only the one kind of loop."""
    constants, carry, sequences = walk.split(operands)
    stacks = [filled(y.shape, y.dtype) for y in _scan_infer(body=body, walk=walk)[walk.carried :]]

    def step(fixed: Values, state: Values) -> Values:
        constants, sequences = _split(fixed, walk.constants)
        [count], carry, stacks = _split(state, 1, walk.carried)
        index = walk.length - 1 - count if walk.reverse else count
        items = [take(x, index, key=(), axes=(0,)) for x in sequences]
        carry, items = _split(body.run(*constants, *carry, *items), walk.carried)
        pairs = zip(stacks, items, strict=True)
        return [count + 1, *carry, *(put(copy(x), y, index, key=(), axes=(0,)) for x, y in pairs)]

    start = [np.intp(0), *carry, *stacks]
    return repeat_while(
        lambda _, state: state[0] < walk.length, step, [*constants, *sequences], start
    )[1:]


def _scan_batch(size: int, batched: Flags, *operands: Value, body: Program, walk: Walk) -> Values:
    carried = range(walk.constants, walk.constants + walk.carried)
    flags = _batched_carry(body, size, batched, carried)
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


def _scan_jvp(tangents: Values, out: Values, *operands: Value, body: Program, walk: Walk) -> Values:
    groups, seeds = walk.split(operands), walk.split(tangents)
    seeds[1] = spread(list(map(is_inexact, groups[1])), _carry_tangents(seeds[1], groups[1]))
    flags, given = zip(*map(present, seeds), strict=True)

    def step(*extended: Values) -> Values:
        halves = [
            _split(values, len(group)) for values, group in zip(extended, groups, strict=True)
        ]
        values = [x for primals, _ in halves for x in primals]
        seeds = [t for (_, rest), f in zip(halves, flags, strict=True) for t in spread(f, rest)]
        found, pushed = run_dual(body, values, seeds)
        return [*found[: walk.carried], *pushed]

    constants, carry, sequences = ([*a, *b] for a, b in zip(groups, given, strict=True))
    carry, stacks = repeat_over(step, constants, carry, sequences, walk)
    return spread(list(map(is_inexact, out)), [*carry[walk.carried :], *stacks])


def _scan_vjp(
    cotangents: Values, wanted: Flags, out: Values, *operands: Value, body: Program, walk: Walk
) -> Values:
    """Keep the carry of every step, then walk back, recomputing one step at a time."""
    constants, carry, sequences = walk.split(operands)
    want_constants, _, want_items = walk.split(wanted)
    inexact = list(map(is_inexact, carry))
    item_flags, item_seeds = present(cotangents[walk.carried :])

    def keep(constants: Values, carry: Values, items: Values) -> Values:
        return [*body.run(*constants, *carry, *items)[: walk.carried], *carry]

    def step(constants: Values, state: Values, items: Values) -> Values:
        totals, seeds = _split(state, sum(want_constants))
        primals, stack_seeds = _split(items, len(carry) + len(sequences))
        seeds = [*spread(inexact, seeds), *spread(item_flags, stack_seeds)]
        flags = [*want_constants, *inexact, *want_items]
        found = run_backward(body, [*constants, *primals], flags, seeds)
        return [*(a + b for a, b in zip(totals, found, strict=False)), *found[len(totals) :]]

    history = repeat_over(keep, constants, carry, sequences, walk)[1]
    totals = [zeros_like(x) for x, want in zip(constants, want_constants, strict=True) if want]
    start = [*totals, *_carry_tangents(cotangents[: walk.carried], carry)]
    back = walk._replace(reverse=not walk.reverse)
    state, stacks = repeat_over(step, constants, start, [*history, *sequences, *item_seeds], back)
    return spread([*want_constants, *inexact, *want_items], [*state, *stacks])


scan: Op = Op(
    "scan",
    _scan_kernel,
    _scan_infer,
    batch=_scan_batch,
    jvp=_scan_jvp,
    vjp=_scan_vjp,
    saves=saves_operands,
    multiple=True,
    raises=lambda *operands, body, walk: may_raise(body),
)
