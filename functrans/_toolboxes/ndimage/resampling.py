"""Images at points between their samples, by cardinal B-splines."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from functrans._array.array import detached
from functrans._core.spec import NDArray, Shape
from functrans._structure.matrices import assembled
from functrans._structure.sparse_solve import solve_sparse
from functrans._toolboxes.covering import array, covers, doubles, known
from functrans._toolboxes.ndimage.filters import Output, delivered, each_of
from functrans._toolboxes.stencils import extended, folded, tensor_product

_MARGIN = 12  # of samples that SciPy adds for the modes which its spline filter lacks
_PADDED = ("nearest", "grid-constant")


def _basis(x: NDArray, order: int) -> tuple[NDArray, NDArray]:
    """The samples around some points and their weights, along a last axis."""
    x = x[..., None] + (order + 1) / 2
    last = np.floor(detached(x))
    part, weights = x - last, np.ones(x.shape)
    for degree in range(1, order + 1):
        rise, edge = (part + np.arange(degree)[::-1]) / degree, np.zeros(x.shape)
        weights = np.concatenate([(1 - rise) * weights, edge], -1) + np.concatenate(
            [edge, rise * weights], -1
        )
    return last.astype(np.intp) + np.arange(-order, 1), weights


def _fold_of(mode: str) -> str:
    """How a spline's coefficients go on beyond the ends."""
    return mode if mode in ("reflect", "grid-mirror", "grid-wrap") else "mirror"


@covers(ndimage.spline_filter1d)
def spline_filter1d(
    input: NDArray,
    order: int = 3,
    axis: int = -1,
    output: Output = np.float64,
    mode: str = "mirror",
) -> NDArray:
    x = np.moveaxis(doubles(input), axis, 0)
    if order > 1:
        numbers, weights = _basis(np.arange(count := len(x), dtype=float), order)
        columns = folded(numbers, count, "reflect" if mode == "nearest" else _fold_of(mode)).ravel()
        rows = np.repeat(np.arange(count), order + 1)
        x = solve_sparse(
            assembled((count, count), rows, columns, array(weights.ravel()), "csc", False),
            x.reshape(count, -1),
        ).reshape(x.shape)
    return delivered(np.moveaxis(x, 0, axis), x, None if x.dtype.kind == "c" else output)


@covers(ndimage.spline_filter)
def spline_filter(
    input: NDArray, order: int = 3, output: Output = np.float64, mode: str = "mirror"
) -> NDArray:
    x = doubles(input)
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, None, mode)
    return delivered(x, x, None if x.dtype.kind == "c" else output)


@covers(ndimage.map_coordinates)
def map_coordinates(
    input: NDArray,
    coordinates: NDArray,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> NDArray:
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")
    image, points = array(input), array(coordinates, float)
    if len(points) != image.ndim or points.ndim < 2:
        raise RuntimeError("invalid shape for coordinate array")
    c, is_outside, bases = doubles(image), np.False_, []
    if prefilter and order > 1:
        margin = _MARGIN * (mode in _PADDED)
        c = spline_filter(extended(c, [(margin, margin)] * c.ndim, mode, cval), order, None, mode)
        points = points + margin
    if mode == "grid-constant":  # whatever lies beyond is the same as this border
        c, points = extended(c, [(1, 1)] * c.ndim, mode, cval), points + 1
    for x, length in zip(points, c.shape, strict=True):
        is_beyond = (detached(x) < 0) | (detached(x) > length - 1)
        if mode == "wrap":  # whose first and last samples are in one place
            x = np.where(is_beyond, x % max(length - 1, 1), x)
        numbers, weights = _basis(x, order)
        bases.append(
            (folded(numbers, length, "nearest" if mode in _PADDED else _fold_of(mode)), weights)
        )
        is_outside = is_outside | is_beyond
    values = tensor_product(c, bases)
    values = np.where(is_outside, cval, values) if mode == "constant" else values
    return delivered(
        np.floor(abs(values) + 0.5) * np.sign(values)
        if image.dtype.kind in "iu" and output is None
        else values,
        image,
        output,
    )


@covers(ndimage.shift)
def shift(
    input: NDArray,
    shift: float | Sequence[float],
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> NDArray:
    grid = np.indices(np.shape(input))
    points = [x - by for x, by in zip(grid, each_of(shift, len(grid)), strict=True)]
    return map_coordinates(input, points, output, order, mode, cval, prefilter)


@covers(ndimage.affine_transform)
def affine_transform(
    input: NDArray,
    matrix: NDArray,
    offset: float | Sequence[float] = 0.0,
    output_shape: Shape | None = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> NDArray:
    matrix, count = array(matrix, float), np.ndim(input)
    shape = output_shape or np.shape(output if isinstance(output, np.ndarray) else input)
    if matrix.ndim == 2 and matrix.shape[1] == count + 1:
        matrix, offset = matrix[:count, :count], matrix[:count, count]
    points = np.moveaxis(np.indices(shape), 0, -1) @ (
        np.diag(matrix) if matrix.ndim == 1 else matrix
    ).T + array(offset, float)
    return map_coordinates(input, np.moveaxis(points, -1, 0), output, order, mode, cval, prefilter)


@covers(ndimage.zoom)
def zoom(
    input: NDArray,
    zoom: float | Sequence[float],
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> NDArray:
    lines = []
    for length, factor in zip(np.shape(input), each_of(zoom, np.ndim(input)), strict=True):
        count = round(length * float(known(factor, "the factor of zoom")))
        lines.append(
            (np.arange(count) + 0.5) * length / count - 0.5
            if grid_mode
            else np.linspace(0, length - 1, count)
        )
    return map_coordinates(
        input, np.meshgrid(*lines, indexing="ij"), output, order, mode, cval, prefilter
    )
