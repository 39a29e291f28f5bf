"""Linear filters. As in SciPy, sums are in double precision, and results have the input's dtype."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage

from functrans._array.array import detached
from functrans._array.operands import is_constant
from functrans._core.spec import DType, NDArray
from functrans._routing.items import set_item
from functrans._toolboxes.covering import array, covers, doubles, number
from functrans._toolboxes.stencils import extended, sliding_sum

Output = NDArray | DType | None
Axes = Sequence[int] | None
Modes = str | Sequence[str]
Setting = TypeVar("Setting")


def delivered(values: NDArray, like: NDArray, output: Output) -> NDArray:
    if isinstance(output, np.ndarray):
        set_item(values, output, ...)
        return output
    is_complex = values.dtype.kind == "c"
    return values.astype(
        output or (np.promote_types(like.dtype, np.complex64) if is_complex else like.dtype)
    )


def each_of(setting: Sequence[Setting] | Setting, count: int) -> list[Setting]:
    if isinstance(setting, str) or not np.iterable(setting):
        return [setting] * count
    if len(found := list(setting)) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return found


def _axes(axes: Axes, ndim: int) -> list[int]:
    return list(range(ndim)) if axes is None else [int(axis) % ndim for axis in np.atleast_1d(axes)]


def _filter(
    is_flipped: bool,
    input: NDArray,
    weights: NDArray,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Axes = None,
) -> NDArray:
    x, weights, chosen = array(input), doubles(weights), _axes(axes, array(input).ndim)
    if weights.ndim != len(chosen) or not weights.size:
        raise RuntimeError("filter weights array has incorrect shape.")
    widths = [(0, 0)] * x.ndim
    for axis, length, shift in zip(
        chosen, weights.shape, each_of(origin, len(chosen)), strict=True
    ):
        before = (length - 1) // 2 - int(shift) if is_flipped else length // 2 + int(shift)
        if not 0 <= before < length:
            raise ValueError("Invalid origin")
        widths[axis] = before, length - 1 - before
    weights = np.flip(weights) if is_flipped else np.conj(weights)
    weights = np.moveaxis(
        weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim)),
        range(len(chosen)),
        sorted(chosen),
    )
    return delivered(sliding_sum(extended(doubles(x), widths, mode, cval), weights), x, output)


def _filter_1d(
    is_flipped: bool,
    input: NDArray,
    weights: NDArray,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> NDArray:
    return _filter(is_flipped, input, weights, output, mode, cval, origin, axes=[axis])


covers(ndimage.correlate)(functools.partial(_filter, False))
covers(ndimage.convolve)(functools.partial(_filter, True))
correlate1d = covers(ndimage.correlate1d)(functools.partial(_filter_1d, False))
convolve1d = covers(ndimage.convolve1d)(functools.partial(_filter_1d, True))


def _in_turn(
    filter_1d: Callable[..., NDArray],
    input: NDArray,
    output: Output,
    axes: Axes,
    **settings: object,
) -> NDArray:
    x = array(input)
    chosen = _axes(axes, x.ndim)
    each = {name: each_of(setting, len(chosen)) for name, setting in settings.items()}
    dtype = output.dtype if isinstance(output, np.ndarray) else output
    for position, axis in enumerate(chosen):
        x = filter_1d(x, axis=axis, output=dtype, **{name: each[name][position] for name in each})
    return delivered(x, x, output)


@covers(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: NDArray,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> NDArray:
    if order < 0:
        raise ValueError("order must be non-negative")
    sigma = number(sigma)
    if is_constant(sigma) and sigma <= 1e-15:
        return delivered(array(input), array(input), output)
    reach = int(detached(truncate * sigma + 0.5)) if radius is None else int(radius)
    z = np.arange(-reach, reach + 1) / sigma
    bell = np.exp(-z * z / 2)
    earlier, hermite = 0 * z, 1 + 0 * z
    for n in range(order):
        earlier, hermite = hermite, z * hermite - n * earlier
    return correlate1d(
        input, hermite * bell / (np.sum(bell) * sigma**order), axis, output, mode, cval
    )


@covers(ndimage.gaussian_filter)
def gaussian_filter(
    input: NDArray,
    sigma: float | Sequence[float],
    order: int | Sequence[int] = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int] | None = None,
    axes: Axes = None,
) -> NDArray:
    return _in_turn(
        gaussian_filter1d,
        input,
        output,
        axes,
        sigma=sigma,
        order=order,
        mode=mode,
        cval=cval,
        truncate=truncate,
        radius=radius,
    )


@covers(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: NDArray,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> NDArray:
    sums = correlate1d(doubles(input), np.ones(size := int(size)), axis, None, mode, cval, origin)
    return delivered(sums / size, array(input), output)


@covers(ndimage.uniform_filter)
def uniform_filter(
    input: NDArray,
    size: int | Sequence[int] = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Axes = None,
) -> NDArray:
    return _in_turn(
        uniform_filter1d, input, output, axes, size=size, mode=mode, cval=cval, origin=origin
    )


@covers(ndimage.laplace)
def laplace(
    input: NDArray,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
) -> NDArray:
    chosen = _axes(axes, array(input).ndim)
    modes: list[str] = each_of(mode, len(chosen))
    pairs = zip(chosen, modes, strict=True)
    terms = [correlate1d(input, [1, -2, 1], axis, None, own, cval) for axis, own in pairs]
    return delivered(sum(terms[1:], terms[0]), terms[0], output)


def _gaussian_derivatives(
    order: int, input: NDArray, sigma: float, mode: Modes, cval: float, axes: Axes, **options: float
) -> NDArray:
    chosen = _axes(axes, array(input).ndim)
    orders = order * np.eye(len(chosen), dtype=int)
    return np.stack(
        [
            gaussian_filter(input, sigma, x.tolist(), None, mode, cval, axes=chosen, **options)
            for x in orders
        ]
    )


@covers(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: NDArray,
    sigma: float,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
    **options: float,
) -> NDArray:
    terms = _gaussian_derivatives(2, input, sigma, mode, cval, axes, **options)
    return delivered(np.sum(terms, 0), terms, output)


@covers(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: NDArray,
    sigma: float,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
    **options: float,
) -> NDArray:
    terms = _gaussian_derivatives(1, input, sigma, mode, cval, axes, **options)
    return delivered(np.linalg.norm(terms, axis=0), terms, output)


def _edges(
    smoothing: Sequence[int],
    input: NDArray,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
) -> NDArray:
    x = array(input)
    modes: list[str] = each_of(mode, x.ndim)
    axis %= x.ndim
    for each in sorted(range(x.ndim), key=lambda n: n != axis):
        x = correlate1d(x, [-1, 0, 1] if each == axis else smoothing, each, None, modes[each], cval)
    return delivered(x, x, output)


covers(ndimage.sobel)(functools.partial(_edges, (1, 2, 1)))
covers(ndimage.prewitt)(functools.partial(_edges, (1, 1, 1)))
