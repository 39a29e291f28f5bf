"""Lowers solves, inverses and determinants to LAPACK, with one LU factorisation of each matrix."""

from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native import pointwise
from functrans._compile.native.blas import fortran_call
from functrans._compile.native.expressions import Expr, compare, load, number, select
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.pointwise import magnitude
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.steps import ASK_NUMPY
from functrans._compile.native.values import Fused, Values, stored
from functrans._graph.program import Node, Var

_INTEGER, _DOUBLE = np.dtype(np.int32), np.dtype(np.float64)
_FORTRAN = (1, 0)
_FEW_SIDES = 4  # checking more would cost as much as factorising again


class _Factors(NamedTuple):
    packed: Region  # both triangles
    pivots: Region


def _diagonal(square: Region) -> Expr:
    return load(square.at(Layout(0, square.shape[:1], (square.shape[0] + 1,))))


def _rounding(n: int) -> Expr:
    return number(8 * n * np.finfo(_DOUBLE).eps, _DOUBLE)


def _key(values: Values, matrix: Any) -> tuple[Any, bool]:
    """What the matrix is, or is the transpose of."""
    original, is_transpose = matrix if type(matrix) is Var else object(), False
    while original in values.transposes:
        original, is_transpose = values.transposes[original], not is_transpose
    return original, is_transpose


def _factors(values: Values, matrix: Any) -> _Factors:
    if (key := _key(values, matrix)) not in values.factorised:
        n, packed = matrix.shape[0], values.materialise(values.fused(matrix), _FORTRAN)
        scale = accumulate(values, "max", Fused(magnitude(load(packed)), (n, n)), (0,))
        written = [packed, allocate((n,), _INTEGER), allocate((), _INTEGER)]
        values.steps.append(
            fortran_call("lapack", "dgetrf", n, n, packed, n, *written[1:], written=written)
        )
        # Whether a nearly singular matrix counts as singular is for NumPy to say.
        is_regular = compare("gt", magnitude(_diagonal(packed)), scale.value * _rounding(n))
        values.require(Fused(is_regular, (n,)), ASK_NUMPY)
        values.factorised[key] = _Factors(*written[:2])
    return values.factorised[key]  # type: ignore[no-any-return]


def _substitute(values: Values, factors: _Factors, sides: Region, letter: str = "N") -> Fused:
    (n, count), written = sides.shape, [sides, allocate((), _INTEGER)]
    arguments = letter, n, count, factors.packed, n, factors.pivots, sides, n, written[1]
    values.steps.append(fortran_call("lapack", "dgetrs", *arguments, written=written))
    return stored(sides)


def _require_solved(values: Values, matrix: Region, solution: Region, sides: Region) -> None:
    """Each equation must hold to within the rounding of its own terms."""
    (n, count), (down, across) = sides.shape, matrix.layout.strides
    shape = n, n, count
    entries = matrix.at(Layout(matrix.layout.offset, shape, (down, across, 0)))
    terms = load(entries) * load(solution.at(solution.layout.broadcast(shape)))
    total, size = (
        accumulate(values, "sum", Fused(x, shape), (1,)) for x in (terms, magnitude(terms))
    )
    holds = compare("le", magnitude(total.value - load(sides)), size.value * _rounding(n))
    values.require(Fused(holds, sides.shape), ASK_NUMPY)


def _solve(values: Values, matrix: Any, sides: Any) -> Fused:
    original, is_transpose = _key(values, matrix)
    given = values.region(sides)
    solution = values.materialise(stored(given), _FORTRAN)
    theirs = values.factorised.get((original, not is_transpose))
    if (
        theirs is None
        or (original, is_transpose) in values.factorised
        or sides.shape[1] > _FEW_SIDES
    ):
        return _substitute(values, _factors(values, matrix), solution)
    # The transpose's pivots are not those that NumPy would choose, and could be far worse.
    solved = _substitute(values, theirs, solution, "T")
    _require_solved(values, values.region(matrix), solution, given)
    return solved


def _slogdet(values: Values, matrix: Any) -> list[Fused]:
    (packed, pivots), shape = _factors(values, matrix), matrix.shape[:1]
    unmoved = values.region(np.arange(1, shape[0] + 1, dtype=_INTEGER))
    signs = pointwise.sign(_diagonal(packed))
    signs = select(compare("eq", load(pivots), load(unmoved)), signs, -signs)
    logs = pointwise.log(magnitude(_diagonal(packed)))
    return [
        accumulate(values, name, Fused(x, shape), (0,))
        for name, x in (("prod", signs), ("sum", logs))
    ]


def by_factors(values: Values, node: Node) -> Any:
    """``solve``, ``slogdet`` or an inverse, of one matrix in double precision."""
    matrix = node.operands[0]
    if matrix.dtype != _DOUBLE or any(x.ndim != 2 or 0 in x.shape for x in node.operands):
        return None
    if node.op.name == "slogdet":
        return _slogdet(values, matrix)
    if node.op.name == "solve":
        return _solve(values, *node.operands)
    factors, identity = _factors(values, matrix), allocate(matrix.shape, _DOUBLE, _FORTRAN)
    values.loop(number(0, _DOUBLE), load(identity))
    values.loop(number(1, _DOUBLE), _diagonal(identity))
    return _substitute(values, factors, identity)
