"""Python's operators, on arrays, NumPy scalars and Python numbers."""

from op_table import Sample, bools, complexes, floats, given, integers, number, scalar

POSITIVE = (0.5, 2)


def samples():
    x, y = floats(2, 3, within=POSITIVE), floats(3, within=POSITIVE)
    one = floats(within=POSITIVE)
    for op in "+", "-", "*", "/", "//", "%", "**":
        yield Sample(f"x {op} y, 1.5 {op} y", x, y, brief=True)
        yield Sample(f"x {op}= y", x, y, brief=op != "*")
        yield Sample(f"x {op} y, x {op} z", number(one), number(one), scalar(one), brief=True)
    small = integers(3, within=(1, 5))
    for op in "&", "|", "^", "<<", ">>":
        yield Sample(f"x {op}= y; x {op} 2, 3 {op} y", small, small, brief=True)
    whole = number(integers(within=(1, 5)))
    yield Sample("x + y, x - y, x * y, x / y, -x // y, -x % y, x << y, x & y", whole, whole)
    yield Sample("x**y, x**-y", whole, whole, decides=True)
    yield Sample("x == y, x != y, x < y, x <= y, x > y, x >= y", small, small)
    yield Sample("-x, +x, abs(x), ~y", floats(3), integers(3))
    yield Sample("divmod(x, y), divmod(2, y)", x, y)
    yield Sample("x**2, x**0.5, x**-1, x**1, x**3, x**-2, x**1.5", y)
    yield Sample("x**2, x**0.5, x**-1", complexes(3))
    yield Sample("x**2, x & ~x, x + x", bools(3))
    yield Sample("x**0.5, x**-1", given([-0.0, float("-inf")]), smooth=False)
    yield Sample("round(x, 1), round(y, 1), round(z, -1)", scalar(), number(), whole, decides=True)
    yield Sample("round(x, 2), round(x * 1000, -1)", number(given(2.675)), smooth=False)
    yield Sample("(x > 0) + (x > 0), (x > 0) - (x < 0), ~(x > y)", number(one), whole, decides=True)
    yield Sample("[y] * x, x * (1, 2), [1] * z", whole, one, scalar(whole), decides=True)
    yield Sample("x == None, x != 'a', y == None, z == None", y, scalar(), number(), brief=True)
    yield Sample("round(x)", scalar(), decides=True)
    yield Sample("(x * 2 + 1) * y", number(), floats(3, dtype="f4"))
    yield Sample("s = x; s += 1; s, x", scalar())
    yield Sample("s = x[...]; s += y; s, x", floats(1), floats())
    yield Sample("x += y", floats(3, dtype="f4"), floats(3))
    yield Sample("x @= y; x @ y", floats(2, 3), floats(3, 3))

    yield Sample("x += 0.5", integers(3), raises=TypeError)
    yield Sample("x += y", floats(3), floats(2, 3), raises=ValueError)
    yield Sample("x @= y", floats(3, 3), floats(3), raises=ValueError)
    yield Sample("x @= y", floats(3, 3), floats(3, 1), raises=ValueError)
    yield Sample("x / y", number(), number(given(0.0)), raises=ZeroDivisionError)
    yield Sample("x**y", number(given(0.0)), number(given(-1.0)), raises=ZeroDivisionError)
    yield Sample("x**y", number(given(10.0)), number(given(400)), raises=OverflowError)
    yield Sample("x << y", whole, number(given(-1)), raises=ValueError)
    yield Sample("x < y", number(complexes()), number(), raises=TypeError)
    yield Sample("x + [1]", number(), raises=TypeError)
    yield Sample("round(x)", floats(3), raises=TypeError)
