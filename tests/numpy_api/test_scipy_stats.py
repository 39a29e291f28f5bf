"""Distributions at the edges of their supports, with invalid parameters, and frozen."""

import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import functrans as ft
from functrans.scipy import stats

UNIVARIATE = [name for name in stats.__all__ if hasattr(getattr(scipy.stats, name), "numargs")]
POINTS = np.array([-np.inf, -30, -1, 0, 1e-9, 0.3, 0.5, 1, 2, 2.5, 3, 30, np.inf, np.nan])
# SciPy finds these from a probability that it has rounded near a half or one.
ROUNDED = {("halfnorm", "ppf"), ("truncnorm", "ppf"), ("poisson", "logcdf")}
PARAMETERS = np.array([-1, 0, 0.4, 1, 3, np.nan])


@pytest.mark.parametrize("name", UNIVARIATE)
@pytest.mark.filterwarnings("error")
def test_values_are_scipys_at_and_beyond_the_edges_without_warnings(name):
    ours, scipys = getattr(stats, name), getattr(scipy.stats, name)
    is_discrete = isinstance(scipys, scipy.stats.rv_discrete)
    x, *shapes = np.meshgrid(POINTS, *[PARAMETERS] * scipys.numargs)
    methods = "pmf logpmf" if is_discrete else "pdf logpdf ppf"
    for method in f"{methods} cdf logcdf sf logsf".split():
        with np.errstate(all="ignore"):
            want = getattr(scipys, method)(x, *shapes)
            if is_discrete and method == "logcdf":  # SciPy forgets invalid parameters past the end
                want[np.isnan(scipys.cdf(x, *shapes))] = np.nan
        got = ft.vmap(getattr(ours, method))(x, *shapes)
        # At infinity SciPy's densities are NaN or their limits, as each formula happens to give.
        compared = ~np.isinf(x) if method.endswith(("pdf", "pmf")) else np.full(x.shape, True)
        if name == "truncnorm" and method.endswith(("cdf", "sf")):
            compared = x != 1e-9  # so near the edge at 0, SciPy's own result has seven digits
        slack = 1e-15 if (name, method) in ROUNDED else 1e-300
        assert_allclose(got[compared], want[compared], rtol=1e-10, atol=slack, err_msg=method)


@pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])
def test_an_invalid_parameter_gives_nan_and_so_does_its_derivative(jacobian):
    for function in stats.norm.logpdf, stats.expon.cdf:
        assert np.isnan(jacobian(lambda scale, f=function: f(1.0, 0, scale))(-1.0))


@pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])
def test_infinite_cut_points_and_points_outside_the_support_have_no_slope(jacobian):
    slopes = jacobian(lambda scale: stats.norm.cdf([-np.inf, 1, np.inf], 0, scale))(1.0)
    assert_allclose(slopes, [0, -scipy.stats.norm.pdf(1), 0])
    slopes = jacobian(lambda a: stats.gamma.pdf([-1.0, 1.0], a))(1.0)
    assert_allclose(slopes, [0, np.euler_gamma / np.e])


def test_derivatives_are_right_where_a_formula_changes_branch():
    assert_allclose(ft.grad(stats.laplace.cdf)(0.0), 0.5)
    assert_allclose(ft.grad(stats.laplace.logsf)(0.0), -1)
    assert_allclose(ft.hessian(stats.logistic.logpdf)(0.0), -0.5)
    assert_allclose(ft.grad(stats.cauchy.ppf)(0.5), np.pi)
    assert_allclose(ft.grad(stats.expon.ppf)(0.0), 1)
    assert_allclose(ft.grad(stats.norm.logsf)(1e4), -1e4 - 1e-4)


@pytest.mark.parametrize("jacobian", [ft.jacrev, ft.jacfwd])
def test_a_mass_has_its_slope_at_the_edge_of_its_parameters_range(jacobian):
    for function, expected in [
        (lambda mu: stats.poisson.pmf(1, mu), 1),
        (lambda mu: stats.poisson.pmf(0, mu), -1),
        (lambda p: stats.binom.pmf(1, 3, p), 3),
        (lambda p: stats.bernoulli.pmf(1, p), 1),
        (lambda p: stats.binom.pmf(1000, 2000, p), 0),
        (lambda p: stats.nbinom.pmf(1, 3, 1 - p), 3),
    ]:
        assert_allclose(jacobian(function)(0.0), expected)


def test_a_distribution_frozen_outside_a_transform_is_scipys_and_takes_traced_points():
    prior = pickle.loads(pickle.dumps(stats.norm(1, scale=2)))
    assert type(prior) is type(scipy.stats.norm())
    assert (prior.std(), prior.cdf(1)) == (2, 0.5)
    assert_allclose(ft.grad(prior.logpdf)(3.0), -0.5)


def test_a_distribution_frozen_with_constants_inside_a_transform_has_every_method():
    assert ft.grad(lambda x: x * stats.norm(ft.numpy.ones(2)).mean().sum())(1.0) == 2


def test_the_covariance_is_read_when_a_distribution_is_frozen():
    def log_density(cov):
        cov = cov.copy()
        frozen = stats.multivariate_normal(np.zeros(2), cov)
        cov *= 5
        return frozen.logpdf(np.zeros(2))

    assert_allclose(ft.grad(log_density)(np.eye(2)), -np.eye(2) / 2)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: stats.nakagami.pdf(x, 1), "nakagami.pdf"),
        (lambda x: stats.nakagami(x), "nakagami"),
        (lambda x: stats.nakagami(1).pdf(x), "nakagami.pdf"),
        (lambda x: stats.norm(x).entropy(), r"norm\(...\).entropy"),
        (lambda x: stats.poisson(2).ppf(x), "poisson.ppf"),
        (lambda x: stats.kurtosis([x, 1, 2]), "kurtosis"),
        (lambda x: stats.multivariate_normal.pdf([x, x], None, np.ones((2, 2)), True), "singular"),
    ],
)
def test_what_is_missing_is_refused_by_name(function, words):
    with pytest.raises(ft.UnsupportedError, match=words):
        ft.grad(function)(0.5)
