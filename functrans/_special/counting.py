"""Counts the ties that one derivative's level meets."""

import collections
from contextvars import ContextVar
from typing import cast

import numpy as np

from functrans._core.dispatch import Level, Op, Params, Tensor, active_levels
from functrans._core.source import user_line
from functrans._core.spec import Value, Values, as_index
from functrans._ir.program import Node
from functrans._ops.pointwise import UFUNC_OPS
from functrans._ops.ufuncs import exp, subtract
from functrans._special.programs import Tallying
from functrans._special.threading import HOLDERS, Lines
from functrans._special.ties import (
    COMPARISONS,
    MAGNITUDES,
    NOTHING,
    SUSPECTS,
    TESTS,
    ZEROS,
    Converging,
    Met,
    Tally,
    counted,
    may_be_true,
    plus,
    ties_of,
)
from functrans._transforms.derivatives import DerivativeLevel, unwatched

_MAY_OVERFLOW = frozenset({exp, UFUNC_OPS[np.exp2]})
_WATCHED = SUSPECTS | HOLDERS | _MAY_OVERFLOW | {subtract}
_MOST_LINES = 16
_replacing = ContextVar[tuple["Count", ...]]("functrans tallies", default=())


class Endless(BaseException):
    """A run at a neighbouring point has gone on too long. No ``except Exception`` can stop it."""


class Count:
    def __init__(self, is_precise: bool, most_tests: float = np.inf) -> None:
        self._is_precise, self._most_tests = is_precise, most_tests
        self.counts: list[Value | int] = [0] * len(NOTHING)
        self.lines = Lines()  # where there were ties, or may be
        self.is_higher_order = self.may_overflow = False
        self._terms: Values = ()
        # They are added up at the end, or that scalar work would keep array loops from fusing.
        self._ties: list[tuple[int, Value | int]] = []
        self._residuals = collections.defaultdict[object, Converging](Converging)

    def attach(self, level: DerivativeLevel) -> None:
        level.watch, level.watched = self, _WATCHED

    def hear_draw(self, generator: object) -> None:
        pass

    def hear(self, level: Level, op: Op, operands: Values, params: Params) -> Values | None:
        """Of an op that is about to run. It gives the results, if it has run the op itself."""
        if op is subtract:
            a, b = operands
            self._terms = () if a.shape or b.shape else (a, b)
        elif level.number <= unwatched.get():
            pass
        elif op in SUSPECTS:
            terms = [*map(level.unwrap, self._terms)] if op in MAGNITUDES else ()
            met = Met([*map(level.unwrap, operands)], [*map(level.owns, operands)], params, terms)
            kind, count = ties_of(op, met, self._is_precise)
            if op in COMPARISONS:
                self._add(TESTS, 1)
            if kind == ZEROS and self._has_converged(met.operands[0]):
                return None
            if may_be_true(count):
                self._ties.append((kind, count))
                self._note(level, {user_line(): None} if len(self.lines) < _MOST_LINES else {})
        elif op in _MAY_OVERFLOW:
            self.may_overflow = True
        elif self not in _replacing.get():
            return self._with_tally(level, Node(op, tuple(operands), params, (), None))
        return None

    def _has_converged(self, x: Value) -> bool:
        if isinstance(x, Tensor) or (x.shape and not may_be_true(self.counts[TESTS])):
            return False
        return self._residuals[user_line()].has_converged(x)

    def _with_tally(self, level: Level, node: Node) -> Values | None:
        operands = cast(Values, node.operands)
        varying = frozenset(j for j, x in enumerate(operands) if level.owns(x))
        is_limited = self._most_tests < np.inf
        if not (lines := Tallying(self._is_precise).lines_in(node, varying)):
            return None
        start = [*NOTHING, *[as_index(int(self._most_tests) if is_limited else 0)] * is_limited]
        token = _replacing.set((*_replacing.get(), self))
        try:
            found = Tallying(self._is_precise, is_limited).apply(node, varying, operands, start)
        finally:
            _replacing.reset(token)
        for kind, count in enumerate(found[-len(start) :][: len(NOTHING)]):
            self._add(kind, count)
        self._note(level, lines)
        return tuple(found[: -len(start)])

    def _add(self, kind: int, count: Value | int) -> None:
        self.counts[kind] = found = plus(self.counts[kind], count)
        if kind == TESTS and not isinstance(found, Tensor) and found >= self._most_tests:
            raise Endless

    def _note(self, level: Level, lines: Lines) -> None:
        self.lines |= lines
        inner = (x for x in active_levels() if x.number > level.number)
        self.is_higher_order = self.is_higher_order or any(x.differentiates for x in inner)

    @property
    def tally(self) -> Tally:
        ties, self._ties = self._ties, []
        for kind, elements in ties:
            self._add(kind, counted(elements))
        return Tally(*(x if isinstance(x, Tensor) else as_index(int(x)) for x in self.counts))
