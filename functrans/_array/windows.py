"""``Window``, an array inside a body whose shape differs from step to step, as ``a[i, :i]`` does.

It is a box in an ordinary array. ``_staging/window_functions.py`` says what can be done with one.
Anything else needs its shape, and so leaves the loop to Python.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from functrans._array.array import Array, cell_of, layout_of, read, region_of, result, writable_cell
from functrans._array.boxes import Box, Integer, Span, as_integer, as_value
from functrans._array.callers import ufunc_protocol
from functrans._array.constants import IN_PLACE, run_on_foreign
from functrans._array.foreign import Role
from functrans._array.kinds import ARRAY, SCALAR, WEAK
from functrans._array.operands import ArrayLike, value_of
from functrans._core import pytree
from functrans._core.dispatch import BODIES, Op, Tensor, decide, derivative_order, open_body
from functrans._core.errors import deferral, not_staged
from functrans._core.sizes import Size
from functrans._core.spec import DType, NDArray, Value, as_index
from functrans._ops.control import check
from functrans._ops.pointwise import convert, equal
from functrans._ops.shapes import broadcast
from functrans._ops.sizes import size_value
from functrans._ops.windows import put_window, within

_INTP = np.dtype(np.intp)


def speculate(holds: Value, problem: str = "shapes that vary from step to step do not fit") -> None:
    """Stop the compiled program unless it holds.

    Python then runs the call, and has the last word.
    """
    check(holds, error=deferral(problem, getattr(open_body.get(), "site", None)))


def varies(x: object) -> bool:
    """Whether it is a number that a body cannot decide."""
    is_in_body = type(x) is Array and bool(BODIES) and open_body.get() is not None
    return is_in_body and isinstance(value := read(x), Tensor) and not value.can_be_decided()  # type: ignore[arg-type]


def integer_of(x: Any) -> Integer:
    if type(x) is Array and not x.shape and x.dtype.kind in "iu":
        return as_integer(convert(read(x), _INTP))
    if type(x) is Size:
        return as_integer(size_value(x))  # type: ignore[arg-type]
    return max(min(operator.index(x), 2**62), -(2**62))


class Spread(NamedTuple):
    """What a mask selected, left in its places, with zeros elsewhere.

    It lets ``z[m] = z[m] ** 2`` be one ``where``. The gathered elements are then dead code.
    """

    mask: Value
    array: Array

    @staticmethod
    def of(mask: Value, array: Array) -> "Spread":
        return Spread(mask, _where(mask, array, np.zeros((), array.dtype)))


def _where(mask: Value, chosen: Array, otherwise: Array | NDArray) -> Array:
    """With a mask of the first axes."""
    return np.where(Array(mask)[(..., *[None] * (chosen.ndim - mask.ndim))], chosen, otherwise)  # type: ignore[return-value]


class OpenSized(ArrayLike):
    """Passes for an ``_imitated``, but has a length that a body cannot decide."""

    _role: ClassVar[Role] = Role.WINDOW
    _imitated: ClassVar[type]
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("functrans.")
        return type(self) if is_ours else self._imitated

    @ufunc_protocol
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return run_on_foreign(
            ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
        )

    def __array_function__(
        self, function: object, types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Any:
        return run_on_foreign(function, args, kwargs)


class Window(OpenSized):
    _imitated: ClassVar[type] = np.ndarray
    __array_priority__ = 200.0

    def __init__(self, array: Array, spans: Sequence[Span]) -> None:
        self.array, self.spans = array, spans
        self.key: object = None  # that gave it
        self._spread: tuple[Spread, Value] | None = None

    @property
    def spread(self) -> Spread | None:
        """Its other form, if it came from a mask and has not been written to since."""
        is_current = self._spread is not None and self._spread[1] is read(self.array)
        return self._spread[0] if self._spread and is_current else None

    @spread.setter
    def spread(self, spread: Spread) -> None:
        self._spread = spread, read(self.array)

    @staticmethod
    def of(padded: Array, spans: Sequence[Span]) -> "Window | Array":
        """The first elements of a new array, along each axis as many as a span has."""
        if all(isinstance(span.count, int) for span in spans):
            return padded
        return Window(padded, [span._replace(start=0, step=1) for span in spans])

    @property
    def axes(self) -> list[Span]:
        return [span for span in self.spans if span.is_kept]

    def _box(self) -> Box:
        return Box(cell_of(self.array), layout_of(self.array), self.spans)

    def with_axes(self, axes: Sequence[Span]) -> "Window":
        """The same elements, described by counts that are known to be equal to its own."""
        others = iter(axes)
        pairs = ((span, next(others) if span.is_kept else span) for span in self.spans)
        return Window(self.array, [a._replace(count=b.count, size=b.size) for a, b in pairs])

    def padded(self, fill: float = 0) -> Array:
        is_whole = self._box().sizes == self.array.shape and all(
            (span.start, span.step) == (0, 1) for span in self.spans
        )
        value = read(self.array) if is_whole else self._box().read()
        counts = (as_value(span.count) for span in self.axes)
        return Array(within(value, *counts, fill=fill) if is_whole or fill else value)

    def store(self, new: Value, op: Op = put_window) -> None:
        writable_cell(self.array)
        self._box().write(broadcast(new, self._box().sizes), op)

    def _as_operand(self) -> Array:
        """An ordinary view. A slice like ``d[i:i + 2]`` is taken not to be cut short."""
        spans = []
        for span in self.spans:
            count = span.count
            if isinstance(count, Tensor) and not count.can_be_decided() and span.is_likely_full:
                speculate(
                    equal(count, as_index(span.size)), "a slice is cut short by the array's end"
                )
                count = span.size
            count = int(decide(as_value(count), "the shape of a slice"))
            spans.append(span._replace(count=count, size=count))
        return region_of(*self._box()._replace(spans=spans).as_view(), self.array._kind)

    @property
    def base(self) -> Array:  # type: ignore[override]
        return self.padded()

    @property
    def shape(self) -> tuple[Any, ...]:
        counts = (span.count for span in self.axes)
        return tuple(n if isinstance(n, int) else Array(n, None, WEAK) for n in counts)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> Any:
        return functools.reduce(operator.mul, self.shape)

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def T(self) -> "Window":
        return Window(self.array.T, self.spans[::-1])

    def __len__(self) -> int:
        return len(self._as_operand())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._as_operand())

    def __bool__(self) -> bool:
        return bool(self._as_operand())

    def __repr__(self) -> str:
        return repr(self._as_operand())

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        raise not_staged("it makes a plain array of one whose shape varies from step to step")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute '{name}'")
        if not callable(method := getattr(np.ndarray, name)):
            return getattr(self._as_operand(), name)
        return lambda *args, **kwargs: run_on_foreign(method, (self, *args), kwargs)

    def __getitem__(self, key: object) -> Any:
        found = narrowed(self.array, self.spans, key)
        return self._as_operand()[key] if found is None else found

    def __setitem__(self, key: object, new: object) -> None:
        run_on_foreign(operator.setitem, (self, key, new), {})


def _forward(function: Callable[..., object], is_reflected: bool = False) -> Callable[..., object]:
    return lambda *operands: run_on_foreign(function, operands[:: -1 if is_reflected else 1], {})


OPERATORS = (
    *IN_PLACE.values(),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    *(operator.neg, operator.pos, operator.abs, operator.invert),
)
for _function in (*IN_PLACE, *OPERATORS):
    setattr(Window, f"__{_function.__name__.strip('_')}__", _forward(_function))
for _function in IN_PLACE.values():
    setattr(Window, f"__r{_function.__name__.strip('_')}__", _forward(_function, True))


pytree.register(Window, lambda x: ([x._as_operand()], None), lambda _, children: children[0])


def moves(key: object) -> bool:
    """Whether a key has a slice that had better not be decided. This test is on a hot path."""
    for item in key if type(key) is tuple else (key,):
        if type(item) is not slice or not (type(item.start) is Array or type(item.stop) is Array):
            continue
        if type(item.start) is type(item.stop) or varies(item.start) or varies(item.stop):
            return True
    return False


def is_moving_mask(key: object, array: Array) -> bool:
    """Whether it is a mask of an array's first axes, with a count that a body cannot decide."""
    is_mask = type(key) is Array and key.dtype.kind == "b" and key.size > 0 and key.ndim > 0
    return is_mask and varies(key) and array.shape[: key.ndim] == key.shape  # type: ignore[attr-defined]


