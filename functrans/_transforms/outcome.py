"""Splits what a call did into pure values, and a recipe that turns such values back into effects.

The recipe writes to the arguments, and rebuilds each result as the view or new array that it was.
``functionalize`` follows it once, and a graph follows it on every call.
"""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from functrans._array.access import Access, plan
from functrans._array.array import Array, cell_of, layout_of, region_of, view
from functrans._array.cell import Cell, PickedCell, note_layout_mattered
from functrans._array.indexing import select
from functrans._array.kinds import ARRAY, IMAG, REAL, Kind
from functrans._array.layout import Layout, shadow
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import Tensor, ensure_alive
from functrans._core.sizes import for_any_size
from functrans._core.spec import NDArray, Shape, Value
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, is_array, is_numeric, kind_of

if TYPE_CHECKING:
    from functrans._transforms.boundary import Boundary


class Constant(NamedTuple):
    """A leaf that is no array, and is returned as it is."""

    leaf: Any


class Fresh(NamedTuple):
    """A result that shares memory with nothing else."""

    index: int  # type: ignore[assignment]
    kind: Kind
    order: Shape | None = None
    writeable: bool = True


class View(NamedTuple):
    """A result that is a region of an argument, or of a value that other results view too."""

    owner: int | Fresh  # an int is the position of an argument
    base: Layout
    region: Layout
    kind: Kind
    access: Access | None  # the way to the region, if it is the same under any strides


class PickedView(NamedTuple):
    """A region of an argument, moved by traced integers that are among the values."""

    view: View
    picks: tuple[tuple[Layout, Shape], ...]  # the axes moved along, and where the integers are
    otherwise: Fresh  # the result where the caller traces those integers but not the argument


Part: TypeAlias = Constant | Fresh | View | PickedView  # how one leaf of a result is rebuilt


def is_shown(part: Part) -> bool:
    """Whether a readable record has an output for it, so that a reader can see it."""
    return type(part) is not Constant or is_numeric(part.leaf)


class Outcome:
    """The recipe. ``values`` are what it was made from, and what ``finish`` needs again."""

    def __init__(
        self, boundary: "Boundary", out: object, values: list[Value], write_back: bool = True
    ) -> None:
        self._values = values
        self._arguments = {id(a.cell): (p, a.layout) for p, a in boundary.admitted.items()}
        self._storages = {admitted.cell.storage for admitted in boundary.admitted.values()}
        written = boundary.writes()
        self.writes = {p: self._add(value) for p, value in written.items()} if write_back else {}
        for position in written.keys() - self.writes.keys():
            del self._arguments[id(boundary.admitted[position].cell)]
        leaves, self.structure = pytree.flatten(out)
        cells = [cell_of(leaf) for leaf in leaves if type(leaf) is Array and is_array(leaf)]
        self._uses = collections.Counter(cells)
        self._owners: dict[Cell, tuple[Fresh, Layout]] = {}
        self.leaves: list[Any] = [self._describe(leaf, boundary) for leaf in leaves]
        # Whether the values, if they are new arrays in C order, need nothing done to them.
        self.is_plain = not self.writes and all(
            leaf == Fresh(index, leaf.kind) if type(leaf) is Fresh else False
            for index, leaf in enumerate(self.leaves)
        )
        del self._values, self._arguments, self._storages, self._uses, self._owners

    @classmethod
    def of(
        cls, structure: pytree.TreeDef, leaves: Sequence[Part], writes: dict[int, int]
    ) -> "Outcome":
        outcome = object.__new__(cls)
        outcome.structure, outcome.leaves, outcome.writes = structure, list(leaves), writes
        outcome.is_plain = False  # it only allows a short cut
        return outcome

    def _add(self, value: Value) -> int:
        self._values.append(ensure_alive(value))
        return len(self._values) - 1

    @for_any_size
    def _fresh(self, leaf: Any) -> Fresh:
        index = self._add(value_of(leaf))
        if not is_array(leaf):
            return Fresh(index, kind_of(leaf))
        layout = entry_layout(leaf)
        in_c_order = layout.select([a for a, n in enumerate(layout.shape) if n > 1]).order
        order = None if in_c_order == tuple(sorted(in_c_order)) else layout.order
        return Fresh(index, ARRAY, order, layout.writeable and not self._passes_for_a_view(leaf))

    def _passes_for_a_view(self, leaf: Array | NDArray) -> bool:
        """Whether a write to a result would have to reach an argument or another result."""
        own = cell_of(leaf).root if type(leaf) is Array else None
        if own is None or own.copies is None:
            return False
        others = (cell for cell in own.copies.cells if cell is not own)
        return any(id(cell) in self._arguments or cell in self._uses for cell in others)

    def _describe(self, leaf: object, boundary: "Boundary") -> Constant | Fresh | View | PickedView:
        if type(leaf) is not Array:
            return self._fresh(leaf) if is_array(leaf) else Constant(leaf)
        if not is_array(leaf):
            return self._fresh(leaf)
        cell, region = cell_of(leaf), layout_of(leaf)
        is_shared = self._uses[cell] > 1 or id(cell.root) in self._arguments
        might_be_shared = is_shared or cell.root.might_view in self._storages
        if might_be_shared and cell.root.layout_chose_aliasing:
            note_layout_mattered()
        if not region.size:
            return self._fresh(leaf)
        if id(cell.root) in self._arguments:
            return self._argument_view(leaf, boundary)
        if not is_shared or isinstance(cell, PickedCell):
            return self._fresh(leaf)
        if cell not in self._owners:
            base = cell.layout._replace(writeable=True)
            if not base.select(base.order).is_contiguous():
                return self._fresh(leaf)
            self._owners[cell] = Fresh(self._add(cell.read(base)), ARRAY, base.order), base
        return View(*self._owners[cell], region, leaf._kind, None)

    @for_any_size
    def _argument_view(self, leaf: Array, boundary: "Boundary") -> Fresh | View | PickedView:
        cell, region = cell_of(leaf), layout_of(leaf)
        position, base = self._arguments[id(cell.root)]
        access = plan(base, region) if type(cell) is Cell else None
        if access and access.base == base and _long_axes(access.box) == _long_axes(access.distinct):
            return View(position, base, region, leaf._kind, access)
        source = boundary.leaves[position]
        if is_array(source) and not _has_true_strides(source, base):
            return self._fresh(leaf)
        note_layout_mattered()
        found, picks = View(position, base, region, leaf._kind, None), []
        while isinstance(cell, PickedCell):
            picks.append((cell.choices, tuple(map(self._add, cell.indices))))
            cell = cell.parent
        return PickedView(found, tuple(picks), self._fresh(leaf)) if picks else found

    def adopt(self, values: Sequence[NDArray]) -> Any:
        """``finish``, outside any transform, for a plain outcome and new arrays in C order."""
        leaves = list(values)
        for position, leaf in enumerate(self.leaves):
            if leaf.kind is not ARRAY:
                leaves[position] = leaves[position][()]
        return self.structure.unflatten(leaves)

    def finish(self, arguments: Sequence[object], values: Sequence[Value], leave: Exit) -> Any:
        """Do to these arguments what the call did to its own, and return what it returned."""
        made: dict[int, Any] = {}

        # Two functions, since one that called itself would keep the values until a collection.
        def fresh(leaf: Any) -> Any:
            if leaf.index not in made:
                made[leaf.index] = leave(values[leaf.index], leaf.kind, leaf.order)
                if not leaf.writeable:
                    made[leaf.index].setflags(write=False)
            return made[leaf.index]

        def build(leaf: Any) -> Any:
            if type(leaf) is Fresh:
                return fresh(leaf)
            if type(leaf) is View:
                owner = arguments[leaf.owner] if type(leaf.owner) is int else fresh(leaf.owner)
                return _rebuild(leaf, owner)
            if type(leaf) is PickedView:
                assert type(leaf.view.owner) is int
                owner = arguments[leaf.view.owner]
                if not any(isinstance(values[n], Tensor) for _, at in leaf.picks for n in at):
                    return _rebuild(_settled(leaf, values), owner)
                if type(owner) is Array:
                    return _pick_again(leaf, owner, values)
                return fresh(leaf.otherwise)
            return leaf.leaf

        out = self.structure.unflatten([build(leaf) for leaf in self.leaves])
        if self.writes:
            leave.write_back(arguments, {p: values[index] for p, index in self.writes.items()})
        return out


