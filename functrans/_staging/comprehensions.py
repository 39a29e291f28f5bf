"""Comprehensions, and ``sum``, ``min``, ``max``, ``any`` and ``all`` of generators, as loops."""

import functools
import types
from collections.abc import Callable
from typing import Any

from functrans._array.overlays import overlaid
from functrans._core.dispatch import BODIES
from functrans._routing.hooks import call, callee
from functrans._routing.operators import binary
from functrans._staging.branches import branch, run_either
from functrans._staging.loops import Loop
from functrans._staging.sites import GOES_ON, JUMP, RETURNS, Frame, Site
from functrans._staging.stager import current_stager
from functrans._state.places import MISSING, Stored


class Gatherer:
    """It is called with each term. What it has so far is a variable, which loops can carry."""

    def __init__(self, function: object, origin: Site, clauses: types.FunctionType) -> None:
        self._function, self.frame = function, Frame(clauses)
        self._floats: list[float] | None = [] if function is sum else None
        self.site = origin._replace(kind="if")
        self.stops = function in (any, all)
        stager = current_stager()
        if self.stops or function in (sum, min, max):
            start = function is all if self.stops else 0 if function is sum else MISSING
            self._so_far = self.frame.add("its result", start)
        else:
            self._terms: Any = stager.list_made([], origin) if stager else []
        self._jump = self.frame.add(JUMP, GOES_ON)

    def __call__(self, term: Stored) -> None:
        if self.stops:
            stop = functools.partial(self._stop, self._function is any)
            arms = (stop, tuple) if self._function is any else (tuple, stop)
            run_either(branch(self.frame, self.site, overlaid(term)), *arms)
        elif self._function is sum:
            if self._floats is not None and type(term) in (int, float) and not BODIES:
                self._floats.append(term)
            else:
                self._floats = None
            self._so_far.set(binary("add", self._so_far.get(), term))
        elif self._function in (min, max):
            best = self._so_far.get()
            self._so_far.set(term if best is MISSING else callee(self._function)(best, term))
        else:
            callee(self._terms.append)(term)

    def _stop(self, found: bool) -> None:
        self._so_far.set(found)
        self._jump.set(RETURNS)

    def result(self) -> Stored:
        if self._floats is not None:  # later versions of Python add these with more care
            return sum(self._floats)
        if self.stops or self._function in (sum, min, max):
            return self._function(()) if (found := self._so_far.get()) is MISSING else found  # type: ignore[operator]
        if self._function in (None, list):
            return self._terms
        return call(self._function, iter(self._terms))()  # the name means something else


def gathered(function: object, site: tuple[Any, ...], clauses: types.FunctionType) -> Stored:
    gatherer = Gatherer(function, Site(*site), clauses)
    clauses(gatherer)
    return gatherer.result()


def each(
    gatherer: Gatherer, site: tuple[Any, ...], items: object, step: Callable[[object], object]
) -> None:
    # A stop leaves every loop of the expression, as a `return` would.
    loop = Loop(gatherer.frame, Site(*site)._replace(jumps=(RETURNS,) * gatherer.stops), items)
    for item in loop:
        try:
            step(item)
        except BaseException:
            if not loop.caught():
                raise


def when(
    gatherer: Gatherer, site: tuple[Any, ...], test: object, then: Callable[[], object]
) -> None:
    run_either(branch(gatherer.frame, Site(*site), test), then, tuple)
