"""Factorisations and sorts in machine code: on one item, on stacks, and inside loops."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
from functrans._compile.native.compiled import NativeProgram
from functrans._compile.native.tight import stacks


def natively(function, *arguments):
    """With no help from NumPy, either for one op or by running the whole program."""
    compiled = ft.jit(function, max_nodes=400)
    assert "NumPy kernels: 0" in compiled.explain(*arguments)
    with pytest.MonkeyPatch.context() as patch, ft.debug_mode(False):
        run = NativeProgram.run
        patch.setattr(NativeProgram, "run", lambda *given: run(*given) or pytest.fail("on NumPy"))
        return compiled(*arguments)


def matrices(*shape, dtype=float):
    """Regular, not symmetric, and positive definite in either triangle."""
    n = shape[-1]
    return (np.random.default_rng(n).uniform(-1, 1, (*shape, n)) + (n + 1) * np.eye(n)).astype(
        dtype
    )


def factorise(a, b):
    swapped = a[..., ::-1, :] / a.shape[-1]  # so that elimination needs its pivots
    return [
        np.linalg.cholesky(a),
        np.linalg.cholesky(a, upper=True),
        *np.linalg.eigh(a),
        np.linalg.eigvalsh(a, "U"),
        *scipy.linalg.eigh(a.astype(float), lower=False),
        np.linalg.solve(swapped, b),
        np.linalg.inv(swapped),
        np.linalg.det(swapped),
        *np.linalg.slogdet(swapped),
    ]


def substitute(a, b):
    return [
        scipy.linalg.solve_triangular(a, b, lower=True),
        scipy.linalg.solve_triangular(a, b),
        scipy.linalg.solve_triangular(a, b, lower=True, trans="T"),
        scipy.linalg.solve_triangular(a, b[..., :1], trans="T"),
        scipy.linalg.solve_triangular(a[..., ::2, ::2], b[..., ::2, :1]),
    ]


def assert_all_close(got, want):
    for x, y in zip(got, want, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(x, y, rtol=0, atol=200 * np.finfo(y.dtype).eps * abs(y).max())


@pytest.mark.parametrize("function", [factorise, substitute])
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((1,), (1, 1), float),
        ((9,), (9, 2), np.float32),
        ((40,), (40, 3), float),
        ((20,), (2, 3, 20, 2), np.float32),
        ((30, 3), (30, 3, 2), float),
        ((3, 1, 18), (4, 18, 7), float),
    ],
    ids=str,
)
def test_linear_algebra_gives_lapacks_results(function, a, b, dtype, monkeypatch):
    monkeypatch.setattr(stacks, "_SHARED_FROM", 1)
    a, b = matrices(*a, dtype=dtype), np.random.default_rng(0).normal(size=b).astype(dtype)
    assert_all_close(natively(function, a, b), function(a, b))


@pytest.mark.parametrize("n", [3, 18])
def test_a_loop_that_factorises_is_one_nest(n):
    def f(a, x):
        for step in range(100):
            shifted = a + np.outer(x, x) + 0.01 * step * np.eye(n)
            x = scipy.linalg.cho_solve((np.linalg.cholesky(shifted), True), x + 1)
            x = np.linalg.solve(shifted, x) + np.linalg.eigh(shifted)[1][0] ** 2
            x = np.sort(x) + np.median(x) / np.linalg.slogdet(shifted)[1]
        return x

    a, x = matrices(n), np.ones(n)
    assert "loop nests: 1\n" in ft.jit(f).explain(a, x)
    assert_allclose(natively(f, a, x), f(a, x), rtol=1e-9)


def test_threads_that_share_examples_have_workspaces_of_their_own():
    def f(a):
        while a[0, 0] < 40:
            a = a + np.linalg.cholesky(a) + np.sort(a.ravel()).reshape(a.shape) / 99
        return np.linalg.eigvalsh(a)

    a = matrices(200, 18) * np.linspace(1, 2, 200)[:, None, None]
    with ft.debug_mode(False):
        got = ft.jit(ft.vmap(f))(a)
    assert_allclose(got, list(map(f, a)), rtol=1e-12)


@pytest.mark.parametrize("shape", [(3,), (20,), (2000, 3), (100, 9), (100, 20)], ids=str)
@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.inv])
def test_one_singular_matrix_raises_numpys_error(function, shape):
    a, compiled = matrices(*shape), ft.jit(function)
    assert_allclose(compiled(a), function(a), atol=1e-13)
    a.reshape(-1, *a.shape[-2:])[-1] = 1
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a)


@pytest.mark.parametrize("n", [4, 20])
@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf])
def test_a_determinant_of_a_bad_matrix_is_numpys(n, bad):
    a = matrices(3, n)
    a[1, 2] = bad
    with np.errstate(all="ignore"):
        assert_allclose(ft.jit(np.linalg.det)(a), np.linalg.det(a), rtol=1e-12)


def test_only_the_triangle_that_counts_is_read():
    def f(a):
        solved = scipy.linalg.solve_triangular(a, np.ones(len(a)), lower=True, check_finite=False)
        return np.linalg.cholesky(a), np.linalg.eigvalsh(a), solved

    for n in (4, 20):
        a = np.where(np.tri(n), matrices(n), np.nan)
        assert_all_close(natively(f, a), f(a))


def awkward(shape, dtype):
    """Many ties, and the values at the ends of the order."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind == "f":
        ends = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40, *rng.normal(size=30)]
    else:
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2, *range(9)]
    return rng.choice(np.array(ends, dtype), shape)


