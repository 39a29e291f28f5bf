"""Linear systems and eigenproblems in sparse matrices and linear operators."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from functrans._array.array import detached, result
from functrans._array.operands import value_of
from functrans._compile.executable import Executable
from functrans._control.bodies import Bodies
from functrans._core.dispatch import Op, derivative_order
from functrans._core.errors import OutputError
from functrans._core.spec import NDArray, Spec, Value, Values, spec_of
from functrans._regions.branches import program_of
from functrans._routing.router import call_now
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn, involves_traced
from functrans._structure.implicit import Map, implicit
from functrans._structure.kernels import one_by_one
from functrans._structure.matrices import Operand, TracedSparse, as_traced, dense
from functrans._structure.sparse_solve import Factors, GivenFactors
from functrans._toolboxes.covering import array, bound, covers, muted, unsupported
from functrans._toolboxes.driving import COUNTS, Callback, Closed, by_scipy, is_captured
from functrans._toolboxes.sparse.building import from_blocks
from functrans._transforms.tape import pull_back

Method = Callable[..., tuple[NDArray, int]]
Solver = functools.partial[tuple[NDArray, int]]  # a method, with its options


@covers(linalg.spsolve)
def spsolve(
    A: Operand, b: NDArray, permc_spec: str | None = None, use_umfpack: bool = True
) -> NDArray:
    matrix, is_sparse = as_traced(A), sp.issparse(b)
    unsupported("sparse.linalg.spsolve", b=is_sparse and b.shape[1:] != (1,))
    side = as_traced(b).toarray() if is_sparse else dense(b)
    return Factors(matrix.pattern, permc_spec=permc_spec).solve(
        matrix.entries, side[:, 0] if side.shape[1:] == (1,) else side
    )


@covers(linalg.spsolve_triangular)
def spsolve_triangular(
    A: Operand,
    b: NDArray,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> NDArray:
    matrix = call_now(sp.tril if lower else sp.triu, as_traced(A), format="csc")
    if unit_diagonal:
        matrix.setdiag(1)
    matrix = as_traced(matrix)
    return Factors(matrix.pattern, permc_spec="NATURAL").solve(matrix.entries, b)


class LU(StandIn):
    _stands_for = linalg.SuperLU

    def __init__(self, factors: Factors, data: NDArray) -> None:
        self.shape, self._factors, self._data = factors.pattern.shape, factors, data

    def solve(self, rhs: NDArray, trans: str = "N") -> NDArray:
        if trans == "H":
            return np.conj(self.solve(np.conj(dense(rhs)), "T"))
        return self._factors.solve(self._data, rhs, trans == "T")


@covers(linalg.splu)
def splu(A: Operand, permc_spec: str | None = None, **options: object) -> LU:
    matrix = as_traced(A)
    return LU(Factors(matrix.pattern, permc_spec=permc_spec, **options), matrix.entries.copy())


covers(linalg.factorized)(lambda A: splu(A).solve)
ADOPTED[linalg.SuperLU] = lambda x, _: LU(GivenFactors(x), np.zeros(0, x.U.dtype))


@covers(linalg.norm)
def norm(x: Operand, ord: str | None = None, axis: None = None) -> NDArray:
    unsupported("sparse.linalg.norm", ord=ord not in (None, "fro"), axis=axis is not None)
    return np.linalg.norm(as_traced(x).tocsr().entries)


# Iterative solvers


def _product(A: object) -> Map:
    """The product of anything that SciPy takes for a linear operator, with a vector."""
    if isinstance(A, linalg.LinearOperator):
        given = vars(A).get("_CustomLinearOperator__matvec_impl")
        unsupported("sparse.linalg.LinearOperator", A=given is None)
        return lambda x: array(bound(given)(x)).reshape(-1)
    matrix = as_traced(A) if sp.issparse(A) else dense(A)
    return lambda x: matrix @ x


def _operator(product: Map, like: NDArray) -> linalg.LinearOperator:
    return linalg.LinearOperator(like.shape * 2, product, dtype=like.dtype)


class _Inverse:
    """Solves in a program that is linear in its first input, or in its adjoint."""

    def __init__(self, solve: Solver, product: Executable, backend: str) -> None:
        self._solve, self._product, self._backend = solve, product, backend

    def __call__(self, side: NDArray, *constants: NDArray) -> NDArray:
        operator = _operator(lambda x: self._product.run(x.reshape(-1), *constants)[0], side)
        # Solvers test for a breakdown in absolute terms, and a seed may be of any size.
        size = np.max(np.abs(side), initial=0) or 1
        x, info = self._solve(operator, side / size)
        if info < 0:  # a breakdown, which sparse seeds invite, and from which GMRES is free
            x, info = linalg.gmres(operator, side / size, rtol=self._solve.keywords["rtol"])
        if info:
            raise OutputError(
                "an iterative solver has not converged on the system for a derivative.",
                "Raise `maxiter`, or use spsolve.",
            )
        return np.array(x * size, side.dtype)

    @functools.cached_property
    def adjoint(self) -> "_Inverse":
        program = self._product.program

        def pulled(x: Value, *constants: Value) -> Values:
            return pull_back(lambda x: program.run(x, *constants), [x], [True], [x])

        product = Executable(program_of(pulled, *program.inputs), self._backend)
        return _Inverse(self._solve, product, self._backend)


# Its constants have no derivatives: those come from the residual, as for any implicit function.
iterative_solve: Op = Op(
    "iterative_solve",
    lambda *operands, inverse: inverse(*operands),
    lambda side, *constants, inverse: spec_of(side),
    batch=lambda *given, **params: one_by_one(iterative_solve, *given, **params),
    jvp=lambda tangents, out, side, *constants, inverse: iterative_solve(
        tangents[0], *constants, inverse=inverse
    ),
    vjp=lambda seed, wanted, out, side, *constants, inverse: [
        iterative_solve(seed, *constants, inverse=inverse.adjoint)
    ],
    saves=lambda wanted: range(1, len(wanted)),
    raises=lambda *operands, inverse: True,
)


def _inverse_of(name: str, product: Map, solve: Solver, x: NDArray) -> Map:
    bodies, backend = Bodies(name, product), "auto" if is_captured() else "numpy"
    closed = Closed.of(Callback(lambda x: muted(product)(x).astype(x.dtype), x), bodies)
    inverse = _Inverse(solve, Executable(closed.program, backend), backend)
    return lambda side: result(iterative_solve(value_of(side), *closed.constants, inverse=inverse))


def _iterate(
    method: Method,
    A: object,
    b: NDArray,
    x0: NDArray | None = None,
    *,
    M: object = None,
    callback: None = None,
    **options: object,
) -> tuple[NDArray, int]:
    """A traced preconditioner is left out, which changes only the number of iterations."""
    unsupported(f"sparse.linalg.{method.__name__}", callback=callback, shift=options.get("shift"))
    product, side = _product(A), np.ravel(array(b))
    side = side.astype(np.result_type(side.dtype, A.dtype, np.float32))  # type: ignore[attr-defined]
    method_with = functools.partial(method, M=None if involves_traced([M]) else M)

    def solve(product: Map, **given: NDArray) -> dict[str, object]:
        x, info = method_with(_operator(product, given["b"]), **given)
        return {"x": x, "status": info, "success": not info}

    fields = {"x": spec_of(side), "status": COUNTS["status"]}
    found = by_scipy(
        method.__name__, solve, fields, product=Callback(product, side), b=side, x0=x0, **options
    )
    # A tangent has no units in common with the right side, so only a relative tolerance will do.
    again = functools.partial(
        method_with,
        **{k: x for k, x in options.items() if k != "atol"} | {"rtol": options.get("rtol") or 1e-5},
    )
    x = implicit(
        method.__name__,
        lambda x: product(x) - side,
        array(found.x),
        lambda _, x: _inverse_of(method.__name__, product, again, x),
        is_solved=found.success,
    )
    return x, found.status


for _method in (linalg.cg, linalg.gmres, linalg.bicgstab, linalg.minres, linalg.lgmres):
    covers(_method)(functools.partial(_iterate, _method))


# Eigenproblems


def _eigenvector(a: TracedSparse, m: TracedSparse, value: float, vector: NDArray) -> NDArray:
    """With its derivatives, from the equation of the pair and that of the vector's length."""

    def residual(both: NDArray) -> NDArray:
        v, weighted = both[:-1], m @ both[:-1]
        return np.append(a @ v - both[-1] * weighted, (1 - v @ weighted) / 2)

    edge = detached(-(m @ vector))
    bordered = from_blocks(False, [[a - value * m, edge[:, None]], [edge[None], None]], "csc")
    inverse = functools.partial(Factors(bordered.pattern).solve, detached(bordered.entries))
    return implicit("eigsh", residual, np.append(vector, value), lambda *_: inverse)[:-1]


