"""Jacobians with values, products, roots, flat parameters, and SciPy's solvers."""

import functools
import math
import pickle

import numpy as onp
import pytest
import scipy.optimize
from oracles import central, close, rand

import functrans as ft
import functrans.numpy as np


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 3000), (3000, 2)])
def test_value_and_jacobian_calls_once_and_batches_over_the_shorter_side(inputs, outputs):
    calls, w, x = [], rand(outputs, inputs) / inputs, rand(inputs)

    def f(x):
        calls.append(1)
        return np.sin(w @ np.exp(x))

    value, jacobian = ft.value_and_jacobian(f)(x)
    assert len(calls) == 1
    close(value, f(x))
    close(jacobian, onp.cos(w @ onp.exp(x))[:, None] * w * onp.exp(x))
    nodes = ft.make_fx(ft.value_and_jacobian(f))(x).nodes
    assert max(onp.prod(node.shape) for node in nodes) == 6000


def test_value_and_jacobian_with_aux_a_write_a_branch_and_a_draw():
    def f(x, scale):
        x *= scale
        noise = np.random.rand()
        return {"y": noise * x[0] * (x[1] if x[0] > 0 else 1)}, noise

    (value, noise), jacobian = ft.value_and_jacobian(f, (0, 1), has_aux=True)(x := onp.ones(2), 3.0)
    close([value["y"], *jacobian["y"][0], jacobian["y"][1]], noise * onp.array([9, 9, 9, 6]))
    close(x, [3, 3])


def test_value_and_jacobian_takes_the_mode_that_is_possible():
    def looped(x):
        return ft.while_loop(lambda y: y < 10, lambda y: 2 * y, x.sum())

    close(ft.jit(ft.value_and_jacobian(looped))(onp.ones(3))[1], [4, 4, 4])
    close(ft.value_and_jacobian(lambda x: 1j * x.sum())(rand(2))[1], [1j, 1j])
    close(ft.value_and_jacobian(lambda z: abs(z) ** 2 * np.ones(2))(1 + 2j)[1], [2 + 4j] * 2)


def test_hvp_of_one_argument_and_of_several():
    x, v = rand(5), rand(5, seed=1)
    for got in ft.hvp(rosenbrock, (x,), (v,)), ft.jit(functools.partial(ft.hvp, rosenbrock))(x, v):
        close(got, scipy.optimize.rosen_hess_prod(x, v))
    close(ft.hvp(lambda a, b: a**2 * b, (2.0, 3.0), (1.0, 10.0)), (46, 4))


def test_linearize_keeps_the_point_and_redoes_no_primal_work():
    def f(x):
        x[1:] *= np.tanh(x[:-1])
        return {"y": np.exp(x)}

    x, vs = rand(4), rand(3, 4, seed=1)
    dense, after = ft.jacfwd(f)(x.copy())["y"], f(written := x.copy())
    out, linear = ft.linearize(f, x)
    close([out["y"], x], [after["y"], written])
    x[:] = out["y"][:] = 0
    close(ft.jit(ft.vmap(linear))(vs)["y"], vs @ dense.T)
    close(ft.grad(lambda v: linear(v)["y"].sum())(vs[0]), dense.sum(0))
    assert {"exp", "tanh"}.isdisjoint(node.op for node in ft.make_fx(linear)(vs[0]).nodes)
    with pytest.raises(ft.ArgumentError, match="tangent"):
        linear(rand(5))


def kepler(anomaly, eccentricity, mean):
    return anomaly - eccentricity * np.sin(anomaly) - mean


def solve_kepler(eccentricity, mean):
    return scipy.optimize.brentq(kepler, 0, 7, (eccentricity, mean), xtol=1e-15)


def test_a_root_from_scipy_is_differentiable_in_both_modes_at_any_order():
    root, e, mean = ft.custom_root(kepler, solve_kepler), 0.3, 1.1
    anomaly = solve_kepler(e, mean)
    speed = 1 / (1 - e * onp.cos(anomaly))
    assert root(e, mean) == anomaly
    for mode in ft.grad, ft.jacfwd:
        close(mode(root, (0, 1))(e, mean), (onp.sin(anomaly) * speed, speed))
    for second in ft.grad(ft.grad(root, 1), 1), ft.hessian(root, 1), ft.laplacian(root, 1):
        close(second(e, mean), -e * onp.sin(anomaly) * speed**3)
    means = onp.linspace(0.5, 3, 4)
    slopes = ft.jit(ft.vmap(ft.grad(root, 1), (None, 0)))
    for each in means, means + 1:
        close(slopes(e, each), [1 / (1 - e * onp.cos(solve_kepler(e, m))) for m in each])
    close(ft.grad(pickle.loads(pickle.dumps(root)), 1)(e, mean), speed)


