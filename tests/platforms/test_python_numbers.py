"""``sum`` and ``math`` under ``plain_numpy`` give the bits that this version of Python does."""

import fractions
import itertools
import math
import random
import sys

import numpy as np
import pytest

import functrans as ft
from functrans._routing import numbers, rounding

SPECIAL = [0.0, -0.0, 1.0, -0.1, 5e-324, 1e-310, sys.float_info.min, sys.float_info.max]
SPECIAL += [-1e308, math.inf, -math.inf, math.nan]


def routed(f, **options):
    return ft.jit(ft.plain_numpy(f), **options)


def outcome(f, *args):
    """Its text tells types, last bits and the signs of zeros apart."""
    try:
        return repr(np.asarray(f(*args)).item())
    except (ValueError, OverflowError) as error:
        return type(error)


def scattered(rng):
    return rng.uniform(-1, 1) * 10 ** rng.choice([0, 0, 1, 16])


SUMS = [
    lambda a, b, n: sum([1e16, a, -1e16]),
    lambda a, b, n: sum([1e16, 1.0, 0.3, a, -1e16, b]),
    lambda a, b, n: sum(a / 10 for _ in range(10)),
    lambda a, b, n: sum([b, 0.1, -a], a),
    lambda a, b, n: sum([n, 2, a, n, 0.1, True, b, -a]),
    lambda a, b, n: sum([a, 0.1, b, np.float64(0.7), -a, 0.1, -b]),
    lambda a, b, n: sum([a, 0.1, b * 1j, 0.3j, b, n, -a - b * 1j, 0.1]),
    lambda a, b, n: sum([a, 0.1, b, np.ones(2), -a]).tolist(),
    lambda a, b, n: sum([a, 0.1, b, -a], True),
    lambda a, b, n: sum([a, b], -0.0),
    lambda a, b, n: sum([n, n > 0]),
]


@pytest.mark.parametrize("f", SUMS)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_sum_gives_what_pythons_does(f, backend):
    rng, compiled = random.Random(0), routed(f, backend=backend)
    cases = [(1.0, 1e16), (-0.0, -0.0), (math.inf, 1.0), (1e308, 1e308)]
    for a, b in cases + [(scattered(rng), scattered(rng)) for _ in range(100)]:
        with np.errstate(all="ignore"):
            np.testing.assert_equal(compiled(a, b, 3), f(a, b, 3))


def test_a_compensated_sum_keeps_small_terms_and_has_the_plain_derivative(monkeypatch):
    monkeypatch.setattr(rounding, "_COMPENSATED", {float: (float,)})  # as since Python 3.12
    f = ft.plain_numpy(lambda a: sum([1e16, float(a * a), -1e16]))
    assert ft.jit(f)(1.0) == 1
    assert ft.vmap(ft.grad(f))(np.array([1.0, 0.25])).tolist() == [2, 0.5]
    assert routed(lambda a: sum([a] * 10))(0.1) == 1


def exact_fma(x, y, z):
    try:
        return float(math.prod(map(fractions.Fraction, (x, y))) + fractions.Fraction(z))
    except OverflowError:
        return OverflowError


def test_fma_rounds_once():
    rng, fma = random.Random(0), ft.jit(numbers._ADDITIONS["fma"])
    tiny = 2.0**-537
    cases = [
        (1 + 2.0**-52, 2.0**-53 * (1 - 2.0**-53), 1.0),
        (1e308, 2.0, -1e308),
        (1e308, 2.0, 1.0),
    ]
    cases += [(tiny * (1 + 2.0**-52), tiny * (1 - 2.0**-53) / 2, n * 5e-324) for n in range(4)]
    cases += [(1 + 2.0**-27, 1 + 2.0**-26, sign * 1e-300) for sign in (1, -1)]  # ties but for z
    for _ in range(1000):
        x, y = (math.ldexp(rng.uniform(-1, 1), rng.choice([0, 30, -520, 500])) for _ in "xy")
        cases += [(x, y, -x * y), (x, y, x * y * scattered(rng) / 1e16), (x, y, scattered(rng))]
    for case in (case for case in cases if math.isfinite(case[2])):
        expected = exact_fma(*case)
        if expected is OverflowError:
            assert outcome(fma, *case) is expected
        else:
            assert fma(*case) == expected, case
    assert ft.grad(fma, (0, 1, 2))(2.0, 3.0, 4.0) == (3, 2, 1)
    assert ft.hessian(lambda x: fma(x, x, x))(3.0) == 2


def test_a_sum_of_products_keeps_what_cancels():
    def f(a):
        return rounding.sum_of_products([2, 1e16, a, -1e16], [3, 1, a, 1])

    assert ft.jit(f)(0.5) == 6.25
    assert ft.grad(f)(0.5) == 1


@pytest.mark.skipif(not hasattr(math, "sumprod"), reason="new in Python 3.12")
def test_sumprod_gives_what_pythons_does():
    def f(a, b, n):
        return math.sumprod([n, a, b, -a, n, n, a], [2, b, 0.1, b, a, n, 0.3])

    rng, compiled = random.Random(0), routed(f)
    for a, b in [(math.inf, 1.0)] + [(scattered(rng), scattered(rng)) for _ in range(200)]:
        assert outcome(compiled, a, b, 3) == outcome(f, a, b, 3)


ARITIES = {"fma": 3, "fmax": 2, "fmin": 2, "nextafter": 2}
ARITIES |= dict.fromkeys(("isnormal", "issubnormal", "signbit", "ulp"), 1)


@pytest.mark.parametrize("name", ARITIES)
def test_functions_of_floats_agree_with_math_at_special_values(name):
    if (function := getattr(math, name, None)) is None:
        pytest.skip(f"this Python has no math.{name}")
    compiled = routed(lambda *args: function(*args))
    for args in itertools.product(SPECIAL, repeat=ARITIES[name]):
        if name in ("fmax", "fmin") and args[0] == args[1]:  # C leaves a zero's sign open
            assert compiled(*args) == function(*args)
        else:
            assert outcome(compiled, *args) == outcome(function, *args), args


def test_a_function_that_math_gains_is_routed(fresh_python):
    fresh_python("""
        import math
        vars(math).setdefault("signbit", type("builtin", (), {
            "__module__": "math", "__call__": lambda self, x: math.copysign(1, x) < 0
        })())
        import functrans as ft
        from functrans._routing.numbers import NUMBER_FUNCTIONS
        assert ft.jit(NUMBER_FUNCTIONS[math.signbit])(-0.0)
    """)


def test_every_function_of_math_is_routed_or_needs_no_route():
    of_integers = {"comb", "factorial", "gcd", "isqrt", "lcm", "perm"}
    functions = {name for name in dir(math) if callable(getattr(math, name)) and name[0] != "_"}
    unrouted = {name for name in functions if getattr(math, name) not in numbers.NUMBER_FUNCTIONS}
    assert unrouted == of_integers | {"prod"}  # which only multiplies
