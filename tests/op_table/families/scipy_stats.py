"""``scipy.stats``: densities and distribution functions, called directly and frozen."""

import numpy as np
import scipy.stats

from op_table import Sample, floats, given, integers, matrices, number, scalar

CUMULATIVE = "cdf logcdf sf logsf"

SHAPE_COUNTS = {
    **dict.fromkeys(["norm", "uniform", "expon", "cauchy", "laplace", "logistic"], 0),
    **dict.fromkeys(["gumbel_r", "rayleigh", "halfnorm"], 0),
    **dict.fromkeys(["lognorm", "weibull_min", "pareto"], 1),
    **dict.fromkeys(["gamma", "invgamma", "t", "chi2"], 1),
    "beta": 2,
}
DISCRETE = {"poisson": "y", "binom": "4, y", "bernoulli": "y", "geom": "y", "nbinom": "2.5, y"}


def each(methods, call):
    return f"[{', '.join(call.format(method) for method in methods.split())}]"


def samples():
    yield from univariate()
    yield from multivariate()
    yield from variates()


def variates():
    for name, count in SHAPE_COUNTS.items():
        code = f"scipy.stats.{name}.rvs({'2.5, ' * count}x, random_state=0)"
        yield Sample(code, floats(3), brief=True)
    for name, rest in DISCRETE.items():
        code = f"scipy.stats.{name}.rvs({rest.replace('y', '0.4')}, x, random_state=0)"
        yield Sample(code, integers(3), brief=True)
    for name in "multivariate_normal", "multivariate_t":
        code = f"scipy.stats.{name}.rvs(x, [1, 4, 9], size=2, random_state=0)"
        yield Sample(code, floats(3), grows=False, brief=True)
    code, alpha = "scipy.stats.dirichlet.rvs(x, random_state=0)", floats(3, within=(1, 2))
    yield Sample(code, alpha, smooth=False, grows=False, decides=True, brief=True)


def univariate():
    shape, scale = floats(within=(1.5, 3)), floats(2, 1, within=(2, 3))
    for name, count in SHAPE_COUNTS.items():
        family, x = (
            f"scipy.stats.{name}",
            floats(3, within=(3.5, 5) if name == "pareto" else (1, 2)),
        )
        inputs = [x, scale, shape][: 3 if count else 2]
        rest = ", ".join([*["z", "z + 1"][:count], "0.1 * y", "y"])
        yield Sample(f"{family}.logpdf(x, {rest})", *inputs, grows=name == "norm")
        yield Sample(f"{family}({rest}).pdf(x)", *inputs, brief=True)
        yield Sample(each(CUMULATIVE, f"{family}.{{}}(x, {rest})"), *inputs, brief=True)
        inputs[0] = floats(3, within=(0.1, 0.9))
        yield Sample(f"{family}.ppf(x, {rest})", *inputs, brief=True)
        yield Sample(f"{family}.pdf(x=x, {''.join(keywords(name))}loc=-1)", floats(4), brief=True)
    counts, chance = integers(4, within=(-1, 5)), floats(2, 1, within=(0.2, 0.8))
    for name, rest in DISCRETE.items():
        family = f"scipy.stats.{name}"
        yield Sample(each("pmf cdf sf", f"{family}.{{}}(x, {rest})"), counts, chance, grows=False)
        code = each("logpmf logcdf logsf", f"{family}.{{}}(x, {rest}, loc=-1)")
        inside = given([0] if name == "geom" else [-1])
        yield Sample(code, inside, chance, brief=True)
        yield Sample(f"{family}({rest}).pmf(k=x)", counts, chance, brief=True)
    yield Sample("scipy.stats.nbinom.logpmf([0, 3], x, 0.4)", scalar(floats(within=(1, 3))))
    frozen = "scipy.stats.gamma(2.0, scale=[[1], [2]]).{}(x)"
    yield Sample(each(f"pdf logpdf ppf {CUMULATIVE}", frozen), chance, brief=True)
    yield Sample(each("pmf logpmf cdf", "scipy.stats.poisson(3).{}(x)"), counts, brief=True)
    logpdf = "scipy.stats.norm.logpdf"
    for x in floats(2, 3, layout="F", dtype="f4"), integers(3), floats(0), scalar(), number():
        yield Sample(f"{logpdf}(x)", x, brief=True)
    yield Sample(f"{logpdf}([1, 2], [x, 2 * x])", scalar(), brief=True)
    yield Sample(f"{logpdf}(x, sigma=1)", floats(2), raises=TypeError)
    yield Sample("scipy.stats.gamma.logpdf(x)", floats(2), raises=TypeError)


def keywords(name):
    shapes = getattr(scipy.stats, name).shapes
    return [f"{shape.strip()}=2.5, " for shape in shapes.split(",")] if shapes else []


def multivariate():
    points, centre, root = floats(2, 3), floats(3), matrices(3, 3)
    df, positive = scalar(floats(within=(2, 5))), floats(3, within=(1, 2))
    normal, student = "scipy.stats.multivariate_normal", "scipy.stats.multivariate_t"
    yield Sample(f"{normal}.logpdf(x, y, z @ z.T)", points, centre, root, grows=False)
    yield Sample(f"{student}.logpdf(x, y, z @ z.T, w)", points, centre, root, df, grows=False)
    for family in normal, student:
        for x in floats(3), floats(1, 3), floats(2, 2, 3, layout="F"), floats(3, dtype="f4"):
            yield Sample(f"{family}.pdf(x, [0, 1, 2], y)", x, positive, brief=True)
        yield Sample(f"{family}.logpdf(x, 0.5, 2)", floats(4), brief=True)
        yield Sample(each("pdf logpdf", f"{family}(y, 2).{{}}(x)"), points, centre, brief=True)
        yield Sample(each("pdf logpdf", f"{family}([0, 1, 2]).{{}}(x)"), points, brief=True)
        code = f"{family}.pdf(x, None, y @ y.T, allow_singular=True)"
        yield Sample(code, points, root, brief=True)
        yield Sample(f"{family}.logpdf(x, x, y)", floats(3), floats(2, 2), raises=ValueError)
        indefinite = given([[1.0, 2.0], [2.0, 1.0]])
        yield Sample(f"{family}.logpdf(x, x, y)", floats(2), indefinite, raises=ValueError)
    yield Sample(f"{student}.logpdf(x, [0, 1, 2], df=np.inf)", points, brief=True)
    yield Sample(f"{student}.logpdf(x, df=-1)", centre, raises=ValueError)

    dirichlet, shares = "scipy.stats.dirichlet", floats(2, 4, within=(0.1, 0.4))
    yield Sample(f"{dirichlet}.logpdf(x, y)", shares, positive, grows=False)
    yield Sample(f"{dirichlet}.pdf(x / x.sum(), y)", positive, positive, brief=True)
    yield Sample(each("pdf logpdf", f"{dirichlet}(y).{{}}(x)"), shares, positive, brief=True)
    yield Sample(each("pdf logpdf", f"{dirichlet}([1, 2, 3]).{{}}(x)"), shares, brief=True)
    yield Sample(f"{dirichlet}.pdf(x, y)", given(np.full(3, 0.5)), positive, raises=ValueError)
    yield Sample(f"{dirichlet}.pdf(x, -y)", shares, positive, raises=ValueError)
