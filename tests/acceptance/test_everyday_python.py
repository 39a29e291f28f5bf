"""Ordinary Python that must simply work: each result equals that of the same code run plainly.

`vmap` means a loop over the examples, stacked. `jit` means the function, call after call.
"""

import dataclasses
import math
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from acceptance.checks import check, close, every_way

import functrans as ft

# Some of these are right only by way of a loop, or of running uncompiled.
pytestmark = pytest.mark.filterwarnings("ignore:.*(vmap loops|without being compiled)")

X = np.array([0.5, 1.0, 2.0])
POINTS = [X, X[::-1] + 0.25]


def same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    close(actual, expected, 1e-12)


def same_calls(make, *calls):
    """`make()` gives a function and a way to read its state. One runs plainly and one compiled."""
    (plain, plain_state), (f, state) = make(), make()
    compiled = ft.jit(f)
    for args in calls:
        same(compiled(*args), plain(*args))
        same(state(), plain_state())


# Branches and exceptions that depend on values


def with_elif(x):
    if x < 0:
        y = -x
    elif x < 1:
        y = x**2
    else:
        y = np.sqrt(x)
    return y + 1


def with_while(x):
    steps = 0
    while abs(x) > 0.1:
        x, steps = x / 2, steps + 1
    return x + steps


def with_early_return(x):
    if x <= 0:
        return 0.0
    return x * np.log(x)


@pytest.mark.parametrize("examples", [[2.0, 2.5, 3.0], [-1.0, 0.5, 9.0]], ids=["agree", "differ"])
@pytest.mark.parametrize("f", [with_elif, with_while, with_early_return])
def test_vmap_of_python_control_flow(f, examples):
    same(ft.vmap(f)(np.array(examples)), [f(x) for x in examples])


def log_determinant_or_penalty(a):
    try:
        return 2 * np.sum(np.log(np.diag(np.linalg.cholesky(a))))
    except np.linalg.LinAlgError:
        return -1e3


def root_or_default(a):
    try:
        return math.sqrt(a[0, 0])
    except ValueError:
        return -1.0


@pytest.mark.parametrize("way", ["vmap", "jit"])
@pytest.mark.parametrize("f", [log_determinant_or_penalty, root_or_default])
def test_except_catches_an_error_that_depends_on_values(f, way):
    matrices = np.array([2 * np.eye(2), -np.eye(2), 3 * np.eye(2)])
    g = getattr(ft, way)(f)
    same(g(matrices) if way == "vmap" else [g(a) for a in matrices], [f(a) for a in matrices])


# State that outlives the call


def test_jit_steps_a_clock():
    class Clock:
        t = 0.0

        def step(self, dt):
            self.t += dt
            return np.sin(self.t)

    def make():
        clock = Clock()
        return clock.step, lambda: clock.t

    same_calls(make, (0.1,), (0.1,), (0.3,))


def test_jit_steps_an_array_attribute_in_place():
    class Rod:
        def __init__(self):
            self.u = np.linspace(0, 1, 5) ** 2

        def step(self, rate):
            self.u[:] = self.u + rate * (np.roll(self.u, 1) - self.u)
            return self.u.max()

    def make():
        rod = Rod()
        view = rod.u[1:]
        return rod.step, lambda: view

    same_calls(make, (0.1,), (0.1,), (0.3,))


def test_jit_steps_an_optimiser():
    class Adam:
        def __init__(self):
            self.m, self.v, self.t = np.zeros(3), np.zeros(3), 0

        def step(self, x, g):
            self.t += 1
            self.m = 0.9 * self.m + 0.1 * g
            self.v = 0.999 * self.v + 0.001 * g**2
            return x - 0.1 * self.m / (1 - 0.9**self.t) / (
                np.sqrt(self.v / (1 - 0.999**self.t)) + 1e-8
            )

    def make():
        adam = Adam()
        return adam.step, lambda: [*adam.m, *adam.v, adam.t]

    same_calls(make, (X, X), (X, -X), (2 * X, X**2))


def test_jit_of_a_class_that_counts_its_instances():
    def make():
        class Particle:
            count = 0

            def __init__(self, mass):
                Particle.count += 1
                self.mass = mass

        return lambda x: Particle(x).mass + Particle(2 * x).mass, lambda: Particle.count

    same_calls(make, (X,), (X,), (2 * X,))


