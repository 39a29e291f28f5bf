"""Built-in functions, printing, copying and sparse products, without ``plain_numpy``."""

import copy
import math

import numpy as onp
import pytest
import scipy.sparse
from oracles import FD_TOL, central, check_grad, close, rand

import functrans as ft
import functrans.numpy as np

TRANSFORMS = [ft.grad, ft.jacfwd, lambda f: ft.jit(ft.grad(f))]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_branches_loops_and_built_ins_just_run(transform):
    def f(x):
        total = max(x) * min(x[0], 1.0) + abs(x[1] - 9) + sum(x) + round(x[2], 1) + sorted(x)[1]
        while total < 50:
            total *= 1 + x[int(x[0])]
        weights = {0: 2.0, 1: 3.0, 2: 4.0}
        total *= weights[np.argmax(x)] * math.ceil(x[1]) + round(x[0]) + math.floor(x[2] + 1)
        return total + np.sum(x[x > 0.6] ** 2) + np.unique(x)[0] * len(np.nonzero(x > 1)[0])

    close(transform(f)(rand(3)), central(f, rand(3), 1e-5), FD_TOL)


@pytest.mark.parametrize("transform", [ft.grad, ft.jacfwd])
def test_formatting_shows_the_value(transform):
    def texts(x):
        digits = np.format_float_positional(x[0], 3), np.format_float_scientific(x[1], 2)
        old_style = "%.3f %d %s" % (x[0], x[1], x[2])  # noqa: UP031
        return [str(x), f"{x[0]:8.2e} {x}", old_style, np.array2string(x, precision=2), *digits]

    seen = []
    transform(lambda x: seen.extend(texts(x)) or x.sum())(rand(3))
    assert seen == texts(rand(3))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_copies_keep_their_derivative_and_lose_their_aliases(transform):
    def f(x):
        state = {"a": x * 1.0}
        state["b"] = state["a"]
        deep, shallow = copy.deepcopy(state), copy.copy(state["a"])
        deep["a"][0] *= x[1]
        shallow *= 2
        return deep["b"] @ state["a"] + shallow @ x

    close(transform(f)(rand(3)), central(f, rand(3)), FD_TOL)


def test_a_traced_float_cannot_key_a_cache():
    with pytest.raises(ft.UntracedWriteError, match="cache"):
        ft.grad(lambda x: {x: x}[x])(1.0)


@pytest.mark.parametrize(
    "kind", ["csr_array", "coo_array", "csc_matrix", "dia_matrix", "lil_array"]
)
@pytest.mark.parametrize("shape", [(4,), (4, 4)])
def test_a_constant_sparse_matrix_multiplies_from_either_side(kind, shape):
    dense = onp.triu(rand(4, 4, seed=1), -1)
    matrix = getattr(scipy.sparse, kind)(dense)

    def f(x):
        return np.sin(matrix @ x) + x @ matrix + matrix.dot(x * x)

    x = rand(*shape)
    with ft.debug_mode():
        close(ft.jacrev(f)(x), central(f, x), FD_TOL)
        close(ft.jit(ft.vmap(f))(onp.stack([x, 2 * x])), [f(x), f(2 * x)])
    with pytest.raises(ValueError, match="mismatch"):
        ft.jit(f)(rand(3))


def test_a_traced_scalar_has_no_length():
    def f(x):
        assert hasattr(x, "__len__") and not hasattr(x[0], "__len__")
        with pytest.raises(TypeError):
            len(x[0])
        return x.sum() * len(x)

    close(ft.grad(f)(rand(2)), [2.0, 2.0])


def test_an_integer_that_python_has_used_is_a_constant_from_then_on():
    def f(x, n):
        return sum(x[(i + 1) % n] * x[i] for i in range(n))

    graph = ft.make_fx(f)(rand(4), 3)
    assert str(graph).count("assert") == 1
    close(graph(rand(4, seed=1), 3), f(rand(4, seed=1), 3))
    with pytest.raises(ft.GraphMismatchError):
        graph(rand(4), 4)


def test_flat_is_an_operand_and_a_target():
    def f(np, x):
        table = np.zeros((2, 3))
        table.flat = x[:2]
        table[0] += x.flat
        return np.sum(np.array(table.T.flat) ** 2 * np.arange(6))

    check_grad(f, rand(3))


def test_debug_mode_runs_a_callback_only_as_often_as_numpy_does():
    calls = []

    def f(x):
        return np.apply_along_axis(lambda row: calls.append(1) or row * x[0, 0], 0, x).sum()

    with ft.debug_mode():
        ft.grad(f)(rand(2, 3))
    assert len(calls) == 3
