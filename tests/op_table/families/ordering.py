"""Taking and putting, sorting, searching, interpolation and sets."""

import numpy as np

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

NAN = np.nan


def brief(code, *inputs, **options):
    return Sample(code, *inputs, brief=True, **options)


def _taking():
    x, fortran = floats(2, 3), floats(2, 3, layout="F")
    near, far = integers(2, 2, within=(-2, 1)), integers(4)
    yield Sample("np.take(x, y, 1), np.take(x, y), np.take(x, 1), np.take(x, 1, 0)", fortran, near)
    yield brief("np.take(x, y, mode='wrap'), np.take(x, y, -1, mode='clip')", complexes(2, 3), far)
    yield brief("np.take(x, [1, 0], 0, y), np.take(x, []), np.take(z, [0])", x, x, scalar())
    yield brief("np.take_along_axis(x, y, 1), np.take_along_axis(x, y[0], None)", fortran, near)
    yield brief("np.put(x, y, z); np.put(x, 9, 1, 'clip')", fortran, near, floats(3))
    yield brief("np.put(x, y, z, 'wrap'); np.put(x, [0], [])", floats(3), far, scalar())
    yield brief(
        "np.put_along_axis(x, y, z, 1); np.put_along_axis(x, y[0], 2, None)", x, near, floats(2)
    )
    yield brief("np.putmask(x, y, z)", fortran, bools(2, 3), floats(4))
    yield brief("np.place(x, y, z)", fortran, bools(6), floats(2))
    yield brief(
        "np.choose(x, [y, 2, z])", integers(3, within=(0, 2)), fortran, floats(3, dtype="f4")
    )
    yield brief(
        "np.choose(x, y, mode='wrap'), np.choose(x[0], y[:, 0], mode='clip')", far, floats(3, 4)
    )
    yield brief("np.select([x > 1, x > 0], [x, y], z)", fortran, floats(3), number())
    yield brief("np.select([x > 0], [x]), np.select([y > 0], [1])", floats(3, dtype="f4"), scalar())
    yield brief("np.compress(y, x, 1), np.extract(y, x)", fortran, bools(3), decides=True)
    yield brief(
        "np.argwhere(x), np.flatnonzero(x), np.argwhere(x[0, 0])", bools(3, 4), decides=True
    )
    yield brief("np.count_nonzero(x), np.count_nonzero(x, 0, keepdims=True)", near)
    yield brief("np.ediff1d(x), np.ediff1d(x, y, [1, 2])", fortran, scalar())
    for code in "np.take(x, 6)", "np.put(x, [-7], 1)", "np.take_along_axis(x, x, 0)":
        yield Sample(f"x = x.copy(); r = {code}; x, r", x, raises=IndexError)
    for code in "np.take(x, 0, mode='x')", "np.choose([2], x)", "np.select([x > 0], [])":
        yield Sample(code, x, raises=ValueError)
    for code in "np.take(x, x)", "np.select([x], [x])", "np.ediff1d(x, 1j)":
        yield Sample(code, x, raises=TypeError)


def _sorting():
    x, cube = floats(7), floats(2, 3, 4, layout="F")
    ties = integers(3, 6, within=(0, 2))
    yield Sample("np.sort(x), np.sort(x, 0), np.sort(x, None), np.argsort(x, 1)", cube)
    yield brief("np.argsort(x, stable=True), np.sort(x, 0, 'heapsort'), np.sort(x[:0])", ties)
    yield brief("np.sort(x), np.sort_complex(y), np.argsort(z)", complexes(4), x, scalar())
    yield brief("np.lexsort(x), np.lexsort((x, y), 0)", ties, bools(3, 6))
    yield Sample("np.partition(x, 2), np.argpartition(x, [1, -2])", x)
    yield brief("np.partition(x, 1, 1), np.argpartition(x, 0, 0), np.partition(x, 9, None)", cube)
    yield Sample("np.searchsorted(np.sort(x), y), np.searchsorted([-1, 0, 1], y)", x, floats(2, 3))
    yield brief("np.searchsorted(x, y, 'right', np.argsort(x))", integers(9), scalar(integers()))
    yield brief(
        "b = np.sort(y); np.digitize(x, b), np.digitize(x, b[::-1], True)", ties, integers(4)
    )
    for code in (
        "np.sort(x, kind='x')",
        "np.partition(x, 7)",
        "np.searchsorted(x, 0, 'x')",
        "np.digitize(x, [0, 2, 1])",
        "np.interp(x, x, x[1:])",
    ):
        yield Sample(code, x, raises=ValueError)


def _interpolation():
    x, steps = floats(2, 3, layout="F"), floats(4, within=(0.4, 0.9))
    yield Sample("np.interp(x, np.cumsum(y) - 1.7, z)", x, steps, floats(4), grows=False)
    yield brief("np.interp(x, [-1, 0, 1], y, z, 3)", floats(9), complexes(3), scalar())
    yield brief(
        "np.interp(x, np.cumsum(y), z, period=w + 3)",
        x,
        steps,
        floats(4),
        scalar(floats(within=(0, 1))),
    )
    yield brief("np.interp(x, [0, 1], [2, 5]), np.interp(y, [0], [1], 2, 3)", scalar(), integers(5))


def _sets():
    few, rows = integers(3, 4, within=(0, 4)), integers(8, 2, within=(0, 1), layout="F")
    yield Sample("np.unique(x)", floats(2, 3), decides=True)
    for code, *inputs in (
        ("np.unique(x, True, True, True), np.unique(x[:0], True, True, True)", few),
        ("np.unique(x, True, True, True, 0), np.unique(x, axis=-1)", rows),
        ("np.unique_all(x), np.unique_counts(x), np.unique_inverse(x)", few),
        ("np.sort(np.unique_values(x)), np.sort(np.unique(x, sorted=False))", few),
        ("np.unique(x, return_inverse=True), np.unique_inverse(x)", scalar()),
        ("np.intersect1d(x, y, return_indices=True), np.union1d(x, y)", few, integers(5)),
        ("np.setdiff1d(x, y), np.setxor1d(x, y), np.setxor1d(x[:0], y[:0])", few, integers(5)),
        ("np.intersect1d(x, x[1:], True), np.setdiff1d(x, x[2:], True)", floats(4)),
    ):
        yield brief(code, *inputs, decides=True)
    code = "np.unique(x, return_counts=True), np.unique(x, equal_nan=False)"
    yield brief(code, given([NAN, 1, NAN, 0]), decides=True, smooth=False)
    yield Sample("np.isin(x, y), np.isin(x, [1.0, 2.5], invert=True)", few, integers(9))
    yield brief("np.isin(x, []), np.isin(x[0, 0], x[1], kind='table')", few)


def samples():
    for group in _taking, _sorting, _interpolation, _sets:
        yield from group()
