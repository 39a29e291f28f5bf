"""Finite differences that find their own step, and say how far they can be trusted.

No one step suits both ``log`` at 1e-6 and ``log`` at 1e7, or ``sin`` there. So each slope is
measured on a ladder of steps, which goes down while the curve bends within a step, and up while
rounding hides the change. Most slopes are settled by the first rung.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from functrans._core.spec import NDArray

_RUNGS_DOWN, _RUNGS_UP = 4, 8
_CAUTION = 10  # an error is estimated from five values, so it may well come out too low


class Slopes(NamedTuple):
    """The derivative of each output along one direction."""

    value: NDArray
    rounding: NDArray  # the error that comes of rounding the inputs and outputs
    roughness: NDArray  # the error that shows in the samples: curvature, and noise from inside
    step: NDArray

    @property
    def error(self) -> NDArray:
        error: NDArray = np.nan_to_num(self.rounding + self.roughness, nan=np.inf, posinf=np.inf)
        return error

    def improved(self, other: "Slopes", overrules: bool) -> "Slopes":
        """The better of two measures. Only a shorter step ``overrules`` one that it contradicts."""
        agrees = ~(abs(other.value - self.value) > self.error + other.error)
        is_clear = abs(other.value) > other.error
        better = np.where(agrees, 2 * other.error < self.error, overrules & is_clear)
        return Slopes(*(np.where(better, new, old) for new, old in zip(other, self, strict=True)))


def power_of_two(size: float) -> float:
    """The nearest one. Such a step is added to an input without rounding."""
    return 2.0 ** min(round(math.log2(size)), 1023) if 0 < size < math.inf else 1.0


def _change(before: NDArray, after: NDArray) -> NDArray:
    """An output that stays at one infinity, as a masked logit does, has not changed."""
    change: NDArray = np.subtract(after, before, out=np.zeros_like(after), where=after != before)
    return change


@dataclass
class Differences:
    """Measures the slopes of ``function`` at ``point``, where its value is ``centre``."""

    function: Callable[[NDArray], NDArray]
    point: NDArray
    centre: NDArray
    precision: float
    rtol: float
    fixed_step: float | None

    def along(
        self, direction: NDArray, size_of: Callable[[NDArray], NDArray], stretch: float = 1.0
    ) -> Slopes:
        """The slopes, to within ``rtol`` of ``size_of`` them if any step can show that much."""
        if self.fixed_step is not None:
            return self._at(direction, stretch * self.fixed_step / abs(direction).max())
        # A function may vary on the scale of its input, or on that of 1.
        relative = power_of_two(self._input_size(direction))
        absolute = power_of_two(1 / abs(direction).max())
        base = stretch * power_of_two(self.precision**0.3)
        shortest = 16 * self.precision * relative if self._input_size(direction) else 0.0
        first = max(base * min(relative, absolute), stretch * shortest)
        ratio = power_of_two(self.precision**-0.15)

        def unsettled() -> NDArray:
            return ~(best.error <= self.rtol * size_of(best.value))

        best = self._at(direction, first)
        for step in first / ratio ** np.arange(1, _RUNGS_DOWN + 1):
            if step < shortest or not (unsettled() & ~(best.roughness <= best.rounding)).any():
                break
            best = best.improved(self._at(direction, step), overrules=True)
        natural = base * max(relative, absolute)
        for step in _rungs_up(first, natural, ratio):
            # Beyond the natural step, an output that has not moved is taken not to depend on it.
            if not (unsettled() & ((best.value != 0) | (step <= natural))).any():
                break
            best = best.improved(self._at(direction, step), overrules=False)
        return best

    def allowance(self, slopes: Slopes) -> NDArray:
        """How far a right derivative may be from these."""
        sizes = np.nan_to_num(abs(np.concatenate([self.centre, self.point])), posinf=0)
        # Noise is tiny beside the numbers that it arises in. More than that is a kink or a jump.
        noise = math.sqrt(self.precision) * max(1.0, sizes.max()) / slopes.step
        error = slopes.rounding + np.minimum(slopes.roughness, noise)
        # Where nothing changes, a rule may still leave the rounding error of terms that cancel.
        residue = np.where(abs(slopes.value) <= error, 1000 * self.precision, 0.0)
        allowed: NDArray = self.rtol * abs(slopes.value) + error + residue
        return allowed

    def _input_size(self, direction: NDArray) -> float:
        """How many times the direction would fit into the coordinates that it moves."""
        moved = direction != 0
        return float(np.nan_to_num(abs(self.point[moved] / direction[moved]), posinf=0).max())

    def _at(self, direction: NDArray, step: float) -> Slopes:
        """Central differences of fourth order."""
        far_back, back, ahead, far_ahead = (
            _change(self.centre, self._sample(self.point + count * step * direction))
            for count in (-2, -1, 1, 2)
        )
        near, far = ahead - back, far_ahead - far_back
        third, fourth = far - 2 * near, far_ahead + far_back - 4 * (ahead + back)
        slope = (8 * near - far) / (12 * step)
        size = 4 * np.nan_to_num(abs(self.centre), posinf=0) + abs(slope) * self._input_size(
            direction
        )
        return Slopes(
            slope,
            self.precision * (size + 4 * abs(near)) / step,
            _CAUTION * (abs(third) + abs(fourth)) / (12 * step),
            np.full(size.shape, step),
        )

    def _sample(self, point: NDArray) -> NDArray:
        try:
            return self.function(point)
        except (ArithmeticError, ValueError):  # the step has left the function's domain
            return np.full(self.centre.shape, np.nan)


def _rungs_up(first: float, natural: float, ratio: float) -> Iterator[float]:
    """Longer steps than the first, as far as the natural one and then one more."""
    if natural > 2 * first:
        distance = math.log2(natural) - math.log2(first)
        count = min(_RUNGS_UP, math.ceil(distance / math.log2(ratio)))
        yield from (natural / 2.0 ** round(distance * n / count) for n in reversed(range(count)))
    yield max(first, natural) * ratio
