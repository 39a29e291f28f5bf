"""Lowers solves, inverses and determinants to LAPACK, with one LU factorisation of each matrix."""

from typing import Any, NamedTuple

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native import pointwise
from functrans._compile.native.blas import LARGEST_EXTENT, can_call, fortran_call
from functrans._compile.native.expressions import Expr, compare, load, number, select
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.pointwise import magnitude
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.steps import ASK_NUMPY
from functrans._ir.program import Atom, Node, Var
from functrans._ops.determinants import slogdet
from functrans._ops.linalg import solve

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


def _key(forms: Forms, matrix: Atom) -> tuple[Any, bool]:
    """What the matrix is, or is the transpose of."""
    original, is_transpose = matrix if type(matrix) is Var else object(), False
    while original in forms.transposes:
        original, is_transpose = forms.transposes[original], not is_transpose
    return original, is_transpose


def _lapack(forms: Forms, name: str, *arguments: Region | int | str, out: list[Region]) -> None:
    """Call a routine whose last argument is ``info``. If that reports a failure, NumPy decides."""
    info = allocate((1,), _INTEGER)
    forms.steps.append(fortran_call("lapack", name, *arguments, info, written=[*out, info]))
    forms.require(Fused(compare("eq", load(info), 0), info.shape), ASK_NUMPY)


def _factors(forms: Forms, matrix: Atom) -> _Factors:
    if (key := _key(forms, matrix)) not in forms.factorised:
        n, packed = matrix.shape[0], forms.materialise(forms.fused(matrix), _FORTRAN)
        scale = accumulate(forms, "max", Fused(magnitude(load(packed)), (n, n)), (0,))
        pivots = allocate((n,), _INTEGER)
        _lapack(forms, "dgetrf", n, n, packed, n, pivots, out=[packed, pivots])
        # Whether a nearly singular matrix counts as singular is for NumPy to say.
        is_regular = compare("gt", magnitude(_diagonal(packed)), scale.value * _rounding(n))
        forms.require(Fused(is_regular, (n,)), ASK_NUMPY)
        forms.factorised[key] = _Factors(packed, pivots)
    return forms.factorised[key]  # type: ignore[no-any-return]


def _substitute(forms: Forms, factors: _Factors, sides: Region, letter: str = "N") -> Fused:
    (n, count), (packed, pivots) = sides.shape, factors
    _lapack(forms, "dgetrs", letter, n, count, packed, n, pivots, sides, n, out=[sides])
    return stored(sides)


def _require_solved(forms: Forms, matrix: Region, solution: Region, sides: Region) -> None:
    """Each equation must hold to within the rounding of its own terms."""
    (n, count), (down, across) = sides.shape, matrix.layout.strides
    shape = n, n, count
    entries = matrix.at(Layout(matrix.layout.offset, shape, (down, across, 0)))
    terms = load(entries) * load(solution.at(solution.layout.broadcast(shape)))
    total, size = (
        accumulate(forms, "sum", Fused(x, shape), (1,)) for x in (terms, magnitude(terms))
    )
    holds = compare("le", magnitude(total.value - load(sides)), size.value * _rounding(n))
    forms.require(Fused(holds, sides.shape), ASK_NUMPY)


def _solve(forms: Forms, matrix: Atom, sides: Atom) -> Fused:
    original, is_transpose = _key(forms, matrix)
    given = forms.region(sides)
    solution = forms.materialise(stored(given), _FORTRAN)
    theirs = forms.factorised.get((original, not is_transpose))
    if (
        theirs is None
        or (original, is_transpose) in forms.factorised
        or sides.shape[1] > _FEW_SIDES
    ):
        return _substitute(forms, _factors(forms, matrix), solution)
    # The transpose's pivots are not those that NumPy would choose, and could be far worse.
    solved = _substitute(forms, theirs, solution, "T")
    _require_solved(forms, forms.region(matrix), solution, given)
    return solved


def _slogdet(forms: Forms, matrix: Atom) -> list[Fused]:
    (packed, pivots), shape = _factors(forms, matrix), matrix.shape[:1]
    unmoved = forms.region(np.arange(1, shape[0] + 1, dtype=_INTEGER))
    signs = pointwise.sign(_diagonal(packed))
    signs = select(compare("eq", load(pivots), load(unmoved)), signs, -signs)
    logs = pointwise.log(magnitude(_diagonal(packed)))
    return [
        accumulate(forms, name, Fused(x, shape), (0,))
        for name, x in (("prod", signs), ("sum", logs))
    ]


def by_factors(forms: Forms, node: Node) -> Any:
    """``solve``, ``slogdet`` or an inverse, of one matrix in double precision."""
    matrix = node.operands[0]
    if matrix.dtype != _DOUBLE or any(x.ndim != 2 or 0 in x.shape for x in node.operands):
        return None
    if node.operands[-1].shape[1] > LARGEST_EXTENT or not can_call("lapack", "dgetrf", "dgetrs"):
        return None
    if node.op is slogdet:
        return _slogdet(forms, matrix)
    if node.op is solve:
        return _solve(forms, *node.operands)
    factors, identity = _factors(forms, matrix), allocate(matrix.shape, _DOUBLE, _FORTRAN)
    forms.loop(number(0, _DOUBLE), load(identity))
    forms.loop(number(1, _DOUBLE), _diagonal(identity))
    return _substitute(forms, factors, identity)
