"""Reverse mode's interpreter. It records ops on a flat tape, and runs their VJPs backwards.

The tape holds only the values that a rule has declared that it reads. Cotangents carry the same
ownership bit as cells, so that the backward pass of a slice costs O(slice) too.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import NO_PARAMS, RESULT, Aliasing, Op, Params, Tensor
from functrans._core.sizes import for_any_size, typical
from functrans._core.source import (
    TRACKING,
    attribute_to,
    attribution_restored,
    backward_of,
    user_line,
)
from functrans._core.spec import (
    Flags,
    Results,
    Seeds,
    Shaped,
    Value,
    Values,
    filled,
)
from functrans._ir.program import Var
from functrans._ops.memory import Sparse, add_at, put
from functrans._ops.pointwise import broadcast_shapes, convert
from functrans._ops.reductions import unbroadcast
from functrans._ops.shapes import copy
from functrans._ops.sizes import own_zeros
from functrans._ops.ufuncs import add
from functrans._transforms.derivatives import DerivativeLevel, Rules, Run

_FRESH, _CONSUME = Aliasing.FRESH, Aliasing.CONSUME  # an enum's attributes are slow to look up
_blank = object.__new__
_WORTH_REUSING = 1024  # elements


class GradTensor(Tensor):
    """A value whose uses are recorded for reverse mode.

    Its ``variable`` names it on the tape. Cotangents accumulate there, and a rule that has not
    asked to save the value gets the variable instead.
    """

    __slots__ = ("variable",)

    def __init__(self, level: "GradLevel", value: Value) -> None:
        self.level, self.value = level, value
        self.variable = variable = _blank(Var)  # a call of its __init__ would cost a tenth of an op
        self.shape = variable.shape = value.shape
        self.dtype = variable.dtype = value.dtype

    def __repr__(self) -> str:
        return f"GradTensor(level={self.level.number}, {self.value!r})"


# An entry of the tape is one flat tuple, which leaves the garbage collector least to visit:
#   op, params, wanted, line, the result's Var, the result, each operand's Var, each operand
# A value that the rule does not read is replaced by a Var. The line is noted when tracking.
Entry = tuple[Any, ...]


class GradLevel(DerivativeLevel[GradTensor]):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tape: list[Entry] = []
        self._watched: set[Var] = set()  # results whose ops ask which of their elements were used

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if (
            op in self.watched
            and (heard := self.watch.hear(self, op, operands, params)) is not None
        ):
            return tuple(heard)
        values: list[Any] = []  # some become stand-ins, once the op has run
        sources: list[Var | None] = []
        flags = []
        for x in operands:
            if type(x) is GradTensor and x.level is self:
                values.append(x.value)
                sources.append(x.variable)
                flags.append(True)
            else:
                values.append(x)
                sources.append(None)
                flags.append(False)
        out = op.apply(values, params)
        if op.vjp is None:
            return out
        wrapped: Results
        target: Var | tuple[Var, ...]
        if op.multiple:
            wrapped, target = self._wrap_each(cast(Values, out), op.asks_usage)
        elif out.dtype.kind in "fc":
            wrapped = GradTensor(self, out)
            target = wrapped.variable
        else:
            return out
        wanted = tuple(flags)
        if op.prepare is not None:
            params = op.prepare(wanted, out, *values, **params)
        wanted, unread, reads_result = _plan(op, wanted)
        for position in unread:
            values[position] = sources[position] or _stand_in(values[position])
        kept, line = out if reads_result else target, user_line() if TRACKING else None
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.keep(_saved_values(op, kept, values))
        self.tape.append((op, params, wanted, line, target, kept, *sources, *values))
        return wrapped

    def _wrap_each(
        self, results: Sequence[Value], watched: bool
    ) -> tuple[tuple[Value, ...], tuple[Var, ...]]:
        wrapped = tuple(GradTensor(self, x) if x.dtype.kind in "fc" else x for x in results)
        if watched:
            self._watched.update(x.variable for x in wrapped if self.owns(x))
        return wrapped, tuple(self.variable_of(x) or Var(x.shape, x.dtype) for x in wrapped)

    def expects_reverse_mode(self) -> bool:
        return True

    def variable_of(self, value: Value) -> Var | None:
        return value.variable if self.owns(value) else None

    def backward(
        self,
        seeds: Iterable[tuple[Value | None, Value | None]],
        variables: Sequence[GradTensor],
        last: bool = False,
    ) -> list[Value]:
        """The variables' cotangents, given those of outputs. The ``last`` pass frees the tape."""
        cotangents = Cotangents(self._watched)
        checker = hooks.checker.get() if hooks.watchers else None
        with Rules(), attribution_restored():
            for output, seed in seeds:
                if seed is not None and self.owns(output):
                    cotangents.add(output.variable, seed)
            cotangents.propagate(self._drain() if last else reversed(self.tape), checker)
        found = cotangents.values
        return [
            found[x.variable] if x.variable in found else filled(x.shape, x.dtype)
            for x in variables
        ]

    def _drain(self) -> Iterator[Entry]:
        while self.tape:
            yield self.tape.pop()


