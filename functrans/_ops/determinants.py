"""Determinants of stacks of matrices, whose first two derivatives are exact at any rank."""

import functools
from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import (
    DType,
    Flags,
    NDArray,
    Seeds,
    Spec,
    Value,
    Values,
    common_shape,
    filled,
    spec_of,
)
from functrans._ops.conditions import (
    is_square,
    is_system,
)
from functrans._ops.linalg import (
    adjoint,
    inner,
    inverse_or_nan,
    per_matrix,
    reliable_inverse,
    sum_terms,
)
from functrans._ops.memory import flip, take
from functrans._ops.pointwise import (
    conj,
    constant,
    convert,
    imag,
    is_complex,
    make_complex,
    real_dtype,
    times,
)
from functrans._ops.shapes import align_examples, swap_last, transpose

_MINORS_UP_TO = 4  # the size up to which cofactors are written as determinants of minors


@functools.cache
def _minors(n: int, dtype: DType) -> tuple[NDArray, NDArray, NDArray]:
    """For each entry, the rows and columns of its minor, and its sign."""
    others = np.array([np.delete(np.arange(n), i) for i in range(n)])
    signs = ((-1) ** np.add.outer(np.arange(n), np.arange(n))).astype(dtype)
    return others[:, None, :, None], others[None, :, None, :], signs


def cofactors(a: Value) -> Value:
    """The derivative of the determinant, at any rank."""
    n, stack = a.shape[-1], a.ndim - 2
    if n <= 1:
        return filled(a.shape, a.dtype, 1)
    if n > _MINORS_UP_TO:
        return large_cofactors(a)
    rows, columns, signs = _minors(n, a.dtype)
    if n == 2:
        return flip(flip(a, stack), stack + 1) * signs
    minors = take(a, rows, columns, key=(), axes=(stack, stack + 1))
    minors = transpose(minors, (*range(4, 4 + stack), 0, 1, 2, 3))
    return det(minors) * signs


def _products_of_others(values: NDArray) -> NDArray:
    """For each entry of a row, the product of the rest, without dividing."""
    before, after = np.ones((2, *values.shape), values.dtype)
    before[..., 1:] = values[..., :-1].cumprod(-1)
    after[..., :-1] = values[..., :0:-1].cumprod(-1)[..., ::-1]
    return np.asarray(before * after)


def _diagonalised(a: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The SVD, and the determinant's phase, which is NaN for a matrix that is not finite."""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, values, vh = np.linalg.svd(np.where(finite, a, 0))
    phase = (np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
    return u, values, vh, np.where(finite, phase, np.nan)


def _large_cofactors_kernel(a: NDArray) -> NDArray:
    u, values, vh, phase = _diagonalised(a)
    return phase * ((u * _products_of_others(values)[..., None, :]) @ vh).conj()


def _curvature_kernel(a: NDArray, direction: NDArray) -> NDArray:
    u, values, vh, phase = _diagonalised(a)
    own = np.eye(a.shape[-1], dtype=bool)
    all_but_two = np.where(own, 0, _products_of_others(np.where(own, 1, values[..., None, :])))
    turned = u.conj().mT @ direction @ vh.conj().mT
    diagonal = all_but_two @ turned.diagonal(0, -2, -1)[..., None]
    return phase * (u.conj() @ np.where(own, diagonal, -turned.mT * all_but_two) @ vh.conj())


def _third_derivative(a: Value, first: Value, second: Value) -> Value:
    """Of the determinant, along two directions. It is NaN at or near a singular matrix."""
    inverse = reliable_inverse(a, float(np.finfo(a.dtype).eps) ** (-1 / 3))
    p, q = inverse @ first, inverse @ second
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    trace_p, trace_q = per_matrix(inner(p, identity)), per_matrix(inner(q, identity))
    scalar = trace_p * trace_q - per_matrix(inner(p, swap_last(q)))
    terms = scalar * identity - trace_p * q - trace_q * p + p @ q + q @ p
    return per_matrix(det(a)) * swap_last(terms @ inverse)


# The Hessian of the determinant times a direction, at any rank. Its derivatives are symmetric.
curvature: Op = Op(
    "det_curvature",
    _curvature_kernel,
    lambda a, direction: Spec(common_shape(a.shape, direction.shape), a.dtype),
    batch=lambda size, batched, *operands: curvature(*align_examples(batched, operands)),
    jvp=lambda tangents, out, a, direction: sum_terms(
        None if tangents[0] is None else _third_derivative(a, direction, tangents[0]),
        None if tangents[1] is None else curvature(a, tangents[1]),
    ),
    vjp=lambda cotangent, wanted, out, a, direction: [
        conj(_third_derivative(a, direction, conj(cotangent))) if wanted[0] else None,
        conj(curvature(a, conj(cotangent))) if wanted[1] else None,
    ],
    saves=lambda wanted: (0, 1),
    accepts=lambda a, direction: is_system(a, direction) and is_square(direction),
)


large_cofactors: Op = Op(
    "cofactors",
    _large_cofactors_kernel,
    spec_of,
    batch=lambda size, batched, a: large_cofactors(a),
    jvp=lambda tangents, out, a: curvature(a, tangents[0]),
    vjp=lambda cotangent, wanted, out, a: [conj(curvature(a, conj(cotangent)))],
    saves=lambda wanted: (0,),
    accepts=is_square,
)


det: Op = Op(
    "det",
    np.linalg.det,
    lambda a: Spec(a.shape[:-2], a.dtype),
    batch=lambda size, batched, a: det(a),
    jvp=lambda tangents, out, a: inner(cofactors(a), tangents[0]),
    vjp=lambda cotangent, wanted, out, a: [times(per_matrix(cotangent), conj(cofactors(a)))],
    saves=lambda wanted: (0,),
    accepts=is_square,
)


def _slogdet_jvp(tangents: Sequence[Value], out: Values, a: Value) -> Seeds:
    change = inner(swap_last(inverse_or_nan(a)), tangents[0])
    if not is_complex(a):
        return None, change
    turn = make_complex(constant(0, out[1]), imag(change))
    return turn * out[0], convert(change, out[1].dtype)


def _slogdet_vjp(cotangents: Seeds, wanted: Flags, out: Values, a: Value) -> Seeds:
    by_sign, by_log = cotangents
    weight = filled(out[1].shape, out[1].dtype) if by_log is None else by_log
    if is_complex(a) and by_sign is not None:
        weight = make_complex(weight, imag(by_sign * conj(out[0])))
    return [times(per_matrix(convert(weight, a.dtype)), adjoint(inverse_or_nan(a)))]


slogdet: Op = Op(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    lambda a: (Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))),
    batch=lambda size, batched, a: slogdet(a),
    jvp=_slogdet_jvp,
    vjp=_slogdet_vjp,
    saves=lambda wanted: (0, RESULT),
    multiple=True,
    accepts=is_square,
)
