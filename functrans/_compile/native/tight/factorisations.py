"""The methods of linear algebra: plain loops for small matrices, and LAPACK for the rest.

As in NumPy, a factorisation is in double precision whatever it is given. Whether a nearly singular
matrix is an error is for NumPy to say, so a doubtful pivot stops the machine code.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from functrans._array.layout import dense
from functrans._compile.native import pointwise
from functrans._compile.native.blas import Pointer, call_in_line, can_call, matrix_form
from functrans._compile.native.expressions import INDEX, Expr, call, compare, number, select
from functrans._compile.native.pointwise import convert, intrinsic, magnitude
from functrans._compile.native.small_linalg import eliminate
from functrans._compile.native.tight.code import Code, Index, Place, as_expression, name_of
from functrans._compile.native.tight.methods import Method, span, transposed
from functrans._core.dispatch import Op
from functrans._core.spec import DType, Shape
from functrans._ir.program import Node
from functrans._ops.bands import solve_banded
from functrans._ops.determinants import det, slogdet
from functrans._ops.factorisations import cholesky, solve_triangular
from functrans._ops.linalg import inv, inverse_or_nan, solve
from functrans._ops.spectra import eigh, eigvalsh

_INTEGER, _DOUBLE = np.dtype(np.int32), np.dtype(np.float64)
# The orders up to which a call of LAPACK costs more than it saves.
_LOOPED, _WRITTEN_OUT = 16, 5
_THREADED_FROM = 64  # the order from which BLAS may use threads
_MOST_ELEMENTS = 2**29  # LAPACK counts its workspace in 32 bits
_BLOCK = 32  # the columns that LAPACK reduces at a time, if it has room for them


def _each(code: Code, shape: Shape) -> Iterator[Index]:
    if not shape:
        yield ()
        return
    with code.count(shape[0]) as first:
        yield from ((first, *rest) for rest in _each(code, shape[1:]))


def _copy(code: Code, source: Place, target: Place) -> None:
    for index in _each(code, target.layout.shape):
        code.store(convert(code.load(source, index), target.dtype), target, index)


def _in_fortran_order(code: Code, matrix: Place) -> Place:
    place = transposed(code.room(matrix.layout.shape[::-1], _DOUBLE))
    _copy(code, transposed(matrix), transposed(place))
    return place


def _call(code: Code, library: str, name: str, *arguments: Place | int | str) -> None:
    given = (Pointer(x.base) if isinstance(x, Place) else x for x in arguments)
    call_in_line(code, library, name, *given)


def _lapack(code: Code, name: str, *arguments: Place | int | str) -> Expr:
    """Whether it succeeded."""
    _call(code, "lapack", name, *arguments, info := code.room((), _INTEGER))
    return compare("eq", code.load(info), 0)


def _exceeds_rounding(pivot: Expr, scale: Expr, n: int) -> Expr:
    return compare("gt", pivot, scale * number(8 * n * np.finfo(_DOUBLE).eps, _DOUBLE))


def _is_lower(row_and_column: Index) -> Expr:
    row, column = map(as_expression, row_and_column)
    return compare("ge", row, column)


# Cholesky


def _cholesky_by_loops(code: Code, work: Place) -> None:
    n, rest = work.layout.shape[0], code.room((), _DOUBLE)
    with code.count(n) as j, span(code, j, n) as i:
        code.store(code.load(work, (i, j)), rest)
        with span(code, 0, j) as k:
            code.store(code.load(rest) - code.load(work, (i, k)) * code.load(work, (j, k)), rest)
        for is_pivot in code.either(code.compare("eq", i, j), True, False):
            left = code.load(rest)
            entry = intrinsic("sqrt", left) if is_pivot else left / code.load(work, (j, j))
            code.store(entry, work, (i, j))


def _cholesky(code: Code, a: Place, factor: Place) -> None:
    n, _ = shape = a.layout.shape
    work = factor if factor.dtype == _DOUBLE else code.room(shape, _DOUBLE)
    for at in _each(code, shape):
        entry = convert(code.load(a, at), _DOUBLE)
        code.store(select(_is_lower(at), entry, number(0, _DOUBLE)), work, at)
    if n <= _LOOPED:
        _cholesky_by_loops(code, work)
    else:  # Fortran sees the transpose
        code.require(_lapack(code, "dpotrf", "U", n, work, n), None)
    with code.count(n) as i:
        root, entry = code.load(work, (i, i)), convert(code.load(a, (i, i)), _DOUBLE)
        code.require(_exceeds_rounding(root * root, entry, n), None)
    if work is not factor:
        _copy(code, work, factor)


# Triangular systems


def _substitute_by_loops(code: Code, a: Place, x: Place, lower: bool) -> None:
    n, sides = x.layout.shape
    with code.count(n) as step:
        i = step if lower else code.subtract(n - 1, step)
        with span(code, 0, i) if lower else span(code, code.add(i, 1), n) as k:
            weight = code.load(a, (i, k))
            with code.count(sides) as j:
                code.store(code.load(x, (i, j)) - weight * code.load(x, (k, j)), x, (i, j))
        pivot = code.load(a, (i, i))
        with code.count(sides) as j:
            code.store(code.load(x, (i, j)) / pivot, x, (i, j))


def _letter(dtype: DType) -> str:
    return "d" if dtype == _DOUBLE else "s"


def _substitute_by_blas(code: Code, a: Place, x: Place, lower: bool) -> None:
    """Fortran sees the transpose of ``x``, and so solves from the right."""
    n, sides = x.layout.shape
    if not (form := matrix_form(a.layout)):
        _copy(code, a, a := code.room((n, n), a.dtype))
    letter, leading = form or ("N", n)
    triangle = "U" if lower == (letter == "N") else "L"
    if sides == 1:
        opposite = "T" if letter == "N" else "N"
        _call(code, "blas", _letter(a.dtype) + "trsv", triangle, opposite, "N", n, a, leading, x, 1)
        return
    code.store(number(1, a.dtype), one := code.room((), a.dtype))
    options = "R", triangle, letter, "N"
    _call(code, "blas", _letter(a.dtype) + "trsm", *options, sides, n, one, a, leading, x, sides)


def _solve_triangular(code: Code, a: Place, b: Place, x: Place, lower: bool) -> None:
    """If ``b`` is a stack, all of its columns are solved for at once."""
    *stack, n, sides = b.layout.shape
    rows_first = [len(stack), *range(len(stack)), len(stack) + 1]
    b, x = (each._replace(layout=each.layout.select(rows_first)) for each in (b, x))
    work = code.room(x.layout.shape, x.dtype) if stack else x
    _copy(code, b, work)
    columns = work._replace(layout=dense((n, math.prod(stack) * sides)))
    is_small = n <= _WRITTEN_OUT or max(n, columns.layout.shape[1]) <= _LOOPED
    (_substitute_by_loops if is_small else _substitute_by_blas)(code, a, columns, lower)
    if stack:
        _copy(code, work, x)


# Elimination


def _entries(code: Code, matrix: Place) -> list[list[Expr]]:
    rows, columns = map(range, matrix.layout.shape)
    return [[convert(code.load(matrix, (i, j)), _DOUBLE) for j in columns] for i in rows]


def _eliminate_by_loops(code: Code, rows: Place, pivots: Place) -> None:
    """Leaves an upper triangle and LAPACK's pivots. Any further columns are right-hand sides."""
    n, width = rows.layout.shape
    with code.count(n) as k:
        best, below = code.variable("i64", k), code.add(k, 1)
        with span(code, below, n) as i:
            sizes = (magnitude(code.load(rows, (each, k))) for each in (i, code.get(best)))
            better = select(compare("gt", *sizes), as_expression(i), as_expression(code.get(best)))
            code.set(best, name_of(code.evaluate(better)))
        code.store(convert(as_expression(code.add(code.get(best), 1)), _INTEGER), pivots, (k,))
        with code.count(width) as j:
            upper, lower = code.load(rows, (k, j)), code.load(rows, at := (code.get(best), j))
            code.store(upper, rows, at)
            code.store(lower, rows, (k, j))
        with span(code, below, n) as i:
            entry = code.load(rows, (i, k))
            factor = select(compare("eq", entry, 0), entry, entry / code.load(rows, (k, k)))
            factor = code.evaluate(factor)
            with code.count(width) as j:  # whole rows, whose fixed length suits vectors
                rest = code.load(rows, (i, j)) - factor * code.load(rows, (k, j))
                code.store(rest, rows, (i, j))


