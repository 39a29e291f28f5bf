"""An object holds a plain array that has taken traced values, and C code reaches for it."""

import bisect
import collections
import heapq
import itertools
import math
import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import functrans as ft

pytestmark = pytest.mark.filterwarnings("ignore:.*(without being compiled|loop):RuntimeWarning")


def filled(x, scale=1.0, dtype=float):
    out = np.zeros(3, dtype)
    out[0], out[1], out[2] = x * scale, x * x, 2.0
    return out


def ragged(*items):
    out = np.empty(len(items), object)
    for position, item in enumerate(items):
        out[position] = item
    return out


class Holder:
    def __init__(self, values):
        self.values = values

    def total(self):
        return self.values.sum()


class Sequence(Holder):
    def __len__(self):
        return len(self.values)

    def __getitem__(self, position):
        return self.values[position]


class Iterable(Holder):
    def __iter__(self):
        return iter(self.values)


class Convertible(Holder):
    def __array__(self, dtype=None, copy=None):
        return self.values


class Positives(Holder):
    def __len__(self):
        return int((self.values > 0).sum())


class Last(Holder):
    def __index__(self):
        return int((self.values > 0).sum()) - 1


class Event(Holder):
    def __lt__(self, other):
        return self.values[0] < other.values[0]

    def __eq__(self, other):
        return self.values[2] == other.values[2]

    def __hash__(self):
        return 1

    def __bool__(self):
        return bool(self.values[0] > 0)

    def __float__(self):
        return float(self.values[0])

    def __mul__(self, factor):
        return Event(self.values * factor)

    def sin(self):
        return np.sin(self.values[0])


def queued(push, x):
    queue = []
    for scale in (3, 1, 2):
        push(queue, Event(filled(x, scale)))
    return queue[0].values[0]


def extended(x):
    items = []
    items.extend(Iterable(filled(x)))
    return sum(items)


def written_afterwards(x):
    rows = ragged(np.zeros(3), np.zeros(3))
    rows[0][0], rows[1][1] = x, x * x
    return rows.sum().sum()


def two_events(x):
    return Event(filled(x)), Event(filled(x))


def first(holder):
    return holder.values[0]


def is_positive(holder):
    return bool(holder.values[0] > 0)


def holders(x):
    return [Holder(filled(x, scale)) for scale in (3, 1, -2, 2)]


def in_threads(x):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(first, holders(x)))


PROGRAMS = {
    "key of nsmallest": lambda x: first(heapq.nsmallest(2, holders(x), key=first)[0]),
    "key of bisect": lambda x: x * bisect.bisect(holders(x)[2:], 0, key=first),
    "takewhile": lambda x: sum(map(first, itertools.takewhile(is_positive, holders(x)))),
    "groupby": lambda x: x * len(list(itertools.groupby(holders(x), is_positive))),
    "threads": in_threads,
    "heap": lambda x: queued(heapq.heappush, x),
    "bisect": lambda x: queued(bisect.insort, x),
    "in a list": lambda x: x * (Event(filled(x)) in two_events(x)),
    "in a sequence": lambda x: x * (2.0 in Sequence(filled(x))),
    "set": lambda x: x * len({*two_events(x)}),
    "count": lambda x: x * two_events(x).count(Event(filled(x))),
    "counter": lambda x: x * max(collections.Counter(two_events(x)).values()),
    "equal tuples": lambda x: x * (two_events(x) == two_events(x)),
    "any": lambda x: x * any(two_events(x)),
    "len": lambda x: x * len(Positives(filled(x))),
    "truth by len": lambda x: x if Positives(filled(x)) else -x,
    "math of an object": lambda x: math.sin(Event(filled(x))),
    "fsum": lambda x: math.fsum(Sequence(filled(x))),
    "prod": lambda x: math.prod([filled(x), filled(x)]).sum(),
    "max": lambda x: max(Iterable(filled(x, 9))),
    "deque": lambda x: sum(collections.deque(Iterable(filled(x)))),
    "extend": extended,
    "fromiter": lambda x: np.fromiter(Iterable(filled(x)), float).sum(),
    "starmap": lambda x: sum(itertools.starmap(lambda a, b, c: a * b, [filled(x)])),
    "accumulate": lambda x: [*itertools.accumulate([filled(x), filled(x)])][1].sum(),
    "operand with __array__": lambda x: (np.ones(3) * Convertible(filled(x))).sum(),
    "ragged sum": lambda x: np.sum(ragged(filled(x), filled(x))).sum(),
    "ragged product": lambda x: (ragged(filled(x), filled(x)) * 2)[0].sum(),
    "ragged concatenate": lambda x: np.concatenate(ragged(filled(x), filled(x))).sum(),
    "ragged, written afterwards": written_afterwards,
    "operator of objects": lambda x: (ragged(Event(filled(x))) * 2)[0].values.sum(),
    "ufunc of objects": lambda x: np.sin(ragged(Event(filled(x))))[0],
}


