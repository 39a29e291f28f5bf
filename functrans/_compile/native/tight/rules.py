"""What each op does inside a nest. A rule takes the node and its operands, and gives its result."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from functrans._compile.native import pointwise
from functrans._compile.native.array_rules import view_layout
from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    binary,
    compare,
    constant,
    is_native,
    number,
    scalar_array,
    select,
)
from functrans._compile.native.ir import Operand
from functrans._compile.native.scalar_rules import (
    Operations,
    casts_to_integer,
    pointwise_rule,
    reduction_of,
)
from functrans._compile.native.steps import error_at
from functrans._compile.native.tight import draws, indexing, stacks
from functrans._compile.native.tight.code import SMALL, Index, as_expression, as_operand
from functrans._compile.native.tight.elements import Arrays, Elements, Padding, derived, uniform
from functrans._core.dispatch import Op
from functrans._core.spec import DType, Shape
from functrans._ir.program import Node
from functrans._ops import windows
from functrans._ops.control import check, opaque
from functrans._ops.draws import draw
from functrans._ops.linalg import matmul
from functrans._ops.memory import add_at, put, slice_op, take
from functrans._ops.ordering import search, share_ties
from functrans._ops.pointwise import POINTWISE
from functrans._ops.reductions import REDUCTIONS, argmax, argmin, cumprod, cumsum
from functrans._ops.shapes import broadcast_op, concatenate, copy, reshape_op, stack, transpose_op

Rule = Callable[..., Elements | Sequence[Elements]]

_DOUBLE = np.dtype(np.float64)
_AS_SCALARS = Operations(SMALL)


def _pointwise(arrays: Arrays, node: Node, *operands: Elements) -> Elements:
    rule, (result,) = pointwise_rule(node), node.results
    assert rule is not None
    size = math.prod(result.shape)
    sources = [arrays.for_repeats(x, size) for x in operands]
    if casts_to_integer(node):
        for index in arrays.code.indices(result.shape, sources[0].counts_apart_from(0)):
            fits = pointwise.fits_integer(arrays.at(sources[0], index), result.dtype)
            arrays.code.require(fits, None)

    def compute(index: Index) -> Expr:
        return rule(*(arrays.broadcast_at(x, index) for x in sources))

    return derived(result.shape, result.dtype, compute, *sources, is_pointwise=True)


def _copy(arrays: Arrays, node: Node, x: Elements) -> Elements:
    return dataclasses.replace(x, place=None)


def _rearranged(
    arrays: Arrays, x: Elements, shape: Shape, sources: Sequence[int | None]
) -> Elements:
    """Each axis of the result is the given one of ``x``, or one that ``x`` is repeated along."""

    def compute(index: Index) -> Expr:
        picked = dict(zip(sources, index, strict=True))
        return arrays.at(x, tuple(picked.get(axis, 0) for axis in range(len(x.shape))))

    keeps_counts = all(count == 1 or axis in sources for axis, count in enumerate(x.counts))
    counts = tuple(n if a is None else x.counts[a] for n, a in zip(shape, sources, strict=True))
    padding = Padding(counts, x.padding.fill) if x.padding and keeps_counts else None
    return derived(shape, x.dtype, compute, x, padding=padding)


def _view(arrays: Arrays, node: Node, x: Elements) -> Elements:
    shape, old = node.results[0].shape, [a for a, n in enumerate(x.shape) if n != 1]
    if x.place and not x.padding and (layout := view_layout(node, x.place.layout)):
        return arrays.lying_in(x.place._replace(layout=layout))
    if node.op is slice_op:
        return indexing.take(arrays, node, x)
    if node.op is transpose_op:
        return _rearranged(arrays, x, shape, node.params["axes"])
    if node.op is broadcast_op:
        extra = len(shape) - len(x.shape)
        same = [
            a - extra if a >= extra and x.shape[a - extra] == n else None
            for a, n in enumerate(shape)
        ]
        return _rearranged(arrays, arrays.for_repeats(x, math.prod(shape)), shape, same)
    if [n for n in shape if n != 1] == [x.shape[axis] for axis in old]:
        return _rearranged(arrays, x, shape, [None if n == 1 else old.pop(0) for n in shape])
    arrays.assign(x, place := arrays.code.room(x.shape, x.dtype))
    return _view(arrays, node, arrays.lying_in(place))


def _join(arrays: Arrays, node: Node, *parts: Elements) -> Elements:
    (result,), axis, start = node.results, node.params["axis"], 0
    whole = arrays.code.room(result.shape, result.dtype)
    _, _, strides, _ = layout = whole.layout
    if node.op is stack:
        layout = layout.select([other for other in range(result.ndim) if other != axis])
    for x in parts:
        part = layout._replace(offset=start * strides[axis], shape=x.shape)
        arrays.assign(x, whole._replace(layout=part))
        start += 1 if node.op is stack else x.shape[axis]
    return arrays.lying_in(whole)


def _reduced(arrays: Arrays, name: str, x: Elements, axes: Shape) -> Elements:
    """As in every reduction that we compile, the terms of a long sum may come in another order."""
    code, is_sum = arrays.code, name == "sum" and x.dtype.kind == "f"
    wide = _DOUBLE if is_sum else x.dtype  # in place of pairwise sums
    start, combine = pointwise.identity(name, wide), pointwise.combiner(name, wide)
    counts, kept = (
        x.counts_apart_from(start.item()),
        [a for a in range(len(x.shape)) if a not in axes],
    )
    if is_sum and (counts != x.shape or math.prod(x.shape[axis] for axis in axes) > SMALL):
        combine = functools.partial(binary, "fadd reassoc")

    def some(items: Sequence[int] | Index, which: Sequence[int]) -> Index:
        return tuple(items[axis] for axis in which)

    shape = tuple(x.shape[axis] for axis in kept)
    totals = code.room(shape, wide)
    if kept and kept[-1] == len(x.shape) - 1:  # row by row, in the order of memory
        for index in code.indices(shape, some(counts, kept)):
            code.store(constant(start), totals, index)
        for index in code.indices(x.shape, counts):
            term, at = pointwise.convert(arrays.at(x, index), wide), some(index, kept)
            code.store(combine(code.load(totals, at), term), totals, at)
    else:
        for outer in code.indices(shape, some(counts, kept)):
            code.store(constant(start), total := code.room((), wide))
            for inner in code.indices(tuple(x.shape[a] for a in axes), some(counts, axes)):
                index = tuple(i for _, i in sorted(zip((*kept, *axes), outer + inner, strict=True)))
                term = pointwise.convert(arrays.at(x, index), wide)
                code.store(combine(code.load(total), term), total)
            code.store(code.load(total), totals, outer)
    padding = Padding(some(counts, kept), constant(start)) if some(counts, kept) != shape else None
    return _converted(arrays, arrays.lying_in(totals, padding), x.dtype)


def _converted(arrays: Arrays, x: Elements, dtype: DType) -> Elements:
    if x.dtype == dtype:
        return x
    padding = x.padding and x.padding._replace(fill=number(x.padding.fill.payload, dtype))
    return derived(
        x.shape, dtype, lambda i: pointwise.convert(arrays.at(x, i), dtype), x, padding=padding
    )


def _reduce(arrays: Arrays, node: Node, x: Elements) -> Elements:
    return _reduced(arrays, reduction_of(node.op), x, node.params["axes"])


def _matmul(arrays: Arrays, node: Node, a: Elements, b: Elements) -> Elements:
    """A sum over one axis of all the products, whose axes are the stack's and then i, k and j."""
    (result,), has_i, has_j = node.results, len(a.shape) > 1, len(b.shape) > 1
    stacked = result.shape[: result.ndim - has_i - has_j]
    a, b = (arrays.repeatable(x) if repeats else x for x, repeats in ((a, has_j), (b, has_i)))
    left, right = a.counts_apart_from(0), b.counts_apart_from(0)
    inner = right[-1 - has_j] if left[-1] == a.shape[-1] else left[-1]
    shape = (*stacked, *a.shape[-1 - has_i :], *b.shape[len(b.shape) - has_j :])
    counts = (*stacked, *left[-1 - has_i : -1], inner, *right[len(right) - has_j :])
    k, absorbing = len(stacked) + has_i, node.params.get("absorbing", ())
    multiply = pointwise.rule_for(
        ("multiply", "scale", "scale_either")[len(absorbing)], [a.dtype] * 2, a.dtype
    )
    assert multiply is not None

    def compute(index: Index) -> Expr:
        x = arrays.broadcast_at(a, index[: k + 1])
        y = arrays.broadcast_at(b, index[: len(stacked)] + index[k:])
        return multiply(y, x) if absorbing == (1,) else multiply(x, y)

    products = derived(shape, a.dtype, compute, padding=Padding(counts, number(0, a.dtype)))
    return _reduced(arrays, "sum", products, (k,))


