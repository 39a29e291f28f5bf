"""Each sample against SciPy itself: its values, and differences of those."""

import linecache
import os

import numpy as np
import pytest
from toolboxes.samples import FAMILIES, PRELUDE, SOLVED

import functrans as ft

POINT = np.array([1.03, 0.97, 1.01, 0.94])
DIRECTION = np.array([0.7, -0.4, 0.9, 0.5])
ITERATIVE = ("integrate", "optimize")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*encountered in")


def executed(source, namespace):
    name = f"<sample {len(linecache.cache)}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace


NAMES = executed(PRELUDE, {"__name__": "samples"})


def flat(tree):
    """Every number of a result, as real ones, and their shapes."""
    parts = [np.asarray(x) for x in ft.tree.leaves(tree)]
    halves = [np.stack([x.real, x.imag]) if np.iscomplexobj(x) else x for x in parts]
    return np.concatenate([1.0 * np.ravel(x) for x in halves]), [x.shape for x in halves]


class Sample:
    def __init__(self, family, code):
        *statements, last = code.split("; ")
        body = "".join(f"    {line}\n" for line in [*statements, f"return {last}"])
        self.whole = executed(f"def sample(p):\n{body}", dict(NAMES))["sample"]
        self.is_iterative = family in ITERATIVE or "rtol" in code or "eigsh" in code
        self.step = 1e-3 if self.is_iterative else 1e-4

    def __call__(self, p):
        return flat(self.whole(p))[0]

    def differences(self, function):
        """Of the fourth order, so that the step can be long beside a solver's noise."""
        ends = [function(POINT + n * self.step * DIRECTION) for n in (-2, -1, 1, 2)]
        return np.tensordot([1, -8, 8, -1], ends, 1) / (12 * self.step)

    def close(self, actual, expected, tolerance):
        tolerance = max(tolerance, SOLVED * self.is_iterative)
        is_finite = np.isfinite(self(POINT))
        actual, expected = actual[is_finite], expected[is_finite]
        size = max(np.max(abs(expected), initial=0), 1)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * size)


def pytest_generate_tests(metafunc):
    cases = [(family.__name__, code) for family in FAMILIES for code in family()]
    if metafunc.definition.get_closest_marker("slow") and not os.environ.get(
        "FUNCTRANS_ALL_SAMPLES"
    ):
        cases = cases[1::5]
    names = [f"{family}: {code}" for family, code in cases]
    metafunc.parametrize("sample", cases, ids=names, indirect=True)


@pytest.fixture
def sample(request):
    return Sample(*request.param)


def test_value_and_slope_in_both_modes(sample):
    expected, shapes = flat(sample.whole(POINT))
    value, pullback, found = ft.vjp(lambda p: flat(sample.whole(p)), POINT, has_aux=True)
    assert found == shapes
    np.testing.assert_array_equal(np.isfinite(value), np.isfinite(expected))
    sample.close(value, expected, 1e-9)
    slope = ft.jvp(sample, (POINT,), (DIRECTION,))[1]
    sample.close(slope, sample.differences(sample), 1e-7)
    weights = np.where(np.isfinite(expected), np.cos(np.arange(len(expected))), 0)
    pulled = pullback(weights)[0] @ DIRECTION
    np.testing.assert_allclose(pulled, np.sum(weights * slope, where=weights != 0), 1e-7, 1e-9)


@pytest.mark.slow
def test_compiled_batched_and_to_second_order(sample):
    is_finite = np.isfinite(sample(POINT))

    def loss(p):
        return np.sum(np.where(is_finite, sample(p), 0) * np.cos(np.arange(len(is_finite))))

    def derivatives(p):
        return ft.jvp(ft.value_and_grad(loss), (p,), (DIRECTION,))

    points = POINT + np.outer([-2, -1, 0, 1, 2], sample.step * DIRECTION)
    backend = "native" if sample.is_iterative else "numpy"
    (values, slopes), (_, bends) = ft.jit(ft.vmap(derivatives), backend=backend)(points)
    tolerance = 10 * SOLVED if sample.is_iterative else 1e-6
    np.testing.assert_allclose(values, [loss(p) for p in points], tolerance / 100, tolerance / 100)
    for rates, samples in ((slopes[2] @ DIRECTION, values), (bends[2], slopes)):
        expected = np.tensordot([1, -8, 0, 8, -1], samples, 1) / (12 * sample.step)
        np.testing.assert_allclose(
            rates, expected, tolerance, tolerance * max(np.max(abs(expected)), 1)
        )
