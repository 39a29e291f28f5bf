"""A saved graph opens whole and behaves as the original did. What cannot be kept is refused."""

import collections
import copy
import dataclasses
import enum
import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graph.fixtures import version1
from numpy.testing import assert_allclose, assert_array_equal
from op_table.compare import assert_behaves_as_numpy
from op_table.table import TABLE

import functrans as ft
import functrans.scipy
from functrans._core.dispatch import OPS
from functrans._graph.files.programs import parameter_names

FIXTURES = Path(__file__).parent / "fixtures"

for _module in functrans.scipy.__all__:  # each declares its ops when it is first used
    getattr(functrans.scipy, _module)
for _name in ft.__all__:  # as do jit and custom_op
    getattr(ft, _name)
PRIMITIVES = set(OPS)  # read now, since other tests declare ops of their own when they run
CONDITIONS = {name: op.accepts for name, op in OPS.items() if op.accepts}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.ftgraph"


@pytest.fixture
def reloaded(path):
    def reloaded(f, *args, **kwargs):
        ft.make_fx(f)(*args, **kwargs).save(path)
        return ft.load_graph(path)

    return reloaded


def step_in_numpy(model, state, row, activation):
    grid, picks = state["grid"], state[7][0]
    grid[1:, ::2] += model.bias
    grid[picks, 3] = functrans.scipy.special.erf(model.weights[:, 0])
    hidden = np.tanh(np.array([[1.0, 0.5], [0.25, 2.0]]) @ model.weights @ grid)
    hidden[0] *= 2
    hidden += 1 if model.bias > 0 else -1
    totals = np.cumsum([0.5, *hidden.sum(1)])
    total, waves = totals[-1], hidden * (1 + 2j)
    loss = np.sin(total) * total + total / 2 ** np.ceil(np.log2(total))
    views = [grid.T[::-1], grid.reshape(-1)[2:9], grid[row], waves, waves[:, 1:].imag]
    return version1.Report(loss, totals[:-1, None] * hidden), {"views": views, "name": "tanh"}


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit, ft.functionalize])
@pytest.mark.parametrize(("bias", "row"), [(0.5, 2), (-0.125, 0)])
def test_a_file_of_version_1_opens_and_computes_what_numpy_does(transform, bias, row):
    def run(f):
        model, state, _, activation = version1.arguments()
        out = f(version1.Model(model.weights, bias), state, row, activation)
        leaves, structure = ft.tree.flatten((out, state["grid"]))
        assert leaves.pop(-2) == "tanh"
        return leaves, structure, [[np.shares_memory(a, b) for a in leaves] for b in leaves]

    got, *form = run(transform(ft.load_graph(FIXTURES / "version1.ftgraph")))
    want, *wanted_form = run(step_in_numpy)
    assert form == wanted_form
    for ours, numpys in zip(got, want, strict=True):
        assert_allclose(ours, numpys, atol=1e-13, strict=True)


def test_a_file_of_version_1_keeps_what_it_assumed():
    graph = ft.load_graph(FIXTURES / "version1.ftgraph")
    model, state, row, activation = version1.arguments()
    with pytest.raises(ft.GraphMismatchError, match=r"version1.py:\d+ in step:  if hidden.sum"):
        graph(version1.Model(-model.weights, 0.25), state, row, activation)
    with pytest.raises(ft.GraphMismatchError, match="static argument was 'tanh'"):
        graph(model, state, row, "sin")
    with pytest.raises(ft.GraphMismatchError, match="other strides"):
        graph(model, state | {"grid": np.asfortranarray(state["grid"])}, row, activation)
    with pytest.raises(ft.GraphMismatchError, match="overlaps"):
        graph(version1.Model(state["grid"][:2, :3], 0.25), state, row, activation)
    assert_array_equal(state["grid"], version1.arguments()[1]["grid"])


