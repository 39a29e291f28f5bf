"""``make_fx`` and ``Graph``: a program, with what it assumed of its arguments and does to them."""

import copy
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.aliases import Overlaps, placement
from functrans._array.array import Array, byte_strides, is_traced
from functrans._array.kinds import WEAK
from functrans._array.layout import dense
from functrans._array.operands import supported, value_of
from functrans._core import pytree
from functrans._core.collector import RareCollections
from functrans._core.errors import ArgumentError, GraphMismatchError
from functrans._core.spec import Spec, Value, describe
from functrans._graph import drawing, editing
from functrans._graph.frozen_state import FrozenState
from functrans._graph.nodes import GraphNode, nodes_of
from functrans._graph.passes import without_common_subexpressions, without_dead_code
from functrans._graph.printing import is_shown, listing
from functrans._graph.program import Program
from functrans._graph.proxy import CaptureLevel
from functrans._graph.standalone import module_source
from functrans._graph.verifier import verify
from functrans._transforms.boundary import Boundary
from functrans._transforms.devices import entry_point
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import (
    entry_layout,
    entry_value,
    is_array,
    is_numeric,
    kind_of,
    operand_value,
    overlapping_any,
)
from functrans._transforms.outcome import Outcome
from functrans._transforms.randomness import draw, no_plain_draws
from functrans._transforms.transformed import Transformed

MAX_NODES = 1_000_000


def node_limit(max_nodes: Any) -> int:
    if not (hasattr(max_nodes, "__index__") and max_nodes > 0):
        raise ArgumentError(f"max_nodes is {max_nodes!r}.", "Give a positive integer.")
    return int(max_nodes)


def is_input(leaf: Any) -> bool:
    """Whether a leaf is traced. Anything else, a flag or a huge integer included, is static."""
    return type(leaf) is Spec or (type(leaf) is not bool and is_numeric(leaf))


