"""What a function reads and leaves behind, and Python's protocols. Python gives each answer."""

import array
import collections
import collections.abc
import contextvars
import dataclasses
import functools
import hashlib
import importlib
import math
import os
import threading
import types
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.stats
from acceptance.checks import close, follows

import functrans as ft

# Some of these are right only by way of a loop, or of running uncompiled.
pytestmark = pytest.mark.filterwarnings("ignore:.*(vmap loops|without being compiled)")

X = np.array([0.5, 1.0, 2.0])


# State that changes between calls of a compiled function


@pytest.mark.parametrize("kind", [pd.DataFrame, pd.Series])
@pytest.mark.parametrize("passed", [True, False], ids=["argument", "captured"])
def test_jit_follows_pandas_data(kind, passed):
    data = kind([1.0, 2.0, 3.0])

    def edit():
        data.iloc[0] = 7.0

    if passed:
        follows(lambda x, given: x @ given.to_numpy(), edit, X, data)
    else:
        follows(lambda x: x @ data.to_numpy(), edit, X)


def test_jit_follows_a_user_dict_argument():
    options = collections.UserDict(gain=2.0)
    follows(lambda x, options: x * options["gain"], lambda: options.update(gain=5.0), X, options)


def test_jit_follows_the_coefficients_of_a_spline():
    spline = scipy.interpolate.CubicSpline(np.arange(6.0), np.arange(6.0) ** 2)
    follows(lambda x: x * spline(2.5), lambda: setattr(spline, "c", 2 * spline.c), X)


def test_jit_follows_a_chain_of_namespaces_read_through_vars():
    config = types.SimpleNamespace(solver=types.SimpleNamespace(first=1.0))
    follows(
        lambda x: x * sum(vars(config.solver).values()),
        lambda: setattr(config.solver, "second", 3.0),
        X,
    )


def test_jit_follows_an_attribute_read_through_vars():
    class Weights:
        pass

    weights = Weights()
    weights.first = 1.0
    follows(lambda x: x * sum(vars(weights).values()), lambda: setattr(weights, "second", 3.0), X)


def test_jit_follows_an_attribute_read_through_the_class():
    class Body:
        gravity = 9.8

    class Lander(Body):
        pass

    lander = Lander()
    follows(
        lambda mass: mass * lander.__class__.gravity, lambda: setattr(Lander, "gravity", 1.6), X
    )


def test_jit_follows_the_environment(monkeypatch):
    monkeypatch.setenv("MODEL_GAIN", "2")
    follows(
        lambda x: x * float(os.environ["MODEL_GAIN"]),
        lambda: monkeypatch.setenv("MODEL_GAIN", "5"),
        X,
    )


def test_jit_does_not_freeze_an_iterator():
    batches = iter([1.0, 2.0, 3.0])
    compiled = ft.jit(lambda x: x * next(batches))
    close([compiled(1.0) for _ in range(3)], [1.0, 2.0, 3.0], 1e-9)


def test_jit_does_not_freeze_a_file(tmp_path):
    path = str(tmp_path / "weights.txt")
    compiled = ft.jit(lambda x: x @ np.loadtxt(path))

    def with_file_of(weights):
        np.savetxt(path, weights)
        return compiled(X)

    close([with_file_of(np.ones(3)), with_file_of(X)], [X.sum(), X @ X], 1e-9)


@pytest.mark.parametrize("way", ["jit", "vmap"])
def test_quasi_random_points_are_not_frozen(way):
    sampler = scipy.stats.qmc.Sobol(1, scramble=False)

    def f(x):
        return x + sampler.random(1)[0, 0]

    compiled = ft.jit(f)
    compute = {"jit": lambda: [compiled(x) for x in X], "vmap": lambda: ft.vmap(f)(X)}[way]
    close(compute(), X + [0.0, 0.5, 0.75], 1e-9)


def test_vmap_advances_a_counter_for_each_example():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x * calls

    close(ft.vmap(f)(X), X * [1, 2, 3], 1e-9)


def test_jit_follows_an_array_that_was_unlocked_and_edited():
    weights = np.ones(3)
    weights.flags.writeable = False

    def edit():
        weights.flags.writeable = True
        weights[0] = 9.0
        weights.flags.writeable = False

    follows(lambda x: x @ weights, edit, X)


def test_jit_follows_a_read_only_memmap(tmp_path):
    np.save(tmp_path / "weights.npy", np.ones(3))
    weights = np.load(tmp_path / "weights.npy", mmap_mode="r")
    follows(
        lambda x: x @ weights,
        lambda: np.load(tmp_path / "weights.npy", mmap_mode="r+").fill(9.0),
        X,
    )


