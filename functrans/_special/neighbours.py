"""The function and its derivative at points on one line through the special one.

This room's arithmetic is NumPy code on traced arrays, so it runs eagerly, compiled, batched and
differentiated. Outputs and slopes are each laid end to end, as one vector.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from functrans._array.array import Array, detached
from functrans._array.operands import value_of
from functrans._control.flow import cond, scan, while_loop
from functrans._core.dispatch import Level, Tensor, current_level
from functrans._core.errors import SpecialPointError
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import Value, Values, as_index, is_inexact
from functrans._ops.control import check, opaque
from functrans._ops.reductions import any_true
from functrans._special.repeats import Rehearsed, Repeat
from functrans._special.ties import FAULTS, TESTS, Tally
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.derivatives import Derivative, Run, Slopes
from functrans._transforms.forward import tangents_of
from functrans._transforms.tape import GradLevel, GradTensor

Numbers: TypeAlias = Any  # an ndarray, a scalar or an Array, which NumPy's stubs know nothing of
State = TypeVar("State")

_SIDES = np.array([1.0, -1.0])
_FIX = "Take the derivative a little way off, or accept the path's with functrans.along_path(f)."


class Question(NamedTuple):
    point: Values
    outputs: Values
    slopes: Slopes
    is_doubted: Value  # by ties
    has_overflowed: Value
    is_flat: Value  # every slope is zero, although the path depends on the variables
    tally: Tally
    lines: Sequence[SourceLine]


class Trial(NamedTuple):
    value: Numbers
    slope: Numbers
    tally: Numbers


def flat(values: Values) -> Numbers:
    parts = [np.ravel(Array(x)) for x in values if is_inexact(x)]
    return np.concatenate([np.zeros(0, np.float16), *parts])


def greatest(x: Numbers) -> Numbers:
    return np.max(np.where(np.isfinite(x), abs(x), 0), axis=-1, initial=0)


def in_any_example(holds: Numbers) -> bool:
    value = value_of(holds)
    while isinstance(value, Tensor):
        is_batch = type(value) is BatchedTensor
        value = any_true(value.value, axes=(0,)) if is_batch else value.decide("a special point")
    return bool(value)


def _most(counts: Value) -> Value:
    """Over all examples."""
    while isinstance(counts, Tensor):
        counts = counts.value if type(counts) is BatchedTensor else counts.decide("a special point")
    return as_index(int(np.max(counts, initial=0)))


def _no_derivative(run: Run, point: Values) -> Values:
    with GradLevel("grad") as level:  # which tells what varies
        run(*(GradTensor(level, x) for x in point))
    return []


class Neighbours:
    """Unless ``repeat`` is a program, Python follows the branches and loops of the inquiry."""

    def __init__(self, question: Question, repeat: Repeat) -> None:
        self.question, self._repeat = question, repeat
        self.is_staged = not isinstance(repeat, Rehearsed)
        self.value, self.slope = self._watched(question.outputs), flat(question.slopes.values)
        dtypes = [x.dtype for x in (*question.point, *question.outputs) if is_inexact(x)]
        self.eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        self.near, self.tolerance = self.eps ** (1 / 3), self.eps**0.4
        tests = question.tally[TESTS]
        self._most_tests = (tests if self.is_staged else _most(tests)) * 10 + 1000
        self._is_concerned: Numbers = np.True_  # for each example, where Python runs them all

    def _watched(self, outputs: Values) -> Numbers:
        """The outputs that bear on the slopes. A jump in any other does not matter."""
        cotangents = self.question.slopes.cotangents
        if cotangents is not None and sum(x.size for x in outputs) > 1:
            pairs = ((x, c) for x, c in zip(outputs, cotangents, strict=True) if c is not None)
            outputs = [value_of(np.where(Array(c) != 0, Array(x), 0)) for x, c in pairs]
        return detached(flat(outputs))

    # Control

    def when(self, holds: Numbers, then: Callable[[], Numbers]) -> Numbers:
        """The slope that ``then`` gives where a condition holds, and elsewhere the path's."""
        if self.is_staged:
            return cond(holds, then, lambda: self.slope)
        self._is_concerned = self._is_concerned & holds
        is_needed = in_any_example(self._is_concerned)
        return np.where(holds, then(), self.slope) if is_needed else self.slope

    def repeat(
        self, goes_on: Callable[[State], Numbers], step: Callable[[State], State], state: State
    ) -> State:
        if self.is_staged:
            return cast(State, while_loop(goes_on, step, state))
        while in_any_example(goes_on(state) & self._is_concerned):
            state = step(state)
        return state

    def refuse_if(self, holds: Numbers, problem: str) -> None:
        problem = f"the derivative is taken at a special point, {problem}."
        line = next(iter(self.question.lines), user_line())
        error = functools.partial(SpecialPointError, problem, _FIX, line)
        check(value_of(~(holds & self._is_concerned)), error=error)

    # Trials

    @functools.cached_property
    def _directions(self) -> list[Numbers]:
        """Positive, so that one side is within the domain of a root or a logarithm."""
        rng, found = np.random.default_rng(0), []
        for x in self.question.point:
            real, imaginary = rng.uniform(0.5, 1, (2, *x.shape))
            found.append((real + 1j * imaginary if x.dtype.kind == "c" else real).astype(x.dtype))
        return found

    def _moved(self, steps: Sequence[Numbers]) -> Values:
        """A step is relative to its variable, so that units do not matter, or to 1 at zero."""
        moved = []
        for value, step, direction in zip(
            self.question.point, steps, self._directions, strict=True
        ):
            size = abs(detached(x := Array(value)))
            unit = np.where((size > 0) & (size < np.inf), size, 1)
            moved.append(value_of((x + step * unit * direction).astype(x.dtype)))
        return moved

    def _try(self, derivative: Derivative, point: Values) -> Trial:
        found: list[tuple[Values, Tally]] = []

        def run(*point: Value) -> Values:
            outputs, tally = self._repeat(point, self._most_tests)
            level = cast(Level, current_level.get())
            found.append(([opaque(level.unwrap(x)) for x in outputs], tally))
            return outputs

        slopes = derivative(run, point)
        outputs, tally = found[-1]
        return Trial(self._watched(outputs), flat(slopes), np.stack(list(map(Array, tally))))

    def value_at(self, step: float | None, with_slope: bool = False) -> Trial:
        """With no step, at the point itself. Any slope is the path's along the line."""
        along = functools.partial(tangents_of, tangents=self._directions)
        point = self.question.point if step is None else self._moved([step] * len(self._directions))
        return self._try(along if with_slope else _no_derivative, point)

    def both_sides(self, steps: Sequence[Numbers]) -> tuple[Numbers, Numbers]:
        """The values and the slopes. A side on which the function raises has the value NaN."""

        def one(side: Numbers) -> tuple[Numbers, Numbers]:
            value, slope, tally = self._try(
                self.question.slopes.derivative, self._moved([side * x for x in steps])
            )
            is_sound = (tally[FAULTS] == 0) & np.all(np.isnan(value) <= np.isnan(self.value))
            return np.where(is_sound, value, np.nan), slope.astype(self.slope.dtype)

        if self.is_staged:  # so that the derivative is compiled once
            return cast(
                tuple[Numbers, Numbers], scan(lambda _, side: (None, one(side)), None, _SIDES)[1]
            )
        values, slopes = zip(*map(one, _SIDES), strict=True)
        return np.stack(values), np.stack(slopes)
