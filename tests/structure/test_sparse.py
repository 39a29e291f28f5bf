"""Sparse Jacobians and Hessians: tight patterns, few colours, and a cache that is never stale."""

import pickle

import numpy as onp
import pytest
import scipy.integrate
import scipy.sparse
from oracles import central, close, rand

import functrans as ft
import functrans.numpy as np
from functrans._structure.colouring import compression_of


def residual(u):
    r = np.zeros_like(u)
    r[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2] + np.exp(u[1:-1])
    r[0], r[-1] = u[0], u[-1] ** 2
    return r


def by_a_loop(u):
    out = u * 1.0
    for i in range(1, len(u) - 1):
        out[i] = np.sin(u[i - 1]) * u[i + 1]
    return out


def squared(x):
    return x**2


cube = ft.custom_vjp(lambda x: x**3)
cube.defvjp(lambda x: (x**3, x), lambda x, g: (3 * x**2 * g,))
BAND, EDGES = onp.eye(12) + 2 * onp.eye(12, k=3), onp.array([[0, 1], [1, 5], [5, 11], [5, 1]])

TIGHT = {
    "a stencil": residual,
    "a loop": by_a_loop,
    "a banded constant": lambda x: BAND @ x**2 + np.sin(x) @ BAND,
    "a sparse constant": lambda x: scipy.sparse.csr_array(BAND) @ x**2,
    "a constant mask": lambda x: np.where(BAND[0] > 0, x[::-1], x) + BAND[1] * np.roll(x, 1),
    "gathers": lambda x: np.bincount(EDGES[:, 0], x[EDGES].prod(1), 12),
    "rows": lambda x: x.reshape(4, 3) / np.linalg.norm(x.reshape(4, 3), axis=1, keepdims=True),
    "running sums": lambda x: np.cumsum(x.reshape(3, 4) ** 2, 1),
    "a convolution": lambda x: np.convolve(x**2, [1.0, 2.0, 4.0], "same"),
    "stacked solves": lambda x: np.linalg.inv(x.reshape(3, 2, 2) + 2 * np.eye(2)),
    "flat parts": lambda x: x * (np.floor(x[::-1]) + 1) * ft.stop_gradient(np.roll(x, 2)),
    "a custom rule": cube,
    "a compiled part": ft.checkpoint(ft.jit(residual)),
    "a scan": lambda x: ft.scan(lambda last, now: (now, last * now), 1.0, x)[1],
    "a while loop": lambda x: ft.while_loop(lambda y: y.max() < 50, lambda y: y * y + 1, x),
    "an arrowhead": lambda x: np.append(x[0] * x, x @ x),
    "nothing": lambda x: np.ones(3),
}


@pytest.mark.parametrize("name", TIGHT)
def test_the_pattern_holds_the_nonzero_entries_and_no_others(name):
    f, x = TIGHT[name], rand(12)
    found, dense = ft.sparse_jacobian(f)(x), ft.jacfwd(f)(x).reshape(-1, 12)
    assert type(found) is scipy.sparse.csr_array
    close(found.toarray(), dense)
    assert found.nnz == onp.count_nonzero(dense)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.maximum(x[1:], x[:-1]) * x[1:],
        lambda x: np.sort(x)[::2],
        lambda x: x[np.argmax(x)] * x,
        lambda x: x[::-1] ** 2 if x[0] > 0.5 else x**3,
        lambda x: ft.cond(x[0] > 0.5, np.flip, np.sin, x),
        lambda x: x[x > -1] ** 2,
        lambda x: np.fft.irfft(np.fft.rfft(x) ** 2),
        ft.custom_op(lambda x: x[::-1] * 2, jvp=lambda _, x, t: t[0][::-1] * 2),
    ],
)
def test_a_pattern_found_at_zero_holds_everywhere(f):
    compiled = ft.sparse_jacobian(f)
    for x in onp.zeros(8), rand(8), -rand(8, seed=1) / 2:
        close(compiled(x).toarray(), ft.jacfwd(f)(x))


