"""What a transform needs to know of a leaf of its arguments, which may be plain or traced."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._array.aliases import Overlaps, locate
from functrans._array.array import Array, layout_of, read
from functrans._array.kinds import ARRAY, SCALAR, WEAK, Kind
from functrans._array.layout import Layout, layout_of_ndarray
from functrans._array.operands import NUMBERS, plain, value_of
from functrans._core.dispatch import (
    any_thread_inside_transform,
    ensure_alive,
)
from functrans._core.errors import (
    ArgumentError,
)
from functrans._core.spec import Spec, Value


def is_array(leaf: object) -> bool:
    """Whether a leaf is an array of numbers, as opposed to a scalar or anything else."""
    if type(leaf) is Array:
        return leaf._kind not in (SCALAR, WEAK)
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"


def is_subclass_array(leaf: object) -> bool:
    """Such an argument may have ways of its own, so it is passed as any other object is."""
    return issubclass(type(leaf), np.ndarray) and type(leaf) not in (np.ndarray, np.memmap)


def is_numeric(leaf: object) -> bool:
    if type(leaf) is int:  # a larger one fits no array
        return -(2**63) <= leaf < 2**63
    return (
        type(leaf) in (Array, bool, *NUMBERS)
        or isinstance(leaf, np.number | np.bool_)
        or is_array(leaf)
    )


def kind_of(leaf: object) -> Kind:
    if type(leaf) is Array:
        return leaf._kind if leaf._kind in (SCALAR, WEAK) else ARRAY
    return WEAK if type(leaf) in NUMBERS else ARRAY if isinstance(leaf, np.ndarray) else SCALAR


def entry_value(leaf: object) -> Value:
    """A numeric leaf's value. For an ndarray, that is the caller's own memory."""
    if type(leaf) is Array:
        return ensure_alive(read(leaf))
    if type(leaf) is Spec:
        raise ArgumentError(
            f"{leaf} has no values to compute with.",
            "Pass an array. A Spec stands in for one only in make_fx and explain.",
        )
    return plain(leaf) if isinstance(leaf, np.ndarray) else value_of(leaf)


def operand_value(leaf: object) -> Value:
    """A leaf's value for ops to use. A tape may keep it, so under a transform it is a snapshot."""
    if type(leaf) is not Array and isinstance(leaf, np.ndarray) and any_thread_inside_transform():
        return value_of(leaf)
    return entry_value(leaf)


def entry_layout(leaf: Any) -> Layout:
    """An array leaf's layout within its storage."""
    if type(leaf) is Array:
        return layout_of(leaf)
    return layout_of_ndarray(leaf, locate(leaf)[1] // leaf.itemsize)


def overlapping(leaves: Sequence[object], position: int) -> list[int]:
    """The positions of the other leaves that share memory with one."""
    return Overlaps(leaves).of(position)


def overlapping_any(leaves: Sequence[object], others: Sequence[object]) -> list[int]:
    """The positions of the leaves that share memory with any of the others."""
    if not others:
        return []
    overlaps, count = Overlaps([*leaves, *others]), len(leaves)
    return [p for p in range(count) if any(other >= count for other in overlaps.of(p))]
