"""The forms of a linear system, and its response.

A polynomial keeps its length, even with zeros.
"""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from scipy import signal

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.router import call_now
from functrans._routing.table import COVERED
from functrans._toolboxes.covering import array, covers, doubles, unsupported
from functrans.numpy._draw_slopes import moving_like

Pair = tuple[NDArray, NDArray]
StateSpace = tuple[NDArray, NDArray, NDArray, NDArray]
_BLENDS = {"bilinear": 0.5, "tustin": 0.5, "euler": 0.0, "forward_diff": 0.0, "backward_diff": 1.0}


def _trimmed(x: NDArray, least: float = 0.0) -> NDArray:
    """Without the leading coefficients that are zero. Where those are traced, that gets a guard."""
    count = 0
    while count < x.shape[-1] - 1 and np.all(abs(detached(x[..., count])) <= least):
        count += 1
    return x[..., count:]


@covers(signal.normalize)
def normalize(b: NDArray, a: NDArray) -> Pair:
    b, a = np.atleast_1d(doubles(b)), _trimmed(np.atleast_1d(doubles(a)))
    if a.ndim != 1 or b.ndim > 2:
        raise ValueError(
            "Denominator polynomial must be rank-1 array, and the numerator rank-1 or rank-2."
        )
    b = _trimmed(b / a[0], 1e-14)
    return b[0] if b.shape[:-1] == (1,) else b, a / a[0]


@covers(signal.tf2zpk)
def tf2zpk(b: NDArray, a: NDArray) -> tuple[NDArray, NDArray, float]:
    b, a = normalize(b, a)
    return np.roots(b), np.roots(a), b[0]


@covers(signal.zpk2tf)
def zpk2tf(z: NDArray, p: NDArray, k: float) -> Pair:
    zeros, poles = (np.atleast_1d(np.poly(np.atleast_1d(doubles(x)))) for x in (z, p))
    return k * zeros, poles


@covers(signal.sos2tf)
def sos2tf(sos: NDArray) -> Pair:
    b, a = (functools.reduce(np.convolve, half) for half in np.split(doubles(sos), 2, 1))
    return b, a


@covers(signal.tf2ss)
def tf2ss(num: NDArray, den: NDArray) -> StateSpace:
    b, a = normalize(num, den)
    b, order = np.atleast_2d(b), len(a) - 1
    if b.shape[1] > len(a):
        raise ValueError("Improper transfer function. `num` is longer than `den`.")
    b = np.pad(b, [(0, 0), (len(a) - b.shape[1], 0)])
    if not order:
        return np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((len(b), 1)), b
    return (
        np.vstack([-a[1:], np.eye(order - 1, order)]),
        np.eye(order, 1),
        b[:, 1:] - b[:, :1] * a[1:],
        b[:, :1],
    )


def _characteristic(matrix: NDArray) -> NDArray:
    """Its value is from the eigenvalues, but its derivative is Le Verrier's, as those
    may repeat.
    """
    coefficients, power = [np.ones((), matrix.dtype)], 0 * matrix
    for n in range(1, len(matrix) + 1):
        power = matrix @ (power + coefficients[-1] * np.eye(len(matrix)))
        coefficients.append(-np.trace(power) / n)
    factors = [np.stack([1 + 0 * x, -x]) for x in np.linalg.eigvals(detached(matrix) + 0j)]
    value = functools.reduce(np.convolve, factors)
    return moving_like(value if matrix.dtype.kind == "c" else value.real, np.stack(coefficients))


@covers(signal.ss2tf)
def ss2tf(A: NDArray, B: NDArray, C: NDArray, D: NDArray, input: int = 0) -> Pair:
    A, B, C, D = (np.atleast_2d(doubles(x)) for x in (A, B, C, D))
    poles = _characteristic(A)
    rows = [
        _characteristic(A - np.outer(B[:, input], c)) + (d - 1) * poles
        for c, d in zip(C, D[:, input], strict=True)
    ]
    return np.stack(rows), poles


covers(signal.zpk2ss)(lambda z, p, k: tf2ss(*zpk2tf(z, p, k)))
covers(signal.ss2zpk)(lambda A, B, C, D, input=0: tf2zpk(*ss2tf(A, B, C, D, input)))


