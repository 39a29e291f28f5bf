"""Ops on small arrays. Most need no rule: their kernels run on arrays of expressions.

Lowering only notes which operation an op is. Its rule runs once for each distinct block.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from functrans._compile.native import pointwise, special
from functrans._compile.native.expressions import (
    BOOL,
    CONSTANT,
    Expr,
    compare,
    constant,
    is_native,
    number,
    reachable,
    scalar_array,
    select,
    unknown,
)
from functrans._compile.native.small_linalg import Elimination, eliminate
from functrans._compile.native.steps import ASK_NUMPY, Operation
from functrans._core.dispatch import Aliasing, Op
from functrans._core.sizes import for_any_size
from functrans._core.spec import DType, NDArray, Shape
from functrans._ir.passes import hashable_params
from functrans._ir.program import Node, Var
from functrans._ops.determinants import det, slogdet
from functrans._ops.linalg import inv, inverse_or_nan, matmul, solve
from functrans._ops.pointwise import POINTWISE, astype
from functrans._ops.reductions import REDUCTIONS, cumprod, cumsum
from functrans._ops.ufuncs import power

Require = Callable[[Expr, Expr], None]

_MATRIX = (inv, inverse_or_nan, solve, det, slogdet)
_SMALL_MATRICES = 36  # elements
_ASK_NUMPY = constant(np.int32(ASK_NUMPY))


def reduction_of(op: Op) -> str:
    """The backend's name for the way in which an op combines elements."""
    assert op.combines is not None
    return REDUCTIONS[op.combines].name


def _short_cut(node: Node) -> pointwise.ElementRule | None:
    exponent = node.operands[-1]
    is_fixed = node.op is power and type(exponent) is not Var and not exponent.shape
    return pointwise.power_rule(np.asarray(exponent).flat[0]) if is_fixed else None


def pointwise_rule(node: Node) -> pointwise.ElementRule | None:
    dtypes = [x.dtype for x in node.operands]
    return (
        _short_cut(node)
        or pointwise.rule_for(node.op.name, dtypes, node.results[0].dtype)
        or special.rule_for(node)
    )


def casts_to_integer(node: Node) -> bool:
    """Whether it is a cast whose result, out of range, only NumPy can say."""
    return (
        node.op is astype
        and node.operands[0].dtype.kind == "f"
        and node.results[0].dtype.kind in "iu"
    )


def _pointwise(node: Node, require: Require, *operands: NDArray) -> NDArray | None:
    rule, (result,) = pointwise_rule(node), node.results
    if rule is None:
        return None
    for x in operands[0].flat if casts_to_integer(node) else ():
        require(pointwise.fits_integer(x, result.dtype), _ASK_NUMPY)

    def element(*items: Expr) -> Expr:
        if all(item.text is CONSTANT for item in items) and not node.raises:
            with np.errstate(all="ignore"):
                return constant(
                    node.op.kernel(*(item.payload for item in items), **node.params)[()]
                )
        return rule(*items)

    columns = [
        (x if x.shape == result.shape else np.broadcast_to(x, result.shape)) for x in operands
    ]
    return scalar_array(list(map(element, *(x.flat for x in columns))), result.shape)


def _run_kernel(node: Node, require: Require, *given: NDArray) -> NDArray | None:
    count = node.op.first_index or len(given)
    operands, indices = list(given[:count]), node.operands[count:]
    if any(type(index) is Var for index in indices):
        return None
    if node.op.aliasing is Aliasing.CONSUME:
        operands[0] = operands[0].copy()
        operands[1] = operands[1][()]  # an element must not be stored as a 0-d array
    try:
        out = node.op.kernel(*operands, *indices, **node.params)
    except IndexError:
        return None  # to be raised when the program runs
    return out if isinstance(out, np.ndarray) else scalar_array([out], ())


def _reduce(node: Node, require: Require, x: NDArray) -> NDArray:
    (result,), axes = node.results, node.params["axes"]
    combine = pointwise.combiner(reduction_of(node.op), result.dtype)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(result.shape), -1)
    return scalar_array([functools.reduce(combine, row) for row in rows], result.shape)


def _matmul(node: Node, require: Require, a: NDArray, b: NDArray) -> NDArray:
    out = np.asarray(a @ b)
    if "absorbing" in node.params:  # the zero rule changes only a result that is NaN without it
        witness = functools.reduce(Expr.__add__, out.flat)
        require(compare("eq", witness, witness), _ASK_NUMPY)
    return out


def _slogdet(done: Elimination) -> list[Expr]:
    signs = functools.reduce(Expr.__mul__, map(pointwise.sign, done.pivots()))
    logs = (pointwise.log(pointwise.magnitude(pivot)) for pivot in done.pivots())
    return [select(done.negated, -signs, signs), functools.reduce(Expr.__add__, logs)]


