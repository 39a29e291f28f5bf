"""Random programs with views and writes mean what they mean in NumPy, under any transforms."""

import numpy as onp
import pytest
from hypothesis import event, given, reject, settings
from numpy.testing import assert_allclose
from programs.cases import case_from, cases
from programs.choices import SeededChoices

import functrans as ft
from functrans._compile.native.compiled import NativeProgram
from functrans._compile.native.steps import Routine
from functrans._regions.adjoints import within_budget

pytestmark = pytest.mark.slow
EPSILON = float(onp.finfo(onp.longdouble).eps)


def step_and_tolerance(order):
    """The step that balances the two errors of nested central differences, and a bound on them."""
    step = EPSILON ** (1 / (order + 2))
    return onp.longdouble(step), max(1e-9, 300 * step**2 * bool(order))


def run(f, args):
    """The results of a call, followed by what it left in its arguments."""
    return [*f(*args), *args]


def compare(got, want, tolerance):
    scale = max(onp.abs(value).max(initial=1) for value in want)
    for position, (ours, numpys) in enumerate(zip(got, want, strict=True)):
        assert onp.shape(ours) == onp.shape(numpys), f"the shape of value {position}"
        assert_allclose(ours, numpys, 0, tolerance * scale, False, f"value {position}")


def aliasing(values, count):
    """Which values are arrays, which may be written to, and which results view which arguments."""
    arrays = [isinstance(value, onp.ndarray) for value in values]
    writeable = [value.flags.writeable for value in values if isinstance(value, onp.ndarray)]
    views = [[onp.shares_memory(out, arg) for arg in values[-count:]] for out in values[:-count]]
    return arrays, writeable, views


def check_call(case, transformed, arguments):
    step, tolerance = step_and_tolerance(case.order)
    precision = onp.longdouble if case.order else float
    want = run(case.numpys(step), arguments.make(precision))
    with ft.debug_mode():
        got = run(transformed, arguments.make())
    try:
        compare(got, want, tolerance)
    except AssertionError:
        # Differences that straddle the edge of a mask or a maximum do not even agree together.
        try:
            compare(run(case.numpys(step / 2), arguments.make(precision)), want, tolerance / 4)
        except AssertionError:
            reject()
        raise
    if case.is_only_staged:
        assert aliasing(got, len(arguments.each)) == aliasing(want, len(arguments.each))


def is_valid_in_numpy(case, arguments):
    try:
        case.numpys(1e-3)(*arguments.make())
    except ValueError:
        return False
    return True


@given(cases())
def test_programs_agree_with_numpy(case):
    event("depth", len(case.layers))
    event("order of derivative", case.order)
    check_case(case)


@pytest.mark.filterwarnings("ignore:vmap loops over its examples")
@settings(max_examples=settings().max_examples // (10 if settings().derandomize else 1))
@given(cases(has_loops=True))
def test_programs_with_loops_agree_with_numpy(case):
    with within_budget(2**14):  # so that some loops need checkpoints
        check_case(case)


def test_programs_agree_with_numpy_at_sizes_that_reach_every_kind_of_native_step(monkeypatch):
    reached, assemble = set(), NativeProgram._assemble

    def note(program, steps):
        reached.update((step.kind, step.pieces > 1) for step in steps if type(step) is Routine)
        assemble(program, steps)

    monkeypatch.setattr(NativeProgram, "_assemble", note)
    fewer = settings(max_examples=settings().max_examples // 6)
    fewer(given(cases(huge=True))(check_case))()
    check_case(case_from(SeededChoices(17), huge=True))  # which has a large product
    assert reached >= {("fused loops", False), ("fused loops", True), ("matrix products", True)}


def check_case(case):
    transformed = case.ours()
    check_call(case, transformed, case.first)
    if case.second.each == case.first.each:
        check_call(case, transformed, case.second)
    elif is_valid_in_numpy(case, case.second):
        try:
            check_call(case, transformed, case.second)
        except ft.SharedWriteError:
            # Under other strides, a write to a copy can turn into one that the contract refuses.
            event("refused under other strides")
