"""Integrates an ODE with adaptive steps, and gathers its outputs and events on the way.

Explicit methods choose the steps that SciPy does. The derivative is that of the accepted steps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from functrans._array.array import detached
from functrans._core.spec import NDArray
from functrans._structure.implicit import diagonal_inverse, implicit
from functrans._toolboxes.covering import Function, constant, open_ended
from functrans._toolboxes.staged.jumps import Path, jump_terms
from functrans._toolboxes.staged.roots import brent
from functrans._toolboxes.staged.steppers import (
    RADAU_ORDER,
    Pair,
    Problem,
    explicit,
    on_curve,
    radau,
)

RUNNING, FAILED, FINISHED, STOPPED = -2, -1, 0, 1
_SAFETY, _LEAST_GROWTH, _MOST_GROWTH = 0.9, 0.2, 10.0
_STIFF_STEPS = 15  # more than the others, after which an explicit method hands over
_EPS = float(np.finfo(float).eps)


class Event(NamedTuple):
    level: Function
    direction: float
    most: float  # occurrences, the last of which ends the integration


class Plan(NamedTuple):
    pair: Pair | None  # if there is none, every step is Radau's
    stiff_above: float  # the stiffness at which Radau's method takes over from the pair
    first_step: float | None
    max_step: float
    times: NDArray | None  # at which the solution is wanted. None asks for every step
    keeps_curves: bool
    events: Sequence[Event]
    jump_order: int  # the order of the derivative, if the rate has switches


@dataclass
class Record:
    """What is kept of the solution."""

    direction: float
    ascending: NDArray | None  # the wanted times, multiplied by that
    wanted: NDArray  # the states at those
    last_state: NDArray
    times: list[float]
    states: list[NDArray]
    lengths: list[float]
    curves: list[NDArray]
    event_times: list[list[float]]
    event_states: list[list[NDArray]]
    count: int = 0  # of the wanted times that have been reached
    calls: int = 2
    status: int = RUNNING
    has_moved: bool | np.bool_ = np.False_


def _new_record(plan: Plan, t: float, y: NDArray, direction: float) -> Record:
    ascending = None if plan.times is None else direction * detached(plan.times)
    wanted = np.zeros_like(y, shape=(0 if plan.times is None else len(plan.times), y.size))
    by_event = [[] for _ in plan.events], [[] for _ in plan.events]  # type: ignore[var-annotated]
    return Record(direction, ascending, wanted, y, [t], [y], [], [], *by_event)


def _first_step(
    problem: Problem, order: int, t: float, y: NDArray, rate: NDArray, span: float
) -> float:
    """Hairer, Norsett and Wanner's guess, from the sizes of the solution's first derivatives."""
    size, slope = problem.size(y, y, y), problem.size(rate, y, y)
    probe = min(np.float64(1e-6) if size < 1e-5 or slope < 1e-5 else 0.01 * size / slope, abs(span))
    h = math.copysign(probe, span)
    greatest = np.fmax(slope, problem.size(problem.rate(t + h, y + h * rate) - rate, y, y) / probe)
    if greatest <= 1e-15:
        return min(100 * probe, max(np.float64(1e-6), probe * 1e-3))
    return min(100 * probe, (0.01 / greatest) ** (1 / (order + 1)))


def _crossing(
    event: Event, levels: tuple[float, float], t: float, y: NDArray, h: float, curve: NDArray
) -> float:
    """The fraction of a step at which an event occurs, or infinity."""

    def level(fraction: float) -> float:
        return event.level(t + fraction * h, on_curve(y, curve, fraction))

    rises, falls = (levels[0] <= 0) & (levels[1] >= 0), (levels[0] >= 0) & (levels[1] <= 0)
    fraction = np.float64(np.inf)
    if (rises & (event.direction >= 0)) | (falls & (event.direction <= 0)):
        ends = np.float64(0), np.float64(1)
        found = brent(constant(level), ends, levels, 4 * _EPS, 4 * _EPS, 100)
        fraction = implicit("an event", level, found.root, diagonal_inverse)
    return fraction


def _note_events(
    plan: Plan, record: Record, levels: NDArray, t: float, y: NDArray, h: float, curve: NDArray
) -> float:
    """It gives the fraction of the step at which one ends the integration, or infinity."""
    fractions, stop = [], np.float64(np.inf)
    for n, event in enumerate(plan.events):
        level = detached(event.level(t + h, on_curve(y, curve, 1.0)))
        fractions.append(_crossing(event, (levels[n], level), t, y, h, curve))
        levels[n] = level
        if len(record.event_times[n]) + 1 >= event.most and detached(fractions[n]) < detached(stop):
            stop = fractions[n]
    for fraction, times, states in zip(
        fractions, record.event_times, record.event_states, strict=True
    ):
        if detached(fraction) <= min(detached(stop), 1.0):
            times.append(t + fraction * h)
            states.append(on_curve(y, curve, fraction))
    return stop


def integrate(problem: Problem, plan: Plan, t: float, end: float, y: NDArray) -> Record:
    pair, times = plan.pair, plan.times
    order, span = RADAU_ORDER if pair is None else pair.order, detached(end - t)
    rate, direction = problem.rate(t, y), np.where(span < 0, -1.0, 1.0)[()]
    record = _new_record(plan, t, y, direction)
    length = np.float64(plan.first_step or detached(_first_step(problem, order, t, y, rate, span)))
    levels = np.array([detached(event.level(t, y)) for event in plan.events])
    has_curve = bool(times is not None or plan.keeps_curves or plan.events or plan.jump_order)
    last = np.zeros_like(y, shape=(3 if pair is None else len(pair.curves), y.size))
    last_length, stiff_steps, was_rejected = np.float64(1), 0, np.False_
    record.status = open_ended(RUNNING)
    while record.status == RUNNING:
        least = 10 * np.maximum(_EPS * abs(detached(t)), 1e-300)
        length = min(length if was_rejected else max(length, least), plan.max_step)
        is_last = length >= abs(detached(end - t))
        h = end - t if is_last else direction * length
        length = abs(detached(h))
        is_stiff = pair is None or (plan.stiff_above < np.inf and stiff_steps >= _STIFF_STEPS)
        if is_stiff:
            step = radau(problem, t, y, rate, h, last, length / last_length)
        else:
            step = explicit(problem, pair, has_curve, t, y, rate, h)
        record.calls += step.calls
        growth = _SAFETY * np.maximum(step.error, 1e-30) ** (
            -1 / ((RADAU_ORDER if is_stiff else order) + 1)
        )
        if step.error < 1:
            reached, new = end if is_last else t + h, step.y
            record.status = FINISHED if is_last else RUNNING
            if plan.jump_order:
                new = new + jump_terms(problem.rate, plan.jump_order, _path(t, y, h, step.curve))
            if plan.events:
                stop = _note_events(plan, record, levels, t, y, h, step.curve)
                if detached(stop) <= 1:
                    reached, record.status = t + stop * h, STOPPED
                    new = on_curve(y, step.curve, stop) + (new - step.y)
            _keep(plan, record, t, y, h, step.curve, reached, new)
            record.has_moved |= np.any(detached(step.curve) != 0)
            t, y, rate = reached, new, problem.rate(reached, new) if plan.jump_order else step.rate
            last, last_length = detached(step.curve), length
            stiff_steps = max(stiff_steps + (1 if step.stiffness > plan.stiff_above else -1), 0)
            length, was_rejected = (
                length * min(growth, 1.0 if was_rejected else _MOST_GROWTH),
                np.False_,
            )
        else:
            length, was_rejected = length * np.fmax(growth, _LEAST_GROWTH), np.True_
            record.status = RUNNING if length >= least else FAILED
    record.last_state = y
    return record


def _path(t: float, y: NDArray, h: float, curve: NDArray) -> Path:
    return lambda fraction: (t + fraction * h, on_curve(y, curve, fraction))


def _keep(
    plan: Plan,
    record: Record,
    t: float,
    y: NDArray,
    h: float,
    curve: NDArray,
    reached: float,
    new: NDArray,
) -> None:
    if plan.times is None or plan.keeps_curves:
        record.times.append(reached)
        record.states.append(new)
    if plan.keeps_curves:
        record.lengths.append(h)
        record.curves.append(curve)
    if plan.times is not None and record.ascending is not None:
        count = np.searchsorted(record.ascending, record.direction * detached(reached), "right")
        for n in range(record.count, count):
            record.wanted[n] = on_curve(
                y, curve, (plan.times[n] - t) / np.where(detached(h) == 0, 1, h)
            )
        record.count = count
