"""An edited graph computes what was asked for, under every transform."""

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_table.compare import assert_behaves_as_numpy
from op_table.table import TABLE
from oracles import rand

import functrans as ft
import functrans.numpy as np
from functrans._graph import editing
from functrans._ir.program import Program


def ops(graph):
    return [node.op for node in graph.nodes]


def replacing(op, function):
    return lambda node, *operands: function(*operands) if node.op == op else None


def test_nodes_describe_the_graph():
    def f(x):
        values, _ = np.linalg.eigh(x[1:, 1:])
        return values * onp.array([1.0, 2.0])

    graph = ft.make_fx(f)(rand(3, 3))
    view, eigh, product = graph.nodes
    assert (view.op, view.aliasing, view.args[0].op) == ("slice", "view", "input")
    assert view.params == {"key": (slice(1, None),) * 2}
    assert (eigh.args, eigh.shape, eigh.dtype) == ((view,), ((2,), (2, 2)), (float, float))
    assert product.args[0].args == (graph.nodes[1],) and product.args[0].params["index"] == 0
    assert product.source.line == f.__code__.co_firstlineno + 2
    with pytest.raises(AttributeError):
        view.op = "take"
    with pytest.raises(TypeError):
        view.params["key"] = ()
    with pytest.raises(ValueError, match="read-only"):
        product.args[1][0] = 0


def test_edits_keep_numpys_results_over_the_table():
    with onp.errstate(all="ignore"):
        for _, sample in TABLE[::9]:
            if not sample.raises:
                graph = ft.make_fx(sample.ours)(*sample.arguments()).rewrite(lambda *_: None)
                graph = graph.eliminate_common_subexpressions().fold_constants()
                assert_behaves_as_numpy(graph.eliminate_dead_code(), sample)


def test_dead_code_goes_unless_it_can_raise():
    graph = ft.make_fx(lambda x, i: np.sin(np.exp(x)[i]))(rand(3), onp.array([0]))
    constant = graph.rewrite(replacing("sin", np.ones_like)).eliminate_dead_code()
    with pytest.raises(IndexError):
        constant(rand(3), onp.array([5]))
    graph = ft.make_fx(lambda x: np.sin(np.exp(x)))(rand(3)).rewrite(replacing("sin", np.ones_like))
    assert (ops(graph), ops(graph.eliminate_dead_code())) == (["exp"], [])


def test_repeats_merge_in_bodies_too_but_written_copies_do_not():
    def f(x):
        a, b = np.exp(x), np.exp(x)
        a[0], b[1] = 0, 0
        return a + ft.checkpoint(lambda y: np.sin(y) * np.sin(y))(b)

    x = rand(3)
    graph = ft.make_fx(f)(x).eliminate_common_subexpressions()
    assert (ops(graph).count("exp"), ops(graph).count("copy")) == (1, 2)
    assert [node.op for node in graph.nodes[-2].params["body"]] == ["sin", "multiply"]
    assert_allclose(graph(x), onp.exp(x) * [0, 1, 1] + onp.sin(onp.exp(x) * [1, 0, 1]) ** 2)


def test_folded_constant_is_not_overwritten_by_a_call():
    def f(x):
        y = np.exp(np.sin(x))
        y[0] = 5
        y[1] += x[0]
        np.add.at(y, [2], x[:1])
        return y

    graph = ft.make_fx(f)(rand(3)).rewrite(replacing("sin", np.zeros_like)).fold_constants()
    assert "exp" not in ops(graph)
    for _ in range(2):
        assert graph(onp.ones(3)).tolist() == [5, 2, 2]


def test_folding_leaves_an_error_to_the_call():
    graph = ft.make_fx(lambda x: np.linalg.inv(np.sin(x)))(rand(2, 2))
    folded = graph.rewrite(replacing("sin", np.zeros_like)).fold_constants()
    with pytest.raises(onp.linalg.LinAlgError):
        folded(rand(2, 2))


def test_rewritten_graph_is_new_and_transformable():
    x = rand(4, 3)
    graph = ft.make_fx(lambda v: ft.fori_loop(0, 2, lambda _, c: np.tanh(c), v).sum())(x[0])
    sine = graph.rewrite(replacing("tanh", np.sin))
    assert_allclose(ft.jit(ft.vmap(ft.grad(sine)))(x), onp.cos(onp.sin(x)) * onp.cos(x))
    assert_allclose(graph(x[0]), onp.tanh(onp.tanh(x[0])).sum())


def overwrite(x):
    y = np.exp(x)
    z = y.copy()
    z[0] = 0
    z[1] = 0
    return (y * z).sum()


