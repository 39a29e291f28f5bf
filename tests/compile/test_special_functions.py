"""SciPy's special functions in machine code, against mpmath and against SciPy's ufuncs."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special as sc
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft

# The exact function, how far from zero it still changes, and the error that the manual states.
EXACT = {
    "erf": (mpmath.erf, 6.5, 3),
    "erfc": (mpmath.erfc, 27.5, 5),
    "ndtr": (mpmath.ncdf, 39, 6),
}
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, -2.5, 0.3, 2.0, 7.25, 1e-30, 60.0]
OF_ONE = """erf erfc ndtr expit log_expit entr expm1 log1p cbrt logit erfi erfcx erfinv erfcinv
    dawsn log_ndtr ndtri psi gamma rgamma gammaln loggamma gammasgn exprel exp1 expi ellipk ellipe
    ellipkm1 j0 j1 y0 y1 i0 i1 k0 k1 i0e i1e k0e k1e"""
OF_TWO = """xlogy xlog1py rel_entr kl_div beta betaln binom poch boxcox boxcox1p huber pseudo_huber
    jv yv iv kv ive kve hyp0f1 ellipkinc ellipeinc owens_t gammainc gammaincc gammaincinv
    gammainccinv stdtr stdtrit eval_legendre eval_chebyt eval_chebyu eval_laguerre"""
OF_THREE = "betainc betaincc betaincinv elliprd elliprf"
OF_A_DEGREE = "yn kn eval_hermite eval_hermitenorm eval_legendre eval_chebyt eval_laguerre"


def natively(function, *arguments):
    compiled = ft.jit(function)
    assert "NumPy kernels: 0" in compiled.explain(*arguments)
    return compiled(*arguments)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", EXACT)
def test_the_error_in_units_of_the_last_place(name, dtype):
    (exact, reach, ulps), rng = EXACT[name], np.random.default_rng(0)
    tiny = 2.0 ** rng.uniform(np.finfo(dtype).minexp - 10, 0, 200)
    x = np.concatenate([tiny, *(rng.uniform(-r, r, 600) for r in (1, 4, reach))]).astype(dtype)
    got = natively(getattr(sc, name), x)
    with mpmath.workdps(30):
        want = [exact(float(each)) for each in x]
        gaps = np.spacing(abs(np.array(want, float).astype(dtype))).tolist()
        errors = [abs(y - z) / gap for y, z, gap in zip(got.tolist(), want, gaps, strict=True)]
    assert max(errors) <= ulps


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("count", "names"), [(1, OF_ONE), (2, OF_TWO), (3, OF_THREE)], ids="123")
def test_special_values_are_scipys(count, names, dtype):
    def f(*columns):
        return {name: getattr(sc, name)(*columns) for name in names.split()}

    columns = np.array(list(itertools.product(EDGES, repeat=count)) * 3, dtype).T
    got, facts = natively(f, *columns), np.finfo(dtype)
    for name, want in f(*columns).items():
        assert got[name].dtype == want.dtype, name
        assert_allclose(got[name], want, rtol=64 * facts.eps, atol=facts.tiny, err_msg=name)
        assert_array_equal(np.signbit(got[name][want == 0]), np.signbit(want[want == 0]), name)


@pytest.mark.parametrize("size", [3, 101])
def test_a_whole_degree_may_be_the_index_of_a_loop(size):
    def f(x):
        totals = np.zeros((len(OF_A_DEGREE.split()), size))
        for n in range(40):
            totals += np.stack([getattr(sc, name)(n % 7, x) for name in OF_A_DEGREE.split()])
        return totals, sc.eval_legendre(np.arange(4)[:, None], x)

    x = np.linspace(0.2, 3, size)
    for got, want in zip(natively(f, x), f(x), strict=True):
        assert_allclose(got, want, rtol=1e-13)


def test_a_loop_that_overwrites_its_degrees_never_takes_a_result_for_one():
    def f(n, x):
        degrees = np.cumsum(n)
        return np.cumsum(sc.eval_legendre(degrees, x))

    n, x = np.arange(101) % 2, np.linspace(-0.9, 0.9, 101)
    assert_allclose(natively(f, n, x), f(n, x), rtol=1e-13)


def test_sinc_and_the_slope_of_an_entropy():
    x, y = np.linspace(-5, 5, 41), np.logspace(-300, 300, 41)
    assert_allclose(natively(np.sinc, x), np.sinc(x), rtol=1e-15)
    slopes = natively(ft.grad(lambda p, q: sc.kl_div(p, q).sum()), y, y[::-1] * 2)
    assert_allclose(slopes, np.log(y) - np.log(y[::-1] * 2), rtol=1e-15)


def test_a_gelu_and_a_gamma_function_are_one_loop_that_threads_share():
    def f(x):
        return 0.5 * x * (1 + sc.erf(x / np.sqrt(2))) + sc.gammaln(x * x + 3)

    x = np.linspace(-8, 8, 100_001)
    report = ft.jit(f).explain(x)
    assert "fused loops: 1\n" in report
    assert "steps shared among threads: 1\n" in report
    assert_allclose(natively(f, x), f(x), rtol=1e-14)


def test_the_slope_of_a_probit_likelihood_holds_far_into_the_tail():
    x = np.concatenate([-np.logspace(-1, 12, 40), np.linspace(0, 30, 20)])
    with mpmath.workdps(60):
        want = [float(mpmath.npdf(each) / mpmath.ncdf(each)) for each in x]
    assert_allclose(natively(ft.grad(lambda x: sc.log_ndtr(x).sum()), x), want, rtol=1e-12)


def test_scipys_own_error_settings_hold():
    compiled = ft.jit(lambda x: sc.gamma(x))
    poles = -np.ones(40)
    assert np.isnan(compiled(poles)).all()
    with sc.errstate(all="raise"), pytest.raises(sc.SpecialFunctionError):
        compiled(poles)
