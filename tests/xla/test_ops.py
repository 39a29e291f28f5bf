"""Every entry of the lowering table gives NumPy's results, special values included.

XLA compiles slowly, so each entry is tested directly, and of the op table only one sample in forty
and those that raise. FUNCTRANS_JAX_ALL=1 runs every sample.
"""

import functools
import os

import numpy as np
import pytest
import scipy.special
from op_table.compare import assert_behaves_as_numpy, assert_same
from op_table.table import TABLE
from ops.test_special_values import EITHER_ZERO, EXACT, assert_agrees, edges, grid

import functrans as ft
import functrans.numpy as fnp
import functrans.scipy
from functrans._core.dispatch import OPS
from functrans._ir.passes import optimise
from functrans._transforms.proxy import trace_program

jax = pytest.importorskip("jax")

from functrans._compile.xla import rules, settings  # noqa: E402
from functrans._compile.xla.compiled import XlaProgram  # noqa: E402
from functrans._compile.xla.lowering import SUCCESS, Tracing  # noqa: E402

EVERYTHING = os.environ.get("FUNCTRANS_JAX_ALL") == "1"
DTYPES = [np.dtype(code) for code in "?bBiqQfdFD"]
ENTRIES = {(kind, name) for kind, table in rules.BY_KIND.items() for name in table}
ULPS = 8  # for what is not correctly rounded; docs/xla.md promises it


@pytest.fixture(autouse=True)
def _quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def entries_in(program):
    return set(map(rules.entry_of, optimise(program).nodes)) - {None}


def each_on_xla(programs, cases):
    """Each row of each case by itself, so that one sent to NumPy does not excuse the others."""

    def row(program, *operands):
        return Tracing([], exact=True).inner(program, SUCCESS, operands)

    def rows(cases):
        pairs = zip(programs, cases, strict=True)
        return [jax.vmap(functools.partial(row, program))(*case) for program, case in pairs]

    with settings.scope():
        found = settings.compiled(rows)(cases)
    return [(np.asarray(status) == SUCCESS, np.asarray(out)) for status, [out] in found]


def is_subnormal(x):
    if x.dtype.kind == "c":
        return is_subnormal(x.real) | is_subnormal(x.imag)
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny) if x.dtype.kind == "f" else x != x


def check_rows(function, reference, cases, ulps=0, either_zero=False):
    programs = [trace_program(lambda *xs: [function(*xs)], *(x[0] for x in case)) for case in cases]
    for case, (trusted, got) in zip(cases, each_on_xla(programs, cases), strict=True):
        want = reference(*case)
        assert trusted.any()
        for x in (*case, want):
            trusted = trusted & ~is_subnormal(x).reshape(len(x), -1).any(1)
        operands = [x[trusted].repeat(want[0].size, 0) for x in case]
        got, want = got[trusted].ravel(), want[trusted].ravel()
        if reference is np.logaddexp:  # a sum that cancels has no digits of its own
            got, want = (np.where(abs(want) < 0.5, x + 1, x) for x in (got, want))
        is_hypot = reference is np.absolute and case[0].dtype.kind == "c"
        assert_agrees(got, want, operands, ulps=ULPS if is_hypot else ulps, either_zero=either_zero)


def ordinary(dtype, seed):
    """Numbers of many sizes, where an approximation may be poor although the edges are right."""
    generator = np.random.default_rng(seed)
    if dtype.kind not in "fc":
        return generator.integers(-100, 100, 4000).astype(dtype)
    sizes = np.concatenate([np.ones(2000), 10 ** generator.uniform(-8, 3, 2000)])
    real, imaginary = generator.normal(size=(2, 4000)) * sizes
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def dtypes_of(name):
    return [dtype for dtype in DTYPES if (dtype.kind, name) in ENTRIES]


