"""pandas objects, masked arrays and other array-likes mean beside traced values what they mean."""

import linecache
import operator
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import functrans as ft
import functrans.numpy as fnp

X = np.array([0.5, 1.25, 2.0])
POINTS = np.stack([X, X[::-1] + 0.3])


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Doubling(np.ndarray):
    def __mul__(self, other):
        return 2 * np.asarray(self) * other


class Holder:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


NAMES = {
    "np": np,
    "fnp": fnp,
    "pd": pd,
    "scipy": scipy,
    "Holder": Holder,
    "s": pd.Series([1.0, np.nan, 4.0], list("cab"), name="s"),
    "t": pd.Series([2.0, 3.0, 5.0, 7.0], list("abde"), name="t"),
    "n": pd.Series([3, 1, 2], [2, 0, 1]),
    "w": pd.Series([0.5, 2.0, 3.0], list("wuv")),
    "df": pd.DataFrame([[1.0, 2, np.nan], [4, 3, 6]], list("ab"), list("uvw")),
    "full": pd.DataFrame({"u": [1.0, 2], "v": [3, 5], "w": [0.5, 4]}, list("ba")),
    "m": np.ma.masked_invalid([1.0, np.nan, 3.0]),
    "grid": np.ma.array([[1.0, 2, 0], [4, 5, 6]], mask=[[0, 1, 0], [0, 1, 1]]),
    "tagged": np.array([1.0, 2, 3]).view(Tagged),
    "doubling": np.array([1.0, 2, 3]).view(Doubling),
}
REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max")

LABELLED = [
    *("x * s", "s - x", "x[0] / s", "s ** x[1]", "np.multiply(x, s)", "np.hypot(s, x)"),
    *(
        "x * s + t",
        "t / (x * s)",
        "(x * s) - (x * w)",
        "np.maximum(x * s, t)",
        "np.hypot(t, x * s)",
        "np.add(t, x * s)",
        "-abs(s * x)",
    ),
    *("df * x", "x[0] - df", "df * x + w", "w - df * x", "df * x - full", "(x * w) * df"),
    *("np.exp(-df * x)", "scipy.special.expit(s * x)", "np.ones(3) / (s * x)", "s * x * [1, 2, 3]"),
    *("(x * n)[0]", "(x * n).iloc[0]", "(x * n).loc[[1, 2]]", "(x * s)['a':]", "(x * s).b"),
    *("(df * x).u", "(df * x)[['w', 'u']]", "(df * x).loc['b']", "(df * x).iloc[:, 1:]"),
    *("(df * x).at['a', 'v']", "(df * x).T", "(df * x).to_numpy()", "(s * x).values"),
    *(f"(s * x).{name}()" for name in (*REDUCTIONS, "median", "cumsum", "cumprod")),
    *(f"(df * x).{name}({axis})" for name in REDUCTIONS for axis in ("", "axis=1")),
    *(f"np.{name}({of} * x)" for name in (*REDUCTIONS, "cumsum") for of in ("s", "df")),
    *("(s * x).count() * x", "(df * x).count() * x", "(s * x).sum(skipna=False)"),
    *("(s * x).std(ddof=0)", "(df * x).sum(min_count=2)", "np.mean(df * x, axis=0)"),
    *("full @ x", "full.dot(x)", "full @ (x * w)", "x @ full.T", "w @ x", "x @ w", "(x * w) @ w"),
    *("(full * x) @ w", "(full * x).T @ full", "np.matmul(full, x)", "np.dot(full, x)"),
    *(
        "full @ np.outer(x, x)",
        "x.dot(w)",
        "np.matmul(x, full.T)",
        "w.mul(x)",
        "np.ones(2) @ (full * x)",
    ),
    *("np.where(s * x > 1, s * x, 0)", "np.concatenate([x, s * x])", "np.outer(x, w)"),
    *("np.average(x, weights=w)", "np.linalg.norm(w * x)", "np.stack([x, w])", "x[n - 1]"),
    *("np.polyval(x, w)", "np.diff(w * x)", "np.nansum(s * x)", "fnp.asarray(w * x)"),
    *("(s * x).fillna(x[0])", "(s * x).where(s * x > 1, -x)", "(s * x).mask(s > 2)"),
    *("(s * x).clip(0.6, 3)", "np.clip(w, x[1], 2.5)", "(w * x).diff()", "(df * x).shift(1)"),
    *("(s * x).add(t, fill_value=1)", "(df * x).mul(t, axis=0)", "(df * x).rsub(w)"),
    *("(s * x).sort_index()", "(s * x).reindex(list('bz'))", "(s * x).to_frame()"),
    *("(s * x).reset_index(drop=True)", "(s * x).isna() * x", "(s * x > 1).sum() * x"),
    *("sum(w * x)", "len(df * x) * x", "sum(c.sum() for _, c in (df * x).items())"),
    *("x * isinstance(s * x, pd.Series)", "x * ('a' in s * x)", "x * len((df * x).columns)"),
    "y = x * s; z = y; y += t; out = z",
    "y = x * s; z = y[:]; y['a'] = x[0]; y.iloc[0] = 7; out = y + z",
    "y = df * x; y['z'] = y.u * t; y.loc['a', 'w'] = x[1]; out = y",
    "y = x * s; y.name = 'y'; y.index = [4, 5, 6]; out = y",
    "y = x * 1; y += w; out = y",
    "y = x * 1; y[:] = x * w; y[1:] -= w[1:]; out = y",
    "y = x * 1; z = y; y += w; y['w'] = 2; y *= 3; out = z",
    "np.modf(1.1 * x * w)[0]",
    "y = x[0]; y += w; out = y",
]
MASKED = [
    *("m - x", "x * m", "x[0] / m", "m ** x", "np.add(m, x)", "np.exp(m * x)", "-(grid * x)"),
    *(
        "x / grid",
        "np.log(m - x - 0.1)",
        "np.sqrt(x - m)",
        "(m - 1.9 * x) ** 0.5",
        "m * (grid + x)",
    ),
    *(f"(grid + x).{name}({axis})" for name in REDUCTIONS[:3] for axis in ("", "0", "1")),
    *(f"np.{name}(grid * x)" for name in (*REDUCTIONS, "cumsum")),
    *("(grid * x).var(1)", "(grid * x).max(0)", "(m * x).std(ddof=1)", "(m * x).count() * x"),
    *("(m * x).filled(2)", "(m * x)[2]", "(m * x)[1:]", "(grid * x).T", "(grid * x).ravel()"),
    *("(m * x).compressed()", "np.ma.getmaskarray(m * x) * x", "(x > m).sum() * x"),
    *("np.sum(np.log(m - x - 0.1))", "np.ones(3) / (m * x)", "np.ma.filled(m * x, 0)"),
]
OTHERS = [
    *("tagged * x", "x - tagged", "tagged @ x", "np.dot(tagged, x)", "np.stack([x, tagged])"),
    *("x * Holder(np.ones(3))", "Holder(x) * x", "np.add(x, Holder(x))", "x @ Holder(x)"),
    *("np.dot(x, Holder(x))", "fnp.sin(Holder(x))", "np.concatenate([x, Holder(x)])"),
    "xp = x.__array_namespace__(); out = xp.concat([xp.sin(x), xp.ones(2)])",
    "out = x * any(map(scipy.sparse.issparse, (x, x[0], x.item(0))))",
]
CASES = LABELLED + MASKED + OTHERS


