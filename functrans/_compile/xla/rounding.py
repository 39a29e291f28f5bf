"""Keeps each op's rounding in code that the user compiles, with XLA's default options.

By default XLA turns ``(x + c) - c`` into ``x``, a division into a product with a reciprocal, and
``a * b + c`` into one instruction. Each rewrite looks for one op that feeds another. So a select
goes in between, which changes no number. Unlike an optimisation barrier it survives until machine
code is made, and it lets the ops share a loop.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_QUIET_NAN = np.uint16(0x200)  # a bit of a float16


def sealed(x: Array) -> Array:
    """The same numbers, in which XLA cannot see how they were made."""
    if x.dtype.kind == "c":
        return jax.lax.complex(sealed(x.real), sealed(x.imag))
    if x.dtype == np.float16:  # XLA would select in float32, and skip the rounding
        bits = x.view(np.uint16)
        return jnp.where(jnp.isnan(x), bits | _QUIET_NAN, bits).view(np.float16)
    return jnp.where(jnp.isnan(x), x + x, x) if x.dtype.kind == "f" else x


def as_divisor(y: Array, x: Array) -> Array:
    """``y``, which XLA cannot see to be the same for every element of ``x``."""
    return jnp.where((x == y) & (y != 0), x, y)
