import functools
import pickle

import numpy as onp
import pytest
import scipy.linalg
from oracles import close, rand

import functrans as ft
import functrans.numpy as np


# The rules differ on purpose from the functions' true derivatives, so that each use of one shows.
@ft.custom_jvp
def by_jvp(x, y):
    return x * y


@by_jvp.defjvp
def _(primals, tangents):
    (x, y), (dx, dy) = primals, tangents
    return by_jvp(x, y), np.cos(x) * y * dx + np.sin(x) * dy


@ft.custom_vjp
def by_vjp(x, y):
    return x * y


by_vjp.defvjp(
    lambda x, y: (by_vjp(x, y), {"x": x, "y": y}),
    lambda kept, g: (np.cos(kept["x"]) * kept["y"] * g, np.sin(kept["x"]) * g),
)
by_terms = ft.custom_jvp(lambda x, y: x * y)
by_terms.defjvps(lambda t, out, x, y: np.cos(x) * y * t, lambda t, out, x, y: np.sin(x) * t)

each_kind = pytest.mark.parametrize("f", [by_jvp, by_vjp, by_terms])
each_mode = pytest.mark.parametrize("mode", [ft.jacrev, ft.jacfwd])
STAGES = {
    "eager": lambda f: f,
    "jit": ft.jit,
    "graph": lambda f: lambda *args: ft.make_fx(f)(*args)(*args),
    "vmap": lambda f: lambda x, y: ft.vmap(f, (0, None))(np.stack([2 * x, x]), y)[1],
}
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)


@pytest.fixture(autouse=True)
def _debug():
    with ft.debug_mode():
        yield


@each_kind
@each_mode
@each_stage
def test_the_rule_is_used_inside_and_outside_other_transforms(f, mode, stage):
    x, y = rand(), rand(seed=1)
    close(stage(f)(x, y), x * y)
    for g in (mode(stage(f), (0, 1)), stage(lambda x, y: np.stack(mode(f, (0, 1))(x, y)))):
        close(g(x, y), [onp.cos(x) * y, onp.sin(x)])


@each_kind
@each_mode
@each_stage
@pytest.mark.parametrize("inner", [ft.jacrev, ft.jacfwd])
def test_higher_orders_differentiate_the_rule(f, mode, stage, inner):
    x, y = rand(), rand(seed=1)
    close(mode(inner(stage(f)), (0, 1))(x, y), [-onp.sin(x) * y, onp.cos(x)])
    close(ft.grad(mode(inner(stage(f))))(x, y), -onp.cos(x) * y)


@each_mode
@each_stage
def test_a_rule_sees_a_captured_array_as_it_was_at_the_call(mode, stage):
    def f(x, y):
        weight = np.array([ft.stop_gradient(x), 0.0])
        scaled = ft.custom_vjp(lambda v: v * weight[0])
        scaled.defvjp(lambda v: (scaled(v), None), lambda _, g: (3 * g * weight[0],))
        out = scaled(y)
        weight[0] = 100.0
        return out

    close(mode(stage(f), 1)(rand(), rand(seed=1)), 3 * rand())


def test_a_plain_array_that_changes_before_the_rule_runs_is_refused():
    weight = onp.ones(1)
    scaled = ft.custom_vjp(lambda v: v * weight)
    scaled.defvjp(lambda v: (scaled(v), None), lambda _, g: (g * weight,))
    pullback = ft.vjp(scaled, rand(1))[1]
    weight += 1
    with pytest.raises(ft.CapturedStateError, match="weight"):
        pullback(onp.ones(1))


def test_fixed_arguments_keywords_and_pytrees():
    @functools.partial(ft.custom_vjp, nondiff_argnums=(1,))
    def apply(point, function, shift=1.0):
        return {"value": function(point["x"]) + shift, "count": point["n"]}

    apply.defvjp(
        lambda point, function, shift: (apply(point, function, shift), point["x"]),
        lambda function, x, g: ({"x": 7 * function(x) * g["value"], "n": None}, None),
    )

    def loss(x):
        return apply({"x": x, "n": 3}, function=np.exp, shift=x)["value"]

    close(ft.jit(ft.vmap(ft.grad(loss)))(rand(3)), 7 * onp.exp(rand(3)))


def test_complex_rules_follow_the_conjugate_convention():
    by_pull, by_push = ft.custom_vjp(np.sin), ft.custom_jvp(np.sin)
    by_pull.defvjp(lambda z: (by_pull(z), z), lambda z, g: (np.conj(np.cos(z)) * g,))
    by_push.defjvps(lambda t, out, z: np.cos(z) * t)
    for f in (by_pull, by_push):
        assert ft.gradcheck(f, (rand(2) + 1j,)) and ft.gradgradcheck(f, (rand(2) + 1j,))