@covers(signal.cont2discrete)
def cont2discrete(
    system: Sequence[NDArray], dt: float, method: str = "zoh", alpha: float | None = None
) -> tuple[NDArray | float, ...]:
    unsupported(
        "signal.cont2discrete",
        system=not isinstance(system, tuple | list),
        method=method not in ("zoh", "gbt", *_BLENDS),
    )
    if len(system) != 4:
        there, back = (
            (tf2ss, ss2tf) if len(system) == 2 else (COVERED[signal.zpk2ss], COVERED[signal.ss2zpk])
        )
        return *back(*cont2discrete(there(*system), dt, method, alpha)[:4]), dt
    a, b, c, d = (np.atleast_2d(doubles(x)) for x in system)
    count = len(a)
    if method == "zoh":
        whole = np.vstack([np.hstack([a, b]), np.zeros((b.shape[1], count + b.shape[1]))])
        step = call_now(scipy.linalg.expm, dt * whole)[:count]
        return step[:, :count], step[:, count:], c, d, dt
    if (blend := _BLENDS.get(method, alpha)) is None:
        raise ValueError(
            "Alpha parameter must be specified for the generalized bilinear transform (gbt) method"
        )
    inverse = np.linalg.inv(np.eye(count) - blend * dt * a)
    return (
        inverse @ (np.eye(count) + (1 - blend) * dt * a),
        inverse @ b * dt,
        c @ inverse,
        d + blend * dt * c @ inverse @ b,
        dt,
    )


@covers(signal.bilinear)
def bilinear(b: NDArray, a: NDArray, fs: float = 1.0) -> Pair:
    b, a = (_trimmed(np.atleast_1d(doubles(x))) for x in (b, a))
    order = max(len(b), len(a)) - 1
    # Row n is what the n-th power of s becomes, once the denominators are cleared.
    images = np.array(
        [np.atleast_1d(np.poly([1] * n + [-1] * (order - n))) for n in range(order + 1)]
    )
    return normalize(
        *(x[::-1] * (2.0 * fs) ** np.arange(len(x)) @ images[: len(x)] for x in (b, a))
    )


@covers(signal.butter)
def butter(
    N: int,
    Wn: float,
    btype: str = "low",
    analog: bool = False,
    output: str = "ba",
    fs: float | None = None,
) -> Pair:
    unsupported(
        "signal.butter",
        btype=btype not in ("low", "lowpass", "high", "highpass"),
        output=output != "ba",
    )
    order, cutoff = int(N), doubles(Wn).reshape(())
    cutoff = cutoff if analog else np.tan(np.pi * cutoff / (2 if fs is None else fs))
    require(
        detached(cutoff) > 0,
        ValueError,
        "filter critical frequencies must lie between 0 and half the sampling rate",
    )
    a = signal.butter(order, 1, analog=True)[1] * cutoff ** np.arange(order + 1)
    b = a[-1:] if btype.startswith("low") else np.eye(1, order + 1)[0]
    if analog:
        return b, a
    images = np.array([np.poly([1] * n + [-1] * (order - n)) for n in range(order, -1, -1)])
    b, a = b @ images[-len(b) :], a @ images
    return b / a[0], a / a[0]


@covers(signal.freqz)
def freqz(
    b: NDArray,
    a: NDArray = 1,
    worN: int | NDArray = 512,
    whole: bool = False,
    plot: None = None,
    fs: float = 2 * np.pi,
    include_nyquist: bool = False,
) -> Pair:
    b, a = (np.atleast_1d(doubles(x)) for x in (b, a))
    unsupported("signal.freqz", plot=plot, b=b.ndim > 1, a=a.ndim > 1)
    if array(worN).ndim or array(worN).dtype.kind == "f":
        w = np.atleast_1d(doubles(worN))
    else:
        w = fs * np.linspace(
            0, 1 if whole else 0.5, int(worN), endpoint=include_nyquist and not whole
        )
    b, a = (np.exp(np.multiply.outer(-2j * np.pi * w / fs, np.arange(len(x)))) @ x for x in (b, a))
    return w, b / a
