"""Sums, extremes, moments and running totals."""

import numpy as np

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

NEAR_ONE = (0.8, 1.2)  # so that long products stay in range


def _over_axes():
    cube, fortran = floats(2, 3, 4, within=NEAR_ONE), floats(2, 3, 4, within=NEAR_ONE, layout="F")
    for name in "sum", "prod", "max", "min", "mean", "var", "std":
        wide = name in ("max", "min")  # so that differences do not cross a tie
        x, y = (floats(2, 3, 4), floats(2, 3, 4, layout="F")) if wide else (cube, fortran)
        yield Sample(f"np.{name}(x), x.{name}(-1), x.{name}(0)", x)
        yield Sample(f"np.{name}(x, 1), np.{name}(x, (2, 0), keepdims=True)", y)
        yield Sample(f"np.{name}(x, 0, out=y)", floats(3, 2), floats(2), brief=True)
        yield Sample(f"x.{name}(), y.{name}(0)", integers(3, dtype="i1"), bools(3, 2))
        yield Sample(f"x.{name}(0)", floats(3, 2, dtype="f4", within=(0.2, 2)))
        yield Sample(f"x.{name}(0)", floats(3, 2, dtype="f2"), brief=True)
        yield Sample(f"x.{name}(-1)", complexes(2, 3), brief=True)
        yield Sample(f"np.{name}(x), np.{name}(y, ())", floats(), floats(2), smooth=name != "std")
        yield Sample(f"np.{name}(x, 1)", floats(0, 3), brief=True)
    for name in "any", "all":
        yield Sample(f"np.{name}(x), x.{name}(-1), x.{name}((0, 1), keepdims=True)", bools(2, 3, 2))
        yield Sample(f"np.{name}(x, 0, where=y), np.{name}(x[:0])", integers(3, 2), bools(3, 1))
    for name in "argmax", "argmin":
        yield Sample(f"np.{name}(x), x.{name}(1), x.{name}(0, keepdims=True)", fortran)
        yield Sample(f"x.{name}(keepdims=True), y.{name}(-1)", integers(3, 4), bools(2, 3))
        yield Sample(f"np.{name}(x), np.{name}(y, 0, z)", scalar(), floats(2, 3), integers(3))
    for name in "cumsum", "cumprod":
        yield Sample(f"np.{name}(x), x.{name}(1), x.{name}(-1)", fortran)
        yield Sample(f"x.{name}(0), y.{name}()", integers(3, dtype="i1"), bools(3))
        yield Sample(f"x.{name}(), y.{name}(0), z.{name}()", complexes(3), floats(0, 2), scalar())


def _keywords():
    x, mask = floats(2, 3), given([True, False, True])
    yield Sample("np.amax(x, 0), np.amin(x, 1)", x, brief=True)
    yield Sample("np.sum(x, 1, where=y, initial=z)", x, bools(3), scalar())
    yield Sample("np.prod(x, 0, where=y, initial=2)", x, bools(2, 3))
    yield Sample("np.max(x, 1, where=y, initial=z)", x, bools(3), number())
    yield Sample("np.sum(x), np.prod(x, 0), np.min(x, 0, initial=1)", floats(0, 2))
    yield Sample("np.mean(x, 1, where=y), np.var(x, 1, where=y)", x, mask, grows=False)
    yield Sample("np.mean(x, 1, where=[1, 0, 1])", x, grows=False, brief=True)
    yield Sample("np.var(x, 1, ddof=1), np.std(x, correction=0.5)", x)
    yield Sample("np.var(x, 1, mean=x.mean(1, keepdims=True))", x)
    yield Sample("np.sum(x, dtype='f8'), np.mean(x, dtype='f8')", floats(4, dtype="f4"))
    yield Sample("np.sum(x, dtype='i1'), np.mean(x, dtype=int), x.cumsum(dtype='f4')", integers(4))
    yield Sample("np.prod(x, 1), np.cumprod(x, 1)", given([[2.0, 0, 3], [0, 0, 5]]))
    yield Sample("np.max(x, 1), np.argmin(x, 1)", given([[1.0, 1, 0], [2, 0, 0]]), smooth=False)
    yield Sample("np.trace(x), x.trace(1, -1, 1)", floats(2, 3, 4))


def _errors():
    for code in (
        "np.max(x)",
        "np.argmin(x)",
        "np.min(x, 0)",
        "np.sum(x, (0, 0))",
        "np.trace(x[:, 0])",
    ):
        yield Sample(code, floats(0, 2), raises=ValueError)
    for name in "sum", "mean", "argmax", "cumsum":
        yield Sample(f"np.{name}(x, 2)", floats(2, 3), raises=np.exceptions.AxisError)
    yield Sample("np.max(x, where=x > 0)", floats(3), raises=ValueError)
    yield Sample("np.sum(x, 0, out=y)", floats(2, 3), floats(2, 3), raises=ValueError)
    yield Sample("np.mean(x, 0, out=y)", floats(2, 3), floats(2, 3), raises=ValueError)
    yield Sample("np.argmax(x, 0, out=y)", floats(2, 3), integers(2, 3), raises=ValueError)
    yield Sample("np.sum(x, where=y)", floats(3), integers(3), raises=TypeError)
    yield Sample("np.sum(x, initial=y)", floats(3), floats(2), raises=ValueError)


def samples():
    for group in _over_axes, _keywords, _errors:
        yield from group()
