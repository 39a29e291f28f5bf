"""Pointwise ufuncs, their keywords, and the other pointwise functions."""

import math

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

ANY, POSITIVE, UNIT = (-2, 2), (0.5, 2), (-0.9, 0.9)
# By the interval on which each is smooth.
UNARY = {
    ANY: "negative positive conjugate square exp exp2 expm1 sin cos sinh cosh tanh arctan arcsinh "
    "absolute sign rint isnan isinf isfinite logical_not",
    POSITIVE: "reciprocal sqrt log log2 log10 log1p",
    UNIT: "tan arcsin arccos arctanh",
    (1.2, 3): "arccosh",
}
UNARY_REAL = "floor ceil trunc fabs cbrt deg2rad radians rad2deg degrees signbit modf frexp"
BINARY = {
    ANY: "add subtract multiply equal not_equal less less_equal greater greater_equal "
    "logical_and logical_or logical_xor maximum minimum fmax fmin",
    POSITIVE: "divide power float_power",
}
BINARY_REAL = "floor_divide remainder fmod divmod logaddexp logaddexp2 hypot arctan2 copysign "
BINARY_REAL += "heaviside nextafter"
BINARY_INTEGER = "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"


def _named(groups):
    return [(name, within) for within, names in groups.items() for name in names.split()]


def _unary():
    for name, within in _named(UNARY):
        yield Sample(f"np.{name}(x)", floats(2, 3, within=within))
        yield Sample(f"np.{name}(x)", complexes(3))
    for name in UNARY_REAL.split():
        yield Sample(f"np.{name}(x)", floats(2, 3))
    for name, within in _named({**UNARY, (-3, 3): UNARY_REAL}):
        narrow = floats(dtype="f4", within=within), floats(2, dtype="f2", within=within)
        whole = math.ceil(within[0]), math.floor(within[1])
        code = f"np.{name}(x), np.{name}(y), np.{name}(z)"
        yield Sample(code, *narrow, integers(2, dtype="i2", within=whole), brief=True)
    yield Sample("np.spacing(x)", floats(3), smooth=False)
    yield Sample("np.invert(x), np.invert(y), np.bitwise_count(x)", integers(3), bools(3))


def _binary():
    for name, within in _named(BINARY):
        yield Sample(f"np.{name}(x, y)", floats(2, 1, within=within), floats(3, within=within))
        yield Sample(f"np.{name}(x, y)", complexes(3), complexes(3), brief=within == ANY)
    for name in BINARY_REAL.split():
        yield Sample(f"np.{name}(x, y)", floats(2, 1), floats(3, within=(-2, -0.5)))
    for name, _ in _named({**BINARY, (): BINARY_REAL}):
        code = f"np.{name}(x, y), np.{name}(y, z), np.{name}(z, 3)"
        inputs = floats(2, dtype="f4", within=(2.1, 2.9)), number(floats(within=(1.5, 1.9)))
        yield Sample(code, *inputs, integers(2, dtype="i1", within=(1, 5)), brief=True)
    for name in BINARY_INTEGER.split():
        yield Sample(f"np.{name}(x, y)", integers(2, 1), integers(3, dtype="u1", within=(0, 9)))
    yield Sample("np.ldexp(x, y)", floats(2, 3), integers(3, within=(-3, 3)))
    yield Sample("np.power(x, y)", floats(4), integers(4, within=(0, 3)))
    yield Sample("np.power(x, y)", integers(4), integers(4, within=(0, 3)))
    yield Sample("np.power(x, 2), np.power(x, 1), np.power(x, 0), x**3", given([0.0, 1.0]))
    yield Sample("np.heaviside(np.array([0.0, 1.0]), x)", floats())