def test_no_op_or_parameter_of_version_1_has_been_renamed():
    """If this fails, make the reader translate the old name. Do not edit the list."""
    for line in (FIXTURES / "version1_ops.txt").read_text().splitlines():
        name, *parameters = line.split()
        assert name in PRIMITIVES
        assert parameter_names(OPS[name])[: len(parameters)] == parameters
        added = [*inspect.signature(CONDITIONS[name]).parameters.values()]
        added = [x for x in added if x.kind is x.KEYWORD_ONLY and x.name not in parameters]
        assert all(x.default is not x.empty for x in added)  # which an old file does without


def test_every_op_is_savable_unless_it_holds_python_code():
    assert PRIMITIVES - CONDITIONS.keys() == {"call", "custom_derivative", "custom_op", "draw"}


def ops_of(program):
    inner = (ops_of(held) for node in program.nodes for held in node.programs.values())
    return {(node.op.name, *sorted(node.params)) for node in program.nodes}.union(*inner)


@pytest.mark.filterwarnings("ignore")
def test_every_savable_op_makes_the_round_trip(path):
    reached = set()
    for _, sample in TABLE:
        if sample.raises or "custom_" in sample.code:
            continue
        graph = ft.make_fx(sample.ours)(*sample.arguments())
        if not (ops := ops_of(graph._program)) <= reached:
            reached |= ops
            graph.save(path)
            loaded = ft.load_graph(path)
            assert str(loaded) == str(graph)
            assert_behaves_as_numpy(loaded, sample)
    graph = ft.make_fx(lambda x: x * np.arange(len(x)) / len(x))(ft.Spec(("n",), float))
    graph.save(path)
    assert ft.load_graph(path)(np.ones(4)).tolist() == [0, 0.25, 0.5, 0.75]
    reached |= ops_of(graph._program)
    assert CONDITIONS.keys() - {name for name, *_ in reached} == set()


def test_a_loaded_graph_can_be_transformed(reloaded):
    def f(x):
        y = x * 2
        y[1:] += np.sin(x[:-1])
        return ft.scan(lambda c, item: (c + item**2, None), np.float64(0), y)[0]

    def gradient(x):
        y = 2 * x + np.append(0, np.sin(x[:-1]))
        return 4 * y + np.append(2 * y[1:] * np.cos(x[:-1]), 0)

    xs = np.arange(8.0).reshape(2, 4)
    graph = reloaded(f, ft.Spec(4, float))
    assert_allclose(ft.jit(ft.vmap(ft.grad(graph)))(xs), list(map(gradient, xs)))
    assert_allclose(ft.jvp(graph, (xs[0],), (xs[1],))[1], gradient(xs[0]) @ xs[1])


def test_a_loaded_graph_saves_the_same_bytes_again(path, reloaded):
    graph = reloaded(version1.step, *version1.arguments())
    first = path.read_bytes()
    graph.save(path)
    assert path.read_bytes() == first
    assert os.fsencode(FIXTURES) not in first


def test_a_compiled_function_inside_is_saved_as_its_program(reloaded):
    inner, x = ft.jit(lambda x: np.sin(x) * x), np.arange(3.0)
    graph = reloaded(ft.grad(lambda x: inner(x).sum()), x)
    assert_allclose(graph(x + 1), np.sin(x + 1) + (x + 1) * np.cos(x + 1))


def test_a_rewritten_graph_is_saved_as_it_now_is(path):
    x = np.arange(3.0)
    graph = ft.make_fx(lambda x: x[::-1])(x)
    graph.rewrite(lambda node, x: x + 1 if node.op == "slice" else None).save(path)
    assert_array_equal(ft.load_graph(path)(x), x + 1)


def test_overlapping_arguments_must_overlap_again(reloaded):
    def f(a, b):
        a += 1
        return b * 1

    x = np.arange(4.0)
    graph = reloaded(f, x[1:], x[:-1])
    assert_array_equal(graph(x[1:], x[:-1]), [0, 2, 3])
    with pytest.raises(ft.GraphMismatchError):
        graph(x[1:], x[:-1].copy())


