"""Dynamic programming: by cell, by whole table, and along a sequence."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial

MATCH, MISMATCH, GAP = 2, -1, 2


def alignment(a, b):
    """Needleman and Wunsch's table of scores."""
    score = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    score[:, 0] = -GAP * np.arange(len(a) + 1)
    score[0, :] = -GAP * np.arange(len(b) + 1)
    for i in range(len(a)):
        for j in range(len(b)):
            paired = score[i, j] + (MATCH if a[i] == b[j] else MISMATCH)
            score[i + 1, j + 1] = max(paired, score[i, j + 1] - GAP, score[i + 1, j] - GAP)
    return score


alignment_numba = serial(alignment)


def alignment_jax(a, b):
    def cell(left, known):
        return (jnp.maximum(known, left - GAP),) * 2

    def row(above, letter):
        paired = above[:-1] + jnp.where(letter == b, MATCH, MISMATCH)
        first = above[0] - GAP
        rest = lax.scan(cell, first, jnp.maximum(paired, above[1:] - GAP))[1]
        return (jnp.append(first, rest),) * 2

    top = -GAP * jnp.arange(len(b) + 1)
    return jnp.vstack([top, lax.scan(row, top, a)[1]])


def sequences(rng, n):
    return rng.integers(0, 4, n), rng.integers(0, 4, n + 10)


def floyd_warshall(lengths):
    distance = lengths.copy()
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance


@parallel
def floyd_warshall_numba(lengths):
    distance = lengths.copy()
    for k in range(len(distance)):
        onward = distance[k].copy()
        for i in prange(len(distance)):
            row, there = distance[i], distance[i, k]
            for j in range(len(row)):
                row[j] = min(row[j], there + onward[j])
    return distance


def floyd_warshall_jax(lengths):
    def step(k, distance):
        return jnp.minimum(distance, distance[:, k, None] + distance[k])

    return lax.fori_loop(0, len(lengths), step, lengths)


def edge_lengths(rng, n):
    return (rng.uniform(1, 100, size=(n, n)) * (1 - np.eye(n)),)


def hidden_markov(transition, emission, observed):
    """The forward algorithm: the log-likelihood of each observation, given those before it."""
    belief = np.full(len(transition), 1 / len(transition))
    log_likelihood = np.empty(len(observed))
    for t, symbol in enumerate(observed):
        belief = (belief @ transition) * emission[:, symbol]
        total = belief.sum()
        belief /= total
        log_likelihood[t] = np.log(total)
    return log_likelihood


@serial
def hidden_markov_numba(transition, emission, observed):
    states, by_symbol = len(transition), emission.T.copy()
    belief, ahead = np.full(states, 1 / states), np.empty(states)
    log_likelihood = np.empty(len(observed))
    for t in range(len(observed)):
        np.dot(belief, transition, ahead)
        total = np.dot(ahead, by_symbol[observed[t]])
        for j in range(states):
            belief[j] = ahead[j] * by_symbol[observed[t], j] / total
        log_likelihood[t] = np.log(total)
    return log_likelihood


def hidden_markov_jax(transition, emission, observed):
    def step(belief, likelihood):
        belief = (belief @ transition) * likelihood
        return belief / belief.sum(), belief.sum()

    start = jnp.full(len(transition), 1 / len(transition))
    return jnp.log(lax.scan(step, start, emission.T[observed])[1])


def markov_inputs(rng, states, length):
    transition, emission = (rng.dirichlet(np.ones(n), states) for n in (states, 10))
    return transition, emission, rng.integers(0, 10, length)


KERNELS = [
    Kernel(alignment, alignment_numba, alignment_jax, sequences, (400,), (30,)),
    # It has no gradient: the zeros on the diagonal put every minimum at a kink.
    Kernel(floyd_warshall, floyd_warshall_numba, floyd_warshall_jax, edge_lengths, (420,), (70,)),
    Kernel(
        hidden_markov,
        hidden_markov_numba,
        hidden_markov_jax,
        markov_inputs,
        (32, 30_000),
        (6, 200),
        (0, 1),
    ),
]
