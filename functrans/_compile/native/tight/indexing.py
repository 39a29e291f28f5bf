"""The rules of a nest for reads and writes. Every index is checked before anything is touched."""

import functools
import math
from collections.abc import Callable, Sequence

from functrans._compile.native import pointwise
from functrans._compile.native.expressions import BOOL, INDEX, Expr, binary, compare, number, select
from functrans._compile.native.ir import Operand
from functrans._compile.native.steps import error_at
from functrans._compile.native.tight.code import Index, as_expression, as_operand
from functrans._compile.native.tight.elements import Arrays, Elements, Padding, derived
from functrans._core.spec import Shape
from functrans._ir.program import Node
from functrans._ops import memory, windows
from functrans._ops.pointwise import broadcast_shapes


def _wrapped(arrays: Arrays, index: Expr, length: int) -> Expr:
    given = pointwise.convert(index, INDEX)
    return arrays.code.evaluate(
        select(compare("lt", given, 0), given + number(length, INDEX), given)
    )


def _is_below(x: Expr, length: int) -> Expr:
    """And not negative."""
    return binary("icmp ult", x, number(length, INDEX), BOOL)


def _require_in_bounds(arrays: Arrays, node: Node, index: Elements, axis: int, length: int) -> None:
    error = error_at(node.line, functools.partial(windows.out_of_bounds, axis, length))
    for at in arrays.code.indices(index.shape, index.counts_apart_from(0) if length else None):
        given = arrays.code.evaluate(pointwise.convert(arrays.at(index, at), INDEX))
        holds = _is_below(_wrapped(arrays, given, length), length)
        arrays.code.require(holds, error, as_operand(given))


def position(arrays: Arrays, node: Node, index: Elements) -> Elements:
    length = node.params["length"]
    _require_in_bounds(arrays, node, index, node.params["axis"], length)
    return derived(
        index.shape, INDEX, lambda at: _wrapped(arrays, arrays.at(index, at), length), index
    )


def _locator(
    arrays: Arrays, node: Node, shape: Shape, indices: Sequence[Elements]
) -> Callable[[Index], Index]:
    """From an index of what a memory op reads or writes, to one of the whole array."""
    key, axes = node.params["key"], node.params.get("axes", ())
    chosen = [
        range(n)[item] for n, item in zip(shape, (*key, *[slice(None)] * len(shape)), strict=False)
    ]
    ranges = [(axis, x) for axis, x in enumerate(chosen) if isinstance(x, range)]
    lead = broadcast_shapes(node.operands[len(node.operands) - len(indices) :]) if indices else ()
    for axis, index in zip(axes, indices, strict=True) if math.prod(lead) else ():
        _require_in_bounds(arrays, node, index, ranges[axis][0], len(ranges[axis][1]))

    def locate(at: Index) -> Index:
        picks, rest = dict(zip(axes, indices, strict=True)), iter(at[len(lead) :])
        found: list[Operand] = [0 if isinstance(x, range) else x for x in chosen]
        for axis, (source, steps) in enumerate(ranges):
            if axis in picks:
                pick = arrays.broadcast_at(picks[axis], at[: len(lead)])
                step = as_operand(_wrapped(arrays, pick, len(steps)))
            else:
                step = next(rest)
            found[source] = arrays.code.moved_by(steps.start, steps.step, step)
        return tuple(found)

    return locate


def take(arrays: Arrays, node: Node, x: Elements, *indices: Elements) -> Elements:
    locate, (result,) = _locator(arrays, node, x.shape, indices), node.results
    x = arrays.repeatable(x) if any(index.shape for index in indices) else x
    return derived(result.shape, x.dtype, lambda at: arrays.at(x, locate(at)), x, *indices)


def write(arrays: Arrays, node: Node, x: Elements, new: Elements, *indices: Elements) -> Elements:
    code, place, adds = arrays.code, arrays.own_place(x), node.op is memory.add_at
    locate = _locator(arrays, node, x.shape, indices)
    shape = memory.take.infer(node.operands[0], *node.operands[2:], **node.params).shape
    counts = new.counts_apart_from(0) if adds and new.shape == shape else shape
    new = new if new.shape == shape else arrays.repeatable(new)
    for at in () if new.is_blank else code.indices(shape, counts):
        value, index = arrays.broadcast_at(new, at), locate(at)
        code.store(code.load(place, index) + value if adds else value, place, index)
    return arrays.lying_in(place)


def _window(
    arrays: Arrays, node: Node, shape: Shape, bounds: Sequence[Elements]
) -> tuple[Index, Index]:
    """Its starts and counts.

    Only a graph that was edited can hold a window that is out of bounds.
    """
    values = list(map(arrays.at, bounds))
    starts, counts = values[: len(shape)], values[len(shape) :]
    error = error_at(node.line, lambda _: IndexError("a window is out of bounds"))
    for start, count, step, size, length in zip(
        starts, counts, node.params["steps"], node.params["sizes"], shape, strict=True
    ):
        last = start + (count - number(1, INDEX)) * number(step, INDEX)
        fits = _is_below(count, size + 1) & _is_below(start, length) & _is_below(last, length)
        arrays.code.require(compare("eq", count, 0) | fits, error)
    return tuple(map(as_operand, starts)), tuple(map(as_operand, counts))


def read_window(arrays: Arrays, node: Node, x: Elements, *bounds: Elements) -> Elements:
    (starts, counts), sizes = _window(arrays, node, x.shape, bounds), node.params["sizes"]
    code, zero = arrays.code, number(0, x.dtype)

    def compute(at: Index) -> Expr:
        is_inside = code.is_within(at, counts, sizes)
        index = map(code.moved_by, starts, node.params["steps"], at)
        safe = (code.evaluate(select(is_inside, as_expression(i), number(0, INDEX))) for i in index)
        return select(is_inside, arrays.at(x, tuple(map(as_operand, safe))), zero)

    return derived(sizes, x.dtype, compute, x, padding=Padding(counts, zero))


def write_window(
    arrays: Arrays, node: Node, x: Elements, new: Elements, *bounds: Elements
) -> Elements:
    code, place = arrays.code, arrays.own_place(x)
    starts, counts = _window(arrays, node, x.shape, bounds)
    for at in code.indices(new.shape, counts):
        value, index = (
            arrays.at(new, at),
            tuple(map(code.moved_by, starts, node.params["steps"], at)),
        )
        adds = node.op is windows.add_window
        code.store(code.load(place, index) + value if adds else value, place, index)
    return arrays.lying_in(place)
