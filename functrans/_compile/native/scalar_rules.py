"""Lowers ops on small arrays. Most need no rule: their kernels run on arrays of expressions."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._compile.native import pointwise
from functrans._compile.native.expressions import CONSTANT, Expr, constant, number, select
from functrans._compile.native.small_linalg import Elimination, eliminate
from functrans._compile.native.steps import ASK_NUMPY
from functrans._compile.native.values import Values, scalar_array
from functrans._core.dispatch import Aliasing
from functrans._core.spec import NDArray
from functrans._graph.program import Node, Var
from functrans._ops.pointwise import POINTWISE

_REARRANGE = {
    "copy",
    "reshape",
    "transpose",
    "broadcast_to",
    "slice",
    "stop_gradient",
    "concatenate",
    "stack",
}
_INDEXED = {"take": 1, "put": 2, "add_at": 2}  # how many operands come before the indices
_MATRIX = {"inv", "solve", "det", "slogdet"}
_SMALL_MATRICES = 36  # elements
COMBINERS = {
    "sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "logical_or",
    "all": "logical_and",
}  # fmt: skip


def extent(node: Node) -> int:
    """The size of the largest array that an op touches."""
    return max([math.prod(x.shape) for x in (*node.operands, *node.results)])


def instructions(node: Node) -> int:
    """Roughly how many instructions an op takes as scalars."""
    name, size = node.op.name, math.prod(node.results[0].shape)
    if name == "matmul":
        return 2 * size * node.operands[0].shape[-1]  # type: ignore[no-any-return]
    if name.startswith("scale"):
        return 3 * size
    if name == "add_at":
        return math.prod(node.operands[1].shape)
    return 0 if name in _REARRANGE or name in _INDEXED or name in _MATRIX else extent(node)


def pointwise_rule(node: Node) -> pointwise.Rule | None:
    dtypes = [x.dtype for x in node.operands]
    exponent = node.operands[-1]
    if node.op.name == "power" and type(exponent) is not Var and not exponent.shape:
        short_cut = pointwise.power_rule(exponent)
        if short_cut:
            return short_cut
    return pointwise.rule_for(node.op.name, dtypes, node.results[0].dtype)


def casts_to_integer(node: Node) -> bool:
    """Whether it is a cast whose result, out of range, only NumPy can say."""
    return (
        node.op.name == "astype"
        and node.operands[0].dtype.kind == "f"
        and node.results[0].dtype.kind in "iu"
    )


def _pointwise(values: Values, node: Node) -> NDArray | None:
    rule = pointwise_rule(node)
    if rule is None:
        return None
    (result,) = node.results
    operands = [values.scalars(x) for x in node.operands]
    columns = [
        x.flat
        if x.shape == result.shape
        else itertools.repeat(x[()])
        if not x.shape
        else np.broadcast_to(x, result.shape).flat
        for x in operands
    ]
    if casts_to_integer(node):
        fits = [pointwise.fits_integer(x, result.dtype) for x in operands[0].flat]
        values.require(scalar_array(fits, result.shape), ASK_NUMPY)

    def element(*items: Expr) -> Expr:
        if all(item.text is CONSTANT for item in items) and not node.raises:
            with np.errstate(all="ignore"):
                return constant(
                    node.op.kernel(*(item.payload for item in items), **node.params)[()]
                )
        return rule(*items)

    return scalar_array(
        list(itertools.islice(map(element, *columns), math.prod(result.shape))), result.shape
    )


def _as_scalars(x: Any) -> NDArray:
    return x if isinstance(x, np.ndarray) else scalar_array([x], ())


def _run_kernel(values: Values, node: Node) -> NDArray | None:
    count = _INDEXED.get(node.op.name, len(node.operands))
    indices = node.operands[count:]
    if any(type(index) is Var for index in indices):
        return None
    operands = [values.scalars(x) for x in node.operands[:count]]
    if node.op.aliasing is Aliasing.CONSUME:
        operands[0] = operands[0].copy()
        operands[1] = operands[1][()]  # an element must not be stored as a 0-d array
    if node.op.name == "broadcast_to":
        return np.broadcast_to(operands[0], node.results[0].shape)
    if node.op.name == "stack":
        return np.stack(operands, node.params["axis"])
    try:
        return _as_scalars(node.op.kernel(*operands, *indices, **node.params))
    except IndexError:
        return None  # to be raised when the program runs


def _reduce(values: Values, node: Node) -> NDArray | None:
    (x,), (result,) = node.operands, node.results
    combine = pointwise.rule_for(COMBINERS[node.op.name], [x.dtype] * 2, x.dtype)
    assert combine is not None
    axes = node.params["axes"]
    rows = np.moveaxis(values.scalars(x), axes, range(-len(axes), 0)).reshape(
        math.prod(result.shape), -1
    )
    return scalar_array([functools.reduce(combine, row) for row in rows], result.shape)


def _slogdet(done: Elimination) -> list[Expr]:
    dtype = done.rows[0][0].dtype
    sign, log = (pointwise.rule_for(name, [dtype], dtype) for name in ("sign", "log"))
    assert sign is not None
    assert log is not None
    signs = functools.reduce(Expr.__mul__, map(sign, done.pivots()))
    logs = (log(pointwise.magnitude(pivot)) for pivot in done.pivots())
    return [select(done.negated, -signs, signs), functools.reduce(Expr.__add__, logs)]


def _matrix(values: Values, node: Node) -> Any:
    name, a = node.op.name, values.scalars(node.operands[0])
    size, dtype, shape = a.shape[-1], node.operands[0].dtype, node.results[0].shape
    if dtype.itemsize < 8:  # NumPy factorises in double precision whatever it is given
        return None
    if name == "solve":
        a, sides = (
            np.broadcast_to(a, (*shape[:-1], size)),
            np.broadcast_to(values.scalars(node.operands[1]), shape),
        )
    else:
        columns = np.eye(size, size if name == "inv" else 0)
        sides = scalar_array([number(x, dtype) for x in columns.flat], columns.shape)
        sides = np.broadcast_to(sides, a.shape[:-1] + columns.shape[1:])
    found = [eliminate(a[at].tolist(), sides[at].tolist()) for at in np.ndindex(a.shape[:-2])]
    if name == "det":
        return scalar_array([done.determinant() for done in found], shape)
    # Whether a nearly singular matrix counts as singular is for LAPACK to say.
    values.require(scalar_array([done.is_regular for done in found], (len(found),)), ASK_NUMPY)
    if name == "slogdet":
        return [scalar_array(column, shape) for column in zip(*map(_slogdet, found), strict=True)]
    return scalar_array([x for done in found for row in done.solution() for x in row], shape)


_RULES: dict[str, Callable[[Values, Node], Any]] = {
    **dict.fromkeys((*_REARRANGE, *_INDEXED), _run_kernel),
    **dict.fromkeys(COMBINERS, _reduce),
    **dict.fromkeys(_MATRIX, _matrix),
    "matmul": _run_kernel,
    "cumsum": lambda values, node: np.add.accumulate(
        values.scalars(node.operands[0]), node.params["axis"]
    ),
    "cumprod": lambda values, node: np.multiply.accumulate(
        values.scalars(node.operands[0]), node.params["axis"]
    ),
}


def lower(values: Values, node: Node, small_size: int) -> Any:
    sizes = [math.prod(x.shape) for x in (*node.operands, *node.results)]
    limit = _SMALL_MATRICES if node.op.name in _MATRIX else small_size  # they have no loop form
    if max(sizes) > limit or not min(sizes):
        return None
    if node.is_view and not values.is_scalars(node.operands[0]):
        return None  # a view of memory costs nothing, and loads only what is used
    rule = _pointwise if node.op in POINTWISE else _RULES.get(node.op.name)
    return rule(values, node) if rule else None
