"""Complex arithmetic is machine code, and gives what NumPy gives."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft


def numbers(*shape, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag


def compare(f, *arguments, kernels=0, nests=None, reference=None):
    compiled, before = ft.jit(f), [np.copy(x) for x in arguments]
    got, want = compiled(*arguments), (reference or f)(*arguments)
    for a, b in zip(ft.tree.leaves(got), ft.tree.leaves(want), strict=True):
        assert_allclose(a, b, rtol=1e-11, atol=1e-12, strict=True)
    for x, old in zip(arguments, before, strict=True):
        assert_array_equal(x, old)
    counts = dict(re.findall(r"([\w ]+): (\d+)", compiled.explain(*arguments)))
    assert int(counts["NumPy kernels"]) == kernels
    assert nests is None or int(counts["loop nests"]) + int(counts["independent loops"]) == nests
    return counts


def test_mandelbrot_in_python_numbers_is_one_nest():
    def mandelbrot(xs, ys):
        steps = np.zeros((len(xs), len(ys)), int)
        for i in range(len(xs)):
            for j in range(len(ys)):
                c, z, n = complex(xs[i], ys[j]), 0j, 0
                while abs(z) <= 2 and n < 30:
                    z, n = z * z + c, n + 1
                steps[i, j] = n
        return steps

    compare(mandelbrot, np.linspace(-2, 1, 100), np.linspace(-1, 1, 20), nests=1)


def schrodinger(psi, potential):
    psi = psi.copy()
    for _ in range(200):
        psi[1:-1] += 1e-3j * (psi[2:] - 2 * psi[1:-1] + psi[:-2] - potential[1:-1] * psi[1:-1])
    return psi


def chain(gates):
    state = np.eye(gates.shape[1], dtype=complex)
    for k in range(len(gates)):
        state = gates[k] @ state
        state = state / np.linalg.norm(state)
    return state


def substitution(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - np.sum(a[i, :i] * x[:i])) / (a[i, i] + 20)
    return x


def branching(z):
    z, last = z.copy(), 1j
    for i in range(len(z)):
        if z[i].real > 0:
            z[i] = np.sqrt(z[i]) * last
        else:
            last = np.exp(1j * z[i].imag)
    return z


def swapping_parts(z):
    z = z.copy()
    for i in range(201):
        z.real, z.imag = z.imag + i / 1000, z.real.copy()
    return z


LOOPS = [
    (swapping_parts, numbers(40)),
    (schrodinger, numbers(50), np.linspace(0, 1, 50)),
    (chain, numbers(200, 3, 3)),
    (substitution, numbers(100, 100), numbers(100)),
    (branching, numbers(200)),
]
each_loop = pytest.mark.parametrize("case", LOOPS, ids=lambda case: case[0].__name__)


@each_loop
def test_a_loop_is_one_nest(case):
    compare(*case, nests=1)


@each_loop
def test_the_gradient_of_a_loop_is_native_and_matches_differences(case):
    f, z, *rest = case

    def loss(z):
        out = f(z, *rest)
        return np.sum((out * numbers(*out.shape, seed=1)).real + abs(out) ** 2)

    compiled, step = ft.jit(ft.grad(loss)), 1e-6 * numbers(*z.shape, seed=2)
    change = (loss(z + step) - loss(z - step)) / 2
    assert_allclose(np.vdot(compiled(z), step).real, change, rtol=1e-6)
    assert "NumPy kernels: 0" in compiled.explain(z)


def test_examples_take_their_own_numbers_of_steps():
    def cube_root_of_one(z):
        while abs(z**3 - 1) > 1e-9:
            z = z - (z**3 - 1) / (3 * z**2)
        return z

    def one_by_one(starts):
        return np.array([cube_root_of_one(z) for z in starts])

    compare(ft.vmap(cube_root_of_one), numbers(100), reference=one_by_one)


def test_a_large_expression_is_one_loop():
    def f(a, b):
        return (a * b + 2 * a) / (1 + abs(b) ** 2) - a.conj() ** 2

    assert compare(f, numbers(3000), numbers(3000, seed=1))["fused loops"] == "1"


def test_large_products_are_real_products():
    counts = compare(lambda a, b: a @ b.conj().T, numbers(40, 50), numbers(60, 50))
    assert counts["matrix products"] == "4"


def test_a_few_elements_cost_no_copy_of_the_rest():
    def f(z, rows):
        return z[rows, 3] * z[7, -1], z.T[2, rows]

    counts = compare(f, numbers(1000, 50), np.array([5, -1, 5]))
    assert int(counts["scratch memory"]) < 4000
    with pytest.raises(IndexError):
        ft.jit(f)(numbers(1000, 50), np.array([5, 1000, 5]))


@pytest.mark.parametrize("size", [5, 500])
def test_a_write_reaches_no_array_that_has_an_equal_part(size):
    def f(z, x):
        twice = 2 * z
        mirrored, promoted, part = twice.conj(), x.astype(complex), twice.real.copy()
        blank, spectrum = np.zeros(size, complex), np.fft.fft(z)
        for array in (mirrored, promoted, blank, spectrum):
            array[1:3] = z[:2]
        part[0] = 7
        return twice, mirrored, promoted, part, blank, spectrum, z, z[::-1]

    compare(f, numbers(size), np.arange(size * 1.0), kernels=1)


def test_a_kernel_in_a_loop_stays_and_the_rest_is_native():
    def f(psi, matrix):
        for _ in range(200):
            psi = np.linalg.solve(matrix.T, psi * np.exp(-1e-3j * abs(psi) ** 2)) + matrix[0]
        return psi

    compare(f, numbers(40), numbers(40, 40) + 30 * np.eye(40), kernels=1)


def test_a_checkpoint_and_a_scan_take_complex_values():
    def f(z, weights):
        step = ft.checkpoint(lambda total, w: total * w + z)
        return ft.scan(lambda total, w: (step(total, w), total.conj()), z, weights)

    compare(f, numbers(3), numbers(50) / 2)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, bool, np.complex64])
def test_conversions(dtype):
    x = np.arange(-20, 30).astype(dtype)
    got = ft.jit(lambda x: (1j * x.astype(complex)).astype(np.complex64) + x)(x)
    assert_array_equal(got, (1j * x.astype(complex)).astype(np.complex64) + x, strict=True)


def extremes(dtype):
    """Every pair of parts at which a careless formula overflows, underflows or cancels."""
    limits = np.finfo(dtype)
    edge = np.log(limits.max)
    sizes = [0, limits.smallest_subnormal, 3 * limits.tiny, 1e-20, 1e-5, 0.5, 1, 2, 30, 1e15]
    sizes += [edge / 2 + 3, edge + 0.3, 2 * edge + 9, limits.max / 1.2, np.inf, np.nan]
    parts = np.array([*sizes, *np.negative(sizes)], limits.dtype)
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def assert_agrees(got, want):
    limits, parts = np.finfo(want.dtype), np.stack([want.real, want.imag])
    size = np.where(np.isfinite(parts), abs(parts), 0).max(axis=0)
    leeway = 8 * limits.eps * size + 2 * limits.smallest_subnormal
    for a, b in ((got.real, want.real), (got.imag, want.imag)):
        is_close = (a == b) | (abs(a - b) <= leeway) | (np.isnan(a) & np.isnan(b))
        assert_array_equal(a[~is_close], b[~is_close])
        are_zeros = (a == 0) & (b == 0)
        assert_array_equal(np.signbit(a[are_zeros]), np.signbit(b[are_zeros]))


FUNCTIONS = "absolute sign sqrt reciprocal exp sinh cosh tanh sin cos tan log log2 log10 divide"


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_function_keeps_its_range_and_its_special_values(name, dtype):
    ufunc, z = getattr(np, name), extremes(dtype)
    operands = [z] if ufunc.nin == 1 else [z[:, None], z[::7]]
    compiled = ft.jit(lambda *operands: ufunc(*operands))
    with np.errstate(all="ignore"):
        assert_agrees(compiled(*operands), ufunc(*operands))
    assert "NumPy kernels: 0" in compiled.explain(*operands)


def test_whole_powers_are_exact_products():
    exponents = np.arange(-99, 100)
    assert_array_equal(ft.jit(lambda z, n: z**n)(1 + 1j, exponents), (1 + 1j) ** exponents)


def test_other_powers():
    compare(lambda z, w: (z**w, z**1.5, 2**w, z**-3), numbers(100), numbers(100, seed=1))
