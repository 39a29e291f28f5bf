"""A case is a program, the transforms around it, and the arguments of two calls."""

import math
from typing import NamedTuple

import numpy as onp
from hypothesis import strategies as st
from programs.arguments import HUGE, LARGE, Arguments, draw_layouts, example_shapes
from programs.choices import Choices
from programs.layers import Derivative, Staged, Vmap, draw_layers
from programs.loops import IN_PYTHON
from programs.statements import Writer

import functrans as ft
import functrans.numpy as np


class Case(NamedTuple):
    source: str
    layers: list  # innermost first
    first: Arguments
    second: Arguments

    @property
    def order(self):
        return sum(layer.order for layer in self.layers)

    @property
    def is_only_staged(self):
        return all(type(layer) is Staged for layer in self.layers)

    def _function(self, module, control):
        namespace = {"np": module, "numpy": onp, "ft": control}
        exec(self.source, namespace)
        return namespace["f"]

    def ours(self):
        f = self._function(np, ft)
        for layer in self.layers:
            f = layer.ours(f)
        return f

    def numpys(self, step):
        f = self._function(onp, IN_PYTHON)
        for layer in self.layers:
            f = layer.numpys(f, step)
        return f

    def __repr__(self):
        layers = "\n".join(f"# inside {layer}" for layer in self.layers)
        return f"\n{self.source}\n{layers}\n{self.first}\n# and then\n{self.second}\n"

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


def _first_example(args, layers):
    """What the program itself sees. An argument that it may not write to is read-only."""
    for layer in reversed(layers):
        if type(layer) is Vmap:
            for argument, dim in zip(args, layer.in_dims, strict=True):
                if dim is None and isinstance(argument, onp.ndarray):
                    argument.flags.writeable = False
            args = layer.example(args, 0)
    return args


def _is_costly(layers, shapes):
    """Each order multiplies the code of a loop, and a whole Jacobian its steps."""
    order = sum(layer.order for layer in layers)
    return order > 3 or (order > 1 and math.prod(shapes[0]) > 100)


@st.composite
def cases(draw, huge=False, has_loops=False):
    return case_from(Choices(draw), huge, has_loops)


def case_from(choose, huge=False, has_loops=False):
    if huge:
        derivative = [Derivative(name, (0, 1), None, 0) for name in ("grad", "jvp")]
        layers = [*choose.one_of([[], derivative[:1], derivative[1:]]), Staged("jit")]
        shapes = example_shapes(choose, HUGE)
    else:
        layers, shapes = draw_layers(choose, example_shapes(choose, choose.one_in(4) and LARGE))
        while has_loops and _is_costly(layers, shapes):
            layers, shapes = draw_layers(choose, example_shapes(choose, False))
    y_views_x = None
    if all(type(layer) is Staged for layer in layers) and choose.one_in(3):
        y_views_x = choose.one_of(["x", "x.T", "x[::-1]", "x[..., 1:]", "x[..., ::2]"])
    first = Arguments(draw_layouts(choose, shapes), y_views_x, choose.between(0, 99))
    second = first._replace(seed=first.seed + 1)
    if choose.one_in(3):
        x, y, *indices = draw_layouts(choose, shapes)
        second = second._replace(each=(x, y._replace(scalar=first.each[1].scalar), *indices))
    # Each order of derivative multiplies the size of a nest.
    deepest = (
        max(2 - sum(layer.order for layer in layers), 0) + choose.one_in(4) if has_loops else None
    )
    is_batched = any(type(layer) is Vmap for layer in layers)
    source = Writer(choose, _first_example(first.make(), layers), not is_batched, deepest).program()
    return Case(source, layers, first, second)
