"""``grad``, ``value_and_grad`` and ``vjp``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._core import pytree
from functrans._core.callables import Parameters
from functrans._core.errors import OutputError
from functrans._core.spec import Value, describe, filled
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Variables, evaluate, seed_values
from functrans._transforms.devices import entry_point, is_on_device
from functrans._transforms.exit import Exit
from functrans._transforms.tape import GradLevel, GradTensor
from functrans._transforms.transformed import Transformed, require_function


class Recording:
    """One call of a function, taped so that cotangents can be pulled back through it."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        boundary = Boundary(name, args, kwargs)
        self.variables = Variables(boundary, argnums, len(args))
        with GradLevel(name) as self.level:
            self._inputs = [GradTensor(self.level, value) for value in self.variables.values]
            for position, tensor in zip(self.variables.positions, self._inputs, strict=True):
                boundary.admit(position, tensor)
            self.call = evaluate(function, boundary, self.level, has_aux)

    def pull_back(self, cotangents: Sequence[Value], last: bool = False) -> list[Value]:
        return self.level.backward(
            zip(self.call.values, cotangents, strict=True), self._inputs, last
        )

    def gradients(self, leave: Exit, values: Sequence[Value]) -> Any:
        return self.variables.unflatten(list(map(leave.like, self.variables.leaves, values)))


def _run_value_and_grad(
    function: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
) -> Any:
    recording = Recording("grad", function, args, kwargs, argnums, has_aux)
    call = recording.call
    loss = call.values[0] if call.structure.is_leaf() else None
    if loss is None or loss.shape or loss.dtype.kind != "f":
        what = f"the structure {pytree.brief(call.structure)}" if loss is None else describe(loss)
        raise OutputError(
            f"grad needs a real floating-point scalar, but the function returned {what}.",
            "Reduce it with np.sum, use jacrev or vjp, or pass extras out with has_aux=True.",
        )
    leave = Exit(call.boundary.leaves)
    gradients = recording.gradients(leave, recording.pull_back([filled((), loss.dtype, 1)], True))
    value, aux = call.outputs(leave), call.finish(leave)
    return ((value, aux) if has_aux else value), gradients


def _run_grad(*call: Any, argnums: Argnums, has_aux: bool) -> Any:
    value, gradients = _run_value_and_grad(*call, argnums=argnums, has_aux=has_aux)  # type: ignore[misc]
    return (gradients, value[1]) if has_aux else gradients


def grad(
    f: Callable[Parameters, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Parameters, Any]:
    """The gradient of ``f``, which returns a real scalar, by the arguments in ``argnums``.

    With ``has_aux``, ``f`` returns ``(loss, aux)`` and the new function ``(gradient, aux)``.
    """
    return Transformed(_run_grad, f, {"argnums": argnums, "has_aux": has_aux})


def value_and_grad(
    f: Callable[Parameters, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Parameters, tuple[Any, Any]]:
    """Like ``grad``, giving ``(value, gradient)``, or ``((value, aux), gradient)``."""
    return Transformed(_run_value_and_grad, f, {"argnums": argnums, "has_aux": has_aux})


@entry_point
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Call ``f`` and give ``(out, pullback)``, or ``(out, pullback, aux)``.

    The pullback maps cotangents shaped like ``out`` to a tuple with one for each primal. It can
    be called again, vmapped and differentiated.
    """
    require_function(f)
    recording = Recording("vjp", f, primals, {}, range(len(primals)), has_aux)
    call = recording.call

    def pullback(cotangents: Any) -> Any:
        seeds = seed_values(cotangents, call.structure, call.values, "cotangent")
        return recording.gradients(Exit([]), recording.pull_back(seeds))

    leave = Exit(call.boundary.leaves, copy_all=True)  # the tape may hold any of these
    out, aux = call.outputs(leave), call.finish(leave)
    pull = entry_point(pullback, is_on_device(call.boundary.leaves))
    return (out, pull, aux) if has_aux else (out, pull)
