"""The NaN check: an op makes a NaN if its results hold one and its operands held none."""

import numpy as np

from functrans._array.array import Array, read
from functrans._core.dispatch import Tensor


def has_nan(tree: object) -> bool:
    """Whether any value in nested sequences and dicts does, tangents and whole batches included."""
    pending = [tree]
    while pending:
        x = pending.pop()
        if type(x) is Array:
            pending.append(read(x))
        elif isinstance(x, Tensor):
            pending += x.parts()
        elif isinstance(x, list | tuple | dict):
            pending += x.values() if isinstance(x, dict) else x
        elif isinstance(x, float | complex | np.inexact | np.ndarray) and np.any(x != x):
            return True
    return False
