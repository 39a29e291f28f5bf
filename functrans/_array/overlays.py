"""Lets a plain ndarray take traced values, which its memory cannot hold.

    out = np.zeros(2)    # a real ndarray, which compiled code can use
    out[0] = x           # now a cell stands in for its memory
    return out @ out     # and routed code reads that cell, through any view of `out`

The ndarray keeps its identity, so every name for it stays valid. While the cell is in force the
memory holds a marked NaN, the *poison*. Arithmetic passes the mark on, so a result that code which
is not routed worked out from that memory is known, and refused. When the transform returns, the
cell's value goes back into the memory.
"""

import collections
import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import TypeVar, cast

import numpy as np

from functrans._array.array import Array, cell_of, layout_of, region_of
from functrans._array.cell import Cell
from functrans._array.foreign import Role, role_of
from functrans._array.kinds import ARRAY, IMAG, REAL
from functrans._array.layout import layout_of_ndarray
from functrans._core.dispatch import Level, Tensor, current_level
from functrans._core.errors import UntracedWriteError
from functrans._core.snapshot import address, same_bits, without_repeats
from functrans._core.spec import SUPPORTED_DTYPES, NDArray, Value

Item = TypeVar("Item")

_LONGEST_CHAIN = 32  # of bases. Cython's own buffers are each other's, in a circle
_POISON_BITS = np.uint32(0x7FED_2000)  # a NaN whose mark survives a cast to any float
_POISON = _POISON_BITS.view(np.float32)

_stand_ins: ContextVar[Mapping[int, Array]] = ContextVar(
    "functrans data", default=MappingProxyType({})
)
OVERLAYS: dict[int, "Overlay"] = {}  # by the id of the ndarray that owns the memory


def owner_of(array: NDArray) -> NDArray:
    """The last ndarray among an array's bases."""
    owner, link = array, array.base
    for _ in range(
        _LONGEST_CHAIN
    ):  # `as_strided` and the buffer protocol put other objects between
        if link is None:
            break
        owner = link if isinstance(link, np.ndarray) else owner
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    return owner


def can_overlay(owner: NDArray) -> bool:
    """Memory that belongs to a file or to another library may be read behind our back."""
    return owner.flags.owndata and owner.dtype.newbyteorder("=") in SUPPORTED_DTYPES


