"""The memory in which compiled programs work, which is kept between calls.

Fresh pages cost more than most programs' arithmetic, so an arena is reused. But one for each shape
ever seen would add up without end, so all large programs share theirs.
"""

import weakref

import numpy as np

from functrans._compile.native.memory import CACHE_LINE
from functrans._core.snapshot import address
from functrans._core.spec import NDArray

_SHARED_FROM = 2**16  # bytes


class Scratch:
    """Spare arenas. A call takes one for itself, so there are as many as calls have overlapped."""

    def __init__(self) -> None:
        self.spares: list[NDArray] = []

    def take(self, size: int) -> NDArray:
        try:
            if len(arena := self.spares.pop()) >= size:
                return arena
            del arena  # before its successor is made
        except IndexError:
            pass
        memory = np.empty(size + CACHE_LINE, np.uint8)
        return memory[-address(memory) % CACHE_LINE :]


# Held weakly, so that it goes with the last program that uses it.
_shared: weakref.ref[Scratch] = weakref.ref(Scratch())


def scratch_for(size: int) -> Scratch:
    global _shared
    if size < _SHARED_FROM:
        return Scratch()
    _shared = weakref.ref(scratch := _shared() or Scratch())
    return scratch
