"""Plain NumPy's functions reach a traced array through its protocols, or else are refused."""

import contextlib
import functools
import math

import numpy as onp
import pytest
import scipy.linalg
from oracles import check_grad, check_vmap, close, rand

import functrans as ft


def running(statements):
    """A function of ``w``, with its element ``s`` and a plain ndarray ``a``, that gives ``out``."""

    def f(_, w):
        names = {"np": onp, "math": math, "scipy": scipy, "w": w, "s": w[0], "a": rand(3, seed=1)}
        exec(statements, names)
        return (names.get("out", w) ** 2).sum()

    return f


@pytest.mark.parametrize(
    "statements",
    [
        "out = np.float64(2) * w",
        "out = a @ w",
        "np.multiply(a, s, out=w)",
        "np.add(a, s, out=w, where=w > 0.9)",
        "np.add.at(w, [0, 0], s)",
        "out = np.add.reduce(w)",
        "out = np.multiply.outer(a, w)",
        "out = np.add.accumulate(w)",
        "out = np.add.reduceat(w, [0, 2])",
        "out = a.clip(s)",
        "out = np.dot(a, w)",
        "out = np.stack([a, w])",
        "out = np.linalg.solve(np.diag(a), w)",
        "out = (np.ma.array(a) * w).filled(0)",
        "out = np.zeros_like(w); out[1] = s",
        "out = np.zeros(3, like=w); out[1] = s",
        "out = np.array([s, s], like=w)",
    ],
)
def test_numpy_routes_the_call_to_the_traced_array(statements):
    check_grad(running(statements), rand(3))
    check_vmap(running(statements), rand(2, 3))


@pytest.mark.filterwarnings("ignore:vmap loops")
@pytest.mark.parametrize(
    "statement",
    [
        *("np.array(w)", "np.asarray(w)", "np.full(3, s)", "a[:] = w", "a.dot(w)"),
        *("np.pad(a, 1, constant_values=s)", "np.vectorize(abs)(w)"),
        *("np.sum([s, s])", "np.sin([s, s])", "np.array([s, s])", "np.concatenate([[s], a])"),
        *("a[0] = s", "a[0] += s", "a.fill(s)", "math.sin(s)", "np.float64(s)"),
        *("np.sum(a, initial=s)", "np.zeros(w.shape)[0] = s", "a += w", "a[:2] += w[:2]"),
        *("np.copyto(a, w)", "np.add.at(a, [0], s)", "scipy.linalg.expm(np.outer(w, w))"),
        "np.array_equal([w], [w])",  # which swallows the refusal
    ],
)
def test_code_that_is_not_routed_gets_plain_values_and_no_derivative(statement):
    f = functools.partial(running(f"{statement}; out = a * w"), onp)
    close(ft.vmap(f)(rand(2, 3)), list(map(f, rand(2, 3))))
    close(ft.jit(f)(rand(3)), f(rand(3)))
    for transform in (ft.grad, ft.make_fx):
        with pytest.raises((ft.UntracedWriteError, ft.UnsupportedError)):
            transform(f)(rand(3))


@pytest.mark.parametrize("call", ["np.einsum('i,i', a, w)", "abs(np.fft.fft(w))"])
def test_a_routed_function_is_right_or_refused(call):
    with contextlib.suppress(ft.UnsupportedError):
        check_grad(running(f"out = {call}"), rand(3))


def test_a_batched_index_picks_from_a_plain_array():
    assert list(ft.vmap(lambda i: onp.arange(3.0)[i])(onp.array([2, 0]))) == [2.0, 0.0]


@pytest.mark.parametrize(
    "statement",
    [
        *("w[3]", "w[0, 0]", "w[[0, 3]]", "w[0.5]", "w[..., ...]", "w[np.array([True, False])]"),
        *("w[::0]", "w[[3]] = 0", "w[:2] = w", "w[0] = w", "w[[0, 1]] = w", "w[:2] + w"),
        *("w[None][[0, 0], [0, 1, 2]]", "w.reshape(2, 2)", "w.transpose(1)", "w.copy('Q')"),
        *("w.sum(axis=1)", "s[...] = 0", "len(s)", "list(w[0, ...])", "bool(w)", "w.missing"),
        *("n = w.astype(int); n += 0.5", "w += 1j", "w[:1] += w", "w @ w[:2]", "w.item()"),
    ],
)
def test_mistakes_raise_the_type_of_error_that_numpy_raises(statement):
    f = running(statement)
    with pytest.raises((IndexError, ValueError, TypeError, AttributeError)) as numpys:
        f(onp, rand(3))
    expected = next(kind for kind in numpys.type.__mro__ if not kind.__name__.count("UFunc"))
    for transform, w in ((ft.grad, rand(3)), (ft.vmap, rand(2, 3)), (ft.jit, rand(3))):
        with pytest.raises(expected):
            transform(lambda w: f(onp, w))(w)


def test_a_traced_integer_out_of_bounds_raises_even_if_its_view_is_unused():
    def f(x, i):
        x[i]
        return x

    with pytest.raises(IndexError):
        ft.jit(f)(rand(2, 3), 2)
    with pytest.raises(IndexError):
        ft.vmap(f)(rand(2, 2, 3), onp.array([0, -3]))
