"""Once a size has changed a few times, one trace and a few plans serve all sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import functrans as ft
from functrans._compile.native import compiled as native

RANDOM = np.random.default_rng(0)
PARAMS = {"w": RANDOM.normal(size=(32, 64)) / 6, "v": RANDOM.normal(size=(64, 10)) / 8}


def loss(params, x, labels):
    z = np.maximum(x @ params["w"], 0) @ params["v"]
    z = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
    return -z[np.arange(len(x)), labels].mean()


def slope(params, x, labels):
    hidden = np.maximum(x @ params["w"], 0)
    odds = np.exp(hidden @ params["v"])
    return hidden.T @ (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels]) / len(x)


def assert_serves(compiled, f, sizes, *rest):
    for n in sizes:
        x = RANDOM.normal(size=(n, *rest))
        assert_allclose(compiled(x), f(x), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("sizes", [range(1, 201), RANDOM.permutation(200) + 1, range(400, 200, -1)])
def test_two_hundred_batch_sizes_compile_at_most_four_times(sizes, monkeypatch):
    plans = []
    monkeypatch.setattr(
        native, "plan_of", lambda x, plan=native.plan_of: plans.append(x) or plan(x)
    )
    compiled = ft.jit(ft.grad(loss))
    for n in sizes:
        batch = RANDOM.normal(size=(n, 32)), RANDOM.integers(0, 10, n)
        assert_allclose(compiled(PARAMS, *batch)["v"], slope(PARAMS, *batch), atol=1e-13)
    assert compiled.trace_count == 3
    assert len(plans) <= 4


def test_sizes_far_apart_are_shared_among_threads_rightly():
    def f(x):
        return np.sum(np.sin(x) ** 2, axis=0) + np.sum(np.exp(x)) + (x.T @ x)[0]

    compiled = ft.jit(f)
    assert_serves(compiled, f, [5000, 6000, 7001, 17, 200_003, 1, 33, 60_000], 8)
    assert compiled.trace_count == 3


def test_a_branch_on_a_size_gets_a_trace_for_each_side():
    def f(x):
        return x.sum() if len(x) % 2 else x.max()

    compiled = ft.jit(f)
    assert_serves(compiled, f, range(5, 40))
    assert compiled.trace_count == 4


def test_sizes_that_were_equal_may_part():
    def f(x, y):
        return x[:, None] * y

    compiled = ft.jit(f)
    for n, m in (3, 3), (4, 4), (5, 5), (5, 6), (9, 2), (7, 7), (20, 1):
        assert_allclose(compiled(np.arange(n), np.arange(m)), f(np.arange(n), np.arange(m)))
    assert compiled.trace_count == 4


def test_state_effects_and_results_get_the_real_numbers(capsys):
    class Meter:
        seen, last = 0, None

    meter, lengths = Meter(), []
    meter.seen = 0

    @ft.jit
    def record(x):
        meter.seen += len(x)
        lengths.append(x.shape)
        print(len(x))
        return x[1:], len(x)

    for n in range(5, 15):
        view, count = record(x := np.ones(n))
        assert (view.shape, count, type(count)) == ((n - 1,), n, int)
        assert np.shares_memory(view, x)
    assert (meter.seen, type(meter.seen)) == (sum(range(5, 15)), int)
    assert lengths == [(n,) for n in range(5, 15)]
    assert capsys.readouterr().out.split() == list(map(str, range(5, 15)))
    assert record.trace_count == 3


def test_dropout_draws_numpys_numbers():
    def dropout(x, generator):
        return x * (generator.random(x.shape) < 0.5)

    compiled, ours, numpys = ft.jit(dropout), np.random.default_rng(1), np.random.default_rng(1)
    for n in range(4, 20):
        assert_allclose(compiled(np.ones((n, 3)), ours), dropout(np.ones((n, 3)), numpys))
    assert compiled.trace_count == 3


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * {7: 2.0}.get(len(x), 1.0),
        lambda x: x * len(str(x.shape)),
        lambda x: x[: int(0.7 * len(x))].sum(),
        lambda x: sum(x[i] * i for i in range(len(x))),
    ],
)
def test_what_needs_a_fixed_size_is_traced_for_each(f):
    assert_serves(ft.jit(f), f, range(4, 12))


def test_an_index_is_checked_against_each_size():
    compiled = ft.jit(lambda x, i: x[i].sum())
    for n in range(40, 46):
        assert compiled(np.arange(n), np.array([-1, 39])) == n + 38
    with pytest.raises(IndexError, match="size 39"):
        compiled(np.arange(39), np.array([-1, 39]))


def test_other_layouts_and_captured_changes_are_noticed():
    scale = [1.0]

    def f(x):
        flat = x.reshape(-1)
        flat[0] = 7
        return x * scale[0]

    compiled = ft.jit(f)
    for n in range(3, 9):
        scale[0] = 1.0 + (n > 6)
        for order in "CF":
            ours, numpys = (np.ones((n, 4), order=order) for _ in range(2))
            assert_allclose(compiled(ours), f(numpys))
            assert_allclose(ours, numpys)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[::2] * x[1::2],
        lambda x: x[: len(x) // 2] - x[len(x) // 2 :],
        lambda x: x.reshape(-1, 2, 3).sum(1) * x[::2],
        lambda x: x[: len(x) % 2 + 3].T * x[:3],
        lambda x: np.broadcast_to(x[::2], x[1::2].shape) * 2,
    ],
)
def test_lengths_that_are_equal_only_by_a_guard_are_not_broadcast(f):
    for g in f, ft.grad(lambda x: np.sum(np.sin(f(x)))):
        assert_serves(compiled := ft.jit(g), g, (36, 38, 40, 44, 60), 3)
        assert compiled.trace_count == 3


def test_a_branch_on_a_value_may_come_before_an_array_that_is_made_from_sizes():
    def f(x):
        y = x if (x * x).sum() > 0 else -x
        return np.repeat(y, 2) + np.ones(2 * len(x))

    assert_serves(compiled := ft.jit(f, backend="numpy"), f, range(20, 30))
    assert compiled.trace_count == 3


@pytest.mark.parametrize(
    "flat",
    [
        lambda y: y[:, :4].ravel(),
        lambda y: y[:, ::2].reshape(-1),
        lambda y: y[1:].T.reshape(-1),
        lambda y: np.ascontiguousarray(y[:, :4]),
    ],
)
def test_a_copy_becomes_a_view_at_the_sizes_where_numpys_does(flat):
    def f(x):
        y = x * 2
        flat(y)[...] += 1
        return y

    compiled = ft.jit(f, backend="numpy")
    for shape in (9, 7), (10, 9), (11, 13), (12, 11), (5, 4), (2, 7), (4, 6):
        x = RANDOM.normal(size=shape)
        assert_allclose(compiled(x), f(x))


def test_python_numbers_that_follow_from_sizes_keep_their_types():
    def f(x):
        return x.sum(), len(x) / 2, int(len(x) * 0.8), len(x) > 7.5

    compiled = ft.jit(f, backend="numpy")
    for n in range(4, 11):
        assert repr(compiled(np.ones(n))) == repr(f(np.ones(n)))
    assert compiled.trace_count == 3


@pytest.mark.filterwarnings("ignore:.*runs without being compiled")
@pytest.mark.parametrize("f", [lambda x: x / 2 ** len(x), lambda x: x * (len(x) * 10**18)])
def test_arithmetic_on_a_size_may_pass_64_bits(f):
    compiled = ft.jit(f, backend="numpy")
    for n in 4, 5, 6, 7, 70:
        assert_allclose(compiled(np.ones(n)), f(np.ones(n)))


def test_the_lesser_of_a_size_and_a_float_keeps_its_type():
    compiled = ft.jit(lambda x: x * min(len(x), 6.5), backend="numpy")
    for n in 3, 4, 5, 6, 7, 8:
        assert repr(compiled(np.arange(n))) == repr(np.arange(n) * min(n, 6.5))


@pytest.mark.parametrize(
    "wrap, unwrap",
    [
        (slice, lambda x: x.stop),
        (lambda n: iter([n]), next),
        (ValueError, lambda x: x.args[0]),
    ],
)
def test_no_symbolic_size_is_left_inside_an_object(wrap, unwrap):
    kept = {}

    def keeping(x):
        kept["last"] = wrap(len(x))

    returning, keeping = ft.jit(lambda x: wrap(len(x))), ft.jit(keeping)
    for n in range(4, 9):
        keeping(np.ones(n))
        assert repr((unwrap(returning(np.ones(n))), unwrap(kept["last"]))) == repr((n, n))
