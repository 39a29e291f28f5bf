"""What ``explain`` returns: its text, from which a profile is one call away."""

from collections.abc import Sequence

from functrans._compile.profile import Profile, profile
from functrans._core.dispatch import decide
from functrans._core.errors import ArgumentError
from functrans._transforms.capture import Captured
from functrans._transforms.leaves import entry_value
from functrans._transforms.randomness import bookmark, draw


class Explanation(str):
    """How a compiled call runs."""

    subject: tuple[Captured, str, Sequence[object]] | None = None  # with its backend and leaves

    def profile(self) -> Profile:
        """Time and memory by line, as a table, which a notebook shows as shaded source.

        It runs the call's array work several times. No write, effect or draw of it remains.
        """
        if self.subject is None:
            raise ArgumentError(f"there is nothing to profile: {self}", "Use cProfile instead.")
        captured, backend, leaves = self.subject
        take_back = bookmark(x.generator for x in captured.draws)
        try:
            values = [
                *(entry_value(leaves[p]) for p in captured.positions),
                *map(draw, captured.draws),
            ]
        finally:
            take_back()
        return profile(captured.program, backend, [decide(x, "a profile") for x in values])

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)
