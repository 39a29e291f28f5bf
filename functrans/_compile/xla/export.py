"""A program as a function that JAX itself can jit, differentiate and export."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from functrans._compile.xla.lowering import SUCCESS, Tracing, unlowered
from functrans._core import pytree
from functrans._core.errors import GraphMismatchError, UnsupportedError
from functrans._core.spec import describe
from functrans._graph.graph import Graph
from functrans._graph.printing import is_shown
from functrans._graph.program import Node, Program
from functrans._ops.rules import ruled


def _every_node(program: Program) -> Iterator[Node]:
    for node in program.nodes:
        yield node
        for inner in node.programs.values():
            yield from _every_node(inner)


def _flat_function(program: Program) -> Callable[[Sequence[Any]], list[Any]]:
    """A function from flat inputs to flat outputs."""
    for node in _every_node(program):
        if node.op is ruled or unlowered(node) is node:
            given = ", ".join(map(describe, node.operands))
            raise UnsupportedError(
                f"the op {node.op} on ({given}) has no counterpart in JAX.",
                'Use other functions there, or jit(backend="xla"), which mixes in NumPy.',
                node.line,
            )

    def run(inputs: Sequence[Any]) -> list[Any]:
        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            status, outputs = Tracing([], exact=False).inner(
                program, SUCCESS, list(map(jnp.asarray, inputs))
            )
            if not any(node.raises for node in program.nodes):
                return outputs
            if not isinstance(status, jax.core.Tracer) and status == SUCCESS:
                return outputs
            if not any(isinstance(x, jax.core.Tracer) for x in (status, *inputs)):
                return list(map(jnp.asarray, program.run(*map(np.array, inputs))))
            if any(x.dtype.kind not in "fc" for x in outputs):
                raise UnsupportedError(
                    "this graph can fail as it runs, which under JAX only a NaN could show.",
                    'Return floating-point results, or use jit(backend="xla").',
                )
            # JAX cannot raise on a value. Multiplying spoils the derivatives too.
            return [x * jnp.where(status == SUCCESS, 1, jnp.nan).astype(x.dtype) for x in outputs]

    return run


def _mismatch(difference: str) -> GraphMismatchError:
    return GraphMismatchError(
        f"this graph was traced for other input: {difference}.",
        "Trace again with these arguments. For 64-bit dtypes, JAX needs jax.enable_x64.",
    )


def to_jax(graph: Graph) -> Callable[..., Any]:
    trace, program = graph._trace, graph._program
    if trace.outcome.writes or trace.draws:
        raise UnsupportedError(
            "a graph that writes to its arguments or draws random numbers cannot be given to JAX.",
            "Trace functionalize(f, write_back=False), and pass random numbers in as arguments.",
        )
    run = _flat_function(
        Program(program.inputs, program.nodes, program.outputs[trace.result_count :])
    )

    def forward(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != trace.structure:
            raise _mismatch(f"its arguments had the structure {pytree.brief(trace.structure)}")
        for position, traced in graph._static.items():
            if type(leaves[position]) is not type(traced) or leaves[position] != traced:
                raise _mismatch(f"a static argument was {traced!r}")
        given = [leaves[position] for position in trace.positions]
        inputs = [x if isinstance(x, jax.Array) else np.asarray(x) for x in given]
        for x, traced in zip(inputs, program.inputs, strict=True):
            if (x.shape, x.dtype) != (traced.shape, traced.dtype):
                raise _mismatch(f"an argument was {describe(traced)}, not {describe(x)}")
        outputs = iter(run(inputs))
        return trace.outcome.structure.unflatten(
            next(outputs) if is_shown(x) else x.leaf for x in trace.outcome.leaves
        )

    return forward
