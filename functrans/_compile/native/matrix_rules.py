"""Lowers sums of products: to matrix products if they are large enough, and otherwise to loops."""

import math
from typing import Any

import numpy as np

from functrans._array.layout import Layout, dense
from functrans._compile.native import blas
from functrans._compile.native.expressions import LOAD, Expr, load, number
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.products import product_routine
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.values import Fused, Values, stored
from functrans._core.spec import Shape
from functrans._graph.program import Node

_THINNEST = 5  # rows, columns and terms. With fewer, a loop is faster, and can be fused.
_BLAS_FROM = 2**30  # multiplications: here a library tuned to the machine repays its own threads


def _grouped(values: Values, region: Region, *groups: list[int]) -> Region:
    """A region with one axis for each group of its own, copied if its strides do not allow that."""
    layout = region.layout.select([axis for group in groups for axis in group])
    shape = tuple(math.prod(region.shape[axis] for axis in group) for group in groups)
    if (merged := layout.reshaped(shape)) is not None:
        return region.at(merged)
    return values.materialise(stored(region.at(layout)), tuple(range(len(layout.shape)))).at(
        dense(shape)
    )


def _by_blas(values: Values, left: Region, right: Region, target: Region) -> bool:
    (count, rows, depth), columns = left.shape, right.shape[2]
    first, second = blas.matrix_form(right.layout), blas.matrix_form(left.layout)
    is_large = (
        rows * depth * columns >= _BLAS_FROM
        and max(left.shape + right.shape) <= blas.LARGEST_EXTENT
    )
    if not (is_large and first and second):
        return False
    one, zero = (values.region(target.dtype.type(n)) for n in (1, 0))
    for index in range(count):
        a, b, c = (
            x.at(Layout(x.layout.offset + index * x.layout.strides[0], (), ()))
            for x in (right, left, target)  # BLAS is column-major, so it makes the transpose
        )
        name = "dgemm" if target.dtype.itemsize == 8 else "sgemm"
        sizes = first[0], second[0], columns, rows, depth
        operands = one, a, first[1], b, second[1], zero, c, columns
        values.steps.append(blas.fortran_call("blas", name, *sizes, *operands, written=[c]))
    return True


def _in_parts(values: Values, left: Region, right: Region, target: Region, fuses: bool) -> bool:
    """A small result of very long sums gives threads nothing to share but the terms."""
    (count, rows, depth), columns = left.shape, right.shape[2]
    parts = next((n for n in range(16, 1, -1) if not depth % n), 1)
    if count > 1 or parts == 1 or max(rows, columns) > 64 or depth < 2048:
        return False
    left = left.at(left.layout.reshaped((rows, parts, depth // parts)).select((1, 0, 2)))  # type: ignore[union-attr]
    right = right.at(right.layout.reshaped((parts, depth // parts, columns)))  # type: ignore[arg-type]
    partial = allocate((parts, rows, columns), target.dtype)
    values.steps.append(product_routine(left, right, partial, fuses))
    values.loop(load(partial), load(target.at(target.layout.broadcast(partial.shape))), "sum")
    return True


def contract(values: Values, form: Fused, axes: Shape, fuses: bool = False) -> Fused:
    """The sum of an expression over some axes, as a matrix product if it is one.

    Only what NumPy would give to BLAS ``fuses``: it may skip rounding each product, and may add in
    single precision.
    """
    term = form.value
    if term.text.startswith("fadd") and term.operands[1].is_number(0):  # as a sum does anyway
        term = term.operands[0]
    factors = [x.payload for x in term.operands if x.text is LOAD and not x.operands]
    is_product = len(factors) == 2 and term.text.startswith("fmul" if fuses else "fmul double")
    if not is_product or 0 in form.shape:
        return accumulate(values, "sum", form, axes)
    kept = [axis for axis in range(len(form.shape)) if axis not in axes]
    if kept and not factors[1].layout.strides[kept[-1]]:
        factors.reverse()  # so that the result is in C order
    left, right = factors
    rows = [axis for axis in kept if not right.layout.strides[axis]]
    columns = [axis for axis in kept if not left.layout.strides[axis] and axis not in rows]
    stack = [axis for axis in kept if axis not in rows + columns]
    if any(math.prod(form.shape[a] for a in group) < _THINNEST for group in (rows, columns, axes)):
        return accumulate(values, "sum", form, axes)
    order = tuple(map(kept.index, stack + rows + columns))
    result = allocate(tuple(form.shape[axis] for axis in kept), left.dtype, order)
    left = _grouped(values, left, stack, rows, list(axes))
    right = _grouped(values, right, stack, list(axes), columns)
    if 1 not in left.layout.strides[1:]:
        left = values.materialise(stored(left), (0, 1, 2))
    target = result.at(dense(left.shape[:2] + right.shape[2:]))
    operands = left, right, target
    if not ((fuses and _by_blas(values, *operands)) or _in_parts(values, *operands, fuses)):
        values.steps.append(product_routine(*operands, fuses))
    return stored(result)


def matmul(values: Values, node: Node) -> Fused:
    (a, b), (result,) = node.operands, node.results
    left = (*a.shape[:-2], a.shape[-2] if a.ndim > 1 else 1, a.shape[-1], 1)
    right = (*b.shape[:-2], 1, a.shape[-1], b.shape[-1] if b.ndim > 1 else 1)
    shape = np.broadcast_shapes(left, right)

    def factor(x: Any, padded: Shape) -> Expr:
        form = (
            values.fused(x) if math.prod(padded) == math.prod(shape) else stored(values.region(x))
        )
        return form.viewed(shape, lambda layout: layout.reshaped(padded).broadcast(shape)).value  # type: ignore[union-attr]

    form = Fused(factor(a, left) * factor(b, right), shape)
    if a.shape[-1] != 1:
        form = contract(values, form, (len(shape) - 2,), fuses=True)
    elif result.dtype.kind == "f":  # a sum of one term, which starts from a positive zero
        form = Fused(form.value + number(0, result.dtype), shape)
    return form.viewed(result.shape, lambda layout: layout.reshaped(result.shape))  # type: ignore[arg-type, return-value]
