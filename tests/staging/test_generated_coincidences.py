"""Generated programs with so few values that a write often changes nothing when it is traced.

Staging finds what a body does by what it changes, and these are the cases in which that is subtle.
"""

import os
import random
import runpy

import numpy as np
import pytest

import functrans as ft

FIRST, COUNT = map(int, os.environ.get("FUNCTRANS_PYTHON_PROGRAMS", "0 60").split())
PRELUDE = """
import numpy as np

class Box:
    def __init__(self):
        self.a, self.u = 1.0, np.zeros(2)

def bump(u, by):
    if by > 0.5:
        u[0] = 1.0
        return by
    u[1] += 0.25
    return 1.0

def made(first):
    u = np.ones(2)
    u[0] = first
    return u

def f(x, box):
    def reset():
        nonlocal c
        c = 1.0
    a, b, c, k, on, m = 1.0, x[0], 1.0, 0, False, None
    u, v, w = np.zeros(2), np.zeros(2), x[:2] * 1
    d, pair, items, own, total, i = {"a": 1.0}, (1.0, 0.0), [1.0, 0.0], Box(), x[1], 0
"""
RESULT = "a + 2 * b + 3 * c + k + on + (m or 0.0) + u @ [1, 2] + v @ [3, 4] + w @ [5, 6] + pair[1]"
NUMBERS = ("a", "a", "b", "c", 'd["a"]', "items[0]", "items[k]", "own.a", "box.a")
ARRAYS = ("u", "u", "v", "w", "own.u", "box.u")
ALIASING = [0, 5, 6, 6, 7, 8, 9]  # among the kinds of assignment


