"""The cache, the guards and the static arguments of jit, and how it composes."""

import dataclasses
import itertools
import warnings

import numpy as onp
import pytest
from oracles import FD_TOL, central, close, loop, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile.jit import MAX_PATHS


def test_traces_once_for_each_shape_dtype_and_structure():
    compiled = ft.jit(lambda tree: ft.tree.leaves(tree)[0] * 2)
    for seed in range(2):
        x = rand(3, seed=seed)
        for tree in (x, x[:2], x.astype("f"), [x], (x,), {"a": x}, float(x[0]), x[0]):
            close(compiled(tree), ft.tree.leaves(tree)[0] * 2)
    assert compiled.trace_count == 8


def test_layout_causes_a_new_trace_only_where_it_mattered():
    def write_flat(x):
        x.reshape(-1)[0] = 0  # a view in C order, and a copy in F order

    harmless = ft.jit(np.sin)
    compiled = ft.jit(write_flat)
    for order in "CFCF":
        ours, theirs = rand(2, 3).copy(order), rand(2, 3).copy(order)
        close(harmless(ours), onp.sin(theirs))
        compiled(ours), write_flat(theirs)
        close(ours, theirs)
    assert harmless.trace_count == 1


@pytest.mark.parametrize("order", "KA")
def test_reading_in_memory_order_follows_each_calls_layout(order):
    compiled = ft.jit(lambda x: (x * 2).ravel(order))
    for x in (rand(2, 3), onp.asfortranarray(rand(2, 3))):
        close(compiled(x), (x * 2).ravel(order))


def test_every_call_gives_the_same_bits_in_new_memory():
    compiled = ft.jit(lambda x: (np.sum(np.sin(x) ** 2) * x, np.arange(3.0), np.zeros(3)))
    first = compiled(rand(50))
    want = [x.tobytes() for x in first]
    for _ in range(3):
        for x in first:
            x += 1
        first = compiled(rand(50))
        assert [x.tobytes() for x in first] == want


def test_results_alias_each_other_as_they_do_in_numpy():
    def f(x):
        y = x * 2
        return y, y[1:], x * 2, x, x.copy()

    x = rand(3)
    for (a, b), (c, d) in zip(
        *(itertools.combinations([x, *g(x)], 2) for g in (ft.jit(f), f)), strict=True
    ):
        assert onp.shares_memory(a, b) == onp.shares_memory(c, d)


def test_row_picked_by_a_traced_index_is_a_view():
    compiled, x = ft.jit(lambda x, i: x[i]), rand(3, 2)
    for i in (0, 2, -2):
        assert compiled(x, i).__array_interface__ == x[i].__array_interface__


def test_one_trace_serves_both_arms_of_a_branch():
    compiled = ft.jit(lambda x: x * 2 if x.sum() > 0 else x - 1)
    for x in (rand(2), -rand(2), rand(2, seed=1), -rand(2, seed=1)):
        close(compiled(x), x * 2 if x.sum() > 0 else x - 1)
    assert compiled.trace_count == 1


def test_each_arm_of_a_branch_between_shapes_is_traced_once():
    compiled = ft.jit(lambda x: x * 2 if x.sum() > 0 else x[:1])
    for x in (rand(2), -rand(2), rand(2, seed=1), -rand(2, seed=1)):
        close(compiled(x), x * 2 if x.sum() > 0 else x[:1])
    assert compiled.trace_count == 2


def test_failed_guard_writes_nothing():
    def f(x):
        x -= 1
        if x[0] < 0:
            x *= 10

    compiled, ours, theirs = ft.jit(f), onp.array([2.5]), onp.array([2.5])
    for _ in range(4):
        compiled(ours), f(theirs)
        close(ours, theirs)


def test_sizes_that_depend_on_values_are_guarded():
    compiled = ft.jit(lambda x, n: (x[x > 1], np.ones(n), sum(x[i] for i in range(n))))
    for n in (1, 3, 2, 1):
        x = rand(6, seed=n)
        for got, want in zip(compiled(x, n), (x[x > 1], onp.ones(n), x[:n].sum()), strict=True):
            close(got, want)


