"""Each check is shown a planted fault, and must fire."""

import os
import subprocess
import sys

import numpy as onp
import pytest
from oracles import FD_TOL, central, close, rand

import functrans as ft
import functrans.numpy as np
from functrans._array import cell, layout, operands
from functrans._core.dispatch import OPS, Aliasing
from functrans._transforms.batching import BatchedTensor, BatchLevel


def fires(check, thunk):
    with ft.debug_mode(), pytest.raises(ft.InvariantError, match=f"the {check} check") as caught:
        thunk()
    assert isinstance(caught.value, AssertionError)


def overwrite(x):
    y = x * 2
    y[0] = 1.0
    kept = np.sin(y)
    y[1] = 5.0
    return np.sum(kept * y)


def never_share(monkeypatch):
    """Have cells go on writing in place to a value that they have handed out."""
    monkeypatch.setattr(cell.Cell, "share", lambda self: None)


def test_sound_program_passes_under_every_wrapper():
    batch = rand(2, 3)
    with ft.debug_mode() as report:
        got = ft.make_fx(ft.vmap(ft.grad(overwrite)))(ft.Spec((2, 3), float))(batch)
    close(got[1], central(overwrite, batch[1]), FD_TOL)
    assert report.checks > 50


def test_checks_are_counted_only_while_switched_on():
    with ft.debug_mode() as outer:
        with ft.debug_mode(False) as off:
            ft.grad(np.sin)(1.0)
        assert outer.checks == off.checks == 0
        with ft.debug_mode() as inner:
            ft.grad(np.sin)(1.0)
    ft.grad(np.sin)(1.0)
    assert outer.checks == inner.checks > 0


def test_view_declared_fresh_is_caught(monkeypatch):
    monkeypatch.setattr(OPS["transpose"], "aliasing", Aliasing.FRESH)
    fires("aliasing", lambda: ft.vmap(lambda x: x.T + 1)(rand(2, 3, 4)))


def test_copy_declared_a_view_is_caught(monkeypatch):
    monkeypatch.setattr(OPS["sin"], "aliasing", Aliasing.VIEW)
    fires("aliasing", lambda: ft.vmap(np.sin)(rand(3)))


def test_kernel_that_changes_its_operand_is_caught(monkeypatch):
    monkeypatch.setattr(OPS["sin"], "kernel", lambda x: onp.sin(x, out=x).copy())
    fires("aliasing", lambda: ft.vmap(np.sin)(rand(3)))


def test_skipped_snapshot_is_caught(monkeypatch):
    def f(x):
        buffer = onp.ones(3)
        y = x * buffer
        buffer[0] = 7.0
        return y.sum()

    monkeypatch.setattr(operands, "snapshot", lambda array: array)
    fires("frozen", lambda: ft.grad(f)(rand(3)))


def test_consuming_a_saved_value_is_caught(monkeypatch):
    never_share(monkeypatch)
    fires("frozen", lambda: ft.grad(overwrite)(rand(3)))


def test_use_after_consumption_is_caught_without_storage(monkeypatch):
    never_share(monkeypatch)
    fires("consumption", lambda: ft.make_fx(ft.grad(overwrite))(ft.Spec(3, float)))


@pytest.mark.parametrize("x", [rand(2, 3), ft.Spec((2, 3), float)], ids=["array", "Spec"])
def test_wrong_stride_is_caught(x, monkeypatch):
    monkeypatch.setattr(layout, "_reshaped_strides", lambda shape, strides, target: (1, 3))
    fires("layout", lambda: ft.make_fx(lambda x: x.reshape(3, 2))(x))


def test_dead_level_inside_a_live_one_is_caught():
    with BatchLevel("vmap", 2) as finished:
        stale = BatchedTensor(finished, rand(2, 2))
    with BatchLevel("vmap", 2) as level:
        fires("levels", lambda: OPS["sin"](BatchedTensor(level, stale)))


def test_levels_nested_the_wrong_way_are_caught():
    with BatchLevel("vmap", 2) as outer, BatchLevel("vmap", 2) as inner:
        fires("levels", lambda: OPS["sin"](BatchedTensor(outer, BatchedTensor(inner, rand(2, 2)))))


def test_rule_with_the_wrong_dtype_is_caught(monkeypatch):
    monkeypatch.setattr(OPS["sin"], "batch", lambda size, batched, x: onp.sin(x, dtype="f"))
    fires("types", lambda: ft.vmap(np.sin)(rand(3)))


@pytest.mark.parametrize(("setting", "caught"), [("1", True), ("0", False)])
def test_environment_variable_switches_the_checks_on_in_every_thread(setting, caught):
    script = """
import threading, numpy, functrans
from functrans._core.dispatch import OPS, Aliasing
OPS["sin"].aliasing = Aliasing.VIEW
threading.Thread(target=functrans.vmap(numpy.sin), args=[numpy.ones(2)]).start()
"""
    environment = os.environ | {"FUNCTRANS_DEBUG": setting}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert ("InvariantError" in run.stderr) == caught
