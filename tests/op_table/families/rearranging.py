"""Adding, removing, repeating and masking elements."""

import numpy as np

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

_MATRIX, _FORTRAN = floats(2, 3), floats(2, 3, layout="F")
_INDEX = scalar(integers(within=(-3, 2)))


def _edits():
    yield Sample("np.append(x, y), np.append(x, x, 0), np.append([], y)", _FORTRAN, number())
    yield Sample("np.append(x, 1.5), np.append(x, [x])", floats(2, dtype="f4"), brief=True)
    yield Sample("np.insert(x, 1, y), np.insert(x, -1, y, 0)", _MATRIX, floats(3))
    code = "np.insert(x, [1], y[:, None], 1), np.insert(x, 1, y, 1), np.insert(x, [3, 0, 0], 7, 1)"
    yield Sample(code, _FORTRAN, floats(2), brief=True)
    code = "np.insert(x, slice(2), y), np.insert(x, [], 1), np.insert(x, onp.arange(3) != 1, y)"
    yield Sample(code, integers(3), floats(2), brief=True)
    yield Sample("np.insert(x, y, [1, 2]), np.delete(x, y, 1)", _MATRIX, _INDEX)
    code = "np.delete(x, 1), np.delete(x, [0, -1], 1), np.delete(x, np.s_[::2], -1)"
    yield Sample(
        f"{code}, np.delete(x, [], 0), np.delete(x, [True, False], 0)", _FORTRAN, brief=True
    )
    code = "np.delete(x, y), np.delete(x, x > 0), np.insert(x, y, 0)"
    yield Sample(code, floats(4), integers(2, within=(-4, 3)), decides=True, brief=True)
    for code in "np.insert(x, 7, 0)", "np.delete(x, 6)", "np.delete(x, (x[0, 0] > 9) + 6)":
        yield Sample(code, _MATRIX, raises=IndexError)


def _repetitions():
    yield Sample("np.roll(x, 1), np.roll(x, (1, -4), (0, 1)), np.roll(x, 0, 0)", _FORTRAN)
    yield Sample("np.roll(x, y, 1), np.roll(x, (y, 1))", _MATRIX, scalar(integers()))
    yield Sample("np.repeat(x, 2), x.repeat(3, axis=0), np.tile(x, 2)", _MATRIX)
    yield Sample("np.repeat(x, [2, 0, 1], -1), np.repeat(x, [0], 0)", _FORTRAN, grows=False)
    code = "np.repeat(x, y), np.tile(x, y[0]), np.resize(x, y)"
    yield Sample(code, floats(2), integers(2, within=(1, 3)), decides=True, brief=True)
    for x in complexes(2, 3, layout="F"), integers(0, 2), bools(3, layout="strided"), scalar():
        code = "np.tile(x, 1), np.tile(x, (2, 1, 2)), np.resize(x, (2, 4)), np.resize(x, 1)"
        yield Sample(f"{code}, np.roll(x, 2), np.repeat(x, 2)", x, brief=True)
    yield Sample("np.block([[x, y], [y.T, 1]]), np.block([y[0], 2])", floats(2, 2), floats(2, 1))
    code = "np.repeat([x, 1], 2), np.swapaxes([[x, 1]], 0, 1), np.column_stack([[x, x], [1, 2]])"
    yield Sample(code, scalar(), brief=True)
    yield Sample("np.block(x), np.block([[[x]], [[x]]]), np.block([x, x])", _FORTRAN, brief=True)


