"""Slopes, areas, phases and convolutions of samples."""

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

STEP = floats(within=(0.5, 2))
MODES = "[f(x, y, mode) for f in (np.convolve, np.correlate) for mode in ('full', 'same', 'valid')]"


def _gradients():
    yield Sample("np.gradient(x), np.gradient(x, y, axis=0, edge_order=2)", floats(3, 4), STEP)
    uneven = "[np.gradient(x, np.cumsum(y), axis=0, edge_order=k) for k in (1, 2)]"
    yield Sample(uneven, floats(4, 2), floats(4, within=(0.5, 2)), grows=False)
    for x in floats(2, 3, layout="F", dtype="f4"), integers(2, 3, dtype="i1"), complexes(2, 3):
        yield Sample("np.gradient(x, y, [0, 1, 3]), np.gradient(x, 2)", x, number(STEP), brief=True)
    yield Sample("np.gradient(x, y)", floats(4), given([0.0, 1, 2, 3]), brief=True)
    yield Sample("np.gradient(x, [0, 2, 4], edge_order=2)", floats(3), brief=True)


def _areas():
    yield Sample("np.trapezoid(x, y, axis=0), np.trapezoid(x, dx=y[0])", floats(3, 2), floats(3))
    for x in floats(2, 3, 2, layout="F", dtype="f4"), integers(2, 3), complexes(3), floats(2, 0):
        yield Sample("np.trapezoid(x), np.trapezoid(x, x * x, axis=0)", x, brief=True)


def _phases():
    wide = (-9, 9)
    yield Sample("np.unwrap(x), np.unwrap(x, axis=0, period=y)", floats(3, 4, within=wide), STEP)
    yield Sample("np.unwrap(x, 5)", floats(2, 4, within=wide, dtype="f4", layout="F"), brief=True)
    yield Sample("np.unwrap(x, period=4), np.unwrap(x, period=5), np.unwrap(x)", integers(30))
    yield Sample("np.unwrap(x, period=2)", given([0.0, 1, 0, 3, 0]), smooth=False, brief=True)


def _convolutions():
    yield Sample(MODES, floats(5), floats(2))
    yield Sample(MODES, complexes(4), complexes(5), grows=False)
    for x, y in (
        (floats(3, dtype="f4"), floats(3, dtype="f4", layout="reversed")),
        (floats(1), integers(4)),
        (integers(2, dtype="i1"), integers(5, dtype="i1")),
        (bools(4), bools(2)),
        (floats(40), floats(7)),
    ):
        yield Sample(MODES, x, y, brief=True)
    yield Sample("np.convolve(x, y), np.convolve([1, 2], x, 1)", floats(3), scalar(), brief=True)


def _errors():
    for code in (
        *("gradient(x, edge_order=2)", "gradient(x, edge_order=3)", "gradient(x, x[0], axis=0)"),
        *("convolve(x, x)", "convolve(x[0], [])", "convolve(x[0], x[0], 'wrap')"),
        *("correlate(x[0], 2)", "unwrap(x[0, 0])", "trapezoid(x, [1, 2, 3, 4])"),
    ):
        yield Sample(f"np.{code}", floats(2, 3), raises=ValueError)
    yield Sample("np.gradient(x, 1, 2, 3)", floats(2, 3), raises=TypeError)


def samples():
    for group in _gradients, _areas, _phases, _convolutions, _errors:
        yield from group()