def test_it_traces_once_and_again_when_an_index_or_a_captured_value_changes():
    weights = onp.array([1.0, 0.0, 0.0, 0.0])

    def f(x, edges):
        return x[edges[:, 0]] * x[edges[:, 1]] + weights * x[2]

    compiled = ft.sparse_jacobian(f)
    for seed in range(3):
        assert compiled(rand(12, seed=seed), EDGES).nnz == 9
    assert compiled.trace_count == 1
    weights[3] = 2
    for edges in EDGES, 11 - EDGES:
        close(compiled(x := rand(12), edges).toarray(), ft.jacfwd(f)(x, edges))


def test_changing_a_result_spoils_no_later_one():
    compiled = ft.sparse_jacobian(residual)
    first = compiled(rand(9))
    first.data[::2] = 0
    first.eliminate_zeros()
    close(compiled(rand(9)).toarray(), ft.jacfwd(residual)(rand(9)))


def colours(pattern):
    plan = compression_of(scipy.sparse.csr_array(pattern, dtype=bool), may_pull=True)
    return plan.columns.max() + 1, plan.rows.max() + 1


def test_the_number_of_passes_does_not_grow_with_the_size():
    band = onp.tri(500, k=1) - onp.tri(500, k=-2)
    assert colours(band) == (3, 0)
    assert colours(onp.kron(onp.eye(5), onp.ones(100))) == (0, 1)
    band[0] = band[:, 0] = 1
    assert colours(band) == (4, 1)


def test_a_large_tridiagonal_system():
    with ft.debug_mode(False):
        found = ft.sparse_jacobian(residual)(u := rand(50_000))
    assert found.nnz == 3 * len(u) - 4
    close(found.diagonal(), [1, *(onp.exp(u[1:-1]) - 2), 2 * u[-1]])
    close(found.diagonal(1)[1:], onp.ones(len(u) - 2))


def test_a_hessian_with_a_dense_row_and_column():
    def f(x):
        return np.sum(100 * (x[2:] - x[1:-1] ** 2) ** 2 * x[0]) + x.sum()

    found, dense = ft.sparse_hessian(f)(x := rand(40)), ft.hessian(f)(x)
    close(found.toarray(), dense)
    assert found.nnz == onp.count_nonzero(dense)


def test_pytrees_give_a_block_for_each_pair_of_leaves_and_writes_land():
    def f(p, t):
        p["u"] *= t
        return (p["u"] ** 2, p["k"] * t), p["u"].sum()

    p = {"u": (u := rand(2, 2)).copy(), "k": 3.0}
    ((by_p, by_t), (k_by_p, _)), aux = ft.sparse_jacobian(f, (0, 1), has_aux=True)(p, 2.0)
    close(by_p["u"].toarray(), onp.diag(8 * u.ravel()))
    close(by_t.toarray(), 4 * u.reshape(4, 1) ** 2)
    assert (by_p["k"].nnz, k_by_p["k"].toarray()) == (0, [[2]])
    close([aux, *p["u"].flat], [2 * u.sum(), *(2 * u).flat])


@pytest.mark.parametrize("form", [onp.asarray, scipy.sparse.coo_array, scipy.sparse.csc_matrix])
def test_a_given_pattern_is_used_and_is_checked(form):
    def f(x):  # the transforms cancel, which no structure shows
        return np.fft.irfft(np.fft.rfft(residual(x)))

    band, x = onp.tri(10, k=1) - onp.tri(10, k=-2), rand(10)
    found = ft.sparse_jacobian(f, sparsity=form(band))(x)
    close(found.toarray(), ft.jacfwd(f)(x))
    assert found.nnz == 28
    with pytest.raises(ft.ArgumentError, match="outside the given"):
        ft.sparse_jacobian(f, sparsity=form(onp.tril(band)))(x)
    with pytest.raises(ft.ArgumentError, match=r"\(10, 10\).*\(12, 12\)"):
        ft.sparse_jacobian(f, sparsity=form(band))(rand(12))


