"""The fine print of NumPy's writes: overlaps, repeats, casts and scalars."""

import numpy as onp
import pytest
from oracles import check_grad, check_staged, check_vmap, close, rand

import functrans as ft
import functrans.numpy as np

WEIGHTS = onp.arange(1.0, 6.0)
MASK = onp.array([False, True, False, True, True])


def running(statements):
    def f(np, a):
        exec(statements, {"np": np, "a": a, "MASK": MASK})
        return (a * a * WEIGHTS).sum()

    return f


def check_everywhere(statements):
    f = running(statements)
    check_grad(f, rand(5))
    check_vmap(f, rand(2, 5))
    check_staged(f, lambda: (rand(5),))


@pytest.mark.parametrize(
    "statement",
    [
        "a[1:] += a[:-1]",
        "a[1:] = a[:-1]",
        "a[:] = a[::-1]",
        "a[:3] = a[::2]",
        "a[MASK] = a[2:]",
        "a[[1, 2, 3]] = a[:3]",
        "np.add.at(a, [1, 2, 2], a[:3])",
        "np.cumsum(a[::-1], out=a)",
    ],
)
def test_an_overlapping_write_reads_everything_first(statement):
    check_everywhere(statement)


@pytest.mark.parametrize(
    "statement",
    ["a[::2] = a[:3]", "a[::2] = a[None, :3]", "np.copyto(a[::2], a[:3])", "a[MASK] = a[:3]"],
)
def test_an_overlap_that_numpy_leaves_to_its_loop_order_is_refused(statement):
    with pytest.raises(ft.SharedWriteError, match="loop order"):
        ft.grad(lambda a: running(statement)(np, a))(rand(5))


def test_such_an_overlap_is_refused_at_a_traced_integer_too():
    def f(a, i):
        a[:, i] = a[0]

    with pytest.raises(ft.SharedWriteError, match="loop order"):
        ft.jit(f)(rand(3, 3), 2)


def test_views_at_a_traced_integer_that_cannot_overlap_are_copied():
    def f(np, a, i):
        a[1:, i] = a[0, :2]
        return a

    check_staged(f, lambda: (rand(3, 3), 2))


def test_augmented_assignment_counts_a_repeated_index_once():
    check_everywhere("a[[0, 0]] += a[3]")


def test_add_at_counts_a_repeated_index_each_time():
    check_everywhere("np.add.at(a, [0, 0, -5], a[2:])")


def test_the_last_of_repeated_writes_is_credited():
    check_everywhere("a[[0, -5]] = a[2:4]")


def test_the_last_write_is_the_last_in_c_order_whatever_the_strides():
    def f(a, indices, values):
        a[indices] = values

    a, repeated = onp.zeros(1), onp.zeros((2, 1), int)[::-1]
    ft.functionalize(f)(a, repeated, onp.array([[2.0], [1.0]])[::-1])
    close(a, [2.0])


def test_an_element_is_a_scalar_that_augmented_assignment_rebinds():
    check_everywhere("v = a[0]; v += a[1]; a[2] = v")


def test_an_element_taken_with_an_ellipsis_is_a_view():
    check_everywhere("v = a[0, ...]; v += a[1]; a[2] = v")


def test_assignment_to_integers_truncates():
    def f(np, x):
        whole = np.zeros(3, int)
        whole[:] = x * 3
        return whole

    check_vmap(f, rand(2, 3))
    check_staged(f, lambda: (rand(3),))


def test_a_buffer_made_inside_receives_traced_values_and_earlier_views_follow():
    def f(np, x):
        buffer = np.zeros((2, 3))
        column = buffer.T[1]
        buffer[1] = x * x
        return column.sum()

    check_grad(f, rand(3))
    check_vmap(f, rand(2, 3))


def test_a_function_that_raises_leaves_its_argument_untouched():
    def f(x):
        x[0] = 0
        return x[9]

    x = rand(3)
    with pytest.raises(IndexError):
        ft.grad(f)(x)
    close(x, rand(3))
