"""Iterations for the root of one equation. They take the steps that SciPy's take.

So where there are several roots they find the same one. The function's values are constants here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from functrans._toolboxes.covering import open_ended

Scalar = Callable[[float], float]


class Found(NamedTuple):
    root: float
    iterations: int
    calls: int
    has_converged: bool


def brent(
    f: Scalar,
    ends: tuple[float, float],
    values: tuple[float, float],
    xtol: float,
    rtol: float,
    most: int,
    is_hyperbolic: bool = False,
) -> Found:
    """The root lies between ``best`` and ``far``. ``last`` is the point before the best."""
    (last, best), (at_last, at_best) = ends, values
    far, at_far, step, earlier_step = last, at_last, best - last, best - last
    if at_last == 0:
        best, at_best = last, at_last
    count, is_done = 0, at_best == 0
    while not is_done and count < most:
        if at_last != 0 and at_best != 0 and (at_last < 0) != (at_best < 0):
            far, at_far = last, at_last
            step = earlier_step = best - last
        if abs(at_far) < abs(at_best):
            last, best, far = best, far, best
            at_last, at_best, at_far = at_best, at_far, at_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        count, is_done = count + 1, (at_best == 0) | (abs(half) < least)
        if not is_done:
            near_slope = (at_last - at_best) / (last - best)
            far_slope = (at_far - at_best) / (far - best)
            if last == far:
                trial = -at_best / near_slope
            elif is_hyperbolic:
                trial = -at_best * (at_far - at_last) / (at_far * near_slope - at_last * far_slope)
            else:
                spread = far_slope * near_slope * (at_far - at_last)
                trial = -at_best * (at_far * far_slope - at_last * near_slope) / spread
            is_promising = (abs(earlier_step) > least) & (abs(at_best) < abs(at_last))
            if is_promising and 2 * abs(trial) < min(abs(earlier_step), 3 * abs(half) - least):
                earlier_step, step = step, trial
            else:
                earlier_step = step = half
            last, at_last = best, at_best
            best = best + (step if abs(step) > least else math.copysign(least, half))
            at_best = f(best)
    return Found(best, count, count + 1 + (count == 0), is_done)


def bisect(
    f: Scalar,
    ends: tuple[float, float],
    values: tuple[float, float],
    xtol: float,
    rtol: float,
    most: int,
) -> Found:
    low, width = ends[0], ends[1] - ends[0]
    middle = ends[0] if values[0] == 0 else ends[1]
    count, is_done = 0, (values[0] == 0) | (values[1] == 0)
    while not is_done and count < most:
        count, width = count + 1, width / 2
        middle = low + width
        at_middle = f(middle)
        if (at_middle < 0) == (values[0] < 0):
            low = middle
        is_done = (at_middle == 0) | (abs(width) < xtol + rtol * abs(middle))
    return Found(middle, count, count + 2, is_done)


def newton(
    f: Scalar, slope: Scalar, curvature: Scalar | None, x: float, tol: float, rtol: float, most: int
) -> Found:
    """Halley's method, if there is a curvature."""
    count, calls, is_done, is_stuck = 0, 0, open_ended(np.False_), np.False_
    while not (is_done | is_stuck) and count < most:
        value, calls = f(x), calls + 1
        is_done = value == 0
        if not is_done:
            rise, count, calls = slope(x), count + 1, calls + 1
            is_stuck = rise == 0
            if not is_stuck:
                step = value / rise
                if curvature is not None:
                    bend, calls = step * curvature(x) / rise / 2, calls + 1
                    step = step / (1 - bend) if abs(bend) < 1 else step
                x, is_done = x - step, abs(step) <= tol + rtol * abs(x)
    return Found(x, count, calls, is_done)


def secant(f: Scalar, old: float, new: float, tol: float, rtol: float, most: int) -> Found:
    at_old, at_new = f(old), f(new)
    if abs(at_new) < abs(at_old):
        old, new, at_old, at_new = new, old, at_new, at_old
    count, is_done, is_stuck = 0, open_ended(np.False_), np.False_
    while not (is_done | is_stuck) and count < most:
        count, is_stuck = count + 1, at_new == at_old
        if is_stuck:
            new, is_done = (old + new) / 2, old == new
        else:
            old, new = new, new - at_new * (new - old) / (at_new - at_old)
            is_done = abs(new - old) <= tol + rtol * abs(old)
            if not is_done:
                at_old, at_new = at_new, f(new)
    return Found(new, count, count + 1, is_done)
