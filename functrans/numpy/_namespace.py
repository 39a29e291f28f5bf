"""Fills a module of ours with the names of one of NumPy's."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.constants import adopt
from functrans._array.operands import has_array
from functrans._array.registry import IMPLEMENTATIONS, call
from functrans._core.dispatch import inside_transform
from functrans._core.lazy_imports import finish_import

_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")

# These get values from the user's code, so their results may be traced though no argument is.
_CALL_BACK = (np.apply_along_axis, np.apply_over_axes, np.piecewise, np.fromfunction, np.fromiter)

# Inside a transform their results hold zeros, so that no graph keeps leftover memory.
_UNINITIALISED = (np.empty, np.empty_like)


def traceable(function: Any, module: str) -> Callable[..., Any]:
    """NumPy's function, made to see traced values inside lists and to return Arrays."""
    calls_back, is_uninitialised = function in _CALL_BACK, function in _UNINITIALISED

    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if has_array(args) or (kwargs and has_array(kwargs)):
            return call(function, args, kwargs)
        if calls_back and inside_transform():
            return IMPLEMENTATIONS[function](*args, **kwargs)
        made = function(*args, **kwargs)
        if is_uninitialised and inside_transform() and made.dtype.kind in "biufc":
            made.fill(0)
        return adopt(made, (args, kwargs))

    wrapper.__module__ = module
    if isinstance(function, np.ufunc):
        wrapper.__qualname__ = function.__name__
        for name in ("nin", "nout", "nargs", "identity", "signature", "types"):
            setattr(wrapper, name, getattr(function, name))
        for name in _UFUNC_METHODS:
            setattr(wrapper, name, traceable(getattr(function, name), module))
    return wrapper


def counterpart(original: Any, module: str) -> Any:
    """What stands for a library's attribute in our module. Classes and constants are its own."""
    is_function = callable(original) and not isinstance(original, type)
    return traceable(original, module) if is_function else original


def mirror(source: types.ModuleType, namespace: dict[str, Any]) -> tuple[list[str], Any]:
    """The ``__all__`` and ``__getattr__`` of a module that stands in for ``source``."""
    wrappers: dict[int, Any] = {}  # so that aliases such as abs and absolute stay one function
    public = [name for name in source.__all__ if not name.startswith("_")]
    for name in public:
        finish_import(vars(source), name)
        original = vars(source).get(name)
        if name not in vars(source) or name in namespace or isinstance(original, types.ModuleType):
            continue
        if callable(original) and not isinstance(original, type) and hasattr(original, "__name__"):
            original = wrappers.setdefault(id(original), traceable(original, namespace["__name__"]))
        namespace[name] = original
    # The rest are NumPy's own submodules, such as `testing`, which load when first used.
    return public, functools.partial(getattr, source)
