"""What NumPy's functions and Python's operators do when a traced value meets a pandas object."""

import operator
from typing import Any

import numpy as np

from functrans._array.constants import IN_PLACE, map_nested, name_of
from functrans._array.foreign import Role
from functrans._array.operands import as_array
from functrans._array.registry import call, implements
from functrans._core.lazy_imports import finish_imports
from functrans._data import pandas_construction, pandas_methods  # noqa: F401  # which register
from functrans._data.alignment import conformed, model_of, pointwise, product
from functrans._data.container import (
    DELEGATING,
    Arguments,
    Function,
    Keywords,
    delegate,
    is_pointwise,
)
from functrans._data.labelled import Labelled, Series, labelled_view, parts
from functrans._data.labels import Labels, is_real

# These are known to drop labels, so they need not be tried on a model first.
_DROP_LABELS = frozenset(
    {np.dot, np.where, np.concatenate, np.stack, np.column_stack, np.outer, np.einsum, np.interp}
)


def _bare(x: Any) -> Any:
    """What ``np.asarray`` makes of it."""
    return x.to_numpy() if is_real(x) or isinstance(x, Labelled) else x


def _update(function: Function, target: Any, other: object) -> Any:
    if isinstance(target, Labelled):
        labels = target._labels
        target._become(
            conformed(IN_PLACE[function](target, other), labels), labels, new_memory=True
        )
        return target
    if not isinstance(target, np.ndarray):  # a scalar, whose name is rebound
        return IN_PLACE[function](target, other)
    model = model_of(function, target, other)
    out = function(target, parts(other)[0])  # pandas puts labels on the array that it wrote to
    return labelled_view(as_array(out), Labels.of(model)) if is_real(model) else out


def _keeps_labels(function: Function, args: Arguments, kwargs: Keywords) -> bool:
    """Most of NumPy converts its arguments first, but some of it works on them as they are."""
    is_numpys = name_of(function).startswith(("numpy.", "ndarray.clip"))
    is_repeatable = not any(map(callable, (*args, *kwargs.values()))) and "random" not in name_of(
        function
    )
    if function in _DROP_LABELS or not (is_numpys and is_repeatable):
        return False
    results: list[object] = []
    try:
        map_nested(results.append, model_of(function, *args, **kwargs))
    except (ArithmeticError, IndexError, ValueError):
        return False  # ones do not suit the function
    return any(map(is_real, results))


@implements(Role.LABELLED)
def _call(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    if function in IN_PLACE:
        return _update(function, *args)
    if function is divmod:
        return args[0] // args[1], args[0] % args[1]
    if not kwargs and len(args) == getattr(function, "nin", len(args)):
        if function in (operator.matmul, np.matmul):
            return product(*args)
        if is_pointwise(function):
            return pointwise(function, args)
    if function in DELEGATING and args and (is_real(args[0]) or isinstance(args[0], Labelled)):
        return delegate(function, (_traced(args[0]), *args[1:]), kwargs)
    owner = getattr(function, "__self__", function)
    if isinstance(owner, np.ufunc) and function.__name__ != "at":
        Series._refuse(f"this use of {name_of(function)}")
    if _keeps_labels(function, args, kwargs):
        Series._refuse(name_of(function))
    return call(function, *map_nested(_bare, (args, kwargs)))


def _traced(x: Any) -> Labelled:
    """A real object as one of ours, whose methods can take traced arguments."""
    if isinstance(x, Labelled):
        return x
    return labelled_view(as_array(parts(x)[0]), Labels.of(x))


finish_imports(globals())
