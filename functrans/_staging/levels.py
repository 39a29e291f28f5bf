"""The level of a body. Every op that runs while it is open is recorded here, whatever its operands.

An outer value that it meets is *lifted*: it becomes an operand of the op that will hold the body.
An outer array that it touches is put back as it was, since the body may run any number of times.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self, cast

from functrans._array.cell import Cell
from functrans._array.layout import Layout
from functrans._core.dispatch import (
    BODIES,
    Aliasing,
    Draw,
    Op,
    Params,
    Tensor,
    active_levels,
    ensure_alive,
    in_body,
    open_body,
)
from functrans._core.errors import ValueDependenceError, not_staged
from functrans._core.spec import Shaped, Value, Values
from functrans._ir.passes import needed_for, without_dead_code
from functrans._ir.program import Atom, Program, Var
from functrans._ops.rules import as_in_a_loop
from functrans._ops.shapes import copy
from functrans._transforms.capture import MAX_NODES
from functrans._transforms.proxy import CaptureLevel, ProxyTensor


def capturing_level() -> CaptureLevel | None:
    return next((x for x in active_levels() if isinstance(x, CaptureLevel)), None)


def open_bodies() -> list["BodyLevel"]:
    """Innermost first."""
    found, body = [], open_body.get()
    while isinstance(body, BodyLevel):
        found.append(body)
        body = body.body
    return found


def apply_op(op: Op, operands: Values, params: Params) -> Values:
    """Apply an op of several results.

    Inside a capture it is a node even if no operand is traced.
    """
    level = None if any(isinstance(x, Tensor) for x in operands) else capturing_level()
    if level is None:
        return as_in_a_loop(op, operands, params)
    return cast(Values, level.process(op, operands, params))


class Lifted:
    """The outer values that the programs of one op have met."""

    def __init__(self) -> None:
        self.variables: dict[Tensor, Var] = {}

    def closing(
        self, programs: Sequence[Program], leading: int = 0
    ) -> tuple[list[Value], list[Program]]:
        """The values that are used, and the programs with inputs for those after some others."""
        atoms = (
            x
            for p in programs
            for each in (p.outputs, *(n.operands for n in p.nodes))
            for x in each
        )
        used = {x for x in atoms if type(x) is Var}
        kept = {value: x for value, x in self.variables.items() if x in used}
        return list(kept), [
            Program([*x.inputs[:leading], *kept.values(), *x.inputs[leading:]], x.nodes, x.outputs)
            for x in programs
        ]


class Touched(NamedTuple):
    """A cell as a body found it."""

    cell: Cell
    value: Value
    layout: Layout
    writes: int


class BodyLevel(CaptureLevel):
    """One that ``is_certain`` runs exactly once, so anything in it can be decided or drawn."""

    def __init__(self, name: str, site: Hashable, lifted: Lifted, is_certain: bool = False) -> None:
        outer = capturing_level()
        super().__init__(name, MAX_NODES if outer is None else outer.max_nodes)
        self.site, self.is_certain, self._lifted = site, is_certain, lifted
        self.source: Hashable = None  # where it is written. `site` is what answers for it
        self.is_loop = False
        # Whether it only repeats other code, so that its effects are not to happen.
        self.is_muted: bool = isinstance(self.body, BodyLevel) and self.body.is_muted
        self.most_runs: int | None = 1  # for each run of the body that it lies in. None: who knows
        self.is_raising = self.has_drawn = False  # the first, once it comes to a `raise` statement
        self.touched: dict[int, Touched] = {}
        self._varying: set[Var] = set()  # what cannot be worked out before the body runs

    def __enter__(self) -> Self:
        BODIES.append(self)
        open_body.set(self)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        open_body.set(self.body)
        BODIES.remove(self)

    def input(self, like: Shaped, real: Value | None = None) -> ProxyTensor:
        proxy = super().input(like)
        self._varying.add(proxy.variable)
        return proxy

    def atom(self, value: Value) -> Atom:
        if not isinstance(value, Tensor) or value.level is self:
            return cast(Atom, super().atom(value))
        ensure_alive(value)
        variable = self._lifted.variables.setdefault(value, Var(value.shape, value.dtype))
        if not value.can_be_decided():
            self._varying.add(variable)
        if not value.shape and value.dtype.kind == "i":
            self.integers.terms[variable] = value.terms()
            self.integers.limits |= {variable: limits} if (limits := value.limits()) else {}
        return variable

    def record(
        self, op: Op, atoms: tuple[Atom, ...], params: Params, results: tuple[Var, ...]
    ) -> None:
        super().record(op, atoms, params, results)
        node = self.nodes[-1]
        if not self._varying.isdisjoint(node.variables) or (node.raises and not self.is_certain):
            self._varying.update(results)

    def can_decide(self, variable: Var) -> bool:
        return variable not in self._varying

    def assume(self, proxy: ProxyTensor, purpose: str) -> Value:
        """What is the same in every run of the body can be worked out, and decided, outside it."""
        if proxy.variable in self._varying and not self.is_certain:
            raise ValueDependenceError(
                f"{purpose} depends on a value inside {self.name}, whose body is traced once.",
                "Use np.where there, or give every step the same shapes.",
            )
        needed = needed_for(self.nodes, [proxy.variable])
        values: dict[Var, Value] = {x: outer for outer, x in self._lifted.variables.items()}
        with in_body(self.body):
            for node in self.nodes:
                if not needed.isdisjoint(node.results):
                    if node.op.aliasing is Aliasing.CONSUME:
                        values[node.consumed] = copy(values[node.consumed])
                    node.run(values)
        return values[proxy.variable]

    def show(self, proxy: ProxyTensor) -> Value | None:
        if proxy.shape or proxy.dtype.kind not in "biu":
            raise not_staged("it makes text, or a key, of a traced float or array")
        return self.assume(proxy, "some text")

    def touch(self, cell: Cell) -> None:
        # A plain array's cell may be as old as that array, whenever it was made.
        if (cell.birth < self.number or cell.storage > 0) and id(vars(cell)) not in self.touched:
            cell.share()  # the op that will hold this body reads the value too
            self.touched[id(vars(cell))] = Touched(cell, cell.value, cell.layout, cell.writes)

    def is_outer(self, cell: Cell) -> bool:
        return cell.birth < self.number or cell.birth == math.inf

    def captured_write(self, cell: Cell) -> None:
        pass

    def orders_of_derivative(self) -> int:
        return int(self.differentiates)

    def takes_draws_of(self, generator: object) -> bool:
        return not self.is_certain

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        if not self.is_certain:
            raise not_staged("it draws random numbers in a way that only NumPy can")
        self.has_drawn = True
        return outer(sample)

    def cannot_repeat_draw(self, what: str) -> None:
        raise not_staged(f"{what} has to happen each time")

    def finished(self, outputs: Values) -> Program:
        return without_dead_code(Program(self.inputs, self.nodes, list(map(self.atom, outputs))))
