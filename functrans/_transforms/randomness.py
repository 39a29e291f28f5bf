"""Notices draws from plain random generators, where one draw would stand for many."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from functrans._core.captures import Captures, generator_state
from functrans._core.errors import RandomnessError


@contextlib.contextmanager
def no_plain_draws(captures: Captures, consequence: str) -> Iterator[None]:
    """Refuse if the block draws from a global generator or a captured one."""
    generators = [
        ("numpy.random", np.random.mtrand._rand),
        ("the random module", random.random.__self__),  # type: ignore[attr-defined]
        *captures.generators,
    ]
    states = [generator_state(generator) for _, generator in generators]
    yield
    for (name, generator), state in zip(generators, states, strict=True):
        if generator_state(generator) != state:
            raise RandomnessError(
                f"the function drew from {name}, and {consequence}.",
                "Draw the numbers outside, and pass them in as an argument.",
            )
