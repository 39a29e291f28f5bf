"""``sparse_jacobian`` and ``sparse_hessian``.

Each is an ordinary transform inside ``jit``. So the pattern and the colours are found while
tracing, and are kept with the compiled pass for as long as its guards hold.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from functrans._compile.jit import jit
from functrans._core.callables import Parameters
from functrans._core.errors import ArgumentError, SpecialPointError
from functrans._core.source import user_line
from functrans._core.spec import (
    DType,
    NDArray,
    Seeds,
    Shaped,
    Value,
    Values,
    filled,
    is_inexact,
)
from functrans._ir.program import Program
from functrans._ops.control import check, opaque
from functrans._ops.memory import add_at, take
from functrans._ops.pointwise import convert, is_complex, where
from functrans._ops.reductions import largest
from functrans._ops.shapes import flatten, reshape
from functrans._ops.ufuncs import absolute, sqrt
from functrans._structure.colouring import Compression, compression_of
from functrans._structure.matrices import TracedSparse
from functrans._structure.patterns import Pattern
from functrans._structure.sparsity import pattern_of
from functrans._structure.staging import Staged
from functrans._transforms.batching import BatchedTensor, BatchLevel, join
from functrans._transforms.batching import rows as rows_of
from functrans._transforms.derivatives import Argnums, Evaluation, Run, Slopes
from functrans._transforms.exit import Exit
from functrans._transforms.forward import tangents_of
from functrans._transforms.jacobians import Basis, require_real_inputs, require_room
from functrans._transforms.reverse import grad
from functrans._transforms.tape import GradLevel, GradTensor, pull_back
from functrans._transforms.transformed import Transformed

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def _end_to_end(values: Values, dtype: DType) -> Value:
    return join([flatten(convert(x, dtype)) for x in values]) if values else filled((0,), dtype)


def _shared_out(vectors: NDArray, likes: Sequence[Shaped]) -> Seeds:
    """Vectors, along the last axis, as seeds for several arrays."""
    return [
        vectors[..., span.start : span.stop].reshape(vectors.shape[:-1] + x.shape).astype(x.dtype)
        if is_inexact(x)
        else None
        for x, span in zip(likes, Basis(likes).spans, strict=True)
    ]


def _pull(run: Run, values: Values, seeds: Seeds) -> Values:
    return pull_back(run, values, [True] * len(values), seeds)


def _products(
    multiply: Callable[[Seeds], Values], colours: NDArray, likes: Sequence[Shaped], dtype: DType
) -> Values:
    """The product with the sum of each colour's unit vectors, laid end to end, if there are any."""
    count = int(colours.max(initial=-1)) + 1
    require_room("a sparse Jacobian's seeds", count, likes, "Use jvp or vjp instead.")
    if not count:
        return []
    with BatchLevel("sparse_jacobian", count) as level:
        seeds = _shared_out(colours == np.arange(count)[:, None], likes)
        found = multiply([None if x is None else BatchedTensor(level, x) for x in seeds])
        return [level.batch_of(_end_to_end(found, dtype))]


def _compressed(
    plan: Compression, outputs: Sequence[Shaped], dtype: DType, run: Run, values: Values
) -> Values:
    """One vector, in which every entry of the pattern has a place."""
    pushed = _products(functools.partial(tangents_of, run, values), plan.columns, values, dtype)
    pulled = _products(functools.partial(_pull, run, values), plan.rows, outputs, dtype)
    return [_end_to_end([*pushed, *pulled], dtype)]


