"""The native backend's own paths. The op table compares each single op with NumPy."""

import gc
import itertools
import multiprocessing
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import central, close, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile.native import machine
from functrans._compile.native import pipeline as native


def count(report, what):
    return int(re.search(rf"{what}: (\d+)", report)[1])


@pytest.fixture(params=["scalars", "loops"])
def either_form(request, monkeypatch):
    if request.param == "loops":
        monkeypatch.setattr(native, "_SCALAR_BUDGET", -1)


def test_small_arrays_need_no_loop_and_no_numpy():
    def f(a, b):
        return np.linalg.solve(a @ a.T, b).sum() + np.linalg.det(a) + np.linalg.inv(a)[0, 1]

    args = rand(3, 3) + onp.eye(3), rand(3)
    report = ft.jit(f).explain(*args)
    assert count(report, "fused loops") == count(report, "NumPy kernels") == 0
    close(ft.jit(f)(*args), f(*args))


def test_a_pointwise_chain_is_one_loop():
    def f(x, y):
        return np.tanh(x * y + 1.0)[1:].T - 2.0 * x.T[:, 1:]

    args = rand(40, 30), rand(30, seed=1)
    assert count(ft.jit(f).explain(*args), "fused loops") == 1
    close(ft.jit(f)(*args), f(*args))


def test_an_unrolled_stencil_compiles_one_body_and_reuses_its_memory():
    def report(steps):
        def f(u):
            u = u * 1.0
            for _ in range(steps):
                u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
            return u

        close(ft.jit(f)(rand(500)), f(rand(500)))
        return ft.jit(f).explain(rand(500))

    for what in ("distinct loop and product functions", "scratch memory"):
        assert count(report(40), what) == count(report(4), what)


def test_loops_of_many_lengths_share_functions():
    def f(x):
        return sum(np.sum(np.sin(x[:n])) for n in range(40, 140))

    assert count(ft.jit(f).explain(rand(140)), "distinct loop and product functions") <= 3
    close(ft.jit(f)(rand(140)), f(rand(140)))


def test_explain_lists_what_numpy_runs_with_its_line():
    def f(a):
        return np.linalg.svdvals(a @ a.T + 1.0) * 2.0

    report = ft.jit(f).explain(ft.Spec((20, 30), float))
    assert count(report, "NumPy kernels") == 1
    assert re.search(r"svdvals\(float64\[20,20\]\) at test_native.py:\d+ in f", report)


@pytest.mark.parametrize("dtype", [float, onp.float32])
def test_a_product_reads_every_layout(dtype):
    views = [
        lambda m: m[:20, :20],
        lambda m: m[:20, :20].T,
        lambda m: m[::2, ::2],
        lambda m: m[19::-1, 20:],
    ]
    a, b = rand(40, 40).astype(dtype), rand(40, 40, seed=1).astype(dtype)
    for left, right in itertools.product(views, views):

        def f(a, b, left=left, right=right):
            return left(a) @ right(b)

        assert count(ft.jit(f).explain(a, b), "matrix products") == 1
        assert_allclose(ft.jit(f)(a, b), f(a, b), rtol=100 * onp.finfo(dtype).eps)


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 1, 20, 15), (3, 15, 10)),
        ((60, 70), (70,)),
        ((70,), (2, 70, 60)),
        ((0, 20, 20), (20, 20)),
    ],
)
def test_a_product_broadcasts_stacks_and_vectors(shapes):
    a, b = (rand(*shape) for shape in shapes)
    close(ft.jit(np.matmul)(a, b), a @ b)


@pytest.mark.parametrize("size", [6, 300])
def test_a_fused_value_is_computed_before_its_source_is_overwritten(size, either_form):
    def f(x):
        y = x * 1.0
        before, kept = y[::-1] * 2.0, y[:2].copy()
        y[1:] = y[:-1] * 3.0
        y[:] = y[::-1] + y
        y[onp.array([1, 0])] = y[:2] * 5.0
        y[2] = -1.0
        return before + y, kept

    for got, want in zip(ft.jit(f)(rand(size)), f(rand(size)), strict=True):
        close(got, want)


