import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

pytest.importorskip("jax")
pytestmark = pytest.mark.slow

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "data_parallel.py")


def test_the_example_reaches_scipys_fit_on_four_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(
        [sys.executable, EXAMPLE], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    where, fit = done.stdout.splitlines()
    assert where == "8192 points on 4 device(s)"
    example = runpy.run_path(EXAMPLE)
    times, observed = example["measure"](8192)
    expected = least_squares(
        lambda p: example["model"](p, times) - observed, example["START"], "cs", ftol=1e-14
    )
    assert_allclose([float(x) for x in fit.split()[-3:]], expected.x, rtol=1e-8)
