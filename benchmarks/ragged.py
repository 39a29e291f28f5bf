#!/usr/bin/env python3
"""Time a training loop over 200 batch sizes, beside the same steps compiled for fixed sizes."""

import statistics
import time

import numpy as np

import functrans as ft

SIZES, COMPARED = range(32, 232), (40, 100, 160, 220)


def loss(params, x, labels):
    hidden = np.maximum(x @ params["w"] + params["b"], 0)
    scores = hidden @ params["v"]
    scores = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return -scores[np.arange(len(x)), labels].mean()


def step(params, x, labels):
    slopes = ft.grad(loss)(params, x, labels)
    return {name: value - 0.01 * slopes[name] for name, value in params.items()}


def seconds(function, params, batches):
    start = time.perf_counter()
    for batch in batches:
        function(params, *batch)
    return (time.perf_counter() - start) / len(batches)


def main():
    random = np.random.default_rng(0)
    for inputs, width in (32, 64), (256, 512):
        params = {
            "w": random.normal(size=(inputs, width)) / inputs**0.5,
            "b": np.zeros(width),
            "v": random.normal(size=(width, 10)) / width**0.5,
        }
        batches = {n: (random.normal(size=(n, inputs)), random.integers(0, 10, n)) for n in SIZES}
        ragged, shuffled = ft.jit(step), [batches[n] for n in random.permutation(SIZES)]
        seconds(ragged, params, shuffled[:3])
        first, later = (seconds(ragged, params, shuffled[3:]) for _ in range(2))
        ratios = []
        for n in COMPARED:
            (fixed := ft.jit(step))(params, *batches[n])
            times = [
                [seconds(f, params, [batches[n]] * 50) for f in (ragged, fixed)] for _ in range(7)
            ]
            ratios.append(statistics.median(a / b for a, b in times))
        print(
            f"{inputs}-{width}-10: {ragged.trace_count} traces; a step takes "
            f"{statistics.geometric_mean(ratios):.2f}x that of a fixed size "
            f"(worst {max(ratios):.2f}x), "
            f"and {first / later:.2f}x as long the first time that its size comes"
        )


if __name__ == "__main__":
    main()
