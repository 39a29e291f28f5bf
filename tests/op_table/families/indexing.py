"""Subscripts: reads, writes and augmented assignments."""

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

BASIC = ["1", "-1, 2, 0", "1, 2, 0, ...", ":, 1:", "::-1, ::2", "..., None, -1", "1:1", "()"]
ADVANCED = [
    "[1, 0, 1]",
    ":, [2, -1, 0]",
    "[0, 1], :, [1, 1]",
    "0, :, [1, 0]",
    ":, [[0], [2]], [0, 1]",
    "::-1, None, [1, 1], 1:",
    "[]",
    "True",
]


def _constant_keys():
    cube = floats(2, 3, 2)
    for key in BASIC + ADVANCED:
        yield Sample(f"x[{key}]", cube)
        yield Sample(f"x[{key}] = y * x[{key}] + 1", floats(2, 3, 2, layout="F"), scalar())
        yield Sample(f"x[{key}] += y", floats(2, 3, 2, layout="strided"), number(), brief=True)
    yield Sample("x[onp.array([True, False, True])]", floats(3, 2), grows=False)
    yield Sample("x[()], x[...], x[None]", floats())
    yield Sample("x[1:], x[[0, 0]], x[0]", integers(3, dtype="i1", layout="reversed"))
    yield Sample("x[:, 1], x[:, [1]]", floats(0, 3))


def _traced_keys():
    x, row, rows = floats(3, 4), scalar(integers(within=(-3, 2))), integers(5, within=(-3, 2))
    yield Sample("x[y] * 1, x[1, y], x[y, y]", x, row)
    yield Sample("x[y], x[:, y], x[y, y], x[y[:, None], y]", x, rows)
    yield Sample("x[y, :, z]", floats(3, 2, 3), rows, integers(2, 1, dtype="u1", within=(0, 2)))
    yield Sample("x[y]", complexes(3), integers(2, 2, within=(0, 2), layout="F"))
    yield Sample("x[y] = z", x, row, floats(4))
    yield Sample("v = x[y]; v *= z; x[y, 0] += 1", x, number(integers(within=(0, 2))), floats(4))
    yield Sample("x[y] = z", x, rows, floats(5, 4))
    yield Sample("x[:, y] = z", x, rows, floats(3, 1))
    yield Sample("x[y, y] *= z", x, rows, floats(5))
    yield Sample("a = np.zeros(x.shape); a[y] = z; a[0] += x[1]; a", x, rows, floats(4))
    yield Sample("x[y]", x, bools(3, 4), decides=True)
    yield Sample("x[:, y]", x, bools(4), decides=True)
    yield Sample("x[y] *= 2", x, bools(3), decides=True)
    yield Sample("x[y] = z", x, bools(3), floats(4))
    yield Sample("x[x > 0] = y", x, scalar())
    yield Sample("x[:y]", x, row, decides=True)


def _writes():
    yield Sample("x[:, 1:] = y", floats(2, 3), floats(1, 2, 1))
    yield Sample("x[1:] += x[:-1]", floats(5))
    yield Sample("x[:] = x[::-1]", floats(5))
    yield Sample("x[...] = x.T", floats(3, 3))
    yield Sample("x.T[0] = y; x.reshape(-1)[1::2] *= 2", floats(2, 3), floats(2))
    yield Sample("a = x[0] * x[1]; x[0] = a; x[1] *= x[0]; a", floats(2, 3))
    yield Sample("x[:] = y", integers(3), floats(3))
    yield Sample("x[:] = y", bools(3), integers(3))
    yield Sample("x[1:] = y[1:]", floats(3, dtype="f4"), floats(3))
    yield Sample("x[0] = y", floats(3, dtype="f2"), number())
    yield Sample("x.real = y; x.imag[1:] *= 2", complexes(3), floats(3))
    yield Sample("x[:2] = [y, 1]", floats(3), scalar())
    yield Sample("x.fill(y)", floats(2, 3), scalar())
    yield Sample("np.copyto(x, y)", floats(2, 3), floats(3))
    yield Sample("np.copyto(x, y, where=z)", floats(2, 3), floats(1, 1, 3), bools(2, 1))


def _errors():
    x = floats(2, 3)
    for key in "2", "0, 0, 0", "0.5", "[0, 2]", "[0, 1], [0, 1, 2]", "..., ...", "[True]":
        yield Sample(f"x[{key}]", x, raises=IndexError)
    yield Sample("x[y]; x", x, given([0, -3]), raises=IndexError)
    yield Sample("x[y] = 0", x, scalar(given(2)), raises=IndexError)
    yield Sample("x[y] = 0", x, given([0, 2]), raises=IndexError)
    yield Sample("x[y]", x, floats(2), raises=IndexError)
    yield Sample("x[0] = y", x, floats(2), raises=ValueError)
    yield Sample("x[0, 0] = y", x, floats(2), raises=ValueError)
    yield Sample("x[::0]", x, raises=ValueError)
    yield Sample("np.broadcast_to(x, (2, 3))[0] = 1", x, raises=ValueError)
    yield Sample("x[0, 0][...] = 1", x, raises=TypeError)
    yield Sample("np.copyto(x, y)", integers(3), floats(3), raises=TypeError)


def samples():
    for group in _constant_keys, _traced_keys, _writes, _errors:
        yield from group()
