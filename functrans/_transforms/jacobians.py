"""Jacobians and Hessians: one of the two modes, batched over a basis."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._array.kinds import ARRAY, SCALAR
from functrans._core.callables import Parameters
from functrans._core.errors import ArgumentError, LimitError, OutputError
from functrans._core.spec import NDArray, Value
from functrans._ops.pointwise import is_complex
from functrans._ops.shapes import move_axis, reshape
from functrans._transforms.batching import BatchedTensor, BatchLevel, chunks, join, rows
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Evaluation, Variables
from functrans._transforms.exit import Exit
from functrans._transforms.forward import push_forward
from functrans._transforms.randomness import no_plain_draws
from functrans._transforms.reverse import Recording
from functrans._transforms.transformed import Transformed


@functools.cache
def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_room(what: str, count: int, row: Sequence[Value], fix: str) -> None:
    """Refuse a matrix that cannot fit, before the system swaps or kills the process for it."""
    needed = count * sum(math.prod(x.shape) * x.dtype.itemsize for x in row)
    if needed > _physical_memory():
        raise _too_large(f"{what} would take {needed / 2**30:,.1f} GiB", fix)


def _too_large(problem: str, fix: str) -> LimitError:
    limit = f"{_physical_memory() / 2**30:,.1f} GiB of physical memory"
    return LimitError(f"{problem}, and the limit is this machine's {limit}.", fix)


@contextlib.contextmanager
def _within_memory(name: str) -> Iterator[None]:
    """For what no size known beforehand predicts: the batch of each intermediate value."""
    try:
        yield
    except MemoryError as error:
        raise _too_large(f"{name} ran out of memory", _CHUNKS) from error


_PRODUCTS = "Use jvp or vjp, which multiply by the Jacobian without forming it."
_CHUNKS = "Pass a small chunk_size if the Jacobian itself would fit, or else use jvp or vjp."


def require_real_inputs(name: str, values: Sequence[Value]) -> None:
    if any(map(is_complex, values)):
        raise ArgumentError(
            f"{name} cannot describe a complex input with one matrix.",
            "Pass its real and imaginary parts, or use jacrev if the outputs are real.",
        )


class Basis:
    """The unit vectors of several arrays, laid end to end."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values
        ends = list(itertools.accumulate((math.prod(x.shape) for x in values), initial=0))
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))
        self.size = ends[-1]

    def seeds(self, level: BatchLevel, chunk: range) -> list[Value | None]:
        """Each array's part of a chunk of the unit vectors, or None where that is all zero."""
        require_room(f"the basis of {level.name}", len(chunk), self._values, _CHUNKS)
        return [
            BatchedTensor(level, self._units(x, span, chunk))
            if x.dtype.kind in "fc" and span.start < chunk.stop and chunk.start < span.stop
            else None
            for x, span in zip(self._values, self.spans, strict=True)
        ]

    @staticmethod
    def _units(x: Value, span: range, chunk: range) -> NDArray:
        units = np.eye(len(chunk), len(span), chunk.start - span.start, x.dtype)
        return units.reshape(len(chunk), *x.shape)


def _assemble(
    call: Evaluation, variables: Variables, block: Callable[[int, int], Value], has_aux: bool
) -> Any:
    """The Jacobian as a pytree of outputs, each a pytree of variables."""
    leave = Exit(call.boundary.leaves)

    def entry(output: int, variable: int) -> Any:
        shape = call.values[output].shape + variables.values[variable].shape
        return leave(reshape(block(output, variable), shape), ARRAY if shape else SCALAR)

    jacobian = call.structure.unflatten(
        variables.unflatten([entry(output, variable) for variable in range(len(variables.values))])
        for output in range(len(call.values))
    )
    aux = call.finish(leave)
    return (jacobian, aux) if has_aux else jacobian


def _run_jacrev(
    function: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Any:
    recording = Recording("jacrev", function, args, kwargs, argnums, has_aux)
    if any(map(is_complex, recording.call.values)):
        raise OutputError(
            "jacrev cannot describe a complex output with one matrix.",
            "Return its real and imaginary parts, or use jacfwd if the inputs are real.",
        )
    basis, pulled = Basis(recording.call.values), []
    require_room("the Jacobian", basis.size, recording.variables.values, _PRODUCTS)
    pieces = chunks(basis.size, chunk_size)
    for chunk in pieces:
        with _within_memory("jacrev"), BatchLevel("jacrev", len(chunk)) as level:
            found = recording.pull_back(basis.seeds(level, chunk), last=chunk is pieces[-1])
            pulled.append([level.batch_of(value) for value in found])
    batches = [join(parts) for parts in zip(*pulled, strict=True)]

    def block(output: int, variable: int) -> Value:
        return rows(batches[variable], basis.spans[output])

    return _assemble(recording.call, recording.variables, block, has_aux)


def _run_jacfwd(
    function: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Any:
    boundary = Boundary("jacfwd", args, kwargs)
    variables = Variables(boundary, argnums, len(args))
    require_real_inputs("jacfwd", variables.values)
    basis, pushed = Basis(variables.values), []
    pieces = chunks(basis.size, chunk_size)
    repeats = len(pieces) > 1  # only tangents are batched, so one chunk is one ordinary call
    draws: list[Value] = []
    watch: Any = contextlib.nullcontext()
    if repeats:
        watch = no_plain_draws(boundary.captures(function), "each chunk would get its own draw")
    with watch, _within_memory("jacfwd"):
        for chunk in pieces:
            with BatchLevel("jacfwd", len(chunk), repeats, "same", draws) as level:
                boundary, seeds = Boundary("jacfwd", args, kwargs), basis.seeds(level, chunk)
                call, found = push_forward(function, boundary, variables, seeds, has_aux)
                require_room("the Jacobian", basis.size, found, _PRODUCTS)
                pushed.append([level.batch_of(value) for value in found])
    batches = [join(parts) for parts in zip(*pushed, strict=True)]

    def block(output: int, variable: int) -> Value:
        columns = rows(batches[output], basis.spans[variable])
        return move_axis(columns, 0, columns.ndim - 1)

    return _assemble(call, variables, block, has_aux)


def _run_hessian(
    function: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Any:
    slopes = jacrev(function, argnums, has_aux=has_aux)
    return _run_jacfwd(slopes, args, kwargs, argnums, has_aux, chunk_size)


def jacrev(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The Jacobian by reverse mode, shaped output + input. It suits few outputs.

    ``chunk_size`` bounds memory by computing that many rows at a time.
    """
    return Transformed(
        _run_jacrev, f, {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    )


def jacfwd(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The Jacobian by forward mode, shaped output + input. It suits few inputs.

    ``chunk_size`` bounds memory by computing that many columns per call of ``f``.
    """
    return Transformed(
        _run_jacfwd, f, {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    )


def hessian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The second derivatives, by forward over reverse mode, shaped output + input + input."""
    return Transformed(
        _run_hessian, f, {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    )
