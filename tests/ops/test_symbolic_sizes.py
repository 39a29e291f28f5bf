"""Each sample that NumPy takes at several lengths is traced once, with a symbolic first axis."""

import functools
import os
import re
from pathlib import Path

import pytest
from op_table.compare import assert_behaves_as_numpy
from op_table.resizing import (
    at_length,
    is_in_c_order,
    lengths_to_try,
    symbolic_arguments,
    varying_axes,
)
from op_table.table import TABLE, each_sample

import functrans as ft

# One in so many is also compiled.
STRIDE = 1 if os.environ.get("FUNCTRANS_ALL_SAMPLES") else 8


@functools.cache
def exceptions():
    page = (Path(__file__).parents[2] / "docs" / "coverage.md").read_text(encoding="utf-8")
    section = page.partition("## What needs a fixed size")[2].partition("\n## ")[0]
    return set(re.findall(r"`(.+?)`", section))


def can_vary(sample):
    is_plain = not (sample.brief or sample.decides or sample.reference)
    return is_plain and any(x.stretches and x.shape[:1] > (1,) for x in sample.inputs)


def axes_of(sample):
    if not is_in_c_order(sample) or not (axes := varying_axes(sample)):
        pytest.skip("NumPy takes it at one length alone")
    return axes


@each_sample(can_vary)
def test_one_graph_gives_numpys_results_at_three_sizes(sample):
    axes = axes_of(sample)
    try:
        graph = ft.make_fx(sample.routed)(*symbolic_arguments(sample, axes))
    except ft.FuncTransError:
        is_listed = exceptions() & {sample.code, *re.findall(r"\w+", sample.code)}
        assert is_listed, "coverage.md does not list it"
        return
    for length in lengths_to_try(sample, axes):
        assert_behaves_as_numpy(graph, at_length(sample, axes, length))


COMPILED = [sample for _, sample in TABLE if can_vary(sample) and not sample.raises][::STRIDE]


@pytest.mark.filterwarnings("ignore:.*traced again")
@each_sample(COMPILED.__contains__)
def test_jit_gives_numpys_results_once_it_has_made_the_size_symbolic(sample):
    axes, compiled = axes_of(sample), ft.jit(sample.routed)
    first, second, third = lengths_to_try(sample, axes)
    for length in first, second, third, third + 5, second + 1:
        assert_behaves_as_numpy(compiled, at_length(sample, axes, length))
