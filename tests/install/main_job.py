"""What an installed functrans must do. check.py runs this, with ``--jax`` if it added the extra."""

import builtins
import importlib.metadata
import importlib.util
import math
import platform
import subprocess
import sys
import warnings
from pathlib import Path

import numpy
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import functrans as ft
import functrans.numpy as np
from functrans.scipy import special

WITH_JAX = "--jax" in sys.argv
STARTS = numpy.random.default_rng(0).uniform(0.5, 1.5, (5, 8))


def energy(start):
    u = start.copy()
    for _ in range(20):
        u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
    return np.sum(u**2)


def differences(f, x, step=1e-5):
    return numpy.array([f(x + h) - f(x - h) for h in step * numpy.eye(len(x))]).T / (2 * step)


def check_gradients(gradients):
    assert_allclose(gradients, [differences(energy, x) for x in STARTS], rtol=1e-6)


def location():
    package = Path(ft.__file__).resolve().parent
    assert package.is_relative_to(Path(sys.prefix).resolve()), package
    assert (package / "py.typed").is_file()


def loop_in_place():
    check_gradients(ft.jit(ft.vmap(ft.grad(energy)))(STARTS))
    with ft.debug_mode() as report:
        check_gradients(ft.jit(ft.vmap(ft.grad(energy)))(STARTS))
    assert report.checks > 0


def graphs():
    graph = ft.make_fx(ft.vmap(ft.grad(energy)))(STARTS)
    graph.save("energy.ftgraph")
    check_gradients(ft.load_graph("energy.ftgraph")(STARTS))
    module = {}
    exec(graph.code, module)
    check_gradients(module["forward"](STARTS))


def unedited_code():
    def height(angle):
        state = numpy.array([1.0, 0.0])
        cos, sin = math.cos(angle), math.sin(angle)
        for _ in range(3):
            state[:] = numpy.array([[cos, -sin], [sin, cos]]) @ state
        return float(state[1])

    slopes = ft.jit(ft.vmap(ft.grad(ft.plain_numpy(height))))(STARTS[0])
    assert_allclose(slopes, 3 * numpy.cos(3 * STARTS[0]))


def large_native_program():
    def program(a, b):
        hidden = np.tanh(a @ b) * np.exp(-(a**2))
        return np.linalg.solve(hidden + 400 * np.eye(400), hidden.sum(axis=0))

    a, b = numpy.random.default_rng(1).normal(size=(2, 400, 400))  # enough to share among threads
    assert_allclose(ft.jit(program, backend="native")(a, b), program(a, b), atol=1e-12)


def laplacians():
    found = ft.jit(ft.vmap(ft.laplacian(np.linalg.norm)))(STARTS)
    assert_allclose(found, 7 / numpy.linalg.norm(STARTS, axis=1))


def sparse_jacobians():
    def residual(u):
        r = u**3
        r[1:-1] -= u[2:] - 2 * u[1:-1] + u[:-2]
        return r

    expected = [differences(residual, x) for x in STARTS]
    jacobian = ft.sparse_jacobian(residual)(STARTS[0])
    assert jacobian.nnz == 3 * 6 + 2
    assert_allclose(jacobian.toarray(), expected[0], atol=1e-8)
    assert_allclose(ft.vmap(ft.sparse_jacobian(residual))(STARTS).toarray(), expected, atol=1e-8)


def roots():
    def kepler(anomaly, eccentricity, mean):
        return anomaly - eccentricity * np.sin(anomaly) - mean

    anomaly = ft.custom_root(kepler, lambda *params: scipy.optimize.brentq(kepler, 0, 7, params))
    assert_allclose(ft.grad(anomaly, 1)(0.3, 1.0), 1 / (1 - 0.3 * math.cos(anomaly(0.3, 1.0))))


def special_functions():
    x = STARTS[0]
    slopes = ft.jit(ft.grad(lambda x: np.sum(special.gammaln(x)) + special.logsumexp(x)))(x)
    assert_allclose(slopes, scipy.special.digamma(x) + scipy.special.softmax(x))


def global_named_like_a_loop_variable():
    """Since Python 3.12, a comprehension's cells are those of the function around it."""
    module = {"k": 2.0}
    exec("f = lambda x: [sum(x * k for _ in range(2)) for k in range(3)][1] + x * k", module)
    compiled = ft.jit(module["f"])
    for module["k"] in (2.0, 3.0):
        assert compiled(1.0) == module["f"](1.0)


def frozen_dicts():
    table = getattr(builtins, "frozendict", dict)(weights=numpy.ones(8))
    compiled = ft.jit(lambda x: x * table["weights"].sum())
    assert compiled(1.0) == 8
    table["weights"][0] = 2
    assert compiled(1.0) == 9


def python_numbers():
    def numbers(a):
        found = [sum([1e16, a, -1e16]), sum([a / 10] * 10)]
        if sys.version_info >= (3, 12):
            found += [math.sumprod([1e16, a, -1e16], [1, 1, 1])]
        if sys.version_info >= (3, 13):
            found += [math.fma(a / 10, 10, -1)]
        if sys.version_info >= (3, 15):
            found += [math.fmax(a, math.nan), math.signbit(-a), math.isnormal(a)]
        return found

    assert ft.jit(ft.plain_numpy(numbers))(1.0) == numbers(1.0)


def lazy_imports():
    """The whole job again with every import lazy, and a function that finishes one."""
    if sys.version_info < (3, 15):
        return
    module = {}
    exec("lazy import scipy.special as sp\nf = lambda x: sp.expit(x)", module)
    assert ft.jit(module["f"])(0.0) == 0.5
    if sys.get_lazy_imports() != "all":
        subprocess.run(
            [sys.executable, "-I", "-X", "lazy_imports=all", *sys.argv],
            check=True,
            stdout=subprocess.DEVNULL,
        )


def xla():
    assert (importlib.util.find_spec("jax") is not None) == WITH_JAX
    try:
        check_gradients(ft.jit(ft.vmap(ft.grad(energy)), backend="xla")(STARTS))
    except ft.UnsupportedError as error:
        if WITH_JAX or "[jax]" not in str(error):
            raise
    else:
        assert WITH_JAX, "the XLA backend ran without JAX"


if __name__ == "__main__":
    warnings.filterwarnings("error", "jit cannot run machine code")
    location()
    loop_in_place()
    graphs()
    unedited_code()
    large_native_program()
    laplacians()
    sparse_jacobians()
    roots()
    special_functions()
    global_named_like_a_loop_variable()
    frozen_dicts()
    python_numbers()
    lazy_imports()
    xla()
    names = ["numpy", "scipy", "llvmlite", "optree"] + ["jax"] * WITH_JAX
    versions = [f"{name} {importlib.metadata.version(name)}" for name in names]
    print(f"Python {platform.python_version()}", *versions, sep=", ")
