"""Draws from functrans.numpy.random are NumPy's own, under every transform."""

import numpy as onp
import pytest
from numpy.testing import assert_array_equal
from oracles import close, rand

import functrans as ft
import functrans.numpy as np

DRAWS = {
    "rand": lambda np, x: x + np.random.rand(),
    "randn": lambda np, x: x * np.random.randn(2, 1),
    "randint": lambda np, x: x + np.random.randint(1000, size=2),
    "standard_normal": lambda np, x: x * np.random.standard_normal((2,)),
    "gamma": lambda np, x: x * np.random.gamma([1.0, 2.0], 3.0),
    "dirichlet": lambda np, x: x * np.random.dirichlet([1.0, 2.0]),
    "traced normal": lambda np, x: np.random.normal(x, x[0]),
    "traced uniform": lambda np, x: np.random.uniform(x[0], 5.0, size=2),
    "traced lognormal": lambda np, x: np.random.lognormal(x),
    "traced exponential": lambda np, x: np.random.exponential(x, (3, 2)),
    "traced choice": lambda np, x: np.random.choice(x, 4),
    "traced weights": lambda np, x: np.random.choice(x, 4, p=x / x.sum()),
    "traced permutation": lambda np, x: np.random.permutation(np.concatenate([x, 2 * x])),
    "traced mean": lambda np, x: np.random.multivariate_normal(x, [[2.0, 1.0], [1.0, 2.0]]),
}
each_draw = pytest.mark.parametrize("f", DRAWS.values(), ids=DRAWS)


def seeded(thunk):
    onp.random.seed(7)
    return thunk()


@each_draw
@pytest.mark.parametrize("stage", [ft.jit, lambda f: ft.make_fx(f)(rand(2)), ft.functionalize])
def test_each_call_draws_what_numpy_would(f, stage):
    staged = stage(lambda x: f(np, x))
    want = seeded(lambda: [f(onp, rand(2)) for _ in range(3)])
    close(seeded(lambda: [staged(rand(2)) for _ in range(3)]), want)


@each_draw
@pytest.mark.parametrize("outer", [lambda f: f, ft.jit])
@pytest.mark.parametrize("inner", [lambda f: f, ft.jit])
def test_different_is_a_loop_and_same_is_one_draw(f, outer, inner):
    xs = rand(5, 2)

    def run(randomness):
        mapped = ft.vmap(inner(lambda x: f(np, x)), randomness=randomness, chunk_size=2)
        return seeded(lambda: outer(mapped)(xs))

    close(run("different"), seeded(lambda: [f(onp, x) for x in xs]))
    close(run("same"), [seeded(lambda x=x: f(onp, x)) for x in xs])
    with pytest.raises(ft.RandomnessError):
        run("error")


def test_nested_vmaps_each_have_their_say():
    inner = ft.vmap(lambda x: x + np.random.rand(), randomness="different")
    got = seeded(lambda: ft.vmap(inner, randomness="same")(onp.zeros((2, 3))))
    close(got, [seeded(lambda: onp.random.rand(3))] * 2)


def test_a_draw_is_differentiable_in_its_parameters_and_shared_by_jacobian_chunks():
    def f(scale):
        return np.random.normal(1.0, scale)

    noise = seeded(lambda: onp.random.randn(3))
    close(seeded(lambda: ft.jacfwd(f, chunk_size=1)(rand(3))), onp.diag(noise))
    close(seeded(lambda: ft.jit(ft.jacrev(f))(rand(3))), onp.diag(noise))


def test_a_branch_on_a_draw_is_not_biased_by_retracing():
    def f(np, x):
        return x + np.random.rand() if np.random.rand() < 0.3 else -x

    compiled = ft.jit(lambda x: f(np, x))
    want = seeded(lambda: [f(onp, 1.0) for _ in range(20)])
    close(seeded(lambda: [compiled(1.0) for _ in range(20)]), want)


def test_shuffle_moves_whole_rows():
    def f(np, x):
        np.random.shuffle(x)
        return x * 1.0

    want = seeded(lambda: f(onp, rand(5, 2)))
    close(seeded(lambda: ft.jit(lambda x: f(np, x))(rand(5, 2))), want)


def test_outside_a_transform_the_results_are_plain():
    got, want = (seeded(lambda m=m: (m.random.rand(), m.random.normal(size=2))) for m in (np, onp))
    assert list(map(type, got)) == list(map(type, want))
    assert_array_equal(got[1], want[1])


UNSEEDED = [
    lambda x: x + np.random.default_rng().random(),
    lambda x: x + ft.as_is(onp.random.rand)() + np.random.rand(),
    lambda x: x + onp.random.default_rng().random(),
    lambda x: x + onp.random.Generator(onp.random.PCG64()).random(),
]


@pytest.mark.parametrize("transform", [ft.make_fx, ft.vmap])
@pytest.mark.parametrize("f", [*UNSEEDED, lambda x: x + (np.random.seed(0) or 0)])
def test_what_would_be_repeated_is_refused(transform, f):
    with pytest.raises(ft.RandomnessError):
        transform(f)(rand(2))


@pytest.mark.parametrize("f", UNSEEDED)
def test_jit_runs_again_what_it_cannot_repeat(f):
    compiled = ft.jit(f)
    with pytest.warns(RuntimeWarning, match="without being compiled"):
        assert len({compiled(0.0) for _ in range(4)}) == 4


@pytest.mark.filterwarnings("ignore:.*without being compiled")
def test_jit_reseeds_on_every_call():
    compiled = ft.jit(lambda x: onp.random.seed(3) or x + onp.random.rand())
    assert [compiled(0.0) for _ in range(3)] == [onp.random.RandomState(3).rand()] * 3
