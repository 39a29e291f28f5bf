"""The derivative rules of NumPy's pointwise functions against mpmath, within stated bounds."""

import math
import operator
from math import inf

import mpmath as mp
import numpy as np
import pytest
from accuracy.sweep import (
    Case,
    at,
    beside,
    check,
    either_sign,
    magnitudes,
    plane,
    positive,
    uniform,
)

import functrans as ft
from functrans._ops.pointwise import UFUNC_OPS

ZEROS = at(0.0, -0.0)
MODERATE = uniform(-4, 4)
NONZERO = either_sign(positive(1.0))
REAL = NONZERO | MODERATE | ZEROS
ANGLES = either_sign(magnitudes(high=1e22) | at(math.pi / 2, math.pi, 1e22)) | MODERATE | ZEROS
# Through the tails of exp, to beyond overflow and underflow in each precision.
EXPONENTS = (
    either_sign(magnitudes(high=1) | uniform(0, 100) | uniform(0, 800) | at(18, 19.5, 40, 300, 800))
    | MODERATE
    | ZEROS
)
WITHIN_ONE = either_sign(magnitudes(high=1) | uniform(0, 1) | beside(1, -1) | at(1e-20)) | ZEROS
# Products of up to four of these stay in range.
WIDE = either_sign(magnitudes(share=1 / 4)) | MODERATE

_PARTS = either_sign(magnitudes(share=0.9)) | MODERATE
_CUTS = either_sign(positive(0.5, 1.5) | beside(1, 1) | beside(1, -1))
# Every branch cut lies along an axis, so these take in both sides of each.
COMPLEX = (
    plane(_PARTS, _PARTS) | plane(MODERATE, MODERATE) | plane(_CUTS, ZEROS) | plane(ZEROS, _CUTS)
)
COMPLEX_MODERATE = plane(MODERATE | at(-2.0), MODERATE | ZEROS)
COMPLEX_TAILS = plane(EXPONENTS, MODERATE) | plane(MODERATE, EXPONENTS) | at(800 + 1j, 1 - 800j)

FLAT_TAILS = {(inf,): (0, 0), (-inf,): (0, 0)}
FROM_ZERO = {(0.0,): (inf, -inf), (inf,): (0, 0)}


def case(name, reference, *domains, **options):
    """A case of the NumPy function that the first word of ``name`` gives."""
    if any(domain.is_complex for domain in domains):
        name = f"{name} complex"
    coordinates = sum(1 + domain.is_complex for domain in domains)
    options.setdefault("counts", {1: (16, 160), 2: (8, 100), 4: (2, 20)}[coordinates])
    function = operator.attrgetter(name.split()[0])(np)
    return Case(name, function, reference, domains, **options)


def identity(x):
    return x


def log_to(base):
    return lambda x: mp.log(x, base)


def log_of_sum(base):
    return lambda x, y: max(x, y) + mp.log1p(mp.power(base, -abs(x - y))) / mp.log(base)


def near_zero_too(reference):
    """mpmath's inverse functions of a tiny complex number have only absolute accuracy."""

    def exact(z):
        with mp.extraprec(max(0, -mp.mag(z))):
            return reference(z)

    return exact


ARITHMETIC = [
    case("add", operator.add, WIDE, WIDE, ulps=(0, 0), counts=(4, 20)),
    case("subtract", operator.sub, WIDE, WIDE, ulps=(0, 0), counts=(4, 20)),
    case("multiply", operator.mul, REAL, REAL, ulps=(0, 0), counts=(4, 20)),
    case("multiply", operator.mul, COMPLEX_MODERATE, COMPLEX_MODERATE, ulps=(2, 1), counts=(2, 20)),
    case("divide", operator.truediv, REAL, NONZERO, ulps=(1, 2), limits={(1.0, inf): (0, 0)}),
    case("divide", operator.truediv, COMPLEX_MODERATE, COMPLEX_MODERATE, ulps=(4, 6)),
    case("negative", operator.neg, REAL, ulps=(0, 0), counts=(4, 20)),
    case("positive", identity, REAL, ulps=(0, 0), counts=(4, 20)),
    case("reciprocal", lambda x: 1 / x, NONZERO, ulps=(2, 3), limits=FLAT_TAILS),
    case("reciprocal", lambda x: 1 / x, COMPLEX, ulps=(4, 6)),
    case("square", lambda x: x * x, REAL, ulps=(0, 0), limits={(inf,): (inf, 2)}),
    case("square", lambda x: x * x, COMPLEX, ulps=(2, 1)),
    case("remainder", lambda x, y: x - y * mp.floor(x / y), MODERATE, MODERATE, ulps=(0, 0)),
    case("fmod", lambda x, y: x - y * int(x / y), MODERATE, MODERATE, ulps=(0, 0)),
    case("nextafter", lambda x, y: x, WIDE, WIDE, ulps=(0, 0), counts=(4, 20)),
    case("heaviside", lambda x, y: y, ZEROS, MODERATE, ulps=(0, 0), differentiated=[1]),
    Case("ldexp", lambda x: np.ldexp(x, 70), lambda x: mp.ldexp(x, 70), [WIDE], (0, 0)),
    Case("modf", lambda x: np.modf(x)[0], lambda x: x - int(x), [MODERATE], (0, 0)),
    Case("frexp", lambda x: np.frexp(x)[0], lambda x: mp.frexp(x)[0], [WIDE], (0, 0)),
    *(case(name, mp.radians, WIDE, ulps=(1, 0)) for name in ("deg2rad", "radians")),
    *(case(name, mp.degrees, WIDE, ulps=(1, 0)) for name in ("rad2deg", "degrees")),
    *(case(name, max, WIDE, WIDE, ulps=(0, 0), counts=(6, 50)) for name in ("maximum", "fmax")),
    *(case(name, min, WIDE, WIDE, ulps=(0, 0), counts=(6, 50)) for name in ("minimum", "fmin")),
]

