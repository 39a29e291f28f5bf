"""Distribution functions with no closed form. SciPy gives the value, and the density the slope."""

import math
from collections.abc import Callable

import scipy.special as sc
import scipy.stats

from functrans._array.array import result
from functrans._array.operands import value_of
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray, Value
from functrans._ops.conditions import two_of_one_dtype
from functrans._ops.pointwise import elementwise
from functrans._ops.ufuncs import cos, exp
from functrans.scipy._special_families import owens_slope
from functrans.scipy._special_kernels import ROOT_2_PI
from functrans.scipy._special_ops import ndtr
from functrans.scipy._special_rules import Formula, in_double

Standard = Callable[[NDArray, NDArray], NDArray]


def _cdf_and_ppf(
    family: scipy.stats.rv_continuous, density: Formula, by_shape: Formula
) -> tuple[Standard, Standard]:
    """For a family with one shape parameter. ``by_shape`` is the slope of its cdf by that."""

    def declare(method: str, *partials: Formula) -> Standard:
        name = family.name

        def kernel(point: NDArray, shape: NDArray) -> NDArray:
            return in_double(getattr(getattr(scipy.stats, name), method), point, shape)

        op = elementwise(
            f"{family.name}_{method}",
            kernel,
            lambda *dtypes: dtypes[0],
            *partials,
            accepts=two_of_one_dtype,
        )

        def evaluate(point: NDArray, shape: NDArray) -> NDArray:
            value = value_of(point)
            found: NDArray = result(op(value, value_of(shape, value.dtype)))
            return found

        return evaluate

    return (
        declare("cdf", lambda x, y: density(x, y), lambda x, y: by_shape(x, y)),
        declare(
            "ppf",
            lambda out, y: 1 / density(out, y),
            lambda out, y: -by_shape(out, y) / density(out, y),
        ),
    )


def _by_concentration(z: Value, kappa: Value) -> Value:
    raise UnsupportedError(
        "the derivative of scipy.stats.vonmises.cdf by kappa is not implemented.",
        "Hold kappa constant, or integrate the density with scipy.integrate.quad.",
    )


skewnorm_cdf, skewnorm_ppf = _cdf_and_ppf(
    scipy.stats.skewnorm,
    lambda z, a: 2 * exp(-z * z / 2) / ROOT_2_PI * ndtr(a * z),
    lambda z, a: -2 * owens_slope(z, a),
)
vonmises_cdf, vonmises_ppf = _cdf_and_ppf(
    scipy.stats.vonmises,
    lambda z, kappa: exp(kappa * (cos(z) - 1)) / (2 * math.pi * value_of(sc.i0e(result(kappa)))),
    _by_concentration,
)
