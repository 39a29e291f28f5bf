"""What routing and guards cost, as ratios to the same work without them."""

import dataclasses
import functools
import math
import statistics
import timeit

import numpy as np

import functrans as ft

STEPS = 20_000


def integers(given):
    total = 0
    for i in range(STEPS):
        total += i * i % 7
        if total > 1000:
            total -= 999
    return total


def floats(given):
    total = 0.0
    for i in range(STEPS):
        total += math.sqrt(i) * abs(math.sin(total))
    return total


def lists(given):
    a, b, out = list(range(100)), [0.5] * 100, []
    for i in range(STEPS):
        b[i % 100] = a[i % 100] * b[i % 50] + 1.0
        out.append(i)
    return len(out)


def dicts(given):
    counts = {}
    for i in range(STEPS):
        key = f"k{i % 50}"
        counts[key] = counts.get(key, 0) + 1
    return len(counts)


def fibonacci(n, given):
    return n if n < 2 else fibonacci(n - 1, given) + fibonacci(n - 2, given)


def calls(given):
    return fibonacci(20, given)


@dataclasses.dataclass
class Particle:
    x: float
    v: float

    def move(self, dt):
        self.x += self.v * dt


def objects(given):
    particles = [Particle(0.0, float(k)) for k in range(100)]
    for _ in range(STEPS // 100):
        for particle in particles:
            particle.move(0.1)
    return particles[1].x


def elements(given):
    grid = np.ones((100, 100))
    for i in range(1, 100):
        for j in range(1, 100):
            grid[i, j] = 0.5 * (grid[i - 1, j] + grid[i, j - 1])
    return grid[-1, -1]


def small_arrays(given):
    u = np.linspace(0, 1, 50)
    for _ in range(STEPS // 20):
        new = np.zeros(50)
        new[1:-1] = 0.5 * (u[2:] + u[:-2]) + np.sin(u[1:-1]).mean()
        u = new / np.max(new)
    return u[1]


def ratio(ours, base, number=1):
    """The median of five alternating runs."""
    ours(), base()
    pairs = [
        [min(timeit.repeat(f, number=number, repeat=3)) for f in (ours, base)] for _ in range(5)
    ]
    return statistics.median(a / b for a, b in pairs)


def reading(table):
    return lambda x: x * table[1]


def main():
    print("Code that meets no traced value, under grad / run plainly: closed, and given an object")
    for work in (integers, floats, lists, dicts, calls, objects, elements, small_arrays):
        slope = ft.grad(lambda x, given, work=work: x * work(given))
        plain = functools.partial(work, None)
        ratios = [ratio(functools.partial(slope, 1.0, given), plain) for given in (None, object())]
        print(f"  {work.__name__:14} {ratios[0]:5.1f} {ratios[1]:5.1f}")
    print("An unchanged compiled call that captures much / that captures little")
    cases = {
        "30,000 values": [{k: float(k) for k in range(n)} for n in (30_000, 3)],
        "188 MB": [np.ones(n) for n in (23_500_000, 3)],
    }
    for name, tables in cases.items():
        much, little = (functools.partial(ft.jit(reading(table)), 1.0) for table in tables)
        print(f"  {name:14} {ratio(much, little, 1000):5.1f}")


if __name__ == "__main__":
    main()
