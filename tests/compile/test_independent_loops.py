"""Loops whose steps are independent run on threads, and no others do."""

import linecache

import numpy as np
import pytest

import functrans as ft

N = 300
RNG = np.random.default_rng(0)
X, A, B = RNG.normal(size=N), RNG.normal(size=(100, 50)), RNG.normal(size=(50, 110))


def loop_with(statement, rows="range(len(x))"):
    """A loop over i, with enough work in each step, that ends each with this statement."""
    source = f"""
def f(x):
    out, table = x.copy(), np.outer(x, x)
    for i in {rows}:
        total = 0.0
        for j in range(len(x)):
            total += x[j] * x[i] + j
        {statement}
    return out, table
"""
    name = f"<{statement} in {rows}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), names := {"np": np})
    return names["f"]


INDEPENDENT = [
    ("out[i] = total",),
    ("out[i] += total",),
    ("out[-1 - i] *= total",),
    ("out[i] = total; table[:, i] += total",),
    ("table[i, i] = total + table[i, 0]",),
    ("table[i, :i] = total",),
    ("out[i] = total if out[i] > 0 else -out[i]",),
    ("out[i] -= total", "range(len(x) - 2, 0, -1)"),
    ("out[i] -= total", "range(5, len(x))"),
]
DEPENDENT = [
    ("out[i] = total + out[i - 1]",),
    ("out[i] = total; out[-1 - i] += 1",),
    ("out[i // 2] += total",),
    ("out[0] += total",),
    ("out[i] = total + out.sum() / 1e3",),
    ("out[i] = total + out[:i].sum() / 1e3",),
    ("table[i, 1] = total + table[1, i]",),
    ("table[i, :] = total + table[:, i]",),
    ("out[int(abs(x[i]))] += total",),
    ("out[i] = out[i] / 2 + total", "range(-len(x), len(x))"),  # which meets each element twice
    ("out[i] = total; out = out[::-1].copy()",),
]


@pytest.mark.parametrize("case", INDEPENDENT + DEPENDENT, ids=" in ".join)
def test_only_independent_steps_are_shared(case):
    f = loop_with(*case)
    compiled = ft.jit(f)
    for found, expected in zip(compiled(X), f(X), strict=True):
        np.testing.assert_allclose(found, expected, 1e-12)
    assert f"independent loops: {int(case in INDEPENDENT)}" in compiled.explain(X)


def forces(x, steps):
    x = x.copy()
    for _ in range(steps):
        pull = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(len(x)):
                if i != j:
                    pull[i] += (x[j] - x[i]) / (1 + (x[j] - x[i]) ** 2)
        x += 1e-3 * pull
    return np.sum(x**2)


def test_a_loop_inside_a_loop_over_time_is_shared_and_differentiated():
    compiled = ft.jit(ft.value_and_grad(forces))
    value, slopes = compiled(X, 3)
    assert value == pytest.approx(forces(X, 3), rel=1e-12)
    difference = (forces(X + 1e-6 * X[::-1], 3) - forces(X - 1e-6 * X[::-1], 3)) / 2e-6
    assert slopes @ X[::-1] == pytest.approx(difference, rel=1e-6)
    assert "independent loops: 0" not in ft.jit(forces).explain(X, 3)


def test_the_error_is_that_of_the_first_step_to_fail():
    def f(x, picks):
        out = x.copy()
        for i in range(len(x)):
            for j in range(len(x) * (100 if i == 149 else 1)):  # so that later steps fail sooner
                out[i] += x[j % len(x)]
            out[i] += x[picks[i]]
        return out

    compiled, picks = ft.jit(f), np.arange(N)
    assert "independent loops: 1" in compiled.explain(X, picks)
    picks[149:] += 1000
    for _ in range(20):
        with pytest.raises(IndexError, match="index 1149 is out of bounds"):
            compiled(X, picks)


def by_elements(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            c[i, j] = np.tanh(np.dot(a[i], b[:, j])) + j
    return c


def by_rows(a, b):
    c, sizes = np.ones((len(a) + 2, b.shape[1])), np.zeros(len(a))
    for i in range(len(a)):
        c[i] += a[i] @ b
        sizes[i] = np.sum(c[i] ** 2)
    return c / sizes.mean()


def by_columns(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for j in range(1, b.shape[1]):
        c[:, j] = a @ b[:, j - 1]
    return c


@pytest.mark.parametrize("f", [by_elements, by_rows, by_columns])
def test_loops_over_rows_become_one_product(f):
    compiled = ft.jit(f)
    np.testing.assert_allclose(compiled(A, B), f(A, B), 1e-12, 1e-12)
    assert "matrix products: 1" in compiled.explain(A, B)
    assert "loop nests: 0" in compiled.explain(A, B)


def test_rows_that_feed_each_other_stay_a_loop():
    def f(a, b):
        c = np.ones((len(a), b.shape[1]))
        for i in range(1, len(a)):
            c[i] = np.tanh(a[i] @ b + c[i - 1])
        return c

    np.testing.assert_allclose(ft.jit(f)(A, B), f(A, B), 1e-9)


def test_a_bad_row_in_a_product_is_numpys_error():
    def f(a, b):
        c = np.zeros((len(a) + 1, b.shape[1]))
        for i in range(len(c)):
            c[i] = a[i] @ b
        return c

    with pytest.raises(IndexError, match="index 100 is out of bounds for axis 0 with size 100"):
        ft.jit(f)(A, B)
