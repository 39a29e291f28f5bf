"""New graphs from parts of one: taps, subgraphs, and the two halves of reverse mode."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from functrans._array.kinds import ARRAY, SCALAR
from functrans._core import pytree
from functrans._core.errors import ArgumentError
from functrans._core.sizes import Sizes
from functrans._core.source import tracking_lines
from functrans._core.spec import Value, as_truth, describe, is_inexact
from functrans._graph.editing import copy_of, doomed_in
from functrans._graph.nodes import GraphNode, reading
from functrans._ir.passes import needed_for, renamed, without_dead_code
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.shapes import broadcast_op
from functrans._transforms.arrangement import Arrangement
from functrans._transforms.capture import Captured
from functrans._transforms.derivatives import Argnums
from functrans._transforms.outcome import Fresh, Outcome, is_shown
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.sized import recording_sizes, sources_of
from functrans._transforms.tape import GradLevel, GradTensor


def variables_of(program: Program, nodes: object) -> tuple[list[Var], pytree.TreeDef]:
    """What a pytree of the user's nodes stands for."""
    leaves, structure = pytree.flatten(nodes, lambda x: type(x) is GraphNode)
    makers, found = reading(program).makers, []
    for node in leaves:
        x = node._results[0] if type(node) is GraphNode and len(node._results) == 1 else None
        if type(x) is not Var or x not in makers:
            raise ArgumentError(
                f"{node!r} is not a node of this graph that has one result.",
                "Take it from this graph's nodes or inputs, and not from a branch or a loop body. "
                "Of a node with several results, take one of its users.",
            )
        found.append(x)
    return found, structure


def _fresh(atoms: Sequence[Atom], first: int) -> list[Fresh]:
    return [Fresh(index, ARRAY if x.shape else SCALAR) for index, x in enumerate(atoms, first)]


def _preserving(program: Program, kept: Sequence[Var]) -> tuple[list[Node], list[Atom]]:
    """The nodes, with a copy of each of these that a later node would overwrite."""
    nodes, names, doomed = [], dict[Var, Atom](), doomed_in(program).intersection(kept)
    for node in program.nodes:
        nodes.append(node)
        for x in node.results:
            if x in doomed:
                nodes.append(copy_of(x, node))
                names[x] = nodes[-1].results[0]
    return nodes, list(renamed(kept, names))


def _with_extras(
    captured: Captured, program: Program, extras: Sequence[Var], tree: pytree.TreeDef
) -> Captured:
    """A record that returns ``(what this one does, extras)``."""
    (nodes, atoms), outcome = _preserving(program, extras), captured.outcome
    leaves = [*outcome.leaves, *_fresh(atoms, len(program.outputs))]
    return dataclasses.replace(
        captured,
        program=Program(program.inputs, nodes, [*program.outputs, *atoms]),
        outcome=Outcome.of(pytree.tuple_of([outcome.structure, tree]), leaves, outcome.writes),
    )


def tapped(captured: Captured, nodes: object) -> Captured:
    return _with_extras(captured, captured.program, *variables_of(captured.program, nodes))


def _plain_record(
    program: Program, given: Sequence[pytree.TreeDef], returned: pytree.TreeDef, sizes: Sizes | None
) -> Captured:
    """Of a function that takes the program's inputs, and returns its outputs as new arrays."""
    count = len(program.inputs)
    return Captured(
        program=program,
        structure=pytree.tuple_of([pytree.tuple_of(given), pytree.flatten({})[1]]),
        positions=range(count),
        static={},
        kinds=[None] * count,
        arrangement=Arrangement((), None, [], []),
        has_narrow_dtypes=False,
        draws=(),
        outcome=Outcome.of(returned, _fresh(program.outputs, 0), {}),
        result_count=0,
        sizes=sizes,
    )


def between(captured: Captured, inputs: Sequence[object], outputs: object) -> Captured:
    """The work that leads from some nodes to others, with the checks that it can still make."""
    program = captured.program
    (starts, given), (ends, returned) = (
        variables_of(program, tuple(inputs)),
        variables_of(program, outputs),
    )
    if len(set(starts)) < len(starts):
        raise ArgumentError("a subgraph was given one node as two of its inputs.", "Give it once.")
    fresh, doomed = [Var(x.shape, x.dtype) for x in starts], doomed_in(program)
    names, nodes = dict[Var, Atom](zip(starts, fresh, strict=True)), list[Node]()
    for x in doomed.intersection(starts):  # a program never overwrites an input
        nodes.append(copy_of(names[x], None))
        names[x] = nodes[-1].results[0]
    known = set(starts)
    for node in program.nodes:
        if known.issuperset(node.variables):
            nodes.append(node._replace(operands=renamed(node.operands, names)))
            known.update(node.results)
    if not known.issuperset(ends):
        raise _missing_input(program, starts, ends)
    whole = Program(fresh, nodes, [])
    nodes, atoms = _preserving(whole, [x for x in renamed(ends, names) if type(x) is Var])
    last = max(
        (n for n, node in enumerate(nodes) if not set(node.results).isdisjoint(atoms)), default=-1
    )
    cut = without_dead_code(Program(fresh, nodes[: last + 1], atoms))
    return _plain_record(cut, given.children(), returned, captured.sizes)


