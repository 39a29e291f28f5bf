"""Lowers sums of products: to matrix products if they are large enough, and otherwise to loops."""

import math

import numpy as np

from functrans._array.layout import Layout, dense
from functrans._compile.native import blas
from functrans._compile.native.expressions import LOAD, Expr, compare, load, number, select
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.products import product_routine
from functrans._compile.native.reductions import accumulate
from functrans._compile.native.steps import ASK_NUMPY
from functrans._core.sizes import for_any_size, sizes_of, typical
from functrans._core.spec import Shape, common_shape
from functrans._ir.program import Atom, Node, Var

_THINNEST = 5  # rows, columns and terms. With fewer, a loop is faster, and can be fused.
_BLAS_FROM = 2**30  # multiplications: here a library tuned to the machine repays its own threads
_SYMMETRIC_FROM = 2**28


def _grouped(forms: Forms, region: Region, *groups: list[int]) -> Region:
    """A region with one axis for each group of its own, copied if its strides do not allow that."""
    layout = region.layout.select([axis for group in groups for axis in group])
    shape = tuple(math.prod(region.shape[axis] for axis in group) for group in groups)
    if (merged := layout.reshaped(shape)) is not None:
        return region.at(merged)
    return forms.materialise(stored(region.at(layout)), tuple(range(len(layout.shape)))).at(
        dense(shape)
    )


def _by_halves(forms: Forms, left: Region, right: Region, target: Region) -> bool:
    """The product of a matrix and its own transpose is symmetric, so half of the work will do."""
    (count, rows, depth), name = left.shape, "dsyrk" if target.dtype.itemsize == 8 else "ssyrk"
    if sizes_of(left.shape + left.layout.strides + right.layout.strides + right.shape):
        return False
    is_large = count == 1 and rows * rows * depth >= _SYMMETRIC_FROM
    is_mirror = left.at(left.layout.select((2, 1))) == right.at(right.layout.select((1, 2)))
    form = blas.matrix_form(left.layout)
    if not (is_large and is_mirror and form and blas.can_call("blas", name)):
        return False
    lower, (one, zero) = (
        allocate(target.shape, target.dtype),
        (forms.region(target.dtype.type(n)) for n in (1, 0)),
    )
    sizes = "U", "T" if form[0] == "N" else "N", rows, depth  # as column-major BLAS sees them
    operands = one, left, form[1], zero, lower, rows
    forms.steps.append(blas.fortran_call("blas", name, *sizes, *operands, written=[lower]))
    row, column = (forms.fused(x, target.shape).value for x in np.ogrid[:rows, :rows])
    upper = lower.at(lower.layout.select((0, 2, 1)))
    forms.loop(select(compare("ge", row, column), load(lower), load(upper)), load(target))
    return True


def _by_blas(forms: Forms, left: Region, right: Region, target: Region) -> bool:
    (count, rows, depth), columns = left.shape, right.shape[2]
    if sizes_of((*left.shape, *right.shape, *left.layout.strides, *right.layout.strides)):
        return False
    first, second = blas.matrix_form(right.layout), blas.matrix_form(left.layout)
    is_large = (
        rows * depth * columns >= _BLAS_FROM
        and max(left.shape + right.shape) <= blas.LARGEST_EXTENT
    )
    name = "dgemm" if target.dtype.itemsize == 8 else "sgemm"
    if not (is_large and first and second and blas.can_call("blas", name)):
        return False
    one, zero = (forms.region(target.dtype.type(n)) for n in (1, 0))
    for index in range(count):
        a, b, c = (
            x.at(Layout(x.layout.offset + index * x.layout.strides[0], (), ()))
            for x in (right, left, target)  # BLAS is column-major, so it makes the transpose
        )
        sizes = first[0], second[0], columns, rows, depth
        operands = one, a, first[1], b, second[1], zero, c, columns
        forms.steps.append(blas.fortran_call("blas", name, *sizes, *operands, written=[c]))
    return True


