"""The layout check: repeats each Array operation on real ndarrays, and compares the metadata.

A twin has an operand's layout, in memory of its own. It holds the operand's values where there
are any, and otherwise stand-ins, so an operand needs no storage to be checked.
"""

import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.aliases import locate
from functrans._array.array import Array, byte_strides, layout_of, read
from functrans._array.cell import Cell, PickedCell
from functrans._array.constants import map_nested
from functrans._array.foreign import is_container
from functrans._array.kinds import IMAG, REAL, SCALAR, WEAK
from functrans._array.layout import Layout, layout_of_ndarray
from functrans._array.operands import ArrayLike, arrays_in
from functrans._core.dispatch import example
from functrans._core.quiet import quietly
from functrans._core.sizes import Size
from functrans._core.snapshot import address
from functrans._core.spec import NDArray, Value
from functrans._debug.failure import broken

# A Spec can describe an array that no memory would hold.
MAX_STAND_IN = 2**26
# The commonest operations need no filter on warnings, which is slow to set.
_WARN_BY_ERRSTATE = frozenset(
    {operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, operator.getitem}
)


def _contents(value: Value) -> NDArray | int:
    known = example(value)
    if known is not None:
        return known
    return np.eye(*value.shape[-2:]) if len(value.shape) > 1 and value.dtype.kind in "fc" else 0


class _Memory:
    """Real memory for one cell, or for one array that has none."""

    def __init__(self, value: Value, layout: Layout) -> None:
        self._start = (span := layout.span).start
        self.buffer = np.zeros(len(span) + 1, value.dtype)
        self.region(Layout(*layout[:3]))[...] = _contents(value)

    def region(self, layout: Layout) -> NDArray:
        size = 0 if 0 in layout.shape else self.buffer.itemsize
        offset = (layout.offset - self._start) * size
        strides = [stride * size for stride in layout.strides]
        twin = np.ndarray(layout.shape, self.buffer.dtype, self.buffer, offset, strides)
        twin.setflags(write=layout.writeable)
        return twin

    def offset_of(self, twin: NDArray) -> int:
        return self._start + (address(twin) - address(self.buffer)) // self.buffer.itemsize


class Twins:
    def __init__(self) -> None:
        self._memories: dict[Any, tuple[Array, _Memory]] = {}

    def of(self, x: Any) -> Any:
        if type(x) is Size:
            return x.value
        if type(x) is slice:
            return slice(*map(self.of, (x.start, x.stop, x.step)))
        if issubclass(type(x), ArrayLike):
            return self.of(x.base) if is_container(x) else self.of(x.base).flatten()
        if type(x) is not Array:
            if not isinstance(x, np.ndarray) or x.dtype.kind not in "biufc":
                return x
            layout = layout_of_ndarray(x)
            return _Memory(x, layout).region(layout)
        if x._kind in (SCALAR, WEAK):
            number = x.dtype.type(_contents(x._value))
            return number.item() if x._kind is WEAK else number
        cell = _root(x)
        key = cell or id(x)
        if key not in self._memories:
            memory = _Memory(cell.value, cell.layout) if cell else _Memory(x._value, layout_of(x))
            self._memories[key] = x, memory
        twin = self._memories[key][1].region(_settled(x))
        return twin.real if x._kind is REAL else twin.imag if x._kind is IMAG else twin

    def differences(self, ours: Any, theirs: Any) -> dict[str, tuple[Any, Any]]:
        if type(ours) is Array and ours._kind is SCALAR and type(theirs) is ours.dtype.type:
            return {}
        if isinstance(theirs, list | tuple) and isinstance(ours, list | tuple):
            if len(ours) != len(theirs):
                return {"length": (len(ours), len(theirs))}
            return next(filter(None, map(self.differences, ours, theirs)), {})
        facts = {"type": (ours.__class__.__name__, type(theirs).__name__)}
        if isinstance(theirs, np.ndarray | np.generic) and hasattr(ours, "dtype"):
            facts = {
                "being an array": (isinstance(ours, np.ndarray), isinstance(theirs, np.ndarray)),  # type: ignore[dict-item]
                "shape": (ours.shape, theirs.shape),  # type: ignore[dict-item]
                "dtype": (ours.dtype, theirs.dtype.newbyteorder("=")),  # type: ignore[dict-item]
            }
            if type(ours) is Array and type(theirs) is np.ndarray and ours.shape == theirs.shape:
                facts |= self._layout_facts(ours, theirs)
        return {name: pair for name, pair in facts.items() if pair[0] != pair[1]}

    def _layout_facts(self, ours: Array, theirs: NDArray) -> dict[str, tuple[Any, Any]]:
        layout = layout_of(ours)
        facts: dict[str, Any] = {
            "writeability": (layout.writeable, layout_of_ndarray(theirs).writeable)
        }
        if not theirs.size:
            return facts
        long = [axis for axis, n in enumerate(theirs.shape) if n > 1]
        facts["strides"] = [byte_strides(ours)[a] for a in long], [theirs.strides[a] for a in long]
        for operand, memory in self._memories.values():
            views = locate(theirs)[0] == id(memory.buffer)
            is_view = ours is operand or _root(ours) is _root(operand) is not None
            if is_view != views:
                facts["being a view"] = is_view, views
            elif views and ours._cell is operand._cell:
                facts["offset"] = _settled(ours).offset, memory.offset_of(theirs)
        return facts


