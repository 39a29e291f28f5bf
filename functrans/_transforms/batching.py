"""``vmap``'s interpreter. A batch always lies along the first axis of what is wrapped."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import numpy as np

from functrans._array.cell import Cell
from functrans._core import hooks
from functrans._core.dispatch import Draw, Level, Op, Params, Tensor, decide, example, in_body
from functrans._core.errors import (
    ArgumentError,
    RandomnessError,
    SharedWriteError,
    ValueDependenceError,
    in_example,
    not_staged,
)
from functrans._core.sizes import for_any_size
from functrans._core.spec import (
    Flags,
    NDArray,
    Results,
    Value,
    Values,
    filled,
)
from functrans._ops.memory import part, take
from functrans._ops.pointwise import equal
from functrans._ops.reductions import all_true
from functrans._ops.shapes import concatenate, with_batch


class Divergence(ValueDependenceError):
    """The examples disagree on something that Python needs to know."""


class BatchedTensor(Tensor):
    """A batch of values that passes for one of them."""

    __slots__ = ()
    level: "BatchLevel"

    def __init__(self, level: "BatchLevel", value: Value) -> None:
        self.level, self.value = level, value
        self.shape, self.dtype = value.shape[1:], value.dtype

    def decide(self, purpose: str) -> Value:
        """The value on which all examples agree."""
        if self.value.shape[0]:
            first = take(self.value, key=(0,))
            are_equal = equal(self.value, first)
            if decide(all_true(are_equal, axes=tuple(range(are_equal.ndim))), purpose):
                return first
        self.level.diverge(f"{purpose} differs between the examples")
        raise Divergence(
            f"{purpose} depends on a value that differs between the examples of {self.level.name}.",
            "Use np.where or a mask assignment, which keep one shape for every example, "
            "or leave that argument unmapped.",
        )

    def shown(self) -> Value | None:
        if not (self.level.alive and self.level.can_loop):
            return None
        with in_body(self.level.body):
            return self.decide("some text")

    def can_be_decided(self) -> bool:
        return False

    def example(self) -> NDArray | None:
        batch = example(self.value)
        return None if batch is None or not len(batch) else batch[0]

    def __repr__(self) -> str:
        return f"BatchedTensor(level={self.level.number}, {self.value!r})"


class BatchLevel(Level[BatchedTensor]):
    """With ``repeats`` unset, it stands for one call of the function, as in ``jacfwd``."""

    def __init__(
        self,
        name: str,
        size: int,
        repeats: bool = True,
        randomness: str = "error",
        draws: list[Value] | None = None,
    ) -> None:
        super().__init__(name)
        self.size, self._repeats, self._randomness = size, repeats, randomness
        self.repeats_draws = randomness != "same"
        self.shares_draws = randomness == "same"
        self._draws = [] if draws is None else draws  # shared by the chunks of one batch
        self._drawn = 0
        self.can_loop = False  # whether its caller turns to a loop, if the examples disagree
        self.site: Hashable = None  # that of a vmap which can be staged, if the examples disagree
        self.is_old: Callable[[object], bool] = lambda _: False

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        batched, values = [], []
        for x in operands:
            if type(x) is BatchedTensor and x.level is self:
                batched.append(True)
                values.append(x.value)
            else:
                batched.append(False)
                values.append(x)
        if self.site and (op.inline or op.parts) and hooks.diverges(op, operands, params, batched):
            self.diverge("its examples take different paths")
        try:
            out = op.batch(self.size, batched, *values, **params)
        except (ArithmeticError, IndexError, ValueError, RuntimeWarning) as error:
            is_asked_for = isinstance(error, FloatingPointError | RuntimeWarning)
            if self._repeats and (is_asked_for or (op.raises and op.raises(*operands, **params))):
                self.refuse_if_caught(error, "every example")
                if self.can_loop and not any(isinstance(x, Tensor) for x in values):
                    _name_example(error, op, batched, values, params)
            raise
        if op.multiple:
            return tuple(map(functools.partial(BatchedTensor, self), cast(Values, out)))
        return BatchedTensor(self, out)  # type: ignore[arg-type]  # a cast would cost a call

    def diverge(self, problem: str) -> None:
        """Have the trace begin again, if that can then stage one example at a time."""
        if self.site:
            raise not_staged(problem, self.site)

    def batch_of(self, value: Value) -> Value:
        """Every example's value, along the first axis."""
        return with_batch(self.unwrap(value), self.owns(value), self.size)

    def truth_per_example(self) -> Value | None:
        return (
            BatchedTensor(self, filled((self.size,), np.dtype(bool), 1)) if self._repeats else None
        )

    def takes_draws_of(self, generator: object) -> bool:
        return self.is_old(generator)

    def cannot_repeat_draw(self, what: str) -> None:
        if self._randomness == "different" and self.can_loop:
            raise ValueDependenceError(f"{what} has to happen for each example.")
        super().cannot_repeat_draw(what)

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        if self._randomness == "error":
            raise RandomnessError(
                f"the function made a random draw under {self.name}.",
                'Say whether examples share it, with randomness="same" or "different".',
            )
        if self._randomness == "different":
            return BatchedTensor(self, outer(sample.for_each(self.size)))
        if self._drawn == len(self._draws):
            self._draws.append(outer(sample))
        self._drawn += 1
        return self._draws[self._drawn - 1]

    def captured_write(self, cell: Cell) -> None:
        if self._repeats:
            raise SharedWriteError(
                f"a function under {self.name} wrote to an array that was made outside it. "
                "The write would happen once, not once per example.",
                "Return the values and combine them outside, or map over the array.",
            )


def _name_example(error: Exception, op: Op, batched: Flags, values: Values, params: Params) -> None:
    """Halve the batch until one example is left that fails."""
    suspects = range(values[list(batched).index(True)].shape[0])
    while len(suspects) > 1:
        half = suspects[: len(suspects) // 2]
        given = [rows(x, half) if flag else x for x, flag in zip(values, batched, strict=True)]
        try:
            op.batch(len(half), batched, np.array(given[0]), *given[1:], **params)
            suspects = suspects[len(half) :]
        except type(error):
            suspects = half
    if suspects:
        in_example(error, suspects[0])


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some examples in a row. Unlike a range, it can have a symbolic end."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def chunks(size: int, chunk_size: int | None) -> list[Chunk]:
    """The examples to run together. An empty batch still runs once, to find its shapes."""
    if chunk_size is None:
        return [Chunk(0, size)]
    if not (hasattr(chunk_size, "__index__") and chunk_size > 0):
        raise ArgumentError(f"chunk_size is {chunk_size!r}.", "Give a positive integer, or None.")
    return [
        Chunk(start, min(start + chunk_size, size)) for start in range(0, size or 1, chunk_size)
    ]


@for_any_size
def rows(batch: Value, chunk: Chunk | range) -> Value:
    is_whole = chunk.stop - chunk.start == batch.shape[0]
    return batch if is_whole else part(batch, 0, slice(chunk.start, chunk.stop))


def join(batches: Sequence[Value]) -> Value:
    return concatenate(*batches, axis=0) if len(batches) > 1 else batches[0]


def _batch_of_parts(op: Op, size: int, batched: Flags, *operands: Value, **params: object) -> Value:
    assert op.parts is not None
    with BatchLevel("vmap", size) as level:
        pairs = zip(operands, batched, strict=True)
        return level.batch_of(
            op.parts(*(BatchedTensor(level, x) if flag else x for x, flag in pairs), **params)
        )


hooks.batch_of_parts = _batch_of_parts
