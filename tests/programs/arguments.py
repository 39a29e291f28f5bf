"""The arguments of every generated program, ``(x, y, i, k)``, in all manner of layouts.

``x`` and ``y`` hold floats. ``i`` is an integer and ``k`` is three of them, each a valid index
into any axis of length two or more.
"""

from typing import NamedTuple

import numpy as onp

NAMES = ("x", "y", "i", "k")


class Argument(NamedTuple):
    shape: tuple
    order: tuple  # the axes from outermost to innermost in memory
    steps: tuple
    scalar: str  # what to pass if there are no axes

    def holding(self, values):
        if not self.shape:
            return {"python": values.item(), "numpy": values[()], "0-d": values}[self.scalar]
        lengths = [self.shape[axis] * abs(self.steps[axis]) for axis in self.order]
        memory = onp.zeros(lengths, values.dtype).transpose(onp.argsort(self.order))
        array = memory[tuple(slice(None, None, step) for step in self.steps)]
        array[...] = values
        return array


class Arguments(NamedTuple):
    each: tuple
    y_views_x: str | None  # source for a ``y`` that overlaps ``x``
    seed: int

    def make(self, dtype=float):
        rng = onp.random.default_rng(self.seed)
        values = [onp.asarray(rng.uniform(-1, 1, a.shape), dtype) for a in self.each[:2]]
        values += [onp.asarray(rng.integers(-2, 2, a.shape)) for a in self.each[2:]]
        x, y, i, k = map(Argument.holding, self.each, values)
        return x, eval(self.y_views_x) if self.y_views_x else y, i, k

    def __repr__(self):
        described = [f"{name}: {a}" for name, a in zip(NAMES, self.each, strict=True)]
        if self.y_views_x:
            described[1] = f"y = {self.y_views_x}"
        return "\n".join(f"# {line}" for line in [*described, f"values from seed {self.seed}"])


LARGE = [(300,), (16, 16), (12, 20), (6, 7, 8), (2, 130), (90, 3)]
HUGE = [(300, 333), (100_001,), (35_000, 3), (41, 50, 60), (5, 20_000)]  # threads share these


def example_shapes(choose, large):
    if large:
        x = choose.one_of(large)
        y = choose.one_of([x, x[::-1], x[-1:], ()])
    else:
        x = choose.one_of([(4,), (3, 3), (2, 3), (4, 2), (6,), (2, 3, 2), (2, 2, 2), (1, 3)])
        y = choose.one_of([x, x[::-1], (), choose.shape(choose.between(1, 2), 4)])
    return [x, y, (), (3,)]


def draw_layouts(choose, shapes):
    def draw(shape, scalar):
        ndim, style = len(shape), choose.one_of(["C", "F", "strided", "any"])
        order = choose.permutation(ndim) if style == "any" else tuple(range(ndim))
        steps = [1, -1, 2, -2] if style in ("strided", "any") else [1]
        steps = tuple(choose.one_of(steps) for _ in shape)
        return Argument(shape, order[::-1] if style == "F" else order, steps, scalar)

    scalars = ["", choose.one_of(["numpy", "0-d"]), choose.one_of(["python", "numpy"]), ""]
    return tuple(map(draw, shapes, scalars))


def moved(argument, change):
    """``argument + change``, in memory of its own but with the same strides."""
    if not isinstance(argument, onp.ndarray):
        return argument + change
    reaches = [(n - 1) * stride for n, stride in zip(argument.shape, argument.strides, strict=True)]
    memory = onp.zeros(sum(map(abs, reaches)) // argument.itemsize + 1, argument.dtype)
    start = -sum(min(reach, 0) for reach in reaches)
    twin = onp.ndarray(argument.shape, argument.dtype, memory, start, argument.strides)
    twin[...] = argument + change
    return twin
