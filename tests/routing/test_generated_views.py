"""Generated code writes traced values through views of plain arrays, in loops and branches too."""

import os
import random
import runpy

import numpy as np
import pytest

import functrans as ft

COUNT = int(os.environ.get("FUNCTRANS_VIEW_PROGRAMS", "12"))
STARTS = (
    "np.arange(16.0).reshape(4, 4).copy()",
    "np.arange(16.0).reshape(4, 4).copy(order='F')",
    "np.arange(24.0).reshape(2, 3, 4) / 7",
    "np.linspace(0, 1, 12)",
)
VIEWS = (
    *("{}.T", "{}[::-1]", "{}[1:]", "{}[..., ::2]", "{}[None]", "{}[-1, ...]", "{}.ravel('K')"),
    *("{}.reshape(-1)[::3]", "{}.reshape(-1)[1:]", "{}.reshape(2, -1)", "{}.reshape(-1, 2).T"),
    *("np.swapaxes({}, 0, -1)", "np.flip({})", "{}.view()"),
)
WRITES = (
    *("{a} += {v}", "{a} *= 0.999 + {v} / 4000", "{a}[...] = {v}", "{a}[0] = {v}"),
    *("{a}[-1] += {v}", "{a}.flat[1] = {v}", "{a}[[0]] = {v}", "{a}.fill({v})"),
    *("np.add({a}, {v}, out={a})", "{a}[{a} > 0.777] = {v}"),
)
VALUES = ("x", "x * x", "0.25", "np.sin({b}.mean())", "np.cos({b}.flat[0] * x)")
HEADS = ("", "", "", "if x > 1: ", "if x < 1: ", "for _ in range(120): ")


def source(seed):
    choose = random.Random(seed).choice
    lines, names = [f"a0 = {choose(STARTS)}"], ["a0"]
    arrays = {"np": np, "x": 0.7}
    exec(lines[0], arrays)
    while len(lines) < 9:
        name = f"a{len(names)}"
        if choose([True, False, False]) or len(lines) < 3:
            line = f"{name} = {choose(VIEWS).format(choose(names))}"
        else:
            value = choose(VALUES).format(b=choose(names))
            line = choose(HEADS) + choose(WRITES).format(a=choose(names), v=value)
        try:
            exec(line.removeprefix("if x > 1: "), arrays)
        except (IndexError, ValueError):
            continue
        if name not in arrays or arrays[name].size > 1:
            lines.append(line)
            names += [name] * (name in arrays)
        else:
            del arrays[name]
    total = " + ".join(f"{x}.ravel() @ np.cos(np.arange({x}.size))" for x in names)
    return "import numpy as np\ndef f(x):\n" + "".join(
        f" {x}\n" for x in [*lines, f"return {total}"]
    )


@pytest.mark.parametrize("seed", range(COUNT))
def test_they_agree_with_numpy(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(text := source(seed))
    f, points = runpy.run_path(str(path))["f"], np.array([0.6183, 1.2917])
    values = [f(x) for x in points]
    slopes = [(f(x + 1e-7) - f(x - 1e-7)) / 2e-7 for x in points]
    both = ft.value_and_grad(f)
    compiled = ft.jit(both)
    for got in (
        np.transpose([both(x) for x in points]),
        np.transpose([compiled(x) for x in points]),
        ft.jit(ft.vmap(both))(points),
    ):
        assert got[0] == pytest.approx(values, rel=1e-9, abs=1e-9), text
        assert got[1] == pytest.approx(slopes, rel=1e-3, abs=1e-3), text


def test_a_view_that_flattens_the_array_is_read_before_the_first_write():
    def f(x):
        matrix = np.zeros((3, 3))
        diagonal = matrix.reshape(-1)[::4]
        diagonal += x
        matrix.T[0, 1] = x * x
        return np.linalg.det(matrix) + matrix[1, 0]

    assert ft.grad(f)(2.0) == ft.jit(ft.grad(f))(2.0) == pytest.approx(16)
