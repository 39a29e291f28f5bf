"""Ops that work along axes: reductions, running sums and products, and ranks."""

import math
from collections.abc import Callable, Sequence
from typing import TypeGuard, Unpack

import numpy as np

from functrans._core.dispatch import RESULT, Declared, Op
from functrans._core.sizes import for_any_size, is_stretched
from functrans._core.spec import (
    Flags,
    NDArray,
    Seeds,
    Shape,
    Spec,
    Value,
    is_inexact,
    spec_of,
)
from functrans._ops.conditions import (
    are_axes,
    has_axes,
    has_axis,
)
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

# How many terms may be added one at a time, by the bytes of each. NumPy's pairwise sum allows 128.
_FEW_TERMS = {2: 1, 4: 128, 8: 1024}
_FAN_IN = 16


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction under ``keepdims``."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def _restore_axes(reduced: Value, x: Value, axes: Shape) -> Value:
    """A reduction of ``x``, in a shape that broadcasts against it."""
    leading = axes == tuple(range(len(axes)))
    return reduced if leading else reshape(reduced, kept_shape(x.shape, axes))


def _has_short_rows(x: Value, longest: int) -> TypeGuard[NDArray]:
    """Whether NumPy would spend longer on starting each row than on its elements."""
    return (
        type(x) is np.ndarray and x.size > 4096 and 1 < x.shape[-1] <= longest and x.itemsize >= 4
    )


def _few_terms(x: NDArray) -> int:
    return _FEW_TERMS[x.real.itemsize]


def _drifting_axes(x: NDArray, axes: Shape) -> list[int]:
    """The axes along which NumPy adds one term at a time: all but those innermost in memory."""
    long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    long.sort(key=lambda axis: abs(x.strides[axis]) or math.inf)
    run = abs(x.strides[long[0]]) if long else 0
    while long and long[0] in axes and abs(x.strides[long[0]]) == run > 0:
        run *= x.shape[long.pop(0)]
    return [axis for axis in long if axis in axes]