def _along(
    arrays: Arrays, shape: Shape, axis: int, counts: Index
) -> Iterator[tuple[Index, Iterator[Index]]]:
    """For each line of an array along an axis: where it is, and the indices along it."""
    others = shape[:axis] + shape[axis + 1 :]
    for outer in arrays.code.indices(others):
        steps = arrays.code.indices(shape[axis : axis + 1], counts[axis : axis + 1])
        yield outer, ((*outer[:axis], *step, *outer[axis:]) for step in steps)


def _running(arrays: Arrays, node: Node, x: Elements) -> Elements:
    code, name = arrays.code, reduction_of(node.op)
    place, total = code.room(x.shape, x.dtype), code.room((), x.dtype)
    start = -0.0 if name == "sum" else 1  # adding a plain zero would lose the sign of another
    for _, line in _along(arrays, x.shape, node.params["axis"], x.shape):
        code.store(number(start, x.dtype), total)
        for index in line:
            code.store(
                pointwise.combiner(name, x.dtype)(code.load(total), arrays.at(x, index)), total
            )
            code.store(code.load(total), place, index)
    return arrays.lying_in(place)


def _rank_of_extreme(arrays: Arrays, node: Node, x: Elements) -> Elements:
    """The first of the extremes, or the first NaN."""
    code, name, axis = arrays.code, reduction_of(node.op), node.params["axis"]
    worst = pointwise.identity(name, x.dtype)
    ranks, best, rank = (
        code.room(node.results[0].shape, INDEX),
        code.room((), x.dtype),
        code.room((), INDEX),
    )
    for outer, line in _along(arrays, x.shape, axis, x.counts_apart_from(worst.item())):
        code.store(constant(worst), best)
        code.store(number(0, INDEX), rank)
        for index in line:
            old, new = code.load(best), arrays.at(x, index)
            holds_on = compare("ge" if name == "max" else "le", old, new) | pointwise.is_nan(old)
            holds_on = code.evaluate(holds_on)
            code.store(select(holds_on, old, new), best)
            code.store(select(holds_on, code.load(rank), as_expression(index[axis])), rank)
        code.store(code.load(rank), ranks, outer)
    return arrays.lying_in(ranks)


