"""``graph.code`` is a module that does what the function does, without functrans."""

import ast
import builtins
import dataclasses
import dis
import subprocess
import sys
import tracemalloc

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_table.compare import assert_behaves_as_numpy
from op_table.table import TABLE
from oracles import rand

import functrans as ft
import functrans.numpy as np
import functrans.scipy
from functrans._core.dispatch import OPS
from functrans._graph.linking import Linker
from functrans._graph.statements import FORMS

for _module in functrans.scipy.__all__:  # each declares its ops when it is first used
    getattr(functrans.scipy, _module)

PRIMITIVES = dict(OPS)  # read now, since other tests declare ops of their own when they run
del PRIMITIVES["draw"]  # which only jit makes, so that it is in no graph


def forward_of(graph):
    namespace = {}
    exec(graph.code, namespace)
    return namespace["forward"]


def written_out(function, *args, **kwargs):
    return forward_of(ft.make_fx(function)(*args, **kwargs))


def ops_in(nodes):
    for node in nodes:
        yield node.op
        for name in ("body", "test", "if_true", "if_false"):
            yield from ops_in(node.params.get(name, ()))


def test_code_gives_numpys_results_for_every_op():
    """Each sample with an op that is new, and a share of the others."""
    reached = set()
    with onp.errstate(all="ignore"):
        for number, sample in enumerate(s for _, s in TABLE if not s.raises):
            graph = ft.make_fx(sample.ours)(*sample.arguments())
            ops = set(ops_in(graph.nodes))
            if "custom_op" not in ops and (number % 4 == 0 or not ops <= reached):
                reached |= ops
                try:
                    assert_behaves_as_numpy(forward_of(graph), sample)
                except Exception as error:
                    error.add_note(f"in {sample}")
                    raise
    graph = ft.make_fx(lambda x: x * onp.arange(len(x)) / len(x))(ft.Spec(("n",), float))
    assert forward_of(graph)(onp.ones(4)).tolist() == [0, 0.25, 0.5, 0.75]
    reached.update(ops_in(graph.nodes))
    assert PRIMITIVES.keys() - reached <= {"call", "custom_op"}  # both are tested below


def globals_named(code):
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if hasattr(inner, "co_code"):
            yield from globals_named(inner)


def test_every_op_has_a_rendering_that_defines_all_it_names():
    linker, namespace = Linker(), {}
    kernels = [linker.expression(op) for op in PRIMITIVES.values() if op not in FORMS]
    source = "\n".join([*linker.preamble(), *kernels])
    exec(module := compile(source, "kernels", "exec"), namespace)
    assert set(globals_named(module)) - {*namespace, *vars(builtins)} == set()
    assert "import functrans" not in source and "from functrans" not in source


def test_module_runs_in_a_process_without_functrans(tmp_path):
    x = rand(5, 5)
    source = ft.make_fx(ft.grad(np.linalg.det))(x).code
    want = onp.linalg.det(x) * onp.linalg.inv(x).T
    source += f"np.testing.assert_allclose(forward(np.array({x.tolist()})), {want.tolist()})"
    (tmp_path / "det.py").write_text(f"import sys; sys.modules['functrans'] = None\n{source}")
    subprocess.run([sys.executable, tmp_path / "det.py"], check=True)


def test_compiled_pullback_is_written_out():
    x = rand(3)
    graph = ft.make_fx(ft.vjp(ft.jit(np.sin, backend="numpy"), x)[1])(x)
    assert "call" in ops_in(graph.nodes)
    assert_allclose(forward_of(graph)(2 * x)[0], 2 * x * onp.cos(x))


@dataclasses.dataclass
class Pair:
    first: object
    rest: object


def test_plain_containers_are_kept_and_others_are_flat():
    def f(tree, pair, *, a0, flag):
        total = tree["w"][0] + pair.first * pair.rest[1]
        return {1: [total, None], "p": Pair(a0 * 2, ["label", (total * 3,)])}

    x = rand(2)
    forward = written_out(f, {"w": [x], "n": None}, Pair(x, [x, x]), a0=1.0, flag=True)
    out = forward({"w": [x + 1], "n": None}, (x, 0 * x, x), a0=4.0, flag=True)
    onp.testing.assert_equal(out, {1: [x + 1 + x * x, None], "p": (8, "label", 3 * out[1][0])})
    with pytest.raises(ValueError, match="needs True"):
        forward({"w": [x], "n": None}, (x, x, x), a0=4.0, flag=False)
    with pytest.raises(ValueError, match="the keys"):
        forward({"v": [x], "n": None}, (x, x, x), a0=4.0, flag=True)


