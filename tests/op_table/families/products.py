"""Matrix and tensor products."""

from op_table import Sample, bools, complexes, floats, integers, number, scalar

PAIRS = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 3), (2, 3, 2)),
    ((2, 1, 2, 3), (2, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 3), (3,)),
]


def _matmul():
    for left, right in PAIRS:
        yield Sample("np.matmul(x, y)", floats(*left), floats(*right))
        yield Sample("x @ y, np.dot(x, y)", complexes(*left), complexes(*right), brief=True)
    yield Sample("x @ y", complexes(2, 3), complexes(3, 2))
    yield Sample("x @ y", floats(2, 3, dtype="f2"), floats(3, 2, dtype="f2"))
    yield Sample("x @ y, z @ z", integers(2, 3), integers(3, 2, dtype="i1"), bools(3, 3))
    yield Sample("np.linalg.matmul(x, y)", integers(2, 3), floats(3))
    yield Sample("x @ x.mT", floats(2, 2, 2, 3, layout="F"))
    yield Sample("np.matmul(x, x, out=x)", floats(3, 3))
    yield Sample("np.matmul(x, x, dtype='f8')", floats(3, 3, dtype="f4"))


def _large_enough_for_blas():
    for dtype in "f8", "f4":
        x, y = floats(67, 70, dtype=dtype), floats(70, 65, dtype=dtype, layout="F")
        yield Sample("x @ y, y.T @ x.T, x @ x.T, x @ y[:, 0], x[1] @ y, x[0] @ x[1]", x, y)
    x, y = floats(67, 70), floats(70, 65)
    yield Sample("x[::2] @ y[:, ::-1], x[3:, 2:] @ y[2:, 5:], x[:1] @ y, x[:, :1] @ y[:1]", x, y)
    yield Sample("x @ y, y.T @ x.mT, x @ x.mT", floats(3, 40, 70), y)


def _others():
    x = floats(2, 3)
    yield Sample("np.dot(x, y), x.dot(y[0])", floats(2, 2, 3), floats(2, 3, 2))
    yield Sample(
        "np.dot(x, y), np.dot(y, y), np.dot(z, x)", floats(2, 3, layout="F"), scalar(), number()
    )
    yield Sample("np.dot(x, y)", floats(3, dtype="f4"), number())
    yield Sample("np.dot(x, x.T, out=y)", x, floats(2, 2))
    yield Sample("np.vecdot(x, y), np.linalg.vecdot(x, x, axis=0)", complexes(2, 3), complexes(3))
    yield Sample("np.vecdot(x, x), np.vecdot(x[0, 0], x[0, 1])", floats(2, 2, 3, layout="F"))
    yield Sample("np.matvec(x, y), np.vecmat(y, x.mT)", complexes(2, 2, 3), complexes(2, 3))
    yield Sample("np.tensordot(x, y), np.tensordot(x, x, ([2, 0], [-1, 0]))", floats(2, 2, 3), x)
    yield Sample("np.tensordot(x, y, 0), np.tensordot(y, y, 1)", x, floats(2), grows=False)
    yield Sample("np.outer(x, y), np.outer(y, 2)", floats(2, 2, layout="F"), floats(3))


def _core_axes():
    for code in (
        "np.matmul(x, x, axes=[(0, 1), (1, 0), (2, 0)]), np.matmul(x, y, axes=[(0, 1), 0, 0])",
        "np.vecdot(x, x, axis=1, keepdims=True), np.vecdot(y, y, keepdims=True, dtype='c16')",
        "np.vecdot(x, y, axes=[1, 0]), np.vecdot(x, y, axes=[1, 0, 0], keepdims=True)",
        "np.matvec(x, y, axes=[(0, 1), 0, 0]), np.vecmat(y, x, axes=[0, (1, 2), 0])",
    ):
        yield Sample(code, floats(2, 3, 4), floats(3), brief=True)


def _vector_products():
    code = "np.inner(x, y), np.kron(x, y), np.kron(y, x), np.vdot(x, x.T)"
    yield Sample(code, complexes(2, 3), complexes(3))
    for x, y in (
        (floats(2, 3, layout="F"), floats(2, 2, 3, layout="F")),
        (floats(2, 3, dtype="f4", layout="F"), number()),
        (integers(3, dtype="i1"), bools(3)),
        (floats(2, 0), floats(0)),
    ):
        yield Sample(code, x, y, brief=True)
    yield Sample("np.cross(x, y), np.cross(y, x[0])", floats(2, 3), complexes(3), grows=False)
    code = "np.cross(x, y, 0, 1, 0), np.cross(x, x[::-1], axis=0), np.linalg.cross(y, [1, 2, 3])"
    yield Sample(code, floats(3, 2, dtype="f4"), integers(1, 3, dtype="i1"), brief=True)
    code = "np.linalg.outer(x, x), np.linalg.tensordot(x, y, axes=1)"
    yield Sample(code, floats(3), floats(3, 2), brief=True)


def _errors():
    x = floats(2, 3)
    for code in (
        *("x @ x", "x @ 2", "np.dot(x, x)", "np.vecdot(x, x.T)", "np.matvec(x[0], x[0])"),
        *("np.tensordot(x, x, 1)", "np.stack([x] * 2) @ np.stack([x.T] * 3)"),
        *("np.inner(x, x.T)", "np.vdot(x, x[0])", "np.cross(x, x.ravel())", "np.cross(x, 1)"),
        *("np.linalg.outer(x, x)", "np.linalg.cross(x, x, axis=0)"),
    ):
        yield Sample(code, x, raises=ValueError)
    yield Sample("np.dot(x, x.T, out=y)", x, floats(2, 2, dtype="f4"), raises=ValueError)


def samples():
    for group in _matmul, _others, _core_axes, _vector_products, _errors:
        yield from group()
    for sample in _large_enough_for_blas():
        sample.grows = False
        yield sample