def _search(arrays: Arrays, node: Node, edges: Elements, wanted: Elements) -> Elements:
    """Bisection, in NumPy's order, in which NaN comes last."""
    code, edges = arrays.code, arrays.repeatable(edges)
    found, low, high = code.room(wanted.shape, INDEX), code.variable("i64"), code.variable("i64")

    def precedes(a: Expr, b: Expr) -> Expr:
        return compare("lt", a, b) | (pointwise.is_nan(b) & ~pointwise.is_nan(a))

    for index in code.indices(wanted.shape):
        key = arrays.at(wanted, index)
        code.set(low, 0)
        code.set(high, edges.shape[0])
        with code.repeat() as again:
            middle, _ = code.divide(code.add(code.get(low), code.get(high)), 2)
            edge = code.evaluate(edges.compute((middle,)))
            is_beyond = (
                precedes(edge, key) if node.params["side"] == "left" else ~precedes(key, edge)
            )
            choice = f"select i1 {code.evaluate(is_beyond).payload}, i64 {{}}, i64 {{}}".format
            code.set(low, code(choice(code.add(middle, 1), code.get(low))))
            code.set(high, code(choice(code.get(high), middle)))
            code.set(again, code.compare("slt", code.get(low), code.get(high)))
        code.store(as_expression(code.get(low)), found, index)
    return arrays.lying_in(found)


