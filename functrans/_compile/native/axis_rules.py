"""Lowers the ops that go along one axis: running totals, ranks of extremes and searches."""

import functools
import math

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native import pointwise
from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    compare,
    load,
    number,
    register_type,
    select,
)
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.ir import Function
from functrans._compile.native.memory import Region
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.scalar_rules import reduction_of
from functrans._compile.native.steps import ASK_NUMPY, Routine, addresses
from functrans._compile.native.vectors import Lanes
from functrans._core.spec import DType
from functrans._ir.program import Atom, Node, Var

_FEW_EDGES = 8


@functools.cache
def _running_text(reduction: str, dtype: DType) -> str:
    """It works in place. Its words are an address, and the lengths of the whole and of a row."""
    f = Function()
    scalar, first, size, length = Lanes(f, 1), f.pointer(0), f.word(2), f.word(3)
    with f.count(size, length) as start:
        row = f.moved(first, start, dtype.itemsize)
        total = f.variable(register_type(dtype), scalar.load(row, dtype))
        with f.count(length, start=1) as index:
            place = f.moved(row, index, dtype.itemsize)
            f.set(total, scalar.combine(reduction, dtype, f.get(total), scalar.load(place, dtype)))
            scalar.store(f.get(total), place, dtype)
    return f.text()


def running_total(forms: Forms, node: Node) -> Fused:
    (x,), axis = node.operands, node.params["axis"]
    order = (*(other for other in range(x.ndim) if other != axis), axis)
    target = forms.materialise(forms.fused(x), order)
    if x.shape[axis] > 1 and target.layout.size:
        text = _running_text(reduction_of(node.op), x.dtype)
        words = [*addresses(target), target.layout.size, x.shape[axis]]
        forms.steps.append(Routine("fused loops", text, words, [target.buffer]))
    return stored(target)


def _repeated_along(region: Region, shape: tuple[int, ...], axis: int) -> Expr:
    """A load of a region that lacks one axis of a shape."""
    strides = region.layout.strides
    return load(
        region.at(Layout(region.layout.offset, shape, (*strides[:axis], 0, *strides[axis:])))
    )


def rank_of_extreme(forms: Forms, node: Node) -> Fused | None:
    """The least index that holds the extreme, which is a NaN if there is any."""
    (x,), axis = node.operands, node.params["axis"]
    if not math.prod(x.shape):
        return None
    whole = stored(forms.region(x))
    extreme = accumulate(forms, reduction_of(node.op), whole, (axis,))
    best = _repeated_along(extreme.region or forms.materialise(extreme), x.shape, axis)
    is_best = compare("eq", whole.value, best) | pointwise.is_nan(whole.value)
    counting = forms.region(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1)))
    ranks = load(counting.at(counting.layout.broadcast(x.shape)))
    chosen = select(is_best, ranks, number(np.iinfo(INDEX).max, INDEX))
    return accumulate(forms, "min", Fused(chosen, x.shape), (axis,))


def _nearest_even_edge(forms: Forms, edges: Atom, keys: Expr) -> Expr | None:
    """Among constant edges that are evenly spaced, arithmetic can tell all but the nearest."""
    if type(edges) is Var or edges.dtype != np.float64 or (count := edges.shape[0]) < _FEW_EDGES:
        return None
    with np.errstate(all="ignore"):
        first, scale = (values := np.asarray(edges))[0], (count - 1) / np.ptp(values)
        if not np.all(abs((values - first) * scale - np.arange(count)) < 0.25):
            return None
    shape = keys.payload.shape
    start, stretch = (forms.fused(np.array(x), shape).value for x in (first, scale))
    place, last = (keys - start) * stretch + number(0.5, keys.dtype), number(count - 1, keys.dtype)
    place = select(compare("gt", place, 0), place, number(0, keys.dtype))
    return pointwise.convert(select(compare("lt", place, last), place, last), INDEX)


def search(forms: Forms, node: Node) -> Fused | None:
    """Bisection without branches. Only NumPy can say what it makes of NaN, or of unsorted edges."""
    edges, wanted = node.operands
    if edges.ndim != 1 or not edges.shape[0] or edges.dtype != wanted.dtype:
        return None
    table, (count,) = forms.region(edges), edges.shape
    (stride,), keys = table.layout.strides, load(forms.region(wanted))

    def shifted(by: int, shape: tuple[int, ...], *strides: int) -> Region:
        return table.at(Layout(table.layout.offset + by * stride, shape, strides))

    earlier, later = (load(shifted(by, (max(count - 1, 1),), stride)) for by in (0, count > 1))
    forms.require(Fused(compare("le", earlier, later), earlier.payload.shape), ASK_NUMPY)
    forms.require(Fused(~pointwise.is_nan(keys), wanted.shape), ASK_NUMPY)
    relation = "lt" if node.params["side"] == "left" else "le"
    low, zero = number(0, INDEX), number(0, INDEX)
    if (nearest := _nearest_even_edge(forms, edges, keys)) is not None:
        low, count = nearest, 1
    while count:  # the answer lies from `low` to `low + count`
        step = count // 2 or 1
        probe = shifted(step - 1, wanted.shape, *[0] * wanted.ndim)
        is_beyond = compare(relation, load(probe, low * number(stride, INDEX)), keys)
        low, count = low + select(is_beyond, number(step, INDEX), zero), count - step
    return Fused(low, wanted.shape)
