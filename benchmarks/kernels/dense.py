"""Dense algebra and statistics. Numba calls BLAS and LAPACK for large products, as NumPy does."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial


def covariance(samples):
    return np.cov(samples)


@parallel
def covariance_numba(samples):
    variables, count = samples.shape
    centred = np.empty_like(samples)
    for i in prange(variables):
        mean = samples[i].sum() / count
        for j in range(count):
            centred[i, j] = samples[i, j] - mean
    return np.dot(centred, centred.T) / (count - 1)


def covariance_jax(samples):
    return jnp.cov(samples)


def covariance_inputs(rng, variables, count):
    return (rng.normal(size=(variables, count)),)


def quantum_gates(angles, generators):
    """The transition probabilities after a long sequence of rotations of two qubits."""
    identity = np.eye(4, dtype=complex)
    total = identity
    for t, angle in enumerate(angles):
        gate = np.cos(angle) * identity - 1j * np.sin(angle) * generators[t % len(generators)]
        total = gate @ total
    return np.abs(total) ** 2


@serial
def quantum_gates_numba(angles, generators):
    total, new = np.eye(4, dtype=np.complex128), np.empty((4, 4), np.complex128)
    for t in range(len(angles)):
        cosine, sine = np.cos(angles[t]), -1j * np.sin(angles[t])
        generator = generators[t % len(generators)]
        for i in range(4):
            for j in range(4):
                turned = 0j
                for k in range(4):
                    turned += generator[i, k] * total[k, j]
                new[i, j] = cosine * total[i, j] + sine * turned
        total, new = new, total
    return np.abs(total) ** 2


def quantum_gates_jax(angles, generators):
    def step(total, given):
        cosine, sine, which = given
        # A product this small is quicker as a fused sum than as a call of the matrix kernel.
        turned = jnp.sum(generators[which][:, :, None] * total, axis=1)
        return cosine * total - 1j * sine * turned, None

    given = jnp.cos(angles), jnp.sin(angles), jnp.arange(len(angles)) % len(generators)
    return jnp.abs(lax.scan(step, jnp.eye(4, dtype=complex), given)[0]) ** 2


def gate_inputs(rng, count):
    v = rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4))
    v /= np.linalg.norm(v, axis=1, keepdims=True)
    reflections = np.eye(4) - 2 * v[:, :, None] * v[:, None].conj()  # so each gate is unitary
    return rng.uniform(0, np.pi, count), reflections


def k_means(points, centres, steps):
    centres = centres.copy()
    for _ in range(steps):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
    return centres


@serial
def nearest(point, centres):
    best, least = 0, np.inf
    for k in range(len(centres)):
        distance = 0.0
        for d in range(len(point)):
            distance += (point[d] - centres[k, d]) ** 2
        if distance < least:
            best, least = k, distance
    return best


@serial
def means_by_label(points, labels, count):
    sums, counts = np.zeros((count, points.shape[1])), np.zeros((count, 1))
    for i in range(len(points)):
        counts[labels[i], 0] += 1
        for d in range(points.shape[1]):
            sums[labels[i], d] += points[i, d]
    return sums / counts


@parallel
def k_means_numba(points, centres, steps):
    labels = np.empty(len(points), np.int64)
    for _ in range(steps):
        for i in prange(len(points)):
            labels[i] = nearest(points[i], centres)
        centres = means_by_label(points, labels, len(centres))
    return centres


def k_means_jax(points, centres, steps):
    def step(_, centres):
        labels = jnp.argmin(jnp.sum(centres**2, axis=1) - 2 * points @ centres.T, axis=1)
        counts = jnp.bincount(labels, length=len(centres))
        return jax.ops.segment_sum(points, labels, len(centres)) / counts[:, None]

    return lax.fori_loop(0, steps, step, centres)


def k_means_inputs(rng, count, clusters, steps):
    points = rng.normal(size=(count, 8))
    return points, points[:clusters].copy(), steps


def gaussian_process(x, y):
    """The posterior mean at the points of the data."""
    prior = np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2)
    lower = np.linalg.cholesky(prior + 0.1 * np.eye(len(x)))
    half = scipy.linalg.solve_triangular(lower, y, lower=True)
    return prior @ scipy.linalg.solve_triangular(lower.T, half)


@serial
def substitute_twice(lower, y):
    y = y.copy()
    for i in range(len(y)):
        y[i] = (y[i] - np.dot(lower[i, :i], y[:i])) / lower[i, i]
    for i in range(len(y) - 1, -1, -1):
        y[i] /= lower[i, i]
        solved = y[i]
        for j in range(i):
            y[j] -= lower[i, j] * solved
    return y


@parallel
def gaussian_process_numba(x, y):
    noisy = np.empty((len(x), len(x)))
    for i in prange(len(x)):
        for j in range(len(x)):
            noisy[i, j] = np.exp(-0.5 * (x[i] - x[j]) ** 2)
        noisy[i, i] += 0.1
    weights = substitute_twice(np.ascontiguousarray(np.linalg.cholesky(noisy)), y)
    return np.dot(noisy, weights) - 0.1 * weights


def gaussian_process_jax(x, y):
    prior = jnp.exp(-0.5 * (x[:, None] - x[None, :]) ** 2)
    factor = jax.scipy.linalg.cho_factor(prior + 0.1 * jnp.eye(len(x)), lower=True)
    return prior @ jax.scipy.linalg.cho_solve(factor, y)


def regression_inputs(rng, count):
    x = rng.uniform(0, 10, count)
    return x, np.sin(x) + 0.3 * rng.normal(size=count)


KERNELS = [
    Kernel(
        covariance, covariance_numba, covariance_jax, covariance_inputs, (1000, 8000), (9, 50), (0,)
    ),
    Kernel(
        quantum_gates, quantum_gates_numba, quantum_gates_jax, gate_inputs, (30_000,), (200,), (0,)
    ),
    Kernel(k_means, k_means_numba, k_means_jax, k_means_inputs, (20_000, 16, 8), (200, 4, 3)),
    Kernel(
        gaussian_process,
        gaussian_process_numba,
        gaussian_process_jax,
        regression_inputs,
        (1800,),
        (30,),
        (0, 1),
    ),
]
