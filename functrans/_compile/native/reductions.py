"""Lowers reductions to loops whose targets repeat along the reduced axes."""

import math

import numpy as np

from functrans._array.layout import Layout
from functrans._compile.native import pointwise
from functrans._compile.native.expressions import constant, load
from functrans._compile.native.forms import Forms, Fused
from functrans._compile.native.memory import allocate
from functrans._core.spec import Shape

_DOUBLE = np.dtype(np.float64)


def accumulate(forms: Forms, name: str, form: Fused, axes: Shape) -> Fused:
    """This is the one liberty taken with floating point: the terms come in another order."""
    dtype = form.value.dtype
    wide = _DOUBLE if name == "sum" and dtype.kind == "f" else dtype  # in place of pairwise sums
    kept = [axis for axis in range(len(form.shape)) if axis not in axes]
    total = allocate(tuple(form.shape[axis] for axis in kept), wide)
    if math.prod(form.shape):
        strides = dict(zip(kept, total.layout.strides, strict=True))
        spread = Layout(0, form.shape, tuple(strides.get(a, 0) for a in range(len(form.shape))))
        forms.loop(pointwise.convert(form.value, wide), load(total.at(spread)), name)
    else:
        forms.loop(constant(pointwise.identity(name, wide)), load(total))
    return Fused(pointwise.convert(load(total), dtype), total.shape)
