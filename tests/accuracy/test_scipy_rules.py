"""The first and second derivatives of ``scipy.special`` against mpmath, each within a stated bound.

``ulps`` bounds the relative error. ``argument_ulps`` is given where a derivative has zeros or is
steep, so that rounding its argument already moves it by more. Where a bound is in the hundreds,
a comment names the SciPy function whose own error the rule inherits.
"""

import math
from math import inf

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sc
from accuracy.sweep import Case, at, beside, check, either_sign, magnitudes, plane, uniform

from functrans._core.dispatch import OPS
from functrans.scipy import special

FEW, FEWER, FEWEST = (12, 120), (6, 40), (3, 16)  # counts of points, for ever slower references
DOUBLE = (np.float64,)

WIDE = magnitudes(1e-30, 1e30) | magnitudes(1e-3, 1e3)
REAL = either_sign(WIDE)
EVERY = magnitudes() | magnitudes(1e-3, 1e3)
UNIT = magnitudes(1e-30, 1) | uniform(0, 1) | beside(1, -1)
PLANE = plane(uniform(-9, 9), uniform(-9, 9))
FAR_PLANE = plane(either_sign(magnitudes(1e-3, 1e6)), either_sign(magnitudes(1e-3, 1e6)))
CUT = plane(-magnitudes(0.01, 100) | at(-2.5), at(0.0, -0.0))
FLAT = (0, 0)
FLAT_ENDS = {(inf,): FLAT, (-inf,): FLAT, (1e38,): FLAT, (-1e38,): FLAT}


def case(name, reference, domains, ulps, **rest):
    """The case of the function that the name starts with."""
    function = rest.pop("function", None) or getattr(special, name.split()[0])
    return Case(name, function, reference, domains, ulps, **{"counts": FEW, **rest})


def erf(z):
    """As a series, which mpmath sums much faster than it finds its own complex erf."""
    return 2 * z / mp.sqrt(mp.pi) * mp.hyp1f1(0.5, 1.5, -z * z)


def complement(function):
    """One minus a function, with enough bits for a result as small as any float."""

    def reference(*point):
        with mp.extraprec(1100):
            return 1 - function(*point)

    return reference


def erfcx(x):
    with mp.extraprec(max(0, 2 * mp.mag(x))):
        return mp.exp(x * x) * mp.erfc(x)


def dawsn(x):
    with mp.extraprec(max(0, 2 * mp.mag(x))):
        return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x.real > 0 else mp.log(ndtr(x))


