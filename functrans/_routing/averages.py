"""The averages of ``statistics`` for traced numbers, whose originals work in exact fractions."""

import functools
import statistics
from collections.abc import Callable, Iterable
from typing import cast

import numpy as np

from functrans._array.operands import is_constant
from functrans._array.registry import call
from functrans._routing.statements import iterable
from functrans._routing.table import REPLACEMENTS, Callee

# NumPy's equal, with its options.
_EQUALS: dict[Callee, tuple[Callable[..., object], dict[str, int]]] = {
    statistics.mean: (np.mean, {}),
    statistics.variance: (np.var, {"ddof": 1}),
    statistics.stdev: (np.std, {"ddof": 1}),
    statistics.pvariance: (np.var, {}),
    statistics.pstdev: (np.std, {}),
}


def _average(
    function: Callee, /, data: Iterable[object], *args: object, **kwargs: object
) -> object:
    items = list(iterable(data))
    if args or kwargs or is_constant(items):
        return function(items, *args, **kwargs)
    function([0.0] * min(len(items), 2))  # which raises for too few
    equal, options = _EQUALS[function]
    return cast(np.generic, call(equal, (items,), options)).item()


REPLACEMENTS |= {function: functools.partial(_average, function) for function in _EQUALS}
