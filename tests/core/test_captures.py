"""What a function reaches by name: jit follows its changes, and no draw from it goes unnoticed."""

import collections
import dataclasses
import functools
import importlib
import random
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from oracles import close, rand

import functrans as ft

SCALE = 2.0
RNG = np.random.default_rng(0)
THIS = sys.modules[__name__]


def scaled(x):
    return SCALE * x


class Plain:
    factor = 1.0

    def __init__(self):
        self.w, self.history = np.ones(2), []

    @property
    def scale(self):
        return SCALE

    def __call__(self, x):
        return x * self.w * self.factor * self.scale


class Slotted:
    __slots__ = ("w",)


class Mapped:
    @ft.vmap
    def __call__(self, x):
        return SCALE * x


@dataclasses.dataclass
class Model:
    w: float

    def predict(self, x):
        return SCALE * self.w * x

    def sample(self, x):
        return x + RNG.random()


class Point(collections.namedtuple("Point", "w")):
    def predict(self, x):
        return SCALE * self.w * x


def follows(f, change, *args):
    """After the change, the compiled function gives what the plain one now gives."""
    args, compiled = args or (rand(2),), ft.jit(f)
    before = compiled(*args)
    close(before, f(*args))
    change()
    assert not np.array_equal(f(*args), before)
    close(compiled(*args), f(*args))


@pytest.mark.parametrize(
    "f",
    [
        scaled,
        lambda x: scaled(x),
        lambda x: sum([SCALE * x for _ in range(2)]),
        lambda x: THIS.SCALE * x,
        lambda x: globals()["SCALE"] * x,
        lambda x, helper=scaled: helper(x),
        functools.partial(scaled),
        ft.vmap(scaled),
        ft.jit(scaled),
        np.errstate(all="ignore")(scaled),
        Plain(),
        Plain().__call__,
        Mapped(),
        lambda x: Plain()(x),
        Model(3.0).predict,
    ],
)
def test_global_is_followed_by_any_route(f, monkeypatch):
    follows(f, lambda: monkeypatch.setattr(THIS, "SCALE", 5.0))


@pytest.mark.parametrize("model", [Model(3.0), Point(3.0)])
def test_global_is_followed_through_a_method_of_a_pytree_argument(model, monkeypatch):
    follows(lambda m, x: m.predict(x), lambda: monkeypatch.setattr(THIS, "SCALE", 5.0), model, 1.0)


def test_closure_cell_is_followed():
    scale = 0.0

    def change():
        nonlocal scale
        scale = -0.0

    follows(lambda x: np.copysign(x, scale), change)


def test_helper_is_followed_when_rebound_or_reloaded(monkeypatch):
    def helper(x, shift=1.0):
        return x + shift

    follows(lambda x: scaled(x), lambda: monkeypatch.setattr(THIS, "scaled", np.sin))
    follows(lambda x: helper(x), lambda: setattr(helper, "__defaults__", (2.0,)))
    reloaded = (lambda x, shift: x - shift).__code__
    follows(lambda x: helper(x), lambda: setattr(helper, "__code__", reloaded))


def test_global_that_comes_to_hide_a_builtin_is_followed(monkeypatch):
    follows(lambda x: abs(x), lambda: monkeypatch.setattr(THIS, "abs", np.sin, raising=False))


@pytest.mark.parametrize(
    "change",
    [
        lambda model, patch: model.w.fill(3.0),
        lambda model, patch: setattr(model, "w", rand(2)),
        lambda model, patch: setattr(model, "factor", 3.0),
        lambda model, patch: patch.setattr(Plain, "factor", 3.0),
    ],
)
@pytest.mark.parametrize("passed", [False, True])
def test_attribute_is_followed(change, passed, monkeypatch):
    model = Plain()
    f, args = (lambda m, x: m(x), (model, 1.0)) if passed else (model, ())
    follows(f, lambda: change(model, monkeypatch), *args)


@pytest.mark.parametrize("holder", [Slotted(), types.SimpleNamespace(), Model(0.0)])
def test_attribute_of_any_object_is_followed(holder):
    holder.w, name = 1.0, "w"
    follows(lambda x: x * holder.w, lambda: setattr(holder, "w", 2.0))
    follows(lambda x: x * getattr(holder, name), lambda: setattr(holder, "w", 3.0))


def test_containers_are_followed():
    config = {"layers": [1.0, (np.ones(2),)], "tags": {1}}

    def f(x):
        return x * config["layers"][0] * config["layers"][1][0] * len(config["tags"])

    follows(f, lambda: config["layers"].__setitem__(0, 2.0))
    follows(f, lambda: config["layers"][1][0].fill(3.0))
    follows(f, lambda: config["tags"].add(2))
    follows(f, lambda: config.update(tags=()))


def test_read_only_view_of_a_writable_array_is_followed():
    base = np.ones(1)
    view = np.broadcast_to(base, 2)
    follows(lambda x: x * view, lambda: base.fill(2.0))


def test_arrays_inside_library_objects_are_followed():
    matrix, masked = scipy.sparse.csr_array(np.eye(2)), np.ma.array([1.0, 3.0])
    follows(lambda x: matrix.toarray() @ x, lambda: matrix.data.fill(2.0))
    follows(lambda x: matrix.toarray() @ x, lambda: setattr(matrix, "data", rand(2)))
    follows(lambda x: masked.mean() * x, lambda: masked.__setitem__(0, np.ma.masked))


