import math
import pickle

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np


def scribble(x):
    x[...] = -1.0
    return x


def rebind(x):
    def step(state):
        state["x"] = scribble(state["x"]) + 1

    ft.vmap(step)({"x": x})


@ft.as_is
def into_plain_array(x):
    plain = onp.zeros(3)
    plain[0] = x.sum()


MISTAKES = {
    ft.OutputError: [
        lambda x: ft.grad(scribble)(x),
        lambda x: ft.grad(lambda a: scribble(a).sum() * 1j)(x),
        lambda x: ft.grad(lambda a: scribble(a).argmax())(x),
        lambda x: ft.grad(lambda a: (a.sum(), a.sum()))(x),
        lambda x: ft.grad(lambda a: None)(x),
        lambda x: ft.grad(lambda a: scribble(a).sum(), has_aux=True)(x),
        lambda x: ft.vjp(lambda a: (scribble(a), "text"), x),
        lambda x: ft.jacrev(lambda a, z: scribble(a) * z, 1)(x, 1j),
        lambda x: ft.vmap(lambda a: (scribble(a), "text"))(x),
        lambda x: ft.vmap(lambda a: (a + 1, scribble(a))[0], out_dims=None)(x),
    ],
    ft.ArgumentError: [
        lambda x: ft.grad(x),
        lambda x: ft.vjp(x, x),
        lambda x: ft.jvp(x, (x,), (x,)),
        lambda x: ft.gradcheck(x, (x,)),
        lambda x: ft.jit(x),
        lambda x: ft.grad(np.sum)(x.astype(int)),
        lambda x: ft.grad(np.sum)(3),
        lambda x: ft.grad(np.sum)(True),
        lambda x: ft.grad(np.sum)("text"),
        lambda x: ft.grad(np.sum)(a=x),
        lambda x: ft.grad(np.sum, 1)(x),
        lambda x: ft.grad(np.sum, (0, 0))(x),
        lambda x: ft.grad(np.sum, "a")(x),
        lambda x: ft.jvp(scribble, x, x),
        lambda x: ft.jvp(scribble, (x,), (x[0],)),
        lambda x: ft.jvp(scribble, (x,), (x * 1j,)),
        lambda x: ft.jvp(scribble, (x,), (x, x)),
        lambda x: ft.jvp(scribble, (x,), (None,)),
        lambda x: ft.vjp(np.sin, x)[1](1.0),
        lambda x: ft.vjp(np.sin, x)[1]((x,)),
        lambda x: ft.jacfwd(np.sin)(x * 1j),
        lambda x: ft.jacfwd(scribble, chunk_size=0)(x),
        lambda x: ft.jacrev(scribble, chunk_size=1.5)(x),
        lambda x: ft.vmap(np.add)(x, x.T),
        lambda x: ft.vmap(scribble, 2)(x),
        lambda x: ft.vmap(scribble, 0.0)(x),
        lambda x: ft.vmap(scribble, None)(x),
        lambda x: ft.vmap(scribble, (0, 0))(x),
        lambda x: ft.vmap(scribble, ((0,),))(x),
        lambda x: ft.vmap(scribble, out_dims=2)(x),
        lambda x: ft.vmap(scribble, out_dims=(0, 0))(x),
        lambda x: ft.vmap(scribble, chunk_size=-1)(x),
        lambda x: ft.vmap(scribble, randomness="yes"),
        lambda x: ft.vmap(np.sin)(1.0),
        lambda x: ft.vmap(np.sin)(),
        lambda x: ft.jit(scribble, backend="gpu"),
        lambda x: ft.jit(scribble, static_argnums=1),
        lambda x: ft.jit(scribble, static_argnums="x"),
        lambda x: ft.jit(scribble, static_argnames="y"),
        lambda x: ft.jit(scribble, static_argnums=0)(x),
        lambda x: ft.jit(np.sin)(ft.Spec(3, float)),
        lambda x: ft.make_fx(scribble)(ft.Spec((-1,), float)),
        lambda x: ft.make_fx(scribble)(ft.Spec((None, 3), float)),
    ],
    ft.UnsupportedError: [
        lambda x: ft.grad(np.sum)(onp.ma.array(x)),
        lambda x: ft.vmap(np.sum)(onp.ma.array(x)),
        lambda x: ft.make_fx(np.sum)(ft.Spec(3, object)),
    ],
    ft.UntracedWriteError: [
        lambda x: ft.grad(ft.as_is(lambda a: math.sin(a.sum())))(x),
        lambda x: ft.grad(lambda a: float(f"{a.sum()}"))(x),
        lambda x: ft.make_fx(ft.as_is(lambda a: onp.asarray(a)))(x),
        lambda x: ft.jacfwd(into_plain_array)(x),
        lambda x: ft.grad(lambda a: onp.frombuffer(bytearray(8)).fill(a.sum()))(x),
    ],
    ft.ValueDependenceError: [
        lambda x: ft.vmap(lambda a: a[a > 1])(x),
        lambda x: ft.vmap(ft.jit(lambda a: scribble(a) if a[0] > 1 else (a, a)))(x),
        lambda x: ft.make_fx(lambda a: a if a > 1 else -a)(ft.Spec((), float)),
        lambda x: ft.make_fx(lambda a: a[a > 1])(ft.Spec(3, float)),
    ],
    ft.SharedWriteError: [
        lambda x: ft.vmap(lambda a, b: scribble(b), (0, None))(rand(2), x),
        lambda x: ft.vmap(lambda a, b: scribble(b))(rand(2), b=x),
        lambda x: ft.grad(lambda a, b: scribble(a).sum())(x, x[0]),
        lambda x: ft.jit(lambda a: scribble(a) + x)(x),
    ],
    ft.CapturedStateError: [rebind, lambda x: ft.make_fx(lambda a: scribble(x))(1.0)],
    ft.RandomnessError: [lambda x: ft.vmap(lambda a: scribble(a) + onp.random.rand())(x)],
    ft.GraphMismatchError: [lambda x: ft.make_fx(scribble)(x[0])(x)],
}
CASES = [
    pytest.param(kind, mistake, id=f"{kind.__name__}-{number}")
    for kind, mistakes in MISTAKES.items()
    for number, mistake in enumerate(mistakes)
]


