"""``Series``, ``DataFrame`` and ``concat``, when routed code gives them traced values."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from functrans._array.array import Array, is_traced
from functrans._array.foreign import is_container
from functrans._array.operands import arrays_in, as_array, has_array
from functrans._array.overlays import overlaid
from functrans._array.registry import implements
from functrans._data.alignment import model_of
from functrans._data.container import Function, Numbers
from functrans._data.labelled import DataFrame, decided, has_labels, labelled, parts
from functrans._data.labels import Labels, gather, numbers_in

_DTYPE_AND_COPY = ("dtype", "copy")
_PARAMETERS: dict[Function, tuple[str, ...]] = {
    pd.Series: ("data", "index", "dtype", "name", "copy"),
    pd.DataFrame: ("data", "index", "columns", "dtype", "copy"),
    pd.concat: ("objs",),
}


def _each(function: Function, data: object) -> Any:
    """Map over the numbers and arrays in what pandas takes as data. None marks a missing one."""
    if isinstance(data, Mapping):
        return {key: _each(function, x) for key, x in data.items()}
    if isinstance(data, list | tuple):
        items = [_each(function, x) for x in data]
        return data._make(items) if hasattr(data, "_make") else type(data)(items)
    return None if data is None else function(data)


def _positions(pieces: list[Numbers], x: object) -> Any:
    """Add an operand's values to the pieces, and give pandas their positions in its place."""
    if is_container(x) and not has_labels(x):
        DataFrame._refuse("taking values from a masked array")
    values, labels = parts(x)
    values, start = as_array(values), sum(piece.size for piece in pieces)
    pieces.append(values)
    if labels:
        return labels.positions(start)
    at = np.arange(start, start + values.size, dtype=float).reshape(values.shape)[()]
    return pd.Index(at, name=x.name) if isinstance(x, pd.Index) else at


def _make(function: Function, /, *args: object, **kwargs: object) -> Any:
    names = _PARAMETERS[function]
    options = dict(zip(names, args, strict=False), **kwargs)
    if len(options) < len(args) + len(kwargs):
        return function(*args, **kwargs)  # raises pandas' own error
    data = _each(overlaid, options.pop(names[0], None))
    if not has_array((data, options)):
        return function(*args, **kwargs)
    if any(is_traced(x) and x.dtype.kind in "fc" for x in arrays_in(options)):
        DataFrame._refuse("using traced floats as labels")
    options = decided(options)
    if not has_array(data):
        return function(data, **options)
    if options.get("copy") is False and type(data) is Array:
        DataFrame._refuse("sharing an array's memory by `copy=False`")
    model = model_of(function, data, **options)
    dtype = numbers_in(model).dtype
    if model.ndim == 2 and any(column != dtype for column in model.dtypes):
        DataFrame._refuse("having columns of different dtypes")
    pieces: list[Numbers] = []
    placing = {name: x for name, x in options.items() if name not in _DTYPE_AND_COPY}
    positions = function(_each(partial(_positions, pieces), data), **placing)
    if not all(np.can_cast(piece.dtype, dtype, "same_kind") for piece in pieces):
        DataFrame._refuse(f"converting to {dtype}")  # pandas checks that nothing is lost
    pool = np.concatenate([piece.astype(dtype).ravel() for piece in pieces])
    return labelled(gather(pool, positions), Labels.of(model))


for _function in _PARAMETERS:
    implements(_function)(partial(_make, _function))
