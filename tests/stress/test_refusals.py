"""What is too large is refused early, with the limit and the remedy, and nothing is harmed."""

import dataclasses
import functools
import tracemalloc

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._core.dispatch import OPS
from functrans._transforms import jacobians


@dataclasses.dataclass
class Link:
    next: object


def nested(depth):
    return functools.reduce(lambda tree, _: [tree], range(depth), 3.0)


def cyclic_list():
    tree = [1.0]
    tree.append({"parent": tree})
    return tree


def cyclic_dataclass():
    tree = Link(None)
    tree.next = Link(tree)
    return tree


@pytest.mark.parametrize("make", [cyclic_list, cyclic_dataclass, lambda: nested(100_000)])
@pytest.mark.parametrize("transform", [ft.grad, ft.vmap, ft.make_fx, ft.jit, ft.functionalize])
def test_a_cyclic_or_absurdly_deep_pytree_is_refused_going_in_or_out(make, transform):
    with pytest.raises(ft.LimitError, match=r"(?s)limit of 1000 .*flat list"):
        transform(lambda tree: 1.0)(make())
    with pytest.raises(ft.LimitError, match="contains itself"):
        transform(lambda x: make())(rand(2))


def test_a_pytree_within_the_limit_works():
    def f(tree):
        return ft.tree.leaves(tree)[0] ** 2

    assert ft.tree.leaves(ft.jit(ft.grad(f), backend="numpy")(nested(900))) == [6.0]


def test_endless_recursion_is_not_blamed_on_a_pytree():
    def f(x):
        return ft.functionalize(f)(x)

    with pytest.raises(RecursionError):
        f(1.0)


@pytest.mark.parametrize("transform", [ft.make_fx, ft.jit])
def test_an_endless_loop_stops_at_the_node_limit(transform):
    steps = []

    def f(x):
        while True:
            x += 1
            steps.append(None)

    x = onp.zeros(2)
    with pytest.raises(ft.LimitError, match=r"(?s)max_nodes=50 .*x \+= 1.*larger max_nodes"):
        transform(f, max_nodes=50)(x)
    assert len(steps) <= 50 and not x.any()


def test_the_node_limit_is_exact():
    def f(x):
        return np.sin(np.sin(np.sin(x)))

    close(ft.jit(f, max_nodes=3)(rand(2)), f(rand(2)))
    with pytest.raises(ft.LimitError):
        ft.jit(f, max_nodes=2)(rand(2))


@pytest.mark.parametrize("limit", [0, 1.5, None])
@pytest.mark.parametrize("transform", [ft.make_fx, ft.jit])
def test_the_node_limit_must_be_a_positive_integer(transform, limit):
    with pytest.raises(ft.ArgumentError, match="max_nodes"):
        transform(np.sin, max_nodes=limit)


@pytest.mark.parametrize(
    "jacobian",
    [
        ft.jacrev(np.sin),
        ft.jacrev(np.sin, chunk_size=2),
        ft.jacfwd(np.sin),
        ft.jacfwd(np.sin, chunk_size=4),
        ft.hessian(lambda x: np.sin(x).sum()),
    ],
)
def test_a_jacobian_of_terabytes_is_refused_before_it_is_begun(jacobian):
    x = onp.ones(2_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(ft.LimitError, match=r"(?s)29,802.3 GiB.*physical memory.*jvp or vjp"):
            jacobian(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * x.nbytes


@pytest.mark.parametrize(
    ("transform", "f", "x"),
    [(ft.jacfwd, np.sum, onp.ones(200)), (ft.jacrev, lambda x: x * onp.ones(200), 1.0)],
)
def test_chunks_are_advised_where_only_the_basis_is_too_large(monkeypatch, transform, f, x):
    monkeypatch.setattr(jacobians, "memory_limit", lambda: 100_000)
    with pytest.raises(ft.LimitError, match=r"(?s)basis.*chunk_size"):
        transform(f)(x)
    close(transform(f, chunk_size=50)(x), onp.ones(200))


@pytest.mark.parametrize("transform", [ft.jacfwd, ft.jacrev])
def test_chunks_are_advised_where_an_intermediate_is_too_large(monkeypatch, transform):
    def with_little_memory(kernel, *operands, **params):
        if (out := kernel(*operands, **params)).size > 500:
            raise MemoryError
        return out

    for op in OPS.values():
        monkeypatch.setattr(op, "kernel", functools.partial(with_little_memory, op.kernel))

    def f(x):
        return (x[:, None] * x).sum(1)

    x = rand(10)
    with pytest.raises(ft.LimitError, match=r"(?s)ran out of memory.*chunk_size"):
        transform(f)(x)
    close(transform(f, chunk_size=5)(x), x.sum() * onp.eye(10) + x[:, None])
