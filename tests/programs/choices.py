"""Hypothesis draws in the shapes that the generator needs. Each shrinks to its first option."""

import random

from hypothesis import strategies as st


class Choices:
    def __init__(self, draw):
        self._draw = draw

    def between(self, low, high):
        return self._draw(st.integers(low, high))

    def one_of(self, options):
        options = list(options)
        return options[self.between(0, len(options) - 1)]

    def one_in(self, odds):
        return self.between(1, odds) == odds

    def permutation(self, count):
        left = list(range(count))
        return tuple(left.pop(self.between(0, len(left) - 1)) for _ in range(count))

    def shape(self, ndim, longest):
        return tuple(self.between(1, longest) for _ in range(ndim))


class SeededChoices(Choices):
    """Hypothesis draws differently whenever our source changes, and these never do."""

    def __init__(self, seed):
        self.between = random.Random(seed).randint
