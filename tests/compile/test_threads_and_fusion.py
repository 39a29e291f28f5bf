"""Steps that threads share, loops that are joined, products, factors and repeated scalar code."""

import itertools
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import central, close, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile.native import loops, products


def count(function, what, *args):
    return int(re.search(rf"{what}: (\d+)", ft.jit(function).explain(*args))[1])


def layered(x):
    hidden = np.tanh(x @ x.T / 50)
    return hidden.sum(), hidden.sum(0), hidden.max(1)


_compiled_layered = ft.jit(layered)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    script = (
        "import hashlib, numpy as np, functrans as ft\n"
        "x = np.random.default_rng(0).normal(size=(700, 300))\n"
        "f = ft.jit(lambda x: [(h := np.tanh(x @ x.T / 50)).sum(), h.sum(0), x.T @ h])\n"
        "print({hashlib.sha1(b''.join(a.tobytes() for a in f(x))).hexdigest() for _ in range(20)})"
    )
    digests = [
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "OMP_NUM_THREADS": threads, "FUNCTRANS_DEBUG": ""},
        )
        for threads in ("1", "8")
    ]
    assert digests[0] == digests[1]
    assert b"," not in digests[0]


def test_callers_that_compete_for_the_workers_get_their_own_results():
    inputs = [rand(400, 50, seed=seed) for seed in range(8)]
    assert count(layered, "threads", inputs[0]) >= 2
    alone = list(map(_compiled_layered, inputs))
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(_compiled_layered, inputs * 20), alone * 20, strict=True):
            assert_array_equal(np.hstack(got), np.hstack(want))
    close(np.hstack(alone[3]), np.hstack(layered(inputs[3])))


def _in_child(x):
    return _compiled_layered(x)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_workers():
    want = _compiled_layered(x := rand(400, 50))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(np.hstack(pool.apply_async(_in_child, (x,)).get(60)), np.hstack(want))


@pytest.mark.parametrize("shape", [(9,), (67,), (1001,), (33, 7), (70, 3), (5, 37, 6), (130, 17)])
def test_every_reduction_of_every_set_of_axes_in_pieces(shape, tiny_pieces):
    every = [axes for n in (1, 2, 3) for axes in itertools.combinations(range(len(shape)), n)]

    def f(x):
        y = x * 2 - 0.3
        return [how(y, axes) for axes in every for how in (np.sum, np.min)], (y > 0).any(0)

    for got, want in zip(*map(ft.tree.leaves, (ft.jit(f)(x := rand(*shape)), f(x))), strict=True):
        close(got, want)


@pytest.mark.parametrize("length", range(33, 50))
def test_the_last_vector_repeats_no_update(length, tiny_pieces):
    def f(x):
        y = x * 1.0
        seen = np.sin(y)
        y += seen
        return y, seen * 2, y.sum(), y.sum(0)

    for got, want in zip(ft.jit(f)(x := rand(5, 60)[:, :length]), f(x), strict=True):
        close(got, want)


def test_an_index_that_a_loop_overwrites_is_not_followed_again():
    def f(table, index):
        index = index * 1
        picked = table[index]
        index += 10**15
        return picked, index

    args = rand(50), onp.arange(45)
    for got, want in zip(ft.jit(f)(*args), f(*args), strict=True):
        assert_array_equal(got, want)


def test_results_reuse_the_memory_of_operands_that_are_done_with():
    def f(x, weights):
        return np.tanh(sum(np.tanh(x) @ w for w in weights)) @ weights[0, 0]

    x, weights = rand(4001, 33), rand(20, 33, 33) / 1000
    assert count(f, "scratch memory", x, weights) < 4.5 * x.nbytes
    close(ft.jit(f)(x, weights), f(x, weights))


def test_sliding_windows_are_read_without_a_table_of_indices():
    def f(image, taps):
        windows = np.lib.stride_tricks.sliding_window_view(image * 1.0, (3, 3))
        return np.einsum("ijab,ab->ij", windows, taps), image[onp.array([4, 2, 0])]

    args = rand(60, 50), rand(3, 3)
    assert count(f, "constants", *args) < 100
    for got, want in zip(ft.jit(f)(*args), f(*args), strict=True):
        close(got, want)


