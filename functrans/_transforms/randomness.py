"""Random draws under transforms. Ours go through the levels, and any others are noticed."""

import contextlib
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from functrans._core.captures import Captures, generator_state
from functrans._core.dispatch import Draw, Level, active_levels
from functrans._core.errors import RandomnessError
from functrans._core.spec import Value

GLOBAL_GENERATOR: Any = np.random.mtrand._rand


class _Watch:
    def __init__(self, captures: Captures, consequence: str) -> None:
        self._consequence = consequence
        self._generators = [
            ("numpy.random", GLOBAL_GENERATOR),
            ("the random module", random.random.__self__),  # type: ignore[attr-defined]
            *(found for found in captures.generators if found[1] is not GLOBAL_GENERATOR),
        ]
        self.states = [generator_state(generator) for _, generator in self._generators]

    def check(self, count: int | None = None) -> None:
        for (name, generator), state in zip(self._generators[:count], self.states, strict=False):
            if generator_state(generator) != state:
                raise RandomnessError(
                    f"the function drew from {name}, and {self._consequence}.",
                    "Draw with functrans.numpy.random, or pass the numbers in as an argument.",
                )


_watches: ContextVar[tuple[_Watch, ...]] = ContextVar("functrans draws", default=())


@contextlib.contextmanager
def no_plain_draws(captures: Captures, consequence: str) -> Iterator[None]:
    """Refuse if the block draws from a global generator or a captured one, except by ``draw``."""
    watch = _Watch(captures, consequence)
    token = _watches.set((*_watches.get(), watch))
    try:
        yield
    finally:
        _watches.reset(token)
    watch.check()


def _openly(change: Callable[[], Any]) -> Any:
    """Change the global generator's state without the watches taking it for a plain draw."""
    for watch in _watches.get():
        watch.check(1)
    outcome = change()
    for watch in _watches.get():
        watch.states[0] = generator_state(GLOBAL_GENERATOR)
    return outcome


def draw(sample: Draw, levels: Iterator[Level] | None = None) -> Value:
    """Make a draw from the global generator, as the enclosing transforms require."""
    levels = active_levels() if levels is None else levels
    level = next(levels, None)
    if level is None:
        return _openly(lambda: sample(()))
    return level.draw(sample, lambda widened: draw(widened, levels))


def bookmark() -> Callable[[], None]:
    """A function that takes back every draw made from now on."""
    state = GLOBAL_GENERATOR.get_state(legacy=False)
    return lambda: _openly(lambda: GLOBAL_GENERATOR.set_state(state))


def refuse_where_repeated(what: str) -> None:
    """Refuse something random that would happen once for a whole batch, or for every call."""
    for level in active_levels():
        if level.repeats_draws:
            raise RandomnessError(
                f"{what} would happen once under {level.name}, where it should happen each time.",
                "Do it outside, and draw with functrans.numpy.random or pass the numbers in.",
            )
