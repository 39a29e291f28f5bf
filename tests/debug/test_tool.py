"""Debug mode as a tool: what its errors say, the NaN and compiled checks, and switching them."""

import threading

import numpy as onp
import pytest
from numpy.testing import assert_array_equal
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile.native import pointwise
from functrans._core.dispatch import OPS, Aliasing


def test_an_error_names_the_invariant_the_op_the_nest_and_the_line(monkeypatch):
    monkeypatch.setattr(OPS["transpose"], "aliasing", Aliasing.FRESH)

    def f(x):
        return np.sum(x.T * 2.0)

    with ft.debug_mode(), pytest.raises(ft.InvariantError) as caught:
        ft.vmap(ft.grad(f))(rand(4, 2, 3))
    for part in ("aliasing", "transpose", "GradTensor(BatchedTensor(float64[4,2,3]))", "x.T * 2.0"):
        assert part in str(caught.value)
    with ft.debug_mode(skip="aliasing"):
        close(ft.vmap(ft.grad(f))(rand(4, 2, 3)), onp.full((4, 2, 3), 2.0))


def test_skipping_every_check_leaves_none_and_a_wrong_name_is_refused():
    every = ("aliasing", "frozen", "consumption", "layout", "levels", "types", "compiled")
    for kept in (None, *every):
        with ft.debug_mode(skip=[name for name in every if name != kept]) as report:
            ft.jit(ft.grad(lambda x: np.sum(np.sin(x))))(rand(2))
        assert (report.checks > 0) == (kept is not None)
    with pytest.raises(ft.ArgumentError, match="'nan'"), ft.debug_mode(skip="nan"):
        pass


@pytest.mark.parametrize("size", [2, 200])
def test_wrong_machine_code_is_caught(monkeypatch, size):
    monkeypatch.setitem(pointwise._FLOATS, "tan", pointwise._FLOATS["tanh"])
    with ft.debug_mode(), pytest.raises(ft.InvariantError, match=r"(?s)compiled.*tan.*np.tan"):
        ft.jit(lambda x: np.tan(x))(rand(size) / 100)


def test_native_code_is_not_excused_for_losing_subnormals(monkeypatch):
    monkeypatch.setitem(pointwise._FLOATS, "tan", pointwise._FLOATS["floor"])
    with ft.debug_mode(), pytest.raises(ft.InvariantError, match="compiled"):
        ft.jit(lambda x: np.tan(x))(onp.full(2, 1e-310))


def test_rounding_that_the_program_magnifies_is_not_blamed_on_the_compiler():
    def f(x):
        chaotic = np.mean(x) / 2
        for _ in range(200):
            chaotic = 3.9 * chaotic * (1 - chaotic)
        return np.sum(x - np.mean(x)), chaotic

    x = rand(5001)
    with ft.debug_mode():
        assert ft.jit(f)(x) != f(x)


def forward_nan(x):
    y = x - 1.0
    z = np.log(y)
    return np.sum(z * 2.0)


def backward_nan(x):
    y = np.hypot(x, x)
    return np.sum(y + 1.0)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("outer", [lambda f: f, ft.jit, lambda f: lambda x: ft.vmap(f)(x[None])])
@pytest.mark.parametrize("mode", [ft.grad, ft.jacfwd])
@pytest.mark.parametrize(
    ("f", "line"), [(forward_nan, "z = np.log"), (backward_nan, "y = np.hypot")]
)
def test_the_first_nan_is_traced_to_its_forward_line(outer, mode, f, line):
    g = outer(lambda x: (mode(f)(x), f(x))[0] * f(x))
    with ft.debug_mode(nans=True):
        g(rand(2) + 1)
        with pytest.raises(FloatingPointError, match=rf"(?s)made a NaN.*{line}"):
            g(onp.zeros(2))
    with ft.debug_mode():
        assert onp.isnan(g(onp.zeros(2))).all()


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_made_in_place_is_caught_and_one_passed_in_is_not():
    def f(x):
        x /= x

    with ft.debug_mode(nans=True):
        ft.functionalize(f)(onp.array([onp.nan, 1.0]))
        with pytest.raises(ft.InvariantError, match="x /= x"):
            ft.functionalize(f)(onp.array([0.0, 1.0]))


def test_it_is_per_thread_nests_and_changes_nothing():
    def f(x):
        y = np.exp(x)
        y[1:] *= y[:-1]
        return y @ x

    x = rand(5)
    with ft.debug_mode(False):
        want = ft.grad(f)(x)
    with ft.debug_mode() as outer:
        (thread := threading.Thread(target=ft.grad(f), args=(x,))).start()
        thread.join()
        with ft.debug_mode(False):
            ft.grad(f)(x)
        assert outer.checks == 0
        with ft.debug_mode() as inner:
            assert_array_equal(ft.grad(f)(x), want)
    assert outer.checks == inner.checks > 0
    assert x.flags.writeable


def test_specs_too_large_for_memory_can_be_checked():
    with ft.debug_mode() as mode:
        graph = ft.make_fx(lambda v: np.outer(v, v).T[0, :2])(ft.Spec(10**6, float))
    assert mode.checks > 0
    assert graph.nodes[-1].shape == (2,)
