"""JAX's transforms of ``Graph.to_jax()`` agree with ours."""

import numpy as onp
import pytest
import scipy.linalg
import scipy.special
from control_flow.test_control_flow import BATCH, both, swaps_and_nests, sweeps_in_place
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


def test_what_works_in_64_bits_inside_needs_no_configuration():
    def f(x):
        return scipy.special.gammainc(x, x[np.argmax(x)])

    g = exported(f, (batch := BATCH.astype("f4"))[0])
    with jax.enable_x64(False):
        got = jax.jit(jax.vmap(jax.jit(g)))(batch)
    close(got, loop(f, batch), 1e-6)


def test_jax_can_export_a_batch_of_any_size():
    g, batch = exported(lambda x: np.sin(x) @ x, BATCH[0].astype("f4")), BATCH.astype("f4")
    with jax.enable_x64(False):
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), "f4")
        got = jax.export.export(jax.jit(jax.vmap(jax.grad(g))))(spec).call(batch)
    close(got, onp.sin(batch) + batch * onp.cos(batch), 1e-6)


def test_pytrees_and_constants_come_through():
    def f(point, scale):
        return {"y": point["x"] * scale, "fixed": (2.0, onp.ones(2), None), "view": point["x"][1:]}

    got = jax.jit(exported(f, {"x": BATCH[0]}, scale=2.0))({"x": BATCH[1]}, scale=3.0)
    onp.testing.assert_equal(jax.tree.map(onp.asarray, got), f({"x": BATCH[1]}, 3.0))


def test_dicts_may_come_in_any_order():
    point = {"w": onp.ones(2), "b": onp.full(2, 3.0)}
    g = exported(lambda p, *, z, a: np.sum(2 * p["w"] + p["b"]) * z - a, point, z=1.0, a=1.0)
    assert jax.jit(g)(point, a=1.0, z=2.0) == 19
    close(jax.grad(g)(point, a=1.0, z=2.0)["w"], [4, 4])


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: np.max(x) + np.maximum(x[0], x[1]), [1.0, 1.0], [1, 1]),
        (lambda x: np.median(x), [1.0, 1.0, 2.0], [0.5, 0.5, 0]),
        (lambda x: abs(x).sum() + np.linalg.norm(x), [0.0], [0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [0.0, 4.0], [0, 0.25]),
    ],
)
def test_jax_differentiates_by_our_conventions(f, x, slope):
    g = exported(f, x := onp.array(x))
    for derivative in jax.grad(g), jax.jit(jax.grad(g)), jax.jit(jax.jacfwd(g)):
        onp.testing.assert_array_equal(derivative(x), slope)


def rounds(x, y):
    return [
        *((x + 1.5 * 2**52) - 1.5 * 2**52, x * x - y * y, x / 49, x / y[0], onp.arange(5.0) / y[3]),
        *(x * (x > 0), x / 1e200 / 1e200 * 1e300, x.astype("f4").astype("f8"), x * 0.1 * 3 + y),
    ]


def test_rounding_survives_the_users_jit():
    x = onp.array([0.1, 0.3, 1.7, 49, onp.nan])
    onp.testing.assert_array_equal(jax.jit(exported(rounds, x, x))(x, x), rounds(x, x))


def test_float16_is_rounded_after_each_op():
    def f(x):
        return [(x + 1024) - 1024, x * x - x / 3, (x * 1e-3) * 1e-3, np.where(x > 1, x, -x)[::-1]]

    x = onp.array([0.1, 0.7, 3.3, 200], "f2")
    onp.testing.assert_array_equal(jax.jit(exported(f, x))(x), f(x), strict=True)
    slope = jax.grad(exported(lambda x: np.sum(np.sin(x)), x))(x)
    onp.testing.assert_array_equal(slope, onp.cos(x), strict=True)


def by_scipy(x):
    return scipy.special.gammaln(x).sum() + scipy.special.log_ndtr(-9 * x) @ scipy.special.ndtr(x)


def by_factors(x):
    a = onp.array([[3.0, 1, 0], [0.5, 2, 4], [1, 0, 1]]) + x
    return onp.linalg.eigh(a)[1][0, 1] + onp.linalg.qr(a)[0][1, 1] + onp.linalg.svd(a)[0][0, 0]


@pytest.mark.parametrize(
    "f", [by_scipy, by_factors, lambda x: scipy.linalg.expm(x - x[:, None] ** 2)[0, 1]]
)
def test_special_functions_and_factorisations_have_values_and_slopes(f):
    value, slope = jax.jit(jax.value_and_grad(exported(f, BATCH[0])))(BATCH[1])
    close(value, f(BATCH[1]))
    close(slope, central(f, BATCH[1], 1e-5), FD_TOL)


def test_empty_arrays_come_through():
    g = exported(lambda x: np.sum(np.concatenate([x[:0], x]) ** 2) + np.prod(x[3:]), BATCH[0])
    value, slope = jax.value_and_grad(g)(BATCH[1])
    close(value, BATCH[1] @ BATCH[1] + 1)
    close(slope, 2 * BATCH[1])


