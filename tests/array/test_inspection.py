"""``alias_info``, ``shares_memory`` and ``repr`` describe an array with or without storage."""

import re

import numpy as onp
import pytest
from oracles import rand

import functrans as ft
import functrans.numpy as np

NESTS = {
    "grad": lambda f: ft.grad(f)(rand(3, 4)),
    "vmap": lambda f: ft.vmap(f)(rand(2, 3, 4)),
    "vmap of grad": lambda f: ft.vmap(ft.grad(f))(rand(2, 3, 4)),
    "make_fx": lambda f: ft.make_fx(f)(ft.Spec((3, 4), float)),
    "make_fx of grad": lambda f: ft.make_fx(ft.grad(f))(rand(3, 4)),
}


def inside(nest, inspect):
    """What ``inspect`` says of a traced (3, 4) array, passed out where no capture objects to it."""

    class Found(Exception):
        pass

    def f(x):
        raise Found(inspect(x))

    with pytest.raises(Found) as found:
        NESTS[nest](f)
    return found.value.args[0]


def test_alias_info_places_an_ndarray_within_its_owner():
    x = rand(3, 4)
    whole, part = ft.alias_info(x), ft.alias_info(x[1:, ::-2])
    assert part.storage_id == whole.storage_id != ft.alias_info(x.copy()).storage_id
    assert (part.offset, part.shape, part.strides) == (7 * 8, (2, 2), (32, -16))
    assert part.writeable and part.has_storage
    assert not ft.alias_info(x.diagonal()).writeable


def test_alias_info_refuses_what_is_no_array():
    with pytest.raises(ft.ArgumentError):
        ft.alias_info([1.0])


@pytest.mark.parametrize("nest", NESTS)
def test_alias_info_of_a_traced_view_is_that_of_one_example(nest):
    def inspect(x):
        return ft.alias_info(x), ft.alias_info(x[1:, ::-2]), ft.alias_info(x.copy())

    whole, part, copy = inside(nest, inspect)
    assert part.storage_id == whole.storage_id != copy.storage_id
    assert (part.offset, part.shape, part.strides) == (7 * 8, (2, 2), (32, -16))
    assert part.has_storage == ("make_fx" not in nest)


@pytest.mark.parametrize("nest", NESTS)
def test_shares_memory_answers_from_metadata(nest):
    def answers(np, x):
        z = x * 1j
        views = [x, x.T, x[0], x[:, ::2], x[:, 1::2], x[:0], x.copy(), x[0, 0], z, z.real, z.imag]
        questions = np.shares_memory, np.may_share_memory
        return [ask(a, b) for ask in questions for a in views for b in views]

    assert inside(nest, lambda x: answers(np, x)) == answers(onp, rand(3, 4))


def test_a_traced_array_shares_nothing_with_an_unrelated_ndarray():
    assert not inside("grad", lambda x: onp.shares_memory(rand(3, 4), x))


@pytest.mark.parametrize(
    ("nest", "wrappers"),
    [
        ("vmap of grad", ["GradTensor", "BatchedTensor"]),
        ("make_fx of grad", ["GradTensor", "ProxyTensor"]),
    ],
)
def test_repr_shows_the_nest_from_the_outside_in(nest, wrappers):
    shown = inside(nest, repr)
    assert shown.startswith("Array(")
    assert re.findall(r"\w+Tensor", shown) == wrappers
