"""``pad``. Axes are padded one after another, so that corners come from the earlier margins."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import is_contiguous, new_array
from functrans._array.operands import as_array, has_array, value_of
from functrans._array.registry import implements
from functrans._ops.shapes import along
from functrans.numpy._decisions import decided

# Given an array, an axis, a width and the mode's option, it makes what goes before the array.
# What goes after is made by the same function, from the array reversed.
Margin = Callable[[Any, int, int, Any], Any]


def _part(array: Any, axis: int, index: Any) -> Any:
    return array[along(axis, index)]


def _stretched(array: Any, axis: int, width: int, fill: Any) -> Any:
    shape = (*array.shape[:axis], width, *array.shape[axis + 1 :])
    if isinstance(fill, np.generic) and not has_array(fill):
        np.empty(1, array.dtype)[:] = fill  # unlike a cast, this rejects NaN for an integer
    return np.full(shape, fill, array.dtype, like=array)


def _edge(array: Any, axis: int, width: int, option: None) -> Any:
    return _stretched(array, axis, width, _part(array, axis, slice(1)))


def _wrap(array: Any, axis: int, width: int, option: None) -> Any:
    return _part(array, axis, np.arange(-width, 0) % array.shape[axis])


def _ramp(array: Any, axis: int, width: int, end: Any) -> Any:
    edge = as_array(_part(array, axis, 0))
    return np.linspace(end, edge, width, endpoint=False, dtype=array.dtype, axis=axis)


def _statistic(reduce: Any, array: Any, axis: int, width: int, length: int | None) -> Any:
    summary = reduce(_part(array, axis, slice(length)), axis=axis, keepdims=True)
    is_rounded = array.dtype.kind in "iu" and summary.dtype.kind == "f"
    return _stretched(array, axis, width, np.rint(summary) if is_rounded else summary)


def _mirror(mode: Any, array: Any, axis: int, width: int, reflect_type: str) -> Any:
    length = array.shape[axis]
    if reflect_type != "odd" or length == 1:
        return _part(array, axis, np.pad(np.arange(length), (width, 0), mode)[:width])
    skipped, pieces = int(mode == "reflect"), []  # "reflect" does not repeat the edge
    for remaining in range(width, 0, skipped - length):
        source = _part(array, axis, slice(skipped, min(skipped + remaining, length)))
        pieces.append(np.flip(2 * _part(array, axis, slice(1)) - source, axis))
        array = np.concatenate([pieces[-1], _part(array, axis, slice(1))], axis)
    return np.concatenate(pieces[::-1], axis, dtype=source.dtype, casting="unsafe")


_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}

# Each mode's margin, and the name and default of its keyword.
_MODES: dict[str, tuple[Margin, str, Any]] = {
    "constant": (_stretched, "constant_values", 0),
    "empty": (_stretched, "", 0),
    "edge": (_edge, "", None),
    "wrap": (_wrap, "", None),
    "linear_ramp": (_ramp, "end_values", 0),
    "reflect": (functools.partial(_mirror, "reflect"), "reflect_type", "even"),
    "symmetric": (functools.partial(_mirror, "symmetric"), "reflect_type", "even"),
    **{
        name: (functools.partial(_statistic, reduce), "stat_length", None)
        for name, reduce in _STATISTICS.items()
    },
}


def _pairs(option: Any, ndim: int) -> Any:
    """An option's value before and after each axis."""
    return np.broadcast_to(as_array(option) if has_array(option) else option, (ndim, 2))


def _lengths(lengths: Any, ndim: int) -> Any:
    pairs = _pairs(np.round(lengths).astype(np.intp), ndim)
    if (pairs < 0).any():
        raise ValueError("`pad_width` and `stat_length` can't contain negative values")
    return pairs.tolist()


def _widths(pad_width: Any, ndim: int) -> Any:
    widths = decided(pad_width, "the width of padding")
    if isinstance(widths, dict):
        by_axis, widths = widths, np.zeros((ndim, 2), np.intp)
        for axis, width in by_axis.items():
            widths[axis] = width
    if np.asarray(widths).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    return _lengths(widths, ndim)


def _pad_by_function(array: Any, widths: Any, function: Any, options: dict[str, Any]) -> Any:
    padded = pad(array, widths)
    for axis, width in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[(*index, ...)], tuple(width), axis, options)
    return padded


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    padded: Any = as_array(array)
    ndim = padded.ndim
    widths = _widths(pad_width, ndim)
    if callable(mode):
        return _pad_by_function(padded, widths, mode, kwargs)
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is not supported: use a function, or one of {[*_MODES]}")
    margin, keyword, default = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    option = kwargs.get(keyword, default)
    if keyword == "stat_length" and option is not None:
        option = _lengths(decided(option, "stat_length"), ndim)
    options = _pairs(option, ndim)
    is_fortran = is_contiguous(padded, "F") and not is_contiguous(padded, "C")
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        if not padded.shape[axis] and margin is not _stretched:
            raise ValueError(f"can't extend empty axis {axis} using mode '{mode}'")
        parts = [margin(padded, axis, before, options[axis, 0]), padded] if before else [padded]
        if after:
            reversed_margin = margin(np.flip(padded, axis), axis, after, options[axis, 1])
            parts.append(np.flip(reversed_margin, axis))
        padded = np.concatenate(parts, axis)
    return new_array(value_of(padded), tuple(reversed(range(ndim))) if is_fortran else None)
