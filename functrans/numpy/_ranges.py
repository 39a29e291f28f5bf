"""Evenly spaced numbers between ends that may be traced, and powers of a vector."""

import operator
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import as_array, promotion_type, require, supported
from functrans._array.registry import refuse_keywords
from functrans._core.sizes import Size, sizes_of, whole
from functrans._ops.pointwise import convert
from functrans._ops.sizes import counting
from functrans.numpy._composition import composed
from functrans.numpy._creation import check_device
from functrans.numpy._metadata import ndim_of


def count_steps(start: Any, stop: Any, step: Any) -> int:
    """The length of a range. It alone is decided, so that its elements stay traced."""
    if sizes_of((start, stop)) and all(type(x) in (int, Size) for x in (start, stop, step)):
        return max(-((start - stop) // step), 0)
    require(step != 0, ZeroDivisionError, "division by zero")
    return max(int(np.ceil((stop - start) / step)), 0)


@composed(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    check_device(device)
    if stop is None:
        start, stop = None, start
    start, step = 0 if start is None else start, 1 if step is None else step
    natural = np.result_type(np.intp, *(as_array(x).dtype for x in (start, stop, step)))
    dtype = supported(natural if dtype is None else dtype)
    refuse_keywords("arange", step=natural.kind == "c", dtype=dtype.kind == "b")
    counts = Array(convert(counting(count_steps(start, stop, step)), dtype))
    # NumPy steps by the difference of the first two elements, once they have the dtype.
    first, second = (as_array(x).astype(dtype) for x in (start, start + step))
    return first + counts * (second - first)


@composed(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    check_device(device)
    if (num := whole(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = np.result_type(promotion_type(start), promotion_type(stop), 1.0)
    first, last = (as_array(x).astype(working) for x in (start, stop))
    span, intervals = last - first, num - 1 if endpoint else num
    counts = Array(convert(counting(num), working)).reshape(num, *(1,) * span.ndim)
    step = span / intervals if intervals > 0 else np.nan
    offsets = counts * (step if intervals > 0 else span)
    is_floored = dtype is not None and np.issubdtype(dtype, np.integer)
    if is_floored and intervals > 0:  # the last bit matters now, and NumPy has two formulas
        offsets = np.where(np.any(step == 0), counts / intervals * span, offsets)
    points: Any = as_array(offsets + first)
    if endpoint and num > 1:
        points[-1] = last
    points = np.moveaxis(np.floor(points) if is_floored else points, 0, axis)
    points = points if dtype is None else points.astype(dtype)
    return (points, step) if retstep else points


@composed(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if ndim_of(base):
        start, stop, base = np.broadcast_arrays(*map(as_array, (start, stop, base)))
        base = np.expand_dims(base, axis)
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else powers.astype(dtype)


@composed(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    ends = as_array(start), as_array(stop)
    working = np.result_type(*ends, 1.0, np.dtype(dtype))
    first, last = (x.astype(working) for x in ends)
    require((first != 0) & (last != 0), ValueError, "Geometric sequence cannot include zero")
    # Turned so that it starts on the positive axis, the sequence avoids the logarithm's cut.
    direction = first / abs(first) if working.kind == "c" else np.sign(first)
    first, last = first / direction, last / direction
    points = logspace(np.log10(first), np.log10(last), num, endpoint)
    points[:1] = first
    if endpoint and len(points) > 1:
        points[-1] = last
    return np.moveaxis(points * direction, 0, axis).astype(working if dtype is None else dtype)


@composed(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    base = as_array(x)
    if base.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = [np.ones_like(base, np.promote_types(base.dtype, int))]
    if (count := len(base) if N is None else operator.index(N)) <= 0:
        return np.zeros((len(base), count), powers[0].dtype)
    if count > 32:
        factors = np.repeat(base[:, None], count - 1, 1)
        table = np.cumprod(np.concatenate([powers[0][:, None], factors], 1), 1)
        return table if increasing else table[:, ::-1].copy()
    for _ in range(1, count):
        powers.append(powers[-1] * base)
    return np.stack(powers if increasing else powers[::-1], 1)
