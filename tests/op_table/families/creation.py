"""Making, copying and converting arrays."""

from op_table import Sample, bools, complexes, floats, integers, number, scalar


def samples():
    for x in floats(2, 3), floats(2, 3, layout="F"), floats(3, layout="strided"), scalar():
        yield Sample("np.array(x), np.asarray(x), np.asanyarray(x), np.copy(x), x.copy()", x)
        yield Sample("np.ascontiguousarray(x), np.asfortranarray(x), np.array(x, ndmin=3)", x)
        yield Sample("np.zeros_like(x), np.ones_like(x, int), np.full_like(x, y)", x, number())
    x = floats(2, 3, layout="F")
    yield Sample("np.array([[x, 1], [y, x * y]])", scalar(), number())
    yield Sample("np.array([x, y], complex), np.asarray((y, y))", floats(2), integers(2))
    yield Sample("np.array(x, order='C'), np.asarray(x, order='F'), x.copy('K')", x)
    yield Sample("np.asarray(x, order='A'), np.array(x, order='A')", floats(2, 3, layout="strided"))
    yield Sample("np.asarray(x), np.asarray(x, complex)", number())
    yield Sample("x.astype(complex), x.astype(int), x.astype(bool), np.astype(x, 'f8')", x)
    yield Sample("x.astype(float, copy=False), x.astype(float, 'C', copy=False)", x)
    yield Sample("x.astype('f4')", floats(3))
    yield Sample("x.astype('f2'), x.astype('f8')", floats(3, dtype="f4"))
    yield Sample("x.astype('c8'), x.astype(bool)", complexes(3))
    yield Sample("x.astype('u1'), x.astype('f4'), y.astype(float)", integers(3), bools(3))
    yield Sample("np.full((2, len(x)), x), np.full(2, y), np.full((), y, int)", floats(3), number())
    yield Sample("a = np.full((2, 3), x, order='F'); a[0] = 1; a", scalar())
    yield Sample("np.zeros_like(x, shape=(3, 2)), np.ones_like(x, order='C', shape=4)", x)
    yield Sample("a = np.empty_like(x); a[0] = 1; a[1:] = x[1:]; a", x)
    yield Sample("a = np.empty(x.shape, like=x); a[:] = x; a", x)
    for call in "zeros((2, 2)", "ones((2, 2), order='F'", "eye(2, k=1", "identity(2", "tri(2":
        yield Sample(f"a = np.{call}, like=x); a[0] += x; a", floats(2), grows=False, brief=True)
    yield Sample("np.zeros(y) + x", scalar(), number(integers(within=(1, 3))), decides=True)

    yield Sample("np.array([x, x[0]])", x, raises=ValueError)
    yield Sample("np.array(x, int, copy=False)", x, raises=ValueError)
    yield Sample("np.full(2, x)", floats(3), raises=ValueError)
    yield Sample("np.zeros_like(x, shape=-1)", x, raises=ValueError)
    yield Sample("x.astype(int, casting='safe')", x, raises=TypeError)
