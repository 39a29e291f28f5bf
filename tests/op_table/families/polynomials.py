"""Polynomials."""

from op_table import Sample, complexes, floats, given, integers, matrices, number

AWAY = (1, 2)  # from zero, for a leading coefficient


def _arithmetic():
    yield Sample("np.polyval(x, y)", floats(3), floats(2, 3, layout="F"), grows=False)
    for p, x in (
        (integers(3), number()),
        (floats(3, dtype="f4"), floats(2, dtype="f4")),
        (complexes(2, 3), floats(3)),
        (floats(0), floats(2)),
    ):
        yield Sample("np.polyval(x, y)", p, x, brief=True)
    yield Sample("onp.poly1d([1, 2, 3])(x), np.polyval([x, 1], 2)", floats(), brief=True)
    every = (
        "np.polyadd(x, y), np.polysub(y, x), np.polymul(x, y), np.polydiv(x, y), np.polydiv(y, x)"
    )
    yield Sample(every, floats(4, within=AWAY), floats(3, within=AWAY), grows=False)
    yield Sample(every, complexes(3), integers(1, within=AWAY), brief=True)
    yield Sample(every, *[floats(2, within=AWAY, dtype="f4")] * 2, decides=True, brief=True)
    code = "np.polymul(x, y), np.polymul(0 * x, y), np.polydiv(x, y)"
    yield Sample(code, given([0, 1, 0, -1]), given([1, 1]), decides=True)


def _calculus():
    code = (
        "np.polyder(x), np.polyder(x, 2), np.polyint(x), np.polyint(x, 2, y), np.polyint(x, 2, 3)"
    )
    yield Sample(code, floats(4), floats(2))
    yield Sample(code, integers(1), complexes(3), brief=True)
    code = "np.polyder(x, 0), np.polyint(x, 0), np.polyder(x), np.polyint(x, k=1)"
    yield Sample(code, floats(3, dtype="f4"), brief=True)


def _zeros():
    yield Sample("np.poly(x), np.poly(y)", floats(3), complexes(2), grows=False)
    yield Sample("np.poly(x), np.poly(y)", floats(3, dtype="f4"), integers(2), brief=True)
    yield Sample("np.poly([x, 2, np.conj(x)])", complexes(), decides=True, brief=True)
    yield Sample("np.poly(x)", matrices(3, 3), decides=True, grows=False)
    yield Sample("np.roots(x)", complexes(4, within=AWAY), grows=False)
    for p in [1.0, -6, 11, -6], [2.0, 1, 3]:
        yield Sample("np.roots(x)", given(p), decides=True)
    for p in [0, 1, -3, 2, 0, 0], [1, 0, 1, 0], [3, 0], [0, 0], [5]:
        yield Sample("np.roots(x)", given(p), decides=True, brief=True)


def _fits():
    x, y = given([-1.0, -0.2, 0.3, 1.0, 1.5]), floats(5)
    yield Sample("np.polyfit(x, y, 2)", x, y, grows=False)
    for code in "np.polyfit(x, y, 1, full=True)", "np.polyfit(x, y, 1, w=2 + x, cov=True)":
        yield Sample(code, x, y, decides=True, brief=True)
    code = "np.polyfit([0, 1, 2, 4], x, 1, 1e-9, w=[1, 2, 1, 3], cov='unscaled')"
    yield Sample(code, floats(4, 2), brief=True)


def _errors():
    for code in (
        *("polyder(x[0], -1)", "polyint(x[0], 3, [1, 2])", "poly(x)", "roots(x)", "polymul(x, x)"),
        "polyfit(x[0], x[1], -1)",
    ):
        yield Sample(f"np.{code}", floats(2, 3), raises=ValueError)
    for code in "polyfit(x, x, 1)", "polyfit(x[0], x, 1)", "polyfit(x[0], x[1], 1, w=[1])":
        yield Sample(f"np.{code}", floats(2, 3), raises=TypeError)


def samples():
    for group in _arithmetic, _calculus, _zeros, _fits, _errors:
        yield from group()
