"""Polynomials, as vectors of coefficients with the highest power first.

NumPy drops leading zeros in some of these, so the length of a result can depend on values.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import implements
from functrans._array.ufunc_methods import over_rows
from functrans._core.errors import UnsupportedError, ValueDependenceError
from functrans._core.spec import filled
from functrans._ops import spectra
from functrans._ops.control import opaque
from functrans.numpy._composition import composed
from functrans.numpy._decisions import holds
from functrans.numpy._decompositions import real_if_possible
from functrans.numpy._linalg import per_matrix_result, square


def _coefficients(p: Any) -> Any:
    """``p`` as an array, in a function that would return a ``poly1d`` if it were given one."""
    if isinstance(p, np.poly1d):
        raise UnsupportedError(
            "a poly1d cannot hold traced coefficients.", "Pass its `coeffs` array instead."
        )
    return np.atleast_1d(as_array(p))


def _without_leading_zeros(p: Any, function: str) -> Any:
    if p.ndim != 1:
        raise ValueError("Polynomial must be 1d only.")
    deciding = f"the degree of a polynomial in {function}"
    while len(p) > 1 and holds(p[0] == 0, usually=False, deciding=deciding):
        p = p[1:]
    return p if len(p) else as_array(np.zeros(1, p.dtype))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = _coefficients(x) if isinstance(x, np.poly1d) else as_array(x)[...]
    if (p := as_array(p)).ndim != 1 or len(p) <= 32:
        return functools.reduce(lambda y, c: y * x + c, p, np.zeros_like(x))
    at = value_of(x, dtype := np.result_type(p, x))
    start = filled(at.shape, dtype)
    return result(
        over_rows(lambda y, _, c, at: y * at + c, start, value_of(p, dtype), constants=[at])
    )


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given: Any = np.atleast_1d(as_array(seq_of_zeros))
    if given.ndim == 2 and given.shape[0] == given.shape[1] > 0:
        zeros = as_array(np.linalg.eigvals(given))
    elif given.ndim == 1:
        zeros = given.astype(np.mintypecode(given.dtype.char))
    else:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not len(zeros):
        return 1.0
    p = as_array(np.zeros(len(zeros) + 1, zeros.dtype))
    p[0] = 1
    for degree, zero in enumerate(zeros, 1):
        p[1 : degree + 1] -= zero * p[:degree]
    if given.dtype.kind == "c":
        copies, mirrors = (np.sum(zeros[:, None] == z, 1) for z in (zeros, np.conj(zeros)))
        if not holds(np.all(copies == mirrors), usually=False, deciding="the dtype of poly"):
            return p
    return p.real.copy()


def _termwise(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def padded(p: Any, length: int) -> Any:
        return np.concatenate([np.zeros(length - len(p), p.dtype), p]) if len(p) < length else p

    def function(a1: Any, a2: Any) -> Any:
        p, q = _coefficients(a1), _coefficients(a2)
        return combine(padded(p, len(q)), padded(q, len(p)))

    return function


implements(np.polyadd)(_termwise(np.add))
implements(np.polysub)(_termwise(np.subtract))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(*(_without_leading_zeros(_coefficients(p), "polymul") for p in (a1, a2)))


@composed(np.polydiv)
def polydiv(u: Any, v: Any) -> Any:
    dividend, divisor = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    remainder = dividend.astype(np.result_type(dividend, divisor))
    steps, reciprocal = len(dividend) - len(divisor) + 1, 1.0 / divisor[0]
    quotient = as_array(np.zeros(max(steps, 1), remainder.dtype))
    for k in range(steps):
        quotient[k] = factor = reciprocal * remainder[k]
        remainder[k : k + len(divisor)] -= factor * divisor
    deciding = "the degree of polydiv's remainder"
    for k in range(len(remainder) - 1):
        if not holds(np.allclose(remainder[0], 0), usually=k < steps, deciding=deciding):
            break
        remainder = remainder[1:]
    return quotient, remainder


def _order(m: Any) -> int:
    if (order := int(m)) < 0:
        raise ValueError("the order of a derivative or an integral must not be negative")
    return order


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    p = _coefficients(p)
    for _ in range(_order(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    p, order = _coefficients(p), _order(m)
    constants = np.atleast_1d(as_array(0.0 if k is None else k))
    if len(constants) == 1 and order > 1:
        constants = constants * np.ones(order)
    if len(constants) < order:
        raise ValueError("k must be a scalar, or hold a constant for each integration")
    for i in range(order):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p


def _companion_eigenvalues(p: Any) -> Any:
    if len(p) < 2:
        return as_array(np.zeros(0))
    companion = as_array(np.eye(len(p) - 1, k=-1, dtype=p.dtype))
    companion[0] = -p[1:] / p[0]
    values = spectra.eig.each(square(companion))[0]
    return real_if_possible(companion, [per_matrix_result(values, companion)])[0]


def _detached(x: Any) -> Any:
    return Array(opaque(value_of(x)))


@composed(np.roots)
def roots(p: Any) -> Any:
    p = _without_leading_zeros(np.atleast_1d(as_array(p)), "roots")
    p = p if p.dtype.kind in "fc" else p.astype(float)
    deflated = _without_leading_zeros(p[::-1], "roots")[::-1]
    if len(deflated) == len(p):
        return _companion_eigenvalues(p)
    # NumPy divides out the roots at zero and lists them last. But every root depends on the
    # coefficients that were dropped, so the derivatives must come from the whole polynomial.
    others = _companion_eigenvalues(_detached(deflated))
    listed = np.concatenate([others, np.zeros(len(p) - len(deflated), others.dtype)])
    moving = _companion_eigenvalues(p)
    moving = moving[np.argmin(abs(listed[:, None] - moving), 1)]
    change = moving - _detached(moving)
    return listed + (change if listed.dtype.kind == "c" else change.real)


def _check_samples(x: Any, y: Any, w: Any) -> None:
    if x.ndim != 1 or not x.size:
        raise TypeError("expected a non-empty 1D vector for x")
    if y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError("expected a 1D or 2D array for y, of the same length as x")
    if w is not None and w.shape != x.shape:
        raise TypeError("expected a 1D array for the weights, of the same length as x")


@composed(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    if deg < 0:
        raise ValueError("expected deg >= 0")
    terms, x, y = int(deg) + 1, as_array(x) + 0.0, as_array(y) + 0.0
    _check_samples(x, y, w := None if w is None else as_array(w) + 0.0)
    if rcond is None:
        rcond = len(x) * np.finfo(x.dtype).eps
    design = as_array(np.vander(x, terms))
    if w is not None:
        design *= w[:, None]
        y *= w if y.ndim == 1 else w[:, None]
    norms = np.sqrt(np.sum(design * design, 0))  # columns of one size condition the problem better
    design /= norms
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    p = (solution.T / norms).T
    if full:
        return p, residuals, rank, singular_values, rcond
    with contextlib.suppress(ValueDependenceError):  # a batch has no one rank to warn about
        if rank != terms:
            message = "Polyfit may be poorly conditioned"
            warnings.warn(message, np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return p
    covariance = np.linalg.inv(design.T @ design) / np.outer(norms, norms)
    if y.ndim == 2:
        covariance = covariance[..., None]
    if cov == "unscaled":
        return p, covariance
    if len(x) <= terms:
        raise ValueError("scaling the covariance needs more data points than coefficients")
    return p, covariance * (residuals / (len(x) - terms))
