"""Jacobians and Hessians: one of the two modes, batched over a basis."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.kinds import ARRAY, SCALAR
from functrans._core.callables import Parameters
from functrans._core.errors import ArgumentError, LimitError, OutputError
from functrans._core.host import memory_limit
from functrans._core.spec import NDArray, Shaped, Value
from functrans._ops.pointwise import conj, is_complex, make_complex
from functrans._ops.shapes import move_axis, reshape
from functrans._transforms.batching import BatchedTensor, BatchLevel, Chunk, chunks, join, rows
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import Argnums, Evaluation, Subject, Variables
from functrans._transforms.exit import Exit
from functrans._transforms.forward import push_forward
from functrans._transforms.holomorphic import PROBES, require_complex, require_holomorphic
from functrans._transforms.randomness import no_plain_draws
from functrans._transforms.rehearsal import without_trace
from functrans._transforms.reverse import Recording
from functrans._transforms.transformed import Transformed


def require_room(what: str, count: int, row: Sequence[Shaped], fix: str) -> None:
    """Refuse a matrix that cannot fit, before the system swaps or kills the process for it."""
    needed = count * sum(math.prod(x.shape) * x.dtype.itemsize for x in row)
    if needed > memory_limit():
        raise _too_large(f"{what} would take {needed / 2**30:,.1f} GiB", fix)


def _too_large(problem: str, fix: str) -> LimitError:
    limit = f"{memory_limit() / 2**30:,.1f} GiB of physical memory"
    return LimitError(f"{problem}, and the limit is the {limit} that this process may use.", fix)


@contextlib.contextmanager
def _within_memory(name: str) -> Iterator[None]:
    """For what no size known beforehand predicts: the batch of each intermediate value."""
    try:
        yield
    except MemoryError as error:
        raise _too_large(f"{name} ran out of memory", _CHUNKS) from error


_PRODUCTS = "Use jvp or vjp, which multiply by the Jacobian without forming it."
_CHUNKS = "Pass a small chunk_size if the Jacobian itself would fit, or else use jvp or vjp."


def require_real_inputs(name: str, values: Sequence[Shaped], other_fix: str = "") -> None:
    if any(map(is_complex, values)):
        raise ArgumentError(
            f"{name} cannot describe a complex input with one matrix.",
            f"Pass its real and imaginary parts, or use jacrev if the outputs are real.{other_fix}",
        )


class Basis:
    """The unit vectors of several arrays, laid end to end."""

    def __init__(self, values: Sequence[Shaped]) -> None:
        self._values = values
        ends = list(itertools.accumulate((math.prod(x.shape) for x in values), initial=0))
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))
        self.size = ends[-1]

    def seeds(self, level: BatchLevel, chunk: Chunk) -> list[Value | None]:
        """Each array's part of a chunk of the vectors, or None where that is all zero."""
        require_room(f"the basis of {level.name}", chunk.size, self._values, _CHUNKS)
        return [
            BatchedTensor(level, self._part(position, chunk).reshape(chunk.size, *x.shape))
            if x.dtype.kind in "fc" and _meets(chunk, self._reach(position))
            else None
            for position, x in enumerate(self._values)
        ]

    def _reach(self, position: int) -> list[range]:
        """The vectors in which an array's part is not zero."""
        return [self.spans[position]]

    def _part(self, position: int, chunk: Chunk) -> NDArray:
        return _units(self._values[position], self.spans[position], chunk)


def _meets(chunk: Chunk, spans: Sequence[range]) -> bool:
    return any(span.start < chunk.stop and chunk.start < span.stop for span in spans)


def _units(x: Shaped, span: range, chunk: Chunk) -> NDArray:
    return np.eye(chunk.size, len(span), chunk.start - span.start, x.dtype)


class _BasisOverReals(Basis):
    """After the unit vectors come ``1j`` times those of the complex arrays."""

    def __init__(self, values: Sequence[Shaped]) -> None:
        super().__init__(values)
        self.imaginary_spans: dict[int, range] = {}
        for position, x in enumerate(values):
            if is_complex(x):
                start, self.size = self.size, self.size + len(self.spans[position])
                self.imaginary_spans[position] = range(start, self.size)

    def _reach(self, position: int) -> list[range]:
        return [self.spans[position], self.imaginary_spans.get(position, range(0))]

    def _part(self, position: int, chunk: Chunk) -> NDArray:
        units = super()._part(position, chunk)
        if position in self.imaginary_spans:
            units += 1j * _units(self._values[position], self.imaginary_spans[position], chunk)
        return units

    def block(self, pulled: Value, position: int) -> Value:
        """The rows of a Jacobian for one array, from what the vectors were pulled back to."""
        found = rows(pulled, self.spans[position])
        if position not in self.imaginary_spans:
            return found
        return make_complex(found, rows(pulled, self.imaginary_spans[position]))


class _ProbedBasis(Basis):
    """After the unit vectors come the probes that tell whether a function is holomorphic."""

    def __init__(self, values: Sequence[Shaped]) -> None:
        super().__init__(values)
        self._probes = range(self.size, self.size + len(PROBES))
        self.size = self._probes.stop

    def _reach(self, position: int) -> list[range]:
        return [self.spans[position], self._probes]

    def _part(self, position: int, chunk: Chunk) -> NDArray:
        units, span = super()._part(position, chunk), self.spans[position]
        # The weights have no pattern, so that the faults of two elements do not cancel.
        weights = np.exp(1j * np.arange(span.start, span.stop, dtype=float) ** 1.5)
        for row, probe in zip(self._probes, PROBES, strict=True):
            if chunk.start <= row < chunk.stop:
                units[row - chunk.start] = probe * weights
        return units

    def check(self, name: str, batches: Sequence[Value]) -> None:
        for batch in batches:
            require_holomorphic(name, *(rows(batch, range(n, n + 1)) for n in self._probes))

    def block(self, pulled: Value, position: int) -> Value:
        return conj(rows(pulled, self.spans[position]))  # a pullback is the conjugate transpose


