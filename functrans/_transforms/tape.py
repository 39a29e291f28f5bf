"""Reverse mode's interpreter. It records ops on a flat tape, and runs their VJPs backwards.

The tape holds only the values that a rule has declared that it reads. Cotangents carry the same
ownership bit as cells, so that the backward pass of a slice costs O(slice) too.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import RESULT, Aliasing, Op, Tensor
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import DType, Shape, Value, filled
from functrans._ops.memory import Sparse, add_at
from functrans._ops.reductions import unbroadcast
from functrans._ops.shapes import copy
from functrans._transforms.derivatives import DerivativeLevel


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
        self.shape, self.dtype = value.shape, value.dtype
        self.slot = Slot(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"GradTensor(level={self.level.number}, {self.value!r})"


class Entry(NamedTuple):
    op: Op
    params: dict[str, Any]
    wanted: tuple[bool, ...]
    sources: list[Slot | None]
    operands: list[Any]
    out: Any
    target: Any  # the result's Slot, or a tuple of them
    line: SourceLine | None  # in debug mode, where the user called it


class GradLevel(DerivativeLevel):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tape: list[Entry] = []

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        values = list(operands)
        sources: list[Slot | None] = [None] * len(values)
        for position, x in enumerate(operands):
            if type(x) is GradTensor and x.level is self:
                values[position], sources[position] = x.value, x.slot
        out = op(*values, **params)
        if op.vjp is None:
            return out
        if op.multiple:
            wrapped: Any = tuple(GradTensor(self, x) if x.dtype.kind in "fc" else x for x in out)
            target: Any = tuple(self.slot_of(x) or Slot(x.shape, x.dtype) for x in wrapped)
        elif out.dtype.kind in "fc":
            wrapped = GradTensor(self, out)
            target = wrapped.slot
        else:
            return out
        wanted = tuple([source is not None for source in sources])
        if op.prepare is not None:
            params = op.prepare(wanted, out, *values, **params)
        saved = op.saves(wanted)
        for position, x in enumerate(values):
            if position not in saved:
                values[position] = sources[position] or Slot(x.shape, x.dtype)
        checker = hooks.checker.get() if hooks.watchers else None
        kept, line = out if RESULT in saved else target, user_line() if checker else None
        self.tape.append(Entry(op, params, wanted, sources, values, kept, target, line))
        if checker:
            checker.keep(_saved_values(self.tape[-1]))
        return wrapped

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
            for entry in self._drain() if last else reversed(self.tape):
                cotangents.propagate(entry, checker)
        found = cotangents.values
        return [found[x.slot] if x.slot in found else filled(x.shape, x.dtype) for x in variables]

    def _drain(self) -> Iterator[Entry]:
        while self.tape:
            yield self.tape.pop()


def _saved_values(entry: Entry) -> list[Value]:
    results = entry.out if entry.op.multiple else [entry.out]
    return [x for x in (*entry.operands, *results) if type(x) is not Slot]


def _checked_vjp(checker: hooks.Checker, entry: Entry, cotangent: Value) -> Any:
    op, saved = entry.op, _saved_values(entry)

    def apply() -> Any:
        assert op.vjp is not None
        checker.reuse(op, saved)
        return op.vjp(cotangent, entry.wanted, entry.out, *entry.operands, **entry.params)

    return checker.rule(op, entry.line, apply, [*saved, cotangent])


class _Cotangents:
    def __init__(self) -> None:
        self.values: dict[Slot, Value] = {}
        self.owned: set[Slot] = set()

    def propagate(self, entry: Entry, checker: hooks.Checker | None) -> None:
        op, params, wanted, sources, operands, out, target, _ = entry
        heir = None  # the source that takes over ownership of the cotangent's memory
        if op.multiple:
            cotangent = tuple(self.values.pop(slot, None) for slot in target)
            if all(part is None for part in cotangent):
                return
        elif target not in self.values:
            return
        else:
            if op.aliasing is Aliasing.CONSUME and wanted[0]:
                self.own(target)
            if op.aliasing is not Aliasing.FRESH and target in self.owned:
                heir = sources[0]
            cotangent = self.values.pop(target)
        assert op.vjp is not None
        if checker:
            parts = _checked_vjp(checker, entry, cotangent)
        else:
            parts = op.vjp(cotangent, wanted, out, *operands, **params)
        for source, part in zip(sources, parts, strict=False):
            if source is not None and part is not None:
                self.add(source, part, source is heir)
            heir = None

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
            self.values[slot] = add_at(self.own(slot), part.value, *part.indices, **part.place)
            return
        if part.shape != slot.shape:
            part, owned = unbroadcast(part, slot.shape), False
        if slot in self.values:
            self.values[slot] = self.values[slot] + part
            self.owned.discard(slot)
        else:
            self.values[slot] = part
            if owned:
                self.owned.add(slot)
