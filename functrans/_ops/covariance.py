"""The factor by which NumPy turns standard normal draws into correlated ones.

It is ``F = sqrt(s)[:, None] * vh`` from the SVD, so that ``F.T @ F`` is the covariance. Composed
from ``svd``, its derivative would be NaN at ``variance * I``, the commonest covariance of all.
Where variances repeat, the rule here shares a change equally between their rows. That is NumPy's
slope in every direction that has one, and gives the draws the right distribution in the others.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import Flags, NDArray, Seeds, Value, spec_of
from functrans._ops.conditions import (
    is_square,
)
from functrans._ops.linalg import as_column, as_row, inverse_or_nan
from functrans._ops.matrices import epsilon, stacked_op
from functrans._ops.pointwise import where
from functrans._ops.reductions import total
from functrans._ops.shapes import swap_last
from functrans._ops.ufuncs import absolute


def _kernel(covariance: NDArray) -> NDArray:
    _, variances, axes = np.linalg.svd(covariance)
    factor: NDArray = np.sqrt(variances)[..., None] * axes
    if not np.allclose(factor.mT @ factor, covariance, rtol=1e-8, atol=1e-8):
        message = "covariance is not symmetric positive-semidefinite."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return factor


def _shares(factor: Value) -> Value:
    """How much of a change in two rows' covariance falls to the first. Each pair sums to 1."""
    variances = total(factor * factor, axes=(factor.ndim - 1,))
    own, other = as_column(variances), as_row(variances)
    repeats = absolute(own - other) <= 16 * epsilon(factor) * (own + other)
    return where(repeats, 0.5, own / where(repeats, 1, own - other))


def _symmetric(a: Value) -> Value:
    return (a + swap_last(a)) * 0.5


def _jvp(tangents: Sequence[Value], out: Value, covariance: Value) -> Value:
    inverse = inverse_or_nan(out)
    return (swap_last(inverse) @ _symmetric(tangents[0]) @ inverse * _shares(out)) @ out


def _vjp(cotangent: Value, wanted: Flags, out: Value, covariance: Value) -> Seeds:
    inverse = inverse_or_nan(out)
    return [_symmetric(inverse @ (cotangent @ swap_last(out) * _shares(out)) @ swap_last(inverse))]


covariance_factor: Op = stacked_op(
    "covariance_factor",
    _kernel,
    spec_of,
    jvp=_jvp,
    vjp=_vjp,
    saves=lambda wanted: (RESULT,),
    raises=lambda covariance: True,
    accepts=lambda a: is_square(a) and a.dtype == np.float64,
)
