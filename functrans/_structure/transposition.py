"""``linear_transpose``: reverse mode at zero, through a program that is proved to be linear."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from functrans._array.operands import supported
from functrans._core import pytree
from functrans._core.errors import ArgumentError, UnsupportedError
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import Spec, Value, Values, filled
from functrans._ir.passes import without_dead_code
from functrans._ir.program import Program
from functrans._ops.control import check, opaque
from functrans._ops.pointwise import conj, equal
from functrans._structure.linearity import first_bend
from functrans._structure.staging import SingleCapture
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Rules, Variables, evaluate, seed_values
from functrans._transforms.devices import entry_point, is_on_device
from functrans._transforms.exit import Exit
from functrans._transforms.proxy import ProxyTensor
from functrans._transforms.tape import GradLevel, GradTensor
from functrans._transforms.transformed import require_function

_NAME = "linear_transpose"
_FIX = "Use vjp, which transposes the derivative at a point."


def _not_linear(reason: str, line: SourceLine | None = None) -> UnsupportedError:
    return UnsupportedError(f"{_NAME} needs a linear function, but {reason}.", _FIX, line)


class _LinearCapture(SingleCapture):
    """Its inputs stand for all values at once, so Python may not go by any."""

    def assume(self, proxy: ProxyTensor, purpose: str) -> NoReturn:
        self.hidden_refusal = refusal = _not_linear(f"{purpose} depends on its arguments")
        raise refusal


def _stand_in(leaf: object) -> object:
    if type(leaf) is not Spec:
        return leaf
    if not all(isinstance(n, int | np.integer) and n >= 0 for n in leaf.shape):
        raise ArgumentError(f"{leaf} has no valid shape.", "Give non-negative integers.")
    return np.zeros(leaf.shape, supported(leaf.dtype))


def _require_affine(program: Program) -> None:
    if (node := first_bend(program)) is None:
        return
    if node.op is opaque:
        raise _not_linear("stop_gradient or a custom derivative hides part of this one", node.line)
    raise _not_linear(f"this one applies {node.op} to what depends on its arguments", node.line)


def _require_zeros(outputs: Values) -> None:
    """An op, since a term that the function closes over may be traced."""
    refusal = functools.partial(
        UnsupportedError,
        f"{_NAME} needs a linear function, but this one is not zero where its arguments are.",
        "Subtract its constant term, or use vjp.",
        user_line(),
    )
    with Rules():
        for x in map(opaque, outputs):
            check(equal(x, 0) | ~equal(x, x), error=refusal)  # zero times an inf in a matrix is NaN


@entry_point
def linear_transpose(f: Callable[..., object], *primals: object) -> Callable[[Any], Any]:
    """The transpose of a linear function, whose arguments are shaped like ``primals``.

    Those are arrays or ``Spec``s, of which only the shapes and dtypes matter. The transpose maps
    values shaped like the result of ``f`` to a tuple with one for each primal. Unlike a pullback,
    it does not conjugate. A function that cannot be shown to be linear is refused.
    """
    require_function(f)
    boundary = Boundary(_NAME, pytree.map_leaves(_stand_in, primals), {})
    variables = Variables(boundary, range(len(primals)), len(primals))
    zeros: list[Value] = [filled(x.shape, x.dtype) for x in variables.values]
    with _LinearCapture(_NAME) as capture:
        variables.admit(boundary, [capture.input(zero, zero) for zero in zeros])
        call = evaluate(f, boundary, capture, has_aux=False)
        program = without_dead_code(capture.program(call.values))
    _require_affine(program)
    with GradLevel(_NAME) as level, Rules():
        inputs = [GradTensor(level, zero) for zero in zeros]
        outputs = program.run(*inputs)
    _require_zeros(list(map(level.unwrap, outputs)))

    def transposed(cotangents: object) -> Any:
        given = call.structure.leaves_of(cotangents, "the cotangents")
        seeds = [x if x is None else conj(x) for x in seed_values(given, outputs, "cotangent")]
        found = map(conj, level.backward(zip(outputs, seeds, strict=True), inputs))
        return variables.unflatten(list(map(Exit([]).like, variables.leaves, found)))

    return entry_point(transposed, is_on_device(boundary.leaves))
