"""Each program runs once with our control flow, and once with the Python that it stands for."""

import re
import tracemalloc
from types import SimpleNamespace

import numpy as onp
import pytest
from oracles import FD_TOL, central, close, loop, rand

import functrans as ft
import functrans.numpy as np


def _while(holds, step, value):
    while holds(value):
        value = step(value)
    return value


def _fori(lower, upper, step, value):
    for i in range(lower, upper):
        value = step(i, value)
    return value


def _scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, onp.array(ys)


PYTHON = SimpleNamespace(
    cond=lambda holds, if_true, if_false, *xs: (if_true if holds else if_false)(*xs),
    while_loop=_while,
    fori_loop=_fori,
    scan=_scan,
    checkpoint=lambda f: f,
)


def untaken_branch_would_fail(lib, x):
    matrix = np.eye(2) * np.maximum(x[0] - 1, 0) * x[1]
    return (
        lib.cond(x[0] > 1, lambda: np.linalg.inv(matrix).sum() * np.sqrt(x[0] - 1), lambda: 0)
        + x[2]
    )


def sweeps_in_place(lib, x):
    def relax(i, u):
        u[i] = 0.5 * (u[i - 1] + u[i + 1]) * x[i % 3] + np.sin(u[i])
        return u

    return np.sum(lib.fori_loop(1, 49, relax, np.linspace(0, 1, 50) * x[0]) ** 2)


def swaps_and_nests(lib, x):
    def step(state, weight):
        a, b = state["pair"]
        inner = lib.fori_loop(0, 2, lambda i, v: v * weight + i, b[0])
        total = lib.cond(inner > 2, lambda t: t + inner, lambda t: t * x[1], state["total"])
        return {"pair": (b[::-1], a), "total": total}, a @ b

    start = {"pair": (np.tile(x, 20), np.cos(np.arange(60.0))), "total": 0}
    state, products = lib.scan(step, start, x)
    return state["total"] + state["pair"][0][1] + products @ x


def recomputes_with_what_it_captured(lib, x):
    weights = x * 2

    def layer(v, power):
        return np.tanh(v * weights) ** power

    out = lib.checkpoint(layer)(lib.checkpoint(layer)(x, 2), power=1)
    weights[:] = 0
    return out.sum()


def kernels_inside_a_loop(lib, x):
    spectrum, sizes = lib.scan(lambda z, v: (np.fft.fft(z) * v, abs(z[1])), x + 1j, np.sort(x))
    return np.sum(abs(spectrum)) + sizes[-1]


def stops_per_example(lib, x):
    def step(state):
        return state[0] + 1, state[1] * x[state[0]] + x[0]  # one more step would be out of bounds

    count = (x[0] > 1) + 2
    series = lib.while_loop(lambda state: state[0] < count, step, (0, 1.0))[1]
    return series + lib.fori_loop(1, count, lambda i, v: v * x[i], x[0])


REVERSIBLE = [
    untaken_branch_would_fail,
    sweeps_in_place,
    swaps_and_nests,
    recomputes_with_what_it_captured,
    kernels_inside_a_loop,
]
BATCH = onp.array([[0.7, 1.2, 0.9], [1.4, 0.8, 1.1], [1.3, 1.35, 0.6]])
STAGES = {"eager": lambda f: f, "jit": ft.jit, "graph": lambda f: lambda x: ft.make_fx(f)(2 - x)(x)}
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)


def both(program):
    return (lambda x: program(ft, x)), (lambda x: program(PYTHON, x))


@each_stage
@pytest.mark.parametrize("program", [*REVERSIBLE, stops_per_example])
def test_values_batches_and_forward_mode(program, stage):
    f, reference = both(program)
    with ft.debug_mode():
        close([stage(f)(x) for x in BATCH], loop(reference, BATCH))
        close(stage(ft.vmap(f))(BATCH), loop(reference, BATCH))
        got = stage(ft.vmap(ft.jacfwd(f)))(BATCH)
    close(got, [central(reference, x, 1e-5) for x in BATCH], FD_TOL)


@each_stage
@pytest.mark.parametrize("program", REVERSIBLE)
def test_reverse_mode_inside_and_outside_vmap(program, stage):
    f, reference = both(program)
    want = [central(reference, x, 1e-5) for x in BATCH]
    close(stage(ft.vmap(ft.grad(f)))(BATCH), want, FD_TOL)
    close(ft.grad(lambda xs: stage(ft.vmap(f))(xs).sum())(BATCH), want, FD_TOL)


@pytest.mark.parametrize("program", [*REVERSIBLE[2:], stops_per_example])
def test_second_derivatives(program):
    assert ft.gradgradcheck(both(program)[0], (BATCH[1],), fast=True)


def test_reverse_mode_through_a_while_loop():
    f, reference = both(stops_per_example)
    close(ft.vmap(ft.grad(f))(BATCH), [central(reference, x) for x in BATCH], FD_TOL)
    close(ft.jit(ft.grad(f))(BATCH[0]), central(reference, BATCH[0]), FD_TOL)


def test_a_long_scan_is_the_same_code_as_a_short_one_and_writes_in_place():
    def decay(length):
        return ft.jit(lambda r: ft.scan(lambda c, _: (c * r, c), 1.0, length=length)[1])

    def code(length):
        report = ft.jit(ft.grad(lambda r: decay(length)(r).sum())).explain(0.5)
        return re.sub(r"(scratch memory|constants|threads): \d+", "", report)

    assert code(100_000) == code(100)
    assert "NumPy kernels: 0" in code(100)
    with ft.debug_mode(False):  # a copy per step would move 10**12 elements
        close(decay(1_000_000)(0.99999)[::1000], 0.99999 ** onp.arange(0, 1_000_000, 1000))


