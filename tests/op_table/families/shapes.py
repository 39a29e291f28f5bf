"""Rearranging, joining and splitting, and questions about metadata."""

import numpy as np

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar


def _views():
    for layout in "C", "F", "strided":
        x = floats(2, 3, 2, layout=layout)
        yield Sample("x.reshape(-1), np.reshape(x, (len(x), -1)), x.reshape(-1, 2, order='F')", x)
        yield Sample("np.ravel(x), x.ravel('F'), x.ravel('K'), x.flatten(), x.flatten('A')", x)
    x = floats(2, 3, 4)
    yield Sample("x.T, np.transpose(x, (1, -1, 0)), x.transpose(2, 0, 1) * 2", x)
    yield Sample("x.T.reshape(-1), x.transpose(1, 0, 2).reshape(len(x), -1)", x)
    yield Sample("x.mT, np.linalg.matrix_transpose(x), np.matrix_transpose(x)", x)
    yield Sample("np.swapaxes(x, 0, -1), x.swapaxes(1, 1), np.moveaxis(x, (0, 1), (-1, 0))", x)
    yield Sample("np.flip(x), np.flip(x, -1) * x, np.flip(x, (0, 1))", x)
    yield Sample("np.expand_dims(x, (0, -1)), np.squeeze(x), x.squeeze(-2)", floats(1, 3, 1, 2))
    for y in scalar(), floats(3), floats(2, 3, layout="F"):
        yield Sample("np.atleast_1d(x), np.atleast_2d(x), np.atleast_3d(x, x)", y, brief=True)
    yield Sample("np.broadcast_to(x, (2, len(x), 3))", floats(2, 1))
    yield Sample("np.broadcast_arrays(x, y)", floats(2, 1), integers(3))
    yield Sample("np.diagonal(x), x.diagonal(1, -1, 0), x.diagonal(-1, 1, 2), x.diagonal(9)", x)
    yield Sample("np.diag(x), np.diag(x, 2), np.diag(x, -1)", floats(3), grows=False)
    yield Sample("np.diag(x), np.diag(x, -1)", floats(3, 2))
    for y in floats(2, 3, layout="F"), complexes(2, 3), scalar(complexes()):
        yield Sample("np.real(x), np.imag(x), x.conj(), x.conjugate(), x.view()", y)
    yield Sample("v = x[1:]; v.setflags(write=False); v", floats(3))
    yield Sample("x.reshape(3, 0), x.T, x.ravel(), np.flip(x)", floats(0, 3))
    yield Sample("x.reshape(1, 1), x.T, x.ravel(), np.squeeze(x), np.flip(x)", floats())
    yield Sample("x.reshape(1), x.T, np.squeeze(x), np.expand_dims(x, 0)", scalar())


def _turns():
    for x in floats(2, 3), complexes(2, 3, 2, layout="F"):
        code = "np.fliplr(x), np.flipud(x), np.rollaxis(x, -1), np.rollaxis(x, 0, 2)"
        yield Sample(code, x, brief=True)
        code = "[np.rot90(x, k) for k in (0, 1, 2, -1)], np.rot90(x, 1, (-1, 0))"
        yield Sample(code, x, brief=True)
    yield Sample("np.rot90(x)[0] = y", floats(2, 3), floats(2))
    for x in given([0.0, 0, 1, 0, 2, 0]), given([0.0, 0]), given([[0, 0, 0], [0, 1, 0]]):
        code = "np.trim_zeros(x), np.trim_zeros(x, 'f'), np.trim_zeros(x, 'B', axis=-1)"
        yield Sample(code, x, decides=True, smooth=False, brief=True)


def _windows():
    windows, strided = (f"np.lib.stride_tricks.{n}" for n in ("sliding_window_view", "as_strided"))
    yield Sample(f"{windows}(x, 3), {windows}(x, 2).sum(-1)", floats(5))
    code = f"{windows}(x, (2, 2)), {windows}(x, (2, 2), (1, 1)), {windows}(x, 0, 0)"
    yield Sample(code, floats(3, 4, layout="F"), brief=True)
    yield Sample(f"{windows}(x, 2, writeable=True)[::2] *= 2", floats(4, layout="reversed"))
    yield Sample(f"{strided}(x, (len(x) - 1, 2), x.strides * 2)", floats(4, layout="strided"))
    code = f"{strided}(x[1:], (2,), (-8,)), {strided}(x, (2, 2), writeable=False), {strided}(x)"
    yield Sample(code, floats(4), brief=True)
    yield Sample(
        f"{strided}(x, (min(x.shape),), (sum(x.strides),))[:] = y", floats(3, 3), floats(3)
    )
    yield Sample(f"{windows}(x, 2)[0] = 1", floats(3), raises=ValueError)
    yield Sample(f"{windows}(x, 4)", floats(3), raises=ValueError)
    yield Sample(f"{strided}(x, (2, 1), (8,))", floats(3), raises=ValueError)


