"""A graph as a function that JAX itself can jit, differentiate and export."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from functrans._compile.xla.function import JaxFunction
from functrans._compile.xla.guards import Guards
from functrans._core import pytree
from functrans._core.errors import GraphMismatchError, UnsupportedError
from functrans._core.sizes import Sizes
from functrans._core.spec import describe
from functrans._ir.program import Program
from functrans._transforms.capture import Captured
from functrans._transforms.outcome import is_shown
from functrans._transforms.sized import checked, resized, symbols_in

Input = jax.Array | np.ndarray


def _mismatch(difference: str) -> GraphMismatchError:
    return GraphMismatchError(
        f"this graph was traced for other input: {difference}.",
        "Trace again with these arguments. For 64-bit dtypes, JAX needs jax.enable_x64.",
    )


def _inputs(
    captured: Captured, args: Sequence[object], kwargs: Mapping[str, object]
) -> list[Input]:
    """The leaves that were traced, in the program's order. JAX sorts the keys of a dict."""
    leaves, structure = pytree.flatten(pytree.reordered((args, kwargs), captured.structure))
    if structure != captured.structure:
        raise _mismatch(f"its arguments had the structure {pytree.brief(captured.structure)}")
    for position, traced in captured.static.items():
        if type(leaves[position]) is not type(traced) or leaves[position] != traced:
            raise _mismatch(f"a static argument was {traced!r}")
    given = [leaves[position] for position in captured.positions]
    return [x if isinstance(x, jax.Array) else np.asarray(x) for x in given]


def _for_fixed_shapes(captured: Captured) -> Callable[[Sequence[Input]], Any]:
    """A function from the program's inputs to the results as the user had them."""
    program, outcome = captured.program, captured.outcome
    guards = Guards(Program(program.inputs, program.nodes, captured.shown))
    function = JaxFunction(guards.rest)

    def run(inputs: Sequence[Input]) -> Any:
        for x, traced in zip(inputs, program.inputs, strict=True):
            if (x.shape, x.dtype) != (traced.shape, traced.dtype):
                raise _mismatch(f"an argument was {describe(traced)}, not {describe(x)}")
        guards.test(inputs)
        outputs = iter(function(*inputs))
        return outcome.structure.unflatten(
            next(outputs) if is_shown(x) else x.leaf for x in outcome.leaves
        )

    return run


def _for_any_shapes(captured: Captured, sizes: Sizes) -> Callable[[Sequence[Input]], Any]:
    """The lengths that it is given may be JAX's own symbols, as under ``jax.export``."""

    @functools.lru_cache(maxsize=32)
    def for_lengths(*symbols: tuple[str, int]) -> Callable[[Sequence[Input]], Any]:
        return _for_fixed_shapes(resized(captured, checked(sizes, dict(symbols))))

    def run(inputs: Sequence[Input]) -> Any:
        symbols = symbols_in(captured.program.inputs, [x.shape for x in inputs])
        return for_lengths(*symbols.items())(inputs)

    return run


def to_jax(captured: Captured) -> Callable[..., Any]:
    if captured.outcome.writes or captured.draws:
        raise UnsupportedError(
            "a graph that writes to its arguments or draws random numbers cannot be given to JAX.",
            "Trace functionalize(f, write_back=False), and pass random numbers in as arguments.",
        )
    run = (
        _for_any_shapes(captured, captured.sizes) if captured.sizes else _for_fixed_shapes(captured)
    )

    def forward(*args: object, **kwargs: object) -> Any:
        return run(_inputs(captured, args, kwargs))

    return forward
