"""The capturing interpreter. Its tensors have no storage: an op on them only adds a node."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.cell import Cell
from functrans._array.overlays import refuse_poison
from functrans._core import hooks, polynomials
from functrans._core.dispatch import (
    NO_DATA,
    Aliasing,
    Draw,
    Level,
    Op,
    Params,
    Tensor,
    active_levels,
    decide,
    ensure_alive,
    example,
    in_body,
)
from functrans._core.errors import (
    GraphMismatchError,
    LimitError,
    SharedWriteError,
    ValueDependenceError,
)
from functrans._core.sizes import Sizes
from functrans._core.snapshot import SMALL_BYTES, same_bits, snapshot, without_repeats
from functrans._core.source import user_line
from functrans._core.spec import (
    NDArray,
    Results,
    Spec,
    Value,
    as_truth,
    describe,
    filled,
)
from functrans._ir.limits import Integers, Terms
from functrans._ir.passes import needed_for
from functrans._ir.program import Node, Program, Var
from functrans._ir.resizing import Resizing
from functrans._ops.control import check
from functrans._ops.pointwise import equal
from functrans._ops.shapes import copy
from functrans._transforms.randomness import bookmark

_CONSUME = Aliasing.CONSUME
ORDERS_OF_A_GRAPH = 2  # to which a solver in it can be differentiated later


class GuardFailure(GraphMismatchError):
    """A value on which Python based a decision while tracing is now different."""


class ProxyTensor(Tensor):
    """Stands for a variable of the graph that is being captured."""

    __slots__ = ("variable",)
    level: "CaptureLevel"

    def __init__(self, level: "CaptureLevel", variable: Var) -> None:
        self.level, self.variable, self.value = level, variable, NO_DATA
        self.shape, self.dtype = variable.shape, variable.dtype

    def decide(self, purpose: str) -> Value:
        return self.level.assume(self, purpose)

    def shown(self) -> Value | None:
        return self.level.show(self) if self.level.alive else None

    def example(self) -> NDArray | None:
        return example(self.level.known.get(self.variable))

    def limits(self) -> tuple[int, int] | None:
        return self.level.integers.limits_of(self.variable)

    def assume_limits(self, low: int, high: int) -> None:
        least, most = self.limits() or (low, high)
        if max(abs(low := max(low, least)), abs(high := min(high, most))) < 2**62:
            self.level.integers.limits[self.variable] = low, max(low, high)

    def terms(self) -> Terms:
        return self.level.integers.terms_of(self.variable)

    def can_be_decided(self) -> bool:
        return self.level.can_decide(self.variable)

    def parts(self) -> tuple[Value, ...]:
        return ()

    def __repr__(self) -> str:
        return f"ProxyTensor(level={self.level.number}, {describe(self)})"


class CaptureLevel(Level[ProxyTensor]):
    repeats_draws = True
    is_recording = True  # whether the values that a function computes inside it are yet unknown
    sizes: Sizes | None = None

    def __init__(
        self, name: str, max_nodes: float = math.inf, may_be_reversed: bool = True
    ) -> None:
        super().__init__(name)
        self._may_be_reversed, self.assumed_no_reverse_mode = may_be_reversed, False
        self.max_nodes = max_nodes
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        self.integers = Integers(self.nodes)
        self.known: dict[Var, Value] = {}  # real values, worked out only when Python needs one
        self.holds_outer_values = False
        self.draws: list[Draw] = []  # each gives one more input, drawn afresh on every call
        self._bookmarks: dict[int, Callable[..., None]] = {}  # by the generator's id
        self._assumed: dict[Var, Value] = {}  # integers that a guard has made constants
        self.guards: list[tuple[int, Var]] = []  # the place of each among the nodes, and its value
        self._evaluated = 0
        self._put_off: list[
            Node
        ] = []  # loops that nothing has needed yet, and what follows from them
        self._evaluating = threading.RLock()  # a node that consumes its operand must run only once
        self._constants: dict[Any, Value] = {}

    def input(self, like: Any, real: Value | None = None) -> ProxyTensor:
        self.inputs.append(Var(like.shape, like.dtype))
        if real is not None:
            self.known[self.inputs[-1]] = real
        return ProxyTensor(self, self.inputs[-1])

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if self._assumed and any(map(self.owns, operands)):  # or it is here to be recorded
            operands = [self._assumed.get(x.variable, x) if self.owns(x) else x for x in operands]
            if not any(map(self.owns, operands)):
                return op(*operands, **params)
        inferred = op.infer(*operands, **params)
        atoms = tuple(
            [
                x.variable if type(x) is ProxyTensor and x.level is self else self.atom(x)
                for x in operands
            ]
        )
        if op.aliasing is _CONSUME and type(atoms[0]) is not Var:
            # Overwriting the constant itself would spoil the next run.
            own = Var(atoms[0].shape, atoms[0].dtype)
            self.record(copy, atoms[:1], {}, (own,))
            atoms = (own, *atoms[1:])
        if op.multiple:
            self.record(
                op, atoms, params, results := tuple([Var(x.shape, x.dtype) for x in inferred])
            )
            return tuple([ProxyTensor(self, variable) for variable in results])
        self.record(op, atoms, params, (variable := Var(inferred.shape, inferred.dtype),))
        return ProxyTensor(self, variable)

    def record(
        self, op: Op, atoms: tuple[Any, ...], params: Params, results: tuple[Var, ...]
    ) -> None:
        if len(self.nodes) >= self.max_nodes:
            raise LimitError(
                f"the graph has passed the limit of max_nodes={self.max_nodes:,} ops. "
                "A loop that is not staged is unrolled.",
                "Pass a larger max_nodes. Under make_fx, keep_loops=True stages loops.",
            )
        self.nodes.append(Node(op, atoms, params, results, user_line()))

    def atom(self, value: Value) -> Any:
        """A value as a graph holds it: a variable, or a constant that nothing can change."""
        if type(value) is ProxyTensor and value.level is self:
            return value.variable
        if isinstance(value, Tensor):
            self.holds_outer_values = True
            return copy(ensure_alive(value))  # its cell may own it, and go on to overwrite it
        refuse_poison(value)
        return self._frozen(value) if value.shape else value[()]

    def _frozen(self, array: NDArray) -> Value:
        distinct = without_repeats(array)
        uniform = array.size > 0 and same_bits(
            distinct, filled(distinct.shape, array.dtype, array.flat[0])
        )
        if uniform:  # zeros, above all, need not take up memory
            key: Any = array.shape, array.dtype, array.flat[0].tobytes()
            return self._constants.setdefault(key, filled(array.shape, array.dtype, array.flat[0]))
        frozen = snapshot(array)
        if array.nbytes > SMALL_BYTES:
            return frozen
        frozen.flags.writeable = False
        return self._constants.setdefault((array.shape, array.dtype, array.tobytes()), frozen)

    def can_decide(self, variable: Var) -> bool:
        return True

    def evaluate(self, wanted: Var | None = None) -> None:
        """Work out the real values so far, where the inputs have any: all, or enough for one."""
        with self._evaluating, np.errstate(all="ignore"), in_body(self.body):
            nodes, self._put_off = [*self._put_off, *self.nodes[self._evaluated :]], []
            self._evaluated = len(self.nodes)
            has_loops = wanted is not None and any(node.op.inline for node in nodes)
            needed = needed_for(nodes, [wanted]) if has_loops else None
            for node in nodes:
                is_ready = all(variable in self.known for variable in node.variables)
                if (
                    needed is not None
                    and needed.isdisjoint(node.results)
                    and (node.op.inline or not is_ready)
                ):
                    self._put_off.append(node)
                elif is_ready:
                    self._evaluate(node)

    def _evaluate(self, node: Node) -> None:
        spared = (
            self.known[node.consumed] if self._put_off and node.op.aliasing is _CONSUME else None
        )
        try:
            if spared is not None:
                self.known[node.consumed] = copy(spared)
            self.runnable(self._at_present_sizes(node)).run(self.known)
        except Exception as error:
            self.refuse_if_caught(error, "all later calls")
            raise
        if spared is not None:
            self.known[node.consumed] = spared

    def _at_present_sizes(self, node: Node) -> Node:
        """Its variables stay as they are, since those name the real values."""
        return (
            node._replace(params=Resizing(self.sizes.present)(node.params)) if self.sizes else node
        )

    def runnable(self, node: Node) -> Node:
        """The node in the form in which to work out its real values."""
        return node

    def assume(self, proxy: ProxyTensor, purpose: str) -> Value:
        """The proxy's value for the arguments being traced, with a guard that it stays so."""
        if proxy.variable in self._assumed:
            return self._assumed[proxy.variable]
        self.evaluate(proxy.variable)
        if proxy.variable not in self.known:
            raise ValueDependenceError(
                f"{purpose} depends on a value, but {self.name} was given a Spec, which has none.",
                "Trace with real arrays, or use np.where or a mask assignment instead.",
            )
        value = decide(self.known[proxy.variable], purpose)
        if self.sizes and value.dtype.kind != "b":  # it may well follow from a size
            self.sizes.pin(polynomials.variable(self.sizes.symbols[0]))
        failure = functools.partial(
            GuardFailure,
            f"{purpose} went by the value {value} when the graph was traced, and now would not.",
            "Trace again with these arguments, or use jit, which does that for you.",
            user_line(),
        )
        check(
            proxy if value.dtype.kind == "b" and value.all() else equal(proxy, value), error=failure
        )
        if self.nodes and self.nodes[-1].params.get("error") is failure:
            self.guards.append((len(self.nodes) - 1, proxy.variable))
        if not value.shape and value.dtype.kind in "biu":
            self._assumed[proxy.variable] = value[()]
        return value

    def withdraw_guards(self, kept: int) -> None:
        """Keep only the first guards. What was traced on the strength of the others is gone."""
        for position, variable in self.guards[kept:]:
            self.nodes[position] = self.nodes[position]._replace(operands=(as_truth(True),))
            self._assumed.pop(variable, None)
        del self.guards[kept:]

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        if id(sample.generator) not in self._bookmarks:
            self._bookmarks[id(sample.generator)] = bookmark([sample.generator])
        self.draws.append(sample)
        if self.sizes is None:
            return self.input(value := outer(sample), value)
        value = outer(Resizing(self.sizes.present)(sample))
        shape = sample.lead + (sample.shape or value.shape[len(sample.lead) :])
        return self.input(Spec(shape, value.dtype), value)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for take_back in self._bookmarks.values():  # so that the first call draws what tracing saw
            take_back(may_be_undone=any(exception))

    def show(self, proxy: ProxyTensor) -> Value | None:
        """A proxy's value for text. An integer may go on to be a key, so it gets a guard."""
        if proxy.shape or proxy.dtype.kind not in "biu":
            return None
        self.evaluate(proxy.variable)
        with in_body(self.body):
            return self.assume(proxy, "some text") if proxy.variable in self.known else None

    def outside(self, value: Value) -> Value:
        if not self.owns(value):
            return value
        self.evaluate()
        return self.known[value.variable]

    def orders_of_derivative(self) -> int:
        return 1 if self.differentiates else ORDERS_OF_A_GRAPH

    def expects_reverse_mode(self) -> bool:
        self.assumed_no_reverse_mode = not self._may_be_reversed
        return self._may_be_reversed

    def captured_write(self, cell: Cell) -> None:
        raise SharedWriteError(
            f"a function under {self.name} wrote to an array that was made outside it. "
            "The write would happen once, not once per call.",
            "Pass the array as an argument, or return the new value.",
        )

    def has_narrow_dtypes(self) -> bool:
        """Whether any value has a dtype other than those of Python's own numbers."""
        dtypes = {x.dtype for node in self.nodes for x in (*node.operands, *node.results)}
        return not dtypes <= set(map(np.dtype, (bool, int, float, complex)))

    def program(self, outputs: Sequence[Value]) -> Program:
        program = Program(self.inputs, self.nodes, [self.atom(value) for value in outputs])
        self.known = {}
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.verify(program)
        return program


def trace_program(function: Any, *likes: Any) -> Program:
    """The program of a function from values to a list of values."""
    with CaptureLevel("jit") as level:
        level.defers_errors = True
        return level.program(function(*map(level.input, likes)))


def is_captured() -> bool:
    """Whether what is computed now is being recorded, and has no values yet."""
    return any(isinstance(x, CaptureLevel) and x.is_recording for x in active_levels())
