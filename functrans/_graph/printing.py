"""Writes a program out the way a NumPy user would."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import Aliasing, Tensor
from functrans._core.spec import describe
from functrans._graph.program import Node, Program, Var
from functrans._transforms.leaves import is_numeric
from functrans._transforms.outcome import Constant

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "matmul": "@", "bitwise_and": "&", "bitwise_or": "|",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=",
}  # fmt: skip
_SHOWN_IN_FULL = 6  # the most elements that a constant has if it is written in place


def is_shown(leaf: Any) -> bool:
    """Whether a leaf of a graph's outcome has one of the outputs that follow ``result_count``."""
    return type(leaf) is not Constant or is_numeric(leaf.leaf)


def _literal(numbers: Any) -> str:
    return re.sub(r"\b(inf|nan)\b", r"np.\1", str(numbers))


def _index(item: Any) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else str(item)
    bounds = (item.start, item.stop) + (() if item.step is None else (item.step,))
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def subscript(target: str, indices: Sequence[str], key: Any, axes: Any = ()) -> str:
    if key or not indices:
        target += f"[{', '.join(map(_index, key)) or '...'}]"
    leading = tuple(range(len(axes)))
    if axes != leading:
        target = f"np.moveaxis({target}, {axes}, {leading})"
    return f"{target}[{', '.join(indices)}]" if indices else target


def brief_params(node: Node) -> str:
    """The parameters that are data, for a label."""
    parts = [
        subscript("", [], x) if name == "key" else f"{name}={x}"
        for name, x in node.params.items()
        if name != "branches" and isinstance(x, int | str | tuple | np.dtype)
    ]
    return ", ".join(parts)


def _expression(node: Node, operands: list[str]) -> str:
    name, params = node.op.name, node.params
    if name in _INFIX:
        return f" {_INFIX[name]} ".join(operands)
    if name in ("slice", "take"):
        copied = (
            ".copy()" if name == "take" and len(operands) == 1 and node.results[0].shape else ""
        )
        return subscript(operands[0], operands[1:], **params) + copied
    if name in ("concatenate", "stack"):
        operands = [f"[{', '.join(operands)}]"]
    if name in ("reshape", "transpose", "broadcast_to", "astype"):
        options = [f"np.{x}" if isinstance(x, np.dtype) else str(x) for x in params.values()]
    else:
        options = [f"{'axis' if k == 'axes' else k}={value!r}" for k, value in params.items()]
    module = "np." if hasattr(np, name) else "np.linalg." if hasattr(np.linalg, name) else ""
    return f"{module}{name}({', '.join(operands + options)})"


def _nested(label: str, program: Program) -> str:
    text = listing(program, {}, lambda name_of: ", ".join(map(name_of, program.outputs)))
    return text.replace("forward", label, 1)


def _statement(node: Node, name_of: Callable[[Any], str], names: dict[Any, str]) -> str:
    operands = [name_of(x) for x in node.operands]
    if node.op.name == "check":
        return f"assert np.all({operands[0]})"
    if node.op.aliasing is Aliasing.CONSUME:
        names[node.results[0]] = operands[0]
        target = subscript(operands[0], operands[2:], **node.params)
        if node.op.name == "put":
            return f"{target} = {operands[1]}"
        if len(operands) == 2:
            return f"{target} += {operands[1]}"
        array = subscript(operands[0], [], **node.params)
        return f"np.add.at({array}, ({', '.join(operands[2:])},), {operands[1]})"
    results = ", ".join(map(name_of, node.results))
    if node.programs:
        lines = [_nested(label, program) for label, program in node.programs.items()]
        others = [
            f"{k}={x!r}" for k, x in node.params.items() if k not in (*node.programs, "branches")
        ]
        lines.append(f"{results} = {node.op}({', '.join([*node.programs, *operands, *others])})")
        return "\n".join(lines).replace("\n", "\n    ")
    return f"{results} = {_expression(node, operands)}  # {', '.join(map(describe, node.results))}"


def listing(program: Program, writes: dict[int, Any], returned: Callable[[Any], str]) -> str:
    """The text of a program. ``writes`` maps the number of an input to what it is left holding."""
    names: dict[Any, str] = {x: f"x{number}" for number, x in enumerate(program.inputs)}
    numbers, constants = itertools.count(), list[str]()

    def name_of(x: Any) -> str:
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
    return "\n    ".join([f"def forward({parameters}):", *constants, *body])