def slope(f, x):
    return (f(x + 1e-6) - f(x - 1e-6)) / 2e-6


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_it_sees_the_true_values(f):
    points = np.array([0.7, 1.1])
    compiled = ft.jit(ft.value_and_grad(f))
    for x in points:
        assert ft.value_and_grad(f)(x) == pytest.approx((f(x), slope(f, x)))
        assert compiled(x) == pytest.approx((f(x), slope(f, x)))
    assert ft.vmap(f)(points) == pytest.approx([f(x) for x in points])


def through_memory(x, dtype=float):
    values = np.zeros(3, dtype)
    memory = memoryview(values)
    values[0] = x
    return x * memory[0]


def through_polynomial(x):
    polynomial = np.poly1d([1.0, 2.0])
    polynomial.coeffs[0] = x
    return polynomial(2.0)


def through_series(x):
    values = np.zeros(3)
    series = pd.Series(values, copy=False)
    values[0] = x
    return series.sum()


OUT_OF_REACH = {
    "memoryview": through_memory,
    "float32": lambda x: through_memory(x, np.float32),
    "poly1d": through_polynomial,
    "series": through_series,
    "method by name": lambda x: operator.methodcaller("total")(Holder(filled(x))),
    "sequence": lambda x: np.asarray(Sequence(filled(x))).sum(),
}


@pytest.mark.parametrize("f", OUT_OF_REACH.values(), ids=OUT_OF_REACH)
def test_what_cannot_see_them_has_no_derivative_and_runs_uncompiled(f):
    for derivative in (ft.grad(f), ft.jit(ft.grad(f)), ft.jacfwd(f)):
        with pytest.raises(ft.UntracedWriteError, match="test_hidden_overlays"):
            derivative(0.7)
    points = np.array([0.7, 1.1])
    assert list(map(ft.jit(f), points)) == pytest.approx([f(x) for x in points])
    assert ft.vmap(f)(points) == pytest.approx([f(x) for x in points])


def test_a_traced_index_from_a_special_method_runs_uncompiled():
    assert ft.jit(lambda x: x * (1, 2, 3)[Last(filled(x))])(0.5) == 1.5


def test_an_ordinary_nan_is_a_result_like_any_other():
    def f(x):
        return filled(x)[0] * np.nan

    assert np.isnan(ft.grad(f)(0.5)) and np.isnan(ft.jit(f)(0.5))


def test_the_methods_are_as_written_afterwards_even_after_an_error():
    def fails(x):
        queued(heapq.heappush, x)
        raise KeyError

    code = Event.__lt__.__code__
    with pytest.raises(KeyError):
        ft.grad(fails)(0.7)
    assert Event.__lt__.__code__ is code


def test_they_stay_routed_until_the_last_transform_ends():
    def interrupted(x):
        early = filled(x)
        other = threading.Thread(target=ft.grad(PROGRAMS["heap"]), args=(0.7,))
        other.start()
        other.join()
        return early[0] + queued(heapq.heappush, x)

    assert ft.grad(interrupted)(0.7) == pytest.approx(2)


def test_their_routing_causes_no_trace():
    f = ft.jit(lambda x: (Event(filled(x)) * 2).values[0])
    assert [f(1.0), f(2.0), ft.grad(lambda x: filled(x)[0] * f(3.0))(1.0)] == [2, 4, 6]
    assert f.trace_count == 1