def root(function, slope, target, start):
    """Newton's method, from SciPy's answer."""
    x = mp.mpf(start)
    for _ in range(2 + (mp.mp.prec // 40).bit_length()):
        x -= (function(x) - target) / slope(x)
    return x


def erfcinv(y):
    return root(mp.erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi), y, sc.erfcinv(float(y)))


def in_range(z):
    """Whether ``exp(z**2)`` and its reciprocal are in range in single precision."""
    return abs((z * z).real) < 60


BELL = uniform(-28, 28) | either_sign(magnitudes(1e-30, 10))
TAILS = either_sign(magnitudes(1, 1e150) | uniform(0, 12))
ERROR_FUNCTIONS = [
    case("erf", mp.erf, [BELL | at(0.0)], (2, 3), argument_ulps=1, limits=FLAT_ENDS),
    case("erfc", mp.erfc, [BELL], (2, 3), argument_ulps=1, limits=FLAT_ENDS),
    case("erfi", mp.erfi, [BELL], (2, 3), argument_ulps=1, limits={(inf,): (inf, inf)}),
    case("ndtr", ndtr, [BELL | uniform(-39, 39)], (2, 3), argument_ulps=1, limits=FLAT_ENDS),
    # The recurrence magnifies the error of SciPy's value until the continued fraction takes over.
    case(
        "erfcx",
        erfcx,
        [uniform(-26, 12) | magnitudes(1e-30, 1e150) | at(2.99, 3.01)],
        (64, 512),
        argument_ulps=1,
        limits={(inf,): FLAT, (-inf,): (-inf, inf)},
    ),
    case(
        "dawsn",
        dawsn,
        [TAILS | at(6.49, 6.51, 1e9)],
        (256, 8192),
        argument_ulps=2,
        limits={(inf,): FLAT, (-inf,): FLAT, (0.0,): (1, 0)},
    ),
    case(
        "log_ndtr",
        log_ndtr,
        [BELL | -magnitudes(1, 1e150) | at(-4.2, -4.3, 37.0)],
        (8, 128),
        argument_ulps=2,
        limits={(inf,): FLAT, (-inf,): (inf, -1), (-1e38,): (None, -1)},
    ),
    case(
        "erfinv",
        lambda y: mp.sign(y) * erfcinv(1 - abs(y)) if abs(y) > 0.5 else mp.erfinv(y),
        [either_sign(UNIT)],
        (64, 128),
        limits={(1.0,): (inf, inf), (-1.0,): (inf, -inf), (0.0,): (math.sqrt(math.pi) / 2, 0)},
        counts=FEWER,
    ),
    # An error of one ulp in the value x is 2 x**2 ulps in the slope.
    case("erfcinv", erfcinv, [UNIT | beside(2, -1)], (256, 512), counts=FEWER),
    case(
        "ndtri",
        lambda p: -mp.sqrt(2) * erfcinv(2 * p),
        [UNIT],
        (256, 512),
        limits={(0.0,): (inf, -inf), (1.0,): (inf, inf)},
        counts=FEWER,
    ),
    *(
        case(
            f"{name} complex",
            reference,
            [PLANE],
            (4, 8),
            argument_ulps=2,
            where=in_range,
            counts=FEWEST,
        )
        for name, reference in {
            "erf": erf,
            "erfc": lambda z: 1 - erf(z),
            "erfi": lambda z: erf(1j * z) / 1j,
            "ndtr": lambda z: (1 + erf(z / mp.sqrt(2))) / 2,
        }.items()
    ),
    # SciPy's Faddeeva function is good to about 1e-14, and the recurrence magnifies that.
    *(
        case(
            f"{name} complex",
            reference,
            [PLANE | FAR_PLANE],
            (1e4, 5e5),
            argument_ulps=4,
            dtypes=DOUBLE,
        )
        for name, reference in {
            "erfcx": erfcx,
            "wofz": lambda z: erfcx(-1j * z),
            "dawsn": dawsn,
            "log_ndtr": log_ndtr,
        }.items()
    ),
]

NEGATIVE = -magnitudes(1e-10, 30) | beside(-3, 1) | beside(-3, -1)
SIZES = magnitudes(1e-10, 1e15) | magnitudes(0.01, 100)
MODEST = magnitudes(1e-10, 30) | uniform(0, 30)


def log_gamma(x):
    return mp.re(mp.loggamma(x))


def betaln(a, b):
    with mp.extraprec(64):  # the terms are far larger than their sum
        return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def is_not_whole(*point):
    return all(x > 0 or x != round(x) for x in point)


def factorial(x):
    return mp.gamma(x + 1)


GAMMA_FUNCTIONS = [
    case(
        "gamma",
        mp.gamma,
        [MODEST | uniform(30, 170) | NEGATIVE],
        (8, 8),
        argument_ulps=2,
        where=is_not_whole,
        limits={(inf,): (inf, None), (-0.0,): (-inf, -inf)},
    ),
    case(
        "rgamma",
        mp.rgamma,
        [MODEST | uniform(30, 170) | NEGATIVE | at(-3.0, -20.0)],
        (8, 16),
        argument_ulps=2,
        limits={(inf,): FLAT, (1e30,): FLAT},
    ),
    case(
        "gammaln",
        log_gamma,
        [WIDE | NEGATIVE | at(-1e9 - 0.25)],
        (4, 4),
        argument_ulps=2,
        where=is_not_whole,
        limits={(inf,): (inf, 0), (0.0,): (-inf, inf)},
    ),
    case("loggamma", mp.loggamma, [WIDE], (4, 4), argument_ulps=2),
    case("loggamma complex", mp.loggamma, [PLANE | FAR_PLANE | CUT], (16,), argument_ulps=2),
    case("gamma complex", mp.gamma, [PLANE], (64,), argument_ulps=2),
    case("rgamma complex", mp.rgamma, [PLANE], (64,), argument_ulps=2),
    case(
        "psi",
        mp.digamma,
        [WIDE | NEGATIVE | at(-1e9 - 0.25)],
        (4, 8),
        argument_ulps=1,
        where=is_not_whole,
        limits={(inf,): FLAT, (-0.0,): (inf, inf)},
        counts=FEWER,
    ),
    case(
        "zeta",
        mp.zeta,
        [at(2.0, 3.5) | uniform(1.1, 9), SIZES],
        (64, 64),
        differentiated=[1],
        counts=FEWEST,
    ),
    case(
        "polygamma",
        lambda x: mp.psi(2, x),
        [SIZES],
        (8, 8),
        function=lambda x: special.polygamma(2, x),
        dtypes=DOUBLE,
        counts=FEWEST,
    ),
    case(
        "betaln",
        betaln,
        [SIZES | at(1e12), SIZES | at(0.5)],
        (32, 32),
        limits={(inf, 2.0): ((0, -inf), ((0, 0), (0, math.pi**2 / 6 - 1)))},
    ),
    case(
        "betaln negative",
        betaln,
        [uniform(-50, 0), either_sign(magnitudes(1e-10, 10))],
        (32, 32),
        argument_ulps=2,
        counts=FEWER,
    ),
    # These three multiply by SciPy's value.
    case("beta", mp.beta, [MODEST | at(1e12), MODEST], (512,), dtypes=DOUBLE),
    # The mixed derivative is a difference of terms of size 1 / (x y min(x, y)).
    case("beta curvature", mp.beta, [uniform(0.1, 30)] * 2, (256, 256), dtypes=DOUBLE),
    case(
        "poch",
        mp.rf,
        [MODEST | at(1e12, 0.0), magnitudes(1e-10, 20) | uniform(0, 20)],
        (256, 256),
        argument_ulps=4,
        dtypes=DOUBLE,
    ),
    case(
        "binom",
        mp.binomial,
        [uniform(0, 50) | at(1e12), uniform(0, 10) | magnitudes(1e-10, 1)],
        (256, 256),
        argument_ulps=4,
        dtypes=DOUBLE,
    ),
    case("factorial", factorial, [uniform(0, 160)], (8, 8), argument_ulps=2, dtypes=DOUBLE),
]

LOGITS = uniform(-750, 750) | uniform(-40, 40) | either_sign(magnitudes(1e-30, 1))
HALF = magnitudes(share=0.45) | magnitudes(1e-3, 1e3)


def boxcox(logarithm, power):
    return mp.expm1(power * logarithm) / power


def is_moderate(logarithm, power):
    return abs(logarithm * power) < 60


def huber(delta, r):
    return r * r / 2 if abs(r) <= delta else delta * (abs(r) - delta / 2)


POWERS = either_sign(magnitudes(1e-20, 10)) | at(0.0)
ELEMENTARY = [
    # The second derivative is a difference that vanishes at 0, or for logit at 1/2.
    case("expit", mp.sigmoid, [LOGITS], (3,), limits=FLAT_ENDS),
    case("expit tails", mp.sigmoid, [either_sign(uniform(1, 750))], (3, 6), limits=FLAT_ENDS),
    case("expit centre", mp.sigmoid, [uniform(-1, 1) | at(1e-20)], (3, 3), absolute=0.25),
    case(
        "log_expit",
        lambda x: -mp.log1p(mp.exp(-x)),
        [LOGITS],
        (2, 3),
        limits={(inf,): FLAT, (-inf,): (1, 0)},
    ),
    case(
        "logit",
        lambda p: mp.log(p / (1 - p)),
        [UNIT],
        (2, 4),
        argument_ulps=1,
        limits={(-0.0,): (inf, -inf), (1.0,): (inf, inf)},
    ),
    case(
        "xlogy",
        lambda x, y: x * mp.log(y),
        [either_sign(EVERY) | at(1e-310), EVERY | at(1e-310)],
        (2, 2),
        limits={(0.0, 0.0): ((-inf, 0), None)},
    ),
    case("xlogy complex", lambda x, y: x * mp.log(y), [PLANE, PLANE | CUT], (4, 4), counts=FEWER),
    case("xlog1py", lambda x, y: x * mp.log1p(y), [REAL, WIDE | -UNIT], (2, 3)),
    case(
        "entr",
        lambda x: -x * mp.log(x),
        [EVERY],
        (2, 2),
        argument_ulps=1,
        limits={(0.0,): (inf, -inf), (inf,): (-inf, 0)},
    ),
    case("rel_entr", lambda x, y: x * mp.log(x / y), [HALF, HALF], (4, 4), argument_ulps=2),
    case(
        "kl_div",
        lambda x, y: x * mp.log(x / y) - x + y,
        [HALF | at(1e30), HALF | at(1.001e30, 3e30)],
        (4, 4),
        argument_ulps=1,
    ),
    case(
        "exprel",
        lambda x: mp.expm1(x) / x,
        [LOGITS | -magnitudes(1, 1e150) | uniform(-4, 4) | at(712.0)],
        (8, 8),
        limits={(-inf,): FLAT, (inf,): (inf, inf), (0.0,): (1 / 2, 1 / 3)},
    ),
    case("expm1", mp.expm1, [LOGITS], (2, 2), limits={(-inf,): FLAT}),
    case("expm1 complex", mp.expm1, [PLANE], (4, 4)),
    case("log1p", mp.log1p, [WIDE | -UNIT], (2, 3), limits={(inf,): FLAT, (-1.0,): (inf, -inf)}),
    case("log1p complex", mp.log1p, [PLANE | CUT], (4, 6)),
    case(
        "cbrt",
        lambda x: mp.sign(x) * mp.cbrt(abs(x)),
        [either_sign(HALF)],
        (4, 8),
        limits={(inf,): FLAT, (0.0,): (inf, None)},
    ),
    case(
        "exp1",
        mp.e1,
        [magnitudes(1e-15, 750)],
        (4, 6),
        limits={(inf,): FLAT, (0.0,): (-inf, None)},
        counts=FEWER,
    ),
    case(
        "expi",
        mp.ei,
        [either_sign(magnitudes(1e-15, 80))],
        (4, 6),
        argument_ulps=2,
        limits={(-inf,): FLAT, (inf,): (inf, inf)},
        counts=FEWER,
    ),
    case("expi large", mp.ei, [uniform(80, 716) | at(712.0)], (4, 6), dtypes=DOUBLE, counts=FEWEST),
    case("exp1 complex", mp.e1, [PLANE | CUT], (6, 8), argument_ulps=2, counts=FEWER),
    case("expi complex", mp.ei, [PLANE | CUT], (6, 8), argument_ulps=2, counts=FEWER),
    # The power is exp(y log(x)), which magnifies the rounding of the logarithm and of y - 1.
    case(
        "boxcox",
        lambda x, y: boxcox(mp.log(x), y),
        [magnitudes(1e-10, 1e10) | beside(1, 1), POWERS],
        (64, 64),
        argument_ulps=2,
        where=lambda x, y: is_moderate(math.log(x), y),
        limits={
            (0.0, 2.0): ((0, 1 / 4), ((1, None), (None, -1 / 4))),
            (inf, -2.0): ((0, 1 / 4), None),
        },
    ),
    case(
        "boxcox1p",
        lambda x, y: boxcox(mp.log1p(x), y),
        [magnitudes(1e-15, 1e10) | -UNIT | at(1e-12), POWERS | at(1e12)],
        (64, 64),
        argument_ulps=2,
        where=lambda x, y: is_moderate(math.log1p(x), y),
    ),
    case("huber", huber, [WIDE, REAL], (1, 1), limits={(2.0, inf): ((inf, 2), None)}),
    case(
        "pseudo_huber",
        lambda delta, r: delta * r * r / (mp.hypot(delta, r) + delta),
        [HALF | at(1.0), either_sign(HALF) | at(1e9, 1e-9)],
        (6, 8),
        limits={
            (2.0, inf): ((inf, 2), ((-2, 1), (1, 0))),
            (inf, 2.0): ((0, 2), ((0, 0), (0, 1))),
            (0.0, 2.0): ((2, 0), ((-2, 1), (1, 0))),
        },
    ),
    *(
        case(
            name,
            reference,
            [-magnitudes(1e-20, 1e100) | UNIT | uniform(-2, 1)],
            (8, 64),
            limits={(1.0,): (pole, pole), (-inf,): FLAT},
        )
        for name, reference, pole in [("ellipk", mp.ellipk, inf), ("ellipe", mp.ellipe, -inf)]
    ),
]


def off_whole(bessel):
    """mpmath is slow to take the limit at a whole order, and an offset is as good."""
    return lambda v, x: bessel(v + mp.ldexp(1, -80), x)


J, Y, I, K = mp.besselj, off_whole(mp.bessely), mp.besseli, off_whole(mp.besselk)  # noqa: E741


def ive(v, x):
    return I(v, x) * mp.exp(-abs(x))


def kve(v, x):
    return K(v, x) * mp.exp(x)


def fixed(name, bessel, domain, ulps, **rest):
    rest = {"argument_ulps": 2, "counts": FEWER, **rest}
    return case(name, lambda x: bessel(int(name[1]), x), [domain], ulps, **rest)


def of_any_order(name, bessel, orders, domain, ulps, **rest):
    rest = {"argument_ulps": 2, "counts": FEWER, "differentiated": [1], **rest}
    return case(name, bessel, [orders, domain], ulps, **rest)


NEAR = magnitudes(1e-10, 1) | uniform(0, 30)
WAVES, GROWTH, SCALED = (
    NEAR | magnitudes(1, 1e8),
    NEAR | uniform(30, 700),
    NEAR | magnitudes(1, 1e30),
)
ORDERS = uniform(-8, 8) | magnitudes(1e-12, 1)
WHOLE = at(0.0, 3.0)
SMALL_PLANE = plane(uniform(-5, 5), uniform(-5, 5))
BESSEL = [
    # The functions of any order, on which the rules rest, are good to about 1e-13 in SciPy.
    fixed("j0", J, either_sign(WAVES), (8, 64), limits={(0.0,): (0, -1 / 2)}),
    fixed("j1", J, either_sign(WAVES), (64, 64), limits={(0.0,): (1 / 2, 0)}),
    fixed("y0", Y, WAVES, (8, 64), limits={(0.0,): (inf, -inf)}),
    fixed("y1", Y, WAVES, (64, 64), limits={(0.0,): (inf, -inf)}),
    fixed("i0", I, either_sign(GROWTH), (8, 64), limits={(0.0,): (0, 1 / 2)}),
    fixed("i1", I, either_sign(GROWTH), (64, 64), limits={(0.0,): (1 / 2, 0)}),
    fixed("k0", K, GROWTH, (8, 64), limits={(0.0,): (-inf, inf), (inf,): FLAT, (1e30,): FLAT}),
    fixed("k1", K, GROWTH, (64, 64), limits={(0.0,): (-inf, inf), (inf,): FLAT, (1e30,): FLAT}),
    # Just below 25, where Debye's expansion takes over, each order of derivative costs 50 times.
    *(
        fixed(name, bessel, domain | at(24.9, 25.1), (256, 8192), limits={(inf,): FLAT})
        for name, bessel, domain in [
            ("i0e", ive, either_sign(SCALED)),
            ("i1e", ive, either_sign(SCALED)),
            ("k0e", kve, SCALED),
            ("k1e", kve, SCALED),
        ]
    ),
    # The error of SciPy's jv and yv is a share of the wave's height, even beside a zero.
    of_any_order("jv", J, ORDERS, WAVES, (512, 512), argument_ulps=16),
    of_any_order(
        "yv", Y, ORDERS, WAVES, (512, 512), argument_ulps=16, limits={(1.5, 0.0): (inf, -inf)}
    ),
    of_any_order("iv", I, ORDERS, GROWTH, (512, 512), limits={(1.0, 0.0): (1 / 2, 0)}),
    of_any_order("kv", K, ORDERS, GROWTH, (512, 512), limits={(1.5, inf): FLAT}),
    of_any_order("ive", ive, ORDERS, SCALED, (2048, 65536)),
    of_any_order("kve", kve, ORDERS, SCALED, (2048, 65536), limits={(1.5, 0.0): (-inf, inf)}),
    *(
        of_any_order(f"{name} large", bessel, uniform(8, 40), magnitudes(8, 1e6), (2048, 65536))
        for name, bessel in [("ive", ive), ("kve", kve)]
    ),
    of_any_order("yn", Y, WHOLE, WAVES, (512, 512), dtypes=DOUBLE),
    of_any_order("kn", K, WHOLE, GROWTH, (512, 512), dtypes=DOUBLE),
    *(
        of_any_order(f"{name} complex", bessel, ORDERS, domain, ulps, counts=FEWEST, dtypes=DOUBLE)
        for name, bessel, domain, ulps in [
            ("jv", J, SMALL_PLANE, (512, 512)),
            ("yv", Y, SMALL_PLANE, (512, 512)),
            ("iv", I, SMALL_PLANE, (512, 512)),
            ("kv", K, SMALL_PLANE, (512, 512)),
            ("kve", kve, SMALL_PLANE | FAR_PLANE, (2048, 65536)),
        ]
    ),
]


def gammainc(a, x):
    """As a series, which is much faster than mpmath's own."""
    power = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
    return power * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def gamma_density(a, x):
    return mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def beta_density(a, b, x):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)


