"""Inverses, determinants and chained products."""

from numpy.linalg import LinAlgError

from op_table import Sample, complexes, floats, given, matrices

SINGULAR = [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0]]


def samples():
    for name in "inv", "det", "slogdet":
        code = f"np.linalg.{name}(x)"
        for n in 0, 1, 2, 4, 5:
            yield Sample(code, matrices(n, n), grows=n == 5)
        yield Sample(code, matrices(2, 3, 3, layout="F"))
        yield Sample(code, matrices(2, 2, 2, 2, layout="F"), brief=True)
        yield Sample(code, matrices(3, 3, dtype=complex))
        yield Sample(code, matrices(3, 3, dtype="f4"))
        yield Sample(code, given([[0, 2], [3, 1]]))
        yield Sample(code, floats(2, 3), raises=LinAlgError)
        yield Sample(code, floats(3), raises=LinAlgError)
        yield Sample(code, matrices(2, 2, dtype="f2"), raises=TypeError)
    yield Sample("np.linalg.det(x)", matrices(2, 5, 5, dtype=complex), grows=False)
    yield Sample("np.linalg.det(x)", given(SINGULAR))
    yield Sample("np.linalg.slogdet(x)", given(SINGULAR), smooth=False)
    yield Sample("np.linalg.inv(x); x", given(SINGULAR), raises=LinAlgError)

    solve = "np.linalg.solve(x, y)"
    for left, right in [
        *(((3, 3), (3,)), ((3, 3), (3, 2)), ((2, 3, 3), (3,)), ((3, 3), (2, 3, 2))),
        *(((2, 1, 2, 2), (3, 2, 1)), ((0, 0), (0,)), ((3, 3), (3, 0))),
    ]:
        yield Sample(solve, matrices(*left), floats(*right))
    yield Sample(solve, matrices(3, 3, dtype=complex, layout="F"), complexes(3, 2))
    yield Sample(solve, matrices(3, 3, dtype="f4"), floats(3, dtype="f4"))
    yield Sample(solve, given([[0, 2], [3, 1]]), complexes(2), grows=False)
    yield Sample(solve, given(SINGULAR), floats(3), raises=LinAlgError)
    yield Sample(solve, matrices(3, 3), floats(2), raises=ValueError)

    chain = floats(2, 3), floats(3, 4), floats(4)
    yield Sample("np.linalg.multi_dot([x, y, z]), np.linalg.multi_dot([x, y])", *chain)
    yield Sample("np.linalg.multi_dot([z, y.T, x.T, x, y, z])", *chain)
    yield Sample("np.linalg.multi_dot([x])", floats(2, 2), raises=ValueError)

    powers = "[np.linalg.matrix_power(x, n) for n in (0, 1, 2, 5, -3)]"
    yield Sample(powers, matrices(2, 3, 3, layout="F"), brief=True)
    yield Sample("np.linalg.matrix_power(x, 3)", given([[1, 1], [1, 0]]), brief=True)
    yield Sample("np.linalg.matrix_power(x, 0.5)", matrices(2, 2), raises=TypeError)
    yield Sample("np.linalg.tensorinv(x.reshape(6, 2, 3), 1)", matrices(6, 6), brief=True)
    yield Sample(
        "np.linalg.tensorsolve(x.reshape(2, 3, 6), y, axes=(0, 1))",
        *(matrices(6, 6), floats(6)),
        brief=True,
    )
    yield Sample("np.linalg.tensorsolve(x, y)", floats(2, 3), floats(2), raises=LinAlgError)
    yield Sample("np.linalg.diagonal(x, offset=1)", floats(2, 3, 4), brief=True)
    yield Sample("np.linalg.trace(x, offset=-1, dtype=complex)", floats(2, 3, 4), brief=True)
    yield Sample(
        "ft.jvp(ft.grad(np.linalg.det), (x,), (y,))[1]",
        *(matrices(5, 5), floats(5, 5)),
        reference="z = np.linalg.inv(x); np.linalg.det(x) * (np.trace(z @ y) * z - z @ y @ z).T",
        grows=False,
    )