def overlaps(leaves: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """How the leaves at some positions overlap the others."""
    if not positions:
        return []
    found, index = [], Overlaps(leaves)
    for position in positions:
        for other in index.of(position):
            a, b = placement(leaves[position]), placement(leaves[other])
            together = a.storage_id == b.storage_id
            found.append((position, other, together, a.offset - b.offset, a.strides, b.strides))
    return found


def _strides(leaf: Any) -> Any:
    """The strides that can make a difference, in elements."""
    if type(leaf) is not Spec and not is_array(leaf):
        return []
    if type(leaf) is Spec:
        strides, unit = dense(leaf.shape).strides, 1
    else:
        strides, unit = byte_strides(leaf) if type(leaf) is Array else leaf.strides, leaf.itemsize
    return [stride / unit for n, stride in zip(leaf.shape, strides, strict=True) if n > 1]


class Trace:
    """The capture of one call."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        readable: bool = False,
        max_nodes: int = MAX_NODES,
    ) -> None:
        boundary = Boundary(name, args, kwargs, aliased=True)
        self.structure = boundary.structure
        self.positions = [p for p, leaf in enumerate(boundary.leaves) if is_input(leaf)]
        captures = boundary.captures(function)
        self.state = FrozenState(captures)
        values: list[Value] = []
        with (
            RareCollections(),
            self.state.unchanged(name),
            no_plain_draws(captures, f"{name} would repeat that draw on every call"),
            CaptureLevel(name, max_nodes) as level,
        ):
            for position in self.positions:
                _admit(boundary, level, position)
            out = boundary.call(function, level)
            self.outcome = Outcome(boundary, out, values)
            self.result_count = len(values)
            if readable:  # a result that is a view needs no node, but a reader wants to see one
                values += [value_of(leaf) for leaf in pytree.leaves(out) if is_numeric(leaf)]
            self.program: Program = level.program(values)
        self.draws = level.draws
        if captures.has_unfilled_caches:
            captures = boundary.captures(function)
            self.state = FrozenState(captures)
        self.is_reusable = not level.holds_outer_values and not any(map(is_traced, captures.traced))
        # A Python number promotes as a NumPy scalar does, unless it meets a narrower dtype.
        self.has_narrow_dtypes = readable and level.has_narrow_dtypes()
        self._strides = list(map(_strides, boundary.leaves)) if level.layout_mattered else None
        self._watched = list(boundary.admitted if level.layout_mattered else self.outcome.writes)
        self._overlaps = overlaps(boundary.leaves, self._watched)
        self._captured_arrays = (
            [array for _, array in captures.arrays] if self.outcome.writes else []
        )

    def fits(self, leaves: Sequence[Any]) -> bool:
        """Whether the arguments lie in memory as they did when traced, as far as that mattered."""
        if self._strides is not None and self._strides != list(map(_strides, leaves)):
            return False
        if self.outcome.writes:
            written = [leaves[position] for position in self.outcome.writes]
            if not all(entry_layout(leaf).is_nested() for leaf in written):
                return False
            if overlapping_any(written, self._captured_arrays):
                return False
        return not self._watched or overlaps(leaves, self._watched) == self._overlaps


def _admit(boundary: Boundary, level: CaptureLevel, position: int) -> None:
    leaf = boundary.leaves[position]
    if type(leaf) is not Spec:
        value = entry_value(leaf)
        boundary.admit(position, level.input(value, value))
    elif all(isinstance(n, int | np.integer) and n >= 0 for n in leaf.shape):
        spec = Spec(map(int, leaf.shape), supported(leaf.dtype))
        boundary.admit(position, level.input(spec), dense(spec.shape))
    else:
        raise ArgumentError(f"{leaf} has no valid shape.", "Give non-negative integers.")


class _Name(str):
    """A variable's name, which appears without quotes in the ``repr`` of a container."""

    __repr__ = str.__str__


class Graph:
    """A function that ``make_fx`` has captured. It can be called, printed and transformed again.

    A call checks what tracing assumed: the structure, shapes and dtypes of the arguments, any
    layouts and overlaps that mattered, and the branches taken. Other input raises
    ``GraphMismatchError``. A graph never changes: each edit returns a new one.
    """

    __module__ = "functrans"

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, max_nodes: int = MAX_NODES
    ) -> None:
        trace = Trace("make_fx", function, args, kwargs, readable=True, max_nodes=max_nodes)
        self._trace = trace
        self._program = without_dead_code(trace.program)
        del trace.state, trace.program
        leaves = pytree.leaves((args, kwargs))
        self._static = {p: leaf for p, leaf in enumerate(leaves) if not is_input(leaf)}
        self._kinds = [None if type(leaf) is Spec else kind_of(leaf) for leaf in leaves]

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = self._trace
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != trace.structure:
            then, now = pytree.brief(trace.structure), pytree.brief(structure)
            raise _mismatch(f"its arguments had the structure {then}, not {now}")
        for position, traced in self._static.items():
            given = leaves[position]
            if given is not traced and (
                type(given) is not type(traced) or not np.all(given == traced)
            ):
                raise _mismatch(f"a static argument was {traced!r}, not {given!r}")
        values = [
            self._input(leaves, p, x)
            for p, x in zip(trace.positions, self._program.inputs, strict=False)
        ]
        if not trace.fits(leaves):
            raise _mismatch(
                "its arguments had other strides or overlaps, which decided what aliases"
            )
        results = self._program.run(*values, *map(draw, trace.draws))
        for position in trace.positions:  # a result may view what was a 0-d array when traced
            if not isinstance(leaves[position], Array | np.ndarray):
                leaves[position] = np.asarray(leaves[position])
        return trace.outcome.finish(leaves, results, Exit(leaves))

    def _input(self, leaves: Sequence[Any], position: int, traced: Any) -> Value:
        leaf, kind = leaves[position], self._kinds[position]
        if not is_numeric(leaf):
            raise _mismatch(f"leaf {position} was {describe(traced)}, not a {type(leaf).__name__}")
        written = position in self._trace.outcome.writes
        value = operand_value(leaf)
        if (value.shape, value.dtype) != (traced.shape, traced.dtype):
            raise _mismatch(f"leaf {position} was {describe(traced)}, not {describe(value)}")
        if written and not is_array(leaf):
            raise _mismatch(f"leaf {position} was an array, which it writes to, not a scalar")
        if self._trace.has_narrow_dtypes and (kind is WEAK) != (kind_of(leaf) is WEAK):
            then, now = ("Python", "NumPy") if kind is WEAK else ("NumPy", "Python")
            raise _mismatch(
                f"leaf {position} was a {then} value, not a {now} one, which promotes differently"
            )
        if written and not entry_layout(leaf).writeable:
            raise ValueError("assignment destination is read-only")
        return value

    def to_jax(self) -> Callable[..., Any]:
        """The graph as a function that JAX can jit, differentiate and export.

        It takes the shapes and dtypes that were traced, so 64-bit ones need ``jax.enable_x64``.
        Writes to arguments, random draws, custom derivatives and ops that JAX lacks raise
        ``UnsupportedError``.
        """
        # JAX is optional, and what knows it lies above this layer, so it is loaded by name.
        return importlib.import_module("functrans._compile.xla.export").to_jax(self)  # type: ignore[no-any-return]

    @property
    def nodes(self) -> tuple[GraphNode, ...]:
        """The ops in the order that they run, as read-only nodes.

        Each has the name of its ``op``, its ``args`` (nodes or constants) and ``params``, its
        result's ``shape``, ``dtype`` and ``aliasing``, and the ``source`` line that made it.
        """
        return nodes_of(self._program)

    @property
    def code(self) -> str:
        """The source of a module that needs only NumPy and SciPy, whose ``forward`` is this graph.

        A container other than a tuple, list or dict is passed to ``forward``, and returned by it,
        as a flat tuple of its leaves. Custom ops and random draws raise ``UnsupportedError``.
        """
        return module_source(self)

    def eliminate_dead_code(self) -> "Graph":
        """A graph without the nodes that no result needs. Those that can raise stay."""
        return self._with(editing.throughout(without_dead_code, self._program))

    def eliminate_common_subexpressions(self) -> "Graph":
        """A graph that applies an op to the same operands only once."""
        return self._with(editing.throughout(without_common_subexpressions, self._program))

    def fold_constants(self) -> "Graph":
        """A graph in which what no input affects has been worked out."""
        return self._with(editing.throughout(editing.with_constants_folded, self._program))

    def rewrite(self, rule: Callable[..., Any]) -> "Graph":
        """A graph in which each node is replaced by ``rule(node, *operands)``, unless that is None.

        The operands are read-only traced arrays. A replacement has the node's shape and dtype, or
        is a tuple for several results. The rule also sees the nodes of branches and loop bodies.
        """
        rewrite = editing.Rewrite(rule)
        graph = self._with(rewrite(self._program))
        trace = graph._trace = copy.copy(self._trace)
        trace.outcome = editing.without_replaced_views(
            trace.outcome, self._program, trace.result_count, rewrite.replaced
        )
        return graph

    def _with(self, program: Program) -> "Graph":
        verify(program)
        graph = copy.copy(self)
        graph._program = program
        return graph

    def to_dot(self) -> str:
        """Graphviz source. Edges to views are dashed and blue, and overwrites bold and red."""
        results = self._program.outputs[self._trace.result_count :]
        return drawing.dot_source(self._program, results, self._writes())

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        if not drawing.is_drawable(self._program):
            return {"text/plain": repr(self)}
        picture = drawing.svg(self.to_dot())
        return {"text/plain": str(self)} | ({"image/svg+xml": picture} if picture else {})

    def _writes(self) -> dict[int, Any]:
        """What each input that is written to, by its number, is left holding."""
        inputs = {position: n for n, position in enumerate(self._trace.positions)}
        return {inputs[p]: self._program.outputs[i] for p, i in self._trace.outcome.writes.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph to a file that ``load_graph`` opens, in this and every later release.

        The file is replaced whole or not at all. A graph that holds Python code, opaque objects
        or random draws raises ``UnsupportedError``.
        """
        from functrans._graph.files.graphs import save_graph  # which imports this module

        save_graph(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from functrans._graph.files.graphs import pickled

        return pickled(self)

    def __copy__(self) -> "Graph":
        graph = object.__new__(Graph)
        vars(graph).update(vars(self))
        return graph

    def __deepcopy__(self, memo: Any) -> "Graph":
        return self  # it never changes, and its ops are known by their identity

    def __str__(self) -> str:
        trace, program = self._trace, self._program

        def returned(name_of: Callable[[Any], str]) -> str:
            shown = iter(program.outputs[trace.result_count :])
            leaves = [
                _Name(name_of(next(shown))) if is_shown(leaf) else leaf.leaf
                for leaf in trace.outcome.leaves
            ]
            return repr(trace.outcome.structure.unflatten(leaves))

        return listing(program, self._writes(), returned)

    def __repr__(self) -> str:
        inputs = ", ".join(map(describe, self._program.inputs))
        return f"<Graph of {len(self._program.nodes)} ops, from ({inputs})>"


def _mismatch(difference: str) -> GraphMismatchError:
    return GraphMismatchError(
        f"this graph was traced for other input: {difference}.",
        "Trace again with these arguments, or use jit, which does that for you.",
    )


def _run_make_fx(function: Any, args: Any, kwargs: Any, max_nodes: int) -> Graph:
    return Graph(function, args, kwargs, max_nodes)


def make_fx(f: Callable[..., Any], *, max_nodes: int = MAX_NODES) -> Callable[..., Graph]:
    """A function that traces ``f`` on its arguments and returns the ``Graph``.

    A ``Spec`` may stand in for any array. Tracing writes to no argument; calling the graph does.
    It raises ``LimitError`` rather than record more than ``max_nodes`` ops.
    """
    return Transformed(_run_make_fx, f, {"max_nodes": node_limit(max_nodes)})