def beta_series(a, b, x, rest):
    series = mp.mp.hypsum(2, 1, ("R",) * 3, [a + b, mp.mpf(1), a + 1], x, maxterms=10**6)
    return x**a * rest**b / (a * mp.beta(a, b)) * series


def betainc(a, b, x):
    is_low = x < (a + 1) / (a + b + 2)
    return beta_series(a, b, x, 1 - x) if is_low else 1 - beta_series(b, a, 1 - x, x)


def stdtr(df, t):
    is_central = t * t < df
    with mp.extraprec(int(t * t) + 20 if is_central else 0):
        a, b, x, rest = df / 2, mp.mpf(0.5), df / (df + t * t), t * t / (df + t * t)
        tails = 1 - beta_series(b, a, rest, x) if is_central else beta_series(a, b, x, rest)
        return tails / 2 if t < 0 else 1 - tails / 2


def student_density(df, t):
    return (1 + t * t / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def inverse(function, density, guess):
    def reference(*point):
        *shapes, p = point
        start = guess(*map(float, point))
        return root(lambda x: function(*shapes, x), lambda x: density(*shapes, x), p, start)

    return reference


def betaincinv(a, b, p):
    solve = inverse(betainc, beta_density, sc.betaincinv)
    return solve(a, b, p) if sc.betaincinv(*map(float, (a, b, p))) < 0.5 else 1 - solve(b, a, 1 - p)


def integral(name, reference, domains, ulps=(1e3, 1e4), **rest):
    rest = {"argument_ulps": 16, "counts": FEWER, "dtypes": DOUBLE, **rest}
    return case(name, reference, domains, ulps, **rest)


SHAPES = magnitudes(1e-9, 1) | magnitudes(0.1, 300)
TAME = magnitudes(0.2, 100)
CHANCES = magnitudes(1e-10, 1) | uniform(0, 1) | beside(1, -1)
POINTS = magnitudes(1e-30, 1) | magnitudes(0.1, 600)
INTEGRALS = [
    integral(
        "gammainc",
        gammainc,
        [SHAPES | at(2.0), POINTS],
        limits={
            (2.0, inf): FLAT,
            (0.5, inf): FLAT,
            (inf, 2.0): FLAT,
            (0.0, 0.5): ((-sc.exp1(0.5), 0), ((None, None), (None, 0))),
            (0.0, 2.0): ((-sc.exp1(2.0), 0), ((None, None), (None, 0))),
            (2.0, 0.0): (0, ((0, 0), (0, 1))),
            (1.0, 0.0): ((0, 1), ((0, None), (None, -1))),
            (0.5, 0.0): ((0, inf), ((0, None), (None, -inf))),
        },
    ),
    integral("gammainc large", gammainc, [at(1e6), uniform(0.99e6, 1.01e6)], counts=(0, 3)),
    integral("gammainc single", gammainc, [at(1e4), at(1.01e4)], (1, 1), dtypes=[np.float32]),
    integral("gammaincc", complement(gammainc), [SHAPES, POINTS], counts=FEWEST),
    integral(
        "gammaincinv",
        inverse(gammainc, gamma_density, sc.gammaincinv),
        [TAME, CHANCES],
        limits={(2.0, 0.0): ((0, inf), None)},
        counts=FEWEST,
    ),
    integral(
        "gammainccinv",
        inverse(lambda *at: 1 - gammainc(*at), lambda *at: -gamma_density(*at), sc.gammainccinv),
        [TAME, CHANCES],
        counts=FEWEST,
    ),
    integral(
        "betainc",
        betainc,
        [SHAPES, SHAPES, UNIT],
        limits={
            (2.0, 3.0, 0.0): (0, ((0, 0, 0), (0, 0, 0), (0, 0, 12))),
            (0.0, 2.0, 0.5): ((None, 0, 0), None),
            (2.0, 0.0, 0.5): ((0, None, 0), None),
            (3.0, 2.0, 1.0): (0, ((0, 0, 0), (0, 0, 0), (0, 0, -12))),
        },
    ),
    integral(
        "betaincc", lambda a, b, x: betainc(b, a, 1 - x), [SHAPES, SHAPES, UNIT], counts=FEWEST
    ),
    integral("betaincinv", betaincinv, [TAME, TAME | at(0.05), CHANCES], counts=(1, 8)),
    integral(
        "stdtr",
        stdtr,
        [SHAPES | magnitudes(1, 1e15) | at(1e9), either_sign(magnitudes(1e-10, 30)) | at(-1.5)],
        limits={(3.0, inf): FLAT, (3.0, -inf): FLAT},
    ),
    integral("stdtr tails", stdtr, [magnitudes(1e-3, 5), -magnitudes(1, 1e200)], counts=FEWEST),
    integral(
        "stdtrit",
        inverse(stdtr, student_density, sc.stdtrit),
        [magnitudes(0.5, 1e6), CHANCES],
        counts=FEWEST,
    ),
]


def member(name, reference, *domains, **rest):
    """Of a family whose rule is another member, which SciPy has to about 1e-12."""
    rest = {"differentiated": [len(domains) - 1], "counts": FEWEST, **rest}
    return integral(name, reference, domains, (1e4, 1e4), function=getattr(sc, name), **rest)


def owens_t(h, a):
    return mp.quad(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), [0, a]) / (2 * mp.pi)


