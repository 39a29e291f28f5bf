"""What the bodies of `cond`, `fori_loop`, `scan` and `checkpoint` may do."""

import numpy as np
from acceptance.checks import close

import functrans as ft

X = np.array([0.5, 1.0, 2.0])


def test_loop_body_that_appends_to_an_outer_list():
    def f(x):
        terms = []

        def body(i, total):
            terms.append(1.0)
            return total + x

        return ft.fori_loop(0, 5, body, 0.0) / len(terms)

    assert ft.jit(f)(2.0) == 2


def test_loop_body_that_advances_an_iterator():
    def f(x):
        weights = iter([1.0, 2.0, 3.0, 4.0])
        return ft.fori_loop(0, 4, lambda i, total: total + next(weights) * x, 0.0)

    assert ft.jit(f)(2.0) == 20


def test_branch_that_is_not_taken_does_not_run_on_outer_values():
    singular = np.zeros((3, 3))

    def f(x):
        return ft.cond(x[0] < 0, lambda: np.linalg.inv(singular) @ x, lambda: 2 * x)

    close(ft.jit(f)(X), 2 * X, 1e-12)


def test_checkpoint_replays_dropout():
    out, pullback = ft.vjp(ft.checkpoint(lambda x: x * (np.random.rand(64) > 0.5)), np.ones(64))
    close(pullback(np.ones(64))[0], out, 1e-12)
