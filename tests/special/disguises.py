"""Writes smooth functions in kinked or special-cased ways, and truly kinked ones.

Each is a sum or a product of terms in ``u``, which is 0 at the point. The slopes are closed forms.
"""

import linecache
import random
from typing import NamedTuple

import numpy as np


class Term(NamedTuple):
    source: str
    value: float
    slope: float  # at a kink, the manual's convention
    sides: tuple[float, float] | None = None  # of a kink


SMOOTH = [
    Term("1.0 if u == 0 else np.expm1(u) / u", 1, 0.5),
    Term("np.expm1(u) / u if u != 0 else 1.0", 1, 0.5),
    Term("np.where(u == 0, 1.0, np.log1p(u) / u)", 1, -0.5),
    Term("1.0 if abs(u) < 1e-12 else u / -np.expm1(-u)", 1, 0.5),
    Term("1.0 if np.isclose(u, 0, atol=1e-13) else np.log1p(u) / u", 1, -0.5),
    Term("3 * u if u else 0.0", 0, 3),
    Term("u * (u != 0)", 0, 1),
    Term("max(u, 0) + np.log1p(np.exp(-abs(u)))", np.log(2), 0.5),
    Term("np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u)))", np.log(2), 0.5),
    Term("np.where(u > 0, u, 0) + np.where(u < 0, u, 0)", 0, 1),
    Term("max(u, 0) + min(u, 0)", 0, 1),
    Term("np.minimum(np.maximum(u, 0), u)", 0, 1),
    Term("np.sign(u) * np.abs(u)", 0, 1),
    Term("np.copysign(np.abs(u), u)", 0, 1),
    Term("np.sign(u) * np.tanh(np.abs(u))", 0, 1),
    Term("np.sign(u) * np.sqrt(u * u)", 0, 1),
    Term("np.cos(np.sqrt(u * u)) + 2 * u", 1, 2),
    Term("np.cbrt(u) ** 3", 0, 1),
    Term("1 / (1 + np.exp(-u)) if u > 0 else np.exp(-abs(u)) / (1 + np.exp(-abs(u)))", 0.5, 0.25),
    Term("newton_root(1 + u)", 1, 0.5),
    Term("series(u)", 1, 1),
    Term("np.sum(np.array([u, 1.0])[np.array([u, 1.0]) != 0])", 1, 1),
]
KINKED = [
    Term("abs(u)", 0, 0, (-1, 1)),
    Term("max(u, 0)", 0, 1, (0, 1)),
    Term("max(0, u)", 0, 0, (0, 1)),
    Term("np.maximum(u, 0)", 0, 0.5, (0, 1)),
    Term("np.clip(u, 0, 1)", 0, 0.5, (0, 1)),
    Term("u if u > 0 else 0.1 * u", 0, 0.1, (0.1, 1)),
    Term("np.where(u >= 0, np.sin(u), 3 * u)", 0, 1, (1, 3)),
    Term("np.linalg.norm([u, 2 * u])", 0, 0, (-(5**0.5), 5**0.5)),
    Term("np.exp(-abs(u))", 1, 0, (-1, 1)),
    Term("0.0 if u == 0 else abs(u)", 0, 0, (-1, 1)),
]
JUMPS = [Term("np.sign(u) + u", 0, 1), Term("2.0 + u if u > 0 else 3 * u", 0, 3)]
PLAIN = [Term("np.sin(u)", 0, 1), Term("np.exp(2 * u)", 1, 2), Term("1 + u * u", 1, 0)]


def newton_root(a):
    x = 1.0
    while abs(x * x - a) > 1e-14:
        x = (x + a / x) / 2
    return x


def series(u):
    total, term, n = 1.0, u, 1
    while abs(term) > 1e-18:
        total, n = total + term, n + 1
        term = term * u / n
    return total


class Case(NamedTuple):
    kind: str  # smooth, kinked, or mixed
    source: str
    function: object
    point: np.ndarray
    slope: np.ndarray
    low: np.ndarray  # the range of slopes at a kink
    high: np.ndarray


def case(seed):
    rng = random.Random(seed)
    kind, count = rng.choice(["smooth", "smooth", "kinked", "mixed"]), rng.randint(1, 3)
    unit = 2.0 ** rng.choice([0, 0, 0, -30, -10, 12, 40])  # so that the ties are exact
    start = rng.choice([0.0, 1.0, 3.0, -0.75] if unit == 1 else [1.0, 3.0, -0.75])
    pools = {"smooth": [SMOOTH], "kinked": [KINKED + JUMPS], "mixed": [SMOOTH, KINKED]}[kind]
    pools += rng.choices([PLAIN, *[SMOOTH] * (kind == "smooth")], k=rng.randint(0, 2))
    lines, value = ["def f(x):", "    y = 1.0"], 1.0
    slope, low, high = np.zeros((3, count))
    for term in map(rng.choice, rng.sample(pools, len(pools))):
        i, j, rate = rng.randrange(count), rng.randrange(count), rng.choice([1.0, -2.0, 0.5])
        other = repr(start * unit) if i == j else f"x[{j}]"
        lines += [f"    u = (x[{i}] - {other}) * {rate / unit!r}", f"    t = {term.source}"]
        inner = (np.eye(count)[i] - np.eye(count)[j] * (i != j)) * rate / unit
        a, b = np.sort(np.outer(term.sides or [term.slope] * 2, inner), axis=0)
        if rng.random() < 0.6:
            lines.append("    y = y + t")
            old, new, value = 1, 1, value + term.value
        else:
            lines.append("    y = y * (2 + t)")
            old, new, value = 2 + term.value, value, value * (2 + term.value)
        slope, low, high = (
            old * slope + new * term.slope * inner,
            old * low + new * a,
            old * high + new * b,
        )
    source, name = "\n".join([*lines, "    return y\n"]), f"<special case {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace := dict(globals()))
    return Case(kind, source, namespace["f"], np.full(count, start * unit), slope, low, high)