def _triangles():
    yield Sample("np.tril(x), np.triu(x, 1), np.diagflat(x[0], -1)", _MATRIX)
    for x in complexes(2, 3, 2, layout="F"), bools(3), floats(0, 2, dtype="f4"):
        yield Sample("np.tril(x, -1), np.triu(x), np.diagflat(x)", x, brief=True)
    yield Sample("np.tril(x, y)", _MATRIX, _INDEX, brief=True)
    yield Sample("np.fill_diagonal(x, y)", floats(3, 3), floats(3))
    yield Sample("np.fill_diagonal(x, x[0]); np.fill_diagonal(x, x[:, 0])", _FORTRAN, brief=True)
    for x in floats(5, 2), floats(2, 4, layout="F"), integers(2, 2, 2, layout="F"):
        yield Sample("np.fill_diagonal(x, y)", x, number(), brief=True)
        yield Sample("np.fill_diagonal(x, y, wrap=True)", x, floats(3), brief=True)


def _padding():
    yield Sample("np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=y)", _MATRIX, scalar())
    yield Sample("np.pad(x, 1, constant_values=((y, 2), (3, -y)))", _FORTRAN, number(), brief=True)
    yield Sample("np.pad(x, (1, 2), 'edge'), np.pad(x, 1, 'wrap')", _MATRIX)
    yield Sample("np.pad(x, 2, 'linear_ramp', end_values=(y, 1))", _MATRIX, scalar())
    for x in _FORTRAN, integers(1, 4):
        for mode in "edge", "wrap", "reflect", "symmetric", "linear_ramp":
            yield Sample(f"np.pad(x, ((1, 0), (7, 9)), {mode!r})", x, brief=True)
        for mode in "reflect", "symmetric":
            yield Sample(f"np.pad(x, (8, 3), {mode!r}, reflect_type='odd')", x, brief=True)
        for mode in "maximum", "minimum", "mean", "median":
            code = f"np.pad(x, 1, {mode!r}), np.pad(x, (2, 1), {mode!r}, stat_length=(2, 9))"
            yield Sample(code, x, brief=True)
    yield Sample("np.pad(x, 1, 'empty')[1:-1], np.pad(x, 0)", complexes(2), brief=True)
    yield Sample("np.pad(x, 1), np.pad(x, ((0, 0), (1, 1)), 'edge')", floats(0, 2), brief=True)
    code = "def f(v, w, axis, k): v[:w[0]] = v[w[0]] * k['by']\nnp.pad(x, 1, f, by=2)"
    yield Sample(code, _MATRIX, brief=True)


def _bits():
    code = "np.packbits(x), np.packbits(x, 0), np.packbits(x, -1, bitorder='little')"
    yield Sample(code, bools(2, 11))
    yield Sample(code, integers(2, 8, within=(-1, 1), layout="F"), brief=True)
    code = "np.unpackbits(x), np.unpackbits(x, 0, 19), np.unpackbits(x, 1, -3, 'little')"
    yield Sample(code, integers(2, 3, dtype="u1", within=(0, 255)), grows=False)


def _errors():
    for code in (
        *("np.append(x, x[0], 0)", "np.insert(x, 0, [1, 2], 0)", "np.delete(x, x[0] > 0)"),
        *("np.repeat(x, -1)", "np.repeat(x, [1, 2])", "np.tile(x, -1)", "np.resize(x, -1)"),
        *("np.block([[x], x])", "np.block([x, []])", "np.fill_diagonal(x[0], 1)", "np.pad(x, -1)"),
        *("np.pad(x, 1, 'mirror')", "np.pad(x, 1, end_values=1)", "np.pad(x[:0], 1, 'wrap')"),
    ):
        yield Sample(code, _MATRIX, raises=ValueError)
    for code in "np.block([(x, x)])", "np.pad(x, 1.0)", "np.packbits(x)", "np.unpackbits(x)":
        yield Sample(code, _MATRIX, raises=TypeError)
    yield Sample("np.insert(x, 1.0, 0)", _MATRIX, raises=TypeError)
    yield Sample("np.pad(x, 1, constant_values=np.nan)", integers(2), raises=ValueError)
    yield Sample("np.roll(x, 1, 2)", given([1.0]), raises=np.exceptions.AxisError)


def samples():
    for group in _edits, _repetitions, _triangles, _padding, _bits, _errors:
        yield from group()
