"""Reads and writes as pure ops, closed under differentiation at O(slice) each.

All of them address ``x[key]``, where ``key`` is a static tuple of integers and slices. Index
operands then pick along ``axes`` of that, and the shape they broadcast to comes first in what is
read or written, followed by the remaining axes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import numpy as np

from functrans._core.dispatch import Aliasing, Op, Tensor
from functrans._core.sizes import for_any_size, is_symbolic, picked, sizes_of
from functrans._core.spec import (
    Flags,
    NDArray,
    Seeds,
    Shape,
    Spec,
    Value,
    filled,
    spec_of,
)
from functrans._ops import shapes
from functrans._ops.conditions import (
    are_axes,
    broadcasts,
)
from functrans._ops.notation import subscript
from functrans._ops.pointwise import broadcast_shapes, constant, convert, equal, where
from functrans._ops.shapes import after_batch, align_examples, move_axis, pad_example, with_batch
from functrans._ops.sizes import counting, own_zeros, size_value

Key: TypeAlias = tuple[int | slice, ...]


@final
@dataclass(slots=True)
class Sparse:
    """A cotangent that is zero outside one place, so that adding it costs O(slice)."""

    value: Value
    indices: Sequence[Value]
    place: dict[str, Any]
    adder: Op | None = None  # what adds it there, if not `add_at`


def sliced_shape(shape: Shape, key: Key) -> Shape:
    kept = [picked(x, shape[axis])[1] for axis, x in enumerate(key) if type(x) is slice]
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


def _take_kernel(x: NDArray, *indices: NDArray, key: Key, axes: Shape = ()) -> NDArray:
    if indices:
        return indexed_first(x, key, axes)[_in_order(indices)]
    part = x[key]
    return part.copy() if type(part) is np.ndarray else part


def _put_kernel(x: NDArray, new: NDArray, *indices: NDArray, key: Key, axes: Shape = ()) -> NDArray:
    if indices:
        indexed_first(x, key, axes)[_in_order(indices)] = new
    else:
        x[key] = new
    return x


def _add_at_kernel(
    x: NDArray, new: NDArray, *indices: NDArray, key: Key, axes: Shape = ()
) -> NDArray:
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


def _pick_per_example(size: int, batched: Flags, indices: Sequence[Value]) -> tuple[Value, ...]:
    """The indices, after one more that picks each example's own row of the batch."""
    return tuple(align_examples([True, *batched], [counting(size), *indices]))


def _take_batch(
    size: int, batched: Flags, x: Value, *indices: Value, key: Key, axes: Shape = ()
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
    batched: Flags,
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


def _put_jvp(
    tangents: Sequence[Value], out: Value, x: Value, new: Value, *indices: Value, **place: object
) -> Value:
    base, change = tangents[:2]
    base = own_zeros(x.shape, x.dtype) if base is None else base
    return put(base, constant(0, x) if change is None else change, *indices, **place)


def _add_at_jvp(
    tangents: Sequence[Value], out: Value, x: Value, new: Value, *indices: Value, **place: object
) -> Value:
    base, change = tangents[:2]
    base = own_zeros(x.shape, x.dtype) if base is None else base
    return base if change is None else add_at(base, change, *indices, **place)


def _last_by_comparison(indices: Sequence[Value], lengths: Shape, shape: Shape) -> Value:
    is_overwritten: Value = ~np.tri(count := math.prod(shape), dtype=bool)
    for index, length in zip(indices, lengths, strict=True):
        flat = shapes.flatten(shapes.broadcast(convert(index, np.dtype(np.intp)), shape))
        flat = where(flat < 0, flat + size_value(length), flat)
        is_overwritten = is_overwritten & equal(shapes.reshape(flat, (count, 1)), flat)
    rows, ones = np.indices((count, count))[0], convert(is_overwritten, np.dtype(np.intp))
    later_writes = add_at(np.zeros(count, np.intp), ones, rows, key=(), axes=(0,))
    return shapes.reshape(equal(later_writes, 0), shape)


@for_any_size
def _last_writes(x: Value, indices: Sequence[Value], key: Key, axes: Shape) -> Value | None:
    """Which of the writes no later one overwrites, or None if that is known to be all of them."""
    shape = broadcast_shapes(indices)
    count = math.prod(shape)
    if count <= 1:
        return None
    lengths = tuple(sliced_shape(x.shape, key)[axis] for axis in axes)
    if any(isinstance(index, Tensor) for index in indices) or sizes_of(lengths):
        # So that a step of a loop costs only what it writes.
        if not is_symbolic(count) and count**2 <= math.prod(lengths):
            return _last_by_comparison(indices, lengths, shape)
        serial, every = shapes.reshape(counting(count), shape), tuple(range(len(axes)))
        last = put(own_zeros(lengths, serial.dtype), serial, *indices, key=(), axes=every)
        return equal(take(last, *indices, key=(), axes=every), serial)
    targets = np.ravel_multi_index(_in_order(indices), lengths, mode="wrap").ravel()
    from_end = np.unique(targets[::-1], return_index=True)[1]
    if len(from_end) == count:
        return None
    mask = np.zeros(count, bool)
    mask[count - 1 - from_end] = True
    return mask.reshape(shape)


def _put_vjp(
    cotangent: Value,
    wanted: Flags,
    out: Value,
    x: Value,
    new: Value,
    *indices: Value,
    key: Key,
    axes: Shape = (),
) -> Seeds:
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
    wanted: Flags,
    out: Value,
    x: Value,
    new: Value,
    *indices: Value,
    **place: object,
) -> Seeds:
    return [cotangent, take(cotangent, *indices, **place) if wanted[1] else None]