def test_eagerly_a_function_and_its_rule_may_call_opaque_code():
    matrix = rand(3, 3) + 3 * onp.eye(3)
    solve = ft.custom_vjp(lambda b: scipy.linalg.solve(matrix, b))
    solve.defvjp(lambda b: (solve(b), None), lambda _, g: (scipy.linalg.solve(matrix.T, g),))
    close(ft.grad(lambda b: solve(b).sum())(rand(3)), onp.linalg.inv(matrix).sum(0))


def test_jit_notices_a_new_rule_and_a_decorated_function_pickles():
    f = ft.custom_jvp(lambda x: x)
    slope = ft.jit(ft.grad(f))
    for factor in (2.0, 3.0):
        f.defjvps(lambda t, out, x, factor=factor: factor * t)
        close(slope(1.0), factor)
    assert pickle.loads(pickle.dumps(by_jvp)) is by_jvp


def _with_backward(function, backward):
    f = ft.custom_vjp(function)
    f.defvjp(lambda x: (f(x), None), lambda _, g: backward(g))
    return f


@pytest.mark.parametrize(("nondiff", "match"), [((0,), "Use defjvp"), ((), "one term for each")])
def test_terms_that_do_not_fit_the_arguments_are_explained(nondiff, match):
    f = ft.custom_jvp(lambda n, x: n * x, nondiff_argnums=nondiff)
    f.defjvps(lambda t, out, n, x: n * t)
    with pytest.raises(ft.ArgumentError, match=match):
        ft.grad(lambda x: f(2.0, x))(3.0)


def _writes_outside(x):
    total = np.zeros(2)
    return _with_backward(total.__iadd__, lambda g: (g,))(x)


@pytest.mark.parametrize(
    ("f", "error", "match"),
    [
        (ft.custom_jvp(np.sin), ft.ArgumentError, "no derivative rule"),
        (_with_backward(np.sin, lambda g: g), ft.OutputError, "no tuple"),
        (_with_backward(np.sin, lambda g: (g, g)), ft.ArgumentError, "cotangents"),
        (_with_backward(np.sin, lambda g: (g[:1],)), ft.OutputError, r"float64\[1\]"),
        (_with_backward(lambda x: x.__imul__(2), lambda g: (g,)), ft.SharedWriteError, "arguments"),
        (_writes_outside, ft.SharedWriteError, "outside"),
        (
            lambda x: _with_backward(lambda v: v * x, lambda g: (g,))(x),
            ft.UnsupportedError,
            "closes",
        ),
    ],
)
def test_mistakes_are_refused(f, error, match):
    with pytest.raises(error, match=match):
        ft.grad(lambda x: f(x).sum())(rand(2))


def test_outside_a_transform_a_view_stays_one():
    x = onp.arange(3.0)
    ft.custom_jvp(lambda x: x[1:])(x)[0] = 9.0
    assert x.tolist() == [0.0, 9.0, 2.0]


def _write_to_view(view_of, x):
    view_of(x)[0] = 0.0
    return x.sum()


def _write_to_source(view_of, x):
    view = view_of(x)
    x[1] = 0.0
    return view[0]


def _write_to_view_of_view(view_of, x):
    view_of(view_of(x))[0] = 0.0
    return x[[0, 1]].sum()


def _write_that_only_the_caller_sees(view_of, x):
    view_of(x)[0] = 0.0
    return 1.0


@pytest.mark.parametrize("stage", [ft.grad, ft.jit, lambda f: lambda x: ft.vmap(f)(x[None])])
@pytest.mark.parametrize(
    "f",
    [_write_to_view, _write_to_source, _write_to_view_of_view, _write_that_only_the_caller_sees],
)
def test_a_write_that_a_traced_view_cannot_share_is_refused(stage, f):
    flipped = _with_backward(lambda x: x[::-1], lambda g: (g[::-1],))
    with pytest.raises(ft.SharedWriteError, match="returned a view"):
        stage(lambda x: f(flipped, x))(rand(2))


def test_a_view_or_its_source_may_be_written_once_the_other_is_done_with():
    halve_slope = _with_backward(lambda x: x, lambda g: (g / 2,))

    def f(x):
        hidden = halve_slope(3 * x)
        hidden += 1
        before = halve_slope(hidden).sum()
        hidden *= 2
        return before + hidden.sum()

    close(ft.value_and_grad(f)(onp.ones(2))[0], 24.0)
    close(ft.grad(f)(onp.ones(2)), [3.75, 3.75])


def test_a_compiled_result_that_passes_for_a_view_is_read_only():
    identity = _with_backward(lambda x: x, lambda g: (g,))
    assert not ft.jit(identity)(rand(2)).flags.writeable
    assert ft.jit(lambda x: identity(2 * x))(rand(2)).flags.writeable