def test_under_jit_and_vmap_it_still_ends_as_a_scipy_array():
    xs, compiled = rand(4, 4), ft.sparse_jacobian(squared)  # as many examples as entries
    dense = ft.vmap(ft.jacfwd(squared))(xs)
    found = ft.jit(compiled)(xs[0])
    assert type(found) is scipy.sparse.csr_array
    close(found.toarray(), dense[0])
    close(ft.vmap(compiled)(xs).toarray(), dense)
    close(ft.jit(ft.vmap(compiled, out_dims=-1))(xs).toarray(), onp.moveaxis(dense, 0, -1))
    close(pickle.loads(pickle.dumps(compiled))(xs[1]).toarray(), dense[1])


@pytest.mark.parametrize("outer", [ft.grad, lambda f: ft.jit(ft.grad(f))])
def test_its_entries_can_be_computed_with_and_differentiated(outer):
    def summary(j, x):
        rest = x @ j.T @ (j @ np.stack([x, x], 1))[:, 0] + j.diagonal() @ (2 * -j).sum(0)
        return rest + j.sum() * j.sum(1)[2] + np.sum(j.toarray() ** 2) + j.data[3]

    jacobian, x = ft.sparse_jacobian(by_a_loop), rand(6)
    want = central(lambda x: summary(jacobian(x), x), x)
    close(outer(lambda x: summary(jacobian(x), x))(x), want, 1e-6)
    with pytest.raises(ft.UnsupportedError, match="toarray"):
        outer(lambda x: np.linalg.det(jacobian(x)))(x)


def test_a_list_of_scalars_is_one_vector():
    found = ft.sparse_jacobian(lambda t, y: [y[1] - 50 * y[0], t * y[1]], 1)(2.0, rand(2))
    assert found.toarray().tolist() == [[-50, 1], [0, 2]]


def test_a_stiff_reaction_diffusion_system_through_solve_ivp():
    n = 100

    def brusselator(t, y):
        fields = np.ones((2, n + 2)) * [[1.0], [3.0]]
        fields[:, 1:-1] = y.reshape(2, n)
        u, v = fields[:, 1:-1]
        rates = 0.02 * (n + 1) ** 2 * np.diff(fields, 2)
        rates[0] += 1 + u * u * v - 4 * u
        rates[1] += 3 * u - u * u * v
        return rates.ravel()

    start = onp.concatenate([1 + onp.sin(2 * onp.pi * onp.arange(1, n + 1) / (n + 1)), [3] * n])
    jacobian, tolerances = ft.sparse_jacobian(brusselator, 1), {"rtol": 1e-7, "atol": 1e-9}
    assert jacobian(0.0, start).nnz == 8 * n - 4
    stiff = scipy.integrate.solve_ivp(brusselator, (0, 5), start, "BDF", jac=jacobian, **tolerances)
    explicit = scipy.integrate.solve_ivp(brusselator, (0, 5), start, **tolerances)
    close(stiff.y[:, -1], explicit.y[:, -1], 1e-4)
    assert stiff.njev > 1
    assert stiff.nfev < explicit.nfev / 10


@pytest.mark.parametrize(("dtype", "missing"), [("f8", 1e-4), ("f4", 0.5)])
@pytest.mark.parametrize("stiffness", [1.0, 1e14, 1e30])
def test_a_missing_entry_is_noticed_whatever_the_other_rows_hold(dtype, missing, stiffness):
    rates = onp.array([[stiffness, 0, 0], [0, 1, missing], [0, 0, 1]], dtype)
    with pytest.raises(ft.ArgumentError, match="outside the given"):
        ft.sparse_jacobian(lambda x: rates @ x, sparsity=onp.eye(3))(rand(3).astype(dtype))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rows_that_cancel_are_not_taken_for_missing_entries(dtype):
    def f(x):
        return np.concatenate([x[:1], np.sin(x) ** 2 + np.cos(x) ** 2])

    x = rand(20_000).astype(dtype)
    sparsity = scipy.sparse.csr_array(([1.0], ([0], [0])), shape=(x.size + 1, x.size))
    close(ft.sparse_jacobian(f, sparsity=sparsity)(x)[0, 0], 1.0, 1e-4)