def _matrix(node: Node, require: Require, a: NDArray, *given: NDArray) -> Any:
    op, size = node.op, a.shape[-1]
    dtype, shape = node.operands[0].dtype, node.results[0].shape
    if dtype.itemsize < 8:  # NumPy factorises in double precision whatever it is given
        return None
    if given:
        a, sides = np.broadcast_to(a, (*shape[:-1], size)), np.broadcast_to(given[0], shape)
    else:
        columns = np.eye(size, size if op in (inv, inverse_or_nan) else 0)
        sides = scalar_array([number(x, dtype) for x in columns.flat], columns.shape)
        sides = np.broadcast_to(sides, a.shape[:-1] + columns.shape[1:])
    found = [eliminate(a[at].tolist(), sides[at].tolist()) for at in np.ndindex(a.shape[:-2])]
    if op is det:
        return scalar_array([done.determinant() for done in found], shape)
    for done in found:  # whether a nearly singular matrix counts as singular is for LAPACK to say
        require(done.is_regular, _ASK_NUMPY)
    if op is slogdet:
        return [scalar_array(column, shape) for column in zip(*map(_slogdet, found), strict=True)]
    return scalar_array([x for done in found for row in done.solution() for x in row], shape)


def _accumulate(node: Node, require: Require, x: NDArray) -> NDArray:
    assert node.op.combines is not None
    return node.op.combines.accumulate(x, node.params["axis"])


ScalarRule = Callable[..., NDArray | list[NDArray] | None]
_RULES: dict[Op, ScalarRule] = {
    matmul: _matmul,
    **dict.fromkeys(REDUCTIONS.values(), _reduce),
    **dict.fromkeys(_MATRIX, _matrix),
    **dict.fromkeys((cumsum, cumprod), _accumulate),
}


def _rule_for(op: Op) -> ScalarRule | None:
    if op in POINTWISE:
        return _pointwise
    return _run_kernel if op.moves_elements or op.first_index else _RULES.get(op)


def _operation(node: Node) -> Operation | None:
    """Try an op's rule on unknown operands, to see whether it applies and what it costs."""
    rule = _rule_for(node.op)
    if rule is None or not all(is_native(x.dtype) for x in (*node.operands, *node.results)):
        return None

    def expand(require: Require, *operands: NDArray) -> Sequence[NDArray]:
        out: Any = rule(node, require, *operands)
        return out if node.op.multiple or out is None else [out]

    unknowns = [
        scalar_array([unknown(x.dtype) for _ in range(math.prod(x.shape))], x.shape)
        for x in node.operands
    ]
    if (results := expand(lambda condition, status: None, *unknowns)) is None:
        return None
    work = reachable(x for result in results for x in result.flat)
    return Operation(node.op.name, expand, 1 + sum(bool(x.operands) for x in work))


def _built_in(node: Node) -> tuple[Hashable, ...]:
    """The operands that a rule reads from the node itself, as they choose its instructions."""
    chosen = node.operands[1 if _short_cut(node) else node.op.first_index or len(node.operands) :]
    return tuple([type(x) is Var or np.asarray(x).tobytes() for x in chosen])


class Operations:
    """Gives one and the same operation to ops that differ only in their operands' values."""

    def __init__(self, small_size: int) -> None:
        self._small_size = small_size
        self._known: dict[Hashable, Operation | None] = {}

    @for_any_size
    def of(self, node: Node) -> Operation | None:
        op, operands, params, results, _ = node
        if _rule_for(op) is None:
            return None
        # Matrices have no loop form, so their limit stays as it is in a long program.
        limit = _SMALL_MATRICES if op in _MATRIX else self._small_size
        key: list[Any] = [op]
        for x in (*operands, *results):
            if x.shape and not 0 < math.prod(x.shape) <= limit:
                return None
            key += x.shape, x.dtype
        if params:
            key += hashable_params(params)
        if op.first_index or op is power:
            key.append(_built_in(node))
        try:
            return self._known[tuple(key)]
        except KeyError:
            return self._known.setdefault(tuple(key), _operation(node))


@functools.lru_cache(maxsize=1024)
def transfer(source: Shape, target: Shape, dtype: DType, adds: bool) -> Operation:
    """Copies its operand, or else adds its two. The dtype only keeps operations apart."""

    def expand(require: Require, x: NDArray, *others: NDArray) -> list[NDArray]:
        return [np.asarray(x + others[0]) if adds else x]

    return Operation("add" if adds else "copy", expand, math.prod(target) * (1 + adds) + 1)


@functools.lru_cache(maxsize=1024)
def requirement(shape: Shape) -> Operation:
    def expand(require: Require, holds: NDArray, status: NDArray) -> list[NDArray]:
        require(functools.reduce(Expr.__and__, holds.flat, number(True, BOOL)), status.item())
        return []

    return Operation("require", expand, math.prod(shape) + 1)
