"""Every public name is implemented, and so has samples, or is listed as not taking traced input."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as onp
import pytest
import scipy

import functrans as ft
import functrans.numpy as np
from functrans._array.registry import IMPLEMENTATIONS

coverage = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "docs/generate_coverage.py"))
)


def test_each_function_of_numpy_is_accounted_for():
    listed = coverage.MISSING | coverage.TAKE_NO_NUMBERS
    assert set(coverage.functions(onp)) - coverage.implemented(onp) == listed & set(np.__all__)
    for module in (onp.linalg, onp.fft):
        assert set(coverage.functions(module)) == coverage.implemented(module)


@pytest.mark.parametrize("name", ["special", "linalg", "stats"])
def test_each_public_name_of_scipy_is_implemented(name):
    ours, theirs = getattr(ft.scipy, name), getattr(scipy, name)
    assert [n for n in ours.__all__ if getattr(theirs, n) not in IMPLEMENTATIONS] == []


@pytest.mark.parametrize("name", sorted(coverage.MISSING))
def test_a_missing_function_is_refused_by_name(name):
    with pytest.raises(ft.UnsupportedError, match=name):
        ft.grad(getattr(np, name))(onp.ones(2))


def test_the_coverage_page_is_current():
    text = coverage.PAGE.read_text(encoding="utf-8")
    if coverage.VERSION not in text:
        pytest.skip("the page describes another version of NumPy")
    assert text == coverage.page(), "run `make coverage`"