@pytest.mark.parametrize(("kind", "mistake"), CASES)
def test_mistake_names_the_line_and_a_fix_and_changes_nothing(kind, mistake):
    x = rand(2, 3)
    with pytest.raises(kind) as caught:
        mistake(x)
    problem, line, fix = str(caught.value).splitlines()
    assert problem.endswith(".") and fix.endswith(".")
    assert line.startswith("  test_errors.py:")
    close(x, rand(2, 3))


def test_message_quotes_the_offending_line():
    with pytest.raises(ft.FuncTransError, match=r"in into_plain_array:  plain\[0\] = x.sum\(\)"):
        ft.grad(into_plain_array)(rand(3))


def test_message_names_the_offending_leaf():
    with pytest.raises(ft.ArgumentError, match=r"args\[0\]\['steps'\]"):
        ft.grad(lambda p: p["w"])({"w": 1.0, "steps": 3})


def test_error_survives_a_trip_between_processes():
    with pytest.raises(ft.OutputError) as caught:
        ft.grad(np.sin)(rand(2))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is ft.OutputError and str(copy) == str(caught.value)


@pytest.mark.parametrize("transform", [ft.grad, ft.jacfwd, ft.vmap, ft.functionalize, ft.jit])
@pytest.mark.parametrize(
    ("kind", "program"),
    [
        (IndexError, lambda x: x[7]),
        (IndexError, lambda x: x[(x * 0).astype(int) + 7]),
        (ValueError, lambda x: x + np.ones(5)),
        (onp.linalg.LinAlgError, lambda x: np.linalg.inv(np.zeros((2, 2)) * x.sum())),
    ],
)
def test_numpys_own_errors_keep_their_type(transform, kind, program):
    def f(x):
        x += 1
        return program(x).sum()

    x = rand(2, 3)
    with pytest.raises(kind):
        transform(f)(x)
    close(x, rand(2, 3))
