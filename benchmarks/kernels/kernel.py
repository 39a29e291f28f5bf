"""The record of one kernel, and the two ways in which the Numba versions are compiled."""

from collections.abc import Callable
from typing import NamedTuple

import numba

# NumPy's error model drops the test for a zero divisor, which would keep loops from vectorising.
serial = numba.njit(error_model="numpy")
parallel = numba.njit(error_model="numpy", parallel=True)


class Kernel(NamedTuple):
    numpy: Callable
    numba: Callable
    jax: Callable  # its arguments that are Python integers are static
    inputs: Callable[..., tuple]  # makes the arguments from a Generator and the sizes
    sizes: tuple[int, ...]  # at which NumPy takes 0.1 to 0.3 s
    small: tuple[int, ...]
    argnums: tuple[int, ...] = ()  # what the gradient is taken by; empty if there is none
    for_jax: Callable[..., tuple] | None = None  # converts the arguments, outside the timing

    @property
    def name(self) -> str:
        return self.numpy.__name__
