"""An array inside a nest: a function that writes the code for any one of its elements.

So ``np.sum(a[i, :j] * d[:j])`` becomes one loop of ``j`` steps, with no temporary. An array goes to
memory only if it is small, if it has several uses, or if what it reads is about to be overwritten.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from functrans._compile.native.expressions import Expr, constant, may_be_literal, select
from functrans._compile.native.memory import ConstantPool
from functrans._compile.native.tight.code import SMALL, Code, Index, Place
from functrans._core.snapshot import without_repeats
from functrans._core.spec import DType, NDArray, Shape


class Padding(NamedTuple):
    """Beyond ``counts`` every element is ``fill``, so no loop need go there."""

    counts: Index
    fill: Expr


@dataclasses.dataclass(frozen=True, eq=False)
class Elements:
    shape: Shape
    dtype: DType
    compute: Callable[[Index], Expr]  # it may be asked for any index of the shape
    # The memory that it reads, by base. With a place, element i reads only element i of that.
    reads: Mapping[str, Place | None] = dataclasses.field(default_factory=dict)
    place: Place | None = None  # where it lies
    padding: Padding | None = None
    depth: int = 0  # of arithmetic, since anything was in memory
    is_bloated: bool = False  # it was made of padded arrays, but where their padding is is lost
    is_blank: bool = False

    @property
    def counts(self) -> Index:
        return self.shape if self.padding is None else self.padding.counts

    def counts_apart_from(self, fill: float) -> Index:
        """How far a loop must go, if elements that equal ``fill`` make no difference to it."""
        is_neutral = self.padding is not None and self.padding.fill.is_number(fill)
        return self.counts if is_neutral else self.shape


def reads_of(sources: Iterable[Elements], shape: Shape | None = None) -> dict[str, Place | None]:
    """Sources of this shape are read element for element."""
    reads: dict[str, Place | None] = {}
    for source in sources:
        for base, place in source.reads.items():
            is_in_step = source.shape == shape and reads.get(base, place) == place
            reads[base] = place if is_in_step else None
    return reads


def derived(
    shape: Shape,
    dtype: DType,
    compute: Callable[[Index], Expr],
    *sources: Elements,
    padding: Padding | None = None,
    is_pointwise: bool = False,
) -> Elements:
    is_bloated = padding is None and any(x.padding or x.is_bloated for x in sources)
    reads = reads_of(sources, shape if is_pointwise and padding is None else None)
    depth = max((x.depth for x in sources), default=0) + is_pointwise
    return Elements(shape, dtype, compute, reads, None, padding, depth, is_bloated)


def uniform(value: Expr, shape: Shape = ()) -> Elements:
    return Elements(shape, value.dtype, lambda index: value)


class Arrays:
    """Reads arrays, and moves them to memory."""

    def __init__(self, code: Code, constants: ConstantPool) -> None:
        self.code, self._constants = code, constants

    def constant(self, x: NDArray) -> Elements:
        if not x.size or without_repeats(x).size > 1:
            return self.lying_in(self.code.place_of(self._constants.region(x)))
        if may_be_literal(x):
            return uniform(constant(x.flat[0]), x.shape)
        return uniform(self.code.load_once(self._constants.region(x.flat[0])), x.shape)

    def at(self, x: Elements, index: Index = ()) -> Expr:
        if (found := self.code.known.get((x, index))) is None:
            found = self.code.evaluate(x.compute(index))
            self.code.known |= {(x, index): found} if x.shape else {}
        return found

    def broadcast_at(self, x: Elements, index: Index) -> Expr:
        own = index[len(index) - len(x.shape) :]
        return self.at(x, tuple(0 if n == 1 else i for i, n in zip(own, x.shape, strict=True)))

    def padded(self, value: Expr, index: Index, shape: Shape, padding: Padding | None) -> Expr:
        if padding is None:
            return value
        return select(self.code.is_within(index, padding.counts, shape), value, padding.fill)

    def lying_in(self, place: Place, padding: Padding | None = None) -> Elements:
        shape = place.layout.shape

        def compute(index: Index) -> Expr:
            return self.padded(self.code.load(place, index), index, shape, padding)

        return Elements(shape, place.dtype, compute, {place.base: place}, place, padding)

    def fetched(self, place: Place) -> Elements:
        """What a place holds. A scalar is read now, and so outlasts any write."""
        return self.lying_in(place) if place.layout.shape else uniform(self.code.load(place))

    def computed(self, x: Elements) -> Elements:
        """A copy in memory of its own, without the padding."""
        if not x.shape:
            return uniform(self.at(x))
        place = self.code.room(x.shape, x.dtype)
        padding = x.padding if math.prod(x.shape) > SMALL else None
        for index in self.code.indices(x.shape, padding and padding.counts):
            self.code.store(self.at(x, index), place, index)
        return self.lying_in(place, padding)

    def repeatable(self, x: Elements) -> Elements:
        """The array, in a form of which reading an element twice wastes nothing."""
        return x if not x.depth or x.is_bloated else self.computed(x)

    def for_repeats(self, x: Elements, size: int) -> Elements:
        """The array, as it is to be broadcast to so many elements.

        A copy of a row or a column costs little beside that work. It is contiguous, and it frees
        the array that it came from to be overwritten, as in ``a -= np.outer(a[:, k], a[k])``.
        """
        own = math.prod(x.shape)
        if SMALL < own <= size // SMALL and x.reads and x.place is None and not x.is_bloated:
            return self.computed(x)
        return self.repeatable(x) if own < size else x

    def assign(self, x: Elements, place: Place) -> None:
        """It must read the place in step, if at all."""
        if x.is_blank or (x.place == place and x.padding is None):
            return
        for part in (uniform(x.padding.fill, x.shape), x) if x.padding else (x,):
            for index in self.code.indices(part.shape, part.counts):
                self.code.store(self.at(part, index), place, index)

    def own_place(self, x: Elements) -> Place:
        """Memory that holds an array which nothing will use again, and so may be overwritten."""
        if x.place is not None and x.padding is None:
            return x.place
        self.assign(x, place := self.code.room(x.shape, x.dtype))
        return place