def _check_special_path(staged: Staged, outputs: Values, pattern: Pattern, data: Value) -> None:
    """The pattern is that of the path, and the function's own slopes may lie outside it."""
    probe = np.random.default_rng(0).uniform(1, 2, pattern.shape[1])

    def along_probe(run: Run, point: Values) -> Values:
        return [_end_to_end(tangents_of(run, point, _shared_out(probe, point)), data.dtype)]

    terms = opaque(data) * probe[pattern.indices].astype(data.dtype)
    found, size = (
        add_at(np.zeros(pattern.shape[:1], x.dtype), x, pattern.rows, key=(), axes=(0,))
        for x in (terms, absolute(terms))
    )
    [true] = staged.watch.settled(outputs, Slopes([found], along_probe))
    error = functools.partial(
        SpecialPointError,
        "the derivative is taken at a special point, where the path hides entries of the matrix.",
        "Take it a little way off, or give the whole pattern as `sparsity`.",
        user_line(),
    )
    check(
        ~(absolute(opaque(true) - found) > size * float(np.finfo(data.dtype).eps) ** 0.25),
        error=error,
    )


def _check_coverage(program: Program, values: Values, pattern: Pattern, data: Value) -> None:
    """A product along an irregular vector shows up any entry that a pattern lacks.

    A row whose terms cancel holds only rounding error, which must not pass for a missing entry.
    The same product, stretched, tells the two apart: true values stretch with it, and noise does
    not, since no ratio of a few units in the last place is near the golden one.
    """
    if not pattern.shape[0]:
        return
    probe = np.random.default_rng(0).uniform(1, 2, pattern.shape[1])
    exact, stretched = (
        opaque(
            _end_to_end(tangents_of(program.run, values, _shared_out(seeds, values)), data.dtype)
        )
        for seeds in (probe, _GOLDEN_RATIO * probe)
    )
    terms = opaque(data) * probe[pattern.indices].astype(data.dtype)
    found, size = (
        add_at(np.zeros(exact.shape, x.dtype), x, pattern.rows, key=(), axes=(0,))
        for x in (terms, absolute(terms))
    )
    coarsest = max(float(np.finfo(x.dtype).eps) for x in (*values, data))
    magnitude = absolute(exact)
    wobble = absolute(stretched / _GOLDEN_RATIO - exact) + coarsest * magnitude
    own_noise = 32 * sqrt(wobble) * sqrt(magnitude)
    worst_noise = largest(size + magnitude, axes=(0,)) * (1000 * coarsest)
    is_known = (magnitude > 0) & (own_noise < worst_noise)
    tolerance = size * math.sqrt(coarsest) + where(is_known, own_noise, worst_noise)
    error = functools.partial(
        ArgumentError,
        "the Jacobian has entries outside the given `sparsity`, which would spoil the others.",
        "Add them to the pattern, or leave it out to have it found.",
        user_line(),
    )
    check(~(absolute(found - exact) > tolerance), error=error)


def _given(sparsity: Pattern, shape: tuple[int, int]) -> Any:
    if sparsity.shape != shape:
        raise ArgumentError(
            f"sparsity has the shape {sparsity.shape}, but the matrix has the shape {shape}.",
            "Give it a row for each output element, and a column for each input element.",
        )
    return sparsity.holding(np.ones(len(sparsity.indices), bool))


def _is_vector_of_scalars(call: Evaluation) -> bool:
    """Whether the result is like ``[dx, dy]``, which SciPy's solvers take for one vector."""
    is_flat = call.structure.whole.type in (list, tuple) and all(
        x.is_leaf() for x in call.structure.whole.children()
    )
    return is_flat and not any(x.shape for x in call.values)


