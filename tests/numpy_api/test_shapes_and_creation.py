"""What the op table cannot express: closures, refusals, text and the namespace itself."""

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
import functrans.numpy as np
from functrans.numpy.lib.stride_tricks import as_strided

PLAIN = onp.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "scaled",
    [
        lambda k: np.apply_along_axis(lambda row: k * row, 1, PLAIN),
        lambda k: np.apply_over_axes(lambda a, axis: k * a.sum(axis), PLAIN, 0),
        lambda k: np.piecewise(PLAIN, [PLAIN > 0], [lambda v: k * v]),
        lambda k: np.fromfunction(lambda i, j: k * (3 * i + j), (2, 3)),
        lambda k: np.fromiter((k * v for v in range(6)), float),
        lambda k: np.vectorize(lambda v: k * v)(PLAIN),
        lambda k: np.vectorize(signature="(n)->(n)")(lambda v: k * v)(PLAIN),
    ],
)
def test_a_callback_may_return_traced_values_that_it_was_not_given(scaled):
    assert ft.grad(lambda k: scaled(k).sum())(2.0) == 15
    assert_allclose(ft.vmap(scaled)(onp.array([1.0, 2.0])), [scaled(1.0), scaled(2.0)])


def test_vectorize_takes_its_dtype_from_the_first_result_as_numpy_does():
    def ramp(v):
        return v if v > 0 else 0

    x = onp.array([-1.0, 2.5])
    got, _ = ft.jvp(lambda x: np.vectorize(ramp)(x) * 1.0, (x,), (x,))
    assert_array_equal(got, onp.vectorize(ramp)(x))


def test_vectorize_may_take_and_give_strings_inside_a_transform():
    def f(x):
        return x * len(np.vectorize(str.upper)(["a", "bcd"])[1])

    assert ft.grad(f)(1.0) == 3


@pytest.mark.parametrize(
    ("x", "shape", "strides"),
    [
        (onp.ones(4), (5,), (8,)),
        (onp.ones(4), (2,), (-8,)),
        (onp.ones(4), (2,), (4,)),
        (onp.ones(8)[::2], (2,), (8,)),
    ],
    ids=["past the end", "before the start", "inside an element", "in a gap"],
)
def test_as_strided_refuses_memory_that_is_not_an_element(x, shape, strides):
    with pytest.raises(ft.ArgumentError, match="as_strided"):
        ft.grad(lambda x: as_strided(x, shape, strides).sum())(x)


def test_as_strided_makes_jit_depend_on_the_layout():
    def first_two(x):
        return as_strided(x, (2,), (8,)) + 0

    compiled = ft.jit(first_two)
    for x in PLAIN, onp.asfortranarray(PLAIN):
        assert_array_equal(compiled(x), first_two(x))


def test_empty_arrays_hold_zeros_inside_a_transform():
    def f(x):
        onp.full(64, 7.0)  # freed at once, for the next allocation to find
        return x + np.empty(64) + np.empty_like(onp.full(64, 7.0) + 1)

    assert_array_equal(ft.jit(f)(onp.zeros(64)), 0)


def test_a_constant_is_not_resized_by_way_of_a_copy():
    with pytest.raises(ft.ArgumentError, match="resize"):
        ft.grad(lambda x: np.zeros(4).resize(2, 2) or x)(1.0)


def test_a_traced_value_can_fill_a_plain_diagonal():
    matrix = onp.eye(2)
    assert ft.grad(lambda x: np.fill_diagonal(matrix, x) or matrix.sum())(3.0) == 2
    assert matrix.tolist() == [[3, 0], [0, 3]]


def test_a_flat_assignment_that_would_read_its_own_writes_is_refused():
    def smear(x):
        x.flat[1:] = x[:-1]
        return x.sum()

    with pytest.raises(ft.SharedWriteError, match="overlap"):
        ft.grad(smear)(onp.arange(4.0))


def test_text_shows_the_values_under_grad():
    def texts(x):
        return [np.array2string(x, precision=1), np.array_str(a=x), np.array_repr(x)]

    seen = []
    ft.grad(lambda x: seen.extend(texts(x)) or x.sum())(PLAIN / 7)
    assert seen == texts(PLAIN / 7)


def test_subscript_objects_give_plain_arrays_outside_a_transform():
    for made in np.r_[1, 2:4], np.c_[[1, 2], [3, 4]], np.mgrid[:2, :2], np.ogrid[:2, :2][0]:
        assert type(made) is onp.ndarray


def test_a_star_import_gives_numpys_names():
    names = {}
    exec("from functrans.numpy import *", names)
    assert {name for name in onp.__all__ if not name.startswith("_")} <= names.keys()
    assert (names["zeros"], names["linalg"], names["r_"]) == (np.zeros, np.linalg, np.r_)
    assert (names["testing"], names["ndarray"]) == (onp.testing, onp.ndarray)
