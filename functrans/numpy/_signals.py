"""Functions of samples along an axis: differences, slopes, areas, phases and convolutions."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from functrans._array.array import Array, detached
from functrans._array.operands import NUMBERS, as_array, is_constant, promote, value_of
from functrans._array.registry import implements
from functrans._array.ufunc_methods import NO_VALUE
from functrans._ops import convolution
from functrans._ops.memory import flip
from functrans._ops.pointwise import conj
from functrans._ops.shapes import along
from functrans.numpy._composition import composed

_MODES = ("valid", "same", "full")  # NumPy also accepts the position of each


def _neighbours(x: Any, axis: int) -> tuple[Any, Any]:
    """Each element but the last along an axis, and each but the first."""
    axis = normalize_axis_index(axis, x.ndim)
    return x[along(axis, slice(-1))], x[along(axis, slice(1, None))]


def _steps(x: Any, axis: int = -1) -> Any:
    if not x.ndim:
        raise ValueError("differences need input that is at least one dimensional")
    earlier, later = _neighbours(x, axis)
    return later != earlier if x.dtype.kind == "b" else later - earlier


@implements(np.diff)
def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    array: Any = as_array(a)
    if not array.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, array.ndim)
    edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    parts = [as_array(x) for x in (prepend, array, append) if x is not NO_VALUE]
    if len(parts) > 1:
        array = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        array = _steps(array, axis)
    return array


@composed(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(as_array(ary))
    parts = [as_array(x) for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    if not all(np.can_cast(part.dtype, flat.dtype, "same_kind") for part in parts):
        raise TypeError("`to_begin` and `to_end` must cast to `ary` under the `same_kind` rule.")
    return np.concatenate([np.ravel(part.astype(flat.dtype)) for part in parts])


def _spacing(given: Any, length: int) -> Any:
    """One step, or all of the steps, from a step or from coordinates."""
    if type(given) in NUMBERS:
        return given
    if not (coordinates := as_array(given)).ndim:
        return coordinates
    if coordinates.shape != (length,):
        raise ValueError("distances must be scalars, or 1d with the length of their dimension")
    steps = _steps(coordinates.astype(float) if coordinates.dtype.kind in "iu" else coordinates)
    # Traced coordinates may be evenly spaced too, but each has a derivative of its own.
    return steps[0] if is_constant(steps) and np.all(steps == steps[0]) else steps


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """The derivative along the last axis, from the parabola through each three samples."""
    if np.ndim(spacing):
        chords = _steps(f) / spacing
        (left, right), (before, after) = _neighbours(chords, -1), _neighbours(spacing, -1)
        inside = (after * left + before * right) / (before + after)
        first, last = chords[..., :1], chords[..., -1:]
    else:
        inside = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
        first, last = _steps(f[..., :2]) / spacing, _steps(f[..., -2:]) / spacing
    if edge_order != 1:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - inside[..., :1], 2 * last - inside[..., -1:]
    return np.concatenate([first, inside, last], -1).astype(f.dtype, copy=False)


@composed(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and not as_array(varargs[0]).ndim):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError(
            f"gradient takes one spacing, or one for each of its {len(axes)} axes, "
            f"but got {len(varargs)}"
        )
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if any(f.shape[axis] <= edge_order for axis in axes):
        raise ValueError("a numerical gradient needs at least (edge_order + 1) elements")
    f = f.astype(float) if f.dtype.kind in "iu" else f
    found = []
    for axis, given in zip(axes, varargs, strict=True):
        slopes = _slopes(np.moveaxis(f, axis, -1), _spacing(given, f.shape[axis]), edge_order)
        found.append(np.moveaxis(slopes, -1, axis))
    return found[0] if len(found) == 1 else tuple(found)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    left, right = _neighbours(as_array(y), axis)
    if x is not None:
        x = as_array(x)
        trailing = (1,) * (left.ndim - 1 - axis % left.ndim)
        dx = _steps(x).reshape(-1, *trailing) if x.ndim == 1 else _steps(x, axis)
    return np.sum(dx * (left + right) / 2.0, axis)


@composed(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = as_array(p)
    jumps = _steps(p, axis)
    dtype = np.result_type(jumps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = np.mod(jumps + half, period) - half
    # A jump of just half a period could go either way, and keeps its direction.
    wrapped = np.where(
        (wrapped == -half) & (jumps > 0) & (2 * detached(half) == detached(period)), half, wrapped
    )
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    unwrapped = p.astype(dtype)
    later = _neighbours(unwrapped, axis)[1]
    later[...] = later + np.cumsum(np.where(is_small, 0, wrapped - jumps), axis)
    return unwrapped


def _sequences(*operands: Any) -> list[Any]:
    values = promote(*(Array(value_of(x)) for x in operands))  # a Python number is not weak
    if any(x.ndim != 1 or not x.size for x in values):
        raise ValueError(f"expected two non-empty vectors, not shapes {[x.shape for x in values]}")
    return values


def _convolve(a: Any, v: Any, mode: Any, *, late: bool = False) -> Array:
    """``late`` chooses between the two windows that are equally near the middle."""
    if isinstance(mode, int | np.integer) and 0 <= mode < len(_MODES):
        mode = _MODES[mode]
    if mode not in _MODES:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    short, long = sorted((a.size, v.size))
    start, length = {
        "valid": (short - 1, long - short + 1),
        "same": ((short - 1 + late) // 2, long),
        "full": (0, long + short - 1),
    }[mode]
    return Array(convolution.convolve(a, v, start=start, length=length))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _sequences(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)))
    return _convolve(a, v, mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _sequences(a, v)
    return _convolve(a, flip(conj(v), 0), mode, late=v.size > a.size)
