"""``laplacian``: closed forms, its place among the other transforms, and a ground state."""

import numpy as onp
import pytest
from oracles import central, close, rand

import functrans as ft
import functrans.numpy as np


def smoothed(x):
    u = np.zeros(len(x) + 2)
    inner = u[1:-1]
    inner[:] = x
    for _ in range(3):
        inner += 0.2 * np.sin(u[2:] * u[:-2])
        u[1] *= u[2]
    return np.sum(u**3)


def traced_hessian(f):
    return lambda x: np.trace(ft.hessian(f)(x))


def test_closed_forms():
    x = rand(3)
    close(ft.laplacian(lambda x: 1 / np.linalg.norm(x))(x), 0)
    close(ft.laplacian(lambda x: np.exp(-x @ x))(x), (4 * x @ x - 6) * onp.exp(-x @ x))
    close(ft.laplacian(np.sin)(x), -onp.sin(x))
    close(ft.laplacian(lambda t: t**3)(2.0), 12)
    close(ft.laplacian(ft.laplacian(lambda x: (x @ x) ** 2))(x), 120)
    close(ft.laplacian(lambda x: np.exp(1j * x.sum()))(x), -3 * onp.exp(1j * x.sum()))


def test_each_argument_has_one_laplacian_over_all_of_its_leaves():
    def f(p, t, n):
        return {"y": p["a"] ** 2 * t**n + np.sum(p["b"] ** 3), "one": 1.0}, "note"

    p = {"a": rand(2), "b": rand(2, 2)}
    found, aux = ft.laplacian(f, (1, 0), has_aux=True)(p, 1.5, 3)
    close(found["y"][0], 9 * p["a"] ** 2)
    close(found["y"][1], onp.full(2, 2 * 1.5**3 + 6 * p["b"].sum()))
    assert (found["one"], aux) == ((0, 0), "note")


def test_a_write_to_the_argument_lands_once_and_float32_stays():
    def f(x):
        x *= x
        return x.sum()

    x = onp.full(3, 2, onp.float32)
    found = ft.laplacian(f)(x)
    assert (found, found.dtype, x.tolist()) == (6, onp.float32, [4, 4, 4])


@pytest.mark.parametrize("inside", [lambda f: f, ft.jit, ft.checkpoint, ft.functionalize])
@pytest.mark.parametrize("outside", [lambda f: f, ft.jit])
def test_it_composes(inside, outside):
    ours, xs = ft.laplacian(inside(smoothed)), rand(4, 5)
    close(outside(ft.vmap(ours))(xs), [traced_hessian(smoothed)(x) for x in xs])
    close(outside(ft.grad(ours))(xs[0]), central(traced_hessian(smoothed), xs[0]), 1e-5)


def test_it_goes_through_control_flow_and_custom_rules():
    cube = ft.custom_jvp(lambda x: x**3)
    cube.defjvps(lambda t, out, x: 3 * x**2 * t)

    def f(x):
        y, _ = ft.scan(lambda c, item: (np.sin(c * item), None), x[0], x)
        return ft.cond(y > 0, cube, np.cos, y) + ft.while_loop(
            lambda z: z < 9, lambda z: z * z + 1, y
        )

    close(ft.jit(ft.laplacian(f))(x := rand(4)), onp.trace(ft.jacfwd(ft.jacfwd(f))(x)))


def test_a_discarded_branch_does_not_poison_it():
    def f(x):
        with np.errstate(all="ignore"):
            return np.sum(np.where(x > 0, x * np.sqrt(x), x**2))

    close(ft.laplacian(f)(onp.array([4.0, 0.0, -1.0])), 0.375 + 2 + 2)


def test_a_network_needs_one_large_product_for_each_hidden_layer_but_the_first():
    weights = rand(30, 20), rand(20, 20), rand(20, 20), rand(20)

    def f(x):
        for w in weights[:-1]:
            x = np.tanh(x @ w / 20)
        return x @ weights[-1]

    nodes = ft.make_fx(ft.vmap(ft.laplacian(f)))(rand(7, 30)).nodes
    assert sum(node.op == "matmul" and node.shape == (7 * 30, 20) for node in nodes) == 2


def test_complex_and_integer_inputs_are_refused():
    for x in rand(2) * 1j, onp.arange(2):
        with pytest.raises(ft.ArgumentError, match="laplacian"):
            ft.laplacian(np.sum)(x)


def test_variational_monte_carlo_finds_the_ground_state_of_the_oscillator():
    def log_psi(x, theta):
        return -np.sum(theta[0] * x**2 + theta[1] * np.log(np.cosh(x)))

    def local_energy(x, theta):
        slope = ft.grad(log_psi)(x, theta)
        return 0.5 * (x @ x - ft.laplacian(log_psi)(x, theta) - slope @ slope)

    log_psis, energies, scores = (
        ft.jit(ft.vmap(f, (0, None))) for f in (log_psi, local_energy, ft.grad(log_psi, 1))
    )
    rng, theta = onp.random.default_rng(0), onp.array([1.2, 0.4])
    walkers = rng.normal(size=(500, 3))
    with ft.debug_mode(False):
        for _ in range(60):
            for _ in range(5):
                trial = walkers + 0.7 * rng.normal(size=walkers.shape)
                gain = 2 * (log_psis(trial, theta) - log_psis(walkers, theta))
                walkers = onp.where((onp.log(rng.random(500)) < gain)[:, None], trial, walkers)
            energy, score = energies(walkers, theta), scores(walkers, theta)
            step = onp.linalg.lstsq(score - score.mean(0), energy - energy.mean())[0]
            theta = theta - 0.15 * step  # stochastic reconfiguration
    close(theta, [0.5, 0], 1e-3)
    close(energy.mean(), 1.5, 1e-4)
    assert energy.std() < 1e-3
