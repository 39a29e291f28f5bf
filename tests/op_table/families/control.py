"""Control flow, each against the Python that it stands for."""

from op_table import Sample, complexes, floats, integers, scalar


def samples():
    for x in floats(3), floats(2, 2, dtype="f4"), complexes(3):
        yield Sample(
            "ft.cond(y > z, lambda a: np.sin(a) * y, lambda a: a * x, x)",
            *(x, scalar(floats(dtype=x.dtype if x.dtype != complex else float)), scalar()),
            reference="np.sin(x) * y if y > z else x * x * (1 + 0 * y)",
        )
        yield Sample(
            "ft.scan(lambda c, r: (c * np.sin(r), c + y[0]), y[-1], x, reverse=True)",
            *(x, x),
            reference="c = y[-1]; s = [(c + y[0], c := c * np.sin(r))[0] for r in x[::-1]]; "
            "c, np.array(s[::-1])",
        )
        yield Sample("ft.checkpoint(lambda a: np.exp(a) * y)(x)", x, x, reference="np.exp(x) * y")
    yield Sample(
        "ft.while_loop(lambda n: n < 50, lambda n: n * 2 + y, x)",
        *[scalar(integers(within=(1, 9)))] * 2,
        reference="while x < 50: x = x * 2 + y\nx",
    )
