"""Ecology: fit Lotka-Volterra rates and the initial state to counts, with RK4."""

import numpy as np
from numpy.random import default_rng

DT, STEPS = 0.1, 30
T = DT * np.arange(STEPS + 1)
OBSERVED = np.column_stack([2.0 + np.sin(T), 1.5 - 0.5 * np.cos(T)])


def rhs(state, rates):
    prey, predator = state
    a, b, c, d = rates
    return np.array([a * prey - b * prey * predator, d * prey * predator - c * predator])


def integrate(y0, rates):
    path = np.zeros((STEPS + 1, 2))
    path[0] = y0
    for n in range(STEPS):
        y = path[n]
        k1 = rhs(y, rates)
        k2 = rhs(y + 0.5 * DT * k1, rates)
        k3 = rhs(y + 0.5 * DT * k2, rates)
        k4 = rhs(y + DT * k3, rates)
        path[n + 1] = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


def loss(x):
    path = integrate(x[4:], np.exp(x[:4]))
    return np.mean((path - OBSERVED) ** 2)


def example():
    return np.array([0.0, -0.5, 0.0, -0.7, 2.0, 1.0]) + 0.05 * default_rng(0).standard_normal(6)
