"""The ops that only ``to_jax`` lowers give the values of NumPy and SciPy."""

import functools

import numpy as np
import pytest

import functrans.scipy.linalg
import functrans.scipy.special  # noqa: F401 (which declares its ops)
from functrans._core.dispatch import OPS
from functrans._transforms.proxy import trace_program

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.slow

from functrans._compile.xla import export_rules, matrices, settings, special  # noqa: E402
from functrans._compile.xla.lowering import SUCCESS, Tracing  # noqa: E402


@pytest.fixture(autouse=True)
def _quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def check_op(name, *operands, rtol=1e-10, atol=0, **params):
    """An op's kernel is NumPy's or SciPy's. The backend's options make XLA compile quickly."""
    op = OPS[name]

    def apply(*operands):
        out = op(*operands, **params)
        return list(out) if op.multiple else [out]

    program = trace_program(apply, *operands)
    with settings.scope():
        run = settings.compiled(functools.partial(Tracing([], exact=False).inner, program, SUCCESS))
        status, found = run(operands)
    assert status == SUCCESS
    for got, want in zip(found, apply(*operands), strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol, atol + 1e-300, strict=True)


POSITIVE = np.array([1e-6, 0.03, 0.5, 1, 2, 3.7, 6.9, 7.2, 9.35, 15.9, 17, 60.5, 400.3])
REAL = np.concatenate([POSITIVE, [0], -POSITIVE[POSITIVE % 1 != 0]])
FRACTIONS = np.array([1e-9, 0.01, 0.3, 0.5, 0.8, 0.999])
SHAPES, WHOLE = POSITIVE[1:], np.arange(-3.0, 8)
EACH_ORDER = [{"order": 1}, {"order": 2}]


def orders(*each):
    return [{"orders": x} for x in each]


# The values that each operand takes, and the parameters.
SPECIAL = {
    **dict.fromkeys(["erfc", "erfcx", "dawsn", "ndtr", "log_ndtr", "log_expit"], ([REAL], [{}])),
    **dict.fromkeys(["gamma", "rgamma", "gammaln", "loggamma", "gammasgn", "psi"], ([REAL], [{}])),
    **dict.fromkeys(["scipy_i0", "i1", "i0e", "i1e", "entr", "exprel"], ([REAL], [{}])),
    **dict.fromkeys(["scipy_expm1", "scipy_log1p", "scipy_cbrt"], ([REAL], [{}])),
    **dict.fromkeys(["erfinv", "erfcinv", "ndtri", "logit"], ([FRACTIONS], [{}])),
    **dict.fromkeys(["xlogy", "xlog1py", "weighted_quotient", "huber"], ([REAL, REAL], [{}])),
    **dict.fromkeys(["rel_entr", "kl_div", "log_ratio"], ([REAL, REAL], [{}])),
    **dict.fromkeys(["boxcox", "boxcox1p"], ([POSITIVE, [0, 1e-9, -0.5, 2]], [{}])),
    **dict.fromkeys(["betaln", "beta"], ([[*POSITIVE, 1e9, -2.4], POSITIVE], [{}])),
    **dict.fromkeys(["gammainc", "gammaincc"], ([SHAPES, POSITIVE], [{}])),
    **dict.fromkeys(["betainc", "betaincc"], ([SHAPES, SHAPES, FRACTIONS[1:]], [{}])),
    **{f"{name}_derivative": ([REAL], EACH_ORDER) for name in ("erfcx", "dawsn", "log_ndtr")},
    "psi_derivative": ([REAL[(REAL != 0) & (REAL % 1 != 0.5)]], EACH_ORDER),
    "exprel_derivative": ([REAL], EACH_ORDER),
    **dict.fromkeys(["sinc", "i0"], ([REAL[REAL % 0.5 != 0]], [{"order": 0}, {"order": 2}])),
    **dict.fromkeys(["exp1", "expi"], ([[*REAL, np.nan]], [{}])),
    "pseudo_huber": ([REAL, REAL], [{}]),
    "pseudo_huber_derivative": ([SHAPES, [-4, 0, 0.5]], orders((0, 1), (0, 2))),
    "zeta": ([1 + SHAPES, SHAPES], [{}]),
    "owens_t": ([[-2, 0, 0.3, 4], REAL], [{}]),
    "poch": ([[*POSITIVE, *WHOLE], [0, 0.3, 1, 2, 7.5]], [{}]),
    "binom": ([[0, 2.5, 5, 60], [0, 1, 1.3, 3, 7]], [{}]),
    "log_poch_derivative": ([[*SHAPES, 1e9], SHAPES], orders((1, 0), (1, 1))),
    "gammainc_derivative": ([SHAPES[:-1], SHAPES[:-1]], orders((1,))),
    "gammainc_density": ([SHAPES, POSITIVE], orders((0, 0), (1, 0))),
    "betainc_density": ([SHAPES, SHAPES, FRACTIONS], orders((0, 0, 0))),
    "boxcox_derivative": ([[-3, 0, 0.2, 5], [0, 1e-9, -0.5, 2]], orders((0, 1), (1, 1))),
}
OF_FIXED_ORDER = "iv_derivative", "ive_derivative"


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name):
    columns, each = SPECIAL[name]
    for params in each:
        check_op(name, *(x.ravel().astype(float) for x in np.meshgrid(*columns)), **params)


