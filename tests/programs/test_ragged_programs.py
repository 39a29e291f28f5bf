"""Random programs mean what they mean in NumPy at every size, once jit has made sizes symbolic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs.ragged import RaggedCase

import functrans as ft

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def gradient(f):
    return ft.grad(lambda x, y: sum(np.sum(np.sin(v)) for v in f(x.copy(), y.copy())), (0, 1))


def run(f, args):
    """The results of a call, followed by what it left in its arguments."""
    return [*f(*args), *args]


def check_course(case, f, backend):
    compiled = ft.jit(f, backend=backend)
    for sizes in case.course:
        try:
            want = run(f, case.arguments(*sizes))
        except (ValueError, IndexError, ArithmeticError) as error:
            with pytest.raises(type(error)):
                compiled(*case.arguments(*sizes))
            continue
        for ours, numpys in zip(run(compiled, case.arguments(*sizes)), want, strict=True):
            assert_allclose(ours, numpys, 1e-7, 1e-7, err_msg=case.source, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_program_agrees_with_numpy_at_each_size(seed):
    case = RaggedCase(seed, statements=4)
    check_course(case, case.function(), "native" if seed % 5 == 0 else "numpy")


@pytest.mark.parametrize("seed", range(30, 45))
def test_its_gradient_agrees_with_one_that_is_not_compiled(seed):
    case = RaggedCase(seed, statements=4)
    check_course(case, gradient(case.function()), "numpy")
