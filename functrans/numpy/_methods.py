"""The methods of ndarray that are NumPy's function of the same name."""

import numpy as np

from functrans._array.registry import IMPLEMENTATIONS
from functrans.numpy import _mathematics, _products, _reductions, _selection  # noqa: F401

for _name in (
    *("all", "any", "argmax", "argmin", "cumprod", "cumsum", "dot", "max", "mean", "min"),
    *("nonzero", "prod", "round", "std", "sum", "trace", "var"),
):
    IMPLEMENTATIONS[getattr(np.ndarray, _name)] = IMPLEMENTATIONS[getattr(np, _name)]