def test_jit_sets_a_parameter_of_a_captured_model():
    class Decay:
        k = 1.0

        def loss(self, p):
            self.k = p[0]
            return np.sum(np.exp(-self.k * X))

    def make():
        model = Decay()
        return model.loss, lambda: model.k

    same_calls(make, (X,), (X + 1,))


SCRATCH = np.zeros(3)


def test_grad_through_a_global_scratch_buffer():
    def f(x):
        SCRATCH[:] = x**2
        return SCRATCH @ x

    same(ft.grad(f)(X), 3 * X**2)
    same(SCRATCH, X**2)


@pytest.mark.parametrize("way", ["jit", "grad"])
def test_rebinding_an_item_of_a_dict_argument(way):
    def f(state):
        state["u"] = state["u"] * 2
        return np.sum(state["u"] ** 2)

    state = {"u": X.copy()}
    result = getattr(ft, way)(f)(state)
    same(*((result, 4 * X @ X) if way == "jit" else (result["u"], 8 * X)))
    same(state["u"], 2 * X)


# Objects as arguments and as data


class Ball:
    def __init__(self, height):
        self.height = height


@pytest.mark.filterwarnings("error")  # such as that jit traces again for each instance
def test_jit_takes_many_instances_of_a_plain_class():
    compiled = ft.jit(lambda ball: ball.height.sum())
    same([compiled(Ball(X + k)) for k in range(20)], 3.5 + 3 * np.arange(20))


def test_jit_updates_a_plain_instance_given_as_an_argument():
    def drop(ball, distance):
        ball.height = ball.height - distance
        return ball.height.sum()

    compiled, balls = ft.jit(drop), [Ball(X.copy()), Ball(X + 1)]
    same([compiled(ball, 0.25) for ball in balls], [2.75, 5.75])
    same([ball.height for ball in balls], [X - 0.25, X + 0.75])


@pytest.mark.parametrize("way", ["grad", "vmap"])
def test_dataclass_with_a_string_field(way):
    @dataclasses.dataclass
    class Layer:
        weights: np.ndarray
        activation: str

    def f(layer):
        return np.sum(getattr(np, layer.activation)(layer.weights))

    result = getattr(ft, way)(f)(Layer(X, "sin"))
    same(*((result.weights, np.cos(X)) if way == "grad" else (result, np.sin(X))))


@pytest.mark.parametrize("way", ["vmap", "jit"])
def test_dict_whose_items_are_attributes(way):
    class Options(dict):
        __getattr__ = dict.__getitem__

    options = Options(gain=2.0)
    check(lambda x: options.gain * np.sum(x**2), POINTS, way)


@every_way
def test_asarray_of_an_object_is_a_writable_view(way):
    class Field:
        def __init__(self, data):
            self.data = data

        def __array__(self, dtype=None, copy=None):
            return self.data

    def f(x):
        field = Field(x * 2)
        np.asarray(field)[0] = x[1] ** 2
        return np.sum(field.data**2)

    check(f, POINTS, way)


@every_way
def test_constant_masked_array(way):
    observed = np.ma.masked_invalid([1.0, np.nan, 3.0])
    check(lambda x: np.sum((observed - x) ** 2), POINTS, way)


@every_way
def test_constant_series(way):
    observed = pd.Series([1.0, 2.0, 4.0])
    check(lambda x: np.sum((observed - x) ** 2) + np.sum(x * observed), POINTS, way)


@every_way
def test_constant_data_frame(way):
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [0.5, 3.0], "c": [2.0, 1.0]})
    check(lambda x: np.sum((table @ x - x[0] * table["a"]) ** 2), POINTS, way)


@pytest.mark.parametrize("kind", ["series", "frame"])
def test_jit_takes_pandas_arguments(kind):
    def f(x, data):
        return np.sum(x * (data if kind == "series" else data["y"]))

    compiled = ft.jit(f)
    for values in POINTS:
        data = pd.Series(values) if kind == "series" else pd.DataFrame({"y": values})
        same(compiled(X, data), X @ values)


@every_way
def test_array_namespace(way):
    def f(x):
        xp = x.__array_namespace__()
        return xp.sum(xp.concat([xp.sin(x), xp.ones(2)]) ** 2)

    check(f, POINTS, way)


# Random numbers