@pytest.mark.parametrize("name", OF_FIXED_ORDER)
@pytest.mark.parametrize("v", [0.0, 1.0])
def test_slopes_of_bessel_functions(name, v):
    op = functools.partial(OPS[name], np.float64(v), orders=(1,))
    program = trace_program(lambda x: [op(x)], SHAPES)
    with settings.scope():
        run = settings.compiled(functools.partial(Tracing([], exact=False).inner, program, SUCCESS))
        np.testing.assert_allclose(run([SHAPES])[1][0], op(SHAPES), 1e-10)


def test_counts_are_whole_numbers():
    check_op("gamma", np.arange(1.0, 20), rtol=0)
    check_op("binom", np.full(21, 20.0), np.arange(21.0), rtol=0)
    check_op("poch", np.arange(1.0, 9), np.full(8, 4.0), rtol=0)


def matrix(dtype, *shape, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


# From a stack of square matrices, the operands and the parameters.
MATRICES = {
    "eigh": lambda a: [([a], {"lower": True}), ([a], {"lower": False})],
    "complex_eig": lambda a: [([a], {})],
    "svd": lambda a: [
        ([a[:, 1:]], {"full_matrices": True}),
        ([a[..., 1:]], {"full_matrices": False}),
    ],
    "qr": lambda a: [([a[:, 1:]], {"mode": "reduced"}), ([a[..., 2:]], {"mode": "complete"})],
    "lu_factor": lambda a: [([a], {})],
    "lock_phase": lambda a: [([a, a[:, 0]], {})],
    "pseudoinverse": lambda a: [
        ([a, np.full(2, 0.4), np.zeros(2)], {"hermitian": True, "truncates": True})
    ],
    "inverse_or_nan": lambda a: [([np.stack([a[0], 0 * a[1]])], {})],
    "cofactors": lambda a: [([a], {})],
    "det_curvature": lambda a: [([a, a[::-1]], {})],
    "expm": lambda a: [([np.stack([2 * a[0], a[1] / 50, a[0] @ a[0].T.conj() * -1e6])], {})],
    "complex_sqrtm": lambda a: [([a + 4 * np.eye(4)], {})],
    "solve_sylvester": lambda a: [([a, a[::-1, 1:, 1:], a[..., 1:]], {})],
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", MATRICES)
def test_matrix_ops_keep_numpys_signs_and_order(name, dtype):
    for operands, params in MATRICES[name](matrix(dtype, 2, 4, 4)):
        check_op(name, *operands, atol=1e-13, **params)


ON_CUTS = [complex(x, zero) for x in (-2, -0.5, 0.5, 2) for zero in (0.0, -0.0)]
PLANE = np.array([*ON_CUTS, *(complex(z.imag, z.real) for z in ON_CUTS), *matrix(complex, 20)])
OF_TWO = {"power", "float_power", "tanh_slope", "convolve"}


@pytest.mark.parametrize("name", sorted(export_rules._COMPLEX.keys() - OF_TWO))
def test_complex_functions_take_numpys_side_of_each_cut(name):
    check_op(name, PLANE, atol=1e-15)


@pytest.mark.parametrize("name", special.OF_COMPLEX)
def test_complex_special_functions(name):
    check_op(name, 3 * matrix(complex, 20))


def test_complex_functions_of_two_operands():
    check_op("power", PLANE, PLANE[::-1])
    check_op("float_power", PLANE, np.full_like(PLANE, 0.5), atol=1e-15)
    check_op("tanh_slope", PLANE, np.tanh(PLANE))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ops_on_the_bits_of_a_float(dtype):
    x = REAL[REAL != 0].astype(dtype)
    check_op("nextafter", x, x[::-1], rtol=0)
    check_op("spacing", x, rtol=0)
    check_op("exponent", x, rtol=0)
    check_op("ldexp", x, np.arange(len(x), dtype=np.intc) - 9, rtol=0)


def test_other_ufuncs():
    check_op("gcd", np.arange(-6, 6), np.full(12, -4), rtol=0)
    check_op("lcm", np.arange(-6, 6), np.full(12, -4), rtol=0)
    check_op("logaddexp2", REAL, REAL[::-1])
    check_op("float_power", REAL, REAL[::-1])


@pytest.mark.parametrize("dtype", [int, float, complex])
def test_convolutions(dtype):
    check_op("convolve", 5 * matrix(dtype, 3), 5 * matrix(dtype, 2, 7), start=1, length=7)


def test_a_convolution_follows_the_zero_rule():
    a, b = np.array([0.0, 2, 0]), np.array([1, np.inf, 3, 4])
    check_op("convolve", a, b, start=0, length=6, absorbing=(0,))


def test_every_special_function_and_matrix_op_is_tested():
    assert special.FUNCTIONS.keys() <= {*SPECIAL, *OF_FIXED_ORDER}
    assert matrices.FUNCTIONS.keys() == MATRICES.keys()
