"""Each transform at a special point, and what must stay as it was while neighbours are tried."""

import types

import numpy as np
import pytest

import functrans as ft

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*encountered in:RuntimeWarning")
compiled_or_not = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
POINT = np.array([0.0, 1.0])
SLOPES = np.array([0.5, 1.0])
CURVATURES = np.array([1 / 3, np.e - 2])


def growth(x):
    return 1.0 if x == 0 else np.expm1(x) / x


def each(x):
    return np.array([growth(x[0]), growth(x[1])])


def masked(x):
    return np.where(x == 0, 1.0, np.expm1(x) / x)


def total(x):
    return np.sum(each(x))


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


ONES = np.ones(2)
DERIVATIVES = {
    "vjp": (lambda x: ft.vjp(each, x)[1](ONES)[0], SLOPES),
    "jvp": (lambda x: ft.jvp(each, (x,), (ONES,))[1], SLOPES),
    "linearize": (lambda x: ft.linearize(each, x)[1](ONES), SLOPES),
    "jacrev": (ft.jacrev(each), np.diag(SLOPES)),
    "chunks": (ft.jacfwd(each, chunk_size=1), np.diag(SLOPES)),
    "value_and_jacobian": (lambda x: ft.value_and_jacobian(each)(x)[1], np.diag(SLOPES)),
    "hessian": (ft.hessian(total), np.diag(CURVATURES)),
    "hvp": (lambda x: ft.hvp(total, x, ONES), CURVATURES),
    "laplacian": (ft.laplacian(total), CURVATURES.sum()),
    "grad of jit": (ft.grad(ft.jit(total)), SLOPES),
    "grad of vmap": (ft.grad(lambda x: np.sum(ft.vmap(growth)(x))), SLOPES),
}


@compiled_or_not
@pytest.mark.parametrize("name", DERIVATIVES)
def test_slope(wrap, name):
    derivative, expected = DERIVATIVES[name]
    close(wrap(derivative)(POINT), expected, 1e-5)


def test_sparse_derivatives():
    close(ft.sparse_jacobian(masked)(POINT).toarray(), np.diag(SLOPES))
    close(ft.sparse_jacobian(each, sparsity=np.eye(2))(POINT).toarray(), np.diag(SLOPES))
    close(ft.sparse_hessian(lambda x: np.sum(np.abs(x) ** 2))(POINT).toarray(), 2 * np.eye(2))


def test_a_sparse_pattern_that_lacks_the_slope_is_refused():
    with pytest.raises(ft.SpecialPointError, match="sparsity"):
        ft.sparse_jacobian(each)(POINT)


@compiled_or_not
def test_single_precision(wrap):
    found = wrap(ft.grad(lambda x: np.sum(masked(x))))(POINT.astype(np.float32))
    assert found.dtype == np.float32
    close(found, SLOPES, 5e-3)


@compiled_or_not
def test_inside_a_long_loop(wrap):
    def weighted(weights):
        result = 0.0
        for i in range(len(weights)):
            if weights[i] != 0:
                result += weights[i] * i
        return result

    close(wrap(ft.grad(weighted))(np.arange(300) % 3 * 1.0), np.arange(300))


@compiled_or_not
def test_state_effects_and_draws_happen_once(wrap, capsys):
    state, rng = types.SimpleNamespace(calls=0, seen=[]), np.random.default_rng(3)

    def noisy(x):
        state.calls += 1
        state.seen.append(x[1])
        print("called")
        return state.calls * rng.uniform() * growth(x[0])

    derivative, twin = wrap(ft.value_and_grad(noisy)), np.random.default_rng(3)
    for call in (1, 2, 3):
        value, slope = derivative(POINT)
        assert value == call * twin.uniform()
        close(slope, [value / 2, 0])
    assert (state.calls, state.seen, capsys.readouterr().out) == (3, [1.0] * 3, "called\n" * 3)
    assert rng.uniform() == twin.uniform()


@compiled_or_not
def test_a_function_that_writes_a_file_is_not_run_again(wrap, tmp_path):
    def logged(x):
        with open(tmp_path / "log", "a") as log:
            log.write(".")
        return growth(x[0])

    with pytest.raises(ft.SpecialPointError, match="cannot be tried again"):
        wrap(ft.grad(logged))(POINT)
    assert (tmp_path / "log").read_text() == "."


@compiled_or_not
@pytest.mark.parametrize("mode", [ft.grad, ft.jacfwd])
def test_a_maximum_that_many_share_keeps_its_convention(wrap, mode):
    close(wrap(mode(lambda x: max(x[0], x[1], x[2], x[3], x[4])))(np.ones(5)), np.eye(5)[0])


@compiled_or_not
def test_along_path(wrap):
    close(wrap(ft.grad(ft.along_path(total)))(POINT), [0.0, 1.0])
    close(wrap(ft.grad(lambda x: ft.along_path(total)(x)))(POINT), [0.0, 1.0])
    close(wrap(ft.hessian(ft.along_path(total)))(POINT), np.diag([0.0, np.e - 2]))


@compiled_or_not
def test_debug_mode_lists_what_was_done(wrap):
    with ft.debug_mode() as report:
        wrap(ft.grad(total))(POINT)
    line = growth.__code__.co_firstlineno + 1
    [entry] = report.special_points
    assert f"test_every_derivative.py:{line}" in entry and "replaced" in entry


def test_explain_tells_whether_one_has_been_met():
    derivative = ft.jit(ft.grad(total))
    assert "none has been met" in derivative.explain(POINT)
    derivative(POINT)
    assert "in compiled code" in derivative.explain(POINT)


def test_a_residual_that_converges_to_zero_raises_no_question():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-12:
            x = (x + a / x) / 2
        return x

    derivative = ft.jit(ft.grad(root))
    with ft.debug_mode() as report:
        close([ft.grad(root)(a) for a in (4.0, 9.0)], [1 / 4, 1 / 6])
    close([derivative(a) for a in (4.0, 9.0)], [1 / 4, 1 / 6])
    assert (report.special_points, derivative.trace_count) == ([], 1)
