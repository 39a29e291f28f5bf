"""``scipy.linalg``."""

from numpy.linalg import LinAlgError

from op_table import complexes, floats, given, integers, matrices
from op_table.families.decompositions import Sample, graded

REAL, COMPLEX = graded(3, 3), graded(3, 3, dtype=complex)
VECTOR, SIDES = floats(3), complexes(3, 2)
SINGULAR = given([[1.0, 2.0], [0.0, 0.0]])


def call(code, *inputs, **options):
    return Sample(code.replace("la.", "scipy.linalg."), *inputs, **options)


def solvers():
    yield call("la.solve(x, y, transposed=True)", matrices(2, 3, 3), VECTOR, brief=True)
    for structure in "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular":
        code = f"[la.solve(x.real + 1j * np.tril(x.imag, -1), y, low, assume_a='{structure}')"
        yield call(f"{code} for low in (False, True)]", COMPLEX, SIDES, brief=True)
    yield call("la.solve(x, y)", floats(within=(1, 2)), VECTOR, brief=True)
    yield call("la.solve(x, y)", given([[2, 1], [1, 3]], "i1"), integers(2, dtype="i1"), brief=True)
    yield call("la.solve(x, y)", SINGULAR, floats(2), raises=LinAlgError)
    yield call("la.solve(x, y + np.inf)", REAL, VECTOR, raises=ValueError)
    yield call("la.inv(x), la.inv(x, assume_a='pos'), la.det(x)", REAL, brief=True)
    yield call("la.inv(x), la.det(x)", matrices(2, 3, 3, dtype="f4"), brief=True)
    yield call("la.inv(x)", floats(2, 3), raises=ValueError)

    yield call("la.solve_triangular(x, y)", COMPLEX, SIDES)
    yield call("la.solve_triangular(x, y, 'C', True, True)", COMPLEX, VECTOR, brief=True)
    yield call("la.solve_triangular(x, y, 1)", graded(9, 2, 2), floats(2, 3), brief=True)
    yield call("la.solve_triangular(x, y); x", SINGULAR, floats(2), raises=LinAlgError)
    yield call("la.solve_triangular(x, y)", REAL, floats(2), raises=ValueError)
    yield call("la.cho_solve(la.cho_factor(x), y)", COMPLEX, SIDES)
    yield call("la.cho_solve((la.cholesky(x, True), True), y)", REAL, VECTOR, brief=True)
    code = "[la.cho_solve(la.cho_factor(x, lower), y) for lower in (False, True)]"
    yield call(code, graded(2, 3, 3), floats(2, 3, 1), brief=True)
    yield call("la.cho_factor(x, True)[0], la.cholesky(x)", graded(2, 3, 3), brief=True)
    yield call("la.cholesky(-x)", REAL, raises=LinAlgError)
    code = "[la.lu_solve(la.lu_factor(x), y, trans) for trans in range(3)]"
    yield call(code, matrices(3, 3, dtype=complex), SIDES, brief=True)

    bands = "x + np.array([[0], [9], [0], [0]])"
    yield call(f"la.solve_banded((2, 1), {bands}, y)", complexes(4, 3), SIDES)
    yield call("la.solveh_banded(x + np.array([[0], [9]]), y)", floats(2, 3), VECTOR, brief=True)
    code = "la.solveh_banded(x + np.array([[9], [0], [0]]), y, lower=True)"
    yield call(code, complexes(3, 3), VECTOR, brief=True)
    yield call("la.solveh_banded(x - 9, y)", floats(2, 3), VECTOR, raises=LinAlgError)
    yield call("la.solve_sylvester(x, y, z)", COMPLEX, graded(2, 2, dtype=complex), SIDES)
    yield call("la.solve_continuous_lyapunov(x, y)", REAL, floats(3, 3), brief=True)
    yield call("la.pinv(x, atol=1.6, return_rank=True)[0], la.pinv(x)", graded(3, 4), brief=True)
    yield call("la.pinvh(x, lower=False, return_rank=True)", COMPLEX, brief=True)
    yield call("la.lstsq(x, y)", graded(3, 2), VECTOR, brief=True)
    deficient = "r = la.lstsq(np.outer(x, [1.0, 0.0]), y); r[0], np.isnan(r[1]), r[2]"
    yield call(deficient, VECTOR, VECTOR, brief=True)


def factorisations():
    yield call("la.lu_factor(x)", matrices(3, 3, dtype=complex))
    yield call("la.lu(x), la.lu(x, True), la.lu(x, p_indices=True)", matrices(3, 3), brief=True)
    yield call("la.qr(x), la.qr(x, mode='r'), la.qr(x, mode='economic')", graded(3, 2), brief=True)
    yield call("la.svd(x), la.svdvals(x), la.eigvals(x)", REAL, brief=True)
    yield call("la.eig(x), la.eig(x, right=False)", REAL, brief=True)
    yield call("la.eigh(x, lower=False, driver='ev')", COMPLEX, brief=True)
    for code in "la.eigh(x)", "la.eigh(x, subset_by_index=[1, 2])":
        # The default driver's signs flip with rounding, so only their squares have differences.
        yield call(code, graded(2, 4, 4), smooth=False, brief=True)
        yield call(f"{code}[1] ** 2", COMPLEX, brief=True)
    yield call("la.eigh(x, y[::-1, ::-1])", REAL, REAL)
    code = "[la.eigh(x, y, lower=False, type=kind) for kind in (2, 3)]"
    yield call(code, COMPLEX, COMPLEX, brief=True)
    yield call("la.eigvalsh(x, y, subset_by_index=(0, 1))", REAL, REAL, brief=True)
    yield call("la.eigvalsh(x, subset_by_value=(1.6, 9))", REAL, brief=True, decides=True)
    yield call("la.eigh(x, subset_by_index=[1, 3])", REAL, raises=ValueError)


def functions():
    yield call("la.expm(x)", complexes(3, 3, within=(-1, 1)))
    yield call("la.expm(x)", floats(2, 2, 2, dtype="f4", within=(-1, 1)), brief=True)
    yield call("la.expm(x)", floats(2, 3), raises=LinAlgError)
    yield call("la.sqrtm(x)", REAL)
    yield call("la.sqrtm(x)", graded(2, 2, 2, dtype=complex), brief=True)
    yield call("la.sqrtm(-x)", REAL, smooth=False, brief=True)
    yield call("la.norm(x), la.norm(x[0]), la.norm(x, 1), la.norm(x, axis=0)", REAL, brief=True)
    yield call("la.block_diag(x, y, 2, [[1], [2]])", floats(2, 2, 3), VECTOR, brief=True)
    yield call("la.toeplitz(x), la.toeplitz(x, y)", complexes(3), floats(4), brief=True)
    yield call("la.circulant(x)", floats(2, 3), brief=True)


def samples():
    for group in solvers, factorisations, functions:
        yield from group()
