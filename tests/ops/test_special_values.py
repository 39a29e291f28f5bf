"""Native code gives NumPy's results at the edges of every dtype, as scalars and in loops."""

import itertools

import numpy as np
import pytest

import functrans as ft
from functrans._array.ufuncs import POINTWISE_UFUNCS

DTYPES = [np.dtype(code) for code in "?bBiqQefdD"]
CHUNK = 4  # few enough elements to become scalars

# Correctly rounded or exact, so not even the last bit may differ. For the rest a few bits may.
EXACT = {
    *("add", "subtract", "multiply", "divide", "negative", "positive", "reciprocal", "square"),
    *("sqrt", "floor", "ceil", "rint", "trunc", "floor_divide", "remainder", "fmod", "divmod"),
    *("modf", "frexp", "ldexp", "nextafter", "spacing", "heaviside", "sign", "copysign"),
    *("absolute", "fabs", "conjugate", "maximum", "minimum", "fmax", "fmin"),
}
# Which of 0.0 and -0.0 wins a tie depends, in NumPy, on the processor and the array's length.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max]
        return np.array(near + [-1, -2, -7, limits.min + 1, limits.min] * (limits.min < 0), dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, limits.eps, 0.1, 0.5, 1, 1.5, 2, 2.5, 3]
    sizes = np.array([*sizes, 100, 720, limits.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def grid(*columns):
    """Every combination, repeated to fill whole chunks and to be long enough for a loop."""
    flat = [x.ravel() for x in np.meshgrid(*columns)]
    return [np.resize(x, CHUNK * max(-(-x.size // CHUNK), 25)) for x in flat]


def operands_for(ufunc):
    for dtype in DTYPES:
        columns = [edges(dtype)] * ufunc.nin
        if ufunc is np.ldexp:
            columns[1] = np.array([0, 1, -1, 130, -1074, 1024, 2**31 - 1, -(2**31)], np.intc)
        if ufunc is np.power and dtype.kind == "i":  # a negative power raises
            columns[1] = columns[1][columns[1] >= 0]
        try:
            ufunc(*grid(*columns))
        except TypeError:
            continue
        yield grid(*columns)


def agrees(got, want, ulps, either_zero):
    if want.dtype.kind == "c":
        parts = ((got.real, want.real), (got.imag, want.imag))
        close = abs(got - want) <= 4 * np.finfo(want.dtype).eps * abs(want)
        exact = np.logical_and(*(agrees(a, b, 4, either_zero) for a, b in parts))
        return exact | (close & np.isfinite(want) & (want != 0))
    if want.dtype.kind != "f":
        return got == want
    same = (got == want) & (either_zero | (np.signbit(got) == np.signbit(want)))
    gap = abs(want) - np.nextafter(abs(want), 0)
    close = np.isfinite(want) & (want != 0) & (abs(got - want) <= ulps * gap)
    return same | close | (np.isnan(got) & np.isnan(want))


def assert_agrees(got, want, operands, *, ulps=0, either_zero=False):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    wrong = np.flatnonzero(~agrees(got, want, ulps, either_zero))
    cases = [f"{[x[i] for x in operands]} gave {got[i]!r}, not {want[i]!r}" for i in wrong[:5]]
    assert not cases, f"{len(wrong)} wrong: " + "; ".join(cases)


def run_whole(function, cases):
    """All dtypes in one program, because compiling is most of the cost."""
    return ft.jit(lambda cases: [function(*case) for case in cases], backend="native")(cases)


def run_in_chunks(function, cases):
    compiled = ft.jit(lambda cases: [function(*case) for case in cases], backend="native")
    longest = max(len(case[0]) for case in cases)
    padded = [[np.resize(x, (longest, *x.shape[1:])) for x in case] for case in cases]
    chunks = [
        compiled([[x[start : start + CHUNK].copy() for x in case] for case in padded])
        for start in range(0, longest, CHUNK)
    ]
    return [
        [np.concatenate(pieces)[: len(case[0])] for pieces in zip(*results, strict=True)]
        for case, results in zip(cases, zip(*chunks, strict=True), strict=True)
    ]


def check(run, function, cases, **leeway):
    for case, results in zip(cases, run(function, cases), strict=True):
        for got, want in zip(results, function(*case), strict=True):
            assert_agrees(got, want, case, **leeway)


both_paths = pytest.mark.parametrize("run", [run_in_chunks, run_whole], ids=["scalars", "loops"])


@both_paths
@pytest.mark.parametrize("ufunc", POINTWISE_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_native_ufuncs_agree_at_special_values(ufunc, run):
    def results(*operands):
        return ufunc(*operands) if ufunc.nout > 1 else [ufunc(*operands)]

    name, cases = ufunc.__name__, list(operands_for(ufunc))
    check(run, results, cases, ulps=0 if name in EXACT else 4, either_zero=name in EITHER_ZERO)


@both_paths
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "any", "all"])
def test_native_extremes_agree_at_special_values(name, run):
    rows = [np.stack(grid(edges(dtype), edges(dtype)), axis=1)[:, [0, 1, 0]] for dtype in DTYPES]
    check(run, lambda x: [getattr(np, name)(x, axis=1)], [[x] for x in rows], either_zero=True)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_a_native_extreme_of_a_long_row_finds_a_special_value_anywhere(name):
    function = getattr(np, name)
    compiled = ft.jit(lambda x: function(x), backend="native")
    for special, position in itertools.product([np.nan, np.inf, -np.inf], [0, 1, 77, 201, 202]):
        x = np.sin(np.arange(203.0))
        x[position] = special
        np.testing.assert_equal(compiled(x), function(x))


@both_paths
@pytest.mark.parametrize("target", DTYPES, ids=str)
def test_native_casts_agree_at_special_values(target, run):
    def defined(x):
        """C leaves it open what a float becomes in an integer dtype that cannot hold it."""
        if x.dtype.kind != "f" or target.kind not in "iu":
            return x
        return x[
            (x.astype(float) >= np.iinfo(target).min) & (x.astype(float) < np.iinfo(target).max)
        ]

    sources = [dtype for dtype in DTYPES if dtype.kind != "c" or target.kind in "bc"]
    check(run, lambda x: [x.astype(target)], [grid(defined(edges(dtype))) for dtype in sources])
