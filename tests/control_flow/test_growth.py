"""No NumPy function makes a graph that grows with its data, and no loop a log that it need not."""

import re

import numpy as np
import pytest
from acceptance.checks import close, run_script

import functrans as ft

RNG = np.random.default_rng(0)
X, PLACES = RNG.uniform(0.5, 1, 600), RNG.integers(0, 20, 600)
STARTS = np.r_[np.arange(0, 600, 7), 3, 3, 599]


def scattered(ufunc):
    def f(x, places):
        ufunc.at(out := np.full(20, 0.7), places, x)
        return out

    return f


FUNCTIONS = {
    "maximum.at": scattered(np.maximum),
    "multiply.at with known places": lambda x, _: scattered(np.multiply)(x, PLACES),
    "logaddexp.reduce": lambda x, _: np.logaddexp.reduce(x),
    "subtract.reduce": lambda x, _: np.subtract.reduce(x.reshape(2, -1), 1, initial=2.0),
    "maximum.accumulate": lambda x, _: np.maximum.accumulate(x),
    "hypot.accumulate": lambda x, _: np.hypot.accumulate(x.reshape(3, -1), 1),
    "add.reduceat": lambda x, _: np.add.reduceat(x, STARTS),
    "minimum.reduceat": lambda x, _: np.minimum.reduceat(np.stack([x, -x]), STARTS, 1),
    "polyval": lambda x, _: np.polyval(x, x[:3]),
    "vander": lambda x, _: np.vander(x[:3], 300),
    "stack": lambda x, _: np.stack(x.reshape(100, 2, 3), -1),
    "concatenate": lambda x, _: np.concatenate(x.reshape(100, 2, 3), 1),
    "vstack": lambda x, _: np.vstack(x) * np.vstack(x.reshape(100, 2, 3))[0],
    "hstack": lambda x, _: np.hstack(x.reshape(300, 2)) * np.hstack(x.reshape(-1, 1, 2)),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_of_long_arrays_is_a_few_ops(f):
    def loss(x):
        return np.sum(np.sin(f(x, PLACES)))

    with ft.debug_mode():
        close(ft.make_fx(f, max_nodes=40)(X, PLACES)(X, PLACES), f(X, PLACES), 1e-12)
    close(ft.jit(f, max_nodes=40)(X, PLACES), f(X, PLACES), 1e-12)
    direction = np.cos(np.arange(600))
    slope = (loss(X + 1e-7 * direction) - loss(X - 1e-7 * direction)) / 2e-7
    for gradient in ft.grad(loss), ft.jit(ft.grad(loss), max_nodes=100):
        close(gradient(X) @ direction, slope, 1e-5)


def scratch_bytes(f, x, **options):
    return int(re.search(r"scratch memory: (\d+)", ft.jit(f, **options).explain(x))[1])


def relax(i, u):
    u[i] = 0.9 * u[i - 1] + np.sin(u[i])
    return u


NESTED = {
    "cond": lambda i, u: ft.cond(u[i] > 0, lambda u: relax(i, u), lambda u: u, u),
    "loop": lambda i, u: ft.fori_loop(0, 2, lambda j, u: relax(i, u), u),
}


@pytest.mark.parametrize("body", NESTED.values(), ids=NESTED)
def test_a_carry_is_not_copied_for_inner_control_flow(body):
    x = np.ones(10_000)
    assert scratch_bytes(lambda x: ft.fori_loop(1, len(x), body, x), x) < x.nbytes / 2


def test_the_gradient_of_reading_one_element_adds_to_one_array():
    def f(x):
        return ft.fori_loop(0, len(x), lambda i, total: 0.9 * total + np.sin(x[i]), 0.0)

    x = np.ones(10_000)
    assert scratch_bytes(ft.grad(f), x) < x.nbytes / 2


def test_the_gradient_of_writing_one_element_logs_only_that():
    x = np.ones(5000)
    assert (
        scratch_bytes(ft.grad(lambda x: ft.fori_loop(1, len(x), relax, x).sum()), x) < 5 * x.nbytes
    )


def diffuse(u):
    for _ in range(1000):
        u = u + 0.1 * np.sin(np.roll(u, 1) - u)
    return u @ u


@pytest.mark.parametrize("budget", [2**20, 2**17])
def test_above_its_budget_a_gradient_recomputes(budget):
    assert scratch_bytes(ft.grad(diffuse), X) > 1000 * X.nbytes
    assert scratch_bytes(ft.grad(diffuse), X, memory_budget=budget) < 1.5 * budget
    for gradient in (
        ft.jit(ft.grad(diffuse), memory_budget=budget),
        ft.grad(ft.jit(diffuse, memory_budget=budget)),
    ):
        close(gradient(X), ft.grad(diffuse)(X), 1e-10)


def test_a_budget_is_a_positive_number_of_bytes():
    with pytest.raises(ft.ArgumentError, match="in bytes"):
        ft.jit(diffuse, memory_budget="1 GB")


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 100_000], ids=["one nest", "large kernels"])
def test_ctrl_c_stops_a_compiled_loop_and_leaves_its_arguments_alone(size):
    source = f"""
        import signal, threading
        import numpy as np
        import functrans as ft

        def forever(x):
            ft.fori_loop(0, 10**12, lambda i, _: np.copyto(x, np.sin(x) + 0.1), None)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        compiled, x = ft.jit(forever), np.ones({size})
        compiled.explain(x)
        try:
            threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
            compiled(x)
        except KeyboardInterrupt:
            print("stopped", x.min(), x.max())
    """
    assert run_script(source) == "stopped 1.0 1.0\n"