def test_writes_land_together_and_views_stay_views():
    def swap(a, b, i):
        a[...], b[...] = b.copy(), a.copy()
        return a[::-1, 1], b[i]

    forward = written_out(swap, rand(3, 2), rand(3, 2) + 1, 0)
    a, b = onp.zeros((3, 2)), onp.arange(6.0).reshape(3, 2)
    column, row = forward(a, b, -1)
    row[0] = 7
    assert (column.tolist(), b.tolist()) == ([5, 3, 1], [[0, 0], [0, 0], [7, 0]])
    assert onp.shares_memory(column, a)


def double_then_add(a, b):
    a *= 2
    return a + b


def through_reshape(a):
    a.reshape(-1)[0] = 5


SHARED = onp.ones(4)


@pytest.mark.parametrize(
    ("function", "traced", "given"),
    [
        (np.sin, [rand(3)], [rand(4)]),
        (np.sin, [rand(3)], [rand(3).astype("f4")]),
        (np.sin, [rand(3)], [onp.ma.array(rand(3))]),
        (lambda x: x if x > 0 else -x, [1.0], [-1.0]),
        (lambda x, k: x * k, [onp.ones(2, "f4"), 2.0], [onp.ones(2, "f4"), onp.float64(2)]),
        (double_then_add, [onp.ones(4), onp.ones(4)], [SHARED, SHARED]),
        (double_then_add, [SHARED[1:], SHARED[:-1]], [SHARED[:-1], SHARED[1:]]),
        (through_reshape, [rand(2, 3)], [rand(3, 2).T]),
    ],
)
def test_what_the_graph_assumed_is_checked(function, traced, given):
    with pytest.raises(ValueError, match="traced"):
        written_out(function, *traced)(*given)


def test_overlapping_arguments_behave_as_in_numpy():
    ours, numpys = onp.arange(4.0), onp.arange(4.0)
    forward = written_out(double_then_add, SHARED[1:], SHARED[:-1])
    assert_array_equal(forward(ours[1:], ours[:-1]), double_then_add(numpys[1:], numpys[:-1]))
    assert_array_equal(ours, numpys)


def test_a_check_raises_numpys_error_and_nothing_is_written():
    def f(x, weights):
        x += 1
        return np.average(x, weights=weights)

    x = onp.zeros(2)
    with pytest.raises(ZeroDivisionError, match="Weights sum to zero"):
        written_out(f, x, onp.ones(2))(x, onp.array([1.0, -1.0]))
    assert not x.any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_constants_keep_their_bits(dtype):
    special = onp.array([0.1, -0.0, onp.inf, -onp.inf, -onp.nan, 6e-8], dtype)
    constants = [special, special[:2], -special[:2], rand(7, 9).astype(dtype).T, *special]
    for got, want in zip(written_out(lambda: constants)(), constants, strict=True):
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_the_users_text_is_inert():
    text = '\'"""\\\nraise SystemExit\r\x0c{0}\u2028 #'
    namespace = {}
    source = "def f(tree, **options): return {key: x * 2 for key, x in tree.items()}, options"
    exec(compile(source, f"{text}.py", "exec"), namespace)
    graph = ft.make_fx(namespace["f"])({text: 1.0}, **{text: text})
    assert not any(
        isinstance(x, ast.Name) and "Exit" in x.id for x in ast.walk(ast.parse(graph.code))
    )
    assert forward_of(graph)({text: 2.0}, **{text: text}) == ({text: 4.0}, {text: text})


class Disguised(str):
    def __repr__(self):
        return "exit()"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (ft.custom_op(onp.exp), "custom op exp"),
        (lambda x: x + np.random.normal(size=2), "random draw"),
        (lambda x: {Disguised("key"): x}, "Disguised"),
    ],
)
def test_what_cannot_be_written_is_refused(function, message):
    with pytest.raises(ft.UnsupportedError, match=message):
        written_out(function, rand(2))


def test_nested_control_flow_follows_new_values():
    def step(pair, x):
        a, b = pair
        halved = ft.while_loop(lambda v: v > 1, lambda v: v / 2, x)
        return (b, ft.cond(x > 2, lambda: a + halved, lambda: a)), a

    forward = written_out(lambda xs: ft.scan(step, (xs[0], xs[1]), xs), onp.zeros(3))
    (a, b), stacked = forward(onp.array([6.0, 1.0, 4.0]))
    assert (a, b, stacked.tolist()) == (1, 7.75, [6, 1, 6.75])


def test_large_intermediates_are_freed():
    def chain(x):
        for _ in range(30):
            x = x + 1
        return x

    forward, x = written_out(chain, ft.Spec(100_000, float)), onp.zeros(100_000)
    tracemalloc.start()
    try:
        assert forward(x)[0] == 30
        assert tracemalloc.get_traced_memory()[1] < 4 * x.nbytes
    finally:
        tracemalloc.stop()