def _operands():
    yield Sample("np.add(x, y), np.multiply(x, y)", bools(3), bools(2, 1))
    yield Sample("np.multiply(x, y)", floats(0, 3), floats(1, 3))
    yield Sample("np.multiply(x, y)", floats(), scalar())
    yield Sample("np.multiply(x, y)", number(), number(integers()))
    yield Sample("np.multiply(x, y)", floats(3, dtype="f4"), number(complexes()))
    yield Sample("np.multiply(x, y)", floats(3, dtype="f4"), scalar())
    yield Sample("np.multiply(x, y)", floats(3, dtype="f2"), floats(3, dtype="f2"))
    yield Sample("np.multiply(x, y)", complexes(3, dtype="c8"), floats(2, 1))
    yield Sample("np.multiply(x, y)", floats(2, 3, layout="F"), floats(2, 3, layout="F"))
    yield Sample("np.multiply(x, y)", floats(2, 3, layout="F"), floats(2, 3, layout="strided"))
    yield Sample("np.exp(x)", floats(2, 3, 2, layout="reversed"))
    yield Sample("np.add(x, y)", integers(3, dtype="i1"), number(integers()))
    yield Sample("np.add(x, y), x < y", integers(3), integers(3, dtype="u8", within=(0, 9)))
    yield Sample("x < y, x == y", given([2**63 - 1, -1]), given([2**63, 2**64 - 1], "u8"))
    yield Sample("x < 300, x == -1, x < y", given([0, 255], "u1"), number(given(-1000)))
    yield Sample("np.add([x, y], [1, 2]), onp.ones(2) - x", scalar(), scalar())


def _keywords():
    yield Sample("np.add(x, y, out=z)", floats(3), floats(2, 1), floats(2, 3, layout="F"))
    yield Sample("np.sin(x, y)", floats(3), floats(2, 3))
    yield Sample("np.sin(x, out=y)", floats(3), complexes(3))
    yield Sample("np.multiply(x[:-1], x[1:], out=x[1:])", floats(4))
    yield Sample("np.divide(x, 3, out=y, where=z)", floats(3), floats(2, 3), bools(3))
    yield Sample("np.modf(x, out=(y, z))", floats(3), floats(3), floats(3))
    yield Sample("np.divmod(x, 2, y)", floats(3), floats(3), brief=True)
    yield Sample("np.add(x, y, dtype='f4')", floats(3), integers(3))
    yield Sample("np.add(x, 0.5, out=y, casting='unsafe')", floats(3), integers(3))
    yield Sample("np.exp(x, order='F'), np.exp(x.T, order='C')", floats(2, 3))


def _others():
    for x in floats(2, 3, layout="F"), complexes(3), integers(3, within=(-99, 99)), scalar():
        yield Sample("np.round(x), np.around(x, 1), x.round(-1)", x)
    yield Sample("np.round(x, 2, y)", floats(3), floats(3))
    yield Sample("np.round(x)", bools(3), brief=True)
    yield Sample("np.round(x, 400)", floats(3), brief=True, smooth=False)
    yield Sample("np.round(x, 1)", bools(3), raises=TypeError)


def _errors():
    yield Sample("np.add(x, y)", floats(2), floats(3), raises=ValueError)
    yield Sample("np.add(x, x, out=y)", floats(2, 3), floats(3), raises=ValueError)
    yield Sample("np.add(x, x, out=y)", floats(3), integers(3), raises=TypeError)
    yield Sample("np.subtract(x, x)", bools(3), raises=TypeError)
    yield Sample("np.floor(x)", complexes(3), raises=TypeError)
    yield Sample("np.invert(x)", floats(3), raises=TypeError)
    yield Sample("np.add(x, 300)", integers(3, dtype="i1"), raises=OverflowError)
    yield Sample("x + y", integers(3, dtype="i1"), number(given(300)), raises=OverflowError)
    yield Sample("np.power(x, y); x", integers(2), given([1, -1]), raises=ValueError)


def samples():
    for group in _unary, _binary, _operands, _keywords, _others, _errors:
        yield from group()
