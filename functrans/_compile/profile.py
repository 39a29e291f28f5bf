"""Where a compiled call spends its time and its memory, by the user's line.

Compiled code has no lines: neighbouring ones are fused. So the program is cut wherever its line
changes, and each piece is compiled and timed alone, on its real operands. The pieces give the
shares, which are scaled to the time of the whole. A loop is one piece. Its time is divided among
the lines of its body by their arithmetic, and is marked as an estimate.
"""

import collections
import dataclasses
import functools
import html
import itertools
import linecache
import math
import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence

from functrans._compile.executable import Executable
from functrans._core.dispatch import Aliasing
from functrans._core.source import SourceLine, is_backward
from functrans._core.spec import NDArray
from functrans._ir.passes import (
    renamed,
    without_common_subexpressions,
    without_dead_code,
    without_rules,
)
from functrans._ir.program import Atom, Node, Program, Var, memory_owners
from functrans._ops.shapes import copy
from functrans._ops.windows import read_window

_TIME_FOR_A_PIECE = 0.01  # seconds, after which its best time so far stands
_UNKNOWN_STEPS = 10  # that an inner loop is taken to have, if it has no bound
_AS_CODE = "text-align:left;white-space:pre;font-family:monospace"
_CONTEXT = 2  # lines of source that are shown around those that cost anything


@dataclasses.dataclass
class Cost:
    forward: float = 0.0  # seconds
    backward: float = 0.0
    bytes: int = 0  # the most that one run of the line makes, before any fusion
    is_estimate: bool = False

    @property
    def seconds(self) -> float:
        return self.forward + self.backward


class Profile:
    """``lines`` has the cost of each line, from the dearest. It prints as a table."""

    def __init__(self, seconds: float, lines: dict[SourceLine, Cost]) -> None:
        self.seconds, self.lines = seconds, dict(sorted(lines.items(), key=lambda x: -x[1].seconds))

    def _share(self, cost: Cost) -> str:
        return "~" * cost.is_estimate + f"{cost.seconds / self.seconds:.0%}"

    def __repr__(self) -> str:
        rows = [("share", "forward", "backward", "memory", "line")]
        rows += [
            (
                self._share(x),
                _duration(x.forward),
                _duration(x.backward),
                _amount(x.bytes),
                str(line),
            )
            for line, x in self.lines.items()
        ]
        table = (" ".join(f"{x:>9}" for x in row[:-1]) + f"  {row[-1]}" for row in rows)
        return "\n".join([f"a call takes {_duration(self.seconds)}", *table])

    def _repr_html_(self) -> str:
        costs = {(x.filename, x.line): cost for x, cost in self.lines.items()}
        rows = []
        for filename in dict.fromkeys(x.filename for x in self.lines):
            title = html.escape(os.path.basename(filename))
            rows.append(f'<tr><th colspan="5" style="text-align:left">{title}</th></tr>')
            used = [number for name, number in costs if name == filename]
            near = {n + step for n in used for step in range(-_CONTEXT, _CONTEXT + 1)}
            for number in sorted(near):
                text = linecache.getline(filename, number).rstrip()
                if text or number in used:
                    rows.append(self._row(number, text, costs.get((filename, number))))
        caption = f"<caption>A call takes {_duration(self.seconds)}</caption>"
        return f"<table>{caption}{''.join(rows)}</table>"

    def _row(self, number: int, text: str, cost: Cost | None) -> str:
        figures = (
            (self._share(cost), _duration(cost.seconds), _amount(cost.bytes)) if cost else ("",) * 3
        )
        shade = 0.7 * math.sqrt(cost.seconds / self.seconds) if cost else 0
        cells = "".join(f"<td>{x}</td>" for x in (*figures, number))
        source = f'<td style="{_AS_CODE}">{html.escape(text)}</td>'
        return f'<tr style="background:rgba(255,120,0,{shade:.2f})">{cells}{source}</tr>'


def _scaled(amount: float, step: int, units: Sequence[str]) -> str:
    if not amount:
        return "-"
    power = min(max(int(math.log(amount, step)), 0), len(units) - 1)
    return f"{amount / step**power:.3g} {units[power]}"


def _duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "us", "ms", "s"))


def _amount(count: int) -> str:
    return _scaled(count, 1000, ("B", "kB", "MB", "GB"))


