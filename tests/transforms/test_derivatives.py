import numpy as onp
import pytest
from oracles import FD_TOL, central, close, rand

import functrans as ft
import functrans.numpy as np

both_modes = pytest.mark.parametrize("derivative", [ft.grad, ft.jacfwd])
both_jacobians = pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])


def test_argnums_selects_and_orders_the_gradients():
    def f(a, b, c):
        return a * b**2 * c**3

    assert ft.grad(f, 1)(1.0, 2.0, 1.0) == 4.0
    assert ft.grad(f, -1)(1.0, 2.0, 1.0) == 12.0
    assert ft.grad(f, (2, 0))(1.0, 2.0, 1.0) == (12.0, 4.0)
    assert ft.grad(f, (1,))(1.0, 2.0, c=1.0) == (4.0,)


def test_aux_comes_out_untraced_in_its_place():
    def f(x):
        return np.sum(x * x), {"twice": 2 * x, "note": "text"}

    x = rand(3)
    gradient, first = ft.grad(f, has_aux=True)(x)
    (value, second), _ = ft.value_and_grad(f, has_aux=True)(x)
    close(gradient, 2 * x)
    close(value, x @ x)
    others = [
        ft.vjp(f, x, has_aux=True)[2],
        ft.jvp(f, (x,), (x,), has_aux=True)[2],
        *(g(f, has_aux=True, chunk_size=2)(x)[1] for g in (ft.jacrev, ft.jacfwd, ft.hessian)),
    ]
    for aux in (first, second, *others):
        assert type(aux["twice"]) is onp.ndarray and aux["note"] == "text"
        close(aux["twice"], 2 * x)


def test_aux_can_be_differentiated_from_outside():
    inner = ft.grad(lambda y: (y * y, y**3), has_aux=True)
    assert ft.grad(lambda x: inner(x)[1])(2.0) == 12.0


def test_pullback_repeats_batches_and_differentiates():
    x, seeds = rand(3), rand(4, 3, seed=1)
    out, pullback = ft.vjp(np.exp, x)
    out[:] = 0  # the tape needs this value
    for seed in seeds:
        close(pullback(seed)[0], seed * onp.exp(x))
    close(ft.vmap(pullback)(seeds)[0], seeds * onp.exp(x))
    close(ft.jit(pullback)(seeds[0])[0], seeds[0] * onp.exp(x))
    close(ft.grad(lambda s: pullback(s)[0].sum())(seeds[0]), onp.exp(x))
    close(ft.grad(lambda y: ft.vjp(np.sin, y)[1](seeds[0])[0].sum())(x), -seeds[0] * onp.sin(x))


@both_jacobians
@pytest.mark.parametrize("chunk_size", [None, 1, 4, 100])
def test_jacobian_of_pytrees_is_output_then_input(jacobian, chunk_size):
    def f(a, b):
        return {"product": onp.sin(a) @ b, "total": (a * a).sum() * b[0]}

    a, b = rand(2, 3), rand(3, seed=1)
    got = jacobian(f, (0, 1), chunk_size=chunk_size)(a, b)
    for key in ("product", "total"):
        close(got[key][0], central(lambda x, key=key: f(x, b)[key], a), FD_TOL)
        close(got[key][1], central(lambda x, key=key: f(a, x)[key], b), FD_TOL)


@both_jacobians
def test_chunked_jacobian_writes_to_its_argument_once(jacobian):
    def f(x):
        x *= x
        return x

    x = rand(5)
    close(jacobian(f, chunk_size=2)(x), onp.diag(2 * rand(5)))
    close(x, rand(5) ** 2)


@pytest.mark.parametrize("transform", [ft.jacfwd, ft.hessian])
def test_chunks_of_a_jacobian_do_not_see_different_draws(transform):
    rng = onp.random.default_rng(0)
    with pytest.raises(ft.RandomnessError):
        transform(lambda x: np.sum(x * x) * rng.normal(), chunk_size=1)(rand(3))


def test_hessian_blocks_match_the_closed_form():
    a, b = rand(3), rand(3, seed=1)
    (aa, ab), (ba, bb) = ft.hessian(lambda a, b: np.sum(a * a * b), (0, 1))(a, b)
    for got, want in [(aa, 2 * b), (ab, 2 * a), (ba, 2 * a), (bb, 0 * a)]:
        close(got, onp.diag(want))


def test_fifth_derivative():
    f = np.sin
    for derivative in (ft.grad, ft.jacfwd, ft.grad, ft.jacrev, ft.grad):
        f = derivative(f)
    close(f(0.3), onp.cos(0.3))


def test_long_loop_needs_no_recursion():
    def f(x):
        for _ in range(3000):
            x = x * 1.0001
        return x

    close(ft.grad(f)(1.0), 1.0001**3000)


@both_modes
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_discarded_branch_cannot_poison_a_gradient(derivative):
    def masked(x):
        y = np.log(x)
        y[x <= 0] = 0
        return y.sum()

    x = onp.array([-1.0, 0.0, 4.0])
    close(derivative(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(x), [0, 0, 0.25])
    close(derivative(masked)(x), [0, 0, 0.25])


def test_zero_cotangent_keeps_its_curvature():
    assert ft.grad(ft.grad(lambda x: (np.exp(x) - 1) ** 2))(0.0) == 2.0


@both_modes
def test_ties_share_equally(derivative):
    close(derivative(np.max)(onp.array([2.0, 1.0, 2.0])), [0.5, 0, 0.5])
    close(derivative(lambda x: np.maximum(x[0], x[1]))(onp.ones(2)), [0.5, 0.5])


def test_complex_gradient_of_squared_modulus_is_twice_z():
    z = rand(3) + 1j * rand(3, seed=1)
    close(ft.grad(lambda z: np.sum(abs(z) ** 2))(z), 2 * z)
    close(ft.grad(lambda z: abs(z) ** 2)(1 + 2j), 2 + 4j)


def test_pullback_is_the_conjugate_transpose():
    matrix, z = rand(3, 3) + 1j * rand(3, 3, seed=1), rand(3) - 1j * rand(3, seed=2)
    close(ft.vjp(lambda x: matrix @ x, z)[1](z)[0], matrix.conj().T @ z)
    close(ft.jvp(lambda x: matrix @ x, (z,), (z,))[1], matrix @ z)
    close(ft.vjp(lambda x: matrix @ x, z.real)[1](z)[0], (matrix.conj().T @ z).real)


@both_modes
def test_stop_gradient_holds_a_pytree_constant(derivative):
    def f(x):
        held = ft.stop_gradient({"x": x, "note": "text"})
        return np.sum(x * held["x"])

    x = rand(3)
    for g in (f, ft.jit(f), ft.make_fx(f)(x), lambda x: ft.vmap(f)(x).sum()):
        close(derivative(g)(x), x)


def test_integer_output_has_no_derivative():
    (_, index), pullback = ft.vjp(lambda x: (2 * x, x.argmax()), onp.array([1.0, 3.0]))
    assert index == 1
    close(pullback((onp.ones(2), None))[0], [2, 2])
