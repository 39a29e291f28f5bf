"""Arithmetic on labelled values.

pandas first runs each call on ones. That model gives the result's labels and dtype, and raises
pandas' own errors.
"""

import operator
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.constants import map_nested
from functrans._array.operands import as_array, require
from functrans._core.errors import UnsupportedError
from functrans._core.quiet import quietly
from functrans._data.container import Arguments, Function, Numbers
from functrans._data.labelled import Labelled, Series, labelled_like, parts
from functrans._data.labels import Labels, Pandas, gather, is_real, numbers_in

_DIVISIONS = frozenset({operator.floordiv, operator.mod, np.floor_divide, np.remainder, np.divmod})


def _ones(x: Any) -> Any:
    if isinstance(x, Labelled):
        return x._labels.on(np.ones(x.shape, x.base.dtype))
    if type(x) is Array:
        return np.ones(x.shape, x.dtype) if x.__class__ is np.ndarray else x.__class__(1)
    return x.copy() if type(x) is np.ndarray else x  # the call may write to it


def model_of(function: Function, /, *args: object, **kwargs: object) -> Any:
    with quietly():
        return function(*map_nested(_ones, args), **map_nested(_ones, kwargs))


def aligned(left: object, right: object, axis: int = 1) -> tuple[Numbers, Numbers, Labels | None]:
    """Two operands' values, fit to broadcast, and their labels if any had to be moved.

    A Series or a vector beside a frame runs along ``axis``.
    """
    (a, ours), (b, theirs) = parts(left), parts(right)
    a, b = (as_array(x) if isinstance(x, list | tuple) else x for x in (a, b))
    if np.ndim(a) == 1 and np.ndim(b) == 2:
        b, a, joined = aligned(right, left, axis)
        return a, b, joined
    is_mixed, joined = (np.ndim(a), np.ndim(b)) == (2, 1), None
    if (
        ours
        and theirs
        and not theirs.lines_up_with(Labels((ours.axes[axis],)) if is_mixed else ours)
    ):
        at_a, at_b = ours.positions().align(theirs.positions(), axis=axis if is_mixed else None)
        a, b, joined = gather(a, at_a), gather(b, at_b), Labels.of(at_a)
    return a, b[:, None] if is_mixed and axis == 0 else b, joined


def _shaped_like(model: Pandas, values: Numbers, joined: Labels | None) -> Any:
    if not is_real(model):
        return values
    if joined and not joined.lines_up_with(Labels.of(model)):
        Series._refuse("aligning these labels")
    return labelled_like(model, values.astype(numbers_in(model).dtype))


def pointwise(
    function: Function,
    operands: Arguments,
    model: Pandas | None = None,
    axis: int = 1,
    fill_value: Numbers = None,
) -> Any:
    if model is None:
        model = model_of(function, *operands)
    if len(operands) == 2:
        *values, joined = aligned(operands[0], operands[1], axis)
    else:
        values, joined = [parts(x)[0] for x in operands], None
        first, *others = (labels for _, labels in map(parts, operands) if labels)
        if not all(map(first.lines_up_with, others)):
            Series._refuse("aligning more than two operands")
    if fill_value is not None:
        a, b = values
        only_one = np.isnan(a) ^ np.isnan(b)
        values = [np.where(only_one & np.isnan(x), fill_value, x) for x in values]
    if function in _DIVISIONS and all(as_array(x).dtype.kind in "biu" for x in values):
        problem = "pandas makes floats of integers that are divided by zero. Use .astype(float)."
        require(values[1] != 0, UnsupportedError, problem)
    with np.errstate(all="ignore"):
        out = function(*values)
    if type(out) is tuple:
        return tuple(_shaped_like(*pair, joined) for pair in zip(model, out, strict=True))
    return _shaped_like(model, out, joined)


def product(left: object, right: object) -> Any:
    """``left @ right``, whose inner labels may come in different orders."""
    model = model_of(operator.matmul, left, right)
    (a, ours), (b, theirs) = parts(left), parts(right)
    if ours and theirs and not ours.axes[-1].equals(theirs.axes[0]):
        b = gather(b, theirs.positions().reindex(ours.axes[-1]))
    return labelled_like(model, np.dot(a, b))


def conformed(x: object, labels: Labels, fill: Numbers = np.nan) -> Numbers:
    """An operand's values under another's labels, as ``where`` and ``+=`` take them."""
    values, own = parts(x)
    if own is None or own.lines_up_with(labels):
        return values
    if len(own.axes) != len(labels.axes):
        Series._refuse("broadcasting to a frame in this method")
    return gather(values, own.positions().reindex_like(labels.positions()), fill)