@pytest.mark.parametrize(
    "nonlinear",
    [np.sign, ft.jit(np.sign), np.square, lambda g: np.maximum(g, 0.0), lambda g: (g + 1) / 2],
)
def test_a_rule_that_is_not_linear_serves_only_its_own_mode(nonlinear):
    by_pull, by_push = _with_backward(np.sin, lambda g: (nonlinear(g),)), ft.custom_jvp(np.sin)
    by_push.defjvps(lambda t, out, x: nonlinear(t))
    for f, own, other in ((by_pull, ft.jacrev, ft.jacfwd), (by_push, ft.jacfwd, ft.jacrev)):
        close(own(f)(0.5), 1.0)
        with pytest.raises(ft.UnsupportedError, match="not linear"):
            other(f)(0.5)


def test_rules_made_by_jvp_and_vjp_count_as_linear():
    def body(x):
        y = np.where(x > 0, np.sqrt(abs(x)) ** x, np.maximum(x, -1.0)) / np.linalg.norm(x)
        y[1:] *= np.arctan2(x[1:], np.prod(x)) + np.hypot(x.max(), x.std())
        return np.cumprod(y) * abs(np.exp(1j * x) + x) + np.logaddexp(x, y)

    by_push, by_pull = ft.custom_jvp(body), ft.custom_vjp(body)
    by_push.defjvp(lambda primals, tangents: ft.jvp(body, primals, tangents))
    by_pull.defvjp(lambda x: (body(x), x), lambda x, g: ft.vjp(body, x)[1](g))
    close(ft.jacrev(by_push)(rand(3)), ft.jacrev(body)(rand(3)))
    close(ft.jacfwd(by_pull)(rand(3)), ft.jacrev(body)(rand(3)))


def test_a_rule_may_apply_its_own_function_to_a_tangent():
    solve = ft.custom_jvp(lambda a, b: np.linalg.solve(a, b))
    solve.defjvps(lambda t, x, a, b: -solve(a, t @ x), lambda t, x, a, b: solve(a, t))
    inputs = rand(2, 2) + 3 * onp.eye(2), rand(2)
    assert ft.gradcheck(solve, inputs) and ft.gradgradcheck(solve, inputs, fast=True)


def test_a_rule_may_apply_its_own_function_compiled():
    double = ft.custom_jvp(lambda x: 2 * x)
    double.defjvps(lambda t, out, x: ft.jit(double)(t))
    close(ft.grad(double)(1.0), 2.0)


def test_python_scalars_keep_their_types():
    f = ft.custom_jvp(lambda flag, x: (2 * x, 1), nondiff_argnums=0)
    f.defjvp(lambda flag, p, t: (f(flag, *p), (t[0] * (3 if flag is True else 0), None)))

    def g(x):
        y, size = f(True, x)
        return y * np.ones(size, "float32")

    close(ft.vmap(g)(rand(2)), 2 * rand(2)[:, None])
    assert ft.jit(g)(1.0).dtype == g(1.0).dtype == "float32"
    assert ft.jacrev(g)(1.0) == 3


def test_a_missing_tangent_and_a_stray_index_are_refused():
    pair = ft.custom_jvp(lambda x: (x, 2 * x))
    pair.defjvp(lambda primals, tangents: (pair(*primals), tangents[0]))
    with pytest.raises(ft.OutputError, match="several values"):
        ft.jacfwd(pair)(1.0)
    stray = ft.custom_jvp(np.sin, nondiff_argnums=(3,))
    stray.defjvps()
    with pytest.raises(ft.ArgumentError, match="nondiff_argnums"):
        ft.grad(stray)(1.0)


_clipped = _with_backward(lambda w: w, lambda g: (np.clip(g, -1, 1),))


@pytest.mark.parametrize("outer", [lambda f: f, ft.jit])
@pytest.mark.parametrize(
    "example",
    [
        lambda w, x: _clipped(w) * x,
        ft.jit(lambda w, x: _clipped(w) * x),
        lambda w, x: ft.jit(_clipped)(w) * x,
        lambda w, x: ft.checkpoint(_clipped)(w) * x,
        lambda w, x: ft.cond(w > 0, _clipped, np.negative, w) * x,
        lambda w, x: ft.fori_loop(0, 2, lambda i, w: _clipped(w), w) * x,
    ],
)
def test_a_rule_that_clips_gets_each_example_of_a_vmap_by_itself(outer, example):
    xs = onp.array([0.25, 3.0, 4.0])
    slope = outer(ft.grad(lambda w: ft.vmap(lambda x: example(w, x))(xs).sum()))
    close(slope(1.0), onp.clip(xs, -1, 1).sum())
