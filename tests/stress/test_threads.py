"""Threads and tasks get the results that they would get one after another."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._array.cell import Cell
from functrans._core.dispatch import OPS, Level

THREADS = 8


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(work, count=THREADS):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count), timeout=120))


def meet_after(monkeypatch, owner, name):
    """Make two threads meet after a call, unless a lock keeps one out, and then one overtake."""
    original, barrier = getattr(owner, name), threading.Barrier(2)

    def waiting(*args, **kwargs):
        out = original(*args, **kwargs)
        try:
            if threading.current_thread() is not threading.main_thread() and barrier.wait(0.2):
                time.sleep(0.05)
        except threading.BrokenBarrierError:
            pass
        return out

    monkeypatch.setattr(owner, name, waiting)


def cubes(x):
    y = np.zeros(3)
    y[:] = x * x
    y[1:] *= x[1:]
    y[0] *= x[0]
    return y.sum()


def test_eight_threads_nest_capture_and_share_one_compiled_function():
    shared = ft.jit(cubes)

    def work(seed):
        for step in range(4):
            batch = rand(2 + step, 3, seed=seed)
            x = batch[0]
            close(ft.vmap(ft.grad(cubes))(batch), 3 * batch**2)
            close(ft.hessian(cubes)(x), onp.diag(6 * x))
            close(ft.make_fx(ft.grad(cubes))(x)(batch[1]), 3 * batch[1] ** 2)
            close(ft.vmap(ft.grad(shared))(batch), 3 * batch**2)
            for _ in range(20):
                close(shared(x), onp.sum(x**3))

    in_threads(work)


def test_overlapping_calls_of_machine_code_keep_their_own_scratch_memory():
    compiled = ft.jit(lambda a: np.tanh(a @ a) @ a)

    def work(seed):
        a = rand(60, 60, seed=seed) / 60
        for _ in range(30):
            close(compiled(a), onp.tanh(a @ a) @ a)

    in_threads(work)


def test_levels_get_distinct_numbers_and_the_clock_never_goes_back():
    def work(_):
        numbers = []
        for _ in range(2000):
            numbers.append(Level("test").number)
            assert Level.newest >= numbers[-1]
        return numbers

    assert len(set().union(*in_threads(work))) == 2000 * THREADS


def filled_by_workers(x):
    out = np.zeros((THREADS, 10))

    def work(row):
        for column in range(10):
            out[row, column] = x[row] * column
            out[row, column] += out[row, column] * x[row]

    in_threads(work)
    return out.sum()


@pytest.mark.parametrize(
    "stage", [lambda f: f, lambda f: ft.jit(f, backend="numpy")], ids=["eager", "jit"]
)
def test_workers_fill_disjoint_parts_of_one_array(stage):
    batch = rand(2, THREADS)
    close(stage(ft.grad(filled_by_workers))(batch[0]), 45 * (1 + 2 * batch[0]))
    close(stage(ft.vmap(filled_by_workers))(batch), 45 * (batch + batch**2).sum(1))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Cell, "__init__"), (OPS["copy"], "kernel")],
    ids=["first view", "first copy"],
)
def test_simultaneous_writes_both_land(monkeypatch, owner, name):
    def f(x):
        out, new = x * 0, x.sum()
        in_threads(lambda n: out.__setitem__(n, new), 2)
        return out

    meet_after(monkeypatch, owner, name)
    for part in ft.jvp(f, (onp.ones(4),), (onp.ones(4),)):
        close(part, onp.array([4.0, 4, 0, 0]))


def test_simultaneous_writes_through_batched_masks_both_land(monkeypatch):
    def f(x):
        masks = [x == 0, x == 1]
        in_threads(lambda n: x.__setitem__(masks[n], 7.0), 2)

    meet_after(monkeypatch, OPS["where"], "kernel")
    x = onp.array([[0.0, 1, 2]])
    ft.vmap(f)(x)
    close(x, onp.array([[7.0, 7, 2]]))


def test_simultaneous_ufuncs_with_where_both_land(monkeypatch):
    def f(x):
        in_threads(lambda n: np.add(x, 1, out=x, where=onp.arange(2) == n), 2)

    meet_after(monkeypatch, OPS["where"], "kernel")
    x = onp.zeros(2)
    ft.functionalize(f)(x)
    close(x, onp.ones(2))


def test_a_read_that_a_write_overtakes_is_not_cached_as_current(monkeypatch):
    original, has_read, has_written = Cell.read, threading.Event(), threading.Event()

    def slow_read(cell, region):
        value = original(cell, region)
        if threading.current_thread() is not threading.main_thread():
            has_read.set()
            has_written.wait(0.2)
        return value

    def f(x):
        row = x[0]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(np.sin, row)
            has_read.wait()
            x[0] = 7.0
            has_written.set()
        return row + 0

    monkeypatch.setattr(Cell, "read", slow_read)
    close(ft.functionalize(f)(onp.zeros((4, 2))), onp.full(2, 7.0))


def test_workers_write_through_arguments_that_overlap():
    def f(*rows):
        in_threads(lambda n: rows[n].__setitem__(n, n + 1.0))

    x = onp.zeros(THREADS)
    ft.functionalize(f)(*[x] * THREADS)
    close(x, onp.arange(THREADS) + 1.0)


def test_a_worker_may_nest_transforms_over_a_value_of_its_starter():
    def f(x):
        return sum(in_threads(lambda n: ft.grad(lambda y: x * y**3)(x * n)))

    assert ft.grad(f)(2.0) == 9 * 2.0**2 * sum(n * n for n in range(THREADS))


def test_a_workers_write_that_vmap_would_make_only_once_is_refused():
    def f(x):
        count = np.zeros(1)
        ft.vmap(lambda row: in_threads(lambda _: count.__iadd__(1), 1) and row)(x)
        return count.sum()

    with pytest.raises(ft.SharedWriteError, match="once per example"):
        ft.grad(f)(rand(3))


def test_a_layout_that_mattered_to_a_worker_is_guarded():
    def f(x):
        in_threads(lambda _: x.reshape(-1).__setitem__(0, 0.0), 1)

    compiled = ft.jit(f, backend="numpy")
    for order in "CF":
        ours, theirs = rand(2, 3).copy(order), rand(2, 3).copy(order)
        compiled(ours), f(theirs)
        close(ours, theirs)


def test_a_plain_array_that_a_worker_passes_to_jit_may_be_overwritten_afterwards():
    dot = ft.jit(lambda a, b: (a * b).sum(), backend="numpy")

    def f(x):
        weights = onp.full(3, 2.0)
        [out] = in_threads(lambda _: dot(x, weights), 1)
        weights[:] = 0
        return out

    close(ft.grad(f)(rand(3)), onp.full(3, 2.0))


def test_a_worker_that_outlives_its_transform_is_refused():
    kept = []
    ft.grad(lambda x: in_threads(lambda _: kept.append(x), 1) and x)(1.0)
    with pytest.raises(ft.EscapedValueError):
        in_threads(lambda _: kept[0] * 2, 1)


def test_asyncio_tasks_interleave_pullbacks_and_threads():
    async def task(x):
        _, pullback = ft.vjp(cubes, x)
        await asyncio.sleep(0)
        hessian = await asyncio.to_thread(ft.hessian(cubes), x)
        close(pullback(1.0)[0], 3 * x**2)
        close(hessian, onp.diag(6 * x))

    async def main():
        await asyncio.gather(*(task(rand(3, seed=seed)) for seed in range(THREADS)))

    asyncio.run(main())


def test_tasks_inside_a_transform_are_traced():
    async def main(x):
        async def term(n):
            await asyncio.sleep(0)
            return x**n

        return sum(await asyncio.gather(*map(term, (1, 2, 3))))

    assert ft.grad(lambda x: asyncio.run(main(x)))(2.0) == 1 + 4 + 12


def test_a_task_that_outlives_the_transform_that_started_it_is_outside_it():
    async def later():
        return np.zeros(2), ft.grad(cubes)(onp.ones(3))

    async def main():
        tasks = []
        ft.grad(lambda x: tasks.append(asyncio.create_task(later())) or x)(1.0)
        return await tasks[0]

    zeros, gradient = asyncio.run(main())
    assert type(zeros) is type(gradient) is onp.ndarray
    close(gradient, onp.full(3, 3.0))
