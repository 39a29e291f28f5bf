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
    for x in floats(4), complexes(4):
        yield Sample(
            "ft.fori_loop(0, 4, lambda i, c: c.__setitem__(slice(i, None), c[i:] * y[i]) or c, x)",
            *(x, x),
            reference="c = x * 1\nfor i in range(4): c[i:] *= y[i]\nc",
        )
        yield Sample(
            "ft.fori_loop(0, 4, lambda i, s: s * np.sum(np.sin(x[:i]) * y[i - 1]) + x[i], y[0])",
            *(x, x),
            reference="s = y[0]\n"
            "for i in range(4): s = s * np.sum(np.sin(x[:i]) * y[i - 1]) + x[i]\ns",
        )
    yield Sample(
        "def step(i, c):\n  c[z - i, :i] += x[:i]\n  return c\nft.fori_loop(0, 3, step, y)",
        *(floats(3), floats(3, 3), scalar(integers(within=(0, 2)))),
        reference="c = y * 1\nfor i in range(3): c[z - i, :i] += x[:i]\nc",
        grows=False,
    )
    yield Sample(  # whose loops keep a log
        "ft.grad(lambda a: ft.fori_loop(0, 3, lambda i, s: s * a[i], a[0]))(x)",
        floats(3),
        reference="np.array([2 * x[0] * x[1] * x[2], x[0] ** 2 * x[2], x[0] ** 2 * x[1]])",
        grows=False,
    )
    yield Sample(
        "ft.while_loop(lambda n: n < 50, lambda n: n * 2 + y, x)",
        *[scalar(integers(within=(1, 9)))] * 2,
        reference="while x < 50: x = x * 2 + y\nx",
    )