UFUNCS = {
    name: ufunc
    for name in sorted({name for _, name in ENTRIES} - {"matmul"})
    if isinstance(ufunc := getattr(np, name, getattr(scipy.special, name, None)), np.ufunc)
}
OWN_POINTWISE = {"scale": 2, "scale_either": 2, "divide_or_zero": 2, "squared_magnitude": 1}
OWN_POINTWISE |= {
    "complex": 2,
    "real": 1,
    "imag": 1,
    "logistic": 1,
    "fraction": 1,
    "hypot_slope": 2,
}
OWN_POINTWISE |= {f"{name}_slope": 1 for name in ("tanh", "arcsin", "arctan", "arctanh")}
POINTWISE = {name: ufunc.nin for name, ufunc in UFUNCS.items()} | OWN_POINTWISE


@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise_ops_agree_at_special_and_ordinary_values(name):
    assert functrans.scipy.special  # which declares its ops
    op, cases = OPS[name], []
    for dtype in dtypes_of(name):
        columns = enumerate(grid(*[edges(dtype)] * POINTWISE[name]))
        case = [np.concatenate([x, ordinary(dtype, seed)]) for seed, x in columns]
        if name == "tanh_slope":  # given a saturated tanh, its kernel too works from x alone
            case.append(np.ones_like(case[0]))
        cases.append(
            [x[case[1] >= 0] for x in case] if (dtype.kind, name) == ("i", "power") else case
        )
    either_zero = name in EITHER_ZERO or name.startswith("scale")
    ulps = 0 if name in EXACT else ULPS
    check_rows(op, UFUNCS.get(name, op.kernel), cases, ulps=ulps, either_zero=either_zero)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum"])
def test_no_constant_operand_is_simplified_away(name, never_falls_back):
    def f(x):
        pairs = [pair for c in (0.0, -0.0, 1.0, -1.0, np.inf, np.nan) for pair in ((x, c), (c, x))]
        return [*(UFUNCS[name](*pair) for pair in pairs), UFUNCS[name](x, x)]

    x = np.array([0.0, -0.0, 0.1, -3, np.inf, -np.inf, np.nan])
    for got, want in zip(ft.jit(f, backend="xla")(x), f(x), strict=True):
        assert_agrees(got, want, [x], either_zero=name in EITHER_ZERO)


ALONG_ROWS = ["max", "min", "argmax", "argmin", "argsort", "any", "all"]
ALONG_ROWS += ["sum", "prod", "cumsum", "cumprod"]


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_reductions_agree_at_special_values(name):
    def params(x):
        if name.startswith(("arg", "cum")):
            return {"axis": x.ndim - 1}
        return {"axes": (x.ndim - 1,)}

    def reference(x):
        extra = {"dtype": x.dtype} if name.endswith(("sum", "prod")) else {}
        return getattr(np, name)(x, axis=1, **extra)

    cases = [[np.stack(grid(edges(dtype), edges(dtype)), axis=1)] for dtype in dtypes_of(name)]
    check_rows(lambda x: OPS[name](x, **params(x)), reference, cases, either_zero=True)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("target", DTYPES, ids=str)
def test_casts_agree_at_special_values(target):
    cases = [[edges(dtype)] for dtype in DTYPES]
    check_rows(lambda x: OPS["astype"](x, dtype=target), lambda x: x.astype(target), cases)


def moves(np, x, i):
    written = x.copy()
    written[i, 1:] = x[:3, :2]
    found = [] if x.dtype.kind == "c" else [np.searchsorted(np.sort(x[:, 0]), x, "right")]
    return [
        *found,
        *(x.T.reshape(-1), x[::-2, None, 1], x[i], written, np.broadcast_to(x, (2, 4, 3))),
        *(np.concatenate([x, x], 1), np.stack([x, x], 1), np.where(x[::-1] == x, x, x[:1])),
        ft.stop_gradient(x),
    ]


def sums(np, x, i):
    added = x.copy()
    np.add.at(added, i, x[1:])
    return [added, x @ x.T]