def test_gradient_of_a_recurrence_crosses_many_blocks(either_form):
    def f(x):
        state = x * 1.0
        for step in range(60):
            state[step % 3] = np.sin(state[step % 3 - 1]) * x[0] + 0.3 * state.sum() / 3
        return np.sum(state**2)

    close(ft.jit(ft.grad(f))(rand(3)), central(f, rand(3)), 1e-6)


def test_long_float32_sums_stay_accurate():
    x = onp.full(3_000_000, 0.1, onp.float32)
    assert_allclose(ft.jit(np.sum)(x), 3_000_000 * float(x[0]), rtol=1e-6)


@pytest.mark.parametrize("size", [3, 200])
def test_an_index_out_of_bounds_raises_before_any_write(size):
    def f(x, index):
        x[0] = -1.0
        x[index] += 1.0

    compiled, x = ft.jit(f), rand(size)
    for bad in (size, -size - 1, 2**32):
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(x, onp.array([1, bad]))
        assert_array_equal(x, rand(size))


def test_small_singular_matrices_are_left_to_lapack():
    inverse = ft.jit(np.linalg.inv)
    with pytest.raises(onp.linalg.LinAlgError):
        inverse(onp.array([[1.0, 2.0], [2.0, 4.0]]))
    for matrix in ([[1.0, 1.0], [1.0, 1.0 + 1e-15]], [[0.0, 2.0], [3.0, 0.0]]):
        assert_array_equal(inverse(onp.array(matrix)), onp.linalg.inv(matrix))


@pytest.mark.parametrize("size", [1, 100])
def test_casts_out_of_range_give_numpys_integers(size):
    cast = ft.jit(lambda x: x.astype(onp.int32))
    for number in (-3.7, 1e10, onp.nan):
        x = onp.full(size, number)
        with onp.errstate(invalid="ignore"):
            assert_array_equal(cast(x), x.astype(onp.int32))


def test_errstate_raise_is_honoured():
    reciprocal = ft.jit(lambda x: 1.0 / x)
    assert reciprocal(onp.zeros(1)) == onp.inf
    with onp.errstate(divide="raise"), pytest.raises(FloatingPointError):
        reciprocal(onp.zeros(1))


def test_multiply_and_add_are_not_fused():
    x = onp.linspace(0.1, 0.9, 100)
    assert_array_equal(ft.jit(lambda a, b: a * a - b * b)(x, x.copy()), 0.0)


def test_a_later_call_leaves_earlier_results_alone():
    compiled = ft.jit(lambda x: (np.cumsum(x) * 2.0, x + 1.0))
    first = compiled(rand(100))
    compiled(rand(100, seed=1))
    close(first[0], 2 * onp.cumsum(rand(100)))
    close(first[1], rand(100) + 1)


def _smooth(x):
    for _ in range(20):
        x = np.sin(x) + x[::-1]
    return x


_compiled_smooth = ft.jit(_smooth)


def test_threads_share_one_compiled_function():
    inputs = [rand(5000, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(_compiled_smooth, inputs), strict=True):
            close(got, _smooth(x), 1e-6)


def _in_child(x):
    return _compiled_smooth(x), ft.jit(np.cos)(x)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_old_code_and_compiles_new():
    x = rand(50)
    want = _compiled_smooth(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        old, new = pool.apply_async(_in_child, (x,)).get(60)
    assert_array_equal(old, want)
    close(new, onp.cos(x))


def test_machine_code_is_freed_with_its_function():
    before = set(machine._compiled)
    compiled = ft.jit(lambda x: np.cbrt(x) * 0.123456789)
    compiled(rand(2))
    made = [
        weakref.ref(code)
        for text, code in machine._compiled.items()
        if text not in before and "cbrt" in text
    ]
    assert made
    cycle = [compiled]  # so that the collector, not counting, takes it apart
    cycle.append(cycle)
    del compiled, cycle
    gc.collect()
    assert [code() for code in made] == [None] * len(made)


@pytest.mark.parametrize("size", [3, 300])
def test_a_norm_and_its_gradient_stay_in_machine_code(size):
    compiled = ft.jit(ft.grad(np.linalg.norm))
    assert count(compiled.explain(rand(size)), "NumPy kernels") == 0
    close(compiled(rand(size)), rand(size) / onp.linalg.norm(rand(size)))
    close(compiled(onp.zeros(size)), onp.zeros(size))
