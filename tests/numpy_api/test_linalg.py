"""Linear algebra at its awkward points: zeros, repeats, deficient ranks and free phases."""

import numpy as onp
import pytest
import scipy.linalg
from oracles import FD_TOL, central, check_grad, close, loop, rand

import functrans as ft
import functrans.numpy as np
from functrans.scipy import linalg

MODES = ft.jacfwd, ft.jacrev


def of_rank(rank, m, n):
    generator = onp.random.default_rng(rank)
    return generator.normal(size=(m, rank)) @ generator.normal(size=(rank, n))


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_the_squared_norm_has_its_curvature_at_the_origin(outer, inner):
    slope = inner(lambda x: np.linalg.norm(x) ** 2)
    close(slope(onp.zeros(2)), onp.zeros(2))
    onp.testing.assert_allclose(outer(slope)(onp.zeros(2)), 2 * onp.eye(2), atol=1e-9)


def test_the_zero_distance_of_a_point_from_itself_does_not_poison_a_gradient():
    check_grad(lambda np, x: np.sum(np.linalg.norm(x[:, None] - x, axis=-1)), rand(4, 3))


@pytest.mark.parametrize("mode", MODES)
def test_values_alone_have_a_gradient_at_a_repeat(mode):
    a = onp.diag([2.0, 2.0, 5.0])
    for values in (
        np.linalg.eigvalsh,
        np.linalg.eigvals,
        np.linalg.svdvals,
        lambda a: np.linalg.eigh(a).eigenvalues,
        lambda a: np.linalg.svd(a).S,
    ):
        close(mode(lambda a, values=values: np.sum(values(a) ** 3).real)(a), 3 * a @ a)


@pytest.mark.parametrize("mode", MODES)
def test_vectors_have_nan_derivatives_at_a_repeat_that_rounding_has_split(mode):
    q = onp.linalg.qr(rand(3, 3)).Q

    def rebuilt(a):
        values, vectors = np.linalg.eigh(a)
        return np.sum((vectors * values) @ vectors.T * rand(3, 3))

    for values in [2, 2, 5], [0, 0, 5]:
        assert onp.isnan(mode(rebuilt)((q * values) @ q.T)).any()


def test_a_principal_axis_has_a_gradient_whatever_the_rank_of_the_covariance():
    check_grad(lambda np, x: np.sum(np.linalg.eigh(x.T @ x).eigenvectors[:, -1] ** 4), rand(2, 6))


def test_a_defective_matrix_has_nan_eigenvalue_derivatives():
    jordan = onp.array([[1.0, 1.0], [0.0, 1.0]])
    assert onp.isnan(ft.grad(lambda a: np.sum(np.linalg.eigvals(a) ** 3).real)(jordan)).all()


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4), (12, 2), (2, 12), (30, 30)])
def test_the_phases_of_complex_singular_vectors_are_lapacks(shape):
    a, change = (rand(*shape, seed=s) + 1j * rand(*shape, seed=s + 1) for s in (0, 2))
    for factor in 0, 2:
        want = central(lambda t, k=factor: onp.linalg.svd(a + t * change, False)[k], 0.0, 1e-5)
        got = ft.jvp(lambda a, k=factor: np.linalg.svd(a, False)[k], (a,), (change,))[1]
        close(got, want, FD_TOL)


def test_a_loss_that_ignores_phases_needs_no_pivot():
    def loss(np, x):
        vectors = np.linalg.eigh(np.diag([1.0, 2.0, 4.0]) + x * (1 + 2j)).eigenvectors
        return np.abs(np.vdot(vectors[:, 1], [1, 2j, 3])) ** 2

    check_grad(loss, onp.zeros((3, 3)))


@pytest.mark.parametrize("mode", MODES)
def test_the_arbitrary_columns_of_a_full_basis_have_nan_derivatives(mode):
    assert onp.isnan(mode(lambda a: np.linalg.svd(a).U[0, -1])(rand(4, 2))).all()
    assert onp.isnan(mode(lambda a: np.linalg.qr(a, "complete").Q[0, -1])(rand(4, 2))).all()