class Overlay:
    """A cell over an ndarray's memory. Until it is ``in_force``, the two hold the same values."""

    def __init__(self, owner: NDArray, value: Value, on_write: Callable[["Overlay"], None]) -> None:
        self._owner = weakref.ref(owner, functools.partial(OVERLAYS.pop, id(owner)))
        self._layout = layout_of_ndarray(owner)._replace(writeable=True)
        self.cell = Cell(value, self._layout, math.inf, id(owner))
        self._first_write = functools.partial(_first_write, weakref.ref(self), on_write)
        self.whole = region_of(self.cell, self._layout)
        self.stand_down()
        OVERLAYS[id(owner)] = self

    @property
    def owner(self) -> NDArray | None:
        return self._owner()

    def stand_down(self) -> None:
        """Leave the true values to the memory, which must hold them."""
        self.in_force = self.is_written = False
        self.cell.before_first_write, self.cell.birth = self._first_write, math.inf

    def reload(self, values: NDArray) -> None:
        """Give the cell values shaped as the array, whatever shape its views had led it to."""
        self.cell.replace(values)
        self.cell.layout = self._layout

    def take_over(self) -> None:
        """Hold the array's only true values from now on."""
        self.in_force = self.is_written = True
        self.cell.before_first_write, self.cell.birth = None, Level.newest
        self.cell.nest = level.nest if (level := current_level.get()) else 0
        if (owner := self.owner) is not None:
            owner.view(np.ndarray)[...] = _poison(owner)

    def remove(self) -> None:
        if OVERLAYS.get(self.cell.storage) is self:
            del OVERLAYS[self.cell.storage]

    def was_bypassed(self) -> bool:
        """Whether code that is not routed wrote to the memory, which the cell would not show."""
        owner = self.owner
        return owner is not None and not same_bits(
            np.asarray(owner), np.broadcast_to(_poison(owner), owner.shape)
        )

    def view(self, array: NDArray) -> Array:
        """The Array that stands for one view of the memory."""
        owner = cast(NDArray, self.owner)
        if array is owner and array.shape == self._layout.shape and array.flags.writeable:
            return self.whole
        offset, extra = divmod(address(array) - address(owner), owner.itemsize)
        is_part = owner.dtype.kind == "c" and array.dtype == owner.real.dtype
        is_aligned = not any(stride % owner.itemsize for stride in array.strides)
        is_plain = role_of(type(array)) in (Role.ORDINARY, Role.CONVERTIBLE)
        if not (
            is_aligned and is_plain and (is_part or (array.dtype == owner.dtype and not extra))
        ):
            raise UntracedWriteError(
                f"an array that holds traced values was viewed as a {type(array).__name__} "
                f"of {array.dtype}, which cannot show them.",
                "Convert it with astype, or make that view before anything traced is written.",
            )
        strides = tuple(stride // owner.itemsize for stride in array.strides)
        layout = layout_of_ndarray(array)._replace(offset=offset, strides=strides)
        return region_of(self.cell, layout, (IMAG if extra else REAL) if is_part else ARRAY)

    def plain_view(self, array: Array) -> NDArray:
        """The ndarray for a region of the cell."""
        owner, layout = cast(NDArray, self.owner), layout_of(array)
        plain = owner
        if layout != self._layout:
            strides = [stride * owner.itemsize for stride in layout.strides]
            memory = owner.ravel("K")
            plain = np.ndarray(
                layout.shape, owner.dtype, memory, layout.offset * owner.itemsize, strides
            )
            plain.flags.writeable = layout.writeable
        return plain.real if array._kind is REAL else plain.imag if array._kind is IMAG else plain


def _first_write(overlay: weakref.ref[Overlay], on_write: Callable[[Overlay], None]) -> None:
    if (found := overlay()) is not None:  # otherwise its array is gone, and only the cell matters
        on_write(found)
        found.take_over()


def _poison(owner: NDArray) -> NDArray:
    """Integers have no NaN. Their extreme at least fails as an index."""
    kind = owner.dtype.kind
    if kind in "iu":
        return np.array(np.iinfo(owner.dtype).max, owner.dtype)
    return np.array(complex(_POISON, _POISON) if kind == "c" else _POISON, owner.dtype)


def refuse_poison(value: object) -> None:
    """Raise if a value was worked out from the memory under an overlay."""
    while isinstance(value, Tensor):
        value = value.value
    cls = type(value)  # an Array would tell `isinstance` what it stands for
    if issubclass(cls, float) and value == value:
        return
    if cls is not np.ndarray and not issubclass(cls, float | complex | np.inexact):
        return
    numbers = without_repeats(np.asarray(value))
    if numbers.dtype.kind not in "fc" or not (is_nan := np.isnan(numbers)).any():
        return
    with np.errstate(all="ignore"):
        bits = numbers[is_nan].astype(np.complex64).view(np.uint32)
    if (bits & 0x7FFF_FFFF == _POISON_BITS).any():
        raise hidden_overlay("code that is not routed")


def hidden_overlay(reader: str) -> UntracedWriteError:
    return UntracedWriteError(
        f"{reader} took a plain array out of an object, and could not see the traced values that "
        "had been written to it.",
        "Pass it the array itself, or make that array with functrans.numpy.",
    )


def overlay_under(array: Array) -> Overlay | None:
    """The overlay of which an Array is a region, if any."""
    overlay = OVERLAYS.get(cell_of(array).storage) if array._cell is not None else None
    return overlay if overlay is not None and overlay.cell is array._cell else None


def overlaid(x: Item) -> Item | Array:
    """What holds the values of ``x`` now: an Array if an overlay is in force, or else itself."""
    if OVERLAYS and issubclass(type(x), np.ndarray):
        array = cast(NDArray, x)
        overlay = OVERLAYS.get(id(array if array.base is None else owner_of(array)))
        if overlay is not None and overlay.in_force:
            return overlay.view(array)
        return _stand_ins.get().get(id(x), x)
    return x


def stand_in_for(array: NDArray, traced: Array) -> None:
    """Have routed code take an Array for one ndarray. Other threads still see its memory."""
    _stand_ins.set({**_stand_ins.get(), id(array): traced})


@contextlib.contextmanager
def with_stand_ins() -> Iterator[None]:
    token = _stand_ins.set({})
    notice = Overlay(
        marker := np.empty(0), marker, lambda _: None
    )  # while there is any, routed code looks
    try:
        yield
    finally:
        notice.remove()
        _stand_ins.reset(token)


def with_items_overlaid(array: NDArray) -> NDArray:
    """For NumPy to read: an array of objects, or a copy if any of them is an overlaid array."""
    if not OVERLAYS or array.dtype != object or all(overlaid(x) is x for x in array.flat):
        return array
    seen = np.empty_like(array)
    for index, item in np.ndenumerate(array):
        seen[index] = overlaid(item)
    return seen


def overlaid_within(tree: Item) -> Item:
    """``overlaid``, in nested sequences and dicts. Those that hold no such array are kept."""
    cls = type(tree)
    if not OVERLAYS:
        return tree
    if cls is not list and issubclass(cls, list | collections.deque):  # all alike to NumPy
        items = list(tree)  # type: ignore[call-overload]
        return tree if (seen := overlaid_within(items)) is items else cast(Item, seen)
    if cls is list or cls is tuple or cls is dict:
        items = list(tree.values() if cls is dict else tree)  # type: ignore[attr-defined, arg-type]
        found = [x if type(x) in (float, int, Array) else overlaid_within(x) for x in items]
        if all(a is b for a, b in zip(found, items, strict=True)):
            return tree
        return cls(zip(tree, found, strict=True) if cls is dict else found)  # type: ignore[call-arg, call-overload]
    return cast(Item, overlaid(tree))
