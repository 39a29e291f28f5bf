"""Runs NumPy's own functions on constants, and makes their results able to receive traced values.

Nothing traced ever comes this way: a function with no implementation refuses such an argument.
"""

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.foreign import Role, has_foreign, role_of
from functrans._array.kinds import WEAK
from functrans._array.layout import WRITEABLE, layout_of_ndarray
from functrans._array.operands import SEQUENCES, ArrayLike, arrays_in, converted, is_constant
from functrans._array.registry import (
    IMPLEMENTATIONS,
    ON_CONSTANTS,
    ON_FOREIGN,
    call,
    implements,
)
from functrans._core import support
from functrans._core.dispatch import inside_transform
from functrans._core.errors import UnsupportedError
from functrans._core.spec import SUPPORTED_DTYPES, NDArray

IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in (
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
        *("and", "or", "xor", "lshift", "rshift"),
    )
}


def map_nested(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to everything in nested lists, tuples and dicts."""
    if type(tree) is dict:
        return {name: map_nested(function, item) for name, item in tree.items()}
    if not issubclass(type(tree), SEQUENCES):  # isinstance would ask an Array for its class
        return function(tree)
    items = [map_nested(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def _ndarrays_in(tree: Any) -> Iterator[NDArray]:
    for item in tree.values() if type(tree) is dict else tree:
        if isinstance(item, (list, tuple, dict)):
            yield from _ndarrays_in(item)
        elif isinstance(item, np.ndarray):
            yield item


def adopt(results: Any, arguments: Sequence[Any]) -> Any:
    """Inside a transform, make an Array of each result whose memory nothing else can reach."""
    if not inside_transform():
        return results

    if type(results) is np.ndarray:
        return _adopted(results, _ndarrays_in(arguments))
    reachable = [*_ndarrays_in(arguments)]

    def adopt_one(x: Any) -> Any:
        siblings = [other for other in _ndarrays_in([results]) if other is not x]
        return _adopted(x, reachable + siblings) if type(x) is np.ndarray else x

    return map_nested(adopt_one, results)


def _adopted(x: NDArray, others: Iterable[NDArray]) -> Any:
    if x.dtype not in SUPPORTED_DTYPES or not x.flags.num & WRITEABLE:
        return x
    for other in others:
        if other is x or np.may_share_memory(x, other):
            return x
    if x.flags.c_contiguous:
        return Array(x)
    return Array(x, layout) if (layout := layout_of_ndarray(x)).is_nested() else x


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"numpy.{owner.__name__}.{function.__name__}"
    named: Any = owner if function.__name__ == "__get__" else function
    module = getattr(named, "__module__", None)
    return (
        f"{module}.{named.__name__}" if module else getattr(named, "__qualname__", named.__name__)
    )


def _as_size(x: Any) -> Any:
    """A traced Python integer is most likely a size, and a capture can guard on its value."""
    return int(x) if type(x) is Array and x._kind is WEAK and x.dtype.kind == "i" else x


@implements(ON_FOREIGN)
def run_on_foreign(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Take a convertible object as its array, and leave a container to what knows its kind."""
    args, kwargs = map_nested(
        lambda x: converted(x) if role_of(type(x)) is Role.CONVERTIBLE else x, (args, kwargs)
    )
    given: list[object] = []
    map_nested(given.append, (args, kwargs))
    roles = {role_of(type(x)) for x in given}
    role = next(
        (role for role in (Role.MATRIX, Role.WINDOW, Role.MASKED, Role.LABELLED) if role in roles),
        None,
    )
    if role is None:
        return call(function, args, kwargs)
    writes = function in IN_PLACE or function is operator.setitem or kwargs.get("out") is not None
    is_ours = any(isinstance(x, ArrayLike) for x in given)
    if not (writes or is_ours or function is operator.getitem) and is_constant(given):
        return _run_plainly(function, args, kwargs, None)
    if role not in (Role.WINDOW, Role.MATRIX):
        support.FOR_ARRAYS[str(role.value)]()
    return IMPLEMENTATIONS[role](function, args, kwargs)


@implements(ON_CONSTANTS)
def run_on_constants(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], refusal: Exception | None
) -> Any:
    if has_foreign((*args, *kwargs.values())):
        return run_on_foreign(function, args, kwargs)
    return _run_plainly(function, args, kwargs, refusal)


def _run_plainly(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], refusal: Exception | None
) -> Any:
    args, kwargs = map_nested(_as_size, (args, kwargs))
    if not is_constant((args, kwargs)):
        raise refusal or UnsupportedError(
            f"{name_of(function)} is not supported on traced arrays.",
            "Write it with supported functions, or call it outside the transform.",
        )
    if getattr(function, "__name__", "") == "at" or kwargs.get("out") is not None:
        # `ufunc.at` ignores the read-only flag, which is what stops other writes to the copies.
        raise refusal or UnsupportedError(
            f"{name_of(function)} cannot write into an array that was made inside a transform.",
            "Compute the result first, and then assign it.",
        )
    plain = map_nested(lambda x: np.asarray(x) if type(x) is Array else x, (args, kwargs))
    try:
        return adopt(function(*plain[0], **plain[1]), plain)
    except ValueError as error:
        if "read-only" not in str(error) or any(map(callable, (*args, *kwargs.values()))):
            raise  # a second attempt would run the user's callback twice
    del plain
    return _run_on_writable_copies(function, args, kwargs)


def _run_on_writable_copies(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For compiled code that writes to an argument, or that merely demands the right to."""
    arrays = {id(x): x for x in arrays_in((args, kwargs)) if isinstance(x, np.ndarray)}
    copies = {key: np.array(x) for key, x in arrays.items()}
    plain = map_nested(lambda x: copies.get(id(x), x), (args, kwargs))
    originals = {id(copies[key]): x for key, x in arrays.items()}
    out = map_nested(lambda x: originals.get(id(x), x), function(*plain[0], **plain[1]))
    out = adopt(out, plain)
    written = {
        key: copies[key].copy()
        for key, x in arrays.items()
        if copies[key].tobytes() != np.array(x).tobytes()
    }
    watched = list(map(weakref.ref, copies.values()))
    copies.clear()
    del plain
    overlap = any(np.shares_memory(arrays[a], arrays[b]) for a in written for b in arrays if a != b)
    if overlap or any(copy() is not None for copy in watched):
        raise UnsupportedError(
            f"{name_of(function)} needs the memory of an array that was made inside a transform.",
            "Call it outside the transform.",
        )
    for key, values in written.items():
        arrays[key][...] = values
    return out
