"""Choosing, finding, bounding and differencing."""

from op_table import Sample, bools, complexes, floats, integers, number, scalar


def samples():
    x, low, high = floats(2, 3), floats(3, within=(-1, 0)), floats(2, 1, within=(0, 1))
    yield Sample("np.where(x, y, z)", bools(2, 1), floats(3), floats(2, 3, layout="F"))
    yield Sample("np.where(x, y, z)", integers(3, within=(0, 1)), complexes(3), integers(3))
    yield Sample("np.where(x > 0, x, y), np.where(x > 0, 1, 0)", floats(3, dtype="f4"), number())
    yield Sample("np.where(x, y, 0)", scalar(bools()), scalar())
    yield Sample("np.where(x > 0, np.sqrt(x), 0)", floats(6))
    yield Sample("np.where(x), np.nonzero(x), x[0].nonzero()", bools(3, 4), decides=True)

    yield Sample("np.clip(x, y, z)", x, low, high)
    yield Sample("np.clip(x, z, y)", x, low, high)
    yield Sample("x.clip(0), x.clip(max=0.5), np.clip(x, min=-1), np.clip(x, None, None)", x)
    yield Sample("np.clip(x, -1, 1, out=x)", floats(2, 3, layout="F"))
    yield Sample("np.clip(x, -300, 4), np.clip(x, 0.5, 3)", integers(4, dtype="i1"))
    yield Sample("np.clip(x, 200, y)", integers(3, dtype="i1"), integers(3, within=(300, 400)))
    narrow = integers(3, dtype="i1"), integers(3, dtype="u1", within=(0, 3)), floats(3, dtype="f2")
    yield Sample("np.clip(x, y, z)", *narrow, brief=True)
    yield Sample("np.clip(x, -1, 1), onp.zeros(2).clip(x, 3)", scalar())
    yield Sample("np.clip(x, 0.1, y)", floats(4, dtype="f4"), floats(4, within=(1, 2)))

    yield Sample("np.diff(x), np.diff(x, 2), np.diff(x, axis=0), np.diff(x, 0)", x)
    yield Sample("np.diff(x, prepend=y, append=x[:, :1])", x, scalar())
    yield Sample("np.diff(x), np.diff(y, 9)", bools(4), integers(3, dtype="u1", within=(0, 9)))

    yield Sample("np.where(x > 0, x)", x, raises=ValueError)
    yield Sample("np.where(x > 0, x, x.T)", x, raises=ValueError)
    yield Sample("np.nonzero(x)", floats(), raises=ValueError)
    yield Sample("np.clip(x, 0)", x, raises=TypeError)
    yield Sample("np.diff(x, -1)", x, raises=ValueError)
    yield Sample("np.diff(x)", floats(), raises=ValueError)
