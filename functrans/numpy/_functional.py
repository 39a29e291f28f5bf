"""Functions that call the user's. They make the calls that NumPy makes, one at a time.

So a callback may branch on values, and may return traced values that it was not given.
"""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array.array import Array, layout_of, new_array, read
from functrans._array.constants import adopt
from functrans._array.layout import layout_of_ndarray, like_ufunc, order_of_result
from functrans._array.operands import as_array, has_array
from functrans._array.registry import implements
from functrans._core.dispatch import inside_transform
from functrans._core.spec import Shape, common_shape
from functrans.numpy._creation import array
from functrans.numpy._shapes import as_any_array

Outputs = tuple[Any, ...]


def _any_array(x: Any) -> Any:
    """Like ``np.asanyarray``. What is not traced may be of any dtype."""
    return as_any_array(x) if has_array(x) else np.asanyarray(x)


def _buffer(shape: Shape, dtype: Any) -> Any:
    return adopt(np.zeros(shape, dtype), ())


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    source = _any_array(arr)
    axis = normalize_axis_index(axis, source.ndim)
    lines = np.moveaxis(source, axis, -1)
    if 0 in (lead := lines.shape[:-1]):
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = None
    for index in np.ndindex(lead):
        result = _any_array(func1d(lines[(*index, ...)], *args, **kwargs))
        if results is None:
            results = adopt(np.zeros_like(result, shape=lead + result.shape), ())
        results[(*index, ...)] = result
    assert results is not None
    added = range(len(lead), results.ndim)
    return results.transpose([*range(axis), *added, *range(axis, len(lead))])


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    value = _any_array(a)
    ndim = value.ndim
    for given in np.atleast_1d(axes):
        axis = given + ndim if given < 0 else given
        value = func(value, axis)
        if value.ndim != ndim:
            value = np.expand_dims(value, axis)
        if value.ndim != ndim:
            raise ValueError("function is not returning an array of the correct shape")
    return value


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """A function sees only its own elements, since nothing says that it acts on each alone."""
    source = as_any_array(as_array(x))
    if np.isscalar(condlist) or (source.ndim and not isinstance(condlist[0], list | np.ndarray)):
        condlist = [condlist]
    conditions = list(array(condlist, bool))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(array(conditions), axis=0))
    elif len(funclist) != (count := len(conditions)):
        raise ValueError(f"with {count} condition(s), {count} or {count + 1} functions are needed")
    pieces = np.zeros_like(source)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            pieces[condition] = piece
        elif (chosen := source[condition]).size:
            pieces[condition] = piece(chosen, *args, **kw)
    return pieces


@implements(np.fromfunction)
def fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return function(*adopt(np.indices([int(n) for n in shape], dtype), ()), **kwargs)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> Any:
    count = int(count)
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not has_array(items):
        return adopt(np.fromiter(items, dtype, count), ())
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but it had {len(items)} items.")
    made = array(items, np.dtype(dtype).base)
    if made.shape[1:] != np.dtype(dtype).shape:
        raise ValueError("setting an array element with a sequence.")
    return made


def _outputs(result: Any) -> Outputs:
    return result if isinstance(result, tuple) else (result,)


def _gathered(results: list[Any], shape: Shape, dtype: Any, order: Shape | None) -> Any:
    if has_array(results):
        return new_array(read(array(results, dtype).reshape(shape)), order)
    objects = np.fromiter(results, object, len(results)).reshape(shape)
    return adopt(objects.astype(dtype), ())