def _ranks(mask: Array) -> tuple[Any, Span]:
    """For each element of a mask, how many before it are true. The span is that of all those."""
    count = integer_of(np.sum(mask))
    if isinstance(count, Tensor):
        count.assume_limits(0, mask.size)
    return np.cumsum(mask) - mask.ravel(), Span(0, count, 1, mask.size, is_likely_full=False)


def true_places(mask: Array) -> Any:
    """``np.flatnonzero``. The places that are false all go to a spare one at the end."""
    (ranks, span), places = _ranks(mask), Array(np.zeros(mask.size + 1, np.intp))
    places[np.where(mask.ravel(), ranks, mask.size)] = np.arange(mask.size)
    return Window.of(places[:-1], [span])


def masked(array: Array, mask: Array) -> Any:
    found = array.reshape(mask.size, *array.shape[mask.ndim :])[true_places(mask)]
    # Under a derivative the zeros would pass for special points.
    if type(found) is Window and not derivative_order():
        found.spread = Spread.of(read(mask), array)
    return found


def assign_masked(array: Array, mask: Array, new: Window) -> None:
    if (spread := new.spread) and spread.mask is read(mask) and spread.array.shape == array.shape:
        whole = Array(value_of(spread.array, array.dtype))
    else:
        (ranks, span), rest = _ranks(mask), array.shape[mask.ndim :]
        rows = Array(np.zeros((mask.size, *rest), array.dtype))
        Window(rows, [span, *map(Span.whole, rest)])[...] = new
        whole = rows[ranks].reshape(array.shape)
    array[...] = _where(read(mask), whole, array)


