"""What routed code calls in place of a function of NumPy, SciPy or the standard library."""

import copy
import functools
import itertools
import random
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans import numpy as traced_numpy
from functrans._array.array import Array, shown
from functrans._array.constants import adopt
from functrans._array.operands import arrays_in, as_array, has_array, is_constant
from functrans._array.registry import call, is_implemented
from functrans._array.sparse import is_sparse
from functrans._core.dispatch import inside_transform
from functrans._routing.numbers import NUMBER_FUNCTIONS
from functrans._transforms.transformed import Transformed
from functrans.numpy import _draws

# The position and keyword of the function that each calls. Any other callable argument is data.
_CALL_BACK: dict[Any, tuple[int | str, ...]] = {
    **dict.fromkeys((map, filter, functools.reduce, itertools.starmap), (0,)),
    **dict.fromkeys((sorted, max, min), ("key",)),
    itertools.accumulate: (1, "func"),
    np.apply_along_axis: (0, "func1d"),
    np.apply_over_axes: (0, "func"),
    np.fromfunction: (0, "function"),
    np.piecewise: (2, "funclist"),
}
_OUR_TRANSFORMS = tuple(
    f"functrans.{x}"
    for x in ("_transforms", "_graph", "_compile", "_control", "_custom.derivatives", "testing")
)
_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial, Transformed)
_GENERATOR_MAKERS = (
    *(np.random.RandomState, np.random.SeedSequence, random.Random),
    *np.random.BitGenerator.__subclasses__(),
)
_NUMBER_FORMAT = re.compile(r"(%%)|%(\(\w+\))?[-+ #0]*\d*(?:\.\d+)?[dieEfFgG]")
_REPEATED = {"scipy.fft": (np.fft, np.fft.__all__), "scipy.integrate": (np, ["trapezoid"])}
_WRITING_METHODS = frozenset({"fill", "put", "sort", "partition", "resize", "setfield"})


def _deepcopy(x: Any, memo: Any = None) -> Any:
    if memo is not None or not inside_transform():
        return copy.deepcopy(x, memo)
    # One pass finds the ndarrays. The second puts an Array wherever the first put a copy of one.
    memo = {}
    copied = copy.deepcopy(x, memo)
    arrays = {key: adopt(item, ()) for key, item in memo.items() if type(item) is np.ndarray}
    return copy.deepcopy(x, arrays) if arrays else copied


def _ndarray(shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any) -> Any:
    made = np.ndarray(shape, dtype, buffer, *args, **kwargs)
    if buffer is None and inside_transform() and made.dtype.kind in "biufc":
        made.fill(0)  # so that a graph never keeps a constant of leftover memory
    return made


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0].__class__ if len(args) == 1 and type(args[0]) is Array else type(*args, **kwargs)


def formatted(template: str, values: Any) -> str:
    """``template % values``. A number with no one value to show appears as its ``repr``."""
    if any(not x.shape and shown(x) is None for x in arrays_in(values)):
        template = _NUMBER_FORMAT.sub(lambda found: found[1] or f"%{found[2] or ''}s", template)
    return template % values  # type: ignore[no-any-return]


def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(iter, count if count >= 0 else None))
    if has_array(items) and count in (-1, len(items)):
        return call(np.array, (items, dtype), {})
    return np.fromiter(items, dtype, count)


def _ndenumerate(arr: Any) -> Any:
    if not has_array(arr):
        return np.ndenumerate(arr)
    array = as_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **NUMBER_FUNCTIONS,
    **{getattr(np.random, name): ours for name, ours in _draws.FUNCTIONS.items()},
    **{make: _draws.seeded_only(make) for make in _GENERATOR_MAKERS},
    copy.deepcopy: _deepcopy,
    np.ndarray: _ndarray,
    np.empty: traced_numpy.empty,
    np.fromfunction: traced_numpy.fromfunction,
    np.fromiter: _fromiter,
    np.ndenumerate: _ndenumerate,
    type: _type,
}


def _plain_method(method: Any, *args: Any, **kwargs: Any) -> Any:
    """A method of a plain ndarray, such as ``MATRIX.dot``, whose arguments may be traced."""
    if method.__name__ in _WRITING_METHODS or not has_array((args, kwargs)):
        return method(*args, **kwargs)
    return getattr(as_array(method.__self__), method.__name__)(*args, **kwargs)


def _is_scientific(function: Any) -> bool:
    """Whether it is a function or a method of NumPy or SciPy."""
    owner = getattr(function, "__self__", function)
    module = getattr(function, "__module__", None) or type(owner).__module__
    if _numpys_equal(function):
        return True
    return isinstance(owner, np.ufunc) or str(module).partition(".")[0] in ("numpy", "scipy")


def _numpys_equal(function: Any) -> Any:
    """NumPy's function, if this is one that SciPy repeats under the same name."""
    name = getattr(function, "__name__", "")
    for module, (numpys, names) in _REPEATED.items():
        if name in names and function is getattr(sys.modules.get(module), name, None):
            return getattr(numpys, name)
    return None


def _scientific(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not has_array((args, kwargs)):
        return function(*args, **kwargs)
    if (numpys := _numpys_equal(function)) and not is_constant((args, kwargs)):
        hints = ("workers", "overwrite_x")  # which change no result
        return call(numpys, args, {key: x for key, x in kwargs.items() if key not in hints})
    of_instance = type(function) is types.MethodType and not isinstance(function.__self__, type)
    if of_instance and not is_implemented(function):
        # The methods of a frozen distribution are registered once, not for each instance.
        function, args = function.__func__, (function.__self__, *args)
    return call(function, args, kwargs)


def _is_hashable(function: Any) -> bool:
    return type(function).__hash__ is not None


def callback_test(function: Any) -> Callable[[int | str, Any], bool] | None:
    """If it calls functions that it is given, what tells them by position or keyword and value."""
    if type(function) is types.FunctionType and function.__module__.startswith(_OUR_TRANSFORMS):
        return lambda place, x: place in (0, "f") or isinstance(x, _FUNCTIONS)
    if type(function) is types.BuiltinMethodType and function.__qualname__ == "list.sort":
        function = sorted
    places = _CALL_BACK.get(function) if _is_hashable(function) else None
    return (lambda place, _: place in places) if places else None


def replacement(function: Any) -> Any:
    """What to call for a callable that is not the user's. Most are left as they are."""
    if not _is_hashable(function):
        return function
    if function in _REPLACEMENTS:
        return _REPLACEMENTS[function]
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray):
        return functools.partial(_plain_method, function) if type(owner) is np.ndarray else function
    if isinstance(owner, np.random.Generator | np.random.RandomState):
        return _draws.method_of_generator(function)
    if _is_scientific(function) and not isinstance(function, type) and not is_sparse(owner):
        return functools.partial(_scientific, function)
    return function