def test_a_view_of_an_argument_with_gaps_is_rebuilt(reloaded):
    x = np.arange(24.0).reshape(4, 6)[:, :5]
    out = reloaded(lambda x: x[:, ::2].reshape(-1), x)(x)
    assert_array_equal(out, np.arange(0, 24, 2))
    assert np.shares_memory(out, x)


def test_a_python_number_stays_weak(reloaded):
    x = np.ones(2, np.float32)
    graph = reloaded(lambda x, k: x * k, x, 2.0)
    assert graph(x, 3.0).dtype == np.float32
    with pytest.raises(ft.GraphMismatchError):
        graph(x, np.float64(3))


def test_a_check_raises_numpys_error(reloaded):
    graph = reloaded(lambda x: functrans.scipy.linalg.inv(x), np.eye(2))
    with pytest.raises(ValueError, match="must not contain infs or NaNs"):
        graph(np.full((2, 2), np.nan))


@pytest.mark.parametrize("dtype", "?bHqefdFD")
def test_constants_keep_every_bit(reloaded, dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, 3840, np.uint8)
    constant = bits.view(dtype).reshape(2, 3, -1).transpose(1, 2, 0)[::-1]
    graph = reloaded(lambda keep: np.where(keep, constant, constant[0, 0, 0]), np.True_)
    assert graph(np.True_).tobytes() == constant.tobytes()


def test_a_repeated_constant_is_stored_once(path, reloaded):
    rows = np.broadcast_to(np.arange(100.0), (10_000, 100))
    assert_array_equal(reloaded(lambda k: k * rows, 1.0)(2.0), 2 * rows)
    assert path.stat().st_size < 4000


class Mode(enum.Enum):
    FAST = 1


class Square:
    def __init__(self, matrix, label):
        assert matrix.ndim == 2
        self.matrix, self.label = matrix, label


ft.tree.register(Square, lambda s: ([s.matrix], s.label), lambda label, c: Square(*c, label))


def test_static_values_and_containers_come_back_as_they_were(reloaded):
    statics = [True, "é\n", b"\0", ..., slice(1, None), range(3), Mode.FAST]
    statics += [float, np.float32, np.dtype("i2")]
    numbers = [-0.0, np.inf, 1j, 3, np.float16(0.1), np.False_]

    def f(square, *, options):
        keyed = collections.OrderedDict({(2**80, "a"): Square(square.matrix + 1, "out"), None: 2.5})
        return keyed, options, numbers

    square = Square(np.eye(2), ("in", 1))
    keyed, *rest = reloaded(f, square, options=statics)(square, options=statics)
    assert repr(rest) == repr([statics, numbers])
    assert (type(keyed), list(keyed)) == (collections.OrderedDict, [(2**80, "a"), None])
    assert keyed[2**80, "a"].label == "out"
    assert_array_equal(keyed[2**80, "a"].matrix, np.eye(2) + 1)


@pytest.mark.parametrize("report", [None, print, collections.namedtuple("Report", "history loss")])
def test_a_class_that_is_missing_or_has_changed_is_refused(monkeypatch, report):
    monkeypatch.setattr(version1, "Report", report)
    with pytest.raises(ft.GraphFileError, match="version1:Report' to be a namedtuple"):
        ft.load_graph(FIXTURES / "version1.ftgraph")


