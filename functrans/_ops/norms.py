"""The Euclidean norm. Its gradient at the origin is zero, and its curvature there is NaN.

As ``sqrt(sum(x * x))``, the zero rule would give ``norm(x) ** 2`` a Hessian of zero at the origin.
"""

from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import RESULT, Op, Tensor
from functrans._core.spec import Flags, NDArray, Seeds, Shape, Spec, Value
from functrans._ops.conditions import (
    two_of_one_dtype,
)
from functrans._ops.pointwise import (
    conj,
    convert,
    elementwise,
    equal,
    explicit,
    real_dtype,
    where,
)
from functrans._ops.reductions import accurate_total, kept_shape, sum_kernel, total
from functrans._ops.shapes import after_batch, reshape

divide_or_zero = elementwise(
    "divide_or_zero",
    lambda x, y: x / np.where(y == 0, np.inf, y),
    lambda *dtypes: dtypes[0],
    explicit(lambda seed, y: seed / y, lambda seed, y: seed / conj(y)),
    explicit(lambda seed, out, y: -seed * out / y, lambda seed, out, y: -seed * conj(out / y)),
    accepts=two_of_one_dtype,
)


def _against(reduced: Value, x: Value, axes: Shape) -> Value:
    """One number for each norm, in a shape and dtype that combine with ``x``."""
    return convert(
        reshape(reduced, kept_shape(x.shape, axes)) if reduced.ndim else reduced, x.dtype
    )


def _norm_kernel(x: NDArray, axes: Shape, pairwise: bool = False) -> NDArray:
    if len(axes) == x.ndim:
        flat = x.ravel("K")
        return np.sqrt(np.vdot(flat, flat).real)
    return np.sqrt(sum_kernel((x.conj() * x).real, axes, pairwise))


def _norm_jvp(
    tangents: Sequence[Value], out: Value, x: Value, axes: Shape, pairwise: bool = False
) -> Value:
    direction = divide_or_zero(x, _against(out, x, axes))
    return accurate_total(convert(tangents[0] * conj(direction), out.dtype), axes)


def _norm_vjp(
    cotangent: Value, wanted: Flags, out: Value, x: Value, axes: Shape, pairwise: bool = False
) -> Seeds:
    # The zero rule is only for a norm that is not finite. At the origin it would hide the NaN.
    if isinstance(out, Tensor) or not np.isfinite(out).all():
        is_moot = equal(cotangent, 0) & ~(out < np.inf)
        x = where(reshape(is_moot, kept_shape(x.shape, axes)), 0, x)
        out = where(is_moot, 1, out)
    return [_against(cotangent, x, axes) * divide_or_zero(x, _against(out, x, axes))]


norm: Op = Op(
    "euclidean_norm",
    _norm_kernel,
    lambda x, axes, pairwise=False: Spec(
        [n for axis, n in enumerate(x.shape) if axis not in axes], real_dtype(x.dtype)
    ),
    batch=lambda size, batched, x, axes, pairwise=False: norm(
        x, axes=after_batch(axes), pairwise=True
    ),
    jvp=_norm_jvp,
    vjp=_norm_vjp,
    saves=lambda wanted: (0, RESULT),
    accepts=total.accepts,
)