def _differentiate(
    name: str,
    function: Any,
    args: Any,
    kwargs: Any,
    argnums: Argnums,
    has_aux: bool,
    sparsity: Pattern | None,
) -> Any:
    staged = Staged(name, function, args, kwargs, argnums, has_aux)
    values, leave = staged.variables.values, Exit(staged.boundary.leaves)
    require_real_inputs(name, values)
    with GradLevel(name) as level:  # which only tells the watch what varies
        staged.watch.attach(level)
        results = staged.program.run(*(GradTensor(level, x) for x in values))
    call = staged.completed(list(map(level.unwrap, results)))
    program = Program(staged.program.inputs, staged.program.nodes, staged.outputs)
    rows, columns = Basis(program.outputs), Basis(values)
    pattern = _given(sparsity, (rows.size, columns.size)) if sparsity else pattern_of(program)
    dtype = np.result_type(*[x.dtype for x in program.outputs if is_inexact(x)] or [float])
    plan = compression_of(pattern, not any(map(is_complex, program.outputs)))
    derivative = functools.partial(_compressed, plan, program.outputs, dtype)
    [along_path] = derivative(program.run, values)

    def variables_of(masks: Values) -> Values:
        marks = convert(take(masks[0], plan.places, key=(), axes=(0,)), np.dtype(float))
        flat = (
            add_at(np.zeros(columns.size), marks, Pattern.of(pattern).indices, key=(), axes=(0,))
            > 0
        )
        return [
            reshape(rows_of(flat, span), x.shape)
            for x, span in zip(values, columns.spans, strict=True)
        ]

    slopes = Slopes([along_path], derivative, variables_of, None, name == "sparse_hessian")
    [compressed] = staged.watch.settled(call.values, slopes)

    def entries(numbers: NDArray, source: Value = compressed) -> Value:
        return take(source, plan.places[numbers], key=(), axes=(0,))

    if sparsity:
        _check_coverage(program, values, sparsity, entries(np.arange(pattern.nnz), along_path))
    if compressed is not along_path:
        _check_special_path(
            staged, call.values, Pattern.of(pattern), entries(np.arange(pattern.nnz))
        )
    numbered = Pattern.of(pattern).holding(np.arange(pattern.nnz))

    def block(down: range, across: range) -> TracedSparse:
        part = numbered[down.start : down.stop, across.start : across.stop]
        return TracedSparse(Pattern.of(part), leave(entries(part.data)))

    def blocks(down: range) -> Any:
        return staged.variables.unflatten([block(down, across) for across in columns.spans])

    if name == "sparse_jacobian" and _is_vector_of_scalars(call):
        jacobian = blocks(range(rows.size))
    else:
        jacobian = call.structure.unflatten(map(blocks, rows.spans))
    aux = call.finish(leave)
    return (jacobian, aux) if has_aux else jacobian


def _run_sparse_jacobian(function: object, args: object, kwargs: object, **options: Any) -> Any:
    return _differentiate("sparse_jacobian", function, args, kwargs, **options)


def _run_sparse_hessian(function: Any, args: object, kwargs: object, **options: Any) -> Any:
    slopes = grad(function, options["argnums"], options["has_aux"])
    return _differentiate("sparse_hessian", slopes, args, kwargs, **options)


def _compiled(
    run: Any, f: object, argnums: Argnums, has_aux: bool, sparsity: Any
) -> Callable[..., Any]:
    if sparsity is not None:
        if np.ndim(sparsity) != 2:
            raise ArgumentError("sparsity is not a matrix.", "Give a 2-d array, sparse or dense.")
        matrix = scipy.sparse.csr_array(sparsity, copy=True)  # a stored zero is an entry too
        matrix.sum_duplicates()
        sparsity = Pattern.of(matrix)
    return jit(Transformed(run, f, {"argnums": argnums, "has_aux": has_aux, "sparsity": sparsity}))


def sparse_jacobian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    sparsity: object = None,
) -> Callable[Parameters, Any]:
    """The Jacobian as a ``scipy.sparse.csr_array`` of shape (output size, input size), compiled.

    The pattern is found from the ops of ``f``, unless ``sparsity`` gives it as a matrix.
    """
    return _compiled(_run_sparse_jacobian, f, argnums, has_aux, sparsity)


def sparse_hessian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    sparsity: object = None,
) -> Callable[Parameters, Any]:
    """The Hessian of a real scalar function, as ``sparse_jacobian`` of its gradient."""
    return _compiled(_run_sparse_hessian, f, argnums, has_aux, sparsity)