def _best_time(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < _TIME_FOR_A_PIECE and len(times) < 50):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _pieces(program: Program) -> Iterator[tuple[list[Node], Program]]:
    """Each run of nodes from one line, and the program that it makes."""
    last_use = {x: n for n, node in enumerate(program.nodes) for x in node.variables}
    last_use |= {x: len(program.nodes) for x in program.outputs if type(x) is Var}
    end = 0
    for _, group in itertools.groupby(
        program.nodes, lambda x: (x.line, is_backward(x.line), bool(x.programs))
    ):
        end += len(nodes := list(group))
        made = dict.fromkeys(x for node in nodes for x in node.results)
        taken = list(dict.fromkeys(x for node in nodes for x in node.variables if x not in made))
        outputs: list[Atom] = [x for x in made if last_use.get(x, 0) >= end]
        yield nodes, Program(taken, _sparing_inputs(nodes, taken), outputs)


def _sparing_inputs(nodes: list[Node], inputs: Sequence[Var]) -> list[Node]:
    """A piece is timed many times, so it may overwrite only a copy of what it is given."""
    owners = memory_owners(nodes)
    consumed = [node.consumed for node in nodes if node.op.aliasing is Aliasing.CONSUME]
    doomed = {root for x in consumed if type(root := owners.get(x, x)) is Var}.intersection(inputs)
    names = {x: Var(x.shape, x.dtype) for x in doomed}
    copies = [Node(copy, (x,), {}, (own,), nodes[0].line) for x, own in names.items()]
    return [*copies, *(node._replace(operands=renamed(node.operands, names)) for node in nodes)]


def _likeness(piece: Program) -> Hashable:
    """Pieces that agree in this, as the steps of an unrolled loop do, are timed only once."""
    return tuple(
        (
            x.op,
            x.line,
            is_backward(x.line),
            *(y.shape for y in (*x.operands, *x.results)),
            id(x) if x.programs else 0,
        )
        for x in piece.nodes
    )


def _bytes_made(nodes: Sequence[Node]) -> int:
    fresh = (x for node in nodes if node.op.aliasing is Aliasing.FRESH for x in node.results)
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in fresh)


def _work(node: Node) -> Iterator[tuple[Node, float]]:
    """Roughly how much arithmetic each innermost node does."""
    for held in node.programs.values():
        steps = node.params.get("bound") or (1 if "branches" in node.params else _UNKNOWN_STEPS)
        # The compiler writes in place, and so drops the copy that comes before a write.
        written = {id(x.consumed) for x in held.nodes if x.op.aliasing is Aliasing.CONSUME}
        kept = (x for x in held.nodes if x.op is not copy or id(x.results[0]) not in written)
        yield from ((x, steps * work) for inner in kept for x, work in _work(inner))
    if not node.programs:
        # A write, or a read by index, touches only a part of its first operand.
        writes = node.op.aliasing is Aliasing.CONSUME
        is_partial = writes or bool(node.op.first_index) or node.op is read_window
        touched = (*node.operands[is_partial:], *node.results[writes:])
        yield node, 0 if node.is_view else max((math.prod(x.shape) for x in touched), default=1)


def profile(program: Program, backend: str, arguments: Sequence[NDArray]) -> Profile:
    whole, idle = Executable(program, backend), Executable(Program([], [], []), backend)
    total, overhead = _best_time(lambda: whole.run(*arguments)), _best_time(idle.run)
    program = without_dead_code(without_common_subexpressions(without_rules(program)))
    values: dict[Atom, NDArray] = dict(zip(program.inputs, arguments, strict=True))
    timed: dict[Hashable, float] = {}
    costs: dict[SourceLine, Cost] = collections.defaultdict(Cost)
    for nodes, piece in _pieces(program):
        operands = [values[x] for x in piece.inputs]
        if (key := _likeness(piece)) in timed:
            results = Executable(piece, "numpy").run(*operands)
        else:
            run = functools.partial(Executable(piece, backend).run, *operands)
            timed[key], results = max(_best_time(run) - overhead, 1e-9 * len(nodes)), run()
        values.update(zip(piece.outputs, results, strict=True))
        _charge(costs, nodes, timed[key])
    scale = total / (sum(x.seconds for x in costs.values()) or 1)
    for cost in costs.values():
        cost.forward, cost.backward = cost.forward * scale, cost.backward * scale
    return Profile(total, costs)


def _charge(costs: dict[SourceLine, Cost], nodes: Sequence[Node], seconds: float) -> None:
    parts = [part for node in nodes for part in _work(node)]
    whole = sum(work for _, work in parts)
    for node, work in parts:
        cost, share = costs[_place(node)], seconds * (work / whole if whole else 1 / len(parts))
        cost.is_estimate |= bool(nodes[0].programs)
        cost.forward += share * (not is_backward(node.line))
        cost.backward += share * is_backward(node.line)
    cost = costs[_place(nodes[0])]
    cost.bytes = max(cost.bytes, _bytes_made(nodes))


def _place(node: Node) -> SourceLine:
    return SourceLine(*node.line) if node.line else SourceLine("<unknown>", 0, "")
