"""``sparse_jacobian`` and ``sparse_hessian``.

Each is an ordinary transform inside ``jit``. So the pattern and the colours are found while
tracing, and are kept with the compiled pass for as long as its guards hold.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from functrans._compile.jit import jit
from functrans._core.callables import Parameters
from functrans._core.errors import ArgumentError
from functrans._core.source import user_line
from functrans._core.spec import DType, NDArray, Value, filled, is_inexact
from functrans._graph.derived import Values, run_backward, run_dual
from functrans._graph.program import Program
from functrans._ops.control import check, opaque
from functrans._ops.memory import add_at, take
from functrans._ops.pointwise import convert, is_complex
from functrans._ops.reductions import largest
from functrans._ops.shapes import flatten
from functrans._ops.ufuncs import absolute
from functrans._structure.colouring import compression_of
from functrans._structure.matrices import Pattern, TracedSparse
from functrans._structure.sparsity import pattern_of
from functrans._structure.staging import Staged, is_reversible
from functrans._transforms.batching import BatchedTensor, BatchLevel, join
from functrans._transforms.derivatives import Argnums, Evaluation
from functrans._transforms.exit import Exit
from functrans._transforms.jacobians import Basis, require_real_inputs, require_room
from functrans._transforms.reverse import grad
from functrans._transforms.transformed import Transformed


def _end_to_end(values: Values, dtype: DType) -> Value:
    return join([flatten(convert(x, dtype)) for x in values]) if values else filled((0,), dtype)


def _shared_out(vectors: NDArray, likes: Values) -> list[Value]:
    """Vectors, along the last axis, as seeds for several arrays."""
    return [
        vectors[..., span.start : span.stop].reshape(vectors.shape[:-1] + x.shape).astype(x.dtype)
        if is_inexact(x)
        else None
        for x, span in zip(likes, Basis(likes).spans, strict=True)
    ]


def _push(program: Program, values: Values, seeds: Values) -> Values:
    found = iter(run_dual(program, values, seeds)[1])
    return [next(found) if is_inexact(x) else filled(x.shape, x.dtype) for x in program.outputs]


def _pull(program: Program, values: Values, seeds: Values) -> Values:
    return run_backward(program, values, [True] * len(values), seeds)


def _products(
    multiply: Callable[[Values], Values], colours: NDArray, likes: Values, dtype: DType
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


def _entries(
    program: Program, values: Values, pattern: Any, dtype: DType
) -> Callable[[NDArray], Value]:
    """A function from the numbers of some entries to their values."""
    plan = compression_of(
        pattern, is_reversible(program) and not any(map(is_complex, program.outputs))
    )
    pushed = _products(functools.partial(_push, program, values), plan.columns, values, dtype)
    pulled = _products(functools.partial(_pull, program, values), plan.rows, program.outputs, dtype)
    compressed = _end_to_end([*pushed, *pulled], dtype)
    return lambda numbers: take(compressed, plan.places[numbers], key=(), axes=(0,))


def _check_coverage(program: Program, values: Values, pattern: Pattern, data: Value) -> None:
    """One more product, along an irregular vector, shows up any entry that a pattern lacks."""
    if not pattern.shape[0]:
        return
    probe = np.random.default_rng(0).uniform(1, 2, pattern.shape[1])
    exact = opaque(_end_to_end(_push(program, values, _shared_out(probe, values)), data.dtype))
    terms = opaque(data) * probe[pattern.indices].astype(data.dtype)
    found, size = (
        add_at(np.zeros(exact.shape, x.dtype), x, pattern.rows, key=(), axes=(0,))
        for x in (terms, absolute(terms))
    )
    coarsest = max(float(np.finfo(x.dtype).eps) for x in (*values, data))
    tolerance = size * math.sqrt(coarsest) + largest(size + absolute(exact), axes=(0,)) * (
        1000 * coarsest
    )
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
    is_flat = call.structure.type in (list, tuple) and all(
        x.is_leaf() for x in call.structure.children()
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
    call = staged.completed(staged.program.run(*values))
    program = Program(staged.program.inputs, staged.program.nodes, staged.outputs)
    rows, columns = Basis(program.outputs), Basis(values)
    pattern = _given(sparsity, (rows.size, columns.size)) if sparsity else pattern_of(program)
    dtype = np.result_type(*[x.dtype for x in program.outputs if is_inexact(x)] or [float])
    entries = _entries(program, values, pattern, dtype)
    if sparsity:
        _check_coverage(program, values, sparsity, entries(np.arange(pattern.nnz)))
    numbered = Pattern(pattern).holding(np.arange(pattern.nnz))

    def block(down: range, across: range) -> TracedSparse:
        part = numbered[down.start : down.stop, across.start : across.stop]
        return TracedSparse(Pattern(part), leave(entries(part.data)))

    def blocks(down: range) -> Any:
        return staged.variables.unflatten([block(down, across) for across in columns.spans])

    if name == "sparse_jacobian" and _is_vector_of_scalars(call):
        jacobian = blocks(range(rows.size))
    else:
        jacobian = call.structure.unflatten(map(blocks, rows.spans))
    aux = call.finish(leave)
    return (jacobian, aux) if has_aux else jacobian


def _run_sparse_jacobian(function: Any, args: Any, kwargs: Any, **options: Any) -> Any:
    return _differentiate("sparse_jacobian", function, args, kwargs, **options)


def _run_sparse_hessian(function: Any, args: Any, kwargs: Any, **options: Any) -> Any:
    slopes = grad(function, options["argnums"], options["has_aux"])
    return _differentiate("sparse_hessian", slopes, args, kwargs, **options)


def _compiled(
    run: Any, f: Any, argnums: Argnums, has_aux: bool, sparsity: Any
) -> Callable[..., Any]:
    if sparsity is not None:
        if np.ndim(sparsity) != 2:
            raise ArgumentError("sparsity is not a matrix.", "Give a 2-d array, sparse or dense.")
        matrix = scipy.sparse.csr_array(sparsity, copy=True)  # a stored zero is an entry too
        matrix.sum_duplicates()
        sparsity = Pattern(matrix)
    return jit(Transformed(run, f, {"argnums": argnums, "has_aux": has_aux, "sparsity": sparsity}))


def sparse_jacobian(
    f: Callable[Parameters, Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    sparsity: Any = None,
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
    sparsity: Any = None,
) -> Callable[Parameters, Any]:
    """The Hessian of a real scalar function, as ``sparse_jacobian`` of its gradient."""
    return _compiled(_run_sparse_hessian, f, argnums, has_aux, sparsity)
