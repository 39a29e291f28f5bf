"""Walks the programs of a nest. A carry stays in one place, which each step updates."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from functrans._compile.native.expressions import INDEX, is_native
from functrans._compile.native.memory import ConstantPool, Region, allocate
from functrans._compile.native.pointwise import VECTORISED
from functrans._compile.native.tight.code import SMALL, Code, Place, as_operand, name_of, named
from functrans._compile.native.tight.elements import Arrays, Elements, uniform
from functrans._compile.native.tight.rules import rule_for
from functrans._compile.native.tight.sharing import SharedCode
from functrans._core.dispatch import Aliasing
from functrans._core.sizes import sizes_of, typical
from functrans._core.spec import NDArray, Shape
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops import windows
from functrans._ops.linalg import matmul
from functrans._ops.shapes import copy
from functrans._regions.branches import checkpoint, cond
from functrans._regions.counted import loop
from functrans._regions.independence import has_independent_steps
from functrans._regions.loops import while_op

_DEEPEST = 24  # ops that one element may be worked out through
# Outside a nest a kernel has threads and vector code for `exp` and its kin, but costs a call.
_LARGE, _LIMITS = 2**15, dict.fromkeys(VECTORISED, 2**8)
_UNKNOWN_STEPS = 32
# The work from which a loop is shared, and that from which it leaves its nest in order to be.
_SHARED_FROM, _SHARED_ALONE_FROM = 20_000, 200_000
_MOST_UNROLLED_NODES = 600
_MOST_NODES = 4000  # LLVM's time on one function is not linear


def size_of(program: Program) -> int:
    return sum(1 + sum(map(size_of, node.programs.values())) for node in program.nodes)


def work_of(node: Node) -> int:
    """In additions, roughly, apart from any programs that it holds."""
    if node.op is matmul:
        return typical(math.prod(node.results[0].shape) * node.operands[0].shape[-1])
    if node.programs or node.is_view or node.op is windows.blank or node.op is copy:
        return 1
    touched = node.operands[1:] if node.op.first_index else node.operands
    results = () if node.op.aliasing is Aliasing.CONSUME else node.results
    return max((typical(math.prod(x.shape)) for x in (*touched, *results)), default=1)


def _suits(program: Program) -> bool:
    has_windows = _has_windows(program)

    def suits(node: Node) -> bool:
        if node.programs:
            return suits_a_nest(node) and _shared_work(node) < _SHARED_ALONE_FROM
        most = _LIMITS.get(node.op.name, _LARGE)
        return rule_for(node) is not None and (has_windows or work_of(node) < most)

    return size_of(program) <= _MOST_NODES and all(map(suits, program.nodes))


def suits_a_nest(node: Node) -> bool:
    are_native = all(is_native(x.dtype) for x in (*node.operands, *node.results))
    return node.op in _CONTROL and are_native and all(map(_suits, node.programs.values()))


def _has_windows(program: Program) -> bool:
    """The shape of a window is only the most that it can be, so it overstates the work."""
    return any(node.op in windows.PADDED for node in program.nodes)


def _whole_work(node: Node) -> int:
    """As ``work_of``, but with the programs that it holds, and erring on the low side."""
    each = (
        sum(
            _whole_work(x)
            if x.programs
            else min(work_of(x), SMALL if _has_windows(held) else _LARGE)
            for x in held.nodes
        )
        for held in node.programs.values()
    )
    is_repeated, bound = node.op in (loop, while_op), node.params.get("bound")
    steps = bound if node.op is loop and bound is not None else _UNKNOWN_STEPS if is_repeated else 1
    return max(each) * steps


def _shared_work(node: Node) -> int:
    """The work of a loop whose steps threads could share, or else zero."""
    stay_in_memory = all(math.prod(x.shape) > SMALL for x in node.results)
    can_share = stay_in_memory and (node.params.get("examples") or has_independent_steps(node))
    return _whole_work(node) if can_share else 0


def goes_by_columns(node: Node, shape: Shape) -> bool:
    """Whether a nest goes down the columns of such matrices, often enough to repay transposing."""

    def votes(node: Node) -> int:
        if node.programs:
            return sum(votes(x) for held in node.programs.values() for x in held.nodes)
        if not node.operands or node.operands[0].shape != shape:
            return 0
        is_column = node.params.get("axes") == (1,) and node.params.get("key") == ()
        is_column = is_column and not node.operands[-1].shape
        return (
            1
            if is_column
            else -2 * bool(node.op.first_index or node.op in windows.PADDED or node.is_view)
        )

    is_matrix = len(shape) == 2 and min(shape) > SMALL and not sizes_of(shape)
    return is_matrix and votes(node) > 0 and _whole_work(node) > 8 * math.prod(shape)


class Nest:
    def __init__(self, constants: ConstantPool, node: Node) -> None:
        is_short = sum(map(size_of, node.programs.values())) <= _MOST_UNROLLED_NODES
        small = SMALL if is_short else 3
        kind = "loops over examples" if "examples" in node.params else "independent loops"
        self.code = SharedCode(small, kind) if _shared_work(node) >= _SHARED_FROM else Code(small)
        self._outermost = node
        self._arrays = Arrays(self.code, constants)

    def write(
        self, node: Node, operands: Sequence[Region | NDArray], results: Sequence[Region]
    ) -> None:
        given = [
            self._arrays.fetched(self.code.place_of(x))
            if isinstance(x, Region)
            else self._arrays.constant(x)
            for x in operands
        ]
        found = self._apply(node, given, {})
        self._store(found, list(map(self.code.place_of, results)))

    def _run(self, program: Program, inputs: Sequence[Elements]) -> list[Elements]:
        live = dict(zip(program.inputs, inputs, strict=True))
        uses = program.count_uses()

        def elements(x: Atom) -> Elements:
            return live[x] if type(x) is Var else self._arrays.constant(np.asarray(x))

        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            self.code.known = {}
            given = list(map(elements, node.operands))
            for x in dying:
                live.pop(x, None)
            for variable, made in zip(node.results, self._apply(node, given, live), strict=True):
                if variable not in dying:
                    live[variable] = self._settled(made, uses[variable])
        self.code.known = {}
        return list(map(elements, program.outputs))

    def _settled(self, x: Elements, uses: int) -> Elements:
        is_small = math.prod(x.shape) <= self.code.small and not x.is_blank
        if not x.shape or (is_small and x.place is None):
            return self._arrays.computed(x)
        return self._arrays.repeatable(x) if uses > 1 or x.depth > _DEEPEST else x

    def _apply(
        self, node: Node, given: list[Elements], live: dict[Var, Elements]
    ) -> Sequence[Elements]:
        overwritten = set(node.overwritten)
        if bases := {x.place.base for j in overwritten if (x := given[j]).place and not x.padding}:
            saved: dict[Elements, Elements] = {}

            def safe(x: Elements) -> Elements:
                if not bases.isdisjoint(x.reads) and x not in saved:
                    saved[x] = self._arrays.computed(x)
                return saved.get(x, x)

            live |= {variable: safe(x) for variable, x in live.items()}
            given = [x if j in overwritten and x.place else safe(x) for j, x in enumerate(given)]
        if node.programs:
            return _CONTROL[node.op](self, node, given)
        rule = rule_for(node)
        assert rule is not None
        found = rule(self._arrays, node, *given)
        return [found] if isinstance(found, Elements) else found

    def _slot(self, x: Elements) -> Place:
        """Where a carry is to lie. A small one moves to the stack, and so to registers."""
        if math.prod(x.shape) > SMALL:
            return self._arrays.own_place(x)
        self._arrays.assign(x, place := self.code.room(x.shape, x.dtype))
        return place

    def _store(self, values: Sequence[Elements], places: Sequence[Place]) -> None:
        pairs = list(zip(values, places, strict=True))
        changing = {place.base for x, place in pairs if x.place != place}

        def is_safe(x: Elements, place: Place) -> bool:
            return all(base not in changing or read == place for base, read in x.reads.items())

        safe = [
            x if x.place == place or is_safe(x, place) else self._arrays.computed(x)
            for x, place in pairs
        ]
        for x, place in zip(safe, places, strict=True):
            self._arrays.assign(x, place)

    def _loop_operands(
        self, node: Node, given: list[Elements]
    ) -> tuple[list[Elements], list[Place]]:
        first = len(given) - len(node.results)
        return list(map(self._arrays.repeatable, given[:first])), list(
            map(self._slot, given[first:])
        )

    def _loop(self, node: Node, given: list[Elements]) -> list[Elements]:
        ([count, *constants], slots), body = self._loop_operands(node, given), node.params["body"]
        fetched, steps = self._arrays.fetched, as_operand(self._arrays.at(count))
        code, bound, cost = self.code, node.params["bound"], len(body.nodes) + 1
        is_shared = isinstance(code, SharedCode) and node is self._outermost
        with (
            cast(SharedCode, code).turns(steps, bound, cost)
            if is_shared
            else code.steps(steps, bound, cost) as index
        ):
            outer = code.examples
            code.examples = (
                [*outer, (index, allocate((), INDEX))] if "examples" in node.params else outer
            )
            inputs = [uniform(named(index, INDEX)), *constants, *map(fetched, slots)]
            self._store(self._run(body, inputs), slots)
            code.examples = outer
        return list(map(fetched, slots))

    def _while(self, node: Node, given: list[Elements]) -> list[Elements]:
        (constants, slots), body = self._loop_operands(node, given), node.params["body"]
        code, fetched = self.code, self._arrays.fetched
        with code.repeat() as again:
            [holds] = self._run(node.params["test"], [*constants, *map(fetched, slots)])
            code.set(again, goes_on := name_of(self._arrays.at(holds)))
            with code.when(goes_on):
                self._store(self._run(body, [*constants, *map(fetched, slots)]), slots)
                code.spend(len(body.nodes) + 1)
        return list(map(fetched, slots))

    def _cond(self, node: Node, given: list[Elements]) -> list[Elements]:
        code, (if_false, if_true) = self.code, node.params["branches"]
        slots = [
            code.room(x.shape, x.dtype)
            for k, x in enumerate(node.results)
            if k not in if_true.donated
        ]
        for k, j in sorted(if_true.donated.items()):
            slots.insert(k, self._slot(given[j]))
            given[j] = self._arrays.lying_in(slots[k])
        holds = name_of(self._arrays.at(given[0]))
        for branch in code.either(holds, if_true, if_false):
            self._store(self._run(branch, given), slots)
        return list(map(self._arrays.fetched, slots))

    def _checkpoint(self, node: Node, given: list[Elements]) -> list[Elements]:
        return self._run(node.params["body"], given)


_CONTROL = {loop: Nest._loop, while_op: Nest._while, cond: Nest._cond, checkpoint: Nest._checkpoint}
