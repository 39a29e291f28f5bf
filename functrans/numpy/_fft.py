"""Discrete Fourier transforms. Those of several axes take one axis at a time, in NumPy's order."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from functrans._array.array import Array
from functrans._array.operands import as_array, value_of
from functrans._array.registry import implements, refuse_keywords
from functrans._array.ufuncs import deliver
from functrans._core.dispatch import Op
from functrans._core.sizes import whole
from functrans._core.spec import Value, filled
from functrans._ops import fft as ops
from functrans._ops.memory import part
from functrans._ops.pointwise import conj, convert, real_dtype
from functrans._ops.shapes import concatenate
from functrans.numpy._composition import composed


def _norm(norm: Any) -> str:
    if norm is not None and norm not in ops.OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def _resized(x: Value, axis: int, length: int) -> Value:
    """Cut short or padded with zeros."""
    if (missing := length - x.shape[axis]) < 0:
        return part(x, axis, slice(0, length))
    if missing:
        zeros = filled((*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype)
        return concatenate(x, zeros, axis=axis)
    return x


def _transform(op: Op, x: Value, n: Any, axis: int, norm: Any) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if op is ops.irfft else x.shape[axis]
    if (n := whole(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if op is ops.rfft and x.dtype.kind == "c":
        raise TypeError("rfft takes a real signal, not a complex one")
    spectral = np.result_type(x.dtype, 1j)
    signal = convert(x, real_dtype(spectral) if op is ops.rfft else spectral)
    signal = _resized(signal, axis, n // 2 + 1 if op is ops.irfft else n)
    transformed = op(signal, n=n, axis=axis, norm=_norm(norm))
    is_half = op is ops.irfft and x.dtype == np.float16
    return convert(transformed, x.dtype) if is_half else transformed


def _delivered(value: Value, out: Any, axis: int) -> Any:
    if out is not None and (np.ndim(out) != value.ndim or out.shape[axis] != value.shape[axis]):
        raise ValueError("output array has wrong shape.")
    return deliver(Array(value), out)


def _refuse_out(name: str, out: Any) -> None:
    """Some releases of NumPy leave ``out`` untouched in these functions, and others fill it."""
    refuse_keywords(name, out=out is not None and name in ("hfft", "ifft2", "irfft2"))


def _of_one_axis(op: Op) -> Callable[..., Any]:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        return _delivered(_transform(op, value_of(a), n, axis, norm), out, axis)

    return transform


@composed(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    _refuse_out("hfft", out)
    return Array(_transform(ops.irfft, conj(value_of(a)), n, axis, ops.OPPOSITE_NORM[_norm(norm)]))


@composed(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
    half = _transform(ops.rfft, value_of(a), n, axis, ops.OPPOSITE_NORM[_norm(norm)])
    return _delivered(conj(half), out, axis)


def _lengths_and_axes(x: Value, s: Any, axes: Any) -> list[tuple[Any, int]]:
    if s is not None and (axes is None or any(n is None for n in s)):
        message = "`s` without `axes`, and None in `s`, are deprecated since NumPy 2.0"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        # A repeated axis keeps the input's length, though `rfft` may have halved it by then.
        axes = list(axes)
        return [(x.shape[axis], axis) for axis in axes[:-1]] + [(None, axis) for axis in axes[-1:]]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _of_several_axes(name: str, last: Op, others: Op, usual_axes: Any) -> Callable[..., Any]:
    def transform(
        a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, out: Any = None
    ) -> Any:
        x = value_of(a)
        passes = _lengths_and_axes(x, s, axes)
        refuse_keywords(name, axes=not passes)
        _refuse_out(name, out)
        steps = [(others, *rest) for rest in passes[:-1]] + [(last, *passes[-1])]
        # The real transform must be the one next to the real signal.
        for op, n, axis in steps if last is ops.irfft else reversed(steps):
            x = _transform(op, x, n, axis, norm)
        return _delivered(x, out, axis)

    return transform


for _last, _others in (
    *((ops.fft, ops.fft), (ops.ifft, ops.ifft)),
    *((ops.rfft, ops.fft), (ops.irfft, ops.ifft)),
):
    composed(getattr(np.fft, _last.name))(_of_one_axis(_last))
    for _name, _axes in (f"{_last.name}2", (-2, -1)), (f"{_last.name}n", None):
        composed(getattr(np.fft, _name))(_of_several_axes(_name, _last, _others, _axes))


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    array = as_array(x)
    axes = range(array.ndim) if axes is None else axes if np.iterable(axes) else [axes]
    return np.roll(array, [direction * (array.shape[axis] // 2) for axis in axes], tuple(axes))


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


def _frequencies(at_unit_spacing: Callable[..., Any]) -> Callable[..., Any]:
    def frequencies(n: Any, d: Any = 1.0, device: Any = None) -> Any:
        n = operator.index(n) if isinstance(n, int | np.integer) else None
        cycles = np.rint(at_unit_spacing(n, device=device) * n)
        return as_array(cycles) * (1.0 / (n * d))

    return frequencies


for _function in np.fft.fftfreq, np.fft.rfftfreq:
    implements(_function)(_frequencies(_function))
