"""The methods and attributes of ndarray that are not about views."""

import sys
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array.array import Array, allocate, read
from functrans._array.operands import sketch
from functrans._array.registry import IMPLEMENTATIONS, NAMESPACE, call, implements
from functrans._core.dispatch import decide
from functrans._core.errors import ArgumentError, UnsupportedError


def _key(name: str) -> Any:
    """What a method or an attribute is registered under."""
    member = getattr(np.ndarray, name)
    return member if callable(member) else member.__get__


def _forwarded(function: Any) -> Any:
    return lambda *args, **kwargs: call(function, args, kwargs)


for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "cumprod", "cumsum", "dot"),
    *("max", "mean", "min", "nonzero", "prod", "repeat", "round", "searchsorted", "std", "sum"),
    *("take", "trace", "var"),
):
    IMPLEMENTATIONS[_key(_name)] = _forwarded(getattr(np, _name))


@implements(np.ndarray.put)
def _put(array: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    np.put(array, indices, values, mode)


@implements(np.ndarray.choose)
def _choose(array: Array, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    return np.choose(array, choices[0] if len(choices) == 1 else choices, out, mode)


@implements(np.ndarray.compress)
def _compress(array: Array, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return np.compress(condition, array, axis, out)


@implements(np.ndarray.sort)
def _sort(
    array: Array, axis: int = -1, kind: Any = None, order: Any = None, **options: Any
) -> None:
    array[...] = np.sort(array, normalize_axis_index(axis, array.ndim), kind, order, **options)


@implements(np.ndarray.partition)
def _partition(
    array: Array, kth: Any, axis: int = -1, kind: Any = "introselect", order: Any = None
) -> None:
    array[...] = np.partition(array, kth, normalize_axis_index(axis, array.ndim), kind, order)


@implements(_key("device"))
def _device(array: Array) -> str:
    return sketch(array).device


@implements(np.ndarray.to_device)
def _to_device(array: Array, device: Any, /, *, stream: Any = None) -> Array:
    sketch(array).to_device(device, stream=stream)  # rejects all but the CPU
    return array


@implements(NAMESPACE)
def _namespace(api_version: Any) -> ModuleType:
    np.empty(0).__array_namespace__(api_version=api_version)  # rejects what NumPy does not offer
    return sys.modules["functrans.numpy"]


@implements(np.ndarray.tobytes)
def _tobytes(array: Array, order: Any = "C") -> bytes:
    if array.dtype.kind in "fc":  # even under jit alone, whose graph may be differentiated later
        raise UnsupportedError(
            "the bytes of a traced array carry no derivative, so a cache keyed on them would "
            "return a stale one.",
            "Skip the cache while the function is being transformed.",
        )
    plain = allocate(array)
    plain[...] = decide(read(array), "tobytes()")
    return plain.tobytes(order)


def _refusal(name: str, remedy: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        # Not an UnsupportedError, after which NumPy would answer about a copy of a constant.
        raise ArgumentError(
            f"ndarray.{name} needs an array's own memory, which a traced array does not have.",
            remedy,
        )

    return refuse


for _name, _remedy in {
    "base": "Ask np.shares_memory(a, b) or functrans.alias_info(a) instead.",
    "ctypes": "Call compiled code outside the transform.",
    "data": "Use the array itself, or take its buffer outside the transform.",
    "resize": "Make a new array with np.resize, np.pad or reshape.",
    "setfield": "Assign to the array, or to its .real or .imag.",
}.items():
    IMPLEMENTATIONS[_key(_name)] = _refusal(_name, _remedy)