def _root(array: Array) -> Cell | None:
    return array._cell and array._cell.root


def _settled(array: Array) -> Layout:
    """The array's layout, at the twins of the traced integers that it lies at."""
    cell, layout = array._cell, layout_of(array)
    while isinstance(cell, PickedCell):
        distance = cell.choices.distance_to(list(map(_contents, cell.indices)))
        cell, layout = cell.parent, layout._replace(offset=layout.offset + distance)
    return layout


def _is_callback(x: object) -> bool:
    if type(x) is list:
        return any(map(_is_callback, x))
    return callable(x) and not isinstance(x, type | np.ufunc | np.poly1d)


def _needs_huge_stand_in(x: Array) -> bool:
    value = cell.value if (cell := _root(x)) else x._value
    return max(x.size, math.prod(value.shape)) > MAX_STAND_IN and example(value) is None


def _has_unknown_bound(key: object) -> bool:
    """Whether it is a slice, or holds one, whose shape a stand-in would change."""
    if type(key) is tuple:
        return any(map(_has_unknown_bound, key))
    bounds = (key.start, key.stop) if type(key) is slice else ()
    return any(type(x) is Array and example(read(x)) is None for x in bounds)


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", function))


def compare_with_numpy(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    ours: object,
) -> bool:
    """Raises if ``ours`` differs from NumPy's result, and says whether they could be compared."""
    given = [*args, *kwargs.values()]
    if any(map(_is_callback, given)):
        return False  # the user's code must not run twice
    if any(map(_needs_huge_stand_in, arrays_in([*given, ours]))):
        return False
    if any(map(_has_unknown_bound, given)):
        return False
    twins = Twins()
    name = name_of(function)
    with np.errstate(all="ignore") if function in _WARN_BY_ERRSTATE else quietly():
        args = [map_nested(twins.of, x) for x in args]
        kwargs = {keyword: map_nested(twins.of, x) for keyword, x in kwargs.items()}
        if isinstance(function, types.MethodDescriptorType) and not isinstance(args[0], np.ndarray):
            function, args = getattr(np.asarray(args[0])[()], name), args[1:]
        try:
            theirs = function(*args, **kwargs)
        except (ArithmeticError, IndexError, ValueError):
            return False  # the twins' values, which may be stand-ins, do not suit the operation
    for fact, (mine, numpys) in twins.differences(ours, theirs).items():
        raise broken(
            "layout", f"in the result of {name}, {fact} is {mine}, but NumPy's is {numpys}"
        )
    return True
