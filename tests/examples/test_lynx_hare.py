import runpy
from pathlib import Path

from numpy.testing import assert_allclose

# Least squares with SciPy alone: DOP853 at a tolerance of 1e-11, and finite differences.
REFERENCE = [0.5402, 0.02717, 0.7964, 0.02369, 34.60, 5.845]
SUM_OF_SQUARES = 2.0187


def test_the_demo_reaches_the_reference_fit(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lynx_hare.py"))
    parameters, sum_of_squares = example["main"](tmp_path / "fit.png")
    assert_allclose([*parameters, sum_of_squares], [*REFERENCE, SUM_OF_SQUARES], rtol=3e-4)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
