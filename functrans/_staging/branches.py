"""Python's ``if`` on a traced value. The user's frame runs both arms, one after the other."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, read
from functrans._core.dispatch import Tensor
from functrans._core.errors import FuncTransError, NotStaged, not_staged
from functrans._ops.pointwise import convert
from functrans._ops.shapes import reshape
from functrans._staging.bodies import Body
from functrans._staging.levels import BodyLevel, Lifted, open_bodies
from functrans._staging.lists import Growing
from functrans._staging.merges import Arm, end_in_error, merge
from functrans._staging.sites import Frame, Site
from functrans._staging.stager import Stager, current_stager, is_claimed

_DEEPEST = 8  # calls of a function from its own branch


def traced_truth(x: object) -> Tensor | None:
    """What ``bool(x)`` would have to decide, if anything."""
    if type(x) is Growing:
        x = x.length
    if type(x) is not Array or x.size != 1 or not isinstance(value := read(x), Tensor):
        return None
    truth = reshape(convert(value, np.dtype(bool)), ())
    return truth if isinstance(truth, Tensor) else None


class Branch:
    """Its first arm is open once it is made. ``owner`` is a loop that answers for its failures."""

    def __init__(
        self, stager: Stager, frame: Frame, site: Site, holds: Tensor, owner: Site | None = None
    ) -> None:
        self._stager, self._frame, self._site, self._holds = stager, frame, site, holds
        # One whose test cannot be decided is of no use to Python, so the body around it must
        # answer.
        bodies = open_bodies()
        is_free = owner is None and (holds.can_be_decided() or not bodies)
        self._blamed = site if is_free else owner or bodies[0].site
        self._answers = is_free or (owner is not None and all(x.site != owner for x in bodies))
        stager.has_staged = True
        self._lifted, self._arms = Lifted(), list[Arm]()
        self._body: Body | None = None
        if sum(body.source == site for body in bodies) >= _DEEPEST:
            raise self._claimed(not_staged("a function calls itself from a traced branch"))
        self._open()

    def _open(self) -> None:
        level = BodyLevel("a branch", self._blamed, self._lifted)
        level.source, level.most_runs = self._site, None
        self._body = Body(
            level, self._stager, self._frame.roots(), self._frame.variables(self._site)
        )

    def _claimed(self, error: Exception) -> Exception:
        if not self._answers or is_claimed(error):
            return error
        claimed = error if isinstance(error, NotStaged) else NotStaged(*_described(error))
        claimed.site = self._blamed
        return claimed

    def caught(self) -> bool:
        """Hear of the exception that is being handled. Says whether to go on."""
        (body, self._body), error = (self._body, None), sys.exception()
        if body is None:
            return False
        is_refusal = isinstance(error, FuncTransError) and not body.level.is_raising
        if isinstance(error, Exception) and not (is_refusal or is_claimed(error)):
            self._arms.append(end_in_error(body, error, self._blamed))
            return True
        body.abandon()
        if isinstance(error, Exception):
            raise self._claimed(error)
        return False

    def _close(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            body.close()
            self._arms.append(Arm(body))

    def _merge(self) -> None:
        if all(arm.raises for arm in self._arms):
            raise not_staged("both of its arms raise")
        arms, self._arms = self._arms[::-1], []
        merge(self._holds, arms, self._lifted, self._blamed)
        self._stager.note_staged(self._site, sum(len(arm.body.level.nodes) for arm in arms))

    def switch(self) -> bool:
        """Go from the first arm to the second. If the first raises, the second needs no body."""
        try:
            self._close()
            self._open()
            if self._arms[0].raises:
                self._close()
                self._merge()
        except FuncTransError as error:
            raise self._claimed(error) from None
        return True

    def join(self) -> None:
        try:
            self._close()
            if self._arms:
                self._merge()
        except FuncTransError as error:
            raise self._claimed(error) from None


def _described(error: Exception) -> tuple[Any, ...]:
    return error.args if isinstance(error, FuncTransError) else (repr(error), "", None)


def branch(frame: Frame, site: Site, test: object) -> Branch | bool:
    """A test that is plain, or that has to be decided, just gives its truth."""
    stager = current_stager()
    if stager is None or (holds := traced_truth(test)) is None:
        if stager is not None:
            stager.fates.setdefault(site, "plain")
        return bool(test)
    if (failures := stager.failures_at(site)).count and (
        holds.can_be_decided() or not open_bodies()
    ):
        stager.fates[site] = f"guarded, because {failures.reason}"
        return bool(test)
    return Branch(stager, frame, site, holds)


def run_either(
    opened: Branch | bool, if_true: Callable[[], object], if_false: Callable[[], object]
) -> None:
    """What rewritten code does with a branch, for arms that are functions."""
    if isinstance(opened, bool):
        (if_true if opened else if_false)()
        return
    for arm, then in (if_true, opened.switch), (if_false, opened.join):
        try:
            arm()
        except BaseException:
            if not opened.caught():
                raise
        then()
