"""Draws whose parameters are traced are held to the same rules as NumPy's."""

import numpy as onp
import pytest

import functrans as ft
import functrans.numpy as np


@pytest.mark.parametrize("shape", [(2,), (5,), (2, 2)])
@pytest.mark.parametrize("population", [4, onp.arange(4.0)], ids=["count", "array"])
def test_choice_needs_one_traced_probability_for_each_item(population, shape):
    p = onp.ones(shape) / onp.prod(shape)

    def draw(p):
        return np.random.choice(population, 3, p=p)

    with pytest.raises(ValueError, match="'p' must"):
        draw(p)
    with pytest.raises(ValueError, match="one probability for each of the 4 items"):
        ft.vmap(draw, randomness="different")(p[None])
