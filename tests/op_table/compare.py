"""What it means for our results to be NumPy's."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from op_table.sample import leaves


def precision(*values):
    """The machine epsilon of the coarsest floating-point dtype among the values."""
    dtypes = [np.asarray(x).dtype for x in leaves(values)]
    return max(
        float(np.finfo(d if d.kind in "fc" else float).eps) for d in dtypes or [np.dtype("d")]
    )


def assert_near(got, want, tolerance):
    """Near relative to the largest element, since a sum that cancels has no digits of its own."""
    assert np.shape(got) == np.shape(want)
    scale = float(np.max(np.abs(want), initial=1, where=np.isfinite(want)))
    assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def assert_same(got, want, inputs=()):
    """The same shapes and dtypes, and values that differ at most as the order of a sum can."""
    got, want = leaves(got), leaves(want)
    assert len(got) == len(want)
    for ours, numpys in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
        if ours.tobytes() == numpys.tobytes():
            continue
        if numpys.dtype.kind in "fc":
            epsilon = precision(numpys, inputs)
            assert_near(ours, numpys, epsilon * (4 if epsilon > 1e-4 else 64))
        else:
            assert_array_equal(ours, numpys)


def sharing(results, arguments):
    """For each result, whether it is an array, and which arguments it is a view of."""
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    return [
        [np.shares_memory(out, x) for x in arrays] if isinstance(out, np.ndarray) else "scalar"
        for out in leaves(results)
    ]


def assert_behaves_as_numpy(function, sample, seed=0, *, large=False):
    """The same results, the same writes to arguments and the same views of them."""
    ours, numpys = (sample.arguments(seed, large=large) for _ in range(2))
    got, want = function(*ours), sample.numpys(*numpys)
    assert_same([got, ours], [want, numpys], numpys)
    assert sharing(got, ours) == sharing(want, numpys)
