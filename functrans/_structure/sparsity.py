"""Finds which inputs each output element can depend on, from the ops alone.

It runs a program's JVP, in which only linear ops touch the tangents, on object arrays: each element
is the set of inputs that it may depend on. An op that moves elements is its own rule. An op that
has no rule makes every result depend on every operand.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np
import scipy.sparse

from functrans._core.dispatch import Op, Tensor, decide
from functrans._core.errors import ValueDependenceError
from functrans._core.spec import (
    NDArray,
    Shape,
    as_index,
    is_inexact,
)
from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.convolution import convolve
from functrans._ops.factorisations import solve_triangular
from functrans._ops.linalg import matmul, solve
from functrans._ops.memory import add_at, indexed_first, put, take
from functrans._ops.pointwise import POINTWISE, select
from functrans._ops.reductions import cumsum, total
from functrans._ops.windows import PADDED, position
from functrans._regions.branches import checkpoint, cond, parts_of, program_of
from functrans._regions.counted import loop
from functrans._regions.derived import run_dual
from functrans._regions.loops import scan, while_op
from functrans._transforms.jacobians import require_room

Inputs = frozenset[int]
NONE: Inputs = frozenset()

_MOST_STEPS = 200_000  # ops to follow through the repetitions of one loop
_INDEX = np.zeros((), np.int64)


def _either(a: Inputs, b: Inputs) -> Inputs:
    """It keeps a set that has it all, so that a dense dependence stays one shared object."""
    return a if a is b or b <= a else b if a <= b else a | b


def _all_of(sets: Iterable[Inputs]) -> Inputs:
    distinct = {id(x): x for x in sets if x}.values()
    return next(iter(distinct)) if len(distinct) == 1 else NONE.union(*distinct)


_union: Any = np.frompyfunc(_either, 2, 1)


def _array(sets: object, shape: Shape) -> NDArray:
    """A new array, from one set or from an array that broadcasts."""
    made = np.empty(shape, object)
    made[...] = sets
    return made


def _merged(x: NDArray, axes: Sequence[int]) -> NDArray:
    """The union along some axes, which are kept with length one."""
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1 if x.size else 0)
    return np.fromiter(map(_all_of, rows), object, len(rows)).reshape(shape)


def _is_known(x: Atom) -> TypeGuard[NDArray]:
    return type(x) is not Var and not isinstance(x, Tensor)


def _dense(node: Node, *operands: NDArray) -> list[Any]:
    return [_all_of(x for operand in operands for x in operand.flat)] * len(node.results)


def _pointwise(node: Node, *operands: NDArray) -> Any:
    if node.op is select and _is_known(condition := node.operands[0]):
        return np.where(condition, *operands[1:])
    found = functools.reduce(
        _union, [x for x in operands if x is not _nothing(x.shape)] or operands[:1]
    )
    if node.op.is_product:
        for factor in filter(_is_known, node.operands):
            found = found if factor.all() else np.where(factor != 0, found, _nothing(()))
    return found


def _moved(node: Node, *operands: NDArray) -> Any:
    return node.op.kernel(*operands, **node.params)


def _indices(given: Sequence[Any]) -> list[NDArray] | None:
    """Their values, if no variable decides them. The enclosing capture then guards on those."""
    if any(type(index) is Var for index in given):
        return None
    try:
        return [decide(index, "a sparsity pattern") for index in given]
    except ValueDependenceError:
        return None


def _take(node: Node, x: NDArray, *_: NDArray) -> Any:
    if (indices := _indices(node.operands[1:])) is not None:
        return node.op.kernel(x, *indices, **node.params)
    count = len(node.params["axes"])
    return _merged(indexed_first(x, **node.params), range(count))[(0,) * count]


def _write(node: Node, x: NDArray, new: NDArray, *given: NDArray) -> NDArray:
    x = x if x.flags.writeable else x.copy()
    indices, count = _indices(node.operands[2:]), len(given)
    if not node.op.combines and indices is not None:
        return node.op.kernel(x, new[()], *indices, **node.params)  # type: ignore[no-any-return]
    place = indexed_first(x, node.params["key"], node.params.get("axes", ()))
    lead = np.broadcast_shapes(*(index.shape for index in given))
    new = np.broadcast_to(new, lead + place.shape[count:])
    if not indices:  # whichever element is written, the old value may remain
        place[...] = _union(place, _merged(new, range(len(lead)))[(0,) * len(lead)])
    elif new.size:
        numbers = (
            np.arange(place.size).reshape(place.shape)[tuple(map(np.asarray, indices))].ravel()
        )
        order = np.argsort(numbers)
        targets, starts = np.unique(numbers[order], return_index=True)
        terms = new.ravel()[order].tolist()
        groups = (
            _all_of(terms[a:b]) for a, b in itertools.pairwise([*starts.tolist(), len(terms)])
        )
        at = np.unravel_index(targets, place.shape)
        place[at] = _union(place[at], np.fromiter(groups, object, len(targets)))
    return x


def _sum(node: Node, x: NDArray) -> NDArray:
    return _merged(x, node.params["axes"]).reshape(node.results[0].shape)


def _running_sum(node: Node, x: NDArray) -> Any:
    length = x.shape[node.params["axis"]]
    _require_entries(sum(map(len, x.flat)) * length // 2)
    return _union.accumulate(x, node.params["axis"])


def _product(node: Node, a: NDArray, b: NDArray) -> NDArray:
    """Only the entries that a constant factor does not multiply by zero count."""
    left, right = (x != 0 if _is_known(x) else None for x in node.operands)
    if a.ndim == 1:
        a, left = a[None], left if left is None else left[None]
    if b.ndim == 1:
        b, right = b[:, None], right if right is None else right[:, None]
    if left is not None and left.ndim == 2 and not left.all():
        found = np.concatenate([_merged(b[..., row, :], [b.ndim - 2]) for row in left], -2)
    elif right is not None and right.ndim == 2 and not right.all():
        found = np.concatenate([_merged(a[..., column], [a.ndim - 1]) for column in right.T], -1)
    else:
        found = _union(_merged(a, [a.ndim - 1]), _merged(b, [b.ndim - 2]))
    return found.reshape(node.results[0].shape)


def _convolution(node: Node, a: NDArray, b: NDArray) -> NDArray:
    long, short = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    n, taps, start = long.shape[-1], short.shape[-1], node.params["start"]
    full = _array(NONE, (*node.results[0].shape[:-1], n + taps - 1))
    for tap in range(taps):
        window = full[..., tap : tap + n]
        window[...] = _union(window, _union(long, short[..., tap, None]))
    return full[..., start : start + node.params["length"]]


def _per_matrix(node: Node, *operands: NDArray) -> Any:
    return functools.reduce(_union, (_merged(x, [x.ndim - 2, x.ndim - 1]) for x in operands))


def _inner(program: Program, node: Node, operands: Sequence[NDArray], fixed: int) -> list[NDArray]:
    """Follow a program that an op holds, of whose operands some are passed on as they are."""
    pairs = zip(program.inputs[:fixed], node.operands, strict=False)
    return _follow(program, operands, {x: given for x, given in pairs if type(given) is not Var})


def _branches(node: Node, *operands: NDArray) -> list[Any]:
    each = [_inner(program, node, operands, len(operands)) for program in node.programs.values()]
    return [functools.reduce(_union, results) for results in zip(*each, strict=True)]


def _scan(node: Node, *operands: NDArray) -> list[Any]:
    body, walk = node.params["body"], node.params["walk"]
    if walk.length * len(body.nodes) > _MOST_STEPS:
        return _dense(node, *operands)
    constants, carry, sequences = walk.split(operands)
    stacks = [_array(NONE, x.shape) for x in node.results[walk.carried :]]
    for index in range(walk.length)[:: -1 if walk.reverse else 1]:
        items = [x[index, ...] for x in sequences]
        outputs = _inner(body, node, [*constants, *carry, *items], walk.constants)
        carry = outputs[: walk.carried]
        for rows, item in zip(stacks, outputs[walk.carried :], strict=True):
            rows[index] = item[()]
    return [*carry, *stacks]


def _while(node: Node, *operands: NDArray) -> list[Any]:
    """Whatever any number of steps could reach."""
    body, count = node.params["body"], len(operands) - len(node.results)
    carry = list(operands[count:])
    for _ in range(min(100, _MOST_STEPS // (len(body.nodes) + 1))):
        after = _inner(body, node, [*operands[:count], *carry], count)
        grown = [_array(_union(a, b), a.shape) for a, b in zip(carry, after, strict=True)]
        if all(map(np.array_equal, grown, carry)):
            return carry
        carry = grown
    return _dense(node, *operands)


def _loop(node: Node, *operands: NDArray) -> list[Any]:
    """Step by step if their number is known, so that the indices in each are known too."""
    body, first = node.params["body"], len(operands) - len(node.results)
    if not _is_known(count := node.operands[0]) or count * len(body.nodes) > _MOST_STEPS:
        return _while(node._replace(operands=(body.inputs[0], *node.operands[1:])), *operands)
    carry = list(operands[first:])
    for index in map(as_index, range(count)):
        step = node._replace(operands=(index, *node.operands[1:]))
        carry = _inner(body, step, [*operands[:first], *carry], first)
    return carry


def _by_parts(node: Node, *operands: NDArray) -> list[Any]:
    return _inner(parts_of(node), node, operands, len(operands))


_RULES: dict[Op, Callable[..., Any]] = {
    **dict.fromkeys((put, add_at), _write),
    **dict.fromkeys((solve, solve_triangular), _per_matrix),
    **dict.fromkeys((cond, checkpoint), _branches),
    **dict.fromkeys(PADDED, _by_parts),
    loop: _loop,
    take: _take,
    total: _sum,
    cumsum: _running_sum,
    matmul: _product,
    convolve: _convolution,
    scan: _scan,
    while_op: _while,
}


def _rule_for(op: Op) -> Callable[..., Any]:
    return (
        _pointwise if op in POINTWISE else _moved if op.moves_elements else _RULES.get(op, _dense)
    )


@functools.lru_cache(maxsize=256)
def _nothing(shape: Shape) -> NDArray:
    return np.broadcast_to(_array(NONE, ()), shape)


def _is_index_arithmetic(node: Node, constants: dict[Var, Any]) -> bool:
    are_known = all(map(_is_known, renamed(node.operands, constants)))
    is_simple = node.op in POINTWISE or node.op in (take, position) or node.is_view
    return are_known and is_simple and not is_inexact(node.results[0])


def _follow(program: Program, given: Sequence[NDArray], constants: dict[Var, Any]) -> list[NDArray]:
    found = {
        x: sets
        for x, sets in zip(program.inputs, given, strict=True)
        if sets is not _nothing(x.shape)
    }

    def sets_of(x: Any) -> NDArray:
        return found[x] if type(x) is Var and x in found else _nothing(x.shape)

    for node, dying in zip(program.nodes, program.last_uses, strict=True):
        if constants and _is_index_arithmetic(node, constants):
            with contextlib.suppress(IndexError):  # which the program itself will raise
                node.run(constants)
        if node.op.jvp is not None and any(x in found for x in node.variables):
            operands = list(map(sets_of, node.operands))
            node = node._replace(operands=renamed(node.operands, constants))
            rule = _rule_for(node.op)
            try:
                results = rule(node, *operands)
            except IndexError:  # which the program itself will raise
                results = _dense(node, *operands)
            if not isinstance(results, list):
                results = [results]
            for x, sets in zip(node.results, results, strict=True):
                if is_inexact(x):
                    is_whole = isinstance(sets, np.ndarray) and sets.shape == x.shape
                    found[x] = sets if is_whole else _array(sets, x.shape)
        for x in dying:
            found.pop(x, None)
    return list(map(sets_of, program.outputs))


def _require_entries(count: int) -> None:
    fix = "Pass the pattern as `sparsity` if it has fewer entries, or else use jvp or vjp."
    require_room("the pattern of the Jacobian", 4 * count, [_INDEX], fix)


def pattern_of(program: Program) -> Any:
    """A boolean CSR matrix, with a row for each output element and a column for each input's."""
    count = len(program.inputs)
    pushing = program_of(lambda *x: run_dual(program, x[:count], x[count:])[1], *program.inputs * 2)
    columns = itertools.count()
    singletons = (frozenset([column]) for column in columns)
    seeds = [
        np.fromiter(singletons, object, math.prod(x.shape)).reshape(x.shape) for x in program.inputs
    ]
    found = iter(_follow(pushing, [*(_nothing(x.shape) for x in seeds), *seeds], {}))
    each = (next(found) if is_inexact(x) else _nothing(x.shape) for x in program.outputs)
    rows = [row for sets in each for row in sets.flat]
    starts = np.cumsum([0, *map(len, rows)])
    _require_entries(int(starts[-1]))
    indices = np.fromiter(itertools.chain.from_iterable(rows), np.int64, starts[-1])
    entries = np.ones(len(indices), bool), indices, starts
    return scipy.sparse.csr_array(entries, shape=(len(rows), next(columns))).sorted_indices()
