"""The table reaches every primitive and function, and each primitive aliases as it declares."""

import collections

import numpy as np
import pytest
import scipy.signal
import scipy.sparse.linalg
from op_table.table import TABLE

import functrans as ft
import functrans.scipy
from functrans._array.registry import IMPLEMENTATIONS
from functrans._core import hooks
from functrans._core.dispatch import OPS, Aliasing
from functrans._core.support import TOOLBOXES
from functrans._ops.sizes import OF_SIZES


class Survey:
    """Stands where debug mode's checker does, and notes what is called and what kernels do."""

    def __init__(self):
        self.functions = set()
        self.effects = collections.defaultdict(set)
        self._depth = 0

    def dispatch(self, op, level, operands, params):
        if level is not None:
            return level.process(op, operands, params)
        arrays = {i: x for i, x in enumerate(operands) if isinstance(x, np.ndarray) and x.size}
        before = {i: x.tobytes() for i, x in arrays.items()}
        out = op.kernel(*operands, **params)
        results = [
            x for x in (out if op.multiple else [out]) if isinstance(x, np.ndarray) and x.size
        ]
        effects = self.effects[op.name]
        for position, x in arrays.items():
            which = "first" if position == 0 else "other"
            if x.tobytes() != before[position]:
                effects.add(f"writes {which}")
            for result in results:
                if np.shares_memory(result, x):
                    effects.add(f"shares {which}")
                elif position == 0:
                    effects.add("allocates")
        return out

    def mirror(self, ours, numpys, args, kwargs):
        if not self._depth:  # a step of another function does not count as having a sample
            self.functions.add(numpys)
        self._depth += 1
        try:
            return ours(*args, **kwargs)
        finally:
            self._depth -= 1

    def keep(self, *ignored):
        pass

    def rule(self, op, line, apply, given):
        return apply()

    reuse = verify = compare = note_special_point = keep


def exercise(sample):
    arguments = sample.arguments()
    ft.make_fx(sample.ours)(*arguments)(*arguments)
    if sample.reference:  # a capture inlines the transforms that such a sample calls
        ft.vmap(sample.ours)(*(x.make(sample.generator(0), (2,)) for x in sample.inputs))


def draws_in_a_loop(rng):
    """No sample can, since one has no source and its generator's methods are not routed."""
    return ft.fori_loop(0, 2, lambda _, total: total + rng.random(), 0.0)


def calls_toolboxes(x):
    """These have no mirrors for a sample to call. They have a table of their own."""
    matrix = scipy.sparse.diags_array(x)
    solved = scipy.sparse.linalg.spsolve(matrix, x) + scipy.sparse.linalg.cg(matrix, x)[0]
    return np.sum(scipy.signal.lfilter([1], [1, 0.5], solved))


@pytest.fixture(scope="module")
def survey():
    survey = Survey()
    token = hooks.checker.local.set(survey)
    hooks.watchers.append(survey)
    try:
        with np.errstate(all="ignore"):
            for _, sample in TABLE:
                if sample.raises:
                    with pytest.raises(sample.raises):
                        exercise(sample)
                else:
                    exercise(sample)
            for op in OF_SIZES:  # which become constants before a graph with symbolic sizes runs
                op(length=3)
            ft.jit(draws_in_a_loop, backend="numpy")(np.random.default_rng(0))
            ft.jit(ft.grad(calls_toolboxes), backend="numpy")(np.ones(2))
    finally:
        hooks.watchers.remove(survey)
        hooks.checker.local.reset(token)
    return survey


for _module in functrans.scipy.__all__:  # each registers its functions when it is first used
    getattr(functrans.scipy, _module)

for _load in TOOLBOXES.values():
    _load()

# Read now, since other tests declare ops of their own when they run.
PRIMITIVES = dict(OPS)
FUNCTIONS = list(filter(callable, IMPLEMENTATIONS))


def test_every_primitive_is_reached_by_a_sample(survey):
    assert sorted(PRIMITIVES.keys() - survey.effects.keys()) == []


def test_every_implemented_function_is_called_by_a_sample(survey):
    missing = [function for function in FUNCTIONS if function not in survey.functions]
    assert not missing, [(getattr(f, "__self__", ""), f) for f in missing]


EFFECTS = {
    Aliasing.VIEW: {"shares first"},
    Aliasing.VIEW_OR_COPY: {"shares first", "allocates"},
    Aliasing.CONSUME: {"shares first", "writes first"},
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_kernel_treats_memory_as_its_annotation_says(survey, name):
    aliasing, effects = PRIMITIVES[name].aliasing, survey.effects.get(name)
    if aliasing is Aliasing.FRESH:
        assert effects in ({"allocates"}, set())  # an op may have no results
    else:
        assert effects == EFFECTS[aliasing]
