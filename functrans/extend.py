"""Define a wrapper tensor and its interpreter, or inspect the built-in wrappers."""

import functrans.numpy  # noqa: F401  # which declares the rest of the ops
from functrans._core.dispatch import Aliasing, Op
from functrans._custom.interpreter import Interpreter, Tensor, is_pointwise, ops
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.tape import GradTensor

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
