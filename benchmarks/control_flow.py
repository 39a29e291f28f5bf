"""The memory that ``checkpoint`` saves, and the time to compile a short and a long ``scan``."""

import time
import tracemalloc

import functrans as ft
import functrans.numpy as np


def block(x):
    for _ in range(20):
        x = np.tanh(x) + 0.1 * x
    return x


def peak_megabytes(layer):
    def loss(x):
        for _ in range(20):
            x = layer(x)
        return np.sum(x)

    tracemalloc.start()
    ft.grad(loss)(np.linspace(0, 1, 100_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def seconds_to_compile(steps):
    def final(rate):
        return ft.scan(lambda x, _: (np.sin(rate * x), None), 1.0, length=steps)[0]

    start = time.perf_counter()
    ft.jit(ft.grad(final)).explain(1.1)
    return time.perf_counter() - start


if __name__ == "__main__":
    plain, saved = peak_megabytes(block), peak_megabytes(ft.checkpoint(block))
    print(f"peak memory of grad: {plain:.0f} MB, and with checkpoint {saved:.0f} MB")
    short, long = (min(seconds_to_compile(n) for _ in range(3)) for n in (10, 100_000))
    print(
        f"compiling the gradient of a scan: 100,000 steps take {long / short:.2f}x the time of 10"
    )
