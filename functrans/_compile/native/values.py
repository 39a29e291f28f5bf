"""The forms that a value takes while it is being compiled, and the moves between them.

A small value is an ndarray of expressions, one per element. A large one is ``Fused``: a single
expression over regions of its own shape, which costs no loop until something needs it in memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native.expressions import (
    LOAD,
    Expr,
    constant,
    load,
    reachable,
    regions_read,
    with_regions,
)
from functrans._compile.native.memory import Buffer, ConstantPool, Region, allocate
from functrans._compile.native.steps import Loop, Require, Step, Store
from functrans._core.spec import NDArray, Shape
from functrans._graph.program import Var

_LONGEST_FUSION = 64  # instructions in one loop's body


class Fused(NamedTuple):
    value: Expr
    shape: Shape

    @property
    def region(self) -> Region | None:
        """Where the value already lies, if it does."""
        is_plain = self.value.text is LOAD and not self.value.operands
        return self.value.payload if is_plain else None

    def viewed(self, shape: Shape, change: Callable[[Layout], Layout]) -> "Fused":
        return Fused(
            with_regions(self.value, lambda region: region.at(change(region.layout))), shape
        )

    def is_cheap(self) -> bool:
        """Whether to compute it for each use beats writing it to memory and reading it back."""
        nodes = reachable([self.value])
        footprints = (len(region.layout.span) for region in set(regions_read(self.value)))
        traffic = sum(min(footprint, math.prod(self.shape)) for footprint in footprints)
        work = sum(x.cost for x in nodes if x.text is not LOAD or x.operands)
        return work <= 3 and traffic < 1.5 * math.prod(self.shape)


def stored(region: Region) -> Fused:
    return Fused(load(region), region.shape)


def scalar_array(items: Sequence[Expr], shape: Shape) -> NDArray:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


class Values:
    """Holds each live variable's form, and the steps that changing forms has taken so far."""

    def __init__(self, outer: "Values | None") -> None:
        self.steps: list[Step] = outer.steps if outer else []
        self.constants: ConstantPool = outer.constants if outer else ConstantPool()
        self.forms: dict[Var, NDArray | Fused] = {}
        self._in_memory: dict[Var, Region] = {}  # the small values that have also been stored

    def is_scalars(self, x: Any) -> bool:
        return type(x) is not Var or type(self.forms[x]) is np.ndarray

    def scalars(self, x: Any) -> NDArray:
        if type(x) is not Var:
            return scalar_array([constant(item) for item in np.asarray(x).flat], x.shape)
        form = self.forms[x]
        return self.loaded(self.region(x)) if isinstance(form, Fused) else form

    @staticmethod
    def loaded(region: Region) -> NDArray:
        return scalar_array([load(element) for element in region.elements()], region.shape)

    def fused(self, x: Any, shape: Shape | None = None) -> Fused:
        """A value as one expression, broadcast to ``shape`` if that is given."""
        form = self.forms[x] if type(x) is Var else None
        grows = shape is not None and math.prod(shape) > math.prod(x.shape)
        if not isinstance(form, Fused) or grows:  # computing it anew for each repeat is a waste
            form = stored(self.region(x))
        if shape is None or shape == x.shape:
            return form
        return form.viewed(shape, lambda layout: layout.broadcast(shape))

    def region(self, x: Any) -> Region:
        if type(x) is not Var:
            return self.constants.region(x)
        form = self.forms[x]
        if isinstance(form, Fused):
            self.forms[x] = stored(region := form.region or self.materialise(form))
            return region
        if x not in self._in_memory:
            self._in_memory[x] = allocate(x.shape, x.dtype)
            self.store(form, self._in_memory[x])
        return self._in_memory[x]

    def materialise(self, form: Fused, order: Shape | None = None) -> Region:
        """Compute into new memory, by default in the axis order of what is read."""
        if order is None:
            whole = (r.layout for r in regions_read(form.value) if r.layout.is_nested())
            order = next((layout.order for layout in whole), None)
        target = allocate(form.shape, form.value.dtype, order)
        self.loop(form.value, load(target))
        return target

    def store(self, scalars: NDArray, target: Region) -> None:
        items = (
            scalars if scalars.shape == target.shape else np.broadcast_to(scalars, target.shape)
        ).flat
        self.steps += map(Store, items, target.elements())

    def loop(self, value: Expr, target: Expr, in_order: bool = False) -> None:
        if target.payload.layout.size:
            self.steps.append(Loop(target.payload.shape, value, target, in_order=in_order))

    def require(self, condition: NDArray | Fused, status: int) -> None:
        if not isinstance(condition, Fused):
            self.steps += [Require(item, status) for item in condition.flat]
        elif math.prod(condition.shape):
            self.steps.append(Loop(condition.shape, condition.value, None, status))

    def define(self, variable: Var, form: NDArray | Fused, uses: int = 1) -> None:
        self.forms[variable] = form
        if isinstance(form, Fused) and form.region is None:
            if len(reachable([form.value])) > _LONGEST_FUSION or (uses > 1 and not form.is_cheap()):
                self.region(variable)
            else:
                for region in regions_read(form.value):
                    region.buffer.readers.append(variable)

    def forget(self, variable: Var) -> None:
        del self.forms[variable]
        self._in_memory.pop(variable, None)

    def before_write(self, buffer: Buffer, spared: Any = None) -> None:
        """Compute every live value that still has to read what the buffer holds now."""
        readers, buffer.readers = buffer.readers, []
        for variable in readers:
            if variable in self.forms and variable is not spared:
                self.region(variable)
