"""One graph serves every size, or says what it assumed."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import functrans as ft

BATCH = ft.Spec(("batch", 3), float)
W = np.array([0.5, -1.0, 2.0])


def data(n, *rest):
    shape = (n, *(rest or (3,)))
    return np.cos(1 + np.arange(float(np.prod(shape)))).reshape(shape)


def loss(x):
    return np.mean(np.tanh(x @ W) ** 2)


def smoothed(x):
    u = x.copy()
    u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
    u[-1] = u[0]
    return u


def labelled(x):
    chosen = x[np.arange(len(x)), np.argmax(x, axis=1)]
    return np.sum(chosen**2) / np.sqrt(len(x))


def overwritten(x):
    u = 2 * x
    u[[0, -1, 0]] = x[[-1, 0, 0]]
    return np.sum(np.sin(u))


def scanned(x):
    return ft.scan(lambda carry, row: (carry * 0.5 + row, carry @ row), np.zeros(3), x)


# Each with the least size that it needs.
FUNCTIONS = {
    "mean": (loss, 1),
    "gradient": (ft.grad(loss), 1),
    "tangent": (lambda x: ft.jvp(loss, (x,), (np.ones_like(x),)), 1),
    "curvature": (lambda x: ft.hessian(lambda w: np.sum(np.sin(x @ w)))(W), 1),
    "per example": (ft.vmap(ft.grad(lambda row: np.sin(row @ W))), 1),
    "stencil": (smoothed, 3),
    "stencil's gradient": (ft.grad(lambda x: np.sum(smoothed(x) ** 3)), 3),
    "labels": (ft.value_and_grad(labelled), 1),
    "repeated writes": (ft.grad(overwritten), 1),
    "every other": (lambda x: x[::2] * x[::-2], 3),
    "flat": (lambda x: x.reshape(-1) * 2, 1),
    "made from sizes": (lambda x: np.zeros((len(x), 2)) + np.linspace(0, 1, len(x))[:, None], 2),
    "pairs": (lambda x: np.sum((x[:, None] - x) ** 2, -1) + np.eye(len(x)), 1),
    "joined": (lambda x: np.concatenate([x, 2 * x[1:]]), 2),
    "its shape": (lambda x: (x.shape, x.size // 2, len(x) / 2, float(len(x))), 1),
    "scan": (scanned, 1),
    "counted loop": (lambda x: ft.fori_loop(0, len(x), lambda i, s: s * 0.5 + x[i], W), 1),
    "branch": (lambda x: ft.cond(x[0, 0] > 0, np.sin, np.cos, x), 1),
}
each_function = pytest.mark.parametrize("f, least", FUNCTIONS.values(), ids=FUNCTIONS)


def assert_serves(graph, f, least):
    for n in least, least + 1, 3 + least // 3, 8, 41:
        got, want = ft.tree.leaves(graph(data(n))), ft.tree.leaves(f(data(n)))
        assert len(got) == len(want)
        for ours, numpys in zip(got, want, strict=True):
            assert np.shape(ours) == np.shape(numpys)
            assert_allclose(ours, numpys, atol=1e-13)


@each_function
def test_one_graph_serves_every_size_with_the_checks_on(f, least):
    with ft.debug_mode() as report:
        graph = ft.make_fx(f)(BATCH)
    assert report.checks
    assert_serves(graph, f, least)


@each_function
def test_it_saves_and_pickles(f, least, tmp_path):
    graph = ft.make_fx(f)(BATCH)
    graph.save(tmp_path / "graph")
    loaded = ft.load_graph(tmp_path / "graph")
    assert_serves(loaded, f, least)
    assert_serves(pickle.loads(pickle.dumps(loaded)), f, least)


@each_function
def test_its_code_stands_alone(f, least):
    code = ft.make_fx(f)(BATCH).code
    exec(code, module := {})
    assert "batch" not in "".join(x for x in code.splitlines() if "#" not in x and '"' not in x)
    assert_serves(module["forward"], f, least)


@each_function
def test_it_can_be_edited_and_traced_again(f, least):
    graph = ft.make_fx(f)(BATCH).fold_constants().eliminate_common_subexpressions()
    graph = graph.rewrite(lambda node, *x: -np.tanh(-x[0]) if node.op == "tanh" else None)
    assert_serves(ft.make_fx(graph)(ft.Spec(("rows", 3), float)), f, least)


def test_it_prints_its_sizes_and_what_it_assumes():
    graph = ft.make_fx(lambda x: x[1:] - x[:-1])(BATCH)
    assert str(graph).splitlines()[:2] == [
        "def forward(x0: float64[batch,3]):",
        "    assert batch != 1",
    ]
    assert graph.outputs.shape == ("batch - 1", 3)


def test_writes_and_views_reach_the_argument():
    def f(x):
        x[-1] *= 2
        return x[1:, 0]

    graph = ft.make_fx(f)(BATCH)
    for n in 3, 6:
        ours, numpys = data(n), data(n)
        view = graph(ours)
        assert_allclose(view, f(numpys))
        assert_allclose(ours, numpys)
        assert np.shares_memory(view, ours)


def test_a_branch_on_a_size_is_a_guard_that_names_its_line():
    def f(x):
        if len(x) > 4:
            return x * 2
        return x

    graph = ft.make_fx(f)(BATCH)
    assert_allclose(graph(data(5)), 2 * data(5))
    with pytest.raises(
        ft.GraphMismatchError, match=r"batch >= 5, but batch is 4(.|\n)*len\(x\) > 4"
    ):
        graph(data(4))


def test_squeeze_assumes_that_a_size_is_above_one():
    graph = ft.make_fx(lambda x: x[:, :1].squeeze())(BATCH)
    assert graph(data(2)).shape == (2,)
    with pytest.raises(ft.GraphMismatchError, match="batch != 1"):
        graph(data(1))


def test_two_sizes_are_independent_unless_the_function_needs_them_equal():
    a, b = ft.Spec("n", float), ft.Spec("m", float)
    outer = ft.make_fx(lambda x, y: x[:, None] * y)(a, b)
    for n, m in (2, 5), (4, 4), (1, 3):
        assert_allclose(outer(np.arange(1.0 * n), np.ones(m)), np.outer(range(n), np.ones(m)))
    total = ft.make_fx(lambda x, y: x + y)(a, b)
    assert total(np.ones(4), np.ones(4)).tolist() == [2] * 4
    with pytest.raises(ft.GraphMismatchError, match=r"float64\[4\], not float64\[5\]"):
        total(np.ones(4), np.ones(5))


@pytest.mark.parametrize("given", [np.ones((0, 3)), np.ones(3), np.ones((4, 2))])
def test_other_shapes_are_refused(given):
    with pytest.raises(ft.GraphMismatchError):
        ft.make_fx(loss)(BATCH)(given)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sum(x[i] for i in range(len(x))),
        lambda x: x * {2: 1.0}.get(len(x), 0.0),
        lambda x: x * len(f"{len(x)}"),
        lambda x: x[: int(0.5 * len(x))],
        lambda x: x * len([0] * len(x)),
    ],
)
def test_what_needs_a_fixed_number_is_refused_at_its_line(f):
    with pytest.raises(ft.UnsupportedError, match=r"batch is needed as a fixed(.|\n)*lambda x"):
        ft.make_fx(f)(BATCH)


def test_a_size_must_be_a_name():
    with pytest.raises(ft.ArgumentError, match="'2 n'"):
        ft.make_fx(np.sum)(ft.Spec("2 n", float))


def test_draws_follow_the_size(tmp_path):
    def dropout(x):
        return x * (np.random.random(x.shape) < 0.5) + np.random.randn(len(x), 1)

    ft.make_fx(dropout)(BATCH).save(tmp_path / "graph")
    graph = ft.load_graph(tmp_path / "graph")
    for n in 1, 6:
        np.random.seed(n)
        got = graph(data(n))
        np.random.seed(n)
        assert_allclose(got, dropout(data(n)))


def test_under_jit_it_compiles_for_all_sizes_at_once():
    compiled = ft.jit(ft.make_fx(ft.grad(loss))(BATCH))
    for n in range(20, 60):
        assert_allclose(compiled(data(n)), ft.grad(loss)(data(n)), atol=1e-14)
    assert compiled.trace_count == 3


@pytest.mark.parametrize("name", ["gradient", "per example", "stencil", "labels", "scan"])
def test_it_exports_to_jax(name):
    jax = pytest.importorskip("jax")
    f, least = FUNCTIONS[name]
    with jax.enable_x64(True):
        compiled = jax.jit(ft.make_fx(f)(BATCH).to_jax())
        for n in least, 7:
            ft.tree.map(
                lambda a, b: assert_allclose(a, b, atol=1e-13), compiled(data(n)), f(data(n))
            )


@pytest.mark.parametrize("name", ["gradient", "per example", "labels"])
def test_jax_exports_it_once_for_all_sizes(name):
    jax = pytest.importorskip("jax")
    f, least = FUNCTIONS[name]
    with jax.enable_x64(True):
        shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), float)
        exported = jax.export.export(jax.jit(ft.make_fx(f)(BATCH).to_jax()))(shape)
        for n in least, 7:
            ft.tree.map(
                lambda a, b: assert_allclose(a, b, atol=1e-13), exported.call(data(n)), f(data(n))
            )
