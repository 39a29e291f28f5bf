"""``value_and_jacobian``, and the derivatives that act on vectors: ``hvp`` and ``linearize``."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._array.array import Array, read
from functrans._array.cell import Cell
from functrans._array.operands import value_of
from functrans._core.callables import Parameters
from functrans._core.errors import ArgumentError
from functrans._ir.passes import without_dead_code
from functrans._ops.pointwise import is_complex
from functrans._regions.derived import present
from functrans._structure.staging import SingleCapture, Staged
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Replay, Rules, Subject, Variables
from functrans._transforms.devices import entry_point, is_on_device
from functrans._transforms.exit import Exit
from functrans._transforms.forward import jvp, push_forward
from functrans._transforms.jacobians import jacfwd, jacrev
from functrans._transforms.reverse import grad
from functrans._transforms.transformed import Transformed, require_function


def _prefers_reverse(staged: Staged) -> bool:
    inputs, outputs = staged.variables.values, staged.outputs
    if any(map(is_complex, [*inputs, *outputs])):
        return not any(map(is_complex, outputs))
    rows, columns = (sum(math.prod(x.shape) for x in side) for side in (outputs, inputs))
    return rows < columns


def _run_value_and_jacobian(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
    chunk_size: int | None,
) -> Any:
    staged = Staged("value_and_jacobian", function, args, kwargs, argnums, has_aux)
    variables = staged.variables

    def replay(arrays: list[Array]) -> tuple[list[Array], list[Array]]:
        results = list(map(Array, staged.program.run(*map(read, arrays))))
        return results[: len(staged.outputs)], results

    (stand_in := Replay(replay)).watch = staged.watch
    mode = jacrev if _prefers_reverse(staged) else jacfwd
    blocks, results = mode(stand_in, has_aux=True, chunk_size=chunk_size)(
        list(map(Array, variables.values))
    )
    call, leave = staged.completed(list(map(value_of, results))), Exit(staged.boundary.leaves)
    jacobian = call.structure.unflatten(map(variables.unflatten, blocks))
    value, aux = call.outputs(leave), call.finish(leave)
    return ((value, aux) if has_aux else value), jacobian


def value_and_jacobian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, tuple[Any, Any]]:
    """A function giving ``(value, Jacobian)``, or ``((value, aux), Jacobian)``, from one call of f.

    It takes reverse mode if there are fewer outputs than inputs, and otherwise forward mode.
    """
    options = {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    return Transformed(_run_value_and_jacobian, f, options)


def hvp(f: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The Hessian of the scalar ``f(*primals)`` times ``tangents``, without forming it.

    One primal gives one product, and needs no tuple around it. Several give a tuple of products.
    """
    if type(primals) not in (tuple, list):
        primals, tangents = (primals,), (tangents,)
    if not primals or type(tangents) not in (tuple, list):
        raise ArgumentError("hvp needs one tangent for each primal.", "Write hvp(f, (x,), (v,)).")
    argnums = tuple(range(len(primals))) if len(primals) > 1 else 0
    return jvp(grad(f, argnums), primals, tangents)[1]


class _TangentCapture(SingleCapture):
    """Only tangents are its own, and those never reach an array that was made outside."""

    is_recording = False

    def captured_write(self, cell: Cell) -> None:
        pass


@entry_point
def linearize(f: Callable[..., object], *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """Call ``f`` and give ``(out, linear)``, or ``(out, linear, aux)``.

    ``linear(*tangents)`` gives what ``jvp`` would, but redoes none of the work on the primals.
    """
    require_function(f)
    boundary = Boundary("linearize", primals, {})
    variables = Variables(boundary, range(len(primals)), len(primals))
    watch = (subject := Subject(f, boundary, variables, has_aux)).watch()
    with _TangentCapture("linearize") as level:
        path = push_forward(subject, list(map(level.input, variables.values)), watch)
        call, program = path.call, without_dead_code(level.program(path.along_path))

    def linear(*tangents: object) -> Any:
        seeds = variables.tangents(boundary, tangents)
        with Rules():
            found = program.run(*present(seeds)[1])
        return call.structure.unflatten(map(Exit([]).like, call.leaves, path.settled(seeds, found)))

    leave = Exit(boundary.leaves, copy_all=True)  # the program may hold any of these
    out, aux = call.outputs(leave), call.finish(leave)
    push = entry_point(linear, is_on_device(boundary.leaves))
    return (out, push, aux) if has_aux else (out, push)
