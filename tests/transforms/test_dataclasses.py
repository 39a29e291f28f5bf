"""A dataclass's settings are static, and what it derives from its fields keeps its derivative."""

import enum
import functools
import math
import pickle
import struct
from dataclasses import InitVar, dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft

X = np.array([0.5, 1.0, 2.0])
Mode = enum.Enum("Mode", "FAST EXACT")
MODES = {
    "grad": ft.grad,
    "jacfwd": ft.jacfwd,
    "jit of grad": lambda f: ft.jit(ft.grad(f)),
    "grad of jit": lambda f: ft.grad(ft.jit(f)),
    "staged": lambda f: lambda x: ft.value_and_jacobian(f)(x)[1],
}
every_mode = pytest.mark.parametrize("derivative", MODES.values(), ids=MODES)


@dataclass
class Layer:
    weights: np.ndarray
    name: str = "sin"
    finish: object = np.sum
    mode: Mode = Mode.FAST
    tags: tuple = ("a", "b")


def run(layer):
    return layer.finish(getattr(np, layer.name)(layer.weights))


@every_mode
def test_the_gradient_has_the_same_settings(derivative):
    found = derivative(run)(Layer(X))
    assert_allclose(found.weights, np.cos(X))
    assert (found.name, found.finish, found.mode, found.tags) == (
        "sin",
        np.sum,
        Mode.FAST,
        ("a", "b"),
    )


def test_settings_pass_through_nested_transforms():
    found = ft.vmap(ft.grad(run))(Layer(X))
    assert found.name == "sin"
    assert_allclose(found.weights, np.cos(X))
    assert_allclose(ft.vmap(run, (Layer(0, None, None, None, None),))(Layer(X)), np.sin(X))
    assert_allclose(ft.hessian(run)(Layer(X)).weights.weights, np.diag(-np.sin(X)))
    assert_allclose(ft.jvp(run, (Layer(X),), (Layer(X),))[1], X @ np.cos(X))
    assert_allclose(ft.vjp(lambda x: Layer(2 * x), X)[1](Layer(X))[0], 2 * X)


def test_an_integer_field_is_not_taken_for_a_setting():
    with pytest.raises(ft.ArgumentError, match="weights"):
        ft.grad(run)(Layer(4))


@dataclass
class Named:
    x: np.ndarray
    name: str


def test_a_graph_of_a_dataclass_with_settings_can_be_stored(tmp_path):
    graph = ft.make_fx(lambda n: getattr(np, n.name)(n.x))(Named(X, "sin"))
    graph.save(tmp_path / "graph")
    for copy in ft.load_graph(tmp_path / "graph"), pickle.loads(pickle.dumps(graph)):
        assert_allclose(copy(Named(2 * X, "sin")), np.sin(2 * X))


@dataclass
class Spring:
    k: float

    def __post_init__(self):
        self.root = self.k**0.5


@dataclass(frozen=True, slots=True)
class Validated:
    k: float
    root: float = field(init=False)

    def __post_init__(self):
        if float(self.k) < 0:
            raise ValueError("negative")
        object.__setattr__(self, "k", float(self.k))
        object.__setattr__(self, "root", math.sqrt(self.k))


@dataclass
class Overwritten:
    k: float
    root: float = 0.0

    def __post_init__(self):
        self.root = np.sqrt(self.k)


@dataclass
class Optional:
    k: float
    root: float | None = None

    def __post_init__(self):
        if self.root is None:
            table = np.zeros(2)
            table[0] = self.k
            self.root, self.size = np.sqrt(table.sum()), len(table)


@dataclass
class Powered:
    k: float
    power: InitVar[float] = 0.5

    def __post_init__(self, power):
        self.root = self.k**power


@dataclass
class Cached:
    k: float

    def __post_init__(self):
        self.log = np.log(self.k)
        assert self.root

    @functools.cached_property
    def half(self):
        return self.log / 2

    @functools.cached_property
    def root(self):
        return np.exp(self.half)


@every_mode
@pytest.mark.parametrize("cls", [Spring, Validated, Overwritten, Optional, Powered, Cached])
def test_a_derived_attribute_passes_its_derivative_to_the_field(cls, derivative):
    slope = derivative(lambda s: 3 * s.root + s.k)
    for k in 4.0, 9.0:
        found = slope(cls(k))
        assert_allclose([found.k, found.root], [1.5 / k**0.5 + 1, 0])


