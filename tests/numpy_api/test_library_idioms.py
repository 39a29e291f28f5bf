"""Ways of calling NumPy that published packages have, and everyday code has not."""

import numpy as np
import pytest

import functrans as ft


def written_through(x, dtype, copy):
    original = x * 2
    np.array(original, dtype, copy=copy)[0] = 7.0
    return original


@pytest.mark.parametrize("copy", [*np._CopyMode, 0, 1, np.True_])
def test_a_copy_mode_decides_whether_memory_is_shared(copy):
    x = np.arange(6.0).reshape(2, 3)
    expected = [written_through(row, None, copy) for row in x]
    np.testing.assert_array_equal(
        ft.vmap(lambda row: written_through(row, None, copy))(x), expected
    )


@pytest.mark.parametrize(("dtype", "copy"), [(np.float32, np._CopyMode.NEVER), (None, "never")])
def test_a_copy_mode_that_numpy_rejects_is_rejected(dtype, copy):
    def total(x):
        return written_through(x, dtype, copy).sum()

    for f in (total, ft.grad(total)):
        with pytest.raises(ValueError, match="copy"):
            f(np.ones(3))


GUARDED = {
    "divide": lambda x, out: np.divide(1, x, out=out, where=x != 0),
    "log": lambda x, out: np.log(x, out=out, where=x > 0),
    "sqrt": lambda x, out: np.sqrt(x, out=out, where=x > 0),
    "arctanh": lambda x, out: np.arctanh(x, out=out, where=abs(x) < 1),
    "arccosh": lambda x, out: np.arccosh(x, out=out, where=x > 1),
    "power": lambda x, out: np.power(x, x, out=out, where=x > 0),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("guarded", GUARDED.values(), ids=GUARDED)
def test_elements_that_where_leaves_out_report_no_error(guarded):
    def total(scale):
        x = scale * np.array([-1.5, 0.0, 0.4, 2.0])
        return guarded(x, np.zeros_like(x)).sum()

    scales = np.array([0.9, 1.1])
    with np.errstate(all="raise"):
        values, slopes = ft.vmap(ft.value_and_grad(total))(scales)
    np.testing.assert_allclose(values, [total(x) for x in scales])
    np.testing.assert_allclose(slopes, [(total(x + 1e-6) - total(x - 1e-6)) / 2e-6 for x in scales])