@pytest.mark.parametrize("dtype", [float, np.float32, np.int64, np.uint64, np.int32, bool])
def test_a_sort_is_stable_with_nan_last(dtype):
    def f(short, long, grid):
        given = (short, 0), (long, 0), (grid, 0), (grid, 1), (grid, 2), (np.sort(long), 0)
        return [np.argsort(x, axis, stable=True) for x, axis in given]

    arguments = awkward(1, dtype), awkward(1025, dtype), awkward((65, 7, 64), dtype)
    for got, want in zip(natively(f, *arguments), f(*arguments), strict=True):
        assert_array_equal(got, want)


def test_tied_medians_share_their_slope():
    x = np.array([[3.0, 1, 3, 3, 9], [5, 4, 1, 2, 3], [7, 7, 7, 7, 7]])
    got = natively(ft.grad(lambda x: np.median(x, axis=1).sum()), x)
    assert_allclose(got, [[1 / 3, 0, 1 / 3, 1 / 3, 0], [0, 0, 0, 0, 1], [0.2] * 5])


def test_many_shapes_are_not_each_compiled():
    def f(x):
        return [np.argsort(x[:n], stable=True) for n in list(range(2, 26))]

    x, compiled = awkward(30, float), ft.jit(f)
    assert "NumPy kernels: 8\n" in compiled.explain(x)
    for got, want in zip(compiled(x), f(x), strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("widths", [(1, 1), (2, 1), (0, 3), (2, 0)])
@pytest.mark.parametrize("sides", [(), (3,)])
def test_banded_solves_in_a_loop_are_native(widths, sides):
    rng = np.random.default_rng(0)
    bands, b = rng.normal(size=(sum(widths) + 1, 70)) / 3, rng.normal(size=(70, *sides))
    bands[widths[1]] += 2

    def stepped(bands, b):
        for _ in range(64):
            b = np.sin(scipy.linalg.solve_banded(widths, bands, b) + 1)
        return np.sum(b * b)

    compiled = ft.jit(ft.value_and_grad(stepped))
    value, gradient = compiled(bands, b)
    assert value == pytest.approx(stepped(bands, b), rel=1e-12)
    np.testing.assert_allclose(gradient, ft.grad(stepped)(bands, b), 1e-9, 1e-12)
    assert "NumPy kernels: 0" in compiled.explain(bands, b)
    with pytest.raises(np.linalg.LinAlgError):
        compiled(0 * bands, b)
