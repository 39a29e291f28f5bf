"""Views, writes, indexing, levels and capture: faults that users report of the peers."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as onp
import pytest
from numpy.testing import assert_array_equal
from oracles import (
    check_grad,
    check_staged,
    check_vmap,
    close,
    loop,
    rand,
    refuses,
    right_or_refuses,
)

import functrans as ft
import functrans.numpy as np


def test_grad_fills_zeros_table():
    """A table made by np.zeros and filled cell by cell from earlier cells is differentiable."""

    def f(np, x):
        table = np.zeros((3, 3))
        table[0, :] = x
        for i in range(1, 3):
            for j in range(3):
                table[i, j] = table[i - 1, j] * x[(i + j) % 3] + table[i - 1, j - 1]
        return np.sum(table[-1])

    check_grad(f, rand(3))


def test_vmap_fills_zeros_buffer():
    """Batched values can be written into np.zeros, and a view taken earlier sees them."""

    def f(np, x):
        out = np.zeros((3, 4))
        middle = out[1]
        out[:2, 1:] = x
        out[2, 0] += x[0, 0]
        return out + middle

    check_vmap(f, rand(5, 2, 3))


def test_augmented_assignment_reaches_every_name():
    """``*=`` on a loop variable changes the arrays held in the list, as in NumPy."""

    def f(np, x):
        parts = [x * 1.0, x * 2.0]
        for part in parts:
            part *= 3.0
        return np.sum(parts[0] * parts[1])

    x = rand(3)
    close(ft.grad(partial(f, np))(x), 36 * x)


def test_grad_overwrites_a_value_needed_later():
    """Overwriting an operand of an earlier product does not spoil that product's gradient."""

    def f(np, x):
        y = np.exp(x)
        y[:, 0] = y[:, 0] * y[:, 1]
        y[1] = 0.0
        return np.sum(y * y)

    check_grad(f, rand(3, 2))


def test_jvp_writes_through_transpose():
    """Two writes through a transposed view of a constant both reach the base's tangent."""

    def f(x):
        base = np.ones((3, 2))
        flipped = base.T
        flipped *= x
        flipped *= 5.0
        return base

    t = rand(2, 3, seed=1)
    close(ft.jvp(f, (rand(2, 3),), (t,))[1], 5 * t.T)


def test_grad_of_function_that_mutates_its_argument():
    """The gradient is taken with respect to the argument's value on entry."""

    def f(x):
        x *= 3.0
        x[0] = 7.0
        return np.sum(x**2)

    x = rand(3)
    close(ft.grad(f)(x.copy()), 18 * x * [0, 1, 1])


def test_jacobian_writes_into_undifferentiated_argument():
    """Using a second argument as scratch space gives the right Jacobian or a refusal."""

    def f(x, scratch):
        scratch[1:] = x
        return scratch**3

    x = rand(2)
    want = onp.vstack([onp.zeros(2), onp.diag(3 * x**2)])
    for jac in (ft.jacfwd, ft.jacrev):
        close(jac(f)(x, onp.ones(3)), want)


def test_grad_plain_constant_reused_as_buffer():
    """A plain ndarray refilled between uses contributes the values it had at each use."""

    def f(x):
        weights, total = onp.empty(3), 0.0
        for k in (1.0, 2.0, 4.0):
            weights[:] = k
            total = total + np.sum(x * weights)
        return total

    close(ft.grad(f)(rand(3)), onp.full(3, 7.0))


def test_pullback_survives_caller_mutating_input():
    """Changing the input between vjp and its pullback gives the old answer or a refusal."""
    x = rand(4)
    want = 3 * x**2
    _, pull = ft.vjp(lambda v: v * v * v, x)
    x += 10.0
    close(pull(onp.ones(4))[0], want)


def test_vmap_reshape_is_view_or_copy_as_in_numpy():
    """Whether reshape aliases depends on one example's layout, not on the batch axis."""

    def f(np, x):
        y = x.copy()
        y.reshape(-1)[1] = -1.0  # a view
        y.T.reshape(-1)[0] = -2.0  # a copy
        return y

    x = rand(2, 4, 3)
    close(ft.vmap(partial(f, np), in_dims=1)(x), loop(partial(f, onp), x.swapaxes(0, 1)))


def test_staged_overlapping_arguments():
    """A write to one argument is seen through another argument that overlaps it."""

    def f(np, a, b):
        a *= 2.0
        return b + 0.5

    def make_args():
        base = onp.arange(1.0, 6.0)
        return base[:4], base[1:]

    check_staged(f, make_args)


def test_one_array_in_two_positions_is_two_variables():
    """The partial derivative by the first argument does not see the second."""
    x = rand(3)
    close(ft.grad(lambda a, b: np.sum(a * b))(x, x), x)
    close(ft.vmap(lambda a, b: a * b, (0, None))(x, x), onp.outer(x, x))


def test_vmap_refuses_a_write_to_an_unmapped_argument():
    """A loop would accumulate example after example, which one batched write cannot do."""

    def f(x, total):
        total += x
        return total * 1.0

    refuses(lambda: ft.vmap(f, (0, None))(rand(4, 2), onp.zeros(2)))


