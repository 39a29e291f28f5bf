"""Lowers a convolution to a sum of shifted copies of the longer operand."""

import functools
import math

from functrans._array.indexing import sliced
from functrans._array.layout import Layout
from functrans._compile.native.expressions import Expr, load, number
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.matrix_rules import require_finite
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.reductions import accumulate
from functrans._ir.program import Node
from functrans._ops.shapes import along

_MOST_UNROLLED = 48  # taps. With these written out, vectors run along the result


def _between(forms: Forms, x: Region, start: int, stop: int) -> Region:
    """Part of the last axis, with zeros where that is beyond its ends."""

    def part(region: Region, start: int, stop: int) -> Region:
        return region.at(sliced(region.layout, along(len(x.shape) - 1, slice(start, stop))))

    length = x.shape[-1]
    if start >= 0 and stop <= length:
        return part(x, start, stop)
    padded, inside = allocate((*x.shape[:-1], stop - start), x.dtype), part(x, max(start, 0), stop)
    first = max(-start, 0)
    for edge in (0, first), (first + inside.shape[-1], stop - start):
        forms.loop(number(0, x.dtype), load(part(padded, *edge)))
    forms.loop(load(inside), load(part(padded, first, first + inside.shape[-1])))
    return padded


def convolution(forms: Forms, node: Node) -> Fused | None:
    (result,), start, length = node.results, node.params["start"], node.params["length"]
    short, long = sorted(map(forms.region, node.operands), key=lambda x: x.shape[-1])
    stack, taps = result.shape[:-1], short.shape[-1]
    if result.dtype.kind != "f" or not math.prod(result.shape):
        return None
    signal = _between(forms, long, start - taps + 1, start + length)

    def terms(x: Region, tap: int, by_place: int, by_tap: int, shape: tuple[int, ...]) -> Expr:
        """From one tap on, given how far along ``x`` the next place and the next tap are."""
        offset, _, (*outer, step), _ = x.layout.broadcast((*stack, x.shape[-1]))
        offset += step * (tap if by_tap > 0 else taps - 1 - tap)
        return load(
            x.at(Layout(offset, shape, (*outer, step * by_place, step * by_tap)[: len(shape)]))
        )

    def products(tap: int, shape: tuple[int, ...]) -> Expr:
        return terms(signal, tap, 1, 1, shape) * terms(short, tap, 0, -1, shape)

    if taps <= min(_MOST_UNROLLED, length):
        each = (products(tap, result.shape) for tap in range(taps))
        form = Fused(functools.reduce(Expr.__add__, each, number(0, result.dtype)), result.shape)
    else:
        shape = (*result.shape, taps)
        form = accumulate(forms, "sum", Fused(products(0, shape), shape), (result.ndim,))
    if node.params.get("absorbing"):
        require_finite(forms, region := forms.materialise(form))
        return stored(region)
    if signal.buffer is not long.buffer:  # an infinite tap would make NaN of the padding
        require_finite(forms, short)
    return form
