"""Cells, which hold the only mutable state. A write replaces a cell's value with a new one.

``put`` overwrites its operand, so a cell writes in place only while it owns its value: while
nothing else, a tape or another array included, can reach that memory. Reading most of an owned
value shares it, and the next write pays for one copy. That keeps every access O(slice), amortised.

Threads may share a cell: each access holds its lock, and takes no other cell's meanwhile.
"""

import enum
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from functrans._array.access import Access, index_arrays, plan, rebase
from functrans._array.layout import Layout
from functrans._core.dispatch import (
    BODIES,
    Level,
    Op,
    active_levels,
    current_level,
    ensure_alive,
    levels_of_all_threads,
    open_body,
)
from functrans._core.errors import SharedWriteError
from functrans._core.sizes import for_any_size, typical
from functrans._core.spec import NDArray, Shape, Value, filled
from functrans._ops.memory import Key, add_at, put, slice_op, take
from functrans._ops.pointwise import broadcast_shapes
from functrans._ops.shapes import broadcast, copy, inverse_permutation, reshape, transpose

_new_storage = itertools.count(-1, -1).__next__  # an ndarray's storage is its `id`, so positive
_REMEMBERED = 64  # reads of one cell, and elements in each


class Ownership(enum.Enum):
    SHARED = enum.auto()  # others may read it, and nobody writes to it
    OWNED = enum.auto()  # nobody else can reach it
    BORROWED = enum.auto()  # the caller's own ndarray, which may change after we read it


_SHARED, _OWNED, _BORROWED = Ownership


def note_layout_mattered() -> None:
    """Tell any capture that its graph is right only for arguments laid out as these were."""
    for level in [*active_levels()] or levels_of_all_threads():
        level.layout_mattered = True


class Copies:
    """Cells that stand for one piece of NumPy's memory, but each hold a value of their own.

    A view cannot have a derivative of its own, so a function with a custom rule gives a copy where
    NumPy gives a view. Nobody can tell until one is written to. Then the others refuse to be used.
    """

    def __init__(self, maker: str) -> None:
        self.maker = maker
        self.cells: weakref.WeakSet[Cell] = weakref.WeakSet()

    def add(self, cell: "Cell") -> None:
        self.cells.add(cell)
        cell.copies = self

    def outdate_all_but(self, written: "Cell") -> None:
        for cell in list(self.cells):
            cell.copies = None
            if cell is not written:
                cell.outdate(functools.partial(_outdated_error, self.maker))