_BASES = magnitudes(1e-3, 1e3) | beside(1, 1) | beside(1, -1) | at(1.0)
_POWERS = MODERATE | at(0.0, 1.0, 2.0, 0.5, -1.0)
_POWER_LIMITS = {
    (0.0, 3.0): (0, 0),
    (0.0, 2.0): (0, [[2, 0], [0, 0]]),
    (0.0, 0.5): ([inf, 0], [[-inf, None], [None, 0]]),
    (inf, -1.0): (0, 0),
    (0.5, inf): (0, 0),
    (2.0, -inf): (0, 0),
}
_SUM_LIMITS = {
    (inf, 1.0): ([1, 0], 0),
    (-inf, 1.0): ([0, 1], 0),
    (inf, -inf): ([1, 0], 0),
    (-inf, -inf): (0.5, None),  # no limit, but that of logaddexp(x, x)
}
_LOGS = MODERATE | uniform(-400, 400) | at(0, 40)
_LARGE = uniform(1e6, 1e6 + 9) | at(1e30)

EXPONENTIAL = [
    case("power", mp.power, _BASES, _POWERS, ulps=(3, 6), argument_ulps=1, limits=_POWER_LIMITS),
    # y - 1 is rounded by up to eps / 4, and y - 2 by eps / 2 more. log(x) magnifies that by 710.
    case("power of any base", mp.power, magnitudes(), uniform(0, 1), ulps=(180, 540)),
    case(
        "power of a negative base", mp.power, -_BASES, at(-3, 2, 3), ulps=(2, 2), differentiated=[0]
    ),
    case("power", mp.power, COMPLEX_MODERATE, COMPLEX_MODERATE, ulps=(4, 6), argument_ulps=2),
    case("float_power", mp.power, _BASES, _POWERS, ulps=(3, 6), argument_ulps=1),
    *(
        # Native code has a short cut for each of these exponents.
        Case(f"x ** {n}", lambda x, n=n: x**n, lambda x, n=n: x**n, [positive()], (4, 5))
        for n in (3, -2, 1.5, -0.5)
    ),
    case("sqrt", mp.sqrt, positive(), ulps=(2, 4), limits=FROM_ZERO),
    case("sqrt", mp.sqrt, COMPLEX, ulps=(3, 6)),
    case(
        "cbrt",
        lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        NONZERO,
        ulps=(6, 12),
        limits=FLAT_TAILS | FROM_ZERO,
    ),
    case("exp", mp.exp, EXPONENTS, ulps=(2, 2), limits={(inf,): (inf, inf), (-inf,): (0, 0)}),
    case("exp", mp.exp, COMPLEX_TAILS, ulps=(3, 3)),
    case("exp2", lambda x: 2**x, EXPONENTS, ulps=(2, 3), limits={(-inf,): (0, 0)}),
    case("exp2", lambda x: 2**x, COMPLEX_MODERATE, ulps=(4, 4)),
    case("expm1", mp.expm1, EXPONENTS, ulps=(2, 2), limits={(-inf,): (0, 0)}),
    case("expm1", mp.expm1, COMPLEX_TAILS, ulps=(3, 3)),
    case("log", mp.log, positive(1.0), ulps=(1, 2), limits=FROM_ZERO),
    case("log", mp.log, COMPLEX, ulps=(3, 4)),
    case("log2", log_to(2), positive(1.0), ulps=(2, 2), limits=FROM_ZERO),
    case("log2", log_to(2), COMPLEX, ulps=(3, 4)),
    case("log10", log_to(10), positive(1.0), ulps=(2, 2), limits=FROM_ZERO),
    case("log10", log_to(10), COMPLEX, ulps=(3, 4)),
    case(
        "log1p",
        mp.log1p,
        positive() | WITHIN_ONE,
        ulps=(1, 2),
        limits={(-1.0,): (inf, -inf), (inf,): (0, 0)},
    ),
    case("log1p", mp.log1p, COMPLEX, ulps=(3, 4)),
    # The difference of the operands is rounded, which is as if they had moved by an ulp.
    case(
        "logaddexp",
        log_of_sum(mp.e),
        _LOGS,
        _LOGS,
        ulps=(3, 4),
        argument_ulps=1,
        limits=_SUM_LIMITS,
    ),
    case(
        "logaddexp2", log_of_sum(2), _LOGS, _LOGS, ulps=(3, 4), argument_ulps=1, limits=_SUM_LIMITS
    ),
    case(
        "logaddexp of large operands",
        log_of_sum(mp.e),
        _LARGE,
        _LARGE,
        ulps=(3, 4),
        where=lambda x, y: abs(x - y) < 10,
    ),
]

