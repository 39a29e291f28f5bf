"""Code written against plain NumPy, SciPy and math is transformed without an edit."""

import cmath
import contextlib
import fractions
import importlib
import linecache
import math
import pickle
import statistics
import struct
import sys
import threading
import traceback

import numpy as np
import pytest
from oracles import FD_TOL, central, close, rand
from routing import idioms

import functrans as ft
from functrans._core import source

each_idiom = pytest.mark.parametrize("f", idioms.IDIOMS, ids=lambda f: f.__name__)


@each_idiom
def test_gradient(f):
    with ft.debug_mode():
        value, slope = ft.value_and_grad(f)(rand(3))
    close(value, f(rand(3)))
    close(slope, central(f, rand(3), 1e-4), FD_TOL)


@pytest.mark.filterwarnings("error:.*(vmap loops|without being compiled)")
@each_idiom
def test_compiled_batch_of_gradients(f):
    batch = rand(3, 3, seed=2)
    got = ft.jit(ft.vmap(ft.grad(f)))(batch)
    close(got, np.stack([central(f, row, 1e-4) for row in batch]), FD_TOL)


@each_idiom
def test_outside_a_transform_nothing_changes(f):
    got, want = ft.plain_numpy(f)(rand(3)), f(rand(3))
    assert (type(got), got) == (type(want), want)


def test_it_reaches_through_transforms_inside_and_outside():
    f, x = idioms.nested_lists, rand(3)
    compiled, want = ft.jit(f), central(f, x, 1e-4)
    close(ft.plain_numpy(ft.grad(f))(x), want, FD_TOL)
    close(ft.plain_numpy(lambda x: ft.grad(f)(x))(x), want, FD_TOL)
    close(ft.grad(ft.plain_numpy(lambda x: compiled(x)))(x), want, FD_TOL)
    close(pickle.loads(pickle.dumps(ft.grad(ft.plain_numpy(f))))(x), want, FD_TOL)


CALLS = 0


def test_globals_and_closure_cells_are_the_originals():
    seen = 0

    def f(x):
        global CALLS
        nonlocal seen
        CALLS += 1
        seen += 1
        return math.sin(x)

    before, names = CALLS, set(globals())
    ft.grad(ft.plain_numpy(f))(1.0)
    assert (CALLS, seen, set(globals())) == (before + 1, 1, names)


def test_other_threads_see_the_real_numpy():
    made = []

    def work():
        made.append(type(np.zeros(2)).__name__)

    def f(x):
        (thread := threading.Thread(target=work)).start()
        thread.join()
        return x

    ft.grad(ft.plain_numpy(f))(1.0)
    assert made == ["ndarray"]


def test_an_array_with_another_owner_keeps_its_aliases():
    kept = np.zeros(3)

    def f(x):
        same, part = np.asarray(kept), kept.reshape(1, 3)[0]
        same[0], part[1] = 1.0, 2.0
        return x * kept.sum()

    close(ft.grad(ft.plain_numpy(f))(1.0), 3.0)
    close(kept, [1.0, 2.0, 0.0])


def test_tracebacks_and_tracers_see_the_users_lines():
    def f(x):
        buffer = 2 * idioms.START
        buffer[0] = x
        return buffer[7]

    lines = []

    def tracer(frame, event, argument):
        if frame.f_code.co_name == "f" and event == "line":
            lines.append((frame.f_lineno - f.__code__.co_firstlineno, sorted(frame.f_locals)))
        return tracer

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        with pytest.raises(IndexError) as caught:
            ft.grad(ft.plain_numpy(f))(1.0)
    finally:
        sys.settrace(previous)
    assert lines == [(1, ["x"]), (2, ["buffer", "x"]), (3, ["buffer", "x"])]
    (frame,) = [entry for entry in traceback.extract_tb(caught.tb) if entry.name == "f"]
    assert (frame.filename, frame.line) == (__file__, "return buffer[7]")


@pytest.mark.parametrize(
    ("f", "x", "error"),
    [
        (lambda x: math.sqrt(x), -1.0, ValueError),
        (lambda x: math.log(x), 0.0, ValueError),
        (lambda x: math.exp(x), 1e3, OverflowError),
        (lambda x: 1 / float(x), 0.0, ZeroDivisionError),
        (lambda x: x * int(x), math.nan, ValueError),
    ],
)
def test_math_raises_as_it_does_in_python(f, x, error):
    compiled = ft.jit(ft.plain_numpy(f))
    close(compiled(np.float64(2.0)), f(2.0))
    for run in (f, compiled, ft.grad(ft.plain_numpy(f))):
        with pytest.raises(error):
            run(np.float64(x))


SOURCE = "import numpy as np\ndef f(x):\n    return np.array([x, 2 * x]).sum()\n"


