import runpy
from pathlib import Path

from numpy.testing import assert_allclose

# Least squares with SciPy alone: DOP853 at a tolerance of 1e-11, and finite differences.
# The last number, the noise, is the root mean square of the residuals.
REFERENCE = [0.53501, 0.026964, 0.029226, 0.018532, 37.571, 34.259, 5.8173, 0.21613]


def test_the_demo_reaches_the_reference_fit(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lynx_hare.py"))
    parameters = example["main"](tmp_path / "fit.png")
    assert_allclose(parameters, REFERENCE, rtol=3e-4)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert capsys.readouterr().out.count(": staged") == 2  # the loop and the branch
