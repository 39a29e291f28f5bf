"""Ops that rearrange elements, and the helpers that every rule builds on."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import OPS, Aliasing, Op
from functrans._core.sizes import OPEN, for_any_size, sizes_of
from functrans._core.spec import (
    Flags,
    NDArray,
    Seeds,
    Shape,
    Shaped,
    Spec,
    Value,
    filled,
    spec_of,
)
from functrans._ops.conditions import (
    any_operand,
    broadcasts,
    is_permutation,
    one_dtype,
)
from functrans._ops.notation import by_position, of_list


def linear(name: str) -> Callable[..., Value]:
    """The JVP of an op that is linear in all of its operands together: the op itself."""

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, **params: object) -> Value:
        pairs = zip(tangents, operands, strict=True)
        return OPS[name](*(zeros_like(x) if t is None else t for t, x in pairs), **params)

    return jvp


def zeros_like(x: Shaped) -> Value:
    return filled(x.shape, x.dtype)


@functools.lru_cache(maxsize=1024)
def inverse_permutation(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def after_batch(axes: Sequence[int]) -> Shape:
    return tuple(axis + 1 for axis in axes)


def _broadcast_kernel(x: NDArray, shape: Shape) -> Value:
    if OPEN and (sizes := sizes_of(shape)) and sizes.record:
        return sizes.record("broadcast_to", [x], {"shape": shape})
    return np.broadcast_to(x, shape) if type(x) is np.ndarray else filled(shape, x.dtype, x)


copy: Op = Op(
    "copy",
    lambda x: np.array(x, order="C"),
    spec_of,
    batch=lambda size, batched, x: copy(x),
    jvp=linear("copy"),
    vjp=lambda cotangent, wanted, out, x: [cotangent],
    accepts=any_operand,
    moves_elements=True,
)

reshape_op: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda x, shape: Spec(shape, x.dtype),
    batch=lambda size, batched, x, shape: reshape(x, (size, *shape)),
    jvp=linear("reshape"),
    vjp=lambda cotangent, wanted, out, x, shape: [reshape(cotangent, x.shape)],
    aliasing=Aliasing.VIEW_OR_COPY,
    accepts=lambda x, *, shape: math.prod(shape) == math.prod(x.shape),
    notation=by_position("reshape"),
    moves_elements=True,
)

transpose_op: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: Spec([x.shape[axis] for axis in axes], x.dtype),
    batch=lambda size, batched, x, axes: transpose(x, (0, *after_batch(axes))),
    jvp=linear("transpose"),
    vjp=lambda cotangent, wanted, out, x, axes: [transpose(cotangent, inverse_permutation(axes))],
    aliasing=Aliasing.VIEW,
    accepts=lambda x, *, axes: is_permutation(axes, x.ndim),
    notation=by_position("transpose"),
    moves_elements=True,
)

broadcast_op: Op = Op(
    "broadcast_to",
    _broadcast_kernel,
    lambda x, shape: Spec(shape, x.dtype),
    batch=lambda size, batched, x, shape: broadcast(pad_example(x, len(shape)), (size, *shape)),
    jvp=linear("broadcast_to"),
    vjp=lambda cotangent, wanted, out, x, shape: [cotangent],
    aliasing=Aliasing.VIEW,
    accepts=lambda x, *, shape: broadcasts(x.shape, shape),
    notation=by_position("broadcast_to"),
    moves_elements=True,
)


@for_any_size
def reshape(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else reshape_op.apply((x,), {"shape": shape})


def transpose(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(len(axes))) else transpose_op.apply((x,), {"axes": axes})


@for_any_size
def broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast_op(x, shape=shape)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, axes)


def swap_last(x: Value) -> Value:
    ndim = len(x.shape)
    return transpose_op.apply((x,), {"axes": (*range(ndim - 2), ndim - 1, ndim - 2)})


def flatten(x: Value) -> Value:
    return reshape(x, (math.prod(x.shape),))


def insert_axis(x: Value, axis: int) -> Value:
    return reshape(x, x.shape[:axis] + (1,) + x.shape[axis:])


def pad_example(x: Value, ndim: int) -> Value:
    """Give each example of a batch ``ndim`` axes, so that broadcasting spares the batch axis."""
    missing = ndim + 1 - len(x.shape)
    return reshape(x, x.shape[:1] + (1,) * missing + x.shape[1:]) if missing else x


def align_examples(batched: Flags, operands: Sequence[Value]) -> list[Value]:
    """Operands that broadcast against each other as their examples would."""
    ranks = [len(x.shape) - batched[position] for position, x in enumerate(operands)]
    aligned, ndim = list(operands), max(ranks)
    for position, rank in enumerate(ranks):
        if rank < ndim and batched[position]:
            aligned[position] = pad_example(aligned[position], ndim)
    return aligned


def with_batch(x: Value, has_batch: bool, size: int) -> Value:
    return x if has_batch else broadcast(x, (size, *x.shape))


def along(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    """The key that applies an index to one axis."""
    return (slice(None),) * axis + (index,)


def _join_batch(name: str) -> Callable[..., Value]:
    def batch(size: int, batched: Flags, *parts: Value, axis: int) -> Value:
        pairs = zip(parts, batched, strict=True)
        return OPS[name](*(with_batch(x, has, size) for x, has in pairs), axis=axis + 1)

    return batch


def _pieces(x: Value, wanted: Flags, axis: int, indices: Any) -> Seeds:
    cut, before = OPS["slice"].apply, (slice(None),) * axis
    return [cut((x,), {"key": (*before, i)}) if wanted[n] else None for n, i in enumerate(indices)]


def _concatenate_infer(*parts: Value, axis: int) -> Spec:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Spec(shape, parts[0].dtype)


def _concatenate_vjp(
    cotangent: Value, wanted: Flags, out: Value, *parts: Value, axis: int
) -> Seeds:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return _pieces(cotangent, wanted, axis, itertools.starmap(slice, itertools.pairwise(ends)))


def _can_concatenate(*parts: Value, axis: int) -> bool:
    others = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
    return len(others) == 1 and one_dtype(*parts) and 0 <= axis < parts[0].ndim


def _stack_kernel(*parts: NDArray, axis: int) -> NDArray:
    """``np.array`` is much the faster, but it would nest arrays of objects that have no axes."""
    return np.stack(parts, axis) if axis or parts[0].dtype.hasobject else np.array(parts)


concatenate: Op = Op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_infer,
    batch=_join_batch("concatenate"),
    jvp=linear("concatenate"),
    vjp=_concatenate_vjp,
    accepts=_can_concatenate,
    notation=of_list("concatenate"),
    moves_elements=True,
)

stack: Op = Op(
    "stack",
    _stack_kernel,
    lambda *parts, axis: Spec(
        (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:]), parts[0].dtype
    ),
    batch=_join_batch("stack"),
    jvp=linear("stack"),
    vjp=lambda cotangent, wanted, out, *parts, axis: _pieces(
        cotangent, wanted, axis, range(len(parts))
    ),
    accepts=lambda *parts, axis: len(set(map(spec_of, parts))) == 1 and 0 <= axis <= parts[0].ndim,
    notation=of_list("stack"),
    moves_elements=True,
)