class Cell:
    """A value, with the addresses that NumPy would give its elements."""

    def __init__(self, value: Value, layout: Layout, birth: float, storage: int = 0) -> None:
        self.value = value
        self.layout = layout
        self.dtype = value.dtype
        self.birth = birth  # `Level.newest` when the array was made
        self.nest = 0  # that of the level in which it was made, if any
        self.lock = threading.RLock()
        self.storage = storage or _new_storage()
        self.ownership = _SHARED
        self.version = self.writes = 0  # the first also changes when a write is taken back
        self.before_first_write: Callable[[], None] | None = None
        self.layout_chose_aliasing = False  # a reshape of or to it was a view or not by its strides
        self.might_view = 0  # the storage that other strides would have made it a view of
        self.exports: list[weakref.ref[NDArray]] = []
        self.copies: Copies | None = None
        # Cells that may be this very memory, as after `x = a if traced else b`. Writing to one
        # outdates the others, which then raise this error if they are used.
        self.doubles: weakref.WeakKeyDictionary[Cell, Callable[[], Exception]] | None = None
        self.outdated: Callable[[], Exception] | None = None
        self._reads: dict[Any, Value] = {}  # loops read the same parameters again and again

    @property
    def root(self) -> "Cell":
        """The cell in which writes to this one end up."""
        return self

    def replace(self, value: Value) -> None:
        self.value = value
        self.version += 1
        self.writes += 1
        if self._reads:
            self._reads = {}

    def outdate(self, error: Callable[[], Exception]) -> None:
        self.outdated = error
        self.replace(self.value)  # so that no array goes on using what it read before

    def outdate_as_if_written(self, error: Callable[[], Exception]) -> None:
        self._before_any_write()
        self.outdate(error)

    def prepare_for_use(self) -> None:
        if self.outdated is not None:
            raise self.outdated()
        if BODIES and (body := open_body.get()) is not None:
            body.touch(self)

    def read(self, region: Layout) -> Value:
        with self.lock:
            if (value := self._reads.get(region)) is None:
                value = self._read(region)
                self._remember(region, value)
            return value

    def read_element(self, index: Shape) -> Value:
        with self.lock:
            if (value := self._reads.get(index)) is None:
                value = self._read_key(index)
                self._remember(index, value)
            return value

    @for_any_size
    def _remember(self, key: Any, value: Value) -> None:
        if self.ownership is _SHARED and len(self._reads) < _REMEMBERED >= math.prod(value.shape):
            self._reads[key] = value

    def _read(self, region: Layout) -> Value:
        self.prepare_for_use()
        if not region.size:
            return filled(region.shape, self.dtype)
        access = plan(self.layout, region)
        if access is None:
            return take(self.value, *index_arrays(self.layout, region), **self._every_axis())
        small = 2 * typical(math.prod(access.box)) < typical(self.layout.size)
        if small:
            self._adopt_base(access)
        else:
            self.share()
        value = self.value
        if access.base != self.layout:
            value = rebase(value, self.layout, access.base)
        return access.arrange(self._read_key(access.key) if small else _sliced(value, access.key))

    def _read_key(self, key: Key) -> Value:
        """A small part of the value, which later writes leave as it is."""
        self.prepare_for_use()
        is_view = self.ownership is _SHARED and not BODIES  # a body must write without copying
        return (slice_op if is_view else take).apply((self.value,), {"key": key})

    def gather(self, region: Layout, axes: Shape, indices: Sequence[Value]) -> Value:
        """Pick along some of a region's axes. The shape of the indices leads the result."""
        self.prepare_for_use()
        with self.lock:
            access = self.axis_for_axis(region)
            if access is None:
                if (leaner := _without_unit_axes(region, axes))[0] == region:
                    return take(self.read(region), *indices, key=(), axes=axes)
                return reshape(self.gather(*leaner, indices), _picked_shape(region, axes, indices))
            picked = take(self.value, *indices, key=access.key, axes=_through(access, axes))
            return transpose(picked, _rest_order(access, axes, picked.ndim))

    def write(self, region: Layout, new: Value) -> None:
        """Overwrite a region with a value that broadcasts to it."""
        if not region.size:
            return
        with self.lock:
            self.announce_write()
            access = plan(self.layout, region)
            if access is None:
                if region.repeats_addresses():
                    raise _self_overlap_error()
                self.update(put, new, *index_arrays(self.layout, region), **self._every_axis())
            elif access.distinct != access.shape:
                raise _self_overlap_error()
            elif access.key:
                self._adopt_base(access)
                self.update(put, access.disarrange(new), key=access.key)
            else:
                self.layout, self.ownership = access.base, _SHARED
                self.replace(broadcast(access.disarrange(ensure_alive(new)), access.base.shape))

    def add(self, region: Layout, change: Value) -> bool:
        """Add to a part of the value without reading it out, if it is a slice. Says whether so."""
        with self.lock:
            access = (
                plan(self.layout, region) if region.size and not self.before_first_write else None
            )
            if access is None or not access.key or access.distinct != access.shape:
                return False
            self.announce_write()
            self._adopt_base(access)
            self.update(add_at, access.disarrange(change), key=access.key)
            return True

    def write_element(self, index: Shape, new: Value) -> None:
        with self.lock:
            self.announce_write()
            self.update(put, new, key=index)

    def scatter(
        self, op: Op, region: Layout, axes: Shape, indices: Sequence[Value], new: Value
    ) -> None:
        """``put`` or ``add_at`` a value, shaped as ``gather`` would give it or a scalar."""
        with self.lock:
            self.announce_write()
            access = self.axis_for_axis(region)
            if access is None:
                if (leaner := _without_unit_axes(region, axes))[0] == region:
                    self.write(
                        region, op(copy(self.read(region)), new, *indices, key=(), axes=axes)
                    )
                else:
                    new = reshape(new, _picked_shape(*leaner, indices)) if new.shape else new
                    self.scatter(op, *leaner, indices, new)
                return
            if new.shape:
                new = transpose(new, inverse_permutation(_rest_order(access, axes, new.ndim)))
            self.update(op, new, *indices, key=access.key, axes=_through(access, axes))

    def _every_axis(self) -> dict[str, Shape]:
        return {"key": (), "axes": tuple(range(len(self.layout.shape)))}

    @for_any_size
    def axis_for_axis(self, region: Layout) -> Access | None:
        """The way to a region, if each of its axes is one of the value's."""
        access = plan(self.layout, region) if region.size else None
        if access is None or not access.box == access.distinct == access.shape:
            return None
        self._adopt_base(access)
        return access

    @for_any_size
    def _adopt_base(self, access: Access) -> None:
        # Keeping the reshape, rather than repeating it per access, keeps backward O(slice) too.
        if access.base != self.layout:
            self.value, self.layout = rebase(self.value, self.layout, access.base), access.base
            self._reads = {}

    def share(self) -> None:
        if self.ownership is _BORROWED:
            self.value = copy(self.value)
        self.ownership = _SHARED

    def update(self, op: Op, *operands: Value, **place: object) -> None:
        if self.ownership is not _OWNED:
            self.value, self.ownership = copy(self.value), _OWNED
        self.replace(op.apply((self.value, *operands), place))

    def _levels_around_write(self) -> list[Level]:
        own = list(active_levels())
        if own and own[0].nest == self.nest:
            return own
        # This is a worker thread, which any level in the array's own nest may have started.
        return own + [level for level in levels_of_all_threads() if level.nest == self.nest]

    def _before_any_write(self) -> None:
        if self.before_first_write is not None:
            self.before_first_write()
            self.before_first_write = None

    def announce_write(self) -> None:
        self.prepare_for_use()
        level = current_level.get()
        if level is None or level.nest != self.nest or self.birth < level.number:
            for level in self._levels_around_write():
                if self.birth < level.number:
                    level.captured_write(self)
        if self.exports:
            if any(export() is not None for export in self.exports):
                raise SharedWriteError(
                    "an array was written to while numpy.asarray's view of it was still in use.",
                    "Use functrans.numpy.asarray to share it, or numpy.array to copy it.",
                )
            self.exports.clear()
        if self.copies is not None:
            self.copies.outdate_all_but(self)
        self._before_any_write()
        for double, error in list(self.doubles.items()) if self.doubles else ():
            if double.outdated is None:
                double.outdate_as_if_written(error)
        if self.layout_chose_aliasing:
            note_layout_mattered()


