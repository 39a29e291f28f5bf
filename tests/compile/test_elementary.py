"""The vector forms of transcendental functions stay within the errors that the manual states."""

import numpy as onp
import pytest
from numpy.testing import assert_array_equal

import functrans as ft

ULPS = {"exp": 1.5, "expm1": 2, "log": 1, "log1p": 1, "tanh": 3, "sin": 2.5, "cos": 2.5}
COUNT = 60_000


def arguments(dtype):
    """Every magnitude, the usual range, and the places where a reduction changes its mind."""
    rng, facts = onp.random.default_rng(0), onp.finfo(dtype)
    signs = rng.choice([-1.0, 1.0], COUNT)
    multiples = [
        unit * rng.integers(-count, count, COUNT)
        for unit, count in ((onp.pi / 2, 700_000), (onp.pi / 4, 40), (onp.log(2) / 2, 2200))
    ]
    values = [
        signs * 2.0 ** rng.uniform(facts.minexp - facts.nmant, facts.maxexp - 0.001, COUNT),
        *(rng.uniform(-reach, reach, COUNT) for reach in (1, 4, 25, 750, 2e6)),
        1 + signs * 2.0 ** rng.uniform(-facts.nmant, 0, COUNT),
        *multiples,
    ]
    return rng.permutation(onp.concatenate(values).astype(dtype))


@pytest.mark.skipif(onp.finfo(onp.longdouble).nmant < 63, reason="needs extended precision")
@pytest.mark.parametrize("dtype", [onp.float64, onp.float32])
@pytest.mark.parametrize("name", ULPS)
def test_the_error_in_units_of_the_last_place(name, dtype):
    function, x = getattr(onp, name), arguments(dtype)
    with onp.errstate(all="ignore"), ft.debug_mode(False):
        got, exact = ft.jit(function)(x), function(x.astype(onp.longdouble))
        rounded = exact.astype(dtype)
    is_finite = onp.isfinite(rounded)
    assert_array_equal(got[~is_finite], rounded[~is_finite])
    errors = abs(got[is_finite] - exact[is_finite]) / onp.spacing(abs(rounded[is_finite]))
    assert errors.max() <= ULPS[name]


@pytest.mark.parametrize("dtype", [onp.float64, onp.float32])
@pytest.mark.parametrize("name", ULPS)
def test_special_values_are_numpys_and_leave_their_neighbours_alone(name, dtype):
    function, largest = getattr(onp, name), onp.finfo(dtype).max
    special = onp.array([0.0, -0.0, onp.inf, -onp.inf, onp.nan, -largest, -1.0], dtype)
    plain = onp.linspace(0.1, 3, 70, dtype=dtype)
    mixed, compiled = plain.copy(), ft.jit(function)
    mixed[::10] = special
    with onp.errstate(all="ignore"):
        got, want = compiled(mixed), function(mixed)
    assert_array_equal(onp.signbit(got[:11:10]), onp.signbit(want[:11:10]))
    assert_array_equal(got[:50:10], want[:50:10])
    onp.testing.assert_array_max_ulp(onp.nan_to_num(got[50::10]), onp.nan_to_num(want[50::10]), 4)
    assert_array_equal(got[mixed == plain], compiled(plain)[mixed == plain])


@pytest.mark.parametrize("size", [1, 9])
@pytest.mark.parametrize("exponent", [-4, -3.5, -2, -1.5, -0.5, 1.5, 2.5, 3.5, 6])
def test_a_power_by_multiplication_keeps_the_special_values_of_pow(exponent, size):
    values = [0.0, -0.0, onp.inf, -onp.inf, onp.nan, -2.0, 0.3, 1e-30, 1e30, 1e-320, 1e308]
    x = onp.repeat(values, size)
    with onp.errstate(all="ignore"):
        got, want = ft.jit(lambda x: onp.power(x, exponent))(x), onp.power(x, exponent)
    onp.testing.assert_allclose(got, want, rtol=8 * onp.finfo(float).eps)
    assert_array_equal(onp.signbit(got[want == want]), onp.signbit(want[want == want]))