def function_of(source):
    body = source if "out = " in source else f"out = {source}"
    text, filename = f"def function(x):\n    {body}\n    return out\n", f"<case {source}>"
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    exec(compile(text, filename, "exec"), names := dict(NAMES))
    return names["function"]


def numbers(out):
    """A result as a bare array, with zero for whatever is missing."""
    if isinstance(out, np.ma.MaskedArray):
        return out.filled(0)
    values = out.to_numpy() if isinstance(out, pd.Series | pd.DataFrame) else out
    return np.where(np.isnan(values), 0, values)


def assert_same(actual, expected):
    if isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, rtol=1e-12)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)
    elif isinstance(expected, np.ma.MaskedArray):
        np.testing.assert_array_equal(actual.mask, np.ma.getmaskarray(expected))
        np.testing.assert_allclose(actual.filled(0), expected.filled(0), 1e-12)
    else:
        assert type(actual) is np.ndarray or np.isscalar(actual)
        np.testing.assert_allclose(actual, expected, 1e-12)


@pytest.fixture(autouse=True)
def without_numpys_warnings():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("source", CASES)
def test_jit_returns_the_real_object(source):
    f = function_of(source)
    compiled = ft.jit(f, backend="numpy")
    for x in POINTS:
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("source", CASES)
def test_vmap_of_grad_gives_the_slope(source):
    f = function_of(source)

    def loss(x):
        return np.sum(np.sin(numbers(f(x))))

    steps = 1e-6 * np.eye(3)
    slopes = [[(loss(x + h) - loss(x - h)) / 2e-6 for h in steps] for x in POINTS]
    np.testing.assert_allclose(ft.vmap(ft.grad(loss))(POINTS), slopes, 1e-5, 1e-6)


