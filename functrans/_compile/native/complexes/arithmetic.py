"""Complex arithmetic in real terms, with NumPy's results at zeros, infinities and NaN.

Nothing is simplified that would change those: a real factor keeps its imaginary zero, since that
zero times an infinity is NaN in NumPy too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from functrans._compile.native.complexes.reals import Complex, Real, choose, where
from functrans._core.spec import DType

Formula = Callable[..., Complex | Real]


def is_zero(z: Complex) -> Real:
    return z.re.equals(0) & z.im.equals(0)


def is_infinite(z: Complex) -> Real:
    return z.re.apply("isinf") | z.im.apply("isinf")


def _equal(z: Complex, w: Complex) -> Real:
    return z.re.equals(w.re) & z.im.equals(w.im)


def multiply(z: Complex, w: Complex) -> Complex:
    return Complex(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def _slant(z: Complex) -> tuple[Complex, Real]:
    """``z`` over its larger part, and ``abs(z) ** 2`` over that part. Neither overflows."""
    is_flat = abs(z.re) >= abs(z.im)
    larger, smaller = choose(is_flat, z, z.swapped())
    ratio = smaller / larger
    return Complex(where(is_flat, 1, ratio), where(is_flat, ratio, 1)), larger + smaller * ratio


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, as in NumPy, where dividing by zero divides each part by it."""
    (across, up), size = _slant(w)
    turned = Complex(z.re * across + z.im * up, z.im * across - z.re * up)
    by_zero = is_zero(w)
    (re, im), factor = choose(by_zero, z, turned), where(by_zero, math.inf, 1 / size)
    return Complex(re * factor, im * factor)


def _reciprocal(z: Complex) -> Complex:
    (across, up), size = _slant(z)
    return Complex(across / size, -up / size)


class Scaled(NamedTuple):
    """A number times a power of four, so that its squares neither overflow nor underflow."""

    z: Complex
    factor: float  # by which a small number has grown, and a large one has shrunk
    is_large: Real
    is_small: Real

    def by_size(self, large: float, small: float, otherwise: float) -> Real:
        return where(self.is_large, large, where(self.is_small, small, self.z.re.like(otherwise)))


def scaled(z: Complex) -> Scaled:
    limit = 2.0 ** int(0.35 * np.finfo(z.re.dtype).maxexp)
    size, factor = abs(z.re) + abs(z.im), limit * limit
    sizes = Scaled(z, factor, size > limit, size < 1 / limit)
    scale = sizes.by_size(1 / factor, factor, 1)
    return sizes._replace(z=Complex(z.re * scale, z.im * scale))


def squared_magnitude(z: Complex) -> Real:
    """An infinite part makes it infinite, even beside a NaN."""
    return where(is_infinite(z), math.inf, z.re * z.re + z.im * z.im)


def magnitude(z: Complex) -> Real:
    """Unlike C's ``hypot``, this is a few instructions that work on whole vectors."""
    near = scaled(z)
    return squared_magnitude(near.z).apply("sqrt") * near.by_size(near.factor, 1 / near.factor, 1)


def _sign(z: Complex) -> Complex:
    size, is_wide, is_tall = magnitude(z), z.re.apply("isinf"), z.im.apply("isinf")
    re, im = (where(x > 0, 1, x.like(-1)) for x in z)
    along_an_axis = Complex(where(is_wide, re, 0), where(is_wide, 0, im))
    far = choose(is_wide & is_tall, z.like(complex(math.nan, math.nan)), along_an_axis)
    finite = choose(size.equals(0), z.like(0), Complex(z.re / size, z.im / size))
    return choose(size.equals(math.inf), far, finite)


def _sqrt(z: Complex) -> Complex:
    """The root's larger part comes from a sum that cannot cancel, and the other from that."""
    near = scaled(z)
    root = math.sqrt(near.factor)
    mean = (abs(near.z.re) + squared_magnitude(near.z).apply("sqrt")) * 0.5
    is_tall = z.im.apply("isinf")
    larger = where(is_tall, math.inf, mean.apply("sqrt") * near.by_size(root, 1 / root, 1))
    smaller = where(is_tall | larger.equals(0), larger, abs(z.im) / (larger + larger))
    re, im = choose(z.re < 0, Complex(smaller, larger), Complex(larger, smaller))
    return Complex(re, im.apply("copysign", z.im))


def _astype(x: Complex | Real, dtype: DType) -> Complex | Real:
    if dtype.kind != "c":
        assert isinstance(x, Complex)
        return ~is_zero(x) if dtype.kind == "b" else x.re.apply("astype", dtype=dtype)

    def converted(part: Real) -> Real:
        real = np.finfo(dtype).dtype
        return part if part.dtype == real else part.apply("astype", dtype=real)

    if isinstance(x, Complex):
        return Complex(*map(converted, x))
    return Complex(re := converted(x), re.like(0))


FORMULAS: dict[str, Formula] = {
    "complex": Complex,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "astype": _astype,
    "where": choose,
    "positive": lambda z: z,
    "negative": lambda z: Complex(-z.re, -z.im),
    "conjugate": lambda z: Complex(z.re, -z.im),
    "rint": lambda z: Complex(z.re.apply("rint"), z.im.apply("rint")),
    "add": lambda z, w: Complex(z.re + w.re, z.im + w.im),
    "subtract": lambda z, w: Complex(z.re - w.re, z.im - w.im),
    "multiply": multiply,
    "square": lambda z: multiply(z, z),
    "scale": lambda z, w: choose(is_zero(z), z.like(0), multiply(z, w)),
    "scale_either": lambda z, w: choose(is_zero(z) | is_zero(w), z.like(0), multiply(z, w)),
    "divide": divide,
    "divide_or_zero": lambda z, w: divide(z, choose(is_zero(w), w.like(math.inf), w)),
    "reciprocal": _reciprocal,
    "absolute": magnitude,
    "squared_magnitude": squared_magnitude,
    "sign": _sign,
    "sqrt": _sqrt,
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "isnan": lambda z: z.re.apply("isnan") | z.im.apply("isnan"),
    "isinf": is_infinite,
    "isfinite": lambda z: z.re.apply("isfinite") & z.im.apply("isfinite"),
    "logical_not": is_zero,
}