def _missing_input(program: Program, starts: Sequence[Var], ends: Sequence[Var]) -> ArgumentError:
    needed = needed_for([x for x in program.nodes if not {*starts}.issuperset(x.results)], ends)
    number, x = next(
        (n, x) for n, x in enumerate(program.inputs) if x in needed and x not in starts
    )
    return ArgumentError(
        f"the outputs of the subgraph also depend on input {number} of the graph, {describe(x)}.",
        "Add it to the inputs, or a node that lies between.",
    )


def _chosen(captured: Captured, argnums: Argnums) -> tuple[list[int], pytree.TreeDef]:
    """The numbers of the inputs that some arguments hold, and the structure of their gradient."""
    trees, numbers, chosen = captured.structure.child(0).children(), [], []
    inputs = {position: number for number, position in enumerate(captured.positions)}
    for n in argnums if isinstance(argnums, Sequence) else [argnums]:
        if not (type(n) is int and -len(trees) <= n < len(trees)):
            raise ArgumentError(
                f"argnums is {argnums!r}, but the graph has {len(trees)} positional argument(s).",
                "Give their positions.",
            )
        start = sum(tree.num_leaves for tree in trees[:n])
        for position in range(start, start + trees[n].num_leaves):
            if position not in inputs or not is_inexact(captured.program.inputs[inputs[position]]):
                name = pytree.argument_name(captured.structure, position)
                raise ArgumentError(
                    f"{name} has no derivative.",
                    "Trace with floating-point values, or choose others with argnums.",
                )
            numbers.append(inputs[position])
        chosen.append(trees[n])
    return numbers, pytree.tuple_of(chosen) if isinstance(argnums, Sequence) else chosen[0]


def halves(captured: Captured, argnums: Argnums) -> list[Captured]:
    """Both passes are traced in a row. The residuals are what the second reads of the first."""
    (numbers, gradient), program = _chosen(captured, argnums), captured.program
    if not all(map(is_shown, captured.outcome.leaves)):
        raise ArgumentError(
            "the graph returns something other than numbers.", "Return arrays alone."
        )
    with CaptureLevel("halves") as level, recording_sizes(captured.sizes, level), tracking_lines():
        values: list[Value] = list(map(level.input, program.inputs))
        with GradLevel("vjp") as tape:
            variables = {n: GradTensor(tape, values[n]) for n in numbers}
            outputs = program.run(*(variables.get(n, x) for n, x in enumerate(values)))
        results, middle = [level.atom(tape.unwrap(x)) for x in outputs], len(level.nodes)
        shown = outputs[captured.result_count :]
        seeds = list(map(level.input, shown))
        slopes = tape.backward(zip(shown, seeds, strict=True), [variables[n] for n in numbers])
        backward = Program([], level.nodes[middle:], list(map(level.atom, slopes)))
    forward = Program(level.inputs[: len(values)], level.nodes[:middle], results)
    cotangents = level.inputs[len(values) :]
    residuals = _read_from(forward, backward := without_dead_code(backward))
    residuals += _carriers(forward, [*residuals, *cotangents], captured.sizes)
    tree = pytree.flatten((0,) * len(residuals))[1]
    first = _with_extras(captured, forward, residuals, tree)
    backward.inputs = [*residuals, *cotangents]
    return [
        dataclasses.replace(first, program=without_dead_code(first.program)),
        _plain_record(backward, [tree, captured.outcome.structure], gradient, captured.sizes),
    ]


def _read_from(forward: Program, backward: Program) -> list[Var]:
    read = {x for node in backward.nodes for x in node.variables}
    read.update(x for x in backward.outputs if type(x) is Var)
    return [x for x in (*forward.inputs, *forward.definitions) if x in read]


def _carriers(forward: Program, handed: Sequence[Var], sizes: Sizes | None) -> list[Var]:
    """Arrays without elements, which tell the second half the sizes that nothing else does."""
    if sizes is None:
        return []
    carriers = []
    for name in [x for x in sizes.symbols if x not in sources_of(handed)]:
        carriers.append(x := Var((sizes.symbol(name), 0), np.dtype(bool)))
        forward.nodes.append(Node(broadcast_op, (as_truth(False),), {"shape": x.shape}, (x,), None))
    return carriers