def test_forces_between_pairs_store_no_array_of_pairs():
    def energy(r):
        squares = np.sum((r[:, None] - r) ** 2, -1) + 1
        return np.sum(squares**-3 - 1 / squares)

    assert count(ft.grad(energy), "scratch memory", rand(400, 3)) < 400 * 400 * 8 / 4
    close(ft.jit(ft.grad(energy))(rand(12, 3)), central(energy, rand(12, 3)), 1e-6)


def test_loops_are_not_joined_across_a_shift_or_a_finished_reduction():
    def f(x):
        y = np.exp(x)
        shifted = np.roll(y, 1) * y
        scaled = y / y.sum(1, keepdims=True)
        y[1:] = scaled[:-1] + y[1:]
        return shifted, y + y.T, scaled[::-1] * scaled

    for got, want in zip(ft.jit(f)(x := rand(40, 40)), f(x), strict=True):
        close(got, want)


@pytest.mark.parametrize("dtype", [float, onp.float32])
@pytest.mark.parametrize(
    "sizes", [(5, 5, 5), (13, 7, 9), (6, 257, 8), (401, 520, 141), (7, 300, 700), (16, 4800, 9)]
)
def test_products_with_ragged_tiles_and_several_blocks(sizes, dtype, tiny_pieces):
    (rows, depth, columns), tolerance = sizes, 100 * onp.finfo(dtype).eps

    def f(a, b, at, bt):
        return a @ b, at.T @ b, a @ bt.T, at.T @ bt.T

    a, b = rand(2, rows, depth)[0].astype(dtype), rand(depth, columns, seed=1).astype(dtype)
    for got in ft.jit(f)(a, b, a.T.copy(), b.T.copy()):
        assert_allclose(got, a.astype(float) @ b, rtol=tolerance)


@pytest.mark.parametrize("width", [16, 64])
def test_the_code_for_other_vector_units_is_right_too(width, monkeypatch, request):
    for module in (loops, products):
        monkeypatch.setattr(module, "vector_bytes", lambda: width)
    monkeypatch.setattr(products, "vector_registers", lambda: 32)
    products._text.cache_clear()
    request.addfinalizer(products._text.cache_clear)
    for x in rand(301, 47), rand(47, 301).astype(onp.float32):
        for f in layered, lambda x: [x.T @ np.log(x)]:
            for got, want in zip(ft.jit(f)(x), f(x), strict=True):
                assert_allclose(
                    got, want, rtol=1e4 * onp.finfo(x.dtype).eps, atol=1e4 * onp.finfo(x.dtype).eps
                )


def test_an_infinity_stays_in_its_row_and_column_of_a_product():
    a, b = rand(13, 9), rand(9, 11, seed=1)
    a[-1, 0] = b[0, -1] = onp.inf
    assert_allclose(ft.jit(np.matmul)(a, b), a @ b)


@pytest.mark.parametrize("dtype", [float, onp.float32])
def test_the_largest_products_go_to_blas(dtype, monkeypatch):
    monkeypatch.setattr("functrans._compile.native.matrix_rules._BLAS_FROM", 1000)

    def f(a, b):
        return a @ b[:, :, :20], a[0].T @ b[1, :30]

    args = rand(2, 30, 40).astype(dtype), rand(2, 40, 50, seed=1).astype(dtype)
    assert count(f, "LAPACK calls", *args) == 3
    for got, want in zip(ft.jit(f)(*args), f(*args), strict=True):
        assert_allclose(got, want, rtol=100 * onp.finfo(dtype).eps)


def test_a_sum_of_per_example_gradients_is_one_product():
    def f(w, xs):
        return ft.vmap(ft.grad(lambda w, x: np.sum(np.sin(x @ w))), (None, 0))(w, xs).sum(0)

    w, xs = rand(20, 30), rand(500, 20, seed=1)
    assert count(f, "matrix products", w, xs) == 2
    close(ft.jit(f)(w, xs), xs.T @ onp.cos(xs @ w))