def _require_regular(code: Code, upper: Place) -> None:
    """No multiplier exceeds one, so the entries above a pivot bound what was taken from it."""
    n, column = upper.layout.shape[0], code.room((), _DOUBLE)
    with code.count(n) as j:
        code.store(number(0, _DOUBLE), column)
        with code.count(code.add(j, 1)) as i:
            code.store(code.load(column) + magnitude(code.load(upper, (i, j))), column)
        pivot = magnitude(code.load(upper, (j, j)))
        code.require(_exceeds_rounding(pivot, code.load(column), n), None)


def _solve_written_out(code: Code, a: Place, b: Place, x: Place) -> None:
    done = eliminate(_entries(code, a), _entries(code, b))
    solution = (convert(entry, x.dtype) for row in done.solution() for entry in row)
    is_regular, *entries = code.evaluate_all([done.is_regular, *solution])
    code.require(is_regular, None)
    for at, entry in zip(np.ndindex(x.layout.shape), entries, strict=True):
        code.store(entry, x, at)


def _solve(code: Code, a: Place, b: Place, x: Place) -> None:
    n, sides = x.layout.shape
    if max(n, sides) <= _WRITTEN_OUT:
        _solve_written_out(code, a, b, x)
        return
    pivots = code.room((n,), _INTEGER)
    if n <= _LOOPED:
        rows = code.room((n, n + sides), _DOUBLE)
        upper = rows._replace(layout=rows.layout._replace(shape=(n, n)))
        work = rows._replace(layout=rows.layout._replace(offset=n, shape=(n, sides)))
        _copy(code, a, upper)
        _copy(code, b, work)
        _eliminate_by_loops(code, rows, pivots)
        _substitute_by_loops(code, upper, work, lower=False)
    else:
        upper, work = _in_fortran_order(code, a), _in_fortran_order(code, b)
        _lapack(code, "dgesv", n, sides, upper, n, pivots, work, n)
    _require_regular(code, upper)
    _copy(code, work, x)