@pytest.mark.parametrize("source", ["np.sum((s - x) ** 2) + (df * x).std().sum()", "(m / x).var()"])
def test_missing_values_do_not_poison_any_derivative(source):
    f = function_of(source)
    slopes = ft.jit(ft.vmap(ft.grad(f)))(POINTS)
    assert np.isfinite(slopes).all() and np.isfinite(ft.hessian(f)(X)).all()
    np.testing.assert_allclose(slopes, [ft.jacfwd(f)(x) for x in POINTS])


@pytest.mark.parametrize("source", ["y = s * x; out = y[y > 1]", "(df * x).dropna(axis=1)"])
def test_a_selection_by_value_is_guarded(source):
    f = function_of(source)
    compiled = ft.jit(f)
    for x in POINTS:
        assert_same(compiled(x), f(x))
    np.testing.assert_allclose(ft.vmap(f)(POINTS[[0, 0]]), [f(POINTS[0])] * 2)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_routed_code_keeps_the_meaning_too(name):
    def f(x):
        total = np.zeros(3) + NAMES["w"] * x
        return getattr(np, name)(NAMES["s"] * x) + np.std(NAMES["m"] - x) + np.asarray(total)[0]

    np.testing.assert_allclose(ft.jit(ft.plain_numpy(f))(X), f(X))


def test_vmap_stacks_results():
    series, masked = function_of("s * x"), function_of("m * x")
    assert_same(ft.vmap(series)(POINTS), np.stack([series(x) for x in POINTS]))
    assert_same(ft.vmap(masked)(POINTS), np.ma.stack([masked(x) for x in POINTS]))


def test_a_labelled_value_passes_through_a_nested_transform():
    inner = ft.jit(lambda y: (y + NAMES["t"]).sum())
    np.testing.assert_allclose(ft.grad(lambda x: inner(x * NAMES["s"]))(X), [0, 0, 4])


def test_constants_can_update_a_real_object():
    def f(x):
        total = NAMES["w"].copy()
        total += fnp.ones(3)
        return (total * x).sum()

    np.testing.assert_allclose(ft.grad(f)(X), NAMES["w"] + 1)


def test_constants_stay_real_pandas():
    def f(x):
        return x * (fnp.ones(3) * NAMES["w"]).rolling(2).sum().max()

    np.testing.assert_allclose(ft.jit(f)(X), 5 * X)


@pytest.mark.parametrize("source", ["s * x > t", "x[:2] * s", "(s * x)['z']", "bool(s * x)"])
def test_the_errors_are_those_of_pandas(source):
    with pytest.raises((ValueError, KeyError)) as plain:
        function_of(source)(X)
    with pytest.raises(plain.type):
        ft.jit(function_of(source))(X)


@pytest.mark.parametrize("transform", [ft.make_fx, ft.jacrev])
@pytest.mark.parametrize(
    "source",
    [
        *("(s * x).rolling(2)", "(s * x).reset_index()", "(s * x).shift(1, fill_value=0)"),
        *("np.clip(x, s, 9)", "np.add.reduce(s * x)", "np.argmax(s * x)"),
        *("x * s.astype('Float64')", "x * n.index", "np.multiply(x, n.index)"),
        *("y = df.copy(); y['u'] = x[:2]; out = y", "y = df.copy(); y['u'] = x[0] * t; out = y"),
        *(
            "y = w.copy(); y += x; out = y",
            "df.mul(x[0])",
            "s.apply(lambda v: v * x[0]).sum()",
            "m * (s * x)",
        ),
        *("(m * x).data", "np.dot(m, x)", "np.concatenate([m * x, x])", "np.ma.exp(m * x)"),
        *("y = m * x; y += 1; out = y", "y = x * 1; y += m; out = y", "x * doubling"),
        *("x * np.asmatrix(np.ones(3))", "x.tobytes()"),
    ],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_rest_is_refused(source, transform):
    with pytest.raises(ft.FuncTransError):
        transform(function_of(source))(X)


def test_the_bytes_of_integers_are_guarded():
    table = {np.array([1, 2]).tobytes(): 3.0, np.array([2, 1]).tobytes(): 5.0}
    compiled = ft.jit(lambda x, key: x * table[key.tobytes()])
    assert [compiled(1.0, np.array(key)) for key in ([1, 2], [2, 1])] == [3, 5]


def test_dot_is_unchanged_for_other_operands():
    ft.grad(operator.neg)(1.0)
    assert NAMES["w"].dot(other=X) == NAMES["w"].to_numpy() @ X


def test_pandas_is_not_imported_unasked():
    script = (
        "import sys, numpy as np, functrans as ft;"
        "ft.grad(lambda x: (np.ma.array([1.0]) * x).sum())(1.0);"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
