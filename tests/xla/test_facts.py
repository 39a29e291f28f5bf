"""Where plain JAX silently differs from NumPy, the XLA backend does not, or docs/xla.md says so."""

import contextlib
import os
import subprocess
import sys
import threading

import numpy as onp
import pytest
from numpy import array, inf, nan
from numpy.linalg import LinAlgError
from numpy.testing import assert_array_equal
from op_table.compare import assert_same

import functrans as ft
import functrans.numpy as np

jax = pytest.importorskip("jax")


def on_xla(f):
    return ft.jit(f, backend="xla")


def both(code):
    return (eval(f"lambda x, y=None: ({code})", {"np": module}) for module in (np, onp))


def with_nan(*shape):
    x = onp.ones(shape)
    x.flat[7] = nan
    return x


BIT_FOR_BIT = [
    ("x + 0", array([2**40 + 1])),
    ("x + 1e-12", array([1.0])),
    ("x + y, x / x", array([2**40 + 1]), array([1], "f4")),
    ("x / y, np.mean(x), np.sqrt(x)", array([1, 2], "i4"), array([3, 7], "i4")),
    ("np.cumsum(x), np.searchsorted(x, x)", array([100, 100], "i1")),
    ("x < 300", array([100], "i1")),
    ("x == y", array([2**53 + 1], "u8"), array([2**53])),
    ("np.max(x), np.min(x), np.argmax(x), np.max(x * np.nan)", with_nan(5000)),
    ("np.max(x, 0), np.min(x, 1)", with_nan(100, 100)),
    ("np.argsort(x, kind='stable')", onp.arange(100.0) % 3),
    ("np.floor(x / 49)", array([49.0, 98.0])),
    ("x / 1e308", array([1e308])),
    ("(x + 1e16) - 1e16", array([1.0])),
    ("np.log(np.exp(x))", array([1000.0])),
    ("x * (x > 0)", array([nan, -1.0])),
    ("x / 1e200 / 1e200", array([1e300])),
    ("x + 0.0", array([-0.0])),
    ("np.sqrt(x * x - y * y), x**2 - y * y", array([0.1, 0.3]), array([0.1, 0.3])),
    ("np.exp2(x), np.log2(2**x)", onp.arange(-60.0, 60)),
    ("np.log10(x)", array([float(10**n) for n in range(20)])),
    ("np.hypot(x, y), abs(x + 1j * y)", array([5.0, 20, 119]), array([12.0, 21, 120])),
    ("x[y]", array([10, 20, 30]), array([-1, -3])),
    ("x // y, x % y", array([7, -7, 0, -(2**63)]), array([0, 0, 0, -1])),
    ("x // y", array([7], "u1"), array([0], "u1")),
    ("x ** y", array([3, 2]), array([70, 64])),
    ("x.astype('i4')", array([nan, inf])),
    ("x.astype('u1')", array([-1.5, 300.0])),
    ("np.round(x), np.round(x, 2)", array([2.5, 0.57])),
    ("np.sqrt(x)", array([complex(-1, -0.0)])),
    ("x ** 0.5", array([-inf, -0.0])),
    ("x % -3", array([6.0])),
    ("np.cumprod(x), np.prod(x)", array([0, 1e200, 1e200, 1e200])),
    ("np.cumprod(x)", array([2.0**900, 1, 2.0**-600, 2.0**-600])),
    ("np.linalg.eigvalsh(x), np.linalg.cholesky(x)", array([[1.0, 100], [2, 5]])),
    ("np.linalg.eigvals(x), np.linalg.pinv(x)", onp.diag([1, 3e-15])),
    ("x * 2", array([1.5, 3.1], ">f8")),
]


