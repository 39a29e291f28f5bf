"""How the arguments of a call lay in memory, as far as that decided what the call did."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from functrans._array.aliases import Overlaps, placement
from functrans._array.array import Array, byte_strides
from functrans._array.layout import dense
from functrans._core.sizes import is_symbolic
from functrans._core.spec import NDArray, Shape, Spec
from functrans._transforms.boundary import Boundary
from functrans._transforms.leaves import entry_layout, is_array, overlapping_any


class Overlap(NamedTuple):
    """Two leaves that share memory, by their positions. Distances are in bytes."""

    argument: int
    other: int
    same_storage: bool
    distance: int
    strides: Shape
    other_strides: Shape


class Arrangement(NamedTuple):
    written: Sequence[int]  # positions
    strides: list[list[float]] | None  # of each leaf, if any decided what is a view
    watched: list[int]  # the positions whose overlaps mattered
    overlaps: list[Overlap]
    outside: Sequence[NDArray] = ()  # constants, which no write may reach

    @classmethod
    def of(
        cls,
        boundary: Boundary,
        written: list[int],
        layout_mattered: bool,
        outside: list[NDArray],
        symbolic: Mapping[int, Shape],
    ) -> "Arrangement":
        """A leaf that has a ``symbolic`` shape was taken to be in C order."""
        leaves = [
            Spec(symbolic[p], int) if p in symbolic else x for p, x in enumerate(boundary.leaves)
        ]
        strides = list(map(_strides, leaves)) if layout_mattered else None
        watched = list(boundary.admitted) if layout_mattered else written
        overlaps = _overlaps(boundary.leaves, watched)
        return cls(written, strides, watched, overlaps, outside if written else ())

    def fits(self, leaves: Sequence[object]) -> bool:
        if self.strides is not None and self.strides != list(map(_strides, leaves)):
            return False
        if self.written:
            targets = [leaves[position] for position in self.written]
            if not all(entry_layout(leaf).is_nested() for leaf in targets):
                return False
            if overlapping_any(targets, self.outside):
                return False
        return not self.watched or _overlaps(leaves, self.watched) == self.overlaps


def _overlaps(leaves: Sequence[Any], positions: Sequence[int]) -> list[Overlap]:
    """How the leaves at some positions overlap the others."""
    if not positions:
        return []
    found, index = [], Overlaps(leaves)
    for position in positions:
        for other in index.of(position):
            a, b = placement(leaves[position]), placement(leaves[other])
            together, distance = a.storage_id == b.storage_id, a.offset - b.offset
            found.append(Overlap(position, other, together, distance, a.strides, b.strides))
    return found


def _strides(leaf: Any) -> list[float]:
    """The strides that can make a difference, in elements."""
    if type(leaf) is not Spec and not is_array(leaf):
        return []
    if type(leaf) is Spec:
        strides, unit = dense(leaf.shape).strides, 1
    else:
        strides, unit = byte_strides(leaf) if type(leaf) is Array else leaf.strides, leaf.itemsize
    long = [stride for n, stride in zip(leaf.shape, strides, strict=True) if n > 1]
    return [stride // unit if is_symbolic(stride) else stride / unit for stride in long]