def _invert(code: Code, a: Place, inverse: Place) -> None:
    for at in _each(code, a.layout.shape):
        code.store(convert(compare("eq", *map(as_expression, at)), a.dtype), inverse, at)
    _solve(code, a, inverse, inverse)


def _sign_and_logarithm(code: Code, a: Place, must_be_regular: bool) -> tuple[Expr, Expr]:
    n, _ = a.layout.shape
    packed, pivots = _in_fortran_order(code, a), code.room((n,), _INTEGER)
    _lapack(code, "dgetrf", n, n, packed, n, pivots)
    if must_be_regular:
        _require_regular(code, packed)
    code.store(number(1, _DOUBLE), sign := code.room((), _DOUBLE))
    code.store(number(0, _DOUBLE), logarithm := code.room((), _DOUBLE))
    with code.count(n) as i:
        pivot, row = code.load(packed, (i, i)), convert(code.load(pivots, (i,)), INDEX)
        code.require(compare("lt", magnitude(pivot), math.inf), None)
        so_far = code.load(sign) * pointwise.sign(pivot)
        code.store(select(compare("eq", row, as_expression(code.add(i, 1))), so_far, -so_far), sign)
        code.store(code.load(logarithm) + pointwise.log(magnitude(pivot)), logarithm)
    return code.load(sign), code.load(logarithm)


def _slogdet(code: Code, a: Place, *results: Place) -> None:
    for value, place in zip(_sign_and_logarithm(code, a, True), results, strict=True):
        code.store(convert(value, place.dtype), place)


def _det(code: Code, a: Place, result: Place) -> None:
    if (n := a.layout.shape[0]) <= _WRITTEN_OUT:
        value = eliminate(_entries(code, a), [[]] * n).determinant()
    else:  # by logarithms, since a product of many pivots could overflow on its way
        sign, logarithm = _sign_and_logarithm(code, a, must_be_regular=False)
        value = sign * call("exp", logarithm)
    code.store(convert(value + number(0, _DOUBLE), result.dtype), result)


# Banded systems


def _solve_banded(code: Code, bands: Place, b: Place, x: Place, upper: int) -> None:
    """The calls that SciPy makes. Each column of ``bands`` is a column of the matrix."""
    (count, n), sides = bands.layout.shape, b.layout.shape[1]
    lower, work = count - 1 - upper, _in_fortran_order(code, b)
    if lower == upper == 1:
        _copy(code, bands, rows := code.room((3, n), _DOUBLE))
        starts = (code.address(rows, at) for at in ((2, 0), (1, 0), (0, 1)))
        diagonals = (rows._replace(base=start) for start in starts)
        succeeded = _lapack(code, "dgtsv", n, sides, *diagonals, work, n)
    else:  # pivoting widens the upper triangle, into further rows on top
        columns, pivots = code.room((n, lower + count), _DOUBLE), code.room((n,), _INTEGER)
        given = columns.layout._replace(offset=lower, shape=(n, count))
        _copy(code, transposed(bands), columns._replace(layout=given))
        matrix = lower, upper, sides, columns, lower + count
        succeeded = _lapack(code, "dgbsv", n, *matrix, pivots, work, n)
    code.require(succeeded, None)
    _copy(code, work, x)