@pytest.mark.parametrize("case", BIT_FOR_BIT, ids=lambda case: case[0])
def test_results_are_numpys_bit_for_bit(case):
    (ours, numpys), arguments = both(case[0] + ","), case[1:]
    with onp.errstate(all="ignore"):
        for got, want in zip(on_xla(ours)(*arguments), numpys(*arguments), strict=True):
            assert_array_equal(got, want, strict=True)
            assert_array_equal(*(onp.signbit(onp.real(x)) & (x == x) for x in (got, want)))


def test_a_small_determinant_keeps_its_digits():
    a = onp.outer([1, 2, 3.3], [0.7, 1.1, 5]) + 1e-7 * onp.eye(3)
    assert on_xla(np.linalg.det)(a) == pytest.approx(onp.linalg.det(a), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("code", "arguments", "error"),
    [
        ("x + 300", [array([1], "i1")], OverflowError),
        *(("x[y]", [onp.ones(3), array([i])], IndexError) for i in (3, -4, 2**32 + 1)),
        ("np.take(x, y)", [onp.ones(3), array([5])], IndexError),
        ("x ** y", [array([2]), array([-1])], ValueError),
        ("np.nanargmax(x)", [array([nan, nan])], ValueError),
        ("np.linalg.inv(x)", [onp.ones((2, 2))], LinAlgError),
        ("np.linalg.solve(x, y)", [onp.ones((2, 2)), onp.zeros(2)], LinAlgError),
        ("np.linalg.cholesky(x)", [-onp.eye(2)], LinAlgError),
        ("np.linalg.svd(x)", [onp.full((2, 2), nan)], LinAlgError),
    ],
)
def test_errors_are_numpys(code, arguments, error):
    ours, numpys = both(code)
    for f in (numpys, on_xla(ours)):
        with pytest.raises(error):
            f(*arguments)


def write(x, i, values):
    x[i] = values


def test_a_write_out_of_range_raises_and_leaves_the_argument_alone():
    x = onp.zeros(3)
    with pytest.raises(IndexError):
        on_xla(write)(x, array([0, 5]), 1.0)
    assert not x.any()


def test_the_last_of_repeated_writes_wins():
    got, want = onp.zeros((2, 50))
    i, values = onp.random.default_rng(0).integers(-50, 50, 20_000), onp.arange(20_000.0)
    on_xla(write)(got, i, values)
    write(want, i, values)
    assert_array_equal(got, want)


def test_errstate_is_obeyed():
    with onp.errstate(all="raise"), pytest.raises(FloatingPointError):
        on_xla(lambda x: 1 / x)(onp.zeros(2))


def test_a_warm_cache_does_not_misread_other_kinds_of_array():
    f = on_xla(lambda x: x * 2)
    f(onp.ones(2))
    assert_array_equal(f(array([1.5, 3.1], ">f8")), [3, 6.2])
    for x in (onp.ma.array([1.0, 2], mask=[0, 1]), onp.ones(2, onp.longdouble) / 3):
        with contextlib.suppress(ft.FuncTransError):
            got = f(x)
            assert (type(got), got.dtype, got.tolist()) == (type(x), x.dtype, (x * 2).tolist())


def test_results_are_writeable_and_have_numpys_layout_and_memory_of_their_own():
    memory = onp.ones(100_008)
    start = -memory.ctypes.data % 64 // 8  # XLA takes aligned memory without a copy
    x = memory[start : start + 100_000].reshape(100, -1)
    same, turned = on_xla(lambda x: (x.copy(), x.T * 2))(x)
    x[:] = 7
    assert (same == 1).all() and (turned == 2).all()
    assert same.flags.writeable and turned.flags.f_contiguous


@pytest.mark.parametrize("size", [3, 3000])
def test_constants_are_read_at_each_use_and_again_after_an_edit(size):
    weights = onp.ones(size)

    def f(x):
        unit, total = onp.zeros(size), 0
        for i in range(3):
            unit[:] = 0
            unit[i] = 1
            total = total + (x * weights) @ unit
        return total

    compiled, x = on_xla(f), onp.arange(1.0, size + 1)
    assert compiled(x) == f(x)
    weights[1] = 5
    assert compiled(x) == f(x)