_SIDE = either_sign(magnitudes(share=0.45)) | MODERATE
TRIGONOMETRY = [
    case("sin", mp.sin, ANGLES, ulps=(2, 2)),
    case("sin", mp.sin, COMPLEX_TAILS, ulps=(3, 3)),
    case("cos", mp.cos, ANGLES, ulps=(2, 2)),
    case("cos", mp.cos, COMPLEX_TAILS, ulps=(3, 3)),
    case("tan", mp.tan, ANGLES, ulps=(3, 4)),
    case("tan", mp.tan, COMPLEX_TAILS, ulps=(5, 6)),
    case("sinh", mp.sinh, EXPONENTS, ulps=(2, 2), limits={(-inf,): (inf, -inf)}),
    case("sinh", mp.sinh, COMPLEX_TAILS, ulps=(3, 3)),
    case("cosh", mp.cosh, EXPONENTS, ulps=(2, 2), limits={(-inf,): (-inf, inf)}),
    case("cosh", mp.cosh, COMPLEX_TAILS, ulps=(3, 3)),
    # Down to a slope of 1/16 it is 1 - tanh**2, which magnifies the error of tanh 32 times.
    case("tanh", mp.tanh, EXPONENTS, ulps=(32, 32), limits=FLAT_TAILS),
    case("tanh", mp.tanh, COMPLEX_TAILS, ulps=(5, 6)),
    case(
        "arcsin",
        mp.asin,
        WITHIN_ONE,
        ulps=(2, 5),
        limits={(1.0,): (inf, inf), (-1.0,): (inf, -inf)},
    ),
    case("arcsin", near_zero_too(mp.asin), COMPLEX, ulps=(4, 12)),
    case("arccos", mp.acos, WITHIN_ONE, ulps=(2, 5), limits={(1.0,): (-inf, -inf)}),
    case("arccos", mp.acos, COMPLEX, ulps=(4, 12)),
    case("arctan", mp.atan, REAL | at(1e12, 1e100), ulps=(2, 3), limits=FLAT_TAILS),
    case("arctan", near_zero_too(mp.atan), COMPLEX, ulps=(4, 8)),
    case("arcsinh", mp.asinh, REAL, ulps=(2, 4), limits=FLAT_TAILS),
    case("arcsinh", near_zero_too(mp.asinh), COMPLEX, ulps=(4, 12)),
    case(
        "arccosh",
        mp.acosh,
        magnitudes(low=1) | beside(1, 1),
        ulps=(2, 5),
        limits={(1.0,): (inf, -inf), (inf,): (0, 0)},
    ),
    case("arccosh", mp.acosh, COMPLEX, ulps=(4, 12)),
    case(
        "arctanh",
        mp.atanh,
        WITHIN_ONE,
        ulps=(2, 4),
        limits={(1.0,): (inf, inf), (-1.0,): (inf, -inf)},
    ),
    case("arctanh", near_zero_too(mp.atanh), COMPLEX, ulps=(4, 8)),
    case(
        "hypot",
        mp.hypot,
        REAL,
        NONZERO,
        ulps=(2, 5),
        limits={(inf, 1.0): ([1, 0], 0), (1.0, -inf): ([0, -1], 0)},
    ),
    case(
        "hypot that overflows",
        mp.hypot,
        at(1.5e308, 3e38),
        at(1.5e308, 3e38),
        ulps=(2,),
        counts=(0, 0),
    ),
    case("arctan2 of any size", mp.atan2, REAL, NONZERO, ulps=(3,)),
    case(
        "arctan2",
        mp.atan2,
        _SIDE | ZEROS,
        _SIDE | at(-1.0),
        ulps=(3, 5),
        argument_ulps=1,
        limits={(inf, 1.0): (0, 0), (1.0, -inf): (0, 0)},
    ),
    case(
        "sinc",
        mp.sincpi,
        MODERATE | ZEROS | either_sign(magnitudes(high=1e15)),
        ulps=(4, 4),
        argument_ulps=1,
    ),
    case("sinc at large integers", mp.sincpi, at(1e6, 1e15), ulps=(2,), counts=(0, 0)),
    case("sinc", mp.sincpi, COMPLEX_MODERATE, ulps=(4, 4), argument_ulps=1),
    case(
        "i0",
        lambda x: mp.besseli(0, x),
        MODERATE | ZEROS | either_sign(magnitudes(high=1) | uniform(0, 700)),
        ulps=(4, 4),
        argument_ulps=1,
        limits={(inf,): (inf, inf), (-inf,): (-inf, inf)},
    ),
]

