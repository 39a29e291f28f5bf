"""Layers of neural networks. Numba calls BLAS for the products, and loops over the rest."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange
from scipy.special import erf

from .kernel import Kernel, parallel, serial


def gelu_layer(weights, bias, x):
    hidden = x @ weights + bias
    return 0.5 * hidden * (1 + erf(hidden / np.sqrt(2)))


@parallel
def gelu_layer_numba(weights, bias, x):
    out = np.dot(x, weights)
    for i in prange(len(out)):
        for j in range(len(bias)):
            hidden = out[i, j] + bias[j]
            out[i, j] = 0.5 * hidden * (1 + math.erf(hidden * math.sqrt(0.5)))
    return out


def gelu_layer_jax(weights, bias, x):
    hidden = x @ weights + bias
    return 0.5 * hidden * (1 + lax.erf(hidden * math.sqrt(0.5)))


def layer_inputs(rng, batch, inputs, outputs):
    weights = rng.normal(size=(inputs, outputs)) / inputs**0.5
    return weights, rng.normal(size=outputs), rng.normal(size=(batch, inputs))


def causal_attention(queries, keys, values):
    length, width = queries.shape[1:]
    scores = queries @ keys.transpose(0, 2, 1) / np.sqrt(width)
    scores = np.where(np.tril(np.ones((length, length), dtype=bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


@serial
def softmax_of_start(row, count, scale):
    top, total = row[:count].max(), 0.0
    for j in range(count):
        row[j] = np.exp((row[j] - top) * scale)
        total += row[j]
    row[:count] *= 1 / total
    row[count:] = 0


@parallel
def causal_attention_numba(queries, keys, values):
    heads, length, width = queries.shape
    out = np.empty_like(values)
    for h in range(heads):
        scores = np.dot(queries[h], keys[h].T)
        for i in prange(length // 2):  # a short row with a long one, so that the threads are even
            softmax_of_start(scores[i], i + 1, width**-0.5)
            softmax_of_start(scores[length - 1 - i], length - i, width**-0.5)
        if length % 2:
            softmax_of_start(scores[length // 2], length // 2 + 1, width**-0.5)
        np.dot(scores, values[h], out[h])
    return out


def causal_attention_jax(queries, keys, values):
    length, width = queries.shape[1:]
    scores = jnp.einsum("hid,hjd->hij", queries, keys) / math.sqrt(width)
    return jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)) @ values


def attention_inputs(rng, heads, length, width):
    return tuple(rng.normal(size=(heads, length, width)) for _ in range(3))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(input_weights, state_weights, bias, xs):
    hidden = np.zeros((xs.shape[1], len(state_weights)))
    cell = np.zeros_like(hidden)
    outputs = []
    for x in xs:
        gates = x @ input_weights + hidden @ state_weights + bias
        admit, keep, show, candidate = np.split(gates, 4, axis=1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(show) * np.tanh(cell)
        outputs.append(hidden)
    return np.stack(outputs)


sigmoid_numba = serial(sigmoid)


@serial
def lstm_numba(input_weights, state_weights, bias, xs):
    batch, n = xs.shape[1], len(state_weights)
    outputs, cell = np.zeros((len(xs) + 1, batch, n)), np.zeros((batch, n))
    for t in range(len(xs)):
        gates = np.dot(xs[t], input_weights) + np.dot(outputs[t], state_weights) + bias
        for b in range(batch):
            for j in range(n):
                admit, keep = sigmoid_numba(gates[b, j]), sigmoid_numba(gates[b, n + j])
                # The C library's exp is quicker than its tanh.
                candidate = 2 * sigmoid_numba(2 * gates[b, 3 * n + j]) - 1
                cell[b, j] = keep * cell[b, j] + admit * candidate
                squashed = 2 * sigmoid_numba(2 * cell[b, j]) - 1
                outputs[t + 1, b, j] = sigmoid_numba(gates[b, 2 * n + j]) * squashed
    return outputs[1:]


def lstm_jax(input_weights, state_weights, bias, xs):
    def step(state, driven):
        hidden, cell = state
        admit, keep, show, candidate = jnp.split(driven + hidden @ state_weights, 4, axis=1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zero = jnp.zeros((xs.shape[1], len(state_weights)))
    return lax.scan(step, (zero, zero), xs @ input_weights + bias)[1]


def lstm_inputs(rng, steps, batch, width):
    input_weights, state_weights = rng.normal(size=(2, width, 4 * width)) / width**0.5
    bias = rng.normal(size=4 * width)
    return input_weights, state_weights, bias, rng.normal(size=(steps, batch, width))


KERNELS = [
    Kernel(
        gelu_layer,
        gelu_layer_numba,
        gelu_layer_jax,
        layer_inputs,
        (12_000, 128, 512),
        (12, 8, 16),
        (0, 1),
    ),
    Kernel(
        causal_attention,
        causal_attention_numba,
        causal_attention_jax,
        attention_inputs,
        (12, 768, 64),
        (2, 13, 8),
        (0, 1, 2),
    ),
    Kernel(lstm, lstm_numba, lstm_jax, lstm_inputs, (1600, 16, 64), (40, 3, 8), (0, 1, 2)),
]