# Eigenvalues


def _eigh(
    code: Code, a: Place, values: Place, vectors: Place | None = None, *, lower: bool
) -> None:
    """The very call that NumPy makes, since another would give the vectors other signs."""
    n, _ = a.layout.shape
    work, found = _in_fortran_order(code, a), code.room((n,), _DOUBLE)
    floats, integers = (2 + _BLOCK) * n, 1
    if vectors:
        floats, integers = max(floats, 1 + 6 * n + 2 * n * n), 3 + 5 * n
    scratch = code.room((floats,), _DOUBLE), floats, code.room((integers,), _INTEGER), integers
    job, triangle = "V" if vectors else "N", "L" if lower else "U"
    code.require(_lapack(code, "dsyevd", job, triangle, n, work, n, found, *scratch), None)
    _copy(code, found, values)
    if vectors:
        _copy(code, work, vectors)


def _eigh_by_mrrr(code: Code, a: Place, values: Place, vectors: Place, *, lower: bool) -> None:
    """The call that SciPy makes by default."""
    n, _ = a.layout.shape
    work, found = _in_fortran_order(code, a), transposed(code.room((n, n), _DOUBLE))
    code.store(number(0, _DOUBLE), zero := code.room((), _DOUBLE))
    problem = "V", "A", "L" if lower else "U", n, work, n, zero, zero, 1, n, zero
    results = code.room((), _INTEGER), values, found, n, code.room((2 * n,), _INTEGER)
    floats, integers = (1 + _BLOCK) * n, 10 * n
    scratch = code.room((floats,), _DOUBLE), floats, code.room((integers,), _INTEGER), integers
    code.require(_lapack(code, "dsyevr", *problem, *results, *scratch), None)
    _copy(code, found, vectors)


def _method(write: Callable[..., None], node: Node, passes: int = 1) -> Method | None:
    a, b = node.operands[0], node.operands[-1]
    is_callable = can_call("lapack", "dpotrf", "dgetrf", "dgesv", "dsyevd", "dsyevr")
    is_callable &= can_call("blas", "dtrsm", "dtrsv", "strsm", "strsv")
    if not is_callable or a.dtype.kind != "f" or math.prod(b.shape) > _MOST_ELEMENTS:
        return None
    n, stack = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    work = passes * n * (n + 10) * (b.shape[-1] + 10)
    return Method(write, stack, work, has_threads=n >= _THREADED_FROM)


def _triangular_method(node: Node) -> Method | None:
    a, _ = node.operands
    method = _method(functools.partial(_solve_triangular, lower=node.params["lower"]), node)
    if method and a.ndim == 2 and a.shape[0] > _WRITTEN_OUT:  # one matrix serves the whole stack
        return method._replace(stack=(), work=method.work * math.prod(method.stack))
    return method


def _banded_method(node: Node) -> Method | None:
    bands, b = node.operands
    *stack, count, n = bands.shape
    is_small = max(math.prod(b.shape), 2 * count * n) <= _MOST_ELEMENTS
    if node.params.get("definite") or b.dtype != _DOUBLE or n < 2 or not is_small:
        return None
    write = functools.partial(_solve_banded, upper=node.params["upper"])
    method = Method(write, tuple(stack), work=10 * n * count * (count + b.shape[-1]))
    return method if can_call("lapack", "dgtsv", "dgbsv") else None


def _eigh_method(node: Node) -> Method | None:
    driver, lower = node.params.get("driver"), node.params["lower"]
    is_whole_in_double = node.operands[0].dtype == _DOUBLE and not node.params.get("subset")
    if driver and not (driver == "evr" and is_whole_in_double):
        return None
    write = functools.partial(_eigh_by_mrrr if driver else _eigh, lower=lower)
    return _method(write, node, passes=10)


METHODS: dict[Op, Callable[[Node], Method | None]] = {
    cholesky: functools.partial(_method, _cholesky),
    solve_banded: _banded_method,
    solve_triangular: _triangular_method,
    solve: functools.partial(_method, _solve),
    **dict.fromkeys((inv, inverse_or_nan), functools.partial(_method, _invert)),
    slogdet: functools.partial(_method, _slogdet),
    det: functools.partial(_method, _det),
    **dict.fromkeys((eigh, eigvalsh), _eigh_method),
}
