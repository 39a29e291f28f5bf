"""What reverse and forward mode have in common: what may be differentiated, and what comes out."""

import functools
import itertools
import operator
import typing
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np

from functrans._array.array import Array, read
from functrans._array.cell import Cell
from functrans._array.operands import cast, value_of
from functrans._core import hooks, pytree
from functrans._core.dispatch import Level, Op, Own, Params, current_level, ensure_alive
from functrans._core.errors import ArgumentError, OutputError
from functrans._core.spec import (
    Seeds,
    Shaped,
    Value,
    Values,
    describe,
    is_inexact,
)
from functrans._ops.control import opaque
from functrans._ops.unknown import Refusal
from functrans._transforms.boundary import Boundary
from functrans._transforms.derived_attributes import follow_derived_attributes
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, entry_value, is_array, is_numeric, kind_of
from functrans._transforms.outline import Outline

Argnums = int | Sequence[int]
Run = Callable[..., Values]  # from a function's variables to its outputs
Derivative = Callable[[Run, Values], Values]  # the slopes that were asked for, at any point


class Slopes(NamedTuple):
    """What a derivative found along the path, and how to find the same anywhere else."""

    values: Values
    derivative: Derivative
    # From masks of some slopes, to masks of the variables by which those were taken.
    variables_of: Callable[[Values], Values] | None = None
    cotangents: Seeds | None = None  # in reverse mode
    is_second_order: bool = False


# Levels up to this number do not take the ops that they now meet for the user's.
unwatched = ContextVar("functrans rules", default=0)


class Rules(np.errstate):
    """The setting in which derivative rules run. A discarded branch may have infinite partials."""

    def __init__(self) -> None:
        super().__init__(all="ignore")

    def __enter__(self) -> None:
        super().__enter__()
        self._before = unwatched.set(Level.newest)

    def __exit__(self, *exception: Any) -> None:
        unwatched.reset(self._before)
        super().__exit__(*exception)


class Hears(Protocol):
    """What looks out for special points on a derivative's behalf. See ``_special``."""

    def hear(self, level: Level, op: Op, operands: Values, params: Params) -> Values | None:
        """Of an op that is about to run. It gives the results, if it has run the op itself."""

    def hear_draw(self, generator: object) -> None: ...

    def attach(self, level: "DerivativeLevel") -> None: ...


class Watch(Hears, Protocol):
    def settled(self, outputs: Values, slopes: Slopes) -> Values:
        """The slopes that the path gave, or the function's own where those differ."""


class _Blind:
    def hear(self, level: Level, op: Op, operands: Values, params: Params) -> None:
        pass

    def hear_draw(self, generator: object) -> None:
        pass

    def attach(self, level: "DerivativeLevel") -> None:
        pass

    def settled(self, outputs: Values, slopes: Slopes) -> Values:
        return slopes.values


_BLIND = _Blind()


