import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np


@pytest.mark.parametrize("chunk_size", [None, 1, 3, 9])
@pytest.mark.parametrize(("in_dim", "out_dim"), [(0, 0), (1, 2), (-1, -2)])
def test_equals_loop_and_stack(in_dim, out_dim, chunk_size):
    def f(x, w):
        x[0] *= w
        return x.T * x[1, 1]

    ours, theirs = rand(4, 4, 4), rand(4, 4, 4)
    got = ft.vmap(f, (in_dim, None), out_dim, chunk_size=chunk_size)(ours, rand(4))
    close(got, onp.stack([f(x, rand(4)) for x in onp.moveaxis(theirs, in_dim, 0)], out_dim))
    close(ours, theirs)


def test_in_dims_may_be_a_prefix_of_the_arguments():
    w, b, x = rand(3), rand(3, 4), rand(4, 3, seed=1)
    mapped = ft.vmap(lambda p, x: p["w"] * x[0] + p["b"] * x[1], [{"w": None, "b": 1}, 0])
    close(mapped({"w": w, "b": b}, (x, 2 * x)), w * x + b.T * 2 * x)


def test_keywords_are_not_mapped():
    close(ft.vmap(lambda x, w: x @ w)(rand(3, 3), w=rand(3)), rand(3, 3) @ rand(3))


def test_unmapped_outputs_come_back_once():
    mapped = ft.vmap(lambda x, w: (x, 2 * w, "text"), (0, None), (0, None, None), chunk_size=2)
    _, doubled, note = mapped(rand(5), rand(3))
    close(doubled, 2 * rand(3))
    assert note == "text"


def test_nested_maps_make_an_outer_product():
    a, b = rand(3), rand(4)
    close(ft.vmap(lambda x: ft.vmap(lambda y: x * y, chunk_size=3)(b))(a), onp.outer(a, b))


def test_chunks_bound_the_batch_that_the_function_sees():
    sizes = ft.vmap(lambda x: len(x._value.value), chunk_size=2)(rand(5))
    assert list(sizes) == [2, 2, 2, 2, 1]


def test_failure_in_a_late_chunk_writes_nothing():
    def f(x, index):
        x[index] = 0

    x = rand(4, 2)
    with pytest.raises(IndexError):
        ft.vmap(f, chunk_size=2)(x, onp.array([0, 1, 0, 5]))
    close(x, rand(4, 2))


def test_chunked_map_differentiates_and_compiles():
    def total(x):
        return ft.vmap(lambda row: row @ row, chunk_size=2)(x).sum()

    close(ft.jit(ft.grad(total))(rand(5, 3)), 2 * rand(5, 3))


def test_progress_counts_examples_only_when_asked(capsys):
    ft.vmap(np.sin, chunk_size=2)(rand(5))
    assert not capsys.readouterr().err
    close(ft.vmap(np.sin, chunk_size=2, progress=True)(rand(5)), onp.sin(rand(5)))
    assert "5/5" in capsys.readouterr().err


def test_same_randomness_shares_one_draw():
    rng = onp.random.default_rng(0)
    got = ft.vmap(lambda x: x + rng.random(), randomness="same")(onp.zeros(3))
    close(got, onp.full(3, onp.random.default_rng(0).random()))


def test_a_captured_generator_follows_the_randomness():
    rng = onp.random.default_rng(0)
    shared = ft.vmap(lambda x: x + rng.random(), randomness="same", chunk_size=2)(onp.zeros(3))
    own = ft.vmap(lambda x: x + rng.random(), randomness="different")(onp.zeros(3))
    close([shared[2], *own], onp.random.default_rng(0).random(4))
    assert len(set(shared)) == 1


@pytest.mark.filterwarnings("ignore:vmap loops")
@pytest.mark.parametrize("transform", [ft.vmap, lambda f: lambda xs: list(map(ft.jit(f), xs))])
def test_a_handler_that_only_some_values_need_is_not_run_for_all(transform):
    def f(a):
        try:
            inverse = np.linalg.inv(a)
            return inverse if inverse[0, 0] else -inverse
        except np.linalg.LinAlgError:
            return 0 * a

    close(transform(f)(np.array([[[0.0]], [[2.0]], [[0.0]]])), [[[0.0]], [[0.5]], [[0.0]]])
