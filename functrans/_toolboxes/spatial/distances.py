"""Distances between points. Each metric works along a last axis."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.spatial
from scipy.spatial import distance

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray
from functrans._routing.router import call_now
from functrans._toolboxes.covering import Function, array, covers, known, unsupported

Weights = NDArray | None


def _total(terms: NDArray, w: Weights) -> NDArray:
    return np.sum(terms if w is None else terms * array(w), -1)


def _root(x: NDArray, p: float = 2) -> NDArray:
    """A point's distance from itself is constant, where the root of zero would have no slope."""
    is_zero = x == 0
    safe = np.where(is_zero, 1, x)
    return np.where(is_zero, 0, np.sqrt(safe) if p == 2 else safe ** (1 / p))[()]


def minkowski(u: NDArray, v: NDArray, p: float = 2, w: Weights = None) -> NDArray:
    if (p := float(known(p, "the power of a distance"))) == math.inf:
        return np.max(abs(u - v) if w is None else abs(u - v) * (array(w) > 0), -1)
    if p == 1:
        return _total(abs(u - v), w)
    return _root(_total((u - v) ** 2 if p == 2 else abs(u - v) ** p, w), p)


def _cosine(u: NDArray, v: NDArray, w: Weights = None) -> NDArray:
    return 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))


def _correlation(u: NDArray, v: NDArray, w: Weights = None) -> NDArray:
    u, v = (x - (_total(x, w) / _total(np.ones(x.shape), w))[..., None] for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: NDArray, v: NDArray, w: Weights = None) -> NDArray:
    sizes = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(sizes == 0, 1, sizes), w)


_METRICS: dict[str, Function] = {
    "minkowski": minkowski,
    "euclidean": lambda u, v, w=None: minkowski(u, v, 2, w),
    "cityblock": lambda u, v, w=None: minkowski(u, v, 1, w),
    "chebyshev": lambda u, v, w=None: minkowski(u, v, math.inf, w),
    "sqeuclidean": lambda u, v, w=None: _total((u - v) ** 2, w),
    "seuclidean": lambda u, v, V: minkowski(u, v, 2, 1 / array(V)),
    "mahalanobis": lambda u, v, VI: _root(np.sum((u - v) @ array(VI) * (u - v), -1)),
    "braycurtis": lambda u, v, w=None: _total(abs(u - v), w) / _total(abs(u + v), w),
    "canberra": _canberra,
    "cosine": _cosine,
    "correlation": _correlation,
}


def _between(
    metric: str | Callable[..., float], points: NDArray, u: NDArray, v: NDArray, **options: object
) -> NDArray:
    """``points`` are all of them, from which two metrics get their default scales."""
    name = metric if isinstance(metric, str) else metric.__name__
    if callable(metric) and metric is not getattr(distance, name, None):
        pairs = (x.reshape(-1, x.shape[-1]) for x in np.broadcast_arrays(u, v))
        found = array(
            [call_now(metric, a, b, **options) for a, b in zip(*pairs, strict=True)], float
        )
        return found.reshape(np.broadcast_shapes(u.shape, v.shape)[:-1])
    unsupported("spatial.distance", metric=name not in _METRICS)
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(points, 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(points.T))).T
    return _METRICS[name](u, v, **options)


def _points(x: NDArray) -> NDArray:
    if (x := array(x, float)).ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return x


@covers(distance.cdist)
def cdist(
    XA: NDArray, XB: NDArray, metric: str = "euclidean", *, out: None = None, **options: object
) -> NDArray:
    unsupported("spatial.distance.cdist", out=out is not None)
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    return _between(metric, np.concatenate([a, b]), a[:, None], b, **options)


@covers(distance.pdist)
def pdist(X: NDArray, metric: str = "euclidean", *, out: None = None, **options: object) -> NDArray:
    unsupported("spatial.distance.pdist", out=out is not None)
    first, second = np.triu_indices(len(x := _points(X)), 1)
    return _between(metric, x, x[first], x[second], **options)


@covers(distance.squareform)
def squareform(X: NDArray, force: str = "no", checks: bool = True) -> NDArray:
    x = array(X)
    if x.ndim == 2 and x.shape[0] == x.shape[1] and force.lower() != "tomatrix":
        if checks:
            require(
                detached(x) == detached(x.T), ValueError, "Distance matrix 'X' must be symmetric."
            )
            require(
                detached(np.diagonal(x)) == 0,
                ValueError,
                "Distance matrix 'X' diagonal must be zero.",
            )
        return x[np.triu_indices(len(x), 1)]
    if x.ndim != 1 or force.lower() == "tovector":
        raise ValueError(
            "The first argument must be a condensed vector or a square matrix, as `force` allows."
        )
    places = distance.squareform(np.arange(1, len(x) + 1))
    return np.concatenate([np.zeros(1, x.dtype), x])[places]


def _of_one_pair(
    metric: Function, u: NDArray, v: NDArray, *args: object, **options: object
) -> float:
    return metric(array(u, float), array(v, float), *args, **options)


for _name, _metric in _METRICS.items():
    covers(getattr(distance, _name))(functools.partial(_of_one_pair, _metric))
covers(scipy.spatial.distance_matrix)(
    lambda x, y, p=2, threshold=None: cdist(x, y, "minkowski", p=p)
)
