import dataclasses
import itertools

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._core.dispatch import OPS

both_checks = pytest.mark.parametrize("check", [ft.gradcheck, ft.gradgradcheck])


@dataclasses.dataclass
class Layer:
    w: object
    steps: int
    name: str


def in_place(x):
    x[1:] *= x[:-1]
    return x


@both_checks
@pytest.mark.parametrize(
    ("f", "inputs"),
    [
        (np.sin, (0.5,)),
        (np.sin, (onp.array(0.5),)),
        (np.sin, (rand(3).astype("f"),)),
        (np.sin, (rand(2).astype(">f8"),)),
        (np.exp, (onp.broadcast_to(rand(2), (2, 2)),)),
        (lambda z, x: z * z.conj() * z * x, (rand(2) + 1j, 2.0)),
        (lambda z: abs(z) ** 3, (1 + 2j,)),
        (lambda xs: {"y": xs[0] @ xs[1], "n": xs[0].argmax()}, ([rand(2, 2).T, rand(2)],)),
        (lambda layer, empty: layer.w**layer.steps, (Layer(rand(2), 3, "a"), rand(0))),
        (lambda x, i: x[i] ** 2, (rand(3), onp.array([0, 0, 2]))),
        (lambda x: 1e9 + x * x, (rand(2),)),
        (ft.jit(in_place), (rand(3),)),
    ],
)
def test_right_derivatives_pass(check, f, inputs):
    assert check(f, inputs) is True


@both_checks
def test_inputs_are_left_alone(check):
    x = rand(3)
    check(in_place, (x,))
    close(x, rand(3))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_wrong_derivative_is_named(dtype):
    def f(p):
        return p["a"] + ft.stop_gradient(p["b"][1])

    inputs = ({"a": rand(2).astype(dtype), "b": rand(2).astype(dtype)},)
    assert ft.gradcheck(f, inputs, raise_exception=False) is False
    with pytest.raises(ft.GradcheckError, match=r"by inputs\[0\]\['b'\]\[1\]"):
        ft.gradcheck(f, inputs)