def is_key(key: Key, shape: Shape) -> bool:
    pairs = zip(key, shape, strict=False)
    return len(key) <= len(shape) and all(isinstance(i, slice) or -n <= i < n for i, n in pairs)


def _can_read(x: Value, *indices: Value, key: Key, axes: Shape = ()) -> bool:
    return (
        is_key(key, x.shape)
        and are_axes(axes, len(sliced_shape(x.shape, key)))
        and len(axes) == len(indices)
        and all(index.dtype.kind in "iu" for index in indices)
    )


def _can_write(x: Value, new: Value, *indices: Value, key: Key, axes: Shape = ()) -> bool:
    return (
        _can_read(x, *indices, key=key, axes=axes)
        and x.dtype == new.dtype
        and broadcasts(new.shape, _take_infer(x, *indices, key=key, axes=axes).shape)
    )


def _take_text(out: Spec, x: str, *indices: str, key: Key, axes: Shape = ()) -> str:
    return subscript(x, indices, key, axes) + (".copy()" if out.shape and not indices else "")


def _put_text(out: Spec, x: str, new: str, *indices: str, key: Key, axes: Shape = ()) -> str:
    return f"{subscript(x, indices, key, axes)} = {new}"


def _add_at_text(out: Spec, x: str, new: str, *indices: str, key: Key, axes: Shape = ()) -> str:
    target = subscript(x, [], key, axes)
    return (
        f"np.add.at({target}, ({', '.join(indices)},), {new})" if indices else f"{target} += {new}"
    )


slice_op: Op = Op(
    "slice",
    lambda x, key: x[key],
    _take_infer,
    batch=lambda size, batched, x, key: slice_op.apply((x,), {"key": (slice(None), *key)}),
    jvp=shapes.linear("slice"),
    vjp=lambda cotangent, wanted, out, x, **place: [Sparse(cotangent, (), place)],
    aliasing=Aliasing.VIEW,
    accepts=lambda x, *, key: is_key(key, x.shape),
    notation=lambda out, x, key: subscript(x, [], key),
    moves_elements=True,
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
    accepts=_can_read,
    notation=_take_text,
    first_index=1,
)


def _write_op(
    name: str,
    kernel: Callable[..., NDArray],
    jvp: Callable[..., Value],
    vjp: Callable[..., Sequence[Value | None]],
    notation: Callable[..., str],
    combines: np.ufunc | None = None,
) -> Op:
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
        accepts=_can_write,
        notation=notation,
        combines=combines,
        first_index=2,
    )
    return op


put = _write_op("put", _put_kernel, _put_jvp, _put_vjp, _put_text)
add_at = _write_op("add_at", _add_at_kernel, _add_at_jvp, _add_at_vjp, _add_at_text, np.add)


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
