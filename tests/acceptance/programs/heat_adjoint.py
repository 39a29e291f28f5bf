"""PDE inversion: a conductivity field from the final temperature (views, double buffer, out=)."""

import numpy as np
from numpy.random import default_rng

N, STEPS, DT = 10, 20, 0.1
GX, GY = np.meshgrid(np.linspace(-1, 1, N), np.linspace(-1, 1, N), indexing="ij")
START = np.exp(-6 * (GX**2 + GY**2))
TARGET = 0.3 * np.exp(-2 * ((GX - 0.2) ** 2 + GY**2))


def step(u, new, kappa):
    inner = new[1:-1, 1:-1]  # a view: writing to it fills `new`
    np.add(u[2:, 1:-1], u[:-2, 1:-1], out=inner)
    inner += u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    inner *= DT * kappa
    inner += u[1:-1, 1:-1]
    new[0, :], new[-1, :] = new[1, :], new[-2, :]  # insulated
    new[:, 0] = new[:, -1] = 0.0  # cold


def loss(x):
    kappa = np.exp(x)
    u = np.zeros((N, N))
    u[:] = START
    new = np.empty_like(u)
    for _ in range(STEPS):
        step(u, new, kappa)
        u, new = new, u
    roughness = np.sum(np.diff(x, axis=0) ** 2) + np.sum(np.diff(x, axis=1) ** 2)
    return np.sum((u - TARGET) ** 2) + 1e-3 * roughness


def example():
    return 0.2 * default_rng(0).standard_normal((N - 2, N - 2))
