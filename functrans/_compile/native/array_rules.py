"""Lowers ops on larger arrays to fused expressions, and to loops over them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.indexing import sliced
from functrans._array.layout import Layout
from functrans._compile.native import axis_rules, matrix_rules, pointwise, solve_rules
from functrans._compile.native.expressions import (
    INDEX,
    LOAD,
    Expr,
    compare,
    copied,
    load,
    reachable,
    regions_read,
    select,
    with_regions,
)
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.scalar_rules import casts_to_integer, pointwise_rule
from functrans._compile.native.steps import ASK_NUMPY, Small
from functrans._compile.native.values import Fused, Values, stored
from functrans._graph.program import Node, Var
from functrans._ops.pointwise import POINTWISE, broadcast_shapes
from functrans._ops.shapes import along


def _view_layout(node: Node, layout: Layout) -> Any:
    name, params = node.op.name, node.params
    if name == "slice":
        return sliced(layout, params["key"])
    if name == "transpose":
        return layout.select(params["axes"])
    if name == "reshape":
        return layout.reshaped(params["shape"])
    return layout.broadcast(node.results[0].shape)


def view_in_memory(values: Values, node: Node) -> Fused | None:
    region = values.region(node.operands[0])
    layout = _view_layout(node, region.layout)
    return None if layout is None else stored(region.at(layout))


def _view(values: Values, node: Node) -> Fused | None:
    (x,), (result,) = node.operands, node.results
    form = values.fused(x, result.shape if node.op.name == "broadcast_to" else None)
    if node.op.name == "broadcast_to":
        return form
    if node.params.get("axes") == (1, 0) and type(x) is Var:
        values.transposes[result] = x
    if (region := form.region) and (layout := _view_layout(node, region.layout)):
        return stored(region.at(layout))
    if any(_view_layout(node, region.layout) is None for region in regions_read(form.value)):
        form = stored(values.materialise(form, tuple(range(len(x.shape)))))
    return form.viewed(result.shape, functools.partial(_view_layout, node))


def _pointwise(values: Values, node: Node) -> Fused | None:
    rule, (result,) = pointwise_rule(node), node.results
    if rule is None:
        return None
    if casts_to_integer(node):
        source = load(values.region(node.operands[0]))
        values.require(Fused(pointwise.fits_integer(source, result.dtype), result.shape), ASK_NUMPY)
    value = rule(*(values.fused(x, result.shape).value for x in node.operands))
    return Fused(copied(value) if value.text is LOAD else value, result.shape)


def _constant_offsets(axes: Layout, indices: Sequence[Any]) -> Any:
    """How far along each pick lies, if that is known now and is in bounds."""
    triples = list(zip(indices, axes.shape, axes.strides, strict=True))
    if not all(type(x) is not Var and ((-n <= x) & (x < n)).all() for x, n, _ in triples):
        return None
    offsets: Any = sum(x.astype(INDEX) % (n or 1) * stride for x, n, stride in triples)
    return offsets.astype(np.int32) if len(axes.span) < 2**31 else offsets


def _as_layout(offsets: Any) -> Layout | None:
    """The layout that has these addresses, if they are evenly spaced along each axis."""
    if not offsets.size:
        return None
    first = int(offsets.flat[0])
    nexts = (offsets.take(1 % n, axis).flat[0] for axis, n in enumerate(offsets.shape))
    layout = Layout(first, offsets.shape, tuple(int(x) - first for x in nexts))
    return layout if (layout.addresses() == offsets).all() else None


def _place(values: Values, node: Node, whole: Region, indices: Sequence[Any]) -> Expr:
    """A load of what a memory op addresses. It first requires every index to be in bounds."""
    layout = sliced(whole.layout, node.params["key"])
    if not indices:
        return load(whole.at(layout))
    axes, lead = node.params["axes"], broadcast_shapes(indices)
    rest = layout.select([axis for axis in range(len(layout.shape)) if axis not in axes])
    shape = lead + rest.shape

    def spread(region: Region) -> Region:
        strides = region.layout.broadcast(lead).strides + (0,) * len(rest.shape)
        return region.at(Layout(region.layout.offset, shape, strides))

    start = whole.at(Layout(layout.offset, shape, (0,) * len(lead) + rest.strides))
    if (offsets := _constant_offsets(layout.select(axes), indices)) is not None:
        if node.op.name == "take" and (even := _as_layout(offsets)):  # as sliding windows are
            strides = even.strides + rest.strides
            return load(whole.at(Layout(layout.offset + even.offset, shape, strides)))
        return load(start, pointwise.convert(load(spread(values.region(offsets))), INDEX))
    terms = []
    for axis, index in zip(axes, indices, strict=True):
        sizes = (INDEX.type(layout.shape[axis]), INDEX.type(layout.strides[axis]))
        length, stride = (values.fused(size, index.shape).value for size in sizes)
        given = pointwise.convert(load(values.region(index)), INDEX)
        wrapped = select(compare("lt", given, 0), given + length, given)
        if math.prod(lead):
            in_bounds = compare("ge", wrapped, 0) & compare("lt", wrapped, length)
            values.require(Fused(in_bounds, index.shape), ASK_NUMPY)
        terms.append(with_regions(wrapped * stride, spread))
    return load(start, functools.reduce(Expr.__add__, terms))


def _take(values: Values, node: Node) -> Small | Fused:
    x, *indices = node.operands
    whole, shape = values.region(x), node.results[0].shape
    if not indices and 0 < math.prod(shape) <= values.small_size:
        return values.loaded(whole.at(sliced(whole.layout, node.params["key"])))
    return Fused(copied(_place(values, node, whole, indices)), shape)


def _write(values: Values, node: Node, dying: Sequence[Var]) -> Fused:
    x, new, *indices = node.operands
    whole = values.region(x)
    place = _place(values, node, whole, indices)
    target, adds = place.payload, node.op.name == "add_at"
    if not indices and 0 < target.layout.size <= values.small_size:
        scalars = values.scalars(new)
        values.before_write(whole.buffer, new)
        values.store(scalars, target, adds)
        return stored(whole)
    reads = [x for x in reachable([values.fused(new, target.shape).value]) if x.text is LOAD]
    # Reading each element just before overwriting it is safe. Any other overlap is not.
    in_step = not indices and new in dying if type(new) is Var else True
    in_step = in_step and all(
        x.payload.buffer is not whole.buffer
        or (not x.operands and (x.payload == target or not x.payload.may_overlap(target)))
        for x in reads
    )
    values.before_write(whole.buffer, new if in_step else None)
    value = values.fused(new, target.shape).value
    values.loop(place + value if adds else value, place)
    return stored(whole)


def _join(values: Values, node: Node) -> Fused:
    (result,), axis = node.results, node.params["axis"]
    whole, start = allocate(result.shape, result.dtype), 0
    for x in node.operands:
        stop = start + (1 if node.op.name == "stack" else x.shape[axis])
        index = start if node.op.name == "stack" else slice(start, stop)
        target, start = whole.at(sliced(whole.layout, along(axis, index))), stop
        if type(x) is Var and values.is_scalars(x):
            values.store(values.scalars(x), target)
        else:
            values.loop(values.fused(x).value, load(target))
    return stored(whole)


def _reduce(values: Values, node: Node) -> Fused:
    form, axes = values.fused(node.operands[0]), node.params["axes"]
    if node.op.name == "sum":
        return matrix_rules.contract(values, form, axes)
    return accumulate(values, node.op.name, form, axes)


def _copy(values: Values, node: Node) -> Fused:
    form = values.fused(node.operands[0])
    return Fused(copied(form.value), form.shape)


_RULES: dict[str, Callable[[Values, Node], Any]] = {
    **dict.fromkeys(("slice", "transpose", "reshape", "broadcast_to", "stop_gradient"), _view),
    **dict.fromkeys(("concatenate", "stack"), _join),
    **dict.fromkeys(pointwise.COMBINERS, _reduce),
    **dict.fromkeys(("inv", "inverse_or_nan", "solve", "slogdet"), solve_rules.by_factors),
    "matmul": matrix_rules.matmul,
    **dict.fromkeys(("cumsum", "cumprod"), axis_rules.running_total),
    **dict.fromkeys(("argmax", "argmin"), axis_rules.rank_of_extreme),
    "searchsorted": axis_rules.search,
    "take": _take,
    "copy": _copy,
}


def lower(values: Values, node: Node, dying: Sequence[Var]) -> Any:
    if node.op.name in ("put", "add_at"):
        return _write(values, node, dying)
    rule = _pointwise if node.op in POINTWISE else _RULES.get(node.op.name)
    return rule(values, node) if rule else None
