"""A window of the convolution of two stacks of vectors, along their last axes.

The window always includes the terms in which the vectors overlap wholly. The pullbacks are windows
of that kind too, so a derivative of any order costs about as much as the convolution itself.
"""

import math
from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.spec import Flags, NDArray, Seeds, Shape, Spec, Value, common_shape
from functrans._ops.bilinear import absorbed, including, may_absorb
from functrans._ops.linalg import sum_terms
from functrans._ops.memory import flip
from functrans._ops.pointwise import conj
from functrans._ops.shapes import align_examples

_FEW_PRODUCTS = 4096  # in one convolution: so few that calling NumPy for it is much of the cost


def _of_vectors(long: NDArray, short: NDArray, start: int, length: int) -> NDArray:
    if 2 * length >= len(long) + len(short):
        return np.convolve(long, short)[start : start + length]
    # Padding with zeros would be simpler, but would turn infinities into NaN.
    backward = short[::-1].copy()
    before = [long[:n] @ backward[-n:] for n in range(start + 1, len(short))]
    last_overlap = len(long) + len(short) - start - length
    after = [long[-n:] @ backward[:n] for n in reversed(range(last_overlap, len(short)))]
    middle = np.convolve(long, short, "valid")
    return np.concatenate([np.array(before, long.dtype), middle, np.array(after, long.dtype)])


def _infer(a: Value, b: Value, start: int, length: int, absorbing: tuple[int, ...] = ()) -> Spec:
    return Spec((*common_shape(a.shape[:-1], b.shape[:-1]), length), a.dtype)


def _kernel(
    a: NDArray, b: NDArray, start: int, length: int, absorbing: tuple[int, ...] = ()
) -> NDArray:
    if absorbing:
        return absorbed(lambda a, b: _kernel(a, b, start, length), a, b, absorbing)
    long, short = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    n, taps = long.shape[-1], short.shape[-1]
    stack = _infer(a, b, start, length).shape[:-1]
    if taps < math.prod(stack) and n * taps < _FEW_PRODUCTS:
        full = np.zeros((*stack, n + taps - 1), a.dtype)
        for tap in range(taps):
            full[..., tap : tap + n] += long * short[..., tap, None]
        return full[..., start : start + length].copy()
    long, short = np.broadcast_to(long, (*stack, n)), np.broadcast_to(short, (*stack, taps))
    out = np.empty((*stack, length), a.dtype)
    for row in np.ndindex(stack):
        out[row] = _of_vectors(long[row], short[row], start, length)
    return out


def _jvp(
    tangents: Sequence[Value],
    out: Value,
    a: Value,
    b: Value,
    absorbing: tuple[int, ...] = (),
    **window: int,
) -> Value:
    def along(position: int, *operands: Value) -> Value | None:
        if tangents[position] is None:
            return None
        return convolve(*operands, **window, absorbing=including(absorbing, position))

    return sum_terms(along(0, tangents[0], b), along(1, a, tangents[1]))


def _vjp(
    cotangent: Value,
    wanted: Flags,
    out: Value,
    a: Value,
    b: Value,
    start: int,
    length: int,
    absorbing: tuple[int, ...] = (),
) -> Seeds:
    def by(operand: Value, other: Value, other_absorbs: bool) -> Value:
        return convolve(
            cotangent,
            flip(conj(other), other.ndim - 1),
            start=other.shape[-1] - 1 - start,
            length=operand.shape[-1],
            absorbing=(0, 1) if other_absorbs else (0,),
        )

    return [
        by(a, b, 1 in absorbing) if wanted[0] else None,
        by(b, a, 0 in absorbing) if wanted[1] else None,
    ]


def _accepts(a: Value, b: Value, *, start: int, length: int, absorbing: Shape = ()) -> bool:
    in_range = 0 <= start <= start + length < a.shape[-1] + b.shape[-1]
    return in_range and may_absorb(a, b, absorbing)


convolve: Op = Op(
    "convolve",
    _kernel,
    _infer,
    batch=lambda size, batched, *pair, **window: convolve(*align_examples(batched, pair), **window),
    jvp=_jvp,
    vjp=_vjp,
    saves=lambda wanted: [1 - position for position in (0, 1) if wanted[position]],
    accepts=_accepts,
)
