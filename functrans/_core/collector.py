"""Keeps the cycle collector from going over a large graph again and again while it is built."""

import gc

_RARELY = 200_000  # new containers between collections


class RareCollections:
    """A block in which collections are rare. Of blocks that overlap, only the first counts."""

    def __enter__(self) -> None:
        self._usual = gc.get_threshold()
        if 0 < self._usual[0] < _RARELY:
            gc.set_threshold(_RARELY)

    def __exit__(self, *exception: object) -> None:
        if 0 < self._usual[0] < _RARELY == gc.get_threshold()[0]:
            gc.set_threshold(self._usual[0])
