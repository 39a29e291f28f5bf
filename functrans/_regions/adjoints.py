"""Reverse mode through loops and the branches in them, built on ``reversal``.

A loop's log has one row for each step. If that would exceed the memory budget, or the number of
steps has no bound, the loop is reversed a segment at a time, each from a checkpoint.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from functrans._core.dispatch import Tensor
from functrans._core.spec import (
    Flags,
    Seeds,
    Shaped,
    Spec,
    Value,
    Values,
    as_index,
    filled,
    spec_of,
)
from functrans._ir.program import Node, Program, Var
from functrans._ops.pointwise import convert
from functrans._ops.reductions import unbroadcast
from functrans._ops.ufuncs import floor_divide, maximum, minimum
from functrans._ops.windows import blank
from functrans._regions.branches import choose, cond, program_of
from functrans._regions.counted import (
    INDEX,
    item_at,
    loop,
    repeat,
    scan_as_loop,
    with_item,
    with_loops_for_scans,
)
from functrans._regions.derived import present, with_gaps
from functrans._regions.flow_of_data import (
    Positions,
    first_carry,
    seeded_in_loop,
    updates,
    updates_of,
    varying_in_loop,
)
from functrans._regions.loops import Walk, repeat_over, repeat_while, scan, split, while_op
from functrans._regions.reversal import (
    SMALL,
    Backward,
    ByInput,
    Halves,
    Reversal,
    as_one_op,
    bytes_of,
)
from functrans._transforms.tape import pull_back

DEFAULT_BUDGET = 2**28
memory_budget = ContextVar("functrans memory budget", default=DEFAULT_BUDGET)  # in bytes
# Where the number of steps has no bound, a log or the checkpoints get the more of these.
_ROWS_ON_A_GUESS, _BYTES_ON_A_GUESS = 1024, 2**19
Item = TypeVar("Item")
_NONE: Positions = frozenset()


@contextlib.contextmanager
def within_budget(size: int) -> Iterator[None]:
    token = memory_budget.set(size)
    try:
        yield
    finally:
        memory_budget.reset(token)


def _reversible(program: Program) -> Program:
    """The program with ``loop`` for each ``scan``, or as one op if it cannot be taken apart."""
    if any(node.op.prepare or node.op.asks_usage for node in program.nodes):
        return as_one_op(program)
    return with_loops_for_scans(program, marks_examples=False)


def _blanks(anchor: Value, specs: list[Spec] | Values, *rows: int) -> list[Value]:
    return [blank(anchor, shape=(*rows, *x.shape), dtype=x.dtype) for x in specs]


def _or_zeros(found: ByInput, positions: list[int], likes: Sequence[Shaped]) -> list[Value]:
    return [found[j] if j in found else filled(likes[j].shape, likes[j].dtype) for j in positions]


class LoopHalves:
    """The reversal of a ``loop`` of at most ``rows`` steps."""

    def __init__(
        self, body: Program, varying: Positions, seeded: Positions, demanded: Positions
    ) -> None:
        self._first, self._original = (first := first_carry(body)), body
        self._body = body = _reversible(body)
        varying = varying_in_loop(body, varying)
        self._seeded, self.pulled = seeded_in_loop(body, varying, seeded)
        self.summed = frozenset(j for j in self.pulled if j < first)
        chains = {j: k for k, j in updates(body).items() if j == first + k}
        chains = {
            j: k
            for j, k in chains.items()
            if j in demanded or math.prod(body.inputs[j].shape) > SMALL
        }
        self.can_restore = demanded <= chains.keys()
        demanded &= chains.keys()
        self._step = Reversal(
            body, varying, self._seeded, frozenset(range(first)), chains, demanded, reverser
        )
        self.reads, self.restored = self._step.reads | {0}, self._step.restored
        self.row_bytes, self.rows = bytes_of(self._step.logs), 0

    @property
    def logs(self) -> list[Spec]:
        return [Spec((self.rows, *x.shape), x.dtype) for x in self._step.logs]

    def logged_step(self, index: Value, constants: Values, state: Values) -> Values:
        """Its state is the carry, and then the logs."""
        carry, logs = split(state, len(self._body.outputs))
        outputs, rows = self._step.forward([index, *constants, *carry])
        return [*outputs, *map(with_item, logs, [index] * len(rows), rows)]

    def forward(self, inputs: Values) -> tuple[Values, Values]:
        [count], constants, carry = split(inputs, 1, self._first - 1)
        start = [*carry, *_blanks(_anchor(inputs), self.logs)]
        found = repeat(count, self.rows or None, self.logged_step, constants, start, self._original)
        return found[: len(carry)], found[len(carry) :]

    def backward(self, given: Backward) -> tuple[ByInput, ByInput]:
        first, likes = self._first, self._body.inputs
        reads, restored, pulled = sorted(self.reads), sorted(self.restored), sorted(self.pulled)
        seeds = {first + k: x for k, x in enumerate(given.seeds) if x is not None}

        def step(done: Value, constants: Values, state: Values) -> Values:
            stable, arrays = (
                dict(zip(reads, constants, strict=False)),
                dict(zip(restored, state, strict=False)),
            )
            stable[0] = index = stable[0] - 1 - done
            logs = [item_at(log, index) for log in constants[len(reads) :]]
            known = dict(zip(pulled, state[len(restored) :], strict=True))
            seeds = [known.get(j) for j in range(first, len(likes))]
            totals = {j: known[j] for j in self.summed}
            found, arrays = self._step.backward(Backward(stable, arrays, logs, seeds, totals))
            return [*(arrays[j] for j in restored), *_or_zeros(found, pulled, likes)]

        constants = [*(given.stable[j] for j in reads), *given.logs]
        start = [
            *(given.finals[j] for j in restored),
            *_or_zeros(given.totals | seeds, pulled, likes),
        ]
        arrays, found = split(
            repeat(given.stable[0], self.rows or None, step, constants, start), len(restored)
        )
        return dict(zip(pulled, found, strict=True)), dict(zip(restored, arrays, strict=True))

    def both(self, inputs: Values, seeds: Seeds, totals: ByInput) -> ByInput:
        outputs, logs = self.forward(inputs) if self.logs or self.restored else ([], [])
        finals = {j: outputs[k] for j, k in self.restored.items()}
        return self.backward(
            Backward({j: inputs[j] for j in self.reads}, finals, logs, seeds, totals)
        )[0]


def _with_index(body: Program) -> Program:
    """The body of a ``while``, as that of a ``loop``."""
    return Program([Var(INDEX.shape, INDEX.dtype), *body.inputs], body.nodes, body.outputs)


def _moved(values: Mapping[int, Item], distance: int) -> dict[int, Item]:
    return {j + distance: x for j, x in values.items()}


class WhileHalves:
    """The reversal of a ``while``. It logs how many steps it took, and goes back as a ``loop``."""

    def __init__(self, node: Node, counted: LoopHalves) -> None:
        self._test, self._bound, self._loop = node.params["test"], node.params.get("bound"), counted
        self._first = first_carry(node.params["body"])
        self.reads, self.restored = (
            {j - 1 for j in counted.reads if j},
            _moved(counted.restored, -1),
        )
        self.pulled, self.summed = (
            frozenset(j - 1 for j in x) for x in (counted.pulled, counted.summed)
        )
        self.logs = [*counted.logs, INDEX]

    def forward(self, inputs: Values) -> tuple[Values, Values]:
        constants, carry = split(inputs, self._first)
        count, *found = repeat_while(
            lambda fixed, state: self._test.run(*fixed, *state[1 : 1 + len(carry)])[0],
            lambda fixed, state: [
                state[0] + 1,
                *self._loop.logged_step(state[0], fixed, state[1:]),
            ],
            constants,
            [as_index(0), *carry, *_blanks(_anchor(inputs), self._loop.logs)],
            self._bound,
        )
        return found[: len(carry)], [*found[len(carry) :], count]

    def backward(self, given: Backward) -> tuple[ByInput, ByInput]:
        stable, finals, totals = (_moved(x, 1) for x in (given.stable, given.finals, given.totals))
        own = Backward(stable | {0: given.logs[-1]}, finals, given.logs[:-1], given.seeds, totals)
        found, arrays = self._loop.backward(own)
        return _moved(found, -1), _moved(arrays, -1)


def _anchor(values: Values) -> Value:
    """One that belongs to the innermost trace. An integer is best, since it has no derivative."""
    traced = [x for x in values if isinstance(x, Tensor)]
    return min(traced, key=lambda x: (x.dtype.kind != "i", math.prod(x.shape)), default=values[0])


class CondHalves:
    """The reversal of a ``cond``. It logs for both branches, and leaves the other's log blank."""

    def __init__(
        self, node: Node, varying: Positions, seeded: Positions, demanded: Positions
    ) -> None:
        branches = list(map(_reversible, node.params["branches"]))
        self._likes, self._results = branches[0].inputs, len(node.results)
        chains = {j: k for k, j in updates_of(node._replace(params={"branches": branches})).items()}
        stable = frozenset(range(len(node.operands))) - chains.keys()
        self.can_restore, demanded = demanded <= chains.keys(), demanded & chains.keys()
        while True:
            self._halves = [
                Reversal(x, varying, seeded, stable, chains, demanded, reverser) for x in branches
            ]
            self.restored = self._halves[0].restored | self._halves[1].restored
            if self.restored.keys() <= demanded:
                break
            demanded |= self.restored.keys()
        if_false, if_true = self._halves
        self.reads, self.pulled = (
            if_false.reads | if_true.reads | {0},
            if_false.pulled | if_true.pulled,
        )
        self.summed, self.logs = self.pulled & stable, if_false.logs + if_true.logs

    def forward(self, inputs: Values) -> tuple[Values, Values]:
        def branch(taken: int, *inputs: Value) -> Values:
            outputs, logs = self._halves[taken].forward(inputs)
            others = _blanks(inputs[0], self._halves[1 - taken].logs)
            return [*outputs, *(others + list(logs) if taken else list(logs) + others)]

        found = choose(
            inputs[0], functools.partial(branch, 1), functools.partial(branch, 0), inputs[1:]
        )
        return found[: self._results], found[self._results :]

    def backward(self, given: Backward) -> tuple[ByInput, ByInput]:
        reads, restored, pulled = sorted(self.reads), sorted(self.restored), sorted(self.pulled)
        summed, flags = sorted(given.totals), [x is not None for x in given.seeds]

        def branch(taken: int, *values: Value) -> Values:
            counts = len(reads), len(restored), len(summed), *(len(x.logs) for x in self._halves)
            stable, finals, totals, *logs, seeds = split(values, *counts)
            named = [
                dict(zip(*x, strict=True))
                for x in ((reads, stable), (restored, finals), (summed, totals))
            ]
            own = Backward(named[0], named[1], logs[taken], with_gaps(flags, seeds), named[2])
            found, arrays = self._halves[taken].backward(own)
            return [*(arrays[j] for j in restored), *_or_zeros(found, pulled, self._likes)]

        values = [*(given.stable[j] for j in reads), *(given.finals[j] for j in restored)]
        values += [
            *(given.totals[j] for j in summed),
            *given.logs,
            *(x for x in given.seeds if x is not None),
        ]
        outputs = choose(
            values[0], functools.partial(branch, 1), functools.partial(branch, 0), values[1:]
        )
        arrays, found = split(outputs, len(restored))
        return dict(zip(pulled, found, strict=True)), dict(zip(restored, arrays, strict=True))


