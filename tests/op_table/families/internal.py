"""The primitives that only a transform emits, each against a closed form."""

import numpy as np

from op_table import Sample, complexes, floats, given, integers, matrices


def draw(mean, covariance):
    """``plain_numpy`` needs a function's source, which a sample's code lacks."""
    return np.random.default_rng(0).multivariate_normal(mean, covariance, 2)


def samples():
    x = floats(2, 3)
    yield Sample("ft.stop_gradient(x * 2)", x, reference="x * 2", smooth=False)
    yield Sample(
        "f = ft.custom_jvp(np.sin); f.defjvps(lambda t, out, a: t * np.cos(a)); f(x)",
        x,
        reference="np.sin(x)",
    )
    yield Sample(
        "ft.custom_op(onp.exp, jvp=lambda out, _, t: out * t[0])(x)", x, reference="np.exp(x)"
    )
    for y in x, complexes(3):
        yield Sample("abs(x) ** 2", y)
        yield Sample("ft.jvp(np.sin, (x,), (y,))[1]", y, y, reference="np.cos(x) * y")
    yield Sample(
        "ft.jvp(lambda a: ft.jvp(np.sin, (a,), (y,))[1], (x,), (z,))[1]",
        *(x, x, x),
        reference="-np.sin(x) * y * z",
    )
    yield Sample(
        "ft.jvp(np.sqrt, (x,), (y,))[1]",
        *(given([0.0, 0.0, -1.0, 4.0]), given([0.0, 1.0, 0.0, 2.0])),
        reference="np.array([0, np.inf, 0, 0.5])",
        smooth=False,
    )
    for name, slope in {
        "tanh": "np.cosh(x) ** -2",
        "arcsin": "(1 - x * x) ** -0.5",
        "arctan": "1 / (1 + x * x)",
        "arctanh": "1 / (1 - x * x)",
        "arcsinh": "(1 + x * x) ** -0.5",
    }.items():
        code = f"ft.jvp(np.{name}, (x,), (y,))[1]"
        yield Sample(code, floats(3, within=(-0.8, 0.8)), floats(3), reference=f"{slope} * y")
    yield Sample(
        "ft.grad(lambda a: np.logaddexp(a, y).sum())(x)",
        *(x, x),
        reference="1 / (1 + np.exp(y - x))",
    )
    # The variances stay apart, since NumPy's draws jump where two of them change places.
    imported, covariance = f"from {__name__} import draw", "x @ x.T + np.diag([1, 4, 9])"
    yield Sample(
        f"{imported}; ft.plain_numpy(draw)(y, {covariance})",
        *(floats(3, 3, within=(0.2, 0.6)), floats(3)),
        reference=f"{imported}; draw(y, {covariance})",
        grows=False,
    )
    yield Sample(
        "from functrans.numpy._draw_slopes import without_slope; "
        "without_slope(x, ft.stop_gradient(y), 'a draw')",
        *(x, x),
        reference="x + 0",
        smooth=False,
    )
    yield Sample(
        "ft.grad(np.linalg.det)(x)",
        matrices(5, 5),
        reference="np.linalg.det(x) * np.linalg.inv(x).T",
    )
    yield Sample(
        "ft.grad(lambda a: y @ np.linalg.solve(a, y) + np.linalg.slogdet(a)[1])(x)",
        *(matrices(5, 5), floats(5)),
        reference="np.linalg.inv(x).T - np.outer(np.linalg.solve(x.T, y), np.linalg.solve(x, y))",
    )
    yield Sample(
        "ft.grad(lambda a: (a[y] ** 2).sum())(x)",
        *(floats(3), integers(5, within=(0, 2))),
        reference="2 * x * np.bincount(y, minlength=len(x))",
    )
    yield Sample(
        "ft.jit(lambda a, b: (np.sin(a) * b, a > b), backend='numpy')(x, y)",
        *(x, floats(3)),
        reference="np.sin(x) * y, x > y",
    )
