"""Rewrites a program so that each complex array is two real ones: its *parts*.

An op that has no real form, such as an FFT, stays as it is. Its operands are put together just
before it, as the program's outputs are, and its results are taken apart, as the inputs are.

The parts of a fresh result are fresh or constant, and those of a view are views. So the new
program may consume the parts of whatever the old one consumed.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from functrans._compile.native.complexes import arithmetic, functions
from functrans._compile.native.complexes.interleaved import is_compilable
from functrans._compile.native.complexes.reals import Complex, Real, Writer
from functrans._core.dispatch import Aliasing, Op
from functrans._core.snapshot import without_repeats
from functrans._core.spec import NDArray
from functrans._ir import passes
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops import windows
from functrans._ops.linalg import matmul
from functrans._ops.memory import add_at, put, take
from functrans._ops.norms import norm
from functrans._ops.pointwise import (
    POINTWISE,
    UFUNC_OPS,
    imag,
    is_complex,
    make_complex,
    real,
    real_dtype,
)
from functrans._ops.reductions import cumsum, total
from functrans._ops.shapes import broadcast_op, concatenate, copy, stack
from functrans._ops.ufuncs import absolute, add, sqrt, square, subtract
from functrans._regions.branches import checkpoint, cond
from functrans._regions.counted import loop
from functrans._regions.loops import while_op

Parts = tuple[Atom, Atom]

_FORMULAS = arithmetic.FORMULAS | functions.FORMULAS
# Like views, these do to each part what they do to the whole.
_PART_BY_PART = {copy, concatenate, stack, put, add_at, total, cumsum, *windows.PADDED}
_ORDERINGS = {UFUNC_OPS[x] for x in (np.less, np.less_equal, np.greater, np.greater_equal)}
_FEW_OF = 256  # elements. A larger array is not taken apart for the sake of a few of them.


def _involves_complex(node: Node) -> bool:
    held = (inner for program in node.programs.values() for inner in program.nodes)
    return any(map(is_complex, (*node.operands, *node.results))) or any(
        map(_involves_complex, held)
    )


def _new_parts(x: Atom) -> tuple[Var, Var]:
    return Var(x.shape, real_dtype(x.dtype)), Var(x.shape, real_dtype(x.dtype))


def _spread(x: NDArray, like: Atom) -> NDArray:
    return np.broadcast_to(x, like.shape) if like.shape else x[()]


def _between_squares(node: Node, squared: Atom) -> Node:
    """``abs(z) <= 2`` needs no root and no scaling. The limit is such that no result changes."""
    size, limit = node.operands
    if (
        type(size) is not Var
        or type(limit) is Var
        or limit.shape
        or squared.shape != size.shape
        or not 1e-9 < limit < 1e9
    ):
        return node
    limit = cast(NDArray, limit)
    with_limit = node.op in (UFUNC_OPS[np.less_equal], UFUNC_OPS[np.greater])
    outward = limit.dtype.type(np.inf if with_limit else 0)
    edge = np.square(limit)
    while np.sqrt(further := np.nextafter(edge, outward)) == limit:
        edge = further
    return node._replace(operands=(squared, edge))


class _Rewriter:
    """Writes the new form of one program. It writes freely, and leaves dead code to be dropped."""

    def __init__(self) -> None:
        self.writer = Writer()
        self._parts: dict[Var | int, Parts] = {}  # a constant goes by its id
        self._wholes: dict[Var, Atom] = {}  # the values that also lie in NumPy's form
        self._results_kept: set[Var] = set()
        self._born_whole: set[Var] = set()  # inputs, the results of ops that stay, and their views
        self._squares: dict[Var, Atom] = {}  # of magnitudes

    def receive(self, x: Var, whole: bool, parts: bool) -> list[Var]:
        """The inputs that stand for an old one, in either form or both."""
        if not is_complex(x):
            return [x]
        if whole:
            self._wholes[x] = x
        if parts:
            self._parts[x] = own = _new_parts(x)
        else:
            self._born_whole.add(x)
        return [*([x] if whole else []), *(own if parts else ())]

    def parts(self, x: Atom) -> Parts:
        key = x if type(x) is Var else id(x)
        if key not in self._parts:
            if type(x) is Var:
                re, im = (self.writer.add(op, self._wholes[x]) for op in (real, imag))
                self._parts[key] = re, im
            else:
                distinct = np.asarray(without_repeats(np.asarray(x)))
                self._parts[key] = _spread(distinct.real, x), _spread(distinct.imag, x)
        return self._parts[key]

    def whole(self, x: Atom) -> Atom:
        if type(x) is not Var or not is_complex(x):
            return x
        if x not in self._wholes:
            self._wholes[x] = self.writer.add(make_complex, *self._parts[x])
        return self._wholes[x]

    def flattened(self, atoms: Iterable[Atom]) -> list[Atom]:
        return [part for x in atoms for part in (self.parts(x) if is_complex(x) else [x])]

    def output(self, x: Atom) -> Atom:
        """What is not yet in memory of its own is put together there, by machine code."""
        if not is_complex(x) or (type(x) is Var and x in self._results_kept):
            return x
        return self.writer.add(make_complex, *self.parts(x))

    def rewrite(self, nodes: Iterable[Node]) -> list[Node]:
        for node in nodes:
            self.writer.line = node.line
            if _involves_complex(node):
                _rule_for(node)(self, node)
            elif (
                node.op in _ORDERINGS and node.variables[:1] and node.variables[0] in self._squares
            ):
                self.writer.nodes.append(_between_squares(node, self._squares[node.variables[0]]))
            else:
                self.writer.nodes.append(node)
        return self.writer.nodes

    def keep(self, node: Node) -> None:
        self.writer.nodes.append(node._replace(operands=tuple(map(self.whole, node.operands))))
        self._wholes |= {x: x for x in node.results}
        self._results_kept.update(node.results)
        self._born_whole.update(node.results)

    def _real(self, x: Atom) -> Real:
        """A constant that is one number throughout becomes a scalar, which formulas can read."""
        if type(x) is not Var and (distinct := without_repeats(np.asarray(x))).size == 1:
            x = np.asarray(distinct).flat[0]
        return Real(self.writer, x)

    def pointwise(self, node: Node) -> None:
        writer, (result,) = self.writer, node.results
        operands = [
            Complex(*map(self._real, self.parts(x))) if is_complex(x) else self._real(x)
            for x in node.operands
        ]
        if node.op is absolute and isinstance(z := operands[0], Complex):
            self._squares[result] = arithmetic.squared_magnitude(z).atom
        first = len(writer.nodes)
        found = _FORMULAS[node.op.name](*operands, **node.params)
        unclaimed = {x.results[0] for x in writer.nodes[first:]}

        def fresh(x: Atom) -> Atom:
            if type(x) is not Var:
                return _spread(np.asarray(x), result)
            if x.shape != result.shape:
                x = writer.add(broadcast_op, x, shape=result.shape)
            if x not in unclaimed:
                return writer.add(copy, x)
            unclaimed.remove(x)
            return x

        if isinstance(found, Complex):
            self._parts[result] = fresh(found.re.atom), fresh(found.im.atom)
        else:
            writer.nodes.append(Node(copy, (fresh(found.atom),), {}, (result,), node.line))

    def _on_one_part(self, node: Node, which: int) -> Atom:
        op, params = node.op, node.params
        operands = [self.parts(x)[which] if is_complex(x) else x for x in node.operands]
        if type(operands[0]) is not Var:
            if node.is_view or op is copy:
                return operands[0] if op is copy else cast(Atom, op.kernel(operands[0], **params))
            if op.aliasing is Aliasing.CONSUME:
                operands[0] = self.writer.add(copy, operands[0])
        if op is windows.within and which:
            params = {"fill": 0}
        return self.writer.add(op, *operands, **params)

    def part_by_part(self, node: Node) -> None:
        (result,), source = node.results, node.operands[0]
        self._parts[result] = self._on_one_part(node, 0), self._on_one_part(node, 1)
        if node.is_view and type(source) is Var and source in self._wholes:
            self._wholes[result] = self.writer.add(node.op, self._wholes[source], **node.params)
            self._born_whole |= {result} if source in self._born_whole else set()

    def take(self, node: Node) -> None:
        source, count = node.operands[0], math.prod(node.results[0].shape)
        is_whole = type(source) is Var and source in self._born_whole
        if is_whole and math.prod(source.shape) > max(_FEW_OF, 2 * count):
            self.keep(node)
        else:
            self.part_by_part(node)

    def blank(self, node: Node) -> None:
        (result,), anchor = node.results, tuple(self.flattened(node.operands)[:1])
        for x in self.receive(result, whole=False, parts=True):
            params = {**node.params, "dtype": x.dtype}
            self.writer.nodes.append(Node(node.op, anchor, params, (x,), node.line))

    def matmul(self, node: Node) -> None:
        """Four real products. Three would do, but would lose the digits of a small part."""
        write, ((a, b), (c, d)) = self.writer.add, map(self.parts, node.operands)

        def product(x: Atom, y: Atom) -> Var:
            return write(matmul, x, y, **node.params)

        re = write(subtract, product(a, c), product(b, d))
        self._parts[node.results[0]] = re, write(add, product(a, d), product(b, c))

    def norm(self, node: Node) -> None:
        write = self.writer.add
        squares = write(add, *(write(square, x) for x in self.parts(node.operands[0])))
        summed = write(total, squares, **node.params)
        self.writer.nodes.append(Node(sqrt, (summed,), {}, node.results, node.line))

    def control(self, node: Node) -> None:
        """A carry goes in as parts. Any other operand goes in whichever forms the programs read."""
        fixed = len(node.operands) - (len(node.results) if node.op in (loop, while_op) else 0)
        bodies = {x: _body_in_parts(x, fixed) for x in node.programs.values()}
        offered: list[Atom] = []
        optional: list[int] = []
        for x in node.operands[:fixed]:
            forms = [self.whole(x), *self.parts(x)] if is_complex(x) else [x]
            optional += range(len(offered), len(offered) + 3 * is_complex(x))
            offered += forms
        offered += self.flattened(node.operands[fixed:])
        unread = set(optional).difference(*map(_inputs_read, bodies.values()))
        kept = [j for j in range(len(offered)) if j not in unread]

        def trimmed(old: Program) -> Program:
            body = bodies[old]
            return Program([body.inputs[j] for j in kept], body.nodes, body.outputs)

        results = [x for y in node.results for x in self.receive(y, whole=False, parts=True)]
        node = node._replace(operands=tuple(offered[j] for j in kept), results=tuple(results))
        self.writer.nodes.append(node.with_programs(trimmed))


_RULES: dict[Op, Callable[[_Rewriter, Node], None]] = {
    **dict.fromkeys(_PART_BY_PART, _Rewriter.part_by_part),
    **dict.fromkeys((loop, while_op, cond, checkpoint), _Rewriter.control),
    take: _Rewriter.take,
    windows.blank: _Rewriter.blank,
    matmul: _Rewriter.matmul,
    norm: _Rewriter.norm,
}


def _rule_for(node: Node) -> Callable[[_Rewriter, Node], None]:
    if node.is_view:
        return _Rewriter.part_by_part
    if node.op in POINTWISE and _FORMULAS.get(node.op.name) and is_compilable(node):
        return _Rewriter.pointwise
    return _RULES.get(node.op, _Rewriter.keep)


def _inputs_read(program: Program) -> Sequence[int]:
    operands = (*(node.operands for node in program.nodes), program.outputs)
    read = {x for each in operands for x in each if type(x) is Var}
    return [j for j, x in enumerate(program.inputs) if x in read]


def _body_in_parts(body: Program, fixed: int) -> Program:
    """Its first inputs, which are no carries, each come both whole and in parts."""
    rewriter, body = _Rewriter(), passes.without_rules(body)
    inputs = [x for j, y in enumerate(body.inputs) for x in rewriter.receive(y, j < fixed, True)]
    nodes = rewriter.rewrite(body.nodes)
    return passes.without_dead_code(Program(inputs, nodes, rewriter.flattened(body.outputs)))


def with_complex_as_real(program: Program) -> Program:
    has_complex_output = any(map(is_complex, program.outputs))
    if not (has_complex_output or any(map(_involves_complex, program.nodes))):
        return program
    rewriter = _Rewriter()
    for x in program.inputs:
        rewriter.receive(x, whole=True, parts=False)
    nodes = rewriter.rewrite(program.nodes)
    outputs = list(map(rewriter.output, program.outputs))
    program = passes.without_dead_code(program.with_nodes(nodes, outputs))
    return passes.without_common_subexpressions(program)
