"""Define a wrapper tensor and its interpreter, or inspect the built-in wrappers."""

from functrans import numpy as _numpy  # noqa: F401  # which declares the rest of the ops
from functrans._core.dispatch import Aliasing, Op, Tensor
from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans._custom.interpreter import Interpreter, is_pointwise, ops
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.tape import GradTensor

_finish_imports(globals())

__all__ = [
    "Aliasing",
    "BatchedTensor",
    "GradTensor",
    "Interpreter",
    "Op",
    "Tensor",
    "is_pointwise",
    "ops",
]