def test_the_triangle_that_is_not_read_may_hold_nan():
    a = onp.array([[4.0, onp.nan], [1.0, 3.0]])
    check_grad(lambda np, a: np.sum(np.linalg.cholesky(a) ** 3), a)


@pytest.mark.parametrize("rank", [0, 3, 4, 5])
def test_det_has_its_curvature_at_every_rank(rank):
    a = of_rank(rank, 5, 5)
    want = central(lambda a: central(onp.linalg.det, a, 0.1), a, 0.1)
    close(ft.hessian(np.linalg.det)(a), want, FD_TOL)


@pytest.mark.parametrize("mode", MODES)
def test_the_third_derivative_of_a_large_det_is_right_or_nan(mode):
    change = rand(5, 5, seed=1)
    third = mode(mode(mode(lambda t, a: np.linalg.det(a + t * change**2 + t * onp.eye(5)))))
    a, steps = of_rank(5, 5, 5), onp.arange(-3.0, 3.0)
    dets = [onp.linalg.det(a + t * change**2 + t * onp.eye(5)) for t in steps]
    close(third(0.0, a), 6 * onp.polyfit(steps, dets, 5)[2], FD_TOL)
    assert onp.isnan(third(0.0, of_rank(4, 5, 5)))


@pytest.mark.parametrize("mode", MODES)
def test_slogdet_of_a_singular_matrix_has_a_nan_gradient(mode):
    assert onp.isnan(mode(lambda a: np.linalg.slogdet(a).logabsdet)(onp.ones((3, 3)))).all()


def test_lstsq_is_right_at_a_constant_deficient_rank():
    right, b = rand(2, 3, seed=1), rand(5, seed=2)
    check_grad(lambda np, left: np.sum(np.linalg.lstsq(left @ right, b)[0] ** 2), of_rank(2, 5, 2))


def test_pinv_is_smooth_at_repeated_singular_values():
    close(ft.hessian(np.linalg.pinv)(onp.eye(2)), ft.hessian(np.linalg.inv)(onp.eye(2)))


def test_lstsq_fits_an_ill_conditioned_polynomial_as_closely_as_numpy():
    points = onp.linspace(0, 1, 40)
    a, b = onp.vander(points, 13), onp.exp(points)
    solution = ft.vmap(lambda a: np.linalg.lstsq(a, b)[0])(a[None])[0]
    assert abs(a @ solution - b).max() < 1e-12


def test_the_dtype_of_eigenvalues_follows_the_values():
    stretch, turn = onp.diag([1.0, 2.0]), onp.array([[0.0, -1.0], [1.0, 0.0]])
    compiled = ft.jit(np.linalg.eigvals)
    for a in stretch, turn, stretch:
        assert compiled(a).dtype == onp.linalg.eigvals(a).dtype
        batch = onp.stack([a, 2 * a])
        close(ft.vmap(np.linalg.eigvals)(batch), loop(onp.linalg.eigvals, batch))
    mixed = onp.stack([stretch, turn])
    if onp.linalg.eigvals(stretch).dtype.kind == "c":  # from NumPy 2.5
        close(ft.vmap(np.linalg.eigvals)(mixed), onp.linalg.eigvals(mixed))
    else:
        with pytest.warns(RuntimeWarning, match="vmap loops"):
            close(ft.vmap(np.linalg.eigvals)(mixed), onp.linalg.eigvals(mixed))


def test_expm_is_accurate_along_a_very_long_direction():
    a, change = rand(3, 3), rand(3, 3, seed=1) * 1e30
    close(ft.jvp(linalg.expm, (a,), (change,))[1], scipy.linalg.expm_frechet(a, change)[1])


def test_a_function_of_scipys_that_we_lack_takes_only_constants():
    close(linalg.hilbert(2), [[1, 1 / 2], [1 / 2, 1 / 3]])
    with pytest.raises(ft.UnsupportedError, match="schur"):
        ft.grad(lambda a: linalg.schur(a)[0].sum())(rand(2, 2))
