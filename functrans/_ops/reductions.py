"""Ops that work along axes: reductions, running sums and products, and ranks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import Shape, Spec, Value, spec_of
from functrans._ops.memory import flip, shift
from functrans._ops.pointwise import conj, constant, convert, equal, real_dtype, times, where
from functrans._ops.shapes import (
    after_batch,
    broadcast,
    inverse_permutation,
    linear,
    reshape,
    transpose,
)

REDUCTIONS: dict[np.ufunc, Op] = {}


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction under ``keepdims``."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def _restore_axes(reduced: Value, x: Value, axes: Shape) -> Value:
    """A reduction of ``x``, in a shape that broadcasts against it."""
    leading = axes == tuple(range(len(axes)))
    return reduced if leading else reshape(reduced, kept_shape(x.shape, axes))


def _has_short_rows(x: Value, longest: int) -> bool:
    """Whether NumPy would spend longer on starting each row than on its elements."""
    return (
        type(x) is np.ndarray and x.size > 4096 and 1 < x.shape[-1] <= longest and x.itemsize >= 4
    )


def _sum_kernel(x: Value, axes: Shape) -> Value:
    if axes == (x.ndim - 1,) and _has_short_rows(x, 4) and x.dtype.kind == "f":
        out = x[..., 0] + 0  # the very additions that NumPy makes
        for column in range(1, x.shape[-1]):
            out += x[..., column]
        return out
    return np.add.reduce(x, axes, x.dtype.type)


def _reduction(name: str, ufunc: np.ufunc, kernel: Any = None, **rules: Any) -> Op:
    op: Op = Op(
        name,
        kernel or (lambda x, axes: ufunc.reduce(x, axes, x.dtype.type)),
        lambda x, axes: Spec([n for axis, n in enumerate(x.shape) if axis not in axes], x.dtype),
        batch=lambda size, batched, x, axes: op(x, axes=after_batch(axes)),
        **rules,
    )
    REDUCTIONS[ufunc] = op
    return op


def _weighted(weights: Callable[..., Value], apply: Callable[..., Value]) -> dict[str, Any]:
    """The rules of a reduction whose derivative is a weighted sum."""

    def jvp(tangents: Sequence[Value], out: Value, x: Value, axes: Shape) -> Value:
        return total(apply(tangents[0], weights(out, x, axes)), axes=axes)

    def vjp(cotangent: Value, wanted: Any, out: Value, x: Value, axes: Shape) -> list[Value]:
        return [apply(_restore_axes(cotangent, x, axes), conj(weights(out, x, axes)))]

    return {"jvp": jvp, "vjp": vjp, "saves": lambda wanted: (0, RESULT)}


def _tie_shares(out: Value, x: Value, axes: Shape) -> Value:
    chosen = convert(equal(x, _restore_axes(out, x, axes)), x.dtype)
    return chosen / _restore_axes(total(chosen, axes=axes), x, axes)


def _if_chosen(seed: Value, share: Value) -> Value:
    return where(equal(share, 0), 0, times(seed, share))


def _product_of_others(out: Value, x: Value, axes: Shape) -> Value:
    """For each element, the product of the rest. It divides by nothing, so zeros are fine."""
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved, last = transpose(x, order), out.ndim
    rows = reshape(moved, (*out.shape, math.prod(moved.shape[last:])))
    before = cumprod(shift(rows, last, 1, 1), axis=last)
    after = flip(cumprod(shift(flip(rows, last), last, 1, 1), axis=last), last)
    return transpose(reshape(before * after, moved.shape), inverse_permutation(order))


total = _reduction(
    "sum",
    np.add,
    _sum_kernel,
    jvp=linear("sum"),
    vjp=lambda cotangent, wanted, out, x, axes: [
        broadcast(_restore_axes(cotangent, x, axes), x.shape)
    ],
)
product = _reduction("prod", np.multiply, **_weighted(_product_of_others, times))
largest = _reduction("max", np.maximum, **_weighted(_tie_shares, _if_chosen))
smallest = _reduction("min", np.minimum, **_weighted(_tie_shares, _if_chosen))
any_true = _reduction("any", np.logical_or)
all_true = _reduction("all", np.logical_and)


def _apex_infer(x: Value, axes: Shape) -> Spec:
    return Spec([n for axis, n in enumerate(x.shape) if axis not in axes], real_dtype(x.dtype))


def _undefined(seed: Value) -> Value:
    return times(seed, constant(np.nan, seed))


# The length of a vector that is known to be zero. That is the tip of a cone, so every nonzero
# seed gives NaN. A square root would give zero, and its square a finite but wrong curvature.
apex: Op = Op(
    "apex",
    lambda x, axes: np.zeros(_apex_infer(x, axes).shape, real_dtype(x.dtype))[()],
    _apex_infer,
    batch=lambda size, batched, x, axes: apex(x, axes=after_batch(axes)),
    jvp=lambda tangents, out, x, axes: convert(
        total(_undefined(tangents[0]), axes=axes), out.dtype
    ),
    vjp=lambda cotangent, wanted, out, x, axes: [
        _undefined(broadcast(_restore_axes(convert(cotangent, x.dtype), x, axes), x.shape))
    ],
)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from ``shape``."""
    extra = x.ndim - len(shape)
    axes = tuple(a for a, n in enumerate(x.shape) if a < extra or n != shape[a - extra])
    if _has_short_rows(x, 16) and x.dtype.kind == "f":  # BLAS starts on a row much faster
        if x.ndim - 1 in axes and x.ndim - 2 not in axes:
            x, axes = x @ np.ones(x.shape[-1], x.dtype), axes[:-1]
        elif x.ndim - 2 in axes and x.ndim - 1 not in axes:
            x, axes = np.ones(x.shape[-2], x.dtype) @ x, axes[:-1]
    return reshape(total(x, axes=axes) if axes else x, shape)


