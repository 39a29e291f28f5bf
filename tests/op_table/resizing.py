"""A sample whose leading axis is symbolic."""

import copy
import warnings
from dataclasses import replace

import numpy as np

import functrans as ft


def at_length(sample, axes, length):
    """The sample with another length on some axes, given as (input, axis)."""
    other = copy.copy(sample)
    other.inputs = [
        replace(x, shape=tuple(length if (p, a) in axes else n for a, n in enumerate(x.shape)))
        for p, x in enumerate(sample.inputs)
    ]
    return other


def numpy_takes(sample):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            sample.numpys(*sample.arguments())
    except Exception:
        return False
    return True


def varying_axes(sample):
    """The leading axis of the first array, with the fewest others that must be as long."""
    shapes = {p: x.shape for p, x in enumerate(sample.inputs) if x.shape and x.stretches}
    if not shapes or (length := next(iter(shapes.values()))[0]) < 2:
        return None
    alike = [(p, a) for p, shape in shapes.items() for a, n in enumerate(shape) if n == length]
    for axes in [x for x in alike if not x[1]], alike[:1], alike:
        if all(
            numpy_takes(at_length(sample, axes, length + more)) for more in (0, 1, 8, 9, 10, 31, 36)
        ):
            return axes
    return None


def lengths_to_try(sample, axes):
    length = sample.inputs[axes[0][0]].shape[0]
    return length + 8, length + 9, length + (31 if sample.grows else 11)


def symbolic_arguments(sample, axes):
    symbolic = at_length(sample, axes, "n").inputs
    return [
        ft.Spec(x.shape, x.dtype) if "n" in x.shape else value
        for x, value in zip(symbolic, sample.arguments(), strict=True)
    ]


def is_in_c_order(sample):
    """As a Spec is."""
    return all(np.asarray(x).flags.c_contiguous for x in sample.arguments())