@each_stage
def test_no_steps_and_python_numbers_in_a_float32_carry(stage):
    x = rand(3).astype("f4")
    total, ys = stage(lambda x: ft.scan(lambda c, v: (c + v, x), 0, x[:0]))(x)
    assert (total, total.dtype, ys.shape) == (0, x.dtype, (0, 3))
    total = stage(lambda x: ft.fori_loop(0, 3, lambda i, c: c + x[i], 0.0))(x)
    assert (total, total.dtype) == (x[0] + x[1] + x[2], x.dtype)


def test_bodies_leave_the_callers_arrays_alone():
    start = rand(3)
    ft.fori_loop(0, 2, lambda i, u: u.__imul__(2), start)
    ft.while_loop(lambda u: u[0] < 9, lambda u: u.__imul__(2), start)
    ft.cond(True, lambda u: u.__imul__(2), lambda u: u, start)
    close(start, rand(3))


def test_checkpoint_keeps_only_its_arguments():
    def block(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def peak(layer):
        tracemalloc.start()
        with ft.debug_mode(False):
            ft.grad(lambda x: ft.tree.leaves([x := layer(x) for _ in range(10)])[-1].sum())(
                rand(20_000)
            )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(ft.checkpoint(block)) < peak(block) / 3


def test_a_graph_prints_its_bodies():
    text = str(ft.make_fx(lambda x: ft.scan(lambda c, v: (c * v, None), 1.0, x)[0])(rand(3)))
    assert re.search(
        r"def body\(.*\):\n        v0 = x0 \* x1.*\n        return v0\n    v0 = scan\(body", text
    )


@pytest.mark.parametrize(
    "body",
    [
        lambda x, log, c: c if c[0] > 1 else 2 * c,
        lambda x, log, c: x.__iadd__(c) * 1,
        lambda x, log, c: c + log.__iadd__(1),
        lambda x, log, c: c + onp.random.rand(),
    ],
    ids=["branches", "writes to an argument", "writes to a captured array", "draws"],
)
def test_a_body_does_what_python_would(body):
    def run(lib, transform):
        x, log = rand(3), onp.zeros(1)
        f = transform(lambda x: lib.fori_loop(0, 3, lambda i, c: body(x, log, c), x * 1))
        onp.random.seed(0)
        return onp.concatenate([f(x), f(x), x, log, [onp.random.rand()]])

    close(run(ft, ft.jit), run(PYTHON, lambda f: f))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: ft.cond(x > 0, np.sin, np.cos, x), ft.ArgumentError),
        (lambda x: ft.cond(x[0] > 0, np.sin, np.sum, x), ft.OutputError),
        (lambda x: ft.scan(lambda c, v: (x, v), x[0], x), ft.OutputError),
        (lambda x: ft.scan(lambda c, v: c, x[0], x), ft.OutputError),
        (lambda x: ft.scan(lambda c, v: (c, v), 0, x, length=2), ft.ArgumentError),
        (lambda x: ft.fori_loop(0, 2.5, lambda i, c: c, x), ft.ArgumentError),
        (lambda x: ft.checkpoint(lambda v: v.__imul__(2))(x), ft.SharedWriteError),
    ],
)
def test_mistakes_are_refused(f, error):
    with pytest.raises(error):
        ft.jit(f)(rand(3))


def test_a_body_may_use_an_outer_integer_as_a_size_or_as_a_value():
    def f(x, n):
        return ft.fori_loop(0, 2, lambda i, c: c + sum(x[k] for k in range(n)) * n, 0.0)

    compiled = ft.jit(f)
    for n in (2, 3):
        close(compiled(rand(3), n), 2 * n * rand(3)[:n].sum())


@pytest.mark.parametrize("backend", ["numpy", "native", "xla"])
def test_an_index_that_a_branch_closes_over_is_used_only_if_the_branch_is_taken(backend):
    if backend == "xla":
        pytest.importorskip("jax")

    def item_or_zero(x, i):
        return ft.cond(i < len(x), lambda: x[i], lambda: 0.0)

    def neighbours(x):
        return ft.fori_loop(0, 3, lambda i, s: s + x[i] * item_or_zero(x, i + 1), 0.0, unroll=2)

    x, indices = np.array([2.0, 3.0, 5.0]), np.array([1, 9])
    batched, compiled = ft.vmap(item_or_zero, (None, 0)), ft.jit(item_or_zero, backend=backend)
    assert [compiled(x, i) for i in indices] == [3, 0]
    assert batched(x, indices).tolist() == [3, 0]
    assert ft.jit(batched, backend=backend)(x, indices).tolist() == [3, 0]
    assert ft.jit(ft.grad(neighbours), backend=backend)(x).tolist() == [3, 7, 3]


def test_a_body_can_use_an_integer_that_it_closes_over_as_a_size():
    @ft.jit
    def f(x, n):
        def step(i, total):
            return total + ft.cond(i > 0, lambda: x[: n + 1].sum(), lambda: np.ones(n).sum())

        return ft.fori_loop(0, 3, step, 0.0)

    x = np.array([2.0, 3.0, 5.0])
    assert [f(x, n) for n in (1, 2, 1, 0)] == [11, 22, 11, 4]


def test_a_log_outlasts_the_steps_of_a_loop_that_is_too_large_for_one_nest():
    def f(lib, x):
        def step(i, u):
            return np.tanh(np.cumsum(u)[::-1] * u[np.argmax(u) // 2] / 300) + np.sort(u) * x[i % 3]

        return lib.fori_loop(0, 9, step, np.sin(np.arange(600.0)) * x[0]).sum()

    x = BATCH[0] / 2
    close(ft.jit(ft.grad(lambda x: f(ft, x)))(x), ft.grad(lambda x: f(PYTHON, x))(x))
