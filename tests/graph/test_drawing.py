"""Graphs draw themselves where they can, and otherwise show text."""

import re
import sys

import pytest
from oracles import rand

import functrans as ft
import functrans.numpy as np


def update(x):
    y = np.exp(x.T)
    y[0] = 1
    return ft.checkpoint(np.sin)(y)


@pytest.fixture
def graph():
    return ft.make_fx(update)(rand(2, 3))


def test_views_and_overwrites_have_edges_of_their_own(graph):
    dot = graph.to_dot()
    ops = dict(re.findall(r'^  (n\d+) \[label="(\w+)', dot, re.MULTILINE))
    edges = re.findall(r"(n\d+) -> (n\d+)(?: \[style=(\w+))?", dot)
    styles = {(ops[tail], ops[head]): style for tail, head, style in edges}
    assert styles["x0", "transpose"] == "dashed"
    assert styles["copy", "put"] == "bold"
    assert styles["transpose", "exp"] == styles["x0", "sin"] == ""


def test_text_cannot_leave_its_label():
    namespace = {}
    exec(compile("f = lambda x: x * 2", '\\"]; evil [a="<b>&\n', "exec"), namespace)
    dot = ft.make_fx(namespace["f"])(1.0).to_dot()
    assert "evil" in dot and "<b>" not in dot
    assert "evil" not in re.sub(r'"(\\.|[^"\\\n])*"', "", dot)


def test_notebooks_get_the_picture_that_dot_makes(graph, monkeypatch):
    graphviz = pytest.importorskip("graphviz")
    monkeypatch.setattr(graphviz.Source, "pipe", lambda self, format, **_: format + self.source)
    assert graph._repr_mimebundle_()["image/svg+xml"] == "svg" + graph.to_dot()
    huge = ft.make_fx(lambda x: sum(x))(rand(300))
    assert huge._repr_mimebundle_() == {"text/plain": repr(huge)}


def test_text_is_shown_without_the_package(graph, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert graph._repr_mimebundle_() == {"text/plain": str(graph)}


def test_text_is_shown_without_the_program(graph, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert graph._repr_mimebundle_() == {"text/plain": str(graph)}
