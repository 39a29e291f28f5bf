"""Sorting and statistics at their awkward points: ties, zeros, NaN, knots and empty slices."""

import itertools

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
import functrans.numpy as np

NAN, INF = onp.nan, onp.inf
MODES = ft.jacfwd, ft.jacrev
NESTINGS = list(itertools.product(MODES, repeat=2))
METHODS = (
    *("linear", "inverted_cdf", "averaged_inverted_cdf", "closest_observation", "hazen", "weibull"),
    *("interpolated_inverted_cdf", "median_unbiased", "normal_unbiased"),
    *("lower", "higher", "midpoint", "nearest"),
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def traced(function, *arguments):
    return ft.make_fx(function)(*arguments)(*arguments)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (np.median, [3, 2, 2, 2, 1], [0, 1 / 3, 1 / 3, 1 / 3, 0]),
        (np.median, [1, 1, 2, 5], [0.25, 0.25, 0.5, 0]),
        (lambda x: np.quantile(x, 0.75), [4, 0, 4], [0.5, 0, 0.5]),
        (np.nanmedian, [2, NAN, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
        (np.ptp, [1, 1, 3, 3, 2], [-0.5, -0.5, 0.5, 0.5, 0]),
        (np.nanmax, [3, NAN, 3, 1], [0.5, 0, 0.5, 0]),
        (np.nanmean, [3, NAN, 1], [0.5, 0, 0.5]),
        (np.nanstd, [3, NAN, 1], [0.5, 0, -0.5]),
        (np.nanprod, [3, NAN, 0], [0, 0, 3]),
    ],
)
def test_ties_share_equally_and_nan_gets_nothing(mode, function, x, want):
    assert_allclose(mode(function)(onp.array(x, float)), want)


@pytest.mark.parametrize("function", [np.nanmean, np.nanmax, np.nanmedian, np.nanstd, np.nanvar])
def test_a_slice_of_nan_gives_nan_and_spares_the_others(function):
    x = onp.array([[NAN, NAN, NAN], [1, 2, 4]])
    assert_allclose(traced(lambda x: function(x, 1), x), function(x, 1))
    assert_allclose(ft.grad(lambda x: function(x, 1)[1])(x), [[0] * 3, ft.grad(function)(x[1])])


@pytest.mark.parametrize(("outer", "inner"), NESTINGS)
def test_a_symmetric_function_of_a_sort_has_its_curvature_at_ties(outer, inner):
    assert_allclose(outer(inner(lambda x: np.sum(np.sort(x) ** 2)))(onp.ones(3)), 2 * onp.eye(3))


@pytest.mark.parametrize(("outer", "inner"), NESTINGS)
def test_curvature_at_zero_spread(outer, inner):
    x, want = onp.ones(2), onp.array([[0.5, -0.5], [-0.5, 0.5]])
    assert_allclose(outer(inner(np.var))(x), want)
    assert_allclose(outer(inner(lambda x: np.std(x) ** 2))(x), want)


def test_standardising_a_constant_has_its_gradient():
    gradient = ft.grad(lambda x: ((x - x.mean()) / (x.std() + 0.5))[0])(onp.ones(2))
    assert_allclose(gradient, [1, -1])


@pytest.mark.parametrize(("outer", "inner"), NESTINGS)
@pytest.mark.parametrize("x", [[2, 0, 3, 5], [0, 2, 0, 5], [0, 0, 0, 5]])
def test_products_have_their_curvature_at_zeros(outer, inner, x):
    x = onp.array(x, float)
    want = onp.zeros((4, 4, 4))
    for last in range(4):
        for i, j in itertools.permutations(range(last + 1), 2):
            want[last, i, j] = onp.prod(onp.delete(x[: last + 1], [i, j]))
    assert_array_equal(outer(inner(np.cumprod))(x), want)
    assert_array_equal(outer(inner(np.prod))(x), want[-1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("length", [1, 2, 5, 10])
def test_quantiles_are_numpys_at_and_between_the_jumps(method, length):
    x, q = onp.random.default_rng(length).normal(size=length), onp.arange(41) / 40
    want = onp.quantile(x, q, method=method)
    assert_allclose(traced(lambda x, q: np.quantile(x, q, method=method), x, q), want, atol=1e-14)
    holed = onp.append(NAN, x)
    assert_allclose(traced(lambda x: np.nanquantile(x, q, method=method), holed), want, atol=1e-14)


def test_a_quantile_has_its_one_sided_slope_at_both_ends():
    slope = ft.grad(lambda q: np.quantile(onp.array([0.0, 1, 4]), q))
    assert (slope(0.0), slope(1.0)) == (2, 6)


@pytest.mark.parametrize(
    ("knots", "heights"),
    [
        ([0, 1, 2, 3], [0.1, 0.7, 0.3, 1e-20]),
        ([0, 1, 1, 3], [0, 1, 5, 2]),
        ([0, 0, 3, 3], [0, 1, 5, 2]),
        ([0, 1, 2, 3], [-INF, 1, INF, INF]),
        ([0, 1, 2, 3], [1, NAN, 2, 3]),
    ],
)
def test_interpolation_is_numpys_at_knots_jumps_and_special_values(knots, heights):
    x = onp.array([-INF, NAN, INF, *onp.arange(-1, 4.5, 0.5)])
    knots, heights = onp.array(knots, float), onp.array(heights, float)
    assert_allclose(traced(np.interp, x, knots, heights), onp.interp(x, knots, heights), 1e-15)


def test_interpolation_has_the_slope_of_a_line_at_every_knot():
    knots = onp.arange(4.0)
    assert_array_equal(ft.grad(lambda x: np.interp(x, knots, 3 * knots).sum())(knots), [3] * 4)


def test_partitions_of_long_arrays_are_numpys():
    x = onp.random.default_rng(0).normal(size=(2, 700))
    for function in np.partition, np.argpartition:
        assert_array_equal(ft.vmap(function, (0, None))(x, 90), function(x, 90))


def test_under_vmap_minlength_fixes_the_length_of_bincount_or_it_is_refused():
    count = ft.vmap(lambda x: np.bincount(x, minlength=3))
    assert_array_equal(count(onp.array([[0, 0], [2, 1]])), [[2, 0, 0], [0, 1, 1]])
    with pytest.raises(ft.ValueDependenceError, match="minlength"):
        count(onp.array([[0, 0], [3, 1]]))


def test_a_graph_checks_values_on_every_call():
    graph = ft.make_fx(np.quantile)(onp.arange(3.0), onp.array(0.5))
    with pytest.raises(ValueError, match="range"):
        graph(onp.arange(3.0), onp.array(1.5))


def test_clipping_a_perfect_correlation_keeps_its_curvature():
    y = onp.array([1.0, 2, 4])

    def by_hand(x):
        u, v = x - x.mean(), y - y.mean()
        return u @ v / np.sqrt((u @ u) * (v @ v))

    got = ft.hessian(lambda x: np.corrcoef(x, y)[0, 1])(3 * y)
    assert_allclose(got, ft.hessian(by_hand)(3 * y), atol=1e-12)
