"""Escape times of complex iterations: point by point, and on whole arrays with a mask."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial

JULIA = -0.8 + 0.156j


def mandelbrot(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), dtype=np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            c, z, n = complex(xs[j], ys[i]), 0j, 0
            while abs(z) <= 2 and n < limit:
                z = z * z + c
                n += 1
            counts[i, j] = n
    return counts


@serial
def escape_time(z, c, limit):
    for n in range(limit):
        if z.real * z.real + z.imag * z.imag > 4:
            return n
        z = z * z + c
    return limit


@parallel
def mandelbrot_numba(xs, ys, limit):
    counts = np.empty((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            counts[i, j] = escape_time(0j, complex(xs[j], ys[i]), limit)
    return counts


def escape_times_jax(x, y, real, imaginary, limit):
    """In real arithmetic, which XLA vectorises. A point that has escaped stays outside."""

    def step(_, state):
        x, y, counts = state
        return x * x - y * y + real, 2 * x * y + imaginary, counts + (x * x + y * y <= 4)

    return lax.fori_loop(0, limit, step, (x, y, jnp.zeros(x.shape, int)))[2]


def mandelbrot_jax(xs, ys, limit):
    zero = jnp.zeros((len(ys), len(xs)))
    return escape_times_jax(zero, zero, xs, ys[:, None], limit)


def mandelbrot_inputs(rng, n, limit):
    return np.linspace(-1.98, 0.61, n), np.linspace(-1.2, 1.2, n), limit


def julia(xs, ys, limit):
    z = xs[None, :] + 1j * ys[:, None]
    counts = np.zeros(z.shape, dtype=np.int64)
    for _ in range(limit):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + JULIA
        counts += inside
    return counts


@parallel
def julia_numba(xs, ys, limit):
    counts = np.empty((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            counts[i, j] = escape_time(complex(xs[j], ys[i]), JULIA, limit)
    return counts


def julia_jax(xs, ys, limit):
    return escape_times_jax(*jnp.meshgrid(xs, ys), JULIA.real, JULIA.imag, limit)


def julia_inputs(rng, n, limit):
    return np.linspace(-1.6, 1.6, n), np.linspace(-1, 1, n), limit


KERNELS = [
    Kernel(mandelbrot, mandelbrot_numba, mandelbrot_jax, mandelbrot_inputs, (200, 100), (20, 50)),
    Kernel(julia, julia_numba, julia_jax, julia_inputs, (520, 100), (20, 80)),
]
