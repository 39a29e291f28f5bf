"""Reads and writes of slices whose bounds are known only when a program runs, as ``a[i, :i]``.

Every shape in a program is static. So such a slice is *padded*: it has the most elements that it
could have, and zeros beyond those that it really has. A window is a start and a count for each
axis, which are operands, and a step, which is a parameter. The native backend never computes the
padding.

    np.sum(a[i, :i])    is    sum(read_window(a, i, 0, 1, i, steps=(1, 1), sizes=(1, n - 1)))

The ops are closed under differentiation, as ``take``, ``put`` and ``add_at`` are.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import Aliasing, Op
from functrans._core.spec import (
    Flags,
    NDArray,
    Seeds,
    Shape,
    Spec,
    Value,
    as_index,
    filled,
    spec_of,
)
from functrans._ops import shapes
from functrans._ops.memory import Sparse, add_at, put, slice_op, take
from functrans._ops.pointwise import constant, where
from functrans._ops.shapes import with_batch


def _keys(
    x: NDArray, bounds: Sequence[NDArray], steps: Shape, sizes: Shape
) -> tuple[tuple[slice, ...], ...]:
    """Where the window lies in ``x``, and where in its padded form."""
    inside, padded = [], []
    for axis, (step, size) in enumerate(zip(steps, sizes, strict=True)):
        start, count = int(bounds[axis]), int(bounds[x.ndim + axis])
        last = start + step * (count - 1)
        if count and not (
            0 < count <= size and 0 <= min(start, last) <= max(start, last) < x.shape[axis]
        ):
            raise IndexError(f"a window is out of bounds for axis {axis} with size {x.shape[axis]}")
        stop = None if last + step < 0 else last + step
        inside.append(slice(start, stop, step) if count else slice(0))
        padded.append(slice(count))
    return tuple(inside), tuple(padded)


def _read(x: NDArray, *bounds: NDArray, steps: Shape, sizes: Shape) -> NDArray:
    inside, padded = _keys(x, bounds, steps, sizes)
    out = np.zeros(sizes, x.dtype)
    out[padded] = x[inside]
    return out


def _put(x: NDArray, new: NDArray, *bounds: NDArray, steps: Shape, sizes: Shape) -> NDArray:
    inside, padded = _keys(x, bounds, steps, sizes)
    x[inside] = new[padded]
    return x


def _add(x: NDArray, new: NDArray, *bounds: NDArray, steps: Shape, sizes: Shape) -> NDArray:
    inside, padded = _keys(x, bounds, steps, sizes)
    x[inside] += new[padded]
    return x


def _grid(shape: Shape, axis: int) -> NDArray:
    return np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - axis - 1))


def _picks(x: Value, bounds: Sequence[Value], steps: Shape, sizes: Shape) -> list[Value]:
    """The window as indices into ``_with_spare(x)``, of which the padding picks the spare place."""
    picks = []
    for axis, step in enumerate(steps):
        start, count, grid = bounds[axis], bounds[x.ndim + axis], _grid(sizes, axis)
        picks.append(where(grid < count, start + step * grid, as_index(x.shape[axis])))
    return picks


def _with_spare(x: Value) -> Value:
    """``x``, with one more place along each axis, which holds zero."""
    spare = shapes.copy(filled(tuple(n + 1 for n in x.shape), x.dtype))
    return put(spare, x, key=tuple(map(slice, x.shape)))


def _read_by_picks(x: Value, *bounds: Value, steps: Shape, sizes: Shape) -> Value:
    picks = _picks(x, bounds, steps, sizes)
    return take(_with_spare(x), *picks, key=(), axes=tuple(range(x.ndim)))


def _write_by_picks(
    op: Op, x: Value, new: Value, *bounds: Value, steps: Shape, sizes: Shape
) -> Value:
    picks = _picks(x, bounds, steps, sizes)
    written = op(_with_spare(x), new, *picks, key=(), axes=tuple(range(x.ndim)))
    return shapes.copy(slice_op(written, key=tuple(map(slice, x.shape))))


def _batch_rule(name: str, arrays: int) -> Callable[..., Value]:
    def batch(size: int, batched: Flags, *operands: Value, steps: Shape, sizes: Shape) -> Value:
        op, bounds = _OPS[name], operands[arrays:]
        if any(batched[arrays:]):
            return hooks.batch_of_parts(op, size, batched, *operands, steps=steps, sizes=sizes)
        values = [
            with_batch(x, flag, size) for x, flag in zip(operands[:arrays], batched, strict=False)
        ]
        if op.aliasing is Aliasing.CONSUME and not batched[0]:
            values[0] = shapes.copy(values[0])
        starts, counts = bounds[: len(steps)], bounds[len(steps) :]
        bounds = (as_index(0), *starts, as_index(size), *counts)
        return op(*values, *bounds, steps=(1, *steps), sizes=(size, *sizes))

    return batch


def _are_counts(x: Value, bounds: Sequence[Value], per_axis: int) -> bool:
    are_scalars = all(spec_of(bound) == Spec((), np.dtype(np.intp)) for bound in bounds)
    return are_scalars and len(bounds) == per_axis * x.ndim > 0


def _can_read(x: Value, *bounds: Value, steps: Shape, sizes: Shape) -> bool:
    are_sound = len(steps) == len(sizes) == x.ndim and all(0 < abs(n) < 2**31 for n in steps)
    return (
        are_sound
        and _are_counts(x, bounds, 2)
        and all(0 <= a <= b for a, b in zip(sizes, x.shape, strict=True))
    )


def _can_write(x: Value, new: Value, *bounds: Value, steps: Shape, sizes: Shape) -> bool:
    return _can_read(x, *bounds, steps=steps, sizes=sizes) and spec_of(new) == Spec(sizes, x.dtype)


read_window: Op = Op(
    "read_window",
    _read,
    lambda x, *bounds, steps, sizes: Spec(sizes, x.dtype),
    batch=_batch_rule("read_window", 1),
    jvp=lambda tangents, out, x, *bounds, **place: read_window(tangents[0], *bounds, **place),
    vjp=lambda seed, wanted, out, x, *bounds, **place: [Sparse(seed, bounds, place, add_window)],
    saves=lambda wanted: range(1, len(wanted)),
    accepts=_can_read,
    parts=_read_by_picks,
)


def _write_jvp(
    name: str, tangents: Seeds, out: Value, x: Value, new: Value, *bounds: Value, **place: Shape
) -> Value:
    base, change = tangents[:2]
    base = np.zeros(x.shape, x.dtype) if base is None else base
    return _OPS[name](base, shapes.zeros_like(new) if change is None else change, *bounds, **place)


def _write_vjp(
    clears: bool,
    seed: Value,
    wanted: Flags,
    out: Value,
    x: Value,
    new: Value,
    *bounds: Value,
    **place: Shape,
) -> Seeds:
    written = read_window(seed, *bounds, **place) if wanted[1] else None
    if clears and wanted[0]:
        seed = put_window(seed, shapes.zeros_like(new), *bounds, **place)
    return [seed, written]


def _write_op(name: str, kernel: Callable[..., NDArray], by_picks: Op) -> Op:
    return Op(
        name,
        kernel,
        lambda x, *rest, **place: spec_of(x),
        batch=_batch_rule(name, 2),
        jvp=functools.partial(_write_jvp, name),
        vjp=functools.partial(_write_vjp, by_picks is put),
        saves=lambda wanted: range(2, len(wanted)),
        aliasing=Aliasing.CONSUME,
        accepts=_can_write,
        parts=functools.partial(_write_by_picks, by_picks),
    )


put_window = _write_op("put_window", _put, put)
add_window: Op = _write_op("add_window", _add, add_at)
_OPS = {op.name: op for op in (read_window, put_window, add_window)}


def _within(x: Value, *counts: Value, fill: float) -> Value:
    masks = (_grid(x.shape, axis) < count for axis, count in enumerate(counts))
    return where(functools.reduce(lambda a, b: a & b, masks), x, constant(fill, x))


# `x`, with `fill` in place of its padding, which arithmetic may have made into anything.
within: Op = Op(
    "within",
    _within,
    lambda x, *counts, fill: spec_of(x),
    batch=lambda size, batched, x, *counts, fill: (
        hooks.batch_of_parts(within, size, batched, x, *counts, fill=fill)
        if any(batched[1:])
        else within(x, as_index(size), *counts, fill=fill)
    ),
    jvp=lambda tangents, out, x, *counts, fill: within(tangents[0], *counts, fill=0),
    vjp=lambda seed, wanted, out, x, *counts, fill: [within(seed, *counts, fill=0)],
    saves=lambda wanted: range(1, len(wanted)),
    accepts=lambda x, *counts, fill: _are_counts(x, counts, 1) and isinstance(fill, int | float),
    parts=_within,
)

PADDED = (read_window, put_window, add_window, within)


def out_of_bounds(axis: int, length: int, index: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _position(index: NDArray, axis: int, length: int) -> NDArray:
    for bad in np.asarray(index)[(index < -length) | (index >= length)][:1]:
        raise out_of_bounds(axis, length, bad)
    return index % max(length, 1)


# An index that is checked, and counted from the start.
position: Op = Op(
    "position",
    _position,
    lambda index, axis, length: spec_of(index),
    batch=lambda size, batched, index, **params: position(index, **params),
    raises=lambda index, axis, length: True,
    accepts=lambda index, *, axis, length: index.dtype == np.intp and length >= 0,
    parts=lambda index, axis, length: take(np.arange(length), index, key=(), axes=(0,)),
)

# Room for a log, whose elements are each written before they are read. Native code leaves it as it
# finds it, so room that is never used takes no memory. Its operand only says which trace it is in.
blank: Op = Op(
    "blank",
    lambda anchor, shape, dtype: np.zeros(shape, dtype),
    lambda anchor, shape, dtype: Spec(shape, dtype),
    batch=lambda size, batched, anchor, shape, dtype: blank(
        anchor, shape=(size, *shape), dtype=dtype
    ),
    accepts=lambda anchor, *, shape, dtype: all(n >= 0 for n in shape),
    parts=lambda anchor, shape, dtype: shapes.copy(filled(shape, dtype)),
)