def pull_back(run: Run, values: Values, wanted: Flags, cotangents: Seeds) -> list[Value]:
    """The cotangents of the wanted inputs."""
    with GradLevel("vjp") as level:
        inputs = [GradTensor(level, x) if w else x for x, w in zip(values, wanted, strict=True)]
        outputs = run(*inputs)
    seeds = zip(outputs, cotangents, strict=True)
    return level.backward(seeds, [x for x in inputs if level.owns(x)], last=True)


@functools.lru_cache(maxsize=1024)
def _plan(op: Op, wanted: tuple[bool, ...]) -> tuple[tuple[bool, ...], list[int], bool]:
    """A shared copy of ``wanted``, the operands that go unread, and whether the result is read."""
    saved = op.saves(wanted)
    return wanted, [n for n in range(len(wanted)) if n not in saved], RESULT in saved


def _stand_in(value: Shaped) -> Shaped:
    return value if isinstance(value, np.generic) else Var(value.shape, value.dtype)


def _saved_values(op: Op, out: Any, operands: Sequence[Value]) -> list[Value]:
    return [x for x in (*operands, *(out if op.multiple else [out])) if type(x) is not Var]


def _checked_vjp(checker: hooks.Checker, entry: Entry, cotangent: Value) -> Any:
    op, params, wanted, line, _, out = entry[:6]
    saved = _saved_values(op, out, operands := entry[6 + len(wanted) :])

    def apply() -> Any:
        checker.reuse(op, saved)
        return op.vjp(cotangent, wanted, out, *operands, **params)

    return checker.rule(op, backward_of(line), apply, [*saved, cotangent])


@for_any_size
def _repeats_would_drift(variable: Var, part: Sparse) -> bool:
    """Whether many picks may add up in one element of low precision, as in a table lookup.

    An array far larger than what was picked is left out, since widening it would not be O(slice).
    """
    bits = np.finfo(variable.dtype).bits
    picks = math.prod(broadcast_shapes(part.indices))
    is_comparable = typical(math.prod(variable.shape)) <= 64 * typical(math.prod(part.value.shape))
    return bits < 64 and picks > (128 if bits == 32 else 8) and is_comparable


def _summed_in_double(variable: Var, part: Sparse) -> Value:
    wide = np.promote_types(variable.dtype, np.float64)
    operands = own_zeros(variable.shape, wide), convert(part.value, wide), *part.indices
    return convert(add_at.apply(operands, part.place), variable.dtype)


class Cotangents:
    def __init__(self, watched: set[Var]) -> None:
        self._watched = watched
        self.values: dict[Var, Value] = {}
        self.owned: set[Var] = set()
        self.used: dict[Var, Value] = {}  # masks, for watched results that only indexing has read

    @for_any_size
    def propagate(self, entries: Iterable[Entry], checker: hooks.Checker | None) -> None:
        values, owned = self.values, self.owned
        for entry in entries:
            if entry[3]:
                attribute_to(backward_of(entry[3]))
            op, wanted, target = entry[0], entry[2], entry[4]
            heir = None  # the source that takes over ownership of the cotangent's memory
            if op.multiple:
                cotangent: Any = tuple([values.pop(variable, None) for variable in target])
                if all(part is None for part in cotangent):
                    continue
                if op.asks_usage:
                    used = [
                        self.used.pop(variable, np.bool_(part is not None))
                        for variable, part in zip(target, cotangent, strict=True)
                    ]
                    entry = (op, entry[1] | {"used": used}, *entry[2:])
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

    def own(self, variable: Var) -> Value:
        if variable not in self.owned:
            known = variable in self.values
            self.values[variable] = (
                copy(self.values[variable]) if known else own_zeros(variable.shape, variable.dtype)
            )
            self.owned.add(variable)
        return self.values[variable]

    def _note_use(self, variable: Var, part: Value | Sparse) -> None:
        mask = (
            self.used.pop(variable, None)
            if variable in self.values
            else own_zeros(variable.shape, np.dtype(bool))
        )
        if mask is not None and type(part) is Sparse and part.adder is None:
            self.used[variable] = put(mask, np.array(True), *part.indices, **part.place)

    @for_any_size
    def add(self, variable: Var, part: Value | Sparse, owned: bool = False) -> None:
        if variable in self._watched:
            self._note_use(variable, part)
        if type(part) is Sparse:
            if part.adder or not (part.indices and _repeats_would_drift(variable, part)):
                operands = self.own(variable), part.value, *part.indices
                self.values[variable] = (part.adder or add_at).apply(operands, part.place)
                return
            part = _summed_in_double(variable, part)
        if part.shape != variable.shape:
            part, owned = unbroadcast(part, variable.shape), False
        earlier = self.values.get(variable)
        if earlier is None:
            self.values[variable] = part
        elif type(part) is np.ndarray is type(earlier) and part.size > _WORTH_REUSING:
            # A sum of plain arrays is new memory. A wrapper's could hold an operand's tangent.
            is_ours, owned = variable in self.owned, True
            self.values[variable] = add_at(earlier, part, key=()) if is_ours else earlier + part
        else:
            is_wrapped = isinstance(earlier, Tensor)  # whose operator would only cost more frames
            total = add.apply((earlier, part), NO_PARAMS) if is_wrapped else earlier + part
            self.values[variable], owned = total, False
            self.owned.discard(variable)
        if owned:
            self.owned.add(variable)
