import re

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np


def test_graph_reads_like_numpy():
    graph = ft.make_fx(lambda x, w: {"y": np.tanh(x[1:] @ w) * 2})(rand(3, 2), rand(2, 2))
    assert str(graph).splitlines() == [
        "def forward(x0: float64[3,2], x1: float64[2,2]):",
        "    v0 = x0[1:]  # float64[2,2]",
        "    v1 = v0 @ x1  # float64[2,2]",
        "    v2 = np.tanh(v1)  # float64[2,2]",
        "    v3 = v2 * 2.0  # float64[2,2]",
        "    return {'y': v3}",
    ]


def test_unused_work_is_left_out():
    assert "cos" not in str(ft.make_fx(lambda x: (np.cos(x), np.sin(x))[1])(rand(2)))


def test_large_constant_is_named_rather_than_listed():
    assert "# c0 is a constant float64[50]" in str(ft.make_fx(lambda x: x * rand(50))(1.0))


def fill(x):
    y = np.zeros((2, 3))
    y[0, 1:] = x[1, :2]
    y[:, [0, 2]] += x[:, :2]
    return y


def update(x):
    x[0] = -x[1]
    x.T[1] *= 2
    return x + 1


def scatter(x):
    y = np.zeros(3)
    np.add.at(y, [0, 0, 2], x[0])
    return y


@pytest.mark.parametrize(
    "f",
    [
        fill,
        update,
        scatter,
        lambda x: x.T[::-1],
        lambda x: x.reshape(3, 2).sum(0),
        lambda x: x.max(1) - x.argmax(1),
        lambda x: np.where(x > 1, x, -2.0) ** 2,
        lambda x: np.concatenate([x, np.stack([x[0], x[1]])], 1),
        lambda x: np.cumsum(x, 1).astype("f"),
        lambda x: np.linalg.inv(x @ x.T),
        lambda x: x if x[0, 0] > 0 else -x,
        lambda x: np.minimum(x, onp.inf) + onp.array([0, -onp.inf, 1]).clip(-1),
    ],
)
def test_listing_run_as_numpy_computes_the_function(f):
    source = re.sub(r"x0: \w+\[.*?\]", "x0", str(ft.make_fx(f)(rand(2, 3, seed=1))))
    namespace = {"np": onp}
    exec(source, namespace)
    ours, theirs = rand(2, 3), rand(2, 3)
    close(namespace["forward"](ours), f(theirs))
    close(ours, theirs)