def _check(arrays: Arrays, node: Node, holds: Elements) -> Sequence[Elements]:
    for index in arrays.code.indices(holds.shape):
        error = error_at(node.line, lambda _: node.params["error"]())
        arrays.code.require(arrays.at(holds, index), error)
    return ()


def _within(arrays: Arrays, node: Node, x: Elements, *counts: Elements) -> Elements:
    given: list[Operand] = [as_operand(arrays.at(count)) for count in counts]
    padding = Padding(tuple(given), number(node.params["fill"], x.dtype))

    def compute(index: Index) -> Expr:
        return arrays.padded(arrays.at(x, index), index, x.shape, padding)

    return derived(x.shape, x.dtype, compute, x, padding=padding)


def _blank(arrays: Arrays, node: Node, anchor: Elements) -> Elements:
    (result,) = node.results
    return dataclasses.replace(uniform(number(0, result.dtype), result.shape), is_blank=True)


def _as_scalars(arrays: Arrays, node: Node, *operands: Elements) -> Elements | Sequence[Elements]:
    """Small linear algebra, by the rules that serve outside loops."""
    operation, code = _AS_SCALARS.of(node), arrays.code
    assert operation is not None
    given = [
        scalar_array([code.evaluate(x.compute(i)) for i in np.ndindex(x.shape)], x.shape)
        for x in operands
    ]
    conditions: list[Expr] = []
    made = operation.expand(lambda holds, _: conditions.append(holds), *given)
    values = iter(code.evaluate_all([*conditions, *itertools.chain(*(x.flat for x in made))]))
    for _ in conditions:
        code.require(next(values), None)
    places = [code.room(x.shape, x.dtype) for x in node.results]
    for place in places:
        for index in np.ndindex(place.layout.shape):
            code.store(next(values), place, index)
    results = list(map(arrays.lying_in, places))
    return results if node.op.multiple else results[0]


_RULES: dict[Op, Rule] = {
    **dict.fromkeys((slice_op, transpose_op, reshape_op, broadcast_op), _view),
    **dict.fromkeys((concatenate, stack), _join),
    **dict.fromkeys(REDUCTIONS.values(), _reduce),
    **dict.fromkeys((cumsum, cumprod), _running),
    **dict.fromkeys((argmax, argmin), _rank_of_extreme),
    **dict.fromkeys((put, add_at), indexing.write),
    **dict.fromkeys((windows.put_window, windows.add_window), indexing.write_window),
    **dict.fromkeys((copy, share_ties), _copy),
    opaque: lambda arrays, node, x: x,
    matmul: _matmul,
    check: _check,
    take: indexing.take,
    windows.position: indexing.position,
    windows.read_window: indexing.read_window,
    windows.within: _within,
    windows.blank: _blank,
}


def rule_for(node: Node) -> Rule | None:
    if not all(is_native(x.dtype) for x in (*node.operands, *node.results)):
        return None
    if node.op in POINTWISE:
        return _pointwise if pointwise_rule(node) else None
    if node.op is draw:
        return draws.draw if draws.is_native(node) else None
    if node.op is search:
        edges, wanted = node.operands
        return (
            _search if edges.ndim == 1 <= edges.shape[0] and edges.dtype == wanted.dtype else None
        )
    if rule := _RULES.get(node.op) or (_as_scalars if _AS_SCALARS.of(node) else None):
        return rule
    return stacks.in_a_nest if stacks.method_for(node) else None