class Writer:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.numbers, self.arrays = rng.sample(NUMBERS, 2), rng.sample(ARRAYS, 2)
        self.kinds = rng.sample(range(len(self.assignments())), 5)
        self.kinds += rng.choice([[], ALIASING])

    def pick(self, *options):
        return self.random.choice(options)

    def place(self):
        element = f"{self.pick(*self.arrays)}[{self.pick('0', '1', 'k', 'i % 2')}]"
        return self.pick(*self.numbers, *self.numbers, element)

    def value(self):
        return self.pick("1.0", "1.0", "0.0", "x[0]", self.place(), self.place(), "np.sin(total)")

    def test(self):
        by_data = f"np.sin(9 * total + i) > {self.random.uniform(-0.7, 0.7):.3f}"
        return self.pick(
            *[by_data] * 4, "on", "k", "m is None", "i % 3 == 1", f"{self.place()} > 0.5"
        )

    def assignments(self):
        one, other = self.random.sample(self.arrays, 2)
        array = self.pick(
            other,
            f"{other}.copy()",
            f"{other}[::-1]",
            "np.zeros(2)",
            f"{one} * 0.5",
            f"made({self.value()})",
        )
        return [
            f"{self.place()} = {self.value()}",
            f"{self.place()} = {self.value()} if {self.test()} else {self.value()}",
            f"{self.place()}, {self.place()} = {self.value()}, {self.value()}",
            f"{self.place()} += {self.pick('0.0', '0.125')}",
            f"{self.place()} *= {self.pick('1.0', '0.0', '-1.0')}",
            f"{self.place()} = bump({one}, {self.value()})",
            f"{one} = {array}",
            f"{one}, {other} = {other}, {one}",
            f"{one}[:] = {self.pick(other, '0.0', self.value())}",
            f"{one} *= {self.pick('1.0', '0.5')}",
            f"k = {self.pick('0', '1', '1 - k')}",
            f"on = {self.pick('False', 'True', 'not on', self.test())}",
            f"m = {self.pick('None', '1.0', 'm', self.value())}",
            f"pair = {self.pick('pair', 'pair[::-1]', f'(1.0, {self.value()})')}",
            self.pick("items = [1.0, 0.0]", 'd = {"a": 1.0}', "own = Box()", "items.reverse()"),
            "reset()",
            self.pick(f"items[i % 2] = {self.value()}", f"items.append({self.value()})"),
            self.pick("items = items[:2]", "d = {**d}", "items = list(w)", "own, box = box, own"),
        ]

    def use(self):
        other = self.pick("k", "on", "(0.0 if m is None else m)", "pair[1]")
        return f"total = 0.7 * total + 0.1 * x[2] * {self.pick(self.place(), self.place(), other)}"

    def block(self, depth, in_loop):
        count = self.random.randint(1, 3)
        lines = [line for _ in range(count) for line in self.statement(depth + 1, in_loop)]
        jump = self.pick(*["break", "continue"] * in_loop, "return total")
        return [f"    {x}" for x in lines + [jump] * (depth > 0 and self.random.random() < 0.1)]

    def statement(self, depth, in_loop):
        kind = self.pick(*"=====+", *["if", "if", "if", "for", "while"] * (depth < 3))
        if kind in "=+":
            return [self.assignments()[self.pick(*self.kinds)] if kind == "=" else self.use()]
        if kind == "if":
            lines = [f"if {self.test()}:", *self.block(depth, in_loop)]
            return lines + (["else:", *self.block(depth, in_loop)] if self.pick(0, 1, 1) else [])
        count = self.pick("10", "int(2 + 2 * x[2])", "int(5 + x[2])")
        if kind == "for":
            return [f"for i in range({count}):", *self.block(depth, True), f"    {self.use()}"]
        head = [f"n{depth} = 0", f"while n{depth} < {count}:", f"    n{depth} += 1"]
        return [*head, *self.block(depth, True), f"    {self.use()}"]

    def source(self):
        lines = [*self.block(0, False), f"    {self.use()}"]
        if self.pick(0, 1):
            lines = ["    for i in range(int(6 + x[2])):", *(f"    {x}" for x in lines)]
        result = self.pick("total", f"total + {self.place()}", f"total + {RESULT}")
        return PRELUDE + "\n".join([*lines, *self.block(0, False), f"    return {result}"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_it_gives_pythons_result_and_state(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(source := Writer(seed).source())
    f, new_box = map(runpy.run_path(str(path)).get, ("f", "Box"))
    g = ft.value_and_grad(f) if seed % 3 == 0 else lambda x, box: (f(x, box), 0)
    compiled = ft.jit(g, backend="numpy" if seed % 2 else "auto")
    ours, plain, eager = new_box(), new_box(), new_box()
    for x in np.random.default_rng(seed).uniform(-1, 1, (5, 3)):
        got = [*compiled(x, ours), ours.a, ours.u]
        want = [f(x, plain), g(x, eager)[1], plain.a, plain.u]
        np.testing.assert_allclose(np.hstack(got), np.hstack(want), 1e-7, 1e-7, err_msg=source)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // 3))
def test_examples_that_diverge_get_pythons_results(seed, tmp_path):
    (path := tmp_path / "generated.py").write_text(source := Writer(seed).source())
    whole, new_box = map(runpy.run_path(str(path)).get, ("f", "Box"))

    def f(x):
        return whole(x, box := new_box()) + box.a + box.u @ [2, 3]

    points, g = np.random.default_rng(seed).uniform(-1, 1, (5, 3)), ft.grad(f) if seed % 3 else f
    batched = ft.jit(ft.vmap(g)) if seed % 2 else ft.vmap(g)
    np.testing.assert_allclose(batched(points), list(map(g, points)), 1e-7, 1e-7, err_msg=source)


def test_an_arm_may_give_a_variable_the_value_that_it_had():
    def f(x):
        sign = 1
        if x > 0:  # noqa: SIM108
            sign = 1
        else:
            sign = -1
        return sign * x

    assert list(map(ft.jit(f), [2.0, -3.0])) == [2, 3]


def test_one_arm_names_a_plain_array_that_the_other_writes_to():
    def f(x):
        plain, chosen = np.zeros(2), np.ones(2)
        if x > 0:
            plain[0] = 2.0
        else:
            chosen = plain
        plain[1] = 5.0
        return x * chosen[1]

    assert list(map(ft.jit(f), [2.0, -3.0])) == [2, -15]
