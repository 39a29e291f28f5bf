"""Refuses the overlapping assignments whose result NumPy leaves to the order of its loop.

Every other assignment reads its whole right-hand side first, as ours do. The two exceptions are
a copy in one dimension with unequal steps, and ``a[mask] = values`` with a mask for all of ``a``.
"""

from typing import Any

import numpy as np

from functrans._array.array import Array, cell_of, layout_of
from functrans._array.cell import PickedCell, note_layout_mattered
from functrans._array.layout import Layout, shadow
from functrans._core.dispatch import Tensor
from functrans._core.errors import SharedWriteError
from functrans._core.spec import NDArray, Value

_ANCHOR = np.zeros(1, np.uint8)


def refuse_unguarded_copy(target: Array, source: Any) -> None:
    if target.ndim == 1 and _in_one_storage(target, source) and source.shape[-1:] == target.shape:
        step, source_step = layout_of(target).strides[0], layout_of(source).strides[-1]
        if step != source_step:
            _refuse_if_order_matters(target, ..., source, step * source_step > 0)


def refuse_unguarded_fill(target: Array, mask: Value, source: Any) -> None:
    if mask.ndim == target.ndim and _in_one_storage(target, source):
        _refuse_if_order_matters(target, mask, source, True)


def _in_one_storage(target: Array, source: Any) -> bool:
    if type(source) is not Array or source._cell is None:
        return False
    if source._cell.storage != cell_of(target).storage or source.size < 2:
        return False
    return target._kind is source._kind or "c" in (target.dtype.kind, source.dtype.kind)


def _refuse_if_order_matters(target: Array, key: Any, source: Array, unguarded: bool) -> None:
    if not np.shares_memory(_reach(target), _reach(source)):
        return
    note_layout_mattered()
    unknown = isinstance(key, Tensor) or any(
        isinstance(x._cell, PickedCell) for x in (target, source)
    )
    if unguarded and (unknown or _order_matters(layout_of(target), key, layout_of(source))):
        raise SharedWriteError(
            "the two sides of an assignment overlap in a way that NumPy does not guard against, "
            "so its result would depend on its loop order.",
            "Assign a .copy() of the right-hand side.",
        )


def _reach(array: Array) -> NDArray:
    """A shadow of all that a view could cover, whatever the traced integers that it lies at."""
    cell, layout = cell_of(array), layout_of(array)
    while isinstance(cell, PickedCell):
        layout, cell = cell.swept(layout), cell.parent
    return shadow(_ANCHOR, layout.offset, layout.shape, layout.strides)


def _order_matters(target: Layout, key: Any, source: Layout) -> bool:
    """Whether NumPy, given memory that holds its own addresses, reads any after writing it."""
    low = min(target.span.start, source.span.start)
    memory = np.arange(max(target.span.stop, source.span.stop) - low)
    size = memory.itemsize
    into, out_of = (
        shadow(memory, (x.offset - low) * size, x.shape, tuple(s * size for s in x.strides))
        for x in (target, source)
    )
    expected = out_of.copy()
    into[key] = out_of
    return bool((into[key] != expected).any())
