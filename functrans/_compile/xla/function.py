"""A program as a JAX function of flat arrays, whose derivatives are our own.

JAX never differentiates the lowered ops. Asked for a derivative, the function has our rules make a
new program, and lowers that in the same way. So every order, in either mode, keeps our conventions
and the user's custom rules.
"""

import functools
import itertools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from functrans._compile.xla.linear import Arrays, Linear, Seeds, pushed
from functrans._compile.xla.lowering import SUCCESS, Tracing, unlowered
from functrans._compile.xla.rounding import sealed
from functrans._compile.xla.scoped import call_in_scope, scope
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value, Values, describe, is_inexact
from functrans._ir.passes import optimise
from functrans._ir.program import Program
from functrans._regions.branches import may_raise, program_of
from functrans._regions.derived import run_dual, with_gaps
from functrans._transforms.tape import pull_back

Flags = tuple[bool, ...]


def _varying_alike(inputs: Arrays) -> Arrays:
    """Under ``jax.shard_map``, this has JAX sum the devices' cotangents of a shared input."""
    each = [jax.typeof(x).manual_axis_type.varying for x in inputs]
    lacking = [tuple(frozenset().union(*each) - axes) for axes in each]
    pairs = zip(inputs, lacking, strict=True)
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs]


def _no_tangent(x: Array) -> Array:
    return cast(Array, np.zeros(x.shape, jax.dtypes.float0))


def _require_lowered(program: Program) -> None:
    for node in filter(None, (unlowered(x, exact=False) for x in program.nodes)):
        raise UnsupportedError(
            f"the op {node.op} on ({', '.join(map(describe, node.operands))}) "
            "has no counterpart in JAX that gives its values.",
            'Use other functions there, or jit(backend="xla"), which mixes in NumPy.',
            node.line,
        )


class JaxFunction:
    def __init__(self, program: Program) -> None:
        self._program, self._optimised = program, optimise(program)
        _require_lowered(self._optimised)
        self._compiled = jax.jit(self._lowered)
        self._function = jax.custom_jvp(self._evaluate)
        self._function.defjvp(self._jvp, symbolic_zeros=True)
        self._forward = functools.cache(self._forward_mode)
        self._reverse = functools.cache(self._reverse_mode)

    def __call__(self, *inputs: Array | np.ndarray) -> list[Array]:
        with scope():
            return self._function(*_varying_alike(list(map(jnp.asarray, inputs))))

    def _lowered(self, *inputs: Array) -> list[Array]:
        tracing = Tracing([], exact=False)
        status, outputs = tracing.inner(self._optimised, SUCCESS, list(map(sealed, inputs)))
        return [status, *outputs]

    @scope()
    def _evaluate(self, *inputs: Array) -> list[Array]:
        status, *outputs = call_in_scope(self._compiled, *inputs)
        if not may_raise(self._optimised):
            return outputs
        if not isinstance(status, jax.core.Tracer) and status == SUCCESS:
            return outputs
        if not any(isinstance(x, jax.core.Tracer) for x in (status, *inputs)):
            return list(map(jnp.asarray, self._optimised.run(*map(np.array, inputs))))
        if not all(map(is_inexact, outputs)):
            raise UnsupportedError(
                "this graph can fail as it runs, which under JAX only a NaN could show.",
                'Return floating-point results, or use jit(backend="xla").',
            )
        return [jnp.where(status == SUCCESS, x, jnp.nan) for x in outputs]  # JAX cannot raise

    @scope()
    def _jvp(self, point: Arrays, tangents: Arrays) -> tuple[list[Array], list[Array]]:
        outputs = self(*point)
        moving = tuple(not isinstance(x, SymbolicZero) and is_inexact(x) for x in tangents)
        linear = Linear(*(functools.partial(f, moving) for f in (self._push, self._pull)))
        likes, seeds = list(filter(is_inexact, outputs)), list(itertools.compress(tangents, moving))
        found = iter(pushed(linear, likes, point, seeds))
        return outputs, [next(found) if is_inexact(x) else _no_tangent(x) for x in outputs]

    def _push(self, moving: Flags, point: Arrays, tangents: Seeds) -> Arrays:
        return self._forward(moving)(*point, *(x for x in tangents if x is not None))

    @scope()
    def _pull(self, moving: Flags, point: Arrays, cotangents: Seeds) -> Arrays:
        """Our pullback is the conjugate transpose, and JAX's is the plain one."""
        function = self._reverse(moving, tuple(x is not None for x in cotangents))
        found = function(*point, *(jnp.conj(x) for x in cotangents if x is not None))
        return list(map(jnp.conj, found))

    def _forward_mode(self, moving: Flags) -> "JaxFunction":
        program, count = self._program, len(self._program.inputs)

        def push(*values: Value) -> Values:
            return run_dual(program, values[:count], with_gaps(moving, values[count:]))[1]

        seeds = itertools.compress(program.inputs, moving)
        return JaxFunction(program_of(push, *program.inputs, *seeds))

    def _reverse_mode(self, moving: Flags, seeded: Flags) -> "JaxFunction":
        """``seeded`` has a flag for each inexact output."""
        program, count = self._program, len(self._program.inputs)

        def run(*inputs: Value) -> Values:
            return list(filter(is_inexact, program.run(*inputs)))

        def pull(*values: Value) -> Values:
            return pull_back(run, values[:count], moving, with_gaps(seeded, values[count:]))

        seeds = itertools.compress(filter(is_inexact, program.outputs), seeded)
        return JaxFunction(program_of(pull, *program.inputs, *seeds))
