"""A random draw as a pure op, from one state of a generator to the next.

Outside loops, draws are made before the program runs. How many a loop makes, and of which kinds,
may depend on its values. So it carries the generator's state, as an array of 64-bit words.
"""

import copy
import dataclasses
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.spec import Flags, NDArray, Spec, Value, Values, spec_of
from functrans._ops.memory import take
from functrans._ops.shapes import stack

Generator = np.random.Generator | np.random.RandomState
State = Mapping[str, Any]  # as NumPy gives it: nested, with names, integers, floats and arrays


def _state_of(generator: Generator) -> State:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _words(part: object) -> Iterator[int]:
    """An integer takes two words, low and high, and each element of an array one."""
    if isinstance(part, Mapping):
        for item in part.values():
            yield from _words(item)
    elif isinstance(part, int):
        yield from divmod(part, 2**64)[::-1]
    elif not isinstance(part, str):
        yield from (
            np.float64(part).view(np.uint64).reshape(1)
            if isinstance(part, float)
            else np.asarray(part)
        ).tolist()


def _filled(like: object, words: list[int]) -> object:
    """The reverse of ``_words``, which takes them off the list."""
    if isinstance(like, Mapping):
        return {name: _filled(item, words) for name, item in like.items()}
    count = 0 if isinstance(like, str) else 2 if isinstance(like, int) else np.size(like)  # type: ignore[arg-type]
    own, words[:count] = words[:count], []
    if isinstance(like, np.ndarray):
        return np.array(own, like.dtype)
    if isinstance(like, float):
        return np.uint64(own[0]).view(np.float64).item()
    return own[0] + (own[1] << 64) if own else like


def words_of(generator: Generator) -> NDArray:
    return np.fromiter(_words(_state_of(generator)), np.uint64)


def set_words(generator: Generator, words: NDArray, like: State | None = None) -> None:
    state: Any = _filled(like or _state_of(generator), words.tolist())
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


class Engine:
    """A spare generator of one kind, on which kernels draw."""

    def __init__(self, like: Generator) -> None:
        self.generator, self.lock = copy.deepcopy(like), threading.Lock()
        self.state = _state_of(like)
        self.name: str = self.state["bit_generator"]
        self.is_legacy = isinstance(like, np.random.RandomState)


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """A call of a generator's method. Each ``...`` among its arguments is an operand."""

    engine: Engine
    name: str
    args: Sequence[object]
    kwargs: Mapping[str, object]

    def filled(self, operands: Sequence[object]) -> tuple[list[Any], dict[str, Any]]:
        supply = iter(operands)
        args = [next(supply) if x is ... else x for x in self.args]
        return args, {name: next(supply) if x is ... else x for name, x in self.kwargs.items()}

    def __repr__(self) -> str:
        return self.name


def _draw(
    state: NDArray, *parameters: NDArray, sampler: Sampler, result: Spec, in_place: bool = False
) -> tuple[NDArray, NDArray]:
    """``in_place`` only tells a compiler that it may overwrite the state."""
    engine, (args, kwargs) = sampler.engine, sampler.filled([x[()] for x in parameters])
    with engine.lock:
        set_words(engine.generator, state, engine.state)
        drawn = np.asarray(getattr(engine.generator, sampler.name)(*args, **kwargs), result.dtype)
        return words_of(engine.generator), drawn


def _batch(size: int, batched: Flags, *operands: Value, **params: object) -> Values:
    pairs = list(zip(operands, batched, strict=True))
    each = [
        draw.each(*(take(x, key=(n,)) if flag else x for x, flag in pairs), **params)
        for n in range(size)
    ]
    return [stack(*column, axis=0) for column in zip(*each, strict=True)]


draw: Op = Op(
    "draw",
    _draw,
    lambda state, *parameters, result, **_: (spec_of(state), result),
    batch=_batch,
    multiple=True,
    raises=lambda state, *parameters, **_: bool(parameters),
)
