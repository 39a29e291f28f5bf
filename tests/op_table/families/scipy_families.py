"""Families of special functions, matrix equations, and distributions with ops of their own."""

import scipy.linalg
import scipy.special
import scipy.stats  # noqa: F401

from op_table import Sample, complexes, floats, given, matrices, scalar
from op_table.families.scipy_stats import CUMULATIVE, each

UNIT, POSITIVE = floats(3, within=(0.1, 0.8)), floats(3, within=(0.5, 3))
DEGREES = given([[0], [1], [4]])


def sample(code, *inputs, **options):
    for short, module in (("sc.", "special"), ("la.", "linalg"), ("st.", "stats")):
        code = code.replace(short, f"scipy.{module}.")
    return Sample(code, *inputs, grows=False, **options)


def special():
    for call in (
        "hyp0f1(1.5, x)",
        "hyp1f1(-0.5, 1, x)",
        "hyp2f1(0.3, 1, 1.8, -x)",
        "hyperu(1, 2.5, x + 1)",
    ):
        yield sample(f"sc.{call}", UNIT)
    for name in "legendre", "chebyt", "chebyu", "laguerre", "hermite", "hermitenorm":
        yield sample(f"sc.eval_{name}(x, y)", DEGREES, floats(3))
    for name, shapes in ("jacobi", "0.5, 2"), ("gegenbauer", "0.7"), ("genlaguerre", "1.5"):
        yield sample(f"sc.eval_{name}(x, {shapes}, y)", DEGREES, floats(3))
    yield sample("sc.eval_legendre(2.5, x), sc.lpmv(1, 3, x)", UNIT)
    for kind in "jyik":
        yield sample(
            f"sc.spherical_{kind}n(x, y), sc.spherical_{kind}n(x, y, True)", DEGREES, POSITIVE
        )
    yield sample("sc.lambertw(x)", POSITIVE)
    yield sample("sc.lambertw(x, -1)", complexes(3, within=(0.3, 1)), brief=True)
    yield sample("sc.ellipkinc(4 * x, y), sc.ellipeinc(4 * x, y), sc.ellipkm1(y)", POSITIVE, UNIT)
    yield sample("sc.elliprf(x, y + 4, 9 + x), sc.elliprd(x, y + 4, 9 + x)", POSITIVE, UNIT)
    yield sample("sc.elliprd(x, y, x), sc.elliprd(0, x, y)", POSITIVE, UNIT)
    yield sample("sc.owens_t(x, y)", floats(3), floats(3))


def equations():
    a, b, q = matrices(3, 3), floats(3, 2), floats(3, 3)
    yield sample("la.solve_sylvester(x @ x.T, y.T @ y, y)", a, b)
    yield sample(
        "la.solve_continuous_lyapunov(x / 9 - 3 * np.eye(3), y)", complexes(3, 3), complexes(3, 3)
    )
    yield sample("la.solve_discrete_lyapunov(x / 9, y)", complexes(3, 3), q)
    for kind in "continuous", "discrete":
        weights = "z @ z.T + np.eye(3), y.T @ y + np.eye(2)"
        code = f"la.solve_{kind}_are(x / 4 - np.eye(3) / 2, y, {weights}"
        yield sample(f"{code})", q, b, a)
        yield sample(f"{code}, s=y / 9)", q, b, a, brief=True)


def distributions():
    shape, scale = scalar(floats(within=(1.5, 3))), floats(2, 1, within=(2, 3))
    for name, shapes in (
        ("truncnorm", "-z, z + 1, "),
        ("skewnorm", "z, "),
        ("vonmises", "2, "),
        ("halfcauchy", ""),
    ):
        rest, inputs = f"{shapes}0.1 * y, y", [scale, shape][: 1 + ("z" in shapes)]
        yield sample(
            each(f"logpdf pdf {CUMULATIVE}", f"st.{name}.{{}}(x, {rest})"),
            POSITIVE,
            *inputs,
            brief=name != "truncnorm",
        )
        yield sample(f"st.{name}({rest}).ppf(x)", UNIT, *inputs, brief=True)
        code = f"st.{name}.rvs({shapes.replace('z', '2')}x, random_state=0)"
        yield sample(code, floats(3), brief=True)
    yield sample(
        "st.truncnorm.logpdf(x, 0, np.inf), st.truncnorm.cdf(x + 9, 9, 10)", UNIT, brief=True
    )
    counts = given([[3, 5, 2], [0, 9, 1]])
    yield sample("st.multinomial.logpmf(x, 10, sc.softmax(y))", counts, floats(3))
    yield sample(
        "st.multinomial.pmf(x, 10, sc.softmax(y)), st.multinomial(10, sc.softmax(y)).pmf(x)",
        counts,
        floats(3),
        brief=True,
    )
    yield sample(
        each("pmf logpmf", "st.multinomial(10, [0.5, 0.25, 0.25]).{}(x)"), counts, brief=True
    )
    root = matrices(3, 3)
    yield sample("st.wishart.logpdf(x @ x.T, 3 + z, y @ y.T)", root, root, shape)
    yield sample("st.wishart.pdf(x, 3, y), st.wishart(4, y).pdf(x)", POSITIVE, shape, brief=True)
    yield sample(each("pdf logpdf", "st.wishart(4, np.eye(3)).{}(x @ x.T)"), root, brief=True)
    yield sample(
        "st.entropy(x), st.entropy(x, y, 2, 1, keepdims=True)",
        floats(2, 3, within=(0.2, 2)),
        POSITIVE,
    )


def samples():
    yield from special()
    yield from equations()
    yield from distributions()
