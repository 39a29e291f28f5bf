"""Rules and kernels run later than their call, and must not see what has changed since."""

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np


def scaler(kind, factor):
    """Multiplies by ``factor()``, which it asks for whenever any part of it runs."""
    if kind == "op":
        return ft.custom_op(lambda v: v * factor(), jvp=lambda out, p, t: t[0] * factor())
    if kind == "jvp":
        f = ft.custom_jvp(lambda v: v * factor())
        f.defjvps(lambda t, out, v: t * factor())
    else:
        f = ft.custom_vjp(lambda v: v * factor())
        f.defvjp(lambda v: (f(v), None), lambda _, g: (g * factor(),))
    return f


class Settings:
    factor = 1.0


def by_variable(kind, x):
    for k in (2.0, 3.0):
        x = scaler(kind, lambda: k)(x)  # noqa: B023
    return x


def by_attribute(kind, x):
    settings = Settings()
    for settings.factor in (2.0, 3.0):
        x = scaler(kind, lambda: settings.factor)(x)
    return x


def by_item(holder):
    def f(kind, x):
        factors = holder([1.0])
        for k in (2.0, 3.0):
            factors[0] = k
            x = scaler(kind, lambda: factors[0])(x)
        return x

    return f


@pytest.mark.parametrize(
    "f", [by_variable, by_attribute, by_item(list), by_item(onp.array), by_item(np.array)]
)
@pytest.mark.parametrize("kind", ["jvp", "vjp", "op"])
@pytest.mark.parametrize("stage", [lambda f: f, ft.vmap, ft.jit])
@pytest.mark.parametrize("mode", [ft.jacrev, ft.jacfwd])
def test_a_later_change_is_never_seen(f, kind, stage, mode):
    staged = stage(lambda x: f(kind, x))
    for run, want in ((staged, 6 * rand(2)), (mode(staged), 6 * onp.eye(2))):
        try:
            got = run(rand(2))
        except ft.CapturedStateError as error:
            assert "changed between the call" in str(error)
        else:
            close(got, want)


@pytest.mark.parametrize("stage", [lambda f: f, ft.vmap])
def test_counters_logs_and_what_a_rule_does_not_read_may_change(stage):
    calls, seen = 0, {}

    def doubled(v):
        nonlocal calls
        calls += 1
        return 2 * v

    def hook(name):
        def backward(_, g):
            seen[name] = calls
            return (2 * g,)

        f = ft.custom_vjp(doubled)
        f.defvjp(lambda v: (f(v), None), backward)
        return f

    close(ft.grad(lambda x: stage(lambda v: hook("a")(hook("b")(v)))(x).sum())(rand(2)), [4.0, 4.0])
    assert seen.keys() == {"a", "b"}

    def loop(x):
        for k in (2.0, 3.0):
            f = ft.custom_vjp(lambda v: v * k)  # noqa: B023
            f.defvjp(lambda v: (f(v), k), lambda kept, g: (kept * g,))  # noqa: B023
            x = f(x)
        return x

    close(ft.grad(loop)(1.0), 6.0)


def test_a_rule_may_read_a_variable_that_is_first_bound_after_the_call():
    def f(x):
        hooked = ft.custom_vjp(lambda v: v)
        hooked.defvjp(lambda v: (v, None), lambda _, g: (factor * g,))
        out, factor = hooked(x), 3.0
        return out

    close(ft.grad(f)(1.0), 3.0)


def test_a_kernel_and_its_rule_may_capture_one_view():
    def f(x):
        weights = np.arange(4.0)[1::2]
        op = ft.custom_op(lambda a: a * onp.asarray(weights), jvp=lambda out, p, t: t[0] * weights)
        return op(op(x)).sum()

    for slope in (ft.jit(ft.grad(f)), ft.grad(ft.jit(f))):
        close(slope(rand(2)), [1.0, 9.0])


def test_kernels_may_share_a_workspace():
    def f(x):
        workspace = onp.empty(2)
        doubled = ft.custom_op(lambda a: onp.add(a, a, out=workspace))
        return doubled(doubled(x))

    close(ft.jit(f)(rand(2)), 4 * rand(2))


def _in_entry():
    state = {"backward runs": 0}

    def take():
        state["backward runs"] += 1
        return state["y"]

    return lambda y: state.update(y=y), take


def _in_attribute():
    state = Settings()
    return lambda y: setattr(state, "factor", y), lambda: state.factor


def _in_buffer():
    buffer = onp.zeros(())

    def take():
        kept = buffer.copy()
        buffer[...] = 0.0
        return kept

    return lambda y: onp.copyto(buffer, y), take


@pytest.mark.parametrize("workspace", [_in_entry, _in_attribute, _in_buffer])
def test_a_workspace_serves_one_call_and_two_are_refused(workspace):
    keep, take = workspace()
    exp = ft.custom_vjp(onp.exp)
    exp.defvjp(lambda x: (onp.exp(x), keep(onp.exp(x))), lambda _, g: (g * take(),))
    close(ft.grad(exp)(1.0), onp.e)
    with pytest.raises(ft.CapturedStateError, match="changed between the call"):
        ft.grad(lambda x: exp(x) + exp(2 * x))(1.0)
