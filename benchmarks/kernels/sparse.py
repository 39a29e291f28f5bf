"""Sparse algebra and other work by index: gathers, scatters and bins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial

BINS, LOW, HIGH = 256, -4.0, 4.0


def csr_product(data, x, columns, starts):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        first, last = starts[i], starts[i + 1]
        y[i] = data[first:last] @ x[columns[first:last]]
    return y


@parallel
def csr_product_numba(data, x, columns, starts):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += data[k] * x[columns[k]]
        y[i] = total
    return y


def csr_product_jax(data, x, columns, rows):
    return jax.ops.segment_sum(data * x[columns], rows, len(x), indices_are_sorted=True)


def csr_inputs(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 40, n))])
    return rng.normal(size=starts[-1]), rng.normal(size=n), rng.integers(0, n, starts[-1]), starts


def with_row_numbers(data, x, columns, starts):
    return data, x, columns, np.repeat(np.arange(len(x)), np.diff(starts))


def pagerank(weights, sources, targets, n, steps):
    shares = weights / np.bincount(sources, weights=weights, minlength=n)[sources]
    rank = np.ones(n)
    for _ in range(steps):
        rank = 0.15 + 0.85 * np.bincount(targets, weights=shares * rank[sources], minlength=n)
    return rank


@serial
def pagerank_numba(weights, sources, targets, n, steps):
    totals = np.zeros(n)
    for e in range(len(weights)):
        totals[sources[e]] += weights[e]
    rank = np.ones(n)
    for _ in range(steps):
        given, rank = 0.85 * rank / totals, np.full(n, 0.15)
        for e in range(len(weights)):
            rank[targets[e]] += weights[e] * given[sources[e]]
    return rank


def pagerank_jax(weights, sources, targets, n, steps):
    shares = weights / jax.ops.segment_sum(weights, sources, n)[sources]

    def step(_, rank):
        return 0.15 + 0.85 * jax.ops.segment_sum(shares * rank[sources], targets, n)

    return lax.fori_loop(0, steps, step, jnp.ones(n))


def graph_inputs(rng, n, steps):
    sources = np.repeat(np.arange(n), rng.integers(1, 20, n))
    edges = len(sources)
    return rng.uniform(0.5, 1.5, edges), sources, rng.integers(0, n, edges), n, steps


def weighted_histogram(weights, x):
    return np.histogram(x, bins=BINS, range=(LOW, HIGH), weights=weights)[0]


@parallel
def weighted_histogram_numba(weights, x):
    pieces = 16
    partial = np.zeros((pieces, BINS))
    for p in prange(pieces):
        for i in range(p * len(x) // pieces, (p + 1) * len(x) // pieces):
            if LOW <= x[i] <= HIGH:
                partial[p, min(int((x[i] - LOW) * (BINS / (HIGH - LOW))), BINS - 1)] += weights[i]
    return partial.sum(axis=0)


def weighted_histogram_jax(weights, x):
    # jnp.histogram searches the edges, which even bins do not need.
    bins = jnp.minimum(((x - LOW) * (BINS / (HIGH - LOW))).astype(jnp.int32), BINS - 1)
    return jnp.zeros(BINS).at[jnp.where((x >= LOW) & (x <= HIGH), bins, BINS)].add(weights)


def histogram_inputs(rng, count):
    return rng.uniform(size=count), 1.5 * rng.normal(size=count)


KERNELS = [
    Kernel(
        csr_product,
        csr_product_numba,
        csr_product_jax,
        csr_inputs,
        (80_000,),
        (200,),
        (0, 1),
        with_row_numbers,
    ),
    Kernel(pagerank, pagerank_numba, pagerank_jax, graph_inputs, (50_000, 50), (40, 60), (0,)),
    Kernel(
        weighted_histogram,
        weighted_histogram_numba,
        weighted_histogram_jax,
        histogram_inputs,
        (12_000_000,),
        (1000,),
        (0,),
    ),
]
