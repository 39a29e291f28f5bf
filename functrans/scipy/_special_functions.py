"""The functions of ``scipy.special`` that are not ufuncs, composed from those that are."""

import math
from typing import Any

import numpy as np
import scipy.special as sc

from functrans._array.array import Array, detached
from functrans._array.operands import as_array, promotion_type, require, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._ops.control import opaque
from functrans._ops.pointwise import times
from functrans.numpy._composition import composed


def _array(x: Any, dtype: Any = None) -> Any:
    """As ``np.asarray``, after which a Python number is no longer weak."""
    return Array(value_of(x, dtype))


def _peak(x: Any, axis: Any) -> Any:
    """The largest real part. It cancels from any result that is shifted by it, so is constant."""
    return np.max(Array(opaque(value_of(x))).real, axis, keepdims=True)


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = _peak(x, axis)
    return np.where(np.isfinite(peak), peak, 0)


def _log_of_shares(shares: Any, axis: Any) -> Any:
    """``log(sum(shares))``, where the largest is 1 and the rest may be too small to add to it."""
    whole = detached(shares) == 1
    # Each whole share adds a zero that carries its derivative, and is then counted exactly.
    excess = np.sum(shares - whole, axis, keepdims=True)
    count = np.sum(whole, axis, dtype=shares.dtype, keepdims=True)
    return np.log1p(excess + (count - 1))


@composed(sc.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    dtype = np.result_type(*(promotion_type(x) for x in (a, b) if x is not None), 1.0)
    a = _array(a, dtype)
    if b is not None:
        a, b = np.broadcast_arrays(a, _array(b, dtype))
    a = a if a.ndim else a[None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if not a.size:
            logarithm = np.sum(a, axis, keepdims=True) - math.inf
            sign = np.sign(logarithm)
        elif b is None and dtype.kind == "f" and not return_sign:
            peak = _finite_peak(a, axis)
            logarithm = sign = _log_of_shares(np.exp(a - peak), axis) + peak
        else:
            logarithm, sign = _signed_logsumexp(a, b, axis, return_sign)
    if not keepdims:
        logarithm, sign = (np.squeeze(x, axis) for x in (logarithm, sign))
    logarithm, sign = (x if x.ndim else x[()] for x in (logarithm, sign))
    return (logarithm, sign) if return_sign else logarithm


def _signed_logsumexp(a: Any, b: Any, axis: Any, return_sign: bool) -> tuple[Any, Any]:
    if b is None:
        peak = _finite_peak(a, axis)
        terms = np.exp(a - peak)
    else:
        # A term of zero weight must not set the shift, but it has a derivative by that weight.
        peak = _finite_peak(np.where(b == 0, -math.inf, a), axis)
        terms = Array(times(value_of(b), value_of(np.exp(a - peak))))
    total = np.sum(terms, axis, keepdims=True)
    return np.log(abs(total) if return_sign else total) + peak, np.sign(total)


@composed(sc.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _array(x)
    shares = np.exp(x - _peak(x, axis))
    return shares / np.sum(shares, axis, keepdims=True)


@composed(sc.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _array(x)
    shifted = x - _finite_peak(x, axis)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@implements(sc.softplus)
def softplus(x: Any, **kwargs: Any) -> Any:
    return np.logaddexp(0, x, **kwargs)


@implements(sc.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if q is None:
        return sc._ufuncs._riemann_zeta(_operand(x), out=out)
    return sc._ufuncs._zeta(_operand(x), _operand(q), out=out)


def _operand(x: Any) -> Any:
    """A real ufunc does not look inside a list for Arrays."""
    return as_array(x) if isinstance(x, list | tuple) else x


@composed(sc.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    n, x = _array(n), _array(x)
    power = np.where(n == 0, 2, n + 1)  # zeta has a pole at 1
    higher = (-1.0) ** power * sc.gamma(n + 1.0) * zeta(power, x)
    return np.where(n == 0, sc.psi(x), higher)


@composed(sc.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    if np.ndim(d) or d != int(d):
        raise ValueError("the dimension d must be a positive integer")
    a, d = _array(a), int(d)
    bound = (d - 1) / 2
    require(~(a <= bound), ValueError, f"multigammaln needs a > (d - 1) / 2 = {bound}")
    steps = (np.arange(d) / 2).astype(np.result_type(a.dtype, 1.0))
    return np.sum(sc.gammaln(a[..., None] - steps), -1) + np.log(np.pi) * d * (d - 1) / 4


@composed(sc.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    if extend not in ("zero", "complex"):
        raise ValueError(f"`extend` must be 'zero' or 'complex', not {extend!r}")
    refuse_keywords("factorial", exact=exact, extend=extend != "zero")
    is_array = isinstance(n, np.ndarray)
    n = _array(n)
    if n.dtype.kind not in "iuf":
        raise ValueError(f"factorial takes integers or floats, not {n.dtype}")
    if is_array or n.ndim or n.dtype.kind != "f":
        n = _array(n, np.dtype(float))
    values = np.where(n < 0, 0, sc.gamma(np.where(n < 0, 0, n) + 1))
    return values if is_array or n.ndim else values[()]


@composed(sc.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    refuse_keywords("comb", exact=exact)
    N, k = _array(N), _array(k)
    if repetition:
        count = np.where((k == 0) & (N == 0), 1, sc.binom(N + k - 1, k))
    else:
        count = np.where((k >= 0) & (k <= N), sc.binom(N, k), 0)
    return count if count.ndim else count[()]
