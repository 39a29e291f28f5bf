"""JAX's transforms of ``Graph.to_jax()`` agree with ours."""

import numpy as onp
import pytest
from control.test_control_flow import BATCH, both, swaps_and_nests, sweeps_in_place
from oracles import FD_TOL, central, close, loop

import functrans as ft
import functrans.numpy as np

jax = pytest.importorskip("jax")


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def exported(f, *arguments, **named):
    return ft.make_fx(f)(*arguments, **named).to_jax()


def views_and_writes(x):
    y = np.tile(x, 2)
    y[::2] *= np.sin(x)
    y[np.array([1, 1])] = x[:2] ** 2
    return np.max(y) + y @ y + np.sort(x)[1] + np.prod(x) + np.sum(x**0.5 + np.log10(x) + x % 0.5)


def linear_algebra(x):
    a = np.outer(x, x) + np.eye(3)
    return np.linalg.solve(a, x)[0] + np.linalg.det(a) + np.linalg.norm(np.linalg.cholesky(a)[1])


SMOOTH = [(f, f) for f in (views_and_writes, linear_algebra)]
SMOOTH += [both(swaps_and_nests), both(sweeps_in_place)]


@pytest.mark.parametrize(("f", "reference"), SMOOTH)
def test_jax_can_compile_batch_differentiate_and_export_it(f, reference):
    g, x = exported(f, BATCH[0]), BATCH[1]
    close(jax.jit(jax.vmap(g))(BATCH), loop(reference, BATCH))
    close(jax.jit(jax.grad(g))(x), central(reference, x, 1e-5), FD_TOL)
    close(jax.jit(jax.hessian(g))(x), ft.hessian(f)(x))
    module = jax.export.export(jax.jit(g))(x)
    assert "stablehlo" in module.mlir_module()
    close(module.call(x), reference(x))


def test_float32_needs_no_configuration():
    x = BATCH[0].astype("f4")
    with jax.enable_x64(False):
        got = jax.jit(jax.grad(exported(views_and_writes, x)))(x)
    assert got.dtype == x.dtype
    close(got, central(views_and_writes, x, 1e-5), 1e-4)


def test_pytrees_and_constants_come_through():
    def f(point, scale):
        return {"y": point["x"] * scale, "fixed": (2.0, onp.ones(2), None), "view": point["x"][1:]}

    got = jax.jit(exported(f, {"x": BATCH[0]}, scale=2.0))({"x": BATCH[1]}, scale=3.0)
    onp.testing.assert_equal(jax.tree.map(onp.asarray, got), f({"x": BATCH[1]}, 3.0))


@pytest.mark.parametrize(
    ("f", "x", "ours", "jaxs"),
    [
        (lambda x: np.max(x), [1.0, 1.0], [0.5, 0.5], [0.5, 0.5]),
        (lambda x: np.maximum(x[0], x[1]), [1.0, 1.0], [0.5, 0.5], [0.5, 0.5]),
        (lambda x: abs(x).sum(), [0.0], [0], [1]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [0.0], [0], [onp.nan]),
        (lambda x: np.linalg.norm(x), [0.0], [0], [onp.nan]),
    ],
)
def test_conventions_are_those_of_whoever_differentiates(f, x, ours, jaxs):
    x = onp.array(x)
    with onp.errstate(all="ignore"):
        onp.testing.assert_array_equal(jax.jit(exported(ft.grad(f), x))(x), ours)
    onp.testing.assert_array_equal(jax.grad(exported(f, x))(x), jaxs)


def test_jax_breaks_ties_in_a_sort_by_position():
    x = onp.ones(2)
    close(jax.grad(exported(lambda x: np.sort(x)[0], x))(x), [1, 0])


def test_jaxs_complex_gradient_is_the_conjugate_of_ours():
    def f(z):
        return np.sum(abs(z) ** 2 + np.sin(z).imag)

    z = BATCH[0] + 1j * BATCH[1]
    close(jax.grad(exported(f, z))(z).conj(), ft.grad(f)(z))


def test_a_custom_derivative_is_refused_because_jax_would_ignore_it():
    f = ft.custom_jvp(lambda x: x * 2)
    f.defjvp(lambda primals, tangents: (f(*primals), tangents[0]))
    with pytest.raises(ft.UnsupportedError):
        exported(f, BATCH[0])


def test_jax_differentiates_our_gradient_at_a_zero_cotangent():
    gradient = exported(ft.grad(lambda x: np.sum(np.sin(x) ** 2)), onp.zeros(2))
    close(jax.jacfwd(gradient)(onp.zeros(2)), 2 * onp.eye(2))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x[x[0].astype(int) * 5], IndexError),
        (lambda x: np.linalg.inv(np.eye(2) * (x[0] - 1.4)).sum(), onp.linalg.LinAlgError),
        (lambda x: x[1] if x[0] < 1 else x[2], ft.GraphMismatchError),
    ],
)
def test_a_failure_raises_or_under_a_transform_gives_nan(f, error):
    g = exported(f, BATCH[0])
    with pytest.raises(error):
        g(BATCH[1])
    close(jax.jit(g)(BATCH[0]), f(BATCH[0]))
    assert onp.isnan(jax.jit(g)(BATCH[1]))
    assert onp.isnan(jax.value_and_grad(g)(BATCH[1])[0])
    assert onp.isnan(jax.vmap(g)(BATCH[:2])).tolist() == [False, True]


def test_a_failure_that_no_nan_could_show_is_refused():
    g = exported(lambda x, i: x[i], onp.arange(3), onp.array([1]))
    with pytest.raises(ft.UnsupportedError, match="NaN"):
        jax.jit(g)(onp.arange(3), onp.array([1]))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x.__imul__(2), "writes"),
        (lambda x: x + np.random.rand(), "random"),
        (lambda x: np.linalg.eigvalsh(np.diag(x)), "eigvalsh"),
        (lambda x: ft.fori_loop(0, 2, lambda i, v: np.i0(v), x), "i0"),
    ],
)
def test_what_jax_cannot_express_is_refused(f, message):
    with pytest.raises(ft.UnsupportedError, match=message):
        exported(f, BATCH[0].copy())


@pytest.mark.parametrize(
    "arguments", [(BATCH, "a"), (BATCH[0].astype("f4"), "a"), (BATCH[0], "b"), (BATCH[0],)]
)
def test_other_arguments_are_refused(arguments):
    with pytest.raises(ft.GraphMismatchError):
        exported(lambda x, mode: x * 2, BATCH[0], "a")(*arguments)


def test_jax_narrowing_an_argument_is_refused():
    with jax.enable_x64(False), pytest.raises(ft.GraphMismatchError, match="enable_x64"):
        jax.jit(exported(np.sin, BATCH[0]))(BATCH[0])
