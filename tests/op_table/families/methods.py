"""The methods and attributes of ndarray that no other family covers, and ``np.emath``."""

from op_table import Sample, bools, floats, integers, number, scalar


def _methods():
    x, picks = floats(2, 3, layout="F"), integers(2, within=(0, 1))
    yield Sample(
        "y = np.array(y); x.take(y, axis=1), y.choose(x[:, :2]), y.choose(x[0, 0], 5)",
        x,
        picks,
        brief=True,
    )
    yield Sample("x.put(y, z)", x, picks, floats(2), brief=True)
    yield Sample("x.compress([True, False, True], axis=1), x.argsort(0)", x, brief=True)
    yield Sample("x[:, 1:].sort(0)", x)
    yield Sample("x.partition(1); x.argpartition(1)", floats(3), brief=True)
    yield Sample("np.sort(x).searchsorted(y, side='right')", floats(4), floats(2), brief=True)
    yield Sample("x.to_device(x.device)", x, brief=True)
    for name in "base", "ctypes", "data", "resize(6)", "setfield(0, float)":
        code = f"try: x.{name}\nexcept ft.ArgumentError: return -x"
        yield Sample(code, x, reference="-x", brief=True)
    yield Sample("x.sort(None)", x, raises=TypeError)
    yield Sample("np.diagonal(x).sort()", x, raises=ValueError)
    yield Sample("x.to_device('gpu')", x, raises=ValueError)


def _flat():
    index = integers(2, within=(-6, 5))
    for x in floats(2, 3), floats(2, 3, layout="F"):
        code = "x.flat[-2], x.flat[1::2], x.flat[y], x.flat[y[0]], x.flat[...], list(x.flat)"
        yield Sample(f"{code}, len(x.flat), x.flat > 0, np.sum(x.flat)", x, index, brief=True)
        yield Sample("x.flat[::x.shape[1] + 1] += y; x.flat[-2] = y", x, number())
        yield Sample("x.flat[:5] = y; x.flat[z] = y[0]", x, floats(2), index, brief=True)
        yield Sample("x.flat[y] = 0", x, bools(6), brief=True)
        yield Sample("x.flat[6]", x, raises=IndexError)
        yield Sample("x.flat[-7] = 0", x, raises=IndexError)
        yield Sample("x.flat[0] = [1, 2]", x, raises=ValueError)


def _emath():
    for x in floats(2, within=(0.1, 0.9)), scalar(floats(within=(-3, -2))):
        code = "[getattr(np.emath, f)(x) for f in ('sqrt', 'log', 'log2', 'log10')]"
        yield Sample(
            f"{code}, np.emath.logn(3, x), np.emath.power(x, -1)", x, decides=True, brief=True
        )
        code = "np.emath.arccos(x), np.emath.arcsin(x), np.emath.arctanh(x)"
        yield Sample(code, x, decides=True, brief=True)


def samples():
    for group in _methods, _flat, _emath:
        yield from group()
