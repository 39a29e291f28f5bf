import numpy as np
import pytest
from oracles import close, rand

import functrans as ft

Z = rand(3) + 1j * rand(3, seed=1)
A = rand(3, 3, seed=2) + 1j * rand(3, 3, seed=3)
JACOBIANS = ["jacfwd", "jacrev", "hessian"]


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def field(z, xp=np):
    return {"a": xp.sin(A @ z) * z, "b": xp.sum(z**3)}


@pytest.mark.parametrize("name", JACOBIANS)
@pytest.mark.parametrize("holomorphic", [True, False])
def test_jacobians_of_complex_outputs_are_jaxs(jax, name, holomorphic):
    z = Z if holomorphic else Z.real
    oracle = jax.jacfwd(lambda z: field(z, jax.numpy), holomorphic=holomorphic)
    want = (jax.jacfwd(oracle, holomorphic=holomorphic) if name == "hessian" else oracle)(z)
    for chunk_size in (None, 2):
        got = getattr(ft, name)(field, holomorphic=holomorphic, chunk_size=chunk_size)(z)
        for key in want:
            close(got[key], np.asarray(want[key]))


def test_holomorphic_gradient_is_jaxs(jax):
    def f(z, w, xp=np):
        return xp.sum(field(z, xp)["a"]) / w, w

    options = {"argnums": (0, 1), "has_aux": True, "holomorphic": True}
    want = jax.value_and_grad(lambda z, w: f(z, w, jax.numpy), **options)(Z, 2j)
    got = ft.value_and_grad(f, **options)(Z, 2j)
    for ours, theirs in zip(ft.tree.leaves(got), jax.tree.leaves(want), strict=True):
        close(ours, np.asarray(theirs))
    close(ft.grad(ft.grad(np.sin, holomorphic=True), holomorphic=True)(1j), -np.sin(1j))
    with pytest.raises(ft.UnsupportedError, match="not holomorphic"):
        ft.grad(lambda z: np.vdot(z, z), holomorphic=True)(Z)


def test_real_and_complex_outputs_keep_their_kinds():
    x = np.float32([1, 2])
    real, mixed = ft.jacrev(lambda x: (x**2, x * (2 + 3j)))(x)
    assert (real.dtype, mixed.dtype) == (np.float32, np.complex64)
    close([real, mixed], [np.diag(2 * x), np.eye(2) * (2 + 3j)])


@pytest.mark.parametrize("name", ["grad", "jacfwd", "jacrev"])
def test_holomorphic_composes(name):
    slope = getattr(ft, name)(lambda z: np.exp(2j * z), holomorphic=True)
    want = 2j * np.exp(2j * Z)
    close(ft.jit(ft.vmap(slope))(Z), want)
    close(ft.make_fx(slope)(Z[0])(Z[1]), want[1])
    close(ft.jvp(slope, (Z[0],), (1.0,))[1], 2j * want[0])
    close(ft.grad(lambda z: abs(slope(z)) ** 2)(Z[0]), -4j * abs(want[0]) ** 2)


@pytest.mark.parametrize("name", JACOBIANS)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    "f",
    [
        np.conj,
        lambda z: z * abs(z),
        lambda z: z + 1e-2 * z.real,
        lambda z: 1e-20 * np.vdot(z, z),
        lambda z: np.conj(z[0] - z[1]),
    ],
)
def test_what_is_not_holomorphic_is_refused(name, dtype, f):
    with pytest.raises(ft.UnsupportedError, match="not holomorphic"):
        getattr(ft, name)(f, holomorphic=True)(Z.astype(dtype))


def test_compiled_code_checks_on_every_call(tmp_path):
    slope = ft.jacrev(lambda z: np.where(z.real > 0, z * z, np.conj(z)), holomorphic=True)
    ft.make_fx(slope)(1 + 1j).save(path := tmp_path / "slope")
    for staged in (ft.jit(slope), ft.load_graph(path), lambda z: ft.vmap(slope)(np.r_[z])[0]):
        close(staged(2 + 1j), 4 + 2j)
        with pytest.raises(ft.UnsupportedError, match="not holomorphic"):
            staged(-2 + 1j)


@pytest.mark.parametrize("name", ["grad", "jacfwd", "jacrev"])
def test_rounding_at_a_stationary_point_is_not_taken_for_a_fault(name):
    def f(z, a, b):
        return 1e9 * ((a * z) * (b * z) - 2 * (z * b) * (a * a))

    points = rand(2, 300) + 1j * rand(2, 300, seed=1)
    slopes = ft.vmap(getattr(ft, name)(f, holomorphic=True))(points[0], *points)
    assert 0 < abs(slopes).max() < 1e-3


def test_a_holomorphic_function_may_be_written_in_parts():
    def exp(z):
        return np.exp(z.real) * (np.cos(z.imag) + 1j * np.sin(z.imag))

    close(ft.hessian(exp, holomorphic=True)(Z[0]), np.exp(Z[0]))


@pytest.mark.parametrize("name", ["grad", "jacfwd", "jacrev"])
@pytest.mark.parametrize("stage", [lambda f: f, ft.jit])
def test_holomorphic_slope_at_a_special_point(name, stage):
    def f(z):
        return 1 + 0 * z if z == 0 else np.expm1(1j * z) / (1j * z)

    close(stage(getattr(ft, name)(f, holomorphic=True))(np.complex128(0)), 0.5j, 1e-6)


@pytest.mark.parametrize("name", ["grad", *JACOBIANS])
def test_dtypes_must_fit_the_option(name):
    jacobian = getattr(ft, name)
    with pytest.raises(ft.ArgumentError, match="an input is float64"):
        jacobian(lambda x: x * 1j, holomorphic=True)(1.0)
    with pytest.raises(ft.OutputError, match="an output is float64"):
        jacobian(abs, holomorphic=True)(1j)
    with pytest.raises(ft.FuncTransError, match="holomorphic=True"):
        jacobian(np.sin)(1j)
