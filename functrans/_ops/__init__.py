"""The primitives, by family, each with all of its rules.

Ops promote nothing and normalise nothing: operands arrive in the dtypes that the kernel computes
in, and axes are non-negative. The layers above see to both.
"""

from functrans._core.lazy_imports import finish_imports
from functrans._ops import (
    control,
    determinants,
    linalg,
    memory,
    pointwise,
    reductions,
    shapes,
    ufuncs,
    windows,
)

finish_imports(globals())

__all__ = [
    "control",
    "determinants",
    "linalg",
    "memory",
    "pointwise",
    "reductions",
    "shapes",
    "ufuncs",
    "windows",
]
