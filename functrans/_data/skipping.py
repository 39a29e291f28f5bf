"""pandas' reductions and scans, on bare arrays. Each is told which values count as missing."""

import numpy as np

from functrans._data.container import Function, Numbers


def _without(values: Numbers, missing: Numbers, neutral: float) -> Numbers:
    return np.where(missing, neutral, values) if values.dtype.kind in "fc" else values


def _inexact(values: Numbers) -> Numbers:
    return values if values.dtype.kind in "fc" else values.astype(float)


def _per(total: Numbers, count: Numbers) -> Numbers:
    """NaN where the count is not positive, with no division that would poison a derivative."""
    return np.where(count > 0, total / np.maximum(count, 1).astype(total.dtype), np.nan)[()]


def _at_least(result: Numbers, missing: Numbers, axis: int | None, count: int) -> Numbers:
    return np.where(np.sum(~missing, axis) >= count, result, np.nan)[()] if count else result


def total(values: Numbers, missing: Numbers, axis: int | None, min_count: int = 0) -> Numbers:
    return _at_least(np.sum(_without(values, missing, 0), axis), missing, axis, min_count)


def product(values: Numbers, missing: Numbers, axis: int | None, min_count: int = 0) -> Numbers:
    return _at_least(np.prod(_without(values, missing, 1), axis), missing, axis, min_count)


def mean(values: Numbers, missing: Numbers, axis: int | None) -> Numbers:
    return _per(total(_inexact(values), missing, axis), np.sum(~missing, axis))


def variance(values: Numbers, missing: Numbers, axis: int | None, ddof: int = 1) -> Numbers:
    centre = mean(values, missing, axis)
    deviations = _inexact(values) - (centre if axis is None else np.expand_dims(centre, axis))
    squares = np.abs(_without(deviations, missing, 0)) ** 2
    return _per(np.sum(squares, axis), np.sum(~missing, axis) - ddof)


def deviation(values: Numbers, missing: Numbers, axis: int | None, ddof: int = 1) -> Numbers:
    return np.sqrt(variance(values, missing, axis, ddof))


def median(values: Numbers, missing: Numbers, axis: int | None) -> Numbers:
    skipping = np.nanmedian(_inexact(values), axis)
    return np.where(np.any(np.isnan(values) & ~missing, axis), np.nan, skipping)[()]


def _extreme(reduce: Function, neutral: float) -> Function:
    def extreme(values: Numbers, missing: Numbers, axis: int | None) -> Numbers:
        if not values.size:
            return mean(values, missing, axis)  # NaN, in the right shape
        found = reduce(_without(values, missing, neutral), axis)
        return _at_least(found, missing, axis, int(values.dtype.kind in "fc"))

    return extreme


def _truth(reduce: Function, neutral: float) -> Function:
    return lambda values, missing, axis: reduce(_without(values, missing, neutral), axis)


def _scan(accumulate: Function, neutral: float) -> Function:
    def scan(values: Numbers, missing: Numbers, axis: int) -> Numbers:
        return _without(accumulate(_without(values, missing, neutral), axis), missing, np.nan)

    return scan


# Each reduction, and the options that it takes beside `axis` and `skipna`.
REDUCTIONS: dict[str, tuple[Function, tuple[str, ...]]] = {
    "sum": (total, ("min_count",)),
    "prod": (product, ("min_count",)),
    "product": (product, ("min_count",)),
    "mean": (mean, ()),
    "median": (median, ()),
    "var": (variance, ("ddof",)),
    "std": (deviation, ("ddof",)),
    "min": (_extreme(np.min, np.inf), ()),
    "max": (_extreme(np.max, -np.inf), ()),
    "any": (_truth(np.any, 0), ()),
    "all": (_truth(np.all, 1), ()),
    "count": (lambda values, missing, axis: np.sum(~missing, axis), ()),
}
SCANS: dict[str, Function] = {
    "cumsum": _scan(np.cumsum, 0),
    "cumprod": _scan(np.cumprod, 1),
}