def bratu(u, source, steps=1):
    r = -2 * u + source * np.exp(u) / (steps * len(u)) ** 2
    r[1:] += u[:-1]
    r[:-1] += u[1:]
    return r


def solve_bratu(source, steps=1):
    jacobian = ft.jacfwd(bratu)
    return scipy.optimize.root(
        bratu, onp.zeros(len(source)), (source, steps), jac=jacobian, tol=1e-13
    ).x


@pytest.mark.parametrize("sparse", [False, True])
def test_the_root_of_a_system_that_writes_in_place(sparse):
    root, source = ft.custom_root(bratu, solve_bratu, sparse=sparse), rand(7)

    def loss(source):
        return np.sum(np.sin(root(source, 2)) ** 2)

    want = central(loss, source)
    for gradient in ft.grad(loss), ft.jacfwd(loss), ft.jit(ft.grad(loss)):
        close(gradient(source), want, 1e-7)
    close(ft.vmap(ft.grad(loss))(onp.stack([source, source]))[1], want, 1e-7)
    close(ft.hessian(loss)(source)[0], central(lambda s: ft.grad(loss)(s)[0], source), 1e-7)


def test_a_root_and_its_parameters_may_be_pytrees():
    def residual(x, p, *, power):
        return x["a"] ** power - p[0], x["b"] - x["a"].sum() * p[1]

    def solve(p, *, power):
        return {"a": p[0] ** (1 / power), "b": onp.sum(p[0] ** (1 / power)) * p[1]}

    root, p = ft.custom_root(residual, solve), (rand(2), 3.0)
    by_first, by_second = ft.grad(lambda p: root(p, power=2)["b"])(p)
    close([*by_first, by_second], [*(1.5 / p[0] ** 0.5), onp.sum(p[0] ** 0.5)])


def test_what_a_root_refuses():
    with pytest.raises(ft.OutputError, match="2 elements, but the root has 1"):
        ft.grad(ft.custom_root(lambda x, p: np.stack([x, p]), abs))(1.0)
    with pytest.raises(ft.OutputError, match=r"OptimizeResult(.|\n)*result\.x"):
        ft.grad(ft.custom_root(np.subtract, lambda p: scipy.optimize.root(lambda x: x - p, 0.0)))(
            1.0
        )
    for sparse in False, True:
        with pytest.raises(onp.linalg.LinAlgError):
            ft.grad(ft.custom_root(lambda x, p: x**2 - p, onp.sqrt, sparse=sparse))(0.0)

    def closing(k):
        return ft.custom_root(lambda x, p: x - k * p, lambda p: 2 * p)(k * 1.0)

    assert ft.jit(closing)(2.0) == 4
    for derivative in ft.grad(closing), ft.jacfwd(closing), ft.grad(ft.jit(closing)):
        with pytest.raises(ft.UnsupportedError, match="closes over"):
            derivative(2.0)


def test_a_residual_in_plain_numpy():
    root = ft.custom_root(
        lambda x, p: onp.array([x[0] ** 2 - p, x[1] - math.sin(x[0])]),
        lambda p: onp.array([p**0.5, math.sin(p**0.5)]),
    )
    close(ft.jacrev(ft.plain_numpy(root))(4.0), [0.25, math.cos(2) / 4])


