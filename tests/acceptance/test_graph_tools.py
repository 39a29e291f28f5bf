"""Graphs as research uses them."""

import numpy as np
import pytest
import scipy.special
from acceptance.checks import close, differences

import functrans as ft

X = np.array([0.5, 1.0, 2.0])


def test_pullback_can_leave_a_compiled_function():
    _, pullback = ft.jit(lambda x: ft.vjp(np.sin, x))(1.0)
    close(pullback(1.0)[0], np.cos(1.0), 1e-12)


def test_rewrite_can_add_a_traced_perturbation_to_an_activation():
    w, x = np.eye(2), np.array([[0.3, 0.7]])
    graph = ft.make_fx(lambda w, x: np.tanh(x @ w).sum())(w, x)

    def perturbed(shift):
        return graph.rewrite(lambda node, *a: a[0] @ a[1] + shift if node.op == "matmul" else None)(
            w, x
        )

    close(ft.grad(perturbed)(np.zeros((1, 2))), 1 - np.tanh(x) ** 2, 1e-12)


def test_one_graph_serves_every_batch_size():
    def loss(w, x):
        return np.mean(np.tanh(x @ w) ** 2)

    graph = ft.make_fx(ft.grad(loss))(X, ft.Spec(("batch", 3), float))
    for size in 1, 2, 7:
        x = np.cos(np.arange(3.0 * size)).reshape(size, 3)
        close(graph(X, x), differences(lambda w, x=x: loss(w, x), X), 1e-6)


def test_exported_graph_takes_a_dict_with_unsorted_keys():
    jax = pytest.importorskip("jax")
    params = {"w": np.ones(2, np.float32), "b": np.ones(2, np.float32)}
    assert jax.jit(ft.make_fx(lambda p: np.sum(2 * p["w"] + p["b"]))(params).to_jax())(params) == 6


@pytest.mark.parametrize(
    "f", [scipy.special.gammaln, scipy.special.ndtr, np.linalg.eigvalsh], ids=lambda f: f.__name__
)
def test_ops_that_jax_has_can_be_exported(f):
    pytest.importorskip("jax")
    x = np.array([[3.0, 0.5], [0.5, 4.0]], np.float32)
    close(ft.make_fx(f)(x).to_jax()(x), f(x), 1e-5)


def test_exported_graph_on_the_branch_that_was_not_traced():
    jax = pytest.importorskip("jax")

    def exported(**options):
        return jax.jit(ft.make_fx(lambda x: 2 * x if x[0] > 0 else 3 * x, **options)(X).to_jax())

    with jax.enable_x64(True):
        close(np.asarray(exported(keep_loops=True)(-X)), -3 * X, 1e-12)
        with pytest.raises(ft.UnsupportedError, match="keep_loops"):
            exported()(-X)


def test_exported_graph_keeps_its_rounding():
    jax = pytest.importorskip("jax")

    def nearest_integer(x):
        return (x + 1.5 * 2**52) - 1.5 * 2**52

    x = np.array([0.3, 1.7, 2.2])
    with jax.enable_x64(True):
        close(
            np.asarray(jax.jit(ft.make_fx(nearest_integer)(x).to_jax())(x)),
            nearest_integer(x),
            1e-12,
        )
