"""A stable ``argsort`` without branches on the data, which a processor could not predict.

Each element becomes an integer key. In a short run, an element's rank is a count of smaller keys,
which is vector work. A longer row is then merged from such runs.
"""

import math
from collections.abc import Callable

import numpy as np

from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    binary,
    compare,
    conversion,
    number,
    select,
)
from functrans._compile.native.ir import Operand
from functrans._compile.native.pointwise import convert, is_nan
from functrans._compile.native.tight.code import Code, Place, as_expression, as_operand, name_of
from functrans._compile.native.tight.methods import Method, span
from functrans._compile.native.vectors import Lanes
from functrans._core.dispatch import Op
from functrans._ir.program import Node
from functrans._ops.ordering import tie_means
from functrans._ops.reductions import argsort

_RUN = 64  # elements
_LONGEST = 2048  # outside a nest
_LAST = np.iinfo(INDEX).max


def _key(x: Expr) -> Expr:
    """An integer in NumPy's order, in which the zeros are equal and NaN comes last."""
    if x.dtype.kind != "f":
        return convert(x, INDEX) ^ number(~_LAST if x.dtype == np.uint64 else 0, INDEX)
    x = convert(x, np.dtype(np.float64))
    bits = conversion("bitcast", x + number(0, x.dtype), INDEX)
    flips = binary("ashr", bits, number(63, INDEX)) & number(_LAST, INDEX)
    return select(is_nan(x), number(_LAST, INDEX), bits ^ flips)


def _increase(code: Code, variable: str, by_one_if: Expr) -> None:
    step = name_of(code.evaluate(convert(by_one_if, INDEX)))
    code.set(variable, code.add(code.get(variable), step))


def _rank(code: Code, keys: Place, ties: Place, i: str, start: Operand, length: int) -> str:
    """Where one key belongs in its run: after all smaller ones, and its equals so far."""
    kind = f"<{length} x i64>"
    others = Lanes(code, length).load(code.address(keys, (start,)), INDEX)
    own = code.splat(name_of(code.load(keys, (i,))), "i64", length)
    are_less = code(f"sext <{length} x i1> {code(f'icmp slt {kind} {others}, {own}')} to {kind}")
    minus_count = code(f"call i64 @llvm.vector.reduce.add.v{length}i64({kind} {are_less})")
    equals = code.load(ties, (first := code.subtract(start, minus_count),))
    code.store(equals + number(1, INDEX), ties, (first,))
    return code.add(first, name_of(equals))


def _row(code: Code, pairs: Place, which: Operand) -> Place:
    """One of the two buffers, between which merges go to and fro."""
    start = code.address(pairs, (which, 0, 0))
    return Place(start, pairs.layout.select([1, 2]), INDEX)


def _move(code: Code, source: Place, old: str, target: Place, new: str) -> None:
    for part in range(2):
        code.store(code.load(source, (old, part)), target, (new, part))


def _merge(code: Code, source: Place, target: Place, start: str, middle: str, stop: str) -> None:
    """Pairs of a key and its index, from two sorted runs that lie side by side."""
    left, right = code.variable("i64", start), code.variable("i64", middle)
    with code.repeat() as again:
        i, j = code.get(left), code.get(right)
        takes_right = code.evaluate(compare("lt", *(code.load(source, (k, 0)) for k in (j, i))))
        taken = code.evaluate(select(takes_right, as_expression(j), as_expression(i)))
        _move(code, source, name_of(taken), target, code.add(i, code.subtract(j, middle)))
        _increase(code, left, ~takes_right)
        _increase(code, right, takes_right)
        i, j = code.get(left), code.get(right)
        has_left, has_right = code.compare("slt", i, middle), code.compare("slt", j, stop)
        code.set(again, code(f"and i1 {has_left}, {has_right}"))
    with span(code, i, middle) as k:
        _move(code, source, k, target, code.add(k, code.subtract(stop, middle)))
    with span(code, j, stop) as k:
        _move(code, source, k, target, k)


def _merge_runs(code: Code, pairs: Place, passes: int) -> None:
    _, n, _ = pairs.layout.shape
    with code.count(passes) as done:
        parity, width = code(f"and i64 {done}, 1"), code(f"shl i64 {_RUN}, {done}")
        source, target = _row(code, pairs, parity), _row(code, pairs, code.subtract(1, parity))
        with code.count(n, code.multiply(width, 2)) as start:
            middle = code.least(code.add(start, width), n)
            stop = code.least(code.add(middle, width), n)
            # With no second run, these are the same element, and so in order.
            ends = code.subtract(middle, 1), code.least(middle, n - 1)
            is_in_order = code.evaluate(compare("le", *(code.load(source, (k, 0)) for k in ends)))
            for copies in code.either(name_of(is_in_order), True, False):
                if copies:
                    with code.count(stop, 1, start) as k:
                        _move(code, source, k, target, k)
                else:
                    _merge(code, source, target, start, middle, stop)
        code.spend(8 * n)


