"""Recipes for inputs, so that one sample can be run on new values, in batches and at any size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


def _fortran(values, lead):
    axes = (*range(lead), *reversed(range(lead, values.ndim)))
    return values.transpose(axes).copy().transpose(axes)


# Each lays out the axes after the first `lead`, so that every example of a batch has the layout.
_LAYOUTS = {
    "C": lambda values, lead: values,
    "F": _fortran,
    "strided": lambda values, lead: np.repeat(values, 2, axis=-1)[..., ::2],
    "reversed": lambda values, lead: values[..., ::-1].copy()[..., ::-1],
}


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: np.dtype
    draw: Callable  # (generator, shape) -> values
    layout: str = "C"
    kind: str = "array"  # or "scalar" for a NumPy scalar, or "number" for a Python one
    stretches: bool = True

    def make(self, generator, batch=()):
        values = np.array(self.draw(generator, batch + self.shape), self.dtype, order="C")
        if self.kind == "array" or batch:
            return _LAYOUTS[self.layout](values, len(batch))
        return values[()] if self.kind == "scalar" else values.item()

    def stretched(self, factor):
        """Longer on each axis, except those whose length of 0 or 1 is the point."""
        shape = tuple(n * factor if n > 1 and self.stretches else n for n in self.shape)
        return replace(self, shape=shape)

    @property
    def is_inexact(self):
        return self.dtype.kind in "fc"

    def __str__(self):
        if self.kind != "array":
            return type(self.make(np.random.default_rng(0))).__name__
        layout = "" if self.layout == "C" else f" {self.layout}"
        return f"{self.dtype.str[1:]}({','.join(map(str, self.shape))}{layout})"


def floats(*shape, dtype=float, within=(-2, 2), layout="C"):
    return Input(shape, np.dtype(dtype), lambda rng, size: rng.uniform(*within, size), layout)


def complexes(*shape, dtype=complex, within=(-2, 2), layout="C"):
    def draw(rng, size):
        return rng.uniform(*within, size) + 1j * rng.uniform(*within, size)

    return Input(shape, np.dtype(dtype), draw, layout)


def integers(*shape, dtype=int, within=(-9, 9), layout="C"):
    """``within`` includes both ends."""

    def draw(rng, size):
        return rng.integers(*within, size, endpoint=True)

    return Input(shape, np.dtype(dtype), draw, layout)


def bools(*shape, layout="C"):
    return Input(shape, np.dtype(bool), lambda rng, size: rng.random(size) < 0.5, layout)


def matrices(*shape, dtype=float, layout="C"):
    """Square and well conditioned, with shuffled rows so that elimination has to pivot."""

    def draw(rng, size):
        n, noise = size[-1], rng.uniform(-1, 1, (2, *size))
        noise = noise[0] + 1j * noise[1] if np.dtype(dtype).kind == "c" else noise[0]
        return np.eye(n)[rng.permutation(n)] + 0.3 * noise / math.sqrt(n or 1)

    return Input(shape, np.dtype(dtype), draw, layout)


def given(values, dtype=None):
    """These very values, in every draw and at every size."""
    values = np.array(values, dtype)
    return Input(
        values.shape, values.dtype, lambda rng, size: np.broadcast_to(values, size), stretches=False
    )


def scalar(recipe=None):
    """A NumPy scalar rather than a 0-d array."""
    return replace(recipe or floats(), kind="scalar")


def number(recipe=None):
    """A Python number, which is weak in promotion."""
    return replace(recipe or floats(), kind="number")