def factorises(np, x, i):
    a = x.T.conj() @ x + np.eye(3, dtype=x.dtype)
    spectrum = np.fft.fft(x, axis=0) if x.dtype.kind == "c" else np.fft.rfft(x, norm="ortho")
    return [
        *(np.linalg.inv(a), np.linalg.solve(a, x.T), np.linalg.cholesky(a), np.linalg.det(a)),
        *(np.linalg.cond(a, 1), np.linalg.eigvalsh(a), np.linalg.svdvals(x)),
        *(*np.linalg.slogdet(a), np.linalg.norm(x, axis=1), np.sort(x.real)),
        *(np.median(x.real), np.std(x.real, 0), np.std(np.floor(x.real**2 / 100), 1)),
        *(spectrum, np.fft.ifft(spectrum), np.fft.irfft(spectrum), np.fft.irfft(spectrum, 5)),
    ]


BY_DTYPE = [
    (program, dtype)
    for program, kinds in ((moves, "biufc"), (sums, "iufc"), (factorises, "fc"))
    for dtype in DTYPES
    if dtype.kind in kinds
]


def arguments_of(dtype):
    return ordinary(dtype, 0)[:12].reshape(4, 3), np.array([2, -1, 2])


def program_of(function, *arguments):
    return ft.make_fx(function)(*arguments)._program


@pytest.fixture
def never_falls_back(monkeypatch):
    """NumPy would give the right answer, and prove nothing."""
    run = XlaProgram.run

    def checked(self, arguments):
        outputs = run(self, arguments)
        assert outputs is not None
        return outputs

    monkeypatch.setattr(XlaProgram, "run", checked)


@pytest.mark.parametrize(("program", "dtype"), BY_DTYPE, ids=lambda x: getattr(x, "name", None))
def test_structural_ops_agree_in_every_dtype(program, dtype, never_falls_back):
    arguments = arguments_of(dtype)
    got = ft.jit(functools.partial(program, fnp), backend="xla")(*arguments)
    assert_same(got, program(np, *arguments))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("dtype", dtypes_of("solve_triangular"), ids=str)
def test_a_triangular_solve_reads_one_triangle_and_broadcasts(dtype, lower):
    a = ordinary(dtype, 0)[:9].reshape(3, 3) + 4 * np.eye(3, dtype=dtype)
    b = ordinary(dtype, 1)[:12].reshape(2, 3, 2)
    program = trace_program(lambda a, b: [OPS["solve_triangular"](a, b, lower=lower)], a, b)
    want = np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
    assert_same(XlaProgram(program).run([a, b]), [want])


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("tie_means", [np.arange(8.0).reshape(2, 4), np.array([[1.0, 1, 2, 2], [1, 2, 2, 2]])]),
        ("row_order", [np.array([[2, 2, 2], [0, 2, 2]], np.int32)]),
    ],
)
def test_ops_that_only_derivatives_use(name, operands):
    program = trace_program(lambda *xs: [OPS[name](*xs)], *operands)
    assert entries_in(program) == {(operands[0].dtype.kind, name)}
    assert_same(XlaProgram(program).run(operands), [OPS[name].kernel(*operands)])


def test_every_entry_of_the_lowering_table_is_reached():
    direct = {*POINTWISE, *ALONG_ROWS, "astype", "solve_triangular", "tie_means", "row_order"}
    reached = {(dtype.kind, name) for name in direct for dtype in dtypes_of(name)}
    for program, dtype in BY_DTYPE:
        reached |= entries_in(program_of(functools.partial(program, fnp), *arguments_of(dtype)))
    assert sorted(ENTRIES - reached) == []


@pytest.mark.parametrize("family", sorted({family for family, _ in TABLE}))
def test_the_op_table(family):
    failures = []
    samples = [sample for name, sample in TABLE if name == family and not sample.raises]
    for sample in samples if EVERYTHING else samples[::40]:
        try:
            assert_behaves_as_numpy(ft.jit(sample.ours, backend="xla"), sample)
        except Exception as error:
            failures.append(f"{sample}: {error!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("sample", [sample for _, sample in TABLE if sample.raises], ids=str)
def test_raises_what_numpy_raises(sample):
    with pytest.raises(sample.raises) as caught:
        ft.jit(sample.ours, backend="xla")(*sample.arguments())
    assert not isinstance(caught.value, ft.FuncTransError)
