"""What a compiled gradient costs at a special point, over its cost at an ordinary one."""

import statistics
import timeit

import numpy as np

import functrans as ft

DATA = np.random.default_rng(0).normal(size=(2000, 50))


def savings(rates):
    """Each account has the usual special case for no interest."""
    total = 0.0
    for _ in range(200):
        for rate in rates:
            total += 120.0 if rate == 0 else ((1 + rate) ** 120 - 1) / rate
    return total


def stable_softplus(weights):
    logits = DATA @ weights
    return np.sum(np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))))


def clipped(weights):
    return np.sum(np.tanh(DATA @ np.clip(weights, 0, 1)))


def emptying_tank(p):
    level, total = 1.0, 0.0
    for _ in range(100_000):
        level = max(level - p[0], 0.0)
        total += level * p[1]
    return total


CASES = {  # an ordinary point, and the other
    "at a special point": {
        savings: (np.full(100, 0.01), np.zeros(100)),
        stable_softplus: (np.full(50, 0.01), np.zeros(50)),
    },
    "resting on a bound": {
        clipped: (np.full(50, 0.5), np.r_[np.zeros(10), np.full(40, 0.5)]),
        emptying_tank: (np.array([1e-6, 1.0]), np.array([2.0**-10, 1.0])),
    },
}


def seconds(f, x):
    return min(timeit.repeat(lambda: f(x), number=3, repeat=5))


def main():
    for kind, cases in CASES.items():
        for f, (ordinary, special) in cases.items():
            fresh, used = ft.jit(ft.grad(f)), ft.jit(ft.grad(f))
            ratio = statistics.median(
                seconds(used, special) / seconds(fresh, ordinary) for _ in range(5)
            )
            print(f"{f.__name__:16} {kind}: {ratio:.1f}x")


if __name__ == "__main__":
    main()