def test_staged_copy_then_mutate_source():
    """Argument updates reach the caller, in program order."""

    def f(np, target, source):
        target[:] = source[:]
        source -= 3.0
        return target * source

    check_staged(f, lambda: (onp.zeros(4), rand(4)))


def test_write_to_broadcast_view_is_refused():
    """np.broadcast_to is read-only under transforms, as it is in NumPy."""

    def f(x):
        wide = np.broadcast_to(x * 1.0, (2, 3))
        wide[0, 1] = 0.0
        return np.sum(wide)

    refuses(lambda: ft.grad(f)(rand(3)), ValueError)
    refuses(lambda: ft.functionalize(f)(rand(3)), ValueError)


def test_grad_repeated_read_accumulates():
    """An element read several times, also by a negative index, collects every share."""
    index, w = onp.array([2, 0, 2, -1]), onp.array([1.0, 10.0, 100.0, 1000.0])
    g = ft.grad(lambda x: np.sum(x[index] * w))
    close(g(rand(3)), [10.0, 0.0, 1101.0])
    close(ft.vmap(g)(rand(4, 3)), onp.tile([10.0, 0.0, 1101.0], (4, 1)))


def test_grad_repeated_write_credits_last_value():
    """With a repeated index NumPy keeps the last value, so only that one has a gradient."""

    def f(np, v):
        out = np.zeros(3)
        out[onp.array([1, 2, 1, -1])] = v
        return np.sum(out**2)

    check_grad(f, rand(4))


def test_vmap_advanced_indices_split_by_slice():
    """Adjacent and separated index arrays place their axes as they do for one example."""
    x = rand(2, 3, 4, 5, 3)
    i, j = onp.array([[0, 2], [1, 1]]), onp.array([[2, -1], [0, 1]])
    check_vmap(lambda np, a, p, q: a[:, p, :, q], x, i, j)
    check_vmap(lambda np, a, p, q: a[:, p, q], x, i, j)
    check_vmap(lambda np, a: a[i[0], :, j[0]], x)
    check_vmap(lambda np, a, p: a[..., p, None], x, i)


def test_vmap_mask_assignment():
    """``y[mask] = scalar`` has a fixed shape, so it works with a different mask per example."""

    def f(np, x):
        y = x.copy()
        y[y > 1.0] = 0.0
        return y

    check_vmap(f, rand(4, 5))


def test_vmap_mask_update():
    """``y[mask] *= 2`` with a different mask per example is right or refused."""

    def f(np, x):
        y = x.copy()
        y[x > 1.0] *= 2.0
        return y

    x = rand(4, 5)
    close(ft.vmap(partial(f, np))(x), loop(partial(f, onp), x))


def test_vmap_ragged_selection_is_refused():
    """Selecting 1 element from one example and 3 from the other cannot be stacked."""
    x = onp.array([[1.0, -1.0, -2.0], [3.0, 4.0, 5.0]])
    refuses(lambda: ft.vmap(lambda row: row[row > 0])(x))


def test_out_of_bounds_index_raises():
    """An index past the end raises under vmap and in a reused jit; it is never clamped."""
    refuses(lambda: ft.vmap(lambda a, i: a[i])(rand(2, 3), onp.array([3, 0])), IndexError)
    x, pick = rand(3), ft.jit(lambda a, i: a[i])
    close(pick(x, onp.array([2])), x[2:])
    refuses(lambda: pick(x, onp.array([8])), IndexError)


def test_vmap_constant_output_gets_batch_axis():
    """An output that ignores the mapped input is still repeated once per example."""
    for size in (2, 3):
        got = ft.vmap(lambda a: np.array([4.0, 7.0]), out_dims=1)(rand(size))
        close(got, [[4.0] * size, [7.0] * size])


def test_vmap_empty_batch():
    """A batch of size 0 gives an empty result of the right shape, through reshape(-1) too."""

    def f(a):
        return np.sum(np.sin(a.reshape(-1))[1:])

    close(ft.vmap(lambda a: a.reshape(-1))(onp.zeros((0, 2, 3))), onp.zeros((0, 6)))
    close(ft.vmap(ft.grad(f))(onp.zeros((0, 2, 3))), onp.zeros((0, 2, 3)))


def test_vmap_python_branch_on_data():
    """An ``if`` on batched data is right for every example or refused."""

    def f(a):
        return a * 2.0 if np.sum(a) > 0 else -a

    x = onp.array([[1.0], [-3.0]])
    close(ft.vmap(f)(x), [[2.0], [3.0]])


def test_math_module_does_not_drop_gradient():
    """Passing a tracked value through ``math`` is right or refused, never a quiet constant."""
    g = ft.grad(lambda x: x * math.exp(x))
    close(g(onp.array(1.0)), 2 * math.e)


def test_write_into_plain_ndarray_does_not_drop_gradient():
    """Storing a tracked value in a real ndarray is right or refused (NumPy may wrap the error)."""

    def f(x):
        outside = onp.zeros(2)
        outside[0] = x[0] * 3.0
        return np.sum(x * outside)

    def run():
        try:
            return ft.grad(f)(onp.array([2.0, 5.0]))
        except ValueError as error:
            raise error.__cause__ or error from None

    right_or_refuses(run, [12.0, 0.0])


