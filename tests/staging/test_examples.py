"""Under ``vmap`` each example takes its own path, without a loop in Python."""

import math

import numpy as np
import pytest
from acceptance.checks import close, differences, run_script

import functrans as ft

pytestmark = pytest.mark.filterwarnings("error")  # such as that vmap loops
BATCH = np.random.default_rng(0).uniform(-1, 1, (40, 5))
TABLE, NAMED = [0.5, 1.5, 2.5], {3: 0.1, 5: 0.2, 7: 0.4}


def cheap_branch(x):
    return x[0] ** 2 if x[1] > 0 else -x[2]


def branch_that_would_raise(x):
    if x[0] <= 0:
        return x[1]
    assert x[0] > 0
    return math.log(x[0]) * np.sqrt(x[0])


def trips(x):
    total = 0
    for i in range(int(9.7 * abs(x[0]))):
        if x[i % 5] > 0.8:
            break
        total += np.sin(i * x[1])
    return total + x[2]


def newton(x):
    y = 1.0
    while abs(y * y - 2 - x[0]) > 1e-13:
        y -= (y * y - 2 - x[0]) / (2 * y)
    return y


def slices(x):
    n = int(4.9 * abs(x[0]))
    return np.sum(x[:n] ** 2) + np.sum(x[n : n + 2])


def masks(x):
    y = x.copy()
    y[y > 0] *= x[0]
    y[0] = 2.0
    return y[y > 0].mean() + np.sum(np.flatnonzero(x < 0)) * x[1]


def tables(x):
    k = int(2.9 * abs(x[0]))
    return TABLE[k] * x[1] + NAMED[3 + 2 * k] * x[2]


def own_stream(x):
    rng, y = np.random.default_rng(1), x[0]
    while y < 2:
        y += 0.2 + 0.1 * rng.random() * x[1]
    return y


def total(g):
    return lambda x: g(x).sum()


PROGRAMS = [cheap_branch, branch_that_would_raise, trips, newton, slices, masks, tables, own_stream]
VALUES = {
    "vmap": ft.vmap,
    "jit(vmap)": lambda f: ft.jit(ft.vmap(f)),
    "vmap(jit)": lambda f: ft.vmap(ft.jit(f)),
    "vmap(vmap)": lambda f: lambda x: ft.vmap(ft.vmap(f))(x.reshape(4, -1, 5)).ravel(),
    "jit(vmap(vmap))": lambda f: ft.jit(lambda x: ft.vmap(ft.vmap(f))(x.reshape(4, -1, 5)).ravel()),
}
SLOPES = {
    "vmap(grad)": lambda f: ft.vmap(ft.grad(f)),
    "jit(vmap(jacfwd))": lambda f: ft.jit(ft.vmap(ft.jacfwd(f))),
    "grad(vmap)": lambda f: ft.grad(total(ft.vmap(f))),
    "jit(grad(vmap))": lambda f: ft.jit(ft.grad(total(ft.vmap(f)))),
}


@pytest.mark.parametrize("way", VALUES)
@pytest.mark.parametrize("f", PROGRAMS)
def test_values(f, way):
    close(VALUES[way](f)(BATCH), list(map(f, BATCH)), 1e-12)


@pytest.mark.parametrize("way", SLOPES)
@pytest.mark.parametrize("f", PROGRAMS)
def test_slopes(f, way):
    close(SLOPES[way](f)(BATCH), [differences(f, x) for x in BATCH], 1e-6)


def test_xla_runs_them():
    pytest.importorskip("jax")
    close(ft.jit(ft.vmap(trips), backend="xla")(BATCH), list(map(trips, BATCH)), 1e-12)


@pytest.mark.parametrize("size", [3, 50])
def test_the_gradient_by_what_the_examples_share(size):
    def loss(weights, mapped):
        return np.sum(mapped(lambda x: newton(x * weights[: len(x)].mean()) * weights[-1])(BATCH))

    def looped(f):
        return lambda batch: np.array([f(x) for x in batch])

    weights = np.linspace(0.5, 1, size)
    expected = differences(lambda w: loss(w, looped), weights)
    close(ft.jit(ft.grad(lambda w: loss(w, ft.vmap)))(weights), expected, 1e-6)


def test_writes_to_mapped_arguments_and_the_axes_of_results():
    def f(x, scale):
        x[x > 0] *= scale
        return x[: int(4 * abs(x[0]))].sum() * x, scale

    for transform in ft.jit, lambda g: g:
        batch, expected = BATCH.T.copy(), BATCH.copy()
        rows, scale = transform(ft.vmap(f, (1, None), (1, None)))(batch, 0.5)
        close(rows.T, [f(x, 0.5)[0] for x in expected], 1e-12)
        close(batch.T, expected, 1e-12)
        assert scale == 0.5


def test_what_does_not_diverge_stays_vectorised():
    batch = np.ones((100_000, 5))
    assert "loops over examples: 0" in ft.jit(ft.vmap(cheap_branch)).explain(batch)
    assert "def body" not in str(ft.make_fx(ft.vmap(lambda x: np.sin(x) @ x))(batch))


def test_memory_does_not_grow_with_the_batch():
    compiled = ft.jit(ft.vmap(ft.grad(newton)))
    few, many = (compiled.explain(ft.Spec((n, 5), float)) for n in (1000, 1_000_000))
    assert few.partition("scratch")[2] == many.partition("scratch")[2]


@pytest.mark.parametrize("transform", [ft.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("size", [9, 5000])
@pytest.mark.parametrize(
    "f",
    [lambda x: math.sqrt(x[0]) if x[1] > 0 else newton(x), lambda x: math.sqrt(x[0])],
    ids=["diverging", "vectorised"],
)
def test_an_error_says_which_example_was_the_first_to_raise_it(f, size, transform):
    batch = np.resize([[0.5, 1.0], [0.3, -1.0]], (size, 2))
    batch[[size - 5, size - 1]] = -1, 1
    with pytest.raises(ValueError, match=r"domain error|nonnegative") as caught:
        transform(ft.vmap(f))(batch)
    assert f"It arose in example {size - 5} of the batch." in caught.value.__notes__


@pytest.mark.slow
def test_the_bits_are_the_same_for_any_number_of_threads():
    source = """
        import os
        os.environ["OMP_NUM_THREADS"] = "{}"
        import hashlib, numpy as np, functrans as ft

        def f(x):
            y = np.full(40, x)
            while y.sum() < 100:
                y = y + np.sin(y[::-1]) ** 2 + 0.01
            return y

        print(hashlib.sha256(ft.jit(ft.vmap(ft.jacrev(f)))(np.linspace(0, 2, 3001))).hexdigest())
    """
    assert run_script(source.format(1)) == run_script(source.format(2))


@pytest.mark.slow
@pytest.mark.parametrize("endless", [0, 999])
def test_ctrl_c_stops_a_batch_of_which_one_example_never_ends(endless):
    source = f"""
        import signal, threading, numpy as np, functrans as ft

        def f(x):
            while x > 0:
                x = x - 1e-3 * (x < 9)
            return x

        signal.signal(signal.SIGINT, signal.default_int_handler)
        compiled, batch = ft.jit(ft.vmap(f)), np.ones(1000)
        compiled(batch)
        batch[{endless}] = 10
        try:
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
            compiled(batch)
        except KeyboardInterrupt:
            print("stopped", compiled(np.ones(1000)).max() <= 0)
    """
    assert run_script(source) == "stopped True\n"