PARAMETER, DEGREE, INSIDE = uniform(0.3, 3), at(1.0, 2.0, 5.0), uniform(-0.9, 0.9)
FAMILIES = [
    member("hyp0f1", mp.hyp0f1, PARAMETER, uniform(-9, 9)),
    member("hyp1f1", mp.hyp1f1, PARAMETER, PARAMETER, uniform(-9, 9)),
    member("hyp2f1", mp.hyp2f1, PARAMETER, PARAMETER, PARAMETER, uniform(-3, 0.9)),
    member("hyperu", mp.hyperu, PARAMETER, PARAMETER, uniform(0.1, 2)),
    member("eval_jacobi", mp.jacobi, DEGREE, PARAMETER, PARAMETER, INSIDE),
    member("eval_gegenbauer", mp.gegenbauer, DEGREE, PARAMETER, INSIDE),
    member("eval_genlaguerre", mp.laguerre, DEGREE, PARAMETER, uniform(0, 9)),
    member("eval_laguerre", lambda n, x: mp.laguerre(n, 0, x), DEGREE, uniform(0, 9)),
    member("eval_legendre", mp.legendre, DEGREE, INSIDE),
    member("eval_chebyt", mp.chebyt, DEGREE, INSIDE),
    member("eval_chebyu", mp.chebyu, DEGREE, INSIDE),
    member("lpmv", lambda m, v, x: mp.legenp(v, m, x), at(0.0, 1.0), at(2.0, 5.0), INSIDE),
    member("elliprd", mp.elliprd, *[PARAMETER] * 3, differentiated=[0, 1, 2]),
    member("elliprf", mp.elliprf, *[PARAMETER] * 3, differentiated=[0, 1, 2]),
    member("ellipkm1", lambda p: mp.ellipk(1 - p), magnitudes(1e-6, 9)),
    member("ellipkinc", mp.ellipf, uniform(-7, 7), INSIDE, differentiated=[0, 1]),
    member("ellipeinc", mp.ellipe, uniform(-7, 7), INSIDE, differentiated=[0, 1]),
    member("owens_t", owens_t, uniform(-3, 3), uniform(-3, 3), differentiated=[0, 1]),
    *(  # SciPy takes only integers for their degrees
        integral(name, reference, [uniform(-4, 4)], function=function, counts=FEWEST)
        for name, function, reference in [
            ("eval_hermite", lambda x: sc.eval_hermite(5, x), lambda x: mp.hermite(5, x)),
            (
                "eval_hermitenorm",
                lambda x: sc.eval_hermitenorm(5, x),
                lambda x: mp.hermite(5, x / mp.sqrt(2)) / mp.sqrt(32),
            ),
        ]
    ),
]

CASES = [*ERROR_FUNCTIONS, *GAMMA_FUNCTIONS, *ELEMENTARY, *BESSEL, *INTEGRALS, *FAMILIES]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives_are_within_their_bounds(case):
    check(case)


def test_every_differentiable_op_has_a_case():
    covered = {case.name.split()[0] for case in CASES}
    # The other ops are reached by differentiating, and the Riemann zeta function refuses that.
    kernels = {name: op.kernel for name, op in OPS.items() if op.jvp}
    ufuncs = {name for name, x in kernels.items() if type(x) is np.ufunc and not hasattr(np, name)}
    assert len(ufuncs) > 60
    assert {name.removeprefix("scipy_") for name in ufuncs} - covered == {"riemann_zeta"}
