"""Making, copying and converting arrays."""

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar


def _conversions():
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
    for call in (
        *("indices((x, 2))", "diag_indices(x)", "tril_indices(x)", "triu_indices(x, 1)"),
        *("mask_indices(x, onp.triu)", "bartlett(x)", "blackman(x)", "hamming(x)", "hanning(x)"),
    ):
        yield Sample(f"np.{call}", scalar(integers(within=(3, 4))), decides=True, brief=True)
    text = "np.base_repr(x, 3) + np.binary_repr(x, 4) + np.mintypecode([x, y])"
    code = f"x * sum(({text}).encode())"
    yield Sample(code, scalar(integers(within=(3, 4))), floats(2), decides=True, brief=True)
    code = "x * isinstance(np.format_float_positional(x) + np.format_float_scientific(x), str)"
    yield Sample(code, scalar(), brief=True)
    yield Sample("np.zeros(y) + x", scalar(), number(integers(within=(1, 3))), decides=True)

    yield Sample("np.array([x, x[0]])", x, raises=ValueError)
    yield Sample("np.array(x, int, copy=False)", x, raises=ValueError)
    yield Sample("np.full(2, x)", floats(3), raises=ValueError)
    yield Sample("np.zeros_like(x, shape=-1)", x, raises=ValueError)
    yield Sample("x.astype(int, casting='safe')", x, raises=TypeError)
    yield Sample("np.asarray(x, device='gpu')", x, raises=ValueError)

    code = "np.require(x), np.require(x, 'f4', 'O'), np.require(x, None, ['C', 'W'])"
    yield Sample(f"{code}, np.require(np.diagonal(x), None, 'W')", x, brief=True)
    yield Sample("np.asarray_chkfinite(x), np.asarray_chkfinite([x, x], complex)", x, brief=True)
    yield Sample("np.asarray_chkfinite(x)", given([1, float("inf")]), raises=ValueError)


def _ranges():
    positive = floats(within=(1, 3))
    yield Sample("np.linspace(x, y, 4), np.linspace(0, y, 3, False, True)", scalar(), number())
    yield Sample("np.linspace(x, y, 3, axis=-1)", floats(2, 1), complexes(3))
    code = "np.linspace(x, 1, 0), np.linspace(x, 1, 1), np.linspace(2, x, 3)"
    yield Sample(code, floats(2, dtype="f4"), brief=True)
    yield Sample("np.linspace(x, 9, 4, dtype=int), np.linspace(x, 9, 3)", integers(3), brief=True)
    yield Sample("np.logspace(x, 1, 3), np.logspace(0, x, 3, base=y)", scalar(), scalar(positive))
    yield Sample("np.logspace(0, x, 3, False, [2, 3], axis=-1)", floats(2, 1), brief=True)
    yield Sample("np.geomspace(x, y, 4), np.geomspace(-x, -9, 3, False)", positive, positive)
    yield Sample("np.geomspace(x, [1j, 2], 3, axis=1)", complexes(within=(1, 2)), brief=True)
    start, step = scalar(floats(within=(0.1, 0.2))), number(floats(within=(0.5, 0.55)))
    yield Sample("np.arange(x, 2, y), np.arange(x, x + 2.5)", start, step, decides=True)
    code = "np.arange(x), np.arange(x, 0, -2, 'f4'), np.arange(x, 0), np.arange(3, like=x[...])"
    yield Sample(code, scalar(integers(within=(3, 6), dtype="i4")), decides=True, brief=True)
    yield Sample("np.vander(x, 4), np.vander(x, 2, True)", floats(3))
    for x in integers(3, dtype="i1"), floats(2, dtype="f4"), floats(0):
        yield Sample("np.vander(x), np.vander(x, 0), np.vander(x, 1)", x, brief=True)
    for code in "np.linspace(x, 1, -1)", "np.geomspace(x * 0, 1)", "np.vander(x)":
        yield Sample(code, floats(2, 2), raises=ValueError)


def _grids():
    x, y = floats(2), floats(3, layout="strided")
    yield Sample("np.meshgrid(x, y), np.meshgrid(x, [1, 2], y, indexing='ij')", x, y, grows=False)
    yield Sample("np.meshgrid(x, y, sparse=True, copy=False), np.meshgrid(x)", x, y, brief=True)
    yield Sample(
        "x[np.ix_(y, [True, False, True])], np.ix_(y, [])", floats(19, 3), integers(2), grows=False
    )
    yield Sample("np.r_[x, 0, y, 1:3], np.c_[x, 2 * x], np.r_[0:y:3j]", x, scalar())
    code = "np.r_[x, 1.5], np.r_['0,2', x, x], np.r_['1,2,0', x, 0:2], np.r_['-1,3,1', x, x]"
    yield Sample(f"{code}, np.c_[x[0], 1], np.c_[np.eye(2), x]", floats(2, dtype="f4"), brief=True)
    yield Sample("np.mgrid[0:x:3j, x:1:2j], np.ogrid[x:2:3j, :2], np.mgrid[x:1:4j]", scalar())
    code = "np.mgrid[:x, 1:x:2], np.ogrid[:x, :2], np.ogrid[1:x]"
    yield Sample(code, number(integers(within=(3, 5))), decides=True, brief=True)
    code = "a = np.r_[1.0, 2]; b = np.mgrid[:2.0, :2]; a[0] = b[0, 1] = x; a, b"
    yield Sample(code, scalar(), brief=True)
    yield Sample("np.meshgrid(x, indexing='yx')", x, raises=ValueError)
    yield Sample("np.ix_(x)", integers(2, 2), raises=ValueError)


def _indices():
    code = "np.diag_indices_from(x), np.tril_indices_from(x, -1), np.triu_indices_from(x, k=1)"
    yield Sample(code, floats(3, 3), brief=True)
    for x in integers(2, 3, within=(0, 11), layout="F"), scalar(integers(within=(0, 11))):
        yield Sample("np.unravel_index(x, (3, 4)), np.unravel_index(x, (2, 3, 2), 'F')", x)
    code = "np.ravel_multi_index(x, (3, 4)), np.ravel_multi_index((x[0, 0], 1), (3, 4), order='F')"
    yield Sample(code, integers(2, 3, within=(0, 2)), grows=False)
    code = "np.ravel_multi_index((x, y), (3, 4), ('wrap', 'clip'))"
    yield Sample(code, integers(2, 1), integers(3), brief=True)
    yield Sample("np.unravel_index(x, (2, 2))", given([4]), raises=ValueError)
    yield Sample("np.ravel_multi_index(x, (2, 2))", given([0, -1]), raises=ValueError)
    yield Sample("np.unravel_index(x, (2, 2))", floats(2), raises=TypeError)


def samples():
    for group in _conversions, _ranges, _grids, _indices:
        yield from group()
