"""Factorisations written as loops. JAX's shapes are static, so it masks where the others slice."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from .kernel import Kernel, serial


def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


# Without fast-math a written-out sum would not vectorise, so the source is best left as it is.
cholesky_numba = serial(cholesky)


def cholesky_jax(a):
    # Updating what remains lets the gradient keep a column for each step, and not a matrix.
    def step(rest, j):
        column = jnp.where(jnp.arange(len(a)) >= j, rest[j] / jnp.sqrt(rest[j, j]), 0)
        return rest - jnp.outer(column, column), column

    return lax.scan(step, a.T, jnp.arange(len(a)))[1].T


def positive_definite(rng, n):
    a = rng.normal(size=(n, n))
    return (a @ a.T / n + np.eye(n),)


def pivoted_lu(a):
    a = a.copy()
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


@serial
def pivoted_lu_numba(a):
    a, n = a.copy(), len(a)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        for j in range(n):
            a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
        top = a[k, k + 1 :]
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            factor, row = a[i, k], a[i, k + 1 :]
            for j in range(len(row)):
                row[j] -= factor * top[j]
    return a


def pivoted_lu_jax(a):
    index = jnp.arange(len(a))

    def eliminate(k, a):
        pivot = jnp.argmax(jnp.where(index >= k, jnp.abs(a[:, k]), -1))
        top = a[pivot]
        a = a.at[pivot].set(a[k]).at[k].set(top)
        factors = jnp.where(index > k, a[:, k] / top[k], 0)
        a = a - jnp.outer(factors, jnp.where(index > k, top, 0))
        return a.at[:, k].set(jnp.where(index > k, factors, a[:, k]))

    return lax.fori_loop(0, len(a) - 1, eliminate, a)


def gram_schmidt(a):
    q = a.copy()
    for k in range(q.shape[1]):
        q[:, k] /= np.linalg.norm(q[:, k])
        for j in range(k + 1, q.shape[1]):
            q[:, j] -= (q[:, k] @ q[:, j]) * q[:, k]
    return q


@serial
def gram_schmidt_numba(a):
    rows = a.T.copy()
    for k in range(len(rows)):
        unit = rows[k]
        unit /= np.sqrt(np.dot(unit, unit))
        for j in range(k + 1, len(rows)):
            row = rows[j]
            overlap = np.dot(unit, row)
            for i in range(len(row)):
                row[i] -= overlap * unit[i]
    return rows.T


def gram_schmidt_jax(a):
    def step(rows, k):
        unit = rows[k] / jnp.linalg.norm(rows[k])
        overlaps = jnp.where(jnp.arange(len(rows)) > k, rows @ unit, 0)
        return rows - jnp.outer(overlaps, unit), unit

    return lax.scan(step, a.T, jnp.arange(a.shape[1]))[1].T


def matrix(rng, rows, columns):
    return (rng.normal(size=(rows, columns)),)


KERNELS = [
    Kernel(cholesky, cholesky_numba, cholesky_jax, positive_definite, (450,), (30,), (0,)),
    Kernel(pivoted_lu, pivoted_lu_numba, pivoted_lu_jax, matrix, (560, 560), (40, 40), (0,)),
    Kernel(gram_schmidt, gram_schmidt_numba, gram_schmidt_jax, matrix, (500, 240), (40, 30), (0,)),
]
