"""Programs, with their constants and source lines. Reading one checks each op's condition.

Variables are numbered in the order of their definition: the inputs, then each node's results.
"""

import functools
import inspect
import linecache
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from functrans._core.errors import FuncTransError, UnsupportedError, ValueDependenceError
from functrans._core.source import SourceLine
from functrans._core.spec import describe
from functrans._graph.branches import checkpoint
from functrans._graph.files import fields
from functrans._graph.files.constants import ConstantWriter, read_constants
from functrans._graph.files.fields import Json, exactly, expect, item_of, record, unsavable
from functrans._graph.files.signatures import CONDITIONS, op_named
from functrans._graph.files.trees import read_static, write_static
from functrans._graph.loops import Walk
from functrans._graph.program import Node, Program, Var
from functrans._graph.proxy import GuardFailure

ERRORS: dict[str, type[Exception]] = {
    "GraphMismatchError": GuardFailure,
    "UnsupportedError": UnsupportedError,
    "ValueDependenceError": ValueDependenceError,
    "IndexError": IndexError,
    "LinAlgError": np.linalg.LinAlgError,
    "OverflowError": OverflowError,
    "RuntimeError": RuntimeError,
    "TypeError": TypeError,
    "ValueError": ValueError,
    "ZeroDivisionError": ZeroDivisionError,
}


class SavedLine(SourceLine):
    """A line that brings its own text, since the file that it names may be gone or changed."""

    text = ""

    def __str__(self) -> str:
        place = f"{self.filename}:{self.line} in {self.function}"
        return f"{place}:  {self.text}" if self.text else place


class Codec(NamedTuple):
    write: Callable[[Any], Json]
    read: Callable[[Json], Any]


def _optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda found: None if found is None else codec.read(found),
    )


def _read_walk(found: Json) -> Walk:
    *counts, reverse = record(found, "constants", "carried", "length", "reverse")
    constants, carried, length = fields.integers(counts)
    return Walk(constants, carried, length, exactly(bool, reverse))


def _write_walk(walk: Walk) -> Json:
    counts = {"constants": walk.constants, "carried": walk.carried, "length": int(walk.length)}
    return counts | {"reverse": bool(walk.reverse)}


_INTEGER = Codec(int, fields.integer)
_INTEGERS = Codec(fields.write_integers, fields.integers)
_FLAG = Codec(bool, functools.partial(exactly, bool))
_WORD = Codec(str, functools.partial(exactly, str))

# A parameter's name decides its form. Those that hold programs or lines are not listed.
_PARAMETERS = {
    **dict.fromkeys(("axis", "length", "n", "order", "start", "upper"), _INTEGER),
    **dict.fromkeys(("axes", "kth", "orders"), _INTEGERS),
    **dict.fromkeys(("definite", "full_matrices", "hermitian", "lower", "truncates"), _FLAG),
    **dict.fromkeys(("estimator", "mode", "norm", "side"), _WORD),
    "driver": _optional(_WORD),
    "dtype": Codec(lambda dtype: dtype.name, fields.read_dtype),
    "key": Codec(fields.write_key, fields.read_key),
    "limits": Codec(write_static, read_static),
    "shape": Codec(fields.write_integers, fields.read_shape),
    "subset": _optional(_INTEGERS),
    "walk": Codec(_write_walk, _read_walk),
}


@functools.cache
def parameter_names(op: str) -> list[str]:
    found = inspect.signature(CONDITIONS[op]).parameters.values()
    return [parameter.name for parameter in found if parameter.kind is parameter.KEYWORD_ONLY]


def _savable(node: Node) -> Node:
    name = node.op.name
    if name == "call":  # a compiled program means what the program does
        return node._replace(op=checkpoint, params={"body": node.params["executable"].program})
    if name not in CONDITIONS or op_named(name) is not node.op:
        what = "a custom derivative" if name == "custom_derivative" else "a custom op"
        raise unsavable(
            f"it holds {what}, which is Python code" + (f", at {node.line}" if node.line else ""),
            "Trace a version of the function that uses only NumPy and SciPy operations.",
        )
    return node


