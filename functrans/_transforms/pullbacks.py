"""A pullback as a pytree, so that it can leave ``jit`` or a graph, or be passed to one.

Its tape holds traced values, which die with their capture. So when it is first flattened, its
backward pass is traced to a program. What that reads of the forward pass becomes its leaves.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from functrans._array.array import Array
from functrans._array.kinds import ARRAY, SCALAR
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import Tensor, active_levels
from functrans._core.errors import AskPython, NotStaged
from functrans._core.spec import Shaped, Spec, Value, filled, is_inexact
from functrans._ir.passes import without_dead_code
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ir.resizing import Resizing
from functrans._ops.control import check
from functrans._transforms.derivatives import seed_values
from functrans._transforms.devices import entry_point
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import kind_of
from functrans._transforms.outline import Outline
from functrans._transforms.proxy import CaptureLevel


@dataclasses.dataclass(frozen=True, eq=False)
class _Backward:
    """The static part. The program takes the residuals, and then the cotangents."""

    program: Program
    outputs: Outline
    specs: Sequence[Spec]
    gradients: Outline
    are_arrays: Sequence[bool]

    def __call__(self, residuals: Sequence[object], cotangents: object) -> object:
        given = self.outputs.leaves_of(cotangents, "the cotangents")
        seeds = [x for x in seed_values(given, self.specs, "cotangent") if x is not None]
        values = list(map(value_of, residuals))
        slopes, leave = self.program.run(*values, *seeds), Exit([], copy_all=True)
        kinds = (ARRAY if flag else SCALAR for flag in self.are_arrays)
        return self.gradients.unflatten(map(leave, slopes, kinds))


class Pullback:
    """Maps cotangents of a function's result to a tuple with one for each argument."""

    def __init__(
        self,
        apply: Callable[[object], object],
        parts: Callable[[], tuple[Sequence[object], _Backward]],
    ) -> None:
        self._apply, self._parts = apply, parts

    def __call__(self, cotangents: object) -> Any:
        return self._apply(cotangents)


def _rebuilt(backward: _Backward, residuals: Iterable[object]) -> Pullback:
    kept = list(residuals)
    return Pullback(entry_point(functools.partial(backward, kept)), lambda: (kept, backward))


pytree.register(Pullback, lambda pullback: pullback._parts(), _rebuilt)


def as_pytree(
    pullback: Callable[[object], object], outputs: Outline, values: Sequence[Shaped]
) -> Pullback:
    return Pullback(pullback, functools.cache(functools.partial(_parts, pullback, outputs, values)))


def _parts(
    pullback: Callable[[object], object], outputs: Outline, values: Sequence[Shaped]
) -> tuple[list[object], _Backward]:
    # Its program is static, so no later call could give it other sizes.
    specs = [Spec(map(int, x.shape), x.dtype) for x in values]
    with CaptureLevel("vjp") as level:
        seeds = [Array(level.input(x)) if is_inexact(x) else 0 for x in specs]
        leaves, structure = pytree.flatten(pullback(outputs.unflatten(seeds)))
        gradients = Outline.of_output(structure, leaves)
        slopes = [leaves[place] for place in gradients.places]
        program = level.program(list(map(value_of, slopes)))
    nodes = [node for node in program.nodes if not _asks_jit(node)]
    if len(nodes) < len(program.nodes):  # jit must hear of a special point before it returns
        pullback(outputs.unflatten([filled(x.shape, x.dtype, 1) for x in specs]))
    program, residuals = _with_residuals_as_inputs(without_dead_code(program.with_nodes(nodes)))
    if sizes := next(
        (x.sizes for x in active_levels() if isinstance(x, CaptureLevel) and x.sizes), None
    ):
        program = Resizing({name: int(sizes.symbol(name)) for name in sizes.present})(program)
    are_arrays = [kind_of(x) is ARRAY for x in slopes]
    return list(map(Array, residuals)), _Backward(program, outputs, specs, gradients, are_arrays)


def _asks_jit(node: Node) -> bool:
    return node.op is check and isinstance(node.params["error"](), NotStaged | AskPython)


def _with_residuals_as_inputs(program: Program) -> tuple[Program, list[Value]]:
    residuals: dict[Var, Value] = {}

    def named(x: Atom) -> Atom:
        if not isinstance(x, Tensor):
            return x
        residuals[variable := Var(x.shape, x.dtype)] = x
        return variable

    nodes = [node._replace(operands=tuple(map(named, node.operands))) for node in program.nodes]
    outputs = list(map(named, program.outputs))
    return Program([*residuals, *program.inputs], nodes, outputs), list(residuals.values())
