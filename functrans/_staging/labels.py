"""State machines: a variable that holds one of a few strings, or members of an ``Enum``.

    for t in range(steps):
        heat += POWER[mode]
        if heat > limit:
            mode = "off"

After the branch ``mode`` holds a ``OneOf``, which is its options and a traced position among them.
A statement that reads it runs once for each option, each time in the arm of a branch on that
position. So the user's code only ever meets the real string, and may do anything with it.
"""

import sys
from collections.abc import Generator, Sequence

from functrans._array.array import Array
from functrans._staging.branches import branch
from functrans._staging.forms import OneOf
from functrans._staging.sites import Frame, Site
from functrans._state.places import Place, Stored


class Cases:
    """An iterator with one item for each run that the user's frame is to make of the statement."""

    def __init__(self, frame: Frame, site: Site, names: Sequence[str]) -> None:
        self._runs = _runs(frame, site, list(map(frame.place_of, names)))
        self._error: BaseException | None = None

    def __iter__(self) -> "Cases":
        return self

    def __next__(self) -> None:
        error, self._error = self._error, None
        return next(self._runs) if error is None else self._runs.throw(error)

    def caught(self) -> bool:
        """Keep the exception for the open branches, which hear of it as the next run is due."""
        self._error = sys.exception()
        return True


def _runs(frame: Frame, site: Site, places: Sequence[Place[Stored]]) -> Generator[None, None, None]:
    place = next((x for x in places if type(x.get()) is OneOf), None)
    if place is None:
        yield
        return
    label: OneOf = place.get()

    def with_value(part: object) -> Generator[None, None, None]:
        place.set(part)
        try:
            yield from _runs(frame, site, places)
        finally:
            if place.get() is part:  # so that a statement that only reads it changes nothing
                place.set(label)

    first, *others = label.options
    rest = OneOf(others, label.position - 1) if len(others) > 1 else others[0]
    opened = branch(frame, site, Array(label.position) == 0)
    if isinstance(opened, bool):
        yield from with_value(first if opened else rest)
        return
    for part, then in (first, opened.switch), (rest, opened.join):
        try:
            yield from with_value(part)
        except BaseException:
            if not opened.caught():
                raise
        then()
