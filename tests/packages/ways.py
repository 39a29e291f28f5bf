"""Runs a job under each transform, against the plain function and its central differences."""

import numpy as np
import pytest
from acceptance.checks import close

import functrans as ft

every_way = pytest.mark.parametrize("way", ["grad", "vmap", "jit", "jit_vmap_grad"])


def differences(f, x, step):
    shifts = np.diag(step * np.where(x == 0, 1.0, np.abs(x)))
    return [(f(x + shift) - f(x - shift)) / (2 * shift.sum()) for shift in shifts]


def transformed(f, points, way):
    if way in ("grad", "jit"):
        g = getattr(ft, way)(f)
        return [g(x.copy()) for x in points]
    return (ft.vmap(f) if way == "vmap" else ft.jit(ft.vmap(ft.grad(f))))(points.copy())


def check(f, points, way, *, step=1e-6):
    """`f` maps a vector to a number, and `points` holds several of its arguments."""
    points = np.array(points, dtype=float)
    if way.endswith("grad"):
        expected, tolerance = [differences(f, x, step) for x in points], 1e-4
    else:
        expected, tolerance = [f(x.copy()) for x in points], 1e-9
    assert np.all(np.isfinite(expected)) and np.any(expected), "the case is degenerate"
    close(transformed(f, points, way), expected, tolerance)