def test_ravel_round_trips_and_copies():
    tree = {"w": rand(2, 3).T, "b": 2.0, "rest": [onp.float32(3), None, onp.arange(2)]}
    vector, unravel = ft.tree.ravel(tree)
    close(vector, [*tree["w"].flat, 2, 3, 0, 1])
    back = pickle.loads(pickle.dumps(unravel))(vector)
    vector[:] = 0
    for got, want in zip(ft.tree.leaves(back), ft.tree.leaves(tree), strict=True):
        close(got, want)
        assert (onp.result_type(got), onp.isscalar(got)) == (
            onp.result_type(want),
            onp.isscalar(want),
        )
    close(ft.grad(lambda v: unravel(v)["w"][1].sum())(vector), onp.isin(range(10), [2, 3]))
    assert ft.tree.ravel(())[0].shape == (0,)
    with pytest.raises(ft.ArgumentError, match="10 elements"):
        unravel(rand(11))
    with pytest.raises(ft.ArgumentError, match=r"tree\['name'\]"):
        ft.tree.ravel({"name": "x"})


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("L-BFGS-B", {}),
        ("trust-exact", {"hess": ft.jit(ft.hessian(rosenbrock))}),
        ("trust-constr", {"hess": ft.sparse_hessian(rosenbrock)}),
        ("trust-constr", {"hessp": functools.partial(ft.hvp, rosenbrock)}),
        ("Newton-CG", {"hessp": ft.jit(functools.partial(ft.hvp, rosenbrock))}),
    ],
)
def test_minimize(method, second):
    both = ft.jit(ft.value_and_grad(rosenbrock))
    found = scipy.optimize.minimize(both, rand(5), method=method, jac=True, tol=1e-10, **second)
    close(found.x, onp.ones(5), 1e-5)


@pytest.mark.parametrize("jacobian", [ft.jacfwd, ft.jacrev, ft.sparse_jacobian])
def test_least_squares_of_a_pytree(jacobian):
    t = onp.linspace(0, 2, 20)
    start, unravel = ft.tree.ravel({"sizes": onp.ones(2), "rate": 1.0})

    def misses(vector, data):
        p = unravel(vector)
        return p["sizes"][0] * np.exp(-p["rate"] * t) + p["sizes"][1] - data

    data = 3 * onp.exp(-2 * t) + 0.5
    found = scipy.optimize.least_squares(ft.jit(misses), start, jacobian(misses), args=(data,))
    close(ft.tree.ravel(unravel(found.x))[0], [3, 0.5, 2], 1e-5)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root(method):
    found = scipy.optimize.root(
        ft.value_and_jacobian(bratu), onp.zeros(7), rand(7), method, jac=True
    )
    close(bratu(found.x, rand(7)), onp.zeros(7), 1e-8)


def test_device_arrays_give_device_arrays_but_for_a_sparse_matrix():
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(1.0, 4.0)
    vector, unravel = ft.tree.ravel([x, 2 * x])
    for got, want in (
        (vector[3:], 2 * x),
        (unravel(vector)[0], x),
        (ft.laplacian(np.square)(x), 2 + 0 * x),
    ):
        assert isinstance(got, jax.Array)
        assert got.tolist() == want.tolist()
    assert ft.sparse_jacobian(np.square)(x).diagonal().tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    "stage", [lambda f: f, ft.jit, lambda f: lambda a: ft.vmap(f)(a * rand(2))]
)
@pytest.mark.parametrize("mode", [ft.grad, ft.jacfwd, ft.hessian])
@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e20])
def test_a_solver_that_stopped_early_has_a_value_but_no_derivative(stage, mode, unit):
    root = ft.custom_root(lambda x, a: (x / unit) ** 2 - a, lambda a: unit * (1 + a) / 2)
    assert root(100.0) == unit * 50.5
    with pytest.raises(ft.OutputError, match="has not converged"):
        stage(mode(root))(100.0)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_linear_solver_that_stopped_early_is_noticed(sparse):
    matrix = onp.diag([1.0, 2.0, 3.0]) + 0.5
    root = ft.custom_root(lambda x, a: a * matrix @ x - 1, lambda a: onp.ones(3) / a, sparse=sparse)
    with pytest.raises(ft.OutputError, match="has not converged"):
        ft.jacfwd(root)(2.0)


@pytest.mark.parametrize("answer", [0.0, 1e-17, 3e-16, -2e-12, 1e-7])
def test_a_root_at_zero_may_be_off_by_a_solvers_tolerance(answer):
    root = ft.custom_root(lambda x, a: np.exp(x) - 1 + 3 * x - a, lambda a: answer)
    close(ft.grad(root)(0.0), 0.25, 1e-6)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Nelder-Mead", "Powell"])
def test_the_default_tolerances_of_scipy_count_as_converged(method):
    def energy(x, a):
        return np.cosh(x[0] - a) + (x[1] - x[0] + a) ** 2

    def solve(a):
        return scipy.optimize.minimize(energy, onp.ones(2), (a,), method).x

    close(ft.jacfwd(ft.custom_root(ft.grad(energy), solve))(2.0), [1.0, 0.0], 1e-3)
