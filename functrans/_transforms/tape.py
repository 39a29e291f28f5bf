"""Reverse mode's interpreter. It records ops on a flat tape, and runs their VJPs backwards.

The tape holds only the values that a rule has declared that it reads. Cotangents carry the same
ownership bit as cells, so that the backward pass of a slice costs O(slice) too.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import NO_PARAMS, RESULT, Aliasing, Op, Tensor
from functrans._core.source import user_line
from functrans._core.spec import DType, Shape, Value, filled
from functrans._ops.memory import Sparse, add_at
from functrans._ops.reductions import unbroadcast
from functrans._ops.shapes import copy
from functrans._ops.ufuncs import add
from functrans._transforms.derivatives import DerivativeLevel

_FRESH, _CONSUME = Aliasing.FRESH, Aliasing.CONSUME  # an enum's attributes are slow to look up
_blank = object.__new__
_WORTH_REUSING = 1024  # elements


class Slot:
    """Where a cotangent accumulates. It also stands in for a value that was not saved."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


class GradTensor(Tensor):
    """A value whose uses are recorded for reverse mode."""

    __slots__ = ("slot",)

    def __init__(self, level: "GradLevel", value: Value) -> None:
        self.level, self.value = level, value
        self.slot = slot = _blank(Slot)  # a call of its __init__ would cost a tenth of an op
        self.shape = slot.shape = value.shape
        self.dtype = slot.dtype = value.dtype

    def __repr__(self) -> str:
        return f"GradTensor(level={self.level.number}, {self.value!r})"


# An entry of the tape is one flat tuple, which leaves the garbage collector least to visit:
#   op, params, wanted, line, the result's Slot, the result, each operand's Slot, each operand
# A value that the rule does not read is replaced by a Slot. The line is noted in debug mode.
Entry = tuple[Any, ...]


class GradLevel(DerivativeLevel):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tape: list[Entry] = []

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        values, sources, flags = [], [], []
        for x in operands:
            is_ours = type(x) is GradTensor and x.level is self
            values.append(x.value if is_ours else x)
            sources.append(x.slot if is_ours else None)
            flags.append(is_ours)
        out = op.apply(values, params)
        if op.vjp is None:
            return out
        if op.multiple:
            wrapped, target = self._wrap_each(out)
        elif out.dtype.kind in "fc":
            wrapped = GradTensor(self, out)
            target = wrapped.slot
        else:
            return out
        wanted = tuple(flags)
        if op.prepare is not None:
            params = op.prepare(wanted, out, *values, **params)
        wanted, unread, reads_result = _plan(op, wanted)
        for position in unread:
            values[position] = sources[position] or _stand_in(values[position])
        kept, line = out if reads_result else target, None
        if hooks.watchers and (checker := hooks.checker.get()):
            line = user_line()
            checker.keep(_saved_values(op, kept, values))
        self.tape.append((op, params, wanted, line, target, kept, *sources, *values))
        return wrapped

    def _wrap_each(self, results: Sequence[Value]) -> tuple[Any, Any]:
        wrapped = tuple(GradTensor(self, x) if x.dtype.kind in "fc" else x for x in results)
        return wrapped, tuple(self.slot_of(x) or Slot(x.shape, x.dtype) for x in wrapped)

    def slot_of(self, value: Value) -> Slot | None:
        return value.slot if self.owns(value) else None

    def backward(
        self,
        seeds: Iterable[tuple[Value, Value]],
        variables: Sequence[GradTensor],
        last: bool = False,
    ) -> list[Value]:
        """The variables' cotangents, given those of outputs. The ``last`` pass frees the tape."""
        cotangents = _Cotangents()
        checker = hooks.checker.get() if hooks.watchers else None
        with np.errstate(all="ignore"):  # a discarded branch may have infinite partials
            for output, seed in seeds:
                if seed is not None and self.owns(output):
                    cotangents.add(output.slot, seed)
            cotangents.propagate(self._drain() if last else reversed(self.tape), checker)
        found = cotangents.values
        return [found[x.slot] if x.slot in found else filled(x.shape, x.dtype) for x in variables]

    def _drain(self) -> Iterator[Entry]:
        while self.tape:
            yield self.tape.pop()


