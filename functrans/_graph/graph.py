"""``make_fx``, and ``Graph``: a captured record as users call, read and edit it."""

import dataclasses
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.kinds import WEAK
from functrans._compile.executable import with_entry
from functrans._core import pytree
from functrans._core.sizes import Sizes
from functrans._core.source import tracking_stacks
from functrans._core.spec import Value, describe, spec_of
from functrans._graph import cutting, drawing, editing
from functrans._graph.files import records
from functrans._graph.nodes import GraphNode, nodes_of, reading
from functrans._graph.standalone import module_source
from functrans._ir.passes import without_common_subexpressions, without_dead_code
from functrans._ir.printing import listing
from functrans._ir.program import Atom, Var
from functrans._ir.verifier import verify
from functrans._staging.stager import Memo, Stager, is_claimed
from functrans._transforms.capture import MAX_NODES, Captured, capture_graph, node_limit
from functrans._transforms.derivatives import Argnums
from functrans._transforms.devices import entry_point
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, is_array, is_numeric, kind_of, operand_value
from functrans._transforms.outcome import is_shown
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.randomness import draw
from functrans._transforms.sized import (
    Symbols,
    checked,
    edited,
    mismatch,
    refuse_if_pinned,
    resized,
    symbols_in,
)
from functrans._transforms.transformed import Transformed