def _along_axis(
    name: str, kernel: Callable[..., Value], infer: Callable[..., Spec], **rules: Any
) -> Op:
    op: Op = Op(
        name, kernel, infer, batch=lambda size, batched, x, axis: op(x, axis=axis + 1), **rules
    )
    return op


def _recurrence(factors: Value, terms: Value, axis: int) -> Value:
    """Solve ``y[i] = factors[i] * y[i - 1] + terms[i]`` by doubling, without dividing."""
    steps = 1
    while steps < terms.shape[axis]:
        terms = terms + times(shift(terms, axis, steps, 0), factors)
        factors = factors * shift(factors, axis, steps, 1)
        steps *= 2
    return terms


def _cumprod_vjp(cotangent: Value, wanted: Any, out: Value, x: Value, axis: int) -> list[Value]:
    following = shift(flip(conj(x), axis), axis, 1, 1)
    later = flip(_recurrence(following, flip(cotangent, axis), axis), axis)
    return [times(later, conj(shift(out, axis, 1, 1)))]


cumsum: Op = _along_axis(
    "cumsum",
    lambda x, axis: np.add.accumulate(x, axis, x.dtype.type),
    lambda x, axis: spec_of(x),
    jvp=linear("cumsum"),
    vjp=lambda cotangent, wanted, out, x, axis: [
        flip(cumsum(flip(cotangent, axis), axis=axis), axis)
    ],
)
cumprod = _along_axis(
    "cumprod",
    lambda x, axis: np.multiply.accumulate(x, axis, x.dtype.type),
    lambda x, axis: spec_of(x),
    jvp=lambda tangents, out, x, axis: _recurrence(
        x, times(tangents[0], shift(out, axis, 1, 1)), axis
    ),
    vjp=_cumprod_vjp,
    saves=lambda wanted: (0, RESULT),
)


def _position_infer(x: Value, axis: int) -> Spec:
    return Spec(x.shape[:axis] + x.shape[axis + 1 :], np.intp)


argmax = _along_axis("argmax", np.argmax, _position_infer)
argmin = _along_axis("argmin", np.argmin, _position_infer)
argsort = _along_axis(
    "argsort", lambda x, axis: np.argsort(x, axis, "stable"), lambda x, axis: Spec(x.shape, np.intp)
)
