import collections
import dataclasses

import numpy as np
import pytest

import functrans as ft

Point = collections.namedtuple("Point", "x y")
TREE = {"a": [1.0, (2.0, 3.0)], "b": Point(4.0, None), "c": {"d": 5.0}}


@pytest.mark.parametrize(
    "is_leaf", [None, lambda x: x is None, lambda x: isinstance(x, tuple), lambda x: True]
)
def test_paths_and_is_leaf_are_as_in_jax(is_leaf):
    jax = pytest.importorskip("jax")

    def plain(path):
        return tuple(
            next(getattr(k, n) for n in ("key", "idx", "name") if hasattr(k, n)) for k in path
        )

    want = [(plain(path), x) for path, x in jax.tree.leaves_with_path(TREE, is_leaf)]
    pairs, structure = ft.tree.flatten_with_path(TREE, is_leaf)
    assert pairs == ft.tree.leaves_with_path(TREE, is_leaf) == want
    assert ft.tree.unflatten(structure, ft.tree.leaves(TREE, is_leaf)) == TREE
    assert ft.tree.map(repr, TREE, is_leaf=is_leaf) == jax.tree.map(repr, TREE, is_leaf=is_leaf)
    got = ft.tree.map_with_path(lambda *x: repr(x), TREE, TREE, is_leaf=is_leaf)
    assert got == jax.tree.map_with_path(
        lambda path, *x: repr((plain(path), *x)), TREE, TREE, is_leaf=is_leaf
    )


def test_a_dataclass_that_was_chosen_as_a_leaf_is_still_a_container():
    @dataclasses.dataclass
    class Layer:
        w: float

    first, second = Layer(1.0), Layer(2.0)
    assert ft.tree.leaves([first], dataclasses.is_dataclass) == [first]
    found = ft.tree.leaves_with_path([first, second], lambda x: x is first)
    assert found == [((0,), first), ((1, "w"), 2.0)]


def test_paths_select_parameters_under_transforms():
    def penalty(params):
        terms = ft.tree.map_with_path(lambda path, x: np.sum(x**2) * (path[-1] == "w"), params)
        return sum(ft.tree.leaves(terms))

    slopes = ft.jit(ft.grad(penalty))([{"w": np.ones(2), "b": np.ones(2)}])
    assert [x.tolist() for x in ft.tree.leaves(slopes)] == [[2, 2], [0, 0]]
