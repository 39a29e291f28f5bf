"""A sample as a pure function of its inexact inputs, for tests of derivatives."""

import numpy as np

import functrans as ft
from op_table.compare import precision
from op_table.sample import leaves


def is_inexact(x):
    return isinstance(x, float | complex) or getattr(x, "dtype", np.dtype(int)).kind in "fc"


def of_variables(sample, function, copy):
    """The sample as a pure map from its inexact inputs to its inexact results and writes."""

    def mapping(*variables):
        supply = iter(variables)
        arguments = [next(supply) if is_inexact(x) else x for x in sample.arguments()]
        for position in sample.written:
            arguments[position] = copy(arguments[position])
        results = leaves(function(*arguments)) + [arguments[i] for i in sample.written]
        return [x for x in results if is_inexact(x)]

    return mapping


def both_sides(sample):
    return (
        of_variables(sample, sample.ours, ft.numpy.copy),
        of_variables(sample, sample.numpys, np.copy),
    )


def variables_of(sample):
    return [x for x in sample.arguments() if is_inexact(x)]


def is_double(sample):
    if not sample.smooth or sample.brief:
        return False
    with np.errstate(all="ignore"):
        values = both_sides(sample)[1](*variables_of(sample))
    return bool(values) and precision(values, variables_of(sample)) < 1e-10