def test_module_imported_inside_the_function_is_followed(tmp_path, monkeypatch):
    (tmp_path / "laboratory").mkdir()
    (tmp_path / "laboratory/settings.py").write_text("RATE = 2.0")
    (tmp_path / "laboratory/model.py").write_text(
        "import laboratory.settings\n"
        "def relative(x):\n    from .settings import RATE\n    return RATE * x\n"
        "def absolute(x):\n    from laboratory.settings import RATE\n    return RATE * x\n"
        "def dotted(x):\n    return laboratory.settings.RATE * x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("laboratory.model")
    for rate, f in enumerate((model.relative, model.absolute, model.dotted), 3):
        follows(f, functools.partial(setattr, model.laboratory.settings, "RATE", rate))


def test_state_that_the_function_never_names_causes_no_new_trace():
    model = Plain()
    compiled = ft.jit(lambda x: model(x))
    for _ in range(3):
        model.history.append(compiled(rand(2)))
        model.factor = float("1.0")  # another object, of equal value
        model.history.append(compiled(rand(2)))
    assert compiled.trace_count == 2


def test_change_made_by_tracing_a_graph_is_refused_and_undone():
    model, count, table = Plain(), 0, {"calls": 0}

    def attribute(x):
        model.factor += 1

    def cell(x):
        nonlocal count
        count += 1

    def variable(x):
        global SCALE
        SCALE += 1

    def item(x):
        table["calls"] += 1

    def element(x):
        model.w[0] += 1

    for f in (attribute, cell, variable, item, element):
        with pytest.raises(ft.CapturedStateError):
            ft.make_fx(f)(1.0)
    assert (model.factor, count, SCALE, table, model.w[0]) == (1.0, 0, 2.0, {"calls": 0}, 1.0)


def draws():
    rng, legacy, standard = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    bits, seeds, system = np.random.PCG64(0), np.random.SeedSequence(0), random.SystemRandom()
    holder, method, normal = types.SimpleNamespace(rng=rng), rng.normal, scipy.stats.norm()
    normal.random_state = np.random.default_rng(0)
    return {
        "numpy.random": lambda x: x + np.random.normal(),
        "random": lambda x: x + random.random(),
        "global": lambda x: x + RNG.normal(),
        "closure": lambda x: x + rng.normal(),
        "attribute": lambda x: x + holder.rng.normal(),
        "bound method": lambda x: x + method(),
        "RandomState": lambda x: x + legacy.normal(),
        "Random": lambda x: x + standard.random(),
        "SystemRandom": lambda x: x + system.random(),
        "spawned": lambda x: x + rng.spawn(1)[0].normal(),
        "bit generator": lambda x: x + np.random.Generator(bits).normal(),
        "seed sequence": lambda x: x + np.random.default_rng(seeds.spawn(1)[0]).normal(),
        "distribution": lambda x: x + normal.rvs(),
    }


@pytest.mark.parametrize("transform", [ft.make_fx, ft.vmap])
@pytest.mark.parametrize("source", [name for name in draws() if name != "numpy.random"])
def test_draw_is_neither_frozen_nor_repeated(source, transform):
    with pytest.raises(ft.RandomnessError):
        transform(draws()[source])(rand(2))


@pytest.mark.filterwarnings("ignore:.*without being compiled")
@pytest.mark.parametrize("source", draws())
def test_jit_draws_what_the_function_draws(source):
    def stream(f):
        np.random.seed(0), random.seed(0)
        RNG.bit_generator.state = np.random.PCG64(0).state
        return [f(1.0) for _ in range(4)]

    got = stream(ft.jit(draws()[source]))
    assert len(set(got)) == 4
    if source != "SystemRandom":  # which cannot be seeded
        close(got, stream(draws()[source]))


@pytest.mark.filterwarnings("ignore:vmap loops")
@pytest.mark.parametrize("source", draws())
def test_each_example_can_have_a_draw_of_its_own(source):
    assert len(set(ft.vmap(draws()[source], randomness="different")(np.zeros(4)))) == 4


@pytest.mark.parametrize("transform", [ft.make_fx, ft.vmap])
def test_draw_through_an_argument_is_noticed(transform):
    with pytest.raises(ft.RandomnessError):
        transform(lambda x, rng: x + rng.random())(rand(2), rng=np.random.default_rng(0))
    with pytest.raises(ft.RandomnessError):
        transform(lambda x, model: model.sample(x))(rand(2), model=Model(1.0))


def test_derivative_draws_once_as_the_function_does():
    rng = np.random.default_rng(0)
    assert ft.grad(lambda x: x * rng.random())(1.0) == np.random.default_rng(0).random()


def test_a_cached_property_may_be_filled_while_tracing_and_is_guarded_after():
    class Grid:
        @functools.cached_property
        def weights(self):
            return np.arange(3.0)

    def f(x):
        return x * grid.weights

    grid, compiled = Grid(), ft.jit(f)
    for _ in range(2):
        close(compiled(np.ones(3)), [0.0, 1.0, 2.0])
    assert compiled.trace_count == 1
    grid.weights[0] = 5.0
    close(compiled(np.ones(3)), [5.0, 1.0, 2.0])
