"""What the acceptance cases share."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import functrans as ft

WAYS = ["grad", "vmap", "jit", "jit_vmap_grad"]


def close(actual, expected, tolerance):
    """Relative to the largest expected value, so that a tiny one is not matched by zero."""
    scale = np.max(np.abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def run_script(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def differences(f, x, step=1e-6):
    slope = np.zeros(x.shape)
    for i in np.ndindex(x.shape):
        shift = np.zeros(x.shape)
        shift[i] = step * (abs(x[i]) or 1.0)
        slope[i] = (f(x + shift) - f(x - shift)) / (2 * shift[i])
    return slope


def follows(f, change, *args):
    """`jit(f)` agrees with `f` before and after `change()`."""
    compiled, before = ft.jit(f), f(*args)
    close(compiled(*args), before, 1e-12)
    change()
    assert not np.allclose(f(*args), before), "the case is degenerate"
    close(compiled(*args), f(*args), 1e-12)


def check(f, points, way, *, tolerance=1e-4, value_tolerance=1e-9, step=1e-6):
    """`f` maps a float array to a number. `points` holds two or more of its arguments."""
    points = np.array(points, dtype=float)
    if way.endswith("grad"):
        expected = np.array([differences(f, x, step) for x in points])
    else:
        expected, tolerance = np.array([f(x.copy()) for x in points]), value_tolerance
    assert np.all(np.isfinite(expected)) and np.any(expected != 0), "the case is degenerate"
    if way in ("grad", "jit"):
        transformed = getattr(ft, way)(f)
        actual = [transformed(x.copy()) for x in points]
    else:
        actual = (ft.vmap(f) if way == "vmap" else ft.jit(ft.vmap(ft.grad(f))))(points)
    close(actual, expected, tolerance)


every_way = pytest.mark.parametrize("way", WAYS)