def reverser(
    node: Node, varying: Positions, seeded: Positions, demanded: Positions
) -> Halves | None:
    """None for a node that is to be run again from its operands, by its own rule."""
    if node.op is cond:
        branches = CondHalves(node, varying, seeded, demanded)
        return branches if branches.can_restore else None
    if node.op is loop:
        halves = LoopHalves(node.params["body"], varying, seeded, demanded)
    elif node.op is while_op:
        varying, demanded = (frozenset(j + 1 for j in x) for x in (varying, demanded))
        halves = LoopHalves(_with_index(node.params["body"]), varying, seeded, demanded)
    else:
        return None
    bound = node.params.get("bound")
    halves.rows = 0 if bound is None else max(bound, 1)
    fits = bound is not None and 8 * bound * halves.row_bytes <= memory_budget.get()
    if not halves.can_restore or (halves.row_bytes and not fits):
        return None
    return halves if node.op is loop else WhileHalves(node, halves)


def _segments(bound: int | None, row_bytes: int, carry_bytes: int) -> tuple[int, int]:
    """How many steps a segment has, and how many checkpoints there is room for."""
    half = memory_budget.get() // 2
    rows, checkpoints = max(half // row_bytes, 1), max(half // max(carry_bytes, 1), 1)
    if bound is None:
        most = [
            max(_ROWS_ON_A_GUESS, _BYTES_ON_A_GUESS // max(n, 1)) for n in (row_bytes, carry_bytes)
        ]
        return min(rows, most[0]), min(checkpoints, most[1])
    rows = min(rows, math.isqrt(bound * carry_bytes // row_bytes) + 1)  # the least memory in all
    return rows, min(checkpoints, -(-bound // rows))


def _in_segments(
    operands: Values, body: Program, bound: int | None, varying: Positions, seeds: Seeds
) -> ByInput:
    first = first_carry(body)
    [count], constants, carry = split(operands, 1, first - 1)
    shifted = program_of(
        lambda index, start, *values: body.run(start + index, *values), INDEX, *body.inputs
    )
    seeded = frozenset(k for k, x in enumerate(seeds) if x is not None)
    halves = LoopHalves(shifted, frozenset(j + 1 for j in varying), seeded, _NONE)
    rows, room = _segments(bound, max(halves.row_bytes, 1), bytes_of(carry))
    halves.rows, pulled = rows, sorted(halves.pulled)

    def pieces(total: Value, size: Value) -> Value:
        return floor_divide(total + size - 1, size)

    def advance(start: Value, stop: Value, constants: Values, carry: Values) -> Values:
        return loop.each(stop - start, start, *constants, *carry, body=shifted, bound=None)

    def keep(index: Value, fixed: Values, state: Values) -> Values:
        (spacing, *constants), (carry, kept) = fixed, split(state, len(body.outputs))
        start = maximum(index - 1, as_index(0)) * spacing
        carry = list(advance(start, index * spacing, constants, carry))
        return [*carry, *map(with_item, kept, [index] * len(kept), carry)]

    def go_back(done: Value, fixed: Values, state: Values) -> Values:
        (count, spacing), constants, kept = split(fixed, 2, first - 1)
        start = (pieces(count, as_index(rows)) - 1 - done) * rows
        nearest = floor_divide(start, spacing)
        carry = advance(nearest * spacing, start, constants, [item_at(x, nearest) for x in kept])
        known = dict(zip(pulled, state, strict=True))
        inputs = [minimum(count - start, as_index(rows)), start, *constants, *carry]
        seeds = [known.get(j) for j in range(first + 1, len(inputs))]
        found = halves.both(inputs, seeds, {j: known[j] for j in halves.summed})
        return [found[j] for j in pulled]

    count = maximum(count, as_index(0))
    segments = pieces(count, as_index(rows))
    spacing = maximum(pieces(segments, as_index(room)), as_index(1)) * rows  # between checkpoints
    start = [*carry, *_blanks(_anchor(operands), list(map(spec_of, carry)), room)]
    kept = repeat(pieces(count, spacing), room, keep, [spacing, *constants], start)[len(carry) :]
    given = {first + 1 + k: x for k, x in enumerate(seeds) if x is not None}
    most = None if bound is None else -(-bound // rows)
    found = repeat(
        segments,
        most,
        go_back,
        [count, spacing, *constants, *kept],
        _or_zeros(given, pulled, shifted.inputs),
    )
    return {j - 1: x for j, x in zip(pulled, found, strict=True)}


def _loop_vjp(
    cotangents: Seeds,
    wanted: Flags,
    out: Values,
    *operands: Value,
    body: Program,
    bound: int | None,
) -> Seeds:
    varying = frozenset(j for j, flag in enumerate(wanted) if flag)
    seeded = frozenset(k for k, x in enumerate(cotangents) if x is not None)
    halves = LoopHalves(body, varying, seeded, _NONE)
    if halves.row_bytes and (bound is None or bound * halves.row_bytes > memory_budget.get()):
        found = _in_segments(operands, body, bound, varying, cotangents)
    else:
        halves.rows = 0 if bound is None else max(bound, 1)
        found = halves.both(operands, cotangents, {})
    return [found.get(j) if flag else None for j, flag in enumerate(wanted)]


def _while_vjp(
    cotangents: Seeds,
    wanted: Flags,
    out: Values,
    *operands: Value,
    test: Program,
    body: Program,
    bound: int | None = None,
) -> Seeds:
    """Once its steps have been counted, it is a ``loop``."""
    constants, carry = split(operands, first_carry(body))
    *_, count = repeat_while(
        lambda constants, state: test.run(*constants, *state[:-1])[0],
        lambda constants, state: [*body.run(*constants, *state[:-1]), state[-1] + 1],
        constants,
        [*carry, as_index(0)],
        bound,
        body,
    )
    counted = _with_index(body)
    return _loop_vjp(
        cotangents, [False, *wanted], out, count, *operands, body=counted, bound=bound
    )[1:]


def _examples_vjp(
    cotangents: Seeds, wanted: Flags, operands: Values, body: Program, walk: Walk
) -> Seeds:
    """Each example is pulled back by itself, so nothing is kept from one to the next.

    What they give to the shared operands is summed afterwards if it is small. Otherwise it is added
    up on the way, at the price of the threads.
    """
    (flags, given), (constants, sequences) = present(cotangents), split(operands, walk.constants)
    shared = [x for x, flag in zip(constants, wanted, strict=False) if flag]
    start = (
        []
        if sum(math.prod(x.shape) for x in shared) <= SMALL
        else [filled(x.shape, np.result_type(x.dtype, float)) for x in shared]
    )

    def step(constants: Values, totals: Values, items: Values) -> Values:
        rows, seeds = split(items, len(sequences))
        found = pull_back(body.run, [*constants, *rows], wanted, with_gaps(flags, seeds))
        return [
            *(x + convert(y, x.dtype) for x, y in zip(totals, found, strict=False)),
            *found[len(totals) :],
        ]

    totals, stacks = repeat_over(step, constants, start, [*sequences, *given], walk)
    if not start:
        terms, stacks = split(stacks, len(shared))
        totals = [unbroadcast(x, x.shape[1:]) for x in terms]
    return with_gaps(
        wanted, [*(convert(x, y.dtype) for x, y in zip(totals, shared, strict=True)), *stacks]
    )


def _scan_vjp(
    cotangents: Seeds, wanted: Flags, out: Values, *operands: Value, body: Program, walk: Walk
) -> Seeds:
    if not walk.length:
        return [*[None] * walk.constants, *cotangents[: walk.carried]]
    if not walk.carried:
        return _examples_vjp(cotangents, wanted, operands, body, walk)
    program = program_of(functools.partial(scan_as_loop, body=body, walk=walk), *operands)
    node, given = program.nodes[-1], dict(zip(program.inputs, range(len(operands)), strict=True))
    places = [given.get(x) if type(x) is Var else None for x in node.operands]
    values = [
        x
        if type(x) is not Var
        else blank(_anchor(operands), shape=x.shape, dtype=x.dtype)
        if j is None
        else operands[j]
        for x, j in zip(node.operands, places, strict=True)
    ]
    found = _loop_vjp(
        cotangents, [j is not None and wanted[j] for j in places], out, *values, **node.params
    )
    by_operand = dict(zip(places, found, strict=True))
    return [by_operand.get(j) for j in range(len(operands))]


loop.vjp, while_op.vjp, scan.vjp = _loop_vjp, _while_vjp, _scan_vjp
