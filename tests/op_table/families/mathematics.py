"""Pointwise functions that are not ufuncs."""

from math import inf, nan

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

SPECIAL = [1.0, nan, inf, -inf, 0.0]


def _comparisons():
    code = "np.isclose(x, y, 0.5), np.isclose(x, 1, atol=y), np.allclose(x, y), np.allclose(x, x)"
    yield Sample(code, floats(2, 3, layout="F"), floats(3), smooth=False)
    yield Sample(code, integers(3, dtype="u1", within=(0, 3)), number(integers()), brief=True)
    code = "np.isclose(x[:, None], x), np.isclose(x, x, equal_nan=True), np.array_equal(x, x), "
    code += "np.array_equal(x, x, True), np.isposinf(x), np.isneginf(x)"
    yield Sample(code, given(SPECIAL), smooth=False)
    code = (
        "[f(x, y) for f in (np.array_equal, np.array_equiv) for y in (x, [x, x], x[1:], 1, None)]"
    )
    yield Sample(code, integers(3), brief=True)
    yield Sample("np.isposinf(x, y), np.isneginf(x[0])", integers(3), bools(3), brief=True)


def _replacements():
    yield Sample("np.nan_to_num(x), np.nan_to_num(x, True, 1, 2, 3)", given(SPECIAL), smooth=False)
    code = "np.nan_to_num(z + y, nan=x, posinf=2 * x, neginf=-1)"
    yield Sample(code, floats(), floats(5), given(SPECIAL), grows=False)
    for x in given(SPECIAL, "f4"), given([complex(nan, 1), complex(2, -inf)]), integers(2):
        yield Sample("np.nan_to_num(x, copy=False)", x, smooth=False, brief=True)
    yield Sample(
        "np.nan_to_num(x), np.nan_to_num(y)", floats(2, 3, layout="F"), number(), brief=True
    )
    yield Sample(
        "np.fix(x), np.fix(y), np.fix(x, z)", floats(3), integers(2), floats(3), brief=True
    )


def _complex_parts():
    code = "np.angle(x), np.angle(x, deg=True), np.isreal(x), np.iscomplex(x)"
    yield Sample(code, complexes(2, 3, layout="F"))
    for x in floats(2, 3, dtype="f4", layout="F"), integers(3), scalar(complexes()), number():
        yield Sample(code, x, brief=True)
    yield Sample("np.real_if_close(x), np.real_if_close(x + 1e-15j)", floats(3), brief=True)
    yield Sample("np.real_if_close(x, 0.1)", complexes(3, within=(1, 2)), decides=True, brief=True)


def _special_functions():
    yield Sample("np.sinc(x), np.i0(3 * x)", floats(2, 3, layout="F"))
    yield Sample("np.sinc(x), np.i0(x)", given([0.0, 1e-9, -0.01]))
    yield Sample("np.sinc(x)", complexes(3, within=(-1, 1)))
    for x in floats(3, dtype="f4"), integers(3), number(), floats(0):
        yield Sample("np.sinc(x), np.i0(x)", x, brief=True)
    yield Sample("np.kaiser(5, x), np.kaiser(1, x), np.kaiser(0, x)", scalar())


def _errors():
    for code in "np.i0(x)", "np.isposinf(x)":
        yield Sample(code, complexes(3), raises=TypeError)
    for code in "np.isclose(x, x[1:])", "np.nan_to_num(x[0], copy=False)":
        yield Sample(code, floats(3), raises=ValueError)


def samples():
    for group in _comparisons, _replacements, _complex_parts, _special_functions, _errors:
        yield from group()
