"""Forces between all pairs. The peers keep an array for each coordinate, which vectorises."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel

DT, SOFTENING, CUTOFF = 0.01, 0.01, 2.5


def gravity(positions, velocities, masses, steps):
    positions, velocities = positions.copy(), velocities.copy()
    for _ in range(steps):
        apart = positions[None, :, :] - positions[:, None, :]
        squared = np.sum(apart**2, axis=2) + SOFTENING
        velocities += DT * np.sum(apart * (masses * squared**-1.5)[:, :, None], axis=1)
        positions += DT * velocities
    return positions


@parallel
def gravity_numba(positions, velocities, masses, steps):
    r, v, block = positions.T.copy(), velocities.T.copy(), 64
    for _ in range(steps):
        # With the pulled bodies innermost there is no sum to reorder, so the loop vectorises.
        for b in prange((len(masses) + block - 1) // block):
            own = slice(b * block, (b + 1) * block)
            x, y, z, vx, vy, vz = r[0, own], r[1, own], r[2, own], v[0, own], v[1, own], v[2, own]
            for j in range(len(masses)):
                xj, yj, zj, kick = r[0, j], r[1, j], r[2, j], DT * masses[j]
                for i in range(len(x)):
                    dx, dy, dz = xj - x[i], yj - y[i], zj - z[i]
                    squared = dx * dx + dy * dy + dz * dz + SOFTENING
                    pull = kick / (squared * np.sqrt(squared))
                    vx[i] += pull * dx
                    vy[i] += pull * dy
                    vz[i] += pull * dz
        for axis in range(3):
            for i in range(len(masses)):
                r[axis, i] += DT * v[axis, i]
    return r.T


def gravity_jax(positions, velocities, masses, steps):
    def step(_, state):
        r, v = state
        pull = masses * lax.rsqrt(sum((x - x[:, None]) ** 2 for x in r) + SOFTENING) ** 3
        v += DT * (r @ pull.T - r * pull.sum(axis=1))
        return r + DT * v, v

    return lax.fori_loop(0, steps, step, (positions.T, velocities.T))[0].T


def cluster(rng, n, steps):
    return rng.normal(size=(n, 3)), 0.3 * rng.normal(size=(n, 3)), rng.uniform(size=n) / n, steps


def lennard_jones(positions, box):
    """The force on each atom in a periodic box, from those within the cutoff."""
    apart = positions[:, None, :] - positions[None, :, :]
    apart -= box * np.round(apart / box)
    squared = np.sum(apart**2, axis=2)
    near = (squared > 0) & (squared < CUTOFF**2)
    strength = np.zeros_like(squared)
    inverse = 1 / squared[near]
    strength[near] = 24 * inverse**4 * (2 * inverse**3 - 1)
    return np.sum(strength[:, :, None] * apart, axis=1)


@parallel
def lennard_jones_numba(positions, box):
    r, forces, per_box = positions.T.copy(), np.empty_like(positions), 1 / box
    for i in prange(len(positions)):
        fx = fy = fz = 0.0
        for j in range(len(positions)):
            dx, dy, dz = r[0, i] - r[0, j], r[1, i] - r[1, j], r[2, i] - r[2, j]
            dx -= box * np.rint(dx * per_box)
            dy -= box * np.rint(dy * per_box)
            dz -= box * np.rint(dz * per_box)
            squared = dx * dx + dy * dy + dz * dz
            if 0 < squared < CUTOFF**2:
                inverse = 1 / squared
                strength = 24 * inverse**4 * (2 * inverse**3 - 1)
                fx += strength * dx
                fy += strength * dy
                fz += strength * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz
    return forces


def lennard_jones_jax(positions, box):
    apart = [x[:, None] - x for x in positions.T]
    apart = [d - box * jnp.round(d / box) for d in apart]
    squared = sum(d * d for d in apart)
    inverse = 1 / jnp.where((squared > 0) & (squared < CUTOFF**2), squared, jnp.inf)
    strength = 24 * inverse**4 * (2 * inverse**3 - 1)
    return jnp.stack([jnp.sum(strength * d, axis=1) for d in apart], axis=1)


def liquid(rng, side):
    sites = 1.1 * np.indices((side,) * 3).reshape(3, -1).T
    return np.ascontiguousarray(sites + rng.uniform(-0.1, 0.1, sites.shape)), 1.1 * side


KERNELS = [
    Kernel(gravity, gravity_numba, gravity_jax, cluster, (500, 10), (70, 3), (0, 1, 2)),
    Kernel(lennard_jones, lennard_jones_numba, lennard_jones_jax, liquid, (11,), (5,), (0,)),
]