def test_a_new_process_loads_scipy_ops_but_imports_nothing_that_a_file_names(path):
    ft.make_fx(functrans.scipy.special.erf)(0.5).save(path)
    script = f"""
import math, sys, functrans as ft
assert "functrans.scipy.special" not in sys.modules
assert math.isclose(ft.load_graph({str(path)!r})(0.3), math.erf(0.3))
sys.path.insert(0, {str(FIXTURES.parents[1])!r})
try:
    ft.load_graph({str(FIXTURES / "version1.ftgraph")!r})
except ft.GraphFileError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Import or define the class" in done.stdout, done.stderr


def with_rule(x):
    f = ft.custom_jvp(np.sin)
    f.defjvps(lambda tangent, out, x: tangent)
    return f(x)


def local_class(x):
    return dataclasses.make_dataclass("Local", ["x"])(x)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (with_rule, "a custom derivative.*return f"),
        (lambda x: ft.custom_op(np.exp)(x), "a custom op"),
        (lambda x: (x, object()), "not plain data"),
        (lambda x: collections.deque([x]), "a deque"),
        (local_class, "Local cannot be found again"),
    ],
)
def test_what_cannot_be_saved_is_refused_with_the_reason(path, f, reason):
    graph = ft.make_fx(f)(np.ones(2))
    with pytest.raises(ft.UnsupportedError, match=reason):
        graph.save(path)
    assert list(path.parent.iterdir()) == []


def test_a_traced_constant_is_refused(path):
    with pytest.raises(ft.UnsupportedError, match="traced by grad"):
        ft.grad(lambda k: ft.make_fx(lambda x: x * k)(1.0).save(path))(2.0)


def test_a_file_that_would_not_open_is_not_written(path):
    x = np.zeros((2100, 2101), bool)[:, :-1]
    graph = ft.make_fx(lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1))(x)
    with pytest.raises(ft.UnsupportedError, match=r"would not open again.*too large to check"):
        graph.save(path)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_leaves_the_older_file_whole(path, reloaded, monkeypatch, step):
    def fail(*args):
        raise OSError("no space left")

    reloaded(np.sin, 1.0)
    before = path.read_bytes()
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="no space"):
        ft.make_fx(np.cos)(1.0).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_links_and_permissions(path, reloaded):
    reloaded(np.sin, 1.0)
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    ft.make_fx(np.cos)(1.0).save(link)
    assert ft.load_graph(path)(0.0) == 1
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copied_or_pickled_graph_has_the_same_ops(clone):
    graph = ft.make_fx(lambda x: ft.fori_loop(0, 3, lambda i, s: s * x[i], 1.0))(np.ones(3))
    cloned = clone(graph)
    assert all(node.op is OPS[node.op.name] for node in cloned._program.nodes)
    assert_array_equal(clone(ft.grad(graph))(np.array([2.0, 3.0, 5.0])), [15, 10, 6])


def _priced(x):
    return 1.07 * x  # the agreed margin


def test_source_lines_are_saved_only_on_request(path):
    graph = ft.make_fx(_priced)(1.0)
    graph.save(path)
    assert b"margin" not in path.read_bytes() + pickle.dumps(graph)
    graph.save(path, source=True)
    assert "the agreed margin" in ft.load_graph(path).nodes[0].source.text()


def test_a_path_that_ends_in_a_separator_is_not_taken_for_a_file(tmp_path):
    (kept := tmp_path / "keep").write_text("notes")
    for name in ("keep", "absent"):
        with pytest.raises(OSError, match=name):
            ft.make_fx(_priced)(1.0).save(f"{tmp_path / name}{os.sep}")
    assert list(tmp_path.iterdir()) == [kept]
    assert kept.read_text() == "notes"


def test_saving_again_keeps_the_other_names_of_a_file(path):
    ft.make_fx(lambda x: np.sin(np.cos(x)))(1.0).save(path)
    os.link(path, other := path.with_name("other"))
    ft.make_fx(_priced)(1.0).save(path)
    assert ft.load_graph(other)(1.0) == 1.07


@pytest.mark.skipif(sys.platform == "win32", reason="it has no groups")
def test_saving_again_keeps_the_group(path):
    path.touch()
    groups = {*os.getgroups(), *([1] if os.geteuid() == 0 else [])} - {path.stat().st_gid}
    if not groups:
        pytest.skip("this user has just one group")
    os.chown(path, -1, min(groups))
    ft.make_fx(_priced)(1.0).save(path)
    assert path.stat().st_gid == min(groups)
