"""Answers the question that a tie has raised.

The path's slope stands if the ties hold all around, if the value jumps, or if the limits from the
two sides differ as they do at a kink. Where the limits show it to be wrong, they take its place.
"""

import numpy as np

from functrans._array.array import Array, detached
from functrans._array.operands import value_of
from functrans._core import hooks
from functrans._core.dispatch import Tensor
from functrans._core.spec import Value, Values, filled, is_inexact
from functrans._ops.pointwise import convert
from functrans._ops.reductions import any_true
from functrans._ops.shapes import reshape
from functrans._special.limits import Search, search
from functrans._special.neighbours import Neighbours, Numbers, Question, greatest, in_any_example
from functrans._special.repeats import CannotRepeat, Rehearsed, Repeat
from functrans._special.ties import EXACT, FAULTS, TESTS, ZEROS, either, may_be_true
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.derivatives import Rules

_TOO_NOISY = "where the path's slope is wrong, and the neighbours are too noisy to give another"
_OTHERS_STEP = 0.4  # less than the least ratio of two elements of the direction


def _in_parts(flat: Numbers, likes: Values) -> Values:
    found, start = [], 0
    for x in likes:
        part = value_of(flat[start : (start := start + x.size * is_inexact(x))])
        found.append(reshape(part, x.shape) if is_inexact(x) else filled(x.shape, part.dtype))
    return found