def test_augmented_assignment_on_plain_ndarray():
    """``real_ndarray += tracked`` reaches the array's other names or is refused."""

    def f(x):
        outside = onp.ones(2)
        other_name = outside
        outside += x
        return np.sum(x * other_name)

    x = rand(2)
    close(ft.grad(f)(x), 1 + 2 * x)


def test_values_kept_from_vmap_are_the_examples():
    kept = []

    def f(a):
        kept.append(a)
        return a * 2.0

    with pytest.warns(RuntimeWarning, match="kept"):
        ft.vmap(f)(rand(3))
    assert kept == list(rand(3))


def test_nested_derivatives_keep_their_own_perturbations():
    """An inner derivative treats a closed-over outer variable as constant, in every mode."""
    for outer in (ft.grad, ft.jacfwd):
        for inner in (ft.grad, ft.jacfwd):

            def f(x, inner=inner):
                return x * x * inner(lambda y: 3.0 * x + x * y)(x)  # x ** 3

            close(outer(f)(onp.array(2.0)), 12.0)


def test_threads_do_not_share_levels():
    """One thread leaving a transform does not disturb another that is about to nest."""
    entered, second_entered, left = (threading.Event() for _ in range(3))

    def brief(x):
        entered.set()
        second_entered.wait(10)
        return x * 2.0

    def nested(x):
        second_entered.set()
        left.wait(10)
        return x * ft.grad(lambda y: x * y)(x)  # x ** 2

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(ft.grad(brief), onp.array(1.0))
        first.add_done_callback(lambda _: left.set())
        entered.wait(10)
        second = pool.submit(ft.grad(nested), onp.array(3.0))
        close([first.result(), second.result()], [2.0, 6.0])


def test_graph_constant_is_fresh_on_every_call():
    """A literal array updated in place, or returned and then changed, starts anew each call."""

    def f(x):
        total = np.array([1.0, 2.0])
        total += x
        return total, np.array([3.0, 4.0])

    x = rand(2)
    for g in (ft.make_fx(f)(x), ft.jit(f)):
        for _ in range(3):
            total, literal = g(x)
            close(total, x + [1.0, 2.0])
            close(literal, [3.0, 4.0])
            literal *= 0.0


def test_graph_traced_with_same_array_twice():
    """Tracing with one array in two positions does not merge the two inputs."""
    x, y = rand(3), rand(3, seed=1)
    g = ft.make_fx(lambda a, b: a - 2.0 * b)(x, x)
    close(g(x, y), x - 2 * y)


def test_graph_called_with_another_shape():
    """A graph with a length baked in is right on a longer input or refuses it."""
    g = ft.make_fx(lambda a: np.sum(a) / a.shape[0])(rand(1))
    refuses(lambda: g(onp.array([1.0, 2.0, 6.0])))


def test_graph_does_not_bake_in_a_branch():
    """A branch taken while tracing is not silently replayed for data that takes the other."""

    def f(a):
        return a * 2.0 if np.sum(a) > 0 else -a

    up, down = onp.ones(2), -onp.ones(2)
    refuses(lambda: ft.make_fx(f)(up)(down))
    close(ft.make_fx(f, keep_loops=True)(up)(down), up)
    g = ft.jit(f)
    close(onp.stack([g(up), g(down)]), [2 * up, up])


def test_jit_sees_changed_closure():
    """After captured data is replaced or updated, jit gives NumPy's answer or refuses."""
    data, x = onp.ones(2), rand(2)
    g = ft.jit(lambda a: a * data)
    close(g(x), x)
    data = onp.full(2, 3.0)
    close(g(x), 3 * x)
    data += 1.0
    close(g(x), 4 * x)


def test_jit_keeps_subnormals():
    """jit agrees with NumPy on subnormal inputs rather than reading them as 0."""
    x = onp.array([1e-310, 1.0])
    close(ft.jit(lambda a: np.log(a))(x), onp.log(x))


def test_jit_keeps_overflow():
    """jit does not use real-number identities that change an overflow to a finite value."""
    with onp.errstate(over="ignore"):
        assert_array_equal(ft.jit(lambda a: np.sqrt(a * a))(onp.array([1e200])), [onp.inf])


def test_jit_of_grad_is_stable_across_calls():
    """A compiled second derivative gives the same answer on every call."""
    g = ft.jit(ft.grad(lambda x: np.sum(ft.grad(lambda v: np.sum(v * np.sin(v)))(x))))
    for seed in range(3):
        x = rand(3, seed=seed)
        close(g(x), 2 * onp.cos(x) - x * onp.sin(x))


def test_dict_arguments_keep_insertion_order():
    """A function that iterates over a dict sees the caller's key order."""

    def f(d):
        first, second = d.values()
        return first - second

    a, b = rand(3), rand(3, seed=1)
    for g in (ft.vmap(f), ft.jit(f)):
        close(g({"z": a, "m": b}), a - b)
        close(g({"m": b, "z": a}), b - a)
