"""A profile gives each line its share. No test depends on how long anything takes."""

import numpy as np
import pytest

import functrans as ft

X = np.ones((50, 40))


def model(x):
    wide = np.exp(x)  # <b>not markup</b>
    total = 0.0
    for i in range(1000):
        total += np.sin(total + wide[i % 50, 0])
    return total + np.sum(wide @ wide.T)


def by_text(profile):
    return {line.text().split("  #")[0]: cost for line, cost in profile.lines.items()}


def test_each_line_has_its_memory_and_a_part_of_the_time():
    profile = ft.jit(ft.grad(model)).explain(X).profile()
    costs = by_text(profile)
    assert sum(cost.seconds for cost in costs.values()) == pytest.approx(profile.seconds)
    assert costs["wide = np.exp(x)"].bytes == X.nbytes
    assert costs["wide = np.exp(x)"].forward > 0 < costs["wide = np.exp(x)"].backward
    assert costs["total += np.sin(total + wide[i % 50, 0])"].is_estimate
    assert not costs["wide = np.exp(x)"].is_estimate
    assert "16 kB  test_profile.py:12 in model:  wide = np.exp(x)" in str(profile)


def test_source_is_shown_as_text():
    page = ft.jit(model).explain(X).profile()._repr_html_()
    assert "&lt;b&gt;not markup&lt;/b&gt;" in page
    assert "background:rgba" in page


def test_it_leaves_no_write_and_no_draw():
    def f(x):
        x[0] += np.random.normal()
        return x.sum()

    np.random.seed(0)
    assert ft.jit(f).explain(x := np.zeros(100)).profile().lines
    assert not x.any()
    assert np.random.normal() == np.random.RandomState(0).normal()


def test_it_needs_values():
    with pytest.raises(ft.ArgumentError, match="no values"):
        ft.jit(np.sin).explain(ft.Spec(3, float)).profile()


def test_a_write_in_a_loop_is_not_charged_for_its_whole_array():
    def walk(a):
        path = np.zeros(5001)
        for i in range(5000):
            step = np.sin(np.exp(-path[i] * a)) + np.tanh(path[i])
            path[i + 1] = step
        return path[-1]

    costs = {
        line.text().strip()[:7]: x for line, x in ft.jit(walk).explain(0.3).profile().lines.items()
    }
    assert (
        costs["step = "].seconds > 2 * costs["path[i "].seconds
    )  # their estimates share one timing
