"""A program as a Graphviz drawing. Text gets into the DOT source only through ``_quoted``."""

from collections.abc import Mapping, Sequence
from typing import Any

from functrans._core.dispatch import Aliasing
from functrans._core.spec import describe
from functrans._ir.printing import brief_params
from functrans._ir.program import Atom, Node, Program, Var

MAX_DRAWN = 500  # ops: beyond this the layout is slow, and the picture unreadable

_EDGES = {
    Aliasing.FRESH: "",
    Aliasing.VIEW: ' [style=dashed, color=blue, label="view"]',
    Aliasing.VIEW_OR_COPY: ' [style=dashed, color=blue, label="view or copy"]',
    Aliasing.CONSUME: ' [style=bold, color=red, label="overwrites"]',
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _quoted(*lines: object) -> str:
    printable = ("".join(c if c.isprintable() else "?" for c in str(line)) for line in lines)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in printable if line) + '"'


class _Drawing:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def box(self, *label: object, style: str = "") -> str:
        name = f"n{len(self.lines)}"
        self.lines.append(f"{name} [label={_quoted(*label)}{style}]")
        return name

    def edge(self, x: Atom, boxes: Mapping[Var, str], head: str, aliasing: Aliasing) -> None:
        if type(x) is Var:
            tail = boxes[x]
        else:
            tail = self.box(describe(x) if x.shape else x, style=", shape=plaintext")
        self.lines.append(f"{tail} -> {head}{_EDGES[aliasing]}")

    def node(self, node: Node, boxes: dict[Var, str]) -> None:
        label = node.op, brief_params(node), ", ".join(map(describe, node.results))
        name = self.box(*label, style=f", tooltip={_quoted(node.line or node.op)}")
        for position, x in enumerate(node.operands):
            self.edge(x, boxes, name, Aliasing.FRESH if position else node.op.aliasing)
        boxes.update(dict.fromkeys(node.results, name))
        for title, body in node.programs.items():
            self.lines += [f"subgraph cluster_{len(self.lines)} {{", f"label={_quoted(title)}"]
            ends = self.program(body, body.outputs, {})
            self.lines.append("}")
            self.lines += [f"{end} -> {name} [style=dotted]" for end in ends]

    def program(
        self, program: Program, results: Sequence[Any], writes: Mapping[int, Any]
    ) -> list[str]:
        """Draw it, and give the boxes of its results."""
        boxes = {
            x: self.box(f"x{number}", describe(x), style=", shape=ellipse")
            for number, x in enumerate(program.inputs)
        }
        for node in program.nodes:
            self.node(node, boxes)
        for number, x in writes.items():
            self.edge(x, boxes, boxes[program.inputs[number]], Aliasing.CONSUME)
        ends = [self.box(f"result {n}", style=", shape=ellipse") for n in range(len(results))]
        for x, end in zip(results, ends, strict=True):
            self.edge(x, boxes, end, Aliasing.FRESH)
        return ends


def dot_source(program: Program, results: Sequence[object], writes: Mapping[int, Any]) -> str:
    """``writes`` maps the number of an input to what it is left holding."""
    drawing = _Drawing()
    drawing.program(program, results, writes)
    return "\n  ".join(["digraph {", "node [shape=box]", *drawing.lines]) + "\n}\n"


def is_drawable(program: Program) -> bool:
    def size(program: Program) -> int:
        bodies = (body for node in program.nodes for body in node.programs.values())
        return len(program.inputs) + len(program.nodes) + sum(map(size, bodies))

    return size(program) <= MAX_DRAWN


def svg(source: str) -> str | None:
    """The picture, or None without the ``graphviz`` package and a working ``dot`` program."""
    try:
        import graphviz
    except ImportError:
        return None
    try:
        return str(graphviz.Source(source).pipe(format="svg", encoding="utf-8", quiet=True))
    except (graphviz.ExecutableNotFound, graphviz.CalledProcessError, OSError):
        return None
