"""A program's nodes as Python statements, which compute what its kernels do."""

import builtins
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from functrans._compile.executable import call
from functrans._core.dispatch import Aliasing
from functrans._core.errors import FuncTransError
from functrans._core.sizes import typical
from functrans._custom.invocation import opaque_call
from functrans._graph.linking import Linker, cannot_render
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.control import check
from functrans._ops.linalg import matmul
from functrans._ops.memory import add_at, put, slice_op, take
from functrans._ops.rules import ruled
from functrans._ops.ufuncs import add, divide, multiply, subtract
from functrans._regions.branches import checkpoint, cond
from functrans._regions.counted import loop
from functrans._regions.loops import scan, while_op

_WORTH_FREEING = 100_000  # elements: a `del` for each small value would bury the code


class Writer:
    """The body of a function. Each method of ``FORMS`` writes one op, and names its results."""

    def __init__(self, linker: Linker) -> None:
        self.linker = linker
        self.lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def names(self, count: int) -> list[str]:
        return [f"v{next(self._numbers)}" for _ in range(count)]

    def assign(self, targets: Sequence[str], values: Sequence[str]) -> None:
        if targets:
            self.line(f"{', '.join(targets)} = {', '.join(values)}")

    def define(self, *values: str) -> list[str]:
        self.assign(names := self.names(len(values)), values)
        return names

    @contextlib.contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(head)
        self._depth += 1
        start = len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.line("pass")
        self._depth -= 1

    def program(self, program: Program, inputs: Sequence[str]) -> list[str]:
        """Write the nodes, and give an expression for each output."""
        names, borrowed = dict(zip(program.inputs, inputs, strict=True)), set(program.inputs)

        def text(x: Atom) -> str:
            return names[x] if type(x) is Var else self.linker.literal(x)

        source = None
        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            if node.line not in (source, None):
                source = node.line
                self.line(f"# {repr(str(source))[1:-1]}")  # escaped, so it stays one line
            form = FORMS.get(node.op, Writer._kernel)
            results = form(self, node, list(map(text, node.operands)))
            names.update(zip(node.results, results, strict=True))
            if node.op.aliasing is Aliasing.CONSUME:  # its name lives on as the result's
                borrowed.add(node.consumed)
            large = [
                x
                for x in dying
                if x not in borrowed and typical(math.prod(x.shape)) >= _WORTH_FREEING
            ]
            if large:
                self.line(f"del {', '.join(map(text, large))}")
        return list(map(text, program.outputs))

    def _call(self, node: Node, operands: list[str]) -> str:
        params = {name: self.linker.literal(x) for name, x in node.params.items()}
        return self.linker.call(node.op.kernel, *operands, **params)

    def _kernel(self, node: Node, operands: list[str]) -> list[str]:
        results = self.names(len(node.results))
        targets = f"[{', '.join(results)}]" if node.op.multiple else results[0]
        self.line(f"{targets} = {self._call(node, operands)}")
        return results

    def _infix(self, node: Node, operands: list[str]) -> list[str]:
        if node.params:
            return self._kernel(node, operands)
        return self.define(f" {node.op.symbol} ".join(operands))

    def _indexed(self, node: Node, operands: list[str]) -> list[str]:
        """Its notation is exact, unless it has indices to put in order, or an empty key to read."""
        assert node.op.notation is not None
        has_indices = len(operands) > (node.op.first_index or 1)
        text = node.op.notation(node.results[0], *operands, **node.params)
        if node.op.aliasing is Aliasing.CONSUME:
            self.line(self._call(node, operands) if has_indices else text)
            return operands[:1]
        is_exact = not has_indices and node.params["key"]
        return self.define(text) if is_exact else self._kernel(node, operands)

    def _check(self, node: Node, operands: list[str]) -> list[str]:
        error = node.params["error"]()
        if isinstance(error, FuncTransError):
            kind, message = "ValueError", str(error.args[0])
        elif isinstance(error, np.linalg.LinAlgError):
            kind, message = "np.linalg.LinAlgError", str(error)
        else:
            classes = type(error).__mro__
            kind = next(c.__name__ for c in classes if getattr(builtins, c.__name__, None) is c)
            message = str(error)
        with self._block(f"if not {operands[0]}.all():"):
            self.line(f"raise {kind}({message!r})")
        return []

    def _copied(self, values: Sequence[str]) -> list[str]:
        return self.define(*_copies(values))

    def _custom_derivative(self, node: Node, operands: list[str]) -> list[str]:
        return self._copied(operands[: len(node.results)])

    def _custom_op(self, node: Node, operands: list[str]) -> list[str]:
        raise cannot_render(
            f"the custom op {node.params['code'].name}",
            "Replace it by NumPy code with graph.rewrite, or call the graph itself.",
            node.line,
        )

    def _checkpoint(self, node: Node, operands: list[str]) -> list[str]:
        return self._copied(self.program(node.params["body"], operands))

    def _compiled(self, node: Node, operands: list[str]) -> list[str]:
        return self._copied(self.program(node.params["executable"].program, operands))

    def _cond(self, node: Node, operands: list[str]) -> list[str]:
        results, (if_false, if_true) = self.names(len(node.results)), node.params["branches"]
        for head, branch in (f"if {operands[0]}:", if_true), ("else:", if_false):
            with self._block(head):
                self.assign(results, _copies(self.program(branch, operands)))
        return results

    def _while(self, node: Node, operands: list[str]) -> list[str]:
        count = len(operands) - len(node.results)
        carry = self.define(*operands[count:])
        inputs = [*operands[:count], *carry]
        with self._block("while True:"):
            with self._block(f"if not {self.program(node.params['test'], inputs)[0]}:"):
                self.line("break")
            self.assign(carry, self.program(node.params["body"], inputs))
        self.assign(carry, _copies(carry))
        return carry

    def _loop(self, node: Node, operands: list[str]) -> list[str]:
        first = len(operands) - len(node.results)
        carry, [index] = self.define(*operands[first:]), self.names(1)
        with self._block(f"for {index} in map(np.intp, range({operands[0]})):"):
            inputs = [index, *operands[1:first], *carry]
            self.assign(carry, self.program(node.params["body"], inputs))
        self.assign(carry, _copies(carry))
        return carry

    def _scan(self, node: Node, operands: list[str]) -> list[str]:
        walk = node.params["walk"]
        constants, start, sequences = walk.split(operands)
        carry, [index] = self.define(*start), self.names(1)
        stacked = node.results[walk.carried :]
        stacks = self.define(*(f"np.empty({x.shape}, np.{x.dtype})" for x in stacked))
        steps = f"reversed(range({walk.length}))" if walk.reverse else f"range({walk.length})"
        with self._block(f"for {index} in {steps}:"):
            items = self.define(*(f"{x}[{index}]" for x in sequences))
            outputs = self.program(node.params["body"], [*constants, *carry, *items])
            self.assign([*carry, *(f"{x}[{index}]" for x in stacks)], outputs)
        self.assign(carry, _copies(carry))
        return [*carry, *stacks]


def _copies(values: Sequence[str]) -> list[str]:
    """A later op may overwrite a result, so none may share memory with an operand."""
    return [f"np.array({x})" for x in values]


# Any other op is a call of its kernel.
FORMS = {
    **dict.fromkeys((add, subtract, multiply, divide, matmul), Writer._infix),
    **dict.fromkeys((slice_op, take, put, add_at), Writer._indexed),
    check: Writer._check,
    ruled: Writer._custom_derivative,
    opaque_call: Writer._custom_op,
    checkpoint: Writer._checkpoint,
    call: Writer._compiled,
    cond: Writer._cond,
    while_op: Writer._while,
    loop: Writer._loop,
    scan: Writer._scan,
}
