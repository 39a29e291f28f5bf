"""Filters with feedback. All rest on one op, SciPy's ``lfilter`` from rest along the last axis."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import signal

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray, spec_of
from functrans._structure.kernels import Rule, kernel_op
from functrans._toolboxes.covering import array, covers, inexact, unsupported
from functrans._toolboxes.stencils import sliding_sum


def _to_length(x: NDArray, length: int) -> NDArray:
    return np.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))])


def _adjoint(b: NDArray, a: NDArray, seed: NDArray) -> NDArray:
    return _from_rest(np.conj(b), np.conj(a), seed[..., ::-1])[..., ::-1]


def _by_lags(count: int, a: NDArray, seed: NDArray, x: NDArray) -> NDArray:
    """The cotangents of so many coefficients that multiply past values of ``x``."""
    weights = _to_length(_adjoint(np.ones(1, a.dtype), a, seed), x.shape[-1] + count - 1)
    return sliding_sum(
        weights.ravel(),
        np.conj(_to_length(x, weights.shape[-1])).ravel()[: weights.size - count + 1],
    )


_from_rest: Rule = kernel_op(
    "lfilter",
    lambda b, a, x: np.ascontiguousarray(signal.lfilter(b, a, x), x.dtype) if x.size else x.copy(),
    lambda b, a, x: spec_of(x),
    [
        lambda change, y, b, a, x: _from_rest(change, a, x),
        lambda change, y, b, a, x: _from_rest(-change, a, y),
        lambda change, y, b, a, x: _from_rest(b, a, change),
    ],
    [
        lambda seed, y, b, a, x: _by_lags(len(b), a, seed, x),
        lambda seed, y, b, a, x: -_by_lags(len(a), a, seed, y),
        lambda seed, y, b, a, x: _adjoint(b, a, seed),
    ],
)


def _normalised(b: NDArray, a: NDArray) -> tuple[NDArray, NDArray]:
    """Of one length, and with 1 first in the denominator."""
    b, a = (np.atleast_1d(inexact(x)) for x in (b, a))
    if b.ndim != 1 or a.ndim != 1:
        raise ValueError("the coefficients must be 1-D")
    require(
        detached(a[0]) != 0, ValueError, "the first coefficient of the denominator must not be zero"
    )
    b, a = (_to_length(x / a[0], max(len(b), len(a))) for x in (b, a))
    return b, a


@covers(signal.lfilter)
def lfilter(
    b: NDArray, a: NDArray, x: NDArray, axis: int = -1, zi: NDArray | None = None
) -> NDArray | tuple[NDArray, NDArray]:
    given = [array(each) for each in (b, a, x, zi) if each is not None]
    dtype = np.result_type(*(each.dtype for each in given), 1.0)
    b, a = (each.astype(dtype) for each in _normalised(b, a))
    x, order = np.moveaxis(given[2].astype(dtype), axis, -1), len(a) - 1
    y = _from_rest(b, a, x)
    if zi is None:
        return np.moveaxis(y, -1, axis)
    if given[3].ndim != x.ndim:
        raise ValueError("the dimensions of `zi` must be those of `x`")
    state, count = (
        np.broadcast_to(np.moveaxis(given[3].astype(dtype), axis, -1), (*x.shape[:-1], order)),
        x.shape[-1],
    )
    y = y + _from_rest(one := np.ones(1, dtype), a, _to_length(state, count))
    # The state is what the last samples have still to add to later ones.
    tail = min(order, count)
    x_part, y_part = (
        _from_rest(c, one, _to_length(s[..., count - tail :], tail + order))[..., tail:]
        for c, s in ((b, x), (a, y))
    )
    return np.moveaxis(y, -1, axis), np.moveaxis(
        x_part - y_part + _to_length(state[..., count:], order), -1, axis
    )


@covers(signal.lfilter_zi)
def lfilter_zi(b: NDArray, a: NDArray) -> NDArray:
    b, a = _normalised(b, a)
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1].copy()


def _sections(sos: NDArray) -> NDArray:
    if (sos := np.atleast_2d(inexact(sos))).shape[1:] != (6,):
        raise ValueError("sos array must be shape (n_sections, 6)")
    require(detached(sos[:, 3]) == 1, ValueError, "sos[:, 3] should be all ones")
    return sos


@covers(signal.sosfilt)
def sosfilt(
    sos: NDArray, x: NDArray, axis: int = -1, zi: NDArray | None = None
) -> NDArray | tuple[NDArray, NDArray]:
    states: list[NDArray] = []
    for n, section in enumerate(_sections(sos)):
        found = lfilter(section[:3], section[3:], x, axis, None if zi is None else zi[n])
        x, *state = [found] if zi is None else found
        states += state
    return x if zi is None else (x, np.stack(states))


@covers(signal.sosfilt_zi)
def sosfilt_zi(sos: NDArray) -> NDArray:
    gain, states = 1.0, []
    for section in _sections(sos):
        states.append(gain * lfilter_zi(section[:3], section[3:]))
        gain = gain * np.sum(section[:3]) / np.sum(section[3:])
    return np.stack(states)


def _both_ways(
    run: Callable[..., NDArray | tuple[NDArray, NDArray]],
    steady: NDArray,
    x: NDArray,
    axis: int,
    padtype: str | None,
    edge: int,
) -> NDArray:
    """Each pass begins in the steady state of its first sample."""
    x, edge = np.moveaxis(inexact(x), axis, -1), 0 if padtype is None else int(edge)
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"Unknown value '{padtype}' given to padtype.")
    if x.shape[-1] <= edge:
        raise ValueError(
            f"The length of the input vector x must be greater than padlen, which is {edge}."
        )
    ends = (x[..., :1], x[..., edge:0:-1]), (x[..., -1:], x[..., -2 : -edge - 2 : -1])
    weight = {"even": 1, "odd": -1}.get(str(padtype), 0)
    before, after = (end + weight * (mirrored - end) for end, mirrored in ends)
    y = np.concatenate([before, x, after], -1)
    steady = np.expand_dims(steady, tuple(range(steady.ndim - 1, steady.ndim + x.ndim - 2)))
    for _ in range(2):
        y = run(y, -1, steady * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


@covers(signal.filtfilt)
def filtfilt(
    b: NDArray,
    a: NDArray,
    x: NDArray,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: None = None,
) -> NDArray:
    unsupported("signal.filtfilt", method=method != "pad")
    edge = 3 * max(array(a).size, array(b).size) if padlen is None else padlen
    return _both_ways(functools.partial(lfilter, b, a), lfilter_zi(b, a), x, axis, padtype, edge)


@covers(signal.sosfiltfilt)
def sosfiltfilt(
    sos: NDArray, x: NDArray, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> NDArray:
    sos = _sections(sos)
    unused = np.min(np.sum(detached(sos[:, 2::3]) == 0, 0))  # taps, in sections of the first order
    edge = 3 * (2 * len(sos) + 1 - unused) if padlen is None else padlen
    return _both_ways(functools.partial(sosfilt, sos), sosfilt_zi(sos), x, axis, padtype, edge)