def _joins():
    x, y = floats(2, 3), floats(2, 3, layout="F")
    yield Sample("np.concatenate([x, y, x]), np.concatenate((y, y), -1)", x, y)
    yield Sample("np.concatenate([x, y], axis=None)", y, integers(2))
    yield Sample("np.concatenate([x, y], None), np.squeeze(y)", floats(2, dtype="f4"), number())
    yield Sample("np.concatenate([x, y, [1.0]])", floats(0), complexes(2))
    yield Sample("np.concatenate([x, x], dtype='f4'), np.concatenate(y)", bools(2), x, grows=False)
    yield Sample("np.concatenate([x[1:], x[:1]], out=y)", x, y)
    yield Sample("np.stack([x, y]), np.stack([y, y], -1), np.stack([x], 1)", x, y)
    yield Sample("np.stack([x, y, z])", scalar(), floats(dtype="f4"), number())
    yield Sample("np.stack([x[0], x[1]], out=y[:2])", x, y)
    yield Sample("np.vstack([x, y]), np.hstack([y, 1, y]), np.hstack([x, x])", x, floats(3))
    yield Sample("np.column_stack([x, y, y])", x, floats(2))
    yield Sample("np.split(x, 3, axis=-1), np.split(x, [1, 9]), np.array_split(x, 2, 1)", x)
    yield Sample("np.dstack([x, y]), np.dstack([x[0], y[0]])", x, y, brief=True)
    code = "np.hsplit(x, 2), np.vsplit(x, [1]), np.dsplit(x, 3), np.hsplit(x[0, 0], [1])"
    yield Sample(
        f"{code}, np.unstack(x, axis=-1), np.unstack(x[0, 0])", floats(2, 2, 3), brief=True
    )
    if hasattr(np, "row_stack"):
        quietly = "import warnings\nwith warnings.catch_warnings(action='ignore'):"
        yield Sample(f"{quietly} return np.row_stack([x, y])", x, y, brief=True)


def _metadata():
    questions = "np.shape(x), np.ndim(x), np.size(x), np.iscomplexobj(x), np.isrealobj(x)"
    for x in floats(2, 3), scalar(complexes()), number():
        yield Sample(f"{questions}, np.isscalar(x), np.result_type(x, 'f2').num", x, brief=True)
    code = "np.shares_memory(x[::2], x[1::2]), np.may_share_memory(x[::2], x[1::2])"
    yield Sample(code, floats(4), brief=True)
    for x in floats(2, 3, dtype="f4", layout="F"), integers(3):
        code = "np.can_cast(x, 'f4'), np.dtype(np.common_type(x)).num, np.isfortran(x)"
        code += ", np.iterable(x), np.iterable(x.sum()), np.min_scalar_type(x).num, np.size(x, 0)"
        yield Sample(code, x, brief=True)
    code = "np.min_scalar_type(x).num, np.broadcast_shapes((x, 1), (2,))"
    yield Sample(code, scalar(given(300)), decides=True, brief=True)
    code = "[type(f(x)) is str for f in (np.array2string, np.array_str, np.array_repr)]"
    yield Sample(code, floats(2), brief=True)


def _errors():
    x = floats(2, 3)
    for code in (
        *("x.reshape(4)", "x.T.reshape(-1, copy=False)", "x.transpose(0, 0)", "x.squeeze(0)"),
        *("np.broadcast_to(x, (3,))", "np.concatenate([x, x.T])", "np.stack([x, x[0]])"),
        *("np.concatenate([x[0, 0]])", "np.split(x, 2, 1)", "np.diag(x[None])", "x[0].mT"),
        *("np.diagonal(x)[0] = 1", "np.fliplr(x[0])", "np.rot90(x, 1, (0, 0))", "np.dsplit(x, 1)"),
        *("np.trim_zeros(x, 'x')", "np.unstack(x[0, 0])"),
    ):
        yield Sample(code, x, raises=ValueError)
    for code in "np.swapaxes(x, 0, 2)", "np.expand_dims(x, 3)", "np.stack([x], 3)", "np.flip(x, 2)":
        yield Sample(code, x, raises=np.exceptions.AxisError)
    yield Sample("np.concatenate([x], dtype=int)", x, raises=TypeError)


def samples():
    for group in _views, _turns, _windows, _joins, _metadata, _errors:
        yield from group()
