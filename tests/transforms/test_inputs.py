"""Every kind of array and scalar, under every transform."""

import itertools

import numpy as np
import pytest
from oracles import close, rand

import functrans as ft


def read_only(x):
    x.flags.writeable = False
    return x


def memory_mapped(folder, mode):
    rand(4, 3).tofile(folder / "x")
    return np.memmap(folder / "x", float, mode, shape=(4, 3))


def packed_field(folder):
    records = np.zeros((4, 3), [("flag", "u1"), ("x", float)])
    records["x"] = rand(4, 3)
    return records["x"]


WRITABLE = {
    "C order": lambda folder: rand(4, 3),
    "F order": lambda folder: rand(3, 4).T,
    "negative strides": lambda folder: rand(4, 6)[::-1, ::-2],
    "large": lambda folder: rand(30, 20).T,
    "big-endian": lambda folder: rand(4, 3).astype(">f8"),
    "memory-mapped": lambda folder: memory_mapped(folder, "r+"),
    "packed field": packed_field,
    "empty": lambda folder: rand(4, 0),
    "no rows": lambda folder: rand(0, 3),
    "0-d": lambda folder: np.array(1.5),
}
READ_ONLY = {
    "read-only": lambda folder: read_only(rand(4, 3)),
    "large read-only": lambda folder: read_only(rand(30, 20)),
    "broadcast": lambda folder: np.broadcast_to(rand(3), (4, 3)),
    "read-only map": lambda folder: memory_mapped(folder, "r"),
}
ANY = WRITABLE | READ_ONLY

# Each gives, for a pointwise function, its value or else its slope.
VALUES = {
    "functionalize": lambda f, x: ft.functionalize(f)(x),
    "jit": lambda f, x: ft.jit(f)(x),
    "graph": lambda f, x: ft.make_fx(f)(x)(x),
    "vmap": lambda f, x: (
        ft.vmap(f)(x) if np.ndim(x) else ft.vmap(f)(np.asarray(x)[None, None])[0, 0]
    ),
    "vjp": lambda f, x: ft.vjp(f, x)[0],
    "jvp": lambda f, x: ft.jvp(f, (x,), (x,))[0],
}
SLOPES = {
    "grad": lambda f, x: ft.grad(lambda a: np.sum(f(a)))(x),
    "pullback": lambda f, x: ft.vjp(f, x)[1](np.ones(np.shape(x)))[0],
    "tangent": lambda f, x: ft.jvp(f, (x,), (np.ones(np.shape(x)),))[1],
    "jacrev": lambda f, x: ft.jacrev(lambda a: np.sum(f(a)))(x),
    "jacfwd": lambda f, x: ft.jacfwd(lambda a: np.sum(f(a)))(x),
    "jit of grad": lambda f, x: ft.jit(ft.grad(lambda a: np.sum(f(a))))(x),
    "grad of jit": lambda f, x: ft.grad(ft.jit(lambda a: np.sum(f(a))))(x),
}
EVERY = VALUES | SLOPES


def square(x):
    return x * x


def square_in_place(x):
    x *= x
    return x + 0


def expected(how, x):
    return 2 * x if how in SLOPES else x * x


@pytest.mark.parametrize("how", EVERY)
@pytest.mark.parametrize("kind", ANY)
def test_any_array_gives_an_ordinary_result(kind, how, tmp_path):
    x = ANY[kind](tmp_path)
    before = np.array(x)
    got = EVERY[how](square, x)
    close(got, expected(how, before))
    close(x, before)
    assert type(got) in (np.ndarray, np.float64) and got.dtype == np.float64
    assert not x.ndim or (got.flags.writeable and not np.shares_memory(got, x))


@pytest.mark.parametrize("how", EVERY)
@pytest.mark.parametrize("kind", WRITABLE)
def test_any_writable_array_receives_a_write_once(kind, how, tmp_path):
    x = WRITABLE[kind](tmp_path)
    before = np.array(x)
    close(EVERY[how](square_in_place, x), expected(how, before))
    close(x, before * before)


@pytest.mark.parametrize("how", EVERY)
@pytest.mark.parametrize("kind", READ_ONLY)
def test_read_only_array_stays_read_only(kind, how, tmp_path):
    with pytest.raises(ValueError, match="read-only"):
        EVERY[how](square_in_place, READ_ONLY[kind](tmp_path))


@pytest.mark.parametrize("how", ["functionalize", "jit", "graph"])
@pytest.mark.parametrize("kind", sorted(ANY.keys() - {"0-d", "empty", "no rows"}))
def test_view_of_any_argument_is_returned_as_a_view(kind, how, tmp_path):
    x = ANY[kind](tmp_path)
    got, want = VALUES[how](lambda a: a[1:, ::-1].T, x), x[1:, ::-1].T
    close(got, want)
    assert np.shares_memory(got, x)
    assert (got.strides, got.flags.writeable) == (want.strides, want.flags.writeable)


@pytest.mark.parametrize("how", EVERY)
@pytest.mark.parametrize("x", [1.5, np.float64(1.5), np.float32(1.5), np.float16(1.5)], ids=repr)
def test_scalars_are_accepted_and_keep_their_precision(x, how):
    got = EVERY[how](square, x)
    assert got == expected(how, x) and np.result_type(got) == np.result_type(x)


@pytest.mark.parametrize("how", EVERY)
def test_float32_stays_float32(how):
    assert EVERY[how](lambda x: 0.5 * np.sin(x) + 1, rand(2, 3).astype("f")).dtype == np.float32


@pytest.mark.parametrize("number", [2, 2.0, 2j, True, np.float64(2), np.int64(2), np.array(2.0)])
def test_python_numbers_promote_weakly_and_numpy_scalars_do_not(number):
    for dtype in ("f4", "i1", "c8"):
        x = np.ones((2, 2), dtype)
        for g in (
            ft.jit(np.multiply),
            ft.vmap(np.multiply, (0, None)),
            ft.functionalize(np.multiply),
        ):
            got = g(x, number)
            assert got.dtype == (x * number).dtype
            close(got, x * number)


def test_differentiated_python_float_is_weak():
    value, gradient = ft.value_and_grad(lambda s: np.sum(s * np.ones(3, "f")))(2.0)
    assert value.dtype == np.float32 and gradient == 3.0


@pytest.mark.parametrize("size", [3, 600])
def test_derivatives_are_writable_and_share_no_memory(size):
    x, y, seed = rand(size), rand(size, seed=1), rand(size, seed=2)
    out, pullback = ft.vjp(lambda a, b: (a + b, a), x, y)
    results = [
        ft.grad(lambda a, b: np.sum(a + b), (0, 1))(x, y),
        ft.jit(ft.grad(lambda a, b: np.sum((a + b) ** 2), (0, 1)))(x, y),
        ft.grad(lambda a, b: 1.0, (0, 1))(x, y),
        ft.jvp(lambda a: (a, a, a[::-1], y), (x,), (seed,)),
        ft.jacrev(lambda a, b: [np.sum(a + b)] * 2, (0, 1))(x, y),
        ft.vmap(lambda a: (a, a, 1.0))(x),
        (out, pullback((seed, seed)), pullback((seed, seed))),
        ft.stop_gradient((x, x)),
    ]
    arrays = [*ft.tree.leaves(results), x, y, seed]
    assert all(type(a) is np.ndarray and a.flags.writeable for a in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
