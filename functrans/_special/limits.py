"""The limit of the derivative from each side, extrapolated from ever nearer points.

Far points are spoilt by curvature and near ones by rounding, so the search comes in from afar, and
stops once its estimate is good or has begun to get worse.
"""

import functools
from typing import NamedTuple

import numpy as np

from functrans._array.array import detached
from functrans._special.neighbours import Neighbours, Numbers, greatest

_FIRST_STEP, _SHRINKAGE, _MOST_STEPS = 2.0**-5, 4.0, 18
_DEPTH = 4  # points to extrapolate from
_BY_BRANCHES = "where only branches lead to the value, as in a bisection, and they have no slope"


def _weights(first: int, count: int) -> Numbers:
    """Of some of the points, in the value at zero of the polynomial through them."""
    found = np.linalg.inv(np.vander(_SHRINKAGE ** -np.arange(count), increasing=True))[0]
    return np.pad(found, (first, _DEPTH - count - first))[:, None, None]


# If two estimates from different points agree, the slope neither diverges nor creeps as a root
# does.
_LIMIT, _ERROR = _weights(0, _DEPTH), _weights(1, _DEPTH - 1) - _weights(0, _DEPTH - 1)


def _extrapolated(points: Numbers) -> tuple[Numbers, Numbers]:
    limit, error = (np.sum(x * points, 0).astype(points.dtype) for x in (_LIMIT, _ERROR))
    return limit, abs(detached(error))


class Search(NamedTuple):
    """Each array has an axis for the two sides, before that of the elements."""

    turn: Numbers  # the first looks very near, and the others come in from afar
    values: Numbers  # at the last few points, along a first axis
    slopes: Numbers
    limit: Numbers  # the best so far
    error: Numbers
    worst: Numbers  # its greatest error, relative to the greatest slope
    is_done: Numbers
    is_outside: Numbers  # of the function's domain, at every point so far

    @property
    def last_step(self) -> Numbers:
        return _FIRST_STEP * _SHRINKAGE ** (2.0 - self.turn)


def search(around: Neighbours, may_stop_at_once: Numbers, is_flat: Numbers) -> Search:
    nothing = np.zeros((2, around.slope.size), around.slope.dtype)
    start = Search(
        turn=np.intp(0),
        values=np.full((_DEPTH, 2, around.value.size), np.nan, around.value.dtype),
        slopes=np.stack([nothing] * _DEPTH),
        limit=nothing,
        error=nothing.real,
        worst=np.full(2, np.inf),
        is_done=np.zeros(2, bool),
        is_outside=np.ones(2, bool),
    )
    return around.repeat(
        lambda x: ~np.all(x.is_done) & (x.turn <= _MOST_STEPS),
        functools.partial(_step, around, may_stop_at_once, is_flat),
        start,
    )


def _step(around: Neighbours, may_stop_at_once: Numbers, is_flat: Numbers, last: Search) -> Search:
    is_first = last.turn == 0
    size = np.where(is_first, around.near, last.last_step / _SHRINKAGE)
    value, slope = around.both_sides([size] * len(around.question.point))
    values = np.concatenate([last.values[1:], np.where(is_first, np.nan, value)[None]])
    slopes = np.concatenate([last.slopes[1:], slope[None]])
    around.refuse_if(is_flat & _rises_unseen(values, detached(slopes)), _BY_BRANCHES)

    limit, error = _extrapolated(slopes)
    is_counted = ~np.isinf(detached(around.slope))
    scale = np.max(greatest(np.where(is_counted, detached(slopes), 0)), 0)
    worst = greatest(np.where(is_counted, error, 0)).astype(float) / np.where(scale > 0, scale, 1)
    is_better = (worst <= around.tolerance**0.5) & (worst < last.worst)
    is_better &= _is_continuous(around, values)
    is_kept = is_better & ~last.is_done
    is_done = np.where(is_better, worst <= around.tolerance, last.worst < np.inf)
    is_done |= is_first & may_stop_at_once & _lies_between(around, detached(slope))
    is_done |= last.is_done
    # To come any nearer for the sake of a side that has no values would leave only noise.
    is_outside = last.is_outside & np.any(np.isnan(value) > np.isnan(around.value), -1)
    return Search(
        last.turn + 1,
        values,
        slopes,
        np.where(is_kept[:, None], limit, last.limit),
        np.where(is_kept[:, None], error, last.error),
        np.where(is_kept, worst, last.worst),
        is_done | (is_outside & is_done[::-1]),
        is_outside,
    )


def _is_continuous(around: Neighbours, values: Numbers) -> Numbers:
    """For each side, whether its values lead to the one at the point."""
    value, (limit, error) = around.value, _extrapolated(values)
    slack = 4 * error + around.tolerance * abs(values[0] - value)
    is_near = abs(limit - value) <= slack + around.eps ** (2 / 3) * abs(value)
    return np.all(is_near | np.all(values == value, 0) | np.isnan(value), -1)


def _lies_between(around: Neighbours, sides: Numbers) -> Numbers:
    slope, (a, b) = detached(around.slope), sides
    slack = around.tolerance * abs(slope) + 100 * around.eps * greatest(slope)
    return np.all(abs(slope - (a + b) / 2) <= 0.55 * abs(a - b) + slack)


def _rises_unseen(values: Numbers, slopes: Numbers) -> Numbers:
    """Whether the value has a steady slope, of which no path knows, as after a bisection."""
    rises = (values[:, 0] - values[:, 1]) * _SHRINKAGE ** np.arange(_DEPTH)[:, None]
    return np.all(abs(rises - rises[-1]) < 0.01 * abs(rises[-1])) & np.all(slopes == 0)
