"""Products, transforms, polynomials and pointwise functions at the points that samples miss."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft

BEFORE_2_5 = np.lib.NumpyVersion(np.__version__) < "2.5.0"


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def derivative(function, order):
    for _ in range(order):
        function = ft.grad(function)
    return function


def traced(function, *arguments):
    with ft.debug_mode():
        return ft.make_fx(function)(*arguments)(*arguments)


@pytest.mark.parametrize("order", range(1, 8))
def test_sinc_has_its_taylor_series_derivatives_at_and_near_zero(order):
    series = np.zeros(60)
    series[::2] = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(30)]
    x = np.array([0, 1e-200, 1e-16, -1e-9, 1e-4, 0.03, 0.31, -0.33, 0.9, 1.7])
    want = np.polynomial.Polynomial(series).deriv(order)(x)
    assert_allclose(ft.vmap(derivative(np.sinc, order))(x), want, rtol=1e-12)


@pytest.mark.parametrize("order", range(1, 5))
def test_i0_has_the_bessel_derivatives_from_zero_to_overflow(order):
    x = np.array([0, 1e-12, -0.5, 7.9, 8.1, -60, 700])
    want = scipy.special.ivp(0, abs(x), order) * np.sign(x) ** (order % 2)
    assert_allclose(ft.vmap(derivative(np.i0, order))(x), want, rtol=1e-12)


def power_derivative(x, y, by_base, by_exponent):
    """Leibniz's rule in y for y (y - 1) ... x**(y - by_base)."""
    falling = np.polynomial.Polynomial(np.poly(range(by_base))[::-1] if by_base else [1])
    return x ** (y - by_base) * sum(
        math.comb(by_exponent, k) * falling.deriv(k)(y) * math.log(x) ** (by_exponent - k)
        for k in range(by_exponent + 1)
    )


@pytest.mark.parametrize("y", [0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 4.0])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_power_at_zero_has_the_limits_of_its_derivatives(y, order):
    for positions in itertools.product((0, 1), repeat=order):
        function = np.power
        for position in positions:
            function = ft.grad(function, position)
        with np.errstate(all="ignore"):
            got = function(np.float64(0), np.float64(y))
        near = power_derivative(1e-60, y, positions.count(0), positions.count(1))
        if abs(near) < 50:
            assert_allclose(got, near, atol=1e-20, err_msg=str(positions))
        else:
            assert np.isnan(got) or got == math.copysign(math.inf, near), positions


@pytest.mark.parametrize("function", [np.hypot, np.arctan2])
def test_polar_coordinates_have_no_derivative_at_the_origin(function):
    with np.errstate(all="ignore"):
        assert np.isnan(ft.grad(lambda v: function(*v))(np.zeros(2))).all()
        assert np.isnan(ft.hessian(lambda v: function(*v))(np.zeros(2))).all()


def test_abs_takes_the_smallest_subgradient_at_zero():
    for zero in np.float64(0), np.complex128(0):
        assert ft.grad(np.abs)(zero) == 0


def test_random_einsums_have_numpys_values_and_layouts():
    generator = np.random.default_rng(0)

    def operand(labels, sizes):
        order = generator.permutation(len(labels))
        shape = [sizes[labels[axis]] for axis in order]
        return generator.normal(size=shape).transpose(np.argsort(order))

    for turn in range(300):
        sizes = dict(zip("abcde", generator.integers(1, 5, 5), strict=True))
        ranks = generator.integers(0, 4, generator.integers(1, 5))
        terms = ["".join(generator.choice(list(sizes), rank)) for rank in ranks]
        kept = generator.permutation(sorted(set("".join(terms))))[: generator.integers(4)]
        subscripts = ",".join(terms) + ("->" + "".join(kept) if turn % 3 else "")
        operands = [operand(labels, sizes) for labels in terms]

        def contract(*operands, subscripts=subscripts, optimize=bool(turn % 2)):
            return np.einsum(subscripts, *operands, optimize=optimize)

        assert_allclose(traced(contract, *operands), contract(*operands), atol=1e-11)


def test_einsum_contracts_in_an_order_that_keeps_intermediates_small():
    square, vector = ft.Spec((7, 7), float), ft.Spec(7, float)
    graph = ft.make_fx(lambda a, v, b: np.einsum("ij,l,kl,jk", a, v, b, b))(square, vector, square)
    products = [line for line in str(graph).splitlines() if " @ " in line]
    assert len(products) == 3
    assert not any("7,7" in line.replace(" ", "") for line in products)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_convolutions_are_numpys_matrices_at_every_pair_of_lengths(function, mode):
    for n, m in itertools.product(range(1, 7), repeat=2):
        a, v = random(n), random(m)
        by_a, by_v = ft.jacrev(lambda a, v: function(a, v, mode), (0, 1))(a, v)
        assert_allclose(by_a.T, [function(unit, v, mode) for unit in np.eye(n)])
        assert_allclose(by_v.T, [function(a, unit, mode) for unit in np.eye(m)])


