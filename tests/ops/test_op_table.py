"""Every sample means what it means in NumPy when it is traced, replayed, batched or compiled."""

import itertools

import numpy as np
import pytest
from op_table.compare import assert_behaves_as_numpy, assert_same, sharing
from op_table.sample import leaves
from op_table.table import TABLE, each_sample

import functrans as ft
from functrans._array.array import is_traced
from functrans._routing.recompiled import routed_code

BATCH = 3


def describe(results, arguments):
    """What code can learn about results without reading them."""
    kinds = [
        (x.shape, x.dtype, x.flags.writeable, x.flags.c_contiguous, x.flags.f_contiguous)
        if isinstance(x, np.ndarray)
        else x.__class__
        for x in leaves(results)
    ]
    return kinds, sharing(results, arguments)


@each_sample()
def test_traced_results_are_numpys_and_replay_on_new_values(sample):
    function, seen = sample.ours, []

    def traced(*arguments):
        assert all(is_traced(x) or not x.size for x in arguments)
        results = function(*arguments)
        seen.extend(describe(results, arguments))
        return results

    with ft.debug_mode():
        graph = ft.make_fx(traced)(*sample.arguments())
        assert_behaves_as_numpy(graph, sample)
    if not sample.reference:  # a closed form does not promise a layout
        arguments = sample.arguments()
        assert tuple(seen) == describe(sample.numpys(*arguments), arguments)
    try:
        assert_behaves_as_numpy(graph, sample, seed=1)
    except ft.GraphMismatchError:
        assert sample.decides


@each_sample()
def test_plain_numpy_is_routed_to_the_same_results(sample):
    assert routed_code(sample.routed) is not None
    assert_behaves_as_numpy(ft.make_fx(sample.routed)(*sample.arguments()), sample)


def mapped_subsets(sample):
    """Each set of arrays to map. A write to one that is not mapped would be refused."""
    arrays = [position for position, x in enumerate(sample.inputs) if x.kind != "number"]
    subsets = (itertools.combinations(arrays, count) for count in range(len(arrays), 0, -1))
    return [s for s in itertools.chain(*subsets) if set(sample.written) <= set(s)]


def batch_of_arguments(sample, mapped):
    generator = sample.generator(2)
    return [x.make(generator, (BATCH,) * (i in mapped)) for i, x in enumerate(sample.inputs)]


def loop(sample, arguments, mapped):
    def example(position, row):
        if position not in mapped:
            return arguments[position]
        return arguments[position][
            (row,) if sample.inputs[position].kind == "scalar" else (row, ...)
        ]

    rows = [
        leaves(sample.numpys(*(example(position, row) for position in range(len(arguments)))))
        for row in range(BATCH)
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]


@each_sample(lambda sample: any(x.kind != "number" for x in sample.inputs))
def test_vmap_equals_a_loop_whichever_operands_are_mapped(sample):
    def batched(*arguments):
        # An example of a 1-d batch is a scalar, and some samples are about 0-d arrays.
        pairs = zip(arguments, sample.inputs, strict=True)
        return leaves(sample.ours(*(as_declared(x, recipe) for x, recipe in pairs)))

    def as_declared(x, recipe):
        return x[...] if recipe.kind == "array" else x[()] if recipe.kind == "scalar" else x

    for turn, mapped in enumerate(mapped_subsets(sample)):
        ours, numpys = (batch_of_arguments(sample, mapped) for _ in range(2))
        in_dims = tuple(0 if position in mapped else None for position in range(len(ours)))
        try:
            with ft.debug_mode(turn == 0):
                got = ft.vmap(batched, in_dims)(*ours)
        except ft.ValueDependenceError:
            assert sample.decides
        else:
            assert_same([got, ours], [loop(sample, numpys, mapped), numpys], numpys)


@each_sample(lambda sample: not sample.brief)
def test_native_code_gives_numpys_results_on_small_arrays(sample):
    compiled = ft.jit(sample.ours, backend="native")
    for seed in range(2):
        assert_behaves_as_numpy(compiled, sample, seed)


@each_sample(lambda sample: sample.grows and not sample.brief)
def test_native_code_gives_numpys_results_on_large_arrays(sample):
    compiled = ft.jit(sample.ours, backend="native")
    for seed in range(2):
        assert_behaves_as_numpy(compiled, sample, seed, large=True)


@each_sample(lambda sample: sample.grows and not sample.brief)
def test_native_code_gives_numpys_results_when_every_step_is_cut_for_threads(sample, tiny_pieces):
    assert_behaves_as_numpy(ft.jit(sample.ours, backend="native"), sample, large=True)


HUGE = 300_000  # elements: the lightest loop over this many is shared among threads
SHARED = [
    sample
    for family, sample in TABLE
    if family in ("ufuncs", "reductions", "indexing", "selection")
    and sample.grows
    and not (sample.brief or sample.raises)
][::4]


@each_sample(SHARED.__contains__)
def test_native_code_gives_numpys_results_at_sizes_that_threads_share(sample):
    def largest(size):
        arguments = sample.arguments(large=size)
        return max(map(np.size, [*arguments, *leaves(sample.numpys(*arguments))]))

    size = next(size for size in (600 * 2**n for n in range(10)) if largest(size) >= HUGE)
    with ft.debug_mode(False):
        assert_behaves_as_numpy(ft.jit(sample.ours, backend="native"), sample, large=size)


def run_graph(function, *arguments):
    return ft.make_fx(function)(*arguments)(*arguments)


def run_vmap(function, *arguments):
    in_dims = tuple(0 if isinstance(x, np.ndarray) and x.ndim else None for x in arguments)
    batch = [
        x if dim is None else np.stack([x, x]) for x, dim in zip(arguments, in_dims, strict=True)
    ]
    return ft.vmap(lambda _, *rest: function(*rest), (0, *in_dims))(np.zeros(2), *batch)


def run_native(function, *arguments):
    return ft.jit(function, backend="native")(*arguments)


@pytest.mark.parametrize("run", [run_graph, run_vmap, run_native])
@each_sample(raising=True)
def test_raises_what_numpy_raises(sample, run):
    with pytest.raises(sample.raises):
        sample.numpys(*sample.arguments())
    with pytest.raises(sample.raises) as caught:
        run(sample.ours, *sample.arguments())
    assert not isinstance(caught.value, ft.FuncTransError)
