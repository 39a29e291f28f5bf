"""Every long loop of the benchmark's ten programs is staged, with Python's value and its slope."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import functrans as ft

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
FIELDS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "field_programs.py"))


@pytest.mark.parametrize("f", FIELDS["PROGRAMS"], ids=lambda f: f.__name__)
def test_a_program_from_another_field(f):
    def call(g, change=0.0):
        x, *rest = FIELDS["arguments"](f.__name__, 0.03)
        return g(x + change, *rest)

    gradient = call(ft.jit(ft.grad(f), max_nodes=3000))
    step = 1e-8 * np.random.default_rng(1).normal(size=gradient.shape)
    assert call(ft.jit(f, max_nodes=3000)) == pytest.approx(call(f), rel=1e-9)
    assert np.sum(gradient * step) == pytest.approx((call(f, step) - call(f, -step)) / 2, rel=1e-3)
    x, *rest = FIELDS["arguments"](f.__name__)
    reasons = [line for line in ft.jit(f).explain(x, *rest).splitlines() if "because" in line]
    assert all(line.endswith("because it is short") for line in reasons)