def _over_elements(vectorized: Any, function: Callable[..., Any], operands: list[Any]) -> Outputs:
    arrays = [_any_array(x) for x in operands]
    shape = common_shape(*(x.shape for x in arrays))
    dtypes, results = vectorized.otypes, []
    if dtypes is None:  # they are those of a trial call
        if any(not x.size for x in arrays):
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        trial = function(*(x[(0,) * x.ndim] for x in arrays))
        dtypes = [_any_array(x).dtype.char for x in _outputs(trial)]
        results = [trial] if vectorized.cache else []
    pairs = zip(arrays, operands, strict=True)
    boxed = (x if type(x) is Array else np.asarray(given, object) for x, given in pairs)
    columns = [np.broadcast_to(x, shape).flatten().tolist() for x in boxed]
    results += [function(*row) for row in zip(*(c[len(results) :] for c in columns), strict=True)]
    layouts = (layout_of(x) if type(x) is Array else layout_of_ndarray(x) for x in arrays)
    order = order_of_result(like_ufunc, *layouts) if len(shape) > 1 else None
    return tuple(
        _gathered(results if len(dtypes) == 1 else [r[i] for r in results], shape, dtype, order)
        for i, dtype in enumerate(dtypes)
    )


def _core_axes(side: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", side)]


def _loop_shape(shape: Shape, names: list[str], lengths: dict[str, int]) -> Shape:
    """What precedes the named axes, whose lengths are noted and must agree with earlier ones."""
    if (split := len(shape) - len(names)) < 0:
        raise ValueError(f"shape {shape} has too few dimensions for the core dimensions {names}")
    for name, length in zip(names, shape[split:], strict=True):
        if lengths.setdefault(name, length) != length:
            raise ValueError(f"inconsistent size for core dimension {name!r}")
    return shape[:split]


def _over_blocks(vectorized: Any, function: Callable[..., Any], operands: list[Any]) -> Outputs:
    inputs, outputs = map(_core_axes, vectorized.signature.split("->"))
    if len(operands) != len(inputs):
        raise TypeError(f"expected {len(inputs)} positional arguments, got {len(operands)}")
    lengths: dict[str, int] = {}
    pairs = list(zip(map(_any_array, operands), inputs, strict=True))
    lead = common_shape(*(_loop_shape(x.shape, names, lengths) for x, names in pairs))

    def whole(names: list[str]) -> Shape:
        if unknown := set(names) - lengths.keys():
            raise ValueError(f"the output dimensions {unknown} cannot be found from size 0 inputs")
        return (*lead, *(lengths[name] for name in names))

    def allocate(dtypes: Any) -> Outputs:
        if dtypes is None:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        return tuple(_buffer(whole(n), dtype) for n, dtype in zip(outputs, dtypes, strict=True))

    arrays = [np.broadcast_to(x, whole(names)) for x, names in pairs]
    buffers: Outputs = ()
    for index in np.ndindex(lead):
        results = [_any_array(x) for x in _outputs(function(*(x[index] for x in arrays)))]
        if len(results) != len(outputs):
            raise ValueError(f"expected {len(outputs)} outputs from pyfunc, got {len(results)}")
        if not buffers:
            for result, names in zip(results, outputs, strict=True):
                _loop_shape(result.shape, names, lengths)
            buffers = allocate(vectorized.otypes or [x.dtype for x in results])
        for buffer, result in zip(buffers, results, strict=True):
            buffer[(*index, ...)] = result
    return buffers or allocate(vectorized.otypes)


def call_vectorized(
    vectorized: Any, pyfunc: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call an ``np.vectorize`` with ``pyfunc`` as its function. Anything may be traced."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    looped = [key for key in given if key not in vectorized.excluded]

    def function(*items: Any) -> Any:
        now = given | dict(zip(looped, items, strict=True))
        return pyfunc(*(now[i] for i in range(len(args))), **{name: now[name] for name in kwargs})

    if not looped:
        return function()
    loop = _over_elements if vectorized.signature is None else _over_blocks
    outputs = loop(vectorized, function, [given[key] for key in looped])
    return outputs[0] if len(outputs) == 1 else outputs


class vectorize(np.vectorize):
    """As ``numpy.vectorize``. The arguments, and what the function returns, may be traced."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if callable(self.pyfunc) and inside_transform():  # a decorator has no function yet
            return call_vectorized(self, self.pyfunc, args, kwargs)
        return super().__call__(*args, **kwargs)
