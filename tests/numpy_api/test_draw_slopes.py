"""Traced parameters give NumPy's and SciPy's own draws, which move to keep their quantiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import functrans as ft

CONTINUOUS = {
    "weibull": ([1.7], stats.weibull_min),
    "power": ([2.5], stats.powerlaw),
    "pareto": ([3.0], stats.lomax),
    "triangular": ([-1, 0.5, 2], lambda a, m, b: stats.triang((m - a) / (b - a), a, b - a)),
    "standard_gamma": ([0.6], stats.gamma),
    "gamma": ([2.5, 1.5], lambda a, scale: stats.gamma(a, scale=scale)),
    "chisquare": ([3.5], stats.chi2),
    "beta": ([0.8, 2.5], stats.beta),
    "f": ([4.0, 6.5], stats.f),
    "standard_t": ([4.5], stats.t),
}
DISCRETE = {
    "poisson": lambda rng, p: rng.poisson(9 * p, 5),
    "binomial": lambda rng, p: rng.binomial(10, p=p, size=5),
    "geometric": lambda rng, p: rng.geometric(p),
    "multinomial": lambda rng, p: rng.multinomial(9, [p, 1 - p])[0],
    "choice": lambda rng, p: rng.choice(3, 2, False, [p, 0.5 - p, 0.5]),
}
SOURCES = {
    "global": lambda: np.random.seed(1) or np.random,
    "generator": lambda: np.random.default_rng(1),
}


def differences(f, p, h=1e-4):
    return np.stack([(f(p + step) - f(p - step)) / (2 * h) for step in h * np.eye(len(p))], -1)


def with_value(f):
    return ft.plain_numpy(lambda p: (x := f(p), x))


def assert_keeps_quantile(draw, p, family):
    slopes, drawn = ft.jacrev(with_value(draw), has_aux=True)(p)
    assert_array_equal(drawn, draw(p))
    quantiles = family(*p).cdf(drawn)

    def expected(p):
        return differences(lambda p: family(*p).ppf(quantiles), p)

    assert_allclose(slopes, expected(p), 1e-5, 1e-7)
    assert_allclose(ft.hessian(ft.plain_numpy(draw))(p), differences(expected, p), 1e-3, 1e-5)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_draw_keeps_its_quantile(name, source):
    p, family = CONTINUOUS[name]
    rng = []

    def draw(p):
        rng.append(SOURCES[source]())
        return getattr(rng[-1], name)(*p, size=4)

    assert_keeps_quantile(draw, np.array(p, float), family)
    following = rng[-1].random()
    draw(p)
    assert following == rng[-1].random()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_draw_is_a_constant(name, source):
    def f(p):
        return p * np.sum(DISCRETE[name](SOURCES[source](), p))

    assert_allclose(ft.value_and_grad(ft.plain_numpy(f))(0.25), [f(0.25), 4 * f(0.25)])


def test_dirichlet_draws_have_the_slope_of_their_mean():
    def mean(alpha):
        return np.random.default_rng(0).dirichlet(alpha, 3000).mean(0)

    alpha = np.array([0.5, 2.0, 1.5])
    slopes, value = ft.jacfwd(with_value(mean), has_aux=True)(alpha)
    assert_allclose(value, mean(alpha), 1e-14)
    assert_allclose(slopes, differences(lambda a: a / a.sum(), alpha), atol=0.01)


@pytest.mark.parametrize("mode", [ft.jacrev, ft.jacfwd])
@pytest.mark.parametrize("name", ["wald", "vonmises", "noncentral_chisquare"])
def test_only_the_derivative_is_refused_where_there_is_no_path(name, mode):
    def draw(p):
        return getattr(np.random.default_rng(0), name)(1.0, p)

    with pytest.raises(ft.UnsupportedError, match=name):
        mode(ft.plain_numpy(draw))(2.0)
    assert mode(ft.plain_numpy(lambda p: p * draw(ft.stop_gradient(p))))(2.0) == draw(2.0)


def test_compiled_draws_follow_their_parameters():
    def f(a):
        return np.random.gamma(a, a) + np.random.poisson(a) + np.random.wald(a, 1.0)

    def run(f):
        np.random.seed(0)
        return [f(a) for a in (2.0, 2.0, 3.0)]

    assert_allclose(run(ft.jit(ft.plain_numpy(f))), run(f))


def test_permuted_carries_derivatives():
    f = ft.plain_numpy(lambda x: np.random.default_rng(0).permuted(x, axis=1))
    x = np.arange(6.0).reshape(2, 3)
    assert_array_equal(ft.jvp(f, (x,), (2 * x,)), [f(x), 2 * f(x)])


SHAPES = {"norm": [], "cauchy": [], "t": [4.5], "lognorm": [0.5], "gamma": [2.5], "chi2": [3.0]}
SHAPES |= {"invgamma": [3.0], "beta": [2.0, 3.0], "weibull_min": [1.5], "pareto": [3.0]}


@pytest.mark.parametrize("name", SHAPES)
def test_rvs_keeps_its_quantile(name):
    def frozen(p):
        return getattr(stats, name)(*p).rvs(3, random_state=np.random.default_rng(0))

    def direct(p):
        np.random.seed(0)
        return getattr(stats, name).rvs(*p[:-1], scale=p[-1], size=3)

    for draw in frozen, direct:
        assert_keeps_quantile(draw, np.array([*SHAPES[name], 0.5, 2.0]), getattr(stats, name))


def test_discrete_rvs_is_a_constant():
    def f(p):
        return p * (stats.binom.rvs(9, p, 2, 4, random_state=0) + stats.poisson(p).rvs(4, 1)).sum()

    assert_allclose(ft.value_and_grad(ft.plain_numpy(f))(0.5), [f(0.5), 2 * f(0.5)])


@pytest.mark.parametrize("seed", [lambda: 0, lambda: np.random.default_rng(0)])
def test_multivariate_rvs(seed):
    def draw(p):
        cov = np.array([[2.0, 0.3], [0.3, 1.0]]) * p[1]
        normal = stats.multivariate_normal.rvs(p, cov, 3, random_state=seed())
        student = stats.multivariate_t(p, cov, df=4, seed=seed()).rvs(3)
        return normal + student + stats.dirichlet(ft.stop_gradient(p)).rvs(3, seed())

    p = np.array([1.0, 2.0])
    slopes, drawn = ft.jacrev(with_value(draw), has_aux=True)(p)
    assert_allclose(drawn, draw(p))
    shares = differences(lambda p: draw(p) - stats.dirichlet(p).rvs(3, seed()), p)
    assert_allclose(slopes, shares, 1e-6, 1e-8)


def test_debug_mode_makes_no_draw_of_its_own():
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    with ft.debug_mode():
        ft.grad(ft.plain_numpy(lambda a: stats.gamma.rvs(a, random_state=ours)))(2.0)
    stats.gamma.rvs(2.0, random_state=theirs)
    assert ours.random() == theirs.random()