class _Inquiry:
    def __init__(self, around: Neighbours) -> None:
        self._around, question = around, around.question
        self._tally = tally = np.stack(list(map(Array, question.tally)))
        self._is_flat = Array(question.is_flat)
        # The path of an equality, or of a tolerance, may share nothing with its neighbours.
        self._is_exact = (tally[EXACT] > 0) | ((tally[ZEROS] > 0) & (tally[TESTS] > 0))
        self.outcome = "no small step undoes the tie, so the path's slope stands"

    def slope(self) -> Numbers:
        around, question = self._around, self._around.question
        found = around.when(Array(question.is_doubted) | self._is_flat, self._unless_structural)
        has_overflowed = Array(question.has_overflowed) & np.isinf(around.value).any()
        has_overflowed &= np.isfinite(found).all()  # or else the slopes show it by themselves
        return np.where(has_overflowed & (found == 0), np.nan, found)

    def _unless_structural(self) -> Numbers:
        """Ties that hold all around, as on the diagonal of a table of distances, hide nothing."""
        around = self._around
        try:
            is_open = self._is_undone_by_a_step()
            if not around.is_staged and in_any_example(is_open):
                is_open &= self._repeats_its_value(is_open)
            return around.when(is_open, self._by_limits)
        except CannotRepeat as error:
            self.outcome = f"the path's slope stands untried, because {error}"
            around.refuse_if(self._is_exact, f"and the function cannot be tried again: {error}")
            return around.slope

    def _is_undone_by_a_step(self) -> Numbers:
        around, question, here = self._around, self._around.question, self._tally
        # Forward mode has only shown that the path is flat along its own tangents.
        with_slope = question.slopes.cotangents is None and may_be_true(question.is_flat)
        value, along, beside = around.value_at(around.near, with_slope)
        self._is_flat = self._is_flat & np.all(along == 0) & np.any(value != around.value)
        is_undone = np.any(here[:TESTS] != beside[:TESTS]) | (beside[FAULTS] > 0)
        is_undone |= (here[ZEROS] > 0) & (here[TESTS] != beside[TESTS])  # a loop has had to run
        return (is_undone & Array(question.is_doubted)) | self._is_flat

    def _repeats_its_value(self, is_open: Numbers) -> Numbers:
        around = self._around
        value, _, tally = around.value_at(None)
        gap = abs(np.where(value == around.value, 0, value - around.value))
        repeats = (tally[FAULTS] == 0) & ~np.any(gap > around.tolerance * greatest(around.value))
        problem = "and the function does not repeat its value"
        around.refuse_if(is_open & self._is_exact & ~repeats, problem)
        return repeats

    def _by_limits(self) -> Numbers:
        around, slope = self._around, detached(self._around.slope)
        found = search(around, ~(self._is_exact | self._is_flat), self._is_flat)
        is_found = found.worst < np.inf
        has_value = ~np.any(np.isnan(found.values[-1]) > np.isnan(around.value), -1)
        is_continuous = np.any(is_found) & np.all(is_found | ~has_value)
        # At the edge of a domain, one side speaks for both.
        limits, errors = (
            np.where(is_found[:, None], x, x[::-1]) for x in (found.limit, found.error)
        )
        middle, error = (limits[0] + limits[1]) / 2, errors[0] + errors[1]
        centre, width = detached(middle), abs(detached(limits[0] - limits[1])) / 2
        size = np.maximum(*(greatest(detached(x)).max() for x in (limits, found.slopes[0])))
        margin = 8 * error + around.tolerance * abs(centre) + 100 * around.eps * size
        excess = abs(slope - centre) - width  # how far it lies outside the two limits
        is_wrong = np.where(np.isfinite(slope), excess > 2 * margin, width <= margin)
        is_wrong &= is_continuous & np.isfinite(centre) & ~np.isinf(slope)
        is_accurate = error <= 20 * around.tolerance * size
        self.outcome = "the neighbours confirm the path's slope, or show a kink or a jump"

        def replaced() -> Numbers:
            is_shown = is_wrong & ~self._hides_a_kink(found, is_wrong, centre, width + excess / 2)
            around.refuse_if(np.any(is_shown & ~is_accurate & np.isfinite(slope)), _TOO_NOISY)
            if not around.is_staged and in_any_example(np.any(is_shown & is_accurate)):
                self.outcome = "the limit from its neighbours has replaced the path's slope"
            limit = np.where(abs(centre) <= margin, middle - centre, middle)
            return np.where(is_shown & is_accurate, limit, around.slope)

        return around.when(np.any(is_wrong), replaced)

    def _hides_a_kink(
        self, found: Search, is_wrong: Numbers, centre: Numbers, reach: Numbers
    ) -> Numbers:
        """Whether the limits change, when the variables with wrong slopes move the furthest.

        Where three numbers tie for a maximum, one of them wins on neither side, and so seems to
        have the slope 0. That is no fault of the path's.
        """
        slopes = self._around.question.slopes
        if slopes.variables_of is None:
            return np.False_
        masks = slopes.variables_of(_in_parts(is_wrong, slopes.values))
        rng, point = np.random.default_rng(1), self._around.question.point
        shares = (
            np.where(Array(self._in_any_row(mask)), rng.uniform(1, 3, x.shape), _OTHERS_STEP)
            for mask, x in zip(masks, point, strict=True)
        )
        value, sides = self._around.both_sides([found.last_step * x for x in shares])
        has_value = ~np.any(np.isnan(value) > np.isnan(self._around.value), -1)
        curvature = np.max(abs(detached(found.slopes[0] - found.slopes[-1])), 0)
        differs = abs(detached(sides) - centre) > reach + curvature
        return Array(self._in_any_row(value_of(np.any(differs & is_wrong & has_value[:, None]))))

    def _in_any_row(self, holds: Value) -> Value:
        """The rows of a Jacobian are a batch, in which the point is the same."""
        question = self._around.question
        known = [x for x in (*question.point, *question.outputs) if isinstance(x, Tensor)]
        deepest = max((x.level.number for x in known), default=0)
        if self._around.is_staged:  # the batch lies outside the body that is being traced
            return holds
        while type(holds) is BatchedTensor and holds.level.number > deepest:
            holds = any_true(holds.value, axes=(0,))
        return holds


def answer(question: Question, repeat: Repeat) -> Values:
    is_asked = either(question.is_doubted, question.has_overflowed, question.is_flat)
    if isinstance(repeat, Rehearsed) and not in_any_example(Array(is_asked)):
        return question.slopes.values
    with Rules():
        inquiry = _Inquiry(Neighbours(question, repeat))
        found = _in_parts(inquiry.slope(), likes := question.slopes.values)
    if hooks.watchers and (checker := hooks.checker.get()):
        checker.note_special_point(question.lines, inquiry.outcome)
    return [convert(x, like.dtype) for x, like in zip(found, likes, strict=True)]
