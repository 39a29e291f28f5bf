"""A transformed function still looks, binds and pickles like the user's."""

import copy
import dataclasses
import functools
import inspect
import pickle

import numpy as np
import pytest
from oracles import close, rand

import functrans as ft

TRANSFORMS = [
    ft.grad,
    ft.value_and_grad,
    ft.jacrev,
    ft.jacfwd,
    ft.hessian,
    ft.vmap,
    ft.functionalize,
    ft.jit,
]


def energy(x, scale=1.0):
    """The sum of cubes."""
    return scale * np.sum(x**3)


@ft.jit
@ft.grad
def force(x):
    return np.sum(x**3)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @ft.grad
    def slope(self, x):
        return self.stiffness * x * x

    @functools.partial(ft.grad, argnums=1)
    def counted_slope(self, x):
        return self.stiffness * x * x

    @ft.jit
    @ft.vmap
    @ft.grad
    def slopes(self, x):
        return self.stiffness * x * x

    @ft.jit
    def stretch(self, x):
        return self.stiffness * x

    @staticmethod
    @ft.grad
    def unit_slope(x):
        return x * x


@pytest.mark.parametrize("transform", [*TRANSFORMS, ft.make_fx])
def test_name_docstring_and_signature_are_kept(transform):
    g = transform(energy)
    assert (g.__name__, g.__doc__, g.__module__) == ("energy", "The sum of cubes.", __name__)
    assert inspect.signature(g) == inspect.signature(energy)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_used_function_pickles_and_copies(transform):
    g = transform(functools.partial(energy, scale=2.0))
    want = g(rand(2))
    for twin in (pickle.loads(pickle.dumps(g)), copy.deepcopy(g)):
        np.testing.assert_equal(twin(rand(2)), want)


def test_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(force)) is force


def test_decorated_methods_bind_their_instance():
    for spring in (Spring(2.0), Spring(5.0)):
        k = spring.stiffness
        assert spring.slope(3.0) == spring.counted_slope(3.0) == Spring.slope(spring, 3.0) == 6 * k
        assert spring.stretch(3.0) == 3 * k
        assert spring.unit_slope(3.0) == 6.0


def test_stacked_decorators_bind_their_instance():
    close(Spring(2.0).slopes(rand(3)), 4 * rand(3))


def test_bound_methods_pickle_and_keep_their_name():
    for method in (Spring(2.0).slope, Spring(4.0).stretch):
        assert pickle.loads(pickle.dumps(method))(3.0) == 12.0
        assert method.__name__ in ("slope", "stretch")


def test_method_of_a_pytree_differentiates_by_self():
    @dataclasses.dataclass
    class Line:
        slope: float

        @ft.grad
        def sensitivity(self, x):
            return self.slope * x

    assert Line(2.0).sensitivity(3.0) == Line(3.0)


def test_keywords_that_share_our_parameters_names_reach_the_function():
    def f(x, *, self, function, args):
        return x * self * function * args

    options = {"self": 2.0, "function": 3.0, "args": 4.0}
    for g in (ft.grad(f), ft.jit(f), ft.make_fx(f)(1.0, **options)):
        assert g(1.0, **options) == 24.0
