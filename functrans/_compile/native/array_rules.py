"""Lowers ops on larger arrays to fused expressions, and to loops over them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.indexing import sliced
from functrans._array.layout import Layout
from functrans._compile.native import axis_rules, matrix_rules, pointwise, solve_rules
from functrans._compile.native.convolution import convolution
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
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.scalar_rules import casts_to_integer, pointwise_rule, reduction_of
from functrans._compile.native.steps import ASK_NUMPY, Small
from functrans._compile.native.tight import stacks
from functrans._core.dispatch import Op
from functrans._core.sizes import for_any_size, sizes_of
from functrans._ir.program import Node, Var
from functrans._ops.control import opaque
from functrans._ops.convolution import convolve
from functrans._ops.determinants import slogdet
from functrans._ops.linalg import inv, inverse_or_nan, matmul, solve
from functrans._ops.memory import add_at, put, slice_op, take
from functrans._ops.ordering import search, share_ties
from functrans._ops.pointwise import POINTWISE, broadcast_shapes
from functrans._ops.reductions import REDUCTIONS, argmax, argmin, cumprod, cumsum, total
from functrans._ops.shapes import (
    along,
    broadcast_op,
    concatenate,
    copy,
    reshape_op,
    stack,
    transpose_op,
)
from functrans._ops.sizes import arange_op, size_op

Lowered = Small | Fused | list[Fused] | None


def view_layout(node: Node, layout: Layout) -> Any:
    op, params = node.op, node.params
    if op is slice_op:
        return sliced(layout, params["key"])
    if op is transpose_op:
        return layout.select(params["axes"])
    if op is reshape_op:
        return layout.reshaped(params["shape"])
    return layout.broadcast(node.results[0].shape)


def view_in_memory(forms: Forms, node: Node) -> Fused | None:
    region = forms.region(node.operands[0])
    layout = view_layout(node, region.layout)
    return None if layout is None else stored(region.at(layout))


def _view(forms: Forms, node: Node) -> Fused | None:
    (x,), (result,) = node.operands, node.results
    form = forms.fused(x, result.shape if node.op is broadcast_op else None)
    if node.op is broadcast_op:
        return form
    if node.params.get("axes") == (1, 0) and type(x) is Var:
        forms.transposes[result] = x
    if (region := form.region) and (layout := view_layout(node, region.layout)):
        return stored(region.at(layout))
    if any(view_layout(node, region.layout) is None for region in regions_read(form.value)):
        form = stored(forms.materialise(form, tuple(range(len(x.shape)))))
    return form.viewed(result.shape, functools.partial(view_layout, node))


def _pointwise(forms: Forms, node: Node) -> Fused | None:
    rule, (result,) = pointwise_rule(node), node.results
    if rule is None:
        return None
    if casts_to_integer(node):
        source = load(forms.region(node.operands[0]))
        forms.require(Fused(pointwise.fits_integer(source, result.dtype), result.shape), ASK_NUMPY)
    value = rule(*(forms.fused(x, result.shape).value for x in node.operands))
    return Fused(copied(value) if value.text is LOAD else value, result.shape)


def _constant_offsets(axes: Layout, indices: Sequence[Any]) -> Any:
    """How far along each pick lies, if that is known now and is in bounds."""
    triples = list(zip(indices, axes.shape, axes.strides, strict=True))
    if sizes_of(axes.shape + axes.strides):
        return None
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


def _place(forms: Forms, node: Node, whole: Region, indices: Sequence[Any]) -> Expr:
    """A load of what a memory op addresses. It first requires every index to be in bounds."""
    layout = sliced(whole.layout, node.params["key"])
    if not indices:
        return load(whole.at(layout))
    axes, lead = node.params["axes"], broadcast_shapes(indices)
    rest = layout.select([axis for axis in range(len(layout.shape)) if axis not in axes])
    shape = lead + rest.shape

    def per_pick(region: Region) -> Region:
        strides = region.layout.broadcast(lead).strides + (0,) * len(rest.shape)
        return region.at(Layout(region.layout.offset, shape, strides))

    start = whole.at(Layout(layout.offset, shape, (0,) * len(lead) + rest.strides))
    if (offsets := _constant_offsets(layout.select(axes), indices)) is not None:
        if node.op is take and (even := _as_layout(offsets)):  # as sliding windows are
            strides = even.strides + rest.strides
            return load(whole.at(Layout(layout.offset + even.offset, shape, strides)))
        return load(start, pointwise.convert(load(per_pick(forms.region(offsets))), INDEX))
    terms = []
    for axis, index in zip(axes, indices, strict=True):
        sizes = map(forms.constants.size, (layout.shape[axis], layout.strides[axis]))
        length, stride = (load(x.at(x.layout.broadcast(index.shape))) for x in sizes)
        given = pointwise.convert(load(forms.region(index)), INDEX)
        wrapped = select(compare("lt", given, 0), given + length, given)
        if math.prod(lead):
            in_bounds = compare("ge", wrapped, 0) & compare("lt", wrapped, length)
            forms.require(Fused(in_bounds, index.shape), ASK_NUMPY)
        terms.append(with_regions(wrapped * stride, per_pick))
    return load(start, functools.reduce(Expr.__add__, terms))


@for_any_size
def _take(forms: Forms, node: Node) -> Small | Fused:
    x, *indices = node.operands
    whole, shape = forms.region(x), node.results[0].shape
    if not indices and 0 < math.prod(shape) <= forms.small_size:
        return forms.loaded(whole.at(sliced(whole.layout, node.params["key"])))
    return Fused(copied(_place(forms, node, whole, indices)), shape)


@for_any_size
def _write(forms: Forms, node: Node, dying: Sequence[Var]) -> Fused:
    x, new, *indices = node.operands
    whole = forms.region(x)
    place = _place(forms, node, whole, indices)
    target, adds = place.payload, node.op.combines is np.add
    if not indices and 0 < target.layout.size <= forms.small_size:
        scalars = forms.scalars(new)
        forms.before_write(whole.buffer, new)
        forms.store(scalars, target, adds)
        return stored(whole)
    reads = [x for x in reachable([forms.fused(new, target.shape).value]) if x.text is LOAD]
    # Reading each element just before overwriting it is safe. Any other overlap is not.
    in_step = not indices and new in dying if type(new) is Var else True
    in_step = in_step and all(
        x.payload.buffer is not whole.buffer
        or (not x.operands and (x.payload == target or not x.payload.may_overlap(target)))
        for x in reads
    )
    forms.before_write(whole.buffer, new if in_step else None)
    value = forms.fused(new, target.shape).value
    forms.loop(place + value if adds else value, place)
    return stored(whole)


def _join(forms: Forms, node: Node) -> Fused:
    if node.op is concatenate and len(node.operands) == 1:
        return _copy(forms, node)
    (result,), axis = node.results, node.params["axis"]
    whole, start = allocate(result.shape, result.dtype), 0
    for x in node.operands:
        stop = start + (1 if node.op is stack else x.shape[axis])
        index = start if node.op is stack else slice(start, stop)
        target, start = whole.at(sliced(whole.layout, along(axis, index))), stop
        if type(x) is Var and forms.is_scalars(x):
            forms.store(forms.scalars(x), target)
        else:
            forms.loop(forms.fused(x).value, load(target))
    return stored(whole)


def _reduce(forms: Forms, node: Node) -> Fused:
    form, axes = forms.fused(node.operands[0]), node.params["axes"]
    if node.op is total:
        return matrix_rules.contract(forms, form, axes)
    return accumulate(forms, reduction_of(node.op), form, axes)


def _copy(forms: Forms, node: Node) -> Fused:
    form = forms.fused(node.operands[0])
    return Fused(copied(form.value), form.shape)


_RULES: dict[Op, Callable[[Forms, Node], Lowered]] = {
    **dict.fromkeys((slice_op, transpose_op, reshape_op, broadcast_op, opaque), _view),
    **dict.fromkeys((concatenate, stack), _join),
    **dict.fromkeys(REDUCTIONS.values(), _reduce),
    **dict.fromkeys((inv, inverse_or_nan, solve, slogdet), solve_rules.by_factors),
    matmul: matrix_rules.matmul,
    **dict.fromkeys((cumsum, cumprod), axis_rules.running_total),
    **dict.fromkeys((argmax, argmin), axis_rules.rank_of_extreme),
    search: axis_rules.search,
    convolve: convolution,
    take: _take,
    **dict.fromkeys((copy, share_ties), _copy),
    size_op: lambda forms, node: stored(forms.constants.size(node.params["length"])),
    arange_op: lambda forms, node: stored(forms.constants.counting(node.params["length"])),
}


def lower(forms: Forms, node: Node, dying: Sequence[Var]) -> Lowered:
    if node.op is put or node.op is add_at:
        return _write(forms, node, dying)
    rule = _pointwise if node.op in POINTWISE else _RULES.get(node.op)
    return (rule(forms, node) if rule else None) or stacks.as_routine(forms, node)
