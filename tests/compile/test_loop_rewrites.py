"""Loops that the compiler rearranges give NumPy's values, and are seen to be rearranged."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import functrans as ft

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))


def scratch(report):
    return int(re.search(r"scratch memory: (\d+)", str(report))[1])


def by_one_mask(x):
    m = x > 0
    x[m] = np.sqrt(x[m]) * 0.9 + x[m] / (1 + x[m]) - 0.7
    x[~m] *= -1


def in_place(x):
    m = abs(x) < 1
    x[m] += 0.25
    x[m] *= -1.1


def by_rows(x):
    m = x[:, 0] > x[:, 1]
    x[m] = -np.tanh(x[m]) + x[m].sum(axis=0).sum() / 200


def by_another_mask(x):
    m = x > np.median(x)
    x[m[::-1]] = -x[m] + 0.1


def after_the_mask_has_changed(x):
    m = x > np.median(x)
    chosen = x[m] - 0.2
    m[:] = m[::-1].copy()
    x[m] = chosen


def after_the_selection_has_changed(x):
    m = x > -0.5
    chosen = x[m] * 0.5
    chosen[:1] = -1.0
    x[m] = chosen


def after_the_array_has_changed(x):
    m = x > 0
    chosen = x[m]
    x *= -0.5
    x[m] = chosen - 0.3


def with_integers(x):
    k = (4 * abs(x)).astype(int)
    m = k > 1
    k[m] = 2 ** (k[m] - 1) / 3
    x[:] = np.sin(k + x)


STEPS = [
    by_one_mask,
    in_place,
    by_rows,
    by_another_mask,
    after_the_mask_has_changed,
    after_the_selection_has_changed,
    after_the_array_has_changed,
    with_integers,
]


@pytest.mark.parametrize("step", STEPS)
def test_masks_in_a_loop(step):
    def stepped(x):
        return ft.fori_loop(0, 5, lambda _, x: (step(x), x)[1], x.copy())

    expected = X.copy()
    for _ in range(5):
        step(expected)
    assert_allclose(ft.jit(stepped)(X), expected, 1e-12, 1e-14)


def test_what_one_mask_reads_and_writes_is_never_gathered():
    def stepped(x):
        return ft.fori_loop(0, 5, lambda _, x: (by_one_mask(x), x)[1], x.copy())

    x = RNG.normal(size=100_000)
    assert scratch(ft.jit(stepped).explain(x)) < 1.5 * x.nbytes


def test_an_unused_read_out_of_bounds_still_raises():
    def f(x, m):
        x[np.where(m, np.cumsum(m), 0)]
        return x

    assert ft.jit(f)(X, np.arange(40) > 0) is X
    with pytest.raises(IndexError):
        ft.jit(f)(X, np.arange(40) >= 0)


def sweep(u, r):
    u, last = u.copy(), u[:, :, 0].copy()
    for k in range(1, u.shape[2]):
        last = np.maximum(last / 2, u[:, :, k - 1] * r[:, :, k])
        u[:, :, k] += last / (k + 1)
    return u, last


def sweep_that_mixes_rows(u, r):
    u = u.copy()
    for k in range(1, u.shape[2]):
        u[:, :, k] += u[::-1, :, k - 1] * r[:, :, k] / 4
    return u, r


@pytest.mark.parametrize("f", [sweep, sweep_that_mixes_rows])
def test_a_sweep_along_the_last_axis(f):
    u, r = RNG.normal(size=(2, 30, 40, 120))
    for found, expected in zip(ft.jit(f)(u, r), f(u, r), strict=True):
        assert_allclose(found, expected, 1e-12)
    assert f"independent loops: {int(f is sweep)}" in ft.jit(f).explain(u, r)


def test_an_outer_product_is_subtracted_in_place():
    def eliminate(a):
        a = a.copy()
        for k in range(len(a) - 1):
            a[k + 1 :, k:] -= np.outer(a[k + 1 :, k], a[k, k:]) / a[k, k]
        return a

    a = RNG.normal(size=(100, 100)) + 30 * np.eye(100)
    assert_allclose(ft.jit(eliminate)(a), eliminate(a), 1e-12, 1e-12)
    assert scratch(ft.jit(eliminate).explain(a)) < a.nbytes / 4


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(200, 7), (7, 200), (200, 64), (60, 60), (100, 1)])
def test_convolutions_and_their_gradients_are_native(mode, lengths):
    a, b = (RNG.normal(size=n) for n in lengths)

    def f(a, b):
        return np.sum(np.sin(np.convolve(a[::-1], b, mode)))

    compiled = ft.jit(ft.value_and_grad(f, (0, 1)))
    value, slopes = compiled(a, b)
    assert value == pytest.approx(f(a, b), rel=1e-11)
    difference = (f(a + 1e-7, b - 2e-7) - f(a - 1e-7, b + 2e-7)) / 2e-7
    assert slopes[0].sum() - 2 * slopes[1].sum() == pytest.approx(difference, rel=1e-5)
    assert "NumPy kernels: 0" in compiled.explain(a, b)


def test_an_infinite_tap_meets_no_padding():
    a, b = np.ones(100), np.array([1, np.inf, 1])
    np.testing.assert_array_equal(ft.jit(np.convolve)(a, b), np.convolve(a, b))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("jitter", [0, 0.1, 0.9])
def test_a_search_among_even_edges(side, jitter):
    edges = (np.arange(50) + jitter * RNG.uniform(size=50)) / 7 - 3
    beside = [np.nextafter(edges, end) for end in (-np.inf, np.inf)]
    keys = np.concatenate([edges, *beside, RNG.uniform(-5, 6, 500), [-np.inf, np.inf, 1e308]])
    found = ft.jit(lambda keys: np.searchsorted(edges, keys, side))(keys)
    np.testing.assert_array_equal(found, np.searchsorted(edges, keys, side))


def by_two_buffers(u, steps):
    u, new = u.copy(), u.copy()
    for n in range(steps):
        new[1:-1] = (u[2:] + u[:-2]) / 2 + n
        u, new = new, u
    return u - new / 3


def by_three_buffers(u, steps):
    old, u, new = u.copy(), u.copy(), u.copy()
    for n in range(steps):
        new[1:-1] = (u[2:] + u[:-2]) - old[1:-1] + n
        old, u, new = u, new, old
    return u - new / 3 + old / 7


@pytest.mark.parametrize("f", [by_two_buffers, by_three_buffers])
def test_swapped_buffers_after_any_number_of_steps(f):
    u, compiled = RNG.normal(size=5000), ft.jit(f)
    for steps in 300, 301, 302, 1, 0, -1:
        assert_allclose(compiled(u, steps), f(u, steps), 1e-12)


def test_a_matrix_that_is_used_by_columns():
    def orthogonalised(a):
        q = a.copy()
        for k in range(q.shape[1]):
            q[:, k] /= np.linalg.norm(q[:, k])
            for j in range(k + 1, q.shape[1]):
                q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
        return q, a[0]

    a = RNG.normal(size=(150, 100))
    for found, expected in zip(ft.jit(orthogonalised)(a), orthogonalised(a), strict=True):
        assert_allclose(found, expected, 0, 1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("f", [lambda a: a @ a.T, lambda a: a[1:].T @ a[1:]])
def test_a_large_product_with_its_own_transpose(f, dtype):
    a = RNG.integers(-9, 9, (700, 650)).astype(dtype)
    np.testing.assert_array_equal(ft.jit(f)(a), f(a))
    assert "BLAS and LAPACK calls: 1" in ft.jit(f).explain(a)


@pytest.mark.parametrize("limit", [2.0, 0.3, 1e-200])
@pytest.mark.parametrize("compare", [np.less, np.less_equal, np.greater, np.greater_equal])
def test_a_magnitude_is_compared_as_it_is_computed(compare, limit):
    odd = [complex(np.inf, np.nan), complex(np.nan, 1), 1e300 + 1e300j, 1e-300j, limit]
    z = np.concatenate([limit * np.exp(1j * np.arange(2000)), odd])
    found = ft.jit(lambda z: (compare(abs(z), limit), compare(limit, abs(z))))(z)
    sizes = ft.jit(abs)(z)
    np.testing.assert_array_equal(found, [compare(sizes, limit), compare(limit, sizes)])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("divisor", [1.0, 8.0, 3.0])
@pytest.mark.parametrize("f", [np.remainder, np.fmod, np.floor_divide])
def test_a_remainder_by_a_constant_has_numpys_bits(f, divisor):
    odd = [0.0, -0.0, 8.0, -8.0, -1e-20, 5e-324, -5e-324, 1e300, -1e17, np.inf, np.nan]
    for x in np.array(odd), np.concatenate([odd, 100 * RNG.normal(size=100)]):
        found, expected = ft.jit(lambda x: f(x, divisor))(x), f(x, divisor)
        np.testing.assert_array_equal(found, expected)
        assert np.all((np.signbit(found) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u8"])
@pytest.mark.parametrize(("shape", "axis"), [((300, 2), 1), ((12, 300), 0), ((20, 7, 15), 1)])
def test_many_short_rows_are_sorted_by_exchanges(shape, axis, dtype):
    def f(x):
        ordered = np.sort(x, axis, kind="stable")
        return ordered, np.moveaxis(ordered, axis, 0)[1], np.sort(x[::-1], axis)[1]

    special = [0.0, -0.0, np.nan, np.inf, -np.inf] if dtype[0] == "f" else []
    x, compiled = RNG.choice([1, 2, 3, 5, *special], shape).astype(dtype), ft.jit(f)
    for got, expected in zip(compiled(x), f(x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert compiled(x)[0].tobytes() == f(x)[0].tobytes()
    assert "factorisations and sorts: 0" in str(compiled.explain(x))


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1], np.s_[3::2]])
def test_a_running_median_and_its_gradient(key):
    def f(x):
        windows = np.lib.stride_tricks.sliding_window_view((2 * x)[key], 5)
        return np.sort(windows, axis=1)[:, 2]

    x = RNG.normal(size=700)
    assert np.array_equal(ft.jit(f)(x), f(x))
    times_chosen = np.sum(2 * x[:, None] == f(x), axis=1)
    assert np.array_equal(ft.jit(ft.grad(lambda x: f(x).sum()))(x), 2 * times_chosen)
