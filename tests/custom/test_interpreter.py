import runpy
from pathlib import Path

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans import extend

units = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "units.py"))
Unit, with_units = units["Unit"], units["with_units"]


class Pair(extend.Tensor):
    def __init__(self, level, value, other):
        super().__init__(level, value)
        self.other = other

    def parts(self):
        return self.value, self.other


class Twice(extend.Interpreter):
    """Runs a function at two points at once."""

    def wrap(self, value, shift):
        return Pair(self, value, value + shift)

    def lower(self, value):
        return value.parts()

    def others(self, op, operands):
        others = [x.other if self.owns(x) else x for x in operands]
        if op.aliasing is extend.Aliasing.CONSUME and not self.owns(operands[0]):
            others[0] = extend.ops["copy"](others[0])
        return others

    def apply(self, op, operands, params):
        others = self.others(op, operands)
        return Pair(self, op(*map(self.unwrap, operands), **params), op(*others, **params))


class Careless(Twice):
    def others(self, op, operands):
        return [x.other if self.owns(x) else x for x in operands]


def fill(x):
    table = np.zeros(4)
    table[1:] = x
    table[:2] *= table[2:]
    return np.sum(table**2)


@pytest.mark.parametrize("inner", [lambda f: f, ft.grad, ft.jit])
@pytest.mark.parametrize("outer", [lambda f: f, ft.jit])
def test_a_wrapper_may_hold_several_arrays(inner, outer):
    x = rand(3)
    with ft.debug_mode():
        got = outer(lambda x: Twice().run(inner(fill), (x,), (1.0,)))(x)
    close(got, [inner(fill)(x), inner(fill)(x + 1)])


def test_two_parts_in_one_memory_are_caught():
    with ft.debug_mode(), pytest.raises(ft.InvariantError, match=r"aliasing.*parts"):
        Careless().run(fill, (rand(3),), (1.0,))


def test_a_skipped_copy_is_caught():
    class Thrifty(extend.Interpreter):
        def apply(self, op, operands, params):
            return operands[0] if op.name == "copy" else super().apply(op, operands, params)

    def change(u):
        v = u.copy()
        v[0] = 9
        return v - u

    with ft.debug_mode(), pytest.raises(ft.InvariantError, match=r"aliasing.*copy"):
        Thrifty().run(change, (rand(3),))


doubled = ft.custom_jvp(lambda x: 2 * x)
doubled.defjvps(lambda t, out, x: 2 * t)


@pytest.mark.parametrize(
    ("f", "x", "power"),
    [
        (doubled, 1.0, 1),
        (lambda x: np.where(x != 0, x, 0.0), rand(3), 1),
        (np.linalg.norm, rand(3), 1),
        (np.argmax, rand(3), 0),
        (lambda n: n * n + n * n, onp.arange(3), 2),
    ],
)
def test_units_pass_through_rules_tests_and_integers(f, x, power):
    value, unit = with_units(f, Unit(m=1))(x)
    close(value, f(x))
    assert unit == Unit(m=power)


@pytest.mark.parametrize("stage", [lambda f: f, ft.jit])
@pytest.mark.parametrize(
    "f",
    [
        ft.checkpoint(np.sin),
        lambda x: ft.cond(x > 0, np.sin, np.cos, x),
        lambda x: ft.fori_loop(0, 1, lambda i, x: np.sin(x), x),
        lambda x: ft.while_loop(lambda x: x > 0.9, np.sin, x),
    ],
)
def test_an_interpreter_sees_inside_bodies(stage, f):
    class SineAsTanh(extend.Interpreter):
        def apply(self, op, operands, params):
            return super().apply(extend.ops["tanh"] if op.name == "sin" else op, operands, params)

    close(SineAsTanh().run(stage(f), (onp.array(1.0),)), onp.tanh(1.0))
