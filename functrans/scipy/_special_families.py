"""Special functions whose derivatives are other members of their own families."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.special as sc

from functrans._array.array import result
from functrans._array.operands import promotion_type, value_of
from functrans._array.registry import implements
from functrans._core.dispatch import Op
from functrans._core.spec import NDArray, Value
from functrans._ops.conditions import two_of_one_dtype
from functrans._ops.pointwise import Derivative, constant, convert, elementwise, equal, where
from functrans._ops.ufuncs import absolute, cos, exp, rint, sin, sqrt
from functrans.numpy._composition import composed
from functrans.scipy._special_kernels import ROOT_2_PI
from functrans.scipy._special_ops import ellipe_derivative, ellipk_derivative, erf
from functrans.scipy._special_rules import Formula, in_double, only_real, reading, special, unknown


def _by_last(ufunc: np.ufunc, slope: Formula) -> Op:
    """Declare a ufunc that can be differentiated only by its last operand, which must be real."""
    name = ufunc.__name__

    def partial(*operands: Value) -> Value:
        return slope(*operands[:-1], only_real(name, operands[-1]))

    others = [unknown(name, "a parameter")] * (ufunc.nin - 1)
    return special(ufunc, *others, reading(*range(ufunc.nin), partial=partial))


# Hypergeometric functions.
hyp0f1: Op = _by_last(sc.hyp0f1, lambda b, x: hyp0f1(b + 1, x) / b)
hyp1f1: Op = _by_last(sc.hyp1f1, lambda a, b, x: a / b * hyp1f1(a + 1, b + 1, x))
hyp2f1: Op = _by_last(sc.hyp2f1, lambda a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x))
hyperu: Op = _by_last(sc.hyperu, lambda a, b, x: -a * hyperu(a + 1, b + 1, x))


# Orthogonal polynomials.
def _polynomials(ufunc: np.ufunc, slope: Formula) -> Op:
    """``slope`` takes the degree below, and then the degree itself as a float."""

    def partial(n: Value, *operands: Value) -> Value:
        degree = convert(n, operands[-1].dtype)
        found = slope(where(equal(n, 0), 0, n - 1), degree, *operands)
        return where(degree < 0, math.nan, where(equal(degree, 0), 0, convert(found, degree.dtype)))

    return _by_last(ufunc, partial)


jacobi: Op = _polynomials(
    sc.eval_jacobi, lambda m, n, a, b, x: (n + a + b + 1) / 2 * jacobi(m, a + 1, b + 1, x)
)
gegenbauer: Op = _polynomials(
    sc.eval_gegenbauer, lambda m, n, a, x: 2 * a * gegenbauer(m, a + 1, x)
)
genlaguerre: Op = _polynomials(sc.eval_genlaguerre, lambda m, n, a, x: -genlaguerre(m, a + 1, x))
hermite: Op = _polynomials(sc.eval_hermite, lambda m, n, x: 2 * n * hermite(m, x))
hermitenorm: Op = _polynomials(sc.eval_hermitenorm, lambda m, n, x: n * hermitenorm(m, x))
_polynomials(sc.eval_legendre, lambda m, n, x: gegenbauer(m, constant(1.5, x), x))
_polynomials(sc.eval_chebyt, lambda m, n, x: n * gegenbauer(m, constant(1, x), x))
_polynomials(sc.eval_chebyu, lambda m, n, x: 2 * gegenbauer(m, constant(2, x), x))
_polynomials(sc.eval_laguerre, lambda m, n, x: -genlaguerre(m, constant(1, x), x))
lpmv: Op = _by_last(
    sc.lpmv,
    lambda m, v, x: ((v - m + 1) * lpmv(m, v + 1, x) - (v + 1) * x * lpmv(m, v, x)) / (x * x - 1),
)


# Functions of an integer and a point, which SciPy wraps in Python.
def _of_an_integer(name: str, kernel: Callable[[NDArray, NDArray], NDArray], slope: Formula) -> Op:
    """Both operands have the dtype of the result."""
    evaluate = functools.partial(in_double, lambda n, z: kernel(n.real.astype(np.int64), z))
    return elementwise(
        name, evaluate, lambda *dtypes: dtypes[0], None, slope, accepts=two_of_one_dtype
    )


_lambertw = _of_an_integer(
    "lambertw", lambda k, z: sc.lambertw(z, k, 1e-15), lambda out: exp(-out) / (1 + out)
)


@implements(sc.lambertw)
def lambertw(z: NDArray, k: int = 0, tol: float = 1e-8) -> NDArray:
    return result(_lambertw(*(value_of(x, np.dtype(complex)) for x in (k, z))))


def _spherical(function: Callable[..., NDArray], below: int, above: int) -> None:
    """``(2 n + 1) f'(n)`` is ``below * n * f(n - 1) + above * (n + 1) * f(n + 1)``."""

    def slope(x: Value, y: Value) -> Value:
        lower = where(equal(x, 0), 0, x * op(where(equal(x, 0), 0, x - 1), y))
        return (below * lower + above * (x + 1) * op(x + 1, y)) / (2 * x + 1)

    op = _of_an_integer(function.__name__, function, slope)

    @composed(function)
    def evaluate(n: NDArray, z: NDArray, derivative: bool = False) -> NDArray:
        dtype = np.result_type(promotion_type(z), float)
        return result((slope if derivative else op)(value_of(n, dtype), value_of(z, dtype)))


