"""``r_``, ``c_``, ``mgrid`` and ``ogrid``, which make arrays from subscripts that may be traced."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.constants import adopt
from functrans._array.operands import as_array, has_array, promotion_type
from functrans._core.errors import UnsupportedError
from functrans.numpy._creation import array
from functrans.numpy._index_tricks import ix_
from functrans.numpy._metadata import ndim_of
from functrans.numpy._ranges import arange, count_steps, linspace


def _ends(item: slice) -> tuple[Any, Any, Any]:
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _range_of(item: slice) -> Any:
    """The numbers that a slice stands for. An imaginary step is a count, and includes the stop."""
    start, stop, step = _ends(item)
    if np.iscomplexobj(step):
        return linspace(start, stop, int(abs(step)))
    return as_array(arange(start, stop, step))


def _widened(item: Any, ndmin: int, position: int) -> Any:
    """The item with at least ``ndmin`` axes, of which its own start at ``position``."""
    if isinstance(item, slice):
        line = array(_range_of(item), ndmin=ndmin)
        return line.swapaxes(-1, position) if ndmin > 1 else line
    widened, added = array(as_array(item), copy=None, ndmin=ndmin), ndmin - ndim_of(item)
    if added <= 0:
        return widened
    first = position + added + 1 if position < 0 else position
    return widened.transpose(
        [*range(min(first, added)), *range(added, ndmin), *range(first, added)]
    )


def _concatenated(key: Any, axis: int, ndmin: int, position: int) -> Any:
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        if (directive := items.pop(0)) in ("r", "c"):
            raise UnsupportedError(
                f"the directive {directive!r} makes an np.matrix, which cannot be traced.",
                "Leave it out, and reshape the result to a row or a column.",
            )
        numbers = [int(number) for number in directive.split(",")]
        axis, ndmin, position = (*numbers, *(axis, ndmin, position)[len(numbers) :])
    if any(isinstance(item, str) for item in items):
        raise ValueError("special directives must be the first entry.")
    parts = [_widened(item, ndmin, position) for item in items]
    types = (x if np.isscalar(x) else part for x, part in zip(items, parts, strict=True))
    dtype = np.result_type(*map(promotion_type, types))
    return np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


def _grid_line(item: slice, dtype: Any) -> Any:
    start, stop, step = _ends(item)
    if np.iscomplexobj(step):
        count = int(abs(step))
        step = (stop - start) / (count - 1) if count != 1 else 1
    else:
        count = count_steps(start, stop, step)
    return as_array(np.arange(count, dtype=dtype) * step + start)


def _grid(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice):
        return _range_of(key)
    numbers = (abs(x) if np.iscomplexobj(x) else x for item in key for x in _ends(item))
    dtype = np.result_type(*map(promotion_type, numbers))
    grids = ix_(*(_grid_line(item, dtype) for item in key))
    return grids if sparse else np.stack(np.broadcast_arrays(*grids), dtype=dtype)


class Subscriptable:
    """Stands for one of NumPy's objects that make an array from a subscript."""

    def __init__(self, numpys: Any, from_traced: Callable[[Any], Any]) -> None:
        self._numpys, self._from_traced = numpys, from_traced
        self.__doc__ = numpys.__doc__

    def __getitem__(self, key: Any) -> Any:
        return self._from_traced(key) if has_array(key) else adopt(self._numpys[key], [key])


r_ = Subscriptable(np.r_, functools.partial(_concatenated, axis=0, ndmin=1, position=-1))
c_ = Subscriptable(np.c_, functools.partial(_concatenated, axis=-1, ndmin=2, position=0))
mgrid = Subscriptable(np.mgrid, functools.partial(_grid, sparse=False))
ogrid = Subscriptable(np.ogrid, functools.partial(_grid, sparse=True))
