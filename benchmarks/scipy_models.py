"""Five fits through unedited SciPy: our value and gradient, over the time of SciPy's value alone.

The two ODE fits are also written for diffrax, at the same tolerances.
"""

import functools
import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize, sparse
from scipy.sparse.linalg import spsolve

import functrans as ft

jax.config.update("jax_enable_x64", True)

DAYS, SECONDS = np.arange(1.0, 121.0), np.geomspace(1e-2, 1e4, 30)
CASES, PRODUCT = 0.08 * np.exp(-(((DAYS - 60) / 20) ** 2)), SECONDS / (SECONDS + 300)
EPOCHS, REDSHIFTS = np.linspace(0.1, 40, 500), np.linspace(0.02, 2, 200)
VELOCITIES, MODULI = np.cos(0.9 * EPOCHS), 43.2 + 5 * np.log10(REDSHIFTS * (1 + REDSHIFTS / 2))
CELLS = np.arange(3600).reshape(60, 60)
TAILS, HEADS = np.r_[CELLS[:-1].flat, CELLS[:, :-1].flat], np.r_[CELLS[1:].flat, CELLS[:, 1:].flat]
ROWS = np.r_[TAILS, HEADS, TAILS, HEADS, CELLS[0]]
COLUMNS = np.r_[TAILS, HEADS, HEADS, TAILS, CELLS[0]]


def epidemic(p):
    def seir(t, y, beta, sigma, gamma):
        s, e, i, _ = y
        return [-beta * s * i, beta * s * i - sigma * e, sigma * e - gamma * i, gamma * i]

    sol = integrate.solve_ivp(
        seir,
        (0, 120),
        [1 - p[3], 0, p[3], 0],
        args=tuple(p[:3]),
        t_eval=DAYS,
        rtol=1e-8,
        atol=1e-10,
    )
    return np.sum((sol.y[2] - CASES) ** 2)


def kinetics(log_rates):
    k = np.exp(log_rates)

    def robertson(t, y):
        slow, pair, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [back - slow, slow - pair - back, pair]

    sol = integrate.solve_ivp(
        robertson, (0, 1e4), [1.0, 0.0, 0.0], method="BDF", t_eval=SECONDS, rtol=1e-8, atol=1e-12
    )
    return np.sum((sol.y[2] - PRODUCT) ** 2)


def orbit(p):
    amplitude, motion, e = p

    def kepler(anomaly, mean):
        return anomaly - e * np.sin(anomaly) - mean

    anomaly = np.array([optimize.brentq(kepler, m - 1, m + 1, args=(m,)) for m in motion * EPOCHS])
    return np.sum((amplitude * np.cos(anomaly) / (1 - e * np.cos(anomaly)) - VELOCITIES) ** 2)


def distances(p):
    h, matter, w = p

    def inverse_rate(z):
        return 1 / np.sqrt(matter * (1 + z) ** 3 + (1 - matter) * (1 + z) ** (3 * (1 + w)))

    comoving = np.array([integrate.quad(inverse_rate, 0, z)[0] for z in REDSHIFTS])
    return np.sum((5 * np.log10(2997.92 / h * (1 + REDSHIFTS) * comoving) + 25 - MODULI) ** 2)


def compliance(k):
    faces = 2 * k[TAILS] * k[HEADS] / (k[TAILS] + k[HEADS])
    entries = np.concatenate([faces, faces, -faces, -faces, 2 * k[CELLS[0]]])
    matrix = sparse.coo_matrix((entries, (ROWS, COLUMNS)), shape=(3600, 3600)).tocsc()
    heat = np.full(3600, 1 / 3600)
    return heat @ spsolve(matrix, heat)


MODELS = {
    epidemic: [0.45, 0.25, 0.15, 1e-3],
    kinetics: np.log([0.04, 3e7, 1e4]),
    orbit: [1.1, 0.91, 0.3],
    distances: [0.7, 0.3, -0.9],
    compliance: np.random.default_rng(0).uniform(0.5, 2, 3600),
}


def by_diffrax(rate, solver, start, times, rtol, atol):
    controller, wanted = diffrax.PIDController(rtol, atol), diffrax.SaveAt(ts=times)
    term = diffrax.ODETerm(lambda t, y, _: jnp.array(rate(*y)))
    return diffrax.diffeqsolve(
        term,
        solver,
        0,
        times[-1],
        None,
        jnp.array(start),
        saveat=wanted,
        stepsize_controller=controller,
    ).ys


def epidemic_by_diffrax(p):
    def seir(s, e, i, _):
        return [-p[0] * s * i, p[0] * s * i - p[1] * e, p[1] * e - p[2] * i, p[2] * i]

    ys = by_diffrax(seir, diffrax.Dopri5(), [1 - p[3], 0, p[3], 0], DAYS, 1e-8, 1e-10)
    return jnp.sum((ys[:, 2] - CASES) ** 2)


def kinetics_by_diffrax(log_rates):
    def robertson(a, b, c):
        slow, pair, back = jnp.exp(log_rates) * jnp.array([a, b * b, b * c])
        return [back - slow, slow - pair - back, pair]

    ys = by_diffrax(robertson, diffrax.Kvaerno5(), [1.0, 0.0, 0.0], SECONDS, 1e-8, 1e-12)
    return jnp.sum((ys[:, 2] - PRODUCT) ** 2)


PEERS = {epidemic: epidemic_by_diffrax, kinetics: kinetics_by_diffrax}


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def main():
    print("| Model | SciPy's value, ms | Ours | First call, s | diffrax |\n|---|--:|--:|--:|--:|")
    for model, start in MODELS.items():
        x, functions = np.array(start), [model, ft.jit(ft.value_and_grad(model))]
        functions += [jax.jit(jax.value_and_grad(PEERS[model]))] if model in PEERS else []
        first = [seconds(functools.partial(f, x)) for f in functions][1]
        for f in functions[1:]:
            np.testing.assert_allclose(f(x)[0], model(x), 1e-5)
        # Each call has a new point, as in a fit. They take turns, so that a busy machine slows all.
        points = x * np.linspace(1.001, 1.01, 15)[:, None]
        plain, *others = np.min(
            [[seconds(functools.partial(f, p)) for f in functions] for p in points], 0
        )
        ours, *peer = (f"{each / plain:.3f}" for each in others)
        print(
            f"| `{model.__name__}` | {1e3 * plain:.1f} | {ours} | {first:.1f} | {''.join(peer)} |"
        )


if __name__ == "__main__":
    main()
