"""Tells the router which of NumPy's callables and objects we have our own versions of."""

import random

import numpy as np

from functrans._array import registry
from functrans._array.operands import has_array
from functrans._routing import library, table
from functrans._state.objects import may_hold_traced
from functrans._transforms import stale_caches
from functrans.numpy import _draws, _functional, _subscripts

_GENERATOR_MAKERS = (
    *(np.random.RandomState, np.random.SeedSequence, random.Random),
    *np.random.BitGenerator.__subclasses__(),
)


def _vectorized(function: np.vectorize, route: table.Route) -> table.Callee:
    def call(*args: object, **kwargs: object) -> object:
        if not has_array((args, kwargs)) and not may_hold_traced([function.pyfunc]):
            return library.call_of_opaque(function, args, kwargs)()
        return _functional.call_vectorized(function, route(function.pyfunc), args, kwargs)

    return call


def _calling_back(function: table.Callee) -> table.Callee:
    """What a callback returns may be traced, though no argument is."""

    def call(*args: object, **kwargs: object) -> object:
        if has_array((args, kwargs)):
            return registry.call(function, args, kwargs)
        is_traced = may_hold_traced((args, kwargs))
        return (registry.IMPLEMENTATIONS[function] if is_traced else function)(*args, **kwargs)

    return call


_CALLBACKS: dict[table.Callee, tuple[int, str]] = {
    np.apply_along_axis: (0, "func1d"),
    np.apply_over_axes: (0, "func"),
    np.piecewise: (2, "funclist"),
}
table.CALLBACKS |= {**_CALLBACKS, np.fromfunction: (0, "function")}
table.REPLACEMENTS |= {
    **{
        getattr(np.random, name): _draws.with_plain_result(x)
        for name, x in _draws.FUNCTIONS.items()
    },
    **{make: _draws.seeded_only(make) for make in _GENERATOR_MAKERS},
    **{function: _calling_back(function) for function in _CALLBACKS},
}
table.SUBSCRIPTED |= {
    type(getattr(np, name)): getattr(_subscripts, name) for name in ("r_", "c_", "mgrid", "ogrid")
}
for _comparison in stale_caches.COMPARISONS:
    registry.IMPLEMENTATIONS[_comparison] = stale_caches.checking(
        registry.IMPLEMENTATIONS[_comparison]
    )
table.CALLED[np.vectorize] = _vectorized
table.METHODS |= dict.fromkeys(
    (np.random.Generator, np.random.RandomState), _draws.method_of_generator
)
