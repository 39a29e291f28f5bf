"""``scipy.linalg``'s matrix equations. SciPy solves each, and its derivative is a linear one."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg

from functrans._array.array import detached, result
from functrans._array.operands import as_array, value_of
from functrans._array.registry import refuse_keywords
from functrans._core.spec import NDArray
from functrans._structure.implicit import implicit
from functrans.numpy._composition import composed
from functrans.scipy._matrix_ops import riccati, stein
from functrans.scipy._solvers import solve_sylvester


def _adjoint(x: NDArray) -> NDArray:
    return np.conj(x.T)


def _matrices(name: str, *given: NDArray) -> list[NDArray]:
    found = [np.atleast_2d(as_array(x)) for x in given]
    refuse_keywords(f"scipy.linalg.{name}", a=any(x.ndim > 2 for x in found))
    return [x.astype(np.result_type(*(x.dtype for x in found), 1.0)) for x in found]


def _stein(a: NDArray, q: NDArray) -> NDArray:
    return result(stein(value_of(a), value_of(q)))


@composed(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: NDArray, q: NDArray, method: str | None = None) -> NDArray:
    return _stein(*_matrices("solve_discrete_lyapunov", a, q))


def _regulator(
    solve: Callable[..., NDArray],
    a: NDArray,
    b: NDArray,
    q: NDArray,
    r: NDArray,
    e: None = None,
    s: NDArray | None = None,
    balanced: bool = True,
) -> NDArray:
    """The linearised equation is Lyapunov's, in the matrix of the closed loop."""
    name, is_discrete = solve.__name__, solve is scipy.linalg.solve_discrete_are
    refuse_keywords(f"scipy.linalg.{name}", e=e is not None)
    a, b, q, r, s = given = _matrices(
        name, a, b, q, r, np.zeros(np.shape(np.atleast_2d(as_array(b))), bool) if s is None else s
    )

    def gain(x: NDArray) -> NDArray:
        if is_discrete:
            return np.linalg.solve(r + _adjoint(b) @ x @ b, _adjoint(b) @ x @ a + _adjoint(s))
        return np.linalg.solve(r, _adjoint(b) @ x + _adjoint(s))

    def residual(x: NDArray) -> NDArray:
        if is_discrete:
            return x - _adjoint(a) @ x @ a + (_adjoint(a) @ x @ b + s) @ gain(x) - q
        return _adjoint(a) @ x + x @ a - (x @ b + s) @ gain(x) + q

    def inverse_at(_: object, x: NDArray) -> Callable[[NDArray], NDArray]:
        closed = detached(a - b @ gain(x))
        if is_discrete:
            return functools.partial(_stein, _adjoint(closed))
        return functools.partial(solve_sylvester, _adjoint(closed), closed)

    found = riccati(*(value_of(detached(x)) for x in given), is_discrete=is_discrete)
    return implicit(name, residual, result(found), inverse_at)


for _solve in (scipy.linalg.solve_continuous_are, scipy.linalg.solve_discrete_are):
    composed(_solve)(functools.partial(_regulator, _solve))
