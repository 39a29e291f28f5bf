import collections
import dataclasses

import numpy as np
import pytest
from oracles import close, rand

import functrans as ft

Pair = collections.namedtuple("Pair", "w b")


@dataclasses.dataclass
class Layer:
    w: object
    b: object


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenLayer:
    w: object
    b: object

    def __post_init__(self):
        assert type(self.w) is np.ndarray


class Registered:
    def __init__(self, w, b):
        assert w.shape  # so it cannot be rebuilt around placeholders
        self.w, self.b = w, b


ft.tree.register(Registered, lambda x: ((x.w, x.b), None), lambda _, parts: Registered(*parts))

CONTAINERS = {
    "tuple": lambda w, b: (w, b),
    "list": lambda w, b: [w, b],
    "dict": lambda w, b: {"w": w, "b": b},
    "ordered dict": lambda w, b: collections.OrderedDict(w=w, b=b),
    "namedtuple": Pair,
    "dataclass": Layer,
    "frozen dataclass": FrozenLayer,
    "registered": Registered,
    "nested with None": lambda w, b: {"z": [None, (w,)], 1: {"b": b}, "a": ()},
}
every_container = pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)


def loss(tree):
    w, b = ft.tree.leaves(tree)
    return np.sum(w * w * b)


def same_tree(got, want):
    assert ft.tree.flatten(got)[1] == ft.tree.flatten(want)[1]
    for a, b in zip(ft.tree.leaves(got), ft.tree.leaves(want), strict=True):
        close(a, b)


@every_container
def test_gradient_has_the_structure_of_its_argument(make):
    w, b = rand(3), rand(3, seed=1)
    for gradient in (ft.grad(loss), ft.jacrev(loss), ft.jacfwd(loss), ft.jit(ft.grad(loss))):
        same_tree(gradient(make(w, b)), make(2 * w * b, w * w))


@every_container
def test_containers_pass_in_and_out_of_every_transform(make):
    def double(tree):
        return ft.tree.map(lambda x: 2 * x, tree)

    w, b = rand(4, 3), rand(4, 3, seed=1)
    tree, want = make(w, b), make(2 * w, 2 * b)
    for g in (ft.vmap(double), ft.functionalize(double), ft.jit(double), ft.make_fx(double)(tree)):
        same_tree(g(tree), want)
    same_tree(ft.jvp(double, (tree,), (tree,))[1], want)
    same_tree(ft.vjp(double, tree)[1](tree)[0], want)


def test_leaves_follow_insertion_order_and_skip_none():
    leaves, structure = ft.tree.flatten({"z": 1, "a": [None, 2], "m": Pair(3, 4)})
    assert leaves == [1, 2, 3, 4]
    rebuilt = ft.tree.unflatten(structure, "pqrs")
    assert list(rebuilt.items()) == [("z", "p"), ("a", [None, "q"]), ("m", Pair("r", "s"))]


def test_map_matches_dicts_by_key():
    assert ft.tree.map(lambda a, b: a - b, {"x": 5, "y": 7}, {"y": 1, "x": 2}) == {"x": 3, "y": 6}


def test_map_refuses_another_structure():
    with pytest.raises(ft.ArgumentError, match="structure"):
        ft.tree.map(max, [1, 2], [1])


def test_tangents_are_matched_by_key():
    primal, tangent = {"a": 2.0, "b": 3.0}, {"b": 1.0, "a": 0.0}
    assert ft.jvp(lambda p: p["a"] * p["b"], (primal,), (tangent,))[1] == 2.0


def test_in_dims_and_out_dims_are_matched_by_key():
    a, b = rand(3, 3), rand(3, 3, seed=1)
    mapped = ft.vmap(lambda p: p, ({"b": 1, "a": 0},), {"b": 0, "a": 1})
    same_tree(mapped({"a": a, "b": b}), {"a": a.T, "b": b.T})


def test_jit_tells_dict_orders_apart():
    first = ft.jit(lambda p: next(iter(p.values())) * 1)
    assert first({"a": 1.0, "b": 2.0}) == 1.0
    assert first({"b": 2.0, "a": 1.0}) == 2.0


def test_attributes_set_after_init_travel_with_a_dataclass():
    @dataclasses.dataclass
    class Scaled:
        w: object

        def __post_init__(self):
            self.twice = 2 * self.w

    close(ft.jit(lambda s: s.twice + s.w)(Scaled(rand(2))), 3 * rand(2))


def test_registering_a_class_twice_is_refused():
    with pytest.raises(ft.ArgumentError, match="already"):
        ft.tree.register(Registered, None.__eq__, None.__eq__)