def test_a_notebook_cell_has_source_enough(monkeypatch):
    name, names = "<ipython-input-1-abc>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(True), name))
    imports, definition = SOURCE.split("\n", 1)
    for statement in (imports, "\n" + definition):  # a notebook compiles each one apart
        exec(compile(statement, name, "exec"), names)
    close(ft.grad(ft.plain_numpy(names["f"]))(1.0), 3.0)


@pytest.mark.parametrize("transform", [ft.grad, lambda f: ft.jit(ft.grad(f))])
def test_a_function_without_source_is_routed_through_its_globals(transform):
    names = {}
    more = (
        "from math import sin\nimport math\nSTART = np.zeros(2)\n"
        "def fill(a, x):\n    a[0] = sin(x)\n"
        "def g(x):\n    a = np.zeros(2)\n    fill(a, x)\n    a += START\n"
        "    return float(a.sum()) + math.exp(x) + sum(f(x) for _ in range(2))\n"
    )
    exec(SOURCE + more, names)
    close(transform(names["g"])(1.0), math.cos(1.0) + math.e + 6)


def test_a_class_without_source_keeps_its_state():
    names = {}
    exec("class Clock:\n t = 0.0\n def step(self, dt):\n  self.t += dt\n  return self.t", names)
    clock = names["Clock"]()
    step = ft.jit(clock.step)
    assert [step(0.5), step(0.5), step(1.0), ft.grad(clock.step)(1.0)] == [0.5, 1.0, 2.0, 1.0]
    assert clock.t == 3.0 and type(clock.t) is float


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "routed_helper.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("routed_helper")
    del sys.modules["routed_helper"]


def test_source_edited_since_import_is_not_used(module, tmp_path):
    (tmp_path / "routed_helper.py").write_text(SOURCE.replace("2 * x", "20 * x"))
    close(ft.grad(module.f)(1.0), 3.0)


def test_an_installed_package_is_followed_once_it_is_given_a_traced_value(
    module, tmp_path, monkeypatch
):
    folders = (*source._library_folders(), str(tmp_path))
    monkeypatch.setattr(source, "_library_folders", lambda: folders)
    close(ft.grad(lambda x: module.f(2.0) * module.f(x))(1.0), 18.0)
    close(ft.grad(module.f)(1.0), 3.0)


def test_the_standard_library_is_followed_only_if_named():
    def f(x):
        return statistics.NormalDist().pdf(x)

    with pytest.raises(ft.UntracedWriteError):
        ft.grad(f)(1.0)
    close(ft.grad(ft.plain_numpy(f, packages=[statistics]))(1.0), -f(1.0))


@pytest.mark.parametrize("name", ["mean", "variance", "stdev", "pvariance", "pstdev"])
def test_the_averages_of_statistics_take_traced_numbers(name):
    def f(x):
        return getattr(statistics, name)(x**n for n in range(4))

    slope = (f(1.5 + 1e-6) - f(1.5 - 1e-6)) / 2e-6
    assert ft.jit(ft.value_and_grad(f))(1.5) == pytest.approx((f(1.5), slope))
    with pytest.raises(statistics.StatisticsError):
        ft.grad(lambda x: statistics.stdev([x]))(1.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: struct.unpack("f", struct.pack("f", x))[0],
        lambda x: float(fractions.Fraction(x).limit_denominator(10)),
        lambda x: float.fromhex(x.hex()),
    ],
)
def test_code_that_takes_only_a_real_float_gets_one(f):
    compiled, points = ft.jit(f), [0.3, 1.7, 2.9]
    with pytest.warns(RuntimeWarning, match="without being compiled"):
        assert list(map(compiled, points)) == list(map(f, points))
    with pytest.warns(RuntimeWarning, match="loops over"):
        assert list(ft.vmap(f)(np.array(points))) == list(map(f, points))


def test_a_type_error_of_the_functions_own_is_raised_as_it_is():
    for transformed in (ft.jit(lambda x: "a" + x[0]), ft.vmap(lambda x: len(x))):
        with pytest.raises(TypeError):
            transformed(np.ones(2))


def test_as_is_runs_a_function_as_it_was_written():
    def f(x):
        inner = ft.as_is(lambda y: math.sin(y))
        return inner(1.0) * ft.as_is(np.cos)(x) + (inner(x) if x > 5 else 0)

    close(ft.grad(f)(1.0), -(math.sin(1.0) ** 2))
    with pytest.raises(ft.UntracedWriteError):
        ft.grad(f)(6.0)


def test_an_unsupported_scipy_function_is_named():
    from scipy.signal import medfilt

    with pytest.raises(ft.UnsupportedError, match="medfilt"):
        ft.grad(ft.plain_numpy(lambda x: medfilt(x).sum()))(rand(5))


