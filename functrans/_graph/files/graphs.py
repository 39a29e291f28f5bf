"""A whole graph in a file. What is written has first been read back, so every saved file opens."""

import json
import os
from typing import Any

from functrans._core.errors import ArgumentError, GraphFileError
from functrans._core.spec import filled
from functrans._graph.files import container, fields
from functrans._graph.files.fields import Json, exactly, expect, record, unsavable
from functrans._graph.files.programs import ProgramReader, ProgramWriter
from functrans._graph.files.recipes import KINDS, RecipeReader, write_outcome
from functrans._graph.files.trees import read_static, read_structure, write_static, write_structure
from functrans._graph.graph import Graph, Trace
from functrans._graph.printing import is_shown
from functrans._graph.program import Program
from functrans._graph.verifier import verify

_OVERLAP = ("argument", "other", "same_storage", "distance", "strides", "other_strides")


def save_graph(graph: Graph, path: str | os.PathLike[str]) -> None:
    container.write(os.fsdecode(path), *_encoded(graph))


def pickled(graph: Graph) -> tuple[Any, ...]:
    return unpickled, (container.VERSION, *_encoded(graph))


def unpickled(version: int, text: bytes, data: bytes) -> Graph:
    """Users' pickles name this function, so it can never move."""
    container.refuse_if_newer("this pickle", version)
    return _read_graph(json.loads(text), data)


def _encoded(graph: Graph) -> tuple[bytes, bytes]:
    description, data = _write_graph(graph)
    text = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
    try:
        _read_graph(json.loads(text), data)
    except Exception as error:
        raise unsavable(
            f"its file would not open again ({_reason(error)})",
            "Pass and return plain containers, and return a copy in place of an unusual view.",
        ) from error
    return text, data


def load_graph(path: str | os.PathLike[str], *, max_bytes: int = 2**32) -> Graph:
    """The graph that ``Graph.save`` wrote, in this release or any earlier one.

    The file holds no code, and all of it is checked. One that is truncated, corrupt, foreign,
    from a newer format or larger than ``max_bytes`` raises ``GraphFileError``.
    """
    if not (hasattr(max_bytes, "__index__") and max_bytes > 0):
        raise ArgumentError(f"max_bytes is {max_bytes!r}.", "Give a positive integer.")
    name = os.fsdecode(path)
    text, data = container.read(name, max_bytes)
    try:
        return _read_graph(json.loads(text), data)
    except (GraphFileError, MemoryError):
        raise
    except Exception as error:  # NumPy, the verifier and each op's inference have their own types
        problem = f"{name} is corrupt: {_reason(error)}."
        raise GraphFileError(problem, container.COPY_AGAIN) from error


def _reason(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0][:300].rstrip(".")


def _write_graph(graph: Graph) -> tuple[Json, bytes]:
    trace, writer = graph._trace, ProgramWriter()
    if trace.draws:
        raise unsavable("it draws random numbers", "Pass the numbers in as an argument.")
    leaves = [
        {"static": write_static(graph._static[position])}
        if position in graph._static
        else {"traced": "spec" if kind is None else fields.name_in(KINDS, kind)}
        for position, kind in enumerate(graph._kinds)
    ]
    description = {
        "program": writer.program(graph._program),
        "constants": writer.constants.table,
        "lines": writer.lines,
        "arguments": {"structure": write_structure(trace.structure), "leaves": leaves},
        "assumptions": {
            "numbers_stay_weak": bool(trace.has_narrow_dtypes),
            "strides": trace._strides,
            "watched": trace._watched,
            "overlaps": [dict(zip(_OVERLAP, found, strict=True)) for found in trace._overlaps],
        },
        "results": write_outcome(trace.outcome),
        "first_shown": trace.result_count,
    }
    return description, writer.constants.data()


def _read_graph(description: Json, data: bytes) -> Graph:
    names = "program", "constants", "lines", "arguments", "assumptions", "results", "first_shown"
    program, constants, lines, arguments, assumptions, results, count = record(description, *names)
    graph = object.__new__(Graph)
    graph._program = program = ProgramReader(constants, lines, data).program(program)
    verify(program)
    graph._trace = trace = object.__new__(Trace)
    trace.draws, trace.is_reusable, trace._captured_arrays = [], True, []
    _read_arguments(graph, program, arguments)
    _read_assumptions(trace, len(graph._kinds), assumptions)

    expect(0 <= exactly(int, count) <= len(program.outputs), "the program has too few outputs")
    traced = dict(zip(trace.positions, program.inputs, strict=True))
    trace.outcome = RecipeReader(traced, trace._strides, program.outputs).outcome(results)
    trace.result_count = count
    shown = sum(map(is_shown, trace.outcome.leaves))
    expect(len(program.outputs) == count + shown, "the program's outputs do not fit the results")
    return graph


def _read_arguments(graph: Graph, program: Program, found: Json) -> None:
    structure, leaves = record(found, "structure", "leaves")
    graph._static, graph._kinds, positions = {}, [], []
    for position, (tag, body) in enumerate(map(fields.tagged, exactly(list, leaves))):
        if fields.named({"traced": True, "static": False}, tag):
            positions.append(position)
            graph._kinds.append(fields.named({"spec": None, **KINDS}, body))
        else:
            graph._static[position] = read_static(body)
            graph._kinds.append(None)
    expect(len(positions) == len(program.inputs), "the program's inputs do not fit the arguments")
    stand_ins = graph._static | {
        p: filled(x.shape, x.dtype) for p, x in zip(positions, program.inputs, strict=True)
    }
    graph._trace.positions = positions
    graph._trace.structure = read_structure(structure, [stand_ins[p] for p in sorted(stand_ins)])


def _read_assumptions(trace: Trace, count: int, found: Json) -> None:
    weak, strides, watched, overlaps = record(
        found, "numbers_stay_weak", "strides", "watched", "overlaps"
    )
    if strides is not None:
        expect(len(exactly(list, strides)) == count, "the strides do not fit the arguments")
        steps = [step for each in strides for step in exactly(list, each)]
        expect(all(type(step) in (int, float) for step in steps), "a stride is not a number")
    trace.has_narrow_dtypes, trace._strides = exactly(bool, weak), strides
    trace._watched = list(fields.integers(watched))
    expect(set(trace._watched) <= set(trace.positions), "a watched argument is not traced")
    trace._overlaps = list(map(_read_overlap, exactly(list, overlaps)))


def _read_overlap(found: Json) -> tuple[Any, ...]:
    position, other, together, distance, *strides = record(found, *_OVERLAP)
    pair = fields.integers([position, other])
    return *pair, exactly(bool, together), fields.integer(distance), *map(fields.integers, strides)
