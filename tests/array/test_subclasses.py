"""A subclass of ndarray has its say in a ufunc's result, through `__array_wrap__`."""

import numpy as np
import pytest

import functrans as ft

X = np.array([0.5, 1.5, 2.5])


class Doubling(np.ndarray):
    def __array_wrap__(self, out, context=None, return_scalar=False):
        return np.array(out) * (2 if context[0] is np.multiply else 1)


class Keeping(np.ndarray):
    def __array_wrap__(self, out, context=None, return_scalar=False):
        return super().__array_wrap__(out, context, return_scalar)


class Viewing(np.ndarray):
    def __array_wrap__(self, out, context=None, return_scalar=False):
        return out.view(Viewing)


def test_it_finishes_the_result():
    field = np.arange(3.0).view(Doubling)

    def f(x):
        return np.sum(x * field + field * x + np.add(field, x))

    assert ft.jit(f)(X) == f(X)
    assert np.array_equal(ft.grad(f)(X), 4 * np.arange(3) + 1)


@pytest.mark.parametrize("cls", [Keeping, Viewing])
def test_a_result_of_its_own_class_is_refused(cls):
    with pytest.raises(ft.UnsupportedError, match=cls.__name__):
        ft.grad(lambda x: np.sum(x * np.ones(3).view(cls)))(X)
