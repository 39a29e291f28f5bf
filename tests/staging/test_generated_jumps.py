"""Small generated loops that are dense in jumps and overwrites, where liveness is easily wrong."""

import random
import runpy

import numpy as np
import pytest

import functrans as ft

NAMES = "a", "b", "c"


def block(rng, depth, in_loop):
    lines = [line for _ in range(rng.randint(1, 3)) for line in statement(rng, depth, in_loop)]
    jumps = ["break", "continue", "continue"] * in_loop + [f"return {rng.choice(NAMES)}"]
    return [f"    {x}" for x in lines + [rng.choice(jumps)] * (depth > 1 and rng.random() < 0.4)]


def statement(rng, depth, in_loop):
    name, other = rng.choice(NAMES), rng.choice([*NAMES, "x[0]", "x[1]"])
    kinds = ["set"] * 3 + ["if", "if", "if", "for", "try"] * (depth < 4)
    kind, inner = rng.choice(kinds), depth + 1
    if kind == "set":
        return [f"{name} = np.sin(3 * {other} + {rng.random():.3f} * i)"]
    if kind == "if":
        lines = [f"if {name} > {rng.uniform(-0.5, 0.8):.3f}:", *block(rng, inner, in_loop)]
    elif kind == "for":
        lines = [f"for _ in range({rng.choice([2, 10])}):", *block(rng, inner, True)]
    else:
        lines = ["try:", *block(rng, inner, in_loop), "except KeyError:", "    pass"]
    return lines + (["else:", *block(rng, inner, in_loop)] if rng.random() < 0.4 else [])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(100))
def test_it_gives_pythons_result(seed, tmp_path):
    rng = random.Random(seed)
    head = ["for i in range(int(4 + x[2])):"]
    body = ["a, b, c = x", *head, *block(rng, 1, True), f"return {rng.choice(NAMES)}"]
    source = "\n".join(["import numpy as np", "def f(x):", *(f"    {x}" for x in body)])
    (path := tmp_path / "jumps.py").write_text(source)
    f = runpy.run_path(str(path))["f"]
    compiled = ft.jit(f, backend="numpy")
    for x in np.random.default_rng(seed).uniform(-1, 1, (8, 3)):
        np.testing.assert_allclose(compiled(x), f(x), 1e-6, 1e-6, err_msg=source)
