"""Arrays that follow from sizes alone. With plain sizes they are constants, and need no op."""

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.sizes import OPEN, sizes_of
from functrans._core.spec import DType, Shape, Spec, Value, filled
from functrans._ops.shapes import copy


def size_value(length: int) -> Value:
    if OPEN and (sizes := sizes_of([length])) and sizes.record:
        return sizes.record("size", [], {"length": length})
    return np.intp(length)  # type: ignore[return-value]


def counting(length: int) -> Value:
    """``np.arange(length)``."""
    if OPEN and (sizes := sizes_of([length])) and sizes.record:
        return sizes.record("arange", [], {"length": length})
    return np.arange(length)


def own_zeros(shape: Shape, dtype: DType) -> Value:
    """Zeros that may be overwritten."""
    return copy(filled(shape, dtype)) if OPEN and sizes_of(shape) else np.zeros(shape, dtype)


def _never_batched(*args: object, **params: object) -> Value:
    raise AssertionError("an op without operands has no batch")


size_op = Op(
    "size",
    size_value,
    lambda length: Spec((), np.intp),
    _never_batched,
    accepts=lambda *, length: True,
    notation=lambda out, length: f"np.intp({length})",
)
arange_op = Op(
    "arange",
    counting,
    lambda length: Spec((length,), np.intp),
    _never_batched,
    accepts=lambda *, length: length >= 0,
    notation=lambda out, length: f"np.arange({length})",
)
OF_SIZES = frozenset({size_op, arange_op})