def with_bare_except(x):
    try:
        return x if x > 1 else -x
    except:  # noqa: E722
        return 1e10 * x


def with_suppress(x):
    with contextlib.suppress(Exception):
        return x if x > 1 else -x
    return 1e10 * x


@pytest.mark.parametrize("f", [with_bare_except, with_suppress])
def test_a_fallback_for_numpys_errors_does_not_swallow_a_refusal(f):
    close(ft.vmap(f)(np.array([0.5, 2.0])), [-0.5, 2.0])


def test_handlers_catch_numpys_errors_and_refusals_that_they_name():
    def f(x):
        try:
            return x[3]
        except Exception:
            try:
                return x[0] if x[0] > 1 else -x[0]
            except (KeyError, ft.FuncTransError):
                return 2 * x[0]

    close(ft.vmap(ft.plain_numpy(f))(np.array([[0.5], [2.0]])), [1.0, 4.0])


def test_a_traced_bool_matches_its_case():
    def f(x):
        match float(x) > 1:
            case True:
                return 2 * x
        return 3 * x

    compiled = ft.jit(ft.plain_numpy(f))
    close([compiled(np.float64(2.0)), compiled(np.float64(0.5))], [4.0, 1.5])


def test_compiled_code_can_write_to_an_array_that_overlaps_its_input():
    from scipy.ndimage import correlate1d

    def f(x):
        line = np.arange(4.0)
        correlate1d(line[1:], [1, 1], output=line[:-1])
        return x * line.sum()

    close(ft.grad(f)(1.0), f(1.0))


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize(
    ("function", "args", "error"),
    [
        (math.ldexp, (1.0, 5000), OverflowError),
        (math.pow, (0.0, -1.0), ValueError),
        (math.pow, (10.0, 400.0), OverflowError),
        (math.gamma, (0.0,), ValueError),
        (math.gamma, (200.0,), OverflowError),
        (math.lgamma, (-2.0,), ValueError),
        (math.lgamma, (1e308,), OverflowError),
        (math.remainder, (1.0, 0.0), ValueError),
        (cmath.atanh, (1.0,), ValueError),
        (cmath.atan, (1j,), ValueError),
    ],
)
def test_poles_and_overflows_raise_what_python_does(function, args, error, backend):
    def f(*numbers):
        return function(*numbers)

    for call in (f, ft.jit(ft.plain_numpy(f), backend=backend)):
        with pytest.raises(error):
            call(*args)


def test_remainder_is_exact():
    xs = [0.0, -4.0, 1.0, 3.0, -3.0, 5.0, 0.25, 0.15, 1.7e308, 5e-324]
    pairs = [(x, y) for x in xs for y in (2.0, -2.0, 0.1, 1e308, math.inf)]

    def f(x, y):
        return math.remainder(x, y)

    got = ft.vmap(ft.plain_numpy(f))(*np.transpose(pairs))
    assert [x.hex() for x in got] == [f(x, y).hex() for x, y in pairs]
    assert ft.grad(ft.plain_numpy(f), (0, 1))(7.5, 2.0) == (1.0, -4.0)
    assert ft.grad(ft.plain_numpy(f), (0, 1))(7.5, -2.0) == (1.0, 4.0)


def test_packages_are_modules_or_names():
    with pytest.raises(ft.ArgumentError, match="modules, or their names"):
        ft.plain_numpy(abs, packages=[3])


def test_isclose_refuses_a_negative_tolerance():
    with pytest.raises(ValueError, match="non-negative"):
        ft.jit(ft.plain_numpy(lambda x: math.isclose(x, 1.0, rel_tol=-1.0)))(1.0)


@pytest.mark.filterwarnings("ignore:.*without being compiled")
def test_as_is_code_may_not_read_the_nan_under_traced_values():
    def in_a_container(x):
        box = {"u": np.ones(3)}
        box["u"][0] = x
        return ft.as_is(lambda box: box["u"].sum())(box)

    def in_a_closure(x):
        u = np.ones(3)
        u[0] = x
        return ft.as_is(lambda: u.sum())()

    for f in (in_a_container, in_a_closure):
        with pytest.raises(ft.UntracedWriteError, match="Pass it the array itself"):
            ft.grad(f)(2.0)
        compiled = ft.jit(f)
        assert [compiled(2.0), compiled(3.0)] == [4, 5]


def test_an_append_in_as_is_code_happens_on_every_compiled_call():
    log = []
    note = ft.as_is(lambda: log.append("called"))
    compiled = ft.jit(lambda x: note() or 2 * x)
    with pytest.warns(RuntimeWarning, match="log changes while it runs"):
        assert [compiled(1.0) for _ in range(3)] == [2, 2, 2]
    assert log == ["called"] * 3