@pytest.mark.parametrize("rows", [1, 9])
def test_an_infinite_tap_reaches_only_the_terms_that_it_is_in(rows):
    signals, taps = np.ones((rows, 5)), np.array([np.inf, 1, 1])
    got = ft.vmap(lambda x: np.convolve(x, taps))(signals)
    assert_array_equal(got, [np.convolve(x, taps) for x in signals])


@pytest.mark.skipif(BEFORE_2_5, reason="older NumPy sorts upwards only")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, float, complex])
def test_descending_sorts_keep_ties_in_order_and_nans_last(dtype):
    x = np.array([1, 0, -128, 3, 1, 0, 3]).astype(dtype)
    if x.dtype.kind in "fc":
        x[1] = np.nan

    def sorts(x):
        in_place = x.copy()
        in_place.sort(descending=True)
        return in_place, np.sort(x, descending=True), x.argsort(stable=True, descending=True)

    assert_array_equal(traced(sorts, x), sorts(x))


@pytest.mark.skipif(BEFORE_2_5, reason="older NumPy only warns")
def test_cross_of_plane_vectors_is_refused():
    with pytest.raises(ValueError, match="3-dimensional"):
        traced(np.cross, random(2), random(3))


@pytest.mark.skipif(not BEFORE_2_5, reason="newer NumPy refuses")
@pytest.mark.parametrize("sizes", [(2, 2), (2, 3), (3, 2)])
def test_cross_of_plane_vectors_warns_and_agrees(sizes):
    for a, b in (random(sizes[0]), 1 + random(sizes[1])), (random(4, sizes[0]), random(sizes[1])):
        with pytest.warns(DeprecationWarning):
            want = np.cross(a, b)
        with pytest.warns(DeprecationWarning):
            assert_allclose(traced(np.cross, a, b), want)


def test_roots_move_with_a_constant_term_that_is_zero():
    p = np.array([1.0, -3, 2, 0])
    roots = np.roots(p)
    want = -np.vander(roots, 4) / np.polyval(np.polyder(p), roots)[:, None]
    assert_allclose(ft.jacrev(np.roots)(p), want, atol=1e-12)


def test_a_batch_with_one_polynomial_of_lower_degree_is_refused():
    square = ft.vmap(lambda p: np.polymul(p, p))
    compiled = ft.jit(square)
    assert_array_equal(compiled(np.array([[1.0, 2], [3, 0]])), [[1, 4, 4], [9, 0, 0]])
    for function in square, compiled:
        with pytest.raises(ft.ValueDependenceError, match="cannot stack"):
            function(np.array([[1.0, 2], [0, 3]]))


def test_polyfit_warns_of_a_deficient_rank():
    with pytest.warns(np.exceptions.RankWarning):
        ft.jvp(lambda y: np.polyfit([1, 1, 1], y, 1), (random(3),), (random(3),))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: np.polyadd(np.poly1d([1, 2]), x[0]), "poly1d"),
        (lambda x: np.fft.ifft2(x, out=x + 0j), "out"),
        (lambda x: np.matmul(x, x, order="F"), "order"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(function, named):
    with pytest.raises(ft.UnsupportedError, match=named):
        ft.make_fx(function)(random(2, 2))


@pytest.mark.parametrize("f", [lambda x: abs(x) ** 2, lambda x: np.square(np.abs(x * 1j))])
def test_a_squared_magnitude_keeps_its_curvature_at_zero(f):
    assert_allclose(ft.hessian(lambda x: f(x).sum())(np.zeros(2)), 2 * np.eye(2))


def test_a_magnitude_that_was_overwritten_is_squared_as_it_now_is():
    def f(x):
        size = abs(x)
        size[0] = 3 * x[1]
        return np.sum(size**2)

    assert_allclose(ft.grad(f)(np.array([-1.0, 2.0])), [0.0, 40.0])


@pytest.mark.parametrize("right", [False, True])
def test_digitize_takes_numpys_view_of_bins_that_are_not_finite(right):
    x = np.array([-np.inf, 0.0, 0.5, 1.0, np.inf, np.nan])
    for bins in map(np.array, itertools.product([0.0, 1.0, np.inf, np.nan], repeat=3)):
        try:
            want = np.digitize(x, bins, right)
        except ValueError:
            with pytest.raises(ValueError, match="monotonic"):
                traced(lambda x, bins: np.digitize(x, bins, right), x, bins)
        else:
            assert_array_equal(traced(lambda x, bins: np.digitize(x, bins, right), x, bins), want)


def test_trapezoid_takes_boolean_points():
    y, x = random(4), np.array([False, True, True, False])
    assert_allclose(traced(np.trapezoid, y, x), np.trapezoid(y, x))