class ProgramWriter:
    """Writes programs, and gathers the tables that they refer to."""

    def __init__(self) -> None:
        self.constants = ConstantWriter()
        self.lines: list[Json] = []
        self._line_indices: dict[tuple[SourceLine, str], int] = {}

    def program(self, program: Program) -> Json:
        variables = [*program.inputs, *(x for node in program.nodes for x in node.results)]
        numbers = {variable: number for number, variable in enumerate(variables)}

        def operand(x: Any) -> Json:
            return numbers[x] if type(x) is Var else {"constant": self.constants.add(x)}

        nodes = [
            {
                "op": node.op.name,
                "operands": list(map(operand, node.operands)),
                "params": {name: self._parameter(name, x) for name, x in node.params.items()},
                "results": list(map(fields.write_spec, node.results)),
                "line": self._line(node.line),
            }
            for node in map(_savable, program.nodes)
        ]
        inputs = list(map(fields.write_spec, program.inputs))
        return {"inputs": inputs, "nodes": nodes, "outputs": list(map(operand, program.outputs))}

    def _parameter(self, name: str, value: Any) -> Json:
        if name in ("body", "test"):
            return self.program(value)
        if name == "branches":
            return list(map(self.program, value))
        return self._error(value) if name == "error" else _PARAMETERS[name].write(value)

    def _error(self, error: Any) -> Json:
        if type(error) is not functools.partial or error.func not in ERRORS.values():
            raise unsavable(
                "it checks a condition whose error is of a class that files do not know",
                f"Raise one of {', '.join(ERRORS)}.",
            )
        message, fix, line = error.args + ("", "", None)[len(error.args) :]
        name = fields.name_in(ERRORS, error.func)
        return {"class": name, "message": message, "fix": fix, "line": self._line(line)}

    def _line(self, line: SourceLine | None) -> Json:
        if line is None:
            return None
        if isinstance(line, SavedLine):
            text = line.text
        else:
            text = linecache.getline(line.filename, line.line).strip()
        if (line, text) not in self._line_indices:
            self._line_indices[line, text] = len(self.lines)
            # The folder would tell a reader nothing but how the writer's machine is laid out.
            file, number = os.path.basename(line.filename), line.line or 0
            self.lines.append(
                {"file": file, "number": number, "function": line.function, "text": text}
            )
        return self._line_indices[line, text]


def _read_line(found: Json) -> SavedLine:
    file, number, function, text = record(found, "file", "number", "function", "text")
    file = os.path.basename(exactly(str, file))
    line = SavedLine(file, fields.integer(number), exactly(str, function))
    line.text = exactly(str, text)
    return line


def _new_variables(found: Json) -> list[Var]:
    return [Var(spec.shape, spec.dtype) for spec in map(fields.read_spec, exactly(list, found))]


class ProgramReader:
    def __init__(self, constants: Json, lines: Json, data: bytes) -> None:
        self._constants = read_constants(constants, data)
        self._lines = list(map(_read_line, exactly(list, lines)))

    def program(self, found: Json) -> Program:
        inputs, nodes, outputs = record(found, "inputs", "nodes", "outputs")
        variables = _new_variables(inputs)
        inputs = variables.copy()
        nodes = [self._node(node, variables) for node in exactly(list, nodes)]
        return Program(inputs, nodes, self._operands(outputs, variables))

    def _operands(self, found: Json, variables: list[Var]) -> list[Any]:
        return [
            item_of(self._constants, *record(x, "constant"))
            if type(x) is dict
            else item_of(variables, x)
            for x in exactly(list, found)
        ]

    def _node(self, found: Json, variables: list[Var]) -> Node:
        name, operands, given, results, line = record(
            found, "op", "operands", "params", "results", "line"
        )
        expect(exactly(str, name) in CONDITIONS, f"there is no op named {name[:40]!r}")
        names = [known for known in parameter_names(name) if known in exactly(dict, given)]
        expect(len(names) == len(exactly(dict, given)), f"{name} has an unknown parameter")
        params = {known: self._parameter(known, given[known]) for known in names}
        operands = self._operands(operands, variables)
        if not CONDITIONS[name](*operands, **params):
            types = ", ".join(map(describe, operands[:8]))
            raise fields.Malformed(f"{name} cannot apply to ({types}) with the parameters it has")
        variables += (results := _new_variables(results))
        return Node(op_named(name), tuple(operands), params, tuple(results), self._line(line))

    def _parameter(self, name: str, found: Json) -> Any:
        if name in ("body", "test"):
            return self.program(found)
        if name == "branches":
            return tuple(map(self.program, exactly(list, found)))
        return self._error(found) if name == "error" else _PARAMETERS[name].read(found)

    def _error(self, found: Json) -> Callable[[], Exception]:
        name, message, fix, line = record(found, "class", "message", "fix", "line")
        cls, message, fix = fields.named(ERRORS, name), exactly(str, message), exactly(str, fix)
        if issubclass(cls, FuncTransError):
            return functools.partial(cls, message, fix, self._line(line))
        return functools.partial(cls, message)

    def _line(self, found: Json) -> SourceLine | None:
        return None if found is None else item_of(self._lines, found)