class PickedCell(Cell):
    """The view ``a[i]`` for a traced integer ``i``. It reads and writes through its parent.

    Its addresses are the parent's for ``i = 0``, so any region of it is a pick from the parent.
    """

    def __init__(self, parent: Cell, region: Layout, axes: Shape, indices: Sequence[Value]) -> None:
        self.parent, self.indices = parent, indices
        self.choices = region.select(axes)  # the axes that the integers move along
        self.layout = region.select([axis for axis in range(len(region.shape)) if axis not in axes])
        self.dtype, self.birth, self.storage = parent.dtype, parent.birth, parent.storage
        self.lock = parent.lock

    @property
    def root(self) -> Cell:
        return self.parent.root

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.parent.version

    @property
    def writes(self) -> int:  # type: ignore[override]
        return self.parent.writes

    def swept(self, region: Layout) -> Layout:
        """A region at every value of the integers, which lead its axes."""
        shape, strides = self.choices.shape + region.shape, self.choices.strides + region.strides
        return region._replace(shape=shape, strides=strides)

    def _in_parent(
        self, region: Layout, axes: Shape, indices: Sequence[Value]
    ) -> tuple[Layout, Shape, list[Value]]:
        count = len(self.indices)
        axes = (*range(count), *(count + axis for axis in axes))
        return self.swept(region), axes, [*self.indices, *indices]

    def read(self, region: Layout) -> Value:
        return self.gather(region, (), ())

    def gather(self, region: Layout, axes: Shape, indices: Sequence[Value]) -> Value:
        return self.parent.gather(*self._in_parent(region, axes, indices))

    def write(self, region: Layout, new: Value) -> None:
        if region.size:
            self.scatter(put, region, (), (), broadcast(new, region.shape) if new.shape else new)

    def scatter(
        self, op: Op, region: Layout, axes: Shape, indices: Sequence[Value], new: Value
    ) -> None:
        self.parent.scatter(op, *self._in_parent(region, axes, indices), new)


@for_any_size
def _without_unit_axes(region: Layout, axes: Shape) -> tuple[Layout, Shape]:
    """The same pick, less the other axes of length one, which may match none of a cell's."""
    kept = [axis for axis, n in enumerate(region.shape) if n != 1 or axis in axes]
    return region.select(kept), tuple(map(kept.index, axes))


def _picked_shape(region: Layout, axes: Shape, indices: Sequence[Value]) -> Shape:
    rest = (n for axis, n in enumerate(region.shape) if axis not in axes)
    return (*broadcast_shapes(indices), *rest)


def _sliced(value: Value, key: Key) -> Value:
    return slice_op(value, key=key) if key else value


def _through(access: Access, axes: Shape) -> Shape:
    return tuple(access.axes[axis] for axis in axes)


def _rest_order(access: Access, axes: Shape, ndim: int) -> Shape:
    """The transpose that takes the axes left by a pick from the value's order to the region's."""
    rest = [source for axis, source in enumerate(access.axes) if axis not in axes]
    lead = ndim - len(rest)
    return (*range(lead), *(lead + sorted(rest).index(source) for source in rest))


def _outdated_error(maker: str) -> SharedWriteError:
    return SharedWriteError(
        f"{maker} has a custom derivative and returned a view. The view or the array that it views "
        "was written to, and the other one cannot see that write.",
        f"Have {maker} return a copy, or copy its result before writing.",
    )


def _self_overlap_error() -> SharedWriteError:
    return SharedWriteError(
        "the target of a write overlaps itself, so the result would depend on NumPy's loop order.",
        "Write to a copy of the broadcast or windowed array instead.",
    )
