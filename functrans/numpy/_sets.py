"""Arrays as sets. Results are always sorted, and a repeated value is credited to its first copy."""

import math
from typing import Any

import numpy as np

from functrans._array.operands import as_array
from functrans._array.registry import implements
from functrans.numpy._composition import composed

# NumPy exports no names for the types of these results.
_All, _Counts, _Inverse = (
    type(f([])) for f in (np.unique_all, np.unique_counts, np.unique_inverse)
)


def _flat(x: Any) -> Any:
    return np.ravel(as_array(x))


def _run_starts(rows: Any, equal_nan: bool) -> Any:
    """Which of the sorted rows differ from the one before."""
    differs = rows[1:] != rows[:-1]
    if equal_nan and rows.dtype.kind in "fc":
        differs &= ~np.isnan(rows[:-1])  # NaN sorts last, so only NaN follows it
    return np.concatenate([np.ones(min(len(rows), 1), bool), differs.any(axis=1)])


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    array: Any = as_array(ar)
    items = _flat(array) if axis is None else np.moveaxis(array, axis, 0)
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    order = np.lexsort(rows.T[::-1]) if rows.shape[1] else as_array(np.arange(len(rows)))
    is_start = _run_starts(rows[order], equal_nan and items.ndim == 1)
    (starts,) = np.nonzero(is_start)
    first = order[starts]
    found = [items[first] if axis is None else np.moveaxis(items[first].copy(), 0, axis)]
    if return_index:
        found.append(first)
    if return_inverse:
        inverse = np.zeros_like(order)
        inverse[order] = np.cumsum(is_start) - 1
        found.append(inverse.reshape(array.shape) if axis is None else inverse)
    if return_counts:
        found.append(np.diff(starts, append=len(rows)))
    return tuple(found) if len(found) > 1 else found[0]


@composed(np.unique_all)
def unique_all(x: Any) -> Any:
    return _All(*unique(x, True, True, True, equal_nan=False))


@composed(np.unique_counts)
def unique_counts(x: Any) -> Any:
    return _Counts(*unique(x, return_counts=True, equal_nan=False))


@composed(np.unique_inverse)
def unique_inverse(x: Any) -> Any:
    return _Inverse(*unique(x, return_inverse=True, equal_nan=False))


@composed(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


@composed(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    needles, members = _flat(element), np.sort(_flat(test_elements))
    np.isin(np.zeros(1, needles.dtype), np.zeros(1, members.dtype), kind=kind)  # NumPy's errors
    if members.size:
        found = members[np.searchsorted(members[:-1], needles)] == needles
    else:
        found = np.zeros_like(needles, bool)
    return (~found if invert else found).reshape(as_array(element).shape)


@composed(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    (left, left_places), (right, right_places) = (
        (x, as_array(np.arange(x.size))) if assume_unique else unique(x, return_index=True)
        for x in map(_flat, (ar1, ar2))
    )
    both = np.concatenate([left, right])
    order = np.argsort(both, stable=True)
    (repeats,) = np.nonzero(both[order[1:]] == both[order[:-1]])
    common = both[order[repeats]]
    if not return_indices:
        return common
    return common, left_places[order[repeats]], right_places[order[repeats + 1] - left.size]


@composed(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([_flat(ar1), _flat(ar2)]))


@composed(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    candidates = _flat(ar1) if assume_unique else unique(ar1)
    return candidates[isin(candidates, ar2, invert=True)]


@composed(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = np.sort(np.concatenate([(_flat if assume_unique else unique)(x) for x in (ar1, ar2)]))
    is_start = _run_starts(both[:, None], equal_nan=False)
    return both[is_start & np.concatenate([is_start[1:], is_start[:1]])]
