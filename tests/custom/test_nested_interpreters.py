"""Interpreters that do arithmetic of their own, inside and outside the other transforms."""

import collections

import numpy as np
import pytest
from oracles import close, rand

import functrans as ft
from functrans import extend


class Pair(extend.Tensor):
    def __init__(self, level, value, other):
        super().__init__(level, value)
        self.other = other

    def parts(self):
        return self.value, self.other


class Rounding(extend.Interpreter):
    def apply(self, op, operands, params):
        out = op(*map(self.unwrap, operands), **params)
        if extend.is_pointwise(op) and out.dtype.kind == "f":
            out = np.asarray(out, np.float32).astype(out.dtype)
            out = np.where(abs(out) < 1e-30, 0, out)[()]
        return extend.Tensor(self, out)


class ByHand(extend.Interpreter):
    """Forward mode."""

    def wrap(self, value, tangent):
        return Pair(self, value, tangent * np.ones_like(value))

    def lower(self, value):
        return value.other

    def apply(self, op, operands, params):
        x = [self.unwrap(a) for a in operands]
        t = [a.other if self.owns(a) else np.zeros(a.shape, a.dtype) for a in operands]
        if op.name == "sin":
            tangent = np.cos(x[0]) * t[0]
        elif op.name == "cos":
            tangent = -np.sin(x[0]) * t[0]
        elif op.name in ("multiply", "scale"):
            tangent = t[0] * x[1] + x[0] * t[1]
        elif op.name == "square":
            tangent = 2 * x[0] ** 1 * t[0]
        else:
            tangent = op(*t, **params)
        return Pair(self, op(*x, **params), tangent)


class Intervals(extend.Interpreter):
    def wrap(self, value, radius):
        return Pair(self, value - radius, value + radius)

    def lower(self, value):
        return np.stack(value.parts())

    def apply(self, op, operands, params):
        ends = [x.parts() if self.owns(x) else (x, x) for x in operands]
        if op is extend.ops["multiply"]:
            corners = np.array([a * b for a in ends[0] for b in ends[1]])
            return Pair(self, corners.min(axis=0), corners.max(axis=0))
        return Pair(self, *(op(*side, **params) for side in zip(*ends, strict=True)))


class Energy(extend.Interpreter):
    """Counts ops, and sums the squares of their results, buffers included."""

    def __init__(self):
        super().__init__()
        self.counts, self.total = collections.Counter(), 0.0

    def apply(self, op, operands, params):
        out = super().apply(op, operands, params)
        self.counts[op.name] += 1
        self.total += np.sum(self.unwrap(out) ** 2)
        return out


def model(x):
    y = np.sin(x) * x
    y[0] = y[1] * y[2]
    y[1] = y[0] * x[1]
    return np.sum(y * x)


def energy(x):
    meter = Energy()
    meter.run(model, (x,))
    return meter.total + meter.counts["multiply"]


USES = {
    "rounding": lambda x: Rounding().run(model, (x,)),
    "by hand": lambda x: ByHand().run(model, (x,), (x,)),
    "by hand, of grad": lambda x: ByHand().run(ft.grad(model), (x,), (1.0,)).sum(),
    "by hand, of vmap": lambda x: ByHand().run(ft.vmap(model), (np.outer(x, x),), (1.0,)).sum(),
    "by hand, of jit": lambda x: ByHand().run(ft.jit(model), (x,), (1.0,)),
    "by hand, twice": lambda x: ByHand().run(
        lambda y: ByHand().run(model, (y,), (1.0,)), (x,), (1.0,)
    ),
    "closure": lambda x: ByHand().run(lambda y: np.sum(np.sin(y * x)), (np.ones(3),), (1.0,)),
    "intervals": lambda x: Intervals().run(lambda y: np.sum(np.exp(y) * y), (x,), (0.1,))[1],
    "energy": energy,
}
X = np.array([0.3, -0.8, 1.1])


def differences(f, x, h=1e-2):
    steps = h * np.eye(len(x))
    return [(8 * (f(x + e) - f(x - e)) - f(x + 2 * e) + f(x - 2 * e)) / (12 * h) for e in steps]


def test_forward_mode_by_hand_is_right():
    close(USES["by hand"](X), ft.jvp(model, (X,), (X,))[1])
    close(USES["by hand, twice"](X), ft.hessian(model)(X).sum())


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_its_arithmetic_is_differentiated(use):
    want = differences(use, X)
    for derivative in (ft.grad(use), ft.jacfwd(use), ft.grad(ft.make_fx(use)(X))):
        np.testing.assert_allclose(derivative(X), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_its_arithmetic_is_batched_and_captured(use):
    xs = X + 0.1 * rand(2, 3)
    want = [use(x) for x in xs]
    close(ft.vmap(use)(xs), want)
    for staged in (ft.jit(use), ft.make_fx(use)(X)):
        close([staged(x) for x in xs], want)


@pytest.mark.parametrize("name", ["rounding", "by hand", "energy"])
def test_it_passes_the_debug_checks(name):
    xs = X + 0.1 * rand(2, 3)
    want = [differences(USES[name], x) for x in xs]
    with ft.debug_mode():
        got = ft.jit(ft.vmap(ft.grad(USES[name])))(xs)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_an_interpreter_that_reads_no_buffer_adds_no_copies():
    def writes(x):
        y = x * 2
        for n in range(5):
            y[n] = y[n + 1] * 3
        return y

    graph = ft.make_fx(lambda x: extend.Interpreter().run(writes, (x,)))(rand(20))
    assert len(graph.nodes) == len(ft.make_fx(writes)(rand(20)).nodes)


def test_it_may_branch_on_a_value():
    class Saturating(extend.Interpreter):
        def apply(self, op, operands, params):
            out = op(*map(self.unwrap, operands), **params)
            return extend.Tensor(self, out / out.max() if out.max() > 1 else out)

    compiled = ft.jit(lambda x: Saturating().run(np.exp, (x,)))
    close(compiled(X), np.exp(X - X.max()))
    close(compiled(X - 2), np.exp(X - 2))


def test_its_draws_belong_to_the_enclosing_transform():
    class Noisy(extend.Interpreter):
        def __init__(self, rng):
            super().__init__()
            self.rng = rng

        def apply(self, op, operands, params):
            out = op(*map(self.unwrap, operands), **params)
            return extend.Tensor(self, out + self.rng.normal(size=out.shape))

    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    compiled = ft.jit(lambda x: Noisy(rng).run(np.sin, (x,)))
    for _ in range(3):
        close(compiled(X), np.sin(X) + twin.normal(size=3))