def _argsort(code: Code, x: Place, order: Place) -> None:
    (n,) = x.layout.shape
    run = min(1 << max(n - 1, 1).bit_length(), _RUN)
    length = -(-n // run) * run
    keys, ties = code.room((length,), INDEX), code.room((n,), INDEX)
    with code.count(n) as i:
        code.store(_key(code.load(x, (i,))), keys, (i,))
        code.store(number(0, INDEX), ties, (i,))
    with span(code, n, length) as i:  # so that every run is whole
        code.store(number(_LAST, INDEX), keys, (i,))
    if n <= run:
        with code.count(n) as i:
            code.store(as_expression(i), order, (_rank(code, keys, ties, i, 0, run),))
        return
    pairs, passes = code.room((2, n, 2), INDEX), ((n - 1) // _RUN).bit_length()
    with code.count(n) as i:
        rank = _rank(code, keys, ties, i, code(f"and i64 {i}, {-_RUN}"), _RUN)
        code.store(code.load(keys, (i,)), pairs, (0, rank, 0))
        code.store(as_expression(i), pairs, (0, rank, 1))
    _merge_runs(code, pairs, passes)
    with code.count(n) as i:
        code.store(code.load(pairs, (passes % 2, i, 1)), order, (i,))


def _argsort_of_truths(code: Code, x: Place, order: Place) -> None:
    """As a mask is compacted. The true ones begin where the false ones will end."""
    (n,), next_false, next_true = x.layout.shape, code.variable("i64", 0), code.variable("i64", 0)
    with code.count(n) as i:
        _increase(code, next_true, ~code.load(x, (i,)))
    with code.count(n) as i:
        truth = code.load(x, (i,))
        rank = select(truth, *(as_expression(code.get(each)) for each in (next_true, next_false)))
        code.store(as_expression(i), order, (as_operand(code.evaluate(rank)),))
        _increase(code, next_true, truth)
        _increase(code, next_false, ~truth)


def _tie_means(code: Code, x: Place, ordered: Place, means: Place) -> None:
    (n,), first, total = x.layout.shape, code.variable("i64", 0), code.room((), np.dtype(float))
    code.store(nothing := number(-0.0, total.dtype), total)
    with code.count(n) as i:
        code.store(code.load(total) + convert(code.load(x, (i,)), total.dtype), total)
        stop = code.add(i, 1)
        own, following = (code.load(ordered, (k,)) for k in (i, code.least(stop, n - 1)))
        ends = compare("ne", own, following) | compare("eq", as_expression(stop), n)
        with code.when(name_of(code.evaluate(ends))):
            count = convert(as_expression(code.subtract(stop, code.get(first))), total.dtype)
            mean = code.evaluate(convert(code.load(total) / count, means.dtype))
            with code.count(stop, 1, code.get(first)) as k:
                code.store(mean, means, (k,))
            code.set(first, stop)
            code.store(nothing, total)


def _by_rows(write: Callable[..., None], node: Node, axis: int, cost: int) -> Method:
    shape = node.operands[0].shape
    return Method(write, shape[:axis] + shape[axis + 1 :], cost * shape[axis], axis)


def _argsort_method(node: Node) -> Method:
    (x,), axis = node.operands, node.params["axis"]
    if x.dtype.kind == "b":
        return _by_rows(_argsort_of_truths, node, axis, cost=8)
    return _by_rows(_argsort, node, axis, cost=16 * math.ceil(math.log2(x.shape[axis] + 1)))


def _tie_means_method(node: Node) -> Method | None:
    x, _ = node.operands
    return _by_rows(_tie_means, node, x.ndim - 1, cost=16) if x.dtype.kind == "f" else None


def is_faster_in_numpy(node: Node) -> bool:
    """It has a radix sort for narrow integers, and gains from any order that a long row has."""
    x = node.operands[0]
    if node.op is not argsort or x.dtype.kind == "b":
        return False
    return x.shape[node.params["axis"]] > (_RUN if x.dtype.itemsize <= 2 else _LONGEST)


METHODS: dict[Op, Callable[[Node], Method | None]] = {
    argsort: _argsort_method,
    tie_means: _tie_means_method,
}
