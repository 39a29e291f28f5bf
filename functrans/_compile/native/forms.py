"""The forms that a value takes while it is being compiled, and the moves between them.

A small value is ``Small``, and lives in registers. A large one is ``Fused``: a single expression
over regions of its own shape, which costs no loop until something needs it in memory.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native import scalar_rules
from functrans._compile.native.expressions import (
    LOAD,
    Expr,
    load,
    reachable,
    regions_read,
    with_regions,
)
from functrans._compile.native.memory import (
    MOST_LARGE_OPERANDS,
    Buffer,
    ConstantPool,
    Region,
    allocate,
    is_large_scratch,
)
from functrans._compile.native.steps import Loop, Scalars, Small, Step
from functrans._core.sizes import for_any_size, typical
from functrans._core.spec import Shape
from functrans._ir.program import Atom, Var

_LONGEST_FUSION = 64  # instructions in one expression
# An array of so many bytes makes a trip to memory and back, which costs so many additions for each
# element. The shifted reads of a stencil share one trip.
_BEYOND_THE_CACHE, _TRIP = 2**23, 24
_LARGE_CHECK = 2**17  # elements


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

    def is_cheap(self, uses: int) -> bool:
        """Whether to compute it for each use beats writing it to memory and reading it back."""
        size, regions = typical(math.prod(self.shape)), set(regions_read(self.value))
        work = sum(x.cost for x in reachable([self.value]) if x.text is not LOAD or x.operands)
        reaches = [(x.buffer, min(typical(x.layout.reach), size)) for x in regions]
        if size * self.value.dtype.itemsize >= _BEYOND_THE_CACHE and work * (uses - 1) <= _TRIP:
            return sum(dict(sorted(reaches, key=lambda x: x[1])).values()) < 1.5 * size
        return work <= 3 and sum(reach for _, reach in reaches) < 1.5 * size


def stored(region: Region) -> Fused:
    return Fused(load(region), region.shape)


class Forms:
    """Holds each live variable's form, and the steps that changing forms has taken so far."""

    def __init__(self, small_size: int, outer: "Forms | None") -> None:
        self.small_size = small_size  # the most elements that a small value has
        self.steps: list[Step] = outer.steps if outer else []
        self.constants: ConstantPool = outer.constants if outer else ConstantPool()
        self.methods: set[str] = outer.methods if outer else set()  # their distinct texts
        self.of: dict[Var, Small | Fused] = {}
        self.transposes: dict[Var, Var] = {}  # of each matrix that is another's transpose
        self.factorised: dict[Any, Any] = {}
        self._in_memory: dict[Var, Region] = {}  # the small values that have also been stored

    def is_scalars(self, x: Atom) -> bool:
        return type(x) is not Var or type(self.of[x]) is Small

    def scalars(self, x: Atom) -> Any:
        """A small value as an operand of ``Scalars``."""
        if type(x) is not Var:
            return x
        form = self.of[x]
        return form if type(form) is Small else self.region(x)

    @for_any_size
    def fused(self, x: Atom, shape: Shape | None = None) -> Fused:
        """A value as one expression, broadcast to ``shape`` if that is given."""
        form = self.of[x] if type(x) is Var else None
        grows = shape is not None and typical(math.prod(shape)) > typical(math.prod(x.shape))
        if not isinstance(form, Fused) or grows:  # computing it anew for each repeat is a waste
            form = stored(self.region(x))
        if shape is None or shape == x.shape:
            return form
        return form.viewed(shape, lambda layout: layout.broadcast(shape))

    def region(self, x: Any) -> Region:
        if type(x) is not Var:
            return self.constants.region(x)
        form = self.of[x]
        if isinstance(form, Fused):
            if (region := form.region) is None:
                self.of[x] = stored(region := self.materialise(form))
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

    def loaded(self, region: Region) -> Small:
        """What a small region holds now."""
        self.store(region, small := Small(region.shape, region.dtype))
        return small

    def store(self, source: Any, target: Region | Small, adds: bool = False) -> None:
        """Copy or add an operand of ``Scalars``, which is broadcast."""
        operation = scalar_rules.transfer(source.shape, target.shape, target.dtype, adds)
        self.steps.append(Scalars(operation, (target, source) if adds else (source,), (target,)))

    def loop(self, value: Expr, target: Expr, reduction: str = "") -> None:
        if target.payload.layout.size:
            self.steps.append(Loop(target.payload.shape, value, target, reduction))

    def require(self, condition: Any, status: int) -> None:
        """Stop with a status unless a ``Fused``, or an operand of ``Scalars``, is all true."""
        if isinstance(condition, Fused) and typical(math.prod(condition.shape)) >= _LARGE_CHECK:
            # As a reduction, it can be shared among threads and joined with its neighbours.
            holds = allocate((), condition.value.dtype)
            self.loop(
                condition.value, load(holds.at(holds.layout.broadcast(condition.shape))), "all"
            )
            condition = holds
        if not isinstance(condition, Fused):
            operation = scalar_rules.requirement(condition.shape)
            self.steps.append(Scalars(operation, (condition, np.int32(status)), ()))
        elif math.prod(condition.shape):
            self.steps.append(Loop(condition.shape, condition.value, None, status=status))

    def define(self, variable: Var, form: Small | Fused, uses: int = 1) -> None:
        self.of[variable] = form
        if type(form) is Fused and form.region is None:
            nodes = reachable([form.value])
            buffers = {x.payload.buffer for x in nodes if x.text is LOAD}
            is_long = len(nodes) > _LONGEST_FUSION
            is_heavy = sum(map(is_large_scratch, buffers)) >= MOST_LARGE_OPERANDS
            if is_long or is_heavy or (uses > 1 and not form.is_cheap(uses)):
                self.region(variable)
            else:
                for buffer in buffers:
                    buffer.readers.append(variable)

    def forget(self, variable: Var) -> None:
        del self.of[variable]
        self._in_memory.pop(variable, None)

    def before_write(self, buffer: Buffer, spared: object = None) -> None:
        """Compute every live value that still has to read what the buffer holds now."""
        readers, buffer.readers = buffer.readers, []
        for variable in readers:
            if variable in self.of and variable is not spared:
                self.region(variable)
