"""Reads and writes as pure ops, closed under differentiation at O(slice) each.

All of them address ``x[key]``, where ``key`` is a static tuple of integers and slices. Index
operands then pick along ``axes`` of that, and the shape they broadcast to comes first in what is
read or written, followed by the remaining axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from functrans._core.dispatch import Aliasing, Op, Tensor
from functrans._core.spec import NDArray, Shape, Spec, Value, filled, spec_of
from functrans._ops import shapes
from functrans._ops.pointwise import broadcast_shapes, constant, equal, where
from functrans._ops.shapes import after_batch, align_examples, move_axis, pad_example, with_batch

Key: TypeAlias = tuple[int | slice, ...]


@dataclass(slots=True)
class Sparse:
    """A cotangent that is zero outside one place, so that adding it costs O(slice)."""

    value: Value
    indices: Sequence[Value]
    place: dict[str, Any]


def sliced_shape(shape: Shape, key: Key) -> Shape:
    kept = [len(range(shape[axis])[x]) for axis, x in enumerate(key) if type(x) is slice]
    return (*kept, *shape[len(key) :])


def _remaining(shape: Shape, key: Key, axes: Shape) -> Shape:
    return tuple(n for axis, n in enumerate(sliced_shape(shape, key)) if axis not in axes)


def indexed_first(x: NDArray, key: Key, axes: Shape) -> NDArray:
    """The view of ``x[key]`` whose leading axes are those that the index operands pick from."""
    view = x[(*key, ...)]
    return view.transpose(*axes, *(axis for axis in range(view.ndim) if axis not in axes))


def _in_order(indices: Sequence[Value]) -> tuple[NDArray, ...]:
    # Arrays make NumPy copy rather than view, and C order settles which write is the last.
    return tuple(np.asarray(index, order="C") for index in indices)


def _take_kernel(x: Value, *indices: Value, key: Key, axes: Shape = ()) -> Value:
    if indices:
        return indexed_first(x, key, axes)[_in_order(indices)]
    part = x[key]
    return part.copy() if type(part) is np.ndarray else part


def _put_kernel(x: NDArray, new: Value, *indices: Value, key: Key, axes: Shape = ()) -> NDArray:
    if indices:
        indexed_first(x, key, axes)[_in_order(indices)] = new
    else:
        x[key] = new
    return x


def _add_at_kernel(x: NDArray, new: Value, *indices: Value, key: Key, axes: Shape = ()) -> NDArray:
    if indices:
        shape = _take_infer(x, *indices, key=key, axes=axes).shape
        np.add.at(indexed_first(x, key, axes), _in_order(indices), np.broadcast_to(new, shape))
    else:
        x[key] += new
    return x


def _take_infer(x: Value, *indices: Value, key: Key, axes: Shape = ()) -> Spec:
    if not indices:
        return Spec(sliced_shape(x.shape, key), x.dtype)
    return Spec(broadcast_shapes(indices) + _remaining(x.shape, key, axes), x.dtype)


def _pick_per_example(
    size: int, batched: Sequence[bool], indices: Sequence[Value]
) -> tuple[Value, ...]:
    """The indices, after one more that picks each example's own row of the batch."""
    return tuple(align_examples([True, *batched], [np.arange(size), *indices]))


def _take_batch(
    size: int, batched: Sequence[bool], x: Value, *indices: Value, key: Key, axes: Shape = ()
) -> Value:
    if not batched[0]:
        return take(x, *align_examples(batched[1:], indices), key=key, axes=axes)
    key, axes = (slice(None), *key), after_batch(axes)
    if any(batched[1:]):
        return take(x, *_pick_per_example(size, batched[1:], indices), key=key, axes=(0, *axes))
    return move_axis(take(x, *indices, key=key, axes=axes), len(broadcast_shapes(indices)), 0)


def _write_batch(
    op: Op,
    size: int,
    batched: Sequence[bool],
    x: Value,
    new: Value,
    *indices: Value,
    key: Key,
    axes: Shape = (),
) -> Value:
    if not batched[0]:
        x = shapes.copy(with_batch(x, False, size))
    if not indices:
        key = (slice(None), *key)
        if batched[1]:
            new = pad_example(new, len(x.shape) - 1 - sum([type(i) is not slice for i in key]))
        return op.apply((x, new), {"key": key, "axes": ()})
    index_ndim = max((i.ndim - b for i, b in zip(indices, batched[2:], strict=True)), default=0)
    ndim = index_ndim + len(_remaining(x.shape[1:], key, axes))
    key, axes = (slice(None), *key), after_batch(axes)
    if any(batched[2:]):
        indices = _pick_per_example(size, batched[2:], indices)
        return op(
            x, pad_example(new, ndim) if batched[1] else new, *indices, key=key, axes=(0, *axes)
        )
    if batched[1] or new.ndim:
        new = pad_example(new if batched[1] else shapes.insert_axis(new, 0), ndim)
        new = move_axis(new, 0, index_ndim)
    return op(x, new, *indices, key=key, axes=axes)


