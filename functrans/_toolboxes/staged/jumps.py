"""What an integral's derivative gains, where the integrand jumps at a place that moves.

Let the switch come later by ``delay``. The solution then goes on for that long at the rate from
before it, and so for that much less at the rate from after. The delay's value is zero, so both
rates are taken at their own sides of the switch, and no value changes. Its derivative is the
implicit one.
"""

from collections.abc import Callable

import numpy as np

from functrans._array.array import detached
from functrans._core.spec import NDArray
from functrans._ops.unknown import Refusal
from functrans._structure.implicit import diagonal_inverse, exact_only_to, implicit, unless
from functrans._toolboxes.covering import Function, muted
from functrans._toolboxes.switches import standing

Path = Callable[[float], tuple[float, NDArray]]  # from 0 to 1, a time and a state

_MOST_JUMPS = 16  # in one step
# A switch is bracketed to these shares of the step and of the time. Any nearer, its level could be
# 0.
_NARROWEST, _ROUNDING = 2.0**-32, 2.0**-42
_UNLOCATED = Refusal(
    "the function that is integrated jumps at a place whose own derivative cannot be found.",
    "Split the integration there, with an event if the place is not known beforehand.",
)


def jump_terms(rate: Function, order: int, path: Path) -> NDArray:
    """Zeros, with the derivatives that the jumps along one step add to its result."""
    rate, low = muted(rate), np.float64(0)
    mark, last = (standing(rate, order, *path(end)).signature for end in (low, low + 1))
    start, end = (detached(path(end)[0]) for end in (low, low + 1))
    least = np.fmax(_NARROWEST, _ROUNDING * abs(end) / np.maximum(abs(end - start), 1e-300))
    total, count = np.zeros_like(path(low)[1]), 0
    while mark != last and count < _MOST_JUMPS:
        high, next_mark = np.float64(1), last
        while high - low > least:
            middle = (low + high) / 2
            found = standing(rate, order, *path(middle)).signature
            if found == mark:
                low = middle
            else:
                high, next_mark = middle, found
        total = total + _term(rate, order, path(low - least), path(high + least))
        low, mark, count = high, next_mark, count + 1
    return total


def _term(
    rate: Function, order: int, before: tuple[float, NDArray], after: tuple[float, NDArray]
) -> NDArray:
    def advance(t: float, y: NDArray, length: float) -> NDArray:
        slope = rate(t, y)
        return length * (rate(t + length / 2, y + length / 2 * slope) if order > 1 else slope)

    def level(delay: NDArray) -> NDArray:
        return standing(rate, order, before[0] + delay, before[1] + advance(*before, delay)).level

    rates = rate(*before), rate(*after)
    levels = detached(standing(rate, order, *before).level * standing(rate, order, *after).level)
    is_located = (levels < 0) & np.isfinite(levels)
    is_jump = np.any(abs(detached(rates[0] - rates[1])) > 1e-6 * abs(detached(rates[0])))
    delay = unless(is_located | ~is_jump, before[0] + np.sum(before[1]).real, _UNLOCATED)
    if is_located:
        delay = implicit("a switch", level, np.float64(0), diagonal_inverse)
    gain = advance(*before, delay)
    gain = gain + advance(after[0] + delay, after[1] + gain, -delay)
    return gain + exact_only_to(2, delay, "an integral across a jump") if order > 2 else gain