MAGNITUDE_AND_DIRECTION = [
    *(
        case(name, abs, NONZERO, ulps=(0, 0), limits={(-inf,): (-1, 0)})
        for name in ("absolute", "fabs")
    ),
    case("absolute", abs, COMPLEX, ulps=(2, 4)),
    case("sign", mp.sign, COMPLEX, ulps=(3, 8)),
    case("copysign", lambda x, y: abs(x) * mp.sign(y), NONZERO, REAL, ulps=(0, 0), counts=(4, 20)),
    case("conjugate", mp.conj, COMPLEX_MODERATE, ulps=(0, 0)),
    case("real", mp.re, COMPLEX_MODERATE, ulps=(0, 0)),
    case("imag", mp.im, COMPLEX_MODERATE, ulps=(0, 0)),
    case("angle", mp.arg, COMPLEX, ulps=(3, 8)),
    Case("abs(x) ** 2", lambda x: abs(x) ** 2, lambda x: x * x, [REAL], (0, 0)),
    Case(
        "abs(z) ** 2",
        lambda z: abs(z) ** 2,
        lambda z: abs(z) ** 2,
        [COMPLEX_MODERATE | at(0j)],
        (2, 0),
    ),
    # The Hessian is the identity minus a projection, over a norm of 0.5 or more. So its small
    # entries have the absolute errors of terms as large as 2.
    Case(
        "linalg.norm",
        lambda x, y: np.linalg.norm(np.stack([x, y]), axis=0),
        mp.hypot,
        [either_sign(uniform(0.5, 4)), MODERATE | ZEROS],
        (2, 4),
        absolute=4,
    ),
]

# Outside the real domain these add +0j. On the right, that is the other side from mpmath's.
_BEYOND_ONE = either_sign(magnitudes(1.001, 1e30))
EMATH = [
    case("emath.sqrt", mp.sqrt, -positive(), ulps=(3, 6)),
    case("emath.log", mp.log, -magnitudes(share=0.45), ulps=(3, 4)),
    case("emath.arcsin", lambda x: mp.asin(mp.mpc(x, 1e-90)), _BEYOND_ONE, ulps=(4, 12)),
    case("emath.arccos", lambda x: mp.acos(mp.mpc(x, 1e-90)), _BEYOND_ONE, ulps=(4, 12)),
    case("emath.arctanh", mp.atanh, _BEYOND_ONE, ulps=(4, 8)),
]

CASES = ARITHMETIC + EXPONENTIAL + TRIGONOMETRY + MAGNITUDE_AND_DIRECTION + EMATH


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives_are_within_their_bound(case):
    check(case)


def test_every_differentiable_ufunc_has_a_case():
    differentiable = {ufunc.__name__ for ufunc, op in UFUNC_OPS.items() if op.jvp}
    numpys = differentiable & vars(np).keys()  # SciPy's have a table of their own
    assert "tanh" in numpys
    assert numpys - {case.name.split()[0] for case in CASES} == set()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("function", [np.sqrt, np.log, np.log2, np.log10])
def test_a_slope_at_minus_zero_is_that_from_inside_the_domain(function, compiled):
    slope = ft.grad(function)
    with np.errstate(divide="ignore"):
        assert (ft.jit(slope) if compiled else slope)(-0.0) == inf


@pytest.mark.parametrize("zero", [0.0, np.float64(0), np.zeros(())], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize(
    "f", [lambda x: abs(x) ** 2, lambda x: abs(x) ** 2.0, lambda x: np.power(abs(x), 2)]
)
def test_a_squared_magnitude_keeps_its_curvature_for_every_kind_of_number(f, zero):
    assert ft.hessian(f)(zero) == ft.jit(ft.hessian(f))(zero) == 2
