import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse.linalg
from oracles import close, rand

import functrans as ft

A, X, Y = rand(4, 4) + 3 * np.eye(4), rand(4, seed=1), rand(4, seed=2)
SPEC = ft.Spec(4, float)


def sweep(x):
    for _ in range(30):
        for n in range(1, 4):
            x[n] = 0.5 * x[n] + 0.1 * np.sum(x[:n])
    return x


def squaring(x):
    return ft.fori_loop(0, 3, lambda n, pair: (pair[0] * pair[1], x), (x, np.ones(4)))[0]


LINEAR = {
    "product": lambda x: A @ x / 3 - x.mean(),
    "offsets that cancel": lambda x: (x + 1) - 1,
    "moves": lambda x: np.diff(np.pad(x, 1))[[0, 0, 3, 4]] + np.roll(np.cumsum(x), 1),
    "mask": lambda x: np.where(Y[0] < Y, x, 0),
    "fft": lambda x: np.fft.irfft(np.fft.rfft(x) * 1j) + np.fft.fft(x).imag,
    "convolve": lambda x: np.convolve(x, Y[:3], "same"),
    "einsum": lambda x: np.einsum("ij,j,i->i", A, x, Y),
    "solve": lambda x: np.linalg.solve(A, x) + np.linalg.lstsq(A, x)[0],
    "scipy": lambda x: scipy.linalg.solve_triangular(A, x) + scipy.signal.lfilter([1], [2, 1], x),
    "finiteness": lambda x: np.where(np.isfinite(x), x, 1) + np.nansum(x),
    "sparse": lambda x: scipy.sparse.linalg.spsolve(scipy.sparse.csr_array(A), x),
    "bands": lambda x: scipy.linalg.solve_banded((1, 1), A[:3] + 1, x),
    "equations": lambda x: (
        scipy.linalg.solve_sylvester(A, A, np.outer(x, Y))
        + scipy.linalg.solve_discrete_lyapunov(A / 9, np.outer(Y, x))
    )[0],
    "writes": sweep,
    "jit": ft.jit(sweep),
    "checkpoint": ft.checkpoint(lambda x: A @ x),
    "scan": lambda x: ft.scan(lambda c, v: (c / 2 + v, c), 0.0, x)[1],
    "while": lambda x: ft.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, A @ s[1]), (0, x))[1],
    "linearize": lambda x: ft.linearize(lambda y: np.sort(np.tanh(A @ y)) * y.max(), Y)[1](x),
    "pullback": lambda x: ft.vjp(lambda y: np.tanh(A @ y) / y, Y)[1](x)[0],
}
NOT_LINEAR = {
    "square": lambda x: x * x,
    "cube, flat at zero": lambda x: x + x**3,
    "affine": lambda x: A @ x + 1e-30,
    "constant output": lambda x: (x, 1.0),
    "far kink": lambda x: np.minimum(x, 1e9),
    "mask": lambda x: x * (x < 1e9),
    "floor": lambda x: x + np.floor(x),
    "remainder": lambda x: x % 7,
    "integer": lambda x: x.astype(int) * 1.0,
    "sort": np.sort,
    "divisor": lambda x: x / (1 + x),
    "matrix": lambda x: np.linalg.solve(A + x, x),
    "branch": lambda x: x if x[0] < 1e9 else -x,
    "cond": lambda x: ft.cond(x[0] < 1e9, lambda: x, lambda: -x),
    "guard of a graph": ft.make_fx(lambda x: x if x[0] < 1e9 else -x)(X),
    "stop_gradient": lambda x: x + ft.stop_gradient(x),
    "jit": ft.jit(lambda x: x * x),
    "later step": squaring,
    "trip count": lambda x: ft.while_loop(lambda y: y[0] > 1, lambda y: y / 2, x),
}


@pytest.mark.parametrize("f", LINEAR.values(), ids=LINEAR)
def test_it_is_the_transposed_matrix(f):
    transposed_matrix = np.array([f(unit) for unit in np.eye(4)])
    close(ft.linear_transpose(f, SPEC)(Y)[0], transposed_matrix @ Y)


@pytest.mark.parametrize("stage", [lambda f: f, ft.jit])
@pytest.mark.parametrize("f", NOT_LINEAR.values(), ids=NOT_LINEAR)
def test_what_is_not_linear_is_refused(f, stage):
    with pytest.raises(ft.UnsupportedError, match="needs a linear function"):
        stage(lambda x: ft.linear_transpose(f, x) and x)(X)


def test_a_branch_that_jit_has_traced_before_is_refused():
    compiled = ft.jit(lambda x: x * (1, 2)[int(x[0] > 1e9)])
    close(compiled(X), X)
    with pytest.raises(ft.UnsupportedError, match="needs a linear function"):
        ft.linear_transpose(compiled, SPEC)


def test_pytrees_and_complex_values_are_as_in_jax():
    jax = pytest.importorskip("jax")

    def f(tree, z):
        return {"u": (1 + 2j) * A @ z + 1j * tree["x"], "v": (z.conj() * 3j).real.sum() - tree["y"]}

    primals, seeds = ({"x": X, "y": 1.0}, X * 1j), {"v": 2.0, "u": X + 1j * Y}
    with jax.enable_x64():
        want = jax.tree.leaves(jax.linear_transpose(f, *primals)(seeds))
    for got, theirs in zip(
        ft.tree.leaves(ft.linear_transpose(f, *primals)(seeds)), want, strict=True
    ):
        close(got, np.asarray(theirs))


def test_the_primals_are_left_alone():
    x = X.copy()
    ft.linear_transpose(sweep, x)
    assert (x == X).all()


def test_it_composes_and_may_close_over_traced_values():
    def apply(a, y):
        return ft.linear_transpose(lambda x: np.sin(a) @ x, y)(y)[0]

    want = np.sin(A).T @ Y
    close(ft.jit(apply)(A, Y), want)
    close(ft.make_fx(apply)(-A, X)(A, Y), want)
    close(ft.vmap(apply, (0, None))(np.stack([A, -A]), Y), [want, -want])
    close(ft.grad(lambda a: apply(a, Y) @ X)(A), np.cos(A) * np.outer(Y, X))
    transposed = ft.linear_transpose(lambda x: A @ x, SPEC)
    close(ft.jit(ft.vmap(transposed))(np.eye(4))[0], A)
    close(ft.linear_transpose(transposed, SPEC)((X,))[0], A @ X)


def test_a_staged_loop_is_transposed():
    want = np.array([sweep(unit) for unit in np.eye(4)]) @ Y
    close(ft.jit(lambda y: ft.linear_transpose(sweep, y)(y)[0])(Y), want)


def test_a_traced_offset_is_checked_on_every_call():
    compiled = ft.jit(lambda b: ft.linear_transpose(lambda x: 2 * x + b, SPEC)(Y)[0])
    close(compiled(np.zeros(4)), 2 * Y)
    with pytest.raises(ft.UnsupportedError, match="not zero"):
        compiled(X)


def test_a_spec_must_be_valid():
    with pytest.raises(ft.ArgumentError, match="no valid shape"):
        ft.linear_transpose(np.negative, ft.Spec(-1, float))
    with pytest.raises(ft.ArgumentError, match="int64"):
        ft.linear_transpose(np.negative, ft.Spec(2, np.int64))
