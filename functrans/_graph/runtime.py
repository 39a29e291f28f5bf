"""What generated modules need at their edges. Each is copied into them, so uses only NumPy."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._core.spec import NDArray, Shape


def expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"this graph was traced for other input: it needs {what}")


def items(given: object, count: int) -> Any:
    expect(isinstance(given, tuple | list) and len(given) == count, f"a sequence of {count}")
    return given


def entries(given: Any, keys: list[object]) -> Any:
    expect(isinstance(given, dict) and list(given) == keys, f"the keys {keys}")
    return given.values()


def static(given: object, traced: object) -> None:
    expect(type(given) is type(traced) and given == traced, repr(traced))


def operand(given: object, shape: Shape, dtype: Any) -> NDArray:
    is_plain = type(given) in (np.ndarray, np.memmap, bool, int, float, complex)
    expect(is_plain or isinstance(given, np.generic), "a plain array or a number")
    value = np.asarray(given)
    fits = value.shape == shape and value.dtype.newbyteorder("=") == dtype
    expect(fits, f"{np.dtype(dtype)} of shape {shape}, not {value.dtype} of shape {value.shape}")
    return value.astype(dtype, copy=False)


def length(given: object, axis: int) -> int:
    shape = getattr(given, "shape", ())
    expect(len(shape) > axis, f"an array with more than {axis} axes")
    return int(shape[axis])


def promotes(given: object, weakly: bool) -> None:
    is_weak = type(given) in (int, float, complex)
    expect(is_weak == weakly, "a Python number" if weakly else "an array or a NumPy scalar")


def writable(given: Any) -> None:
    expect(isinstance(given, np.ndarray), "an array to write to")
    if not given.flags.writeable:
        raise ValueError("assignment destination is read-only")
    reach = 0
    for stride, n in sorted(zip(map(abs, given.strides), given.shape, strict=True)):
        expect(n < 2 or stride > reach or not given.size, "an array that does not overlap itself")
        reach += (n - 1) * stride


def strided(given: Any, traced: list[float]) -> None:
    pairs = zip(given.shape, given.strides, strict=True)
    found = [stride / given.itemsize for n, stride in pairs if n > 1]
    expect(found == traced, f"strides of {traced} elements")


def overlapping(leaves: dict[int, Any], watched: Sequence[int], traced: list[object]) -> None:
    arrays = {position: x for position, x in leaves.items() if isinstance(x, np.ndarray)}
    found = [
        (position, other, a.ctypes.data - b.ctypes.data, a.strides, b.strides)
        for position, a in arrays.items()
        if position in watched
        for other, b in arrays.items()
        if other != position and np.shares_memory(a, b)
    ]
    expect(found == traced, "arguments that overlap as they did then")


def laid_out(value: NDArray, order: Shape) -> NDArray:
    return value.transpose(order).copy().transpose(np.argsort(order))


def read_only(array: NDArray) -> NDArray:
    array.setflags(write=False)
    return array


def region(owner: NDArray, offset: int, shape: Shape, strides: Shape) -> NDArray:
    """The view with this offset and these strides, in elements."""
    steps = [n * owner.itemsize for n in (offset, *strides)]
    return np.lib.stride_tricks.as_strided(owner, (2, *shape), steps)[1, ...]


def spec(shape: Shape, dtype: object) -> Any:
    return types.SimpleNamespace(shape=tuple(shape), dtype=dtype)