def test_wrong_second_derivative_passes_only_the_first_check():
    def f(x):
        held = ft.stop_gradient(x)
        return held * held + 2 * held * (x - held)

    assert ft.gradcheck(f, (rand(2),))
    assert not ft.gradgradcheck(f, (rand(2),), raise_exception=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_does_not_pass():
    assert not ft.gradcheck(np.sqrt, (-1.0,), raise_exception=False)


@pytest.mark.parametrize(
    ("op", "rule", "faulty", "mode"),
    [
        ("sin", "vjp", lambda cotangent, *rest: [cotangent], "in reverse mode"),
        ("sin", "jvp", lambda tangents, *rest: tangents[0], "in forward mode"),
        ("negative", "batch", lambda size, batched, x: x, "in batched reverse mode"),
    ],
)
def test_each_mode_is_checked(op, rule, faulty, mode, monkeypatch):
    monkeypatch.setattr(OPS[op], rule, faulty)
    with pytest.raises(ft.GradcheckError, match=mode):
        ft.gradcheck(lambda x: -np.sin(x), (rand(2),))


def test_pullback_that_drifts_is_caught(monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr(OPS["negative"], "vjp", lambda g, *rest: [g * (-1 + 1e-12 * next(calls))])
    assert ft.gradcheck(np.negative, (rand(2),), modes=["reverse"])
    with pytest.raises(ft.GradcheckError, match="called again"):
        ft.gradcheck(np.negative, (rand(2),))


@both_checks
@pytest.mark.parametrize(
    ("f", "inputs"),
    [(np.sin, rand(2)), (np.sin, [rand(2)]), (np.sin, (1,)), (np.argmax, (rand(2),))],
)
def test_check_that_could_not_fail_is_refused(check, f, inputs):
    with pytest.raises((ft.ArgumentError, ft.OutputError)):
        check(f, inputs, raise_exception=False)


def test_fast_mode_takes_a_fixed_number_of_calls_and_still_names_the_entry():
    calls = []

    def f(params, broken):
        calls.append(1)
        y = np.tanh(params["w"]) * np.cumsum(params["w"])
        if broken:
            y[7] += params["w"][3] - ft.stop_gradient(params["w"][3])
        return y

    for w in (rand(5000), rand(50) * 1j + 1, rand(50).astype("float32")):
        calls.clear()
        assert ft.gradcheck(f, ({"w": w}, False), fast=True)
        assert len(calls) < 20
    assert not ft.gradcheck(f, ({"w": rand(5000) / 100}, True), fast=True, raise_exception=False)
    with pytest.raises(ft.GradcheckError, match=r"reverse.*output\[7\] by inputs\[0\]\['w'\]\[3\]"):
        ft.gradcheck(f, ({"w": rand(50)}, True), fast=True)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("x", [onp.float32([1000.3, 2000.7]), onp.array([1e7 + 0.3])])
def test_large_inputs_raise_no_false_alarm(x, fast):
    assert ft.gradcheck(np.sin, (x,), fast=fast)


@pytest.mark.parametrize("fast", [False, True])
def test_an_output_that_stays_infinite_has_derivative_zero(fast):
    def masked(x, leak):
        return np.where([True, False], x, leak * x - np.inf)

    assert ft.gradcheck(masked, (rand(2), 0), fast=fast)
    assert not ft.gradcheck(masked, (rand(2), 1), fast=fast, raise_exception=False)


def _with_slope_times(factor, f, slope):
    ruled = ft.custom_jvp(f)
    ruled.defjvps(lambda t, out, x: factor * slope(x) * t)
    return ruled


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("input_unit", [1e-30, 1e-6, 1.0, 1e7, 1e30])
@pytest.mark.parametrize("output_unit", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize(("f", "slope"), [(onp.log, lambda x: 1 / x), (onp.sin, onp.cos)])
def test_the_verdict_does_not_depend_on_units(f, slope, input_unit, output_unit, fast):
    for factor in (1, -1, 0, 1.001):
        scaled = _with_slope_times(
            factor,
            lambda x: output_unit * f(x / input_unit),
            lambda x: output_unit / input_unit * slope(x / input_unit),
        )
        x = input_unit * onp.array([0.5, 1.0, 2.0])
        assert ft.gradcheck(scaled, (x,), fast=fast, raise_exception=False) == (factor == 1)


@pytest.mark.parametrize(
    ("f", "slope", "x"),
    [
        (lambda x: 1 + onp.sin(x), onp.cos, 1e-20),
        (lambda x: 1 + onp.tanh(1e8 * x), lambda x: 1e8 / onp.cosh(1e8 * x) ** 2, 1e-20),
        (lambda x: onp.sin(1e9 * x), lambda x: 1e9 * onp.cos(1e9 * x), 0.0),
        (lambda x: onp.sin(2 * onp.pi * x), lambda x: 2 * onp.pi * onp.cos(2 * onp.pi * x), 1e6),
        (lambda x: onp.log(x - 1), lambda x: 1 / (x - 1), 1 + 1e-7),
        (lambda x: 1e9 + x * x, lambda x: 2 * x, 0.5),
        (lambda x: (1e8 + x) - 1e8, lambda x: 1.0, 0.3),
    ],
)
def test_the_step_suits_the_function(f, slope, x):
    assert ft.gradcheck(_with_slope_times(1, f, slope), (x,))
    assert not ft.gradcheck(_with_slope_times(1.1, f, slope), (x,), raise_exception=False)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_noise_from_terms_that_cancel_raises_no_false_alarm(dtype):
    assert ft.gradcheck(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, (rand(200).astype(dtype),))
    matrix = (rand(4, 4) + onp.eye(4)).astype(dtype)
    assert ft.gradcheck(lambda a: a @ np.linalg.inv(a), (matrix,))


def test_a_small_leaf_is_not_drowned_in_a_fast_check():
    wrong = _with_slope_times(-1, onp.sin, onp.cos)
    assert not ft.gradcheck(
        lambda a, b: (1e12 * a, wrong(b)), (rand(3), rand(3)), fast=True, raise_exception=False
    )


def test_a_jump_does_not_pass():
    assert not ft.gradcheck(np.floor, (1.0,), raise_exception=False)