def _basis_of_outputs(recording: Recording, holomorphic: bool) -> _BasisOverReals | _ProbedBasis:
    inputs, outputs = recording.variables.values, recording.call.values
    if holomorphic:
        require_complex("jacrev", inputs, outputs)
        return _ProbedBasis(outputs)
    if any(map(is_complex, inputs)) and any(map(is_complex, outputs)):
        raise OutputError(
            "jacrev cannot describe a complex output of a complex input with one matrix.",
            "Pass holomorphic=True if the function is, or return its real and imaginary parts.",
        )
    return _BasisOverReals(outputs)


def _basis_of_inputs(inputs: Sequence[Shaped], holomorphic: bool) -> Basis:
    if holomorphic:
        require_complex("jacfwd", inputs)
        return _ProbedBasis(inputs)
    require_real_inputs("jacfwd", inputs, " Pass holomorphic=True if the function is.")
    return Basis(inputs)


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
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
    chunk_size: int | None,
    holomorphic: bool,
) -> Any:
    recording = Recording("jacrev", function, args, kwargs, argnums, has_aux)
    basis, pulled = _basis_of_outputs(recording, holomorphic), []
    require_room("the Jacobian", basis.size, recording.variables.values, _PRODUCTS)
    pieces = chunks(basis.size, chunk_size)
    for chunk in pieces:
        with _within_memory("jacrev"), BatchLevel("jacrev", chunk.size) as level:
            found = recording.pull_back(basis.seeds(level, chunk), last=chunk is pieces[-1])
            pulled.append([level.batch_of(value) for value in found])
    batches = [join(parts) for parts in zip(*pulled, strict=True)]
    if isinstance(basis, _ProbedBasis):
        basis.check("jacrev", batches)

    def block(output: int, variable: int) -> Value:
        return basis.block(batches[variable], output)

    return _assemble(recording.call, recording.variables, block, has_aux)


def _run_jacfwd(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
    chunk_size: int | None,
    holomorphic: bool,
) -> Any:
    boundary = Boundary("jacfwd", args, kwargs)
    variables = Variables(boundary, argnums, len(args))
    basis, pushed = _basis_of_inputs(variables.values, holomorphic), []
    pieces = chunks(basis.size, chunk_size)
    repeats = len(pieces) > 1  # only tangents are batched, so one chunk is one ordinary call
    draws: list[Value] = []
    watch: Any = contextlib.nullcontext()
    if repeats:
        watch = no_plain_draws(boundary.reachable(function), "each chunk would get its own draw")
    with watch, _within_memory("jacfwd"):
        for chunk in pieces:
            with (
                contextlib.nullcontext() if chunk is pieces[-1] else without_trace(),
                BatchLevel("jacfwd", chunk.size, repeats, "same", draws) as level,
            ):
                boundary, seeds = Boundary("jacfwd", args, kwargs), basis.seeds(level, chunk)
                path = push_forward(Subject(function, boundary, variables, has_aux), seeds)
                call, found = path.call, path.settled(seeds)
                require_room("the Jacobian", basis.size, found, _PRODUCTS)
                pushed.append([level.batch_of(value) for value in found])
    batches = [join(parts) for parts in zip(*pushed, strict=True)]
    if isinstance(basis, _ProbedBasis):
        require_complex("jacfwd", (), call.values)
        basis.check("jacfwd", batches)

    def block(output: int, variable: int) -> Value:
        columns = rows(batches[output], basis.spans[variable])
        return move_axis(columns, 0, columns.ndim - 1)

    return _assemble(call, variables, block, has_aux)


def _run_hessian(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
    chunk_size: int | None,
    holomorphic: bool,
) -> Any:
    slopes = jacrev(function, argnums, has_aux=has_aux, holomorphic=holomorphic)
    return _run_jacfwd(slopes, args, kwargs, argnums, has_aux, chunk_size, holomorphic)


def jacrev(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The Jacobian by reverse mode, shaped output + input. It suits few outputs.

    ``chunk_size`` bounds memory by computing that many rows at a time. With ``holomorphic``,
    inputs and outputs are complex, and it holds the complex derivatives.
    """
    options = {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    return Transformed(_run_jacrev, f, options | {"holomorphic": holomorphic})


def jacfwd(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The Jacobian by forward mode, shaped output + input. It suits few inputs.

    ``chunk_size`` bounds memory by computing that many columns per call of ``f``. With
    ``holomorphic``, inputs and outputs are complex, and it holds the complex derivatives.
    """
    options = {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    return Transformed(_run_jacfwd, f, options | {"holomorphic": holomorphic})


def hessian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    chunk_size: int | None = None,
) -> Callable[Parameters, Any]:
    """The second derivatives, by forward over reverse mode, shaped output + input + input."""
    options = {"argnums": argnums, "has_aux": has_aux, "chunk_size": chunk_size}
    return Transformed(_run_hessian, f, options | {"holomorphic": holomorphic})
