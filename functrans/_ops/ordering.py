"""Ops that rank and search along the last axis. Any axes before it hold separate problems."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import Flags, NDArray, Shape, Spec, Value, spec_of
from functrans._ops.conditions import (
    any_operand,
)
from functrans._ops.shapes import move_axis, with_batch


def _by_rows(
    name: str, kernel: Callable[..., Value], infer: Callable[..., Spec], **rules: Any
) -> Op:
    def batch(size: int, batched: Flags, *operands: Value, **params: object) -> Value:
        pairs = zip(operands, batched, strict=True)
        return op(*(with_batch(x, has_batch, size) for x, has_batch in pairs), **params)

    op = Op(name, kernel, infer, rules.pop("batch", batch), **rules)
    return op


def _indices_like(x: Value, **params: object) -> Spec:
    return Spec(x.shape, np.intp)


def _partition_order_kernel(x: NDArray, kth: Shape) -> NDArray:
    order = np.empty(x.shape, np.intp)
    destinations = np.argsort(np.partition(x, np.array(kth, np.intp)), kind="stable")
    np.put_along_axis(order, destinations, np.argsort(x, kind="stable"), -1)
    return order


argpartition = _by_rows(
    "argpartition",
    lambda x, kth: np.argpartition(x, np.array(kth, np.intp)),
    _indices_like,
    accepts=lambda x, *, kth: x.ndim > 0,
)
# The permutation that `np.partition` applies, which is not the one that `np.argpartition` gives.
partition_order = _by_rows(
    "partition_order", _partition_order_kernel, _indices_like, accepts=lambda x, *, kth: x.ndim > 0
)


def _search_kernel(ordered: NDArray, needles: NDArray, side: Any) -> NDArray:
    if ordered.ndim == 1:
        return np.searchsorted(ordered, needles, side)
    found = np.empty(needles.shape, np.intp)
    for row in np.ndindex(ordered.shape[:-1]):
        found[row] = np.searchsorted(ordered[row], needles[row], side)
    return found


def _search_batch(size: int, batched: Flags, ordered: Value, needles: Value, side: str) -> Value:
    if batched[0]:
        return search(ordered, with_batch(needles, batched[1], size), side=side)
    lead = ordered.ndim - 1
    return move_axis(search(ordered, move_axis(needles, 0, lead), side=side), lead, 0)


def _can_search(ordered: Value, needles: Value, *, side: str) -> bool:
    rows = ordered.shape[:-1]
    return ordered.ndim > 0 and needles.shape[: len(rows)] == rows and side in ("left", "right")


# The needles have the leading axes of what is searched, and then any others.
search: Op = Op(
    "searchsorted",
    _search_kernel,
    lambda ordered, needles, side: _indices_like(needles),
    batch=_search_batch,
    accepts=_can_search,
)


def _tie_means_kernel(x: NDArray, ordered: NDArray) -> NDArray:
    is_first = np.ones(x.shape, bool)
    is_first[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    if is_first.all():
        return x.copy()
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=x.size)
    means = np.add.reduceat(x.ravel(), starts) / lengths
    return np.repeat(means.astype(x.dtype), lengths).reshape(x.shape)


# Averages x over each run of equal elements in `ordered`. That is linear and self-adjoint.
tie_means: Op = _by_rows(
    "tie_means",
    _tie_means_kernel,
    lambda x, ordered: spec_of(x),
    jvp=lambda tangents, out, x, ordered: (
        None if tangents[0] is None else tie_means(tangents[0], ordered)
    ),
    vjp=lambda cotangent, wanted, out, x, ordered: [tie_means(cotangent, ordered), None],
    saves=lambda wanted: (1,),
    accepts=lambda x, ordered: x.ndim > 0 and x.shape == ordered.shape,
)

# The identity on sorted rows, except that tied elements share their derivatives equally.
share_ties = _by_rows(
    "share_ties",
    lambda ordered: ordered.copy(),
    spec_of,
    jvp=lambda tangents, out, ordered: tie_means(tangents[0], out),
    vjp=lambda cotangent, wanted, out, ordered: [tie_means(cotangent, out)],
    saves=lambda wanted: (RESULT,),
    accepts=any_operand,
)


def _bin_count_kernel(x: NDArray, estimator: Any, limits: Any) -> NDArray:
    counts = np.empty(x.shape[:-1], np.intp)
    for row in np.ndindex(counts.shape):
        counts[row] = len(np.histogram_bin_edges(x[row], estimator, limits)) - 1
    return counts[()]


# How many bins one of NumPy's named estimators chooses.
bin_count = _by_rows(
    "bin_count",
    _bin_count_kernel,
    lambda x, estimator, limits: Spec(x.shape[:-1], np.intp),
    accepts=lambda x, *, estimator, limits: x.ndim > 0,
)
