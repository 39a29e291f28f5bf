"""Code whose asserts a test runner rewrote is routed, unless its source has since been edited."""

import ast
from pathlib import Path

import pytest
from _pytest.assertion.rewrite import rewrite_asserts

from functrans._routing.provenance import is_compiled_from, nested_code

SOURCE = """
def f(x, limit):
    for k in range(3):
        if x > limit:
            assert x < 2 * limit, "too far"
            break
        x = 2 * x + k
    assert abs(x) > 0
    return x
"""


def functions(source, rewritten=False):
    tree = ast.parse(source)
    if rewritten:
        rewrite_asserts(tree, source.encode())
    codes = list(nested_code(compile(tree, "model.py", "exec")))[1:]
    return [code for code in codes if not code.co_name.startswith("<")]


@pytest.mark.parametrize(
    "source",
    [SOURCE, Path(__file__).with_name("test_plain_numpy.py").read_text()],
    ids=["short", "long"],
)
def test_rewritten_asserts_are_no_edit(source):
    for loaded, plain in zip(functions(source, rewritten=True), functions(source), strict=True):
        assert is_compiled_from(loaded, plain, source), loaded.co_name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2 * x", "3 * x"),
        ("x + k", "x - k"),
        ("x + k", "k + x"),
        ("x > limit", "x < limit"),
        ("break", "pass "),
        ("x = 2 * x + k", "pass"),
        ("abs(x)", "int(x)"),
    ],
)
def test_an_edit_is_noticed_beside_rewritten_asserts(old, new):
    edited = SOURCE.replace(old, new)
    assert not is_compiled_from(*functions(SOURCE, rewritten=True), *functions(edited), edited)
