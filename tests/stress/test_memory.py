"""Memory stays flat, is freed by reference counting alone, and the jit cache is bounded."""

import gc
import sys
import tracemalloc
import warnings

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile import executable
from functrans._compile.native import machine
from functrans._compile.retracing import MAX_RETRACES


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def energy(x):
    x[0] = 0.5
    return np.sum(np.sin(x) * x)


CALLS = {
    "grad": ft.grad(energy),
    "grad of grad": ft.grad(lambda x: ft.grad(energy)(x).sum()),
    "vjp": lambda x: ft.vjp(energy, x)[1](1.0),
    "jvp": lambda x: ft.jvp(energy, (x,), (x,)),
    "vmap": ft.vmap(ft.grad(energy)),
    "jacrev": ft.jacrev(energy),
    "make_fx": ft.make_fx(ft.grad(energy)),
    "jit": ft.jit(lambda x: np.sin(x) * x),
    "jit with writes": ft.jit(energy),
    "grad of jit": ft.grad(ft.jit(energy)),
    "functionalize": ft.functionalize(energy),
}


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("name", CALLS)
def test_tapes_and_copies_are_freed_without_the_cycle_collector(name):
    x = rand(2, 50_000)
    CALLS[name](x.copy())
    tracemalloc.start()
    try:
        CALLS[name](x + 1)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < x.nbytes / 4 < peak


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("function", [ft.grad(np.sum), ft.jit(np.sin)], ids=["grad", "jit"])
def test_ten_thousand_calls_keep_nothing(function):
    x = rand(3)

    def blocks_after(calls):
        for _ in range(calls):
            function(x)
        return sys.getallocatedblocks()

    settled = blocks_after(2500)  # by when Python's own free lists are full
    assert blocks_after(10_000) - settled < 1000


@pytest.mark.usefixtures("no_collector")
@pytest.mark.filterwarnings("ignore:.*traced again")
def test_the_cache_is_bounded_and_frees_machine_code(monkeypatch):
    monkeypatch.setattr(sys.modules["functrans._compile.jit"], "MAX_SIGNATURES", 4)
    compiled, x, engines = ft.jit(lambda x, scale: x * scale, static_argnums=1), rand(2), []
    for scale in range(1001, 1021):  # whole numbers are written into the code
        close(compiled(x, scale), x * scale)
        engines.append([*machine._engines.values()][-1][0])
    assert [engine.closed for engine in engines] == [True] * 16 + [False] * 4


def test_batched_forms_of_a_compiled_function_are_bounded():
    def count():
        gc.collect()
        return sum(type(x) is executable.Executable for x in gc.get_objects())

    mapped, before = ft.vmap(ft.jit(np.sin, backend="numpy")), count()
    for size in range(1, 3 * executable.MAX_DERIVED):
        close(mapped(rand(size)), onp.sin(rand(size)))
    assert count() - before == executable.MAX_DERIVED + 1


class Settings:
    rate = 0.0


def change_rate(n):
    Settings.rate = float(n)
    return 1.0, None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda n: (1.0, None, {"w": onp.ones((1,) * n)}), "the shape of args[2]['w']"),
        (lambda n: (onp.ones(2, "bhilBHILefdFD"[n]), None), "the type of args[0]"),
        (lambda n: (1.0, n), "the static argument 1"),
        (lambda n: (1.0, None, str(n)), "the static value args[2]"),
        (lambda n: (1.0, None, [1.0] * n), "the pytree structure"),
        (change_rate, "the captured value Settings.rate"),
    ],
)
def test_a_function_that_keeps_retracing_warns_once_and_names_the_cause(arguments, cause):
    compiled = ft.jit(lambda x, *_: x * Settings.rate, static_argnums=1, backend="numpy")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in range(MAX_RETRACES + 4):
            args = arguments(n)
            for _ in range(2):
                close(compiled(*args), args[0] * Settings.rate)
            assert len(caught) == (n >= MAX_RETRACES)
    assert cause in str(caught[0].message)
    assert (caught[0].category, caught[0].filename) == (RuntimeWarning, __file__)
