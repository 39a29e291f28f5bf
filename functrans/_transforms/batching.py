"""``vmap``'s interpreter. A batch always lies along the first axis of what is wrapped."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from functrans._core.dispatch import Draw, Level, Op, Tensor, example
from functrans._core.errors import (
    ArgumentError,
    RandomnessError,
    SharedWriteError,
    ValueDependenceError,
)
from functrans._core.spec import Value
from functrans._ops.memory import part
from functrans._ops.shapes import concatenate, with_batch


class BatchedTensor(Tensor):
    """A batch of values that passes for one of them."""

    __slots__ = ()

    def __init__(self, level: "BatchLevel", value: Value) -> None:
        self.level, self.value = level, value
        self.shape, self.dtype = value.shape[1:], value.dtype

    def decide(self, purpose: str) -> NoReturn:
        raise ValueDependenceError(
            f"{purpose} depends on a value that differs between the examples of {self.level.name}.",
            "Use np.where or a mask assignment, which keep one shape for every example, "
            "or leave that argument unmapped.",
        )

    def shown(self) -> None:
        return None

    def example(self) -> Value | None:
        batch = example(self.value)
        return None if batch is None or not len(batch) else batch[0]

    def __repr__(self) -> str:
        return f"BatchedTensor(level={self.level.number}, {self.value!r})"


class BatchLevel(Level):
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
        self._draws = [] if draws is None else draws  # shared by the chunks of one batch
        self._drawn = 0

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        batched, values = [], []
        for x in operands:
            batched.append(is_ours := type(x) is BatchedTensor and x.level is self)
            values.append(x.value if is_ours else x)
        try:
            out = op.batch(self.size, batched, *values, **params)
        except (ArithmeticError, IndexError, ValueError) as error:
            if self._repeats and op.raises and op.raises(*operands, **params):
                self.refuse_if_caught(error, "every example")
            raise
        if op.multiple:
            return tuple(map(functools.partial(BatchedTensor, self), out))
        return BatchedTensor(self, out)

    def batch_of(self, value: Value) -> Value:
        """Every example's value, along the first axis."""
        return with_batch(self.unwrap(value), self.owns(value), self.size)

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        if self._randomness == "error":
            raise RandomnessError(
                f"the function made a random draw under {self.name}.",
                'Say whether examples share it, with randomness="same" or "different".',
            )
        if self._randomness == "different":
            size = self.size
            return BatchedTensor(self, outer(lambda lead: sample((*lead, size))))
        if self._drawn == len(self._draws):
            self._draws.append(outer(sample))
        self._drawn += 1
        return self._draws[self._drawn - 1]

    def captured_write(self, cell: Any) -> None:
        if self._repeats:
            raise SharedWriteError(
                f"a function under {self.name} wrote to an array that was made outside it. "
                "The write would happen once, not once per example.",
                "Return the values and combine them outside, or map over the array.",
            )


def chunks(size: int, chunk_size: int | None) -> list[range]:
    """The examples to run together. An empty batch still runs once, to find its shapes."""
    if chunk_size is not None and not (hasattr(chunk_size, "__index__") and chunk_size > 0):
        raise ArgumentError(f"chunk_size is {chunk_size!r}.", "Give a positive integer, or None.")
    step = chunk_size or size or 1
    return [range(start, min(start + step, size)) for start in range(0, size or 1, step)]


def rows(batch: Value, chunk: range) -> Value:
    return batch if len(chunk) == batch.shape[0] else part(batch, 0, slice(chunk.start, chunk.stop))


def join(batches: Sequence[Value]) -> Value:
    return concatenate(*batches, axis=0) if len(batches) > 1 else batches[0]
