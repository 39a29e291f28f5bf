"""What is a view, a copy or read-only in NumPy is the same under every transform."""

import contextlib
from functools import partial

import numpy as onp
import pytest
from oracles import check_grad, check_staged, check_vmap, close, rand

import functrans as ft
import functrans.numpy as np

LAYOUTS = {
    "C": lambda: rand(4, 4),
    "F": lambda: rand(4, 4).T,
    "strided": lambda: rand(4, 8)[:, ::2],
    "reversed": lambda: rand(4, 4)[::-1, ::-1],
}
TRACERS = {
    "grad": lambda f, x: ft.grad(lambda x: (f(x), x.sum())[1])(x),
    "jvp": lambda f, x: ft.jvp(lambda x: (f(x), x)[1], (x,), (x,)),
    "vmap": lambda f, x: ft.vmap(lambda x: (f(x), x)[1])(x[None]),
    "make_fx": lambda f, x: ft.make_fx(f)(x),
    "functionalize": lambda f, x: ft.functionalize(f)(x),
}
VIEWS = [
    *("x[1:, ::-2]", "x[onp.int64(1)]", "x[None, ..., 0]", "x.T", "np.flip(x)"),
    *("np.moveaxis(x, 0, 1)", "np.expand_dims(x, 1)", "np.split(x, 2)[1]"),
    "x.view()",
]
SAME_OBJECT = [
    *("x.real", "x.conj()", "x.astype(float, copy=False)", "x.squeeze()", "np.diff(x, 0)"),
    "np.asarray(x)",
]
COPIES = [
    *("x[onp.array(0)]", "x[[0]]", "x[True]", "np.conj(x)", "x.flatten()"),
]
BY_LAYOUT = [
    *("x.reshape(-1)", "x.ravel()", "x.ravel('F')", "(x.T * 2).reshape(-1)"),
    *("np.ascontiguousarray(x)", "x.reshape(2, 8, order='F')"),
]
RARER = [
    *("np.rot90(x)", "np.unstack(x)[2]", "np.einsum('ii->i', x)", "np.trim_zeros(x[0])"),
    *("np.linalg.matrix_power(x, 1)", "np.roll(x, 0)", "np.tile(x, 1)"),
    "onp.lib.stride_tricks.sliding_window_view(x, 2, axis=0)",
]
READ_ONLY = ["x.diagonal()", "np.diag(x)", "np.broadcast_to(x, x.shape)", "x.imag"]


def evaluate(source, np, x):
    return eval(source, {"np": np, "onp": onp, "x": x})


def inside(tracer, inspect, x):
    """What ``inspect`` finds out about the traced ``x``."""
    found = []
    TRACERS[tracer](lambda x: found.append(inspect(x)), x)
    return found[0]


def facts(source, np, x):
    out = evaluate(source, np, x)
    return out.shape, np.shares_memory(out, x), out is x, out.flags.writeable


@pytest.mark.parametrize("source", RARER)
def test_rarer_functions_alias_as_in_numpy_or_are_refused(source):
    with contextlib.suppress(ft.UnsupportedError):
        found = inside("grad", partial(facts, source, np), rand(4, 4))
        assert found == facts(source, onp, rand(4, 4))


@pytest.mark.parametrize("source", VIEWS + SAME_OBJECT + COPIES + BY_LAYOUT + READ_ONLY)
def test_results_alias_as_in_numpy(source):
    for make in LAYOUTS.values():
        for tracer in ("grad", "jvp", "vmap", "functionalize"):
            assert inside(tracer, partial(facts, source, np), make()) == facts(source, onp, make())


@pytest.mark.parametrize("source", VIEWS + SAME_OBJECT + COPIES + BY_LAYOUT)
def test_a_write_reaches_the_source_only_through_a_view(source):
    def f(np, x):
        out = evaluate(source, np, x)
        out *= out
        return np.sin(x).sum() + out.sum()

    check_grad(f, rand(4, 4))
    check_vmap(f, rand(2, 4, 4))
    for make in LAYOUTS.values():
        check_staged(f, lambda make=make: (make(),))


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("source", READ_ONLY)
def test_read_only_results_refuse_writes(source, tracer):
    def f(x):
        evaluate(source, np, x)[...] = 0

    with pytest.raises(ValueError, match="read-only"):
        TRACERS[tracer](f, rand(4, 4))


def test_a_write_to_a_view_that_overlaps_itself_is_refused():
    def f(x):
        np.broadcast_arrays(x, onp.ones((2, 3)))[0][...] = onp.arange(6).reshape(2, 3)

    with pytest.raises(ft.SharedWriteError, match="overlaps itself"):
        ft.functionalize(f)(rand(3))


def test_real_and_imag_are_writable_views_of_a_complex_array():
    def f(np, x):
        z = x * (1 + 2j)
        real, imag = z.real, z.imag[::-1]
        real[0] = imag[1] * x[2]
        imag *= x
        z[1] += 1j * z[0]
        z.real += 1
        return (real * imag).sum()

    check_grad(f, rand(4))
    check_vmap(f, rand(2, 4))
    check_staged(f, lambda: (rand(4),))


def test_jit_returns_the_imaginary_part_of_an_argument_as_a_view():
    z = rand(3) * (1 + 2j)
    ft.jit(lambda z: z.imag[1:])(z)[...] = 0
    close(z, rand(3) * [1 + 2j, 1, 1])


@pytest.mark.parametrize("source", ["x.ravel()", "x.reshape(2, 8).T.ravel('F')[1:]"])
def test_jit_returns_a_view_even_if_an_earlier_layout_gave_a_copy(source):
    compiled = ft.jit(partial(evaluate, source, np))
    for layout in ("F", "C", "strided", "C"):
        x = LAYOUTS[layout]()
        assert onp.shares_memory(compiled(x), x) == onp.shares_memory(evaluate(source, onp, x), x)


def test_a_traced_integer_gives_a_view():
    def f(np, x, i):
        row = x[i]
        x *= 2
        row[1:] += x[0, :-1]
        return row * x[1]

    check_vmap(f, rand(3, 3, 4), onp.array([2, -3, 1]))
    check_staged(f, lambda: (rand(3, 4), -1))


@pytest.mark.parametrize("inner", [ft.functionalize, ft.jit])
def test_a_view_at_a_traced_integer_survives_an_inner_transform(inner):
    def pick(x, i):
        return x[i][::-1][i, 1:]

    def f(np, x, i):
        (pick if np is onp else inner(pick))(x[1:], i)[...] = 0
        return x.sum()

    check_vmap(f, rand(2, 4, 3, 3), onp.array([2, -2]))
    check_staged(f, lambda: (rand(4, 3, 3), 1))


def test_a_traced_integer_keeps_a_broadcast_axis_broadcast():
    def f(np, x, i):
        return np.broadcast_to(x, (5, 2, 3))[:, i]

    check_staged(f, lambda: (rand(2, 3), 1))
    x = rand(2, 3)
    assert ft.jit(partial(f, np))(x, 1).strides == f(onp, x, 1).strides