class DerivativeLevel(Level[Own]):
    """A level that runs its function exactly once, so that a write to an outer array can stand."""

    differentiates = True
    watch: Hears = _BLIND
    watched: Collection[Op] = frozenset()  # the ops of which it tells its watch
    before_outer_write: Callable[[Cell], None] | None = None

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._outer_cells: set[Cell] = set()

    def captured_write(self, cell: Cell) -> None:
        if self.before_outer_write is not None:
            self.before_outer_write(cell)
        self._outer_cells.add(cell)

    def hear_draw(self, generator: object) -> None:
        self.watch.hear_draw(generator)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.watch = _BLIND  # which breaks a reference cycle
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
        self.positions: list[int] = []
        self._trees: list[Outline] = []
        self._records: list[pytree.Record] = []
        for tree, span in ((boundary.trees[n], boundary.spans[n]) for n in chosen):
            records = pytree.records(tree, span.start)
            self._trees.append(Outline.of_input(tree, records, boundary.leaves, span))
            self.positions += [span[place] for place in self._trees[-1].places]
            self._records += records
        ends = itertools.accumulate((len(tree.places) for tree in self._trees), initial=0)
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))  # of each argument
        self.leaves = [boundary.leaves[position] for position in self.positions]
        # A copy, because a derivative may be taken after the caller has overwritten the array.
        values = [value_of(leaf) if is_numeric(leaf) else None for leaf in self.leaves]
        self.values = [value for value in values if value is not None]
        for position, leaf, value in zip(self.positions, self.leaves, values, strict=True):
            if value is None or not is_inexact(ensure_alive(value)):
                what = f"a {type(leaf).__name__}" if value is None else describe(value)
                raise ArgumentError(
                    f"{boundary.name} cannot differentiate by {boundary.leaf_name(position)}, "
                    f"which is {what}.",
                    "Pass floating-point or complex values, or choose others with argnums.",
                )

    def admit(self, boundary: Boundary, tensors: Iterable[Value]) -> list[Refusal]:
        """Have the function see these for the variables. It gives the refusals that lie in wait."""
        traced, refusals = dict(zip(self.positions, tensors, strict=True)), []
        if self._records:
            held = dict(zip(self.positions, self.values, strict=True))
            refusals = follow_derived_attributes(self._records, boundary.leaves, held, traced)
        for position, tensor in traced.items():
            boundary.admit(position, tensor)
        return refusals

    def tangents(self, boundary: Boundary, given: Sequence[object]) -> Seeds:
        """The user's tangents, of a call whose arguments are all differentiated."""
        found = pytree.leaves_like(boundary.structure.child(0), tuple(given), "the tangents")
        return seed_values([found[position] for position in self.positions], self.values, "tangent")

    def unflatten(self, leaves: Sequence[object]) -> Any:
        """One item per variable, arranged as the arguments were."""
        pairs = zip(self._trees, self.spans, strict=True)
        return self.per_argument([tree.unflatten(leaves[s.start : s.stop]) for tree, s in pairs])

    def per_argument(self, items: Sequence[object]) -> Any:
        return items[0] if self._single else tuple(items)


class Evaluation(NamedTuple):
    """A differentiated call. ``values`` are its outputs, still wrapped by ``level``."""

    level: Level
    boundary: Boundary
    leaves: list[Any]
    structure: Outline
    values: list[Value]
    aux: Any
    aux_values: dict[int, Value]
    writes: dict[int, Value]

    def outputs(self, leave: Exit) -> Any:
        pairs = zip(self.leaves, self.values, strict=True)
        return self.structure.unflatten([leave.like(x, self.level.unwrap(v)) for x, v in pairs])

    def finish(self, leave: Exit) -> Any:
        """Write back to the arguments, and return the auxiliary output."""

        def export(leaf: object) -> Any:
            if type(leaf) is not Array:
                return leaf
            return leave.like(leaf, self.level.unwrap(self.aux_values[id(leaf)]))

        aux = pytree.map_leaves(export, self.aux) if self.aux_values else self.aux
        leave.write_back(self.boundary.leaves, self.writes)
        return aux


def evaluate(
    function: Callable[..., object], boundary: Boundary, level: Level, has_aux: bool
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
    leaves, whole = pytree.flatten(out)
    structure = Outline.of_output(whole, leaves)
    leaves = [leaves[place] for place in structure.places]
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


class Subject(NamedTuple):
    """A call that is to be differentiated."""

    function: Callable[..., object]
    boundary: Boundary
    variables: Variables
    has_aux: bool

    def watch(self) -> Watch:
        """Just before the call. A function that replays another brings that one's watch."""
        if type(self.function) is Replay:
            return self.function.watch
        return hooks.begin_watch(self) or _BLIND

    def run(self, *tensors: Value) -> Values:
        """Make the call again, inside the present level."""
        boundary, level = self.boundary.again(), typing.cast(Level, current_level.get())
        self.variables.admit(boundary, tensors)
        return evaluate(self.function, boundary, level, self.has_aux).values


class Replay(functools.partial[object]):
    watch: Watch


def seed_values(seeds: Sequence[object], likes: Sequence[Shaped], what: str) -> Seeds:
    """The user's tangents or cotangents, as values with the dtypes of what they belong to."""
    values: list[Value | None] = []
    for seed, like in zip(seeds, likes, strict=True):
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


def stop_gradient(tree: object) -> Any:
    """The same values, as constants to every enclosing derivative. Arrays are copied."""
    leave = Exit([], copy_all=True)

    def detach(leaf: object) -> Any:
        if type(leaf) is not Array and not is_array(leaf):
            return leaf
        order = entry_layout(leaf).order if is_array(leaf) else None
        return leave(opaque(entry_value(leaf)), kind_of(leaf), order)

    return pytree.map_leaves(detach, tree)
