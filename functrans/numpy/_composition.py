"""Registers a function that is composed of others, and whose results are new arrays.

The layout of a result decides whether a later reshape is a view, so it must be NumPy's, however
differently we computed the values. NumPy is asked, once for each shape and layout of the operands.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, layout_of, read
from functrans._array.constants import map_nested
from functrans._array.layout import Layout, dense, layout_of_ndarray
from functrans._array.operands import as_array
from functrans._array.registry import IMPLEMENTATIONS, Implementation
from functrans._array.views import is_scalar
from functrans._core.dispatch import example
from functrans._core.quiet import quietly
from functrans._core.sizes import OPEN, for_any_size, peeking, sizes_of, typical
from functrans._transforms.leaves import is_array

_AS_IT_IS = contextlib.nullcontext()
_REMEMBERED = 4096
_layouts: dict[Any, Any] = {}


def composed(*functions: Any) -> Callable[[Implementation], Implementation]:
    """Like ``implements``. Whatever views the implementation returns, callers get new arrays.

    An array passed in as ``out``, by keyword or by position, must be returned by ``deliver``.
    """

    def register(implementation: Implementation) -> Implementation:
        for function in functions:
            IMPLEMENTATIONS[function] = _laid_out(implementation, function)
        return implementation

    return register


def _laid_out(implementation: Callable[..., Any], function: Any) -> Callable[..., Any]:
    code = getattr(implementation, "__code__", None)
    positional = code.co_varnames[: code.co_argcount] if code else ()
    out_position = positional.index("out") if "out" in positional else None

    @functools.wraps(implementation)
    def run(*args: Any, **kwargs: Any) -> Any:
        made = implementation(*args, **kwargs)
        out = args[out_position] if out_position is not None and out_position < len(args) else None
        if out is not None or kwargs.get("out") is not None:
            return made
        results: list[Any] = []
        map_nested(results.append, made)
        layouts = None
        if any(map(_has_an_order, results)):
            with peeking() if OPEN else _AS_IT_IS:
                layouts = _numpys_layouts(function, args, kwargs)
        remaining = iter(layouts or ())
        return map_nested(lambda x: _new(x, next(remaining, None)), made)

    return run


@for_any_size
def _has_an_order(x: object) -> bool:
    return sum(n > 1 for n in getattr(x, "shape", ())) > 1


def _new(x: Any, layout: Layout | None) -> Any:
    if type(x) is np.ndarray and x.dtype.kind in "biufc":
        x = as_array(x)
    if type(x) is not Array or is_scalar(x):
        return x
    if OPEN and layout and sizes_of(x.shape) and layout.shape == tuple(map(typical, x.shape)):
        layout = dense(x.shape, layout.order)
    fits = layout is not None and layout.shape == x.shape and not layout.is_contiguous()
    return Array(read(x), layout if fits else None)


def _key(x: Any) -> Any:
    if isinstance(x, list | tuple | dict):
        return type(x), *map(_key, x.items() if isinstance(x, dict) else x)
    if is_array(x):
        layout = layout_of(x) if type(x) is Array else layout_of_ndarray(x)
        return layout.shape, layout.strides, x.dtype
    is_number = type(x) is Array or isinstance(x, float | complex | np.inexact)
    return x.__class__ if is_number or type(x).__hash__ is None or callable(x) else x


def _stand_in(x: Any) -> Any:
    """A real array with an Array's layout, and with its values if it has any."""
    if type(x) is not Array:
        return typical(x)
    values: Any = example(read(x))
    if values is None:  # regular, ascending and positive, which suits most functions
        is_matrix = x.ndim > 1 and x.dtype.kind in "fc"
        values = np.eye(x.shape[-2], x.shape[-1]) + 1 if is_matrix else x.dtype.kind in "fc"
    if is_scalar(x):
        return x.__class__(values)
    layout = layout_of(x)
    memory = np.zeros(len(layout.span) + 1, x.dtype)
    start = (layout.offset - layout.span.start) * x.itemsize
    twin = np.ndarray(x.shape, x.dtype, memory, start, [s * x.itemsize for s in layout.strides])
    twin[...] = values
    return twin


def _numpys_layouts(function: Any, args: Any, kwargs: Any) -> list[Layout | None] | None:
    key = function, _key((args, kwargs))
    if key not in _layouts:
        found: list[Any] = []
        with quietly():
            try:
                args, kwargs = map_nested(_stand_in, (args, kwargs))
                map_nested(found.append, function(*args, **kwargs))
            except (ArithmeticError, IndexError, ValueError):
                return None  # the stand-in values do not suit the function
        if len(_layouts) >= _REMEMBERED:
            _layouts.clear()
        layouts = [layout_of_ndarray(x) if type(x) is np.ndarray else None for x in found]
        _layouts[key] = [
            x._replace(writeable=True) if x and x.is_nested() else None for x in layouts
        ]
    return _layouts[key]  # type: ignore[no-any-return]
