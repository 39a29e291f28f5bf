"""JAX functions that give NumPy's values, where JAX's own would lose digits or special values.

Each is a pure function of arrays, and JAX can differentiate it.
"""

from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_jvp
def corrected(x: Any, wrong: Any, right: Any) -> Any:
    """A ``where`` that mends a value, and leaves its derivative as it was."""
    return jnp.where(wrong, right, x)


corrected.defjvp(lambda primals, tangents: (corrected(*primals), tangents[0]))


@jax.custom_jvp
def scale(seed: Any, factor: Any) -> Any:
    return jnp.where((seed == 0) & ~jnp.isfinite(factor), 0, seed * factor)


# For JAX's own derivatives of `to_jax`: a `where` on the seed would lose the curvature at zero.
scale.defjvps(lambda t, out, seed, factor: t * factor, lambda t, out, seed, factor: seed * t)


@jax.custom_jvp
def scale_either(x: Any, y: Any) -> Any:
    return jnp.where(((x == 0) | (y == 0)) & jnp.isnan(x * y), 0, x * y)


scale_either.defjvps(lambda t, out, x, y: t * y, lambda t, out, x, y: x * t)


def remainder(x: Any, y: Any) -> Any:
    rest = jnp.fmod(x, y)
    rest = jnp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)
    return corrected(rest, rest == 0, jnp.copysign(0, y))


def floor_divide(x: Any, y: Any) -> Any:
    rest = jnp.fmod(x, y)
    near = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0)))
    whole = jnp.floor(near) + (near - jnp.floor(near) > 0.5)
    exact = jnp.where(near == 0, jnp.copysign(0, x / y), whole)
    return jax.lax.stop_gradient(jnp.where(y == 0, x / y, exact))


def add_zero(x: Any, y: Any) -> Any:
    """Whatever the options, XLA drops a constant zero, although -0 + 0 is 0."""
    if x.dtype.kind == "c":
        return jax.lax.complex(add_zero(x.real, y.real), add_zero(x.imag, y.imag))
    return corrected(x + y, (x == 0) & (y == 0) & (jnp.signbit(x) != jnp.signbit(y)), 0.0)


def log1p(x: Any) -> Any:
    """XLA's loses six bits near -0.4."""
    near = 1 + x
    return corrected(jnp.log1p(x), (x > -0.5) & (x < -0.1), jnp.log(near) + (x - (near - 1)) / near)


def arctanh(x: Any) -> Any:
    exact = jnp.copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
    return corrected(jnp.arctanh(x), abs(x) < 1, exact)


def arcsin(x: Any) -> Any:
    return corrected(jnp.arcsin(x), abs(x) < 1e-10, x)  # XLA halves x, which may flush it


def cosh(x: Any) -> Any:
    """XLA adds log(1/2) to x, which rounds away the low bits of a large x."""
    root = jnp.exp(abs(x) / 2)
    return corrected(jnp.cosh(x), abs(x) > 2, 0.5 * root * root + 0.5 / root / root)


def sinh(x: Any) -> Any:
    root = jnp.exp(abs(x) / 2)
    exact = jnp.copysign(0.5 * root * root - 0.5 / root / root, x)
    return corrected(jnp.sinh(x), abs(x) > 2, exact)


def complex_sin(z: Any) -> Any:
    return jax.lax.complex(jnp.sin(z.real) * cosh(z.imag), jnp.cos(z.real) * sinh(z.imag))


def complex_cos(z: Any) -> Any:
    return jax.lax.complex(jnp.cos(z.real) * cosh(z.imag), -jnp.sin(z.real) * sinh(z.imag))


def hypot(x: Any, y: Any) -> Any:
    """Where it is safe, the plain formula, which is exact for the sides of a right triangle."""
    out = jnp.hypot(x, y)
    plain = jnp.sqrt(x.astype(float) ** 2 + y.astype(float) ** 2).astype(x.dtype)
    return corrected(out, (out > 1e-30) & (out < 1e30), plain)


@jax.custom_jvp
def det(a: Any) -> Any:
    """As NumPy has it. JAX's closed forms for small matrices lose digits to cancellation."""
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign * jnp.exp(logarithm)


det.defjvp(lambda a, t: (det(*a), jax.jvp(jnp.linalg.det, a, t)[1]))


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    stack = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)