def _own_zeros(x: Value) -> Value:
    return np.zeros(x.shape, x.dtype)


def _put_jvp(
    tangents: Sequence[Value], out: Value, x: Value, new: Value, *indices: Value, **place: Any
) -> Value:
    base, change = tangents[:2]
    base = _own_zeros(x) if base is None else base
    return put(base, constant(0, x) if change is None else change, *indices, **place)


def _add_at_jvp(
    tangents: Sequence[Value], out: Value, x: Value, new: Value, *indices: Value, **place: Any
) -> Value:
    base, change = tangents[:2]
    base = _own_zeros(x) if base is None else base
    return base if change is None else add_at(base, change, *indices, **place)


def _last_writes(x: Value, indices: Sequence[Value], key: Key, axes: Shape) -> Value | None:
    """Which of the writes no later one overwrites, or None if that is known to be all of them."""
    shape = broadcast_shapes(indices)
    count = math.prod(shape)
    if count <= 1:
        return None
    lengths = tuple(sliced_shape(x.shape, key)[axis] for axis in axes)
    if any(isinstance(index, Tensor) for index in indices):
        serial, every = np.arange(count).reshape(shape), tuple(range(len(axes)))
        last = put(np.zeros(lengths, serial.dtype), serial, *indices, key=(), axes=every)
        return equal(take(last, *indices, key=(), axes=every), serial)
    targets = np.ravel_multi_index(tuple(indices), lengths, mode="wrap").ravel()
    from_end = np.unique(targets[::-1], return_index=True)[1]
    if len(from_end) == count:
        return None
    mask = np.zeros(count, bool)
    mask[count - 1 - from_end] = True
    return mask.reshape(shape)


def _put_vjp(
    cotangent: Value,
    wanted: Sequence[bool],
    out: Value,
    x: Value,
    new: Value,
    *indices: Value,
    key: Key,
    axes: Shape = (),
) -> list[Value]:
    written = rest = None
    place = {"key": key, "axes": axes}
    if wanted[1]:
        written = take.apply((cotangent, *indices), place)
        if indices and (last := _last_writes(x, indices, key, axes)) is not None:
            trailing = (1,) * (written.ndim - last.ndim)
            written = where(shapes.reshape(last, last.shape + trailing), written, 0)
    if wanted[0]:
        rest = put.apply((cotangent, constant(0, x), *indices), place)
    return [rest, written]


def _add_at_vjp(
    cotangent: Value,
    wanted: Sequence[bool],
    out: Value,
    x: Value,
    new: Value,
    *indices: Value,
    **place: Any,
) -> list[Value]:
    return [cotangent, take(cotangent, *indices, **place) if wanted[1] else None]


slice_op: Op = Op(
    "slice",
    lambda x, key: x[key],
    _take_infer,
    batch=lambda size, batched, x, key: slice_op.apply((x,), {"key": (slice(None), *key)}),
    jvp=shapes.linear("slice"),
    vjp=lambda cotangent, wanted, out, x, **place: [Sparse(cotangent, (), place)],
    aliasing=Aliasing.VIEW,
)

take: Op = Op(
    "take",
    _take_kernel,
    _take_infer,
    batch=_take_batch,
    jvp=lambda tangents, out, x, *indices, **place: take(tangents[0], *indices, **place),
    vjp=lambda cotangent, wanted, out, x, *indices, **place: [Sparse(cotangent, indices, place)],
    saves=lambda wanted: range(1, len(wanted)),
    raises=lambda x, *indices, **place: bool(indices),
)


def _write_op(name: str, kernel: Any, jvp: Any, vjp: Any) -> Op:
    op: Op = Op(
        name,
        kernel,
        lambda x, *rest, **place: spec_of(x),
        batch=lambda *args, **place: _write_batch(op, *args, **place),
        jvp=jvp,
        vjp=vjp,
        saves=lambda wanted: range(2, len(wanted)),
        aliasing=Aliasing.CONSUME,
        raises=lambda x, new, *indices, **place: bool(indices),
    )
    return op


put = _write_op("put", _put_kernel, _put_jvp, _put_vjp)
add_at = _write_op("add_at", _add_at_kernel, _add_at_jvp, _add_at_vjp)


def part(x: Value, axis: int, index: int | slice) -> Value:
    """A view of ``x`` with one axis indexed."""
    return slice_op(x, key=shapes.along(axis, index))


def flip(x: Value, axis: int) -> Value:
    return part(x, axis, slice(None, None, -1))


def shift(x: Value, axis: int, steps: int, fill: complex) -> Value:
    """``x`` moved towards the end of an axis, with ``fill`` coming in at the start."""
    steps = min(steps, x.shape[axis])
    start = filled((*x.shape[:axis], steps, *x.shape[axis + 1 :]), x.dtype, fill)
    return shapes.concatenate(start, part(x, axis, slice(x.shape[axis] - steps)), axis=axis)
