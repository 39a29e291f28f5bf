"""One table of samples, which drives the generic tests of every op and every NumPy function.

A sample is a line of NumPy code and recipes for its inputs, which it calls x, y, z and w::

    Sample("np.sum(x, axis=-1)", floats(2, 3))
    Sample("x[1:] += y", floats(4), number())
    Sample("np.sum(x, axis=2)", floats(2, 3), raises=np.exceptions.AxisError)

To add a family, put a module in ``families/`` with a function ``samples()`` that yields them.
``pytest tests/ops -k "family and text"`` then runs every check on those whose code has that text.
"""

from op_table.inputs import (
    Input,
    bools,
    complexes,
    floats,
    given,
    integers,
    matrices,
    number,
    scalar,
)
from op_table.sample import Sample

__all__ = [
    "Input",
    "Sample",
    "bools",
    "complexes",
    "floats",
    "given",
    "integers",
    "matrices",
    "number",
    "scalar",
]
