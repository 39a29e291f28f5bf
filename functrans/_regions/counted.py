"""``loop``, the op that runs a program a given number of times.

Its operands are that number, then constants, then the carry. The body takes the same, with the
index in place of the number, and gives the next carry. ``bound`` is the most that the number can
be, if that is known: it sizes the logs of reverse mode.
"""

import functools
from collections.abc import Callable

import numpy as np

from functrans._core.dispatch import Op, decide
from functrans._core.spec import Flags, Seeds, Spec, Value, Values, as_index, is_inexact, spec_of
from functrans._ir.passes import spliced
from functrans._ir.program import Node, Program
from functrans._ops.memory import put, take
from functrans._ops.shapes import copy
from functrans._ops.windows import blank
from functrans._regions import loops
from functrans._regions.branches import alike, copies_of, may_raise, program_of
from functrans._regions.derived import (
    as_batches,
    present,
    run_batched,
    run_dual,
    saves_operands,
    with_gaps,
)
from functrans._regions.loops import Walk, batched_carry, carry_tangents, repeat_while, split

INDEX = Spec((), np.dtype(np.intp))
Step = Callable[[Value, Values, Values], Values]  # of the index, the constants and the carry


def repeat(
    count: Value,
    bound: int | None,
    step: Step,
    constants: Values,
    carry: Values,
    extends: Program | None = None,
) -> Values:
    body = program_of(
        lambda index, *values: step(index, *split(values, len(constants))),
        INDEX,
        *constants,
        *carry,
    )
    body.extends = extends
    return loop.each(count, *constants, *carry, body=body, bound=bound)


def _inline(count: Value, *operands: Value, body: Program, bound: int | None) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    for index in range(int(decide(count, "how many steps an interpreter is shown"))):
        carry = body.run(as_index(index), *constants, *carry)
    return carry


def _as_while(count: Value, *operands: Value, body: Program, bound: int | None) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    return repeat_while(
        lambda fixed, state: state[0] < fixed[0],
        lambda fixed, state: [state[0] + 1, *body.run(state[0], *fixed[1:], *state[1:])],
        [count, *constants],
        [as_index(0), *carry],
    )[1:]


def _batch(size: int, batched: Flags, *operands: Value, body: Program, bound: int | None) -> Values:
    if batched[0]:
        program = program_of(lambda *x: _as_while(*x, body=body, bound=bound), *body.inputs)
        return as_batches(*run_batched(program, size, batched, operands), size)
    first = len(operands) - len(body.outputs)
    flags = batched_carry(body, size, batched, range(first, len(operands)))
    [count], constants, carry = split(as_batches(operands, batched, size, flags), 1, first - 1)

    def step(index: Value, constants: Values, carry: Values) -> Values:
        outputs = run_batched(body, size, flags, [index, *constants, *carry])
        return as_batches(*outputs, size, flags[first:])

    return as_batches(repeat(count, bound, step, constants, carry), flags[first:], size)


def _jvp(tangents: Seeds, out: Values, *operands: Value, body: Program, bound: int | None) -> Seeds:
    fixed, inexact = len(operands) - len(out) - 1, list(map(is_inexact, out))
    [count], constants, carry = split(operands, 1, fixed)
    flags, given = present(tangents[1 : 1 + fixed])

    def step(index: Value, constants: Values, carry: Values) -> Values:
        seeds = [None, *with_gaps(flags, constants[fixed:]), *with_gaps(inexact, carry[len(out) :])]
        values, pushed = run_dual(body, [index, *constants[:fixed], *carry[: len(out)]], seeds)
        return [*values, *pushed]

    start = [*carry, *carry_tangents(tangents[1 + fixed :], carry)]
    return with_gaps(inexact, repeat(count, bound, step, [*constants, *given], start)[len(out) :])


def _accepts(*operands: Value, body: Program, bound: int | None) -> bool:
    return (
        alike(operands[:1], [INDEX])
        and alike(operands, body.inputs)
        and len(body.outputs) < len(operands)
        and alike(body.outputs, operands[len(operands) - len(body.outputs) :])
        and (bound is None or bound >= 0)
    )


loop: Op = Op(
    "loop",
    lambda *operands, **params: copies_of(_inline(*operands, **params)),
    lambda *operands, body, **_: tuple(map(spec_of, body.outputs)),
    batch=_batch,
    jvp=_jvp,  # and `adjoints` gives it, `while` and `scan` their vjp
    saves=saves_operands,
    multiple=True,
    raises=lambda *operands, body, **_: may_raise(body),
    inline=_inline,
    parts=_as_while,
    bends=lambda body, **_: body.bends,
    accepts=_accepts,
)


def scan_as_loop(*operands: Value, body: Program, walk: Walk) -> Values:
    """The same as ``scan``. Its sequences are constants that it reads, and its stacks carries."""
    constants, carry, sequences = walk.split(operands)
    if not walk.length:
        return loops.scan_inline(*operands, body=body, walk=walk)
    anchor = next(iter(operands), as_index(0))
    stacks = [
        blank(anchor, shape=(walk.length, *y.shape), dtype=y.dtype)
        for y in body.outputs[walk.carried :]
    ]

    def step(count: Value, fixed: Values, state: Values) -> Values:
        (constants, sequences), (carry, stacks) = (
            split(fixed, walk.constants),
            split(state, walk.carried),
        )
        index = walk.length - 1 - count if walk.reverse else count
        items = [item_at(x, index) for x in sequences]
        carry, items = split(body.run(*constants, *carry, *items), walk.carried)
        return [*carry, *(with_item(x, index, y) for x, y in zip(stacks, items, strict=True))]

    return repeat(
        as_index(walk.length), walk.length, step, [*constants, *sequences], [*carry, *stacks]
    )


def with_loops_for_scans(program: Program, marks_examples: bool = True) -> Program:
    """The steps of one that is marked are independent. Only a compiler or a kernel may see that."""

    def expansion(node: Node) -> Program | None:
        if node.op is not loops.scan:
            return None
        found = program_of(functools.partial(scan_as_loop, **node.params), *node.operands)
        walk = node.params["walk"]
        if marks_examples and walk.length and not (walk.carried or walk.reverse):
            found.nodes[:] = [
                x._replace(params={**x.params, "examples": True}) if x.op is loop else x
                for x in found.nodes
            ]
        return found

    return spliced(program, expansion)


def item_at(stack: Value, index: Value) -> Value:
    return take(stack, index, key=(), axes=(0,))


def with_item(stack: Value, index: Value, item: Value) -> Value:
    """The copy costs nothing once it is compiled, since the old stack is not used again."""
    return put(copy(stack), item, index, key=(), axes=(0,))
