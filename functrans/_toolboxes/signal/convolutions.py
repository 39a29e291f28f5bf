"""Convolutions and correlations, and the filters that are made of them."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.fft
from scipy import signal

from functrans._core.spec import NDArray, Shape
from functrans._toolboxes.covering import array, covers, inexact, unsupported
from functrans._toolboxes.ndimage.filters import convolve1d
from functrans._toolboxes.stencils import extended, sliding_sum

_BOUNDARIES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "reflect",
    "symmetric": "reflect",
}


def _operands(in1: NDArray, in2: NDArray) -> tuple[NDArray, NDArray]:
    a, b = array(in1), array(in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    dtype = np.result_type(a.dtype, b.dtype)
    return a.astype(dtype), b.astype(dtype)


def _kept(a: Shape, b: Shape, mode: str) -> list[slice]:
    """The part of the full convolution that a mode gives, along each axis."""
    pairs = list(zip(a, b, strict=True))
    if mode == "valid" and any(n < k for n, k in pairs) and any(n > k for n, k in pairs):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if mode == "same":
        return [slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs]
    return [
        slice(0, n + k - 1) if mode == "full" else slice(min(n, k) - 1, max(n, k)) for n, k in pairs
    ]


def _directly(
    a: NDArray, b: NDArray, kept: Sequence[slice], boundary: str = "constant", fill: float = 0
) -> NDArray:
    widths = [
        (k - 1 - part.start, part.stop - n)
        for n, k, part in zip(a.shape, b.shape, kept, strict=True)
    ]
    padded = extended(a, [(max(x, 0), max(y, 0)) for x, y in widths], boundary, fill)
    window = tuple(slice(max(-x, 0), min(y, 0) or None) for x, y in widths)
    return sliding_sum(padded[window], np.flip(b))


@covers(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(
    in1: NDArray, in2: NDArray, mode: str = "full", axes: int | Sequence[int] | None = None
) -> NDArray:
    a, b = map(inexact, _operands(in1, in2))
    chosen = (
        list(range(a.ndim))
        if axes is None
        else [int(axis) % a.ndim for axis in np.atleast_1d(axes)]
    )
    lengths = [tuple(x.shape[axis] for axis in chosen) for x in (a, b)]
    sizes = [scipy.fft.next_fast_len(n + k - 1, True) for n, k in zip(*lengths, strict=True)]
    forward, back = (
        (np.fft.fftn, np.fft.ifftn) if a.dtype.kind == "c" else (np.fft.rfftn, np.fft.irfftn)
    )
    full = back(forward(a, sizes, chosen) * forward(b, sizes, chosen), sizes, chosen)
    kept = dict(zip(chosen, _kept(lengths[0], lengths[1], mode), strict=True))
    others = _kept(a.shape, b.shape, "same") if mode == "same" else None
    middle = [
        slice(None) if others is None or a.shape[n] != 1 else others[n] for n in range(a.ndim)
    ]
    return full[tuple(kept.get(axis, middle[axis]) for axis in range(a.ndim))].copy()


@covers(signal.convolve)
def convolve(in1: NDArray, in2: NDArray, mode: str = "full", method: str = "auto") -> NDArray:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    a, b = _operands(in1, in2)
    kept = _kept(a.shape, b.shape, mode)
    if method == "auto":
        method = signal.choose_conv_method(*(np.broadcast_to(0.0, x.shape) for x in (a, b)), mode)
    if method == "fft" and a.dtype.kind in "fc":
        return fftconvolve(a, b, mode)
    return _directly(*((a, b) if a.size >= b.size else (b, a)), kept)


@covers(signal.correlate)
def correlate(in1: NDArray, in2: NDArray, mode: str = "full", method: str = "auto") -> NDArray:
    return convolve(in1, np.conj(np.flip(array(in2))), mode, method)


def _in_two_dimensions(
    is_correlation: bool,
    in1: NDArray,
    in2: NDArray,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
) -> NDArray:
    a, b = _operands(in1, in2)
    if a.ndim != 2 or boundary not in _BOUNDARIES:
        raise ValueError(
            "the inputs must both be 2-D arrays, and the boundary 'fill', 'wrap' or 'symm'"
        )
    kept = _kept(a.shape, b.shape, mode)
    if is_correlation and mode == "same":  # whose middle, of an even length, is the later one
        kept = [slice(k // 2, k // 2 + n) for n, k in zip(a.shape, b.shape, strict=True)]
    return _directly(
        a, np.conj(np.flip(b)) if is_correlation else b, kept, _BOUNDARIES[boundary], fillvalue
    )


covers(signal.convolve2d)(functools.partial(_in_two_dimensions, False))
covers(signal.correlate2d)(functools.partial(_in_two_dimensions, True))


@covers(signal.savgol_filter)
def savgol_filter(
    x: NDArray,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> NDArray:
    x, design = np.moveaxis(inexact(x), axis, -1), (int(window_length), int(polyorder), int(deriv))
    length, scale = design[0], delta ** design[2]
    y = convolve1d(
        x,
        signal.savgol_coeffs(*design) / scale,
        -1,
        None,
        "constant" if mode == "interp" else mode,
        cval,
    )
    if mode == "interp" and (half := length // 2):
        if length > x.shape[-1]:
            raise ValueError(
                "If mode is 'interp', window_length must be less than or equal to the size of x."
            )
        fits = (
            signal.savgol_filter(np.eye(length), *design) / scale
        )  # of each sample, in each result
        y[..., :half], y[..., -half:] = (
            x[..., :length] @ fits[:, :half],
            x[..., -length:] @ fits[:, -half:],
        )
    return np.moveaxis(y, -1, axis)


@covers(signal.detrend)
def detrend(
    data: NDArray, axis: int = -1, type: str = "linear", bp: int = 0, overwrite_data: bool = False
) -> NDArray:
    unsupported("signal.detrend", bp=np.any(bp))
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    x = np.moveaxis(inexact(data), axis, -1)
    x, ramp = (
        x - np.mean(x, -1, keepdims=True),
        (np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2).astype(x.dtype),
    )
    if type.startswith("l") and len(ramp) > 1:
        x = x - (x @ ramp / (ramp @ ramp))[..., None] * ramp
    return np.moveaxis(x, -1, axis)


@covers(signal.hilbert)
def hilbert(x: NDArray, N: int | None = None, axis: int = -1) -> NDArray:
    if np.iscomplexobj(x := np.moveaxis(inexact(x), axis, -1)):
        raise ValueError("x must be real.")
    count = x.shape[-1] if N is None else int(N)
    gains = np.fft.fft(signal.hilbert(np.eye(1, count)[0])).real.round()
    return np.moveaxis(np.fft.ifft(np.fft.fft(x, count) * gains.astype(x.dtype)), -1, axis)
