"""Joins kernels that go over the same elements, and drops the stores that nothing then reads.

Expressions are fused as they are lowered, but only while each has one use. This finds the rest:
a value with several uses, reductions of one array, and the arrays that live only between those.
"""

import collections
import functools
import math
from collections.abc import Sequence
from typing import TypeGuard

from functrans._compile.native.expressions import LOAD
from functrans._compile.native.kernels import (
    LONGEST,
    Kernel,
    arranged,
    common_shape,
    joined,
    split,
    unrolled,
)
from functrans._compile.native.memory import (
    ARENA,
    MOST_LARGE_OPERANDS,
    Buffer,
    Region,
    is_large_scratch,
)
from functrans._compile.native.steps import Fallback, Jump, Label, Routine
from functrans._core.sizes import common_factor, for_any_size

Fusible = Kernel | Routine | Fallback | Jump | Label
Users = collections.Counter[Buffer]  # how many steps touch each

_REACH = 12  # how many steps back to look for a partner
_MOST_REGIONS = 24  # more streams of memory than this evict each other from the cache


class _Entry:
    def __init__(self, step: Kernel | Routine | Fallback) -> None:
        self.step, self.touched, self.written = step, set(step.buffers), set(step.written)

    def commutes_with(self, others: Sequence["_Entry"]) -> bool:
        return all(
            self.written.isdisjoint(x.touched) and x.written.isdisjoint(self.touched)
            for x in others
        )


def _are_apart(a: Region, b: Region) -> bool:
    # Unrolling leaves interleaved regions.
    unit = abs(functools.reduce(common_factor, (*a.layout.strides, *b.layout.strides), 0))
    return not a.may_overlap(b) or (unit > 1 and (a.layout.offset - b.layout.offset) % unit != 0)


@for_any_size
def _writes_in_step(writer: Kernel, other: Kernel) -> bool:
    """Whether the other kernel touches what this one writes only at the index that writes it."""
    if not other.gathered.isdisjoint(writer.written):
        return False
    for effect in writer.effects:
        target = writer.regions[effect.place or 0]
        for region in other.regions:
            if region.buffer is target.buffer:
                in_step = region == target and not effect.reduction
                if not (in_step or _are_apart(region, target)):
                    return False
    return True


@for_any_size
def _in_steps_of(kernel: Kernel, other: Kernel) -> Kernel:
    """If the other does a few elements at each index, as of points in space, then so does this."""
    few, rest = divmod(math.prod(kernel.shape), math.prod(other.shape))
    if rest or few not in (2, 3, 4) or few * len(kernel.code) > LONGEST:
        return kernel
    length, rest = divmod(kernel.shape[-1], few)
    if rest or length < 2:
        return kernel
    return unrolled(split(kernel, (*kernel.shape[:-1], length, few)), len(kernel.shape))


@for_any_size
def _join(first: Kernel, second: Kernel, users: Users) -> Kernel | None:
    first, second = _in_steps_of(first, second), _in_steps_of(second, first)
    shape = common_shape(first.shape, second.shape)
    if shape is None or len(first.code) + len(second.code) > LONGEST:
        return None
    if shape != first.shape and shape != second.shape:
        return None  # its innermost loop could be shorter than either's
    first, second = split(first, shape), split(second, shape)
    streams = [{x for x in k.regions if any(x.layout.strides)} for k in (first, second)]
    shared = {x.buffer for x in streams[0]} & {x.buffer for x in streams[1]}
    # What no other step touches will stay in registers.
    private = {x for x in first.written if x.array == ARENA and users[x] == 1 + (x in shared)}
    private |= {x for x in second.written if x.array == ARENA and users[x] == 1}
    if not shared or sum(x.buffer not in private for x in set.union(*streams)) > _MOST_REGIONS:
        return None
    is_safe = _writes_in_step(first, second) and _writes_in_step(second, first)
    return joined(first, second) if is_safe else None


def is_free(step: Fusible) -> TypeGuard[Kernel]:
    """Whether it is a kernel whose indices can go in any order, and which stops nothing."""
    return isinstance(step, Kernel) and not step.status and not step.scatters


def _moves_down(early: _Entry, between: Sequence[_Entry]) -> bool:
    operands = sum(map(is_large_scratch, early.touched - early.written))
    return early.commutes_with(between) and (operands < MOST_LARGE_OPERANDS or _all_loops(between))


def _moves_up(late: _Entry, between: Sequence[_Entry]) -> bool:
    assert isinstance(late.step, Kernel)
    if late.step.gathered:  # it must stay behind the check of its indices
        return False
    is_light = not any(map(is_large_scratch, late.written))
    return late.commutes_with(between) and (is_light or _all_loops(between))


def _all_loops(entries: Sequence[_Entry]) -> bool:
    """Large arrays are not kept alive for longer while products make more of them."""
    return all(isinstance(entry.step, Kernel) for entry in entries)


def _absorb(entries: list[_Entry], at: int, users: Users) -> int | None:
    """Join a kernel with an earlier one, by moving either to the other. Gives the new position."""
    late = entries[at]
    for position in reversed(range(max(at - _REACH, 0), at)):
        early, between = entries[position], entries[position + 1 : at]
        if early.touched.isdisjoint(late.touched) or not is_free(early.step):
            continue
        assert isinstance(late.step, Kernel)
        sinks = _moves_down(early, between)
        if (sinks or _moves_up(late, between)) and (both := _join(early.step, late.step, users)):
            users.subtract(early.touched & late.touched)
            entries[position : at + 1] = (
                [*between, _Entry(both)] if sinks else [_Entry(both), *between]
            )
            return at - 1 if sinks else position
    return None


def _without_dead_stores(steps: list[Fusible]) -> list[Fusible]:
    read: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Kernel):
            read.update(step.regions[x.payload].buffer for x in step.code if x.text is LOAD)
        elif not isinstance(step, Label):
            read.update([step.unless.buffer] if isinstance(step, Jump) else step.buffers)
    kept = []
    for step in steps:
        if isinstance(step, Kernel) and len(step.effects) > 1:
            pairs = zip(step.effects, step.written, strict=True)
            effects = tuple(x for x, buffer in pairs if buffer in read or buffer.array != ARENA)
            if not effects:
                continue
            step = arranged(joined(step._replace(effects=effects)), in_order=True)
        kept.append(step)
    return kept


def fuse(steps: Sequence[Fusible]) -> list[Fusible]:
    fused: list[Fusible] = []
    entries: list[_Entry] = []
    users = Users(x for s in steps if not isinstance(s, Jump | Label) for x in set(s.buffers))
    for step in steps:
        if isinstance(step, Jump | Label):
            fused += [*(entry.step for entry in entries), step]
            entries = []
            continue
        entries.append(_Entry(step))
        at = len(entries) - 1 if is_free(step) else None
        while at is not None:
            at = _absorb(entries, at, users)
    return _without_dead_stores([*fused, *(entry.step for entry in entries)])
