"""A pytree as a derivative sees it: the leaves that take part, around the static ones."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from functrans._array.operands import promotion_type
from functrans._core import pytree
from functrans._transforms.leaves import is_numeric


def _is_static(leaf: object, is_field: bool) -> bool:
    """An integer field is not, since a 4 that was meant as 4.0 would come back as its gradient."""
    if not is_numeric(leaf):
        cls: type = type(leaf)
        return pytree.is_static(cls)
    return np.result_type(promotion_type(leaf)).kind in ("b" if is_field else "biu")


def _static_positions(records: Iterable[pytree.Record], leaves: Sequence[object]) -> set[int]:
    found: set[int] = set()
    for record in records:
        given = record.given_names()
        for name, span in record.spans.items():
            found.update(p for p in span if _is_static(leaves[p], name in given))
    return found


class Outline:
    """The structure ``whole`` with its static leaves filled in. ``places`` are those left open."""

    def __init__(self, whole: pytree.TreeDef, static: dict[int, object]) -> None:
        self.whole, self._static = whole, static
        self.places = [place for place in range(whole.num_leaves) if place not in static]

    @classmethod
    def of_input(
        cls,
        whole: pytree.TreeDef,
        records: Sequence[pytree.Record],
        leaves: Sequence[object],
        span: range,
    ) -> "Outline":
        """For the argument that has these dataclasses in it, and this span of the leaves."""
        return cls(whole, {p - span.start: leaves[p] for p in _static_positions(records, leaves)})

    @classmethod
    def of_output(cls, whole: pytree.TreeDef, leaves: Sequence[object]) -> "Outline":
        """Any number may be an output, so only what is none is static."""
        if others := {p for p, leaf in enumerate(leaves) if not is_numeric(leaf)}:
            others &= _static_positions(pytree.records(whole), leaves)
        return cls(whole, {p: leaves[p] for p in others})

    def unflatten(self, leaves: Iterable[object]) -> Any:
        if self._static:
            filled = self._static | dict(zip(self.places, leaves, strict=True))
            leaves = [filled[place] for place in range(len(filled))]
        return self.whole.unflatten(leaves)

    def leaves_of(self, tree: object, what: str) -> list[object]:
        """The parts of a tree of this structure that lie in the open places."""
        found = pytree.leaves_like(self.whole, tree, what)
        return [found[place] for place in self.places]
