"""A compiled loop draws NumPy's own numbers, and leaves the generator where NumPy would."""

import copy
import runpy

import numpy as np
import pytest

import functrans as ft

ANY_GENERATOR = [
    *("random()", "random(3)", "standard_normal((2, 20))", "normal(1, 2)", "uniform(-1, 3)"),
    *("normal(np.arange(3), 2)", "exponential(0.5)", "standard_exponential()", "lognormal(0, 0.5)"),
    *("poisson(3)", "poisson(i)", "laplace()", "gumbel(1, 2)", "logistic()", "triangular(0, 1, 3)"),
    *("choice(7)", "choice([2.0, 3.0, 5.0])", "choice(3, p=[0.2, 0.3, 0.5])"),
    *("chisquare(3)", "standard_t(4)", "standard_cauchy()", "standard_gamma(0.5)", "gamma(2, 3)"),
    *("beta(2, 3)", "beta(0.2, 0.5)", "beta(1, 1.5)", "chisquare(0.5)", "f(3, 5)"),
    *("negative_binomial(3, 0.4)", "permutation(40)[:9] * np.arange(9)", "permutation(1)"),
    *("choice(9, (2, 3), replace=False) * np.arange(3)", "choice(20_000, 40, False)[::3]"),
]
NEW_ONLY = [
    *("integers(10)", "integers(-5, 2**40, size=3)", "integers(i + 1)", "binomial(i, 0.3)"),
    *("geometric(0.2)", "pareto(3)", "weibull(2)", "power(2)", "rayleigh(2)", "vonmises(0, 2)"),
    *("wald(1, 2)", "random(3, np.float32).astype(float)"),
    *(f"standard_{name}(3, np.float32).astype(float)" for name in ("normal", "exponential")),
]
OLD_ONLY = ["rand()", "randn(3)", "randint(10)", "randint(i, 2 * i + 1)", "randint(2**35)"]
GENERATORS = {
    "Generator": lambda: np.random.default_rng(1),
    "Generator of MT19937": lambda: np.random.Generator(np.random.MT19937(1)),
    "RandomState": lambda: np.random.RandomState(1),
    "Philox": lambda: np.random.Generator(np.random.Philox(1)),
}
NATIVE = [
    *(("Generator", call) for call in ANY_GENERATOR + NEW_ONLY),
    *(("RandomState", call) for call in ANY_GENERATOR + OLD_ONLY),
    *(("Generator of MT19937", call) for call in ("random(7)", "integers(9)", "normal()")),
]
BY_NUMPY = [("Philox", "normal()"), ("RandomState", "binomial(9, 0.2)"), ("Generator", "zipf(3)")]


@pytest.mark.parametrize(("kind", "call"), NATIVE + BY_NUMPY)
def test_draws_follow_numpys_stream(kind, call, tmp_path):
    (path := tmp_path / "draw.py").write_text(f"def draw(rng, i):\n    return rng.{call}\n")
    draw = runpy.run_path(str(path), {"np": np})["draw"]

    def f(x, rng):
        for i in range(333):
            x = 0.5 * x + np.sum(draw(rng, i))
        return x

    compiled, ours, numpys = ft.jit(f, max_nodes=200), GENERATORS[kind](), GENERATORS[kind]()
    for x in (0.0, 1.0):
        assert compiled(x, ours) == pytest.approx(f(x, numpys), rel=1e-13)
    assert ours.standard_normal() == numpys.standard_normal()
    assert ("NumPy kernels: 0" in compiled.explain(0.0, ours)) == ((kind, call) in NATIVE)


def test_the_global_generator_is_shared_with_draws_before_and_after_a_loop():
    def f(x):
        x = x + np.random.randn()
        for _ in range(301):
            if np.random.rand() < 0.5:
                x = 0.9 * x + np.random.randn()
        return x * np.random.randn()

    def run(g):
        np.random.seed(2)
        return [g(1.0), np.random.rand(), g(2.0), np.random.randn()]

    assert run(ft.jit(f, max_nodes=200)) == pytest.approx(run(f), rel=1e-13)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng, x: rng.poisson(x), "lam < 0"),
        (lambda rng, x: rng.negative_binomial(x, 0.5), "n <= 0"),
    ],
)
def test_a_bad_parameter_in_a_late_step_raises_numpys_error(draw, message):
    def f(x, rng):
        for i in range(100):
            x = x + draw(rng, 98 - i)
        return x

    with pytest.raises(ValueError, match=message):
        ft.jit(f, max_nodes=200)(0.0, np.random.default_rng(0))


@pytest.mark.parametrize(
    "effect", ["rng.random()", "log.append(1) or len(log)", "ticks.__next__()"]
)
@pytest.mark.parametrize("loop", ["fori_loop", "for"])
def test_what_a_body_without_source_does_happens_at_every_step(effect, loop):
    source = f"""def parts(x):
        rng, log, ticks = np.random.default_rng(0), [], iter(range(1000))
        step = lambda i, y: y + x * ({effect})
        return ft.fori_loop(0, 100, step, 0.0) if loop == "fori_loop" else step"""
    exec(source, scope := {"np": np, "ft": ft, "loop": loop})
    parts = scope["parts"]

    def f(x):
        y, step = 0.0, parts(x)
        for i in range(100):
            y = step(i, y)
        return y

    g = f if loop == "for" else parts
    assert ft.jit(g)(2.0) == pytest.approx(g(2.0))


@pytest.mark.parametrize(
    "make", [np.random.default_rng, lambda n: copy.deepcopy(GENERATORS["Generator"]())]
)
def test_a_generator_that_each_step_makes_begins_afresh(make):
    def f(x):
        for _ in range(70):
            rng = make(3)
            for _ in range(10):
                x = 0.9 * x + rng.normal()
        return x

    assert ft.jit(f)(1.0) == pytest.approx(f(1.0), rel=1e-13)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_discrete_draw_with_traced_parameters_and_size_is_traced_once(by_name):
    def epidemic(rate, towns):
        rng, sick, total = np.random.default_rng(0), 5.0, 0
        for _ in range(100):
            risk = 1 - np.exp(-rate * sick / 1000)
            new = rng.binomial(90, risk, size=towns) if by_name else rng.binomial(90, risk, towns)
            sick, total = 0.9 * sick + new.mean(), total + new.sum()
        return total

    compiled = ft.jit(epidemic)
    for rate in 0.7, 1.3, 2.9:
        assert compiled(rate, 3) == epidemic(rate, 3)
    assert compiled.trace_count == 1