def test_a_while_loop_has_a_gradient():
    g = exported(lambda x: ft.while_loop(lambda y: y < 100, lambda y: y * x, x), 3.0)
    assert jax.jit(jax.grad(g))(2.0) == 7 * 2**6


def test_only_the_slopes_that_jax_asks_for_are_needed():
    g = exported(lambda s, q: (scipy.special.zeta(s, q), np.floor(q).astype(int)), 2.0, 1.5)
    close(jax.grad(g, 1, has_aux=True)(2.0, 1.5)[0], -2 * scipy.special.zeta(3, 1.5))
    with pytest.raises(ft.UnsupportedError, match="zeta"):
        jax.grad(g, 0, has_aux=True)(2.0, 1.5)


def test_the_gradient_works_inside_jaxs_own_loops_and_batches():
    g = jax.checkpoint(exported(lambda x, w: abs(x) * w, 1.0, 1.0))

    def total(w, xs):
        return jax.lax.scan(lambda s, x: (s + jax.vmap(g, (0, None))(x, w).sum(), None), 0.0, xs)[0]

    by_w, by_x = jax.grad(total, (0, 1))(2.0, onp.array([[0.0, -3], [1, 5]]))
    assert (by_w, by_x.tolist()) == (9, [[0, -2], [2, 2]])


def test_jaxs_complex_gradient_is_the_conjugate_of_ours():
    def f(z):
        return np.sum(abs(z) ** 2 + np.sin(z).imag)

    z = BATCH[0] + 1j * BATCH[1]
    close(jax.grad(exported(f, z))(z).conj(), ft.grad(f)(z))


def test_a_custom_jvp_serves_both_modes_and_higher_orders():
    f = ft.custom_jvp(lambda x: np.floor(x))
    f.defjvp(lambda primals, tangents: (f(*primals), primals[0] ** 2 * tangents[0]))
    g = exported(lambda x: 2 * f(x), 1.0)
    assert (g(3.5), jax.jit(jax.grad(g))(3.0), jax.jacfwd(g)(3.0)) == (6, 18, 18)
    assert jax.hessian(g)(3.0) == jax.grad(jax.jacfwd(g))(3.0) == jax.grad(jax.grad(g))(3.0) == 12
    assert jax.jacfwd(jax.jacfwd(g))(3.0) == 12


def test_a_custom_vjp_may_clip_each_example():
    f = ft.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, cotangent: (np.clip(cotangent, -1, 1),))
    g = exported(lambda w, x: f(w) * x, 1.0, 1.0)
    assert jax.jit(jax.grad(g))(2.0, 5.0) == 1
    assert jax.grad(lambda w: jax.vmap(g, (None, 0))(w, onp.array([5, 0.5])).sum())(2.0) == 1.5
    with pytest.raises(ft.UnsupportedError, match="not linear"):
        jax.jit(jax.jacfwd(g))(2.0, 5.0)


def branches(x, y):
    return 2 * y if x[0] > 0 else 3 * y


def test_a_branch_that_was_not_traced_is_refused():
    g = exported(branches, x := BATCH[0], 1.0)
    for transform in jax.jit, lambda g: jax.jit(jax.grad(g)), jax.make_jaxpr:
        with pytest.raises(ft.UnsupportedError, match="keep_loops"):
            transform(g)(x, 1.0)
    for transformed in g, jax.grad(g), lambda x, y: jax.jit(lambda y: g(x, y))(y):
        with pytest.raises(ft.GraphMismatchError):
            transformed(-x, 1.0)
    assert jax.grad(g, (0, 1))(x, 1.0)[1] == jax.jit(lambda y: g(x, y))(1.0) == 2


def test_a_staged_branch_goes_either_way():
    g = ft.make_fx(branches, keep_loops=True)(BATCH[0], 1.0).to_jax()
    slopes = jax.jit(jax.vmap(jax.grad(g, 1), (0, None)))(onp.stack([BATCH[0], -BATCH[0]]), 1.0)
    assert slopes.tolist() == [2, 3]


def test_jax_differentiates_our_gradient_at_a_zero_cotangent():
    gradient = exported(ft.grad(lambda x: np.sum(np.sin(x) ** 2)), onp.zeros(2))
    close(jax.jacfwd(gradient)(onp.zeros(2)), 2 * onp.eye(2))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x[x[0].astype(int) * 5], IndexError),
        (lambda x: np.linalg.inv(np.eye(2) * (x[0] - 1.4)).sum(), onp.linalg.LinAlgError),
    ],
)
def test_a_failure_raises_or_in_compiled_code_gives_nan(f, error):
    g = exported(f, BATCH[0])
    for plain in g, jax.grad(g):
        with pytest.raises(error):
            plain(BATCH[1])
    close(jax.jit(g)(BATCH[0]), f(BATCH[0]))
    assert onp.isnan(jax.jit(g)(BATCH[1]))
    assert onp.isnan(jax.jit(jax.grad(g))(BATCH[1])).all()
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
        (lambda x: scipy.linalg.eigh(np.diag(x), driver="evr"), "eigh"),
        (lambda x: ft.fori_loop(0, 2, lambda i, v: scipy.special.k0(v), x), "k0"),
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
