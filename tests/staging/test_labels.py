"""Loops whose state is a string or a member of an Enum."""

import enum
import random
import runpy

import numpy as np
import pytest

import functrans as ft


class Mode(enum.Enum):
    ON = 1
    OFF = 2
    IDLE = 3


POWER = {"heat": 0.013, "cool": -0.0071, "rest": 0.0001}
NEXT = {"heat": "rest", "rest": "cool", "cool": "heat"}


def by_identity(x):
    mode, heat = Mode.ON, 20.0
    for _ in range(2000):
        if mode is Mode.ON:
            heat += 0.013 * x
            if heat > 22:
                mode = Mode.OFF
        else:
            heat -= 0.0071 * mode.value
            if heat < 19:
                mode = Mode.ON
    return heat


def by_table(x):
    phase, heat = "heat", 20.0
    for step in range(2000):
        heat += POWER[phase] * x
        if step % 97 == 0 or heat > 22:
            phase = NEXT[phase]
    return heat


def by_match(x):
    mode, heat = Mode.ON, 20.0
    for _ in range(2000):
        match mode:
            case Mode.ON:
                heat += 0.013 * x
            case Mode.OFF | Mode.IDLE:
                heat *= 0.999
        mode = Mode.OFF if heat > 22 else Mode.ON if heat < 19 else mode
    return heat


def following(phase, heat):
    if heat > 22:
        return "cool"
    return "heat" if heat < 19 else phase


def by_helper(x):
    phase, heat = "heat", 20.0
    for _ in range(2000):
        heat += 0.013 * x if phase.startswith("h") else -0.0071
        phase = following(phase, heat)
    return heat


def until_done(x):
    stage, height, speed = "burn", 0.0, 0.0
    while stage != "landed":
        speed += 1e-3 * (30 * x - 9.81 if stage == "burn" else -9.81)
        height += 1e-3 * speed
        if stage == "burn" and height > 5:
            stage = "coast"
        elif stage in ("coast", "fall") and speed < 0:
            stage = "fall" if height > 0 else "landed"
    return speed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [by_identity, by_table, by_match, by_helper, until_done])
def test_it_is_staged_once_for_all_values(f):
    points = np.array([0.7123, 1.3191, 0.4577])
    values = [f(x) for x in points]
    slopes = [(f(x + 1e-9) - f(x - 1e-9)) / 2e-9 for x in points]
    compiled = ft.jit(ft.value_and_grad(f))
    for got in np.transpose([compiled(x) for x in points]), ft.jit(ft.vmap(compiled))(points):
        assert got[0] == pytest.approx(values) and got[1] == pytest.approx(slopes, rel=1e-3)
    assert compiled.trace_count == 1


def test_the_last_label_can_be_returned():
    def f(x):
        phase = "heat"
        for step in range(1000):
            if step * x % 7 < 1:
                phase = NEXT[phase]
        return phase, f"<{phase}>"

    points = [0.71, 1.31, 0.45, 0.3, 0.9]
    assert list(map(ft.jit(f), points)) == list(map(f, points))
    assert len(set(map(f, points))) > 1


def test_an_error_arises_only_for_a_label_that_occurs():
    def f(x):
        phase, heat = "heat", 0.0
        for _ in range(1000):
            heat += POWER[phase] * x
            if heat > 20:
                phase = "melted"
        return heat

    compiled = ft.jit(f)
    assert compiled(1.0) == pytest.approx(13)
    with pytest.raises(KeyError, match="melted"):
        compiled(2.0)


def block(rng, depth):
    lines = [line for _ in range(rng.randint(1, 3)) for line in statement(rng, depth)]
    jump = rng.choice(["break", "continue", "return x * len(a)"])
    return [f"    {x}" for x in lines + [jump] * (depth > 1 and rng.random() < 0.25)]


def statement(rng, depth):
    name, other = rng.choice("ab"), rng.choice("ab")
    label = repr(rng.choice(["p", "qq", "rrr"]))
    test = rng.choice([f"{other} == {label}", "a != b", *[f"x > {rng.uniform(-0.8, 0.8):.3f}"] * 2])
    values = label, other, f"{label} if {test} else {other}", f"NEXT[{other}]"
    kind = rng.choice(["label", "number"] + ["if", "if", "for"] * (depth < 3))
    if kind == "label":
        return [f"{name} = {rng.choice(values)}"]
    if kind == "number":
        return [f"x = np.sin(x + len({other}) + {rng.random():.3f} * i)"]
    lines = [f"if {test}:" if kind == "if" else "for _ in range(10):", *block(rng, depth + 1)]
    return lines + (
        ["else:", *block(rng, depth + 1)] if kind == "if" and rng.random() < 0.5 else []
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(20))
def test_a_generated_machine_gives_pythons_result(seed, tmp_path):
    rng = random.Random(seed)
    body = ["a, b = 'p', 'qq'", "for i in range(int(9 + x)):", *block(rng, 1), *block(rng, 1)]
    head = ["import numpy as np", "NEXT = {'p': 'qq', 'qq': 'rrr', 'rrr': 'p'}", "def f(x):"]
    source = "\n".join([*head, *(f"    {x}" for x in [*body, "return x + len(a) * len(b)"])])
    (path := tmp_path / "machine.py").write_text(source)
    f = runpy.run_path(str(path))["f"]
    compiled = ft.jit(f, backend="numpy")
    for x in np.random.default_rng(seed).uniform(-1, 1, 6):
        np.testing.assert_allclose(compiled(x), f(x), 1e-6, 1e-6, err_msg=source)