@for_any_size
def _in_parts(forms: Forms, left: Region, right: Region, target: Region, fuses: bool) -> bool:
    """A small result of very long sums gives threads nothing to share but the terms."""
    (count, rows, depth), columns = left.shape, right.shape[2]
    parts = next((n for n in range(16, 1, -1) if not depth % n), 1)
    if (
        sizes_of((count, rows, columns))
        or count > 1
        or parts == 1
        or max(rows, columns) > 64
        or depth < 2048
    ):
        return False
    left = left.at(left.layout.reshaped((rows, parts, depth // parts)).select((1, 0, 2)))  # type: ignore[union-attr]
    right = right.at(right.layout.reshaped((parts, depth // parts, columns)))  # type: ignore[arg-type]
    partial = allocate((parts, rows, columns), target.dtype)
    forms.steps.append(product_routine(left, right, partial, fuses))
    forms.loop(load(partial), load(target.at(target.layout.broadcast(partial.shape))), "sum")
    return True


def _without_zero_rule(term: Expr) -> Expr:
    """The plain product inside ``0 if seed == 0 else seed * factor``. Any other term as it is."""
    if not term.text.startswith("select"):
        return term
    test, seed, otherwise = term.operands
    is_zero_test = test.text.startswith("fcmp oeq") and test.operands[1].is_number(0)
    inner = _without_zero_rule(otherwise)
    is_rule = is_zero_test and test.operands[0] is seed and seed in inner.operands
    return inner if is_rule and inner.text.startswith("fmul") else term


def require_finite(forms: Forms, *regions: Region) -> None:
    """The zero rule changes only a result that is NaN, and only if a factor is not finite."""
    for region in regions:
        is_finite = compare("eq", load(region) - load(region), 0)
        forms.require(Fused(is_finite, region.shape), ASK_NUMPY)


@for_any_size
def contract(forms: Forms, form: Fused, axes: Shape, fuses: bool = False) -> Fused:
    """The sum of an expression over some axes, as a matrix product if it is one.

    Only what NumPy would give to BLAS ``fuses``: it may skip rounding each product, and may add in
    single precision.
    """
    term = form.value
    if term.text.startswith("fadd") and term.operands[1].is_number(0):  # as a sum does anyway
        term = term.operands[0]
    has_zero_rule = term is not (term := _without_zero_rule(term))
    factors = [x.payload for x in term.operands if x.text is LOAD and not x.operands]
    is_product = len(factors) == 2 and term.text.startswith("fmul" if fuses else "fmul double")
    if not is_product or 0 in form.shape:
        return accumulate(forms, "sum", form, axes)
    kept = [axis for axis in range(len(form.shape)) if axis not in axes]
    if kept and not factors[1].layout.strides[kept[-1]]:
        factors.reverse()  # so that the result is in C order
    left, right = factors
    rows = [axis for axis in kept if not right.layout.strides[axis]]
    columns = [axis for axis in kept if not left.layout.strides[axis] and axis not in rows]
    stack = [axis for axis in kept if axis not in rows + columns]
    if any(math.prod(form.shape[a] for a in group) < _THINNEST for group in (rows, columns, axes)):
        return accumulate(forms, "sum", form, axes)
    order = tuple(map(kept.index, stack + rows + columns))
    result = allocate(tuple(form.shape[axis] for axis in kept), left.dtype, order)
    left = _grouped(forms, left, stack, rows, list(axes))
    right = _grouped(forms, right, stack, list(axes), columns)
    if 1 not in left.layout.strides[1:]:
        left = forms.materialise(stored(left), (0, 1, 2))
    target = result.at(dense(left.shape[:2] + right.shape[2:]))
    operands = left, right, target
    is_done = fuses and (_by_halves(forms, *operands) or _by_blas(forms, *operands))
    if not (is_done or _in_parts(forms, *operands, fuses)):
        forms.steps.append(product_routine(*operands, fuses))
    if has_zero_rule:
        is_small = typical(left.layout.size + right.layout.size - target.layout.size) >= 0
        require_finite(forms, *([target] if is_small else [left, right]))
    return stored(result)


@for_any_size
def matmul(forms: Forms, node: Node) -> Fused:
    (a, b), (result,) = node.operands, node.results
    left = (*a.shape[:-2], a.shape[-2] if a.ndim > 1 else 1, a.shape[-1], 1)
    right = (*b.shape[:-2], 1, a.shape[-1], b.shape[-1] if b.ndim > 1 else 1)
    shape = common_shape(left, right)

    for x, other in (a, b), (b, a):  # a matrix and its own transpose need only one copy in memory
        if type(x) is Var and forms.transposes.get(x) is other and not forms.is_scalars(x):
            region = forms.region(other)
            forms.of[x] = stored(region.at(region.layout.select((1, 0))))
    has_zero_rule = "absorbing" in node.params
    is_small = typical(math.prod(a.shape) + math.prod(b.shape) - math.prod(result.shape)) >= 0
    if has_zero_rule and not is_small:
        require_finite(forms, forms.region(a), forms.region(b))

    def factor(x: Atom, padded: Shape) -> Expr:
        form = forms.fused(x) if math.prod(padded) == math.prod(shape) else stored(forms.region(x))
        return form.viewed(shape, lambda layout: layout.reshaped(padded).broadcast(shape)).value  # type: ignore[union-attr]

    form = Fused(factor(a, left) * factor(b, right), shape)
    if a.shape[-1] != 1:
        form = contract(forms, form, (len(shape) - 2,), fuses=True)
    elif result.dtype.kind == "f":  # a sum of one term, which starts from a positive zero
        form = Fused(form.value + number(0, result.dtype), shape)
    if has_zero_rule and is_small:
        form = stored(region := form.region or forms.materialise(form))
        require_finite(forms, region)
    return form.viewed(result.shape, lambda layout: layout.reshaped(result.shape))  # type: ignore[arg-type, return-value]
