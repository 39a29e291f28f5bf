"""Plain ``np.random`` needs no name that leads to its generator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import functrans as ft

pytestmark = pytest.mark.filterwarnings("error")  # as one says that a call was not compiled


def noisy(x):
    return x + np.random.normal(size=3)


def walk(x):
    for _ in range(200):
        x = x + np.random.normal()
    return x


@pytest.mark.parametrize("f", [noisy, walk])
def test_jit_compiles_it_once_and_gives_numpys_numbers(f):
    compiled = ft.jit(f)
    np.random.seed(0)
    got = [compiled(np.zeros(3)) for _ in range(4)]
    np.random.seed(0)
    assert_array_equal(got, [f(np.zeros(3)) for _ in range(4)])
    assert compiled.trace_count == 1


def test_vmap_draws_for_the_whole_batch_at_once():
    np.random.seed(0)
    got = ft.vmap(noisy, randomness="different")(np.zeros((4, 3)))
    assert_array_equal(got, np.random.RandomState(0).normal(size=(4, 3)))