def test_too_many_paths_warn_once_and_run_eagerly():
    compiled = ft.jit(lambda x, n: x * len(range(n)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in range(MAX_PATHS + 3):
            assert compiled(2.0, n) == 2 * n
            assert len(caught) == (n >= MAX_PATHS)
    assert "eagerly" in str(caught[0].message) and caught[0].filename == __file__


def test_unused_result_still_raises_on_a_later_call():
    def f(x, i):
        x += 1
        x[i]

    compiled, x = ft.jit(f), onp.zeros(3)
    compiled(x, 0)
    with pytest.raises(IndexError):
        compiled(x, 3)
    close(x, onp.ones(3))


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "n"}]
)
def test_static_argument_counts_by_position_and_by_name(options):
    compiled = ft.jit(lambda x, n: x * {2: 10, 3: 20}[n], **options)
    assert [compiled(1.0, 2), compiled(1.0, n=3), compiled(1.0, 3)] == [10, 20, 20]


@pytest.mark.filterwarnings("ignore:.*traced again")
def test_static_values_that_are_equal_but_act_differently_are_told_apart():
    @dataclasses.dataclass(frozen=True)
    class Config:
        value: object

    compiled = ft.jit(lambda config: repr(config), static_argnums=0)
    for value in (1, 1.0, True, 0.0, -0.0):
        for config in (value, (value,), frozenset([value]), Config(value)):
            assert compiled(config) == repr(config)


def test_equal_static_values_share_a_trace():
    compiled = ft.jit(lambda x, shape: x.reshape(shape), static_argnums=1)
    for shape in ([2, 3], [2, 3], [3, 2]):
        assert compiled(rand(6), tuple(shape)).shape == tuple(shape)
    assert compiled.trace_count == 2


@pytest.mark.filterwarnings("ignore:.*traced again")
def test_leaves_that_are_not_numbers_are_static():
    def f(x, how, function, flag):
        return function(x) * len(how) if flag is True else x

    compiled = ft.jit(f)
    for options in itertools.product(("a", "bb"), (np.sin, np.cos), (True, False, None)):
        close(compiled(rand(2), *options), f(rand(2), *options))


def test_explain_takes_specs_and_writes_nothing():
    compiled, x = ft.jit(lambda x: x.__iadd__(1), backend="numpy"), rand(3)
    assert "numpy backend" in compiled.explain(x)
    assert compiled.explain(ft.Spec(3, float)) == compiled.explain(x)
    close(x, rand(3))


def program(x):
    y = np.zeros(3)
    y[1:] = x[:-1] * x[1:]
    y[0] = np.sin(y[2])
    return np.sum(y * x)


@pytest.mark.parametrize(
    "gradient",
    [
        ft.jit(ft.grad(program)),
        ft.grad(ft.jit(program)),
        ft.jacfwd(ft.jit(program)),
        ft.jit(ft.jacrev(ft.jit(program))),
        lambda x: ft.grad(ft.make_fx(ft.jit(program))(x))(x),
    ],
)
def test_composes_with_every_transform_both_ways(gradient):
    batch = rand(2, 3)
    want = loop(lambda x: central(program, x), batch)
    close(gradient(batch[0]), want[0], FD_TOL)
    close(ft.vmap(gradient)(batch), want, FD_TOL)
    close(ft.jacrev(gradient)(batch[0]), central(lambda x: central(program, x), batch[0]), FD_TOL)


def test_transforms_of_a_compiled_function_reuse_its_trace():
    compiled = ft.jit(program)
    compiled(rand(3)), ft.grad(compiled)(rand(3)), ft.vmap(compiled)(rand(2, 3))
    assert compiled.trace_count == 1


def test_guards_hold_under_grad():
    gradient = ft.grad(ft.jit(lambda x: x * x if x > 0 else -x))
    assert [gradient(x) for x in (3.0, -3.0, 4.0)] == [6.0, -1.0, 8.0]


def test_closure_over_an_outer_traced_value_is_not_cached():
    box = {}
    compiled = ft.jit(lambda y: y * box["x"] ** 2)

    def f(x):
        box["x"] = x
        return compiled(2.0)

    assert [ft.grad(f)(x) for x in (1.0, 3.0)] == [4.0, 12.0]
    close(ft.vmap(f)(rand(3)), 2 * rand(3) ** 2)


def test_debug_mode_traces_once_more_so_that_its_checks_run():
    compiled = ft.jit(lambda x: x + 1)
    for debugging in (False, False, True, True, False):
        with ft.debug_mode(debugging):
            close(compiled(rand(2)), rand(2) + 1)
    assert compiled.trace_count == 2