@covers(linalg.eigsh)
def eigsh(
    A: Operand,
    k: int = 6,
    M: Operand | None = None,
    sigma: float | None = None,
    which: str = "LM",
    *,
    return_eigenvectors: bool = True,
    **options: object,
) -> NDArray | tuple[NDArray, NDArray]:
    is_operator = any(isinstance(x, linalg.LinearOperator) for x in (A, M, *options.values()))
    unsupported("sparse.linalg.eigsh", A=is_operator or A.dtype.kind == "c")  # type: ignore[union-attr]
    a = as_traced(A)
    m, size = as_traced(sp.eye_array(a.shape[0]) if M is None else M), a.shape[0]

    def solve(own: NDArray, mass: NDArray, **given: object) -> dict[str, object]:
        matrices = {
            "A": patterns[0].holding(own),
            "M": None if M is None else patterns[1].holding(mass),
        }
        values, vectors = linalg.eigsh(**matrices, **given)
        order = np.arange(k)
        if not return_eigenvectors:  # which SciPy gives in an order of its own
            alone = linalg.eigsh(**matrices, **given, return_eigenvectors=False)
            order[np.argsort(alone)] = np.argsort(values)
        return {"values": values[order], "vectors": vectors[:, order]}

    patterns, fields = (
        (a.pattern, m.pattern),
        {"values": Spec((k,), float), "vectors": Spec((size, k), float)},
    )
    found = by_scipy(
        "eigsh",
        solve,
        fields,
        own=a.entries,
        mass=m.entries,
        k=k,
        sigma=sigma,
        which=which,
        **options,
    )
    values, vectors, order = array(found["values"]), array(found["vectors"]), derivative_order()
    moving = vectors
    if order > 1 or (order and return_eigenvectors):
        moving = np.stack([_eigenvector(a, m, values[n], vectors[:, n]) for n in range(k)], 1)
    if order:  # Rayleigh's quotient is stationary, so its first derivative needs no vector's
        v = moving if order > 1 else vectors
        quotients = np.sum(v * (a @ v), 0) / np.sum(v * (m @ v), 0)
        values = values + (quotients - detached(quotients))
    return (values, moving) if return_eigenvectors else values
