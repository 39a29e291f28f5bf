"""Stencils: on whole arrays, point by point, and with a limiter."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial


def jacobi(u, source, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        new[1:-1, 1:-1] = 0.25 * (around + source[1:-1, 1:-1])
        u, new = new, u
    return u


@parallel
def jacobi_numba(u, source, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            above, row, below, out, added = u[i - 1], u[i], u[i + 1], new[i], source[i]
            # Indices that count up from zero need no test for wrapping, so the loop vectorises.
            for j in range(u.shape[1] - 2):
                around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
                out[j + 1] = 0.25 * (around + added[j + 1])
        u, new = new, u
    return u


def jacobi_jax(u, source, steps):
    rim = u.at[1:-1, 1:-1].set(0)

    def step(_, u):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return rim + jnp.pad(0.25 * (around + source[1:-1, 1:-1]), 1)

    return lax.fori_loop(0, steps, step, u, unroll=2)  # two steps swap buffers without a copy


def gauss_seidel(u, source, sweeps):
    u = u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j + 1] + u[i, j - 1]
                u[i, j] = 0.25 * (around + source[i, j])
    return u


@serial
def gauss_seidel_numba(u, source, sweeps):
    u = u.copy()
    for _ in range(sweeps):
        for i in range(u.shape[0] - 2):
            left = u[i + 1, 0]
            for j in range(u.shape[1] - 2):
                known = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j + 2] + source[i + 1, j + 1]
                left = 0.25 * (known + left)
                u[i + 1, j + 1] = left
    return u


def gauss_seidel_jax(u, source, sweeps):
    def point(left, known):
        return (0.25 * (known + left),) * 2

    def row(above, given):
        first, known = given
        return (lax.scan(point, first, above + known)[1],) * 2

    def sweep(_, u):
        known = u[2:, 1:-1] + u[1:-1, 2:] + source[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].set(lax.scan(row, u[0, 1:-1], (u[1:-1, 0], known))[1])

    return lax.fori_loop(0, sweeps, sweep, u)


def grid_inputs(rng, n, steps):
    return rng.normal(size=(n, n)), rng.normal(size=(n, n)), steps


def limited_diffusion(u, steps):
    u = u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        change = 0.1 * (
            u[:-2, 1:-1, 1:-1]
            + u[2:, 1:-1, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, 1:-1, :-2]
            + u[1:-1, 1:-1, 2:]
            - 6 * centre
        )
        limit = 0.05 * centre
        u[1:-1, 1:-1, 1:-1] += np.where(np.abs(change) > limit, np.sign(change) * limit, change)
    return u


@parallel
def limited_diffusion_numba(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                west, east, south, north = u[i - 1, j], u[i + 1, j], u[i, j - 1], u[i, j + 1]
                row, out = u[i, j], new[i, j]
                for k in range(u.shape[2] - 2):
                    around = west[k + 1] + east[k + 1] + south[k + 1] + north[k + 1]
                    change = 0.1 * (around + row[k] + row[k + 2] - 6 * row[k + 1])
                    limit = 0.05 * row[k + 1]
                    out[k + 1] = row[k + 1] + min(max(change, -limit), limit)
        u, new = new, u
    return u


def limited_diffusion_jax(u, steps):
    def step(_, u):
        centre = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        change = 0.1 * (around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * centre)
        limit = 0.05 * centre
        return u + jnp.pad(jnp.where(jnp.abs(change) > limit, jnp.sign(change) * limit, change), 1)

    return lax.fori_loop(0, steps, step, u, unroll=2)


def cube_inputs(rng, n, steps):
    return rng.uniform(0.5, 1.5, size=(n, n, n)), steps


KERNELS = [
    Kernel(jacobi, jacobi_numba, jacobi_jax, grid_inputs, (500, 100), (20, 61), (0, 1)),
    Kernel(
        gauss_seidel, gauss_seidel_numba, gauss_seidel_jax, grid_inputs, (150, 10), (20, 3), (0, 1)
    ),
    Kernel(
        limited_diffusion,
        limited_diffusion_numba,
        limited_diffusion_jax,
        cube_inputs,
        (88, 10),
        (9, 3),
        (0,),
    ),
]