_SIZES_KEPT = 32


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

    def __init__(self, captured: Captured) -> None:
        self._captured, self._program = captured, captured.program
        self._at_sizes: dict[Hashable, Graph] = {}

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        captured = self._captured
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != captured.structure:
            leaves, structure = pytree.flatten(pytree.reordered((args, kwargs), captured.structure))
        if structure != captured.structure:
            then, now = pytree.brief(captured.structure), pytree.brief(structure)
            raise mismatch(f"its arguments had the structure {then}, not {now}")
        for position, traced in captured.static.items():
            given = leaves[position]
            if given is not traced and (
                type(given) is not type(traced) or not np.all(given == traced)
            ):
                raise mismatch(f"a static argument was {traced!r}, not {given!r}")
        if captured.sizes is not None:
            return self._resized(captured.sizes, leaves)(*args, **kwargs)
        values = [
            self._input(leaves, p, x)
            for p, x in zip(captured.positions, self._program.inputs, strict=False)
        ]
        if not captured.arrangement.fits(leaves):
            raise mismatch(
                "its arguments had other strides or overlaps, which decided what aliases"
            )
        results = self._program.run(*values, *self._drawn())
        for position in captured.positions:  # a result may view what was a 0-d array when traced
            if not isinstance(leaves[position], Array | np.ndarray):
                leaves[position] = np.asarray(leaves[position])
        return captured.outcome.finish(leaves, results, Exit(leaves))

    def _drawn(self) -> Iterator[Value]:
        draws = self._captured.draws
        for wanted, x in zip(draws, self._program.inputs[-len(draws) :], strict=False):
            if spec_of(value := draw(wanted)) != spec_of(x):  # as a damaged file might have it
                raise mismatch(f"a draw was {describe(x)}, not {describe(value)}")
            yield value

    def _resized(self, sizes: Sizes, leaves: Sequence[object]) -> "Graph":
        """The graph with fixed sizes that takes these leaves."""
        shapes = [getattr(leaves[position], "shape", ()) for position in self._captured.positions]
        symbols = symbols_in(self._program.inputs, shapes)
        if (graph := self._at_sizes.get(key := tuple(symbols.values()))) is None:
            graph = Graph(resized(self._captured, checked(sizes, symbols)))
            self._at_sizes = with_entry(self._at_sizes, key, graph, _SIZES_KEPT)
        return graph

    def _input(self, leaves: Sequence[object], position: int, traced: Var) -> Value:
        leaf, kind = leaves[position], self._captured.kinds[position]
        if not is_numeric(leaf):
            raise mismatch(f"leaf {position} was {describe(traced)}, not a {type(leaf).__name__}")
        written = position in self._captured.outcome.writes
        value = operand_value(leaf)
        if (value.shape, value.dtype) != (traced.shape, traced.dtype):
            raise mismatch(f"leaf {position} was {describe(traced)}, not {describe(value)}")
        if written and not is_array(leaf):
            raise mismatch(f"leaf {position} was an array, which it writes to, not a scalar")
        if self._captured.has_narrow_dtypes and (kind is WEAK) != (kind_of(leaf) is WEAK):
            then, now = ("Python", "NumPy") if kind is WEAK else ("NumPy", "Python")
            raise mismatch(
                f"leaf {position} was a {then} value, not a {now} one, which promotes differently"
            )
        if written and not entry_layout(leaf).writeable:
            raise ValueError("assignment destination is read-only")
        return value

    def to_jax(self) -> Callable[..., Any]:
        """The graph as a function that JAX can jit, differentiate and export.

        It takes the shapes and dtypes that were traced, so 64-bit ones need ``jax.enable_x64``.
        JAX's derivatives of it follow our rules, custom ones included. Writes to arguments, random
        draws and ops that JAX lacks raise ``UnsupportedError``. So does ``jax.jit`` of a graph that
        holds one side of a branch on its arguments: trace that with ``keep_loops=True``.
        """
        from functrans._compile.xla.export import to_jax  # JAX is optional

        return to_jax(self._captured)

    @property
    def nodes(self) -> tuple[GraphNode, ...]:
        """The ops in the order that they run, as read-only nodes.

        Each has the name of its ``op``, its ``args`` (nodes or constants) and ``params``, its
        result's ``shape``, ``dtype`` and ``aliasing``, and the ``source`` line that made it.
        """
        return nodes_of(self._program)

    @property
    def inputs(self) -> Mapping[tuple[Hashable, ...], GraphNode]:
        """The node of each traced argument, by its path: ``(0, "w")`` is ``args[0]["w"]``.

        The path of a keyword argument starts with its name.
        """
        paths, makers = pytree.paths_of(self._captured.structure), reading(self._program).makers
        pairs = zip(self._captured.positions, self._program.inputs, strict=False)
        return MappingProxyType({paths[position][1:]: makers[x] for position, x in pairs})

    @property
    def outputs(self) -> Any:
        """What a call returns, with a node or a constant in the place of each array."""
        return self._returned(reading(self._program).of)

    def _returned(self, form_of: Callable[[Atom], object]) -> Any:
        outcome, shown = self._captured.outcome, iter(self._captured.shown)
        leaves = [form_of(next(shown)) if is_shown(x) else x.leaf for x in outcome.leaves]
        return outcome.structure.unflatten(leaves)

    @property
    def code(self) -> str:
        """The source of a module that needs only NumPy and SciPy, whose ``forward`` is this graph.

        A container other than a tuple, list or dict is passed to ``forward``, and returned by it,
        as a flat tuple of its leaves. Custom ops and random draws raise ``UnsupportedError``.
        """
        return module_source(self._captured)

    def eliminate_dead_code(self) -> "Graph":
        """A graph without the nodes that no result needs. Those that can raise stay."""
        return self._throughout(without_dead_code)

    def eliminate_common_subexpressions(self) -> "Graph":
        """A graph that applies an op to the same operands only once."""
        return self._throughout(without_common_subexpressions)

    def fold_constants(self) -> "Graph":
        """A graph in which what no input affects has been worked out."""
        return self._throughout(editing.with_constants_folded)

    def rewrite(self, rule: Callable[..., object]) -> "Graph":
        """A graph in which each node is replaced by ``rule(node, *operands)``, unless that is None.

        The operands are read-only traced arrays. A replacement has the node's shape and dtype, or
        is a tuple for several results. The rule also sees the nodes of branches and loop bodies.
        """

        def rewritten(captured: Captured) -> list[Captured]:
            program = (rewrite := editing.Rewrite(rule, captured.sizes))(captured.program)
            outcome = editing.without_replaced_views(captured, rewrite.replaced)
            return [dataclasses.replace(captured, program=program, outcome=outcome)]

        return self._edited(rewritten)[0]

    def tap(self, nodes: object) -> "Graph":
        """A graph that returns ``(its result, the values of these nodes)``.

        ``nodes`` is one node or any pytree of them, and the values have the same structure.
        """
        return self._edited(lambda captured: [cutting.tapped(captured, nodes)])[0]

    def subgraph(self, inputs: Sequence[object], outputs: object) -> "Graph":
        """The graph that takes the values of some nodes, and returns those of others.

        Each of ``inputs`` is an argument. Each, like ``outputs``, is a node or a pytree of them.
        """
        return self._edited(lambda captured: [cutting.between(captured, inputs, outputs)])[0]

    def halves(self, argnums: Argnums = 0) -> tuple["Graph", "Graph"]:
        """The two passes of reverse mode, as the graphs ``(forward, backward)``.

        ``forward(*args)`` gives ``(result, residuals)``, and ``backward(residuals, cotangent)``
        the gradient by the arguments in ``argnums``. The residuals are a tuple of arrays.
        """
        forward, backward = self._edited(lambda captured: cutting.halves(captured, argnums))
        return forward, backward

    def _throughout(self, edit: editing.Edit) -> "Graph":
        return self._edited(
            lambda x: [dataclasses.replace(x, program=editing.throughout(edit, x.program))]
        )[0]

    def _edited(self, edit: Callable[[Captured], list[Captured]]) -> list["Graph"]:
        def verified(captured: Captured) -> list[Captured]:
            for made in (found := edit(captured)):
                verify(made.program)
            return found

        return list(map(Graph, edited(self._captured, verified)))

    def to_dot(self) -> str:
        """Graphviz source. Edges to views are dashed and blue, and overwrites bold and red."""
        return drawing.dot_source(self._program, self._captured.shown, self._writes())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        if not drawing.is_drawable(self._program):
            return {"text/plain": repr(self)}
        picture = drawing.svg(self.to_dot())
        return {"text/plain": str(self)} | ({"image/svg+xml": picture} if picture else {})

    def _writes(self) -> dict[int, Atom]:
        """What each input that is written to, by its number, is left holding."""
        inputs = {position: n for n, position in enumerate(self._captured.positions)}
        return {
            inputs[p]: self._program.outputs[i] for p, i in self._captured.outcome.writes.items()
        }

    def save(self, path: str | os.PathLike[str], *, source: bool = False) -> None:
        """Write the graph to a file that ``load_graph`` opens, in this and every later release.

        Each op keeps its file name and line number, and with ``source`` the text of that line. An
        existing file keeps its mode and group, and is left alone if it is write-protected. A graph
        that holds opaque objects, or Python code that has no ``name``, raises ``UnsupportedError``.
        """
        records.save(self._captured, path, source)

    def __copy__(self) -> "Graph":
        return self

    def __deepcopy__(self, memo: object) -> "Graph":
        return self  # it never changes, and its ops are known by their identity

    def __str__(self) -> str:
        def returned(name_of: Callable[[Atom], str]) -> str:
            return repr(self._returned(lambda x: _Name(name_of(x))))

        assumed = self._captured.sizes.assumptions() if self._captured.sizes else ()
        return listing(self._program, self._writes(), returned, assumed)

    def __repr__(self) -> str:
        inputs = ", ".join(map(describe, self._program.inputs))
        return f"<Graph of {len(self._program.nodes)} ops, from ({inputs})>"


