"""Factorisations and functions of stacks of float64 or complex128 matrices, in JAX.

On a CPU, JAX calls the LAPACK routines that NumPy does, so the vectors get the same signs.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import Array

_PADE_NORM = 4  # up to this norm, JAX's approximant of the exponential has every digit


def _adjoint(a: Array) -> Array:
    return a.conj().mT


def eigh(a: Array, lower: bool, **driver: object) -> tuple[Array, Array]:
    vectors, values = jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    return values, vectors


def row_order(pivots: Array) -> Array:
    return jax.lax.linalg.lu_pivots_to_permutation(pivots.astype(np.int32), pivots.shape[-1])


def _inverse_or_nan(a: Array) -> Array:
    return jnp.where((jnp.linalg.slogdet(a)[0] == 0)[..., None, None], jnp.nan, jnp.linalg.inv(a))


def _pseudoinverse(
    a: Array, relative: Array, absolute: Array, hermitian: bool, truncates: bool
) -> tuple[Array, Array]:
    if hermitian:
        a = jnp.tril(a, -1) + _adjoint(jnp.tril(a, -1)) + jnp.triu(jnp.tril(a)).real
    u, values, vh = jnp.linalg.svd(a, full_matrices=False)
    kept = values > (absolute + relative * values.max(-1))[..., None]
    inverses = 1 / jnp.where(kept, values, jnp.inf)
    return _adjoint(vh) @ (inverses[..., None] * _adjoint(u)), kept.sum(-1)


def _expm(a: Array) -> Array:
    """JAX's own scaling stops one halving short, and gives NaN after sixteen."""
    norm = abs(a).sum(0).max()
    count = jnp.where(jnp.isfinite(norm), jnp.maximum(jnp.frexp(norm / _PADE_NORM)[1], 0), 0)
    root = jax.scipy.linalg.expm(a * jnp.ldexp(1.0, -count), max_squarings=1)
    power: Array = jax.lax.fori_loop(0, count, lambda _, x: x @ x, root)
    return power


def _sylvester(a: Array, b: Array, q: Array) -> Array:
    """By Bartels and Stewart's method. JAX's own gives NaN unless the residual is below 1e-8."""
    (r, u), (s, v) = (jax.scipy.linalg.schur(x, output="complex") for x in (a, b))
    known = _adjoint(u) @ q @ v

    def with_column(k: Array, y: Array) -> Array:
        shifted = r + s[k, k] * jnp.eye(len(r))
        column = jax.scipy.linalg.solve_triangular(shifted, known[:, k] - y @ s[:, k])
        return y.at[:, k].set(column)

    x: Array = u @ jax.lax.fori_loop(0, len(b), with_column, jnp.zeros_like(known)) @ _adjoint(v)
    return x if q.dtype.kind == "c" else x.real


def _products_of_others(values: Array) -> Array:
    return jnp.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)


def _diagonalised(a: Array) -> tuple[Array, Array, Array, Array]:
    u, values, vh = jnp.linalg.svd(a)
    return u, values, vh, (jnp.linalg.det(u) * jnp.linalg.det(vh))[..., None, None]


def _cofactors(a: Array) -> Array:
    u, values, vh, phase = _diagonalised(a)
    return phase * ((u * _products_of_others(values)[..., None, :]) @ vh).conj()


def _det_curvature(a: Array, direction: Array) -> Array:
    u, values, vh, phase = _diagonalised(a)
    own = np.eye(a.shape[-1], dtype=bool)
    all_but_two = jnp.where(own, 0, _products_of_others(jnp.where(own, 1, values[..., None, :])))
    turned = _adjoint(u) @ direction @ _adjoint(vh)
    diagonal = all_but_two @ turned.diagonal(0, -2, -1)[..., None]
    return phase * (u.conj() @ jnp.where(own, diagonal, -turned.mT * all_but_two) @ vh.conj())


FUNCTIONS: dict[str, Callable[..., Array | tuple[Array, ...]]] = {
    "eigh": eigh,
    "complex_eig": lambda a: tuple(jnp.linalg.eig(a)),
    "svd": lambda a, full_matrices: tuple(jnp.linalg.svd(a, full_matrices)),
    "qr": lambda a, mode: tuple(jnp.linalg.qr(a, mode)),
    "lu_factor": lambda a: tuple(jax.lax.linalg.lu(a)[:2]),
    "lock_phase": lambda vectors, pivots: vectors,
    "pseudoinverse": _pseudoinverse,
    "inverse_or_nan": _inverse_or_nan,
    "cofactors": _cofactors,
    "det_curvature": _det_curvature,
    "expm": jnp.vectorize(_expm, signature="(n,n)->(n,n)"),
    "complex_sqrtm": jnp.vectorize(jax.scipy.linalg.sqrtm, signature="(n,n)->(n,n)"),
    "solve_sylvester": jnp.vectorize(_sylvester, signature="(m,m),(n,n),(m,n)->(m,n)"),
}
