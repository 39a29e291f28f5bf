"""Runs one of SciPy's own solvers on the values inside traced arrays.

Eagerly, it calls the user's functions. In compiled code it is an op, which calls their compiled
forms. Either way the answer is a constant, to which the caller then gives its derivatives.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from functrans._array.array import Array, result
from functrans._array.operands import value_of
from functrans._compile.executable import Executable
from functrans._control.bodies import Bodies
from functrans._core import pytree
from functrans._core.dispatch import Op, active_levels, decide
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray, Shaped, Spec, Value, Values, spec_of
from functrans._ir.program import Program
from functrans._ops.control import opaque
from functrans._routing.router import call_now
from functrans._staging.levels import apply_op
from functrans._state.journal import current_journal
from functrans._structure.kernels import one_by_one
from functrans._toolboxes.covering import constant
from functrans._transforms.leaves import is_numeric
from functrans._transforms.proxy import CaptureLevel

Solve = Callable[..., Mapping[str, object]]

_TEXT = Spec((256,), np.uint8)
_COUNT = Spec((), np.int64)
COUNTS = dict.fromkeys(("status", "nit", "nfev", "njev"), _COUNT)
_NOT_KEPT = frozenset(
    {"jac", "hess", "hess_inv", "fjac", "r", "qtf", "ipvt", "cov_x", "final_simplex", "direc", "v"}
    | {"multipliers", "constr", "allvecs", "maxcv", "bracket", "f_bracket", "constr_violation"}
)

scipys_solver: Op = Op(
    "scipy_solver",
    lambda *operands, solve, specs: solve(*operands),
    lambda *operands, solve, specs: specs,
    batch=lambda *given, **params: one_by_one(scipys_solver, *given, **params),
    multiple=True,
    raises=lambda *operands, solve, specs: True,
)


class Callback:
    """A function that SciPy will call, with arrays like these."""

    def __init__(self, function: Callable[..., object], *likes: Shaped) -> None:
        self.function, self.likes = function, list(map(spec_of, likes))


class Compiled(OptimizeResult):  # type: ignore[misc]
    """It has the fields that all methods share. To ask for another makes ``jit`` run eagerly."""

    def __missing__(self, key: str) -> str:
        if key == "message":
            return np.asarray(self["_message"]).tobytes().rstrip(b"\0").decode(errors="ignore")
        if key in _NOT_KEPT:
            raise UnsupportedError(
                f"compiled code does not keep a solver's `{key}`.", "Do without jit."
            )
        raise KeyError(key)


def is_captured() -> bool:
    return any(isinstance(level, CaptureLevel) and level.is_recording for level in active_levels())


def _plain(name: str, leaf: object) -> object:
    if type(leaf) is Callback:
        return lambda *x: pytree.map_leaves(
            functools.partial(_plain, name), constant(leaf.function)(*x)
        )
    return np.array(decide(opaque(value_of(leaf)), name))[()] if type(leaf) is Array else leaf


class Closed(NamedTuple):
    """A callback as a program, which takes its arguments and then its ``constants``."""

    program: Program
    constants: Values
    structure: pytree.TreeDef

    @staticmethod
    def of(callback: Callback, bodies: Bodies) -> "Closed":
        structures = []

        def function(*inputs: Value) -> Values:
            found = call_now(callback.function, *map(result, inputs))
            leaves, structure = pytree.flatten(found)
            structures.append(structure)
            return list(map(value_of, leaves))

        constants, program = bodies.closed(function, callback.likes)
        return Closed(program, list(map(opaque, constants)), structures[-1])


def _calling(
    executable: Executable, structure: pytree.TreeDef, constants: Sequence[NDArray]
) -> Callable[..., object]:
    likes = executable.program.inputs

    def call(*given: NDArray) -> object:
        arguments = (
            np.asarray(x, like.dtype).reshape(like.shape)
            for x, like in zip(given, likes, strict=False)
        )
        return structure.unflatten([x[()] for x in executable.run(*arguments, *constants)])

    return call


def _field(found: Mapping[str, object], name: str, spec: Spec) -> NDArray:
    if name == "_message":
        text = str(found.get("message", "")).encode()[: spec.shape[0]]
        return np.frombuffer(text.ljust(spec.shape[0], b"\0"), np.uint8).copy()
    value = found.get(name)
    return np.array(0 if value is None else value, spec.dtype).reshape(spec.shape)


def _copied(values: Sequence[NDArray]) -> NDArray:
    return np.array(values[0])[()]


def _as_op(
    bodies: Bodies, solve: Solve, given: Mapping[str, object], fields: dict[str, Spec]
) -> Compiled:
    leaves, structure = pytree.flatten(given)
    operands: list[Value] = []
    make: Callable[[Sequence[NDArray]], object]
    makers = {}  # for each leaf that travels as operands: how to rebuild it, and from which
    for position, leaf in enumerate(leaves):
        start = len(operands)
        if type(leaf) is Callback:
            closed = Closed.of(Callback(constant(leaf.function), *leaf.likes), bodies)
            operands += closed.constants
            make = functools.partial(_calling, Executable(closed.program, "auto"), closed.structure)
        elif type(leaf) in (Array, np.ndarray) and is_numeric(leaf):
            operands.append(opaque(value_of(leaf)))
            make = _copied
        else:
            continue
        makers[position] = make, slice(start, len(operands))
    fixed = [None if position in makers else leaf for position, leaf in enumerate(leaves)]
    fields = fields | {"_message": _TEXT, "success": Spec((), bool)}

    def kernel(*values: NDArray) -> tuple[NDArray, ...]:
        made = list(fixed)
        for position, (make, span) in makers.items():
            made[position] = make(values[span])
        found = {"success": True, **solve(**structure.unflatten(made))}
        return tuple(_field(found, name, spec) for name, spec in fields.items())

    found = apply_op(scipys_solver, operands, {"solve": kernel, "specs": tuple(fields.values())})
    return Compiled(zip(fields, map(result, found), strict=True))


def by_scipy(name: str, solve: Solve, fields: dict[str, Spec], **given: object) -> OptimizeResult:
    """``solve(**given)``, on plain values.

    ``fields`` are those of its result that compiled code keeps.
    """
    leaves, structure = pytree.flatten(given)

    def eagerly() -> OptimizeResult:
        if is_captured() and (journal := current_journal.get()) is not None:
            journal.hear_contact(f"gives {name} a callback that cannot be staged", False)
        found = solve(**structure.unflatten([_plain(name, leaf) for leaf in leaves]))
        return OptimizeResult({"success": True, **found})

    if not is_captured():
        return eagerly()
    bodies = Bodies(name, *(leaf.function for leaf in leaves if type(leaf) is Callback))
    return bodies.staged_or(lambda: _as_op(bodies, solve, given, fields), eagerly)
