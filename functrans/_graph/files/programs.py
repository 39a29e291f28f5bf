"""Programs, with their constants and source lines. Reading one checks each op's condition.

Variables are numbered in the order of their definition: the inputs, then each node's results.
"""

import functools
import inspect
import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from functrans._compile.executable import call
from functrans._core import support
from functrans._core.dispatch import OPS, Draw, Op
from functrans._core.errors import FuncTransError, NotStaged, UnsupportedError, ValueDependenceError
from functrans._core.source import Origin, SourceLine, is_backward
from functrans._core.spec import describe
from functrans._graph.files import draws, fields, named
from functrans._graph.files.constants import ConstantWriter, read_constants
from functrans._graph.files.fields import Json, exactly, expect, item_of, record, unsavable
from functrans._graph.files.trees import read_static, write_static
from functrans._ir.program import Node, Program, Var
from functrans._regions.branches import checkpoint
from functrans._regions.loops import Walk
from functrans._transforms.proxy import GuardFailure

ERRORS: dict[str, type[Exception]] = {
    "GraphMismatchError": GuardFailure,
    "UnsupportedError": UnsupportedError,
    "ValueDependenceError": ValueDependenceError,
    "AssertionError": AssertionError,
    "IndexError": IndexError,
    "LinAlgError": np.linalg.LinAlgError,
    "OverflowError": OverflowError,
    "RuntimeError": RuntimeError,
    "TypeError": TypeError,
    "ValueError": ValueError,
    "ZeroDivisionError": ZeroDivisionError,
}


class SavedLine(Origin):
    """A line that brings its own text, since the file that it names may be gone or changed."""

    saved_text = ""

    def text(self) -> str:
        return self.saved_text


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
    counts = {
        "constants": walk.constants,
        "carried": walk.carried,
        "length": fields.write_integer(walk.length),
    }
    return counts | {"reverse": bool(walk.reverse)}


_INTEGER = Codec(fields.write_integer, fields.integer)
_INTEGERS = Codec(fields.write_integers, fields.integers)
_FLAG = Codec(bool, functools.partial(exactly, bool))
_WORD = Codec(str, functools.partial(exactly, str))

# A parameter's name decides its form. Any other holds programs, an error or plain data.
_PARAMETERS = {
    **dict.fromkeys(("axis", "length", "n", "order", "start", "upper"), _INTEGER),
    **dict.fromkeys(("absorbing", "axes", "kth", "orders", "sizes", "steps"), _INTEGERS),
    **dict.fromkeys(("definite", "full_matrices", "hermitian", "lower"), _FLAG),
    **dict.fromkeys(("pairwise", "truncates"), _FLAG),
    **dict.fromkeys(("estimator", "mode", "norm", "side"), _WORD),
    "bound": _optional(_INTEGER),
    "driver": _optional(_WORD),
    "dtype": Codec(lambda dtype: dtype.name, fields.read_dtype),
    "key": Codec(fields.write_key, fields.read_key),
    "shape": Codec(fields.write_integers, fields.read_shape),
    "subset": _optional(_INTEGERS),
    "walk": Codec(_write_walk, _read_walk),
}


_PLAIN_DATA = Codec(write_static, read_static)


@functools.cache
def parameter_names(op: Op) -> list[str]:
    assert op.accepts is not None
    found = inspect.signature(op.accepts).parameters.values()
    return [parameter.name for parameter in found if parameter.kind is parameter.KEYWORD_ONLY]


def _op_named(name: str) -> Op | None:
    """Some ops are declared only once our support for a library has loaded."""
    loaders = iter(support.FOR_FUNCTIONS.values())
    while name not in OPS and (load := next(loaders, None)):
        load()
    return OPS.get(name)


def _savable(node: Node) -> Node:
    if node.op is call:  # a compiled program means what the program does
        return node._replace(op=checkpoint, params={"body": node.params["executable"].program})
    if node.op.accepts is None and node.op not in named.PARAMETERS:
        what = f"a {node.op}".replace("_", " ")
        raise unsavable(
            f"it holds {what}, which is Python code" + (f", at {node.line}" if node.line else ""),
            "Trace a version of the function that uses only NumPy and SciPy operations.",
        )
    return node


