"""What a function's writes do to its arguments, and to the arrays that it captures."""

import numpy as onp
import pytest
from oracles import FD_TOL, central, check_staged, close, rand

import functrans as ft
import functrans.numpy as np

STAGES = {
    "functionalize": ft.functionalize,
    "jit": ft.jit,
    "graph": lambda f: lambda *args: ft.make_fx(f)(*args)(*args),
}
SEPARATING = {
    "grad": ft.grad,
    "jvp": lambda f: lambda *args: ft.jvp(f, args, args),
    "vmap": ft.vmap,
}
EVERY = STAGES | SEPARATING
OVERLAPS = {
    "apart": lambda x: (x[:3], x[3:]),
    "same": lambda x: (x[:3],) * 2,
    "shifted": lambda x: (x[:3], x[1:4]),
    "shifted back": lambda x: (x[1:4], x[:3]),
    "reversed": lambda x: (x[:3], x[2::-1]),
    "interleaved": lambda x: (x[::2], x[1::2]),
}


def mix(a, b):
    a[0] += b[1]
    b *= 2
    return np.sum(a * b)


@pytest.mark.parametrize("stage", STAGES)
def test_overlapping_arguments_behave_as_in_numpy(stage):
    staged = STAGES[stage](mix)
    for split in [*OVERLAPS.values()] * 2:
        ours, theirs = rand(6), rand(6)
        close(staged(*split(ours)), mix(*split(theirs)))
        close(ours, theirs)


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlapping_traced_arguments_of_jit_are_differentiated(overlap):
    def f(inner, x):
        return inner(*OVERLAPS[overlap](x * 1)) + x.sum()

    close(ft.grad(f, 1)(ft.jit(mix), rand(6)), central(lambda x: f(mix, x), rand(6)), FD_TOL)


@pytest.mark.parametrize("transform", SEPARATING)
def test_write_to_an_overlapping_variable_is_refused(transform):
    x = rand(6, 2)
    with pytest.raises(ft.SharedWriteError, match="overlaps"):
        SEPARATING[transform](mix)(x[:3], x[1:4])
    close(x, rand(6, 2))


@pytest.mark.parametrize("transform", EVERY)
def test_argument_that_is_also_captured_cannot_be_written(transform):
    x = rand(2, 2)

    def f(a):
        a += 1
        return np.sum(a * x)

    with pytest.raises(ft.SharedWriteError):
        EVERY[transform](f)(x)
    close(x, rand(2, 2))


def test_cached_variant_does_not_write_to_an_array_that_it_captured():
    x = rand(2)
    compiled = ft.jit(lambda a: a.__iadd__(1) * x)
    compiled(rand(2))
    with pytest.raises(ft.SharedWriteError):
        compiled(x)


@pytest.mark.parametrize("transform", EVERY)
def test_caller_sees_no_write_until_the_function_returns(transform):
    def f(a):
        a += 1
        raise KeyError

    x = rand(2, 2)
    with pytest.raises(KeyError):
        EVERY[transform](f)(x)
    close(x, rand(2, 2))


def test_without_write_back_the_function_is_pure():
    def f(a):
        a += 1
        return a[1:]

    x = rand(3)
    got = ft.functionalize(f, write_back=False)(x)
    close(got, rand(3)[1:] + 1)
    close(x, rand(3))


def test_arguments_can_swap_contents():
    def swap(np, a, b):
        a[...], b[...] = b.copy(), a.copy()
        return a - b

    check_staged(swap, lambda: (rand(3), rand(3, seed=1)))


def test_write_back_passes_through_nested_transforms():
    def step(x):
        x *= x
        return x.sum()

    x = rand(4, 3)
    close(ft.jit(ft.vmap(ft.grad(ft.jit(step))))(x), 2 * rand(4, 3))
    close(x, rand(4, 3) ** 2)


@pytest.mark.parametrize("size", [3, 600])
@pytest.mark.parametrize(
    "inner",
    [
        lambda f, w, data: ft.vmap(f, (None, 0))(w, data),
        lambda f, w, data: ft.vmap(f, (0, None))(w[None], data),
        lambda f, w, data: ft.jit(f)(w, data),
        lambda f, w, data: ft.functionalize(f)(w, data),
        lambda f, w, data: ft.make_fx(f)(w, data)(w, data),
        lambda f, w, data: ft.jvp(f, (w, data), (w, 0 * data))[1],
    ],
    ids=["mapped", "unmapped", "jit", "functionalize", "graph", "jvp"],
)
def test_plain_argument_of_an_inner_transform_counts_as_it_was_when_used(inner, size):
    def f(w):
        data = rand(size)
        total = inner(np.multiply, w, data).sum()
        data[:] = 0
        return total

    close(ft.grad(f)(onp.array(2.0)), rand(size).sum())


@pytest.mark.parametrize("inner", [ft.grad, ft.jacfwd])
def test_derivative_may_write_to_an_array_of_an_outer_level(inner):
    def f(x):
        log = np.zeros(1)

        def g(y):
            log[0] += y * y
            return y

        inner(g)(x)
        return log[0]

    assert ft.value_and_grad(f)(3.0) == (9.0, 6.0)


@pytest.mark.parametrize("inner", [ft.vmap, ft.jit, ft.make_fx])
def test_repeated_function_may_not_write_to_an_array_of_an_outer_level(inner):
    def f(x):
        log = np.zeros(1)
        inner(lambda y: log.__iadd__(1))(x)
        return log[0]

    with pytest.raises(ft.SharedWriteError):
        ft.grad(f)(rand(2))