@pytest.mark.parametrize(
    ("rule", "mask"),
    [
        (replacing("copy", lambda y: y), [0, 0, 1]),
        (replacing("copy", lambda y: y[::-1][::-1]), [0, 0, 1]),
        (replacing("put", lambda z, new: z), [1, 1, 1]),
    ],
)
def test_a_write_never_reaches_what_a_rule_returned(rule, mask):
    x = rand(3)
    graph = ft.make_fx(overwrite)(x).rewrite(rule)
    assert_allclose(graph(x), (onp.exp(2 * x) * mask).sum())
    assert_allclose(ft.grad(graph)(x), 2 * onp.exp(2 * x) * mask)


def test_a_write_never_reaches_a_returned_constant():
    x, ones = rand(3), onp.ones(3)
    graph = ft.make_fx(overwrite)(x).rewrite(replacing("copy", lambda y: ones))
    assert_allclose(graph(x), onp.exp(x[2]))
    assert_array_equal(ones, 1)


def test_a_view_of_what_is_later_overwritten_keeps_its_values():
    def f(x):
        x[0] = 1
        before = x[1:3] * 1
        x[1] = 9
        return before

    graph = ft.make_fx(f)(rand(8)).rewrite(replacing("take", lambda x: x[1:3]))
    assert graph.rewrite(replacing("multiply", lambda x, _: x))(onp.arange(8.0)).tolist() == [1, 2]


def test_a_returned_view_follows_its_replacement():
    x = onp.arange(4.0)
    graph = ft.make_fx(lambda a: (a[1:], a.reshape(2, 2)))(x)
    tail, square = graph.rewrite(replacing("slice", lambda a: a[:-1]))(x)
    assert tail.tolist() == [0, 1, 2] and onp.shares_memory(square, x)
    assert graph(x)[0].tolist() == [1, 2, 3]


def test_several_results_are_replaced_by_a_tuple():
    graph = ft.make_fx(lambda a: tuple(np.linalg.slogdet(a)))(onp.eye(2))
    assert graph.rewrite(replacing("slogdet", lambda a: (a[0, 0], a.sum())))(onp.eye(2)) == (1, 2)


@pytest.mark.parametrize(
    ("replacement", "error", "message"),
    [
        (lambda x: x[1:], ft.OutputError, r"float64\[2\] for sin, which gives float64\[3\]"),
        (lambda x: x.astype("f4"), ft.OutputError, r"float32\[3\] for sin"),
        (lambda x: "x", ft.OutputError, "a str for sin"),
        (lambda x: np.negative(x, out=x), ValueError, "read-only"),
        (lambda x: x if x[0] > 0 else -x, ft.ValueDependenceError, "rewrite rule"),
        (lambda x: x + np.random.normal(), ft.RandomnessError, "rewrite rule"),
        (lambda x: x + onp.random.normal(), ft.RandomnessError, "repeat that draw"),
    ],
)
def test_a_bad_rule_is_refused(replacement, error, message):
    with pytest.raises(error, match=message):
        ft.make_fx(np.sin)(rand(3)).rewrite(replacing("sin", replacement))


def test_a_rule_may_use_an_outer_traced_value():
    graph = ft.make_fx(np.sin)(1.0)
    assert ft.grad(lambda k: graph.rewrite(replacing("sin", lambda x: k * x))(3.0))(2.0) == 3


def test_a_broken_edit_is_caught_without_debug_mode(monkeypatch):
    monkeypatch.setattr(
        editing, "with_constants_folded", lambda p: Program(p.inputs, [], p.outputs)
    )
    with pytest.raises(ft.InvariantError, match="nothing has defined"):
        ft.make_fx(np.sin)(1.0).fold_constants()


def _with_doubled_slope(f):
    ruled = ft.custom_jvp(f)
    ruled.defjvp(lambda primals, tangents: (None, 2 * ft.jvp(f, primals, tangents)[1]))
    return ruled


_SINE, _EXP = _with_doubled_slope(np.sin), _with_doubled_slope(np.exp)


@pytest.mark.parametrize(
    "prepared", [lambda graph: graph, lambda graph: graph.eliminate_common_subexpressions()]
)
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (_SINE, lambda x: 1 / onp.cosh(x) ** 2),
        (lambda x: _SINE(x) + _EXP(x), lambda x: 1 / onp.cosh(x) ** 2 + 2 * onp.exp(x)),
        (lambda x: _SINE(x) * ft.stop_gradient(x), lambda x: x / onp.cosh(x) ** 2),
        (lambda x: _EXP(np.sin(x)), lambda x: 2 * onp.exp(onp.tanh(x)) / onp.cosh(x) ** 2),
        (_with_doubled_slope(lambda x: 3 * _SINE(x)), lambda x: 3 / onp.cosh(x) ** 2),
        (_with_doubled_slope(ft.checkpoint(np.sin)), lambda x: 1 / onp.cosh(x) ** 2),
    ],
)
def test_a_custom_rule_is_dropped_just_where_its_function_is_rewritten(prepared, f, slope):
    edited = prepared(ft.make_fx(f)(0.5)).rewrite(replacing("sin", np.tanh))
    for mode in (ft.grad, ft.jacfwd):
        assert_allclose(mode(edited)(0.7), slope(0.7))
