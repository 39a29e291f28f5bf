"""Structures: compliance of a plane truss, by bar areas and node heights (np.add.at assembly)."""

import numpy as np
from numpy.random import default_rng

NODES = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]])
BARS = np.array([[0, 2], [1, 3], [2, 4], [3, 5], [2, 3], [4, 5], [0, 3], [1, 2], [2, 5], [3, 4]])
DOFS = (2 * BARS[:, :, None] + np.arange(2)).reshape(len(BARS), 4)
NDOF = 2 * len(NODES)


def stiffness(nodes, area):
    d = nodes[BARS[:, 1]] - nodes[BARS[:, 0]]
    length = np.hypot(d[:, 0], d[:, 1])
    d /= length[:, None]
    b = np.hstack([-d, d])
    local = np.einsum("e,ei,ej->eij", area / length, b, b)
    K = np.zeros((NDOF, NDOF))
    np.add.at(K, (DOFS[:, :, None], DOFS[:, None, :]), local)
    return K, length


def loss(x):
    area = np.exp(x[: len(BARS)])
    nodes = NODES.copy()  # a copy of module-level data, then written to
    nodes[2:, 1] += x[len(BARS) :]
    K, length = stiffness(nodes, area)
    load = np.zeros(NDOF)
    load[9] = -1.0
    free = np.ones(NDOF, dtype=bool)
    free[:4] = False
    u = np.zeros(NDOF)
    u[free] = np.linalg.solve(K[np.ix_(free, free)], load[free])
    return load @ u + 0.1 * area @ length


def example():
    return 0.1 * default_rng(0).standard_normal(len(BARS) + 4)