_spherical(sc.spherical_jn, 1, -1)
_spherical(sc.spherical_yn, 1, -1)
_spherical(sc.spherical_in, 1, 1)
_spherical(sc.spherical_kn, -1, -1)


# Elliptic integrals, by way of Carlson's symmetric ones.
def _rd_slope(x: Value, y: Value, z: Value) -> Value:
    """By ``x``. The quotient cancels as that nears ``z``, where the integral is a simpler one."""
    is_near = absolute(x - z) < 1e-6 * z
    apart = where(is_near, 2 * z, only_real("elliprd", x))
    quotient = (elliprd(y, z, apart) - elliprd(apart, y, z)) / (2 * (apart - z))
    mean = (x + z) / 2  # leaves an error of second order in their distance
    a, b, c = (constant(n / 2, x) for n in (5, 1, 7))
    series = hyp2f1(a, b, c, where(is_near, 1 - y / mean, 0))
    return where(is_near, -0.3 * series / (mean * mean * sqrt(mean)), quotient)


def _rd_slope_by_last(x: Value, y: Value, z: Value) -> Value:
    def scaled(x: Value, y: Value) -> Value:
        return x * _rd_slope(where(equal(x, 0), 2 * z, x), y, z)  # which tends to 0 with x

    return -(1.5 * elliprd(x, y, z) + scaled(x, y) + scaled(y, x)) / z


def _of_three(*partials: Formula) -> list[Derivative]:
    return [reading(0, 1, 2, partial=partial) for partial in partials]


elliprd: Op = special(
    sc.elliprd, *_of_three(_rd_slope, lambda x, y, z: _rd_slope(y, x, z), _rd_slope_by_last)
)
special(
    sc.elliprf,
    *_of_three(
        lambda x, y, z: elliprd(y, z, only_real("elliprf", x)) / -6,
        lambda x, y, z: elliprd(x, z, only_real("elliprf", y)) / -6,
        lambda x, y, z: elliprd(x, y, only_real("elliprf", z)) / -6,
    ),
)
special(sc.ellipkm1, lambda x: elliprd(constant(0, x), constant(1, x), x) / -6)


def _by_parameter(is_first_kind: bool, x: Value, y: Value) -> Value:
    """Of an incomplete integral. Each half turn of the amplitude adds two complete ones."""
    turns = rint(x / math.pi)
    s, c, one = sin(x - math.pi * turns), cos(x), constant(1, x)
    complete = (ellipk_derivative if is_first_kind else ellipe_derivative)(
        where(equal(turns, 0), 0, y), order=1
    )
    part = (
        elliprd(c * c, one, 1 - y * s * s) if is_first_kind else -elliprd(c * c, 1 - y * s * s, one)
    )
    return s * s * s * part / 6 + 2 * turns * complete


special(
    sc.ellipkinc,
    lambda x, y: 1 / sqrt(1 - y * sin(x) * sin(x)),
    lambda x, y: _by_parameter(True, x, y),
)
special(
    sc.ellipeinc,
    lambda x, y: sqrt(1 - y * sin(x) * sin(x)),
    lambda x, y: _by_parameter(False, x, y),
)


def owens_slope(x: Value, y: Value) -> Value:
    return exp(-x * x * (1 + y * y) / 2) / (2 * math.pi * (1 + y * y))


special(
    sc.owens_t, lambda x, y: -exp(-x * x / 2) / (2 * ROOT_2_PI) * erf(x * y / 2**0.5), owens_slope
)