def test_a_matrix_is_factorised_once_for_all_of_its_uses():
    def f(a, b):
        solved = np.linalg.solve(a, b), np.linalg.solve(a.T, b)
        return *solved, *np.linalg.slogdet(a), np.linalg.inv(a)

    a, b = rand(20, 20) - 2 * onp.eye(20)[::-1], rand(20, 3)
    assert count(f, "LAPACK calls", a, b) == 1 + 3
    for got, want in zip(ft.jit(f)(a, b), f(a, b), strict=True):
        close(got, want)


def test_the_factors_of_a_transpose_are_not_trusted_where_they_grow():
    a = onp.eye(60) - onp.tri(60, k=-1)
    a[:, -1] = 1  # Wilkinson's matrix: well conditioned, but elimination doubles its last column
    b = onp.cos(onp.arange(60))
    solved = ft.jit(lambda a, b: (np.linalg.slogdet(a), np.linalg.solve(a.T, b)))(a, b)[1]
    close(a.T @ solved, b)


@pytest.mark.parametrize("size", [0.1, 1e200])
def test_a_product_that_the_user_sums_is_rounded_first(size):
    compiled = ft.jit(lambda u, v: (u[:, None] * v).sum(-1))
    u = onp.tile([size, size, 0, 0, 0, 0], (8, 1))
    assert_array_equal(compiled(u, u * ([1, -1] * 3)), 0 if size < 1 else onp.nan)


@pytest.mark.parametrize("transform", [ft.jit, ft.functionalize])
def test_an_outer_product_has_numpys_zeros_and_errors(transform):
    outer = transform(lambda x: x[:, None] @ x[None])
    x = onp.array([0.0, -1] * 200)
    assert_array_equal(onp.signbit(outer(x)), onp.signbit(x[:, None] @ x[None]))
    for kind, size in ("over", 1e200), ("under", 1e-200):
        with onp.errstate(**{kind: "raise"}), pytest.raises(FloatingPointError):
            outer(onp.full(400, size))


def test_a_large_singular_matrix_is_left_to_numpy():
    a = rand(20, 20)
    a[:, 3] = 0
    with pytest.raises(onp.linalg.LinAlgError):
        ft.jit(np.linalg.solve)(a, rand(20))
    assert tuple(ft.jit(np.linalg.slogdet)(a)) == (0, -onp.inf)
    assert onp.isnan(ft.jit(ft.grad(lambda a: np.linalg.slogdet(a)[1]))(a)).all()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 64, 100])
def test_a_search_finds_numpys_places_among_ties_nans_and_unsorted_edges(length, side):
    compiled = ft.jit(lambda a, v: np.searchsorted(a[::-1], v, side))
    edges, wanted = onp.sort(onp.round(9 * rand(length)))[::-1], onp.arange(-2, 20, 0.5)
    for a, v in (edges, wanted), (edges[::-1], wanted), (edges, onp.sqrt(wanted + 2) * onp.nan):
        assert_array_equal(compiled(a.copy(), v), onp.searchsorted(a[::-1], v, side))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_the_rank_of_an_extreme_is_the_first_tie_or_the_first_nan(axis):
    x = onp.round(3 * rand(20, 30))
    for values in x, onp.where(rand(20, 30, seed=1) > 1.45, onp.nan, x), x.astype(int), x > 2:
        for function in np.argmax, np.argmin:
            assert_array_equal(
                ft.jit(function, static_argnums=1)(values, axis), function(values, axis)
            )


def test_an_unrolled_loop_compiles_once_though_its_constants_and_addresses_vary():
    def walk(steps):
        def f(x, readings):
            for t in range(steps):
                x = x + 0.1 * np.sin(x[::-1] * readings[t] + 0.01 * t) / (1 + x @ x)
            return np.sum(x**2)

        return f

    args = rand(3), rand(2000, 3)
    short, long = (count(ft.grad(walk(n)), "instructions compiled", *args) for n in (100, 1000))
    assert long < 1.5 * short
    close(
        ft.jit(ft.grad(walk(300)))(*args), central(lambda x: walk(300)(x, args[1]), args[0]), 1e-5
    )
