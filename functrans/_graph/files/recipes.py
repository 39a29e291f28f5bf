"""The recipe for a graph's writes and results.

A view is rebuilt from strides, which nothing checks later. So one that has been read is known to
show only elements of its owner, given what the graph checks of its arguments on every call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.access import Access, position
from functrans._array.kinds import ARRAY, IMAG, REAL, SCALAR, WEAK
from functrans._array.layout import Layout
from functrans._core.sizes import for_any_size, typical
from functrans._core.spec import (
    NDArray,
    Shape,
    Shaped,
    Spec,
    filled,
    spec_of,
)
from functrans._graph.files import fields
from functrans._graph.files.fields import Json, exactly, expect, item_of, named, record
from functrans._graph.files.trees import read_static, read_structure, write_static, write_structure
from functrans._ir.program import Atom, Var
from functrans._ops.conditions import broadcasts, is_permutation
from functrans._ops.memory import is_key, sliced_shape
from functrans._transforms.outcome import Constant, Fresh, Outcome, PickedView, View

KINDS = {"array": ARRAY, "scalar": SCALAR, "number": WEAK}
_PARTS = {"whole": ARRAY, "real": REAL, "imag": IMAG}

_MAX_LISTED = 2**22  # elements of a view whose addresses must be checked one by one


def stand_in_for(x: Shaped) -> NDArray:
    return filled(tuple(map(typical, x.shape)), x.dtype)


def write_outcome(outcome: Outcome) -> Json:
    return {
        "structure": write_structure(outcome.structure),
        "leaves": list(map(_write_leaf, outcome.leaves)),
        "writes": [{"argument": p, "output": index} for p, index in outcome.writes.items()],
    }


def _write_leaf(leaf: Any) -> Json:
    if type(leaf) is Constant:
        return {"static": write_static(leaf.leaf)}
    if type(leaf) is Fresh:
        return {"new": _write_fresh(leaf)}
    if type(leaf) is View:
        return {"view": _write_view(leaf)}
    moves = [{"axes": _write_layout(axes), "outputs": list(at)} for axes, at in leaf.picks]
    body = {"view": _write_view(leaf.view), "moves": moves, "copy": _write_fresh(leaf.otherwise)}
    return {"moved_view": body}


def _write_fresh(leaf: Fresh) -> Json:
    return {
        "output": leaf.index,
        "kind": fields.name_in(KINDS, leaf.kind),
        "order": None if leaf.order is None else list(leaf.order),
        "writeable": bool(leaf.writeable),
    }


def _write_layout(layout: Layout) -> Json:
    return {
        "offset": fields.write_integer(layout.offset),
        "shape": fields.write_integers(layout.shape),
        "strides": fields.write_integers(layout.strides),
        "writeable": bool(layout.writeable),
    }


def _write_view(leaf: View) -> Json:
    owner, access = leaf.owner, leaf.access
    steps = access and {
        "key": fields.write_key(access.key),
        "axes": list(access.axes),
        "shape": fields.write_integers(access.distinct),
    }
    return {
        "of": {"new": _write_fresh(owner)} if isinstance(owner, Fresh) else {"argument": owner},
        "base": _write_layout(leaf.base),
        "region": _write_layout(leaf.region),
        "part": fields.name_in(_PARTS, leaf.kind),
        "steps": steps,
    }


def _read_layout(found: Json) -> Layout:
    offset, shape, strides, writeable = record(found, "offset", "shape", "strides", "writeable")
    offset, shape = fields.integer(offset), fields.read_shape(shape)
    strides = fields.integers(strides)
    expect(len(shape) == len(strides), "a layout has more or fewer strides than axes")
    expect(all(abs(x) <= fields.MAX_ELEMENTS for x in (offset, *strides)), "a layout is too large")
    return Layout(offset, shape, strides, exactly(bool, writeable))


@for_any_size
def _long(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def _read_steps(found: Json, base: Layout, region: Layout) -> Access:
    key, axes, shape = record(found, "key", "axes", "shape")
    key, axes, shape = fields.read_key(key), fields.integers(axes), fields.read_shape(shape)
    expect(is_key(key, base.shape), "a view's key is out of bounds")
    sliced = sliced_shape(base.shape, key)
    expect(is_permutation(axes, len(sliced)), "a view has no valid axis order")
    box = tuple(sliced[axis] for axis in axes)
    leads_there = _long(box) == _long(shape) and broadcasts(shape, region.shape)
    expect(leads_there, "a view's steps do not lead to its shape")
    return Access(base, key, axes, box, shape, region.shape)


def _expect_within(base: Layout, region: Layout) -> None:
    (low, high), (first, end) = base.bounds, region.bounds
    inside = base.is_nested() and low <= first and end <= high
    if inside and high - low > base.size:  # the base has gaps
        expect(region.size <= _MAX_LISTED, "a view of an array with gaps is too large to check")
        addresses = region.addresses()
        axes = list(zip(position(base, addresses), base.shape, base.strides, strict=True))
        inside = all(np.all((index >= 0) & (index < n)) for index, n, _ in axes) and np.array_equal(
            base.offset + sum(index * stride for index, _, stride in axes), addresses
        )
    expect(inside, "a view reaches outside its array")


class RecipeReader:
    """``arguments`` are the traced leaves by position, and ``strides`` what a call requires."""

    def __init__(
        self, arguments: Mapping[int, Var], strides: Sequence[Any] | None, outputs: Sequence[Atom]
    ) -> None:
        self._arguments, self._strides, self._outputs = arguments, strides, outputs
        self._made: dict[int, Fresh] = {}

    def outcome(self, found: Json) -> Outcome:
        structure, leaves, writes = record(found, "structure", "leaves", "writes")
        parts = list(map(self._leaf, exactly(list, leaves)))
        tree = read_structure(structure, list(map(self._stand_in, parts)))
        return Outcome.of(tree, parts, dict(map(self._write, exactly(list, writes))))

    def _argument(self, found: Json) -> Var:
        expect(exactly(int, found) in self._arguments, "a view or a write is of no traced argument")
        return self._arguments[exactly(int, found)]

    def _write(self, found: Json) -> tuple[int, int]:
        argument, output = record(found, "argument", "output")
        target, value = self._argument(argument), item_of(self._outputs, output)
        expect(spec_of(target) == spec_of(value), "a write does not fit its argument")
        return argument, output

    def _stand_in(self, leaf: Any) -> Any:
        if type(leaf) is Constant:
            return leaf.leaf
        view = leaf.view if type(leaf) is PickedView else leaf
        if type(view) is View:
            return stand_in_for(Spec(view.region.shape, float))
        return stand_in_for(self._outputs[leaf.index])

    def _leaf(self, found: Json) -> Any:
        tag, body = fields.tagged(found)
        readers = {
            "static": lambda body: Constant(read_static(body)),
            "new": self._fresh,
            "view": self._view,
            "moved_view": self._moved_view,
        }
        return named(readers, tag)(body)

    def _fresh(self, found: Json) -> Fresh:
        index, kind, order, writeable = record(found, "output", "kind", "order", "writeable")
        value = item_of(self._outputs, index)
        order = None if order is None else fields.integers(order)
        leaf = Fresh(index, named(KINDS, kind), order, exactly(bool, writeable))
        expect(order is None or is_permutation(order, value.ndim), "a result has no valid order")
        is_scalar = not value.shape and leaf.writeable
        expect(leaf.kind is ARRAY or is_scalar, "a scalar result is an array")
        expect(self._made.setdefault(index, leaf) == leaf, "one result is laid out in two ways")
        return leaf

    def _view(self, found: Json) -> View:
        of, base, region, part, steps = record(found, "of", "base", "region", "part", "steps")
        base, region, (tag, owner) = _read_layout(base), _read_layout(region), fields.tagged(of)
        if tag == "new":
            owner = self._fresh(owner)
            value = self._outputs[owner.index]
            order = range(value.ndim) if owner.order is None else owner.order
            strides_hold = base.shape == value.shape and base.select(order).is_contiguous()
            expect(owner.kind is ARRAY, "a view is of a scalar")
        else:
            expect(tag == "argument", "a view has no owner")
            value = self._argument(owner)
            strides = [stride for n, stride in zip(base.shape, base.strides, strict=True) if n > 1]
            strides_hold = self._strides is not None and self._strides[owner] == strides
        expect(base.shape == value.shape and region.size, "a view does not fit its array")
        kind = named(_PARTS, part)
        expect(kind is ARRAY or value.dtype.kind == "c", "a real array has no parts to view")
        if steps is not None:
            return View(owner, base, region, kind, _read_steps(steps, base, region))
        expect(strides_hold, "a view relies on strides that its array need not have")
        _expect_within(base, region)
        return View(owner, base, region, kind, None)

    def _moved_view(self, found: Json) -> PickedView:
        view, moves, copy = record(found, "view", "moves", "copy")
        view, picks = self._view(view), []
        expect(type(view.owner) is int and not view.access, "a view that moves has fixed steps")
        swept = view.region
        for move in exactly(list, moves):
            axes, at = record(move, "axes", "outputs")
            axes = _read_layout(axes)
            indices = [item_of(self._outputs, n) for n in exactly(list, at)]
            are_integers = all(not x.shape and x.dtype.kind in "iu" for x in indices)
            fit = len(indices) == len(axes.shape) and axes.size > 0
            expect(are_integers and fit, "a view is not moved by one integer for each axis")
            swept = Layout(swept.offset, axes.shape + swept.shape, axes.strides + swept.strides)
            picks.append((axes, tuple(at)))
        _expect_within(view.base, swept)
        return PickedView(view, tuple(picks), self._fresh(copy))
