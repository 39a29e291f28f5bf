"""What a solver promises beyond its value: jumps, failures, effects and native code."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy.sparse.linalg import cg, spsolve

import functrans as ft

compiled_or_not = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def decay_with_lockdown(day):
    def rate(t, y):
        return -y if t < day else -3 * y

    return integrate.solve_ivp(rate, (0, 2), [1.0], t_eval=[2], **TIGHT).y[0, 0]


@compiled_or_not
def test_a_rate_that_switches_on_a_day_has_the_jumps_term(wrap):
    value = np.exp(2 * 0.7 - 6)
    assert_allclose(wrap(ft.value_and_grad(decay_with_lockdown))(0.7), [value, 2 * value], 1e-6)


def test_the_jumps_term_is_right_to_second_order_and_refused_at_the_third():
    curvature = ft.grad(ft.grad(decay_with_lockdown))
    assert_allclose(curvature(0.7), 4 * np.exp(2 * 0.7 - 6), 1e-5)

    def area(edge):
        return integrate.quad(lambda x: x**3 if x < edge else 0.0, 0, 1)[0]

    with pytest.raises(ft.UnsupportedError, match="only to order 2"):
        ft.grad(ft.grad(ft.grad(area)))(0.7)


@compiled_or_not
@pytest.mark.parametrize(
    "integrand, slope",
    [
        (lambda x, a: x if x < a else 5.0, 0.7 - 5),
        (lambda x, a: np.heaviside(a - x, 0.5) * x, 0.7),
        (lambda x, a: np.floor(x / a), -(1 + 2 + 3 + 4)),
        (lambda x, a: np.array([2.0, 5.0])[np.searchsorted([a], x)], -3.0),
        (lambda x, a: max(x, a), 0.7),
    ],
    ids=["branch", "step", "floor", "table", "kink"],
)
def test_an_integrand_that_switches_at_a_parameter(wrap, integrand, slope):
    def area(a):
        return integrate.quad(integrand, 0, 3, (a,), epsabs=1e-10, epsrel=1e-10)[0]

    assert_allclose(wrap(ft.grad(area))(0.7), slope, 1e-4)


def test_a_compiled_solver_is_traced_again_for_a_higher_derivative():
    root = ft.jit(lambda a: optimize.brentq(lambda x: x * x - a, 0, 9))
    for expected in (2, 1 / 4, -1 / 32, 3 / 256):
        assert_allclose(root(4.0), expected)
        root = ft.grad(root)


def test_a_graph_of_a_solver_has_two_derivatives_and_refuses_a_third():
    graph = ft.make_fx(lambda a: optimize.brentq(lambda x: x * x - a, 0, 9), keep_loops=True)(3.0)
    assert_allclose([graph(4.0), ft.grad(ft.grad(graph))(4.0)], [2, -1 / 32])
    with pytest.raises(ft.UnsupportedError, match="only to order 2"):
        ft.grad(ft.grad(ft.grad(graph)))(4.0)


def blows_up(a):
    found = integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], t_eval=[0.5, 2])
    return found.y[0, -1], found.success


def has_no_root(a):
    found = optimize.root(lambda x: x * x + a, [1.0])
    return found.x[0], found.success


def is_cut_short(a):
    found = optimize.minimize(lambda x: np.cosh(x[0] - 5 * a), [0.0], options={"maxiter": 1})
    return found.x[0], found.success


def takes_too_few_steps(a):
    x, info = cg(sp.diags_array(a + np.arange(9.0)), np.ones(9), maxiter=2)
    return x[0], info == 0


@compiled_or_not
@pytest.mark.parametrize("solve", [blows_up, has_no_root, is_cut_short, takes_too_few_steps])
def test_a_failure_is_reported_and_its_derivative_raises(wrap, solve):
    value, success = ft.jvp(lambda _: ft.jit(solve)(1.0), (1.0,), (1.0,))[0]
    assert not success
    assert_allclose(value, solve(1.0)[0], 1e-3, 1e-2)
    with pytest.raises(ft.FuncTransError, match=r"failed|not converged"):
        wrap(ft.grad(lambda a: solve(a)[0]))(1.0)


@compiled_or_not
def test_a_failure_that_is_handled_has_a_derivative(wrap):
    def safely(a):
        x, success = has_no_root(a)
        return x if success else 2 * a

    assert wrap(ft.grad(safely))(1.0) == 2


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.brentq(lambda x: np.sign(x - a) + 0 * a, 0, 3),
        lambda a: optimize.minimize_scalar(lambda x: 9 * abs(x) + (x - a) ** 2).x,
        lambda a: integrate.solve_ivp(lambda t, y: a - 1.3 - 50 * y, (0, 9), [0.0]).y[0, -1],
    ],
    ids=["a root at a jump", "a minimum at a kink", "a solution at rest"],
)
def test_an_answer_that_says_nothing_of_its_derivative_is_refused(solve):
    with pytest.raises(ft.UnsupportedError, match=r"smooth solution|never moves"):
        ft.grad(solve)(1.3)


@compiled_or_not
def test_golden_is_not_traced_through_to_zero(wrap):
    assert_allclose(wrap(ft.grad(lambda a: optimize.golden(lambda x: (x - a**2) ** 2)))(1.5), 3)


@compiled_or_not
@pytest.mark.filterwarnings("ignore:.*runs without being compiled")
@pytest.mark.parametrize(
    "solve", [lambda f: optimize.brentq(f, 0, 9), lambda f: optimize.fsolve(f, 1.0)[0]]
)
def test_a_callbacks_effects_happen_as_often_as_under_scipy(wrap, solve):
    calls = {"count": 0}

    def root(a):
        def equation(x):
            calls["count"] += 1
            return x * x - a

        return solve(equation)

    root(4.0)
    plain, derivative = calls["count"], wrap(ft.grad(root))
    assert_allclose([derivative(4.0), derivative(4.0)], 1 / 4)
    assert calls["count"] == 3 * plain


@pytest.mark.parametrize(
    "solve",
    [
        decay_with_lockdown,
        lambda a: integrate.odeint(lambda y, t: -a * y, 1.0, [0, 1])[1, 0],
        lambda a: integrate.quad(lambda x: np.exp(-a * x), 0, np.inf)[0],
        lambda a: optimize.newton(lambda x: x**3 - a, 1.0),
    ],
)
def test_a_solver_and_its_callback_are_native_code(solve):
    assert "NumPy kernels: 0" in ft.jit(ft.grad(solve)).explain(0.7)


def test_the_explicit_methods_take_scipys_own_steps():
    def times(a):
        return integrate.solve_ivp(lambda t, y: np.cos(a * t) * y, (0, 9), [1.0]).t

    assert_allclose(ft.jit(times)(2.0), times(2.0), 1e-9)


def test_a_call_with_nothing_traced_is_scipys_own():
    def scaled(a):
        return a * integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0], "BDF").nlu

    assert ft.grad(scaled)(1.0) == scaled(1.0) > 0


def test_a_sparse_matrix_is_never_made_dense():
    count = 300_000

    def middle(k):
        return spsolve(
            sp.diags([-1, 2 + k, -1], [-1, 0, 1], (count, count), "csc", float), np.ones(count)
        )[count // 2]

    assert_allclose(ft.grad(middle)(0.5), -1 / 0.5**2)


def test_an_outer_sparse_matrix_cannot_be_given_traced_entries():
    matrix = sp.lil_array((2, 2))
    with pytest.raises(ft.UnsupportedError, match="made outside"):
        ft.grad(lambda a: matrix.setdiag(a) or matrix.sum())(1.0)
    assert type(matrix) is sp.lil_array and not matrix.nnz


def test_an_np_matrix_is_not_mistaken_for_an_array():
    with pytest.raises(ft.UnsupportedError, match=r"np\.matrix"):
        ft.grad(lambda a: np.sum((sp.eye(2) * a).todense() * np.ones((2, 2))))(1.0)


def falls_to_one(t, y):
    return y[0] - 1


falls_to_one.terminal = True


@compiled_or_not
def test_an_event_stays_terminal_while_a_plain_array_holds_traced_values(wrap):
    def total_time(start):
        y, total = np.zeros(1), 0.0
        for scale in (1, 2):
            y[0] = scale * start
            run = integrate.solve_ivp(lambda t, y: -y, (0, 9), y, events=falls_to_one, **TIGHT)
            total += run.t[-1]
        return total

    assert_allclose(wrap(ft.value_and_grad(total_time))(3.0), [np.log(18), 2 / 3], rtol=1e-7)
