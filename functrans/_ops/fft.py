"""Discrete Fourier transforms along one axis.

Each is linear, and its conjugate transpose is the opposite transform under the opposite ``norm``.
"""

from collections.abc import Callable

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.spec import Flags, NDArray, Seeds, Shape, Spec, Value, is_inexact
from functrans._ops.conditions import (
    has_axis,
)
from functrans._ops.pointwise import real_dtype
from functrans._ops.shapes import linear

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, infer: Callable[..., Spec], adjoint: Callable[..., Value]) -> Op:
    """``n`` is the length of the signal, and the operand has just the length that goes with it."""

    def kernel(x: NDArray, n: int, axis: int, norm: str) -> NDArray:
        return getattr(np.fft, name)(x, n, axis, norm)

    def batch(size: int, batched: Flags, x: Value, n: int, axis: int, norm: str) -> Value:
        return op(x, n=n, axis=axis + 1, norm=norm)

    def vjp(
        cotangent: Value, wanted: Flags, out: Value, x: Value, n: int, axis: int, norm: str
    ) -> Seeds:
        return [adjoint(cotangent, n=n, axis=axis, norm=OPPOSITE_NORM[norm])]

    def accepts(x: Value, *, n: int, axis: int, norm: str) -> bool:
        length = n // 2 + 1 if name == "irfft" else n
        fits = has_axis(x, axis=axis) and x.shape[axis] == length
        return fits and is_inexact(x) and norm in OPPOSITE_NORM

    op = Op(name, kernel, infer, batch, linear(name), vjp, accepts=accepts)
    return op


def _same_spec(x: Value, **params: object) -> Spec:
    return Spec(x.shape, x.dtype)


def _with_length(x: Value, axis: int, length: int) -> Shape:
    return (*x.shape[:axis], length, *x.shape[axis + 1 :])


def _multiplicity(half: Value, n: int, axis: int) -> Value:
    """How many terms of the whole spectrum each term of a half spectrum stands for."""
    counts = np.ones(n // 2 + 1, half.dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (half.ndim - axis - 1))


def _rfft_adjoint(cotangent: Value, n: int, axis: int, norm: str) -> Value:
    return irfft(cotangent * (1 / _multiplicity(cotangent, n, axis)), n=n, axis=axis, norm=norm)


def _irfft_adjoint(cotangent: Value, n: int, axis: int, norm: str) -> Value:
    half = rfft(cotangent, n=n, axis=axis, norm=norm)
    return half * _multiplicity(half, n, axis)


fft: Op = _transform("fft", _same_spec, lambda cotangent, **params: ifft(cotangent, **params))
ifft: Op = _transform("ifft", _same_spec, fft)
rfft: Op = _transform(
    "rfft",
    lambda x, n, axis, norm: Spec(_with_length(x, axis, n // 2 + 1), np.result_type(x.dtype, 1j)),
    _rfft_adjoint,
)
irfft: Op = _transform(
    "irfft",
    lambda x, n, axis, norm: Spec(_with_length(x, axis, n), real_dtype(x.dtype)),
    _irfft_adjoint,
)
