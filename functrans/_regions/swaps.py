"""Unrolls a loop that swaps its buffers, until each is back in its place and needs no copy.

    for _ in range(steps):
        new[1:-1] = (u[2:] + u[:-2]) / 2
        u, new = new, u

Python only renames the two arrays, but a carry has one place. Each is back in it after two steps.
"""

import functools
import math

from functrans._core.spec import Value, Values, as_index
from functrans._ir.passes import spliced
from functrans._ir.program import Node, Program
from functrans._ops.ufuncs import floor_divide, maximum
from functrans._regions.branches import program_of
from functrans._regions.counted import loop, repeat
from functrans._regions.flow_of_data import first_carry, updates
from functrans._regions.loops import split

_LEAST_SIZE = 4096  # elements, below which a copy costs less than the longer code does
_MOST_NODES = 400  # in all the steps that are written out


def _period(body: Program) -> int:
    """After how many steps every large array that passes through it is back in its place."""
    first, period = first_carry(body), 1
    sources = {k: j - first for k, j in updates(body).items()}
    for k in (k for k in sources if math.prod(body.outputs[k].shape) >= _LEAST_SIZE):
        source, steps = sources[k], 1
        while source != k and source in sources:
            source, steps = sources[source], steps + 1
        period = math.lcm(period, steps if source == k else 1)
    return period


def _size(program: Program) -> int:
    return sum(1 + sum(map(_size, node.programs.values())) for node in program.nodes)


def _unrolled(
    period: int, count: Value, *operands: Value, body: Program, bound: int | None
) -> Values:
    constants, carry = split(operands, len(operands) - len(body.outputs))
    rounds = floor_divide(maximum(count, as_index(0)), as_index(period))

    def one_round(index: Value, constants: Values, carry: Values) -> Values:
        for step in range(period):
            carry = body.run(index * period + step, *constants, *carry)
        return carry

    def left_over(index: Value, constants: Values, carry: Values) -> Values:
        return body.run(constants[0] + index, *constants[1:], *carry)

    most = repeat(rounds, bound and bound // period, one_round, constants, carry)
    done = rounds * period
    return repeat(count - done, period - 1, left_over, [done, *constants], most)


def with_swaps_unrolled(program: Program) -> Program:
    def expansion(node: Node) -> Program | None:
        if node.op is not loop or (period := _period(body := node.params["body"])) == 1:
            return None
        if (period + 1) * _size(body) > _MOST_NODES:
            return None
        return program_of(functools.partial(_unrolled, period, **node.params), *node.operands)

    return spliced(program, expansion)
