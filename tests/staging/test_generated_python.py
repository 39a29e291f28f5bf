"""Generated Python means the same staged, unrolled and plain: value, state, error and gradient."""

import os
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from staging.writer import PRELUDE, Writer

import functrans as ft

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
FIRST, COUNT = map(int, os.environ.get("FUNCTRANS_PYTHON_PROGRAMS", "0 60").split())
ERRORS = (IndexError, KeyError, AssertionError, NameError, ValueError)


def state_of(box):
    return [box.level, box.count, box.table["gain"], *box.store, len(box.history), *box.history]


def outcome(f, x, n, box):
    """Its result or the type of its error, and the state that it leaves."""
    try:
        return f(x.copy(), n, box), state_of(box)
    except ERRORS as error:
        return NameError if isinstance(error, NameError) else type(error), state_of(box)


def check(got, want, before):
    if isinstance(want[0], type):
        assert got[0] is want[0]
        assert_allclose(got[1], before, 1e-8, 1e-8)
    else:
        assert not isinstance(got[0], type), got[0]
        assert_allclose(got[0], want[0], 1e-8, 1e-8)
        assert_allclose(got[1], want[1], 1e-8, 1e-8)


def written(seed, folder):
    (path := folder / "program.py").write_text(PRELUDE + (source := Writer(seed).function()))
    print(source)
    module = runpy.run_path(str(path))
    return module["f"], module["Box"], np.random.default_rng(seed)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_generated_python(seed, tmp_path):
    f, new_box, rng = written(seed, tmp_path)

    def loss(x, n, box):
        return 1.0 * f(x, n, box)

    value, gradient = ft.jit(f), ft.jit(ft.grad(loss))
    boxes = [new_box() for _ in range(5)]
    for n in (11, seed % 3):
        x, before = rng.uniform(-1, 1, 6), state_of(boxes[0])
        plain, nudged = outcome(f, x, n, boxes[0]), outcome(f, x * (1 + 1e-13), n, boxes[1])
        fails = isinstance(plain[0], type)
        if not fails and not abs(plain[0] - nudged[0]) < 1e-10:
            return  # it is chaotic, so that no two orders of its sums would agree
        check(outcome(value, x, n, boxes[2]), plain, before)
        unrolled, state = outcome(ft.value_and_grad(loss), x, n, boxes[3])
        check((unrolled if fails else unrolled[0], state), plain, before)
        check(
            outcome(gradient, x, n, boxes[4]), (unrolled if fails else unrolled[1], state), before
        )
        if fails:
            return  # which has left plain Python with another state


def result_of(f, *args):
    try:
        return f(*args)
    except ERRORS as error:
        return NameError if isinstance(error, NameError) else type(error)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // 3))
def test_generated_python_on_examples_that_diverge(seed, tmp_path):
    whole, new_box, rng = written(seed, tmp_path)

    def f(x, n):
        return 1.0 * whole(x, n, new_box())

    def looped(g):
        return lambda *batches: np.array([g(*example) for example in zip(*batches, strict=True)])

    x, n = rng.uniform(-1, 1, (3, 6)), np.array([11, seed % 3, 7])
    values, nudged = (result_of(looped(f), y, n) for y in (x, x * (1 + 1e-13)))
    if not isinstance(values, type) and not np.allclose(values, nudged, 0, 1e-10):
        return  # it is chaotic
    slopes, compile_or_not = (
        result_of(looped(ft.grad(f)), x, n),
        ft.jit if seed % 2 else lambda g: g,
    )
    for g, expected in (
        (ft.vmap(f), values),
        (ft.vmap(ft.grad(f)), slopes),
        (ft.grad(lambda x, n: ft.vmap(f)(x, n).sum()), slopes),
    ):
        check((result_of(compile_or_not(g), x, n), []), (expected, []), [])
