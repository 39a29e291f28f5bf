"""The Euclidean norm. Its gradient at the origin is zero, and its curvature there is NaN.

As ``sqrt(sum(x * x))``, the zero rule would give ``norm(x) ** 2`` a Hessian of zero at the origin.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import Shape, Spec, Value
from functrans._ops.pointwise import conj, convert, elementwise, explicit, real_dtype
from functrans._ops.reductions import kept_shape, total
from functrans._ops.shapes import after_batch, reshape

divide_or_zero = elementwise(
    "divide_or_zero",
    lambda x, y: x / np.where(y == 0, np.inf, y),
    lambda *dtypes: dtypes[0],
    explicit(lambda seed, y: seed / y, lambda seed, y: seed / conj(y)),
    explicit(lambda seed, out, y: -seed * out / y, lambda seed, out, y: -seed * conj(out / y)),
)


def _against(reduced: Value, x: Value, axes: Shape) -> Value:
    """One number for each norm, in a shape and dtype that combine with ``x``."""
    return convert(
        reshape(reduced, kept_shape(x.shape, axes)) if reduced.ndim else reduced, x.dtype
    )


def _norm_kernel(x: Value, axes: Shape) -> Value:
    if len(axes) == x.ndim:
        flat = x.ravel("K")
        return np.sqrt(np.vdot(flat, flat).real)
    return np.sqrt(np.add.reduce((x.conj() * x).real, axes))


def _norm_jvp(tangents: Sequence[Value], out: Value, x: Value, axes: Shape) -> Value:
    direction = divide_or_zero(x, _against(out, x, axes))
    return total(convert(tangents[0] * conj(direction), out.dtype), axes=axes)


def _norm_vjp(cotangent: Value, wanted: Any, out: Value, x: Value, axes: Shape) -> list[Value]:
    return [_against(cotangent, x, axes) * divide_or_zero(x, _against(out, x, axes))]


norm: Op = Op(
    "euclidean_norm",
    _norm_kernel,
    lambda x, axes: Spec(
        [n for axis, n in enumerate(x.shape) if axis not in axes], real_dtype(x.dtype)
    ),
    batch=lambda size, batched, x, axes: norm(x, axes=after_batch(axes)),
    jvp=_norm_jvp,
    vjp=_norm_vjp,
    saves=lambda wanted: (0, RESULT),
)