@functools.lru_cache(maxsize=1024)
def _plan(op: Op, wanted: tuple[bool, ...]) -> tuple[tuple[bool, ...], list[int], bool]:
    """A shared copy of ``wanted``, the operands that go unread, and whether the result is read."""
    saved = op.saves(wanted)
    return wanted, [n for n in range(len(wanted)) if n not in saved], RESULT in saved


def _stand_in(value: Value) -> Value:
    return value if isinstance(value, np.generic) else Slot(value.shape, value.dtype)


def _saved_values(op: Op, out: Any, operands: Sequence[Value]) -> list[Value]:
    return [x for x in (*operands, *(out if op.multiple else [out])) if type(x) is not Slot]


def _checked_vjp(checker: hooks.Checker, entry: Entry, cotangent: Value) -> Any:
    op, params, wanted, line, _, out = entry[:6]
    saved = _saved_values(op, out, operands := entry[6 + len(wanted) :])

    def apply() -> Any:
        checker.reuse(op, saved)
        return op.vjp(cotangent, wanted, out, *operands, **params)

    return checker.rule(op, line, apply, [*saved, cotangent])


class _Cotangents:
    def __init__(self) -> None:
        self.values: dict[Slot, Value] = {}
        self.owned: set[Slot] = set()

    def propagate(self, entries: Iterable[Entry], checker: hooks.Checker | None) -> None:
        values, owned = self.values, self.owned
        for entry in entries:
            op, wanted, target = entry[0], entry[2], entry[4]
            heir = None  # the source that takes over ownership of the cotangent's memory
            if op.multiple:
                cotangent: Any = tuple([values.pop(slot, None) for slot in target])
                if all(part is None for part in cotangent):
                    continue
            elif target not in values:
                continue
            else:
                if op.aliasing is not _FRESH:
                    if op.aliasing is _CONSUME and wanted[0]:
                        self.own(target)
                    heir = entry[6] if target in owned else None
                cotangent = values.pop(target)
            if checker:
                parts = _checked_vjp(checker, entry, cotangent)
            else:
                parts = op.vjp(cotangent, wanted, entry[5], *entry[6 + len(wanted) :], **entry[1])
            position = 6
            for part in parts:
                source, position = entry[position], position + 1
                if part is None or source is None:
                    pass
                elif heir or source in values or type(part) is Sparse or part.shape != source.shape:
                    self.add(source, part, source is heir)
                else:
                    values[source] = part
                heir = None
            cotangent = parts = part = None  # or they would outlive the next rule's work

    def own(self, slot: Slot) -> Value:
        if slot not in self.owned:
            known = slot in self.values
            self.values[slot] = (
                copy(self.values[slot]) if known else np.zeros(slot.shape, slot.dtype)
            )
            self.owned.add(slot)
        return self.values[slot]

    def add(self, slot: Slot, part: Value, owned: bool = False) -> None:
        if type(part) is Sparse:
            self.values[slot] = add_at.apply(
                (self.own(slot), part.value, *part.indices), part.place
            )
            return
        if part.shape != slot.shape:
            part, owned = unbroadcast(part, slot.shape), False
        earlier = self.values.get(slot)
        if earlier is None:
            self.values[slot] = part
        elif type(part) is np.ndarray is type(earlier) and part.size > _WORTH_REUSING:
            # A sum of plain arrays is new memory. A wrapper's could hold an operand's tangent.
            is_ours, owned = slot in self.owned, True
            self.values[slot] = add_at(earlier, part, key=()) if is_ours else earlier + part
        else:
            is_wrapped = isinstance(earlier, Tensor)  # whose operator would only cost more frames
            total = add.apply((earlier, part), NO_PARAMS) if is_wrapped else earlier + part
            self.values[slot], owned = total, False
            self.owned.discard(slot)
        if owned:
            self.owned.add(slot)
