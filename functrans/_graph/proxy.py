"""The capturing interpreter. Its tensors have no storage: an op on them only adds a node."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import (
    Aliasing,
    Draw,
    Level,
    Op,
    Tensor,
    decide,
    ensure_alive,
    example,
)
from functrans._core.errors import (
    GraphMismatchError,
    LimitError,
    SharedWriteError,
    ValueDependenceError,
)
from functrans._core.snapshot import SMALL_BYTES, same_bits, snapshot, without_repeats
from functrans._core.source import user_line
from functrans._core.spec import NDArray, Value, describe, filled
from functrans._graph.program import Node, Program, Var
from functrans._ops.control import check
from functrans._ops.pointwise import equal
from functrans._ops.shapes import copy
from functrans._transforms.randomness import bookmark

_CONSUME = Aliasing.CONSUME


class GuardFailure(GraphMismatchError):
    """A value on which Python based a decision while tracing is now different."""


class ProxyTensor(Tensor):
    """Stands for a variable of the graph that is being captured."""

    __slots__ = ("variable",)
    level: "CaptureLevel"

    def __init__(self, level: "CaptureLevel", variable: Var) -> None:
        self.level, self.variable, self.value = level, variable, None
        self.shape, self.dtype = variable.shape, variable.dtype

    def decide(self, purpose: str) -> Value:
        return self.level.assume(self, purpose)

    def example(self) -> Value | None:
        return example(self.level.known.get(self.variable))

    def parts(self) -> tuple[Value, ...]:
        return ()

    def __repr__(self) -> str:
        return f"ProxyTensor(level={self.level.number}, {describe(self)})"


class CaptureLevel(Level):
    repeats_draws = True

    def __init__(self, name: str, max_nodes: float = math.inf) -> None:
        super().__init__(name)
        self._max_nodes = max_nodes
        self.inputs: list[Var] = []
        self.nodes: list[Node] = []
        self.known: dict[Var, Value] = {}  # real values, worked out only when Python needs one
        self.holds_outer_values = False
        self.draws: list[Draw] = []  # each gives one more input, drawn afresh on every call
        self._take_back_draws: Callable[[], None] | None = None
        self._assumed: dict[Var, Value] = {}  # integers that a guard has made constants
        self._evaluated = 0
        self._evaluating = threading.RLock()  # a node that consumes its operand must run only once
        self._constants: dict[Any, Value] = {}

    def input(self, like: Any, real: Value | None = None) -> ProxyTensor:
        self.inputs.append(Var(like.shape, like.dtype))
        if real is not None:
            self.known[self.inputs[-1]] = real
        return ProxyTensor(self, self.inputs[-1])

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        if self._assumed:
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
            self._record(copy, atoms[:1], {}, (own,))
            atoms = (own, *atoms[1:])
        if op.multiple:
            self._record(
                op, atoms, params, results := tuple([Var(x.shape, x.dtype) for x in inferred])
            )
            return tuple([ProxyTensor(self, variable) for variable in results])
        self._record(op, atoms, params, (variable := Var(inferred.shape, inferred.dtype),))
        return ProxyTensor(self, variable)

    def _record(
        self, op: Op, atoms: tuple[Any, ...], params: dict[str, Any], results: tuple[Var, ...]
    ) -> None:
        if len(self.nodes) >= self._max_nodes:
            raise LimitError(
                f"the graph has passed the limit of max_nodes={self._max_nodes:,} ops. "
                "Python loops are unrolled.",
                f"Apply {self.name} to the loop's body alone, or pass it a larger max_nodes.",
            )
        self.nodes.append(Node(op, atoms, params, results, user_line()))

    def atom(self, value: Value) -> Any:
        """A value as a graph holds it: a variable, or a constant that nothing can change."""
        if type(value) is ProxyTensor and value.level is self:
            return value.variable
        if isinstance(value, Tensor):
            self.holds_outer_values = True
            return copy(ensure_alive(value))  # its cell may own it, and go on to overwrite it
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

    def evaluate(self) -> None:
        """Work out the real values of all variables so far, where the inputs have any."""
        with self._evaluating, np.errstate(all="ignore"):
            for node in self.nodes[self._evaluated :]:
                self._evaluated += 1
                if all(variable in self.known for variable in node.variables):
                    try:
                        node.run(self.known)
                    except Exception as error:
                        self.refuse_if_caught(error, "all later calls")
                        raise

    def assume(self, proxy: ProxyTensor, purpose: str) -> Value:
        """The proxy's value for the arguments being traced, with a guard that it stays so."""
        if proxy.variable in self._assumed:
            return self._assumed[proxy.variable]
        self.evaluate()
        if proxy.variable not in self.known:
            raise ValueDependenceError(
                f"{purpose} depends on a value, but {self.name} was given a Spec, which has none.",
                "Trace with real arrays, or use np.where or a mask assignment instead.",
            )
        value = decide(self.known[proxy.variable], purpose)
        failure = functools.partial(
            GuardFailure,
            f"{purpose} went by the value {value} when the graph was traced, and now would not.",
            "Trace again with these arguments, or use jit, which does that for you.",
            user_line(),
        )
        check(
            proxy if value.dtype.kind == "b" and value.all() else equal(proxy, value), error=failure
        )
        if not value.shape and value.dtype.kind in "biu":
            self._assumed[proxy.variable] = value[()]
        return value

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        self._take_back_draws = self._take_back_draws or bookmark()
        self.draws.append(sample)
        value = outer(sample)
        return self.input(value, value)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if self._take_back_draws is not None and exception[0] is None:
            self._take_back_draws()  # so that the first call gets the numbers that tracing saw

    def captured_write(self, cell: Any) -> None:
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


def capture(function: Any, *likes: Any) -> Program:
    """The program of a function from values to a list of values."""
    with CaptureLevel("jit") as level:
        return level.program(function(*map(level.input, likes)))
