"""The README's example, beside its rewrites for Numba and JAX, and with a warm cache on disk.

The peers cannot call `brentq`, so they are given its result.
"""

import multiprocessing
import os
import tempfile
import time
import timeit

import numpy as np
from scipy.optimize import brentq

import functrans as ft

DAYS = 1_000_000
P = np.array([0.05, 0.1, 0.4])


def unfished(growth):
    return brentq(lambda n: growth * (1 - n) - 0.01 * n / (0.1 + n), 0.1, 1)


def catch_from(p, stock):
    growth, effort, reserve = p
    total = 0.0
    for day in range(DAYS):
        stock += growth * stock * (1 - stock) * (1 + np.sin(day / 58))
        if stock > reserve:
            taken = effort * (stock - reserve)
            stock -= taken
            total += taken
    return total / DAYS


def catch(p):
    return catch_from(p, unfished(p[0]))


def with_numba():
    import numba

    compiled = numba.njit(catch_from)
    return lambda p: compiled(p, unfished(p[0]))


def with_jax(differentiated):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def scanned(p, stock):
        growth, effort, reserve = p

        def step(carry, day):
            stock, total = carry
            stock += growth * stock * (1 - stock) * (1 + jnp.sin(day / 58))
            taken = jnp.where(stock > reserve, effort * (stock - reserve), 0)
            return (stock - taken, total + taken), None

        return jax.lax.scan(step, (stock, 0.0), jnp.arange(float(DAYS)))[0][1] / DAYS

    compiled = jax.jit(jax.value_and_grad(scanned) if differentiated else scanned)
    return lambda p: jax.block_until_ready(compiled(p, unfished(p[0])))


WAYS = {
    "Python, value": lambda: catch,
    "Numba, value": with_numba,
    "JAX, value": lambda: with_jax(False),
    "functrans, value": lambda: ft.jit(catch),
    "JAX, value and gradient": lambda: with_jax(True),
    "functrans, value and gradient": lambda: ft.jit(ft.value_and_grad(catch)),
}


def figures(way):
    f, start = WAYS[way](), time.perf_counter()
    result, first = f(P), time.perf_counter() - start
    numbers = np.hstack(result if isinstance(result, tuple) else [result])
    return first, min(timeit.repeat(lambda: f(P), number=1, repeat=7)), numbers


def in_new_process(way):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(figures, (way,))


def main():
    expected = np.array([catch(P)])
    for way in WAYS:
        with tempfile.TemporaryDirectory() as os.environ["FUNCTRANS_CACHE"]:
            first, later, numbers = in_new_process(way)
            warm = f", or {in_new_process(way)[0]:.2f} s if warm" if "functrans" in way else ""
        # JAX's gradient lacks the slope of the root, which a million days all but forget.
        np.testing.assert_allclose(numbers[: len(expected)], expected, 1e-4)
        expected = numbers
        print(f"{way:30} {later * 1e3:7.1f} ms; first call {first:.2f} s{warm}")


if __name__ == "__main__":
    main()
