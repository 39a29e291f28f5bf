"""A file names custom ops, rules and distributions, and finds them again."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import functrans as ft
from functrans._custom.names import NAMED

X = np.array([[0.5, 1.0, 2.0], [-1.0, 0.25, 3.0]])


@pytest.fixture
def reloaded(tmp_path):
    def reload(graph):
        graph.save(tmp_path / "graph")
        return ft.load_graph(tmp_path / "graph")

    return reload


def _struve(x, order=0):
    return scipy.special.struve(order, x)


struve = ft.custom_op(
    _struve,
    jvp=lambda out, primals, tangents, order=0: (
        tangents[0] * (2 / np.pi - struve(*primals, order=1))
    ),
    name="tests.struve",
)
clipped = ft.custom_vjp(lambda x, limit: x * 1, nondiff_argnums=1, name="tests.clipped")
clipped.defvjp(lambda x, limit: (x, None), lambda limit, _, seed: (np.clip(seed, -limit, limit),))


@pytest.mark.parametrize("way", [lambda f: f, ft.vmap, lambda f: ft.vmap(ft.vmap(f))])
def test_a_named_op_keeps_its_value_and_its_rule(reloaded, way):
    graph = reloaded(ft.make_fx(way(lambda x: 2 * struve(x)))(X))
    assert_allclose(graph(X), 2 * _struve(X))
    slope = (_struve(X + 1e-6) - _struve(X - 1e-6)) / 1e-6
    assert_allclose(ft.grad(lambda x: graph(x).sum())(X), slope, rtol=1e-7)


def test_named_rules_are_kept(reloaded):
    graph = reloaded(ft.make_fx(lambda x: np.sum(clipped(x, 1.5) ** 2))(X))
    assert_allclose(ft.grad(graph)(X), np.clip(2 * X, -1.5, 1.5))
    through = ft.custom_jvp(lambda x: np.round(x), name="tests.through")
    through.defjvps(lambda tangent, out, x: tangent)
    graph = reloaded(ft.make_fx(lambda x: np.sum(through(x) ** 2))(X))
    assert_allclose(ft.grad(graph)(X), 2 * np.round(X))


def test_a_missing_or_changed_name_is_refused(tmp_path, monkeypatch):
    ft.make_fx(struve)(X).save(tmp_path / "graph")
    monkeypatch.delitem(NAMED, "tests.struve")
    with pytest.raises(ft.GraphFileError, match=r"named 'tests\.struve'"):
        ft.load_graph(tmp_path / "graph")
    ft.custom_op(lambda x: x.sum(), name="tests.struve")
    with pytest.raises(ft.GraphFileError):
        ft.load_graph(tmp_path / "graph")


def noisy(x):
    return x + np.random.normal(np.arange(3.0), 2.0) + np.random.choice(4, p=[0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize("f", [noisy, ft.vmap(noisy, randomness="different")])
def test_draws_are_made_afresh_from_numpys_stream(reloaded, f):
    graph = reloaded(ft.make_fx(f)(X))
    np.random.seed(1)
    got = graph(X), graph(X)
    np.random.seed(1)
    assert_allclose(got, (f(X), f(X)))
