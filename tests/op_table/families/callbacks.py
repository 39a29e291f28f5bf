"""Functions that call the user's."""

from op_table import Sample, complexes, floats, integers, scalar


def samples():
    x = floats(2, 3)
    yield Sample("np.apply_along_axis(lambda v, k: v[1:] * v[0] * k, 0, x, k=2)", x, grows=False)
    code = "[np.apply_along_axis(f, 1, x) for f in (np.sum, lambda v: np.outer(v, v))]"
    yield Sample(code, complexes(2, 2, 2, layout="F"), brief=True)
    yield Sample("np.apply_along_axis(lambda v: v.fill(1) or 0, 0, x)", x, brief=True)
    yield Sample("np.apply_over_axes(np.sum, x, [0, -1]), np.apply_over_axes(np.cumsum, x, 1)", x)
    yield Sample("np.piecewise(x, [x < 0, x > 1], [y, 2, -y])", x, scalar())
    code = "np.piecewise(x, x < 0, [lambda v, k: k * (v - v.mean()), lambda v, k: v * v], 3)"
    yield Sample(code, floats(5), decides=True, brief=True)
    yield Sample("np.piecewise(x, [x < 0, x >= 0], [-1, np.exp])", scalar(), decides=True)
    yield Sample("np.fromfunction(lambda i, j, k: i * k + j, (2, 3), k=x)", scalar())
    yield Sample(
        "np.fromiter(x, 'f8', 2), np.fromiter((v * v for v in x), complex)", floats(3), grows=False
    )

    code = "np.vectorize(lambda a, b: (a * b, a > b))(x, b=y)"
    yield Sample(code, floats(2, 2, layout="F"), floats(2), grows=False)
    code = "np.vectorize(lambda a: a * a if a > 0 else 0, otypes=[float])(x)"
    yield Sample(code, floats(3), decides=True, brief=True)
    code = "np.vectorize(lambda a, p: a * p[0], excluded={1}, cache=True)(x, y)"
    for a in floats(2, dtype="f4"), integers(2), scalar():
        yield Sample(code, a, floats(3, dtype="f4"), brief=True)
    code = "np.vectorize(lambda a, b: (a @ b, b.sum()), signature='(m,n),(n)->(m),()')(x, y)"
    yield Sample(code, floats(2, 1, 2, 3), floats(2, 3), brief=True)
    yield Sample("np.vectorize(abs, 'f')(x)", floats(0, 2), brief=True)
    for code in (
        *("np.apply_along_axis(np.sum, 1, x[:0])", "np.piecewise(x, [x > 0], [1, 2, 3])"),
        *("np.vectorize(abs)(x[:0])", "np.vectorize(np.dot, signature='(n),(n)->()')(x, x.T)"),
        "np.fromiter(x[0], float, 4)",
    ):
        yield Sample(code, x, raises=ValueError)
