"""Reading a graph, and making new ones from its parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import functrans as ft

PARAMS = {"w": np.cos(np.arange(6.0)).reshape(3, 2), "v": np.sin(np.arange(4.0)).reshape(2, 2)}
X = np.cos(np.arange(12.0)).reshape(4, 3) / 2


def dense(x, w):
    return np.tanh(x @ w)


def network(params, x):
    hidden = dense(x, params["w"])
    return np.sum(dense(hidden, params["v"]) ** 2)


def gradient(params, x):
    hidden = dense(x, params["w"])
    out = dense(hidden, params["v"])
    late = 2 * out * (1 - out**2)
    return {"w": x.T @ (late @ params["v"].T * (1 - hidden**2)), "v": hidden.T @ late}


@pytest.fixture(params=[X, ft.Spec(("batch", 3), float)], ids=["fixed", "symbolic"])
def graph(request):
    return ft.make_fx(network)(PARAMS, request.param)


def named(graph, op):
    return [node for node in graph.nodes if node.op == op]


def test_inputs_are_found_by_path_and_nodes_know_their_users():
    graph = ft.make_fx(network)(PARAMS, x=X)
    assert list(graph.inputs) == [(0, "w"), (0, "v"), ("x",)]
    first, second = named(graph, "matmul")
    assert graph.inputs[0, "w"].users == graph.inputs["x",].users == (first,)
    assert first.users[0].users == (second,)
    assert (graph.outputs.op, graph.outputs.users) == ("sum", ())


def test_two_calls_of_one_function_have_different_stacks(graph, tmp_path):
    graph.save(tmp_path / "graph", source=True)
    for each in graph, ft.load_graph(tmp_path / "graph"):
        first, second = named(each, "matmul")
        assert first.source == second.source
        assert [line.function for line in first.stack] == ["network", "dense"]
        assert 'params["w"]' in str(first.stack[0])
        assert 'params["v"]' in str(second.stack[0])


def test_a_backward_node_names_its_forward_line(graph):
    line = dense.__code__.co_firstlineno + 1
    for f in network, graph:
        backward = ft.make_fx(ft.grad(f))(PARAMS, X)
        products = named(backward, "matmul")
        assert [node.is_backward for node in products] == [False, False, True, True, True]
        assert {node.source.line for node in products} == {line}
        assert 'params["w"]' in str(products[-1].stack[0])
        assert f"from test_cutting.py:{line}" in str(backward).splitlines()[-2]


@pytest.mark.parametrize("way", [lambda f: f, ft.jit, lambda f: ft.make_fx(f)(np.ones(2))])
def test_the_nan_finder_names_the_forward_line_of_a_derivative(way):
    def signs(x):
        return np.sum(x[0] ** x[1])

    slope = way(ft.grad(ft.along_path(signs)))
    with (
        pytest.raises(FloatingPointError, match=r"in signs \(backward\):  return np.sum"),
        ft.debug_mode(nans=True),
    ):
        slope(np.array([-2.0, 2.0]))


def test_a_tap_adds_outputs(graph):
    first, _ = named(graph, "tanh")
    out, found = graph.tap({"hidden": first, "x": graph.inputs[1,]})(PARAMS, X)
    assert_allclose(out, network(PARAMS, X))
    assert_allclose(found["hidden"], dense(X, PARAMS["w"]))
    assert_allclose(found["x"], X)
    assert not np.shares_memory(found["x"], X)
    total = ft.grad(lambda x: graph.tap(first)(PARAMS, x)[1].sum())(X)
    assert_allclose(total, (1 - found["hidden"] ** 2) @ PARAMS["w"].T)


def test_a_tap_shows_a_value_before_it_was_overwritten():
    def f(x):
        y = np.sin(x)
        y[0] = 5
        y[1] = 6
        return y

    graph = ft.make_fx(f)(np.ones(3))
    first, _ = named(graph, "put")
    for way in (lambda f: f), ft.jit:
        out, early = way(graph.tap(first))(np.zeros(3))
        assert (out.tolist(), early.tolist()) == ([5, 6, 0], [5, 0, 0])
    rest = graph.subgraph([first], graph.outputs)
    assert rest(given := np.zeros(3)).tolist() == [0, 6, 0]
    assert not given.any()


def test_a_subgraph_computes_what_lies_between(graph, tmp_path):
    first, second = named(graph, "tanh")
    part = graph.subgraph([first, {"v": graph.inputs[0, "v"]}], [second])
    assert [node.op for node in part.nodes] == ["matmul", "tanh"]
    part.save(tmp_path / "graph")
    for each in part, ft.load_graph(tmp_path / "graph"), ft.jit(part):
        [out] = each(X[:, :2], {"v": PARAMS["v"]})
        assert_allclose(out, dense(X[:, :2], PARAMS["v"]))


def test_bad_cuts_are_refused(graph):
    first, second = named(graph, "tanh")
    with pytest.raises(ft.ArgumentError, match=r"also depend on input 1 .* float64\[2,2\]"):
        graph.subgraph([first], second)
    with pytest.raises(ft.ArgumentError, match="not a node of this graph"):
        graph.eliminate_dead_code().tap(ft.make_fx(np.sin)(1.0).outputs)
    with pytest.raises(ft.ArgumentError, match="argnums is 2"):
        graph.halves(2)


def test_the_halves_make_the_gradient(graph, tmp_path):
    forward, backward = graph.halves()
    assert not any(node.is_backward for node in forward.nodes)
    assert all(node.is_backward for node in backward.nodes)
    backward.save(tmp_path / "graph")
    for second in backward, ft.jit(backward), ft.load_graph(tmp_path / "graph"):
        out, residuals = forward(PARAMS, X)
        assert_allclose(out, network(PARAMS, X))
        found = second(residuals, 2.0)
        for name, want in gradient(PARAMS, X).items():
            assert_allclose(found[name], 2 * want)


def test_the_backward_half_learns_a_size_that_no_residual_has():
    forward, backward = ft.make_fx(np.mean)(ft.Spec("n", float)).halves()
    assert backward(forward(np.ones(4))[1], 1.0).tolist() == [0.25] * 4


def test_the_halves_of_a_loop_with_writes():
    def f(x, rate):
        u = x.copy()
        for i in range(1, 100):
            u[i] += rate * np.sin(u[i - 1])
        return u

    x = np.linspace(0, 1, 100)
    forward, backward = ft.make_fx(f, keep_loops=True)(x, 0.3).halves((0, 1))
    _, slope = backward(forward(x, 0.3)[1], np.ones(100))
    assert_allclose(slope, (f(x, 0.3 + 1e-6) - f(x, 0.3 - 1e-6)).sum() / 2e-6, rtol=1e-7)


@pytest.mark.parametrize("way", [lambda f: f, ft.jit])
def test_a_rule_can_add_an_outer_value_to_an_activation(graph, way):
    target = named(graph, "matmul")[-1]

    def shifted(shift):
        return graph.rewrite(lambda node, *x: x[0] @ x[1] + shift if node is target else None)(
            PARAMS, X
        )

    out = dense(dense(X, PARAMS["w"]), PARAMS["v"])
    assert_allclose(way(ft.grad(shifted))(np.zeros(2)), np.sum(2 * out * (1 - out**2), axis=0))


def test_a_pullback_leaves_jit_with_its_own_residuals():
    compiled = ft.jit(lambda params, x: ft.vjp(network, params, x))
    pullbacks = [compiled(PARAMS, scale * X)[1] for scale in (1, 2)]
    apply = ft.jit(lambda pullback, seed: pullback(seed))
    for scale, pullback in zip((1, 2), pullbacks, strict=True):
        for found, _ in pullback(1.0), apply(pullback, 1.0):
            assert_allclose(found["w"], gradient(PARAMS, scale * X)["w"])
    assert compiled.trace_count == apply.trace_count == 1
    rows = ft.vmap(pullbacks[0])(np.array([1.0, 3.0]))[0]["v"]
    assert_allclose(rows[1], 3 * gradient(PARAMS, X)["v"])


def test_a_pullback_that_left_jit_can_be_differentiated():
    compiled = ft.jit(lambda x: ft.vjp(np.sin, x))
    assert_allclose(ft.grad(lambda x: compiled(x)[1](1.0)[0])(0.3), -np.sin(0.3))


def test_a_pullback_that_left_jit_has_the_true_slope_at_a_special_point():
    def growth(rate):
        return 2.0 + 0 * rate if rate == 0 else np.expm1(2 * rate) / rate

    compiled = ft.jit(lambda rate: ft.vjp(growth, rate))
    assert_allclose(compiled(1.0)[1](1.0)[0], np.exp(2) + 1)
    assert_allclose(compiled(0.0)[1](1.0)[0], 2.0, rtol=1e-6)
