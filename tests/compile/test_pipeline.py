"""The compiler's passes have names, and the program can be printed after any of them."""

import numpy as np
import pytest

import functrans as ft
from functrans._compile.native.pipeline import PASSES


def every_kind_of_step(x, rows, scale):
    y = np.exp(x) + np.exp(x)
    y[rows] = x[rows] * (scale * scale)
    return ft.while_loop(lambda y: y.sum() < 1e6, lambda y: 2 * y, 1 + np.fft.irfft(np.fft.rfft(y)))


def printed_after(name, monkeypatch, capsys, f=every_kind_of_step):
    monkeypatch.setenv("FUNCTRANS_PRINT_AFTER", name)
    arguments = np.linspace(0, 1, 100), np.arange(50)[::-1], 2.0
    np.testing.assert_allclose(ft.jit(f)(*arguments), f(*arguments))
    return capsys.readouterr().err


@pytest.mark.parametrize("name", [run.__name__ for run in PASSES])
def test_the_program_prints_after_the_named_pass_alone(name, monkeypatch, capsys):
    lines = printed_after(name, monkeypatch, capsys).splitlines()
    assert {line for line in lines if line.startswith("# after")} == {f"# after {name}"}
    assert any("rfft(" in line for line in lines)


def test_a_listing_shows_what_a_pass_did(monkeypatch, capsys):
    def f(x, rows, scale):
        return np.sin(x) + np.sin(x), x * 3

    def count(word, name):
        return printed_after(name, monkeypatch, capsys, f).count(word)

    assert [count("np.sin", x) for x in ("without_rules", "without_common_subexpressions")] == [
        2,
        1,
    ]
    assert [count("for each index", x) for x in ("normalise_loops", "fuse_loops")] == [3, 1]