def _is_basic(item: object) -> bool:
    if type(item) is Array:
        return item._kind in (SCALAR, WEAK) and item.dtype.kind in "iu"
    return item is None or item is ... or type(item) in (int, slice) or isinstance(item, np.integer)


def _expanded(key: object, ndim: int) -> list[Any] | None:
    """An item for each axis, and None for each new one. None if it is not all basic and sound."""
    items: list[Any] = list(key) if type(key) is tuple else [key]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    spare = ndim - sum(item is not None and item is not ... for item in items)
    if not all(map(_is_basic, items)) or spare < 0 or len(ellipses) > 1:
        return None
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[slice(None)] * spare, *items[place + 1 :]]


def narrowed(array: Array, spans: Sequence[Span], key: object, as_target: bool = False) -> Any:
    """What a key selects from a box in an array. None if that takes the key's values."""
    items = _expanded(key, sum(span.is_kept for span in spans))
    if items is None or array._kind is not ARRAY:
        return None
    rest, found, axis = list(spans), list[Span](), 0
    for item in items:
        while rest and not rest[0].is_kept:
            found.append(rest.pop(0))
        if item is None:
            array = array[(slice(None),) * len(found) + (None,)]
            found.append(Span.whole(1))
        elif type(item) is not slice:
            found.append(rest.pop(0).picked(integer_of(item), axis, speculate))
        else:
            [_, _, step] = slice(None, None, item.step).indices(0)
            start, stop = (None if x is None else integer_of(x) for x in (item.start, item.stop))
            found.append(rest.pop(0).sliced(start, stop, step))
        axis += item is not None
    window = Window(array, [*found, *rest])
    was_open = not all(isinstance(span.count, int) for span in spans)
    if any(map(varies, window.shape)) or (was_open and Array in map(type, window.shape)):
        window.key = key
        return window
    view = Window(array, [x._replace(is_likely_full=False) for x in window.spans])._as_operand()
    return view if view.shape or as_target else result(read(view))