def test_each_level_counts_a_derived_attribute_once():
    def f(s):
        return s.root**3

    assert_allclose(ft.hessian(f)(Spring(4.0)).k.k, 0.375)
    assert_allclose(ft.laplacian(f)(Spring(4.0)), 0.375)
    assert_allclose(ft.grad(lambda k: ft.grad(f)(Spring(k)).k)(4.0), 0.375)
    assert_allclose(ft.jvp(f, (Spring(4.0),), (Spring(1.0),))[1], 3)
    assert_allclose(ft.linearize(f, Spring(4.0))[1](Spring(1.0)), 3)
    assert_allclose(ft.vmap(ft.grad(f))(Spring(X)).k, 1.5 * X**0.5)
    assert_allclose(ft.jit(lambda k: ft.grad(f)(Spring(2 * k)).k)(2.0), 3)


def test_an_attribute_may_be_derived_from_an_inner_dataclass():
    @dataclass
    class Pair:
        springs: list

        def __post_init__(self):
            self.total = {"root": sum(s.root for s in self.springs)}

    found = ft.grad(lambda p: p.total["root"])(Pair([Spring(4.0), Spring(16.0)]))
    assert_allclose([s.k for s in found.springs], [0.25, 0.125])


@every_mode
def test_an_attribute_that_was_changed_is_a_variable_of_its_own(derivative):
    slope, spring = derivative(lambda s: s.root**2), Spring(4.0)
    assert_allclose(slope(spring).k, 1)
    spring.root = 10.0
    assert vars(slope(spring)) == {"k": 0, "root": 20}


@every_mode
@pytest.mark.parametrize("source", ["global", "captured", "seeded"])
def test_drawn_weights_are_variables_and_nothing_is_left_behind(source, derivative, capsys):
    rng, made = np.random.default_rng(0), []

    @dataclass
    class Network:
        scale: float
        count = 0

        def __post_init__(self):
            sources = {"global": np.random, "captured": rng, "seeded": np.random.default_rng(1)}
            self.weights = self.scale * sources[source].normal(size=3)
            self.gain = 2 * self.scale
            Network.count += 1
            made.append("network")
            print("made")

    def state():
        return np.random.get_state()[2], rng.bit_generator.state, Network.count, len(made)

    network = Network(0.5)
    before = state()
    found = derivative(lambda n: n.gain + np.sum(n.weights**2))(network)
    assert found.scale == 2
    assert_array_equal(found.weights, 2 * network.weights)
    assert (state(), capsys.readouterr().out) == (before, "made\n")


@dataclass
class Rescaled:
    k: float

    def __post_init__(self):
        self.k = self.k / 100
        self.root, self.offset = self.k**0.5, 1.0


@dataclass
class Unrepeatable:
    k: float
    power: InitVar[float]

    def __post_init__(self, power):
        self.root = self.k**power


@dataclass
class Compiled:
    k: float

    def __post_init__(self):
        self.root = struct.unpack("d", struct.pack("d", self.k))[0] ** 0.5


@every_mode
@pytest.mark.parametrize(
    "instance", [Rescaled(4.0), Unrepeatable(4.0, 0.5), Powered(4.0, 2.0), Compiled(4.0)], ids=repr
)
def test_what_cannot_be_followed_is_refused_only_if_it_matters(instance, derivative):
    with pytest.raises(ft.UnsupportedError, match=rf"{type(instance).__name__}\.root"):
        derivative(lambda s: s.root)(instance)
    found = derivative(lambda s: s.k * ft.stop_gradient(s.root) + getattr(s, "offset", 0))(instance)
    assert_allclose(found.k, instance.root)


def test_weights_that_owe_nothing_to_the_fields_need_no_second_run():
    @dataclass
    class Dense:
        rate: float
        width: InitVar[int]

        def __post_init__(self, width):
            assert 0 <= self.rate <= 1
            self.weights = np.random.default_rng().normal(size=width)
            kept = 1 - self.rate
            self.gains = np.full(width, kept)

    dense = Dense(0.5, 3)
    assert_allclose(ft.grad(lambda d: d.rate * d.weights.sum())(dense).weights, [0.5] * 3)
    with pytest.raises(ft.UnsupportedError, match=r"Dense\.gains"):
        ft.grad(lambda d: d.gains[0] - d.gains[1])(dense)
