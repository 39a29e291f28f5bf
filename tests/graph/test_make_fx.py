import numpy as onp
import pytest
from oracles import FD_TOL, central, close, loop, rand

import functrans as ft
import functrans.numpy as np


def stencil(x):
    y = np.zeros(4)
    y[1:] = x[1:] * x[:-1]
    x[0] = y[2]
    return np.sum(y * x)


@pytest.mark.parametrize("example", [rand(4, seed=1), ft.Spec(4, float)], ids=["array", "Spec"])
def test_graph_replays_and_transforms_again(example):
    graph = ft.make_fx(stencil)(example)
    assert isinstance(graph, ft.Graph)
    for g in (graph, ft.jit(graph), ft.make_fx(graph)(example)):
        ours, theirs = rand(4), rand(4)
        close(g(ours), stencil(theirs))
        close(ours, theirs)
    close(ft.grad(graph)(rand(4)), central(stencil, rand(4)), FD_TOL)
    close(ft.jacfwd(graph)(rand(4)), central(stencil, rand(4)), FD_TOL)
    close(ft.vmap(graph)(rand(3, 4)), loop(stencil, rand(3, 4)))


def test_tracing_writes_to_no_argument():
    x = rand(4)
    ft.make_fx(stencil)(x)
    close(x, rand(4))


def test_specs_need_no_memory():
    huge = ft.Spec((10**6, 10**6), "f")
    graph = ft.make_fx(ft.grad(lambda p: np.sum(p["w"].T ** 2)))({"w": huge})
    assert "float32[1000000,1000000]" in str(graph)


def test_graph_keeps_the_constants_that_it_was_traced_with():
    weights = rand(400)
    graph = ft.make_fx(lambda x: x * weights)(1.0)
    weights[:] = 0
    close(graph(2.0), 2 * rand(400))


@pytest.mark.parametrize(
    "call",
    [
        lambda graph: graph(rand(2), "a"),
        lambda graph: graph(rand(3).astype("f"), "a"),
        lambda graph: graph([rand(3)], "a"),
        lambda graph: graph(rand(3), "b"),
        lambda graph: graph(rand(3)),
        lambda graph: graph(rand(3), mode="a"),
        lambda graph: graph("text", "a"),
        lambda graph: graph(-rand(3), "a"),
    ],
)
def test_other_input_is_refused(call):
    graph = ft.make_fx(lambda x, mode: x * len(mode) if x[0] > 0 else x)(rand(3), "a")
    close(graph(rand(3, seed=1), "a"), rand(3, seed=1))
    with pytest.raises(ft.GraphMismatchError):
        call(graph)


def test_layout_is_checked_only_where_it_mattered():
    c, f = rand(2, 3), onp.asfortranarray(rand(2, 3))
    close(ft.make_fx(lambda x: x.reshape(-1) * 2)(c)(f), c.ravel() * 2)
    with pytest.raises(ft.GraphMismatchError, match="strides"):
        ft.make_fx(lambda x: x.reshape(-1).fill(0))(c)(f)


def test_overlap_is_checked_where_there_is_a_write():
    x, graph = rand(3), ft.make_fx(lambda a, b: a.__iadd__(1) * b)(rand(3), rand(3))
    with pytest.raises(ft.GraphMismatchError, match="overlaps"):
        graph(x, x)
    close(x, rand(3))


def test_graph_refuses_to_write_to_a_read_only_array():
    with pytest.raises(ValueError, match="read-only"):
        ft.make_fx(stencil)(rand(4))(onp.broadcast_to(1.0, 4))


def test_python_number_is_refused_where_a_scalar_promoted_otherwise():
    x = onp.ones(2, "f")
    with pytest.raises(ft.GraphMismatchError):
        ft.make_fx(np.multiply)(x, onp.float64(2))(x, 2.0)


@pytest.mark.parametrize("number", [2.0, onp.float64(2), onp.array(2.0)])
def test_any_scalar_fits_a_spec_without_axes(number):
    same, lifted = ft.make_fx(lambda x: (x, x[None]))(ft.Spec((), float))(number)
    close(same, 2.0)
    close(lifted, [2.0])


def test_view_follows_the_strides_of_each_argument():
    graph = ft.make_fx(lambda x: x[1:, ::2].T)(ft.Spec((3, 4), float))
    for x in (rand(3, 4), rand(4, 3).T, rand(6, 4)[::-2]):
        assert graph(x).__array_interface__ == x[1:, ::2].T.__array_interface__


def test_an_integer_that_fits_no_array_is_returned_as_it_is():
    graph = ft.make_fx(lambda x, n: (x + 1, n * 2))(1.0, 2**80)
    assert graph(2.0, 2**80) == (3.0, 2**81)
    assert str(2**81) in str(graph)