def _sum_in_a_tree(x: NDArray, axes: Shape, drifting: list[int]) -> NDArray:
    """Each pass adds a few equal parts of one axis, so the error grows as the log of the count."""
    dtype, wide = x.dtype, np.promote_types(x.dtype, np.float32)
    for axis in drifting:
        x = np.moveaxis(x, axis, 0)
        while (length := len(x) // _FAN_IN) > 1:
            parts = x[: length * _FAN_IN].reshape(_FAN_IN, length, *x.shape[1:])
            x, rest = np.add.reduce(parts, 0, wide), x[length * _FAN_IN :]
            x[0] += np.add.reduce(rest, 0, wide)
        x = np.moveaxis(np.add.reduce(x, 0, wide, keepdims=True), 0, axis)
    return np.add.reduce(x, axes, wide).astype(dtype)


def sum_kernel(x: NDArray, axes: Shape, pairwise: bool = False) -> NDArray:
    if pairwise and x.size > (most := _few_terms(x)):
        drifting = _drifting_axes(x, axes)
        if math.prod([x.shape[axis] for axis in drifting]) > most:
            return _sum_in_a_tree(x, axes, drifting)
    if axes == (x.ndim - 1,) and _has_short_rows(x, 4) and x.dtype.kind == "f":
        out = x[..., 0] + 0  # the very additions that NumPy makes
        for column in range(1, x.shape[-1]):
            out += x[..., column]
        return out
    return np.add.reduce(x, axes, x.dtype.type)


def _reduced(x: Value, axes: Shape, pairwise: bool = False) -> Spec:
    return Spec([n for axis, n in enumerate(x.shape) if axis not in axes], x.dtype)


def accurate_total(x: Value, axes: Shape) -> Value:
    """A sum that the user did not write, and so must be as accurate in any layout as theirs."""
    return total.apply((x,), {"axes": axes, "pairwise": True} if is_inexact(x) else {"axes": axes})


def _has_axes_of_truths(x: Value, *, axes: Shape) -> bool:
    return has_axes(x, axes=axes) and x.dtype.kind == "b"


def _reduction(name: str, ufunc: np.ufunc, **rules: Unpack[Declared]) -> Op:
    op: Op = Op(
        name,
        lambda x, axes: ufunc.reduce(x, axes, x.dtype.type),
        _reduced,
        batch=lambda size, batched, x, axes: op(x, axes=after_batch(axes)),
        **Declared(accepts=has_axes, combines=ufunc) | rules,
    )
    REDUCTIONS[ufunc] = op
    return op


def _weighted(weights: Callable[..., Value], apply: Callable[..., Value]) -> Declared:
    """The rules of a reduction whose derivative is a weighted sum."""

    def jvp(tangents: Sequence[Value], out: Value, x: Value, axes: Shape) -> Value:
        return accurate_total(apply(tangents[0], weights(out, x, axes)), axes)

    def vjp(cotangent: Value, wanted: Flags, out: Value, x: Value, axes: Shape) -> Seeds:
        return [apply(_restore_axes(cotangent, x, axes), conj(weights(out, x, axes)))]

    return {"jvp": jvp, "vjp": vjp, "saves": lambda wanted: (0, RESULT)}


def _tie_shares(out: Value, x: Value, axes: Shape) -> Value:
    chosen = convert(equal(x, _restore_axes(out, x, axes)), x.dtype)
    return chosen / _restore_axes(accurate_total(chosen, axes), x, axes)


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


# NumPy sums pairwise only along the axis that is innermost in memory. Along any other, two million
# float32 terms drift by 2%. With `pairwise` set, no axis drifts.
total: Op = Op(
    "sum",
    sum_kernel,
    _reduced,
    batch=lambda size, batched, x, axes, pairwise=False: accurate_total(x, after_batch(axes)),
    jvp=lambda tangents, out, x, axes, pairwise=False: accurate_total(tangents[0], axes),
    vjp=lambda cotangent, wanted, out, x, axes, pairwise=False: [
        broadcast(_restore_axes(cotangent, x, axes), x.shape)
    ],
    accepts=lambda x, *, axes, pairwise=False: are_axes(axes, x.ndim),
    combines=np.add,
)
REDUCTIONS[np.add] = total
product = _reduction("prod", np.multiply, **_weighted(_product_of_others, times))
largest = _reduction("max", np.maximum, **_weighted(_tie_shares, _if_chosen))
smallest = _reduction("min", np.minimum, **_weighted(_tie_shares, _if_chosen))
any_true = _reduction("any", np.logical_or, accepts=_has_axes_of_truths)
all_true = _reduction("all", np.logical_and, accepts=_has_axes_of_truths)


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
    accepts=has_axes,
)


@for_any_size
def unbroadcast(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from ``shape``."""
    extra = x.ndim - len(shape)
    axes = tuple(a for a, n in enumerate(x.shape) if a < extra or is_stretched(shape[a - extra], n))
    if _has_short_rows(x, 16) and x.dtype.kind == "f":  # BLAS starts on a row much faster
        if x.ndim - 1 in axes and x.ndim - 2 not in axes:
            x, axes = x @ np.ones(x.shape[-1], x.dtype), axes[:-1]
        elif x.ndim - 2 in axes and x.ndim - 1 not in axes and x.shape[-2] <= _few_terms(x):
            x, axes = np.ones(x.shape[-2], x.dtype) @ x, axes[:-1]
    return reshape(accurate_total(x, axes) if axes else x, shape)


def _along_axis(
    name: str, kernel: Callable[..., Value], infer: Callable[..., Spec], **rules: Unpack[Declared]
) -> Op:
    op: Op = Op(
        name,
        kernel,
        infer,
        batch=lambda size, batched, x, axis: op(x, axis=axis + 1),
        **Declared(accepts=has_axis) | rules,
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


def _cumprod_vjp(cotangent: Value, wanted: Flags, out: Value, x: Value, axis: int) -> Seeds:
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
    combines=np.add,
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
    combines=np.multiply,
)


def _position_infer(x: Value, axis: int) -> Spec:
    return Spec(x.shape[:axis] + x.shape[axis + 1 :], np.intp)


argmax = _along_axis("argmax", np.argmax, _position_infer, combines=np.maximum)
argmin = _along_axis("argmin", np.argmin, _position_infer, combines=np.minimum)
argsort = _along_axis(
    "argsort", lambda x, axis: np.argsort(x, axis, "stable"), lambda x, axis: Spec(x.shape, np.intp)
)
