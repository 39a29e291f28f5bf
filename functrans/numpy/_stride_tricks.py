"""Views with strides of the user's choosing. They may reach a cell's elements and nothing else."""

import operator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import Array, cell_of, is_contiguous, layout_of, view
from functrans._array.cell import note_layout_mattered
from functrans._array.layout import Layout, dense
from functrans._array.registry import implements
from functrans._core.errors import ArgumentError
from functrans._core.spec import as_shape
from functrans.numpy._decisions import decided
from functrans.numpy._shapes import as_any_array


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    array, window = as_any_array(x), decided(window_shape, "the shape of a window")
    if type(array) is not Array:
        return stride_tricks.sliding_window_view(array, window, axis, writeable=writeable)
    layout, ndim = layout_of(array), array.ndim
    axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim, allow_duplicate=True)
    widths, lengths = as_shape(window), list(array.shape)
    if len(widths) != len(axes):
        raise ValueError(f"a window of shape {widths} does not fit the axes {tuple(axes)}")
    for along, width in zip(axes, widths, strict=True):
        if lengths[along] < width:
            raise ValueError("window shape cannot be larger than input array shape")
        lengths[along] -= width - 1
    shape = (*lengths, *widths)
    strides = layout.strides + layout.select(axes).strides
    return view(array, Layout(layout.offset, shape, strides, writeable and layout.writeable))


def _lies_within(region: Layout, whole: Layout) -> bool:
    if not region.size:
        return True
    if region.span[0] not in whole.span or region.span[-1] not in whole.span:
        return False
    has_gaps = whole.size < len(whole.span)
    return not has_gaps or bool(np.isin(region.addresses(), whole.addresses()).all())


@implements(stride_tricks.as_strided)
def as_strided(
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Any:
    array, (shape, strides) = as_any_array(x), decided((shape, strides), "a shape or a stride")
    if type(array) is not Array:
        options: Any = {"check_bounds": True} if check_bounds else {}  # ours are always checked
        return stride_tricks.as_strided(array, shape, strides, subok, writeable, **options)
    note_layout_mattered()
    cell, layout = cell_of(array), layout_of(array)
    shape = layout.shape if shape is None else np.broadcast_to(0, tuple(shape)).shape
    unit = cell.dtype.itemsize
    if strides is None:
        is_dense = is_contiguous(array, "C")
        strides = [n * array.itemsize for n in dense(shape).strides] if is_dense else array.strides
    if len(strides := tuple(map(operator.index, strides))) != len(shape):
        raise ValueError("mismatch in length of strides and shape")
    steps = tuple(stride // unit for stride in strides)
    region = Layout(layout.offset, shape, steps, writeable and layout.writeable)
    splits_elements = any(s % unit and n > 1 for s, n in zip(strides, shape, strict=True))
    if splits_elements or not _lies_within(region, cell.layout):
        raise ArgumentError(
            f"as_strided with shape {shape} and strides {strides} reaches memory that is not "
            "an element of the traced array.",
            "Compute the strides from x.strides, pass the whole array that x is a view of, "
            "or use sliding_window_view.",
        )
    return view(array, region)