def test_jit_follows_the_indices_of_a_coo_matrix():
    matrix = scipy.sparse.coo_array(np.eye(3))
    follows(lambda x: matrix @ x, lambda: setattr(matrix, "col", matrix.col[::-1]), X)


def test_jit_does_not_freeze_an_unseeded_generator():
    noisy = ft.jit(lambda x: x + np.random.default_rng().normal())
    assert len({noisy(0.0) for _ in range(3)}) == 3


def series():
    return pd.Series({"k": 1.0}), "k"


HOLDERS = {
    "series": series,
    "structured_row": lambda: (np.ones(3, [("k", "f8"), ("n", "i4")])[0], "k"),
    "user_dict": lambda: (collections.UserDict(k=1.0), "k"),
    "chain_map": lambda: (collections.ChainMap({"k": 1.0}), "k"),
    "array": lambda: (array.array("d", [1.0]), 0),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_jit_follows_an_argument_that_was_edited(kind):
    params, key = HOLDERS[kind]()
    scaled = ft.jit(lambda x, params: x * params[key])
    assert scaled(2.0, params) == 2.0
    params[key] = 9.0
    assert scaled(2.0, params) == 18.0


# Effects


def test_jit_appends_to_a_history_on_every_call():
    history = []

    def loss(x):
        history.append(x * x)
        return x * x

    compiled = ft.jit(loss)
    for x in X:
        compiled(x)
    assert len(history) == 3 and history == [0.25, 1.0, 4.0]


def test_jit_prints_the_value_on_every_call(capsys):
    def loss(x):
        print("loss", x * x)
        return x * x

    compiled = ft.jit(loss)
    for x in X:
        compiled(x)
    assert capsys.readouterr().out == "loss 0.25\nloss 1.0\nloss 4.0\n"


def test_jit_writes_the_latest_value_to_a_file(tmp_path):
    path = tmp_path / "latest.txt"

    def loss(x):
        with open(path, "w") as file:
            file.write(f"{x * x}")
        return x * x

    compiled = ft.jit(loss)
    for x in X:
        compiled(x)
    assert path.read_text() == "4.0"


def test_tracing_does_not_undo_what_another_thread_wrote():
    state = {"gain": 2.0, "received": 0}
    started, written = threading.Event(), threading.Event()

    def receive():
        started.wait(30)
        state["received"] = 41
        written.set()

    def f(x):
        started.set()
        written.wait(30)  # stands for a trace that takes a while
        return x * state["gain"]

    thread = threading.Thread(target=receive)
    thread.start()
    assert ft.jit(f)(1.0) == 2.0
    thread.join()
    assert state["received"] == 41


def test_context_variable_that_the_function_sets_stays_set():
    step = contextvars.ContextVar("step", default=0)

    def f(x):
        step.set(step.get() + 1)
        return x * step.get()

    assert [ft.grad(f)(1.0) for _ in range(3)] == [1.0, 2.0, 3.0]


# Derivatives that pass through objects or text


def test_gradient_reaches_a_field_through_post_init():
    @dataclasses.dataclass
    class Spring:
        stiffness: float

        def __post_init__(self):
            self.frequency = self.stiffness**0.5

    close(ft.grad(lambda s: 3 * s.frequency)(Spring(4.0)).stiffness, 0.75, 1e-9)


def test_gradient_reaches_a_field_through_a_filled_cached_property():
    @dataclasses.dataclass
    class Disc:
        radius: float

        @functools.cached_property
        def area(self):
            return np.pi * self.radius**2

    disc = Disc(2.0)
    assert disc.area > 0
    close(ft.grad(lambda d: d.area)(disc).radius, 4 * np.pi, 1e-9)


def test_gradient_through_text():
    with pytest.raises(ft.UntracedWriteError, match="text"):
        ft.grad(lambda x: float(f"{x}") ** 2)(3.0)


# Traced values that must act as the Python values do


def test_integer_argument_in_a_key():
    params = {"w0": 2.0, "w1": 3.0}
    compiled = ft.jit(lambda x, i: x * params[f"w{i}"])
    assert [compiled(1.0, 0), compiled(1.0, 1)] == [2.0, 3.0]


def test_integer_argument_in_a_returned_string():
    compiled = ft.jit(lambda x, i: (2 * x, f"step {i}"))
    assert [compiled(1.0, 3)[1], compiled(1.0, 4)[1]] == ["step 3", "step 4"]


@pytest.mark.parametrize("asks", ["Iterable", "Sized", "__iter__"])
def test_traced_scalar_is_not_a_collection(asks):
    def f(x):
        is_many = (
            hasattr(x, asks) if asks[0] == "_" else isinstance(x, getattr(collections.abc, asks))
        )
        return x * (10.0 if is_many else 2.0)

    g = f
    assert [ft.grad(g)(1.0), ft.jit(g)(1.0), *ft.vmap(g)(np.ones(1))] == [2.0, 2.0, 2.0]


def test_jit_returns_a_plain_object_with_real_arrays():
    class Result:
        def __init__(self, values):
            self.values = values

    compiled = ft.jit(lambda x: Result(2 * x))
    first, second = compiled(X), compiled(X + 1)
    assert type(first.values) is np.ndarray
    close([first.values, second.values], [2 * X, 2 * X + 2], 1e-12)


@pytest.mark.parametrize(
    "use", [lambda s: s.std(), lambda s: s[0], lambda s: s.sum()], ids=["std", "label", "nan"]
)
def test_ufunc_of_a_series_keeps_its_meaning(use):
    series = pd.Series([1.0, 4.0, np.nan, 2.0])[::-1]

    def f(a):
        return use(np.multiply(a, series))

    close(ft.jit(f)(2.0), f(2.0), 1e-9)


@pytest.mark.parametrize("way", ["grad", "jit"])
def test_except_exception_does_not_swallow_a_refusal(way):
    def safe_exp(x):
        try:
            return math.exp(x)
        except Exception:
            return 0.0

    close(getattr(ft, way)(safe_exp)(1.0), math.e, 1e-12)


def test_comparison_of_python_numbers_is_true():
    def f(x):
        is_positive = x > 0
        return 2 * x if is_positive is True else 3 * x

    assert ft.jit(f)(1.0) == f(1.0) == 2.0


def test_one_array_given_twice_is_one_object():
    def kernel(a, b):
        k = np.exp(-((a[:, None] - b) ** 2))
        return k + 0.1 * np.eye(len(a)) if a is b else k

    close(ft.jit(kernel)(X, X), kernel(X, X), 1e-12)


def test_max_of_a_float_and_an_integer_keeps_the_integer():
    def elapsed(deadline, start):
        return max(deadline, start + 100) - start  # in nanoseconds

    start = 1_700_000_000_000_000_001
    assert ft.jit(elapsed)(0.0, start) == elapsed(0.0, start) == 100


def test_errstate_inside_a_compiled_function_raises():
    def f(x):
        with np.errstate(divide="raise"):
            return 1 / x

    compiled = ft.jit(f)
    close(compiled(X), 1 / X, 1e-12)
    for call in (f, compiled):
        with pytest.raises(FloatingPointError):
            call(np.zeros(3))


def test_traced_array_is_not_sparse():
    def f(x):
        return 0.0 if scipy.sparse.issparse(x) else np.sum(x**2)  # as scikit-learn checks its input

    close(ft.grad(f)(X), 2 * X, 1e-12)


# Routing must not break what works without it


def _digest():
    return hashlib.sha1(np.arange(3.0)).digest()[0]


def _draw_into():
    out = np.empty(3)
    np.random.default_rng(0).random(out=out)
    return out[0]


def _write_a_byte():
    z = np.zeros(1, np.int64)
    z.view(np.uint8)[0] = 3
    return z.sum()


@pytest.mark.parametrize("constant", [_digest, _draw_into, _write_a_byte])
def test_compiled_code_gets_a_real_array_where_nothing_is_traced(constant):
    close(ft.grad(lambda x: x * constant())(1.0), constant(), 1e-12)


def test_jit_follows_a_value_that_a_special_method_reads():
    size = [2]

    class Grid:
        def __len__(self):
            return size[0]

    follows(lambda x: x * len(Grid()), lambda: size.insert(0, 5), X)


LONG = {
    "sum": "def f(x):\n    return " + " + ".join(f"x * {i}" for i in range(400)) + "\n",
    "elif": "def f(x, k=399):\n    if k == 0: return x\n"
    + "".join(f"    elif k == {i}: return x * {i}\n" for i in range(1, 400)),
}


@pytest.mark.parametrize("kind", LONG)
def test_long_generated_code(kind, tmp_path, monkeypatch):
    """As SymPy's printers and reaction-network generators write it."""
    (tmp_path / f"generated_{kind}.py").write_text(LONG[kind])
    monkeypatch.syspath_prepend(tmp_path)
    f = importlib.import_module(f"generated_{kind}").f
    assert ft.grad(f)(1.0) == f(1.0)


def test_latin_1_module_from_a_zip(tmp_path, monkeypatch):
    source = "# coding: latin-1\ndef f(x):\n    return 3 * x  # \xe9\n"
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped_latin.py", source.encode("latin-1"))
    monkeypatch.syspath_prepend(tmp_path / "models.zip")
    assert ft.grad(importlib.import_module("zipped_latin").f)(1.0) == 3.0
