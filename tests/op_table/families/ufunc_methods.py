"""``reduce``, ``accumulate``, ``reduceat``, ``outer`` and ``at``."""

from op_table import Sample, bools, complexes, floats, given, integers, number
from op_table.families import ufuncs

POSITIVE = (0.6, 1.4)
ON_BOOLS = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)


def _every_method(name, recipe):
    f = f"np.{name}"
    code = f"{f}.at(y, [0, 2, 0], x[0]); {f}.outer(x[0], x[1])"
    reference = None
    if name in ("power", "arctan2"):  # NumPy's AVX-512 loops reduce these wrongly, so fold by hand
        rest = f"{f}(x[:, 1], x[:, 2])"
        pieces = f"np.stack([{f}(x[:, 0], x[:, 1]), x[:, 2], {rest}], 1)"
        folds = f"{f}({f}(x[:, 0], x[:, 1]), x[:, 2]), np.stack([x[0], {f}(x[0], x[1])])"
        reference = f"{code}, {folds}, {pieces}"
    if name != "ldexp":
        code += f", {f}.reduce(x, 1), {f}.accumulate(x), {f}.reduceat(x, [0, 2, 1], 1)"
    return Sample(code, recipe(2, 3), recipe(3), reference=reference, brief=True)


def _every_ufunc():
    names = " ".join([*ufuncs.BINARY.values(), ufuncs.BINARY_REAL]).split()
    for name in names:
        if name in ON_BOOLS.split():
            yield _every_method(name, bools)
        elif name in ("copysign", "heaviside"):
            yield _every_method(name, floats)
        elif name != "divmod":
            yield _every_method(name, lambda *shape: floats(*shape, within=POSITIVE))
    for name in ufuncs.BINARY_INTEGER.split():
        yield _every_method(name, lambda *shape: integers(*shape, within=(1, 4)))
    yield Sample("np.ldexp.at(x, [0, 0], 2); np.ldexp.outer(x, y)", floats(3), integers(2))
    for call in "reduce(x)", "accumulate(x)", "reduceat(x, [0])":
        yield Sample(f"np.ldexp.{call}", floats(3), raises=TypeError)

    for within, names in {**ufuncs.UNARY, (0.1, 0.4): ufuncs.UNARY_REAL + " spacing"}.items():
        for name in sorted(set(names.split()) - {"modf", "frexp"}):
            x = floats(3, within=within)
            yield Sample(f"np.{name}.at(x, [0, 2])", x, brief=True, smooth=name != "spacing")
    yield Sample("np.invert.at(x, [0, 0, 1]); np.bitwise_count.at(x, [2, 2])", integers(3))


def samples():
    yield from _every_ufunc()
    cube, index = floats(2, 3, 2), integers(5, within=(-3, 2))
    yield Sample("np.add.reduce(x), np.add.reduce(x, (0, -1), keepdims=True)", cube)
    yield Sample("np.logaddexp.reduce(x, (0, 2)), np.hypot.reduce(x, None)", cube, grows=False)
    yield Sample("np.subtract.reduce(x, initial=y)", floats(3), number(), grows=False)
    yield Sample("np.hypot.reduce(x), np.hypot.reduce(x[:1])", floats(2, 3), grows=False)
    yield Sample("np.logaddexp.reduce(x), np.maximum.accumulate(x)", floats(0, 2), smooth=False)
    yield Sample("np.maximum.accumulate(x, -1)", floats(2, 3, layout="F"), grows=False)
    yield Sample("np.add.accumulate(x, None), np.logical_or.reduce(x)", integers(3, dtype="i1"))
    yield Sample("np.logical_and.reduce(x), np.add.accumulate(x, out=y)", *[complexes(3)] * 2)
    yield Sample("np.add.reduceat(x, [0, 3, 1, 1], axis=1)", floats(2, 4, layout="F"))
    yield Sample("np.multiply.outer(x, y), np.add.outer(2, y)", floats(2, 2), floats(3, dtype="f4"))

    yield Sample("np.add.at(x, y, z)", floats(3), index, floats(5))
    yield Sample("np.subtract.at(x, (slice(None), y), z)", floats(2, 3), index, floats(2, 1))
    yield Sample("np.add.at(x, (y, y), 1)", integers(3, 3), index)
    yield Sample("np.add.at(x[::-1], y, z)", complexes(3), index, floats())
    yield Sample("np.add.at(x, y, z)", floats(3, dtype="f4"), index, floats(5), grows=False)
    yield Sample("np.multiply.at(x, y, z)", floats(3, 2), index, floats(5, 1), grows=False)
    yield Sample("np.maximum.at(x, [1, 1, 0, 1], y)", floats(3), floats(4), grows=False)
    yield Sample("np.sin.at(x, [1, 1, 0])", floats(3, 2))
    yield Sample("np.add.at(x, slice(1, None), x[:-1]); np.add.at(x, 0, 2)", floats(4))
    yield Sample("np.add.at(x, y, 1)", floats(4), bools(4), decides=True)
    yield Sample("np.add.at(x, [], 1); np.multiply.at(x, [], 2)", floats(3))

    yield Sample("np.maximum.reduce(x)", floats(0), raises=ValueError)
    yield Sample("np.subtract.reduce(x, (0, 1))", floats(2, 2), raises=ValueError)
    yield Sample("np.add.reduce(x, initial=None)", floats(0), raises=ValueError)
    yield Sample("np.add.accumulate(x, None)", floats(2, 2), raises=ValueError)
    yield Sample("np.add.accumulate(x)", floats(), raises=TypeError)
    yield Sample("np.add.reduceat(x, [3])", floats(3), raises=IndexError)
    yield Sample("np.add.at(x, y, 1)", floats(3), given([3]), raises=IndexError)
    yield Sample("np.multiply.at(x, [3], 2)", floats(3), raises=IndexError)
    yield Sample("np.add.at(x, [0, 1], y)", floats(3), floats(3), raises=ValueError)
