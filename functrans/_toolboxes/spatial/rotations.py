"""``Rotation``, as unit quaternions along a last axis, with the scalar part last.

Series in the squared angle stand in near no rotation, so that every derivative is right there too.
"""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import transform

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._toolboxes.covering import array, covers

_SMALL = 1e-4  # a squared angle, below which four terms of a series reach double precision
_POLAR_STEPS = 8


def _vectors(x: NDArray, name: str, *shape: int) -> NDArray:
    if (x := array(x, float)).shape[x.ndim - len(shape) :] != shape:
        raise ValueError(
            f"Expected `{name}` to have shape (..., {', '.join(map(str, shape))}), got {x.shape}."
        )
    return x


def _square(x: NDArray) -> NDArray:
    return np.sum(x * x, -1, keepdims=True)


def _product(p: NDArray, q: NDArray) -> NDArray:
    (u, a), (v, b) = ((x[..., :3], x[..., 3:]) for x in (p, q))
    return np.concatenate(
        [a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, -1, keepdims=True)], -1
    )


def _axes_of(seq: str, least: int) -> tuple[list[int], bool]:
    """The axes as extrinsic rotations in turn, and whether they were given as intrinsic ones."""
    if not (least <= len(seq) <= 3 and re.fullmatch("[xyz]+|[XYZ]+", seq)) or re.search(
        r"(.)\1", seq
    ):
        raise ValueError(
            f"Expected up to 3 axes from 'xyz' or 'XYZ', with no two alike in a row, got {seq}"
        )
    return ["xyz".index(x) for x in seq.lower()][:: -1 if seq.isupper() else 1], seq.isupper()


class Rotation(StandIn):
    _stands_for = transform.Rotation

    def __init__(self, quaternions: NDArray) -> None:
        self._q, self.single, self.shape = (
            quaternions,
            quaternions.ndim == 1,
            quaternions.shape[:-1],
        )

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._q)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Rotation"]:
        return (self[n] for n in range(len(self)))

    def __getitem__(self, indexer: int | slice | NDArray) -> "Rotation":
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return Rotation(self._q[indexer])

    def __mul__(self, other: transform.Rotation) -> "Rotation":
        return (
            from_quat(_product(self._q, _adopt(other)._q))
            if isinstance(other, transform.Rotation)
            else NotImplemented
        )

    def __pow__(self, n: float) -> "Rotation":
        return from_rotvec(n * self.as_rotvec())

    def inv(self) -> "Rotation":
        return Rotation(self._q * np.array([-1, -1, -1, 1]))

    def apply(self, vectors: NDArray, inverse: bool = False) -> NDArray:
        return (
            (self.inv() if inverse else self).as_matrix()
            @ _vectors(vectors, "vectors", 3)[..., None]
        )[..., 0]

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> NDArray:
        q = self._q.copy()
        if canonical:  # the first of w, x, y and z that is not zero is positive
            q = np.where(np.sign(detached(q)) @ np.array([[4], [2], [1], [8]]) < 0, -q, q)
        return np.roll(q, 1, -1) if scalar_first else q

    def as_matrix(self) -> NDArray:
        v, w = self._q[..., :3], self._q[..., 3:, None]
        across = np.cross(np.eye(3), v[..., None, :])
        return (
            (w * w - _square(v)[..., None]) * np.eye(3)
            + 2 * v[..., None] * v[..., None, :]
            + 2 * w * across
        )

    def as_rotvec(self, degrees: bool = False) -> NDArray:
        q = self.as_quat(canonical=True)
        v, w = q[..., :3], q[..., 3:]
        is_small = detached(square := _square(v)) < _SMALL
        sine = np.sqrt(np.where(is_small, 1, square))
        series = 1 + square * (1 / 6 + square * (3 / 40 + square * 5 / 112))
        found = 2 * v * np.where(is_small, series, np.arctan2(sine, w) / sine)
        return np.rad2deg(found) if degrees else found

    def as_mrp(self) -> NDArray:
        q = np.where(detached(self._q[..., 3:]) < 0, -self._q, self._q)
        return q[..., :3] / (1 + q[..., 3:])

    def magnitude(self) -> NDArray:
        return 2 * np.arctan2(np.linalg.norm(self._q[..., :3], axis=-1), abs(self._q[..., 3]))

    def as_euler(
        self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False
    ) -> NDArray:
        """By the method of Bernardes and Viollet. In gimbal lock the last angle is zero."""
        (i, j, k), is_intrinsic = _axes_of(seq, 3)
        is_proper, k = i == k, 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = self._q[..., 3], self._q[..., i], self._q[..., j], self._q[..., k] * sign
        if not is_proper:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
        mean, gap = np.arctan2(b, a), np.arctan2(d, c)
        side = 1 if is_intrinsic else -1
        gap = np.where(abs(detached(middle)) <= 1e-7, side * mean, gap)
        mean = np.where(abs(detached(middle) - np.pi) <= 1e-7, side * gap, mean)
        angles = [
            mean - gap,
            middle if is_proper else middle - np.pi / 2,
            (mean + gap) * (1 if is_proper else sign),
        ]
        found = np.stack(angles[::-side], -1)
        found = found - 2 * np.pi * np.sign(detached(found)) * (abs(detached(found)) > np.pi)
        return np.rad2deg(found) if degrees else found