def _run_make_fx(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    max_nodes: int,
    keep_loops: bool,
) -> Graph:
    memo, symbols = Memo(), Symbols.of_specs(pytree.leaves((tuple(args), dict(kwargs))))
    while True:
        level = CaptureLevel("make_fx", max_nodes)
        stager = Stager(memo, level) if keep_loops and not memo.veto else None
        try:
            with tracking_stacks(sys._getframe()):
                captured = capture_graph(function, args, kwargs, level, stager, symbols)
        except Exception as error:
            if level.sizes:
                refuse_if_pinned(level.sizes)
            if symbols and level.sizes and (pair := level.sizes.last_unequal):
                symbols = symbols.with_equal(*pair)  # as `x + y` needs of two lengths
                continue
            if stager is None or not (stager.has_staged or is_claimed(error)):
                raise
            memo.learn(error)
        else:
            if captured.sizes:
                refuse_if_pinned(captured.sizes)
            return Graph(captured)


def make_fx(
    f: Callable[..., object], *, max_nodes: int = MAX_NODES, keep_loops: bool = False
) -> Callable[..., Graph]:
    """A function that traces ``f`` on its arguments and returns the ``Graph``.

    A ``Spec`` may stand in for any array, and one with named sizes gives a graph for every size.
    Tracing writes to no argument; calling the graph does.
    Python's loops are unrolled and its branches followed, unless ``keep_loops`` makes them ops, as
    ``jit`` does. It raises ``LimitError`` rather than record more than ``max_nodes`` ops.
    """
    options = {"max_nodes": node_limit(max_nodes), "keep_loops": keep_loops}
    return Transformed(_run_make_fx, f, options)
