"""Code written against plain NumPy, SciPy and math is transformed without an edit."""

import cmath
import contextlib
import importlib
import linecache
import math
import pickle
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
        value, slope = ft.value_and_grad(ft.plain_numpy(f))(rand(3))
    close(value, f(rand(3)))
    close(slope, central(f, rand(3), 1e-4), FD_TOL)


@each_idiom
def test_compiled_batch_of_gradients(f):
    batch = rand(3, 3, seed=2)
    got = ft.jit(ft.vmap(ft.grad(ft.plain_numpy(f))))(batch)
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


def test_a_function_without_source_runs_as_it_is_and_an_error_says_so():
    names = {}
    exec(SOURCE + "def g(x):\n    return np.sin(x)\n", names)
    close(ft.grad(ft.plain_numpy(names["g"]))(1.0), math.cos(1.0))
    with pytest.raises(ft.UntracedWriteError, match="source is missing"):
        ft.grad(ft.plain_numpy(names["f"]))(1.0)


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "routed_helper.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("routed_helper")
    del sys.modules["routed_helper"]


def test_source_edited_since_import_is_not_used(module, tmp_path):
    (tmp_path / "routed_helper.py").write_text(SOURCE.replace("2 * x", "20 * x"))
    with pytest.raises(ft.UntracedWriteError, match="edited since"):
        ft.grad(ft.plain_numpy(module.f))(1.0)


def test_an_installed_package_is_routed_only_if_named(module, tmp_path, monkeypatch):
    folders = (*source._library_folders(), str(tmp_path))
    monkeypatch.setattr(source, "_library_folders", lambda: folders)
    with pytest.raises(ft.UntracedWriteError, match=r"packages=\['routed_helper'\]"):
        ft.grad(ft.plain_numpy(lambda x: module.f(x)))(1.0)
    close(ft.grad(ft.plain_numpy(lambda x: module.f(x), packages=["routed_helper"]))(1.0), 3.0)
    close(ft.grad(ft.plain_numpy(module.f))(1.0), 3.0)


def test_a_write_to_an_older_array_says_why_it_cannot_be_reached():
    def f(x):
        idioms.START[0] = x
        return x

    with pytest.raises(ft.UntracedWriteError, match=r"(?s)START\[0\] = x.*existed before the call"):
        ft.grad(ft.plain_numpy(f))(1.0)
    close(idioms.START, [0.0, 0.5, 1.0])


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
    with pytest.raises(ft.ValueDependenceError):
        ft.vmap(ft.plain_numpy(f))(np.array([0.5, 2.0]))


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


def test_compiled_code_cannot_write_to_an_array_that_overlaps_its_input():
    from scipy.ndimage import correlate1d

    def f(x):
        line = np.arange(4.0)
        correlate1d(line[1:], [1, 1], output=line[:-1])
        return x * line.sum()

    with pytest.raises(ft.UnsupportedError, match="correlate1d"):
        ft.grad(ft.plain_numpy(f))(1.0)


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
