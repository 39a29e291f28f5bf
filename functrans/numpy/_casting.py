"""NumPy's casting rules, for functions that convert an argument to a dtype."""

from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import value_of
from functrans._core.spec import DType


def require_castable(source: DType, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"Cannot cast array data from {source!r} to {np.dtype(target)!r} "
            f"according to the rule {casting!r}"
        )


def converted(x: Any, dtype: Any, casting: Any = "safe") -> Any:
    """An array-like in a dtype. NumPy holds arrays to a casting rule, but not lists or numbers."""
    if isinstance(x, np.ndarray):
        require_castable(x.dtype, dtype, casting)
    return Array(value_of(x, np.dtype(dtype)))