class ProgramWriter:
    """Writes programs, and gathers the tables that they refer to."""

    def __init__(self, keeps_source: bool) -> None:
        self._keeps_source = keeps_source
        self.constants = ConstantWriter()
        self.lines: list[Json] = []
        self._line_indices: dict[Hashable, int] = {}

    def program(self, program: Program) -> Json:
        variables = [*program.inputs, *(x for node in program.nodes for x in node.results)]
        numbers = {variable: number for number, variable in enumerate(variables)}

        def operand(x: Any) -> Json:
            return numbers[x] if type(x) is Var else {"constant": self.constants.add(x)}

        nodes = [
            {
                "op": node.op.name,
                "operands": list(map(operand, node.operands)),
                "params": named.write(node)
                if node.op in named.PARAMETERS
                else {name: self._parameter(name, x) for name, x in node.params.items()},
                "results": list(map(fields.write_spec, node.results)),
                "line": self.line(node.line),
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
        return (
            self._error(value)
            if name == "error"
            else _PARAMETERS.get(name, _PLAIN_DATA).write(value)
        )

    def _error(self, error: Callable[[], Exception]) -> Json:
        if isinstance(made := error(), NotStaged):  # a file has no source to trace again
            error = functools.partial(ValueDependenceError, *made.args)
        if (
            type(error) is not functools.partial
            or error.func not in ERRORS.values()
            or not (isinstance(made, FuncTransError) or list(map(type, error.args)) in ([], [str]))
        ):
            raise unsavable(
                "it checks a condition whose error files cannot hold",
                f"Raise one of {', '.join(ERRORS)}, with a message.",
            )
        message, fix, line = error.args + ("", "", None)[len(error.args) :]
        name = fields.name_in(ERRORS, error.func)
        return {"class": name, "message": message, "fix": fix, "line": self.line(line)}

    def line(self, line: SourceLine | None) -> Json:
        if line is None:
            return None
        text = line.text() if self._keeps_source else ""  # it is not for whoever gets the file
        callers = tuple(map(self.line, getattr(line, "callers", ())))
        if (key := (line, text, callers, is_backward(line))) not in self._line_indices:
            self._line_indices[key] = len(self.lines)
            # The folder would tell a reader nothing but how the writer's machine is laid out.
            place: dict[str, Json] = {
                "file": os.path.basename(line.filename),
                "number": line.line or 0,
            }
            facts: dict[str, Json] = {
                "text": text,
                "callers": callers,
                "backward": is_backward(line),
            }
            self.lines.append({**place, "function": line.function, **facts})
        return self._line_indices[key]


def _read_lines(found: Json) -> list[SavedLine]:
    lines: list[SavedLine] = []
    for entry in exactly(list, found):
        names = "file", "number", "function", "text", "callers", "backward"
        file, number, function, text, callers, backward = record(entry, *names)
        file = os.path.basename(exactly(str, file))
        line = SavedLine(file, fields.integer(number), exactly(str, function))
        line.saved_text, line.is_backward = exactly(str, text), exactly(bool, backward)
        line.callers = tuple(item_of(lines, x) for x in exactly(list, callers))
        lines.append(line)
    return lines


def _new_variables(found: Json) -> list[Var]:
    return [Var(spec.shape, spec.dtype) for spec in map(fields.read_spec, exactly(list, found))]


class ProgramReader:
    def __init__(self, constants: Json, lines: Json, data: bytes) -> None:
        self._constants = read_constants(constants, data)
        self._lines = _read_lines(lines)

    def program(self, found: Json) -> Program:
        inputs, nodes, outputs = record(found, "inputs", "nodes", "outputs")
        variables = _new_variables(inputs)
        inputs = variables.copy()
        nodes = [self._node(node, variables) for node in exactly(list, nodes)]
        return Program(inputs, nodes, self._operands(outputs, variables))

    def draws(self, found: Json) -> list[Draw]:
        return [draws.read(x, self._constants) for x in exactly(list, found)]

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
        operands, op = self._operands(operands, variables), _op_named(exactly(str, name))
        variables += (results := _new_variables(results))
        if op in named.PARAMETERS:
            params = named.read(op, given, operands)
            return Node(op, tuple(operands), params, tuple(results), self.line(line))
        if op is None or op.accepts is None:
            raise fields.Malformed(f"there is no op named {name[:40]!r}")
        names = [known for known in parameter_names(op) if known in exactly(dict, given)]
        expect(len(names) == len(exactly(dict, given)), f"{name} has an unknown parameter")
        params = {known: self._parameter(known, given[known]) for known in names}
        if not op.accepts(*operands, **params):
            types = ", ".join(map(describe, operands[:8]))
            raise fields.Malformed(f"{name} cannot apply to ({types}) with the parameters it has")
        return Node(op, tuple(operands), params, tuple(results), self.line(line))

    def _parameter(self, name: str, found: Json) -> Any:
        if name in ("body", "test"):
            return self.program(found)
        if name == "branches":
            return tuple(map(self.program, exactly(list, found)))
        return (
            self._error(found)
            if name == "error"
            else _PARAMETERS.get(name, _PLAIN_DATA).read(found)
        )

    def _error(self, found: Json) -> Callable[[], Exception]:
        name, message, fix, line = record(found, "class", "message", "fix", "line")
        cls, message, fix = fields.named(ERRORS, name), exactly(str, message), exactly(str, fix)
        if issubclass(cls, FuncTransError):
            return functools.partial(cls, message, fix, self.line(line))
        return functools.partial(cls, message)

    def line(self, found: Json) -> SourceLine | None:
        return None if found is None else item_of(self._lines, found)
