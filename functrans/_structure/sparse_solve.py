"""Solving a system in a traced sparse matrix, by SuperLU, differentiable at any order."""

import numpy as np
from scipy.sparse.linalg import SuperLU, splu

from functrans._core.spec import NDArray, spec_of
from functrans._structure.kernels import kernel_op
from functrans._structure.matrices import TracedSparse, dense
from functrans._structure.patterns import Pattern


class Factors:
    """It keeps the last factorisation, which further right sides and the adjoint then share."""

    def __init__(self, pattern: Pattern, **options: object) -> None:
        self.pattern, self._options = pattern, options
        self._last: tuple[bytes, SuperLU] | None = None

    def of(self, data: NDArray) -> SuperLU:
        last, key = self._last, data.tobytes()
        if last is None or last[0] != key:
            try:
                self._last = last = (
                    key,
                    splu(self.pattern.holding(data.copy()).tocsc(), **self._options),
                )
            except RuntimeError as error:
                raise np.linalg.LinAlgError("Singular matrix") from error
        return last[1]

    def solve(self, data: NDArray, side: object, transposed: bool = False) -> NDArray:
        dtype = np.result_type(data.dtype, (side := dense(side)).dtype, np.float32)
        if side.ndim not in (1, 2) or self.pattern.shape != (len(side),) * 2:
            raise ValueError(
                f"a matrix of shape {self.pattern.shape} cannot be solved for {side.shape}"
            )
        return _solve(data.astype(dtype), side.astype(dtype), factors=self, transposed=transposed)


class GivenFactors(Factors):
    """Those of a constant matrix, which SciPy has already found."""

    def __init__(self, factors: SuperLU) -> None:
        super().__init__(Pattern(factors.shape, np.zeros(0), np.zeros(0)))
        self._factors = factors

    def of(self, data: NDArray) -> SuperLU:
        return self._factors


def solve_sparse(matrix: TracedSparse, side: object) -> NDArray:
    return Factors(matrix.pattern).solve(matrix.entries, side)


def _push_matrix(
    change: NDArray, out: NDArray, data: NDArray, side: NDArray, factors: Factors, transposed: bool
) -> NDArray:
    matrix = TracedSparse(factors.pattern, change)
    return -factors.solve(data, (matrix.T if transposed else matrix) @ out, transposed)


def _pull_side(
    seed: NDArray, out: NDArray, data: NDArray, side: NDArray, factors: Factors, transposed: bool
) -> NDArray:
    return np.conj(factors.solve(data, np.conj(seed), not transposed))


def _pull_matrix(
    seed: NDArray, out: NDArray, data: NDArray, side: NDArray, factors: Factors, transposed: bool
) -> NDArray:
    rows, columns = (factors.pattern.rows, factors.pattern.columns)[:: -1 if transposed else 1]
    terms = _pull_side(seed, out, data, side, factors, transposed)[rows] * np.conj(out[columns])
    return -np.sum(terms, tuple(range(1, out.ndim)))


_solve = kernel_op(
    "sparse_solve",
    lambda data, side, factors, transposed: factors.of(data).solve(side, "NT"[transposed]),
    lambda data, side, factors, transposed: spec_of(side),
    [
        _push_matrix,
        lambda change, out, data, side, factors, transposed: factors.solve(
            data, change, transposed
        ),
    ],
    [_pull_matrix, _pull_side],
)
