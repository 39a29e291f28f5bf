"""Writes a program out the way a NumPy user would."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import Aliasing, Tensor
from functrans._core.source import is_backward
from functrans._core.spec import describe
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.notation import call, subscript

_SHOWN_IN_FULL = 6  # the most elements that a constant has if it is written in place


def _literal(numbers: object) -> str:
    return re.sub(r"\b(inf|nan)\b", r"np.\1", str(numbers))


def brief_params(node: Node) -> str:
    """The parameters that are data, for a label."""
    parts = [
        subscript("", [], node.params["key"]) if name == "key" else f"{name}={x}"
        for name, x in node.params.items()
        if name != "branches" and isinstance(x, int | str | tuple | np.dtype)
    ]
    return ", ".join(parts)


def _text(node: Node, operands: list[str]) -> str:
    op = node.op
    if op.symbol:
        return f" {op.symbol} ".join(operands)
    if op.notation:
        return op.notation(next(iter(node.results), None), *operands, **node.params)
    return call(op.name, *operands, **node.params)


def text_of(program: Program, name: str = "forward") -> str:
    text = listing(program, {}, lambda name_of: ", ".join(map(name_of, program.outputs)))
    return text.replace("forward", name, 1)


def _origin(node: Node) -> list[str]:
    """Where the forward work is, of which a node is the derivative. Escaped, so it stays a line."""
    if node.line is None or not is_backward(node.line):
        return []
    return [repr(f"from {os.path.basename(node.line.filename)}:{node.line.line}")[1:-1]]


def _statement(node: Node, name_of: Callable[[Any], str], names: dict[Any, str]) -> str:
    operands = [name_of(x) for x in node.operands]
    if node.op.aliasing is Aliasing.CONSUME:
        names[node.results[0]] = operands[0]
    if node.op.aliasing is Aliasing.CONSUME or not (node.results or node.programs):
        return "  # ".join([_text(node, operands), *_origin(node)])
    results = ", ".join(map(name_of, node.results))
    if node.programs:
        lines = [text_of(program, label) for label, program in node.programs.items()]
        others = [
            f"{k}={x!r}" for k, x in node.params.items() if k not in (*node.programs, "branches")
        ]
        lines.append(f"{results} = {node.op}({', '.join([*node.programs, *operands, *others])})")
        return "\n".join(lines).replace("\n", "\n    ")
    remarks = ", ".join([*map(describe, node.results), *_origin(node)])
    return f"{results} = {_text(node, operands)}  # {remarks}"


def listing(
    program: Program,
    writes: dict[int, Any],
    returned: Callable[[Any], str],
    assumed: Sequence[str] = (),
) -> str:
    """The text of a program. ``writes`` maps the number of an input to what it is left holding."""
    names: dict[Any, str] = {x: f"x{number}" for number, x in enumerate(program.inputs)}
    numbers, constants = itertools.count(), list[str]()

    def name_of(x: Atom) -> str:
        if type(x) is Var:
            return names.get(x) or names.setdefault(x, f"v{next(numbers)}")
        if not isinstance(x, Tensor):
            if not x.shape:
                return f"({_literal(x)})" if str(x).startswith("-") else _literal(x)
            if x.size and not any(x.strides):
                return f"np.full({x.shape}, {_literal(x.flat[0])})"
            if x.size <= _SHOWN_IN_FULL:
                return f"np.array({_literal(x.tolist())})"
        if id(x) not in names:
            names[id(x)] = f"c{len(constants)}"
            constants.append(f"# {names[id(x)]} is a constant {describe(x)}")
        return names[id(x)]

    body = [_statement(node, name_of, names) for node in program.nodes]
    body += [f"x{number}[...] = {name_of(value)}" for number, value in writes.items()]
    body.append(f"return {returned(name_of)}")
    parameters = ", ".join(f"{names[x]}: {describe(x)}" for x in program.inputs)
    return "\n    ".join(
        [f"def forward({parameters}):", *constants, *(f"assert {x}" for x in assumed), *body]
    )
