"""Lowers ops on larger arrays to fused expressions, loops over them, and BLAS calls."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.indexing import select as subscript
from functrans._array.layout import Layout, dense
from functrans._compile.native import blas, pointwise
from functrans._compile.native.expressions import (
    INDEX,
    LOAD,
    Expr,
    binary,
    compare,
    constant,
    copied,
    load,
    reachable,
    regions_read,
    select,
    with_regions,
)
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.scalar_rules import COMBINERS, casts_to_integer, pointwise_rule
from functrans._compile.native.steps import ASK_NUMPY, Product
from functrans._compile.native.values import Fused, Values, stored
from functrans._core.spec import DType, Shape
from functrans._graph.program import Node, Var
from functrans._ops.pointwise import POINTWISE, broadcast_shapes
from functrans._ops.shapes import along

_BLAS_FROM = 2048  # multiplications in one product, below which a plain loop is faster
_DOUBLE = np.dtype(np.float64)


def _keyed(layout: Layout, key: Any) -> Layout:
    if len(key) == len(layout.shape) and all(type(index) is int and index >= 0 for index in key):
        return Layout(layout.offset + sum(map(operator.mul, key, layout.strides)), (), ())
    return subscript(layout, key).region


def _view_layout(node: Node, layout: Layout) -> Any:
    name, params = node.op.name, node.params
    if name == "slice":
        return _keyed(layout, params["key"])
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


def _place(values: Values, node: Node, whole: Region, indices: Sequence[Any]) -> Expr:
    """A load of what a memory op addresses. It first requires every index to be in bounds."""
    layout = _keyed(whole.layout, node.params["key"])
    if not indices:
        return load(whole.at(layout))
    axes, lead = node.params["axes"], broadcast_shapes(indices)
    rest = layout.select([axis for axis in range(len(layout.shape)) if axis not in axes])
    shape = lead + rest.shape

    def spread(region: Region) -> Region:
        strides = region.layout.broadcast(lead).strides + (0,) * len(rest.shape)
        return region.at(Layout(region.layout.offset, shape, strides))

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
    start = whole.at(Layout(layout.offset, shape, (0,) * len(lead) + rest.strides))
    return load(start, functools.reduce(Expr.__add__, terms))


def _take(values: Values, node: Node, small_size: int) -> Any:
    x, *indices = node.operands
    place, shape = _place(values, node, values.region(x), indices), node.results[0].shape
    if not indices and math.prod(shape) <= small_size:
        return values.loaded(place.payload)
    return Fused(copied(place), shape)


def _write(values: Values, node: Node, dying: Sequence[Var], small_size: int) -> Fused:
    x, new, *indices = node.operands
    whole = values.region(x)
    place = _place(values, node, whole, indices)
    target, adds = place.payload, node.op.name == "add_at"
    if not indices and target.layout.size <= small_size:
        scalars = values.scalars(new)
        values.before_write(whole.buffer, new)
        values.store(np.asarray(values.loaded(target) + scalars) if adds else scalars, target)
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
    values.loop(place + value if adds else value, place, in_order=bool(indices))
    return stored(whole)


def _join(values: Values, node: Node) -> Fused:
    (result,), axis = node.results, node.params["axis"]
    whole, start = allocate(result.shape, result.dtype), 0
    for x in node.operands:
        stop = start + (1 if node.op.name == "stack" else x.shape[axis])
        index = start if node.op.name == "stack" else slice(start, stop)
        target, start = whole.at(_keyed(whole.layout, along(axis, index))), stop
        if type(x) is Var and values.is_scalars(x):
            values.store(values.scalars(x), target)
        else:
            values.loop(values.fused(x).value, load(target))
    return stored(whole)


def _identity(name: str, dtype: DType) -> np.generic:
    if name in ("max", "min") and dtype.kind != "b":
        low, high = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return dtype.type(low if name == "max" else high)  # type: ignore[no-any-return]
    return dtype.type(name in ("prod", "all", "min"))  # type: ignore[no-any-return]


def _accumulate(values: Values, name: str, form: Fused, axes: Shape) -> Fused:
    """Reduce by accumulating in memory, which LLVM turns into vector registers."""
    dtype = form.value.dtype
    sums_floats = name == "sum" and dtype.kind == "f"
    wide = _DOUBLE if sums_floats else dtype  # in place of NumPy's pairwise summation
    kept = [axis for axis in range(len(form.shape)) if axis not in axes]
    total = allocate(tuple(form.shape[axis] for axis in kept), wide)
    values.loop(constant(_identity(name, wide)), load(total))
    strides = dict(zip(kept, total.layout.strides, strict=True))
    spread = Layout(0, form.shape, tuple(strides.get(axis, 0) for axis in range(len(form.shape))))
    so_far, term = load(total.at(spread)), pointwise.convert(form.value, wide)
    combine = pointwise.rule_for(COMBINERS[name], [wide, wide], wide)
    assert combine is not None
    # The one liberty taken with floating point: the terms of a sum may be reordered.
    values.loop(
        binary("fadd reassoc", so_far, term) if sums_floats else combine(so_far, term), so_far
    )
    return Fused(pointwise.convert(load(total), dtype), total.shape)


def _reduce(values: Values, node: Node) -> Fused:
    return _accumulate(values, node.op.name, values.fused(node.operands[0]), node.params["axes"])


def _insert_axis(layout: Layout, axis: int) -> Layout:
    return _keyed(layout, (*[slice(None)] * axis, None))


def _matmul(values: Values, node: Node) -> Fused:
    (a, b), (result,) = node.operands, node.results
    left, right = values.region(a), values.region(b)
    left = left.at(_insert_axis(left.layout, 0)) if a.ndim == 1 else left
    right = right.at(_insert_axis(right.layout, 1)) if b.ndim == 1 else right
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    large = rows * depth * columns >= _BLAS_FROM and depth > 1 and rows * columns > 1
    if large and result.dtype.kind == "f" and max(rows, depth, columns) <= blas.LARGEST_EXTENT:
        form = _blas_product(values, left, right, (*stack, rows, columns))
    else:
        shape = (*stack, rows, depth, columns)
        left = left.at(_insert_axis(left.layout, len(left.shape)).broadcast(shape))
        right = right.at(_insert_axis(right.layout, len(right.shape) - 2).broadcast(shape))
        form = _accumulate(values, "sum", Fused(load(left) * load(right), shape), (len(shape) - 2,))
    return form.viewed(result.shape, lambda layout: dense(result.shape))


def _blas_product(values: Values, left: Region, right: Region, shape: Shape) -> Fused:
    target, stack = allocate(shape, left.dtype), shape[:-2] or (1,)
    regions = []
    for region in (left, right, target):
        if blas.matrix_form(region.layout) is None:
            region = values.materialise(stored(region), tuple(range(len(region.shape))))
        regions.append(region.at(region.layout.broadcast(stack + region.shape[-2:])))
    for outer in itertools.product(*map(range, stack[:-1])) if stack[-1] else ():
        values.steps.append(Product(*(x.at(_keyed(x.layout, outer)) for x in regions)))
    return stored(target)


def _copy(values: Values, node: Node) -> Fused:
    form = values.fused(node.operands[0])
    return Fused(copied(form.value), form.shape)


_RULES: dict[str, Callable[[Values, Node], Any]] = {
    **dict.fromkeys(("slice", "transpose", "reshape", "broadcast_to", "stop_gradient"), _view),
    **dict.fromkeys(("concatenate", "stack"), _join),
    **dict.fromkeys(COMBINERS, _reduce),
    "matmul": _matmul,
    "copy": _copy,
}


def lower(values: Values, node: Node, dying: Sequence[Var], small_size: int) -> Any:
    if node.op.name == "take":
        return _take(values, node, small_size)
    if node.op.name in ("put", "add_at"):
        return _write(values, node, dying, small_size)
    rule = _pointwise if node.op in POINTWISE else _RULES.get(node.op.name)
    return rule(values, node) if rule else None