@pytest.mark.parametrize("passed", [True, False], ids=["argument", "captured"])
def test_jit_draws_the_stream_of_a_generator(passed):
    rng, twin = np.random.default_rng(7), np.random.default_rng(7)
    compiled = ft.jit(lambda x, given=None: x + (given or rng).normal(size=3))
    for _ in range(3):
        same(compiled(X, rng) if passed else compiled(X), X + twin.normal(size=3))
    assert rng.random() == twin.random()


@pytest.mark.parametrize("way", ["jit", "vmap"])
def test_seed_as_an_argument(way):
    def f(seed):
        return np.random.default_rng(seed).normal(size=3)

    g, seeds = getattr(ft, way)(f), [1, 2, 1]
    same(
        g(np.array(seeds)) if way == "vmap" else [g(seed) for seed in seeds],
        [f(seed) for seed in seeds],
    )


DRAWS = {
    "scan": lambda x: ft.scan(lambda c, _: (c + np.random.randn(), None), x, length=3)[0],
    "while_loop": lambda x: ft.while_loop(lambda c: c < 3, lambda c: c + np.random.rand(), x),
    "cond": lambda x: ft.cond(x > 1, lambda: x + np.random.randn(), lambda: x * np.random.rand()),
    "checkpoint": lambda x: ft.checkpoint(lambda c: c * np.random.randn())(x),
    "gamma": lambda x: np.random.gamma(x, 2.0),
    "poisson": lambda x: np.random.poisson(10 * x),
}


@pytest.mark.parametrize("name", DRAWS)
def test_jit_draws_what_numpy_draws(name):
    def stream(f):
        np.random.seed(0)
        return [*(f(x) for x in X), np.random.rand()]

    same(stream(ft.jit(DRAWS[name])), stream(DRAWS[name]))


# Indices, loops and ways to make a function


@pytest.mark.filterwarnings("error")  # such as that jit has given up and runs eagerly
@pytest.mark.parametrize("way", ["jit", "vmap"])
def test_window_at_a_traced_position(way):
    d, starts = np.arange(40.0) ** 2, np.arange(30)

    def f(d, i):
        return d[i : i + 2]

    compiled = ft.jit(f)
    actual = (
        ft.vmap(f, in_dims=(None, 0))(d, starts)
        if way == "vmap"
        else [compiled(d, i) for i in starts]
    )
    same(actual, [d[i : i + 2] for i in starts])


def test_window_at_the_index_of_a_compiled_loop():
    def f(d):
        return ft.fori_loop(0, 2, lambda i, total: total + np.prod(d[i : i + 2]), 0.0)

    same(ft.jit(f)(X), X[0] * X[1] + X[1] * X[2])


def test_loop_of_no_steps_over_an_empty_array():
    def total(x):
        return ft.fori_loop(0, len(x), lambda i, s: s + x[i], 0.0)

    assert ft.jit(total)(np.zeros(0)) == 0


def test_compiled_gradient_through_while_loop():
    slope = ft.jit(ft.grad(lambda x: ft.while_loop(lambda y: y < 10, lambda y: y * x, x)))
    same([slope(2.0), slope(4.0)], [4 * 2.0**3, 2 * 4.0])


def test_compiled_gradient_through_fori_loop_with_traced_bounds():
    slope = ft.jit(ft.grad(lambda x, n: ft.fori_loop(0, n, lambda i, y: y * x, 1.0)))
    same([slope(2.0, 3), slope(2.0, 5)], [3 * 2.0**2, 5 * 2.0**4])


def test_jit_as_a_decorator_with_options():
    @ft.jit(static_argnums=0)
    def repeat(n, x):
        return np.tile(x, n)

    same(repeat(2, X), [*X, *X])


@every_way
def test_function_without_source(way):
    namespace = {"np": np}
    exec(
        "def f(x):\n out = np.zeros(2)\n out[0] = x[0] * x[1]\n out[1] = x[2]\n return out @ out",
        namespace,
    )
    check(namespace["f"], POINTS, way)


@pytest.mark.parametrize("way", ["grad", "vmap", "jit"])
def test_transformed_closure_survives_cloudpickle(way):
    scale = 3.0
    f = getattr(ft, way)(lambda x: scale * np.sum(np.array([x, x]) ** 2))
    f(X)
    expected = {"grad": 12 * X, "vmap": 6 * X**2, "jit": 6 * X @ X}[way]
    same(pickle.loads(cloudpickle.dumps(f))(X), expected)
