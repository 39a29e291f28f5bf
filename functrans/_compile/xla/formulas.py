"""JAX functions that give NumPy's values, where JAX's own would lose digits or special values.

Each is a pure function of arrays. JAX never differentiates them: our own rules do that.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def corrected(x: Any, wrong: Any, right: Any) -> Any:
    return jnp.where(wrong, right, x)


def scale(seed: Any, factor: Any) -> Any:
    return jnp.where((seed == 0) & ~jnp.isfinite(factor), 0, seed * factor)


def scale_either(x: Any, y: Any) -> Any:
    return jnp.where(((x == 0) | (y == 0)) & jnp.isnan(x * y), 0, x * y)


def remainder(x: Any, y: Any) -> Any:
    rest = jnp.fmod(x, y)
    rest = jnp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)
    return corrected(rest, rest == 0, jnp.copysign(0, y))


def floor_divide(x: Any, y: Any) -> Any:
    rest = jnp.fmod(x, y)
    near = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0)))
    whole = jnp.floor(near) + (near - jnp.floor(near) > 0.5)
    exact = jnp.where(near == 0, jnp.copysign(0, x / y), whole)
    return jnp.where(y == 0, x / y, exact)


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


def tanh_slope(x: jax.Array) -> jax.Array:
    decay = jnp.exp(-abs(x))  # squared only at the end, since XLA flushes subnormal numbers
    return (2 * decay / (1 + decay * decay)) ** 2


def hypot_slope(x: jax.Array, y: jax.Array) -> jax.Array:
    is_longer = abs(x) > abs(y)
    ratio = jnp.where(is_longer, y, x) / abs(jnp.where(is_longer, x, y))
    return jnp.where(is_longer, jnp.sign(x), ratio) / jnp.sqrt(1 + ratio * ratio)


def det(a: object) -> Any:
    """As NumPy has it. JAX's closed forms for small matrices lose digits to cancellation."""
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign * jnp.exp(logarithm)


def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    stack = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)


def absorbed(
    product: Callable[[jax.Array, jax.Array], jax.Array],
    a: jax.Array,
    b: jax.Array,
    absorbing: tuple[int, ...],
) -> jax.Array:
    """As the kernels do it. The careful way runs only if the plain product is not finite."""
    out = product(a, b)

    def carefully() -> jax.Array:
        def count(left: jax.Array, right: jax.Array) -> jax.Array:
            return product(left.astype(jnp.float32), right.astype(jnp.float32))

        spoiled = count(~jnp.isfinite(a), (b != 0) | (1 not in absorbing))
        spoiled += count((a != 0) | (0 not in absorbing), ~jnp.isfinite(b))
        clean = product(jnp.where(jnp.isfinite(a), a, 0), jnp.where(jnp.isfinite(b), b, 0))
        return jnp.where(spoiled > 0, out, clean)

    return jax.lax.cond(jnp.isfinite(out).all(), lambda: out, carefully) if absorbing else out


def convolve(
    a: jax.Array, b: jax.Array, start: int, length: int, absorbing: tuple[int, ...] = ()
) -> jax.Array:
    """A tap at a time. XLA's convolution pads with zeros, which turn an infinity into NaN."""

    def of_vectors(a: jax.Array, b: jax.Array) -> jax.Array:
        short, long = sorted((a, b), key=len)

        def with_tap(tap: jax.Array, full: jax.Array) -> jax.Array:
            part = jax.lax.dynamic_slice(full, [tap], long.shape) + short[tap] * long
            return jax.lax.dynamic_update_slice(full, part, [tap])

        zeros = jnp.zeros(len(a) + len(b) - 1, a.dtype)
        full: jax.Array = jax.lax.fori_loop(0, len(short), with_tap, zeros)
        return full[start : start + length]

    return absorbed(jnp.vectorize(of_vectors, signature="(m),(n)->(k)"), a, b, absorbing)


def searchsorted(ordered: jax.Array, needles: jax.Array, side: str) -> jax.Array:
    search = functools.partial(jnp.searchsorted, side=side)
    for _ in ordered.shape[:-1]:
        search = functools.partial(jax.vmap(search))
    return search(ordered, needles)


@functools.partial(jnp.vectorize, signature="(n),(n)->(n)")
def tie_means(x: jax.Array, ordered: jax.Array) -> jax.Array:
    run = jnp.concatenate([jnp.zeros(1, int), jnp.cumsum(ordered[1:] != ordered[:-1])])
    return (jnp.zeros_like(x).at[run].add(x) / jnp.zeros(len(x), int).at[run].add(1))[run]
