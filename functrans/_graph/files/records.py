"""A captured record in a file. What is written has first been read back, so every file opens."""

import json
import os
from collections.abc import Sequence

from functrans._array.kinds import Kind
from functrans._core.errors import GraphFileError
from functrans._core.sizes import Sizes, is_symbolic
from functrans._graph.files import container, draws, fields
from functrans._graph.files.fields import Json, exactly, expect, record, unsavable
from functrans._graph.files.programs import ProgramReader, ProgramWriter
from functrans._graph.files.recipes import KINDS, RecipeReader, stand_in_for, write_outcome
from functrans._graph.files.sizes import reading_sizes, write_sizes
from functrans._graph.files.trees import read_static, read_structure, write_static, write_structure
from functrans._ir.verifier import verify
from functrans._transforms.arrangement import Arrangement, Overlap
from functrans._transforms.capture import Captured
from functrans._transforms.outcome import is_shown
from functrans._transforms.sized import sources_of

_OVERLAP = ("argument", "other", "same_storage", "distance", "strides", "other_strides")


def save(captured: Captured, path: str | os.PathLike[str], source: bool) -> None:
    container.write(os.fsdecode(path), *encoded(captured, source))


def load(path: str | os.PathLike[str], max_bytes: int) -> Captured:
    name = os.fsdecode(path)
    parts = container.read(name, max_bytes)
    try:
        return decoded(*parts)
    except (GraphFileError, MemoryError):
        raise
    except Exception as error:  # NumPy, the verifier and each op's inference have their own types
        problem = f"{name} is corrupt: {_reason(error)}."
        raise GraphFileError(problem, container.COPY_AGAIN) from error


def encoded(captured: Captured, source: bool) -> tuple[bytes, bytes]:
    """The description and the data."""
    writer = ProgramWriter(source)
    text = json.dumps(_description(captured, writer), separators=(",", ":"), allow_nan=False)
    parts = text.encode(), writer.constants.data()
    try:
        decoded(container.VERSION, *parts)
    except Exception as error:
        raise unsavable(
            f"its file would not open again ({_reason(error)})",
            "Pass and return plain containers, and return a copy in place of an unusual view.",
        ) from error
    return parts


def _reason(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0][:300].rstrip(".")


def _description(captured: Captured, writer: ProgramWriter) -> Json:
    leaves = [
        {"static": write_static(captured.static[position])}
        if position in captured.static
        else {"traced": "spec" if kind is None else fields.name_in(KINDS, kind)}
        for position, kind in enumerate(captured.kinds)
    ]
    arrangement = captured.arrangement
    return {
        "program": writer.program(captured.program),
        "draws": [draws.write(x, writer.constants) for x in captured.draws],
        "sizes": write_sizes(captured.sizes, writer.line),
        "constants": writer.constants.table,
        "lines": writer.lines,
        "arguments": {"structure": write_structure(captured.structure), "leaves": leaves},
        "assumptions": {
            "numbers_stay_weak": bool(captured.has_narrow_dtypes),
            "strides": arrangement.strides
            and [
                [fields.write_integer(x) if is_symbolic(x) else x for x in row]
                for row in arrangement.strides
            ],
            "watched": arrangement.watched,
            "overlaps": [dict(zip(_OVERLAP, found, strict=True)) for found in arrangement.overlaps],
        },
        "results": write_outcome(captured.outcome),
        "first_shown": captured.result_count,
    }


def _upgraded(version: int, description: Json) -> Json:
    """Version 1 had no draws and no symbolic sizes, and its lines knew only their own place."""
    if version > 1:
        return description
    found = exactly(dict, description)
    lines = [
        {"callers": [], "backward": False} | exactly(dict, x)
        for x in exactly(list, found.get("lines"))
    ]
    return {"draws": [], "sizes": None, **found, "lines": lines}


def decoded(version: int, text: bytes, data: bytes) -> Captured:
    tables = "constants", "lines", "sizes"
    names = "program", "draws", "arguments", "assumptions", "results", "first_shown"
    constants, lines, sizes, *parts = record(_upgraded(version, json.loads(text)), *tables, *names)
    reader = ProgramReader(constants, lines, data)
    with reading_sizes(sizes, reader.line) as sizes:
        return _read_record(reader, sizes, *parts)


def _read_record(
    reader: ProgramReader,
    sizes: Sizes | None,
    nodes: Json,
    drawn: Json,
    arguments: Json,
    assumptions: Json,
    results: Json,
    count: Json,
) -> Captured:
    verify(program := reader.program(nodes))
    given = program.inputs[: len(program.inputs) - len(exactly(list, drawn))]
    expect(len(given) + len(exactly(list, drawn)) == len(program.inputs), "the draws are too many")
    expect(not sizes or sources_of(given).keys() == set(sizes.symbols), "no input tells a size")

    structure, leaves = record(arguments, "structure", "leaves")
    static, kinds = _read_leaves(leaves)
    positions = [position for position in range(len(kinds)) if position not in static]
    expect(len(positions) == len(given), "the program's inputs do not fit the arguments")
    traced = dict(zip(positions, given, strict=True))
    stand_ins = static | {position: stand_in_for(x) for position, x in traced.items()}

    weak, *placed = record(assumptions, "numbers_stay_weak", "strides", "watched", "overlaps")
    arrangement = _read_arrangement(len(kinds), positions, *placed)
    result_count = exactly(int, count)
    expect(0 <= result_count <= len(program.outputs), "the program has too few outputs")
    outcome = RecipeReader(traced, arrangement.strides, program.outputs).outcome(results)
    shown = sum(map(is_shown, outcome.leaves))
    expect(len(program.outputs) == result_count + shown, "the outputs do not fit the results")
    return Captured(
        program=program,
        structure=read_structure(structure, [stand_ins[p] for p in sorted(stand_ins)]),
        positions=positions,
        static=static,
        kinds=kinds,
        arrangement=arrangement._replace(written=list(outcome.writes)),
        has_narrow_dtypes=exactly(bool, weak),
        draws=reader.draws(drawn),
        outcome=outcome,
        result_count=result_count,
        sizes=sizes,
    )


def _read_leaves(found: Json) -> tuple[dict[int, object], list[Kind | None]]:
    static: dict[int, object] = {}
    kinds: list[Kind | None] = []
    for position, (tag, body) in enumerate(map(fields.tagged, exactly(list, found))):
        if fields.named({"traced": True, "static": False}, tag):
            kinds.append(fields.named({"spec": None, **KINDS}, body))
        else:
            static[position] = read_static(body)
            kinds.append(None)
    return static, kinds


def _read_arrangement(
    count: int, positions: Sequence[int], strides: Json, watched: Json, overlaps: Json
) -> Arrangement:
    rows = (
        None
        if strides is None
        else [list(map(_read_stride, exactly(list, row))) for row in exactly(list, strides)]
    )
    expect(rows is None or len(rows) == count, "the strides do not fit the arguments")
    places = list(fields.integers(watched))
    expect(set(places) <= set(positions), "a watched argument is not traced")
    return Arrangement((), rows, places, list(map(_read_overlap, exactly(list, overlaps))))


def _read_stride(found: Json) -> float:
    return found if type(found) is float else fields.integer(found)


def _read_overlap(found: Json) -> Overlap:
    position, other, together, distance, *strides = record(found, *_OVERLAP)
    a, b, gap = fields.integers([position, other, distance])
    return Overlap(a, b, exactly(bool, together), gap, *map(fields.integers, strides))