@for_any_size
def _long_axes(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def _has_true_strides(source: Any, layout: Layout) -> bool:
    if type(source) is Array:
        return layout_of(source).strides == layout.strides
    return bool(source.strides == tuple(stride * source.itemsize for stride in layout.strides))


def _settled(leaf: PickedView, values: Sequence[Value]) -> View:
    """The view, once its integers are known."""
    distance = sum(choices.distance_to([values[n] for n in at]) for choices, at in leaf.picks)
    region = leaf.view.region
    return leaf.view._replace(region=region._replace(offset=region.offset + distance))


def _pick_again(leaf: PickedView, owner: Array, values: Sequence[Value]) -> Any:
    """The view, for a caller that traces its integers in turn."""
    base, region, actual = leaf.view.base, leaf.view.region, layout_of(owner)
    shape = tuple(n for choices, _ in leaf.picks for n in choices.shape)
    strides = tuple(stride for choices, _ in leaf.picks for stride in choices.strides)
    swept = Layout(
        region.offset + actual.offset - base.offset,
        shape + region.shape,
        strides + region.strides,
        actual.writeable and (region.writeable or not base.writeable),
    )
    indices = [values[n] for _, at in leaf.picks for n in at]
    cell = PickedCell(cell_of(owner), swept, tuple(range(len(shape))), indices)
    return _part(region_of(cell, cell.layout, owner._kind), leaf.view.kind)


def _part(array: Any, kind: Kind) -> Any:
    return array if kind is ARRAY else {REAL: np.real, IMAG: np.imag}[kind](array)


@for_any_size
def _rebuild(leaf: View, owner: Any) -> Any:
    base, region, access = leaf.base, leaf.region, leaf.access
    traced = type(owner) is Array
    unit = 1 if traced else owner.itemsize
    actual = layout_of(owner) if traced else Layout(0, owner.shape, owner.strides)
    if region == base:
        rebuilt = owner
    else:
        if access is None:
            offset = actual.offset + unit * (region.offset - base.offset)
            layout: Any = Layout(offset, region.shape, tuple(unit * s for s in region.strides))
        else:
            layout = select(actual, access.key).region.select(access.axes)
            layout = layout.reshaped(access.distinct).broadcast(access.shape)
        rebuilt = (
            view(owner, layout._replace(writeable=actual.writeable))
            if traced
            else shadow(owner, *layout[:3])
        )
        if base.writeable and not region.writeable:
            rebuilt.setflags(write=False)
    return _part(rebuilt, leaf.kind)
