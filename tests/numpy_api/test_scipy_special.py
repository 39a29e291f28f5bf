"""Special functions in their tails and at their awkward points."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.special as sc
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
from functrans.scipy import special


def derivative(function, order=1):
    for _ in range(order):
        function = ft.grad(function)
    return function


@pytest.mark.parametrize(
    ("function", "x", "order", "expected"),
    [
        (sc.log_ndtr, -1e6, 1, 1e6 + 1e-6),
        (sc.log_ndtr, -1e6, 2, -1 + 1e-12),
        (sc.log_ndtr, 30.0, 1, math.exp(-450) / math.sqrt(2 * math.pi)),
        (sc.log_ndtr, 100.0, 2, 0),
        (sc.log_ndtr, 0.0, 2, -2 / math.pi),
        (sc.erfcx, 1e8, 1, -1e-16 / math.sqrt(math.pi)),
        (sc.erfcx, 1e8, 3, -6e-32 / math.sqrt(math.pi)),
        (sc.erfcx, 3.01, 1, 6.02 * sc.erfcx(3.01) - 2 / math.sqrt(math.pi)),
        (sc.expit, 50.0, 1, math.exp(-50)),
        (sc.expit, -50.0, 2, math.exp(-50)),
        (sc.log_expit, 50.0, 1, math.exp(-50)),
        (sc.log_expit, -800.0, 1, 1),
        (special.softplus, -50.0, 1, math.exp(-50)),
        (sc.exprel, 0.0, 1, 1 / 2),
        (sc.exprel, 0.0, 3, 1 / 4),
        (sc.rgamma, 0.0, 1, 1),
        (sc.rgamma, 0.0, 2, 2 * np.euler_gamma),
        (sc.rgamma, -3.0, 1, -6),
        (sc.gammaln, 1.0, 4, math.pi**4 / 15),
        (sc.j1, 0.0, 3, -3 / 8),
        (sc.i0, 0.0, 2, 1 / 2),
        (sc.ellipk, 0.0, 2, 9 * math.pi / 64),
        (sc.ellipe, 0.0, 1, -math.pi / 8),
        (sc.ellipe, -1e4, 1, (sc.ellipe(-1e4) - sc.ellipk(-1e4)) / -2e4),
        (lambda power: sc.boxcox(math.e, power), 0.0, 1, 1 / 2),
        (lambda y: sc.xlogy(0, y), 0.0, 2, 0),
        (lambda t: sc.stdtr(np.inf, t), 0.0, 1, 1 / math.sqrt(2 * math.pi)),
    ],
)
def test_derivatives_keep_their_digits_where_the_plain_formula_does_not(
    function, x, order, expected
):
    assert_allclose(derivative(function, order)(x), expected, rtol=1e-12)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("a", [0.01, 1.0, 40.0])
def test_derivatives_by_a_shape_parameter_hold_in_both_tails(a, order):
    # With the other parameter at 1, the incomplete beta function is a power.
    for x in 2.0**-20, 0.25, 1 - 2.0**-10:
        expected = x**a * math.log(x) ** order
        rounding = 1e-13 * (1 - x) * (1 + a ** (1 - order)) if x > 0.5 else 0  # of larger terms
        for function in lambda a, x: sc.betainc(a, 1, x), lambda b, x: sc.betaincc(1, b, 1 - x):
            assert_allclose(derivative(function, order)(a, x), expected, rtol=1e-8, atol=rounding)


@pytest.mark.parametrize("shape", [0.05, 1.0, 7.0, 300.0])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, at: sc.gammainc(a, at / 4),
        lambda a, at: sc.gammaincc(a, at + 1),
        lambda a, at: sc.gammaincc(a, 2 * at + 100),
        lambda df, at: sc.stdtr(df, -20.0),
        lambda df, at: sc.stdtr(df, -0.5),
    ],
)
def test_a_derivative_by_a_shape_parameter_is_relatively_accurate(function, shape):
    step = 1e-4 * shape
    ahead, behind = (np.log(function(shape + h, shape)) for h in (step, -step))
    slope = ft.grad(function)(shape, shape) / function(shape, shape)
    assert_allclose(slope, (ahead - behind) / (2 * step), rtol=1e-6)


def test_a_shape_parameter_has_no_effect_at_the_ends():
    def ends(a):
        return sc.gammainc(a, [0, np.inf]), sc.betainc(a, a, [0, 1]), sc.stdtr(a, [-np.inf, np.inf])

    assert_allclose(ft.jacfwd(ends)(3.0), 0, atol=1e-300)


def test_xlogy_has_its_mixed_derivative_at_a_zero_weight():
    hessian = ft.hessian(lambda v: sc.xlogy(v[0], v[1]))(np.array([0.0, 4.0]))
    assert_allclose(hessian, [[0, 0.25], [0.25, 0]])


def test_logsumexp_keeps_a_tiny_result():
    value, gradient = ft.value_and_grad(special.logsumexp)(np.array([0.0, -50.0]))
    assert_allclose([value, *gradient], [math.exp(-50), 1, math.exp(-50)], rtol=1e-14)


def test_an_impossible_row_does_not_poison_the_gradient_of_logsumexp():
    def total(x):
        return special.logsumexp(special.logsumexp(x, axis=1))

    x = np.array([[-np.inf, -np.inf], [0.0, -np.inf], [0.0, 0.0]])
    for jacobian in ft.jacrev, ft.jacfwd:
        assert_allclose(jacobian(total)(x), np.isfinite(x) / 3)


def test_logsumexp_has_a_derivative_by_a_zero_weight():
    gradient = ft.grad(lambda b: special.logsumexp([2.0, 0.0], b=b))(np.array([0.0, 1.0]))
    assert_allclose(gradient, [math.exp(2), 1])


@pytest.mark.parametrize("differentiate", [ft.grad, ft.jacfwd])
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda v: sc.jv(v, 1.0), "jv by its order"),
        (lambda s: special.zeta(s), "zeta by x"),
        (lambda x: sc.psi(x + 1j).real, "digamma by a complex argument"),
        (lambda x: special.struve(1, x), "struve"),
        (lambda x: special.wrightomega(x), "wrightomega"),
        (lambda x: special.factorial(x, exact=True), "exact"),
    ],
)
def test_what_is_missing_is_refused_by_name(differentiate, function, words):
    with pytest.raises(ft.UnsupportedError, match=words):
        differentiate(function)(2.0)


def test_other_functions_work_on_constants_inside_a_transform():
    gradient = ft.grad(lambda x: x * special.struve(1, ft.numpy.ones(2)).sum())(1.0)
    assert_array_equal(gradient, 2 * sc.struve(1, 1.0))


def test_scipys_own_ufuncs_need_no_import_of_ours():
    code = "import functrans, scipy.special; print(functrans.grad(scipy.special.expit)(0.0))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0.25"