def decays(x):
    return ft.fori_loop(0, 2, lambda i, v: v * 1e-155, x) > 0


@pytest.mark.parametrize(
    ("f", "value", "flushed"),
    [
        (lambda x: x > 0, 1e-310, False),
        (lambda x: np.log(x), 1e-310, -inf),
        (lambda x: np.exp(x), -720.0, 0),
        (decays, 1.0, False),
    ],
)
def test_subnormals_are_flushed_as_documented_and_debug_mode_knows(f, value, flushed):
    assert f(array([value])) != flushed
    with ft.debug_mode():
        assert on_xla(f)(array([value])) == flushed


def test_debug_mode_knows_that_long_sums_round_otherwise():
    x = onp.full(1_000_000, 0.1, "f4")
    with ft.debug_mode():
        got = on_xla(lambda x: np.cumsum(x)[-1])(x)
    assert got == pytest.approx(onp.cumsum(x)[-1], rel=0.02)


def test_debug_mode_catches_a_wrong_rule(monkeypatch):
    from functrans._compile.xla.rules import BY_KIND

    monkeypatch.setitem(BY_KIND["f"], "sin", BY_KIND["f"]["tan"])
    with ft.debug_mode(), pytest.raises(ft.InvariantError, match="compiled code gave"):
        on_xla(lambda x: np.sin(x))(array([1e-310, 0.5]))


def mixed(x):
    return x + x[0] + 1e-12, x * x.astype("i4"), np.log(-x), 1 / (x - x)


X = onp.arange(1.0, 7).reshape(2, 3)
with onp.errstate(all="ignore"):
    MIXED = X + X[0] + 1e-12, X * X, X * nan, X * inf


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("enable_x64", False),
        ("numpy_rank_promotion", "raise"),
        ("numpy_dtype_promotion", "strict"),
        ("debug_nans", True),
        ("debug_infs", True),
        ("transfer_guard", "disallow"),
        ("disable_jit", True),
        ("no_tracing", True),
        ("checking_leaks", None),
    ],
)
def test_the_users_configuration_neither_changes_nor_reaches_us(setting, value):
    with getattr(jax, setting)(*[value] * (value is not None)):
        before = dict(jax.config.values)
        got = on_xla(mixed)(X)
        assert jax.config.values == before
    assert_array_equal(got, MIXED, strict=True)


def test_float64_is_kept_in_another_thread_and_inside_a_jax_trace():
    found, compiled = [], on_xla(mixed)
    thread = threading.Thread(target=lambda: found.append(compiled(X)))
    thread.start()
    thread.join()
    jax.jit(lambda: found.append(on_xla(mixed)(X)))()
    assert_same(found, [MIXED, MIXED])


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", "import numpy as np, functrans as ft\n" + code],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_jax_the_message_says_how_to_get_it():
    code = """
import sys
assert "jax" not in sys.modules
sys.modules["jax"] = None
for use in (lambda: ft.jit(abs, backend="xla"), ft.make_fx(abs)(1.0).to_jax):
    try:
        use()
    except ft.UnsupportedError as error:
        print(error)
"""
    assert run_python(code).count("[jax]") == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fast_math_flags_and_a_fork_change_nothing():
    code = """
import os, signal
f = ft.jit(lambda x: ((x + 1e16) - 1e16, x != x, np.maximum(x, 0)), backend="xla")
x = np.resize([1, np.nan], 1_000_000)
np.testing.assert_equal(f(x), f.__wrapped__(x))
if os.fork() == 0:
    signal.alarm(30)
    np.testing.assert_equal([f(x), f(x[1:])], [f.__wrapped__(x), f.__wrapped__(x[1:])])
    os._exit(0)
assert os.wait()[1] == 0
"""
    run_python(code, XLA_FLAGS="--xla_cpu_enable_fast_math=true --xla_cpu_enable_fast_min_max=true")
