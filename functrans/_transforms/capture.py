"""Runs a function on tensors that have no storage, and returns a frozen record of the call."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import SupportsIndex

import numpy as np

from functrans._array.kinds import Kind
from functrans._array.layout import dense
from functrans._array.operands import supported, value_of
from functrans._core import pytree
from functrans._core.collector import RareCollections
from functrans._core.dispatch import Draw
from functrans._core.errors import ArgumentError
from functrans._core.sizes import Sizes, whole
from functrans._core.spec import Shape, Spec, Value
from functrans._ir.passes import without_dead_code
from functrans._ir.program import Atom, Program
from functrans._state.journal import Stages
from functrans._transforms.arrangement import Arrangement
from functrans._transforms.boundary import Boundary
from functrans._transforms.leaves import (
    entry_layout,
    entry_value,
    is_numeric,
    is_subclass_array,
    kind_of,
)
from functrans._transforms.outcome import Outcome
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.randomness import no_plain_draws
from functrans._transforms.repeating import GraphJournal, RepeatingJournal
from functrans._transforms.sized import Symbols, recording_sizes

MAX_NODES = 1_000_000


@dataclass(frozen=True, eq=False)
class Captured:
    """One call of a function: all that is needed to repeat it, print it, save it or export it.

    A position is that of a leaf of ``(args, kwargs)``. The program's inputs are the leaves at
    ``positions``, and then one for each of the ``draws``. Its first ``result_count`` outputs are
    the values that ``outcome`` builds on. Any further ones are the numeric results, for a reader.
    """

    program: Program
    structure: pytree.TreeDef
    positions: Sequence[int]
    static: Mapping[int, object]  # every other leaf
    kinds: Sequence[Kind | None]  # by position; None for a Spec
    arrangement: Arrangement
    # A Python number promotes as a NumPy scalar does, unless it meets a narrower dtype.
    has_narrow_dtypes: bool
    draws: Sequence[Draw]
    outcome: Outcome
    result_count: int
    sizes: Sizes | None = None  # if any are symbolic

    @property
    def shown(self) -> list[Atom]:
        return self.program.outputs[self.result_count :]


def node_limit(max_nodes: SupportsIndex) -> int:
    if not (hasattr(max_nodes, "__index__") and max_nodes.__index__() > 0):
        raise ArgumentError(f"max_nodes is {max_nodes!r}.", "Give a positive integer.")
    return int(max_nodes)


def is_input(leaf: object) -> bool:
    """Whether a leaf is traced. Anything else, a flag or a huge integer included, is static."""
    is_static = type(leaf) is bool or is_subclass_array(leaf)
    return type(leaf) is Spec or (is_numeric(leaf) and not is_static)


def capture(
    function: Callable[..., object],
    boundary: Boundary,
    level: CaptureLevel,
    journal: RepeatingJournal,
    readable: bool = False,
    symbols: Symbols | None = None,
) -> Captured:
    """A ``readable`` record is for the user, who may print it and call it under any transform."""
    leaves = boundary.leaves
    positions = [position for position, leaf in enumerate(leaves) if is_input(leaf)]
    values: list[Value] = []
    sizes = Sizes(symbols.present) if symbols else None
    with RareCollections(), sizes or contextlib.nullcontext(), level, recording_sizes(sizes, level):
        shapes = {p: symbols.shape(p, sizes) for p in symbols.shapes} if symbols and sizes else {}
        for position in positions:
            _admit(boundary, level, position, shapes.get(position))
        out = boundary.call(function, level, journal)
        outcome, result_count = Outcome(boundary, out, values), len(values)
        if readable:  # a result that is a view needs no node, but a reader wants to see one
            values += [value_of(leaf) for leaf in pytree.leaves(out) if is_numeric(leaf)]
        program = without_dead_code(level.program(values))
        if sizes and level.layout_mattered:  # as when a reshape copied, and was then written to
            sizes.settle_doubts()
        outside = [array for _, array in journal.reachable.arrays]
        arrangement = Arrangement.of(
            boundary, list(outcome.writes), level.layout_mattered, outside, shapes
        )
    return Captured(
        program=program,
        structure=boundary.structure,
        positions=positions,
        static={position: leaf for position, leaf in enumerate(leaves) if not is_input(leaf)},
        kinds=[None if type(leaf) is Spec else kind_of(leaf) for leaf in leaves],
        arrangement=arrangement,
        has_narrow_dtypes=readable and level.has_narrow_dtypes(),
        draws=level.draws,
        outcome=outcome,
        result_count=result_count,
        sizes=sizes,
    )


def capture_graph(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    level: CaptureLevel,
    stager: Stages | None,
    symbols: Symbols | None = None,
) -> Captured:
    boundary = Boundary("make_fx", args, kwargs, aliased=True)
    reachable = boundary.reachable(function, with_contents=True)
    journal = GraphJournal(reachable)
    journal.stager = stager
    with no_plain_draws(reachable, "make_fx would repeat that draw on every call"):
        return capture(function, boundary, level, journal, True, symbols)


def _admit(boundary: Boundary, level: CaptureLevel, position: int, symbolic: Shape | None) -> None:
    leaf = boundary.leaves[position]
    shape = symbolic or getattr(leaf, "shape", ())
    if type(leaf) is not Spec:
        value = entry_value(leaf)
        layout = symbolic and dense(symbolic)._replace(writeable=entry_layout(leaf).writeable)
        like = Spec(symbolic, value.dtype) if symbolic else value
        boundary.admit(position, level.input(like, value), layout or None)
    elif all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
        spec = Spec(map(whole, shape), supported(leaf.dtype))
        boundary.admit(position, level.input(spec), dense(spec.shape))
    else:
        raise ArgumentError(f"{leaf} has no valid shape.", "Give non-negative integers, or names.")
