"""What reverse and forward mode have in common: what may be differentiated, and what comes out."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.array import Array, read
from functrans._array.cell import Cell
from functrans._array.operands import cast, value_of
from functrans._core import pytree
from functrans._core.dispatch import Level, ensure_alive
from functrans._core.errors import ArgumentError, OutputError
from functrans._core.spec import Value, describe, is_inexact
from functrans._ops.control import opaque
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, entry_value, is_array, is_numeric, kind_of

Argnums = int | Sequence[int]


class DerivativeLevel(Level):
    """A level that runs its function exactly once, so that a write to an outer array can stand."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._outer_cells: set[Cell] = set()

    def captured_write(self, cell: Cell) -> None:
        self._outer_cells.add(cell)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        while self._outer_cells:
            cell = self._outer_cells.pop()
            with cell.lock:
                cell.replace(self.unwrap(cell.value))


class Variables:
    """The leaves that ``argnums`` selects."""

    def __init__(self, boundary: Boundary, argnums: Argnums, count: int) -> None:
        self._single = not isinstance(argnums, Sequence)
        chosen = list(argnums) if isinstance(argnums, Sequence) else [argnums]
        in_range = all(hasattr(n, "__index__") and -count <= n < count for n in chosen)
        if not in_range or len({n % count for n in chosen}) != len(chosen):
            raise ArgumentError(
                f"{boundary.name} was asked for argnums={argnums!r} "
                f"of a call with {count} positional argument(s).",
                "Name each argument at most once, and pass it by position.",
            )
        chosen = [operator.index(n) % count for n in chosen]
        self._trees = [boundary.trees[n] for n in chosen]
        ends = itertools.accumulate((tree.num_leaves for tree in self._trees), initial=0)
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))  # of each argument
        self.positions = [position for n in chosen for position in boundary.spans[n]]
        self.leaves = [boundary.leaves[position] for position in self.positions]
        # A copy, because a derivative may be taken after the caller has overwritten the array.
        self.values: list[Value] = [
            value_of(leaf) if is_numeric(leaf) else None for leaf in self.leaves
        ]
        for position, leaf, value in zip(self.positions, self.leaves, self.values, strict=True):
            if value is None or not is_inexact(ensure_alive(value)):
                what = f"a {type(leaf).__name__}" if value is None else describe(value)
                raise ArgumentError(
                    f"{boundary.name} cannot differentiate by {boundary.leaf_name(position)}, "
                    f"which is {what}.",
                    "Pass floating-point or complex values, or choose others with argnums.",
                )

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """One item per variable, arranged as the arguments were."""
        pairs = zip(self._trees, self.spans, strict=True)
        return self.per_argument([tree.unflatten(leaves[s.start : s.stop]) for tree, s in pairs])

    def per_argument(self, items: Sequence[Any]) -> Any:
        return items[0] if self._single else tuple(items)


class Evaluation(NamedTuple):
    """A differentiated call. ``values`` are its outputs, still wrapped by ``level``."""

    level: Level
    boundary: Boundary
    leaves: list[Any]
    structure: pytree.TreeDef
    values: list[Value]
    aux: Any
    aux_values: dict[int, Value]
    writes: dict[int, Value]

    def outputs(self, leave: Exit) -> Any:
        pairs = zip(self.leaves, self.values, strict=True)
        return self.structure.unflatten([leave.like(x, self.level.unwrap(v)) for x, v in pairs])

    def finish(self, leave: Exit) -> Any:
        """Write back to the arguments, and return the auxiliary output."""

        def export(leaf: Any) -> Any:
            if type(leaf) is not Array:
                return leaf
            return leave.like(leaf, self.level.unwrap(self.aux_values[id(leaf)]))

        aux = pytree.map_leaves(export, self.aux) if self.aux_values else self.aux
        leave.write_back(self.boundary.leaves, self.writes)
        return aux


def evaluate(
    function: Callable[..., Any], boundary: Boundary, level: Level, has_aux: bool
) -> Evaluation:
    """Call a function whose variables have been admitted, inside ``level``."""
    boundary.admit_rest()
    out, aux = boundary.call(function, level), None
    if has_aux:
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise OutputError(
                f"{level.name} was given has_aux=True, but the function did not return a pair.",
                "Return (output, aux).",
            )
        out, aux = out
    leaves, structure = pytree.flatten(out)
    for leaf in leaves:
        if not is_numeric(leaf):
            raise OutputError(
                f"{level.name} cannot differentiate an output that is a {type(leaf).__name__}.",
                "Return arrays, and pass anything else out with has_aux=True.",
            )
    values = [ensure_alive(value_of(leaf)) for leaf in leaves]
    aux_values = {id(leaf): read(leaf) for leaf in pytree.leaves(aux) if type(leaf) is Array}
    writes = {position: level.unwrap(value) for position, value in boundary.writes().items()}
    return Evaluation(level, boundary, leaves, structure, values, aux, aux_values, writes)


def seed_values(
    seeds: Any, structure: pytree.TreeDef, likes: Sequence[Value], what: str
) -> list[Value]:
    """The user's tangents or cotangents, as values with the dtypes of what they belong to."""
    values: list[Value] = []
    for seed, like in zip(pytree.leaves_like(structure, seeds, f"the {what}s"), likes, strict=True):
        if not is_inexact(like):
            values.append(None)
            continue
        value = value_of(seed) if is_numeric(seed) else None
        if (
            value is None
            or value.shape != like.shape
            or not np.can_cast(value.dtype, like.dtype, "same_kind")
        ):
            given = type(seed).__name__ if value is None else describe(value)
            raise ArgumentError(
                f"a {what} is {given}, but belongs to a value that is {describe(like)}.",
                f"Give each {what} its value's shape, and keep it real if that is real.",
            )
        values.append(cast(ensure_alive(value), like.dtype))
    return values


def stop_gradient(tree: Any) -> Any:
    """The same values, as constants to every enclosing derivative. Arrays are copied."""
    leave = Exit([], copy_all=True)

    def detach(leaf: Any) -> Any:
        if type(leaf) is not Array and not is_array(leaf):
            return leaf
        order = entry_layout(leaf).order if is_array(leaf) else None
        return leave(opaque(entry_value(leaf)), kind_of(leaf), order)

    return pytree.map_leaves(detach, tree)
