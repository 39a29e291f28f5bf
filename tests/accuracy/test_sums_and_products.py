"""Sums that a transform introduces do not drift, and discarded values do not leak into products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import functrans as ft

stages = pytest.mark.parametrize("stage", [lambda f: f, ft.jit])


@stages
@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.var, np.linalg.norm])
@pytest.mark.parametrize(("dtype", "rows", "rtol"), [("f4", 500_000, 1e-5), ("f2", 4000, 1e-2)])
def test_a_batch_on_a_later_axis_is_reduced_accurately(stage, reduce, dtype, rows, rtol):
    table = np.resize(np.array([0.1, 0.1, 0.3, 0.3], dtype), (rows, 2))
    expected = reduce(table.astype(float), axis=0)
    assert_allclose(stage(ft.vmap(reduce, in_dims=1))(table), expected, rtol)


@stages
def test_the_cotangents_of_a_shared_parameter_add_up_accurately(stage):
    rows = np.full((500_000, 2), 0.1, "f4")
    slope = ft.grad(lambda w, rows: ft.vmap(lambda row: (w * row).sum())(rows).sum())
    assert_allclose(stage(slope)(np.ones(2, "f4"), rows), [50_000, 50_000], 1e-5)


@stages
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "product",
    [
        lambda rows, w: rows @ w,
        lambda rows, w: w @ rows.T,
        lambda rows, w: np.dot(rows, w),
        lambda rows, w: np.einsum("ij,j->i", rows, w),
        lambda rows, w: (rows @ np.outer(w, w)).sum(1),
        lambda rows, w: np.linalg.norm(rows * w, axis=1),
        lambda rows, w: np.convolve(rows[:, 0], w[:1]) + w[1],
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_discarded_row_leaves_no_trace_in_the_gradient(stage, bad, product):
    def loss(w, rows):
        scores = product(rows, w)
        return np.where(np.isfinite(scores), scores, 0.0).sum()

    w, clean = np.array([0.5, 2.0]), np.array([[1.0, 2.0], [3.0, 5.0]])
    expected = [(loss(w + h, clean) - loss(w - h, clean)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(stage(ft.grad(loss))(w, np.insert(clean, 1, bad, axis=0)), expected, 1e-7)


@stages
def test_a_nan_that_is_not_discarded_still_shows(stage):
    rows = np.array([[1.0, 2.0], [np.nan, 1.0]])
    assert_allclose(stage(ft.grad(lambda w: (rows @ w).sum()))(np.ones(2)), [np.nan, 3.0])


@stages
@pytest.mark.parametrize("mode", [ft.grad, ft.jacfwd])
@pytest.mark.parametrize(
    "leading", [lambda a: np.linalg.eigh(a)[1][:, -1], lambda a: np.linalg.svd(a)[0][:, 0]]
)
def test_a_simple_vector_has_a_derivative_while_other_values_repeat(stage, mode, leading):
    direction = np.array([[0.0, 1.0, 2.0], [1.0, 0.5, 3.0], [2.0, 3.0, 1.0]])

    def f(t):
        vector = leading(np.diag([1.0, 1.0, 3.0]) + t * direction)
        return vector[0] * vector[2]

    assert_allclose(stage(mode(f))(0.0), (f(1e-6) - f(-1e-6)) / 2e-6, 1e-6)


@stages
@pytest.mark.parametrize(
    "run",
    [
        lambda step, start, x: ft.fori_loop(0, 2, lambda i, carry: step(carry, x), start),
        lambda step, start, x: ft.scan(lambda c, x: (step(c, x), None), start, np.stack([x, x]))[0],
    ],
)
def test_a_python_number_in_a_carry_keeps_its_digits_for_the_first_step(stage, run):
    def step(carry, x):
        return (carry - 1.0) * x

    start, x = 1 + 1e-9, np.float32(1e9)
    assert_allclose(stage(lambda x: run(step, start, x))(2 * x), step(step(start, 2 * x), 2 * x))
