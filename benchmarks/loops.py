"""Compiled loops beside Numba, and how their gradients grow with the number of steps.

    python benchmarks/loops.py            the programs of loop_programs.py, on the same source
    python benchmarks/loops.py rolled     four of them, written with `fori_loop` and `while_loop`
    python benchmarks/loops.py growth     ten times the steps, and a long stencil within a budget
    python benchmarks/loops.py fields     the programs of field_programs.py, beside Python itself

Each figure comes from a process of its own, so that first calls and peaks of memory are its own.
"""

import inspect
import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import time
import timeit
from typing import NamedTuple

import field_programs
import loop_programs
import numpy as np

import functrans as ft


def ldl_log_determinant(a):
    a, d = a.copy(), np.zeros(len(a))

    def column(j, _):
        def row(i, _):
            a[i, j] = (a[i, j] - np.sum(a[i, :j] * a[j, :j] * d[:j])) / d[j]

        d[j] = a[j, j] - np.sum(a[j, :j] ** 2 * d[:j])
        ft.fori_loop(j + 1, len(a), row, None)

    ft.fori_loop(0, len(a), column, None)
    return np.sum(np.log(d))


def volterra_equation(kernel):
    def step(k, y):
        y[k] = 1 - np.sum(kernel[k:0:-1] * y[:k]) / len(kernel)
        return y

    return np.sum(ft.fori_loop(1, len(kernel), step, np.ones(len(kernel))) ** 2)


def time_warp(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0

    def row(i, _):
        def cell(j, _):
            least = min(cost[i, j], cost[i + 1, j], cost[i, j + 1])
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + least

        ft.fori_loop(0, len(y), cell, None)

    ft.fori_loop(0, len(x), row, None)
    return cost[-1, -1]


def relax_until_converged(source):
    u = np.zeros_like(source)

    def row(i, change):
        def cell(j, change):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            step = (around + source[i, j]) / 4 - u[i, j]
            u[i, j] += 1.8 * step
            return max(change, abs(step))

        return ft.fori_loop(1, u.shape[1] - 1, cell, change)

    ft.while_loop(lambda c: c >= 1e-9, lambda _: ft.fori_loop(1, len(u) - 1, row, 0.0), 1.0)
    return np.sum(u * u)


def recurrence(x):
    def step(i, u):
        u[i] = 0.9 * u[i - 1] + np.sin(u[i])
        return u

    return ft.fori_loop(1, len(x), step, x).sum()


def stencil(u, steps):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1]) - 0.001 * u[1:-1, 1:-1] ** 3
        return u

    return np.sum(ft.fori_loop(0, steps, step, u) ** 2)


class Figures(NamedTuple):
    first: float  # seconds
    later: float
    megabytes: float
    total: float  # of the result, to check it by


def with_numba(f, batched):
    import numba

    for name, helper in inspect.getmembers(loop_programs, inspect.isfunction):
        setattr(loop_programs, name, numba.njit(helper))
    f = getattr(loop_programs, f"{f.__name__}_for_numba", getattr(loop_programs, f.__name__))

    @numba.njit(parallel=True)
    def each(batch):
        results = np.empty(len(batch))
        for i in numba.prange(len(batch)):
            results[i] = f(batch[i])
        return results

    return each if batched else f


def _measure(way, f, args, options):
    batched = f.__name__ in loop_programs.BATCHED
    if way == "numba":
        f = with_numba(f, batched)
    elif way != "python":
        f = ft.grad(f) if way == "gradient" else f
        f = ft.jit(ft.vmap(f) if batched else f, **options)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    total, first = np.sum(f(*args)), time.perf_counter() - start
    repeats = 0 if way == "python" else 1 if first > 5 else 7
    later = min(timeit.repeat(lambda: f(*args), number=1, repeat=repeats), default=first)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Figures(first, later, (peak - before) / 1024, total)


def measure(way, f, *args, **options):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_measure, (way, f, args, options))


def beside_numba(functions):
    """Numba has no derivatives, so a gradient is set beside its value."""
    ratios = []
    for f in functions:
        args = loop_programs.inputs(f.__name__)
        peer, value, gradient = (measure(way, f, *args) for way in ("numba", "value", "gradient"))
        np.testing.assert_allclose(value.total, peer.total, 1e-7)
        ratios.append([value.later / peer.later, gradient.later / peer.later])
        print(
            f"{f.__name__:22} Numba {peer.later * 1e3:6.1f} ms; value {ratios[-1][0]:.2f}x, "
            f"gradient {ratios[-1][1]:.2f}x; first calls {value.first:.1f} s and "
            f"{gradient.first:.1f} s, Numba's {peer.first:.1f} s; {gradient.megabytes:.0f} MB"
        )
    values, gradients = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"geometric means: value {values:.2f}x, gradient {gradients:.2f}x")


def plain():
    for names in itertools.chain(*loop_programs.GROUPS.values()), loop_programs.BATCHED:
        beside_numba(getattr(loop_programs, name) for name in names)


def rolled():
    beside_numba([ldl_log_determinant, volterra_equation, time_warp, relax_until_converged])


def growth():
    for f, cases in (
        (recurrence, [[np.ones(n)] for n in (10**6, 10**7)]),
        (stencil, [[np.ones((100, 100)), n] for n in (1000, 10_000)]),
    ):
        short, long = (measure("gradient", f, *args) for args in cases)
        print(
            f"{f.__name__}, ten times the steps: gradient {long.later / short.later:.1f}x, memory "
            f"{long.megabytes / short.megabytes:.1f}x, compilation "
            f"{short.first - short.later:.2f} s and {long.first - long.later:.2f} s"
        )
    found = measure("gradient", stencil, np.ones((500, 500)), 10_000, memory_budget=9 * 10**8)
    print(f"10,000 steps on 500 by 500: {found.later:.1f} s, {found.megabytes:.0f} MB")


def fields():
    for f in field_programs.PROGRAMS:
        args = field_programs.arguments(f.__name__)
        plain, value, gradient = (measure(x, f, *args) for x in ("python", "value", "gradient"))
        np.testing.assert_allclose(value.total, plain.total, 1e-7)
        print(
            f"{f.__name__:22} {plain.later / value.later:5.0f}x as fast as Python; gradient "
            f"{gradient.later / value.later:.1f}x the value; first call {gradient.first:.1f} s"
        )


if __name__ == "__main__":
    os.environ["FUNCTRANS_CACHE"] = "0"
    measure("python", abs, 0)  # which starts the server of processes while this one is still small
    {f.__name__: f for f in (plain, rolled, growth, fields)}[[*sys.argv, "plain"][1]]()
