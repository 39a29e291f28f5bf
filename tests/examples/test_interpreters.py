"""The two example interpreters compose with the transforms, on code with views and writes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import FD_TOL, central, close, rand

import functrans as ft

EXAMPLES = Path(__file__).parents[2] / "examples"
flops, units = (
    SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    for name in ("flop_counter", "units")
)
WEIGHTS, X = rand(5, 3), rand(3)
ONE_CALL = {"matmul": 2 * 5 * 3, "add": 5 + 5, "multiply": 5, "sum": 7}
METRES, SECONDS = units.Unit(m=1), units.Unit(s=1)
INPUTS = METRES * SECONDS**-2, SECONDS


@pytest.fixture(autouse=True)
def _debug():
    with ft.debug_mode():
        yield


@pytest.mark.parametrize("stage", [lambda f: f, ft.jit, lambda f: ft.make_fx(f)(WEIGHTS, X)])
def test_flops_of_a_function_a_compiled_one_and_a_graph(stage):
    value, counts = flops.count_flops(stage(flops.smoothed_energy), WEIGHTS, X)
    close(value, flops.smoothed_energy(WEIGHTS, X))
    assert counts == ONE_CALL


def test_flops_outside_vmap_and_grad():
    counts = flops.count_flops(ft.vmap(flops.smoothed_energy, (None, 0)), WEIGHTS, rand(4, 3))[1]
    assert counts == {name: 4 * count for name, count in ONE_CALL.items()}
    slope, counts = flops.count_flops(ft.grad(flops.smoothed_energy, 1), WEIGHTS, X)
    close(slope, central(lambda x: flops.smoothed_energy(WEIGHTS, x), X), FD_TOL)
    assert counts["matmul"] == 2 * ONE_CALL["matmul"]


def test_flops_inside_vmap_grad_and_make_fx():
    seen = []

    def f(x):
        value, counts = flops.count_flops(flops.smoothed_energy, WEIGHTS, x)
        seen.append(counts)
        return value

    with pytest.warns(RuntimeWarning, match="vmap loops"):
        got = ft.make_fx(ft.vmap(ft.grad(f)))(ft.Spec((2, 3), float))(np.stack([X, X]))
    close(got[1], central(lambda x: flops.smoothed_energy(WEIGHTS, x), X), FD_TOL)
    assert seen == [ONE_CALL] * 2


@pytest.mark.parametrize(
    ("f", "value", "unit"),
    [
        (units.fall, -55 * 2.0 * 0.1**2, METRES),
        (ft.grad(units.fall, 1), -110 * 2.0 * 0.1, METRES * SECONDS**-1),
        (ft.grad(ft.grad(units.fall, 1)), -110 * 0.1, SECONDS),
    ],
)
def test_units_outside_the_transforms(f, value, unit):
    g, dt = np.full(2, 2.0), np.full(2, 0.1)
    for staged in (ft.vmap(f), ft.make_fx(ft.vmap(f))(g, dt)):
        got, found = units.with_units(staged, *INPUTS)(g, dt)
        close(got, [value] * 2)
        assert found == unit


def test_units_inside_the_transforms():
    def f(g, dt):
        value, unit = units.with_units(units.fall, *INPUTS)(g, dt)
        assert unit == METRES
        return value

    graph = ft.make_fx(ft.vmap(ft.grad(f)))(*[ft.Spec((2,), float)] * 2)
    close(graph(rand(2), np.array([0.1, 0.2])), [-0.55, -2.2])


@pytest.mark.parametrize(
    "f", [lambda g, dt: g + dt, lambda g, dt: np.exp(dt), lambda g, dt: g.put(0, dt[0])]
)
def test_a_mistake_in_units_is_caught(f):
    with pytest.raises(units.UnitError):
        units.with_units(f, *INPUTS)(rand(2), rand(2))


def test_an_interpreter_runs_once_and_its_writes_reach_the_caller():
    counter, x = flops.FlopCounter(), rand(3)
    counter.run(lambda a: a[1:].__imul__(2.0), (x,))
    close(x, rand(3) * [1, 2, 2])
    with pytest.raises(ft.ArgumentError, match="already"):
        counter.run(np.sin, (x,))
