"""``grad``, ``value_and_grad`` and ``vjp``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._core import pytree
from functrans._core.callables import Parameters
from functrans._core.errors import OutputError
from functrans._core.spec import (
    Seeds,
    Value,
    Values,
    describe,
    filled,
)
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import (
    Argnums,
    Run,
    Slopes,
    Subject,
    Variables,
    evaluate,
    seed_values,
)
from functrans._transforms.devices import entry_point, is_on_device
from functrans._transforms.exit import Exit
from functrans._transforms.holomorphic import holomorphic_gradient
from functrans._transforms.proxy import is_captured
from functrans._transforms.pullbacks import as_pytree
from functrans._transforms.tape import GradLevel, GradTensor, pull_back
from functrans._transforms.transformed import Transformed, require_function


class Recording:
    """One call of a function, taped so that cotangents can be pulled back through it."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        argnums: Argnums,
        has_aux: bool,
    ) -> None:
        boundary = Boundary(name, args, kwargs)
        self.variables = Variables(boundary, argnums, len(args))
        with GradLevel(name) as self.level:
            self._inputs = [GradTensor(self.level, value) for value in self.variables.values]
            self._watch = Subject(function, boundary, self.variables, has_aux).watch()
            self._watch.attach(self.level)
            self.variables.admit(boundary, self._inputs)
            self.call = evaluate(function, boundary, self.level, has_aux)

    def pull_back(self, cotangents: Seeds, last: bool = False) -> Values:
        def derivative(run: Run, point: Values) -> Values:
            return pull_back(run, point, [True] * len(point), cotangents)

        outputs = self.call.values
        slopes = self.level.backward(zip(outputs, cotangents, strict=True), self._inputs, last)
        plain = list(map(self.level.unwrap, outputs))
        return self._watch.settled(plain, Slopes(slopes, derivative, list, cotangents))

    def gradients(self, leave: Exit, values: Sequence[Value]) -> Any:
        return self.variables.unflatten(list(map(leave.like, self.variables.leaves, values)))


def _run_value_and_grad(
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
) -> Any:
    recording = Recording("grad", function, args, kwargs, argnums, has_aux)
    call = recording.call
    structure = call.structure.whole
    loss = call.values[0] if structure.is_leaf() else None
    if loss is None or loss.shape or loss.dtype.kind not in ("fc" if holomorphic else "f"):
        what = f"the structure {pytree.brief(structure)}" if loss is None else describe(loss)
        raise OutputError(
            f"grad needs a real floating-point scalar, or a complex one with holomorphic=True, "
            f"but the function returned {what}.",
            "Reduce it with np.sum, use jacrev or vjp, or pass extras out with has_aux=True.",
        )
    leave = Exit(call.boundary.leaves)
    if holomorphic:
        slopes = holomorphic_gradient(recording.pull_back, recording.variables.values, loss)
    else:
        slopes = recording.pull_back([filled((), loss.dtype, 1)], True)
    gradients = recording.gradients(leave, slopes)
    value, aux = call.outputs(leave), call.finish(leave)
    return ((value, aux) if has_aux else value), gradients


def _run_grad(*call: Any, has_aux: bool, **options: Any) -> Any:
    value, gradients = _run_value_and_grad(*call, has_aux=has_aux, **options)  # type: ignore[misc]
    return (gradients, value[1]) if has_aux else gradients


def grad(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[Parameters, Any]:
    """The gradient of ``f``, which returns a real scalar, by the arguments in ``argnums``.

    With ``has_aux``, ``f`` returns ``(loss, aux)`` and the new function ``(gradient, aux)``.
    With ``holomorphic``, the arguments and the scalar are complex, and it is their derivative.
    """
    options = {"argnums": argnums, "has_aux": has_aux, "holomorphic": holomorphic}
    return Transformed(_run_grad, f, options)


def value_and_grad(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[Parameters, tuple[Any, Any]]:
    """Like ``grad``, giving ``(value, gradient)``, or ``((value, aux), gradient)``."""
    options = {"argnums": argnums, "has_aux": has_aux, "holomorphic": holomorphic}
    return Transformed(_run_value_and_grad, f, options)


@entry_point
def vjp(f: Callable[..., object], *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """Call ``f`` and give ``(out, pullback)``, or ``(out, pullback, aux)``.

    The pullback maps cotangents shaped like ``out`` to a tuple with one for each primal. It can
    be called again, vmapped and differentiated, and returned from a compiled function.
    """
    require_function(f)
    recording = Recording("vjp", f, primals, {}, range(len(primals)), has_aux)
    call = recording.call

    def pullback(cotangents: object) -> Any:
        given = call.structure.leaves_of(cotangents, "the cotangents")
        seeds = seed_values(given, call.values, "cotangent")
        return recording.gradients(Exit([]), recording.pull_back(seeds))

    leave = Exit(call.boundary.leaves, copy_all=True)  # the tape may hold any of these
    out, aux = call.outputs(leave), call.finish(leave)
    pull = entry_point(pullback, is_on_device(call.boundary.leaves))
    if is_captured():
        pull = as_pytree(pull, call.structure, call.values)
    return (out, pull, aux) if has_aux else (out, pull)