def _adopt(rotation: transform.Rotation, method: str = "") -> Rotation:
    return rotation if type(rotation) is Rotation else Rotation(array(rotation.as_quat()))


ADOPTED[transform.Rotation] = _adopt


@covers(transform.Rotation.from_quat)
def from_quat(quat: NDArray, *, scalar_first: bool = False) -> Rotation:
    q = _vectors(quat, "quat", 4)
    require(
        detached(square := _square(q)) != 0, ValueError, "Found zero norm quaternions in `quat`."
    )
    return Rotation((np.roll(q, -1, -1) if scalar_first else q) / np.sqrt(square))


@covers(transform.Rotation)
def _constructed(
    quat: NDArray, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Rotation:
    return from_quat(quat, scalar_first=scalar_first)


@covers(transform.Rotation.from_rotvec)
def from_rotvec(rotvec: NDArray, degrees: bool = False) -> Rotation:
    v = _vectors(rotvec, "rot_vec", 3) * (np.pi / 360 if degrees else 0.5)
    is_small = detached(square := _square(v)) < _SMALL
    half = np.sqrt(np.where(is_small, 1, square))
    scale = np.where(
        is_small, 1 - square / 6 * (1 - square / 20 * (1 - square / 42)), np.sin(half) / half
    )
    scalar = np.where(
        is_small, 1 - square / 2 * (1 - square / 12 * (1 - square / 30)), np.cos(half)
    )
    return Rotation(np.concatenate([v * scale, scalar], -1))


@covers(transform.Rotation.from_mrp)
def from_mrp(mrp: NDArray) -> Rotation:
    square = _square(v := _vectors(mrp, "mrp", 3))
    return Rotation(np.concatenate([2 * v, 1 - square], -1) / (1 + square))


@covers(transform.Rotation.from_euler)
def from_euler(seq: str, angles: NDArray, degrees: bool = False) -> Rotation:
    axes, is_intrinsic = _axes_of(seq, 1)
    halves = _vectors(np.atleast_1d(array(angles, float)), "angles", len(axes)) * (
        np.pi / 360 if degrees else 0.5
    )
    pairs = zip(
        axes, np.moveaxis(halves[..., None], -2, 0)[:: -1 if is_intrinsic else 1], strict=True
    )
    turns = [np.sin(half) * np.eye(4)[axis] + np.cos(half) * np.eye(4)[3] for axis, half in pairs]
    return Rotation(functools.reduce(lambda so_far, turn: _product(turn, so_far), turns))


@covers(transform.Rotation.from_matrix)
def from_matrix(matrix: NDArray, *, assume_valid: bool = False) -> Rotation:
    m = _vectors(matrix, "matrix", 3, 3)
    require(
        np.linalg.det(detached(m)) > 0,
        ValueError,
        "Non-positive determinant (left-handed or null coordinate frame) in rotation matrix.",
    )
    for _ in range(
        0 if assume_valid else _POLAR_STEPS
    ):  # to the nearest rotation, by Newton's method
        cofactors = np.cross(np.roll(m, -1, -2), np.roll(m, -2, -2))
        size = np.cbrt(np.sum(m * cofactors, (-2, -1), keepdims=True) / 3)
        m = (m / size + cofactors / size**2) / 2
    trace, skew = np.trace(m, axis1=-2, axis2=-1)[..., None, None], m - np.swapaxes(m, -2, -1)
    axis = np.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)[..., None, :]
    # Each row is a multiple of the quaternion, and the one with the largest diagonal is accurate.
    upper = np.concatenate(
        [m + np.swapaxes(m, -2, -1) + (1 - trace) * np.eye(3), np.swapaxes(axis, -2, -1)], -1
    )
    rows = np.concatenate([upper, np.concatenate([axis, 1 + trace], -1)], -2)
    best = np.argmax(np.diagonal(detached(rows), axis1=-2, axis2=-1), -1)
    return from_quat(
        np.take_along_axis(rows, np.reshape(best, (*np.shape(best), 1, 1)), -2)[..., 0, :]
    )


@covers(transform.Rotation.concatenate)
def concatenate(rotations: Sequence[transform.Rotation]) -> Rotation:
    return Rotation(np.concatenate([np.atleast_2d(_adopt(x)._q) for x in rotations]))
